// Decoding and prompts on a GPU, for models of real shapes with random weights, beside the bandwidth of its memory.
//
//     bench-gpu [SHAPE:DTYPE...]     by default 7b:q4_0, and then some others
#include <weft/cuda.hpp>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <map>
#include <random>

using namespace weft;

namespace {

constexpr std::size_t prompt_tokens = 512, decode_tokens = 128, deep = 4096, rounds = 7;

double seconds_of(const auto& work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median_of(const auto& sample) {
    sample();  // the warm-up, which also captures the graphs
    std::array<double, rounds> samples{};
    for (double& one : samples) one = sample();
    std::ranges::sort(samples);
    return samples[rounds / 2];
}

/// Reads memory and does nothing else.
struct read_kernel : detail::cuda::kernel_base {
    static constexpr unsigned loads = 8;
    const uint4* data;
    unsigned* never;

    WEFT_DEVICE void operator()() const {
        unsigned all = 0;
        for (unsigned i = 0; i < loads; ++i) {
            const uint4 x = data[(std::size_t{blockIdx.x} * loads + i) * threads + threadIdx.x];
            all |= x.x | x.y | x.z | x.w;
        }
        if (all == 1) *never = all;
    }
};

double read_bandwidth() {
    constexpr std::size_t passes = 10;
    device_tensor<f32, dyn> data(std::size_t{1} << 29);
    data = 1.2345678F;
    device_tensor<i32, 1> never;
    const read_kernel kernel{
        {}, reinterpret_cast<const uint4*>(data.data()), reinterpret_cast<unsigned*>(never.data())};
    detail::cuda::queue work(cudaStreamLegacy);
    return median_of([&] {
        return static_cast<double>(passes * data.bytes()) / seconds_of([&] {
                   for (std::size_t pass = 0; pass < passes; ++pass)
                       work.collect(false, [&] { work.launch_threads(kernel, data.size() / 4 / read_kernel::loads); });
                   static_cast<void>(to_host(never));
               });
    });
}

/// Every matrix has memory of its own, filled from one pool of random blocks. Gives the bytes that a token reads.
template <class T, class Model>
std::size_t randomise(Model& model) {
    std::mt19937 random(1);
    std::normal_distribution<float> normal(0, 0.02F);
    std::vector<float> values(std::size_t{1} << 20);
    for (float& value : values) value = normal(random);
    std::vector<block_t<T>> pool(values.size() / block_size<T>);
    encode<T>(values, std::as_writable_bytes(std::span(pool)));

    std::size_t bytes = 0;
    model.visit([&]<class Member>(std::string_view /*name*/, Member& member, split /*axis*/) {
        if constexpr (requires { member.rows(); }) {
            const auto fill = [&](std::size_t row, std::span<std::byte> blocks) {
                std::memcpy(blocks.data(), &pool[row * 7919 % (pool.size() / 2)], blocks.size());
            };
            member =
                Member(detail::backend<device_memory>::pack_rows<T>(member.rows(), member.columns(), nullptr, fill));
            bytes += member.rows() * member.columns() / block_size<T> * sizeof(block_t<T>);  // as in a file
        } else {
            member = 0.5F;
        }
    });
    return bytes - model.embeddings.rows() * model.width() / block_size<T> * sizeof(block_t<T>);
}

/// Each call's logits are copied to the host, as sampling needs them, before the next call is made.
template <class Model>
void measure(const std::string& name, const Model& model, std::size_t weight_bytes, std::size_t position_bytes) {
    cuda_executor gpu;
    const std::vector<token> tokens(deep, 1);
    device_tensor<f32, dyn> logits(model.vocab_size());
    std::vector<float> on_host(logits.size());
    auto state = model.make_state({.context = deep + prompt_tokens});
    for (const std::size_t depth : {std::size_t{0}, deep}) {
        if (depth > 0 && position_bytes == 0) break;
        state.reset();
        model.forward(gpu, std::span(tokens).first(depth), state);
        const auto start = state.mark();
        const auto rate = [&](std::size_t calls, std::size_t each) {
            return median_of([&] {
                state.rewind(start);
                return static_cast<double>(calls * each) / seconds_of([&] {
                           for (std::size_t call = 0; call < calls; ++call) {
                               model.forward(gpu, std::span(tokens).first(each), state, logits);
                               device_memory::download(on_host.data(), logits.data(), logits.bytes());
                           }
                       });
            });
        };
        const double prompt = rate(1, prompt_tokens);
        const double decode = rate(decode_tokens, 1);
        if (!std::ranges::all_of(on_host, [](float logit) { return std::isfinite(logit); }))
            throw error(name + ": the logits are not finite");
        const double bandwidth = read_bandwidth();
        const std::size_t mean_depth = depth + decode_tokens / 2;
        const auto read = static_cast<double>(weight_bytes + mean_depth * position_bytes);
        std::printf("| %s | %zu | %.0f | %.0f | %.2f | %.0f | %.1f%% |\n", name.c_str(), depth, prompt, decode,
                    read / 1e9, bandwidth / 1e9, 100 * decode * read / bandwidth);
        std::fflush(stdout);
    }
}

template <class T>
void run_case(const std::string& name, const std::string& shape) {
    if (shape == "rwkv7-1.5b") {
        rwkv<on_device<rwkv_spec>> model({.version = rwkv_version::v7, .dim = 2048, .layers = 24, .vocab = 65536});
        return measure(name, model, randomise<T>(model), 0);
    }
    static const std::map<std::string, llama_config> shapes{
        {"7b", {.dim = 4096, .heads = 32, .kv_heads = 32, .ffn = 11008, .layers = 32, .vocab = 32000}},
        {"8b", {.dim = 4096, .heads = 32, .kv_heads = 8, .ffn = 14336, .layers = 32, .vocab = 128256}},
        {"1b", {.dim = 2048, .heads = 32, .kv_heads = 8, .ffn = 8192, .layers = 16, .vocab = 128256}}};
    if (!shapes.contains(shape)) throw error(name + ": the shape must be 7b, 8b, 1b or rwkv7-1.5b");
    llama<on_device<llama_spec>> model(shapes.at(shape));
    const llama_config& c = model.config();
    measure(name, model, randomise<T>(model), c.layers * 2 * c.kv_heads * c.head_size * sizeof(f16));
}

template <class... Ts>
void run_named(const std::string& name, dtype_list<Ts...> /*known*/) {
    const std::string shape = name.substr(0, name.find(':'));
    if (!((name == shape + ':' + std::string(dtype_name<Ts>) && (run_case<Ts>(name, shape), true)) || ...))
        throw error(name + ": write SHAPE:DTYPE, where the dtype is q4_0, q4_k, q8_0 or f16");
}

}  // namespace

int main(int argc, char** argv) try {
    std::vector<std::string> cases(argv + 1, argv + argc);
    if (cases.empty()) cases = {"7b:q4_0", "7b:q4_k", "7b:q8_0", "7b:f16", "8b:q4_0", "1b:q4_0", "rwkv7-1.5b:q4_0"};
    std::printf("%s, medians of %zu\n\n", cuda_device_name().c_str(), rounds);
    std::printf("| model | depth | prompt %zu, tokens/s | decode %zu, tokens/s | GB a token | read GB/s | share |\n",
                prompt_tokens, decode_tokens);
    std::printf("| --- | --- | --- | --- | --- | --- | --- |\n");
    for (const std::string& name : cases) run_named(name, dtype_list<q4_0, q4_k, q8_0, f16>{});
} catch (const error& problem) {
    std::fprintf(stderr, "bench-gpu: %s\n", problem.what());
    return 2;
}
