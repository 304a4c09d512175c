// Views with their types forgotten, so that the code that walks them is compiled once.
#pragma once

#include <weft/core/arena.hpp>
#include <weft/cpu/eval/block_copy.hpp>
#include <weft/cpu/matmul/float_kernel.hpp>
#include <weft/cpu/thread_pool.hpp>
#include <weft/dtype/integer.hpp>
#include <weft/tensor/view.hpp>

namespace weft::detail::inline WEFT_ISA {

/// The number of rows: the product of all extents but the last.
inline std::size_t row_count(std::span<const std::size_t> sizes) {
    return sizes.empty() ? 1 : element_count(sizes.first(sizes.size() - 1));
}

/// Converts `count` values, from value `first` of a row whose blocks are `step` apart.
template <dtype T>
void read_values(const std::byte* row, std::size_t step, std::size_t first, std::size_t count, float* out) {
    const auto* blocks = reinterpret_cast<const block_t<T>*>(row);
    std::size_t i = 0;
    if constexpr (scalar_dtype<T>) {
        if (step == 0) {
            const simd::floats value(decode_one<T>(*blocks, 0));
            return simd::for_each_chunk(count, [&](auto chunk) { chunk.store(out, value); });
        }
        if (step == 1)
            for (; i + simd::lanes <= count; i += simd::lanes) simd::store(out + i, load_as_floats(blocks + first + i));
    }
    for (; i < count; ++i)
        out[i] = decode_one<T>(blocks[(first + i) / block_size<T> * step], (first + i) % block_size<T>);
}

/// The reverse. For a packed dtype, `first` and `count` are whole blocks.
template <dtype T>
void write_values(std::byte* row, std::size_t step, std::size_t first, std::size_t count, const float* values) {
    auto* blocks = reinterpret_cast<block_t<T>*>(row);
    if constexpr (packed_dtype<T>) {
        encode<T>({values, count},
                  std::as_writable_bytes(std::span(blocks + first / block_size<T>, count / block_size<T>)));
    } else {
        std::size_t i = 0;
        if constexpr (requires { simd::store(blocks, simd::floats()); }) {
            if (step == 1)
                for (; i + simd::lanes <= count; i += simd::lanes)
                    simd::store(blocks + first + i, simd::load(values + i));
        }
        for (; i < count; ++i) blocks[(first + i) * step] = dtype_traits<T>::from_float(values[i]);
    }
}

/// Any view. Of `read` and `write`, only the one that its use needs is set.
struct strided {
    std::byte* data = nullptr;
    std::size_t rank = 0;
    shape<max_rank> extents{}, strides{};
    std::size_t block_values = 1, block_bytes = sizeof(float);
    bool is_f32 = true;
    decltype(&read_values<f32>) read = nullptr;
    decltype(&write_values<f32>) write = nullptr;

    strided() = default;

    template <class T, std::size_t... Extents>
    explicit strided(const view<T, Extents...>& from)
        : data(reinterpret_cast<std::byte*>(const_cast<block_t<T>*>(from.data()))),
          rank(sizeof...(Extents)),
          block_values(block_size<T>),
          block_bytes(sizeof(block_t<T>)),
          is_f32(std::same_as<const T, const f32>) {
        std::copy(from.shape().begin(), from.shape().end(), extents.begin());
        std::copy(from.strides().begin(), from.strides().end(), strides.begin());
        if constexpr (std::is_const_v<T>)
            read = read_values<std::remove_const_t<T>>;
        else
            write = write_values<T>;
    }

    /// Row-major floats, for reading and writing.
    strided(float* values, std::span<const std::size_t> sizes)
        : data(reinterpret_cast<std::byte*>(values)),
          rank(sizes.size()),
          read(read_values<f32>),
          write(write_values<f32>) {
        std::copy(sizes.begin(), sizes.end(), extents.begin());
        make_dense();
    }

    void make_dense() {
        for (std::size_t axis = rank, stride = 1; axis-- > 0; stride *= blocks(axis)) strides[axis] = stride;
    }

    [[nodiscard]] std::span<const std::size_t> sizes() const { return {extents.data(), rank}; }
    [[nodiscard]] std::size_t columns() const { return from_back(sizes()); }
    [[nodiscard]] std::size_t blocks(std::size_t axis) const {
        return axis + 1 == rank ? extents[axis] / block_values : extents[axis];
    }
    /// Blocks from one column to the next, which is 0 where a single column broadcasts.
    [[nodiscard]] std::size_t step() const { return columns() == 1 ? 0 : strides[rank - 1]; }
    /// Bytes from one block to the next along the axis `back` before the last, which is 0 where that broadcasts.
    [[nodiscard]] std::size_t byte_stride(std::size_t back) const {
        return from_back(sizes(), back) == 1 ? 0 : strides[rank - 1 - back] * block_bytes;
    }

