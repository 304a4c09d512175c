#include <doctest/doctest.h>
#include <support/numbers.hpp>
#include <support/own_operations.hpp>

namespace weft {

template <>
struct kernel<test::own::length_op, host_memory> {
    static simd::floats run(const test::own::length_op& op, simd::floats a, simd::floats b) {
        return simd::product(op.scale, simd::square_root(simd::fma(a, a, simd::product(b, b))));
    }
};

template <>
struct kernel<test::own::mirror_op, host_memory> {
    static void run(test::own::mirror_op /*op*/, std::span<float> out, std::span<const float> x,
                    std::span<const float> gain) {
        simd::floats total(0);
        simd::for_each_chunk(x.size(), [&](auto chunk) { total += chunk.load(x); });
        const float mean = simd::sum(total) / static_cast<float>(x.size());
        for (std::size_t i = 0; i < x.size(); ++i) out[i] = x[x.size() - 1 - i] * gain[i] - mean;
    }
};

template <>
struct kernel<test::own::wrap_op, host_memory> {
    static std::size_t scratch_floats(const test::own::wrap_op& op, std::size_t n) { return n + op.width; }

    static void run(const test::own::wrap_op& op, std::span<float> out, std::span<const float> x,
                    std::span<float> scratch) {
        std::ranges::fill(scratch, 0.0F);
        std::ranges::copy(x, scratch.begin());
        for (std::size_t i = x.size(); i-- > 0;) scratch[i] += scratch[i + op.width];
        std::copy_n(scratch.begin(), op.width, out.begin());
    }
};

template <>
struct kernel<test::own::argmax_op, host_memory> {
    static void run(const test::own::argmax_op& op, cpu_workers& cpu, const view<i32, dyn>& out,
                    const view<const f32, dyn, dyn>& x) {
        const std::size_t n = x.extent(1);
        cpu.for_each(out.size(), n, n, [&](std::size_t row, std::span<float> copy) {
            std::copy_n(x[row].data(), n, copy.begin());
            out(row) = op.first + static_cast<i32>(std::ranges::max_element(copy) - copy.begin());
        });
    }
};

template <>
struct kernel<test::own::chosen_rows_op<host_memory>, host_memory> {
    static void run(const test::own::chosen_rows_op<host_memory>& op, cpu_workers& cpu, const view<f32, dyn, dyn>& out,
                    const view<const f32, dyn, dyn>& x, const view<const i32, dyn>& rows) {
        const std::size_t n = out.extent(1);
        const auto products = cpu.scratch<f32, dyn, dyn>(x.extent(0), n);
        out.on(cpu) = 0;  // an input that shared its elements would be lost
        products.on(cpu) = linear(x, op.matrix);
        cpu.for_each(rows.size(), n,
                     [&](std::size_t r) { std::copy_n(&products(rows(r) - op.first, 0), n, &out(r, 0)); });
    }
};

template <>
struct kernel<test::own::bank_op, host_memory> {
    static void run(test::own::bank_op /*op*/, scan_rows<float> state, std::span<float> y, std::span<const float> x,
                    std::span<const float> b, scan_rows<const float> rates) {
        simd::for_each_chunk(y.size(), [&](auto chunk) {
            simd::floats total(0);
            for (std::size_t i = 0; i < state.size(); ++i) {
                const simd::floats next =
                    simd::fma(chunk.load(rates[i]), chunk.load(state[i]), simd::product(b[i], chunk.load(x)));
                chunk.store(state[i], next);
                total += next;
            }
            chunk.store(y, total);
        });
    }
};

template <>
struct kernel<test::own::memory_op, host_memory> {
    static std::size_t scratch_floats(test::own::memory_op /*op*/, std::size_t size) { return size; }

    static void run(test::own::memory_op /*op*/, scan_rows<float> state, std::span<float> y, std::span<const float> v,
                    std::span<const float> k, scan_rows<const float> rate, std::span<float> sums) {
        std::ranges::fill(sums, 0.0F);
        for (std::size_t i = 0; i < state.size(); ++i) {
            for (std::size_t j = 0; j < y.size(); ++j) {
                state[i][j] = rate[0][0] * state[i][j] + k[i] * v[j];
                sums[j] += k[i] * state[i][j];
            }
        }
        std::ranges::copy(sums, y.begin());
    }
};

}  // namespace weft

namespace operation_test {

using namespace weft;
using checks = test::own::checks<cpu_executor>;

/// The `==` that it inherits cannot see its setting.
struct comparable_base : elementwise_op {
    bool operator==(const comparable_base&) const = default;
};
struct shift_op : comparable_base {
    float by;
};

}  // namespace operation_test

template <>
struct weft::kernel<operation_test::shift_op, weft::host_memory> {
    static simd::floats run(const operation_test::shift_op& op, simd::floats x) { return x + op.by; }
};

namespace operation_test {

TEST_CASE("one's own elementwise operation broadcasts and fuses") {
    cpu_executor cpu({.threads = 1});
    checks(cpu).elementwise();
}

TEST_CASE("products share an input only if its operations are known to be equal") {
    const tensor<f32, dyn, dyn> x{{1, 1}};
    const weights<f32, dyn, dyn> w(x);
    const auto both = [&](const auto& a, const auto& b) { return item(sum(linear(a, w) + linear(b, w))); };
    using test::own::length_op;
    CHECK(both(make_expression(length_op{{}, 2}, x, 0), make_expression(length_op{{}, 3}, x, 0)) == 10);
    CHECK(both(make_expression(shift_op{{}, 2}, x), make_expression(shift_op{{}, 3}, x)) == 14);
    const auto times = [](float by) { return [by](float value) { return value * by; }; };
    CHECK(both(map(times(2), x), map(times(3), x)) == 10);
}

TEST_CASE("one's own row operation is right in place, strided and nested, on 1 and 3 threads") {
    for (const std::size_t threads : {1U, 3U}) {
        cpu_executor cpu({.threads = threads});
        for (const auto& [rows, n] : {shape<2>{1, 1}, {3, 17}, {400, 130}, {2, 17000}}) checks(cpu).rows(rows, n);
        checks(cpu).row_mistakes();
    }
}

TEST_CASE("one's own dense operation takes and gives exact integers, and holds weights, on 1 and 3 threads") {
    for (const std::size_t threads : {1U, 3U}) {
        cpu_executor cpu({.threads = threads});
        checks(cpu).dense(4000);
    }
}

TEST_CASE("one's own scan matches float64, with the same bits whatever the threads, the cut and the batch") {
    cpu_executor one({.threads = 1});
    cpu_executor three({.threads = 3});
    for (const std::size_t channels : {1U, 37U, 128U, 300U})
        CHECK(checks(one).channel_scan(channels) == checks(three).channel_scan(channels));
    for (const auto& [heads, size] : {shape<2>{1, 1}, {3, 20}, {9, 150}})
        CHECK(checks(one).head_scan(heads, size) == checks(three).head_scan(heads, size));
    checks(three).batched_scans(1000);
    checks(one).scan_mistakes();
}

TEST_CASE("a partial rope turns the first elements of each head and passes the rest") {
    cpu_executor cpu({.threads = 1});
    checks(cpu).partial_rope();
}

}  // namespace operation_test
