// The small routes against the general path, bit for bit. Their orders of sums differ by instruction set.
#include <doctest/doctest.h>
#include <support/numbers.hpp>

using namespace weft;

namespace {

using matrix = tensor<f32, dyn, dyn>;

/// x by the general path, which is what an executor's own `assign` takes.
template <class X>
auto generally(const X& x) {
    detail::tensor_for<f32, host_memory, X::extents> result(x.shape());
    cpu_executor({.threads = 1}).assign(result.as_view(), x);
    return result;
}

bool same_bits(const auto& a, const auto& b) {
    return a.shape() == b.shape() && std::memcmp(a.data(), b.data(), a.bytes()) == 0;
}

/// With a `tiny` scale, every product underflows to 0 or -0.
constexpr float tiny = 1e-30F;

template <class Tensor>
Tensor drawn(const Tensor& like, std::uint64_t seed, float scale) {
    Tensor x = like;
    test::fill_normal({x.data(), x.size()}, seed, scale);
    return x;
}

/// The same elements with dyn extents, so that one instantiation of the general path serves every size.
template <class Tensor>
auto loose(const Tensor& x) {
    return detail::view_for<const f32, host_memory, detail::all_dyn<Tensor::rank>()>(x.data(), x.shape());
}

template <class Statement, class... Tensors>
bool inline_code_agrees(Statement statement, const Tensors&... xs) {
    static_assert(detail::routes_of<decltype(statement(xs...))>.registers);
    return same_bits(eval(statement(xs...)), generally(statement(loose(xs)...)));
}

constexpr auto product = [](const auto& a, const auto& b) { return matmul(a, b); };
constexpr auto layer = [](const auto& x, const auto& w, const auto& bias) { return linear(x, w, bias); };
constexpr auto chain = [](const auto& a, const auto& b, const auto& row) { return transpose(a) * b + 0.3F * row; };
constexpr auto row_sums = [](const auto& a) { return sum<1>(a); };
constexpr auto column_means = [](const auto& a) { return mean<0>(a); };

template <std::size_t M, std::size_t K, std::size_t N>
void check_static_extents() {
    for (const float scale : {1.0F, tiny}) {
        CAPTURE(K);
        CAPTURE(scale);
        const auto a = drawn(tensor<f32, M, K>(), 1, scale);
        const auto b = drawn(tensor<f32, K, N>(), 2, scale);
        const auto v = drawn(tensor<f32, K>(), 3, scale);
        CHECK(inline_code_agrees(product, a, b));
        CHECK(inline_code_agrees(product, a, v));
        CHECK(inline_code_agrees(row_sums, a));
        if constexpr (K < 32) {
            CHECK(inline_code_agrees(column_means, a));
            CHECK(inline_code_agrees(chain, drawn(tensor<f32, K, M>(), 4, 1), a, v));
            CHECK(inline_code_agrees(layer, a, drawn(tensor<f32, N, K>(), 5, scale),
                                     drawn(tensor<f32, N>(), 6, scale * scale)));
        }
    }
}

}  // namespace

TEST_CASE("inline code for static extents has the general path's bits") {
    check_static_extents<4, 4, 4>();
    check_static_extents<3, 7, 5>();
    check_static_extents<1, 64, 1>();
}

TEST_CASE("the short path for dyn extents has the general path's bits") {
    const auto agrees = [](const auto& x) {
        static_assert(detail::routes_of<std::remove_cvref_t<decltype(x)>>.short_path);
        auto result = generally(x);
        const auto right = result;
        std::fill(result.begin(), result.end(), 1.0F);
        return detail::assign_staged(result.as_view(), x) && same_bits(result, right);
    };
    for (const shape<3>& sizes :
         {shape<3>{1, 1, 1}, {5, 3, 7}, {1, 130, 67}, {9, 32, 17}, {7, 257, 21}, {64, 64, 64}}) {
        const std::size_t m = sizes[0];
        const std::size_t k = sizes[1];
        const std::size_t n = sizes[2];
        for (const float scale : {1.0F, tiny}) {
            CAPTURE(k);
            CAPTURE(scale);
            const matrix a = drawn(matrix(m, k), 1, scale);
            const matrix b = test::normal(4, k, m);
            const auto v = drawn(tensor<f32, dyn>(k), 3, scale);
            CHECK(agrees(product(a, v)));
            const matrix w = drawn(matrix(k, n), 2, scale);
            CHECK(agrees(product(a, w)));
            CHECK(agrees(chain(b, a, v)));
            CHECK(agrees(layer(a, drawn(matrix(n, k), 5, scale), drawn(tensor<f32, dyn>(n), 6, scale * scale))));
        }
    }
}
