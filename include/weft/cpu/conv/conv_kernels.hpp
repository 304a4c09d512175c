// Convolves a band of rows that has been copied, with its padding, into channels-last order. There each row of a window
// is one stretch of memory, so pixels go through the matmul's register tiles as tokens do, with no im2col copy.
//
// A float output is its bias plus each run's chain of fma, in order, whatever the tile. Integers are exact.
#pragma once

#include <weft/cpu/conv/filter_packing.hpp>
#include <weft/cpu/matmul/float_kernel.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

/// Some rows of some panels' outputs. In int8 they end as steps of the output's scale, not yet rounded.
template <class Operand>
struct conv_band {
    const packed_filters& bank;
    const Operand* input;  // [rows][padded width][channels], with a vector's slack after it
    std::size_t input_row, channels;
    std::size_t first_panel, panels;
    std::size_t rows, width;
    float* out;  // [rows][width][panels * panel_rows]

    [[nodiscard]] std::size_t out_pixel() const { return panels * panel_rows; }
    [[nodiscard]] std::size_t out_row() const { return width * out_pixel(); }
    [[nodiscard]] std::size_t input_pixel() const { return bank.window.x.stride * channels; }

    /// Where a run starts for the first output of a row.
    [[nodiscard]] const Operand* run_input(std::size_t row, std::size_t run) const {
        const auto& [y, x] = bank.window;
        const std::size_t per_row = bank.runs / y.size;
        return input + (row * y.stride + run / per_row * y.dilation) * input_row +
               run % per_row * x.dilation * channels;
    }
};

/// One run of some panels, against one row of pixels.
template <class Operand>
struct conv_run {
    const std::byte* weights;
    std::size_t panel_bytes, panels, steps;
    const Operand* input;
    std::size_t input_pixel, width;
    float* out;  // integer sums are kept as their bits
    std::size_t out_pixel;
    bool fresh = false;  // integer sums start from zero, not from `out`
};

/// As float_tile does, for exact sums of integers.
template <std::size_t Tokens, std::size_t Panels>
WEFT_INLINE void integer_tile(const panel_set<Panels>& set, const conv_run<integer_operand>& run, std::size_t first) {
    constexpr std::size_t vectors = Panels * panel_vectors;
    const auto place = [&](std::size_t i)
                           WEFT_INLINE_LAMBDA { return set.sums(i % vectors) + (first + i / vectors) * run.out_pixel; };
    std::array<simd::ints, Tokens * vectors> sums;
    WEFT_UNROLL
    for (std::size_t i = 0; i < Tokens * vectors; ++i)
        sums[i] = run.fresh ? simd::ints(0) : simd::bits_of(simd::load(place(i)));
    const auto* inputs = reinterpret_cast<const std::int8_t*>(run.input + first * run.input_pixel);
    const std::size_t stride = run.input_pixel * sizeof(integer_operand);
#pragma GCC unroll 2
    for (std::size_t step = 0; step < run.steps; ++step) {
        std::array<simd::ints, vectors> w;
        WEFT_UNROLL
        for (std::size_t v = 0; v < vectors; ++v)
            w[v] = simd::load_words(set.data[v / panel_vectors] + step * filter_step_bytes +
                                    v % panel_vectors * sizeof(simd::ints));
        WEFT_UNROLL
        for (std::size_t t = 0; t < Tokens; ++t) {
            const simd::ints input = simd::broadcast_word(inputs + t * stride + 4 * step);
            WEFT_UNROLL
            for (std::size_t v = 0; v < vectors; ++v) {
                simd::ints& sum = sums[t * vectors + v];
                if constexpr (simd::has_byte_dot)
                    sum = simd::byte_dot(sum, input, w[v]);
                else
                    sum = simd::accumulate(sum, simd::short_dot(input, w[v]));
            }
        }
    }
    // Without opaque, GCC carries each sum through the loop twice, once as floats, and spills.
    WEFT_UNROLL
    for (std::size_t i = 0; i < Tokens * vectors; ++i) simd::store(place(i), simd::from_bits(simd::opaque(sums[i])));
}

