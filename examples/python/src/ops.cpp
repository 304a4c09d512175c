// weft.ops: reads the arguments, checks their shapes, and calls the kernels.
#include "bindings.hpp"
#include "interop.hpp"
#include "kernels.hpp"
#include "run.hpp"

#include <weft/expr/wkv.hpp>

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <cmath>
#include <numeric>
#include <optional>
#include <variant>
#include <vector>

namespace py::ops {
namespace {

using namespace nb::literals;
using kernels::function;
using weft::activation_dtype;
using weft::shape_error;
using weft::value_error;

template <class... Sizes>
double product(Sizes... sizes) {
    return (static_cast<double>(sizes) * ...);
}

/// A new tensor that kernel(workers, out) fills in f32. It takes the dtype `like` if that is a 16-bit float.
template <class Kernel>
array compute(const dims& shape, element like, double cost, const Kernel& kernel,
              activation_dtype activations = activation_dtype::int8) {
    const std::size_t count = shape.count();
    const auto work = [&](workers& on) {
        array out = array::zeros(element::f32, shape);
        if (count > 0) kernel(on, out);
        if (is_half(like)) out = out.copy_as(like);
        return out;
    };
    return run_work(cost + product(count), work, activations);
}

/// As a vector of floats, whatever its shape.
array flat(const array& x) {
    if (x.rank() == 1 || x.is_absent()) return x.floats();
    return (x.is_dense() ? x.floats() : x.copy_as(element::f32)).reshaped({x.size()});
}

array with_axes(nb::handle object, std::string_view what, std::size_t least) {
    array x = required_array(object, what);
    if (x.rank() < least) fail<shape_error>(what, " is ", x.shape, ", but it needs ", least, " or more axes");
    return x;
}

void check_length(const array& x, std::string_view what, std::size_t length) {
    if (x.size() != length) fail<shape_error>(what, " is ", x.shape, ", but it needs ", length, " values");
}

std::size_t axis_of(const array& x, std::string_view operation, std::int64_t axis) {
    const auto rank = static_cast<std::int64_t>(x.rank());
    if (axis < -rank || axis >= rank) fail<shape_error>(operation, ": there is no axis ", axis, " in ", x.shape);
    return static_cast<std::size_t>(axis < 0 ? axis + rank : axis);
}

void check_eps(std::string_view operation, float eps) {
    if (!(eps >= 0) || std::isinf(eps))
        fail<value_error>(operation, ": eps is ", eps, ", but it must be finite, and 0 or more");
}

dims common_shape(std::string_view operation, const array& a, const array& b) {
    if (const std::optional<dims> both = broadcast(a.shape, b.shape)) return *both;
    fail<shape_error>(operation, ": the shapes ", a.shape, " and ", b.shape, " do not broadcast");
}

/// Weights from `quantize`, or a plain matrix.
struct matrix {
    const weft::any_weights* packed = nullptr;
    array plain{};

