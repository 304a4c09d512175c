// Walks quantised panels with the integer inner loop: one way for a few tokens, and another for many.
#pragma once

#include <weft/cpu/matmul/byte_slice.hpp>

namespace weft::detail::inline WEFT_ISA {

/// Asks for `Bytes` of every stream, well ahead of `at`. Memory delivers a fifth more when the streams' requests
/// alternate line by line than when each asks for a whole slice in turn.
template <std::size_t Bytes>
WEFT_INLINE void prefetch_streams(const panel_set<decode_streams>& set, std::size_t at) {
    WEFT_UNROLL
    for (std::size_t line = 0; line < Bytes; line += simd::line_bytes) {
        WEFT_UNROLL
        for (const std::byte* stream : set.data) simd::prefetch(stream, at + prefetch_bytes + line);
    }
}

/// For a few tokens, each slice goes from memory through registers to the sums. `tokens` may be an integral_constant.
template <packed_dtype T>
[[gnu::noinline]] void multiply_few_tokens(const panel_job& job, const auto tokens) {
    const std::size_t stride = job.out_stride;
    using slice_type = byte_slice<scheme_of<T>, 1>;
    constexpr std::size_t slice_bytes = panel_layout<T>::slice_bytes, share = slice_bytes / decode_streams;
    const auto* inputs = reinterpret_cast<const typename slice_type::input*>(job.activations);
    for_each_panel_set<decode_streams>(
        job.panels, job.panel_bytes, job.panel_count, job.out, [&](const auto& set) WEFT_INLINE_LAMBDA {
            slice_stream<T, decode_streams> readers(set, job.slices);
            for (std::size_t slice = 0; slice < job.slices; ++slice) {
                const auto* const input = inputs + slice * tokens;
                const auto first = *input;  // a copy, which the compiler may keep in registers
                for (std::size_t p = 0; p < decode_streams; ++p) {
                    prefetch_streams<share>(set, slice * slice_bytes + p * share);
                    if (p >= set.count) continue;
                    WEFT_UNROLL
                    for (std::size_t v = 0; v < panel_vectors; ++v) {
                        slice_type unpacked;
                        unpacked.unpack(readers.next(set, p, slice, v), 0);
                        for (std::size_t t = 0; t < tokens; ++t) {
                            float* sums = set.out[p] + t * stride + v * simd::lanes;
                            unpacked.template tile<1>(std::is_class_v<decltype(tokens)> ? &first : input + t,
                                                      [&](std::size_t, std::size_t)
                                                          WEFT_INLINE_LAMBDA { return sums; });
                        }
                    }
                }
            }
        });
}

/// For more, each slice is unpacked once into the first-level cache, so a dtype that is awkward to unpack costs little.
template <packed_dtype T>
void multiply_integers(const panel_job& job) {
    if constexpr (!grid_dtype<T>) {  // beside a grid's look-ups, a loop of its own would gain nothing
        if (job.tokens == 1) return multiply_few_tokens<T>(job, std::integral_constant<std::size_t, 1>{});
    }
    if (job.tokens <= few_tokens) return multiply_few_tokens<T>(job, job.tokens);
    using slice_type = byte_slice<scheme_of<T>, tile_vectors>;
    constexpr std::size_t slice_bytes = panel_layout<T>::slice_bytes;
    const std::size_t bytes_per_tile = divide_up(slice_bytes, divide_up(job.tokens, simd::integer_tile_tokens));
    const auto* inputs = reinterpret_cast<const typename slice_type::input*>(job.activations);
    slice_type unpacked;
    for_each_panel_set<simd::tile_panels>(job.panels, job.panel_bytes, job.panel_count, job.out, [&](const auto& set) {
        for (std::size_t slice = 0; slice < job.slices; ++slice) {
            for (std::size_t v = 0; v < tile_vectors; ++v)
                unpacked.unpack(slice_reader<T>(set.data[v / panel_vectors], slice, v), v);
            unpacked.multiply(set, inputs + slice * job.tokens, job,
                              slice_prefetcher::after(set, slice, slice_bytes, bytes_per_tile));
        }
    });
}

template <packed_dtype T>
constexpr panel_kernel integer_kernel() {
    constexpr std::size_t groups = scheme_of<T>::groups;
    constexpr int zero_code = zero_byte<T>() - (scheme_of<T>::is_signed ? 128 : 0);
    constexpr auto narrow = slice_reader<T>::is_transposed ? pack_transposed<groups> : pack_int8<groups>;
    constexpr auto pack = scheme_of<T>::is_wide ? pack_int16<groups, narrow> : narrow;
    return {{pack, sizeof(typename scheme_of<T>::input), zero_code}, multiply_integers<T>};
}

}  // namespace weft::detail::inline WEFT_ISA
