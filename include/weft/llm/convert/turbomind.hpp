// Writes a model as a TurboMind folder for some number of ranks.
#pragma once

#include <weft/io/files/output_folder.hpp>
#include <weft/llm/convert/tokenizer.hpp>
#include <weft/llm/convert/turbomind_config.hpp>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// A whole matrix, output by output, in the units that its files hold: floats, or words of codes.
struct turbomind_rows {
    std::size_t unit_bytes, units;  // of each row
    std::vector<std::byte> values{}, scales{}, zeros{};

    /// Rounds a row over its whole range, so that it decodes alike for any number of ranks. False if f16 cannot hold
    /// its scale or its zero.
    bool add_codes(std::span<const float> row, std::size_t bits) {
        std::vector<std::uint8_t> codes(row.size());
        const scale_and_zero range = round_to_range<f16>(row, (1 << bits) - 1, codes.data());
        for (std::size_t i = 0; i < codes.size(); i += 8 / bits)
            values.push_back(static_cast<std::byte>(bits == 8 ? codes[i] : codes[i] | codes[i + 1] << 4));
        for (const auto& [list, value] : {std::pair(&scales, range.scale), std::pair(&zeros, range.unit)}) {
            list->resize(list->size() + sizeof(f16));
            write_bytes(&*(list->end() - sizeof(f16)), f16(value));
        }
        return std::isfinite(range.scale) && std::isfinite(range.unit);
    }
};

class turbomind_conversion {
public:
    turbomind_conversion(conversion& job, const convert_options& asked)
        : job_(job),
          model_(job.model),
          words_(job.words()),
          c_(turbomind_config_for(job, asked, words_)),
          floats_(built_in_dtype(c_.weight_type == "fp32" ? "f32" : "f16")) {
        if (words_) texts_ = tokenizer_folder_files(*words_, {.has_config_json = false});
        plan_kv_scales(asked.kv);
        texts_["config.ini"] = turbomind_config_text(c_);
        for (const source_parameter& p : model_.parameters) plan(p);
        if (model_.head == model_.embedding) plan(*model_.find(model_.head));
        job.writes_folder = true;
    }

    convert_report write() {
        if (job_.begin()) {
            output_folder folder(job_.output, {.force = job_.options.force});
            write_whole(folder, "tok_embeddings.weight", model_.embedding);
            write_whole(folder, "output.weight", model_.head);
            for (const source_parameter& p : model_.parameters)
                if (p.name.ends_with("norm.weight")) write_whole(folder, turbomind_whole_name(p.name), p.name);
            for (std::size_t layer = 0; layer < c_.num_layer; ++layer)
                for (const turbomind_matrix& matrix : turbomind_matrices(c_)) write_matrix(folder, layer, matrix);
            for (const auto& [name, content] : kv_files_) folder.add(name, content);
            for (const auto& [name, content] : texts_) folder.add(name, content);
            job_.inputs.check_unchanged();
            folder.commit();
        }
        return report();
    }

private:
    /// A linear's outputs for one rank, or some of its inputs.
    struct rank_part {
        const turbomind_rows* from;
        std::size_t first_row, rows, first_unit;
    };

    [[nodiscard]] bool is_quantised(std::string_view parameter) const {
        return c_.bits() > 0 && parameter.ends_with("_proj.weight");
    }

    /// Lists a parameter as it is streamed, with the rows of q and k in the order that turns neighbours together.
    void plan(const source_parameter& p) {
        const output_part part{.parameter = &p, .own_row = turbomind_row_order(c_, p.name).own};
        job_.tensors.push_back({{p.name, is_quantised(p.name) ? "f32" : std::string(floats_.name), p.shape()}, {part}});
    }

    [[nodiscard]] const output_tensor* planned(std::string_view parameter) const {
        const auto found = std::ranges::find(
            job_.tensors, parameter, [](const output_tensor& one) -> std::string_view { return one.header.name; });
        return found == job_.tensors.end() ? nullptr : &*found;
    }

