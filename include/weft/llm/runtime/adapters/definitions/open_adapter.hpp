// Defines `open_adapter`: binds each of an adapter's changes to this rank's share of its matrix.
#pragma once

#include <weft/cpu/adapters/kernels.hpp>
#include <weft/io/files/input_set.hpp>
#include <weft/llm/checkpoint/adapters/adapter_plan.hpp>
#include <weft/llm/runtime/adapters/open_adapter.hpp>

#include <algorithm>
#include <atomic>
#include <map>
#include <memory>
#include <vector>

namespace weft {
namespace detail::inline WEFT_ISA {

class adapter_binder {
public:
    adapter_binder(const model_description& model, const model_info& info)
        : base_{info.path.empty() ? "the model" : info.path,
                {},
                model.names,
                info.architecture,
                model.frame,
                model.store} {
        for (const listed_member& one : model.members) {
            std::vector<std::size_t> whole = one.shape;
            if (is_split(one, split::outputs)) whole.front() = one.part.whole;
            if (is_split(one, split::inputs)) whole.back() = one.part.whole;
            base_.parameters.push_back({{one.name, one.forms}, whole, one.matrix != nullptr});
            members_.push_back(&one);
            if (one.matrix != nullptr) ++names_at_[one.matrix->data.get()];
        }
        if (!model.names.empty()) base_.list_tied_head();
        if (base_.parameters.size() > members_.size()) members_.push_back(members_[base_.index_of(base_.embedding())]);
    }

    /// Sets the terms and the digest.
    void bind(const std::filesystem::path& path, adapter_weights& to) const {
        const adapter_plan plan(path, base_);
        for (const auto& [parameter, copy] : plan.copies) check_copy(*members_[parameter], copy);
        to.digest = plan.read([&](const matrix_delta& delta, const stored_tensor& tensor) {
            check_use(delta, tensor);
            const listed_member& member = *members_[delta.parameter];
            if (!member.part.silent) to.terms.push_back(term_of(member, delta));
            to.most_rank = std::max(to.most_rank, delta.rank);
        });
        std::sort(to.terms.begin(), to.terms.end(),
                  [](const low_rank_term& a, const low_rank_term& b) { return a.precedes(b.matrix.get(), b.use); });
    }

private:
    static bool is_split(const listed_member& member, split axis) {
        return member.axis == axis && member.part.whole > 0 && !member.shape.empty();
    }
    static std::size_t first_along(const listed_member& member, split axis) {
        return is_split(member, axis) ? member.part.first : 0;
    }

    static void check_copy(const listed_member& member, const stored_tensor& copy) {
        if (member.matrix == nullptr || !member.matrix->data || member.shape[1] != copy.shape[1])
            fail<unsupported_error>(copy.path(), ": ", tensor_field(copy.name), " cannot be compared with the model's");
        const weight_storage& whole = *member.matrix;
        weight_storage held = whole;
        std::vector<float> stored(whole.stored_columns());
        check_base_copy(copy, first_along(member, split::outputs), whole.rows, whole.format->name,
                        [&](std::size_t row, std::span<float> values) {
                            if (whole.deferred && row % panel_rows == 0)
                                held = packed_rows(whole, row, std::min(panel_rows, whole.rows - row));
                            decode_row(held, whole.deferred ? row % panel_rows : row, values.data(), stored.data());
                        });
    }

    /// Refuses a change that no pass would apply, or that would reach another parameter too.
    void check_use(const matrix_delta& delta, const stored_tensor& tensor) const {
        const listed_member& member = *members_[delta.parameter];
        const std::string& name = base_.parameters[delta.parameter].name.text;
        const auto refuse = [&](std::string_view why) {
            fail<unsupported_error>(tensor.path(), ": ", tensor_field(tensor.name), " changes ", name, ", which ", why);
        };
        if (member.matrix == nullptr) refuse("the model holds as a plain tensor, and not as weights");
        if (!member.matrix->data) refuse("has no values yet");
        if (names_at_.at(member.matrix->data.get()) > 1) refuse("shares its weights with another parameter");
        if (base_.names.empty()) return;
        const bool is_table = name == base_.embedding() || member.share_read == 0;
        if (is_table && delta.use == matrix_use::product) refuse("no token is multiplied by");
        if (!is_table && delta.use == matrix_use::lookup) refuse("is no table of embeddings");
    }

    static low_rank_term term_of(const listed_member& member, const matrix_delta& delta) {
        const weight_storage& matrix = *member.matrix;
        const std::size_t all_columns = delta.down.size() / delta.rank;
        std::vector<float> down;
        down.reserve(delta.rank * matrix.columns);
        for (std::size_t k = 0; k < delta.rank; ++k) {
            const float* row = &delta.down[k * all_columns + first_along(member, split::inputs)];
            down.insert(down.end(), row, row + matrix.columns);
        }
        const auto up =
            std::span(delta.up).subspan(first_along(member, split::outputs) * delta.rank, matrix.rows * delta.rank);
        return {matrix.data,
                delta.use,
                matrix.rows,
                matrix.columns,
                delta.rank,
                delta.scale,
                laid_out_factor(up, delta.rank, delta.use),
                laid_out_factor(down, matrix.columns, delta.use)};
    }

    adapter_base base_;
    std::vector<const listed_member*> members_;    // for each of its parameters
    std::map<const void*, std::size_t> names_at_;  // how many parameters each matrix is
};

WEFT_API std::shared_ptr<adapter_weights> read_adapter(const model_description& model, const model_info& info,
                                                       const std::filesystem::path& path) {
    static std::atomic<std::uint64_t> opened = 0;
    const input_set inputs;
    auto made = std::make_shared<adapter_weights>();
    adapter_binder(model, info).bind(path, *made);
    inputs.check_unchanged();
    made->number = ++opened;
    made->path = path.string();
    made->anchor = anchor_of(model);
    made->backend = &host_adapter_kernels<>();
    return made;
}

}  // namespace detail::inline WEFT_ISA

inline namespace WEFT_ISA {

WEFT_API adapter open_adapter(const any_model& model, const std::filesystem::path& path,
                              const adapter_options& options) {
    std::shared_ptr<detail::adapter_weights> weights = internals_of(model).open_own_adapter(path.string());
    if (weights == nullptr) weights = detail::read_adapter(internals_of(model).adaptable(), model.info(), path);
    return adapter({{std::move(weights), options.scale}});
}

}  // namespace WEFT_ISA
}  // namespace weft
