// NVIDIA's 4-bit floats: GGUF's NVFP4 blocks, alone and with the factor that a file keeps for the whole matrix.
#pragma once

#include <weft/dtype/parts/bit_field.hpp>
#include <weft/dtype/small_floats/byte_scales.hpp>

namespace weft {

/// 64 weights as 4-bit floats, with an 8-bit float scale for every 16. It is only read.
struct nvfp4 {};

/// The same times a float, which is one for a whole row and takes its memory only once. No file stores these blocks.
struct nvfp4_scaled {};

namespace detail {

struct nvfp4_codes {
    std::array<halved_ue4m3, 4> sub_scales;
    bit_fields<4, 8, 64> codes;
};

struct nvfp4_traits {
    static constexpr std::size_t group_size = 16, block_size = 64;
    static constexpr int code_bits = 4;
    static constexpr bool scale_per_row = true;
    static constexpr std::array<std::int8_t, 16> values = doubled_e2m1;
};

}  // namespace detail

template <>
struct dtype_traits<nvfp4> : detail::nvfp4_traits {
    static constexpr std::string_view name = "nvfp4";
    using block = detail::nvfp4_codes;
    static constexpr int code(const block& b, std::size_t i) { return b.codes[i]; }
    static std::uint32_t four_codes(const block& b, std::size_t i) { return b.codes.four(i); }
    static constexpr float scale(const block& /*b*/) { return 1; }
    static constexpr detail::halved_ue4m3 sub_scale(const block& b, std::size_t group) { return b.sub_scales[group]; }
};
static_assert(sizeof(block_t<nvfp4>) == 36, "nvfp4 blocks are read straight from GGUF files");

template <>
struct dtype_traits<nvfp4_scaled> : detail::nvfp4_traits {
    static constexpr std::string_view name = "nvfp4_scaled";
    using same_weights_as = nvfp4;
    struct block {
        float scale;
        detail::nvfp4_codes rest;
    };
    static constexpr int code(const block& b, std::size_t i) { return b.rest.codes[i]; }
    static std::uint32_t four_codes(const block& b, std::size_t i) { return b.rest.codes.four(i); }
    static constexpr float scale(const block& b) { return b.scale; }
    static constexpr detail::halved_ue4m3 sub_scale(const block& b, std::size_t group) {
        return b.rest.sub_scales[group];
    }
};

}  // namespace weft
