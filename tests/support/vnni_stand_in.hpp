// Runs the VNNI kernels on an AVX2 CPU that lacks the one instruction. Give it to the compiler with -include.
#pragma once

#include <weft/cpu/simd/target.hpp>  // these come first, so that they see AVX2 alone
#include <weft/cpu/startup_check.hpp>

#include <array>
#include <bit>
#include <cstdint>

/// vpdpbusd: adds to each 32-bit sum the products of its four unsigned bytes and four signed ones.
[[gnu::noinline]] inline __m256i scalar_dpbusd(__m256i sums, __m256i unsigned_bytes, __m256i signed_bytes) {
    auto totals = std::bit_cast<std::array<std::uint32_t, 8>>(sums);
    const auto left = std::bit_cast<std::array<std::uint8_t, 32>>(unsigned_bytes);
    const auto right = std::bit_cast<std::array<std::int8_t, 32>>(signed_bytes);
    for (std::size_t i = 0; i < left.size(); ++i) totals[i / 4] += static_cast<std::uint32_t>(left[i] * right[i]);
    return std::bit_cast<__m256i>(totals);
}

#define __AVXVNNI__ 1
#define _mm256_dpbusd_avx_epi32 scalar_dpbusd
#include <weft/cpu/simd/simd.hpp>

static_assert(weft::detail::simd::has_byte_dot, "the stand-in must select the VNNI kernels");
