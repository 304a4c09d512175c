#include <weft/weft.hpp>

#include <support/value_rules.hpp>

#include <optional>

using namespace weft;

namespace {

namespace rules = test::value_rules;

struct on_cpu {
    cpu_executor cpu{{.threads = 3}};

    static auto send(const auto& x) { return x; }
    auto fetch(const auto& x) { return eval(cpu, x); }
};

template <class X, class T>
constexpr bool gives = std::same_as<typename X::value_type, T>;

template <class T>
std::vector<T> listed(const tensor<T, dyn>& x) {
    const std::span all(x.data(), x.size());
    return {all.begin(), all.end()};
}

/// A matrix with a random layout: each axis may be broadcast or have gaps, and the two may be transposed.
template <class T>
struct scattered {
    tensor<T, dyn> storage;
    view<T, dyn, dyn> elements;

    scattered(std::uint64_t& state, shape<2> sizes, bool may_broadcast)
        : storage(4 * sizes[0] * sizes[1] + 1), elements(laid_out(state, storage.data() + 1, sizes, may_broadcast)) {
        for (T& value : std::span(storage.data(), storage.size()))
            value = static_cast<T>(std::same_as<T, bool> ? rules::next_word(state) % 2 : rules::next_word(state));
    }

    T operator()(std::size_t row, std::size_t column) const {
        return elements(row % elements.extent(0), column % elements.extent(1));
    }

    static view<T, dyn, dyn> laid_out(std::uint64_t& state, T* data, shape<2> sizes, bool may_broadcast) {
        const auto sometimes = [&] { return rules::next_word(state) % 5 == 0; };
        for (std::size_t& size : sizes)
            if (may_broadcast && size > 0 && sometimes()) size = 1;
        const std::size_t inner = sometimes() ? 2 : 1;
        const std::size_t outer = inner * (sometimes() ? 2 : 1);
        return {data, sizes, sometimes() ? shape<2>{inner, outer * sizes[0]} : shape<2>{outer * sizes[1], inner}};
    }
};

/// Whether each element is less than the next.
struct rises_op : dense_op {
    using value_type = bool;
    static shape<1> result_shape(const shape<1>& x) { return {x[0] - 1}; }
};

/// Its comparison is never used, and so must not stop the compiler.
template <class T>
struct boxed {
    T value;
    bool operator==(const boxed&) const = default;
};

}  // namespace

template <>
struct weft::kernel<rises_op, weft::host_memory> {
    static void run(rises_op /*op*/, cpu_workers& /*cpu*/, const view<bool, dyn>& out, const view<const i32, dyn>& x) {
        for (std::size_t i = 0; i < out.size(); ++i) out(i) = x(i) < x(i + 1);
    }
};

