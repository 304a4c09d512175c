// Evaluates an expression by the kinds of its operations, which decide what is fused and what goes through scratch.
//
//   elementwise              become one term, inside whatever kernel reads them
//   row                      are a kernel over their inputs' terms
//   dense, scan              write a dense result: into the destination if it is one, and otherwise into scratch
//   products with weights    take over an RMS norm before them, and what fusion.hpp lists after them
//
// In place of `run`, a kernel of weft's own may have one of these, which get the node with its inputs unevaluated:
//
//   compute(statement, node, T* out)        writes the dense result
//   term<Rank>(statement, node), is_term    gives a term
//   place(statement, destination, node)     assigns to elements of its own shape, with any strides and any scalar dtype
//
// That term carries floats, so a node of i32 has `compute`, and may add:
//
//   exact_term<Rank>(node)                  gives a term of i32
#pragma once

#include <weft/cuda/eval/fusion.hpp>
#include <weft/cuda/eval/row_kernels.hpp>
#include <weft/cuda/eval/scan.hpp>
#include <weft/expr/aliasing.hpp>
#include <weft/expr/values/round_trips.hpp>

namespace weft::detail::cuda {

template <class T, std::size_t Rank>
struct dynamic_view_of {  // nvcc cannot substitute into the alias alone
    static constexpr shape<Rank> extents = all_dyn<Rank>();
    using type = view_for<T, device_memory, extents>;
};
template <class T, std::size_t Rank>
using dynamic_view = typename dynamic_view_of<T, Rank>::type;

class statement;

template <class X>
using device_kernel = kernel_for<X, device_memory>;

template <class X>
concept gives_term = requires {
    device_kernel<X>::is_term;
};
template <class X>
concept gives_exact_term = std::same_as<typename X::value_type, i32> && requires(const X& x) {
    device_kernel<X>::template exact_term<std::max<std::size_t>(rank_of<X>, 1)>(x);
};
template <class X>
concept places_itself = requires(statement& pass, const dynamic_view<f32, 1>& to, const X& x) {
    device_kernel<X>::place(pass, to, x);
};
template <class X>
concept computes_itself = requires(statement& pass, const X& x, element_of<X>* out) {
    device_kernel<X>::compute(pass, x, out);
};

/// A node that writes a dense result.
template <class X>
concept computed = computes_itself<X> || node_of<X, scan_op> ||
    (node_of<X, dense_op> && !gives_term<X> && !places_itself<X>);

template <class View>
auto downloaded(const View& dense) {
    using T = typename View::value_type;
    std::vector<block_t<T>> blocks(dense.size() / block_size<T>);
    device_memory::download(blocks.data(), dense.data(), blocks.size() * sizeof(block_t<T>));
    return blocks;
}

/// One assignment or append. Its scratch is given back when it ends.
class statement {
public:
    explicit statement(engine& executor) : gpu(executor), scope_(executor.scratch) {}

    engine& gpu;

    /// to = x, whatever they share. `to` is not empty.
    template <class View, class X>
    void assign(const View& destination, const X& x) {
        using T = typename View::value_type;
        refuse_round_trip<T, X>();
        constexpr std::size_t rank = std::max<std::size_t>(View::rank, 1);
        const dynamic_view<T, rank> to(destination.data(), padded<rank>(destination.shape()),
                                       padded<rank>(destination.strides()));
        if constexpr (std::is_integral_v<T> && computed<X> && std::same_as<typename X::value_type, T>) {
            if (to.is_contiguous() && has_shape(to, x) && !conflicts(x, footprint(to), false))
                return write_dense(x, to.data());
        }
        if constexpr (stored<X> && std::same_as<typename X::value_type, T>) {
            if (conflicts(x, footprint(to), true)) return copy(to, dense_copy(x.elements));
            copy(to, x.elements);
        } else if constexpr (exact_dtype<T>) {
            if (!conflicts(x, footprint(to), true)) return store(to, x);
            auto result = take<T>(to.shape());
            store(result, x);
            copy(to, result);
        } else if constexpr (packed_dtype<T>) {
            copy(to, encoded<T>(materialise(x, to.shape())));
        } else {
            if (conflicts(x, footprint(to), true)) return store(to, materialise(x, to.shape()).as_leaf());
            store(to, x);
        }
    }