    /// Heads that come to share a rank get scales that cover them all.
    void plan_kv_scales(const kv_layer_scales& given) {
        const std::vector<kv_head_scales> heads = given.keys.empty()
                                                      ? model_.transformer->cache_scales
                                                      : for_each_head(given.keys, given.values, c_.kv_head_num);
        c_.int8_kv = !heads.empty();
        if (c_.int8_kv && !model_.transformer->int8_cache)
            job_.note("the folder has KV scales, so its cache is int8 unless the `kv` option says otherwise");
        const std::size_t ranks = c_.tensor_para_size, each = c_.kv_head_num / ranks;
        for (std::size_t i = 0; i < heads.size() / each; ++i) {
            const auto own = std::span(heads).subspan(i * each, each);
            const bool agree = std::ranges::count(own, own.front()) == std::ssize(own);
            const kv_head_scales scales = agree ? own.front() : covering_scales(own);
            std::string& file = kv_files_[turbomind_name(i / ranks, "past_kv_scale", i % ranks, "weight")];
            for (const kv_scale& one : {scales.keys, scales.values}) {
                append_little_endian(file, one.scale);
                if (scales.keys.zero != 0 || scales.values.zero != 0) append_little_endian(file, one.zero);
            }
        }
    }

    void write_whole(output_folder& folder, const std::string& name, std::string_view parameter) {
        output_file file(folder.add(name).string());
        job_.stream(*planned(parameter), [&](std::span<const std::byte> data) { file.write(data); });
        file.commit();
    }

    turbomind_rows read_matrix(const std::string& parameter) {
        const output_tensor& tensor = *planned(parameter);
        const std::size_t inputs = tensor.header.shape[1], bits = c_.bits();
        turbomind_rows rows{bits > 0 ? 4 : floats_.block_bytes, bits > 0 ? inputs * bits / 32 : inputs};
        rows.values.reserve(tensor.header.shape[0] * rows.units * rows.unit_bytes);
        std::vector<float> row(inputs);
        job_.stream(tensor, [&](std::span<const std::byte> data) {
            if (bits == 0) rows.values.insert(rows.values.end(), data.begin(), data.end());
            for (std::size_t at = 0; bits > 0 && at < data.size(); at += inputs * sizeof(float)) {
                std::memcpy(row.data(), &data[at], inputs * sizeof(float));
                if (!rows.add_codes(row, bits))
                    fail<value_error>(model_.file.path, ": ", parameter, " holds a value that is too large for ",
                                      c_.weight_type);
            }
        });
        return rows;
    }

    /// Zeros where the model has no such bias.
    std::string read_bias(const std::string& parameter, std::size_t outputs) {
        const output_tensor* tensor = planned(parameter);
        std::string values(tensor == nullptr ? outputs * floats_.block_bytes : 0, '\0');
        if (tensor != nullptr) job_.stream(*tensor, [&](std::span<const std::byte> data) { values += as_text(data); });
        return values;
    }

    void write_matrix(output_folder& folder, std::size_t layer, const turbomind_matrix& matrix) {
        const std::size_t ranks = c_.tensor_para_size;
        std::array<turbomind_rows, 3> linears{};  // q, k and v share a file
        std::vector<std::vector<rank_part>> parts(ranks);
        std::map<std::string, std::string> vectors;
        for (const turbomind_linear& linear : turbomind_linears(c_)) {
            if (linear.theirs != matrix.name) continue;
            const std::string stem = message("model.layers.", layer, '.', linear.ours);
            const turbomind_rows& rows = linears[parts[0].size()] = read_matrix(stem + "weight");
            const std::string bias = matrix.has_bias ? read_bias(stem + "bias", linear.outputs * ranks) : "";
            for (std::size_t rank = 0; rank < ranks; ++rank) {
                const std::size_t first = linear.by_inputs ? 0 : rank * linear.outputs;
                parts[rank].push_back({&rows, first, linear.outputs, linear.by_inputs ? rank * rows.units / ranks : 0});
                const auto add = [&](std::string_view part, std::string_view all, std::size_t value_bytes) {
                    if (!all.empty())
                        vectors[turbomind_name(layer, matrix.name, rank, part)] +=
                            all.substr(first * value_bytes, linear.outputs * value_bytes);
                };
                add("bias", bias, floats_.block_bytes);
                add("scales", as_text(rows.scales), sizeof(f16));
                add("zeros", as_text(rows.zeros), sizeof(f16));
            }
        }
        for (std::size_t rank = 0; rank < ranks; ++rank)
            write_transposed(folder.add(turbomind_name(layer, matrix.name, rank, c_.bits() > 0 ? "qweight" : "weight")),
                             parts[rank], c_.bits() > 0 ? matrix.inputs * c_.bits() / 32 : matrix.inputs,
                             matrix.outputs);
        for (const auto& [name, content] : vectors) folder.add(name, content);
    }

