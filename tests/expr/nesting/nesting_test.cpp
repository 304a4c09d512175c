// Random nestings of every operation. Each node is evaluated with all that is below it unevaluated, and compared with
// its operation in float64 on its arguments' values, which have been checked in the same way.
#include <doctest/doctest.h>
#include <expr/nesting/array_operations.hpp>
#include <support/any_expression.hpp>
#include <support/numbers.hpp>
#include <support/reference.hpp>
#include <support/wkv_reference.hpp>

#include <deque>
#include <random>
#include <set>

using namespace weft;
using test::any_expression;
namespace reference = test::reference;
namespace wkv_reference = test::wkv_reference;
using namespace test::nesting;

namespace {

template <std::size_t Rank>
using floats = detail::tensor_for<f32, host_memory, any_expression<Rank>::extents>;

constexpr std::size_t most_elements = 34'000;  // two of the longest rows

/// Around each vector's length, a panel, a block of tokens, a strip, a tile, a run and the longest whole row.
constexpr std::array<std::size_t, 18> awkward{1,  2,  3,  4,   5,   7,   9,    15,   17,
                                              32, 34, 65, 129, 130, 258, 1025, 2050, 16386};

/// Rank 0 of two that always have the same values.
struct twin_ranks : collectives<host_memory> {
    [[nodiscard]] std::size_t rank() const override { return 0; }
    [[nodiscard]] std::size_t size() const override { return 2; }
    void broadcast(std::span<std::byte> /*bytes*/) override {}
    void barrier() override {}
    void all_reduce(float* values, std::size_t count, void* /*stream*/) override {
        for (float& value : std::span(values, count)) value *= 2;
    }
    void all_gather(float* values, std::size_t count, void* /*stream*/) override {
        std::copy_n(values, count, values + count);
    }
};

/// Builds and checks one tree. Each method that takes `sizes` gives an expression of that shape.
class nester {
public:
    nester(unsigned seed, cpu_executor& cpu, std::set<std::string>& seen) : random_(seed), cpu_(cpu), seen_(seen) {}

    /// The whole is also written over memory that some of its leaves read: as it lies, or with gaps.
    template <std::size_t Rank>
    void check_tree() {
        shape<Rank> sizes{};
        std::size_t room = below(8) == 0 ? most_elements : 1200;
        for (std::size_t axis = Rank; axis-- > 0;) {
            sizes[axis] = extent(axis + 1 == Rank && Rank == 2 ? room : std::min<std::size_t>(room, 130));
            room /= sizes[axis];
        }
        const std::size_t step = 1 + below(2);
        destination_ = normal(shape<1>{step * element_count(sizes)});
        const known<Rank> root = nested(sizes);
        auto to = slice<-1>(over_destination(with_last(sizes, step * sizes.back())), 0, step * sizes.back(), step);
        reset_states();
        to.on(cpu_) = root.lazy;
        compare("in place: " + root.text, test::values(to), root.values);
    }

private:
    friend array_operations<nester>;

    // --- Choices

    std::size_t below(std::size_t count) { return random_() % count; }

    std::size_t extent(std::size_t most) {
        const auto fitting = std::ranges::upper_bound(awkward, std::max<std::size_t>(most, 1)) - awkward.begin();
        return awkward[below(static_cast<std::size_t>(fitting))];
    }

    /// An extent for a new axis that meets every element of `sizes`.
    std::size_t extent_beside(extents sizes) { return extent(most_elements / element_count(sizes)); }

    /// A shape that broadcasts to `sizes`, and is most often the same.
    template <std::size_t Rank>
    shape<Rank> narrowed(shape<Rank> sizes) {
        for (std::size_t& size : sizes)
            if (below(5) == 0) size = 1;
        return sizes;
    }

    template <std::size_t Rank>
    floats<Rank> normal(const shape<Rank>& sizes) {
        floats<Rank> x(sizes);
        test::fill_normal({x.data(), x.size()}, random_());
        return x;
    }

    /// Weights that int8 holds exactly, with a scale of 1 / 512.
    template <std::size_t Rank>
    floats<Rank> whole_codes(const shape<Rank>& sizes) {
        floats<Rank> w(sizes);
        for (float& value : std::span(w.data(), w.size())) value = (static_cast<float>(below(255)) - 127) / 512;
        *w.data() = 127.0F / 512;
        return w;
    }

