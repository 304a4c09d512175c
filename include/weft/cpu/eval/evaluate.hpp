// Maps each kind of node to its kernel, and decides what is fused and what goes through scratch.
//
//   elementwise nodes      fuse with each other, and into whatever reads them
//   norms, rope, lookups   run row by row inside whatever reads whole rows of them, as does a row's own reduction
//   products               fill the tiles of the assignment that they stand in, through elementwise nodes or concat
//   collectives            on one rank, are their argument
//   all the rest           write a dense result: into the destination if it is one, and otherwise into scratch
#pragma once

#include <weft/cpu/attention/attention.hpp>
#include <weft/cpu/eval/aliasing.hpp>
#include <weft/cpu/eval/assignment.hpp>
#include <weft/cpu/eval/elementwise.hpp>
#include <weft/cpu/eval/integers.hpp>
#include <weft/cpu/eval/reduce.hpp>
#include <weft/cpu/eval/row_kernels.hpp>
#include <weft/cpu/matmul/matmul.hpp>
#include <weft/cpu/matmul/packing.hpp>
#include <weft/cpu/observed.hpp>
#include <weft/expr/collective.hpp>

namespace weft::detail::inline WEFT_ISA {

template <class X>
concept by_rows = node_of<X, row_op> || node_of<X, rope_op> || node_of<X, embedding_op<host_memory>> ||
    node_of<X, plain_embedding_op>;

template <class X>
inline constexpr bool has_product = node_of<X, product_op>;
template <std::derived_from<elementwise_op> Op, auto Extents, class... Args>
inline constexpr bool has_product<node<Op, Extents, Args...>> = (has_product<Args> || ...);
template <auto Extents, class X>
inline constexpr bool has_product<node<collective_op<host_memory>, Extents, X>> = has_product<X>;

template <class X>
[[gnu::noinline]] void store(engine& cpu, const strided& to, const X& x);
template <class X>
[[gnu::noinline]] const source& bind(const X& x, frame& in);

/// x, evaluated into scratch.
template <class X>
[[gnu::noinline]] strided materialise(engine& cpu, const X& x) {
    const strided dense = take_dense(cpu, x.shape());
    if (element_count(x.shape()) > 0) store(cpu, dense, x);
    return dense;
}

/// x as row-major floats, where they are if it has them.
template <class X>
const float* dense_floats(engine& cpu, const X& x) {
    if constexpr (stored<X>) {
        if (const strided from(x.elements); from.is_dense_f32()) return reinterpret_cast<const float*>(from.data);
    }
    return reinterpret_cast<const float*>(materialise(cpu, x).data);
}

/// Reads x a whole row at a time.
template <class X>
reader rows_of(const X& x, statement& pass) {
    frame in(pass, x.shape(), frame::cut::rows);
    return in.buffered(bind(x, in));
}

template <class X>
auto term_of(const X& x, frame& in) {
    if constexpr (std::same_as<X, scalar>) {
        return constant_term{x.value};
    } else if constexpr (node_of<X, elementwise_op>) {
        return std::apply(
            [&](const auto&... args) {
                return applied_term<typename X::op_type, decltype(term_of(args, in))...>{&x.op, {term_of(args, in)...}};
            },
            x.args);
    } else {
        return source_term{in.buffered(bind(x, in))};
    }
}

template <by_rows X>
const source& bind_rows(const X& x, frame& in) {
    engine& cpu = in.pass.cpu;
    const auto& first = std::get<0>(x.args);
    if constexpr (node_of<X, row_op>) {
        const auto readers =
            std::apply([&](const auto&... args) { return std::array{in.buffered(bind(args, in))...}; }, x.args);
        return in.make<row_source<typename X::op_type, std::tuple_size_v<decltype(x.args)>>>(x.op, readers);
    } else if constexpr (node_of<X, rope_op>) {
        return in.make<rope_source<>>(in, in.buffered(bind(first, in)), std::get<1>(x.args).elements,
                                      dense_floats(cpu, std::get<2>(x.args)), x.op.options);
    } else if constexpr (node_of<X, plain_embedding_op>) {
        const auto& table = std::get<1>(x.args);
        frame of_table(in.pass, table.shape(), frame::cut::rows);
        return in.make<plain_embedding_source>(checked_ids(strided(first.elements), of_table.rows, cpu.scratch),
                                               bind(table, of_table));
    } else {
        return in.make<embedding_source>(checked_ids(strided(first.elements), x.op.whole, cpu.scratch), x.op,
                                         x.op.table.order ? in.pass.reserve(x.op.table.stored_columns()) : 0);
    }
}

/// The statement's one evaluation of x.
template <class X>
product_input& input_of(const X& x, statement& pass) {
    static char type = 0;  // only its address is used
    for (product_input* input = pass.inputs; input != nullptr; input = input->next)
        if (input->type == &type && same_values(*static_cast<const X*>(input->node), x)) return *input;
    const reader rows = rows_of(x, pass);
    pass.inputs = &pass.cpu.scratch.make<product_input>(&x, &type, rows, from_back(x.shape()), nullptr, pass.inputs);
    return *pass.inputs;
}

/// A plain matrix as panels in scratch: in its own dtype if that is packed, and otherwise in f32.
template <bool InputsFirst, class W>
std::pair<const panel_format*, const std::byte*> pack_plain(engine& cpu, const W& w) {
    constexpr bool keeps_dtype = !InputsFirst && stored<W> && packed_dtype<typename W::value_type>;
    const panel_format& format = panel_format_of<std::conditional_t<keeps_dtype, typename W::value_type, f32>>;
    const std::size_t outputs = w.shape()[InputsFirst ? 1 : 0];
    const std::size_t inputs = w.shape()[InputsFirst ? 0 : 1];
    auto* panels = cpu.scratch.take<std::byte>(matrix_bytes(format, outputs, inputs));
    if constexpr (keeps_dtype) {
        std::fill_n(panels, matrix_bytes(format, outputs, inputs), std::byte{});
        pack_panels(cpu.pool, format, outputs, inputs, panels, [&](std::size_t row, std::size_t /*thread*/) {
            return reinterpret_cast<const std::byte*>(w.elements[row].data());
        });
    } else {
        statement pass(cpu);
        pack_float_panels(pass, rows_of(w, pass), InputsFirst, outputs, inputs, reinterpret_cast<float*>(panels));
    }
    return {&format, panels};
}

template <class X>
const source& bind_product(const X& x, frame& in) {
    engine& cpu = in.pass.cpu;
    product_input& input = input_of(std::get<0>(x.args), in.pass);
    const auto& bias = std::get<1>(x.args);
    const float* offsets = bias.shape()[0] == 0 ? nullptr : dense_floats(cpu, bias);
    if constexpr (node_of<X, linear_op<host_memory>>) {
        return in.make<product>(in, input, format_of(x.op.matrix), x.op.matrix.data.get(), offsets,
                                x.op.matrix.data.get(), x.op.matrix.order.get());
    } else {
        const auto& w = std::get<2>(x.args);
        const auto [format, panels] = pack_plain<node_of<X, plain_linear_op<true>>>(cpu, w);
        const void* address = nullptr;
        if constexpr (stored<decltype(w)>) address = w.elements.data();
        return in.make<product>(in, input, *format, panels, offsets, address);
    }
}

/// A source of x's values, broadcast to the frame.
template <class X>
const source& bind(const X& x, frame& in) {
    if constexpr (stored<X>) {
        return in.stored(strided(x.elements));
    } else if constexpr (std::same_as<X, scalar> || node_of<X, elementwise_op>) {
        return in.make<chain_source<decltype(term_of(x, in))>>(term_of(x, in));
    } else {
        // What is broadcast is computed once, in scratch, and not once for each copy.
        [[maybe_unused]] const bool own_shape = same_shape(x.shape(), in.sizes);
        if constexpr (by_rows<X>) {
            if (own_shape && in.claim_whole_rows()) return bind_rows(x, in);
        } else if constexpr (node_of<X, product_op>) {
            if (own_shape && in.tiled) return bind_product(x, in);
        } else if constexpr (node_of<X, collective_op<host_memory>>) {
            if (x.op.ranks == nullptr) return bind(std::get<0>(x.args), in);
        } else if constexpr (node_of<X, reduce_op>) {
            const auto& input = std::get<0>(x.args);
            const bool per_row = x.op.first_axis + 1 == in.sizes.size() && x.shape().size() == in.sizes.size();
            if (per_row && same_shape(input.shape(), in.sizes) && in.columns <= frame::longest_row &&
                in.claim_whole_rows())
                return in.make<row_reduction_source<>>(x.op.kind, in.buffered(bind(input, in)), in.columns);
        }
        return in.stored(materialise(in.pass.cpu, x));
    }
}

template <class X>
unbound erase(const X& x) {
    using enum frame::cut;
    return {&x, [](const void* node, frame& in) -> const source& { return bind(*static_cast<const X*>(node), in); },
            by_rows<X>       ? rows
            : has_product<X> ? tiles
                             : runs};
}

// compute(statement, node, out) writes a node's dense result.

template <auto Extents, class X>
void compute(statement& pass, const node<reduce_op, Extents, X>& x, float* out) {
    const X& input = std::get<0>(x.args);
    frame in(pass, input.shape(), frame::cut::runs);
    const reader rows = in.buffered(bind(input, in));
    reduce(x.op, in, rows, out, element_count(x.shape()));
}

template <auto Extents, class X>
void compute(statement& pass, const node<collective_op<host_memory>, Extents, X>& x, float* out) {
    const X& own = std::get<0>(x.args);
    const std::size_t count = element_count(own.shape());
    store(pass.cpu, strided(out + x.op.own_offset(count), own.shape()), own);
    x.op.run(out, count, nullptr);
}

template <auto Extents, class A, class B>
void compute(statement& pass, const node<batched_matmul_op, Extents, A, B>& x, float* out) {
    const auto& [a, b] = x.args;
    const std::size_t m = from_back(a.shape(), 1);
    const std::size_t k = from_back(a.shape());
    const std::size_t n = from_back(b.shape());
    // Seen as rows of whole matrices, the batches broadcast as rows do.
    const auto matrices = [&](const auto& side) {
        const auto sizes = with_last(without_axis(side.shape(), side.shape().size() - 1),
                                     from_back(side.shape(), 1) * from_back(side.shape()));
        return row_finder(strided(const_cast<float*>(dense_floats(pass.cpu, side)), sizes),
                          std::span(x.shape()).first(Extents.size() - 1));
    };
    const row_finder lefts = matrices(a);
    const row_finder rights = matrices(b);
    using matrix =
        view<std::conditional_t<Extents.empty(), void, const f32>, dyn, dyn>;  // dependent, to instantiate late
    for (std::size_t batch = 0; batch < row_count(x.shape()) / m; ++batch)
        store(pass.cpu, strided(out + batch * m * n, shape<2>{m, n}),
              matmul(matrix(reinterpret_cast<const float*>(lefts[batch]), m, k),
                     matrix(reinterpret_cast<const float*>(rights[batch]), k, n)));
}

template <auto Extents, class Q>
void compute(statement& pass, const node<cached_attention_op<host_memory>, Extents, Q>& x, float* out) {
    const std::size_t heads = x.shape()[1];
    const std::span sequences(pass.cpu.scratch.take<attended_sequence>(x.op.cache.count), x.op.cache.count);
    for (std::size_t i = 0; i < sequences.size(); ++i) sequences[i] = attended_sequence::of(x.op.cache[i], heads);
    attention_pass<>(pass, sequences, heads, rows_of(std::get<0>(x.args), pass), nullptr, x.op.options, out).run();
}

/// Plain keys and values go through an f32 cache in scratch.
template <auto Extents, class Q, class K, class V, class... Mask>
void compute(statement& pass, const node<attention_op, Extents, Q, K, V, Mask...>& x, float* out) {
    const auto& q = std::get<0>(x.args);
    const auto& k = std::get<1>(x.args);
    const std::size_t heads = from_back(q.shape(), 2);
    const std::size_t queries = from_back(q.shape(), 1);
    const std::size_t keys = from_back(k.shape(), 1);
    const kv_layout layout{kv_dtype::float32, from_back(k.shape(), 2), from_back(k.shape()), from_back(x.shape())};
    const reader key_rows = rows_of(k, pass);
    const reader value_rows = rows_of(std::get<2>(x.args), pass);
    const std::size_t batches = row_count(q.shape()) / (heads * queries);
    const std::span sequences(pass.cpu.scratch.take<attended_sequence>(batches), batches);
    for (std::size_t i = 0; i < batches; ++i) {
        auto* cache = pass.cpu.scratch.take<std::byte>(layout.bytes(keys));
        std::fill_n(cache, layout.bytes(keys), std::byte{});
        store_keys_and_values(pass, {cache, layout, keys, keys, i * layout.heads * keys, 1, keys}, key_rows,
                              value_rows);
        sequences[i] = {cache, layout, queries, keys, i * heads * queries, 1, queries};
    }
    reader mask{};
    if constexpr (sizeof...(Mask) > 0) {
        const auto scores = with_last(q.shape(), keys);
        frame in(pass, scores, frame::cut::rows);
        const auto& added = std::get<3>(x.args);
        if constexpr ((stored<Mask> && ...))
            mask = in.buffered(bind(added, in));
        else
            mask = in.buffered(in.stored(materialise(pass.cpu, added)));
    }
    attention_pass<>(pass, sequences, heads, rows_of(q, pass), sizeof...(Mask) > 0 ? &mask : nullptr, x.op.options, out)
        .run();
}

/// to = x, where `to` is not empty and x does not conflict with it.
template <class X>
void store(engine& cpu, const strided& to, const X& x) {
    if constexpr (requires(statement pass) { compute(pass, x, nullptr); }) {
        if (to.is_dense_f32() && to.has_shape(x.shape())) {
            statement pass(cpu);
            return compute(pass, x, reinterpret_cast<float*>(to.data));
        }
    } else if constexpr (node_of<X, concat_op>) {
        if (to.block_values == 1 && to.has_shape(x.shape())) {
            std::size_t end = 0;
            const auto next = [&](const auto& part) {
                const std::size_t width = from_back(part.shape());
                return assignment{to.columns_from(std::exchange(end, end + width), width), erase(part)};
            };
            return store_all(cpu, std::apply([&](const auto&... parts) { return std::array{next(parts)...}; }, x.args));
        }
    }
    store_all(cpu, std::array{assignment{to, erase(x)}});
}

/// to = x, whatever they share.
template <class T, std::size_t... Extents, class X>
void assign(engine& cpu, const view<T, Extents...>& destination, const X& x) {
    const strided to(destination);
    const arena::scope scope(cpu.scratch);
    if constexpr (requires(statement pass) { compute_codes(pass, x, destination.data()); }) {
        if (destination.is_contiguous() && to.has_shape(x.shape()) && !conflicts(x, to, false)) {
            statement pass(cpu);
            return compute_codes(pass, x, destination.data());
        }
    }
    if constexpr (stored<X> && std::same_as<typename X::value_type, T>) {
        copy_through_scratch(cpu.scratch, to, strided(x.elements));
    } else if constexpr (needs_exact_term<T, X>()) {
        store_exactly<T>(cpu.scratch, to, x);
    } else if (conflicts(x, to, true)) {
        convert(cpu, to, materialise(cpu, x));
    } else {
        store(cpu, to, x);
    }
}

template <class K, class V>
void append(engine& cpu, const cached_sequences& cache, const K& keys, const V& values) {
    statement pass(cpu);
    const reader key_rows = rows_of(keys, pass);
    const reader value_rows = rows_of(values, pass);
    for (std::size_t i = 0; i < cache.count; ++i)
        store_keys_and_values(pass, attended_sequence::of(cache[i], keys.shape()[1]), key_rows, value_rows);
    if (!cpu.observers.empty()) show_appended(pass, cache.layer, keys.shape(), key_rows, value_rows);
}

}  // namespace weft::detail::inline WEFT_ISA
