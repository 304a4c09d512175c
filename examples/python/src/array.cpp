// Allocates arrays, and copies between element types and layouts.
#include "array.hpp"

#include <weft/dtype/bf16.hpp>
#include <weft/dtype/f16.hpp>

#include <cmath>
#include <cstring>
#include <limits>
#include <new>

namespace py {
namespace {

/// Doubles hold every value of every dtype, so any two types meet through runs of them.
using run = std::span<double>;

struct truth {
    std::uint8_t byte;
    explicit operator double() const { return byte != 0; }
};

template <class T>
void read_run(const std::byte* from, std::ptrdiff_t stride, run values) {
    for (std::ptrdiff_t i = 0; i < std::ssize(values); ++i) {
        T stored;
        std::memcpy(&stored, from + i * stride, sizeof stored);
        values.data()[i] = static_cast<double>(stored);
    }
}

template <class T>
T narrow(double value) {
    if constexpr (std::same_as<T, truth>) {
        return {value != 0};
    } else if constexpr (std::is_integral_v<T>) {
        using limits = std::numeric_limits<T>;
        const double whole = std::nearbyint(value);
        if (!(whole >= static_cast<double>(limits::min()) && whole < -static_cast<double>(limits::min())))
            fail<weft::value_error>("int", 8 * sizeof(T), " cannot hold the value ", value);
        return static_cast<T>(whole);
    } else if constexpr (std::same_as<T, double>) {
        return value;
    } else {
        return static_cast<float>(value);
    }
}

template <class T>
void write_run(std::byte* to, std::ptrdiff_t stride, run values) {
    for (std::ptrdiff_t i = 0; i < std::ssize(values); ++i) {
        const T stored = narrow<T>(values.data()[i]);
        std::memcpy(to + i * stride, &stored, sizeof stored);
    }
}

struct element_traits {
    std::string_view name, stored_name;
    std::size_t size;
    decltype(&read_run<float>) read;
    decltype(&write_run<float>) write;
};

template <class T>
constexpr element_traits readable(std::string_view name, std::string_view stored_name) {
    return {name, stored_name, sizeof(T), read_run<T>, nullptr};
}
template <class T>
constexpr element_traits writable(std::string_view name, std::string_view stored_name) {
    return {name, stored_name, sizeof(T), read_run<T>, write_run<T>};
}

constexpr std::array traits{writable<float>("float32", "f32"),        writable<weft::f16>("float16", "f16"),
                            writable<weft::bf16>("bfloat16", "bf16"), writable<std::int8_t>("int8", "i8"),
                            writable<std::int32_t>("int32", "i32"),   writable<truth>("bool", "bool"),
                            writable<double>("float64", "f64"),       readable<std::int16_t>("int16", "i16"),
                            writable<std::int64_t>("int64", "i64"),   readable<std::uint8_t>("uint8", "u8"),
                            readable<std::uint16_t>("uint16", "u16"), readable<std::uint32_t>("uint32", "u32"),
                            readable<std::uint64_t>("uint64", "u64")};

const element_traits& traits_of(element type) { return traits[static_cast<std::size_t>(type)]; }

void copy_row(const array& to, std::byte* target, const array& from, const std::byte* origin) {
    const std::size_t last = std::max<std::size_t>(to.rank(), 1) - 1;
    const std::ptrdiff_t to_stride = to.strides[last], from_stride = from.strides[last];
    const std::size_t count = to.shape.from_back(0), bytes = size_of(to.type);
    if (to.type == from.type && to_stride == from_stride && std::cmp_equal(to_stride, bytes)) {
        std::memcpy(target, origin, count * bytes);
        return;
    }
    std::array<double, 256> buffer;
    for (std::size_t first = 0; first < count; first += buffer.size()) {
        const run values(buffer.data(), std::min(buffer.size(), count - first));
        traits_of(from.type).read(origin + static_cast<std::ptrdiff_t>(first) * from_stride, from_stride, values);
        traits_of(to.type).write(target + static_cast<std::ptrdiff_t>(first) * to_stride, to_stride, values);
    }
}

void copy_axis(const array& to, std::byte* target, const array& from, const std::byte* origin, std::size_t axis) {
    if (axis + 1 >= to.rank()) return copy_row(to, target, from, origin);
    for (std::ptrdiff_t i = 0; std::cmp_less(i, to.shape[axis]); ++i)
        copy_axis(to, target + i * to.strides[axis], from, origin + i * from.strides[axis], axis + 1);
}

/// Allocated with its reference count, since aligned memory would be a tenth of a small call's time.
using small_block = std::array<double, 32>;

void make_dense(array& x) {
    std::size_t stride = size_of(x.type);
    for (std::size_t axis = x.rank(); axis-- > 0; stride *= std::max<std::size_t>(x.shape[axis], 1))
        x.strides[axis] = static_cast<std::ptrdiff_t>(stride);
}

}  // namespace

std::size_t size_of(element type) { return traits_of(type).size; }
std::string_view name_of(element type) { return traits_of(type).name; }
std::string_view stored_name_of(element type) { return traits_of(type).stored_name; }

std::optional<element> element_stored_as(std::string_view name) {
    const auto* found = std::ranges::find(traits, name, &element_traits::stored_name);
    if (found == traits.end()) return std::nullopt;
    return static_cast<element>(found - traits.begin());
}

std::size_t dims::count() const {
    constexpr std::size_t most = std::size_t{1} << 48;
    std::size_t product = 1;
    bool none = false;
    for (const std::size_t size : *this) {
        none = none || size == 0;
        if (__builtin_mul_overflow(product, std::max<std::size_t>(size, 1), &product) || product > most)
            fail<weft::shape_error>("the shape ", *this, " is too large");
    }
    return none ? 0 : product;
}

std::optional<dims> broadcast(const dims& a, const dims& b) {
    dims both;
    for (std::size_t back = std::max(a.size(), b.size()); back-- > 0;) {
        const std::size_t left = a.from_back(back), right = b.from_back(back);
        if (left != right && left != 1 && right != 1) return std::nullopt;
        both.push_back(left == 1 ? right : left);
    }
    return both;
}

array array::zeros(element type, const dims& shape) {
    const std::size_t bytes = std::max<std::size_t>(shape.count() * size_of(type), 1);
    array made{.type = type, .shape = shape};
    if (bytes <= sizeof(small_block))
        made.owner = std::make_shared<small_block>();
    else
        made.owner.reset(weft::host_memory::allocate(bytes),
                         [bytes](void* p) { weft::host_memory::deallocate(p, bytes); });
    made.data = static_cast<std::byte*>(made.owner.get());
    make_dense(made);
    return made;
}

array array::unfilled(element type, const dims& shape) {
    // The C library hands freed blocks of up to this size out again, which saves faulting in and zeroing new pages.
    constexpr std::size_t most_reused = std::size_t{32} << 20;
    constexpr std::align_val_t alignment{weft::host_memory::alignment};
    const std::size_t bytes = shape.count() * size_of(type);
    if (bytes <= sizeof(small_block) || bytes >= most_reused) return zeros(type, shape);
    array made{.type = type, .shape = shape};
    made.owner.reset(::operator new(bytes, alignment), [](void* p) { ::operator delete(p, alignment); });
    made.data = static_cast<std::byte*>(made.owner.get());
    make_dense(made);
    return made;
}

bool array::is_viewable() const {
    auto offsets = reinterpret_cast<std::uintptr_t>(data);
    for (std::size_t axis = 0; axis < rank(); ++axis) {
        if (shape[axis] <= 1) continue;
        if (strides[axis] < 0) return false;
        offsets |= static_cast<std::uintptr_t>(strides[axis]);
    }
    return (offsets & (size_of(type) - 1)) == 0;
}

bool array::is_dense() const {
    std::size_t stride = size_of(type);
    for (std::size_t axis = rank(); axis-- > 0; stride *= shape[axis])
        if (shape[axis] > 1 && !std::cmp_equal(strides[axis], stride)) return false;
    return is_viewable();
}

array array::copy_as(element to) const {
    if (is_absent()) return {.type = to};
    array copy = zeros(to, shape);
    copy_values(copy, *this);
    return copy;
}

array array::reshaped(const dims& sizes) const {
    array same = *this;
    same.shape = sizes;
    make_dense(same);
    return same;
}

array array::swapped(std::size_t axis, std::size_t other) const {
    array same = *this;
    std::swap(same.shape[axis], same.shape[other]);
    std::swap(same.strides[axis], same.strides[other]);
    return same;
}

array array::padded(std::size_t new_rank) const {
    array same = *this;
    same.shape = {};
    for (std::size_t back = new_rank; back-- > 0;) {
        same.strides[same.rank()] = back < rank() ? strides[rank() - 1 - back] : 0;
        same.shape.push_back(shape.from_back(back));
    }
    return same;
}

array array::stretched(const dims& sizes) const {
    array same = padded(sizes.size());
    for (std::size_t axis = 0; axis < sizes.size(); ++axis)
        if (same.shape[axis] != sizes[axis]) same.strides[axis] = 0;
    same.shape = sizes;
    return same;
}

array array::operator[](std::size_t index) const {
    array part = *this;
    part.data += static_cast<std::ptrdiff_t>(index) * strides[0];
    part.shape = extents(shape).subspan(1);
    std::shift_left(part.strides.begin(), part.strides.end(), 1);
    return part;
}

void copy_values(const array& to, const array& from) {
    if (to.size() > 0) copy_axis(to, to.data, from, from.data, 0);
}

}  // namespace py
