// What the formats' writers share: a list of the output's tensors, and the threads that fill them a few rows at a time.
#pragma once

#include <weft/cpu/cores.hpp>
#include <weft/cpu/thread_pool.hpp>
#include <weft/io/files/input_set.hpp>
#include <weft/io/files/output_folder.hpp>
#include <weft/io/tensor_output.hpp>
#include <weft/llm/convert/dtypes.hpp>
#include <weft/llm/convert/merging.hpp>
#include <weft/llm/convert/output_tensor.hpp>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// A writer lists its tensors with add(), and if begin() agrees, has stream() fill each.
class conversion {
public:
    using sink = std::function<void(std::span<const std::byte>)>;

    const source_model& model;
    const std::filesystem::path& output;
    const convert_options& options;
    dtype_chooser dtypes;
    kv_layer_scales kv;
    std::vector<output_tensor> tensors;
    convert_report report;
    input_set inputs;
    bool writes_folder = false;

    template <class Column>
    conversion(const source_model& from, const std::filesystem::path& to, const convert_options& settings,
               std::string_view format, Column stored_dtype::*column)
        : model(from), output(to), options(settings), dtypes(from, settings, format, column), report{format} {
        kv = options.kv.keys.empty() && options.kv.values.empty() ? model.read_kv_scales() : options.kv;
        check_kv_scales();
        for (const std::string& sentence : model.plan.notes) note(sentence);
        note_skipped();
    }

    template <class... Parts>
    void note(const Parts&... parts) {
        notes_.push_back(message(parts...));
    }

    /// The vocabulary for the output, if there is one.
    std::optional<vocabulary> words() {
        std::optional<vocabulary> found = model.read_words(options.tokenizer);
        if (!found)
            note(model.file.path,
                 ": has no tokenizer, so the output will take only token ids; the `tokenizer` option adds one");
        else if (options.tokenizer.empty() && !model.file.config && !model.file.turbomind && !model.embeds_vocabulary())
            note(model.file.path, ": holds no tokenizer, so the one beside it is taken: ", found->source);
        return found;
    }

    /// How the message starts, for a model that the format cannot hold.
    [[nodiscard]] std::string refusal() const {
        return message(model.file.path, ": cannot become ", report.format, ": ");
    }

    /// Throws unsupported_error, for a model that the format cannot hold.
    template <class... Parts>
    [[noreturn]] void refuse(const Parts&... parts) const {
        fail<unsupported_error>(refusal(), parts...);
    }

    /// Lists a tensor. Vectors get `dtype`, and so do matrices unless the options or their width call for another.
    void add(std::string name, std::vector<std::size_t> extents, std::vector<output_part> parts,
             const dtype_entry& dtype) {
        const source_parameter& first = *parts.front().parameter;
        const std::string_view copied = dtype.is_target ? "" : copied_dtype(parts);
        const auto choose = [&](const source_parameter& p) -> const dtype_entry& {
            return dtypes.choose(p, dtype, extents.back(), copied);
        };
        const dtype_entry& chosen = first.is_matrix ? choose(first) : dtype.is_target ? dtype : built_in_dtype("f32");
        for (const output_part& part : std::span(parts).subspan(1))
            if (first.is_matrix && &choose(*part.parameter) != &chosen)
                fail<value_error>("the `tensor_weights` option gives ", first.name, " and ", part.parameter->name,
                                  " different dtypes, but they are one tensor in the file");
        for (output_part& part : parts) part.unscaled = part.unscaled && !chosen.is_target;
        tensors.push_back({{std::move(name), std::string(chosen.name), std::move(extents)}, std::move(parts)});
    }

    [[nodiscard]] std::vector<tensor_header> headers() const {
        std::vector<tensor_header> list;
        list.reserve(tensors.size());
        for (const output_tensor& tensor : tensors) list.push_back(tensor.header);
        return list;
    }

    /// The dtype that most of the blocks' weights are written in.
    [[nodiscard]] std::string_view main_dtype() const {
        std::map<std::string_view, std::size_t> values;
        for (const output_tensor& tensor : tensors)
            if (const source_parameter& first = *tensor.parts.front().parameter;
                first.is_matrix && !first.source.keep_dtype && first.name != model.embedding &&
                first.name != model.head)
                values[built_in_dtype(tensor.header.dtype).name] += element_count(tensor.header.shape);
        if (values.empty()) return "f32";
        return std::ranges::max_element(values, {}, [](const auto& entry) { return entry.second; })->first;
    }

