// Quantises a language model's matrices by GPTQ, each on the output of the quantised layers before it.
#pragma once

#include <weft/io/files/input_file.hpp>
#include <weft/llm/checkpoint/tensors/dtype_table.hpp>
#include <weft/llm/convert/options.hpp>
#include <weft/llm/runtime/any_model.hpp>
#include <weft/quant/gptq.hpp>
#include <weft/quant/observer.hpp>

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

namespace weft {

/// How much text `calibrate_weights` uses, and how.
struct weight_calibration_options {
    /// The most tokens to use, from 64 to 2^20. Time and memory grow with them. A longer text is sampled evenly.
    std::size_t tokens = 8192;
    /// The length of each piece of the text, which starts from a fresh state; at most the model's context.
    std::size_t window = 512;
    /// With fewer than five tokens for each of a matrix's inputs, its damping rises in proportion.
    gptq_options gptq{};
    /// They change no byte of the result. 0 means usable_cores().
    std::size_t threads = 0;
    /// Called on the calling thread, after each matrix.
    std::function<void(std::size_t matrices_done, std::size_t matrices_in_all)> progress{};
    /// Ends the work with cancelled_error, at the next matrix.
    std::stop_token stop{};
};

/// What `calibrate_weights` gives.
struct calibrated_weights {
    /// By the matrix's name, row after row: what `convert_options::blocks` takes.
    std::map<std::string, std::vector<std::byte>, std::less<>> blocks{};
    /// Each layer's largest key and value, over 127, or 1 if it has no KV cache. Empty if no layer has one.
    kv_layer_scales kv{};
    std::size_t tokens = 0;  ///< that were used
};

namespace detail::inline WEFT_ISA {

/// Pieces from all over the text, with the start token if there is one, and whole blocks of tokens in all.
inline std::vector<std::vector<token>> calibration_windows(std::span<const token> text, std::optional<token> start,
                                                           std::size_t window, std::size_t most) {
    const std::size_t added = start ? 1 : 0;
    const std::size_t available = text.size() + divide_up(text.size(), window - added) * added;
    const std::size_t total = std::min(available, most) / block_tokens * block_tokens;
    if (total == 0)
        fail<value_error>("the text has ", text.size(), " tokens, but calibration needs at least ", block_tokens);
    std::vector<std::vector<token>> windows(divide_up(total, window));
    const std::size_t gap = (text.size() - (total - windows.size() * added)) / windows.size();
    for (std::size_t i = 0; i < windows.size(); ++i) {
        const auto piece = text.subspan(i * (window - added + gap), std::min(window, total - i * window) - added);
        if (start) windows[i].push_back(*start);
        windows[i].insert(windows[i].end(), piece.begin(), piece.end());
    }
    return windows;
}

/// The windows run twice in one step: first through the model as it is, then through its quantised copy.
class weight_calibration {
public:
    struct packed_type {
        const dtype_entry* entry;
        block_format (*learn)();
    };

