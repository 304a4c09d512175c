// Finds the parameters that an adapter's factors change, by the forms that their names list, and undoes what a base
// file of the adapter's dialect does to each: stacking, fusing, transposing and reordering.
#pragma once

#include <weft/io/crc32.hpp>
#include <weft/llm/checkpoint/adapters/adapter_file.hpp>
#include <weft/llm/checkpoint/tensors/tensor_part.hpp>
#include <weft/llm/checkpoint/tensors/tensor_reader.hpp>
#include <weft/nn/family/family.hpp>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// What an adapter needs to know of its base, whether that is loaded or in its files.
struct adapter_base {
    std::string subject;                           // for messages
    std::vector<nn::listed_parameter> parameters;  // with their whole shapes, before the family's `store`
    std::span<const nn::family_name> names;        // none for a model with no family
    std::string architecture;
    nn::frame_names frame;
    std::function<void(const nn::family_name&, nn::listed_parameter&)> store;  // or empty

    [[nodiscard]] std::string embedding() const { return message(frame.embedding.transformers, ".weight"); }
    [[nodiscard]] std::string head() const { return message(frame.head.transformers, ".weight"); }

    /// Its place among the parameters, or else their number.
    [[nodiscard]] std::size_t index_of(const std::string& name) const {
        std::size_t index = 0;
        while (index < parameters.size() && parameters[index].name.text != name) ++index;
        return index;
    }

    /// An adapter may change a head that is tied to the embeddings, so that is listed too, last.
    void list_tied_head() {
        const std::size_t table = index_of(embedding());
        if (table < parameters.size() && index_of(head()) == parameters.size())
            parameters.push_back({prefixed(as_prefix(frame.head), "weight"), parameters[table].shape, true});
    }
};

/// A whole parameter changes by scale * up * down.
struct matrix_delta {
    std::size_t parameter;
    matrix_use use;
    std::size_t rank;
    float scale;
    std::vector<float> up{}, down{};  // [rows, rank] and [rank, columns]
};

/// Throws unsupported_error unless the rows from `first` on of a copy that an adapter holds are the base's own, as far
/// as the base's dtype can tell. read(i, values) gives the base's row first + i.
inline void check_base_copy(const stored_tensor& copy, std::size_t first, std::size_t count, std::string_view dtype,
                            const std::function<void(std::size_t, std::span<float>)>& read) {
    const bool is_float = dtype == "f32" || dtype == "f16" || dtype == "bf16";
    const double slack = is_float ? 1.0 / 128 : 0.75;  // twice bf16's rounding, or more than the coarsest dtype's
    const parameter_source source{copy};
    const tensor_reader reader(source, stored_dtype_entry(copy), copy.shape[0], copy.shape[1]);
    std::vector<float> theirs(copy.shape[1]);
    std::vector<float> own(copy.shape[1]);
    for (std::size_t i = 0; i < count; ++i) {
        reader.read(first + i, f32_entry(), std::as_writable_bytes(std::span(theirs)));
        read(i, own);
        double norm = 0;
        double apart = 0;
        for (std::size_t j = 0; j < own.size(); ++j) {
            const double value = theirs[j];
            norm += value * value + 1e-9;  // rows of untrained tokens may be too small for an f16
            apart += (value - own[j]) * (value - own[j]);
        }
        if (apart > slack * slack * norm)
            fail<unsupported_error>(copy.path(), ": ", tensor_field(copy.name), " differs from the model's in row ",
                                    first + i, ", and weft replaces no weights; is this the adapter's base model? If ",
                                    "so, merge the adapter first, as PEFT's merge_and_unload does");
    }
}

/// Checks every name and shape when it is made. Throws file_error or unsupported_error.
class adapter_plan {
public:
    /// The copies that the file has of the embeddings or the head, each with its parameter, for `check_base_copy`.
    std::vector<std::pair<std::size_t, stored_tensor>> copies;