    template <std::size_t Rank>
    auto over_destination(const shape<Rank>& sizes) {
        return detail::view_for<f32, host_memory, any_expression<Rank>::extents>(destination_.data(), sizes);
    }

    // --- Checks

    struct carried {
        std::vector<float> now, first;
    };

    /// Zeros, but for the last row of a state of two axes, which is wkv4's.
    template <std::size_t Rank>
    auto new_state(const shape<Rank>& sizes) {
        std::vector<float> first(element_count(sizes));
        if (Rank == 2) std::fill_n(first.rbegin(), sizes.back(), wkv4_empty_exponent);
        states_.push_back({first, first});
        return detail::view_for<f32, host_memory, any_expression<Rank>::extents>(states_.back().now.data(), sizes);
    }

    void reset_states() {
        for (carried& state : states_) std::ranges::copy(state.first, state.now.begin());
    }

    static void compare(const std::string& text, const numbers& got, const numbers& right) {
        INFO(text);
        REQUIRE(got.size() == right.size());
        double worst = 0;
        for (std::size_t i = 0; i < got.size(); ++i)
            worst = std::isfinite(got[i] - right[i]) ? std::max(worst, std::abs(got[i] - right[i])) : HUGE_VAL;
        REQUIRE(worst / std::max(1.0, peak_of(right)) < 5e-5);
    }

    template <std::size_t Rank>
    known<Rank> evaluated(const std::string& name, const any_expression<Rank>& x, const numbers& right) {
        seen_.insert(name);
        reset_states();
        known<Rank> result{x, test::dense_values(eval(cpu_, x)),
                           detail::message(name, x.shape(), '(', std::exchange(arguments_, {}), ')')};
        compare(result.text, result.values, right);
        return result;
    }

    std::optional<detail::frame::cut> any_cut() {
        using enum detail::frame::cut;
        constexpr std::array<std::optional<detail::frame::cut>, 6> cuts{rows, runs, tiles, tiles};
        return cuts[below(cuts.size())];
    }

    template <class X>
    known<detail::rank_of<X>> checked(const char* name, const X& x, const numbers& right) {
        return evaluated(name, any_expression<detail::rank_of<X>>(x, any_cut()), right);
    }

    // --- Trees

    /// An argument for the node being built. It is scaled to at most 4, so that no operation magnifies an error.
    template <std::size_t Rank>
    known<Rank> nested(const shape<Rank>& sizes) {
        const std::string earlier = std::exchange(arguments_, {});
        const bool deeper = depth_ < 4 && below(depth_ + 2) < 2;
        ++depth_;
        std::optional<known<Rank>> x;
        while (!x) x = deeper ? operation(sizes) : stored(sizes);
        --depth_;
        if (const double peak = peak_of(x->values); peak > 4) {
            const auto by = static_cast<float>(peak / 4);
            arguments_ = x->text;
            x = checked("scaled", x->lazy / by, table_of(x->values.size(), [&](auto i) { return x->values[i] / by; }));
        }
        arguments_ = earlier + (earlier.empty() ? "" : ", ") + x->text;
        return *x;
    }

    /// Nothing, if the one that it chose cannot have this shape.
    template <std::size_t Rank>
    std::optional<known<Rank>> operation(const shape<Rank>& sizes) {
        if constexpr (Rank == 2)
            if (below(2) == 0) return array_operations<nester>(*this, sizes).any_one();
        switch (below(Rank == 4 ? 6 : 11)) {
            case 0: return combined(sizes);
            case 1: return centred(sizes);
            case 2: return collective(sizes);
            case 3:
            case 4: return special(sizes);
            case 5: return across_ranks(sizes);
            default: break;
        }
        if constexpr (Rank < 4) {
            switch (below(7)) {
                case 0:
                case 1: return along_rows(sizes);
                case 2: return joined(sizes);
                case 3: return looked_up(sizes);
                case 4: return reduction(sizes);
                default: return product(sizes);
            }
        }
        return {};
    }

