/* Takes every path of librwkv.so that allocates, for LeakSanitizer. Arguments: MODEL CUT_MODEL OUTPUT [leak] */
#include <pthread.h>
#include <rwkv.h>
#include <stdio.h>
#include <stdlib.h>

#define EXPECT(condition) ((condition) ? (void)0 : (fprintf(stderr, "failed: %s\n", #condition), exit(3)))

static void* run_and_free(void* argument) {
    struct rwkv_context* ctx = argument;
    float* state = malloc(rwkv_get_state_len(ctx) * sizeof(float));
    float* logits = malloc(rwkv_get_logits_len(ctx) * sizeof(float));
    const uint32_t prompt[300] = {34, 105, 110};
    rwkv_init_state(ctx, state);
    EXPECT(rwkv_eval_sequence_in_chunks(ctx, prompt, 300, 16, state, state, logits));
    for (uint32_t token = 0; token < 8; ++token) EXPECT(rwkv_eval(ctx, token, state, state, logits));
    EXPECT(!rwkv_eval(ctx, UINT32_MAX, state, state, logits));
    free(logits);
    free(state);
    rwkv_free(ctx);
    return NULL;
}

int main(int argc, char** argv) {
    EXPECT(argc >= 4);
    rwkv_set_print_errors(NULL, false);
    EXPECT(rwkv_init_from_file(argv[2], 2, 0) == NULL);
    EXPECT(!rwkv_quantize_model_file(argv[2], argv[3], "Q4_1"));
    EXPECT(rwkv_quantize_model_file(argv[1], argv[3], "Q4_1"));
    for (int round = 0; round < 3; ++round) {
        struct rwkv_context* first = rwkv_init_from_file(argv[round == 0 ? 1 : 3], 2, 0);
        EXPECT(first != NULL);
        pthread_t threads[2];
        for (int i = 0; i < 2; ++i)
            EXPECT(pthread_create(&threads[i], NULL, run_and_free, rwkv_clone_context(first, 2)) == 0);
        if (argc > 4) rwkv_clone_context(first, 1); /* on purpose: it shows that a leak is found */
        rwkv_free(first);
        for (int i = 0; i < 2; ++i) EXPECT(pthread_join(threads[i], NULL) == 0);
    }
    return 0;
}