    matrix(nb::handle object, std::string_view what) {
        if (nb::isinstance<weft::any_weights>(object)) {
            if (!nb::inst_ready(object)) fail<type_error>(what, " was never initialised");
            packed = nb::inst_ptr<weft::any_weights>(object);
            plain.shape = {packed->rows(), packed->columns()};
        } else {
            plain = required_array(object, what);
            if (plain.rank() != 2) fail<shape_error>(what, " is ", plain.shape, ", but it must be a matrix");
        }
    }
    [[nodiscard]] std::size_t rows() const { return plain.shape[0]; }
    [[nodiscard]] std::size_t columns() const { return plain.shape[1]; }
};

array linear(nb::handle input, nb::handle weight, nb::handle bias, std::string_view activations) {
    const array x = with_axes(input, "linear: the input", 1);
    const matrix w(weight, "linear: the weight");
    const array b = optional_array(bias, "linear: the bias");
    if (x.shape.from_back(0) != w.columns())
        fail<shape_error>("linear: the input is ", x.shape, " and the weight is ", w.plain.shape,
                          ", but their last extents must be equal");
    if (!b.is_absent()) check_length(b, "linear: the bias", w.rows());
    const auto kernel = [&](workers& on, const array& out) {
        if (w.packed != nullptr) return kernels::linear(on, out, x.floats(), *w.packed, flat(b));
        kernels::linear(on, out, x.floats(), w.plain.floats(), flat(b));
    };
    return compute(x.shape.with_last(w.rows()), x.type, product(x.size(), w.rows()), kernel,
                   activations_named(activations));
}

array matmul(nb::handle input0, nb::handle input1, float alpha) {
    const array left = with_axes(input0, "matmul: input0", 1), right = with_axes(input1, "matmul: input1", 1);
    const array a = left.rank() == 1 ? left.padded(2) : left;
    const array b = right.rank() == 1 ? right.padded(2).swapped(0, 1) : right;
    const std::optional<dims> batches = broadcast(a.shape.without_last(2), b.shape.without_last(2));
    if (!batches || a.shape.from_back(0) != b.shape.from_back(1))
        fail<shape_error>("matmul: the inputs are ", left.shape, " and ", right.shape,
                          ", but they must be [..., m, k] and [..., k, n], with leading axes that broadcast");
    dims full = *batches, kept = *batches;  // the result has no axis for a vector
    full.push_back(a.shape.from_back(1));
    full.push_back(b.shape.from_back(0));
    if (left.rank() > 1) kept.push_back(a.shape.from_back(1));
    if (right.rank() > 1) kept.push_back(b.shape.from_back(0));
    return compute(kept, a.type, product(full.count(), a.shape.from_back(0)), [&](workers& on, const array& out) {
        kernels::matmul(on, out.reshaped(full), a.floats(), b.floats(), alpha);
    });
}

array rms_norm(nb::handle input, nb::handle weight, float eps) {
    const array x = with_axes(input, "rms_norm: the input", 1), gain = required_array(weight, "rms_norm: the weight");
    check_length(gain, "rms_norm: the weight", x.shape.from_back(0));
    check_eps("rms_norm", eps);
    return compute(x.shape, x.type, 0,
                   [&](workers& on, const array& out) { kernels::rms_norm(on, out, x.floats(), flat(gain), eps); });
}

array layer_norm(nb::handle input, nb::handle gamma, nb::handle beta, std::int64_t axis, float eps) {
    const array x = required_array(input, "layer_norm: the input");
    const array gain = required_array(gamma, "layer_norm: gamma"), bias = required_array(beta, "layer_norm: beta");
    const std::size_t along = axis_of(x, "layer_norm", axis), last = x.rank() - 1;
    check_length(gain, "layer_norm: gamma", x.shape[along]);
    check_length(bias, "layer_norm: beta", x.shape[along]);
    check_eps("layer_norm", eps);
    return compute(x.shape, x.type, 0, [&](workers& on, const array& out) {
        kernels::layer_norm(on, out.swapped(along, last), x.floats().swapped(along, last), flat(gain), flat(bias), eps);
    });
}

array softmax(nb::handle input, std::int64_t axis) {
    const array x = required_array(input, "softmax: the input");
    const std::size_t along = axis_of(x, "softmax", axis), last = x.rank() - 1;
    return compute(x.shape, x.type, 0, [&](workers& on, const array& out) {
        kernels::activation(on, out.swapped(along, last), x.floats().swapped(along, last), function::softmax);
    });
}

array activate(nb::handle input, function which) {
    const array x = required_array(input, "activation: the input");
    const std::size_t width = x.shape.from_back(0);
    if (which == function::swiglu && width % 2 != 0)
        fail<shape_error>("swiglu: the input is ", x.shape, ", but its last extent must be even");
    return compute(which == function::swiglu ? x.shape.with_last(width / 2) : x.shape, x.type, 0,
                   [&](workers& on, const array& out) { kernels::activation(on, out, x.floats(), which); });
}

array activation(nb::handle input, std::int64_t axis, std::string_view activate_type) {
    constexpr std::array<std::string_view, 8> names{"softmax",  "silu", "gelu",    "swiglu",
                                                    "gelu_erf", "relu", "sigmoid", "tanh"};
    const auto which = static_cast<function>(std::ranges::find(names, activate_type) - names.begin());
    if (which > function::tanh)
        fail<value_error>("activation: activate_type is \"", activate_type,
                          "\", but it must be softmax, silu, gelu, swiglu, gelu_erf, relu, sigmoid or tanh");
    return which == function::softmax ? softmax(input, axis) : activate(input, which);
}

array add(nb::handle input0, nb::handle input1, float v) {
    const array a = required_array(input0, "add: input0"), b = required_array(input1, "add: input1");
    return compute(common_shape("add", a, b), a.type, 0,
                   [&](workers& on, const array& out) { kernels::add(on, out, a.floats(), b.floats(), v); });
}

array mul(nb::handle input, nb::handle v) {
    const array a = required_array(input, "mul: the input"), b = required_array(v, "mul: v");
    return compute(common_shape("mul", a, b), a.type, 0,
                   [&](workers& on, const array& out) { kernels::multiply(on, out, a.floats(), b.floats()); });
}

/// What is added to the scores, for a mask that hides where it is above 0.99. Its slices are shared out among the
/// heads.
array score_offsets(const array& mask, const dims& scores) {
    if (mask.is_absent()) return mask;
    array slices = mask.copy_as(element::f32).padded(3);
    for (float& value : slices.values<float>()) value = value > 0.99F ? -HUGE_VALF : 0;
    if (slices.shape[0] == 1) return slices;
    const std::size_t heads = scores.without_last(2).count();
    const array all = array::zeros(element::f32, {heads, slices.shape[1], slices.shape[2]});
    for (std::size_t head = 0; head < heads; ++head) copy_values(all[head], slices[head / (heads / slices.shape[0])]);
    return all.reshaped(scores);
}

array attention(nb::handle q_in, nb::handle k_in, nb::handle v_in, nb::handle mask_in,
                std::optional<std::int64_t> group, std::optional<float> scale, std::int64_t attention_type, bool causal,
                std::size_t window) {
    const array q = with_axes(q_in, "attention: q", 3), k = with_axes(k_in, "attention: k", 3);
    const array v = with_axes(v_in, "attention: v", 3), mask = optional_array(mask_in, "attention: the mask");
    const std::size_t heads = q.shape.from_back(2), kv_heads = k.shape.from_back(2), keys = k.shape.from_back(1);
    if (q.shape.without_last(3) != k.shape.without_last(3) || k.shape.without_last() != v.shape.without_last() ||
        q.shape.from_back(0) != k.shape.from_back(0) || (kv_heads == 0 ? heads != 0 : heads % kv_heads != 0))
        fail<shape_error>("attention: q is ", q.shape, ", k is ", k.shape, " and v is ", v.shape,
                          ", but they must be [..., heads, queries, size], [..., kv heads, keys, size] and "
                          "[..., kv heads, keys, value size], with heads a multiple of kv heads");
    if (group && (*group < 1 || (kv_heads > 0 && std::cmp_not_equal(heads / kv_heads, *group))))
        fail<shape_error>("attention: group is ", *group, ", but there are ", heads, " heads and ", kv_heads,
                          " kv heads");
    if (attention_type != 0 && attention_type != 1)
        fail<value_error>("attention: attentionType is ", attention_type, ", but it must be 0 or 1");
    if (scale && !std::isfinite(*scale)) fail<value_error>("attention: scale is ", *scale, ", but it must be finite");

    const dims scores = q.shape.with_last(keys);
    const std::size_t all_heads = scores.without_last(2).count(), slices = mask.shape.from_back(2);
    if (!mask.is_absent() &&
        (mask.rank() < 2 || mask.rank() > 3 || mask.shape.from_back(0) != keys ||
         mask.shape.from_back(1) != scores.from_back(1) || (slices == 0 ? all_heads != 0 : all_heads % slices != 0)))
        fail<shape_error>("attention: the mask is ", mask.shape, " and the scores are ", scores,
                          ", but it must be [queries, keys], or [n, queries, keys] where n divides the heads");
    const dims shape = q.shape.with_last(v.shape.from_back(0));
    return compute(shape, q.type, product(q.size() + shape.count(), keys), [&](workers& on, const array& out) {
        kernels::attention(on, out, q.floats(), k.floats(), v.floats(), score_offsets(mask, scores),
                           {.causal = causal, .window = window, .scale = scale});
    });
}

array embedding(nb::handle input, nb::handle weight) {
    const array ids = integer_array(input, "embedding: the ids");
    const matrix table(weight, "embedding: the weight");
    const std::span values = ids.values<const weft::i32>();
    for (const weft::i32 id : values)
        if (id < 0 || std::cmp_greater_equal(id, table.rows()))
            fail<value_error>("embedding: there is no row ", id, " in a table of ", table.rows());
    dims shape = ids.shape;
    shape.push_back(table.columns());
    return compute(shape, table.plain.type, 0, [&](workers& on, const array& out) {
        const array rows = out.reshaped({values.size(), table.columns()}), list = ids.reshaped({values.size()});
        if (table.packed != nullptr) return kernels::embedding(on, rows, list, *table.packed);
        if (table.plain.type == element::f32 && table.plain.is_viewable())
            return kernels::embedding(on, rows, list, table.plain);
        for (std::size_t i = 0; i < values.size(); ++i)  // only the rows that are wanted are converted
            copy_values(rows[i], table.plain[static_cast<std::size_t>(values[i])]);
    });
}

array rope(nb::handle input, nb::handle positions_in, nb::handle frequencies_in, bool interleaved, float scale) {
    const array x = with_axes(input, "rope: the input", 2);
    const array positions = integer_array(positions_in, "rope: the positions");
    const array frequencies = required_array(frequencies_in, "rope: the frequencies");
    if (positions.shape != dims{x.shape[0]} || frequencies.rank() != 1 ||
        2 * frequencies.size() != x.shape.from_back(0))
        fail<shape_error>("rope: the input is ", x.shape, ", the positions ", positions.shape, " and the frequencies ",
                          frequencies.shape, ", but they must be [tokens, ..., size], [tokens] and [size / 2]");
    return compute(x.shape, x.type, 0, [&](workers& on, const array& out) {
        kernels::rope(on, out, x.floats(), positions, frequencies.floats(),
                      {.interleaved = interleaved, .scale = scale});
    });
}

using named_handle = std::pair<std::string_view, nb::handle>;

/// The output and the new state. wkv4 has inputs of two axes, and the others of three.
std::pair<array, array> recur(std::string_view name, decltype(&kernels::wkv4) kernel,
                              std::initializer_list<named_handle> given, nb::handle state_in) {
    const bool has_heads = kernel != kernels::wkv4;
    std::vector<array> inputs;
    for (const auto& [letter, object] : given) {
        const array& x = inputs.emplace_back(required_array(object, message(name, ": ", letter)));
        if (inputs.size() == 1 && x.rank() != (has_heads ? 3 : 2))
            fail<shape_error>(name, ": ", letter, " is ", x.shape, ", but it must be ",
                              has_heads ? "[tokens, heads, size]" : "[tokens, channels]");
        if (broadcast(x.shape, inputs[0].shape) != inputs[0].shape)
            fail<shape_error>(name, ": ", letter, " is ", x.shape, ", but it must broadcast to ", inputs[0].shape);
    }
    const dims& shape = inputs[0].shape;
    const dims state_shape = has_heads ? dims{shape[1], shape[2], shape[2]} : dims{3, shape[1]};
    const array before = optional_array(state_in, message(name, ": the state"));
    if (!before.is_absent() && before.shape != state_shape)
        fail<shape_error>(name, ": the state is ", before.shape, ", but these inputs need ", state_shape);

    const array state = before.is_absent() ? array::zeros(element::f32, state_shape) : before.copy_as(element::f32);
    if (before.is_absent() && !has_heads) std::ranges::fill(state[2].values<float>(), weft::wkv4_empty_exponent);
    const auto advance = [&](workers& on, const array& out) {
        std::vector<array> floats(inputs.size());
        std::ranges::transform(inputs, floats.begin(), &array::floats);
        kernel(on, out, floats, state);
    };
    return {compute(shape, inputs[0].type, product(shape[0], state.size()), advance), state};
}

weft::any_weights quantize(nb::handle weight, const std::variant<std::string_view, element>& dtype) {
    const array w = required_array(weight, "quantize: the weight");
    if (w.rank() != 2) fail<shape_error>("quantize: the weight is ", w.shape, ", but it must be a matrix");
    const auto* type = std::get_if<element>(&dtype);
    const std::string_view name = type != nullptr ? stored_name_of(*type) : std::get<0>(dtype);
    if (w.size() == 0) fail<shape_error>("quantize: the weight is ", w.shape, ", which has no values");
    return run_work(product(w.size(), 16), [&](workers& on) { return kernels::pack(on, name, w.floats()); });
}

array dequantize(const weft::any_weights& w) {
    return compute({w.rows(), w.columns()}, element::f32, 0, [&](workers& on, const array& out) {
        const array ids = array::zeros(element::i32, {w.rows()});
        std::iota(ids.values<weft::i32>().begin(), ids.values<weft::i32>().end(), 0);
        kernels::embedding(on, out, ids, w);
    });
}

void bind_weights(nb::module_& module) {
    using weights = weft::any_weights;
    nb::class_<weights>(module, "Weights", "An immutable matrix from ops.quantize, laid out for linear and embedding.")
        .def_prop_ro("shape",
                     [](const weights& w) {
                         return std::vector{w.rows(), w.columns()};
                     })
        .def_prop_ro("dtype", [](const weights& w) { return w.dtype_name(); })
        .def_prop_ro("nbytes", [](const weights& w) { return w.bytes(); })
        .def("dequantize", dequantize, "The values that it stands for, in float32.")
        .def("__repr__",
             [](const weights& w) { return message("Weights(shape=", w.shape(), ", dtype=", w.dtype_name(), ")"); });
    module.def("quantize", quantize, "weight"_a, "dtype"_a.noconvert() = "q4_0",
               "Packs a matrix of [outputs, inputs] once, in a dtype such as q4_0, q8_0 or f16.");
}

void bind_recurrences(nb::module_& module) {
    using in = nb::handle;
    module.def(
        "wkv4",
        [](in k, in v, in w, in u, in state) {
            return recur("wkv4", kernels::wkv4, {{"k", k}, {"v", v}, {"w", w}, {"u", u}}, state);
        },
        "k"_a, "v"_a, "w"_a, "u"_a, "state"_a = nb::none(),
        "RWKV-4's recurrence on [tokens, channels]. Returns the output and the new state, [3, channels].");
    module.def(
        "wkv6",
        [](in r, in k, in v, in w, in u, in state) {
            return recur("wkv6", kernels::wkv6, {{"r", r}, {"k", k}, {"v", v}, {"w", w}, {"u", u}}, state);
        },
        "r"_a, "k"_a, "v"_a, "w"_a, "u"_a, "state"_a = nb::none(),
        "RWKV-5's and RWKV-6's on [tokens, heads, size]. Returns the output and the new state, [heads, keys, values].");
    module.def(
        "wkv7",
        [](in r, in k, in v, in w, in kappa, in a, in state) {
            return recur("wkv7", kernels::wkv7, {{"r", r}, {"k", k}, {"v", v}, {"w", w}, {"kappa", kappa}, {"a", a}},
                         state);
        },
        "r"_a, "k"_a, "v"_a, "w"_a, "kappa"_a, "a"_a, "state"_a = nb::none(),
        "RWKV-7's on [tokens, heads, size]. Returns the output and the new state, [heads, values, keys].");
}

}  // namespace

void bind(nb::module_& module) {
    bind_weights(module);
    bind_recurrences(module);
    module.def("set_threads", kernels::set_threads, "threads"_a,
               "Sets how many threads the operators use; 0 takes the usable cores.");
    module.def("get_threads", kernels::threads);
    module.def("linear", linear, "input"_a, "weight"_a, "bias"_a = nb::none(), nb::kw_only(), "activations"_a = "int8",
               "input @ weight.T + bias. Quantised weights meet inputs rounded to bytes, unless activations is f32.");
    module.def("matmul", matmul, "input0"_a, "input1"_a, "alpha"_a = 1.0, "alpha * input0 @ input1, as in NumPy.");
    module.def("rms_norm", rms_norm, "input"_a, "weight"_a, "eps"_a = 1e-5,
               "input / sqrt(mean(input**2) + eps) * weight, over the last axis.");
    module.def("layer_norm", layer_norm, "input"_a, "gamma"_a, "beta"_a, "axis"_a = -1, "eps"_a = 1e-5,
               "(input - mean) / sqrt(variance + eps) * gamma + beta, over one axis.");
    module.def("activation", activation, "input"_a, "axis"_a = -1, "activate_type"_a = "silu",
               "softmax, which alone uses the axis, silu, gelu, swiglu, gelu_erf, relu, sigmoid or tanh.");
    module.def("softmax", softmax, "input"_a, "axis"_a = -1, "A row that is all -inf gives zeros.");
    module.def(
        "silu", [](nb::handle input) { return activate(input, function::silu); }, "input"_a);
    module.def(
        "gelu", [](nb::handle input) { return activate(input, function::gelu); }, "input"_a, "The tanh form.");
    module.def(
        "swiglu", [](nb::handle input) { return activate(input, function::swiglu); }, "input"_a,
        "silu(first half) * second half, of the last axis.");
    module.def("add", add, "input0"_a, "input1"_a, "v"_a = 1.0, "input0 + v * input1, with broadcasting.");
    module.def("mul", mul, "input"_a, "v"_a, "input * v, for a number or a tensor, with broadcasting.");
    module.def("attention", attention, "q"_a, "k"_a, "v"_a, "mask"_a = nb::none(), "group"_a = nb::none(),
               "scale"_a = nb::none(), "attentionType"_a = 0, nb::kw_only(), "causal"_a = false, "window"_a = 0,
               "softmax(scale * q @ k.T) @ v on [..., heads, positions, size]. A mask above 0.99 hides a position.");
    module.def("embedding", embedding, "input"_a, "weight"_a, "The rows of the weight at the ids in the input.");
    module.def("rope", rope, "input"_a, "positions"_a, "frequencies"_a, nb::kw_only(), "interleaved"_a = false,
               "scale"_a = 1.0, "Turns pair i of [tokens, ..., size] by the angle position * frequencies[i].");
}

}  // namespace py::ops
