// Converts standard input to standard output, for comparison with the gguf package:  dtype_driver encode|decode DTYPE
#include <weft/dtype/builtin.hpp>

#include <cstring>
#include <iostream>
#include <iterator>
#include <vector>

namespace {

template <class T>
bool convert(bool encoding, std::string_view name) {
    if (name != weft::dtype_name<T>) return false;
    std::vector<char> input(std::istreambuf_iterator<char>(std::cin), {});
    constexpr std::size_t block_bytes = sizeof(weft::block_t<T>);
    std::vector<float> values(encoding ? input.size() / sizeof(float)
                                       : input.size() / block_bytes * weft::block_size<T>);
    std::vector<std::byte> blocks(values.size() / weft::block_size<T> * block_bytes);
    if (encoding) {
        std::memcpy(values.data(), input.data(), values.size() * sizeof(float));
        weft::encode<T>(values, blocks);
    } else {
        weft::decode<T>(std::as_bytes(std::span(input)), values);
    }
    const auto output = encoding ? std::as_bytes(std::span(blocks)) : std::as_bytes(std::span(values));
    return std::cout.write(reinterpret_cast<const char*>(output.data()), std::ssize(output)).good();
}

template <class... Ts>
bool convert_any(weft::dtype_list<Ts...> /*all*/, bool encoding, std::string_view name) {
    return (convert<Ts>(encoding, name) || ...);
}

}  // namespace

int main(int argc, char** argv) {
    return argc == 3 && convert_any(weft::default_dtypes{}, std::string_view(argv[1]) == "encode", argv[2]) ? 0 : 2;
}
