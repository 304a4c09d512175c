// What the kernels that only move values share.
//
// A mover writes any run of any row of its result: mover(run, T* out). So one of floats is a source, which fuses into
// whatever reads it, and one of any type can fill a dense result on all threads. Where it `has_short_rows()`, its
// `short_rows(first, count, T* out)` writes whole rows of one matrix, which is the last two axes, at less cost for
// each.
#pragma once

#include <weft/cpu/eval/evaluate.hpp>
#include <weft/expr/shapes/restride.hpp>

namespace weft::detail::inline WEFT_ISA {

/// Row-major elements, for reading and writing.
template <class T>
strided dense_of(const T* elements, std::span<const std::size_t> sizes) {
    strided all(nullptr, sizes);
    all.data = reinterpret_cast<std::byte*>(const_cast<T*>(elements));
    if constexpr (!std::same_as<T, f32>) {
        all.block_bytes = sizeof(T);
        all.is_f32 = false;
        all.read = read_values<T>;
        all.write = write_values<T>;
    }
    return all;
}

/// As stored_elements, but a change of strides copies nothing.
template <class X>
strided elements_of(engine& cpu, const X& x) {
    if constexpr (restrided<X>) {
        const element_of<X>* all = dense_elements(cpu, std::get<0>(x.args));
        strided part = dense_of(all + (element_count(x.shape()) == 0 ? 0 : x.op.offset), x.shape());
        std::copy(x.op.strides.begin(), x.op.strides.end(), part.strides.begin());
        return part;
    } else {
        return stored_elements(cpu, x);
    }
}

// Loops over a fixed number of elements, which compilers turn into vector code for every type.

template <class T>
using line_of = std::array<T, simd::line_bytes / sizeof(T)>;

template <class T>
void fill_run(T* out, std::size_t count, T value) {
    line_of<T> line;
    line.fill(value);
    std::size_t i = 0;
    for (; i + line.size() <= count; i += line.size()) std::memcpy(out + i, line.data(), sizeof line);
    for (; i < count; ++i) out[i] = value;
}

/// The most that `copy_short` copies. A call to memcpy costs more than so few bytes do.
inline constexpr std::size_t short_bytes = 32;

WEFT_INLINE void copy_short(std::byte* to, const std::byte* from, std::size_t bytes) {
    const auto both_ends = [=](auto size) WEFT_INLINE_LAMBDA {
        std::memcpy(to, from, size);
        std::memcpy(to + bytes - size, from + bytes - size, size);
    };
    if (bytes >= 16)
        both_ends(std::integral_constant<std::size_t, 16>{});
    else if (bytes >= 8)
        both_ends(std::integral_constant<std::size_t, 8>{});
    else if (bytes >= 4)
        both_ends(std::integral_constant<std::size_t, 4>{});
    else
        for (std::size_t i = 0; i < bytes; ++i) to[i] = from[i];
}

/// out[i] = from[count - 1 - i]. `out` may not overlap `from`.
template <class T>
void reverse_run(const T* from, std::size_t count, T* out) {
    using word = std::conditional_t<sizeof(T) == 1, std::uint8_t, std::uint32_t>;
    constexpr std::size_t size = sizeof(simd::floats) / sizeof(T);
    std::size_t i = 0;
    for (; i + size <= count; i += size) {
        std::array<word, size> line;
        std::array<word, size> reversed;
        std::memcpy(line.data(), from + count - i - size, sizeof line);
        for (std::size_t j = 0; j < size; ++j) reversed[j] = line[size - 1 - j];
        std::memcpy(out + i, reversed.data(), sizeof line);
    }
    for (; i < count; ++i) out[i] = from[count - 1 - i];
}

/// Reads rows of stored elements as T. Integers are stored as T, and floats in any dtype.
template <class T>
class row_reader {
public:
    explicit row_reader(const strided& from)
        : step_(from.step()), convert_(std::is_integral_v<T> || from.is_f32 ? nullptr : from.read) {}

    /// Whether a row is an array of T.
    [[nodiscard]] bool is_plain(std::size_t columns) const {
        return convert_ == nullptr && (step_ == 1 || columns == 1);
    }

