// How i32 and bool pass through sources unconverted. Their buffers and pointers are declared as floats, but hold the
// dtype's own elements, which are never larger. Whoever binds such a source knows its dtype.
#pragma once

#include <weft/cpu/eval/source.hpp>
#include <weft/cpu/simd/integers.hpp>
#include <weft/expr/values/promotion.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

/// Booleans as they are stored, which fill a vector with four times as many as a mask has.
struct packed_truths {
    static constexpr std::size_t size = sizeof(simd::ints);
    simd::ints bytes;

    WEFT_INLINE packed_truths operator&(packed_truths other) const { return {bytes & other.bytes}; }
    WEFT_INLINE packed_truths operator|(packed_truths other) const { return {bytes | other.bytes}; }
    WEFT_INLINE packed_truths operator~() const { return {bytes ^ simd::ints(0x01010101)}; }
};

/// A chunk of up to packed_truths::size booleans.
struct truth_chunk {
    std::size_t at, count;
};

template <class Body>
WEFT_INLINE void for_each_truth_chunk(std::size_t n, Body body) {
    std::size_t at = 0;
    for (; at + packed_truths::size <= n; at += packed_truths::size) body(truth_chunk{at, packed_truths::size});
    if (at < n) body(truth_chunk{at, n - at});
}

template <class T>
WEFT_INLINE simd::vector_of<T> load_chunk(simd::whole_chunk chunk, const T* row) {
    return simd::load_exactly(row + chunk.at);
}
template <class T>
WEFT_INLINE simd::vector_of<T> load_chunk(simd::short_chunk chunk, const T* row) {
    std::array<T, simd::lanes> padded{};
    std::memcpy(padded.data(), row + chunk.at, chunk.count * sizeof(T));
    return simd::load_exactly(padded.data());
}
WEFT_INLINE packed_truths load_chunk(truth_chunk chunk, const bool* row) {
    if (chunk.count == packed_truths::size)
        return {simd::load_words(reinterpret_cast<const std::byte*>(row + chunk.at))};
    std::array<bool, packed_truths::size> padded{};
    std::memcpy(padded.data(), row + chunk.at, chunk.count);
    return std::bit_cast<packed_truths>(padded);
}

template <class T>
WEFT_INLINE void store_chunk(simd::whole_chunk chunk, T* row, simd::vector_of<T> v) {
    simd::store_exactly(row + chunk.at, v);
}
template <class T>
WEFT_INLINE void store_chunk(simd::short_chunk chunk, T* row, simd::vector_of<T> v) {
    std::array<T, simd::lanes> padded;
    simd::store_exactly(padded.data(), v);
    std::memcpy(row + chunk.at, padded.data(), chunk.count * sizeof(T));
}
WEFT_INLINE void store_chunk(truth_chunk chunk, bool* row, packed_truths v) {
    if (chunk.count == packed_truths::size) return v.bytes.store_unaligned(reinterpret_cast<i32*>(row + chunk.at));
    const auto bytes = std::bit_cast<std::array<bool, packed_truths::size>>(v);
    std::memcpy(row + chunk.at, bytes.data(), chunk.count);
}

/// Stored elements of T, broadcast to a frame.
template <exact_dtype T>
class exact_source final : public source {
public:
    [[gnu::noinline]] exact_source(const strided& from, frame& in)
        : rows_(from, in.sizes), step_(in.columns == 1 ? 1 : from.step()) {
        in.flat = in.flat && from.has_shape(in.sizes) && from.is_dense_scalar();
    }

    const float* read(const run_of_row& run, float* out, const workspace& /*work*/) const override {
        const T* first = reinterpret_cast<const T*>(rows_[run.row]) + run.first * step_;
        if (step_ == 1) return reinterpret_cast<const float*>(first);
        T* values = reinterpret_cast<T*>(out);
        const std::size_t step = step_;
        const std::size_t count = run.count;
        if (step == 0)
            std::fill_n(values, count, *first);
        else
            for (std::size_t i = 0; i < count; ++i) values[i] = first[i * step];
        return out;
    }
    [[nodiscard]] bool needs_buffer() const override { return step_ != 1; }
    [[nodiscard]] bool repeats() const override { return step_ == 0; }

private:
    row_finder rows_;
    std::size_t step_;
};

template <exact_dtype T>
[[gnu::noinline]] const source& exact_elements(const strided& from, frame& in) {
    if (in.takes_bands(from)) return in.make<transposed_source>(from, in);
    return in.make<exact_source<T>>(from, in);
}

/// What stands for `write_values` where the values are T already.
template <exact_dtype T>
void write_exactly(std::byte* row, std::size_t step, std::size_t first, std::size_t count, const float* values) {
    T* to = reinterpret_cast<T*>(row) + first * step;
    for (std::size_t i = 0; i < count; ++i) to[i * step] = reinterpret_cast<const T*>(values)[i];
}

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
