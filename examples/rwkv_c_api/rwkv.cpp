// The functions of librwkv.so.
#include "rwkv.h"

#include "bin_file.hpp"
#include "errors.hpp"
#include "quantize.hpp"

#include <weft/llm/runtime/loading/load_share.hpp>
#include <weft/models/rwkv.hpp>

#include <algorithm>
#include <memory>
#include <utility>

using namespace librwkv;

namespace {

using bin_dtypes = weft::dtype_list<weft::f32, weft::f16, weft::q4_0, weft::q4_1, weft::q5_0, weft::q5_1, weft::q8_0,
                                    weft::q2_k, weft::q3_k, weft::q4_k, weft::q5_k, weft::q6_k>;
using model_type = weft::rwkv<>;

/// What a context and its clones share.
struct shared_model {
    explicit shared_model(model_type loaded) : model(std::move(loaded)), fresh(model.make_state()) {}
    model_type model;
    weft::rwkv_state fresh;
};

thread_local error_channel thread_errors;

/// More threads than cores would only wait for one another, and the logits are the same with any number.
std::size_t usable_threads(std::uint32_t asked) { return std::min<std::size_t>(asked, weft::usable_cores()); }

model_type load_model(const char* path, std::uint32_t threads) {
    const weft::detail::checkpoint file{path, weft::detail::file_format::rwkv_bin, open_bin(path)};
    try {
        std::optional<model_type> model;
        const weft::detail::model_maker maker = weft::detail::maker_of(model, bin_dtypes{}, {});
        const weft::detail::model_plan plan(file, std::span(&maker.family, 1));
        weft::detail::load_share(file, plan, {.threads = usable_threads(threads)}, maker);
        return std::move(model).value();
    } catch (const weft::error& failure) {
        fail(RWKV_ERROR_MODEL_PARAMS | cause_in_tensors(failure), failure.what());
    }
}

}  // namespace

struct rwkv_context {
    rwkv_context(std::shared_ptr<const shared_model> model, std::uint32_t threads, bool print)
        : shared(std::move(model)),
          cpu({.threads = usable_threads(threads)}),
          state(shared->fresh),
          errors{.print = print} {}

    void evaluate(std::span<const std::uint32_t> tokens, const float* state_in, float* state_out, float* logits_out) {
        const model_type& model = shared->model;
        for (const std::uint32_t id : tokens)
            if (id >= model.vocab_size())
                fail(RWKV_ERROR_ARGS, "token ", id, " is outside the vocabulary of ", model.vocab_size());
        const auto fresh = shared->fresh.values();
        state.restore(
            weft::view<const weft::f32, weft::dyn>(state_in != nullptr ? state_in : fresh.data(), fresh.size()), 0);
        const std::size_t rows = logits_out != nullptr ? 1 : 0;
        model.forward(cpu, std::span(reinterpret_cast<const weft::token*>(tokens.data()), tokens.size()), state,
                      weft::view<weft::f32, weft::dyn, weft::dyn>(logits_out, rows, model.vocab_size()));
        if (state_out != nullptr) std::copy_n(state.values().data(), fresh.size(), state_out);
    }

    std::shared_ptr<const shared_model> shared;
    weft::cpu_executor cpu;
    weft::rwkv_state state;  // working space: each call starts from the caller's buffer
    error_channel errors;
};

namespace {

error_channel& errors_of(rwkv_context* ctx) { return ctx != nullptr ? ctx->errors : thread_errors; }

/// What `ctx` shares, or null with an error for the thread.
const shared_model* shared_by(const rwkv_context* ctx) {
    if (ctx != nullptr) return ctx->shared.get();
    thread_errors.report(RWKV_ERROR_ARGS, "the context is NULL");
    return nullptr;
}

std::size_t setting(const rwkv_context* ctx, std::size_t weft::rwkv_config::*field) {
    const shared_model* shared = shared_by(ctx);
    return shared != nullptr ? shared->model.config().*field : 0;
}

}  // namespace

// --- Contexts

rwkv_context* rwkv_init_from_file(const char* path, uint32_t threads, uint32_t /*gpu_layers*/) {
    rwkv_context* ctx = nullptr;
    thread_errors.guard(RWKV_ERROR_CTX, [&] {
        require(path, "the model's path");
        ctx = new rwkv_context(std::make_shared<shared_model>(load_model(path, threads)), threads, thread_errors.print);
    });
    return ctx;
}

rwkv_context* rwkv_clone_context(rwkv_context* ctx, uint32_t threads) {
    rwkv_context* clone = nullptr;
    thread_errors.guard(RWKV_ERROR_CTX, [&] {
        require(ctx, "the context");
        clone = new rwkv_context(ctx->shared, threads, ctx->errors.print);
    });
    return clone;
}