TEST_CASE("i32 arithmetic wraps, divides as NumPy's does, and compares exactly with any number") {
    on_cpu device;
    rules::check_integers(device, 20'001);
}

TEST_CASE("floats compare, classify, convert and divide down as NumPy's do") {
    on_cpu device;
    rules::check_floats(device, 20'001);
    const tensor<f32, dyn> a{1, -7, 7, -1};
    const tensor<f32, dyn> b{0.1F, 2, -2, test::infinity};
    CHECK(listed(eval(floor_divide(a, b))) == std::vector<float>{9, -4, -4, -1});
    CHECK(listed(eval(a % b)) == std::vector<float>{0.09999999F, 1, -1, test::infinity});
}

TEST_CASE("booleans follow logic, and count as 0 and 1") {
    on_cpu device;
    for (const std::size_t n : {0U, 12U, 60U, 61U, 40'001U}) rules::check_booleans(device, n);
}

TEST_CASE("an operation computes in the greatest of bool, i32 and f32 among its operands") {
    const tensor<bool, 1> mask;
    const tensor<i8, 1> codes;
    const tensor<i32, 1> ids;
    const tensor<f16, 1> x;
    static_assert(gives<decltype(mask & true), bool> && gives<decltype(where(x, mask, false)), bool>);
    static_assert(gives<decltype(mask + mask), i32> && gives<decltype(mask & 1), i32>);
    static_assert(gives<decltype(-codes), i32> && gives<decltype(where(mask, 1, 0U)), i32>);
    static_assert(gives<decltype(ids + 1.0), f32> && gives<decltype(ids / (ids + 1)), f32> &&
                  gives<decltype(ids * x), f32>);
    static_assert(gives<decltype(exp(ids)), f32> && gives<decltype(clamp(ids, 0, 0.5)), f32>);
    static_assert(std::same_as<decltype(x * 2), decltype(x * 2.0F)>);
    CHECK(eval(where(mask, 1, 0.5))(0) == 0.5F);
}

TEST_CASE("integers and masks broadcast, follow strides and fill only their destination") {
    cpu_executor cpu({.threads = 3});
    std::uint64_t state = 7;
    for (std::size_t round = 0; round < 120; ++round) {
        CAPTURE(round);
        const shape<2> sizes{rules::next_word(state) % 4, round % 40 == 1 ? 16'500 : rules::next_word(state) % 140};
        const scattered<bool> p(state, sizes, true);
        const scattered<bool> q(state, sizes, true);
        const scattered<i32> ids(state, sizes, true);
        const scattered<i8> codes(state, sizes, true);
        scattered<i32> numbers(state, sizes, false);
        scattered<bool> logic(state, sizes, false);
        scattered<bool> compared(state, sizes, false);
        const auto right_in = [&]<class T>(const scattered<T>& to, auto value) {
            tensor<T, dyn> all = to.storage;
            const view<T, dyn, dyn> part(all.data() + 1, sizes, to.elements.strides());
            for (std::size_t r = 0; r < sizes[0]; ++r)
                for (std::size_t c = 0; c < sizes[1]; ++c) part(r, c) = value(r, c);
            return listed(all);
        };
        const auto right_numbers = right_in(numbers, [&](auto r, auto c) { return p(r, c) ? ids(r, c) : codes(r, c); });
        const auto right_logic = right_in(logic, [&](auto r, auto c) { return p(r, c) && !q(r, c); });
        const auto right_compared = right_in(compared, [&](auto r, auto c) { return (ids(r, c) > 0) != q(r, c); });
        numbers.elements.on(cpu) = where(p.elements, ids.elements, codes.elements);
        logic.elements.on(cpu) = p.elements & ~q.elements;
        compared.elements.on(cpu) = (ids.elements > 0) ^ q.elements;
        CHECK(listed(numbers.storage) == right_numbers);
        CHECK(listed(logic.storage) == right_logic);
        CHECK(listed(compared.storage) == right_compared);
    }
}

TEST_CASE("comparisons, where and integers fuse with each other and with products") {
    cpu_executor cpu({.threads = 2});
    const auto x = test::normal(1, 5, 70);
    const tensor<f32, dyn, dyn> product = linear(x, x);
    tensor<i32, dyn, dyn> chosen(5, 5);
    chosen.on(cpu) = where(linear(x, x) > 0, chosen + 16'777'217, -1);
    for (std::size_t i = 0; i < 25; ++i) CHECK(chosen.data()[i] == (product.data()[i] > 0 ? 16'777'217 : -1));
    tensor<f32, dyn, dyn> y = x;
    y.on(cpu) = where(x > 0, x, y * 2);
    CHECK(cpu.counters().temporaries == 0);
}

TEST_CASE("a C++ integer is never truncated") {
    tensor<i32, dyn> ids{1, 2};
    constexpr std::size_t large = 3'000'000'001;
    CHECK_THROWS_WITH_AS(
        ids + large, "the integer 3000000001 does not fit an i32; to compute in f32, write it as a float", value_error);
    CHECK_THROWS_AS(ids = large, value_error);
    ids += std::size_t{16'777'216};
    CHECK(listed(ids) == std::vector{16'777'217, 16'777'218});
    CHECK(eval(tensor<f32, 1>{2} * large)(0) == 6e9F);
}

TEST_CASE("assignment converts integers and booleans as their dtypes do") {
    tensor<i32, dyn> ids{-300, 0, 7, rules::most};
    CHECK(listed(tensor<i8, dyn>(ids - 1)) == std::vector<i8>{-128, -1, 6, 127});
    tensor<bool, dyn> mask = ids;
    CHECK(to_string(mask) == "[ True False  True  True]");
    CHECK(to_string(mask[0]) == "True");
    slice(mask, 1, 4) &= slice(mask, 0, 3);
    CHECK(listed(mask) == std::vector{true, false, false, true});
    ids %= 256;
    CHECK(listed(ids) == std::vector{212, 0, 7, 255});
    ids = ids * 0.5;
    CHECK(listed(ids) == std::vector{106, 0, 4, 128});
}

TEST_CASE("a dense operation may give booleans") {
    const tensor<i32, dyn> ids{16'777'216, 16'777'217, 3, 4};
    const auto rises = make_expression(rises_op{}, ids + 0);
    CHECK(listed(eval(rises)) == std::vector{true, false, true});
    CHECK(listed(eval(where(rises, 1, -1))) == std::vector{1, -1, 1});
}

TEST_CASE("an expression with no axes is a condition, and == on tensors leaves other comparisons alone") {
    const tensor<f32, dyn> x{1, 2};
    CHECK(x[0] < x[1]);
    CHECK_FALSE(x[0] == 2);
    const std::optional<tensor<f32, dyn>> maybe = x;
    CHECK(maybe != std::nullopt);
    const boxed<tensor<f32, dyn>> box{x};
    CHECK(box.value.shape() == x.shape());
    static_assert(!std::equality_comparable<tensor<f32, dyn>> && !std::convertible_to<decltype(x == -x), bool>);
    const tensor<i32, dyn> ids{1, 2};
    CHECK_FALSE(std::less<>()(&ids, &ids));
    CHECK(detail::same_values(ids + 16'777'217 > 2, ids + 16'777'217 > 2));
    CHECK_FALSE(detail::same_values(ids + 16'777'217 > 2, ids + 16'777'216 > 2));
    CHECK_FALSE(detail::same_values(ids + 16'777'217 > 2, ids + 16'777'217 > 3));
}

TEST_CASE("a generic function that is mapped has xsimd's operators and functions") {
    const tensor<f32, dyn> x{-2, 0.5F, 3};
    const auto generic = [](auto v) -> decltype(v) {
        auto doubled = -v;
        doubled *= -2.0F;
        return xsimd::select(v > 0 && !(v >= 1), doubled, abs(v)) + simd::fma(v, 0, 1);
    };
    const auto by_lanes = [](std::floating_point auto v) { return v > 0 ? v : 0; };
    CHECK(listed(eval(map(generic, x) + 10 * map(by_lanes, x))) == std::vector<float>{3, 7, 34});
}