    /// Checks the output, completes the report and gives the notes. False for a dry run.
    bool begin() {
        inputs.refuse_as_output(output);
        refuse_protected(output);
        if (writes_folder && options.force) inputs.refuse_within(output);
        if (writes_folder) check_replaceable(output, {.force = options.force});
        fill_report();
        for (std::string& sentence : dtypes.notes()) notes_.push_back(std::move(sentence));
        for (const std::string& sentence : notes_)
            if (options.notify) options.notify(sentence);
        check_stop();
        if (!options.dry_run) pool_.emplace(options.threads > 0 ? options.threads : usable_cores());
        return !options.dry_run;
    }

    /// After the last tensor it checks all the inputs. A writer that takes them in another order must do that itself.
    void stream(const output_tensor& tensor, const sink& write) {
        const dtype_entry& to = built_in_dtype(tensor.header.dtype);
        if (const std::size_t unread = tensor.parts.front().start(); unread > 0)  // rows that are no parameter's
            write(std::vector<std::byte>(unread / to.block_values * to.block_bytes));
        if (std::ranges::all_of(tensor.parts, &output_part::is_contiguous))
            for (const output_part& part : tensor.parts) stream(part, to, write);
        else
            stream_interleaved(tensor, to, write);
        check_stop();
        if (&tensor == &tensors.back()) inputs.check_unchanged();
    }

private:
    // A piece is written at once, and a task is a thread's share of it: long enough to hide the cost of each.
    static constexpr std::size_t piece_values = std::size_t{1} << 21, task_values = std::size_t{1} << 14;

    void check_stop() const {
        if (options.stop.stop_requested()) fail<cancelled_error>(output.string(), ": the conversion was cancelled");
    }

    void note_skipped() {
        const std::vector<std::string>& skipped = model.plan.skipped;
        const auto weight =
            std::ranges::find_if(skipped, [](const std::string& name) { return name.ends_with(".weight"); });
        if (weight == skipped.end()) return;
        note(model.file.path, ": ", tensor_field(*weight),
             skipped.size() > 1 ? message(" and ", skipped.size() - 1, " more") : "",
             ": left out, since weft does not run that part of the model");
    }

    void check_kv_scales() const {
        if (kv.keys.empty() && kv.values.empty()) return;
        if (model.transformer == nullptr) fail<value_error>(model.file.path, ": has no KV cache to take scales");
        for (const std::vector<float>* scales : {&kv.keys, &kv.values}) {
            if (scales->size() != model.sizes.layers)
                fail<value_error>(model.file.path, ": has ", model.sizes.layers, " layers, but ", scales->size(),
                                  " KV scales");
            for (const float scale : *scales)
                if (!(std::isfinite(scale) && scale > 0))
                    fail<value_error>(model.file.path, ": a KV scale is ", scale, ", but must be finite and above 0");
        }
    }

    void fill_report() {
        std::map<std::string_view, const dtype_entry*> written;
        for (const output_tensor& tensor : tensors) {
            const dtype_entry& dtype = built_in_dtype(tensor.header.dtype);
            report.tensor_bytes += element_count(tensor.header.shape) / dtype.block_values * dtype.block_bytes;
            for (const output_part& part : tensor.parts) written.emplace(part.parameter->name, &dtype);
        }
        report.tensor_count = tensors.size();
        std::size_t requantised = 0;
        for (const source_parameter& parameter : model.parameters) {
            if (!parameter.is_matrix) continue;
            const dtype_entry& dtype = *written.at(parameter.name);
            report.matrices.push_back({parameter.name, dtype.name, parameter.rows, parameter.columns});
            const auto& pieces = parameter.source.pieces;
            const bool is_kept = &dtype == parameter.stored || !dtype.is_target ||
                                 (pieces && dtype.name == dtype_name<q4_0> && pieces->is_q4_0(0, parameter.columns));
            requantised +=
                parameter.stored->block_values > 1 && dtype.block_values > 1 && (!is_kept || !parameter.deltas.empty());
        }
        if (requantised > 0)
            note(requantised, " matrices are quantised a second time; a float model would give less error");
    }