    weight_calibration(const any_model& model, std::span<const converted_matrix> plan, dtype_table known,
                       std::span<const packed_type> packed, const weight_calibration_options& options)
        : model_(model),
          options_(options),
          cpu_({.threads = options.threads, .activations = activation_dtype::float32}) {
        check(options.gptq);
        check_setting("calibration: window", options.window, most_context);
        if (options.tokens < block_tokens || options.tokens > std::size_t{1} << 20)
            fail<value_error>("calibration: tokens is ", options.tokens, ", but it must be from 64 to 1048576");
        const std::vector<named_matrix> matrices = matrices_of(model);
        std::map<std::string_view, const named_matrix*> by_name;  // experts come to many thousands
        for (const named_matrix& matrix : matrices) by_name.emplace(matrix.name, &matrix);
        for (const converted_matrix& wanted : plan) {
            const named_matrix* matrix = by_name[wanted.name];
            if (matrix == nullptr || !matrix->weights.data)
                fail<value_error>("calibration: the model has no weights named ", printable(wanted.name));
            const dtype_entry* entry = find_dtype(known, wanted.dtype);
            if (entry == nullptr)
                fail<value_error>("calibration: the dtype of ", wanted.name, " is ", printable(wanted.dtype),
                                  ", but must be one of ", dtype_names(known));
            if (!entry->fits(matrix->weights.columns))
                fail<shape_error>("calibration: ", wanted.name, " has a width of ", matrix->weights.columns,
                                  ", which is not whole blocks of ", entry->name);
            const auto type = std::ranges::find(packed, entry->name, [](auto& one) { return one.entry->name; });
            if (type == packed.end() || entry->name == matrix->weights.format->name) continue;
            if (!formats_.contains(entry->name)) formats_.emplace(entry->name, type->learn());
            waiting_.emplace(matrix->address, job{*matrix, entry});
        }
        total_ = waiting_.size();
        for (const named_matrix& matrix : matrices)
            if (matrix.weights.rows == model.vocab_size())
                vocabulary_sized_.emplace(matrix.address, matrix.weights.columns);
    }

    calibrated_weights run(std::span<const token> text) {
        const auto windows = cut(text);
        std::vector<std::span<const token>> twice(windows.begin(), windows.end());
        twice.insert(twice.end(), windows.begin(), windows.end());
        for (const auto& window : windows) result_.tokens += window.size();

        const auto watching = cpu_.observe(model_, {.cache = [&](std::size_t layer, auto keys, auto values) {
                                               check_stop();
                                               record_scale(result_.kv.keys, layer, keys);
                                               record_scale(result_.kv.values, layer, values);
                                           }});
        executor_access(cpu_)->stand_in = [&](const stand_in_request& product) {
            if (!product.same_input) moments_.reset();
            vocabulary_sized_.erase(product.address);
            const std::optional<job> done = quantise(product, options_.gptq);
            return done ? decoded(*done, result_.blocks.at(done->matrix.name)) : weight_storage{};
        };
        const head_input head = internals_of(model_).single_pass(cpu_, twice);
        executor_access(cpu_)->stand_in = nullptr;

        fill_scales(result_.kv.keys);
        fill_scales(result_.kv.values);

        moments_.reset();
        gptq_options for_head = options_.gptq;
        // A head that is also the embedding must stay near its own values, which a lookup reads as they are.
        std::erase_if(vocabulary_sized_, [&](const auto& one) { return one.second != head.rows.extent(1); });
        if (vocabulary_sized_.size() == 1) for_head = {.damping = std::max(for_head.damping, 1.0F), .correction = 0};
        quantise({head.matrix, head.rows, false}, for_head);
        check_stop();
        if (options_.progress) options_.progress(total_, total_);
        return std::move(result_);
    }

private:
    struct job {
        named_matrix matrix;
        const dtype_entry* type;
    };

    /// What a matrix got for some tokens in the model as it is, and in its quantised copy.
    struct twin_inputs {
        const_matrix_view exact, now;

        [[nodiscard]] std::size_t rows() const { return now.extent(0); }
        [[nodiscard]] twin_inputs part(std::size_t first, std::size_t end) const {
            return {slice(exact, first, end), slice(now, first, end)};
        }
    };

    static constexpr std::size_t ample_rows = 5;  // for each of a matrix's inputs

    void check_stop() const {
        if (options_.stop.stop_requested()) fail<cancelled_error>("calibration was cancelled");
    }

    [[nodiscard]] std::vector<std::vector<token>> cut(std::span<const token> text) const {
        for (const token id : text)
            if (id < 0 || static_cast<std::size_t>(id) >= model_.vocab_size())
                fail<value_error>("calibration: token ", id, " is outside the vocabulary of ", model_.vocab_size());
        std::optional<token> start;
        if (model_.has_tokenizer() && model_.tokenizer().adds_bos()) start = model_.tokenizer().bos();
        const std::size_t window = std::min(options_.window, model_.make_state().context());
        if (window < 2) fail<value_error>("calibration: the window is ", window, ", but it must be at least 2");
        return calibration_windows(text, start, window, options_.tokens);
    }

