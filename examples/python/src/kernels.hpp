// The operators' expressions. They are compiled for each instruction set, and the bindings that call them only once.
//
// Operands are viewable f32 arrays whose shapes have been checked. `out` is not empty, and overlaps none of them.
#pragma once

#include "array.hpp"

#include <weft/expr/attention.hpp>
#include <weft/expr/linear.hpp>
#include <weft/expr/rope.hpp>

#include <memory>
#include <string>
#include <string_view>

namespace py {

class workers;

namespace kernels {

std::string_view instruction_set();

// These four need the GIL.

/// The calling thread alone, for work that keeps the GIL, and so never has to wait for a turn.
workers& calling_thread(weft::activation_dtype activations);
std::shared_ptr<workers> thread_pool(weft::activation_dtype activations);
void set_threads(std::size_t count);
std::size_t threads();

/// Dense f32, i32 or bool elements, as NumPy prints them.
std::string to_string(const array& x);

weft::any_weights pack(workers& on, std::string_view dtype, const array& matrix);

/// The bias may be absent.
void linear(workers& on, const array& out, const array& x, const array& w, const array& bias);
void linear(workers& on, const array& out, const array& x, const weft::any_weights& w, const array& bias);
void matmul(workers& on, const array& out, const array& a, const array& b, float alpha);
void rms_norm(workers& on, const array& out, const array& x, const array& gain, float eps);
void layer_norm(workers& on, const array& out, const array& x, const array& gain, const array& bias, float eps);

enum class function { softmax, silu, gelu, swiglu, gelu_erf, relu, sigmoid, tanh };
void activation(workers& on, const array& out, const array& x, function which);

/// out = a + factor * b
void add(workers& on, const array& out, const array& a, const array& b, float factor);
void multiply(workers& on, const array& out, const array& a, const array& b);

/// The mask is added to the scores, and may be absent.
void attention(workers& on, const array& out, const array& q, const array& k, const array& v, const array& mask,
               const weft::attention_options& options);

/// The ids and positions are vectors of i32.
void embedding(workers& on, const array& out, const array& ids, const array& table);
void embedding(workers& on, const array& out, const array& ids, const weft::any_weights& table);
void rope(workers& on, const array& out, const array& x, const array& positions, const array& frequencies,
          const weft::rope_options& options);

/// The inputs are in the order of weft's functions, and the state is dense.
void wkv4(workers& on, const array& out, std::span<const array> inputs, const array& state);
void wkv6(workers& on, const array& out, std::span<const array> inputs, const array& state);
void wkv7(workers& on, const array& out, std::span<const array> inputs, const array& state);

}  // namespace kernels
}  // namespace py