    /// to = x, where `to` is not empty and x does not conflict with it.
    template <class View, class X>
    void store(const View& to, const X& x) {
        using T = typename View::value_type;
        constexpr std::size_t rank = View::rank;
        const stored_term<T, rank> elements(to);
        if constexpr (may_fuse<X>) {
            if (product p; as_product(to, x, p)) return multiply(gpu, {&p, 1}, to.size() / to.shape().back());
        }
        if constexpr (computed<X>) {
            if constexpr (std::same_as<T, element_of<X>>)
                if (to.is_contiguous() && has_shape(to, x)) return write_dense(x, to.data());
        } else if constexpr (places_itself<X>) {
            if (has_shape(to, x)) return device_kernel<X>::place(*this, to, x);
        } else if constexpr (node_of<X, row_op> && !gives_term<X>) {
            if (x.shape().back() == to.shape().back()) return store_rows(elements, to.shape(), x, every_argument<X>{});
        }
        launch_elementwise(gpu.work, elements, to.shape(),
                           term_as<std::conditional_t<exact_dtype<T>, T, f32>, rank>(x));
    }

    // --- Operands, in the forms that kernels take

    /// x, broadcast to `sizes` and evaluated into scratch.
    template <class X, std::size_t Rank>
    dynamic_view<f32, Rank> materialise(const X& x, const shape<Rank>& sizes) {
        auto dense = take<f32>(sizes);
        if (!dense.empty()) store(dense, x);
        return dense;
    }
    template <class X>
    auto materialise(const X& x) {
        return materialise(x, padded<std::max<std::size_t>(rank_of<X>, 1)>(x.shape()));
    }

    /// x as row-major floats, where they are if it has them.
    template <class X>
    const float* dense_floats(const X& x) {
        if constexpr (stored_floats<X>)
            if (x.elements.is_contiguous()) return x.elements.data();
        return materialise(x).data();
    }

    template <std::size_t Rank, class X>
    floats_term<Rank> floats_of(const X& x) {
        if constexpr (stored_floats<X>)
            return floats_term<Rank>(x.elements);
        else
            return floats_term<Rank>(materialise(x));
    }

    /// As dense_floats, but integers stay integers.
    template <class X>
    const element_of<X>* dense_elements(const X& x) {
        if constexpr (std::same_as<element_of<X>, f32>) {
            return dense_floats(x);
        } else {
            if constexpr (stored<X>)
                if (x.elements.is_contiguous()) return x.elements.data();
            const auto dense = take<element_of<X>>(padded<std::max<std::size_t>(rank_of<X>, 1)>(x.shape()));
            if (!dense.empty()) assign(dense, x);
            return dense.data();
        }
    }

    /// Elements of any dtype as row-major blocks in scratch.
    template <class View>
    auto dense_copy(const View& from) {
        auto to = take<typename View::value_type>(padded<std::max<std::size_t>(View::rank, 1)>(from.shape()));
        copy(to, from);
        return to;
    }

    template <std::size_t Rank, class X>
    auto term_of(const X& x) {
        if constexpr (std::same_as<X, scalar>) {
            return constant_term{x.value};
        } else if constexpr (stored<X> && scalar_dtype<typename X::value_type>) {
            return stored_term<const typename X::value_type, Rank>(x.elements);
        } else if constexpr (stored<X>) {
            return floats_term<Rank>(decoded(x.elements));
        } else if constexpr (node_of<X, elementwise_op>) {
            return converted<f32, given_by<typename X::op_type>>(applied_term_of<Rank>(x, every_argument<X>{}));
        } else if constexpr (gives_term<X>) {
            return device_kernel<X>::template term<Rank>(*this, x);
        } else if constexpr (gives_exact_term<X>) {
            return converted<f32, i32>(device_kernel<X>::template exact_term<Rank>(x));
        } else if constexpr (computed<X> && std::is_integral_v<typename X::value_type>) {
            using T = const element_of<X>;
            return stored_term<T, Rank>(dynamic_view<T, Rank>(dense_elements(x), padded<Rank>(x.shape())));
        } else {
            return floats_term<Rank>(materialise(x));
        }
    }