    template <std::size_t Rank>
    std::optional<known<Rank>> stored(const shape<Rank>& sizes) {
        const std::size_t n = sizes.back();
        const auto leaf = [&](const char* name, const auto& x) { return checked(name, x, test::values(x.elements)); };
        constexpr auto all = any_expression<Rank>::extents;
        using readable = detail::view_for<const f32, host_memory, all>;
        switch (below(6)) {
            case 0: return leaf("f16", detail::tensor_for<f16, host_memory, all>(normal(sizes)).as_leaf());
            case 1:
                if (n % 32 != 0) return {};
                return leaf("q8_0", detail::tensor_for<q8_0, host_memory, all>(normal(sizes)).as_leaf());
            case 2: return leaf("strided", slice<-1>(readable(normal(with_last(sizes, 2 * n))), 1, 2 * n, 2).as_leaf());
            case 3:
                if (element_count(sizes) > destination_.size()) return {};
                return leaf("destination", over_destination(sizes).as_leaf());
            default: return leaf("f32", normal(sizes).as_leaf());
        }
    }

    template <std::size_t Rank>
    known<Rank> combined(const shape<Rank>& sizes) {
        const auto a = nested(sizes);
        const auto b = nested(narrowed(sizes));
        const numbers bs = b.as(sizes);
        return checked("multiply", a.lazy * b.lazy, table_of(bs.size(), [&](auto i) { return a.values[i] * bs[i]; }));
    }

    template <int Axis, std::size_t Rank>
    any_expression<Rank> any_reduction(const known<Rank>& x, std::size_t kind) {
        const auto cut = any_cut();
        switch (kind) {
            case 0: return {sum<Axis>(x.lazy, keepdims), cut};
            case 1: return {mean<Axis>(x.lazy, keepdims), cut};
            case 2: return {max<Axis>(x.lazy, keepdims), cut};
            default: return {min<Axis>(x.lazy, keepdims), cut};
        }
    }

    /// Less each row's own reduction of something else.
    template <std::size_t Rank>
    known<Rank> centred(const shape<Rank>& sizes) {
        const auto a = nested(sizes);
        const auto b = nested(sizes);
        const std::size_t n = sizes.back();
        const std::size_t kind = 1 + below(3);
        const numbers each = reduced(b.values, n, 1, kind);
        return checked("centred", a.lazy - any_reduction<-1>(b, kind),
                       table_of(a.values.size(), [&](auto i) { return a.values[i] - each[i / n]; }));
    }

    template <std::size_t Rank>
    known<Rank> reduction(const shape<Rank>& sizes) {
        const std::size_t length = extent_beside(sizes);
        const std::size_t kind = below(4);
        if (sizes.back() == 1) {
            const auto x = nested(with_last(sizes, length));
            return evaluated("row reduction", any_reduction<-1>(x, kind), reduced(x.values, length, 1, kind));
        }
        if (sizes[0] == 1) {
            const auto x = nested(detail::with_extent(sizes, 0, length));
            return evaluated("column reduction", any_reduction<0>(x, kind),
                             reduced(x.values, length, element_count(sizes), kind));
        }
        const auto a = nested(sizes);
        const auto b = nested(sizes);
        const double whole = reduced(b.values, b.values.size(), 1, 1)[0];
        return checked("whole reduction", a.lazy + mean(b.lazy),
                       table_of(a.values.size(), [&](auto i) { return a.values[i] + whole; }));
    }

    /// Takes in an expression of one more axis or one fewer.
    template <std::size_t Rank>
    std::optional<known<Rank>> across_ranks(const shape<Rank>& sizes) {
        if constexpr (Rank > 2) {
            if (below(2) == 0) {
                const auto a = nested(sizes);
                const auto b = nested(detail::without_axis(sizes, 0));
                const numbers bs = b.as(sizes);
                return checked("broadcast", a.lazy + b.lazy,
                               table_of(bs.size(), [&](auto i) { return a.values[i] + bs[i]; }));
            }
        }
        if constexpr (Rank < 4) {
            const std::size_t length = std::min<std::size_t>(extent_beside(sizes), 5);
            const auto x = nested(detail::with_appended(with_last(sizes, length), sizes.back()));
            return checked("dropped axis", sum<-2>(x.lazy), reduced(x.values, length, sizes.back(), 0));
        }
        return {};
    }

    template <std::size_t Rank>
    known<Rank> collective(const shape<Rank>& sizes) {
        const any_ranks ranks = below(3) == 0 ? any_ranks(twins_) : any_ranks();
        const std::size_t count = element_count(sizes);
        if (below(3) == 0 && sizes[0] % ranks.size() == 0) {
            const auto x = nested(detail::with_extent(sizes, 0, sizes[0] / ranks.size()));
            return checked("all_gather", ranks.all_gather(x.lazy),
                           table_of(count, [&](auto i) { return x.values[i % x.values.size()]; }));
        }
        const auto x = nested(sizes);
        const auto copies = static_cast<double>(ranks.size());
        return checked("all_reduce", ranks.all_reduce(x.lazy),
                       table_of(count, [&](auto i) { return copies * x.values[i]; }));
    }