/// Adds a run's products to its sums, Panels at a time while there are that many.
template <class Operand, std::size_t Panels = simd::tile_panels>
[[gnu::noinline]] void multiply_run(const conv_run<Operand> run, std::size_t panel = 0) {
    constexpr bool floats = std::same_as<Operand, float>;
    constexpr std::size_t most = floats ? simd::float_tile_tokens : simd::integer_tile_tokens;
    using element = std::conditional_t<floats, float, std::byte>;
    // A last tile of one or two pixels would wait on its own sums, so it takes some from the tile before.
    const bool short_end = most > 4 && run.width > most && run.width % most != 0 && run.width % most <= 2;
    const std::size_t split = short_end ? run.width - 4 : run.width;
    for (; panel + Panels <= run.panels; panel += Panels) {
        panel_set<Panels, element> set{};
        for (std::size_t p = 0; p < Panels; ++p) {
            set.data[p] = reinterpret_cast<const element*>(run.weights + (panel + p) * run.panel_bytes);
            set.out[p] = run.out + (panel + p) * panel_rows;
        }
        const auto tile = [&](auto size, std::size_t first) WEFT_INLINE_LAMBDA {
            if constexpr (floats)
                float_tile<size, tile_sums::add>(set, {run.input, run.input_pixel, run.steps, run.out_pixel}, first);
            else
                integer_tile<size>(set, run, first);
        };
        for (std::size_t begin = 0, end = split; begin < run.width; begin = std::exchange(end, run.width))
            for_each_token_tile<most>(end, tile, begin);
    }
    if constexpr (Panels > 1)
        if (panel < run.panels) multiply_run<Operand, Panels / 2>(run, panel);
}

/// Adds every run to the sums. One run of a few panels stays in the L1 cache while all the rows pass by.
template <class Operand>
void multiply_band(const conv_band<Operand>& band) {
    const packed_filters& bank = band.bank;
    for (std::size_t panel = 0; panel < band.panels; panel += simd::tile_panels)
        for (std::size_t run = 0; run < bank.runs; ++run)
            for (std::size_t row = 0; row < band.rows; ++row)
                multiply_run<Operand>({bank.values.data() + bank.offset(band.first_panel + panel, run),
                                       bank.offset(1, 0), std::min(simd::tile_panels, band.panels - panel),
                                       bank.run_steps, band.run_input(row, run), band.input_pixel(), band.width,
                                       band.out + row * band.out_row() + panel * panel_rows, band.out_pixel(),
                                       run == 0});
}

/// Turns one vector of outputs' sums into steps of the output's scale.
struct requantizer {
    simd::ints bias;
    simd::floats multiplier;

    WEFT_INLINE requantizer(const packed_filters& bank, std::size_t slot)
        : bias(simd::ints::load_unaligned(&bank.integer_bias[slot])), multiplier(simd::load(&bank.multipliers[slot])) {}

    WEFT_INLINE simd::floats operator()(simd::ints sums) const {
        return xsimd::to_float(simd::accumulate(sums, bias)) * multiplier;
    }
};

/// Calls visit(slot of the outputs, their place in a pixel) for each vector of a band's outputs.
template <class Operand, class Visit>
WEFT_INLINE void for_each_output_vector(const conv_band<Operand>& band, Visit visit) {
    for (std::size_t at = 0; at < band.out_pixel(); at += simd::lanes) visit(band.first_panel * panel_rows + at, at);
}

