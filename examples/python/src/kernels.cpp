// The operators' expressions, for one instruction set.
#include "kernels.hpp"

#include "pack_matrix.hpp"
#include "workers.hpp"

#include <weft/tensor/print.hpp>
#include <weft/tensor/slicing.hpp>

namespace py::kernels {
namespace {

template <std::size_t Rank = max_rank>
auto in(const array& x) {
    return view_of<const weft::f32, Rank>(x);
}
auto indices(const array& x) { return view_of<const weft::i32, 1>(x); }

template <std::size_t Rank = max_rank, class Expression>
void store(workers& on, const array& out, const Expression& value) {
    view_of<weft::f32, Rank>(out).on(on.cpu()) = value;
}

/// out = make(read), where read(x) is x's view. Each axis slows a small call, so up to Few have their own code.
template <std::size_t Few, class Make>
void store_any_rank(workers& on, const array& out, const Make& make) {
    if (out.rank() <= Few) return store<Few>(on, out, make([](const array& x) { return in<Few>(x); }));
    store(on, out, make([](const array& x) { return in(x); }));
}

struct executors {
    std::size_t threads = 0;
    std::array<std::shared_ptr<workers>, 2> alone, pooled;  // for each kind of activations

    /// Never destroyed, since a daemon thread may be in a kernel as the process ends.
    static executors& all() {
        static executors& made = *new executors;
        return made;
    }
};

const std::shared_ptr<workers>& prepared(std::array<std::shared_ptr<workers>, 2>& both, const weft::cpu_options& how) {
    std::shared_ptr<workers>& one = both[how.activations == weft::activation_dtype::int8 ? 0 : 1];
    if (!one) one = std::make_shared<workers>(how);
    one->prepare();
    return one;
}

template <class Weights>
void linear_with(workers& on, const array& out, const array& x, const Weights& w, const array& bias) {
    if (bias.is_absent()) return store_any_rank<2>(on, out, [&](auto read) { return weft::linear(read(x), w); });
    store_any_rank<2>(on, out, [&](auto read) { return weft::linear(read(x), w, in<1>(bias)); });
}

}  // namespace

std::string_view instruction_set() { return weft::instruction_set; }

workers& calling_thread(weft::activation_dtype activations) {
    return *prepared(executors::all().alone, {.threads = 1, .activations = activations});
}

std::shared_ptr<workers> thread_pool(weft::activation_dtype activations) {
    return prepared(executors::all().pooled, {.threads = executors::all().threads, .activations = activations});
}

void set_threads(std::size_t count) {
    executors::all().pooled = {std::make_shared<workers>(weft::cpu_options{.threads = count}), nullptr};
    executors::all().threads = count;
}

std::size_t threads() { return thread_pool(weft::activation_dtype::int8)->cpu().threads(); }

std::string to_string(const array& x) {
    const auto print = [](const auto& values) { return weft::to_string(values); };
    if (x.type == element::boolean) return with_view<const bool>(x, print);
    return x.type == element::f32 ? with_view<const weft::f32>(x, print) : with_view<const weft::i32>(x, print);
}

weft::any_weights pack(workers& on, std::string_view dtype, const array& matrix) {
    return pack_matrix(on.cpu(), dtype, in<2>(matrix));
}

void linear(workers& on, const array& out, const array& x, const array& w, const array& bias) {
    linear_with(on, out, x, in<2>(w), bias);
}

void linear(workers& on, const array& out, const array& x, const weft::any_weights& w, const array& bias) {
    linear_with(on, out, x, w, bias);
}

void matmul(workers& on, const array& out, const array& a, const array& b, float alpha) {
    if (b.rank() == 2)
        return store_any_rank<2>(on, out, [&](auto read) { return alpha * weft::matmul(read(a), in<2>(b)); });
    store(on, out, weft::matmul(in(a), in(b)));
    if (alpha != 1) store(on, out, alpha * in(out));
}

void rms_norm(workers& on, const array& out, const array& x, const array& gain, float eps) {
    store_any_rank<2>(on, out, [&](auto read) { return weft::rms_norm(read(x), in<1>(gain), eps); });
}

void layer_norm(workers& on, const array& out, const array& x, const array& gain, const array& bias, float eps) {
    store(on, out, weft::layer_norm(in(x), in<1>(gain), in<1>(bias), eps));
}

void activation(workers& on, const array& out, const array& x, function which) {
    const auto values = in(x);
    const std::size_t half = out.shape.from_back(0);
    switch (which) {
        case function::softmax: return store(on, out, weft::softmax(values));
        case function::silu: return store(on, out, weft::silu(values));
        case function::gelu: return store(on, out, weft::gelu_tanh(values));
        case function::gelu_erf: return store(on, out, weft::gelu(values));
        case function::relu: return store(on, out, weft::relu(values));
        case function::sigmoid: return store(on, out, weft::sigmoid(values));
        case function::tanh: return store(on, out, weft::tanh(values));
        case function::swiglu:
            return store(on, out,
                         weft::silu(weft::slice<-1>(values, 0, half)) * weft::slice<-1>(values, half, 2 * half));
    }
}

void add(workers& on, const array& out, const array& a, const array& b, float factor) {
    store_any_rank<2>(on, out, [&](auto read) { return read(a) + factor * read(b); });
}

void multiply(workers& on, const array& out, const array& a, const array& b) {
    store_any_rank<2>(on, out, [&](auto read) { return read(a) * read(b); });
}

void attention(workers& on, const array& out, const array& q, const array& k, const array& v, const array& mask,
               const weft::attention_options& options) {
    if (mask.is_absent())
        return store_any_rank<3>(on, out,
                                 [&](auto read) { return weft::attention(read(q), read(k), read(v), options); });
    store(on, out, weft::attention(in(q), in(k), in(v), in(mask), options));
}

void embedding(workers& on, const array& out, const array& ids, const array& table) {
    store<2>(on, out, weft::embedding(indices(ids), in<2>(table)));
}

void embedding(workers& on, const array& out, const array& ids, const weft::any_weights& table) {
    store<2>(on, out, weft::embedding(indices(ids), table));
}

void rope(workers& on, const array& out, const array& x, const array& positions, const array& frequencies,
          const weft::rope_options& options) {
    const auto tokens_first = [](const array& a) { return a.padded(max_rank).swapped(0, max_rank - a.rank()); };
    store(on, tokens_first(out), weft::rope(in(tokens_first(x)), indices(positions), in<1>(frequencies), options));
}

void wkv4(workers& on, const array& out, std::span<const array> inputs, const array& state) {
    const auto x = [&](std::size_t index) { return in<2>(inputs[index]); };
    store<2>(on, out, weft::wkv4(x(0), x(1), x(2), x(3), view_of<weft::f32, 2>(state)));
}

void wkv6(workers& on, const array& out, std::span<const array> inputs, const array& state) {
    const auto x = [&](std::size_t index) { return in<3>(inputs[index]); };
    store<3>(on, out, weft::wkv6(x(0), x(1), x(2), x(3), x(4), view_of<weft::f32, 3>(state)));
}

void wkv7(workers& on, const array& out, std::span<const array> inputs, const array& state) {
    const auto x = [&](std::size_t index) { return in<3>(inputs[index]); };
    store<3>(on, out, weft::wkv7(x(0), x(1), x(2), x(3), x(4), x(5), view_of<weft::f32, 3>(state)));
}

}  // namespace py::kernels