    /// The large eps keeps a row of equal values from magnifying its rounding.
    template <std::size_t Rank>
    known<Rank> along_rows(const shape<Rank>& sizes) {
        const std::size_t n = sizes.back();
        const auto x = nested(sizes);
        const std::size_t which = below(n % 2 == 0 ? 5 : 4);
        if (which == 0) return checked("softmax", softmax(x.lazy), reference::softmax(x.values, n));
        if (which == 1) return unit_rows(x);
        if (which == 4) {
            tensor<i32, dyn> positions(sizes[0]);
            for (i32& position : std::span(positions.data(), sizes[0])) position = static_cast<i32>(below(50));
            auto frequencies = normal(shape<1>{n / 2});
            const bool interleaved = below(2) == 0;
            const numbers right =
                reference::rope(x.values, test::values(positions), test::values(frequencies), interleaved, 1);
            return checked("rope",
                           rope(x.lazy, std::move(positions), std::move(frequencies), {.interleaved = interleaved}),
                           right);
        }
        const auto gain = nested(with_last(narrowed(sizes), n));
        const numbers gains = gain.as(sizes);
        const numbers plain = reference::norm(x.values, numbers(n, 1), {}, 0.25, which == 3);
        const numbers scaled = table_of(gains.size(), [&](auto i) { return plain[i] * gains[i]; });
        if (which == 2) return checked("rms_norm", rms_norm(x.lazy, gain.lazy, 0.25F), scaled);
        const auto bias = nested(sizes);
        return checked("layer_norm", layer_norm(x.lazy, gain.lazy, bias.lazy, 0.25F),
                       table_of(gains.size(), [&](auto i) { return scaled[i] + bias.values[i]; }));
    }

    template <std::size_t Rank>
    known<Rank> unit_rows(const known<Rank>& x) {
        const std::size_t n = x.lazy.shape().back();
        const std::size_t count = x.values.size();
        const numbers squares = reduced(table_of(count, [&](auto i) { return x.values[i] * x.values[i]; }), n, 1, 0);
        return checked("l2_norm", l2_norm(x.lazy, 0.25F), table_of(count, [&](auto i) {
                           return x.values[i] / std::max(std::sqrt(squares[i / n]), 0.25);
                       }));
    }

    template <std::size_t Rank>
    std::optional<known<Rank>> joined(const shape<Rank>& sizes) {
        const std::size_t n = sizes.back();
        if (n == 1) return {};
        const std::size_t left = extent(n - 1);
        const auto a = nested(with_last(sizes, left));
        const auto b = nested(with_last(sizes, n - left));
        return checked("concat", concat(a.lazy, b.lazy), table_of(element_count(sizes), [&](auto i) {
                           return i % n < left ? a.values[i / n * left + i % n]
                                               : b.values[i / n * (n - left) + i % n - left];
                       }));
    }

    template <std::size_t Rank>
    known<Rank> looked_up(const shape<Rank>& sizes) {
        const std::size_t n = sizes.back();
        const shape<2> table_sizes{n > 2050 ? 2 : extent(9), n};
        detail::tensor_for<i32, host_memory, detail::all_dyn<Rank - 1>()> ids(detail::without_axis(sizes, Rank - 1));
        for (i32& id : std::span(ids.data(), ids.size())) id = static_cast<i32>(below(table_sizes[0]));
        const auto rows_of = [&](const numbers& table) {
            return table_of(ids.size() * n,
                            [&](auto i) { return table[static_cast<std::size_t>(ids.data()[i / n]) * n + i % n]; });
        };
        if (below(2) == 0) {
            const auto [table, held] = any_matrix(table_sizes);
            return checked("embedding", embedding(eval(ids), table), rows_of(held));
        }
        const auto table = nested(table_sizes);
        return checked("plain embedding", embedding(eval(ids), table.lazy), rows_of(table.values));
    }

