// The types that a block takes from its spec, and how it lists its parameters.
#pragma once

#include <weft/core/limits.hpp>
#include <weft/expr/node.hpp>
#include <weft/parallel/communicator.hpp>
#include <weft/tensor/weights.hpp>

#include <optional>
#include <string>
#include <string_view>

namespace weft {

/// What every spec has. Derive from it, and hide the members that you want to fix at compile time.
struct model_spec {
    using memory = host_memory;
    using weight = any_dtype;
    using ranks = any_ranks;  ///< single_rank leaves no trace of other ranks in the program
};

/// Activations, [tokens, Width].
template <class Spec, std::size_t Width>
using rows_of = basic_view<f32, typename Spec::memory, dyn, Width>;

template <class Spec, std::size_t Size>
using vector_of = basic_tensor<f32, typename Spec::memory, Size>;

template <class Spec, std::size_t Outputs, std::size_t Inputs>
using weights_of = basic_weights<typename Spec::weight, typename Spec::memory, Outputs, Inputs>;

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

/// Wraps a visitor so that it skips absent optional parameters, and sees each name after a prefix.
template <class Visitor>
auto with_prefix(std::string prefix, Visitor& visitor) {
    return [prefix = std::move(prefix), &visitor](std::string_view name, auto& member, placement axis) {
        if constexpr (requires { member.has_value(); }) {
            if (member) visitor(std::string_view(detail::message(prefix, name)), *member, axis);
        } else {
            visitor(std::string_view(detail::message(prefix, name)), member, axis);
        }
    };
}

/// Visits the parameters of a block or model that is const.
template <class Module, class Visitor>
void visit_parameters(const Module& module, Visitor&& visitor) {
    // Safe, since visit() only hands out its members, and they become const again here.
    const_cast<Module&>(module).visit(
        [&](std::string_view name, const auto& member, placement axis) { visitor(name, member, axis); });
}

namespace detail {

/// A spec's extent as a default for its config, where 0 means unset.
constexpr std::size_t fixed_or_zero(std::size_t extent) { return extent == dyn ? 0 : extent; }

/// Throws unless a config's setting is in range, and is what the spec fixes it at.
inline void check_setting(std::string_view name, std::size_t value, std::size_t most, std::size_t fixed = dyn) {
    if (value < 1 || value > most) fail<value_error>(name, " is ", value, ", but it must be from 1 to ", most);
    if (!may_equal(value, fixed)) fail<shape_error>(name, " is ", value, ", but the spec fixes it at ", fixed);
}

}  // namespace detail
}  // namespace weft
