// What an executor shows to the observers that are attached to it.
#pragma once

#include <weft/expr/image.hpp>
#include <weft/tensor/weights.hpp>

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

/// One evaluation of a `linear`, with its leading axes flattened, or one expert's part of a `routed_linear`, with the
/// rows that chose it. The views last until the observer returns.
struct linear_call {
    std::string_view name;                ///< of its weights, as `visit` gives it
    view<const f32, dyn, dyn> input;      ///< [rows, inputs], before any rounding to int8
    view<const f32, dyn, dyn> output;     ///< [rows, outputs], with the bias and before what follows it
    bool same_input = false;              ///< it shares one evaluation of its input with the call just before it
    std::span<const std::size_t> rows{};  ///< for an expert, the rows that chose it, in order; otherwise empty
};

/// One evaluation of an f32 `conv2d`. The views last until the observer returns.
struct conv2d_call {
    std::string_view name;  ///< of its weights, as `visit` gives it
    view<const f32, dyn, dyn, dyn, dyn> input, output;
    image_layout layout;
};

/// For `cpu_executor::observe`. Any may be empty. They are called one at a time, on the thread that evaluates, and
/// may use the executor but not attach or detach observers. What they throw reaches that thread's caller.
struct observer_hooks {
    std::function<void(const linear_call& call)> linear{};
    /// What is appended to any KV cache, before it is rounded: [rows, kv heads, head size], with the keys rotated.
    std::function<void(std::size_t layer, view<const f32, dyn, dyn, dyn> keys, view<const f32, dyn, dyn, dyn> values)>
        cache{};
    std::function<void(const conv2d_call& call)> conv2d{};
};

namespace detail {

/// A product is known by the address of its matrix.
struct named_matrix {
    std::string name;
    const void* address;
    weight_storage weights{};  // keeps the address from being used again; empty for a plain tensor
};

/// The matrices that a block or model lists in its `visit`.
template <class Module>
std::vector<named_matrix> matrices_of(const Module& module) {
    if constexpr (requires { internals_of(module); }) {  // an any_model
        return internals_of(module).matrices();
    } else {
        std::vector<named_matrix> found;
        const auto add = [&]<class Member>(std::string_view name, const Member& member) {
            if constexpr (is_weights<Member>)
                found.push_back({std::string(name), member.storage().data.get(), member.storage()});
            else if constexpr (Member::extents.size() == 2 || Member::extents.size() == 4)
                found.push_back({std::string(name), member.data()});
        };
        // Safe, since visit() only hands out its members, and they become const again here.
        const_cast<Module&>(module).visit([&](std::string_view name, const auto& member, auto /*axis*/) {
            if constexpr (!requires { member.has_value(); })
                add(name, member);
            else if (member)
                add(name, *member);
        });
        return found;
    }
}

struct attached_observer {
    observer_hooks hooks;
    std::vector<named_matrix> matrices;

    /// The first of those at this address, if products are wanted.
    [[nodiscard]] const named_matrix* find(const void* address) const {
        return hooks.linear ? listed(address) : nullptr;
    }
    /// The same for convolutions.
    [[nodiscard]] const named_matrix* find_conv(const void* address) const {
        return hooks.conv2d ? listed(address) : nullptr;
    }

    [[nodiscard]] const named_matrix* listed(const void* address) const {
        if (address == nullptr) return nullptr;
        for (const named_matrix& matrix : matrices)
            if (matrix.address == address) return &matrix;
        return nullptr;
    }
};

/// A product that is about to be computed, in a pass whose rows are the same tokens twice.
struct stand_in_request {
    const void* address;              // of its matrix
    view<const f32, dyn, dyn> input;  // [rows, inputs]
    bool same_input;                  // as the request before it
    bool is_expert = false;           // then `input` has only the tokens that chose it, twice, and there may be none
};

/// Lets calibration run a model and its quantised copy in one pass, in which each matrix is quantised as it is reached.
/// It may give other weights, with the same column_order, for the second half of the rows. Activations must be f32. If
/// it throws, it is detached.
using stand_in_hook = std::function<weight_storage(const stand_in_request& product)>;

}  // namespace detail
}  // namespace weft
