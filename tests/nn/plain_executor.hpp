// An executor of float64 loops, in a memory space of its own. It shows that nn/ needs nothing of cpu/, and is the
// reference for whole models.
#pragma once

#include <weft/expr/attention.hpp>
#include <weft/expr/collective.hpp>
#include <weft/expr/normalise.hpp>
#include <weft/expr/rope.hpp>
#include <weft/expr/values/elementwise.hpp>
#include <weft/expr/values/functions.hpp>

#include <support/reference.hpp>

namespace weft::test {

/// Its bytes are stored inverted, so that code which reads or writes them directly gets nonsense.
struct inverted_memory {
    static void* allocate(std::size_t bytes) { return std::memset(::operator new(bytes), 0xff, bytes); }
    static void deallocate(void* start, std::size_t /*bytes*/) { ::operator delete(start); }
    static void copy(void* to, const void* from, std::size_t bytes) { host_memory::copy(to, from, bytes); }
    static void upload(void* to, const void* from, std::size_t bytes) {
        for (std::size_t i = 0; i < bytes; ++i)
            static_cast<std::byte*>(to)[i] = ~static_cast<const std::byte*>(from)[i];
    }
    static void download(void* to, const void* from, std::size_t bytes) { upload(to, from, bytes); }
};

class plain_executor {
    using numbers = reference::numbers;
    using function = detail::function;

public:
    using memory = inverted_memory;

    template <class T, std::size_t... Extents, class... Sizes>
    static auto scratch(Sizes... sizes) {
        return basic_tensor<T, memory, Extents...>(sizes...);
    }

    template <class View, class Node>
    static void assign(const View& to, const Node& from) {
        const numbers all = compute(from);
        for (std::size_t i = 0; i < to.size(); ++i) put(to.data() + offset(to, i), all[i % all.size()]);
    }

    template <class K, class V>
    static void append(const detail::cached_sequences& cache, const K& keys, const V& values) {
        const numbers k = compute(keys);
        const numbers v = compute(values);
        for (std::size_t s = 0; s < cache.count; ++s) {
            const auto [pages, layout, first_row, rows, end, scales, window] = cache[s];
            const std::size_t width = layout.heads * layout.key_size;
            for (std::size_t i = 0; i < rows * width; ++i) {
                const shape<3> at{end - rows + i / width, i % width / layout.key_size, i % layout.key_size};
                float* page = page_of(pages, at[0]);
                put(page + layout.key_index(at[0], at[1], at[2]), k[first_row * width + i]);
                put(page + layout.value_index(at[0], at[1], at[2]), v[first_row * width + i]);
            }
        }
    }

    template <class T, std::size_t... Extents>
    static numbers compute(const detail::leaf<T, memory, Extents...>& x) {
        numbers all(x.elements.size());
        for (std::size_t i = 0; i < all.size(); ++i) all[i] = get(x.elements.data() + offset(x.elements, i));
        return all;
    }

    static numbers compute(const detail::scalar& x) { return {double{x.value}}; }

    template <class Op, auto Extents, class... Args>
    static numbers compute(const detail::node<Op, Extents, Args...>& x) {
        const std::size_t rows = detail::element_count(x.shape()) / x.shape().back();
        return std::apply([&](const auto&... args) { return apply(x.op, rows, compute(args)...); }, x.args);
    }

private:
    template <class T>
    static double get(const T* from) {
        T value{};
        memory::download(&value, from, sizeof value);
        return value;
    }
    static float* page_of(const detail::kv_pages& pages, std::size_t position) {
        std::byte* page = nullptr;
        memory::download(&page, pages.table + (position / 64 - pages.first), sizeof page);
        return reinterpret_cast<float*>(page + pages.offset);
    }
    static void put(float* to, double exact) {
        const auto value = static_cast<float>(exact);
        memory::upload(to, &value, sizeof value);
    }

    template <class View>
    static std::size_t offset(const View& of, std::size_t index) {
        std::size_t at = 0;
        for (std::size_t axis = View::rank; axis-- > 0; index /= of.extent(axis))
            at += index % of.extent(axis) * of.strides()[axis];
        return at;
    }

    static numbers matrix(const detail::weight_storage& w) {
        return compute(
            basic_view<const f32, memory, dyn>(reinterpret_cast<const float*>(w.data.get()), w.rows * w.columns)
                .as_leaf());
    }