    /// The base must outlive it.
    adapter_plan(const std::filesystem::path& path, const adapter_base& base) : file_(path), base_(base) {
        for (const auto& [name, pair] : file_.pairs)
            if (!changes_.emplace(core(name), change{&pair}).second)
                refuse(pair.rows.tensor, "appears under two names");
        const std::vector<nn::family_name> names = family_names(path);
        std::map<std::string, std::size_t> ends;
        for (std::size_t index = 0; index < base.parameters.size(); ++index) {
            const std::string& own = base.parameters[index].name.text;
            const std::vector<nn::stored_form> forms = forms_of(base.parameters[index], names);
            match(index, forms);
            if (!file_.copies.empty() && (own == base.embedding() || own == base.head()))
                for (const nn::stored_form& form : forms) ends.emplace(core(form.name), index);
        }
        for (const auto& [name, tensor] : file_.copies) add_copy(tensor, ends.find(core(name)), ends.end());
        for (const auto& entry : changes_) check_matched(entry.second);
    }
    adapter_plan(const adapter_plan&) = delete;
    adapter_plan& operator=(const adapter_plan&) = delete;

    /// Reads the factors, and gives take(delta, one of its tensors) each parameter's change. Returns a digest of all.
    std::uint64_t read(const std::function<void(matrix_delta, const stored_tensor&)>& take) const {
        std::uint64_t digest = 0;
        const auto mix = [&](std::span<const std::byte> bytes) { digest = (digest ^ crc32(bytes)) * 0x100000001b3U; };
        for (const auto& [name, one] : changes_) {
            const std::vector<float> rows = values_of(one.pair->rows.tensor);
            const std::vector<float> columns = values_of(one.pair->columns.tensor);
            mix(std::as_bytes(std::span(name)));
            mix(std::as_bytes(std::span(rows)));
            mix(std::as_bytes(std::span(columns)));
            mix(std::as_bytes(std::span(&one.pair->scale, 1)));
            for (const target& to : one.targets) take(delta_of(*one.pair, rows, columns, to), one.pair->rows.tensor);
        }
        return digest;
    }

private:
    struct target {
        std::size_t parameter;
        nn::stored_form form;
    };
    struct change {
        const factor_pair* pair;
        std::vector<target> targets{};
        std::vector<std::size_t> needed{};  // the first shape that it was tried for, and did not have
    };

    template <class Error = file_error, class... Parts>
    [[noreturn]] static void refuse(const stored_tensor& tensor, const Parts&... parts) {
        fail<Error>(tensor.path(), ": ", tensor_field(tensor.name), ' ', parts...);
    }

    /// A name without the modules around the model, as tensor_finder has it.
    [[nodiscard]] std::string core(std::string name) const {
        if (file_.dialect != nn::dialect::transformers) return name;
        for (const std::string& wrapper : {message(base_.frame.base, '.'), std::string("language_model.")})
            if (name.starts_with(wrapper)) return core(name.substr(wrapper.size()));
        return name;
    }

    /// Those under which the adapter's base may have been stored.
    [[nodiscard]] std::vector<nn::family_name> family_names(const std::filesystem::path& path) const {
        if (base_.names.empty()) return {nn::family_name{}};
        std::vector<nn::family_name> names;
        for (const nn::family_name& name : base_.names)
            if (!base_.architecture.empty() &&
                (name.transformers == base_.architecture || name.gguf == base_.architecture))
                names.push_back(name);
        if (names.empty()) names.assign(base_.names.begin(), base_.names.end());
        if (file_.dialect != nn::dialect::gguf) return names;
        for (const nn::family_name& name : names)
            if (!name.gguf.empty() && name.gguf == file_.architecture) return {name};
        fail<file_error>(path.string(), ": key general.architecture is \"", printable(file_.architecture),
                         "\", which is not the architecture of ", base_.subject);
    }

    [[nodiscard]] std::vector<nn::stored_form> forms_of(const nn::listed_parameter& parameter,
                                                        std::span<const nn::family_name> names) const {
        std::vector<nn::stored_form> forms;
        for (const nn::family_name& name : names) {
            nn::listed_parameter stored = parameter;
            if (base_.store) base_.store(name, stored);
            for (nn::stored_form& form : stored.name.forms)
                if (form.in == file_.dialect && !form.spare) forms.push_back(std::move(form));
        }
        return forms;
    }

    static bool fits(const factor_pair& pair, const std::vector<std::size_t>& needed) {
        const std::size_t stack = needed.size() == 3 ? needed[0] : 1;
        return pair.rows.length() == from_back(needed, 1) && pair.columns.length() == from_back(needed) &&
               std::max(pair.rows.stack(), pair.columns.stack()) == stack &&
               (pair.rows.stack() == pair.columns.stack() || std::min(pair.rows.stack(), pair.columns.stack()) == 1);
    }