void rwkv_free(rwkv_context* ctx) { delete ctx; }

bool rwkv_gpu_offload_layers(rwkv_context* /*ctx*/, uint32_t /*layers*/) { return false; }

size_t rwkv_get_n_vocab(const rwkv_context* ctx) { return setting(ctx, &weft::rwkv_config::vocab); }
size_t rwkv_get_n_embed(const rwkv_context* ctx) { return setting(ctx, &weft::rwkv_config::dim); }
size_t rwkv_get_n_layer(const rwkv_context* ctx) { return setting(ctx, &weft::rwkv_config::layers); }
size_t rwkv_get_logits_len(const rwkv_context* ctx) { return rwkv_get_n_vocab(ctx); }

size_t rwkv_get_state_len(const rwkv_context* ctx) {
    const shared_model* shared = shared_by(ctx);
    return shared != nullptr ? shared->fresh.values().size() : 0;
}

uint32_t rwkv_get_state_buffer_element_count(const rwkv_context* ctx) {
    return static_cast<uint32_t>(rwkv_get_state_len(ctx));
}
uint32_t rwkv_get_logits_buffer_element_count(const rwkv_context* ctx) {
    return static_cast<uint32_t>(rwkv_get_logits_len(ctx));
}

// --- Evaluation

void rwkv_init_state(const rwkv_context* ctx, float* state) {
    const shared_model* shared = shared_by(ctx);
    if (shared == nullptr) return;
    if (state == nullptr) return thread_errors.report(RWKV_ERROR_ARGS, "the state is NULL");
    std::copy_n(shared->fresh.values().data(), shared->fresh.values().size(), state);
}

bool rwkv_eval_sequence_in_chunks(rwkv_context* ctx, const uint32_t* tokens, size_t count, size_t chunk_size,
                                  const float* state_in, float* state_out, float* logits_out) {
    return errors_of(ctx).guard(RWKV_ERROR_GRAPH, [&] {
        require(ctx, "the context");
        if (count == 0) fail(RWKV_ERROR_ARGS, "the number of tokens is 0");
        if (chunk_size == 0) fail(RWKV_ERROR_ARGS, "the chunk size is 0");
        if (tokens != nullptr) ctx->evaluate({tokens, count}, state_in, state_out, logits_out);
    });
}

bool rwkv_eval_sequence(rwkv_context* ctx, const uint32_t* tokens, size_t count, const float* state_in,
                        float* state_out, float* logits_out) {
    return rwkv_eval_sequence_in_chunks(ctx, tokens, count, SIZE_MAX, state_in, state_out, logits_out);
}

bool rwkv_eval(rwkv_context* ctx, uint32_t token, const float* state_in, float* state_out, float* logits_out) {
    return rwkv_eval_sequence(ctx, &token, 1, state_in, state_out, logits_out);
}

// --- Files

bool rwkv_quantize_model_file(const char* from, const char* to, const char* format) {
    return thread_errors.guard(RWKV_ERROR_FILE, [&] {
        require(from, "the model's path");
        require(to, "the output's path");
        require(format, "the format");
        quantize(from, to, format);
    });
}

// --- Errors

rwkv_error_flags rwkv_get_last_error(rwkv_context* ctx) {
    return static_cast<rwkv_error_flags>(std::exchange(errors_of(ctx).last, RWKV_ERROR_NONE));
}

void rwkv_set_print_errors(rwkv_context* ctx, bool print_errors) { errors_of(ctx).print = print_errors; }

bool rwkv_get_print_errors(const rwkv_context* ctx) { return (ctx != nullptr ? ctx->errors : thread_errors).print; }

// A feature's macro expands to 1 if the compiler defines it, and otherwise stays its own name.
#define RWKV_TEXT(macro) #macro
#define RWKV_HAS(macro) (RWKV_TEXT(macro)[0] == '1' ? 1 : 0)

const char* rwkv_get_system_info_string(void) {
    static const auto text = [] {
        std::array<char, 128> line{};
        std::snprintf(line.data(), line.size(),
                      "AVX=%d AVX2=%d AVX512=%d FMA=%d NEON=%d ARM_FMA=%d F16C=%d FP16_VA=%d WASM_SIMD=0 SSE3=%d VSX=0",
                      RWKV_HAS(__AVX__), RWKV_HAS(__AVX2__), RWKV_HAS(__AVX512F__), RWKV_HAS(__FMA__),
                      RWKV_HAS(__ARM_NEON), RWKV_HAS(__ARM_FEATURE_FMA), RWKV_HAS(__F16C__),
                      RWKV_HAS(__ARM_FEATURE_FP16_VECTOR_ARITHMETIC), RWKV_HAS(__SSE3__));
        return line;
    }();
    return text.data();
}
