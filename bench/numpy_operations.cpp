// weft's side of numpy_operations.py, which starts this program and takes turns with it.
//
// It reads the inputs' bytes, and then a line for each request. An operation's name is answered with the dtype and
// shape of its result on one line, and then the result's bytes. Each "time" after that is answered with the seconds
// that assigning it to an existing tensor takes, and an empty line ends them.
#include "timing.hpp"

#include <weft/weft.hpp>

#include <iostream>
#include <string>

namespace {

using namespace weft;

constexpr std::size_t side = 1000;

template <class T, std::integral... Sizes>
auto received(Sizes... sizes) {
    tensor<T, (static_cast<void>(sizeof(Sizes)), dyn)...> x(sizes...);
    std::cin.read(reinterpret_cast<char*>(x.data()), static_cast<std::streamsize>(x.bytes()));
    return x;
}

void send(std::string_view dtype, std::span<const std::size_t> sizes, const void* data, std::size_t bytes) {
    std::cout << dtype;
    for (const std::size_t size : sizes) std::cout << ' ' << size;
    std::cout << '\n';
    std::cout.write(static_cast<const char*>(data), static_cast<std::streamsize>(bytes));
}

void answer_timings(const std::function<void()>& work) {
    for (std::string line; std::getline(std::cin, line) && line == "time";)
        std::cout << bench::mean_seconds(work) << '\n';
}

/// Serves the operation that was asked for, and passes over the others.
struct request {
    std::string wanted;
    bool served = false;

    template <class Make>
    void operator()(std::string_view name, const Make& make) {
        if (name != wanted) return;
        served = true;
        decltype(eval(make())) out;
        const std::function<void()> work = [&] { out = make(); };
        work();
        send(dtype_traits<typename decltype(out)::value_type>::name, out.shape(), out.data(), out.bytes());
        answer_timings(work);
    }
};

/// numpy_peers.py says what each input holds.
struct operations {
    tensor<f32, dyn, dyn> x = received<f32>(side, side);
    tensor<f32, dyn, dyn> y = received<f32>(side, side);
    tensor<f32, dyn, dyn> positive = received<f32>(side, side);
    tensor<i32, dyn, dyn> i = received<i32>(side, side);
    tensor<i32, dyn, dyn> j = received<i32>(side, side);
    tensor<i32, dyn, dyn> indices = received<i32>(side, side);
    tensor<bool, dyn, dyn> p = received<bool>(side, side);
    tensor<bool, dyn, dyn> q = received<bool>(side, side);
    tensor<f32, dyn, dyn> near_one = 1 + x / 100;
    tensor<bool, dyn, dyn> none = zeros_like(p);
    tensor<bool, dyn, dyn> every = ones_like(p);
    view<const f32, dyn> flat = reshape(x, -1);
    view<const f32, dyn, dyn> narrow = reshape(x, -1, 4);
    view<const f32, dyn, dyn, dyn> cube = reshape(x, 100, 100, 100);
    view<const f32, dyn, dyn, dyn> blocks = reshape(x, -1, 4, 4);

    [[nodiscard]] view<const f32, dyn, dyn, dyn> filters(std::size_t outputs, std::size_t inputs,
                                                         std::size_t taps) const {
        return view<const f32, dyn, dyn, dyn>(y.data(), outputs, inputs, taps);
    }

    void values(request& offer) const {
        offer("less", [&] { return x < y; });
        offer("greater than a number", [&] { return x > 0; });
        offer("equal", [&] { return x == y; });
        offer("equal of i32", [&] { return i == j; });
        offer("less of i32 and a number", [&] { return i < 5; });
        offer("and", [&] { return p & q; });
        offer("or", [&] { return p | q; });
        offer("xor", [&] { return p ^ q; });
        offer("not", [&] { return !p; });
        offer("and of i32", [&] { return i & j; });
        offer("where", [&] { return where(p, x, y); });
        offer("where of a comparison", [&] { return where(x > 0, x, 0); });
        offer("isnan", [&] { return isnan(x); });
        offer("isinf", [&] { return isinf(x); });
        offer("isfinite", [&] { return isfinite(x); });
        offer("isclose", [&] { return isclose(x, y); });
        offer("allclose", [&] { return full(1, allclose(x, x)); });
        offer("sign", [&] { return sign(x); });
        offer("clamp", [&] { return clamp(x, -1, 1); });
        offer("add of i32", [&] { return i + j; });
        offer("multiply of i32", [&] { return i * j; });
        offer("maximum of i32", [&] { return maximum(i, j); });
        offer("floor_divide of i32", [&] { return floor_divide(i, j); });
        offer("floor_divide of i32 by a number", [&] { return floor_divide(i, 7); });
        offer("remainder of i32", [&] { return i % j; });
        offer("remainder of i32 by a number", [&] { return i % 7; });
        offer("floor_divide", [&] { return floor_divide(x, positive); });
        offer("remainder", [&] { return x % positive; });
        offer("cast to bool", [&] { return cast<bool>(x); });
        offer("cast of bool to f32", [&] { return cast<f32>(p); });
        offer("cast of i32 to f32", [&] { return cast<f32>(i); });
    }

