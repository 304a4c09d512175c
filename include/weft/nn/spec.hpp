// The types that a block takes from its spec.
#pragma once

#include <weft/core/limits.hpp>
#include <weft/expr/node.hpp>
#include <weft/nn/parameters.hpp>
#include <weft/parallel/communicator.hpp>
#include <weft/tensor/weights.hpp>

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

/// The width of a model's rows: the spec's `dim`, or dyn if it has none.
template <class Spec>
inline constexpr std::size_t width_of = dyn;
template <class Spec>
requires requires { Spec::dim; }
inline constexpr std::size_t width_of<Spec> = Spec::dim;

namespace detail {

/// The memory of a model that is made only to list its parameters, and so holds nothing.
struct no_memory {
    static constexpr std::size_t alignment = 1;

    static void* allocate(std::size_t /*bytes*/) { return nullptr; }
    static void deallocate(void* /*start*/, std::size_t /*bytes*/) noexcept {}
    static void copy(void* /*to*/, const void* /*from*/, std::size_t /*bytes*/) {}
    static void upload(void* /*to*/, const void* /*from*/, std::size_t /*bytes*/) {}
    static void download(void* /*to*/, const void* /*from*/, std::size_t /*bytes*/) {}
};

/// A spec's extent as a default for its config, where 0 means unset.
constexpr std::size_t fixed_or_zero(std::size_t extent) { return extent == dyn ? 0 : extent; }

/// Throws unless a config's setting is in range, and is what the spec fixes it at.
inline void check_setting(std::string_view name, std::size_t value, std::size_t most, std::size_t fixed = dyn) {
    if (value < 1 || value > most) fail<value_error>(name, " is ", value, ", but it must be from 1 to ", most);
    if (!may_equal(value, fixed)) fail<shape_error>(name, " is ", value, ", but the spec fixes it at ", fixed);
}

}  // namespace detail
}  // namespace weft
