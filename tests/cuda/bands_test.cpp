#include <weft/llm/runtime/states/bands.hpp>

#include <cuda/device.hpp>

using namespace weft;
using namespace weft::test;

TEST_CASE("a device gives float64's bands for quantised weights, so its state files open on the CPU") {
    constexpr std::size_t rows = 70, columns = 256;
    const auto blocks = device_from<q4_0>(normal_values(1, rows * columns, 1), rows, columns);
    const numbers values = read(blocks);
    std::vector<float> right;
    for (std::size_t row = 0; row < rows; ++row) {
        double sum = 0;
        std::uint64_t bits = 0;
        for (std::size_t column = 0; column < columns; ++column) {
            bits = detail::next_in_pattern(bits);
            sum += values[row * columns + column] * (static_cast<double>(bits >> 40) / (1 << 23) - 1);
        }
        right.push_back(static_cast<float>(sum));
    }
    const device_weights<q4_0, dyn, dyn> matrix(blocks);
    const auto bands = detail::bands_of(detail::probe_rows<device_memory>(matrix.storage()));
    REQUIRE(bands.size() == 2);
    for (std::size_t i = 0; i < bands.size(); ++i)
        CHECK(std::abs(bands[i].sum - detail::bands_of(right)[i].sum) < bands[i].slack / 5);
}
