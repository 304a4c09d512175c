// An expression that keeps the scratch that it reads, so that a layer can return its last product unevaluated.
#pragma once

#include <weft/expr/node.hpp>

#include <type_traits>

namespace weft {

namespace detail {

template <class Scratch, class Node>
class scratch_expression : public lazy_expression {
public:
    using is_expression = void;
    using value_type = typename Node::value_type;
    using memory = typename Node::memory;
    static constexpr auto extents = Node::extents;

    template <class Executor, class Make>
    scratch_expression(Executor& exec, std::size_t rows, std::size_t columns, const Make& make)
        : scratch_(exec.template scratch<f32, dyn, dyn>(rows, columns)), node_(hold(make(scratch_.as_view()))) {}

    [[nodiscard]] const auto& shape() const { return node_.shape(); }
    [[nodiscard]] Node as_leaf() const& { return node_; }
    [[nodiscard]] Node as_leaf() const&& {
        static_assert(std::is_void_v<Node>, "weft: this layer's result owns scratch memory, so give it a name first");
        return node_;
    }

private:
    Scratch scratch_;
    Node node_;
};

}  // namespace detail

namespace nn {

/// Lends `make` an uninitialised [rows, columns], and gives the expression that it returns, which may read that. The
/// result holds the scratch to the end of its scope. It must have a name before it is used.
template <executor Executor, class Make>
auto with_scratch(Executor& exec, std::size_t rows, std::size_t columns, const Make& make) {
    using scratch = decltype(exec.template scratch<f32, dyn, dyn>(rows, columns));
    using made = decltype(make(std::declval<scratch&>().as_view()));
    return detail::scratch_expression<scratch, detail::held<made>>(exec, rows, columns, make);
}

}  // namespace nn

}  // namespace weft
