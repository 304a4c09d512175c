// The page that `weft compare --report` writes: one file, with no script and nothing to fetch.
#pragma once

#include "compare_details.hpp"
#include "html.hpp"

#include <weft/quant/thresholds.hpp>

#include <charconv>

namespace cli {

class comparison_page {
public:
    comparison_page(const arguments& given, const weft::any_model& model, const comparison_details& details,
                    const weft::error_metrics& metrics, const std::vector<std::string>& failures)
        : model_(model), details_(details) {
        for (const matrix_details& matrix : details.matrices) {
            const auto [layer, kind] = split_name(matrix.name);
            if (!layer) {
                outside_.push_back(&matrix);
                continue;
            }
            if (std::ranges::find(kinds_, kind) == kinds_.end()) kinds_.push_back(kind);
            layers_[*layer][kind] = &matrix;
        }
        head(given);
        summary(given, metrics, failures);
        errors();
        tokens();
        histograms();
        out_("</main></body></html>\n");
    }

    [[nodiscard]] const std::string& source() const { return out_.source(); }

private:
    /// "model.layers.3.mlp.up_proj.weight" gives 3 and "mlp.up_proj".
    static std::pair<std::optional<std::size_t>, std::string> split_name(std::string_view name) {
        if (name.ends_with(".weight")) name.remove_suffix(7);
        for (std::size_t dot = name.find('.'); dot != name.npos; dot = name.find('.', dot + 1)) {
            std::size_t layer = 0;
            const auto [end, problem] = std::from_chars(name.data() + dot + 1, name.data() + name.size(), layer);
            const std::string_view rest = name.substr(static_cast<std::size_t>(end - name.data()));
            if (problem == std::errc{} && rest.starts_with('.')) return {layer, std::string(rest.substr(1))};
        }
        return {std::nullopt, std::string(name)};
    }

    static std::string percent(double share, int digits = 3) { return rounded(100 * share, digits) + '%'; }

