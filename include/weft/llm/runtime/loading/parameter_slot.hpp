// The members that a block or model lists in its `visit`, with their types erased, for the loader to fill.
#pragma once

#include <weft/llm/checkpoint/tensors/dtype_table.hpp>
#include <weft/nn/spec.hpp>

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace weft::detail::inline WEFT_ISA {

/// Where a member lies in its whole parameter, seen as a matrix whose columns are the last axis.
struct parameter_window {
    std::size_t first_row = 0, first_column = 0;
    bool silent = false;  // the member holds zeros instead
};

/// Makes weights outside the host's memory: (dtype, rows, columns, order, fill, threads).
using matrix_packer = std::function<weight_storage(
    std::string_view, std::size_t, std::size_t, std::shared_ptr<const column_order>, const row_filler&, std::size_t)>;

/// The packer of a memory space whose back end has `pack_rows`.
template <class Memory, class... Ts>
matrix_packer packer_of(dtype_list<Ts...> /*dtypes*/) {
    return [](std::string_view name, const auto&... rest) {
        weight_storage made;
        static_cast<void>(
            ((name == dtype_name<Ts> && (made = backend<Memory>::template pack_rows<Ts>(rest...), true)) || ...));
        return made;
    };
}

/// A member that `visit` listed, with its type erased. It is either floats or a matrix.
struct parameter_slot {
    std::string name;
    std::vector<std::size_t> shape;
    std::function<void(std::span<const float>)> set_floats{};
    std::function<void(weight_storage)> set_matrix{};
    dtype_table allowed{};                   // for a matrix: the spec's dtype, or all that are compiled in
    bool fixed = false;                      // by the spec
    std::vector<std::size_t> whole = shape;  // the parameter's shape, of which the member may be one rank's share
    parameter_window window{};
    matrix_packer pack{};   // unless the matrix is for the CPU
    double share_read = 1;  // as tensor_name's

    void place(const placement& where) {
        const share& part = where.part;
        window.silent = part.silent;
        if (part.whole == 0 || shape.empty() || (where.axis != split::outputs && where.axis != split::inputs)) return;
        const std::size_t axis = where.axis == split::outputs ? 0 : shape.size() - 1;
        if (shape[axis] != part.count || part.first > part.whole || part.count > part.whole - part.first)
            fail<shape_error>(name, " is ", shape, ", but visit() places it as ", part.count, " of ", part.whole,
                              " from ", part.first, " on axis ", axis);
        whole[axis] = part.whole;
        if (axis + 1 == shape.size())
            window.first_column = part.first;
        else
            window.first_row = part.first * element_count(std::span(shape).subspan(1, shape.size() - 2));
    }
};

template <class Dtypes, class Member>
parameter_slot make_slot(std::string_view name, Member& member, Dtypes dtypes) {
    using memory = typename Member::memory;
    using T = typename Member::value_type;
    const auto extents = member.shape();
    parameter_slot slot{std::string(name), {extents.begin(), extents.end()}};
    if constexpr (is_weights<Member>) {
        slot.set_matrix = [&member](weight_storage storage) { member = Member(std::move(storage)); };
        const auto allow = [&](auto allowed) {
            slot.allowed = dtype_table_of<std::same_as<memory, host_memory>>(allowed);
            if constexpr (!std::derived_from<memory, host_memory>) slot.pack = packer_of<memory>(allowed);
        };
        if constexpr (dtype<T>)
            allow(dtype_list<T>{});
        else
            allow(dtypes);
        slot.fixed = dtype<T>;
    } else {
        static_assert(std::same_as<T, f32>, "weft::load: a parameter must be weights or an f32 tensor");
        slot.set_floats = [&member](std::span<const float> values) {
            memory::upload(member.data(), values.data(), member.bytes());
        };
    }
    return slot;
}

/// `dtypes` is a dtype_list or a dtype_table. `pack`, if set, makes every matrix.
template <class Module, class Dtypes>
std::vector<parameter_slot> slots_of(Module& target, Dtypes dtypes, const matrix_packer& pack) {
    std::vector<parameter_slot> slots;
    const name_visitor collect{[&](const nn::tensor_name& name, auto& member, const placement& where) {
        slots.push_back(make_slot(name.text, member, dtypes));
        slots.back().place(where);
        slots.back().share_read = name.share_read;
        if (pack) slots.back().pack = pack;
    }};
    target.visit(with_prefix("", collect));
    return slots;
}

}  // namespace weft::detail::inline WEFT_ISA
