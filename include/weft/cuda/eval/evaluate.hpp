// Maps each kind of node to its kernel, and decides what is fused and what goes through scratch.
//
//   elementwise nodes, rope, plain lookups   become one term, inside whatever kernel reads them
//   norms and softmax                        are a kernel over their arguments' terms
//   products with weights                    take over an RMS norm before them, and what fusion.hpp lists after them
//   all the rest                             write a dense result: into the destination if it is one, or into scratch
#pragma once

#include <weft/cuda/attention/attention.hpp>
#include <weft/cuda/eval/aliasing.hpp>
#include <weft/cuda/eval/fusion.hpp>
#include <weft/cuda/eval/reduce.hpp>
#include <weft/cuda/recurrence/wkv.hpp>
#include <weft/expr/integers.hpp>

namespace weft::detail::cuda {

template <class T, std::size_t Rank>
struct dynamic_view_of {  // nvcc cannot substitute into the alias alone
    static constexpr shape<Rank> extents = all_dyn<Rank>();
    using type = view_for<T, device_memory, extents>;
};
template <class T, std::size_t Rank>
using dynamic_view = typename dynamic_view_of<T, Rank>::type;

inline auto getter(const cached_sequences& cache) {
    return [&cache](std::size_t i) { return cache[i]; };
}

/// The nodes that `compute` takes.
template <class X>
concept has_dense_kernel = node_of<X, reduce_op> || node_of<X, embedding_op<device_memory>> ||
    node_of<X, plain_linear_op<false>> || node_of<X, plain_linear_op<true>> || node_of<X, batched_matmul_op> ||
    node_of<X, attention_op> || node_of<X, cached_attention_op<device_memory>> ||
    node_of<X, recurrent_op<device_memory>> || node_of<X, collective_op<device_memory>>;

template <class X>
using every_argument = std::make_index_sequence<std::tuple_size_v<decltype(X::args)>>;

/// One assignment or append. Its scratch is given back when it ends.
class statement {
public:
    explicit statement(engine& gpu) : gpu_(gpu), scope_(gpu.scratch) {}

    /// to = x, whatever they share. `to` is not empty.
    template <class View, class X>
    void assign(const View& destination, const X& x) {
        using T = typename View::value_type;
        constexpr std::size_t rank = std::max<std::size_t>(View::rank, 1);
        const dynamic_view<T, rank> to(destination.data(), padded<rank>(destination.shape()),
                                       padded<rank>(destination.strides()));
        if constexpr (stored<X> && std::same_as<typename X::value_type, T>) {
            if (footprint(to).conflicts(x)) return copy(to, dense_copy(x.elements));
            copy(to, x.elements);
        } else if constexpr (needs_exact_term<T, X>()) {
            const auto result = take<T>(to.shape());
            const auto term = exact_term<rank>(x);
            launch_elementwise(gpu_.work, stored_term<T, rank>(result), to.shape(), term);
            copy(to, result);
        } else if constexpr (packed_dtype<T>) {
            copy(to, encoded<T>(materialise(x, to.shape())));
        } else {
            if (footprint(to).conflicts(x)) return store(to, materialise(x, to.shape()).as_leaf());
            store(to, x);
        }
    }

    template <class K, class V>
    void append(const cached_sequences& cache, const K& keys, const V& values, cache_overflows* overflows) {
        const auto key_rows = heads_of(keys);
        const auto value_rows = heads_of(values);
        cuda::append(gpu_.work, cache.count, getter(cache), keys.shape()[0], key_rows, value_rows, overflows);
    }

    /// Elements of any dtype as row-major blocks in scratch.
    template <class View>
    auto dense_copy(const View& from) {
        const auto to = take<typename View::value_type>(padded<std::max<std::size_t>(View::rank, 1)>(from.shape()));
        copy(to, from);
        return to;
    }

private:
    template <class T, std::size_t Rank>
    dynamic_view<T, Rank> take(const shape<Rank>& sizes) {
        ++gpu_.temporaries;
        return {gpu_.scratch.take<block_t<T>>(element_count(sizes) / block_size<T>), sizes};
    }

    // --- Stored elements