    static void record_scale(std::vector<float>& scales, std::size_t layer,
                             const view<const f32, dyn, dyn, dyn>& both) {
        observer range({.symmetric = true, .codes = {-127, 127}});
        range.observe(std::span(both.data(), both.size()).subspan(both.size() / 2));
        scales.resize(std::max(scales.size(), layer + 1));
        scales[layer] = std::max(scales[layer], range.parameters().scale);
    }

    /// Files have a scale for every layer, and those that keep no keys never use theirs.
    void fill_scales(std::vector<float>& scales) const {
        if (scales.empty()) return;
        for (const auto& [name, size] : model_.info().settings)
            if (name == "layers") scales.resize(std::max(scales.size(), size));
        std::ranges::replace(scales, 0.0F, 1.0F);
    }

    /// Quantises a product's matrix, if it is still waiting.
    std::optional<job> quantise(const stand_in_request& product, const gptq_options& settings) {
        check_stop();
        const auto found = waiting_.extract(product.address);
        if (!found) return std::nullopt;
        const job& now = found.mapped();
        const std::size_t half = product.input.extent(0) / 2;
        const twin_inputs inputs{slice(product.input, 0, half), slice(product.input, half, 2 * half)};
        const bool scarce = product.is_expert && half < ample_rows * now.matrix.weights.columns;
        try {
            result_.blocks[now.matrix.name] =
                scarce ? best_on_few(now, inputs, settings) : fitted(now, inputs, settings);
        } catch (const value_error& problem) {
            fail<value_error>(now.matrix.name, " cannot be calibrated: ", problem.what());
        }
        if (options_.progress) options_.progress(total_ - waiting_.size(), total_);
        return now;
    }

    std::vector<std::byte> fitted(const job& now, const twin_inputs& inputs, gptq_options settings) {
        const weight_storage w = all_packed(now.matrix.weights);
        const float scarcity = float{ample_rows} * static_cast<float>(w.columns) / static_cast<float>(inputs.rows());
        settings.damping = std::min(1e6F, settings.damping * std::max(1.0F, scarcity));
        std::vector<std::byte> blocks(w.rows * row_bytes(now));
        float_matrix rows;
        const auto rows_of = [&](std::size_t first, std::size_t end) {
            rows = float_matrix(end - first, w.columns);
            std::vector<float> stored(w.stored_columns());
            for (std::size_t row = first; row < end; ++row) decode_row(w, row, &rows(row - first, 0), stored.data());
            return const_matrix_view(rows);
        };
        if (!moments_ && settings.correction > 0) moments_.emplace(w.columns).add(cpu_, inputs.now, inputs.exact);
        if (!moments_) moments_.emplace(w.columns).add(cpu_, inputs.now);
        gptq(cpu_, formats_.at(now.type->name), *moments_, settings, w.rows, rows_of, blocks.data());
        return blocks;
    }

    /// On few rows GPTQ fits their accidents, and can lose to plain rounding. So it is kept from the last eighth of
    /// them, and must do better there.
    std::vector<std::byte> best_on_few(const job& now, const twin_inputs& inputs, const gptq_options& settings) {
        std::vector<std::byte> plain = plainly_rounded(now);
        if (inputs.rows() < block_tokens) return plain;
        const std::size_t seen = inputs.rows() - inputs.rows() / 8;
        std::vector<std::byte> fit = fitted(now, inputs.part(0, seen), settings);
        const twin_inputs unseen = inputs.part(seen, inputs.rows());
        const float_matrix right = outputs_of(now.matrix.weights, unseen.exact);
        const auto error_of = [&](std::span<const std::byte> blocks) {
            const float_matrix got = outputs_of(decoded(now, blocks), unseen.now);
            double total = 0;
            for (std::size_t i = 0; i < got.size(); ++i) total += std::pow(double{got.data()[i]} - right.data()[i], 2);
            return total;
        };
        if (error_of(fit) < error_of(plain)) return fit;
        return plain;
    }

