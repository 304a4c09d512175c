// What every state file has, whatever its kind: the metadata, the identity of its model, and checksums.
#pragma once

#include <weft/io/crc32.hpp>
#include <weft/io/safetensors.hpp>
#include <weft/llm/runtime/states/fingerprint.hpp>
#include <weft/llm/runtime/states/state_notes.hpp>

#include <charconv>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace weft::detail {

inline constexpr std::string_view state_format = "weft-state";

/// A file has the lowest version that can describe it, but for the first, which is no longer written.
inline constexpr std::string_view version_without_bands = "1", version_of_alike_layers = "2",
                                  version_of_any_slots = "3";

/// What parts a layout's kind from the adapter of a state that has one.
inline constexpr std::string_view adapter_in_kind = " with adapter ";

inline std::string layer_tensor(std::size_t layer, std::string_view part) {
    return message("layers.", layer, '.', part);
}

inline std::size_t count_bands(const model_bands& bands) {
    std::size_t count = 0;
    for (const auto& matrix : bands) count += matrix.second.size();
    return count;
}

/// Writes the header and the model's identity. write() then takes the bytes of `tensors`, and finish() adds the
/// checksums.
class state_writer {
public:
    state_writer(const std::filesystem::path& path, const model_identity& model, std::string_view kind,
                 std::size_t length, std::vector<tensor_header> tensors,
                 std::string_view version = version_of_alike_layers, state_notes notes = {})
        : length_(message(length)),
          tensors_(with_common_tensors(model, std::move(tensors))),
          out_(path, tensors_, with_common_keys(std::move(notes), version, kind)) {
        tensors_.pop_back();
        for (const tensor_header& tensor : tensors_) checksums_[tensor.name] = 0;
        std::vector<sketch> sketches;
        for (const auto& entry : model.print) sketches.push_back(entry.second);
        write(std::as_bytes(std::span(sketches)));
        std::vector<double> sums;
        for (const auto& matrix : model.bands)
            for (const band& rows : matrix.second) sums.push_back(rows.sum);
        write(std::as_bytes(std::span(sums)));
    }

    void write(std::span<const std::byte> data) {
        out_.write(data);
        while (!data.empty()) {
            const tensor_header& tensor = tensors_.at(current_);
            const std::size_t size =
                element_count(tensor.shape) * find_stored_dtype(&stored_dtype::name, tensor.dtype)->block_bytes;
            const std::size_t taken = std::min(data.size(), size - written_);
            checksums_[tensor.name] = crc32(data.first(taken), checksums_[tensor.name]);
            data = data.subspan(taken);
            written_ += taken;
            if (written_ < size) continue;
            ++current_;
            written_ = 0;
        }
    }

    void finish() {
        std::vector<std::uint32_t> list{crc32(std::as_bytes(std::span(length_)))};
        for (const auto& entry : checksums_) list.push_back(entry.second);
        out_.write(std::as_bytes(std::span(list)));
        out_.finish();
    }

private:
    [[nodiscard]] state_notes with_common_keys(state_notes own, std::string_view version, std::string_view kind) const {
        own["format"] = state_format;
        own["version"] = version;
        own["kind"] = kind;
        own["length"] = length_;
        return own;
    }

    static std::vector<tensor_header> with_common_tensors(const model_identity& model, std::vector<tensor_header> own) {
        own.insert(own.begin(), {"bands", "f64", {count_bands(model.bands)}});
        own.insert(own.begin(), {"fingerprint", "f64", {model.print.size(), 2}});
        own.push_back({"checksums", "u32", {own.size() + 1}});
        return own;
    }

    std::string length_;
    std::vector<tensor_header> tensors_;  // in the order of the file, and without the checksums
    safetensors_writer out_;
    std::map<std::string, std::uint32_t> checksums_;
    std::size_t current_ = 0, written_ = 0;
};

/// An undamaged state file of a known version, which `model` saved. Throws file_error, or
/// unsupported_error for another version.
class state_reader {
public:
    state_reader(const std::filesystem::path& path, const model_identity& model, std::string_view kind)
        : file_(read_safetensors(path)) {
        const auto format = file_.metadata.find("format");
        if (format == file_.metadata.end() || format->second != state_format)
            refuse("is no saved state: the metadata's format is not \"", state_format, '"');
        if (has_bands() && field("version") != version_of_alike_layers && !has_any_slots())
            refuse<unsupported_error>("the state's version is ", printable(field("version")), ", but only ",
                                      version_without_bands, " to ", version_of_any_slots,
                                      " are supported; a newer weft may open it");
        check_kind(kind);
        check_sums();
        check_fingerprint(model.print);
        if (has_bands()) check_bands(model.bands);
    }

    template <class Error = file_error, class... Parts>
    [[noreturn]] void refuse(const Parts&... parts) const {
        fail<Error>(file_.path(), ": ", parts...);
    }

