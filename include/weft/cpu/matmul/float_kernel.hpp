// The matmul's float inner loop. Each output is summed over the inputs in one fixed order, whatever the tile.
#pragma once

#include <weft/cpu/matmul/slice_reader.hpp>
#include <weft/cpu/simd/integers.hpp>

namespace weft::detail::inline WEFT_ISA {

/// A vector of any scalar dtype, as floats.
template <scalar_dtype T>
WEFT_INLINE simd::floats load_as_floats(const T* from) {
    if constexpr (requires { simd::load(from); }) {
        return simd::load(from);
    } else {
        std::array<float, simd::lanes> values{};
        for (std::size_t i = 0; i < simd::lanes; ++i) values[i] = dtype_traits<T>::to_float(from[i]);
        return simd::load(values.data());
    }
}

/// Rows of floats that meet a set of panels.
struct float_rows {
    const float* data;
    std::size_t stride, depth;  // floats from one row to the next, and floats to use of each
    std::size_t out_stride;
    std::size_t pieces = 1, piece_stride = 0;  // a row may go on elsewhere, for `depth` more each time
};

/// How a tile's chain of fma, which starts from zero, meets what `out` holds.
enum class tile_sums {
    replace,  ///< it overwrites
    add,      ///< it is added: short chains round less than one long one
};

/// The sum over k of rows[t][k] * panels[k][r] goes to out[t][r], for Tokens rows from `first`, through registers.
/// fetch(k) is called for each input, to prefetch at the pace of the work.
template <std::size_t Tokens, tile_sums Sums, std::size_t Panels, class W, class Fetch = void (*)(std::size_t)>
WEFT_INLINE void float_tile(const panel_set<Panels, W>& set, const float_rows& rows, std::size_t first,
                            Fetch fetch = nullptr) {
    constexpr std::size_t vectors = Panels * panel_vectors;
    const auto place = [&](std::size_t i) WEFT_INLINE_LAMBDA {
        return set.sums(i % vectors) + (first + i / vectors) * rows.out_stride;
    };
    std::array<std::array<simd::floats, vectors>, Tokens> sums;
    WEFT_UNROLL
    for (std::size_t i = 0; i < Tokens * vectors; ++i) sums[i / vectors][i % vectors] = simd::floats(0);
    for (std::size_t piece = 0; piece < rows.pieces; ++piece) {
        const float* a = rows.data + first * rows.stride + piece * rows.piece_stride;
        for (std::size_t i = 0, k = piece * rows.depth; i < rows.depth; ++i, ++k) {
            if constexpr (std::is_class_v<Fetch>) fetch(k);
            std::array<simd::floats, vectors> w;
            WEFT_UNROLL
            for (std::size_t v = 0; v < vectors; ++v) {
                w[v] = load_as_floats(set.data[v / panel_vectors] + k * panel_rows + v % panel_vectors * simd::lanes);
                if constexpr (Tokens > 1) w[v] = simd::opaque(w[v]);  // or GCC loads it again for each token
            }
            WEFT_UNROLL
            for (std::size_t t = 0; t < Tokens; ++t) {
                const simd::floats input(a[t * rows.stride + i]);
                WEFT_UNROLL
                for (std::size_t v = 0; v < vectors; ++v) sums[t][v] = simd::fma(input, w[v], sums[t][v]);
            }
        }
    }
    WEFT_UNROLL
    for (std::size_t i = 0; i < Tokens * vectors; ++i) {
        const simd::floats sum = sums[i / vectors][i % vectors];
        simd::store(place(i), Sums == tile_sums::add ? simd::load(place(i)) + sum : sum);
    }
}

/// 8 or 16 KB of a set of panels, decoded once for a whole block of tokens: [panel][slice][input][row].
struct alignas(simd::line_bytes) float_slices {
    /// The slices of one chain of fma. A chain for the whole row would have over twice the error, and one for each
    /// slice would take 3% longer.
    static constexpr std::size_t most = simd::tile_panels == 1 ? 4 : 2;
    static constexpr std::size_t slice_floats = slice_inputs * panel_rows;

    std::array<std::array<float, most * slice_floats>, simd::tile_panels> panels;

    template <scalar_dtype T>
    WEFT_INLINE static void decode(const std::byte* panel, std::size_t slice, float* out) {
        const T* from = reinterpret_cast<const T*>(panel) + slice * slice_floats;
#pragma GCC unroll 4
        for (std::size_t i = 0; i < slice_floats; i += simd::lanes)
            simd::store(out + i, simd::opaque(load_as_floats(from + i)));
    }

