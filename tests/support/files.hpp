// Files for tests: temporary folders, the shared data, and skips that say why.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>

namespace weft::test {

/// Marks the running test as skipped; the caller then returns. The summary counts it, and prints the reason.
void skip(const std::string& reason);

/// `relative` under $WEFT_SHARED, or under ../shared beside the checkout. If it is absent, the test is marked skipped:
///
///     const auto path = test::shared_file("data/llama/stories260K-f32.gguf");
///     if (!path) return;
inline std::optional<std::filesystem::path> shared_file(std::string_view relative) {
    const char* chosen = std::getenv("WEFT_SHARED");
    const auto root =
        chosen != nullptr ? chosen : std::filesystem::absolute(__FILE__).parent_path() / "../../../shared";
    const auto path = (root / relative).lexically_normal();
    if (std::filesystem::exists(path)) return path;
    skip("needs " + path.string() + "; WEFT_SHARED names the folder of test data");
    return std::nullopt;
}

inline std::string read_bytes(const std::filesystem::path& path) {
    std::ifstream in(path, std::ios::binary);
    if (!in) throw std::runtime_error("cannot read " + path.string());
    return {std::istreambuf_iterator<char>(in), {}};
}

/// A new folder, removed with everything in it. Its name has a space and a non-ASCII letter, as users' paths do.
class temp_dir {
public:
    temp_dir() {
        std::string name = (std::filesystem::temp_directory_path() / "weft tést-XXXXXX").string();
        if (::mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot create " + name);
        path_ = name;
    }
    temp_dir(const temp_dir&) = delete;
    temp_dir& operator=(const temp_dir&) = delete;
    ~temp_dir() {
        std::error_code ignored;
        std::filesystem::remove_all(path_, ignored);
    }

    [[nodiscard]] const std::filesystem::path& path() const { return path_; }
    std::filesystem::path operator/(std::string_view name) const { return path_ / name; }

    /// Makes a file, and the folders above it. One that it replaces stays whole for whoever has it mapped.
    std::filesystem::path write(std::string_view name, std::string_view content) const {
        auto file = path_ / name;
        std::filesystem::create_directories(file.parent_path());
        std::filesystem::remove(file);
        if (!(std::ofstream(file, std::ios::binary) << content << std::flush))
            throw std::runtime_error("cannot write " + file.string());
        return file;
    }

private:
    std::filesystem::path path_;
};

}  // namespace weft::test
