// Runs a model on batches of named inputs, and chooses a quantization for each tensor that it sees.
#pragma once

#include <weft/cpu/observation.hpp>
#include <weft/quant/calibration_batch.hpp>
#include <weft/quant/observer.hpp>

#include <map>

namespace weft {

/// Keeps an observer for each f32 input under its name, and for each `linear` and `conv2d` whose weights the model
/// lists in its `visit`: weights named "fc.weight" or "fc" give the tensors "fc.input" and "fc.output".
class calibrator {
public:
    /// Throws value_error for an option out of range, or an input that is listed twice.
    explicit calibrator(std::vector<input_spec> inputs, const observer_options& options = {})
        : inputs_(std::move(inputs)), fresh_(options) {
        for (const input_spec& input : inputs_)
            if (std::ranges::count(inputs_, input.name, &input_spec::name) > 1)
                detail::fail<value_error>("calibrator: input ", input.name, " is listed twice");
    }

    /// Gives one tensor other options than the rest. Throws value_error for one out of range, or if it has been seen.
    void use_observer(std::string name, const observer_options& options) {
        if (seen_.observers.contains(name))
            detail::fail<value_error>("calibrator: tensor ", name, " has been observed with other options already");
        exceptions_.insert_or_assign(std::move(name), observer(options));
    }

    /// Checks a batch, then calls forward(batch), which runs `model` on `exec` as it always does, and watches.
    /// Batches may differ in size; one with no elements is skipped. An error names the batch and the tensor:
    /// value_error for a wrong name or a value that is not finite, and shape_error for a wrong shape. Nothing of that
    /// batch is kept.
    template <class Executor, class Module, class Forward>
    void add(Executor& exec, const Module& model, const calibration_batch& batch, Forward&& forward) {
        const auto see_layer = [this](const auto& call) {
            std::string_view layer = call.name;
            if (layer.ends_with(".weight")) layer.remove_suffix(std::string_view(".weight").size());
            this->observe(detail::message(layer, ".input"), call.input);
            this->observe(detail::message(layer, ".output"), call.output);
        };
        add(batch, [&](const calibration_batch& checked) {
            const auto watching = exec.observe(model, {.linear = see_layer, .conv2d = see_layer});
            forward(checked);
        });
    }

    /// The same, but only the inputs are watched, and whatever `forward` hands to observe().
    template <class Forward>
    void add(const calibration_batch& batch, Forward&& forward) {
        const std::string context = detail::message("calibration batch ", batches_ + 1, ": ");
        explained(context, [&] { detail::check_batch(batch, inputs_); });
        const auto is_empty = [](const named_input& input) { return detail::element_count(input.shape()) == 0; };
        if (!inputs_.empty() && std::ranges::all_of(batch.inputs(), is_empty)) return;
        record before = seen_;
        try {
            explained(context, [&] {
                for (const named_input& input : batch.inputs())
                    if (!input.floats().empty()) observe(input.name(), input.floats(), input.shape());
                forward(batch);
            });
        } catch (...) {
            seen_ = std::move(before);
            throw;
        }
        ++batches_;
    }

    /// Shows a tensor of your choice to its observer, as observer::observe does.
    template <class... Values>
    void observe(std::string_view name, const Values&... values) {
        const auto known = seen_.observers.find(name);
        const auto exception = exceptions_.find(name);
        observer first = exception != exceptions_.end() ? exception->second : fresh_;
        observer& watcher = known != seen_.observers.end() ? known->second : first;
        explained(detail::message("tensor ", name, ": "), [&] { watcher.observe(values...); });
        if (first.batches() == 0) return;
        seen_.observers.emplace(name, std::move(first));
        if (!cached_.contains(name)) seen_.order.emplace_back(name);
    }

    /// Takes scales, such as a calibration cache's, in place of data. They win over whatever is observed.
    void use_scales(std::span<const std::pair<std::string, float>> scales) {
        for (const auto& [name, scale] : scales) {
            if (!has(name)) seen_.order.push_back(name);
            cached_[name] = scale;
        }
    }

    [[nodiscard]] std::size_t batches() const { return batches_; }

    /// Every tensor that has been observed or given a scale, in the order of its first appearance.
    [[nodiscard]] const std::vector<std::string>& names() const { return seen_.order; }
    [[nodiscard]] bool has(std::string_view name) const {
        return cached_.contains(name) || seen_.observers.contains(name);
    }

    /// Throws value_error if the tensor has not been observed.
    [[nodiscard]] const observer& at(std::string_view name) const {
        const auto known = seen_.observers.find(name);
        if (known == seen_.observers.end())
            detail::fail<value_error>("calibrator: tensor ", name, " has not been seen in ", batches_, " batches");
        return known->second;
    }

    /// Throws value_error if the tensor is unknown, or was given a scale that is not positive and finite.
    [[nodiscard]] quantization parameters(std::string_view name, std::size_t channel = 0) const {
        const auto given = cached_.find(name);
        if (given == cached_.end()) return at(name).parameters(channel);
        if (!std::isnormal(given->second) || given->second < 0)
            detail::fail<value_error>("the scale of ", name, " is ", given->second,
                                      ", but it must be positive and finite");
        return {given->second, 0};
    }

    /// What a calibration cache holds: for each tensor, the greatest magnitude in its range, over 127.
    [[nodiscard]] std::vector<std::pair<std::string, float>> scales() const {
        std::vector<std::pair<std::string, float>> all;
        for (const std::string& name : names()) {
            const auto given = cached_.find(name);
            all.emplace_back(name, given != cached_.end() ? given->second : symmetric_scale(at(name)));
        }
        return all;
    }

private:
    struct record {
        std::map<std::string, observer, std::less<>> observers;
        std::vector<std::string> order;
    };

    static float symmetric_scale(const observer& seen) {
        float peak = 0;
        for (std::size_t channel = 0; channel < seen.channels(); ++channel) {
            const value_range range = seen.range(channel);
            peak = std::max({peak, -range.min, range.max});
        }
        return std::max(peak / 127, seen.options().min_scale);
    }

    /// Runs `work`, and puts `context` before the message of a bad value or shape.
    template <class Work>
    static void explained(const std::string& context, Work work) {
        try {
            work();
        } catch (const value_error& problem) {
            detail::fail<value_error>(context, problem.what());
        } catch (const shape_error& problem) {
            detail::fail<shape_error>(context, problem.what());
        }
    }

    std::vector<input_spec> inputs_;
    observer fresh_;
    std::map<std::string, observer, std::less<>> exceptions_;  // fresh too
    record seen_;
    std::map<std::string, float, std::less<>> cached_;
    std::size_t batches_ = 0;
};

}  // namespace weft