    void head(const arguments& given) {
        out_(R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>weft compare: )",
             given.model, R"(</title>
<style>
:root { color-scheme: light dark; --ink: #1c2230; --dim: #5f6878; --line: #dde1e8; --card: #f4f6f9; --page: #fff }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e4e7ee; --dim: #9aa3b4; --line: #343b49; --card: #1d222c; --page: #14171e } }
body { margin: 0; background: var(--page); color: var(--ink); font: 15px/1.5 system-ui, sans-serif }
main { max-width: 1180px; margin: auto; padding: 24px }
h1 { margin: 0 0 12px; font-size: 26px } h2 { margin: 40px 0 4px; font-size: 19px } a { color: #3b7dd8 }
p { margin: 4px 0 12px; max-width: 100ch; color: var(--dim) } nav a { margin-right: 20px }
dl { display: grid; grid-template-columns: auto 1fr; gap: 2px 16px } dt { color: var(--dim) }
dd { margin: 0; overflow-wrap: anywhere }
.cards { display: flex; flex-wrap: wrap; gap: 10px; margin: 16px 0 }
.cards div { flex: 1 1 150px; padding: 10px 14px; border-radius: 8px; background: var(--card); color: var(--dim) }
.cards b { display: block; font-size: 22px; color: var(--ink) }
.failure { max-width: none; padding: 8px 14px; border-left: 4px solid #d1495b; background: #d1495b22; color: var(--ink) }
.wide { overflow-x: auto } table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums }
th { color: var(--dim); font-weight: 500; text-align: left; white-space: nowrap }
.heat { font-size: 11px } .heat td, .heat th[scope=col] { padding: 3px 2px; text-align: center }
.tokens td, .tokens th { padding: 6px 12px 6px 0; border-bottom: 1px solid var(--line); vertical-align: top }
.tokens { font-size: 13px } .tokens div { white-space: nowrap } .tokens small { display: inline-block; width: 4em }
code { font: 12.5px ui-monospace, monospace; white-space: pre-wrap; overflow-wrap: anywhere; unicode-bidi: isolate }
.token { padding: 1px 2px; border-radius: 3px; background: #8884; white-space: pre } .next { background: #3b7dd855 }
.key span { display: inline-block; margin-right: 16px; font-size: 13px }
.key i { display: inline-block; width: 14px; height: 4px; margin: 0 6px 3px 0; background: currentColor }
svg { display: block; width: 100% } text { fill: var(--dim); font-size: 11px }
line, polyline { fill: none; stroke: currentColor; stroke-width: 1.5 } circle { fill: currentColor }
.rule { color: var(--line) } .bars { fill: var(--dim); opacity: .5 }
.c0 { color: #3b7dd8 } .c1 { color: #e08a00 } .c2 { color: #d1495b } .c3 { color: #2a9d6f }
.c4 { color: #9163cb } .c5 { color: #22b1c9 } .c6 { color: #9c6b4a } .c7 { color: #df74b8 }
details { padding: 5px 0; border-bottom: 1px solid var(--line) } summary { cursor: pointer }
summary small { margin-left: 12px; color: var(--dim) }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(260px, 1fr)); gap: 10px; margin: 8px 0 }
figure { display: grid; align-content: space-between; margin: 0; padding: 8px 12px; border-radius: 8px;
  background: var(--card); font-size: 12px }
</style></head><body><main>
)");
    }

    void summary(const arguments& given, const weft::error_metrics& m, const std::vector<std::string>& failures) {
        std::map<std::string_view, std::size_t> dtypes;
        for (const auto& parameter : model_.info().parameters)
            if (parameter.shape.size() == 2) ++dtypes[parameter.dtype];
        out_("<h1>weft compare</h1><dl><dt>Model<dd>", given.model, "<dt>Matrices<dd>");
        for (const auto& [dtype, count] : dtypes) out_(count, " in ", dtype, ", ");
        out_(decimal(static_cast<double>(model_.info().weight_bytes) / 1e6), " MB<dt>Reference<dd>", given.against);
        if (!given.reference_weights.empty()) out_(" in ", given.reference_weights);
        out_("<dt>Compared<dd>the logits of ", m.rows, " tokens");
        if (!given.text_file.empty()) out_(" of ", given.text_file);
        out_("</dl>\n");
        for (const std::string& failure : failures) out_("<p class=failure>Failed: ", failure, "</p>\n");
        out_("<div class=cards><div><b>", rounded(m.kl), "</b>mean KL, in nats</div><div><b>",
             percent(m.top1_agreement), "</b>same likeliest token</div>");
        if (m.perplexity && m.reference_perplexity)
            out_("<div><b>", *m.perplexity, "</b>perplexity, from ", *m.reference_perplexity, "</div>");
        out_("<div><b>", rounded(std::sqrt(m.mse)), "</b>RMS logit error</div><div><b>", rounded(m.max_error),
             "</b>largest logit error</div></div>\n<nav><a href=#layers>Error by layer</a><a href=#tokens>Worst "
             "tokens</a><a href=#activations>Activations</a></nav>\n");
    }

    /// Absent where either model lacks the matrix.
    [[nodiscard]] std::optional<double> error_at(std::size_t layer, const std::string& kind) const {
        const auto found = layers_.at(layer).find(kind);
        return found != layers_.at(layer).end() ? found->second->relative_error() : std::nullopt;
    }

    void errors() {
        out_("<h2 id=layers>Error by layer</h2>");
        double most = 0;
        bool any = false;
        for (const auto& [layer, matrices] : layers_) {
            for (const auto& [kind, matrix] : matrices) {
                const auto error = matrix->relative_error();
                any = any || error.has_value();
                if (error && std::isfinite(*error)) most = std::max(most, *error);
            }
        }
        if (!any) return out_("<p>This needs a reference that is a model with the same layers.</p>\n");
        out_(
            "<p>How far each matrix's output is from the reference's, in percent of its norm. It includes what "
            "earlier layers passed on, so look for a step up.");
        for (const matrix_details* matrix : outside_)
            if (const auto error = matrix->relative_error())
                out_(" At the head, ", matrix->name, ", it is ", percent(*error), ".");
        out_("</p>\n");
        if (most > 0) error_chart(most);
        out_("<div class=wide><table class=heat><tr><th>layer");
        for (const auto& layer : layers_) out_("<th scope=col>", layer.first);
        for (const std::string& kind : kinds_) {
            out_("\n<tr><th scope=row>", kind);
            for (const auto& layer : layers_) {
                const auto error = error_at(layer.first, kind);
                const double heat = !error || *error == 0 ? 0 : std::isfinite(*error) ? *error / most : 1;
                out_("<td style='background:rgba(224,110,30,", 0.7 * heat, ")'>",
                     error ? rounded(100 * *error, 2) : "");
            }
        }
        out_("</table></div>\n");
    }

    void error_chart(double most) {
        constexpr double left = 56, right = 1160, top = 10, bottom = 250;
        constexpr std::size_t colours = 8;
        double tick = std::pow(10, std::floor(std::log10(most / 2)));
        tick *= most > 12 * tick ? 5 : most > 6 * tick ? 2 : 1;
        const double ticks = std::ceil(most / tick);
        const auto last_layer = static_cast<double>(std::max<std::size_t>(1, layers_.rbegin()->first));
        const auto x = [&](std::size_t layer) {
            return std::lerp(left, right, static_cast<double>(layer) / last_layer);
        };
        const auto y = [&](double error) { return std::lerp(bottom, top, error / (ticks * tick)); };

        out_("<svg viewBox='0 0 1180 274' role=img aria-label='The table below, as lines'>");
        for (int i = 0; i <= ticks; ++i)
            out_("<line class=rule x1=", left, " x2=", right, " y1=", y(i * tick), " y2=", y(i * tick),
                 " /><text x=", left - 10, " y=", y(i * tick) + 4, " text-anchor=end>", percent(i * tick), "</text>");
        for (const auto& layer : layers_)
            if (layer.first % (layers_.size() / 48 + 1) == 0)
                out_("<text x=", x(layer.first), " y=268 text-anchor=middle>", layer.first, "</text>");
        // Where there are more kinds than colours, RWKV's low-rank matrices are left to the table.
        std::vector<std::string> drawn = kinds_;
        if (drawn.size() > colours)
            std::erase_if(drawn, [&](const std::string& kind) {
                const auto& last = layers_.rbegin()->second;
                return !last.contains(kind) || !last.at(kind)->name.ends_with(".weight");
            });
        drawn.resize(std::min(drawn.size(), colours));
        for (std::size_t k = 0; k < drawn.size(); ++k) {
            std::string points;
            out_("\n<g class=c", k, ">");
            for (const auto& layer : layers_) {
                const auto error = error_at(layer.first, drawn[k]);
                if (!error || !std::isfinite(*error)) continue;
                points += message(rounded(x(layer.first), 4), ',', rounded(y(*error), 4), ' ');
                out_("<circle r=2.5 cx=", x(layer.first), " cy=", y(*error), "><title>",
                     layer.second.at(drawn[k])->name, ": ", percent(*error), "</title></circle>");
            }
            out_("<polyline points='", points, "'/></g>");
        }
        out_("</svg><p class=key>");
        for (std::size_t k = 0; k < drawn.size(); ++k) out_("<span><i class=c", k, "></i>", drawn[k], "</span>");
        out_("</p>\n");
    }

    /// Ids stand in for text that the model has no tokenizer for.
    [[nodiscard]] std::string text_of(std::span<const weft::token> ids) const {
        const auto known = [&](weft::token id) { return static_cast<std::size_t>(id) < model_.tokenizer().size(); };
        if (model_.has_tokenizer() && std::ranges::all_of(ids, known))
            return model_.tokenizer().decode(ids, {.show_control = true, .continuation = true});
        std::string text;
        for (const weft::token id : ids) text += message('[', id, ']');
        return text;
    }

    void tokens() {
        out_("<h2 id=tokens>Worst tokens</h2>");
        if (details_.worst.empty()) return out_("<p>The two agree on every token's probabilities.</p>\n");
        out_(
            "<p>Where the two predictions differ most. The token that really came next is <code class='token next'>"
            "blue</code>.</p><div class=wide><table class=tokens><tr><th>KL<th>Row<th>Text<th>Reference<th>Model");
        for (const token_details& row : details_.worst) {
            out_("\n<tr><td><b>", rounded(row.kl), "</b><td>", row.row, "<td><code>", text_of(row.context), "</code>");
            if (row.next) out_("<code class='token next'>", text_of({&*row.next, 1}), "</code>");
            for (const auto* guesses : {&row.reference, &row.actual}) {
                out_("<td>");
                for (const auto& [id, probability] : *guesses)
                    out_("<div><small>", decimal(100 * probability), "%</small><code class='token",
                         std::string_view(id == row.next ? " next" : ""), "'>", text_of({&id, 1}), "</code></div>");
            }
        }
        out_("</table></div>\n");
    }

    void histograms() {
        out_(
            "<h2 id=activations>Activations</h2><p>The magnitudes of each matrix's inputs in the model, counted on a "
            "log scale. The lines are where an observer would clip them for one int8 scale; the further left, the "
            "more a few outliers stand apart. weft's own int8 kernels clip nothing: they scale every 32 inputs.</p>\n");
        for (const auto& [layer, matrices] : layers_) {
            std::vector<const matrix_details*> in_order;
            for (const std::string& kind : kinds_)
                if (matrices.contains(kind)) in_order.push_back(matrices.at(kind));
            histogram_row(message("Layer ", layer), in_order);
        }
        if (!outside_.empty()) histogram_row("Head", outside_);
    }

    void histogram_row(const std::string& title, const std::vector<const matrix_details*>& matrices) {
        float largest = 0;
        for (const matrix_details* matrix : matrices)
            largest = std::max(largest, matrix->inputs.edge(matrix->inputs.counts().size()));
        out_("<details open><summary>", title, "<small>up to ", rounded(largest),
             "</small></summary><div class=plots>");
        for (const matrix_details* matrix : matrices) {
            if (!matrix->shares_input_with.empty()) continue;
            std::string names = split_name(matrix->name).second;
            for (const matrix_details* other : matrices)
                if (const std::string kind = split_name(other->name).second; other->shares_input_with == matrix->name)
                    names += ", " + kind.substr(kind.rfind('.') + 1);
            out_("\n<figure><figcaption>", names, "</figcaption>");
            if (!matrix->finite_inputs) out_("<p class=failure>It met a NaN or an infinity.</p>");
            if (matrix->inputs.bin_width() > 0) histogram(matrix->inputs);
            out_("</figure>");
        }
        out_("</div></details>\n");
    }

    void histogram(const weft::histogram& h) {
        constexpr std::size_t bars = 64, bar_width = 4;
        constexpr double width = bars * bar_width, height = 64;
        const std::size_t bins = h.counts().size();
        std::array<double, bars> counts{};
        for (std::size_t j = 0; j < bins; ++j) counts[j * bars / bins] += static_cast<double>(h.counts()[j]);
        const double tallest = std::log1p(*std::ranges::max_element(counts));
        out_("<svg viewBox='0 0 256 80' role=img aria-label=histogram><path class=bars d='M0 64");
        for (const double count : counts)
            out_("V", rounded(height * (1 - std::log1p(count) / tallest)), "h", bar_width);
        out_("V64z'/><text y=77>0</text><text x=256 y=77 text-anchor=end>", rounded(h.edge(bins)), "</text>");
        using clip = std::pair<std::string_view, float>;
        const std::array clips{clip{"99.99%", weft::percentile_threshold(h)}, clip{"MSE", weft::mse_threshold(h)},
                               clip{"entropy", weft::entropy_threshold(h)}};
        for (std::size_t i = 0; i < clips.size(); ++i) {
            const double x = std::clamp(width * clips[i].second / h.edge(bins), 1.0, width - 1);
            out_("<line class=c", i, " x1=", x, " x2=", x, " y1=", 8 * i, " y2=64 />");
        }
        out_("</svg><div>");
        for (std::size_t i = 0; i < clips.size(); ++i)
            out_("<b class=c", i, ">", clips[i].first, "</b>&nbsp;", rounded(clips[i].second), " ");
        out_("</div>");
    }

    const weft::any_model& model_;
    const comparison_details& details_;
    std::map<std::size_t, std::map<std::string, const matrix_details*>> layers_;
    std::vector<std::string> kinds_;              // in the order in which they run
    std::vector<const matrix_details*> outside_;  // of any layer
    html out_;
};

}  // namespace cli
