#include <weft/cpu/eval/transposing.hpp>

#include <doctest/doctest.h>

#include <vector>

using namespace weft;

TEST_CASE("a transpose in registers moves each word of a block, and no other") {
    constexpr std::size_t side = 2 * simd::lanes + 3;
    std::vector<float> from(side * side);
    for (std::size_t i = 0; i < from.size(); ++i) from[i] = static_cast<float>(i + 1);
    for (const std::size_t rows : {simd::lanes - 1, simd::lanes, side - 1}) {
        for (const std::size_t columns : {simd::lanes - 1, simd::lanes + 1, side}) {
            std::vector<float> right(from.size());
            for (std::size_t row = 0; row < rows; ++row)
                for (std::size_t column = 0; column < columns; ++column)
                    right[row * side + column] = from[column * side + row];
            std::vector<float> got(from.size());
            detail::transpose_words(got.data(), side, from.data(), side, rows, columns);
            CHECK(got == right);
        }
    }
}
