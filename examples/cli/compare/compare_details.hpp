// What `weft compare --report` gathers besides the totals: each matrix's error and inputs, and the worst tokens.
#pragma once

#include "../model.hpp"

#include <weft/quant/error_meter.hpp>
#include <weft/quant/histogram.hpp>

#include <map>
#include <optional>
#include <tuple>

namespace cli {

struct matrix_details {
    std::string name;
    std::size_t outputs = 0;
    double squared_error = 0, squared_reference = 0;  // of its outputs
    weft::histogram inputs{};
    bool finite_inputs = true;
    std::string shares_input_with{};  // in which case `inputs` is empty

    void add_errors(std::span<const float> actual, std::span<const float> expected) {
        for (std::size_t i = 0; i < actual.size(); ++i) {
            const double error = double{actual[i]} - expected[i];
            squared_error += error * error;
            squared_reference += double{expected[i]} * expected[i];
        }
    }

    /// The norm of the error over that of the reference, if the reference has this matrix.
    [[nodiscard]] std::optional<double> relative_error() const {
        if (squared_error == 0) return squared_reference != 0 ? std::optional(0.0) : std::nullopt;
        return std::sqrt(squared_error / squared_reference);
    }
};

struct token_details {
    struct guess {
        weft::token id;
        double probability;
    };

    double kl;
    std::size_t row;                   // among all that were compared
    std::vector<weft::token> context;  // ends with the token whose logits these are
    std::optional<weft::token> next;
    std::vector<guess> actual, reference;
};

class comparison_details {
public:
    std::vector<matrix_details> matrices;  // in the order in which they run
    std::vector<token_details> worst;      // by falling KL divergence

    /// The reference must run each chunk first: its outputs wait here for the model's.
    weft::observer_hooks reference_hooks() {
        return {.linear = [this](const weft::linear_call& call) {
            for (std::size_t t = 0; t < call.rows.size(); ++t) {
                const auto row = call.output[t];
                expert_rows_[{std::string(call.name), reference_calls_, call.rows[t]}].assign(row.data(),
                                                                                              row.data() + row.size());
            }
            if (!call.rows.empty()) return;
            ++reference_calls_;
            auto& [width, values] = waiting_[std::string(call.name)];
            width = call.output.extent(1);
            values.insert(values.end(), call.output.data(), call.output.data() + call.output.size());
        }};
    }
    weft::observer_hooks model_hooks() {
        return {.linear = [this](const weft::linear_call& call) { add_call(call); }};
    }
    void end_chunk() {
        waiting_.clear();
        expert_rows_.clear();
        reference_calls_ = 0;
        model_calls_ = 0;
    }

    /// The logits after tokens[position].
    void add_row(std::span<const float> actual, std::span<const float> reference, std::span<const weft::token> tokens,
                 std::size_t position) {
        constexpr std::size_t kept = 20, context = 16;
        weft::error_meter alone;
        alone.add(actual, reference);
        const double kl = alone.metrics().kl;
        const std::size_t row = rows_++;
        const auto place = std::ranges::find_if(worst, [&](const token_details& other) {
            return kl > other.kl || (std::isnan(kl) && !std::isnan(other.kl));
        });
        if (kl == 0 || (place == worst.end() && worst.size() == kept)) return;
        const auto before = tokens.first(position + 1).last(std::min(context, position + 1));
        std::optional<weft::token> next;
        if (position + 1 < tokens.size()) next = tokens[position + 1];
        worst.insert(place, {kl, row, {before.begin(), before.end()}, next, likeliest(actual), likeliest(reference)});
        if (worst.size() > kept) worst.pop_back();
    }

private:
    /// A layer's experts are reported together, so "experts.3.up_proj.weight" loses its number.
    static std::string reported_name(const weft::linear_call& call) {
        constexpr std::string_view marker = "experts.";
        std::string name(call.name);
        const std::size_t found = name.rfind(marker);
        if (call.rows.empty() || found == std::string::npos) return name;
        const std::size_t number = found + marker.size();
        return name.erase(number, name.find_first_not_of("0123456789.", number) - number);
    }

    void add_call(const weft::linear_call& call) {
        const auto [entry, is_new] = places_.try_emplace(reported_name(call), matrices.size());
        if (is_new) matrices.push_back({.name = entry->first, .outputs = call.output.extent(1)});
        matrix_details& matrix = matrices[entry->second];
        if (call.same_input) {
            matrix.shares_input_with = last_input_;
        } else {
            last_input_ = matrix.name;
            try {
                matrix.inputs.add({call.input.data(), call.input.size()});
            } catch (const weft::value_error&) {  // a broken model is just what a report is wanted for
                matrix.finite_inputs = false;
            }
        }
        if (!call.rows.empty()) return add_expert_errors(call, matrix);
        ++model_calls_;
        auto& [width, expected] = waiting_[matrix.name];
        const std::size_t count = call.output.size();
        if (width != matrix.outputs || expected.size() < count) return;
        matrix.add_errors({call.output.data(), count}, expected);
        expected.erase(expected.begin(), expected.begin() + static_cast<std::ptrdiff_t>(count));
    }

    /// The two models may choose differently, so only the rows that chose this expert in both are compared.
    void add_expert_errors(const weft::linear_call& call, matrix_details& matrix) const {
        for (std::size_t t = 0; t < call.rows.size(); ++t) {
            const auto found = expert_rows_.find({std::string(call.name), model_calls_, call.rows[t]});
            if (found != expert_rows_.end() && found->second.size() == matrix.outputs)
                matrix.add_errors({call.output[t].data(), matrix.outputs}, found->second);
        }
    }

    /// The three likeliest tokens, or none if the logits give no probabilities.
    static std::vector<token_details::guess> likeliest(std::span<const float> logits) {
        const double top = *std::ranges::max_element(logits);
        double total = 0;
        for (const float logit : logits) total += std::exp(logit - top);
        if (!std::isfinite(total)) return {};
        std::vector<token_details::guess> best;
        for (std::size_t id = 0; id < logits.size(); ++id) {
            const double probability = std::exp(logits[id] - top) / total;
            best.insert(std::ranges::find_if(best, [&](const auto& other) { return probability > other.probability; }),
                        {static_cast<weft::token>(id), probability});
            if (best.size() > 3) best.pop_back();
        }
        return best;
    }

    std::map<std::string, std::size_t> places_;
    std::map<std::string, std::pair<std::size_t, std::vector<float>>> waiting_;  // a row's width, and the rows
    // By an expert's name, the calls of other matrices before it, which tell the steps apart, and the row in the step.
    std::map<std::tuple<std::string, std::size_t, std::size_t>, std::vector<float>> expert_rows_;
    std::size_t reference_calls_ = 0, model_calls_ = 0;
    std::string last_input_;
    std::size_t rows_ = 0;
};

}  // namespace cli