    /// Gives the parameter to the pair that has one of its forms.
    void match(std::size_t index, const std::vector<nn::stored_form>& forms) {
        const nn::listed_parameter& parameter = base_.parameters[index];
        const change* taken = nullptr;
        for (const nn::stored_form& form : forms) {
            const auto found = changes_.find(core(form.name));
            if (found == changes_.end() || &found->second == taken) continue;
            change& one = found->second;
            const stored_tensor& tensor = one.pair->rows.tensor;
            if (parameter.shape.size() != 2 || form.values.read || form.repeats > 1)
                refuse<unsupported_error>(tensor, "changes ", parameter.name.text,
                                          ", which weft holds in another form");
            const tensor_part part = part_of(form, parameter.shape);
            std::vector<std::size_t> needed{part.rows.all, part.columns.all};
            if (form.stack > 0) needed.insert(needed.begin(), form.stack);
            if (!fits(*one.pair, needed)) {
                if (one.needed.empty()) one.needed = needed;
                continue;
            }
            if (taken != nullptr)
                refuse(tensor, "changes ", parameter.name.text, ", and so does ",
                       tensor_field(taken->pair->rows.tensor.name));
            one.targets.push_back({index, form});
            taken = &one;
        }
    }

    void check_matched(const change& one) const {
        if (!one.targets.empty()) return;
        const stored_tensor& tensor = one.pair->rows.tensor;
        if (one.needed.empty()) refuse(tensor, "matches no matrix of ", base_.subject, "; is that its base model?");
        refuse(tensor, "has the shape ", tensor.shape, " and its partner ", one.pair->columns.tensor.shape,
               ", but their matrix is ", one.needed, " in ", base_.subject, "; is that their base model?");
    }

    void add_copy(const stored_tensor& tensor, auto found, auto none) {
        if (found == none) refuse<unsupported_error>(tensor, "is no LoRA factor, and weft replaces no other weights");
        const std::vector<std::size_t>& own = base_.parameters[found->second].shape;
        if (tensor.shape != own || own.size() != 2)
            refuse<unsupported_error>(
                tensor, "has the shape ", tensor.shape, ", but is ", own, " in ", base_.subject,
                "; if tokens were added, merge the adapter first, as PEFT's merge_and_unload does");
        copies.emplace_back(found->second, tensor);
    }

    static std::vector<float> values_of(const stored_tensor& tensor) {
        std::vector<float> values = stored_floats(tensor, stored_dtype_entry(tensor));
        if (!f32_entry().finite(std::as_bytes(std::span(values)))) refuse(tensor, "holds a NaN or an infinity");
        tensor.release();
        return values;
    }

    /// One of a parameter's axes, and the factor that runs along it.
    struct axis {
        const stored_factor& factor;
        const std::vector<float>& values;
        index_run run;
    };

    [[nodiscard]] matrix_delta delta_of(const factor_pair& pair, const std::vector<float>& rows,
                                        const std::vector<float>& columns, const target& to) const {
        const tensor_part part = part_of(to.form, base_.parameters[to.parameter].shape);
        const axis down_file{pair.rows, rows, part.rows};
        const axis across_file{pair.columns, columns, part.columns};
        const std::size_t rank = pair.rows.rank();
        const auto gathered = [&](const axis& along, const nn::row_order& order, bool rank_first) {
            const std::size_t count = along.run.count;
            std::vector<float> own(count * rank);
            for (std::size_t i = 0; i < count; ++i) {
                const std::size_t stored = order.stored ? order.stored(i) : i;
                if (stored >= count)
                    refuse<shape_error>(along.factor.tensor, "has ", count, " rows, but row ", stored, " is asked for");
                for (std::size_t k = 0; k < rank; ++k)
                    own[rank_first ? k * count + i : i * rank + k] =
                        along.values[along.factor.index(part.matrix, along.run[stored], k)];
            }
            return own;
        };
        matrix_delta delta{to.parameter, pair.use, rank, pair.scale};
        delta.up = gathered(to.form.transposed ? across_file : down_file, to.form.order, false);
        delta.down = gathered(to.form.transposed ? down_file : across_file, to.form.columns, true);
        return delta;
    }

    adapter_file file_;
    const adapter_base& base_;
    std::map<std::string, change> changes_;  // by the core of their matrices' names
};

}  // namespace weft::detail::inline WEFT_ISA