    float_matrix outputs_of(const weight_storage& matrix, const const_matrix_view& x) {
        return eval(cpu_, linear(x, any_weights(matrix)));
    }

    std::vector<std::byte> plainly_rounded(const job& now) {
        const weight_storage w = all_packed(now.matrix.weights);
        std::vector<std::byte> blocks(w.rows * row_bytes(now));
        executor_access(cpu_)->pool.run(w.rows, [&](std::size_t row, std::size_t /*thread*/) {
            std::vector<float> values(w.columns + w.stored_columns());
            decode_row(w, row, values.data(), values.data() + w.columns);
            now.type->encode({values.data(), w.columns},
                             std::span(blocks).subspan(row * row_bytes(now), row_bytes(now)));
        });
        return blocks;
    }

    static std::size_t row_bytes(const job& now) {
        return now.matrix.weights.columns / now.type->block_values * now.type->block_bytes;
    }

    /// Exactly what the blocks hold, as f32 weights in the matrix's own order of columns.
    weight_storage decoded(const job& done, std::span<const std::byte> blocks) {
        const weight_storage& w = done.matrix.weights;
        weight_memory memory;
        weight_storage floats = pack_weights(
            *executor_access(cpu_), memory, panel_format_of<f32>, w.rows, w.stored_columns(),
            w.stored_columns() * sizeof(float), [&](std::size_t row, std::span<std::byte> bytes) {
                auto* out = reinterpret_cast<float*>(bytes.data());
                done.type->decode(blocks.subspan(row * row_bytes(done), row_bytes(done)), {out, w.columns});
                if (w.order) gather_columns(*w.order, std::vector(out, out + w.columns).data(), out);
            });
        floats.columns = w.columns;
        floats.order = w.order;
        return floats;
    }

    const any_model& model_;
    const weight_calibration_options& options_;
    cpu_executor cpu_;
    std::map<std::string_view, block_format> formats_;
    std::map<const void*, job> waiting_;
    std::size_t total_ = 0;
    std::map<const void*, std::size_t> vocabulary_sized_;  // once the blocks have run, only the embedding and the head
    std::optional<input_moments> moments_;                 // of the latest input, which several matrices may share
    calibrated_weights result_;
};

template <class... Ts>
std::vector<weight_calibration::packed_type> packed_types_of(dtype_list<Ts...> /*list*/) {
    std::vector<weight_calibration::packed_type> types;
    const auto add = [&]<class T>(dtype_list<T> one) {
        if constexpr (packed_dtype<T> && writable_dtype<T>)
            types.push_back({dtype_table_of<false>(one).data(), block_format::of<T>});
    };
    (add(dtype_list<Ts>{}), ...);
    return types;
}

}  // namespace detail::inline WEFT_ISA

inline namespace WEFT_ISA {

/// Quantises each matrix of `plan`, such as a dry run of `convert` reports, to its dtype among `Dtypes`. It leaves out
/// those for which there is nothing to choose: float dtypes, matrices that have their dtype already, and an embedding
/// that is not also the head. An expert is fitted to the tokens that chose it, and is rounded plainly if they are too
/// few to do better. `text` has no start token. The model may be a user's own, on language_model_base.
/// Throws value_error for a bad option, name, dtype or token, too short a text, or activations that are not finite.
template <class Dtypes = default_dtypes>
calibrated_weights calibrate_weights(const any_model& model, std::span<const token> text,
                                     std::span<const converted_matrix> plan,
                                     const weight_calibration_options& options = {}) {
    return detail::weight_calibration(model, plan, detail::dtype_table_of<false>(Dtypes{}),
                                      detail::packed_types_of(Dtypes{}), options)
        .run(text);
}

}  // namespace WEFT_ISA
}  // namespace weft
