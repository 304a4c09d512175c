// Shows f32 batches from stdin to an observer, and prints a line for each channel: scale, zero point, the top of its
// range, bin width, then the histogram's counts.
//
//     observer_driver METHOD SYMMETRIC MIN_CODE MAX_CODE AXIS|none EXTENT...
#include <weft/quant/observer.hpp>

#include <cstdio>

int main(int argc, char** argv) {
    const std::vector<std::string> words(argv + 1, argv + argc);
    weft::observer seen({.method = static_cast<weft::observer_method>(std::stoi(words.at(0))),
                         .symmetric = words.at(1) == "1",
                         .axis = words.at(4) == "none" ? std::nullopt : std::optional(std::stoi(words[4])),
                         .codes = {std::stoi(words[2]), std::stoi(words[3])}});
    std::vector<std::size_t> sizes;
    for (std::size_t i = 5; i < words.size(); ++i) sizes.push_back(std::stoul(words[i]));
    std::vector<float> batch(weft::detail::element_count(sizes));
    while (std::fread(batch.data(), sizeof(float), batch.size(), stdin) == batch.size()) seen.observe(batch, sizes);

    for (std::size_t channel = 0; channel < seen.channels(); ++channel) {
        const weft::quantization q = seen.parameters(channel);
        const weft::histogram& h = seen.magnitudes(channel);
        std::printf("%.17g %d %.17g %.17g", double{q.scale}, q.zero_point, double{seen.range(channel).max},
                    h.bin_width());
        for (const std::uint64_t count : h.counts()) std::printf(" %s", std::to_string(count).c_str());
        std::printf("\n");
    }
}