    [[nodiscard]] bool has_shape(std::span<const std::size_t> other) const { return same_shape(sizes(), other); }

    [[nodiscard]] bool is_dense_f32() const { return is_f32 && is_dense_scalar(); }
    [[nodiscard, gnu::noinline]] bool is_dense_scalar() const {
        for (std::size_t axis = rank, stride = 1; axis-- > 0; stride *= extents[axis])
            if (extents[axis] != 1 && strides[axis] != stride) return false;
        return block_values == 1;
    }

    /// `count` indices of one axis, from `first`. The dtype is a scalar one.
    [[nodiscard]] strided range(std::size_t axis, std::size_t first, std::size_t count) const {
        strided part = *this;
        if (count > 0) part.data += first * strides[axis] * block_bytes;
        part.extents[axis] = count;
        return part;
    }

    /// One index of an axis, without that axis. The dtype is a scalar one.
    [[nodiscard]] strided at(std::size_t axis, std::size_t index) const {
        strided part = range(axis, index, 1);
        for (--part.rank; axis < part.rank; ++axis) {
            part.extents[axis] = extents[axis + 1];
            part.strides[axis] = strides[axis + 1];
        }
        return part;
    }

    /// Whether the address ranges meet.
    [[nodiscard, gnu::noinline]] bool overlaps(const strided& other) const {
        return start() < other.end() && other.start() < end();
    }

    /// Whether each index means the same bytes in both.
    [[nodiscard]] bool same_elements(const strided& other) const {
        return data == other.data && block_bytes == other.block_bytes && rank == other.rank &&
               extents == other.extents && strides == other.strides;
    }

private:
    [[nodiscard]] std::uintptr_t start() const { return reinterpret_cast<std::uintptr_t>(data); }
    [[nodiscard]] std::uintptr_t end() const {
        std::size_t last = 0;
        for (std::size_t axis = 0; axis < rank; ++axis) {
            if (extents[axis] == 0) return 0;
            last += (blocks(axis) - 1) * strides[axis];
        }
        return start() + (last + 1) * block_bytes;
    }
};

/// Finds a view's rows by their number in a shape that it broadcasts to. Evenly spaced axes are merged, so the usual
/// case is one multiplication.
class row_finder {
public:
    [[gnu::noinline]] row_finder(const strided& of, std::span<const std::size_t> sizes) : data_(of.data) {
        for (std::size_t back = 1; back < sizes.size(); ++back) {
            const std::size_t extent = from_back(sizes, back);
            const std::size_t stride = of.byte_stride(back);
            if (extent == 1) continue;
            if (axes_ > 0 && stride == strides_[axes_ - 1] * extents_[axes_ - 1]) {
                extents_[axes_ - 1] *= extent;
            } else {
                extents_[axes_] = extent;
                strides_[axes_++] = stride;
            }
        }
    }

    [[nodiscard]] std::byte* operator[](std::size_t row) const {
        std::byte* at = data_;
        std::size_t axis = 0;
        for (; axis + 1 < axes_; row /= extents_[axis++]) at += row % extents_[axis] * strides_[axis];
        return at + row * strides_[axis];
    }

private:
    std::byte* data_;
    std::size_t axes_ = 0;
    shape<max_rank - 1> extents_{}, strides_{};  // innermost first, in bytes
};

/// Copies blocks of one dtype bit for bit, broadcasting `from`, on the threads of `pool` if there is one. The two must
/// not overlap.
[[gnu::noinline]] inline void copy_blocks(const strided& to, const strided& from, thread_pool* pool = nullptr) {
    std::array<copy_axis, max_rank> axes{};
    for (std::size_t back = 0; back < to.rank; ++back) {
        const std::size_t axis = to.rank - 1 - back;
        if (to.extents[axis] == 0) return;
        axes[back] = {to.blocks(axis), to.byte_stride(back), from.byte_stride(back)};
    }
    const block_copy copy(to.data, from.data, to.block_bytes, std::span(axes).first(to.rank));
    if (pool != nullptr)
        return pool->run(copy.tasks(), [&](std::size_t task, std::size_t /*thread*/) { copy.run(task); });
    for (std::size_t task = 0; task < copy.tasks(); ++task) copy.run(task);
}

/// A row-major copy in scratch.
inline strided dense_copy(const strided& from, arena& scratch, thread_pool* pool = nullptr) {
    const std::size_t blocks = element_count(from.sizes()) / from.block_values;
    strided copy = from;
    copy.data = scratch.take<std::byte>(blocks * from.block_bytes);
    copy.make_dense();
    copy_blocks(copy, from, pool);
    return copy;
}

}  // namespace weft::detail::inline WEFT_ISA
