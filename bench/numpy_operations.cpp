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

/// numpy_operations.py says what each input holds.
struct operations {
    tensor<f32, dyn, dyn> x = received<f32>(side, side);
    tensor<f32, dyn, dyn> y = received<f32>(side, side);
    tensor<f32, dyn, dyn> positive = received<f32>(side, side);
    tensor<i32, dyn, dyn> i = received<i32>(side, side);
    tensor<i32, dyn, dyn> j = received<i32>(side, side);
    tensor<i32, dyn, dyn> indices = received<i32>(side, side);
    tensor<bool, dyn, dyn> p = received<bool>(side, side);
    tensor<bool, dyn, dyn> q = received<bool>(side, side);

    void functions(request& offer) const {
        offer("pow", [&] { return pow(positive, y); });
        offer("pow of a number", [&] { return pow(10000, y); });
        offer("pow to 1.7", [&] { return pow(positive, 1.7F); });
        offer("pow to 2", [&] { return pow(x, 2); });
        offer("pow to 3", [&] { return pow(x, 3); });
        offer("pow to 0.5", [&] { return pow(positive, 0.5F); });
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
};

}  // namespace

int main() {
    const operations all;
    for (std::string name; std::getline(std::cin, name);) {
        request offer{name};
        all.functions(offer);
        if (!offer.served) {
            std::cerr << "there is no operation named " << name << '\n';
            return 2;
        }
    }
}
