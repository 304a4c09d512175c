// How a layer, a block or a model lists its parameters.
#pragma once

#include <weft/nn/tensor_name.hpp>
#include <weft/parallel/share.hpp>

#include <string>
#include <string_view>

namespace weft {

/// How a parameter is shared out among ranks.
enum class split {
    none,        ///< every rank has all of it
    outputs,     ///< along its first axis
    inputs,      ///< along its last axis
    first_rank,  ///< the other ranks have zeros: a bias that is added before an all-reduce
};

/// Which part of a parameter a member is. `visit(f)` calls f(name, member, placement) for each parameter, where the
/// member is an f32 tensor or weights, and already has its shape. A bare `split` stands for all of a parameter.
struct placement {
    split axis = split::none;
    share part{};  ///< along that axis, unless its `whole` is 0. If it is silent, the member holds zeros.

    constexpr placement(split how = split::none, const share& which = {}) : axis(how), part(which) {}
    constexpr operator split() const { return axis; }
};

/// These rows of a matrix, or entries of a vector.
constexpr placement by_outputs(const share& part) { return {split::outputs, {part.first, part.count, part.whole}}; }
/// These columns of a matrix, whose products are then summed over the ranks.
constexpr placement by_inputs(const share& part) { return {split::inputs, part}; }
/// The bias of such a matrix.
constexpr placement on_first_rank(const rank_place& place) { return {split::first_rank, {.silent = place.rank > 0}}; }

namespace detail {

/// A visitor that is given whole tensor_names, where others get only their text.
template <class Visitor>
concept takes_tensor_names = requires {
    typename Visitor::takes_tensor_names;
};

/// What `with_prefix` gives.
template <class Visitor>
struct parameter_lister {
    using takes_tensor_names = void;

    nn::tensor_name prefix;
    Visitor& visitor;

    template <class Member>
    void operator()(const nn::tensor_name& name, Member& member, const placement& where = {}) const {
        if constexpr (requires { member.has_value(); })
            list_if_present(name, member, where);
        else if constexpr (!requires { typename Member::value_type; })
            member.visit(parameter_lister{prefixed(prefix, as_prefix(name)), visitor});
        else if constexpr (detail::takes_tensor_names<Visitor>)
            visitor(prefixed(prefix, name), member, where);
        else
            visitor(std::string_view(prefix.text + name.text), member, where);
    }

private:
    void list_if_present(const nn::tensor_name& name, auto& member, const placement& where) const {
        if (member) (*this)(name, *member, where);
    }
};

/// Has a function see each parameter's whole tensor_name.
template <class Function>
struct name_visitor {
    using takes_tensor_names = void;

    Function function;

    void operator()(const nn::tensor_name& name, auto& member, const placement& where) const {
        function(name, member, where);
    }
};
template <class Function>
name_visitor(Function) -> name_visitor<Function>;

/// Calls f(tensor_name, member, placement) for each parameter.
template <class Module, class Function>
void visit_names(const Module& module, const Function& f) {
    const name_visitor<const Function&> visitor{f};
    // Safe, since visit() only hands out its members, and `f` takes them as const.
    const_cast<Module&>(module).visit(parameter_lister<decltype(visitor)>{"", visitor});
}

}  // namespace detail

/// Wraps a visitor so that it sees each name after a prefix. The result is called as f(name, member, placement). It
/// skips an absent optional, and goes into a member that is a layer, which needs no placement.
template <class Visitor>
auto with_prefix(const nn::tensor_name& prefix, Visitor& visitor) {
    if constexpr (requires { visitor.prefix.forms; })  // so that nesting makes no new types
        return std::remove_const_t<Visitor>{detail::prefixed(visitor.prefix, prefix), visitor.visitor};
    else
        return detail::parameter_lister<Visitor>{prefix, visitor};
}

/// Visits the parameters of a block or model that is const.
template <class Module, class Visitor>
void visit_parameters(const Module& module, Visitor&& visitor) {
    detail::visit_names(module, [&](const nn::tensor_name& name, const auto& member, placement where) {
        visitor(std::string_view(name.text), member, where);
    });
}

}  // namespace weft