    /// The number of tokens. Throws context_error if it is above `context`.
    [[nodiscard]] std::size_t length(std::size_t context) const {
        const std::string& text = field("length");
        std::size_t tokens = 0;
        const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), tokens);
        if (failure != std::errc() || end != text.data() + text.size())
            refuse("the metadata's length is \"", printable(text), "\", which is no number of tokens");
        if (tokens > context) refuse<context_error>("its length is ", tokens, ", but the context is ", context);
        return tokens;
    }

    [[nodiscard]] bool has_any_slots() const { return field("version") == version_of_any_slots; }

    [[nodiscard]] bool has(const std::string& name) const { return file_.find(name) != nullptr; }
    [[nodiscard]] std::string_view dtype(const std::string& name) const { return file_.at(name).dtype; }

    [[nodiscard]] const std::vector<std::size_t>& shape(const std::string& name) const { return file_.at(name).shape; }

    [[nodiscard]] const stored_tensor& tensor(const std::string& name, std::string_view type,
                                              const std::vector<std::size_t>& sizes) const {
        const stored_tensor& found = file_.at(name);
        if (found.dtype != type || found.shape != sizes)
            refuse(tensor_field(name), " is ", found.shape, " of ", found.dtype, ", but it must be ", sizes, " of ",
                   type);
        return found;
    }

    /// Refuses a file with more than `count` tensors beside those that every state has.
    void check_count(std::size_t count) const {
        const std::size_t all = count + (has_bands() ? 3 : 2);
        if (file_.tensors().size() > all)
            refuse("the number of tensors is ", file_.tensors().size(), ", but this model's state has ", all);
    }

    /// Decodes values of an f32, f16 or i8 tensor, starting at value `first`. They must be finite.
    void read(const stored_tensor& from, std::size_t first, std::span<float> values) const {
        if (from.dtype == dtype_name<f16>)
            decode<f16>(from.bytes.subspan(first * sizeof(f16), values.size() * sizeof(f16)), values);
        else if (from.dtype == dtype_name<i8>)
            decode<i8>(from.bytes.subspan(first, values.size()), values);
        else
            decode<f32>(from.bytes.subspan(first * sizeof(f32), values.size_bytes()), values);
        for (const float value : values)
            if (!std::isfinite(value)) refuse(tensor_field(from.name), " holds the value ", value);
    }

private:
    [[nodiscard]] const std::string& field(const char* key) const {
        const auto found = file_.metadata.find(key);
        if (found == file_.metadata.end()) refuse("the metadata's ", key, " is missing");
        return found->second;
    }

    [[nodiscard]] bool has_bands() const { return field("version") != version_without_bands; }

    void check_kind(std::string_view kind) const {
        const std::string_view saved = field("kind");
        if (saved == kind) return;
        const std::size_t saved_end = saved.find(adapter_in_kind);
        const std::size_t own_end = kind.find(adapter_in_kind);
        if (saved.substr(0, saved_end) != kind.substr(0, own_end))
            refuse<foreign_state_error>("is the state of another model: its kind is ", printable(saved),
                                        ", but this model's is ", kind.substr(0, own_end));
        if (saved_end == saved.npos) refuse<foreign_state_error>("was saved with no adapter, but one is given");
        if (own_end == kind.npos) refuse<foreign_state_error>("was saved with an adapter, but none is given");
        refuse<foreign_state_error>("was saved with another adapter, or with this one at another scale");
    }

    void check_sums() const {
        const std::byte* saved = tensor("checksums", "u32", {file_.tensors().size()}).bytes.data();
        const auto check = [&](std::span<const std::byte> bytes, std::string_view what) {
            if (crc32(bytes) != read_bytes<std::uint32_t>(saved))
                refuse(what, " does not match its checksum", half_finished);
            saved += sizeof(std::uint32_t);
        };
        check(std::as_bytes(std::span(field("length"))), "the metadata's length");
        std::map<std::string_view, const stored_tensor*> by_name;
        for (const stored_tensor& one : file_.tensors())
            if (one.name != "checksums") by_name[one.name] = &one;
        for (const auto& [name, one] : by_name) {
            check(one->bytes, tensor_field(name));
            one->release();
        }
    }

    void check_fingerprint(const fingerprint& print) const {
        const std::vector<std::size_t>& sizes = file_.at("fingerprint").shape;
        if (sizes.size() == 2 && sizes[0] != print.size())
            refuse<foreign_state_error>("is the state of another model: its fingerprint has ", sizes[0],
                                        " entries, but this model's has ", print.size());
        const std::byte* saved = tensor("fingerprint", "f64", {print.size(), 2}).bytes.data();
        for (const auto& [name, expected] : print) {
            if (!expected.matches(read_bytes<sketch>(saved)))
                refuse<foreign_state_error>(
                    "is the state of another model, or of this one in another dtype: its fingerprint differs at ",
                    name);
            saved += sizeof(sketch);
        }
    }

    void check_bands(const model_bands& bands) const {
        const std::byte* saved = tensor("bands", "f64", {count_bands(bands)}).bytes.data();
        for (const auto& [name, expected] : bands) {
            for (std::size_t i = 0; i < expected.size(); ++i, saved += sizeof(double))
                if (!expected[i].matches(read_bytes<double>(saved)))
                    refuse<foreign_state_error>("is the state of another model: they differ in ", name, ", within ",
                                                band::rows, " rows from row ", i * band::rows);
        }
    }

    safetensors_file file_;
};

}  // namespace weft::detail