    std::pair<any_weights, numbers> any_matrix(const shape<2>& sizes) {
        const auto plain = normal(sizes);
        if (sizes[1] % 32 != 0) return {weights<f32, dyn, dyn>(plain), test::values(plain)};
        const tensor<q8_0, dyn, dyn> packed = plain;
        return {weights<q8_0, dyn, dyn>(packed), test::values(packed)};
    }

    template <std::size_t Rank>
    known<Rank> product(const shape<Rank>& sizes) {
        const std::size_t n = sizes.back();
        const std::size_t k = extent_beside(sizes);
        const std::size_t states = states_.size();
        const auto x = nested(with_last(sizes, k));
        const std::size_t which = below(5);
        if (which == 0) {
            const auto w = nested(shape<2>{n, k});
            return checked("plain linear", linear(x.lazy, w.lazy), reference::linear(x.values, w.values, k));
        }
        if (which == 1) {
            const auto w_sizes = detail::with_extent(sizes, Rank - 2, k);
            const auto w = nested(Rank > 2 && below(2) == 0 ? detail::with_extent(w_sizes, 0, 1) : w_sizes);
            return checked(Rank > 2 ? "batched matmul" : "matmul", matmul(x.lazy, w.lazy),
                           multiplied(x.values, w.as(w_sizes), sizes[Rank - 2], k, n));
        }
        const auto [w, held] = any_matrix({n, k});
        if (which == 2 && states == states_.size()) {  // a recurrence may be evaluated only once
            const auto [other, other_held] = any_matrix({n, k});
            const numbers a = reference::linear(x.values, held, k);
            const numbers b = reference::linear(x.values, other_held, k);
            return checked("shared input", relu(linear(x.lazy, w)) * linear(x.lazy, other),
                           table_of(a.size(), [&](auto i) { return std::max(a[i], 0.0) * b[i]; }));
        }
        auto bias = normal(shape<1>{n});
        const numbers right = reference::linear(x.values, held, k, test::values(bias));
        return checked("linear", linear(x.lazy, w, std::move(bias)), right);
    }

    // --- Operations that take one number of axes

    known<2> special(const shape<2>& sizes) {
        const std::size_t n = sizes[1];
        switch (below(6)) {
            case 0: {
                const auto x = nested(sizes);
                return checked("token_shift", token_shift(x.lazy, new_state(shape<1>{n})),
                               table_of(x.values.size(), [&](auto i) { return i < n ? 0 : x.values[i - n]; }));
            }
            case 1:
            case 2: return sizes[0] <= 65 ? weighted_means(sizes) : functions(sizes);
            case 3: return on_codes(sizes);
            default: return functions(sizes);
        }
    }

    known<2> weighted_means(const shape<2>& sizes) {
        const auto k = nested(sizes);
        const auto v = nested(narrowed(sizes));
        const auto u = nested(shape<2>{1, sizes[1]});
        const floats<1> w = filled(shape<1>{sizes[1]}, numbers(sizes[1], -0.5));
        return checked("wkv4", wkv4(k.lazy, v.lazy, -0.5F, u.lazy, new_state(shape<2>{3, sizes[1]})),
                       wkv_reference::plain_wkv4(filled(sizes, k.values), filled(sizes, v.as(sizes)), w,
                                                 filled(w.shape(), u.values)));
    }

    template <std::size_t Rank>
    static floats<Rank> filled(const shape<Rank>& sizes, const numbers& values) {
        floats<Rank> x(sizes);
        for (std::size_t i = 0; i < x.size(); ++i) x.data()[i] = static_cast<float>(values[i]);
        return x;
    }

    known<2> functions(const shape<2>& sizes) {
        const auto first = nested(sizes);
        const auto second = nested(narrowed(sizes));
        const auto& a = first.lazy;
        const auto& b = second.lazy;
        const numbers bs = second.as(sizes);
        const auto right = [&](double (*f)(double, double)) {
            return table_of(bs.size(), [&](auto i) { return f(first.values[i], bs[i]); });
        };
        switch (below(5)) {
            case 0:
                return checked("roots", sqrt(abs(a)) - log(square(b) + 1),
                               right([](double x, double y) { return std::sqrt(std::abs(x)) - std::log(y * y + 1); }));
            case 1:
                return checked("activations", silu(a) + tanh(b) / exp(-gelu(a)), right([](double x, double y) {
                                   return x * logistic(x) +
                                          std::tanh(y) * std::exp(x * std::erfc(-x / std::sqrt(2)) / 2);
                               }));
            case 2:
                return checked("extremes", lerp(maximum(a, 0), minimum(b, 1), 0.25F), right([](double x, double y) {
                                   return 0.75 * std::max(x, 0.0) + 0.25 * std::min(y, 1.0);
                               }));
            case 3:
                return checked("cast", cast<f16>(a) + gelu_tanh(b), right([](double x, double y) {
                                   const double inner = 0.7978845608028654 * (y + 0.044715 * y * y * y);
                                   return f16(static_cast<float>(x)) + y * (1 + std::tanh(inner)) / 2;
                               }));
            default:
                return checked("map", map([](float x, float y) { return std::hypot(x, y); }, a, b),
                               right([](double x, double y) { return std::hypot(x, y); }));
        }
    }

