// An operation of each kind as a user would write it, and checks against float64 that run on any executor.
// Their kernels are in expr/operation_test.cpp and cuda/operation_test.cpp.
#pragma once

#include <weft/expr/gather.hpp>
#include <weft/expr/normalise.hpp>
#include <weft/expr/operation.hpp>
#include <weft/expr/rope.hpp>
#include <weft/nn/state.hpp>
#include <weft/nn/step.hpp>

#include <doctest/doctest.h>
#include <support/reference.hpp>
#include <support/values.hpp>

namespace weft::test::own {

/// scale * sqrt(a^2 + b^2). It has a setting and no `==`.
struct length_op : elementwise_op {
    float scale;
};

/// out[i] = x[n - 1 - i] * gain[i] - mean(x), which would be wrong in place.
struct mirror_op : row_op {
    static constexpr std::string_view name = "mirror";
};

/// out[j] = the sum of x[i] for each i that is j modulo `width`.
struct wrap_op : row_op {
    static constexpr std::string_view name = "wrap";
    std::size_t width;

    [[nodiscard]] shape<2> result_shape(const shape<2>& x) const { return {x[0], width}; }
    static constexpr shape<2> result_extents(const shape<2>& x) { return {x[0], dyn}; }
};

/// For each row, `first` plus the index of its greatest value.
struct argmax_op : dense_op {
    using value_type = i32;
    i32 first;

    static shape<1> result_shape(const shape<2>& x) { return {x[0]}; }
};

/// Row r of the result is row `rows[r] - first` of linear(x, matrix).
template <class Memory>
struct chosen_rows_op : dense_op {
    using memory = Memory;
    basic_weights<f32, Memory, dyn, dyn> matrix;
    i32 first;

    [[nodiscard]] shape<2> result_shape(const shape<2>& x, const shape<1>& rows) const {
        if (x[1] != matrix.columns()) throw shape_error("chosen_rows: the input does not fit the matrix");
        return {rows[0], matrix.rows()};
    }
};

/// For each channel c and each i, s[i, c] = rates[i, c] s[i, c] + b[i] x[c]. Then y[c] is the sum of s[i, c] over i.
struct bank_op : scan_op {
    static constexpr std::string_view name = "bank";
    static constexpr std::array inputs{scan_input::like_result, scan_input::whole_row, scan_input::like_state};

    static shape<2> state_shape(const shape<2>& /*x*/, const shape<2>& /*b*/, const shape<2>& rates) { return rates; }
};

/// In each head, S = rate S + k^T v, and then y = k S. Keys and values have their own sizes.
struct memory_op : scan_op {
    static constexpr std::array inputs{scan_input::like_result, scan_input::whole_row, scan_input::like_state};

    static shape<3> state_shape(const shape<3>& v, const shape<3>& k, const shape<1>& /*rates*/) {
        return {v[1], k[2], v[2]};
    }
};

using reference::numbers;

template <class Executor>
class checks {
    using memory = typename Executor::memory;
    using matrix = basic_tensor<f32, memory, dyn, dyn>;
    using indices = basic_tensor<i32, memory, dyn>;

public:
    explicit checks(Executor& exec) : exec_(exec) {}

    void elementwise() {
        matrix a = normal(1, 5, 37);
        const auto b = normal(2, 37);
        const numbers as = read(a);
        const numbers bs = read(b);
        numbers right(as.size());
        for (std::size_t i = 0; i < right.size(); ++i) right[i] = 1 + 2 * std::hypot(3 * as[i], bs[i % 37]);
        const std::size_t temporaries = exec_.counters().temporaries;
        a.on(exec_) = 1 + make_expression(length_op{{}, 2}, 3 * a, b);
        CHECK(exec_.counters().temporaries == temporaries);
        CHECK(max_error(read(a), right) < 1e-6);
        CHECK_THROWS_AS(make_expression(length_op{{}, 2}, a, slice(b, 0, 5)), shape_error);
    }

