#include <weft/parallel/nccl.hpp>

#include <cuda/device.hpp>
#include <cuda/small_models.hpp>
#include <support/files.hpp>
#include <support/thread_ranks.hpp>

#include <map>
#include <numeric>

using namespace weft;
using namespace weft::test;

namespace {

/// A rank's share of a model, cut from the whole one's parameters.
template <class Model>
Model share_of_model(const Model& whole, rank_group& ranks) {
    std::map<std::string, device_matrix, std::less<>> values;  // vectors are one column
    visit_parameters(whole, [&](std::string_view name, const auto& member, split /*axis*/) {
        if constexpr (requires { member.rows(); }) {
            device_tensor<i32, dyn> ids(member.rows());
            std::vector<i32> all(member.rows());
            std::iota(all.begin(), all.end(), 0);
            device_memory::upload(ids.data(), all.data(), ids.bytes());
            values[std::string(name)] = embedding(ids, member);
        } else {
            values[std::string(name)] = reshape(member, member.size(), 1);
        }
    });
    Model own(whole.config(), ranks, 1);
    own.visit([&]<class Member>(std::string_view name, Member& member, const placement& where) {
        const device_matrix& all = values.find(name)->second;
        const auto end = [&](split axis, std::size_t extent) { return where.axis == axis ? where.part.end() : extent; };
        const auto rows =
            slice<0>(all, end(split::outputs, all.extent(0)) - member.shape()[0], end(split::outputs, all.extent(0)));
        if constexpr (requires { member.rows(); })
            member = Member(slice<1>(rows, end(split::inputs, all.extent(1)) - member.columns(),
                                     end(split::inputs, all.extent(1))));
        else if (!where.part.silent)
            member = transpose(rows)[0];
    });
    return own;
}

}  // namespace

TEST_CASE("NCCL's sums and gathers run between replayed graphs") {
    on_ranks(1, [](thread_rank<>& host) {
        nccl_ranks ranks(host);
        cuda_executor gpu;
        device_tensor<f32, 3> x{1, 2, 3};
        for (int run = 0; run < 3; ++run) {
            gpu.as_graph([&] {
                for (const bool gathers : {false, true})  // any_ranks would leave a single rank out
                    x.on(gpu) = detail::make_node<shape<1>{3}>(
                        detail::collective_op<device_memory>{{}, &ranks, gathers}, {3}, x * 2);
            });
        }
        ranks.barrier();
        CHECK(read(x) == numbers{64, 128, 192});
        CHECK(gpu.counters().replayed_launches == 8);  // two runs of two products and two copies
    });
}

TEST_CASE("a LLaMA split between two devices gives both the CPU's logits") {
    if (cuda_device_count() < 2) return skip("needs two devices");
    const numbers right = cpu_logits(small_llama(), false);
    on_ranks(2, [&](thread_rank<>& host) {
        use_cuda_device(host.rank());
        nccl_ranks ranks(host);
        const auto model = share_of_model(randomised<f32>(llama<on_device<llama_spec>>(small_llama())), ranks);
        cuda_executor gpu;
        CHECK(max_error(logits_of_two(model, gpu), right) < 5e-5);
        CHECK(gpu.counters().replayed_launches > 0);
    });
}