    void functions(request& offer) const {
        offer("pow", [&] { return pow(positive, y); });
        offer("pow of a number", [&] { return pow(10000, y); });
        offer("pow to 1.7", [&] { return pow(positive, 1.7F); });
        offer("pow to 2", [&] { return pow(x, 2); });
        offer("pow to 3", [&] { return pow(x, 3); });
        offer("pow to 0.5", [&] { return pow(positive, 0.5F); });
        offer("pow of i32", [&] { return pow(i, j); });
        offer("pow of i32 to 2", [&] { return pow(i, 2); });
        offer("rsqrt", [&] { return rsqrt(positive); });
        offer("sin", [&] { return sin(x); });
        offer("cos", [&] { return cos(x); });
        offer("erf (PyTorch)", [&] { return erf(x); });
        offer("log1p", [&] { return log1p(positive); });
        offer("expm1", [&] { return expm1(x); });
        offer("softplus", [&] { return softplus(x); });
        offer("floor", [&] { return floor(x); });
        offer("ceil", [&] { return ceil(x); });
        offer("round", [&] { return round(x); });
    }

    void axes(request& offer) const {
        offer("sum", [&] { return sum(x); });
        offer("sum of rows", [&] { return sum<1>(x); });
        offer("sum of columns", [&] { return sum<0>(x); });
        offer("sum of short rows", [&] { return sum<1>(narrow); });
        offer("sum of long columns", [&] { return sum<0>(narrow); });
        offer("sum of the middle axis", [&] { return sum<1>(cube); });
        offer("sum of two axes", [&] { return sum<0, 2>(cube); });
        offer("sum of i32", [&] { return sum(i); });
        offer("sum of bool", [&] { return sum(p); });
        offer("mean of rows", [&] { return mean<1>(x); });
        offer("mean of columns", [&] { return mean<0>(x); });
        offer("max", [&] { return max(x); });
        offer("max of rows", [&] { return max<1>(x); });
        offer("max of columns", [&] { return max<0>(x); });
        offer("min of rows", [&] { return min<1>(x); });
        offer("max of i32", [&] { return max(i); });
        offer("prod of rows", [&] { return prod<1>(near_one); });
        offer("prod of columns", [&] { return prod<0>(near_one); });
        offer("var", [&] { return var(x); });
        offer("var of rows", [&] { return var<1>(x); });
        offer("var of columns", [&] { return var<0>(x); });
        offer("stddev of rows", [&] { return stddev<1>(x); });
        offer("argmax", [&] { return argmax(x); });
        offer("argmax of rows", [&] { return argmax<1>(x); });
        offer("argmax of columns", [&] { return argmax<0>(x); });
        offer("argmin of rows", [&] { return argmin<1>(x); });
        offer("argmax of short rows", [&] { return argmax<1>(narrow); });
        offer("argmax of i32", [&] { return argmax(i); });
        offer("any", [&] { return any(none); });
        offer("any of rows", [&] { return any<1>(none); });
        offer("any of columns", [&] { return any<0>(none); });
        offer("all", [&] { return all(every); });
        offer("any that is found at once", [&] { return any(p); });
        offer("cumsum", [&] { return cumsum(positive); });
        offer("cumsum of rows", [&] { return cumsum<1>(positive); });
        offer("cumsum of columns", [&] { return cumsum<0>(positive); });
        offer("cumsum of i32", [&] { return cumsum<1>(i); });
        offer("logsumexp of rows", [&] { return logsumexp<1>(x); });
        offer("logsumexp of columns", [&] { return logsumexp<0>(x); });
        offer("softmax of rows", [&] { return softmax<1>(x); });
        offer("softmax of columns", [&] { return softmax<0>(x); });
        offer("log_softmax of rows", [&] { return log_softmax<1>(x); });
        offer("log_softmax of columns", [&] { return log_softmax<0>(x); });
        offer("sort", [&] { return sort(flat); });
        offer("sort of rows", [&] { return sort(x); });
        offer("sort of columns", [&] { return sort<0>(x); });
        offer("argsort of rows", [&] { return argsort(x); });
        offer("top_k", [&] { return top_k(flat, 50).values; });
        offer("top_k of rows", [&] { return top_k(x, 8).values; });
    }

