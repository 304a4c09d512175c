// Lays out a convolution's filters for its kernels, and quantises them for int8.
//
// Each group's outputs are cut into the matmul's panels of 16. A panel is [run][step][output][inputs of a step], where
// a run is a stretch of taps whose inputs lie side by side in a channels-last image, and a step fills one 32-bit lane:
// one float, two 16-bit codes, or four bytes. Runs are padded with zeros to whole steps.
#pragma once

#include <weft/cpu/conv/winograd.hpp>
#include <weft/cpu/matmul/panel_job.hpp>
#include <weft/expr/convolution.hpp>

#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// What integer tiles multiply. Without a byte dot product, x86 sums pairs of byte products in 16 bits, where they
/// saturate. So there codes are widened instead, which is exact.
using integer_operand = std::conditional_t<simd::has_byte_dot, std::int8_t, std::int16_t>;

inline constexpr std::size_t filter_step_bytes = 4 * panel_rows;

struct packed_filters : filter_bank {
    enum class method {
        direct,
        winograd,   // a run is one point's transform of all the filter's rows
        depthwise,  // one input and one output a group: floats as [tap][channel], and no panels
    };

    method how = method::direct;
    std::size_t runs = 0, run_inputs = 0, run_steps = 0, group_panels = 0;
    buffer<host_memory> values;
    i32 input_shift = 0;  // added to each code of the input before it is multiplied

    // For each output, with each group padded to whole panels.
    std::vector<float> bias, multipliers;
    std::vector<i32> integer_bias;  // less what the shift and the zero point add to the sum

    explicit packed_filters(const filter_bank& settings) : filter_bank(settings) {}

    /// Depthwise filters are worked on as one group.
    [[nodiscard]] std::size_t parts() const { return how == method::depthwise ? 1 : groups; }
    [[nodiscard]] std::size_t slot(std::size_t output) const {
        const std::size_t each = outputs / parts();
        return output / each * group_panels * panel_rows + output % each;
    }
    [[nodiscard]] std::size_t offset(std::size_t panel, std::size_t run) const {
        return (panel * runs + run) * run_steps * filter_step_bytes;
    }
};

/// Filters as [output][row][column][channel], and their biases. In int8 both are whole numbers.
template <class = void>
struct flat_filters {
    std::size_t depth;
    std::vector<float> taps;
    std::vector<double> bias;
    std::vector<float> scales{};

    flat_filters(const filter_view& filters, const optional_bias& offsets)
        : depth(filters.size() / filters.extent(0)), bias(filters.extent(0)) {
        const auto [outputs, channels, height, width] = filters.shape();
        const auto& strides = filters.strides();
        taps.reserve(filters.size());
        for (std::size_t o = 0; o < outputs; ++o) {
            if (offsets) bias[o] = (*offsets)(o);
            for (std::size_t tap = 0; tap < height * width; ++tap) {
                const float* at = filters.data() + o * strides[0] + tap / width * strides[2] + tap % width * strides[3];
                for (std::size_t c = 0; c < channels; ++c) taps.push_back(at[c * strides[1]]);
            }
        }
    }

    [[nodiscard]] std::span<float> of(std::size_t output) { return {taps.data() + output * depth, depth}; }

    /// Rounds to codes, and gives the greatest size that a sum of products can have.
    double round(const int8_options& options) {
        constexpr double bias_limit = 1 << 30;
        for (std::size_t o = 0; o < bias.size(); ++o) {
            float peak = 0;
            for (const float tap : of(o)) peak = std::isnan(tap) ? HUGE_VALF : std::max(peak, std::abs(tap));
            // A filter of almost zeros takes a coarser scale than it needs, so that its bias still fits.
            const auto for_bias = static_cast<float>(std::abs(bias[o]) / options.input.scale / bias_limit);
            if (!std::isfinite(peak) || !std::isfinite(for_bias))
                fail<value_error>("int8 weights: output ", o, " has a weight or a bias that is not finite");
            scales.push_back(std::max({peak / 127, for_bias, 0x1p-23F}));
        }
        if (!options.per_channel) scales.assign(scales.size(), *std::max_element(scales.begin(), scales.end()));

        double greatest = 0;
        for (std::size_t o = 0; o < bias.size(); ++o) {
            double reach = 0;
            for (float& tap : of(o)) {
                tap = static_cast<float>(quantization{scales[o]}.code(tap, {-127, 127}));
                reach += 255 * std::abs(tap);
            }
            bias[o] = std::nearbyint(bias[o] / (double{options.input.scale} * scales[o]));
            if (reach + std::abs(bias[o]) > std::numeric_limits<i32>::max())
                fail<value_error>("int8 weights: the sum over the ", depth, " inputs of output ", o,
                                  " could overflow 32 bits");
            greatest = std::max(greatest, reach);
        }
        return greatest;
    }
};

