// Times single kernels against this machine's limits, or against other libraries:  bench-kernels [THREADS [DTYPE...]]
// With dtypes, or `all`, it times only their products and their packing.
#include "blas.hpp"
#include "limits.hpp"

#include <weft/llm/checkpoint/tensors/dtype_table.hpp>
#include <weft/weft.hpp>

WEFT_BEGIN_INTRINSICS
#include <Eigen/Core>
WEFT_END_INTRINSICS

#include <cstdio>
#include <numeric>
#include <random>
#include <string>

namespace {

using namespace weft;
using matrix = tensor<f32, dyn, dyn>;

matrix random_matrix(std::size_t rows, std::size_t columns) {
    matrix x(rows, columns);
    std::minstd_rand bits(1);
    std::uniform_real_distribution<float> uniform(-1, 1);
    for (float& value : std::span(x.data(), x.size())) value = uniform(bits);
    return x;
}

void report(const std::string& name, double amount, double seconds, double limit, const char* unit) {
    std::printf("%-44s %7.1f %s, %3.0f%% of the limit\n", name.c_str(), amount / seconds / 1e9, unit,
                100 * amount / seconds / limit);
}

/// Blocks of any dtype: random values if it has an encoder, and otherwise random bytes, none of which makes a scale
/// subnormal or infinite.
std::vector<std::byte> random_blocks(const detail::dtype_entry& type, std::size_t rows, std::size_t columns) {
    std::vector<std::byte> blocks(rows * columns / type.block_values * type.block_bytes);
    if (type.is_target) {
        const matrix values = random_matrix(rows, columns);
        type.encode({values.data(), values.size()}, blocks);
        return blocks;
    }
    std::minstd_rand bits(1);
    for (std::byte& byte : blocks) byte = static_cast<std::byte>((0x20 + bits() % 0x1f) | (bits() & 0x80));
    for (std::size_t at = 0; type.name.ends_with("_scaled") && at < blocks.size(); at += type.block_bytes)
        detail::write_bytes(&blocks[at], 1.0F);  // a row has one scale
    return blocks;
}

/// Decoding reads 1 GB of weights, so that they come from memory.
void time_linear(cpu_executor& cpu, const bench::limits& limit, const detail::dtype_entry& type) {
    constexpr std::size_t width = 2048, tokens = 512;
    const std::vector<std::byte> some = random_blocks(type, 16, width);
    detail::weight_memory memory;
    const auto fill = [&](std::size_t row, std::span<std::byte> to) {
        std::memcpy(to.data(), &some[row % 16 * to.size()], to.size());
    };
    const auto repeated = [&](std::size_t rows) {
        const detail::executor_access engine(cpu);
        return any_weights(detail::pack_weights(*engine, memory, *type.format, rows, width, some.size() / 16, fill));
    };
    const any_weights square = repeated(width);
    const auto start = std::chrono::steady_clock::now();
    const any_weights tall = repeated((std::size_t{1} << 30) / some.size() * 16);
    const std::chrono::duration<double> packing = std::chrono::steady_clock::now() - start;
    const matrix prompt = random_matrix(tokens, width);
    const matrix one = random_matrix(1, width);
    matrix y;
    matrix z;
    const auto seconds =
        bench::median_seconds({[&] { y.on(cpu) = linear(prompt, square); }, [&] { z.on(cpu) = linear(one, tall); }});
    const std::string name = "linear, " + std::string(type.name);
    const bool on_bytes = type.format->with_int8.input != detail::float_activations;
    report(name + ", 512 x 2048 x 2048", tokens * width * width, seconds[0],
           on_bytes ? limit.int8_multiply_adds : limit.float_multiply_adds, "G/s ");
    report(name + ", one token", static_cast<double>(tall.bytes()), seconds[1], limit.bytes, "GB/s");
    report(name + ", packing", static_cast<double>(tall.bytes()), packing.count(), limit.bytes, "GB/s");
}

/// 32 query heads and 8 KV heads of 64, with enough layers that the cache comes from memory.
void time_attention(cpu_executor& cpu, const bench::limits& limit, std::size_t depth) {
    constexpr std::size_t layers = 32, heads = 32, size = 64, tokens = 256;
    kv_cache cache({layers, 8, size, depth, kv_dtype::float16});
    cache.prepare(depth);
    const matrix values = random_matrix(depth, heads * size);
    const tensor<i32, dyn> positions(depth);
    const auto last = [&](std::size_t rows, std::size_t layer_count, auto work) {
        const std::array sequences{sequence_rows<kv_cache>{&cache, 0, rows, depth - rows}};
        const step<kv_cache> now{sequences, slice(positions, 0, rows)};
        for (std::size_t layer = 0; layer < layer_count; ++layer)
            work(reshape(slice(values, 0, rows), rows, heads, size), now.cache(layer));
    };
    last(depth, layers, [&](auto x, auto layer) { layer.append(cpu, slice<1>(x, 0, 8), slice<1>(x, 8, 16)); });
    const auto attend = [&](auto q, auto layer) {
        auto out = cpu.scratch<f32, dyn, dyn, dyn>(q.extent(0), heads, size);
        out.on(cpu) = attention(q, layer, {.causal = true});
    };
    const auto seconds = bench::median_seconds({[&] { last(tokens, 1, attend); }, [&] { last(1, layers, attend); }});
    const std::string name = "attention at " + std::to_string(depth);
    report(name + ", prompt", static_cast<double>(tokens * heads * size * (2 * depth - tokens)), seconds[0],
           limit.float_multiply_adds, "G/s ");
    report(name + ", one token", static_cast<double>(cache.bytes()), seconds[1], limit.bytes, "GB/s");
}

/// `matmul` of plain tensors, which like the others packs both sides in every call.
void time_against_blas(cpu_executor& cpu) {
    constexpr std::size_t m = 512, n = 2048;
    const matrix a = random_matrix(m, n);
    const matrix b = random_matrix(n, n);
    matrix y(m, n);
    for (const bench::blas& peer : bench::find_blas(cpu.threads())) {
        const auto seconds = bench::median_seconds(
            {[&] { y.on(cpu) = matmul(a, b); }, [&] { peer.multiply(m, n, n, a.data(), b.data(), y.data()); }}, 15,
            std::chrono::milliseconds(200));
        std::printf("%-44s %7.1f G/s,  %.2f times %s's speed\n", "matmul, f32, 512 x 2048 x 2048",
                    m * n * n / seconds[0] / 1e9, seconds[1] / seconds[0], peer.name);
    }
}

constexpr long rows = 64, columns = 1024;
using batch = xsimd::batch<float>;

/// For the hand-written loops: y = body(i) for each vector of `count` floats.
void each_vector(float* y, long count, auto body) {
    for (long i = 0; i < count; i += batch::size) body(i).store_unaligned(y + i);
}

float sum_of_vectors(auto body) {
    std::array<batch, 4> sums{};
    for (long i = 0; i < columns; i += 4 * batch::size) {
        WEFT_UNROLL
        for (std::size_t j = 0; j < 4; ++j) sums[j] += body(i + static_cast<long>(j * batch::size));
    }
    const auto lanes = std::bit_cast<std::array<float, batch::size>>(sums[0] + sums[1] + sums[2] + sums[3]);
    return std::accumulate(lanes.begin(), lanes.end(), 0.0F);
}

void time_against_eigen_and_xsimd() {
    using array = Eigen::Map<Eigen::Array<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>>;
    using work = std::function<void()>;
    cpu_executor cpu({.threads = 1});
    matrix a = random_matrix(rows, columns);
    matrix b = a * a;
    matrix y = a;
    array ea(a.data(), rows, columns);
    array eb(b.data(), rows, columns);
    array ey(y.data(), rows, columns);
    const auto at = [](const float* from) { return batch::load_unaligned(from); };
    const auto by_hand = [&](auto row) {
        return [&, row] {
            for (long r = 0; r < rows; ++r) row(&ey(r, 0), &ea(r, 0), &eb(r, 0));
        };
    };
    const auto compare = [](const char* name, const work& ours, const work& eigen, const work& loop) {
        const auto seconds = bench::median_seconds({ours, eigen, loop});
        std::printf("%-44s %7.1f us,   %.2f times Eigen's speed, %.2f times an xsimd loop's\n", name, seconds[0] * 1e6,
                    seconds[1] / seconds[0], seconds[2] / seconds[0]);
    };
    compare(
        "a * b + a, 64 x 1024, one thread", [&] { y.on(cpu) = a * b + a; }, [&] { ey = ea * eb + ea; },
        by_hand([&](float* to, const float* p, const float* q) {
            each_vector(to, columns, [&](long i) { return xsimd::fma(at(p + i), at(q + i), at(p + i)); });
        }));
    compare(
        "silu(a) * b", [&] { y.on(cpu) = silu(a) * b; }, [&] { ey = ea / (1 + (-ea).exp()) * eb; },
        by_hand([&](float* to, const float* p, const float* q) {
            each_vector(to, columns, [&](long i) { return at(p + i) / (1 + xsimd::exp(-at(p + i))) * at(q + i); });
        }));
    compare(
        "halves of rows, added", [&] { slice<1>(y, 0, 512).on(cpu) = slice<1>(a, 0, 512) + slice<1>(a, 512, 1024); },
        [&] { ey.leftCols(512) = ea.leftCols(512) + ea.rightCols(512); },
        by_hand([&](float* to, const float* p, const float* /*q*/) {
            each_vector(to, 512, [&](long i) { return at(p + i) + at(p + 512 + i); });
        }));
    compare(
        "a - mean<-1>(a)", [&] { y.on(cpu) = a - mean<-1>(a, keepdims); },
        [&] {
            for (long r = 0; r < rows; ++r) ey.row(r) = ea.row(r) - ea.row(r).mean();
        },
        by_hand([&](float* to, const float* p, const float* /*q*/) {
            const float mean = sum_of_vectors([&](long i) { return at(p + i); }) / columns;
            each_vector(to, columns, [&](long i) { return at(p + i) - mean; });
        }));
    compare(
        "rms_norm", [&] { y.on(cpu) = rms_norm(a, b[0]); },
        [&] {
            for (long r = 0; r < rows; ++r)
                ey.row(r) = ea.row(r) * (1 / std::sqrt(ea.row(r).square().mean() + 1e-5F)) * eb.row(0);
        },
        by_hand([&, gain = b.data()](float* to, const float* p, const float* /*q*/) {
            const float squares = sum_of_vectors([&](long i) { return at(p + i) * at(p + i); });
            const float scale = 1 / std::sqrt(squares / columns + 1e-5F);
            each_vector(to, columns, [&](long i) { return at(p + i) * scale * at(gain + i); });
        }));
}

}  // namespace

int main(int argc, char** argv) {
    cpu_executor cpu({.threads = argc > 1 ? std::stoul(argv[1]) : 0});
    const bench::limits limit = bench::measure_limits(cpu.threads());
    std::printf("%s, %zu threads; G/s counts multiply-adds\n", std::string(instruction_set).c_str(), cpu.threads());
    std::vector<std::string_view> names{"f32", "f16", "q8_0", "q6_k", "q4_k", "q4_0"};
    if (argc > 2) names.assign(argv + 2, argv + argc);
    const detail::dtype_table types = detail::dtype_table_of<true>(default_dtypes{});
    for (const std::string_view name : names) {
        if (name != "all" && detail::find_dtype(types, name) == nullptr) {
            std::fprintf(stderr, "a dtype must be `all` or one of %s\n", detail::dtype_names(types).c_str());
            return 2;
        }
        for (const detail::dtype_entry& type : types)
            if (name == "all" || name == type.name) time_linear(cpu, limit, type);
    }
    if (argc > 2) return 0;
    time_attention(cpu, limit, 4096);
    time_attention(cpu, limit, 16384);
    time_against_blas(cpu);
    time_against_eigen_and_xsimd();
}
