#include <cuda/device.hpp>
#include <cuda/small_models.hpp>

using namespace weft;
using namespace weft::test;

using device_llama = llama<on_device<llama_spec>>;

TEST_CASE("a LLaMA matches the CPU executor, and a run repeats bit for bit") {
    cuda_executor gpu({activation_dtype::float32});
    const auto model = randomised<f32>(device_llama(small_llama()));
    const numbers logits = logits_of_two(model, gpu);
    CHECK(max_error(logits, cpu_logits(small_llama(), false)) < 5e-5);
    CHECK(logits_of_two(model, gpu) == logits);
    CHECK(max_error(logits_of_two(randomised<q4_0>(device_llama(small_llama())), gpu),
                    cpu_logits(small_llama(), true)) < 5e-5);
}

TEST_CASE("each version of RWKV matches the CPU executor, and replays its decoding") {
    using enum rwkv_version;
    for (const rwkv_version which : {v4, v5_1, v5_2, v6, v7}) {
        CAPTURE(name_of(which));
        cuda_executor gpu;
        const auto model = randomised<f32>(rwkv<on_device<rwkv_spec>>(small_rwkv(which)));
        CHECK(max_error(logits_of_two(model, gpu), cpu_logits(small_rwkv(which))) < 2e-4);

        auto state = model.make_state();
        device_tensor<f32, dyn> logits(small_vocab);
        cuda_counters before;
        for (const token id : {1, 2, 3}) {
            before = gpu.counters();
            model.forward(gpu, std::array{id}, state, logits);
        }
        CHECK(gpu.counters().replayed_launches - before.replayed_launches == gpu.counters().launches - before.launches);
    }
}

TEST_CASE("decoding a LLaMA replays six launches a layer, allocates nothing and downloads nothing") {
    llama_config config = small_llama();
    config.qk_norm = false;
    const auto model = randomised<q4_0>(device_llama(config));
    cuda_executor gpu;
    auto state = model.make_state();
    device_tensor<f32, dyn> logits(small_vocab);
    for (const token id : {1, 2}) model.forward(gpu, std::array{id}, state, logits);
    const cuda_counters before = gpu.counters();
#ifdef WEFT_CUDA_HARNESS
    const harness::totals moved = harness::totals_now();
#endif
    model.forward(gpu, std::array{3}, state, logits);
    const cuda_counters after = gpu.counters();
    constexpr std::size_t outside_layers = 6;  // three uploads, two lookups and the head
    CHECK(after.launches - before.launches == 6 * config.layers + outside_layers);
    CHECK(after.replayed_launches - before.replayed_launches == after.launches - before.launches);
    CHECK(after.allocations == before.allocations);
#ifdef WEFT_CUDA_HARNESS
    CHECK(harness::totals_now().allocations == moved.allocations);
    CHECK(harness::totals_now().downloaded == moved.downloaded);
    // The id, the position and the row of the logits, each padded, and the cache's place for each launch that needs it.
    CHECK(harness::totals_now().uploaded - moved.uploaded ==
          48 + 2 * config.layers * detail::round_up(sizeof(detail::cached_sequence), 16));
#endif
}