/// Fills the panels with Operands.
template <class Operand>
void pack_filter_panels(packed_filters& bank, flat_filters<>& flat) {
    constexpr std::size_t per_step = 4 / sizeof(Operand);
    const auto& [y, x] = bank.window;
    const bool transformed = bank.how == packed_filters::method::winograd;
    bank.run_inputs = bank.inputs / bank.groups * (x.dilation == 1 ? x.size : 1);
    bank.runs = transformed ? winograd_points : flat.depth / bank.run_inputs;
    bank.run_steps = divide_up(bank.run_inputs, per_step);
    bank.values = buffer<host_memory>(bank.offset(bank.groups * bank.group_panels, 0));
    for (std::size_t o = 0; o < bank.outputs; ++o) {
        const std::size_t slot = bank.slot(o);
        for (std::size_t run = 0; run < bank.runs; ++run) {
            std::byte* lane = bank.values.data() + bank.offset(slot / panel_rows, run) + slot % panel_rows * 4;
            for (std::size_t i = 0; i < bank.run_inputs; ++i) {
                const float* tap = &flat.of(o)[i];
                const float value =
                    transformed ? winograd_weight(run, tap, y.size, bank.run_inputs) : tap[run * bank.run_inputs];
                write_bytes(lane + i / per_step * filter_step_bytes + i % per_step * sizeof(Operand),
                            static_cast<Operand>(value));
            }
        }
    }
}

template <class = void>
void pack_depthwise(packed_filters& bank, flat_filters<>& flat) {
    const std::size_t channels = bank.group_panels * panel_rows;
    bank.values = buffer<host_memory>(flat.depth * channels * sizeof(float));
    for (std::size_t o = 0; o < bank.outputs; ++o)
        for (std::size_t tap = 0; tap < flat.depth; ++tap)
            write_bytes(bank.values.data() + (tap * channels + o) * sizeof(float), flat.of(o)[tap]);
}

/// Fills in what turns sums of products into outputs.
template <class = void>
void pack_requantization(packed_filters& bank, flat_filters<>& flat) {
    const auto& [input, output, per_channel, relu] = *bank.int8;
    const bool bytes = simd::has_byte_dot && bank.how != packed_filters::method::depthwise;
    bank.input_shift = !bytes ? -input.zero_point : simd::byte_dot_is_signed ? 0 : 128;
    bank.integer_bias.resize(bank.parts() * bank.group_panels * panel_rows);
    bank.multipliers.resize(bank.integer_bias.size());
    for (std::size_t o = 0; o < bank.outputs; ++o) {
        double total = 0;
        for (const float tap : flat.of(o)) total += tap;
        bank.integer_bias[bank.slot(o)] =
            static_cast<i32>(flat.bias[o] - total * (input.zero_point + bank.input_shift));
        const double multiplier = double{input.scale} * flat.scales[o] / output.scale;
        bank.multipliers[bank.slot(o)] = static_cast<float>(std::min(multiplier, 1e9));  // past this, all saturates
    }
}

template <class T>
std::shared_ptr<const filter_bank> pack_filters(const filter_bank& settings, const filter_view& filters,
                                                const optional_bias& bias) {
    using enum packed_filters::method;
    const auto bank = std::make_shared<packed_filters>(settings);
    if (bank->known_as == nullptr) bank->known_as = static_cast<const filter_bank*>(bank.get());
    flat_filters<> flat(filters, bias);
    // Up to 512 products of codes sum exactly in a float.
    if (bank->groups > 1 && bank->groups == bank->inputs && bank->groups == bank->outputs && flat.depth <= 512)
        bank->how = depthwise;
    bank->group_panels = divide_up(bank->outputs / bank->parts(), panel_rows);
    if constexpr (std::same_as<T, i8>) {
        const double reach = flat.round(*bank->int8);
        if (!simd::has_byte_dot && bank->how == direct && suits_winograd(bank->window, reach)) bank->how = winograd;
        pack_requantization(*bank, flat);
    } else {
        bank->bias.resize(bank->parts() * bank->group_panels * panel_rows);
        for (std::size_t o = 0; o < bank->outputs; ++o) bank->bias[bank->slot(o)] = static_cast<float>(flat.bias[o]);
    }
    if (bank->how == depthwise)
        pack_depthwise(*bank, flat);
    else
        pack_filter_panels<std::conditional_t<std::same_as<T, i8>, integer_operand, float>>(*bank, flat);
    return bank;
}

}  // namespace weft::detail::inline WEFT_ISA

template <>
struct weft::detail::filter_backend<weft::host_memory> {
    template <class T>
    static auto pack(const filter_bank& settings, const filter_view& filters, const optional_bias& bias) {
        return pack_filters<T>(settings, filters, bias);
    }
};