    void read(const std::byte* row, std::size_t first, std::size_t count, T* out) const {
        if (count == 0) return;
        if constexpr (std::same_as<T, f32>)
            if (convert_ != nullptr) return convert_(row, step_, first, count, out);
        const T* from = reinterpret_cast<const T*>(row) + first * step_;
        if (step_ == 1)
            std::memcpy(out, from, count * sizeof(T));
        else if (step_ == 0)
            fill_run(out, count, *from);
        else
            for (std::size_t i = 0; i < count; ++i) out[i] = from[i * step_];
    }

    void read_reversed(const std::byte* row, std::size_t first, std::size_t count, T* out) const {
        if (convert_ == nullptr && step_ == 1) return reverse_run(reinterpret_cast<const T*>(row) + first, count, out);
        read(row, first, count, out);
        std::reverse(out, out + count);
    }

    /// out[i] is the element at column(i) of row(i).
    template <class Row, class Column>
    void pick(std::size_t count, T* out, Row row, Column column) const {
        if constexpr (std::same_as<T, f32>) {
            if (convert_ != nullptr) {
                for (std::size_t i = 0; i < count; ++i) convert_(row(i), step_, column(i), 1, out + i);
                return;
            }
        }
        const std::size_t step = step_;
#pragma GCC unroll 4
        for (std::size_t i = 0; i < count; ++i) out[i] = reinterpret_cast<const T*>(row(i))[column(i) * step];
    }

private:
    std::size_t step_;
    decltype(strided::read) convert_;
};

/// Calls visit(axis, index) with a row's index along each axis but the last, from the innermost.
template <class Visit>
WEFT_INLINE void for_each_row_axis(std::span<const std::size_t> sizes, std::size_t row, const Visit& visit) {
    if (sizes.size() < 2) return;
    for (std::size_t axis = sizes.size() - 2; axis > 0; row /= sizes[axis--]) visit(axis, row % sizes[axis]);
    visit(0, row);
}

template <class Mover>
class moved_source final : public source {
public:
    explicit moved_source(const Mover& mover) : mover_(mover) {}

    const float* read(const run_of_row& run, float* out, const workspace& /*work*/) const override {
        mover_(run, out);
        return out;
    }

private:
    Mover mover_;
};

/// Writes all of a mover's result, which is not empty.
template <class Mover, class T>
[[gnu::noinline]] void move_all(engine& cpu, const Mover& mover, std::span<const std::size_t> sizes, T* out) {
    const std::size_t rows = row_count(sizes);
    const std::size_t columns = from_back(sizes);
    const std::size_t runs = divide_up(columns, task_elements);
    const std::size_t task_rows = divide_up(task_elements, std::max<std::size_t>(columns, 8));
    const std::size_t height = from_back(sizes, 1);
    const bool short_rows = height > 1 && columns * sizeof(T) <= short_bytes && mover.has_short_rows();
    cpu.pool.run(divide_up(rows, task_rows) * runs, [&](std::size_t task, std::size_t /*thread*/) {
        const std::size_t first = task % runs * task_elements;
        const std::size_t count = std::min(task_elements, columns - first);
        const std::size_t end = std::min(rows, (task / runs + 1) * task_rows);
        for (std::size_t row = task / runs * task_rows, done = 1; row < end; row += done) {
            if (short_rows) {
                done = std::min(end - row, height - row % height);
                mover.short_rows(row, done, out + row * columns);
            } else {
                mover({row, first, count}, out + row * columns + first);
            }
        }
    });
}

/// The kernel of an operation whose Maker::mover(engine, node) gives a mover.
template <class Maker>
struct mover_kernel {
    template <class X>
    static void compute(statement& pass, const X& x, element_of<X>* out) {
        move_all(pass.cpu, Maker::mover(pass.cpu, x), x.shape(), out);
    }

    template <class X>
    requires(!of_integers<X>) static const source* fuse(const X& x, frame& in) {
        if (!same_shape(x.shape(), in.sizes)) return nullptr;
        in.flat = false;
        const auto mover = Maker::mover(in.pass.cpu, x);
        return &in.make<moved_source<std::remove_const_t<decltype(mover)>>>(mover);
    }
};

}  // namespace weft::detail::inline WEFT_ISA