    void rows(std::size_t count, std::size_t n) {
        const matrix x = normal(1, count, n);
        const auto gain = normal(2, n);
        const numbers once = mirrored(read(x), read(gain));
        const auto mirror = [&](const auto& of) { return make_expression(mirror_op{}, of, gain); };

        matrix y = x;
        y.on(exec_) = mirror(y);
        CHECK(max_error(read(y), once) < 1e-5);

        matrix turned(n, count);
        transpose(turned).on(exec_) = x;
        transpose(turned).on(exec_) = mirror(transpose(turned));
        CHECK(max_error(evaluated(transpose(turned)), once) < 1e-5);

        const numbers nested = mirrored(reference::rms_norm(once, read(gain), 0.5), read(gain));
        numbers wrapped(count * 7);
        for (std::size_t i = 0; i < nested.size(); ++i) wrapped[i / n * 7 + i % n % 7] += nested[i] / 64;
        const auto wrap = make_expression(wrap_op{{}, 7}, mirror(rms_norm(mirror(x), gain, 0.5F)) / 64);
        CHECK(max_error(evaluated(wrap), wrapped) < 1e-5);
    }

    void row_mistakes() {
        const basic_tensor<f32, memory, 2, 3> x;
        static_assert(decltype(make_expression(wrap_op{{}, 7}, x))::extents == shape<2>{2, dyn});
        CHECK_THROWS_WITH_AS(make_expression(mirror_op{}, x, normal(1, 1)),
                             "mirror: the first input is [2, 3] and another is [1], but that must have the first "
                             "one's last extent and broadcast to it",
                             shape_error);
    }

    void dense(std::size_t count) {
        constexpr std::size_t n = 9;
        constexpr i32 first = (1 << 24) + 1;  // no float holds it
        matrix x = normal(1, count, n);
        const matrix w = normal(2, n, n);
        const numbers xs = read(x);
        const numbers products = reference::linear(xs, read(w), n);
        std::vector<i32> best;
        std::vector<i32> doubled;
        numbers chosen;
        for (std::size_t row = 0; row < count; ++row) {
            const numbers values = reference::part(xs, row, n);
            const auto at = static_cast<std::size_t>(std::ranges::min_element(values) - values.begin());
            best.push_back(first + static_cast<i32>(at));
            doubled.push_back(2 * best.back() + 1);
            for (const double value : reference::part(products, at, n)) chosen.push_back(value);
        }
        const auto lowest = make_expression(argmax_op{{}, first}, -x);
        CHECK(integers(eval(exec_, lowest)) == best);

        basic_tensor<i32, memory, dyn, dyn> pairs(count, 2);
        transpose(pairs)[1].on(exec_) = 2 * lowest + 1;
        CHECK(integers(eval(exec_, transpose(pairs)[1])) == doubled);

        numbers halves;
        halves.reserve(count);
        for (const i32 at : best) halves.push_back((at - first) / 2.0);
        CHECK(evaluated(make_expression(argmax_op{{}, 0}, -x) / 2) == halves);

        const chosen_rows_op<memory> op{{}, basic_weights<f32, memory, dyn, dyn>(w), first};
        CHECK_THROWS_AS(make_expression(op, slice<1>(x, 0, 2), lowest), shape_error);
        x.on(exec_) = make_expression(op, x, lowest);
        CHECK(max_error(read(x), chosen) < 1e-5);
    }