    /// The blocks that the caller has for this part, as if a file held them.
    [[nodiscard]] std::optional<parameter_source> supplied(const output_part& part, const dtype_entry& to) const {
        const source_parameter& p = *part.parameter;
        if (!options.blocks || !p.is_matrix || !to.is_target) return std::nullopt;
        if (part.transposed || part.change || (part.as_read && p.source.edit)) return std::nullopt;
        const auto blocks =
            std::make_shared<const std::vector<std::byte>>(options.blocks({p.name, to.name, p.rows, p.columns}));
        if (blocks->empty()) return std::nullopt;
        if (!p.deltas.empty())
            fail<value_error>("convert: blocks were given for ", p.name, ", which an adapter changes; merge it first");
        if (const std::size_t needed = p.rows * (p.columns / to.block_values) * to.block_bytes;
            blocks->size() != needed)
            fail<shape_error>("convert: ", blocks->size(), " bytes were given for ", p.name, ", but ",
                              std::array{p.rows, p.columns}, " of ", to.name, " takes ", needed);
        if (!to.finite(*blocks)) fail<value_error>("convert: the blocks given for ", p.name, " are not all finite");
        return parameter_source{{p.name, to.name, {p.rows, p.columns}, *blocks, {p.source.tensor.source.file, blocks}}};
    }

    /// Puts each matrix of the stack together in memory.
    void stream_interleaved(const output_tensor& tensor, const dtype_entry& to, const sink& write) {
        std::vector<std::byte> matrix;
        for (auto part = tensor.parts.begin(); part != tensor.parts.end(); ++part) {
            const tensor_part& place = *part->place;
            if (!place.columns.is_all() && to.block_values > 1)
                refuse(tensor_field(tensor.header.name), " is joined from columns, so it cannot have ", to.name);
            matrix.resize(place.rows.all * place.columns.all / to.block_values * to.block_bytes);
            std::size_t done = 0;
            stream(*part, to, [&](std::span<const std::byte> blocks) { scatter(blocks, place, to, done, matrix); });
            if (part + 1 == tensor.parts.end() || part[1].place->matrix != place.matrix) write(matrix);
        }
    }

    void stream(const output_part& part, const dtype_entry& to, const sink& write) {
        const source_parameter& p = *part.parameter;
        const std::optional<parameter_source> given = supplied(part, to);
        const parameter_source source = rearranged(given              ? *given
                                                   : p.deltas.empty() ? p.source
                                                                      : merged_source(p),
                                                   part);
        const dtype_entry& own = p.deltas.empty() ? *p.stored : f32_entry();
        const bool by_columns = p.shape().size() == 1 ? static_cast<bool>(source.stored_row) : part.transposed;
        const std::size_t rows = by_columns ? p.columns : p.rows;
        const std::size_t columns = by_columns ? p.rows : p.columns;
        const tensor_reader reader(source, given || part.unscaled ? to : own, rows, columns);

        const input_file& from = *p.source.tensor.source.file;
        const std::size_t row_bytes = columns / to.block_values * to.block_bytes;
        const std::size_t piece_rows = divide_up(piece_values, columns);
        const std::size_t task_rows = divide_up(task_values, columns);
        for (std::size_t first = 0; first < rows; first += piece_rows) {
            const std::size_t count = std::min(piece_rows, rows - first);
            piece_.resize(count * row_bytes);
            check_unchanged(from.path, from.mapping.stamp());  // reading a file that has shrunk would be fatal
            pool_->run(divide_up(count, task_rows), [&](std::size_t task, std::size_t /*thread*/) {
                for (std::size_t i = task * task_rows; i < std::min(count, (task + 1) * task_rows); ++i) {
                    check_stop();
                    reader.read(first + i, to, std::span(piece_).subspan(i * row_bytes, row_bytes));
                }
            });
            write(piece_);
            written_bytes_ += piece_.size();
            if (options.progress) options.progress(written_bytes_, report.tensor_bytes);
        }
    }

    std::vector<std::string> notes_;
    std::vector<std::byte> piece_;
    std::size_t written_bytes_ = 0;
    std::optional<thread_pool> pool_;
};

}  // namespace weft::detail::inline WEFT_ISA
