// Lets the Python tests read and write containers through weft.
//   formats_driver list FILE              prints each tensor's name, dtype, shape and bytes in hex, as JSON
//   formats_driver copy FILE FORMAT OUT   writes FILE's tensors as npy or safetensors
#include <weft/io/npy.hpp>
#include <weft/io/read_tensors.hpp>
#include <weft/io/safetensors.hpp>

#include <exception>
#include <iostream>
#include <string>
#include <string_view>
#include <vector>

namespace {

void list(const weft::tensor_file& file) {
    constexpr std::string_view digits = "0123456789abcdef";
    auto tensors = nlohmann::json::object();
    for (const weft::stored_tensor& tensor : file.tensors()) {
        std::string hex;
        for (const std::byte byte : tensor.bytes)
            hex += {digits[static_cast<unsigned>(byte) / 16], digits[static_cast<unsigned>(byte) % 16]};
        tensors[tensor.name] = {tensor.dtype, tensor.shape, hex};
    }
    std::cout << tensors << '\n';
}

void copy(const weft::tensor_file& file, std::string_view format, const std::string& path) {
    const auto write_all = [&](auto&& writer) {
        for (const weft::stored_tensor& tensor : file.tensors()) writer.write(tensor.bytes);
        writer.finish();
    };
    std::vector<weft::tensor_header> headers;
    for (const weft::stored_tensor& tensor : file.tensors())
        headers.push_back({tensor.name, std::string(tensor.dtype), tensor.shape});
    if (format == "npy") {
        write_all(weft::npy_writer(path, headers.at(0).dtype, headers.at(0).shape));
    } else {
        write_all(weft::safetensors_writer(path, headers, {{"source", file.path()}}));
    }
}

}  // namespace

int main(int argc, char** argv) try {
    const std::vector<std::string> arguments(argv + 1, argv + argc);
    const weft::tensor_file file = weft::read_tensors(arguments.at(1));
    if (arguments[0] == "copy") {
        copy(file, arguments.at(2), arguments.at(3));
    } else {
        list(file);
    }
    return 0;
} catch (const std::exception& failure) {
    std::cerr << failure.what() << '\n';
    return 2;
}
