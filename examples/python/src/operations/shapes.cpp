// Operations that move elements, or add them at indices. Any rank is seen as the greatest, so axes count from the last.
#include "evaluate.hpp"

namespace py::operations {
namespace {

/// make<Axis>() for the negative axis that is the first integer. These operations hold their axis as a setting, so all
/// axes give one type of expression, and share its kernel.
template <int Axis = -1>
auto with_axis(const arguments& given, const auto& make) {
    if (integer(given, 0) == Axis) return make.template operator()<Axis>();
    if constexpr (Axis > -static_cast<int>(max_rank))
        return with_axis<Axis - 1>(given, make);
    else
        fail<weft::shape_error>("there is no axis ", integer(given, 0));
}

void add_moves(kernel_table& table) {
    const auto flip = []<class T>(T, const arguments& given) {
        return with_axis(given, [&]<int Axis>() { return weft::flip<Axis>(operand<T>(given, 0)); });
    };
    const auto tril = []<class T>(T, const arguments& given) {
        return weft::tril(operand<T>(given, 0), integer(given, 0));
    };
    const auto triu = []<class T>(T, const arguments& given) {
        return weft::triu(operand<T>(given, 0), integer(given, 0));
    };
    // The integers are the mode, and then the two widths of each axis.
    const auto pad = []<class T>(T, const arguments& given) {
        constexpr std::array modes{weft::pad_mode::constant, weft::pad_mode::edge, weft::pad_mode::reflect};
        weft::pad_width widths[max_rank];
        for (std::size_t axis = 0; axis < max_rank; ++axis)
            widths[axis] = {integer(given, 2 * axis + 1), integer(given, 2 * axis + 2)};
        return weft::pad(operand<T>(given, 0), widths, {.mode = modes.at(extent(given, 0)), .value = real(given, 0)});
    };
    // Of parts that are [outer, length, inner].
    const auto concat = []<class T>(T, const arguments& given) {
        std::vector<dynamic_view<const T, 3>> parts;
        parts.reserve(given.operands.size());
        for (std::size_t i = 0; i < given.operands.size(); ++i) parts.push_back(operand<T, 3>(given, i));
        return weft::concat<1>(parts);
    };
    table.add<i32, f32>("flip", flip, reading::values, true);
    table.add<i32, f32>("tril", tril, reading::values, true);
    table.add<i32, f32>("triu", triu, reading::values, true);
    table.add<i32, f32>("pad", pad, reading::values, true);
    table.add<i32, f32>("concat", concat, reading::values, true);
}

/// The operands are the indices, x, and any values to add.
void add_indexing(kernel_table& table) {
    const auto take = []<class T>(T, const arguments& given) {
        const auto indices = operand<i32, 1>(given, 0);
        const auto x = operand<T>(given, 1);
        return with_axis(given, [&]<int Axis>() { return weft::take<Axis>(x, indices); });
    };
    const auto take_along_axis = []<class T>(T, const arguments& given) {
        const auto indices = operand<i32>(given, 0);
        const auto x = operand<T>(given, 1);
        return with_axis(given, [&]<int Axis>() { return weft::take_along_axis<Axis>(x, indices); });
    };
    const auto scatter_add = []<class T>(T, const arguments& given) {
        const auto indices = operand<i32>(given, 0);
        const auto x = operand<T>(given, 1), values = operand<T>(given, 2);
        return with_axis(given, [&]<int Axis>() { return weft::scatter_add<Axis>(x, indices, values); });
    };
    const auto index_add = []<class T>(T, const arguments& given) {
        const auto indices = operand<i32, 1>(given, 0);
        const auto x = operand<T>(given, 1), values = operand<T>(given, 2);
        return with_axis(given, [&]<int Axis>() { return weft::index_add<Axis>(x, indices, values); });
    };
    table.add<i32, f32>("take", take, reading::indices_first, true);
    table.add<i32, f32>("take_along_axis", take_along_axis, reading::indices_first, true);
    table.add<i32, f32>("scatter_add", scatter_add, reading::indices_first);
    table.add<i32, f32>("index_add", index_add, reading::indices_first);
}

}  // namespace

std::span<const kernel> shape_kernels() {
    kernel_table table;
    add_moves(table);
    add_indexing(table);
    return table.finish();
}

}  // namespace py::operations
