// Times small statements against Eigen, in turn, and prints weft's time over Eigen's.
#include <weft/weft.hpp>

#include "timing.hpp"

WEFT_BEGIN_INTRINSICS
#include <Eigen/Core>
WEFT_END_INTRINSICS

#include <cmath>
#include <cstdio>

using namespace weft;

namespace {

bool all_agree = true;

/// One side of a comparison: a result and three operands.
template <class Result, class A, class B = A>
struct operands {
    Result y;
    A a;
    B b, c;
};

/// Runs a statement many times. The compiler must take it that anything may read or change the operands in between.
template <class Operands, class Statement>
[[gnu::noinline]] void repeat(Operands& x, const Statement& statement, std::size_t times) {
    for (std::size_t i = 0; i < times; ++i) {
        statement(x.y, x.a, x.b, x.c);
        asm volatile("" : : "r"(&x) : "memory");
    }
}

template <class Tensor>
void fill(Tensor& x, float seed) {
    for (std::size_t i = 0; i < static_cast<std::size_t>(x.size()); ++i)
        x.data()[i] = std::sin(seed * static_cast<float>(i + 1));
}

/// `target` is the most that the ratio should be, or 0 for none.
template <class Ours, class Theirs, class Our, class Their>
void compare(const char* name, double target, Ours ours, Theirs theirs, const Our& our, const Their& their) {
    const auto fill_all = [](auto& x) {
        fill(x.a, 1);
        fill(x.b, 2);
        fill(x.c, 3);
    };
    fill_all(ours);
    fill_all(theirs);
    const std::size_t times = 1 + 100'000 / ours.a.size();  // which hides the clock
    const auto seconds =
        bench::median_seconds({[&] { repeat(ours, our, times); }, [&] { repeat(theirs, their, times); }}, 5);
    bool agree = true;
    for (std::size_t i = 0; i < ours.y.size(); ++i)
        agree = agree && std::abs(ours.y.data()[i] - theirs.y.data()[i]) < 1e-3F;
    all_agree = all_agree && agree;
    const double to_nanoseconds = 1e9 / static_cast<double>(times);
    std::printf("%-42s %9.1f %9.1f %7.2f", name, seconds[0] * to_nanoseconds, seconds[1] * to_nanoseconds,
                seconds[0] / seconds[1]);
    if (target > 0) std::printf(" %7.1f", target);
    std::printf("%s\n", agree ? "" : "  THE RESULTS DIFFER");
}

// Eigen's matrices are row-major, so that both sides see the same bytes, and are told where nothing overlaps.
template <int Rows, int Columns = Rows>
using eigen_matrix = Eigen::Matrix<float, Rows, Columns, Columns == 1 ? Eigen::ColMajor : Eigen::RowMajor>;

#define STATEMENT(...)                                                                          \
    [&](auto& y, const auto& a, [[maybe_unused]] const auto& b, [[maybe_unused]] const auto& c) \
        WEFT_INLINE_LAMBDA { __VA_ARGS__; }

template <int N>
void compare_matrix_vector(const char* name) {
    using vector = tensor<f32, N>;
    compare(name, 0, operands<vector, tensor<f32, N, N>, vector>{},
            operands<eigen_matrix<N, 1>, eigen_matrix<N>, eigen_matrix<N, 1>>{}, STATEMENT(y = matmul(a, b) + c),
            STATEMENT(y.noalias() = a * b + c));
}

template <int N>
void compare_static() {
    using ours = operands<tensor<f32, N, N>, tensor<f32, N, N>>;
    using theirs = operands<eigen_matrix<N>, eigen_matrix<N>>;
    const std::string size = "static " + std::to_string(N) + "x" + std::to_string(N);
    const double target = N == 3 ? 0 : 1.2;
    compare((size + " product").c_str(), target, ours{}, theirs{}, STATEMENT(y = matmul(a, b)),
            STATEMENT(y.noalias() = a * b));
    if constexpr (N == 8)  // from this size, Eigen's `*` calls its kernel for large matrices
        compare((size + " product, against lazyProduct").c_str(), 0, ours{}, theirs{}, STATEMENT(y = matmul(a, b)),
                STATEMENT(y.noalias() = a.lazyProduct(b)));
    compare((size + " transposed sum").c_str(), target, ours{}, theirs{}, STATEMENT(y = transpose(a) + b),
            STATEMENT(y = a.transpose() + b));
}

void compare_chain(const char* name, double target, int n, cpu_executor* cpu = nullptr) {
    const tensor<f32, dyn> vector(n);
    const Eigen::ArrayXf array = Eigen::ArrayXf::Zero(n);
    const operands<tensor<f32, dyn>, tensor<f32, dyn>> ours{vector, vector, vector, vector};
    const operands<Eigen::ArrayXf, Eigen::ArrayXf> theirs{array, array, array, array};
    const auto eigen = STATEMENT(y = a * b + 2.0F * c);
    if (cpu == nullptr)
        compare(name, target, ours, theirs, STATEMENT(y = a * b + 2.0F * c), eigen);
    else
        compare(name, target, ours, theirs, STATEMENT(y.on(*cpu) = a * b + 2.0F * c), eigen);
}

void compare_dynamic(int n) {
    using eigen = eigen_matrix<Eigen::Dynamic>;
    const tensor<f32, dyn, dyn> matrix(n, n);
    const eigen zeros = eigen::Zero(n, n);
    const operands<tensor<f32, dyn, dyn>, tensor<f32, dyn, dyn>> ours{matrix, matrix, matrix, matrix};
    const operands<eigen, eigen> theirs{zeros, zeros, zeros, zeros};
    const std::string size = "dynamic " + std::to_string(n) + "x" + std::to_string(n);
    const double target = n == 64 ? 1.1 : 0;
    compare((size + " product").c_str(), target, ours, theirs, STATEMENT(y = matmul(a, b)),
            STATEMENT(y.noalias() = a * b));
    compare((size + " transposed sum").c_str(), target, ours, theirs, STATEMENT(y = transpose(a) + b),
            STATEMENT(y = a.transpose() + b));
}

}  // namespace

int main() {
    std::printf("%-42s %9s %9s %7s %7s\n", std::string(instruction_set).c_str(), "weft, ns", "Eigen, ns", "ratio",
                "target");
    compare_static<3>();
    compare_static<4>();
    compare_static<8>();
    compare_matrix_vector<3>("static 3x3 times a vector, plus one");
    compare_matrix_vector<4>("static 4x4 times a vector, plus one");
    cpu_executor cpu({.threads = 1});
    compare_chain("chain on 64 dynamic floats", 3, 64);
    compare_chain("chain on 64 dynamic floats, on(cpu)", 0, 64, &cpu);
    compare_chain("chain on 4,096 dynamic floats", 1.2, 4096);
    compare_dynamic(8);
    compare_dynamic(64);
    return all_agree ? 0 : 1;
}