    /// Gives the result, which has the same bits however the tokens are cut.
    numbers channel_scan(std::size_t channels) {
        constexpr std::size_t tokens = 40;
        constexpr std::size_t n = 5;
        const matrix both = normal(1, tokens, channels + n);
        const matrix stored_rates = normal(2, channels, n);
        const auto rates = sigmoid(transpose(stored_rates));
        const matrix start = normal(3, n, channels);
        const numbers inputs = read(both);
        const numbers kept = evaluated(rates);
        numbers s = read(start);
        numbers right(tokens * channels, 1);
        for (std::size_t at = 0; at < right.size(); ++at) {
            const double* row = &inputs[at / channels * (channels + n)];
            for (std::size_t i = 0, c = at % channels; i < n; ++i) {
                s[i * channels + c] = kept[i * channels + c] * s[i * channels + c] + row[channels + i] * row[c] / 2;
                right[at] += s[i * channels + c];
            }
        }
        const auto in_calls_of = [&](std::size_t each) {
            matrix state = start;
            matrix y = both;
            for (std::size_t t = 0; t < tokens; t += each) {
                const auto some = slice(y, t, std::min(tokens, t + each));
                const auto x = slice<1>(some, 0, channels);
                x.on(exec_) = 1 + make_scan(bank_op{}, state, x / 2, slice<1>(some, channels, channels + n), rates);
            }
            CHECK(max_error(read(state), s) < 1e-5);
            return evaluated(slice<1>(y, 0, channels));
        };
        numbers whole = in_calls_of(tokens);
        CHECK(max_error(whole, right) < 1e-5);
        CHECK(in_calls_of(17) == whole);
        return whole;
    }

    numbers head_scan(std::size_t heads, std::size_t size) {
        constexpr std::size_t tokens = 6;
        constexpr std::size_t keys = 3;
        auto v = normal(1, tokens, heads, size);
        const auto k = normal(2, tokens, 1, keys);
        const auto rates = normal(3, heads);
        auto state = normal(4, heads, keys, size);
        const numbers vs = read(v);
        const numbers ks = evaluated(softmax(k));
        const numbers kept = evaluated(sigmoid(rates));
        numbers s = read(state);
        numbers right(vs.size());
        for (std::size_t at = 0; at < right.size(); ++at) {
            const std::size_t head = at / size % heads;
            for (std::size_t i = 0; i < keys; ++i) {
                const double key = ks[at / size / heads * keys + i];
                double& entry = s[(head * keys + i) * size + at % size];
                entry = kept[head] * entry + key * vs[at];
                right[at] += key * entry;
            }
        }
        v.on(exec_) = make_scan(memory_op{}, state, v, softmax(k), sigmoid(rates));
        CHECK(max_error(read(v), right) < 1e-5);
        CHECK(max_error(read(state), s) < 1e-5);
        return read(v);
    }

    /// Three sequences take two steps together, and each gets the bits that it would get alone from a plain state.
    void batched_scans(std::size_t channels) {
        using state = basic_model_state<memory>;
        const matrix rates = normal(1, 4, channels);
        const auto head_rates = normal(2, 2);
        const auto both = [&](const auto& x, const auto& of_channels, const auto& of_heads) {
            const auto heads = reshape(x, x.extent(0), 2, channels / 2);
            return std::pair(
                this->evaluated(make_scan(bank_op{}, of_channels, x, slice<1>(x, 0, 4), rates)),
                this->evaluated(make_scan(memory_op{}, of_heads, heads, slice<2>(heads, 0, 3), head_rates)));
        };
        state_layout layout;
        layout.context = 100;
        layout.add(0, recurrent_slot{"bank", {4, channels}});
        layout.add(0, recurrent_slot{"memory", {2, 3, channels / 2}});
        std::vector states(3, state(layout));
        std::vector banks(3, matrix(4, channels));
        std::vector memories(3, basic_tensor<f32, memory, dyn, dyn, dyn>(2, 3, channels / 2));
        for (const shape<4>& edges : {shape<4>{0, 1, 8, 11}, {0, 5, 6, 8}}) {
            const matrix x = normal(edges[1], edges[3], channels);
            const indices positions(edges[3]);
            std::vector<sequence_rows<state>> sequences;
            std::pair<numbers, numbers> alone;
            for (std::size_t i = 0; i < 3; ++i) {
                states[i].prepare(edges[i + 1] - edges[i]);
                sequences.push_back({&states[i], edges[i], edges[i + 1] - edges[i], states[i].length()});
                const auto own = both(slice(x, edges[i], edges[i + 1]), banks[i].as_view(), memories[i].as_view());
                alone.first.insert(alone.first.end(), own.first.begin(), own.first.end());
                alone.second.insert(alone.second.end(), own.second.begin(), own.second.end());
            }
            const step<state> now{sequences, positions};
            CHECK(both(x.as_view(), now.recurrent(0, "bank"), now.recurrent(0, "memory")) == alone);
            for (const auto& one : sequences) one.state->commit(one.rows);
        }
    }