    /// Bit for bit, for one dtype.
    template <class To, class From>
    void copy(const To& to, const From& from) {
        using T = typename To::value_type;
        launch_elementwise(gpu_.work, stored_term<block_t<T>, To::rank>(to),
                           with_last(to.shape(), to.shape().back() / block_size<T>),
                           stored_term<const block_t<T>, To::rank>(from));
    }

    template <class View>
    static auto downloaded(const View& dense) {
        using T = typename View::value_type;
        std::vector<block_t<T>> blocks(dense.size() / block_size<T>);
        device_memory::download(blocks.data(), dense.data(), blocks.size() * sizeof(block_t<T>));
        return blocks;
    }

    // A packed dtype's `encode` and `code` are host functions, so packed tensors are converted there.
    template <class T, class View>
    auto encoded(const View& floats) {
        std::vector<std::byte> blocks(floats.size() / block_size<T> * sizeof(block_t<T>));
        encode<T>(downloaded(floats), blocks);
        const auto result = take<T>(floats.shape());
        device_memory::upload(result.data(), blocks.data(), blocks.size());
        return result;
    }
    template <class View>
    auto decoded(const View& packed) {
        const auto blocks = downloaded(dense_copy(packed));
        std::vector<float> values(packed.size());
        decode<typename View::value_type>(std::as_bytes(std::span(blocks)), values);
        const auto result = take<f32>(packed.shape());
        device_memory::upload(result.data(), values.data(), values.size() * sizeof(float));
        return result;
    }

    /// Ids as a dense list. Throws value_error for one that is not below `rows`, unless a graph is being collected.
    template <class View>
    const i32* checked_ids(const View& ids, std::size_t rows) {
        const dynamic_view<const i32, 1> list(ids.is_contiguous() ? ids.data() : dense_copy(ids).data(), ids.size());
        if (gpu_.work.replays()) return list.data();
        for (std::size_t i = 0; const i32 id : downloaded(list)) {
            if (id < 0 || static_cast<std::size_t>(id) >= rows)
                fail<value_error>("embedding: id ", id, " at index ", i, " is not one of the table's ", rows, " rows");
            ++i;
        }
        return list.data();
    }

    // --- Operands, in the forms that kernels take

    /// x, broadcast to `sizes` and evaluated into scratch.
    template <class X, std::size_t Rank>
    dynamic_view<f32, Rank> materialise(const X& x, const shape<Rank>& sizes) {
        const auto dense = take<f32>(sizes);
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

    template <class X>
    rotation rotation_of(const X& x) {
        const stored_term<const i32, 1> positions(std::get<1>(x.args).elements);
        return {positions.data, dense_floats(std::get<2>(x.args)), positions.strides[0], x.op.options.scale,
                x.op.options.interleaved ? 1U : 0U};
    }

    /// The terms of a node's arguments, which are evaluated from left to right.
    template <std::size_t Rank, class X, std::size_t... I>
    auto terms_of(const X& x, std::index_sequence<I...> /*all*/) {
        return term_list{term_of<Rank>(std::get<I>(x.args))...};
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
            return applied_to(x.op, terms_of<Rank>(x, every_argument<X>{}));
        } else if constexpr (node_of<X, rope_op> && rank_of<X> == Rank) {
            const auto turned = term_of<Rank>(std::get<0>(x.args));
            return rope_term<std::remove_const_t<decltype(turned)>>{turned, rotation_of(x), x.shape().back()};
        } else if constexpr (node_of<X, plain_embedding_op>) {
            const auto& [ids, table] = x.args;
            const std::size_t rows = table.shape()[0];
            const dynamic_view<const i32, rank_of<X>> list(checked_ids(ids.elements, rows), with_last(x.shape(), 1));
            return lookup_term<decltype(term_of<2>(table)), Rank>{stored_term<const i32, Rank>(list), term_of<2>(table),
                                                                  rows};
        } else {
            return floats_term<Rank>(materialise(x));
        }
    }