template <class Operand>
void convolve_direct(const conv_band<Operand> band) {
    const std::size_t end = band.rows * band.out_row(), pixel = band.out_pixel();
    if constexpr (std::same_as<Operand, float>) {
        for_each_output_vector(band, [&](std::size_t slot, std::size_t at) WEFT_INLINE_LAMBDA {
            const simd::floats bias = simd::load(&band.bank.bias[slot]);
            for (; at < end; at += pixel) simd::store(band.out + at, bias);
        });
        multiply_band(band);
    } else {
        multiply_band(band);
        for_each_output_vector(band, [&](std::size_t slot, std::size_t at) WEFT_INLINE_LAMBDA {
            const requantizer steps(band.bank, slot);
            for (; at < end; at += pixel) simd::store(band.out + at, steps(simd::bits_of(simd::load(band.out + at))));
        });
    }
}

/// The band's rows are a multiple of Rows. `points` holds eight rows of its input, and `sums` eight of its output.
template <std::size_t Rows, class Operand>
void convolve_winograd(const conv_band<Operand> band, Operand* points, float* sums) {
    const packed_filters& bank = band.bank;
    const std::size_t plane = band.out_row(), pixel = band.out_pixel();
    for (std::size_t row = 0; row < band.rows; row += Rows) {
        winograd_inputs(band.input + row * band.input_row, band.input_row, points);
        for (std::size_t p = 0; p < winograd_points; ++p)
            multiply_run<Operand>({bank.values.data() + bank.offset(band.first_panel, p), bank.offset(1, 0),
                                   band.panels, bank.run_steps, points + p * band.input_row, band.input_pixel(),
                                   band.width, sums + p * plane, pixel, true});
        float* out = band.out + row * plane;
        for_each_output_vector(band, [&](std::size_t slot, std::size_t at) WEFT_INLINE_LAMBDA {
            const requantizer steps(bank, slot);
            for (; at < plane; at += pixel) {
                std::array<wrapping_ints, winograd_points> m;
                WEFT_UNROLL
                for (std::size_t p = 0; p < winograd_points; ++p)
                    m[p] = std::bit_cast<wrapping_ints>(simd::load(sums + p * plane + at));
                const auto rows = winograd_outputs<Rows>(m);
                WEFT_UNROLL
                for (std::size_t r = 0; r < Rows; ++r) simd::store(out + r * plane + at, steps(rows[r]));
            }
        });
    }
}

/// Here a lane is a channel, of the input too. Codes are multiplied as floats, which is exact for so few taps.
template <class T>
void convolve_depthwise(const conv_band<float> band) {
    const packed_filters& bank = band.bank;
    const window_axis y = bank.window.y, x = bank.window.x;
    const auto* filters = reinterpret_cast<const float*>(bank.values.data());
    const std::size_t tap_stride = bank.group_panels * panel_rows, stride = band.input_pixel();
    for (std::size_t row = 0; row < band.rows; ++row) {
        for_each_output_vector(band, [&](std::size_t slot, std::size_t at) WEFT_INLINE_LAMBDA {
            for_each_token_tile<4>(band.width, [&](auto size, std::size_t first) WEFT_INLINE_LAMBDA {
                constexpr std::size_t tokens = size;
                std::array<simd::floats, tokens> sums;
                sums.fill(std::same_as<T, i8> ? simd::floats(0) : simd::load(&bank.bias[slot]));
                const float* filter = filters + slot;
                for (std::size_t i = 0; i < y.size; ++i) {
                    const float* in = band.input + (row * y.stride + i * y.dilation) * band.input_row + first * stride;
                    for (std::size_t j = 0; j < x.size; ++j, filter += tap_stride) {
                        const float* tap = in + j * x.dilation * band.channels + at;
                        WEFT_UNROLL
                        for (std::size_t t = 0; t < tokens; ++t)
                            sums[t] = simd::fma(simd::load(tap + t * stride), simd::load(filter), sums[t]);
                    }
                }
                WEFT_UNROLL
                for (std::size_t t = 0; t < tokens; ++t) {
                    if constexpr (std::same_as<T, i8>) sums[t] = requantizer(bank, slot)(xsimd::to_int(sums[t]));
                    simd::store(band.out + row * band.out_row() + (first + t) * band.out_pixel() + at, sums[t]);
                }
            });
        });
    }
}

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
