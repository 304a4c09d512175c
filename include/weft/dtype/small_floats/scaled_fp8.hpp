// 8-bit floats with scales: what FP8 checkpoints hold, exactly. No file stores these blocks.
#pragma once

#include <weft/dtype/f8_e4m3.hpp>

#include <array>
#include <cstdint>

namespace weft {

/// Group weights as f8_e4m3 with a float scale: weight = scale * code. With `PerRow` a whole row has one scale, which
/// takes its memory only once. They are only read.
template <std::size_t Group, bool PerRow>
struct scaled_fp8 {
    static_assert(Group == 32 || (Group == 128 && !PerRow), "weft::scaled_fp8: groups have 32 or 128 weights");
};

using fp8_g32 = scaled_fp8<32, false>;
using fp8_g128 = scaled_fp8<128, false>;
using fp8_scaled = scaled_fp8<32, true>;

template <std::size_t Group, bool PerRow>
struct dtype_traits<scaled_fp8<Group, PerRow>> {
    static constexpr std::string_view name = PerRow ? "fp8_scaled" : Group == 32 ? "fp8_g32" : "fp8_g128";
    static constexpr std::size_t group_size = Group;
    static constexpr int code_bits = 8;
    static constexpr bool scale_per_row = PerRow;
    using code_dtype = f8_e4m3;
    struct block {
        float scale;
        std::array<std::uint8_t, Group> codes;
    };
    static constexpr int code(const block& b, std::size_t i) { return b.codes[i]; }
    static constexpr float scale(const block& b) { return b.scale; }
};

}  // namespace weft
