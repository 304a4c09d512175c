// The float inner loop on 8-bit floats. Each weight is its code times its scale, and the sums are float_kernel.hpp's.
#pragma once

#include <weft/cpu/matmul/float_kernel.hpp>
#include <weft/cpu/matmul/fp8_layout.hpp>

namespace weft::detail::inline WEFT_ISA {

/// Reads the panels of one job.
class fp8_reader {
    using layout = panel_layout<f8_e4m3>;

public:
    explicit fp8_reader(const panel_job& job)
        : scales_at_(job.slices * layout::slice_bytes),
          group_slices_(job.slices / ((job.panel_bytes - scales_at_) / layout::group_bytes)) {}

    /// Where in a panel a slice's scales are.
    [[nodiscard]] std::size_t scales_at(std::size_t slice) const {
        return scales_at_ + slice / group_slices_ * layout::group_bytes;
    }
    WEFT_INLINE static simd::floats scale(const std::byte* scales, std::size_t v) {
        return simd::load(reinterpret_cast<const float*>(scales) + v * simd::lanes) * simd::floats(256);
    }
    /// Vector v of one input's weights.
    WEFT_INLINE static simd::floats weights(const std::byte* panel, std::size_t input, std::size_t v,
                                            simd::floats scale) {
        return simd::product(simd::load_e4m3<true>(panel + input * panel_rows + v * simd::lanes), scale);
    }

private:
    std::size_t scales_at_, group_slices_;
};

/// For one token, the weights go from memory through registers to the sums.
template <class = void>
[[gnu::noinline]] void multiply_one_fp8(const panel_job& job) {
    constexpr std::size_t vectors = decode_streams * panel_vectors;
    const auto* inputs = reinterpret_cast<const float*>(job.activations);
    const fp8_reader reader(job);
    const auto add_slice = [&](const auto& set, std::size_t slice, auto& sums) WEFT_INLINE_LAMBDA {
        const std::size_t scales_at = reader.scales_at(slice);
        std::array<simd::floats, vectors> scales;
        WEFT_UNROLL
        for (std::size_t v = 0; v < vectors; ++v) {
            scales[v] = fp8_reader::scale(set.data[v / panel_vectors] + scales_at, v % panel_vectors);
            simd::prefetch(set.data[v / panel_vectors] + scales_at, 2 * simd::line_bytes);
        }
        constexpr std::size_t line_inputs = simd::line_bytes / panel_rows;
        for (std::size_t first = slice * slice_inputs; first < (slice + 1) * slice_inputs; first += line_inputs) {
            WEFT_UNROLL
            for (const std::byte* panel : set.data) simd::prefetch(panel + first * panel_rows, prefetch_bytes);
            for (std::size_t k = first; k < first + line_inputs; ++k) {
                const simd::floats input(inputs[k]);
                WEFT_UNROLL
                for (std::size_t v = 0; v < vectors; ++v)
                    sums[v] = simd::fma(
                        input, fp8_reader::weights(set.data[v / panel_vectors], k, v % panel_vectors, scales[v]),
                        sums[v]);
            }
        }
    };
    for_each_panel_set<decode_streams>(
        job.panels, job.panel_bytes, job.panel_count, job.out, [&](const auto& set) WEFT_INLINE_LAMBDA {
            for (std::size_t first = 0; first < job.slices; first += float_slices::most) {
                std::array<simd::floats, vectors> sums;
                WEFT_UNROLL
                for (simd::floats& sum : sums) sum = simd::floats(0);
                for (std::size_t slice = first; slice < std::min(job.slices, first + float_slices::most); ++slice)
                    add_slice(set, slice, sums);
                WEFT_UNROLL
                for (std::size_t v = 0; v < vectors; ++v) simd::store(set.sums(v), simd::load(set.sums(v)) + sums[v]);
            }
        });
}

template <class = void>
void multiply_fp8(const panel_job& job) {
    if (job.slices == 0) return;
    if (job.tokens == 1) return multiply_one_fp8(job);
    const fp8_reader reader(job);
    multiply_decoded(job, panel_layout<f8_e4m3>::slice_bytes,
                     [&](const std::byte* panel, std::size_t slice, float* out) WEFT_INLINE_LAMBDA {
                         const std::byte* scales = panel + reader.scales_at(slice);
                         simd::prefetch(scales, 2 * simd::line_bytes);
                         for (std::size_t v = 0; v < panel_vectors; ++v) {
                             const simd::floats scale = fp8_reader::scale(scales, v);
#pragma GCC unroll 4
                             for (std::size_t i = 0; i < slice_inputs; ++i)
                                 simd::store(out + i * panel_rows + v * simd::lanes,
                                             fp8_reader::weights(panel, slice * slice_inputs + i, v, scale));
                         }
                     });
}

}  // namespace weft::detail::inline WEFT_ISA
