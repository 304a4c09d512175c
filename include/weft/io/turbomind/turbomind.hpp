// Reads a TurboMind folder: config.ini, and a file of bare values for each tensor of each rank.
#pragma once

#include <weft/io/tensor_file.hpp>
#include <weft/io/turbomind/turbomind_config.hpp>

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail {

/// The tensors have their files' names, such as "layers.0.attention.wo.1.weight", and `path()` is the weights' folder.
struct turbomind_folder : tensor_file {
    turbomind_config config;  ///< with `tensor_para_size` and `int8_kv` as the files have them
};

/// One rank's part of one of a layer's matrices, which is stored as [inputs, outputs].
struct turbomind_matrix {
    std::string_view name;
    std::size_t inputs, outputs;
    bool has_bias;
};

inline std::array<turbomind_matrix, 5> turbomind_matrices(const turbomind_config& c) {
    const std::size_t width = c.width(), ranks = c.tensor_para_size, hidden = c.inter_size / ranks;
    return {{{"attention.w_qkv", width, (c.head_num + 2 * c.kv_head_num) * c.size_per_head / ranks, c.attn_bias},
             {"attention.wo", width / ranks, width, c.attn_bias},
             {"feed_forward.w1", width, hidden, false},
             {"feed_forward.w3", width, hidden, false},
             {"feed_forward.w2", hidden, width, false}}};
}

inline std::string turbomind_name(std::size_t layer, std::string_view stem, std::size_t rank, std::string_view part) {
    return message("layers.", layer, '.', stem, '.', rank, '.', part);
}

/// The names of the tensors' files in a folder, or none if it cannot be listed. Backups and the like are left out.
inline std::set<std::string> turbomind_files(const std::filesystem::path& folder) {
    std::set<std::string> names;
    for (const std::string& name : names_in(folder)) {
        if (name == "tok_embeddings.weight" || name == "output.weight" || name == "norm.weight") names.insert(name);
        for (const std::string_view part : {".weight", ".bias", ".qweight", ".scales", ".zeros", ".scales_zeros"})
            if (name.starts_with("layers.") && name.ends_with(part)) names.insert(name);
        if (names.size() > limits::tensors)
            fail<file_error>(folder.string(), ": holds more than the limit of ", limits::tensors, " tensors");
    }
    return names;
}

class turbomind_reader {
public:
    explicit turbomind_reader(const std::filesystem::path& folder)
        : folder_(folder),
          ini_((folder / "config.ini").string()),
          result_{tensor_file(folder.string()), read_turbomind_config(ini_)},
          unread_(turbomind_files(folder)) {}

    turbomind_folder read() && {
        turbomind_config& c = result_.config;
        refuse_later_int4();
        count_ranks();
        const bool has_scales = first_containing(".past_kv_scale.") != nullptr;
        if (c.int8_kv && !has_scales)
            fail<file_error>(ini_,
                             ": quant_policy asks for an int8 KV cache, but the folder has no past_kv_scale files");
        c.int8_kv = has_scales;
        floats_ = float_type();
        add("norm.weight", floats_, {c.width()});
        for (const char* name : {"tok_embeddings.weight", "output.weight"})
            add(name, floats_, {c.vocab_size, c.width()});
        for (std::size_t layer = 0; layer < c.num_layer; ++layer) {
            for (const char* norm : {".attention_norm.weight", ".ffn_norm.weight"})
                add(message("layers.", layer, norm), floats_, {c.width()});
            for (std::size_t rank = 0; rank < c.tensor_para_size; ++rank) add_rank(layer, rank);
        }
        if (!unread_.empty())
            fail<file_error>(path_of(*unread_.begin()),
                             ": is no part of the model that config.ini describes, with num_layer = ", c.num_layer,
                             ", attn_bias = ", c.attn_bias ? 1 : 0, " and weight_type = ", c.weight_type);
        return std::move(result_);
    }

private:
    [[nodiscard]] std::string path_of(std::string_view name) const { return (folder_ / name).string(); }

    [[nodiscard]] const std::string* first_containing(std::string_view part) const {
        const auto found =
            std::ranges::find_if(unread_, [&](const std::string& name) { return name.find(part) != name.npos; });
        return found == unread_.end() ? nullptr : &*found;
    }

    /// Of a file, or 0 if it is not there.
    [[nodiscard]] std::size_t size_of(std::string_view name) const {
        std::error_code absent;
        const auto size = std::filesystem::file_size(folder_ / name, absent);
        return absent ? 0 : size;
    }

    void refuse_later_int4() const {
        for (const std::string_view sign : {".scales_zeros", ".w13."})
            if (const std::string* name = first_containing(sign))
                fail<unsupported_error>(path_of(*name),
                                        ": is of lmdeploy's later, GPU-ordered int4, which is not supported; ",
                                        "open the AWQ checkpoint that it was made from");
    }

    void count_ranks() {
        std::size_t found = 0;
        for (const std::string& name : unread_) {
            const std::string_view stem = std::string_view(name).substr(0, name.rfind('.'));
            const std::string_view digits = stem.substr(stem.rfind('.') + 1);
            std::size_t rank = 0;
            const auto [end, problem] = std::from_chars(digits.data(), digits.data() + digits.size(), rank);
            if (problem == std::errc() && end == digits.data() + digits.size() && rank < limits::shards)
                found = std::max(found, rank + 1);
        }
        std::size_t& ranks = result_.config.tensor_para_size;
        if (ranks > 0 && found > 0 && ranks != found)
            fail<file_error>(ini_, ": tensor_para_size is ", ranks, ", but the folder has files for ", found,
                             found == 1 ? " rank" : " ranks");
        if (ranks == 0) ranks = std::max<std::size_t>(found, 1);
        if (const std::string misfit = turbomind_misfit(result_.config); !misfit.empty())
            fail<file_error>(ini_, ": cannot describe this folder: ", misfit);
    }

    /// lmdeploy writes f16 whatever weight_type says, so the sizes decide. They vote, so that a damaged file is the one
    /// that gets the blame.
    [[nodiscard]] std::string_view float_type() const {
        const turbomind_config& c = result_.config;
        int for_f32 = c.weight_type == "fp32" ? 1 : -1;
        for (const std::string_view name : {"norm.weight", "tok_embeddings.weight", "output.weight"}) {
            const std::size_t values = c.width() * (name == "norm.weight" ? 1 : c.vocab_size);
            for_f32 += size_of(name) == 4 * values ? 2 : size_of(name) == 2 * values ? -2 : 0;
        }
        return for_f32 > 0 ? "f32" : "f16";
    }

    void add_rank(std::size_t layer, std::size_t rank) {
        const turbomind_config& c = result_.config;
        for (const turbomind_matrix& matrix : turbomind_matrices(c)) {
            const auto name = [&](std::string_view part) { return turbomind_name(layer, matrix.name, rank, part); };
            if (c.bits() == 0) {
                add(name("weight"), floats_, {matrix.inputs, matrix.outputs});
            } else {
                add(name("qweight"), "i32", {matrix.inputs * c.bits() / 32, matrix.outputs});
                add(name("scales"), "f16", {matrix.outputs});
                add(name("zeros"), "f16", {matrix.outputs});
            }
            if (matrix.has_bias) add(name("bias"), floats_, {matrix.outputs});
        }
        const std::string scales = turbomind_name(layer, "past_kv_scale", rank, "weight");
        if (c.int8_kv) add(scales, "f32", {size_of(scales) == 16 ? 4U : 2U});
    }

    void add(const std::string& name, std::string_view dtype, std::vector<std::size_t> shape) {
        const std::size_t ranks = result_.config.tensor_para_size;
        if (unread_.erase(name) == 0)
            fail<file_error>(path_of(name), ": is missing",
                             name.find(".past_kv_scale.") != name.npos ? ", though other layers or ranks have theirs"
                                                                       : ", as after a half-finished download");
        const auto file = std::make_shared<const input_file>(path_of(name));
        refuse_lfs_pointer(*file);
        const stored_dtype& type = *find_stored_dtype(&stored_dtype::name, dtype);
        const std::size_t needed = stored_bytes<file_error>(type, shape, file->path, "its tensor");
        if (const std::size_t size = file->mapping.bytes().size(); size != needed) {
            file->refuse(size < needed ? "is too short" : "is too long", ": it has ", size,
                         " bytes, but config.ini with ", ranks, ranks == 1 ? " rank" : " ranks", " makes it ", shape,
                         " of ", dtype, ", which takes ", needed, size < needed ? half_finished : "");
        }
        result_.add(map_tensor(file, name, type, std::move(shape), 0));
    }

    std::filesystem::path folder_;
    std::string ini_;
    turbomind_folder result_;
    std::set<std::string> unread_;
    std::string_view floats_;
};

/// Maps every file of a TurboMind workspace, or of the folder in it that has config.ini. Throws file_error for a file
/// that is missing, not of the exact size or not called for, and unsupported_error for a setting that weft lacks.
inline turbomind_folder read_turbomind(const std::filesystem::path& path) {
    return turbomind_reader(turbomind_weights_folder(path).value_or(path)).read();
}

}  // namespace weft::detail
