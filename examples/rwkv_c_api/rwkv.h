/* The C interface of librwkv.so: RWKV 4 to 7 on weft, binary compatible with rwkv.cpp. See docs/rwkv_c_api.md. */
#ifndef RWKV_H
#define RWKV_H

/* NOLINTBEGIN(modernize-deprecated-headers): this is C */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
/* NOLINTEND(modernize-deprecated-headers) */

#define RWKV_API __attribute__((visibility("default")))

/* The first two 32-bit words of a .bin file. */
#define RWKV_FILE_MAGIC 0x67676d66
#define RWKV_FILE_VERSION_0 100
#define RWKV_FILE_VERSION_1 101
#define RWKV_FILE_VERSION_MIN RWKV_FILE_VERSION_0
#define RWKV_FILE_VERSION_MAX RWKV_FILE_VERSION_1
#define RWKV_FILE_VERSION RWKV_FILE_VERSION_MAX

#ifdef __cplusplus
extern "C" {
#endif

/* An error is a kind in the second byte, ORed with a cause in the first. The cause may be 0. */
enum rwkv_error_flags {
    RWKV_ERROR_NONE = 0,

    RWKV_ERROR_ARGS = 0x100,
    RWKV_ERROR_FILE = 0x200,
    RWKV_ERROR_MODEL = 0x300,
    RWKV_ERROR_MODEL_PARAMS = 0x400,
    RWKV_ERROR_GRAPH = 0x500,
    RWKV_ERROR_CTX = 0x600,

    RWKV_ERROR_ALLOC = 0x1,
    RWKV_ERROR_FILE_OPEN = 0x2,
    RWKV_ERROR_FILE_STAT = 0x3,
    RWKV_ERROR_FILE_READ = 0x4,
    RWKV_ERROR_FILE_WRITE = 0x5,
    RWKV_ERROR_FILE_MAGIC = 0x6,
    RWKV_ERROR_FILE_VERSION = 0x7,
    RWKV_ERROR_DATA_TYPE = 0x8,
    RWKV_ERROR_UNSUPPORTED = 0x9,
    RWKV_ERROR_SHAPE = 0xa,
    RWKV_ERROR_DIMENSION = 0xb,
    RWKV_ERROR_KEY = 0xc,
    RWKV_ERROR_DATA = 0xd,
    RWKV_ERROR_PARAM_MISSING = 0xe
};

/* A model with threads to run it. It serves one call at a time, from any thread, and remembers no tokens. */
struct rwkv_context;

/* --- Contexts */

/* Opens a .bin file, or gives NULL. `threads` is capped at the usable cores, and 0 means all of them. `gpu_layers` has
   no effect. */
RWKV_API struct rwkv_context* rwkv_init_from_file(const char* path, uint32_t threads, uint32_t gpu_layers);

/* Another context on the same weights, which can run while `ctx` does, or NULL. It takes over the print setting. */
RWKV_API struct rwkv_context* rwkv_clone_context(struct rwkv_context* ctx, uint32_t threads);

/* Contexts are freed in any order, and the weights go with the last. NULL does nothing. */
RWKV_API void rwkv_free(struct rwkv_context* ctx);

/* Always false: the library runs on the CPU. */
RWKV_API bool rwkv_gpu_offload_layers(struct rwkv_context* ctx, uint32_t layers);

/* The vocabulary, width and layers of the model, and the number of floats in its state and its logits. */
RWKV_API size_t rwkv_get_n_vocab(const struct rwkv_context* ctx);
RWKV_API size_t rwkv_get_n_embed(const struct rwkv_context* ctx);
RWKV_API size_t rwkv_get_n_layer(const struct rwkv_context* ctx);
RWKV_API size_t rwkv_get_state_len(const struct rwkv_context* ctx);
RWKV_API size_t rwkv_get_logits_len(const struct rwkv_context* ctx);

/* Older names of the last two. */
RWKV_API uint32_t rwkv_get_state_buffer_element_count(const struct rwkv_context* ctx);
RWKV_API uint32_t rwkv_get_logits_buffer_element_count(const struct rwkv_context* ctx);

/* --- Evaluation */

/* Writes the state before any token, which for RWKV-4 is not all zeros. */
RWKV_API void rwkv_init_state(const struct rwkv_context* ctx, float* state);

/* Feeds one token. A NULL `state_in` is the state before any token, a NULL output is skipped, and `state_out` may be
   `state_in`. A token outside the vocabulary gives false, with nothing written. */
RWKV_API bool rwkv_eval(struct rwkv_context* ctx, uint32_t token, const float* state_in, float* state_out,
                        float* logits_out);

/* Feeds `count` tokens, at least one, and gives the last one's logits: the bits of as many calls of rwkv_eval, sooner.
   With NULL `tokens` it succeeds and writes nothing. */
RWKV_API bool rwkv_eval_sequence(struct rwkv_context* ctx, const uint32_t* tokens, size_t count, const float* state_in,
                                 float* state_out, float* logits_out);

/* The same as rwkv_eval_sequence, which bounds its own memory. `chunk_size` only has to be positive. */
RWKV_API bool rwkv_eval_sequence_in_chunks(struct rwkv_context* ctx, const uint32_t* tokens, size_t count,
                                           size_t chunk_size, const float* state_in, float* state_out,
                                           float* logits_out);

/* --- Files */

/* Writes an FP32 or FP16 .bin again as "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", or "Q2_K" to "Q6_K". A failure
   leaves `to` as it was, and `to` may not be `from`. */
RWKV_API bool rwkv_quantize_model_file(const char* from, const char* to, const char* format);

/* --- Errors. A NULL `ctx` stands for the calling thread, where opening, cloning and quantising report. */

/* Gives the error of the last call that could fail, and clears it. */
RWKV_API enum rwkv_error_flags rwkv_get_last_error(struct rwkv_context* ctx);

/* Whether a failure also writes its message to stderr. At first it does; a new context starts as its thread is. */
RWKV_API void rwkv_set_print_errors(struct rwkv_context* ctx, bool print_errors);
RWKV_API bool rwkv_get_print_errors(const struct rwkv_context* ctx);

/* The instruction sets that the library was compiled for, as static text: "AVX=1 AVX2=1 AVX512=0 ...". */
RWKV_API const char* rwkv_get_system_info_string(void);

#ifdef __cplusplus
}
#endif

#endif