    known<2> on_codes(const shape<2>& sizes) {
        constexpr quantization q = sixteenths;
        if (below(2) == 0) {
            const auto a = nested(sizes);
            const auto b = nested(sizes);
            const numbers as = on_grid(a.values);
            const numbers bs = on_grid(b.values);
            const auto codes = add(relu(quantize(a.lazy, q), q), q, quantize(fake_quantize(b.lazy, q), q), q, q);
            return checked("codes", dequantize(codes, q),
                           on_grid(table_of(as.size(), [&](auto i) { return std::max(as[i], 0.0) + bs[i]; })));
        }
        const std::size_t k = extent_beside(sizes);
        const auto x = nested(with_last(sizes, k));
        const auto w = whole_codes(shape<2>{sizes[1], k});
        const int8_weights<> layer(w, {}, {.input = q, .output = q, .per_channel = false});
        return checked("int8 linear", dequantize(linear(quantize(x.lazy, q), layer), q),
                       on_grid(reference::linear(on_grid(x.values), test::values(w), k)));
    }

    std::optional<known<3>> special(const shape<3>& sizes) {
        const std::size_t which = below(4);
        if (which == 0) return attended(sizes);
        if (element_count(sizes) * std::max(sizes[0], sizes[2]) > 4 * most_elements) return {};
        if (which == 1) return attended_in_cache(sizes);
        return matrix_recurrence(sizes);
    }

    known<3> attended(const shape<3>& sizes) {
        const std::size_t queries = sizes[1];
        const std::size_t keys = extent_beside(sizes);
        const std::size_t size = extent(9);
        const auto q = nested(with_last(sizes, size));
        const auto k = nested(shape<3>{1, keys, size});
        const auto v = nested(shape<3>{1, keys, sizes[2]});
        const auto mask = nested(narrowed(with_last(sizes, keys)));
        const numbers masks = mask.as(with_last(sizes, keys));
        const bool causal = below(2) == 0;
        numbers right;
        for (std::size_t row = 0; row < sizes[0] * queries; ++row) {
            const long position = static_cast<long>(keys + row % queries) - static_cast<long>(queries);
            const numbers out = reference::attend(reference::part(q.values, row, size), k.values, v.values, position,
                                                  causal, 0, 0.25, reference::part(masks, row, keys));
            right.insert(right.end(), out.begin(), out.end());
        }
        return checked("attention", attention(q.lazy, k.lazy, v.lazy, mask.lazy, {.causal = causal, .scale = 0.25F}),
                       right);
    }

    /// A cache, and the step that appends to it.
    struct cached {
        kv_cache cache;
        std::array<sequence_rows<kv_cache>, 1> rows{};
    };

    known<3> attended_in_cache(const shape<3>& sizes) {
        const std::size_t n = sizes[2];
        const auto q = nested(sizes);
        const auto k = nested(shape<3>{sizes[0], 1, n});
        const auto v = nested(shape<3>{sizes[0], 1, n});
        cached& own = caches_.emplace_back(cached{kv_cache({1, 1, n, sizes[0], kv_dtype::float32})});
        own.cache.prepare(sizes[0]);
        own.rows = {{{&own.cache, 0, sizes[0], 0}}};
        const tensor<i32, dyn> positions(sizes[0]);
        const auto layer = step<kv_cache>{own.rows, positions}.cache(0);
        reset_states();
        layer.append(cpu_, k.lazy, v.lazy);
        numbers right;
        for (std::size_t row = 0; row < sizes[0] * sizes[1]; ++row) {
            const numbers out = reference::attend(reference::part(q.values, row, n), k.values, v.values,
                                                  static_cast<long>(row / sizes[1]), true, 0, 1 / std::sqrt(n));
            right.insert(right.end(), out.begin(), out.end());
        }
        return checked("cached attention", attention(q.lazy, layer, {.causal = true}), right);
    }

