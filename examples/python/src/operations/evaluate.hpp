// What the kernels are written with: views of their operands, and an expression's value as an array.
#pragma once

#include "../workers.hpp"
#include "operations.hpp"

#include <weft/weft.hpp>

#include <vector>

namespace py::operations {

using weft::bf16;
using weft::f16;
using weft::f32;
using weft::i32;
using weft::i8;

template <class T>
consteval element element_for() {
    constexpr std::array matches{std::same_as<T, f32>, std::same_as<T, f16>, std::same_as<T, bf16>,
                                 std::same_as<T, i8>,  std::same_as<T, i32>, std::same_as<T, bool>};
    static_assert(std::ranges::count(matches, true) == 1, "a Tensor cannot hold this dtype");
    return static_cast<element>(std::ranges::find(matches, true) - matches.begin());
}

template <class Item>
const Item& item_at(std::span<const Item> items, std::size_t index) {
    if (index >= items.size()) fail<type_error>("the operation needs more arguments");
    return items[index];
}

inline std::int64_t integer(const arguments& given, std::size_t index) { return item_at(given.integers, index); }
inline double real(const arguments& given, std::size_t index) { return item_at(given.reals, index); }

inline std::size_t extent(const arguments& given, std::size_t index) {
    const std::int64_t size = integer(given, index);
    if (size < 0) fail<weft::shape_error>("an extent cannot be negative, but one is ", size);
    return static_cast<std::size_t>(size);
}

template <class T, std::size_t Rank = max_rank>
[[gnu::noinline]] dynamic_view<const T, Rank> operand(const arguments& given, std::size_t index) {
    const array& x = item_at(given.operands, index);
    if (x.rank() > Rank) fail<weft::shape_error>("an operand is ", x.shape, ", but it may have only ", Rank, " axes");
    if (x.type != element_for<T>()) fail<type_error>("an operand must be ", weft::dtype_name<T>);
    return view_of<const T, Rank>(x);
}

template <class X>
array evaluate(const arguments& given, const X& x) {
    using T = typename X::value_type;
    array out = array::unfilled(element_for<T>(), extents(x.shape()));
    view_of<T, X::extents.size()>(out).on(given.on.cpu()) = x;
    return out;
}

/// Collects the kernels of operations.
class kernel_table {
public:
    /// A kernel for each of Ts, which evaluates Make()(T(), arguments).
    template <class... Ts, class Make>
    void add(std::string_view name, Make /*make*/, reading reads = reading::values, bool keeps_dtype = false) {
        (add({name, element_for<Ts>(), run<Ts, Make>, reads, keeps_dtype}), ...);
    }

    [[gnu::noinline]] void add(const kernel& one) { kernels_.push_back(one); }

    /// They are never destroyed, since a daemon thread may look one up as the process ends.
    std::span<const kernel> finish() { return *new std::vector<kernel>(std::move(kernels_)); }

private:
    template <class T, class Make>
    static array run(const arguments& given) {
        return evaluate(given, Make()(T(), given));
    }

    std::vector<kernel> kernels_;
};

}  // namespace py::operations
