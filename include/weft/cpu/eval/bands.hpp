// Reads and writes transposed views a band of rows at a time, so that each cache line is fetched once.
#pragma once

#include <weft/cpu/engine.hpp>
#include <weft/cpu/eval/strided.hpp>

namespace weft::detail::inline WEFT_ISA {

/// Cuts each matrix of a shape, which is its last two axes, into bands of whole rows.
class banding {
public:
    static constexpr std::size_t band_rows = 32;  // two cache lines of each column, which processors fetch as a pair

    struct band {
        std::size_t first = 0, count = 0;  // rows, counted through all the matrices
    };

    explicit banding(std::span<const std::size_t> sizes) : height_(from_back(sizes, 1)), columns_(from_back(sizes)) {}

    /// Whether a view that is broadcast to the shape has four-byte elements, and dense columns in place of dense rows.
    [[nodiscard]] bool suits(const strided& view) const {
        constexpr std::size_t widest = 16384;  // a band should stay in the second-level cache
        return view.step() > 1 && view.block_bytes == sizeof(float) && view.byte_stride(1) == sizeof(float) &&
               std::min(height_, columns_) >= simd::lanes && columns_ <= widest;
    }

    [[nodiscard]] std::size_t bands(std::size_t rows) const { return rows / height_ * divide_up(height_, band_rows); }

    [[nodiscard]] band operator[](std::size_t index) const {
        const std::size_t each = divide_up(height_, band_rows);
        return around(index / each * height_ + index % each * band_rows);
    }

    [[nodiscard]] band around(std::size_t row) const {
        const std::size_t within = row % height_;
        const std::size_t start = within - within % band_rows;
        return {row - within + start, std::min(band_rows, height_ - start)};
    }

    /// Floats from one row of a band's buffer to the next. An odd number of lines spreads a column over the cache.
    [[nodiscard]] std::size_t stride() const {
        constexpr std::size_t line = simd::line_bytes / sizeof(float);
        return (divide_up(columns_, line) | 1U) * line;
    }
    [[nodiscard]] std::size_t buffer_floats() const { return std::min(band_rows, height_) * stride(); }
    [[nodiscard]] std::size_t columns() const { return columns_; }

private:
    std::size_t height_, columns_;
};

/// Gives the rows of a transposed view. Each thread keeps the band that it last read from.
class band_reader {
public:
    band_reader(engine& cpu, const strided& from, std::span<const std::size_t> sizes)
        : cut_(sizes),
          rows_(from, sizes),
          step_(from.step()),
          held_(cpu.scratch.take<held_band>(cpu.pool.size())),
          buffers_(cpu.scratch.take<float>(cpu.pool.size() * cut_.buffer_floats())) {
        std::fill_n(held_, cpu.pool.size(), held_band{});
    }

    /// It lasts until the thread asks for another.
    [[nodiscard]] const float* row(std::size_t index, std::size_t thread) const {
        banding::band& band = held_[thread].band;
        float* buffer = buffers_ + thread * cut_.buffer_floats();
        if (index - band.first >= band.count) {
            band = cut_.around(index);
            transpose_words(buffer, cut_.stride(), reinterpret_cast<const float*>(rows_[band.first]), step_, band.count,
                            cut_.columns());
        }
        return buffer + (index - band.first) * cut_.stride();
    }

private:
    struct alignas(simd::line_bytes) held_band {
        banding::band band;
    };

    banding cut_;
    row_finder rows_;
    std::size_t step_;
    held_band* held_;
    float* buffers_;
};

}  // namespace weft::detail::inline WEFT_ISA