    /// A term that gives T, which is f32, i32 or bool. Integers do not pass through floats on their way.
    template <class T, std::size_t Rank, class X>
    auto term_as(const X& x) {
        constexpr bool has_words = std::same_as<typename X::value_type, i32>;
        if constexpr (std::same_as<T, f32>) {
            return term_of<Rank>(x);
        } else if constexpr (std::same_as<X, scalar>) {
            return exact_constant_term<T>{number_as<T>(x)};
        } else if constexpr (node_of<X, elementwise_op>) {
            return converted<T, given_by<typename X::op_type>>(applied_term_of<Rank>(x, every_argument<X>{}));
        } else if constexpr (has_words && stored<X>) {
            return converted<T, i32>(exact_stored_term<i32, Rank>{stored_term<const i32, Rank>(x.elements)});
        } else if constexpr (gives_exact_term<X>) {
            return converted<T, i32>(device_kernel<X>::template exact_term<Rank>(x));
        } else if constexpr (has_words && computed<X>) {
            const dynamic_view<const i32, Rank> result(dense_elements(x), padded<Rank>(x.shape()));
            return term_as<T, Rank>(result.as_leaf());
        } else {
            return converted<T, f32>(term_of<Rank>(x));
        }
    }

    /// Describes to = x as a product, if it is one.
    template <class View, class X>
    bool as_product(const View& to, const X& x, product& p) {
        if constexpr (may_fuse<X> && std::same_as<typename View::value_type, f32>) {
            const auto stride = row_stride(to);
            if (!stride || !has_shape(to, x) || !fuses(x)) return false;
            p.output.out = to.data();
            p.output.stride = *stride;
            p.output.columns = to.shape().back();
            describe(x, p);
            return true;
        } else {
            return false;
        }
    }

private:
    template <class T, std::size_t Rank>
    dynamic_view<T, Rank> take(const shape<Rank>& sizes) {
        ++gpu.temporaries;
        return {gpu.scratch.take<block_t<T>>(element_count(sizes) / block_size<T>), sizes};
    }

    template <class View, class X>
    static bool has_shape(const View& to, const X& x) {
        return padded<View::rank>(x.shape()) == to.shape();
    }

    // --- Stored elements

    /// Bit for bit, for one dtype.
    template <class To, class From>
    void copy(const To& to, const From& from) {
        using T = typename To::value_type;
        launch_elementwise(gpu.work, stored_term<block_t<T>, To::rank>(to),
                           with_last(to.shape(), to.shape().back() / block_size<T>),
                           stored_term<const block_t<T>, To::rank>(from));
    }

    // A packed dtype's `encode` and `code` are host functions, so packed tensors are converted there.
    template <class T, class View>
    auto encoded(const View& floats) {
        std::vector<std::byte> blocks(floats.size() / block_size<T> * sizeof(block_t<T>));
        encode<T>(downloaded(floats), blocks);
        auto result = take<T>(floats.shape());
        device_memory::upload(result.data(), blocks.data(), blocks.size());
        return result;
    }
    template <class View>
    auto decoded(const View& packed) {
        const auto blocks = downloaded(dense_copy(packed));
        std::vector<float> values(packed.size());
        decode<typename View::value_type>(std::as_bytes(std::span(blocks)), values);
        auto result = take<f32>(packed.shape());
        device_memory::upload(result.data(), values.data(), values.size() * sizeof(float));
        return result;
    }

    // --- The kinds. Inputs are evaluated from left to right.

    template <std::size_t Rank, class X, std::size_t... I>
    auto applied_term_of(const X& x, std::index_sequence<I...> /*all*/) {
        return applied_to(x.op, term_list{term_as<taken_by<typename X::op_type, I>, Rank>(std::get<I>(x.args))...});
    }

    template <std::size_t Rank, class X>
    auto sized_term_of(const X& x) {
        const auto term = term_of<Rank>(x);
        return sized_term<std::remove_const_t<decltype(term)>>{term, from_back(x.shape())};
    }

    template <class T, std::size_t Rank, class X, std::size_t... I>
    void store_rows(const stored_term<T, Rank>& to, const shape<Rank>& sizes, const X& x,
                    std::index_sequence<I...> /*all*/) {
        const std::size_t widest = std::max({sizes.back(), from_back(std::get<I>(x.args).shape())...});
        launch_rows(gpu.work, to, sizes, x.op, term_list{sized_term_of<Rank>(std::get<I>(x.args))...}, widest);
    }