    /// Writes [units, outputs], a few cache lines of every output at a time.
    static void write_transposed(const std::filesystem::path& path, std::span<const rank_part> parts, std::size_t units,
                                 std::size_t outputs) {
        constexpr std::size_t band_units = 32;
        const std::size_t size = parts.front().from->unit_bytes;
        output_file file(path.string());
        std::vector<std::byte> band;
        for (std::size_t first = 0; first < units; first += band_units) {
            const std::size_t count = std::min(band_units, units - first);
            band.resize(count * outputs * size);
            std::byte* column = band.data();
            for (const rank_part& part : parts) {
                for (std::size_t row = part.first_row; row < part.first_row + part.rows; ++row, column += size) {
                    const std::byte* from =
                        &part.from->values[(row * part.from->units + part.first_unit + first) * size];
                    for (std::size_t i = 0; size == 2 && i < count; ++i)
                        std::memcpy(column + i * outputs * 2, from + 2 * i, 2);
                    for (std::size_t i = 0; size == 4 && i < count; ++i)
                        std::memcpy(column + i * outputs * 4, from + 4 * i, 4);
                }
            }
            file.write(band);
        }
        file.commit();
    }

    /// The job counts the parameters as they are streamed, and this the files.
    [[nodiscard]] convert_report report() const {
        convert_report files{job_.report.format, job_.report.matrices};
        for (converted_matrix& matrix : files.matrices)
            if (is_quantised(matrix.name)) matrix.dtype = c_.bits() == 8 ? "int8" : "int4";
        const auto count = [&](std::size_t copies, std::size_t bytes) {
            files.tensor_count += copies;
            files.tensor_bytes += copies * bytes;
        };
        const std::size_t each = c_.num_layer * c_.tensor_para_size, float_bytes = floats_.block_bytes;
        count(2, c_.vocab_size * c_.width() * float_bytes);
        count(1 + 2 * c_.num_layer, c_.width() * float_bytes);
        for (const turbomind_matrix& matrix : turbomind_matrices(c_)) {
            count(each, matrix.inputs * matrix.outputs * (c_.bits() > 0 ? c_.bits() : 8 * float_bytes) / 8);
            if (c_.bits() > 0) count(2 * each, matrix.outputs * sizeof(f16));
            if (matrix.has_bias) count(each, matrix.outputs * float_bytes);
        }
        for (const auto& [name, content] : kv_files_) count(1, content.size());
        return files;
    }

    conversion& job_;
    const source_model& model_;
    std::optional<vocabulary> words_;
    turbomind_config c_;
    const dtype_entry& floats_;
    std::map<std::string, std::string> texts_, kv_files_;
};

inline convert_report convert_to_turbomind(const source_model& model, const std::filesystem::path& output,
                                           const convert_options& options) {
    // One weight_type serves the whole folder, so the job is left no dtypes to choose.
    convert_options streaming = options;
    streaming.weights = streaming.embedding_weights = streaming.head_weights = "";
    streaming.tensor_weights.clear();
    streaming.blocks = nullptr;
    conversion job(model, output, streaming, "turbomind", &stored_dtype::safetensors);
    if (!model.plan.family.has(nn::dialect::turbomind) || model.transformer == nullptr)
        job.refuse("it holds only models of the LLaMA family");
    return turbomind_conversion(job, options).write();
}

}  // namespace weft::detail::inline WEFT_ISA