    static numbers apply(detail::builtin_op<function::silu> /*op*/, std::size_t /*rows*/, numbers x) {
        for (double& value : x) value /= 1 + std::exp(-value);
        return x;
    }
    static numbers apply(detail::builtin_op<function::sigmoid> /*op*/, std::size_t /*rows*/, numbers x) {
        for (double& value : x) value = 1 / (1 + std::exp(-value));
        return x;
    }
    static numbers apply(detail::log1p_op /*op*/, std::size_t /*rows*/, numbers x) {
        for (double& value : x) value = std::log1p(value);
        return x;
    }
    static numbers apply(detail::floor_op /*op*/, std::size_t /*rows*/, numbers x) {
        for (double& value : x) value = std::floor(value);
        return x;
    }
    /// The shorter side, such as a scalar, has one value for each run of the longer one's.
    template <function F>
    static numbers apply(detail::builtin_op<F> /*op*/, std::size_t /*rows*/, const numbers& a, const numbers& b) {
        static_assert(F == function::add || F == function::multiply || F == function::divide);
        numbers out(std::max(a.size(), b.size()));
        for (std::size_t i = 0; i < out.size(); ++i) {
            const double left = a[i * a.size() / out.size()];
            const double right = b[i * b.size() / out.size()];
            if constexpr (F == function::divide)
                out[i] = left / right;
            else
                out[i] = F == function::add ? left + right : left * right;
        }
        return out;
    }
    static numbers apply(const detail::rms_norm_op& op, std::size_t /*rows*/, const numbers& x, const numbers& gain) {
        return reference::rms_norm(x, gain, op.eps);
    }
    static numbers apply(const detail::linear_op<memory>& op, std::size_t /*rows*/, const numbers& x,
                         const numbers& bias) {
        return reference::linear(x, matrix(op.matrix), op.matrix.columns, bias);
    }
    static numbers apply(const detail::rope_op& op, std::size_t rows, const numbers& x, const numbers& positions,
                         const numbers& frequencies) {
        return reference::rope(x, positions, frequencies, op.options.interleaved, op.options.scale, x.size() / rows);
    }
    static numbers apply(const detail::embedding_op<memory>& op, std::size_t rows, const numbers& indices) {
        numbers table(op.first * op.table.columns);
        extend(table, matrix(op.table));
        table.resize(op.whole * op.table.columns);
        return gather(indices, table, rows, op.table.columns);
    }
    static numbers apply(const detail::collective_op<memory>& op, std::size_t /*rows*/, const numbers& x) {
        if (op.ranks == nullptr) return x;
        basic_tensor<f32, memory, dyn> out(x.size() * (op.gathers ? op.ranks->size() : 1));
        for (std::size_t i = 0; i < x.size(); ++i) put(out.data() + op.own_offset(x.size()) + i, x[i]);
        op.run(out.data(), x.size(), nullptr);
        return compute(out.as_view().as_leaf());
    }
    static numbers gather(const numbers& indices, const numbers& table, std::size_t rows, std::size_t width) {
        numbers out;
        for (std::size_t row = 0; row < rows; ++row)
            extend(out, reference::part(table, static_cast<std::size_t>(indices[row]), width));
        return out;
    }
    template <auto Extents, class Ids, class Table>
    static numbers compute(const detail::node<detail::plain_embedding_op, Extents, Ids, Table>& x) {
        return gather(compute(std::get<0>(x.args)), compute(std::get<1>(x.args)), x.shape()[0], x.shape()[1]);
    }
    static numbers apply(detail::concat_op /*op*/, std::size_t rows, const auto&... parts) {
        numbers out;
        for (std::size_t row = 0; row < rows; ++row)
            (extend(out, reference::part(parts, row, parts.size() / rows)), ...);
        return out;
    }

    static numbers apply(const detail::cached_attention_op<memory>& op, std::size_t query_rows, const numbers& q,
                         const numbers& /*no sinks*/) {
        const std::size_t size = q.size() / query_rows;
        const std::size_t heads =
            query_rows / (op.cache[op.cache.count - 1].first_row + op.cache[op.cache.count - 1].rows);
        numbers out;
        for (std::size_t s = 0; s < op.cache.count; ++s) {
            const auto [pages, layout, first_row, rows, end, scales, window] = op.cache[s];
            for (std::size_t row = 0; row < rows * heads; ++row) {
                const std::size_t kv_head = row % heads / (heads / layout.heads);
                numbers k;
                numbers v;
                for (std::size_t i = 0; i < end * size; ++i) {
                    const float* page = page_of(pages, i / size);  // the tests are too short for one to be given back
                    k.push_back(get(page + layout.key_index(i / size, kv_head, i % size)));
                    v.push_back(get(page + layout.value_index(i / size, kv_head, i % size)));
                }
                extend(out, reference::attend(reference::part(q, first_row * heads + row, size), k, v,
                                              static_cast<long>(end - rows + row / heads), op.options.causal,
                                              op.options.window, 1 / std::sqrt(size)));
            }
        }
        return out;
    }

    static void extend(numbers& all, const numbers& more) { all.insert(all.end(), more.begin(), more.end()); }
};

}  // namespace weft::test

template <>
struct weft::detail::backend<weft::test::inverted_memory> {
    using memory = test::inverted_memory;

    template <std::same_as<f32> T>
    static weight_storage pack_rows(std::size_t rows, std::size_t columns, const auto& /*order*/, const auto& fill,
                                    std::size_t /*threads*/) {
        basic_tensor<f32, memory, dyn, dyn> matrix(rows, columns);
        std::vector<std::byte> bytes(columns * sizeof(float));
        for (std::size_t row = 0; row < rows; ++row) {
            fill(row, std::span(bytes));
            memory::upload(matrix[row].data(), bytes.data(), bytes.size());
        }
        return pack(matrix);
    }

    static weight_storage pack(const basic_view<const f32, memory, dyn, dyn>& matrix) {
        static constexpr weight_format format{"f32"};
        const auto copy = std::make_shared<basic_tensor<f32, memory, dyn, dyn>>(matrix.shape());
        test::plain_executor::assign(copy->as_view(), matrix.as_leaf());
        return {{copy, reinterpret_cast<const std::byte*>(copy->data())},
                &format,
                matrix.extent(0),
                matrix.extent(1),
                copy->bytes()};
    }
};