    template <scan_input How, std::size_t Rank, class X>
    auto scan_input_for(const shape<Rank>& result, const X& x) {
        if constexpr (How == scan_input::like_state)
            return input_like_state<Rank>{dense_floats(x), scan_cut::of(x.shape(), Rank == 3)};
        else if constexpr (How == scan_input::like_result && Rank == 2)
            return channel_input{floats_of<Rank>(x)};
        else
            return input_of_rows<Rank>{floats_of<Rank>(x),
                                       How == scan_input::whole_row ? from_back(x.shape()) : result.back()};
    }

    template <class X, std::size_t... I>
    void compute_scan(const X& x, float* out, std::index_sequence<I...> /*all*/) {
        using Op = decltype(x.op.scan);
        launch_scan(gpu.work, x.op, x.shape(), out,
                    term_list{scan_input_for<scan_input_of<Op, I>()>(x.shape(), std::get<I>(x.args))...});
    }

    template <class T, std::size_t Rank>
    static dynamic_view<T, Rank> dense_view(T* elements, const shape<Rank>& sizes) {
        return {elements, sizes};
    }

    template <class X, std::size_t... I>
    void compute_dense(const X& x, element_of<X>* out, std::index_sequence<I...> /*all*/) {
        [[maybe_unused]] const std::tuple<const element_of<argument<I, X>>*...> inputs{
            dense_elements(std::get<I>(x.args))...};
        cuda_workers workers(gpu);
        device_kernel<X>::run(x.op, workers, dense_view(out, x.shape()),
                              dense_view(std::get<I>(inputs), std::get<I>(x.args).shape())...);
    }

    /// Writes a node's dense result, which is not empty and overlaps none of its inputs.
    template <class X>
    void write_dense(const X& x, element_of<X>* out) {
        if constexpr (computes_itself<X>)
            device_kernel<X>::compute(*this, x, out);
        else if constexpr (node_of<X, scan_op>)
            compute_scan(x, out, every_argument<X>{});
        else
            compute_dense(x, out, every_argument<X>{});
    }

    // --- Products with weights

    /// Neighbouring products that have the same input evaluate it once.
    template <class X>
    product_input input_of(const X& x) {
        static char type = 0;  // only its address is used
        if (last_input_.type == &type && same_values(*static_cast<const X*>(last_input_.node), x))
            return last_input_.rows;
        product_input rows;
        if constexpr (node_of<X, rms_norm_op>) {
            if (const auto& gain = std::get<1>(x.args); element_count(gain.shape()) == x.shape().back()) {
                rows = plain_input(std::get<0>(x.args));
                rows.gain = dense_floats(gain);
                rows.eps = x.op.eps;
            }
        }
        if (rows.gain == nullptr) rows = plain_input(x);
        last_input_ = {&type, &x, rows};
        return rows;
    }

    template <class X>
    product_input plain_input(const X& x) {
        if constexpr (stored_floats<X>)
            if (const auto stride = x.elements.empty() ? 0 : row_stride(x.elements))
                return {x.elements.data(), nullptr, *stride};
        return {materialise(x).data(), nullptr, x.shape().back()};
    }

    template <class X>
    void describe(const X& x, product& p, std::size_t slot = 0) {
        if constexpr (residual_product<X>) {
            p.output.residual = std::get<0>(x.args).elements.data();
            p.output.residual_stride = row_stride(std::get<0>(x.args).elements).value_or(0);
            describe(std::get<1>(x.args), p);
        } else if constexpr (gated_product<X>) {
            describe(std::get<0>(x.args), p);
            describe(std::get<1>(x.args), p, 1);
        } else if constexpr (activated_product<X>) {
            const auto& linear = product_in(x);
            const auto& [input, bias] = linear.args;
            p.matrices[slot] = &linear.op.matrix;
            p.output.bias[slot] = bias.shape()[0] == 0 ? nullptr : dense_floats(bias);
            if (slot > 0) return;
            p.input = input_of(input);
            p.output.function = activation_of<X>().value_or(activation::none);
        } else {
            describe(std::get<0>(x.args), p);
        }
    }

    device_arena::scope scope_;
    struct {
        const void *type = nullptr, *node = nullptr;
        product_input rows;
    } last_input_;
};

template <class View, class X>
void assign_on(engine& gpu, const View& to, const X& x) {
    static_assert(has_kernels<X, device_memory>,
                  "weft: an operation in this expression has no kernel<Op, device_memory>; conv2d and pooling "
                  "run on the CPU alone");
    if constexpr (has_kernels<X, device_memory>) statement(gpu).assign(to, x);
}

}  // namespace weft::detail::cuda