    /// Between 0 and 1.
    known<3> rate(const shape<3>& sizes) {
        const auto x = nested(narrowed(sizes));
        return checked("sigmoid", sigmoid(x.lazy),
                       table_of(x.values.size(), [&](auto i) { return logistic(x.values[i]); }));
    }

    known<3> matrix_recurrence(const shape<3>& sizes) {
        const shape<3> state_sizes{sizes[1], sizes[2], sizes[2]};
        numbers state(element_count(state_sizes));
        wkv_reference::inputs in(sizes[0], sizes[1], sizes[2]);
        const auto noted = [&](const known<3>& x, wkv_reference::cube& copy) {
            copy = filled(sizes, x.as(sizes));
            return x.lazy;
        };
        const auto w = noted(rate(sizes), in.w);
        const auto r = noted(nested(sizes), in.r);
        const auto k = noted(nested(narrowed(sizes)), in.k);
        const auto v = noted(nested(narrowed(sizes)), in.v);
        if (below(2) == 0)
            return checked("wkv6", wkv6(r, k, v, w, eval(in.u), new_state(state_sizes)),
                           wkv_reference::plain_wkv6(in, state));
        const auto kappa = noted(unit_rows(nested(sizes)), in.kappa);
        const auto a = noted(rate(sizes), in.a);
        return checked("wkv7", wkv7(r, k, v, w, kappa, a, new_state(state_sizes)),
                       wkv_reference::plain_wkv7(in, state));
    }

    std::optional<known<4>> special(const shape<4>& sizes) {
        if (element_count(sizes) > 4000) return {};
        const std::size_t which = below(4);
        if (which < 2) {
            const auto x = nested(sizes);
            const auto pooled = [&](double outside, std::size_t kind) {
                return table_of(x.values.size(), [&](auto i) {
                    return reduced(window_at(x.values, i, sizes[2], sizes[3], outside), 9, 1, kind)[0];
                });
            };
            const pool_options same{.size = 3, .stride = 1, .padding = 1};
            if (which == 0) return checked("max_pool2d", max_pool2d(x.lazy, same), pooled(-HUGE_VAL, 2));
            return checked("avg_pool2d", avg_pool2d(x.lazy, same), pooled(0, 1));
        }
        const std::size_t inputs = extent(5);
        const auto x = nested(detail::with_extent(sizes, 1, inputs));
        const auto filters = whole_codes(shape<4>{sizes[1], inputs, 3, 3});
        if (which == 2)
            return checked("conv2d", conv2d(x.lazy, filters, {}, {.padding = 1}),
                           convolved(x.values, test::values(filters), sizes));
        constexpr quantization q = sixteenths;
        const conv_weights<i8> layer(filters, {}, {.padding = 1}, {.input = q, .output = q, .per_channel = false});
        return checked("int8 conv2d", dequantize(conv2d(quantize(x.lazy, q), layer), q),
                       on_grid(convolved(on_grid(x.values), test::values(filters), sizes)));
    }

    std::mt19937 random_;  // the standard fixes its numbers
    cpu_executor& cpu_;
    std::set<std::string>& seen_;
    std::size_t depth_ = 0;
    std::string arguments_;  // of the node being built, for messages
    floats<1> destination_;
    std::deque<carried> states_;
    std::deque<cached> caches_;
    twin_ranks twins_;
};

}  // namespace

TEST_CASE("random nestings of every operation match float64, at awkward sizes") {
    cpu_executor one({.threads = 1, .activations = activation_dtype::float32});
    cpu_executor three({.threads = 3, .activations = activation_dtype::float32});
    std::set<std::string> seen;
    for (unsigned seed = 0; seed < 600; ++seed) {
        CAPTURE(seed);
        nester tree(seed, seed % 7 == 0 ? three : one, seen);
        if (seed % 6 < 3)
            tree.check_tree<2>();
        else if (seed % 6 < 5)
            tree.check_tree<3>();
        else
            tree.check_tree<4>();
    }
    CHECK(seen.size() == 86);  // every name that is given to `checked`
}