    void scan_mistakes() {
        const matrix x(4, 6);
        matrix state(2, 6);
        CHECK_THROWS_WITH_AS(make_scan(bank_op{}, state, x, matrix(4, 2), matrix(2, 5)),
                             "bank: the result is [4, 6] and an input is [2, 5], but its last extent must be the "
                             "number of channels",
                             shape_error);
        CHECK_THROWS_WITH_AS(make_scan(bank_op{}, state, x, matrix(3, 2), matrix(2, 6)),
                             "bank: the result is [4, 6] and an input is [3, 2], but all its axes before the last "
                             "must broadcast to the result's",
                             shape_error);
        CHECK_THROWS_WITH_AS(make_scan(bank_op{}, state, x, matrix(4, 3), matrix(3, 6)),
                             "bank: the state is [2, 6], but these inputs need [3, 6]", shape_error);
    }

    void partial_rope() {
        const indices positions{0, 7, 100000};
        for (const auto& [size, pairs] : {shape<2>{5, 1}, {8, 0}, {8, 4}, {80, 19}}) {
            for (const bool interleaved : {false, true}) {
                const auto frequencies = normal(1, pairs);
                auto x = normal(2, 3, 2, size);
                const numbers right =
                    reference::rope(read(x), read(positions), read(frequencies), interleaved, 1.5, size);
                const rope_options options{.interleaved = interleaved, .scale = 1.5F, .partial = true};
                CHECK(max_error(evaluated(rope(x, positions, frequencies, options)), right) < 2e-6);
                x.on(exec_) = rope(x, positions, frequencies, options);
                CHECK(max_error(read(x), right) < 2e-6);
            }
        }
        CHECK_THROWS_AS(rope(normal(1, 3, 8), positions, normal(2, 3)), shape_error);
        CHECK_THROWS_AS(rope(normal(1, 3, 8), positions, normal(2, 5), {.partial = true}), shape_error);
    }

    template <std::integral... Sizes>
    static auto normal(std::uint64_t seed, Sizes... sizes) {
        const auto values = test::normal(seed, sizes...);
        basic_tensor<f32, memory, (static_cast<void>(sizeof(Sizes)), dyn)...> x(sizes...);
        memory::upload(x.data(), values.data(), x.bytes());
        return x;
    }

    template <class T, std::size_t... Extents>
    static numbers read(const basic_tensor<T, memory, Extents...>& x) {
        tensor<T, Extents...> copy(x.shape());
        memory::download(copy.data(), x.data(), x.bytes());
        return dense_values(copy);
    }

private:
    template <class X>
    numbers evaluated(const X& x) {
        return read(eval(exec_, x));
    }

    static std::vector<i32> integers(const indices& x) {
        std::vector<i32> all(x.size());
        memory::download(all.data(), x.data(), x.bytes());
        return all;
    }

    static numbers mirrored(const numbers& x, const numbers& gain) {
        const std::size_t n = gain.size();
        numbers out(x.size());
        for (std::size_t start = 0; start < x.size(); start += n) {
            double mean = 0;
            for (std::size_t i = 0; i < n; ++i) mean += x[start + i] / static_cast<double>(n);
            for (std::size_t i = 0; i < n; ++i) out[start + i] = x[start + n - 1 - i] * gain[i] - mean;
        }
        return out;
    }

    Executor& exec_;
};

}  // namespace weft::test::own