    void shapes(request& offer) const {
        const auto list = reshape(indices, -1);
        offer("transpose", [&] { return transpose(x); });
        offer("transpose of bool", [&] { return transpose(p); });
        offer("transpose of short rows", [&] { return transpose(narrow); });
        offer("transpose of a sum", [&] { return transpose(x + y); });
        offer("sum with a transpose", [&] { return transpose(x) + y; });
        offer("permute", [&] { return permute<2, 0, 1>(cube); });
        offer("permute to reversed axes", [&] { return permute<2, 1, 0>(cube); });
        offer("reshape of a sum", [&] { return reshape(x + y, 500, -1); });
        offer("slice of a product", [&] { return slice<1>(x * y, 1, side); });
        offer("slice in steps", [&] { return slice<1>(x, 0, side, 2); });
        offer("broadcast_to of a row", [&] { return broadcast_to(x[0], side, side); });
        offer("broadcast_to of a column", [&] { return broadcast_to(slice<1>(x, 0, 1), side, side); });
        offer("flip", [&] { return flip(x); });
        offer("flip of bool", [&] { return flip(p); });
        offer("flip of rows", [&] { return flip<0>(x); });
        offer("flip of short rows", [&] { return flip<0>(narrow); });
        offer("concat", [&] { return concat<0>(x, y); });
        offer("concat of columns", [&] { return concat<1>(i, j); });
        offer("stack", [&] { return stack(x, y); });
        offer("stack of columns", [&] { return stack<-1>(x, y); });
        offer("pad", [&] { return pad(x, 3); });
        offer("pad by reflection", [&] { return pad(x, 3, {.mode = pad_mode::reflect}); });
        offer("pad of short rows", [&] { return pad<1>(narrow, 1, 1); });
        offer("tril", [&] { return tril(x); });
        offer("triu", [&] { return triu(x, 1); });
        offer("take", [&] { return take(x, indices); });
        offer("take of rows", [&] { return take<0>(x, indices[0]); });
        offer("take of short rows", [&] { return take<0>(narrow, slice(list, 0, 250'000)); });
        offer("take of columns", [&] { return take<1>(x, indices[0]); });
        offer("take_along_axis of rows", [&] { return take_along_axis<1>(x, indices); });
        offer("take_along_axis of columns", [&] { return take_along_axis<0>(x, indices); });
        offer("scatter_add", [&] { return scatter_add<0>(x[0], list, reshape(y, -1)); });
        offer("scatter_add of columns", [&] { return scatter_add<0>(x, indices, y); });
        offer("index_add", [&] { return index_add<0>(x, indices[0], y); });
    }

    void products(request& offer) const {
        offer("matmul of a matrix and a vector", [&] { return matmul(x, y[0]); });
        offer("matmul of a vector and a matrix", [&] { return matmul(y[0], x); });
        offer("matmul of batches", [&] { return matmul(cube, cube); });
        offer("matmul of batches of 4x4", [&] { return matmul(blocks, blocks); });
        offer("matmul of i32", [&] { return matmul(i, j[0]); });
        offer("dot", [&] { return dot(flat, reshape(y, -1)); });
        offer("outer", [&] { return outer(x[0], y[0]); });
        offer("conv1d of one channel", [&] { return conv1d(reshape(x, 1, -1), filters(1, 1, 9)); });
        offer("conv1d of each channel", [&] { return conv1d(x, filters(side, 1, 4), {.groups = side}); });
        offer("conv1d across channels", [&] { return conv1d(reshape(x, 50, -1), filters(50, 50, 3)); });
    }

    static void creation(request& offer) {
        offer("zeros", [] { return zeros(side, side); });
        offer("ones", [] { return ones(side, side); });
        offer("full of i32", [] { return full({side, side}, 7); });
        offer("arange", [] { return arange(side * side); });
        offer("arange of f32", [] { return arange<f32>(side * side); });
        offer("linspace", [] { return linspace(0, 1, side * side); });
        offer("eye", [] { return eye(side); });
        offer("rand", [] { return rand({.seed = 1}, side, side); });
        offer("randn", [] { return randn({.seed = 1}, side, side); });
        offer("randint", [] { return randint({.seed = 1}, 0, 1000, side, side); });
    }
};

}  // namespace

int main() {
    const operations all;
    for (std::string name; std::getline(std::cin, name);) {
        request offer{name};
        all.values(offer);
        all.functions(offer);
        all.axes(offer);
        all.shapes(offer);
        all.products(offer);
        operations::creation(offer);
        if (!offer.served) {
            std::cerr << "there is no operation named " << name << '\n';
            return 2;
        }
    }
}