    /// x is [tokens, heads, size].
    template <class X>
    head_rows<const float> heads_of(const X& x) {
        if constexpr (node_of<X, rope_op>) {
            if constexpr (!node_of<argument<0, X>, rope_op>) {
                auto rows = heads_of(std::get<0>(x.args));
                rows.turn = rotation_of(x);
                return rows;
            }
        } else if constexpr (stored_floats<X>) {
            if (const auto& strides = x.elements.strides(); strides[2] == 1)
                return {x.elements.data(), 0, strides[0], strides[1]};
        }
        return {materialise(x).data(), 0, x.shape()[1] * x.shape()[2], x.shape()[2]};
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

    // --- compute(node, out) writes a node's dense result.

    template <auto Extents, class X>
    void compute(const node<reduce_op, Extents, X>& x, float* out) {
        reduce(gpu_, x.op, std::get<0>(x.args).shape(), dense_floats(std::get<0>(x.args)), out);
    }

    template <auto Extents, class Ids>
    void compute(const node<embedding_op<device_memory>, Extents, Ids>& x, float* out) {
        const auto& ids = std::get<0>(x.args).elements;
        const device_matrix table(x.op.table);
        table.format.expand(gpu_.work, {table.panels, nullptr, checked_ids(ids, x.op.whole), table.order(), out,
                                        ids.size(), x.op.first, table.rows, table.slices, x.op.table.columns});
    }

    void multiply_plain(const dense_product& p) {
        if (p.inputs > 0) return gpu_.products.multiply(gpu_.work, p);
        store(dynamic_view<f32, 1>(p.out, p.batches * p.rows * p.outputs), scalar{0});
    }

    template <bool InputsFirst, auto Extents, class... Args>
    void compute(const node<plain_linear_op<InputsFirst>, Extents, Args...>& x, float* out) {
        const auto& [input, bias, w] = x.args;
        const dynamic_view<f32, 2> y(out, element_count(x.shape()) / x.shape().back(), x.shape().back());
        multiply_plain({.x = dense_floats(input),
                        .w = dense_floats(w),
                        .out = out,
                        .rows = y.extent(0),
                        .inputs = input.shape().back(),
                        .outputs = y.extent(1),
                        .inputs_first = InputsFirst});
        if (bias.shape()[0] > 0) store(y, y + dynamic_view<const f32, 1>(dense_floats(bias), y.extent(1)));
    }

    template <auto Extents, class A, class B>
    void compute(const node<batched_matmul_op, Extents, A, B>& x, float* out) {
        const auto& [a, b] = x.args;
        const std::size_t m = from_back(a.shape(), 1);
        const std::size_t k = from_back(a.shape());
        const std::size_t n = from_back(b.shape());
        const auto batched = [&](const auto& side, const auto& sizes) -> const float* {
            return std::ranges::equal(side.shape(), sizes) ? dense_floats(side) : materialise(side, sizes).data();
        };
        multiply_plain({.x = batched(a, with_last(x.shape(), k)),
                        .w = batched(b, with_extent(x.shape(), Extents.size() - 2, k)),
                        .out = out,
                        .rows = m,
                        .inputs = k,
                        .outputs = n,
                        .batches = element_count(x.shape()) / (m * n),
                        .inputs_first = true});
    }

    template <auto Extents, class Q>
    void compute(const node<cached_attention_op<device_memory>, Extents, Q>& x, float* out) {
        const std::size_t heads = x.shape()[1];
        const std::size_t size = x.shape()[2];
        attend(gpu_, {.q = heads_of(std::get<0>(x.args)), .mask = {}, .out = {out, 0, heads * size, size}},
               x.op.cache.count, getter(x.op.cache), heads, x.op.options);
    }

    /// Plain keys and values go through an f32 cache in scratch.
    template <auto Extents, class Q, class K, class V, class... Mask>
    void compute(const node<attention_op, Extents, Q, K, V, Mask...>& x, float* out) {
        using rows = head_rows<const float>;
        const auto& k = std::get<1>(x.args);
        const std::size_t heads = from_back(x.shape(), 2);
        const std::size_t queries = from_back(x.shape(), 1);
        const std::size_t keys = from_back(k.shape(), 1);
        const kv_layout layout{kv_dtype::float32, from_back(k.shape(), 2), k.shape().back(), x.shape().back()};
        const std::size_t batches = element_count(x.shape()) / (heads * queries * layout.value_size);
        auto* caches = gpu_.scratch.take<std::byte>(checked_product(batches, layout.bytes(keys)));
        const auto sequences_of = [&](std::size_t tokens) {
            return [&, tokens](std::size_t i) {
                return cached_sequence{caches + i * layout.bytes(keys), layout, i * tokens, tokens, keys};
            };
        };
        cuda::append(gpu_.work, batches, sequences_of(keys), batches * keys,
                     rows::heads_first(dense_floats(k), layout.heads, keys, layout.key_size),
                     rows::heads_first(dense_floats(std::get<2>(x.args)), layout.heads, keys, layout.value_size));
        attention_job job{.q = rows::heads_first(dense_floats(std::get<0>(x.args)), heads, queries, layout.key_size),
                          .mask = {},
                          .out = head_rows<float>::heads_first(out, heads, queries, layout.value_size)};
        if constexpr (sizeof...(Mask) > 0)
            job.mask = rows::heads_first(materialise(std::get<3>(x.args), with_last(x.shape(), keys)).data(), heads,
                                         queries, keys);
        attend(gpu_, job, batches, sequences_of(queries), heads, x.op.options);
    }

    template <std::derived_from<recurrent_op<device_memory>> Op, auto Extents, class... Args>
    void compute(const node<Op, Extents, Args...>& x, float* out) {
        const auto launch = [&](const auto&... inputs) { cuda::advance(gpu_.work, x.op, x.shape(), out, inputs...); };
        const auto evaluate = [&](const auto&... args) { return std::array{this->floats_of<Extents.size()>(args)...}; };
        std::apply(launch, std::apply(evaluate, x.args));
    }

    template <auto Extents, class X>
    void compute(const node<collective_op<device_memory>, Extents, X>& x, float* out) {
        constexpr std::size_t rank = std::max<std::size_t>(rank_of<X>, 1);
        const X& own = std::get<0>(x.args);
        const std::size_t count = element_count(own.shape());
        store(dynamic_view<f32, rank>(out + x.op.own_offset(count), padded<rank>(own.shape())), own);
        // NCCL needs all ranks to capture a collective together or not at all, and each finds its graphs by itself.
        if (x.op.ranks != nullptr) gpu_.work.between_graphs([&](cudaStream_t stream) { x.op.run(out, count, stream); });
    }

    // --- Assignment

    template <class View, class X>
    static bool has_shape(const View& to, const X& x) {
        return padded<View::rank>(x.shape()) == to.shape();
    }

    template <class View, class... Parts>
    void store_parts(const View& to, const Parts&... parts) {
        std::array<product, sizeof...(Parts)> products;
        std::size_t count = 0;
        std::size_t end = 0;
        const auto next = [&](const auto& part) {
            const std::size_t begin = std::exchange(end, end + part.shape().back());
            if (begin == end) return;
            const View columns = slice<-1>(to, begin, end);
            if (as_product(columns, part, products[count]))
                ++count;
            else
                store(columns, part);
        };
        (next(parts), ...);
        multiply(gpu_, std::span(products).first(count), to.size() / to.shape().back());
    }

    /// to = x, where `to` is not empty and x does not conflict with it.
    template <class View, class X>
    void store(const View& to, const X& x) {
        using T = typename View::value_type;
        constexpr std::size_t rank = View::rank;
        const stored_term<T, rank> elements(to);
        if constexpr (may_fuse<X>) {
            if (product p; as_product(to, x, p)) return multiply(gpu_, {&p, 1}, to.size() / to.shape().back());
        }
        if constexpr (has_dense_kernel<X>) {
            if constexpr (std::same_as<T, f32>)
                if (to.is_contiguous() && has_shape(to, x)) return compute(x, to.data());
        } else if constexpr (node_of<X, row_op>) {
            if (x.shape().back() == to.shape().back())
                return launch_rows(gpu_.work, elements, to.shape(), x.op, terms_of<rank>(x, every_argument<X>{}));
        } else if constexpr (node_of<X, concat_op>) {
            if (has_shape(to, x)) return std::apply([&](const auto&... parts) { store_parts(to, parts...); }, x.args);
        } else {
            static_assert(stored<X> || std::same_as<X, scalar> || node_of<X, elementwise_op> || node_of<X, rope_op> ||
                              node_of<X, plain_embedding_op> || bare_product<X>,
                          "weft: this operation has no CUDA kernel; convolutions and pooling run on the CPU alone");
        }
        launch_elementwise(gpu_.work, elements, to.shape(), term_of<rank>(x));
    }

    engine& gpu_;
    device_arena::scope scope_;
    struct {
        const void *type = nullptr, *node = nullptr;
        product_input rows;
    } last_input_;
};

}  // namespace weft::detail::cuda