    template <packed_dtype T>
    WEFT_INLINE static void decode(const std::byte* panel, std::size_t slice, float* out) {
        using packed = packed_traits<T>;
        for (std::size_t v = 0; v < panel_vectors; ++v) {
            const slice_reader<T> reader(panel, slice, v);
            WEFT_UNROLL
            for (std::size_t step = 0; step < slice_steps; ++step) {
                const std::size_t group = step * panel_layout<T>::slice_groups / slice_steps;
                const simd::floats scale = reader.scale(group);
                const simd::floats offset = -reader.offset(group);
                simd::ints codes = reader.codes(step);
                for (std::size_t i = 0; i < 4; ++i, codes = codes >> 8)
                    simd::store(out +
                                    (slice_reader<T>::is_transposed ? transposed_input(4 * step + i) : 4 * step + i) *
                                        panel_rows +
                                    v * simd::lanes,
                                simd::fma(level<packed>(codes & simd::ints(0xff)), scale, offset));
            }
        }
    }

    /// Lets a block of tokens pass by the first `count` slices. It is compiled once, for all dtypes.
    template <class = void>
    [[gnu::noinline]] void multiply(const std::array<float*, simd::tile_panels>& out, const float* inputs,
                                    std::size_t count, const panel_job& job, slice_prefetcher next) const {
        panel_set<simd::tile_panels, float> set{{}, out};
        WEFT_UNROLL
        for (std::size_t p = 0; p < simd::tile_panels; ++p) set.data[p] = panels[p].data();
        const float_rows rows{inputs, slice_inputs, slice_inputs, job.out_stride, count, job.tokens * slice_inputs};
        for_each_token_tile<simd::float_tile_tokens, false>(job.tokens,
                                                            [&](auto size, std::size_t first) WEFT_INLINE_LAMBDA {
                                                                next.step();
                                                                float_tile<size, tile_sums::add>(set, rows, first);
                                                            });
    }

private:
    template <class Packed>
    WEFT_INLINE static simd::floats level(simd::ints codes) {
        if constexpr (Packed::has_values) {
            static constexpr auto table = [] {
                std::array<float, 16> levels{};
                for (std::size_t code = 0; code < Packed::traits::values.size(); ++code)
                    levels[code] = Packed::level(static_cast<int>(code));
                return levels;
            }();
            return simd::look_up_floats(table.data(), codes);
        } else {
            return xsimd::to_float(codes - simd::ints(Packed::zero_code));
        }
    }
};

/// The inputs of one chain of fma. Every float product adds such chains to its bias in turn, and so has the same bits.
inline constexpr std::size_t chain_inputs = float_slices::most * slice_inputs;

/// For a few tokens, the weights go from memory through registers to the sums.
template <scalar_dtype T>
[[gnu::noinline]] void multiply_few_floats(const panel_job& job) {
    const auto* inputs = reinterpret_cast<const float*>(job.activations);
    constexpr std::size_t input_bytes = panel_rows * sizeof(T);
    constexpr std::size_t tile_tokens = std::min<std::size_t>(4, simd::float_tile_tokens);
    // A tile of one or two tokens waits on its sums, and takes as long as one of four. So five or six make one tile.
    constexpr bool has_wide_tiles = simd::float_tile_tokens >= 6 && few_tokens >= 6;
    const bool is_one_tile = has_wide_tiles && job.tokens <= 6;
    // Several tokens take a chain's weights in several tiles, one after another. Memory must not idle meanwhile, so
    // each tile fetches its share of all the streams, and far enough ahead for the first tile of the next chain.
    const std::size_t tiles =
        decode_streams / simd::tile_panels * (is_one_tile ? 1 : divide_up(job.tokens, tile_tokens));
    const std::size_t pace = divide_up(input_bytes, tiles);
    const std::size_t lead = prefetch_bytes + chain_inputs * (input_bytes - pace);
    const auto multiply = [&](const panel_set<decode_streams, T>& set) WEFT_INLINE_LAMBDA {
        constexpr tile_sums sums = tile_sums::add;
        constexpr std::size_t step = float_slices::most;
        for (std::size_t slice = 0; slice < job.slices; slice += step) {
            const std::size_t count = std::min(step, job.slices - slice);
            const std::size_t skipped = slice * slice_inputs * panel_rows;
            const float* start = inputs + slice * job.tokens * slice_inputs;
            if (job.tokens == 1) {
                const auto part = set.template part<decode_streams>(0, skipped);
                float_tile<1, sums>(part, {start, 0, count * slice_inputs, 0}, 0,
                                    [&](std::size_t k) WEFT_INLINE_LAMBDA {
                                        WEFT_UNROLL
                                        for (const T* panel : part.data)
                                            simd::prefetch(panel + k * panel_rows, prefetch_bytes);
                                    });
                continue;
            }
            const float_rows rows{start, slice_inputs, slice_inputs, job.out_stride, count, job.tokens * slice_inputs};
            std::size_t ahead = skipped * sizeof(T) + lead;
            const auto fetch = [&](std::size_t k) WEFT_INLINE_LAMBDA {
                WEFT_UNROLL
                for (std::size_t p = 0; p < simd::tile_panels; ++p)
                    simd::prefetch(set.data[(k * simd::tile_panels + p) % decode_streams], ahead);
                ahead += pace;
            };
            for (std::size_t p = 0; p < decode_streams; p += simd::tile_panels) {
                const auto part = set.template part<simd::tile_panels>(p, skipped);
                const auto tile = [&](auto size, std::size_t first)
                                      WEFT_INLINE_LAMBDA { float_tile<size, sums>(part, rows, first, fetch); };
                if (has_wide_tiles && job.tokens == 5)
                    tile(std::integral_constant < std::size_t, has_wide_tiles ? 5 : 1 > {}, 0);
                else if (has_wide_tiles && job.tokens == 6)
                    tile(std::integral_constant < std::size_t, has_wide_tiles ? 6 : 1 > {}, 0);
                else
                    for_each_token_tile<tile_tokens>(job.tokens, tile);
            }
        }
    };
    for_each_panel_set<decode_streams>(reinterpret_cast<const T*>(job.panels), job.panel_bytes / sizeof(T),
                                       job.panel_count, job.out, multiply);
}

/// For more, decode(panel, slice, out) first brings them into the cache as floats.
template <class Decode>
WEFT_INLINE void multiply_decoded(const panel_job& job, std::size_t slice_bytes, Decode decode) {
    const auto* inputs = reinterpret_cast<const float*>(job.activations);
    constexpr std::size_t most = float_slices::most;
    const std::size_t bytes = most * slice_bytes;
    const std::size_t bytes_per_tile = divide_up(bytes, divide_up(job.tokens, simd::float_tile_tokens));
    float_slices decoded;
    for_each_panel_set<simd::tile_panels>(job.panels, job.panel_bytes, job.panel_count, job.out, [&](const auto& set) {
        for (std::size_t first = 0; first < job.slices; first += most) {
            const std::size_t count = std::min(most, job.slices - first);
            for (std::size_t p = 0; p < simd::tile_panels; ++p)
                for (std::size_t s = 0; s < count; ++s)
                    decode(set.data[p], first + s, &decoded.panels[p][s * float_slices::slice_floats]);
            decoded.multiply(set.out, inputs + first * job.tokens * slice_inputs, count, job,
                             slice_prefetcher::after(set, first / most, bytes, bytes_per_tile));
        }
    });
}

template <dtype T>
void multiply_floats(const panel_job& job) {
    if constexpr (scalar_dtype<T>) {
        if (job.tokens <= few_tokens) return multiply_few_floats<T>(job);
    }
    multiply_decoded(job, panel_layout<T>::slice_bytes,
                     [](const std::byte* panel, std::size_t slice, float* out)
                         WEFT_INLINE_LAMBDA { float_slices::decode<T>(panel, slice, out); });
}

/// Copies a row into slices, padding the last with zeros.
inline void pack_floats(const float* row, std::size_t columns, int /*zero_code*/, std::byte* out, std::size_t stride) {
    constexpr std::size_t slice_bytes = slice_inputs * sizeof(float);
    for (; columns >= slice_inputs; columns -= slice_inputs, row += slice_inputs, out += stride)
        std::memcpy(out, row, slice_bytes);
    if (columns > 0) std::memcpy(std::memset(out, 0, slice_bytes), row, columns * sizeof(float));
}

inline constexpr activation_format float_activations{pack_floats, slice_inputs * sizeof(float), 0};

}  // namespace weft::detail::inline WEFT_ISA
