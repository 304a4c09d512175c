// Experts and tables that stay in their file until they are used.
#include <weft/io/read_tensors.hpp>
#include <weft/io/safetensors.hpp>
#include <weft/llm/runtime/loading/load_parameters.hpp>
#include <weft/weft.hpp>

#include <doctest/doctest.h>
#include <support/files.hpp>

#include <thread>

using namespace weft;

namespace {

constexpr std::size_t expert_count = 5, expert_rows = 300, expert_columns = 40, picked_rows = 9;
constexpr std::size_t bytes_of_two_experts = std::size_t{2} * 304 * 64 * 4;  // with their padding

struct mapped_layer {
    stacked_weights<any_dtype, dyn, dyn> experts{expert_count, expert_rows, expert_columns};

    void visit(auto&& f) {
        for (std::size_t e = 0; e < expert_count; ++e) {
            nn::tensor_name name = std::to_string(e);
            name.share_read = 0.4;
            f(name, experts[e]);
        }
    }
};

float stored_value(std::size_t expert, std::size_t index) { return static_cast<float>((expert * 7 + index * 5) % 17); }

void write_experts(const std::filesystem::path& path) {
    std::vector<tensor_header> headers;
    std::vector<float> values;
    for (std::size_t e = 0; e < expert_count; ++e) {
        headers.push_back({std::to_string(e), "f32", {expert_rows, expert_columns}});
        for (std::size_t i = 0; i < expert_rows * expert_columns; ++i) values.push_back(stored_value(e, i));
    }
    safetensors_writer out(path, headers);
    out.write(std::as_bytes(std::span(values)));
    out.finish();
}

mapped_layer open_experts(const std::filesystem::path& path, std::size_t expert_bytes) {
    mapped_layer layer;
    load_parameters(layer, read_tensors(path), {.expert_bytes = expert_bytes});
    return layer;
}

/// Row r picks input r, so each product is one stored value.
bool gives_stored_values(const mapped_layer& layer, cpu_executor& cpu) {
    tensor<f32, dyn, dyn> x(picked_rows, expert_columns);
    tensor<i32, dyn, dyn> choices(picked_rows, 1);
    for (std::size_t r = 0; r < picked_rows; ++r) {
        x(r, r) = 1;
        choices(r, 0) = static_cast<i32>(r % expert_count);
    }
    const auto routed = eval(cpu, routed_linear(x, choices, layer.experts));
    const auto dense = eval(cpu, linear(x, layer.experts[4]));
    const auto rows = eval(cpu, embedding(choices, layer.experts[3]));
    bool right = true;
    for (std::size_t r = 0; r < picked_rows; ++r) {
        right = right && rows(r, 0, 11) == stored_value(3, r % expert_count * expert_columns + 11);
        for (std::size_t out = 0; out < expert_rows; ++out) {
            const std::size_t index = out * expert_columns + r;
            right = right && routed(r, 0, out) == stored_value(r % expert_count, index);
            right = right && dense(r, out) == stored_value(4, index);
        }
    }
    return right;
}

std::size_t kept_experts(const mapped_layer& layer) {
    std::size_t count = 0;
    for (std::size_t e = 0; e < expert_count; ++e)
        if (detail::ready_panels(layer.experts[e].storage()) != nullptr) ++count;
    return count;
}

}  // namespace

TEST_CASE("threads that first use mapped experts together get their values, and keep as many as there is room for") {
    const test::temp_dir folder;
    write_experts(folder / "experts.safetensors");
    for (const std::size_t pairs : {0UL, 1UL, 3UL}) {
        CAPTURE(pairs);
        const mapped_layer layer = open_experts(folder / "experts.safetensors", pairs * bytes_of_two_experts);
        CHECK(kept_experts(layer) == 0);
        std::array<bool, 3> right{};
        {
            std::vector<std::jthread> users;
            users.reserve(right.size());
            for (bool& verdict : right)
                users.emplace_back([&layer, &verdict] {
                    cpu_executor cpu({.threads = 2});
                    const bool at_first_use = gives_stored_values(layer, cpu);
                    verdict = at_first_use && gives_stored_values(layer, cpu);
                });
        }
        CHECK(right == std::array{true, true, true});
        CHECK(kept_experts(layer) == std::min(2 * pairs, expert_count));
    }
}

TEST_CASE("the file of mapped experts may be replaced or deleted, but writing into it is an error") {
    const test::temp_dir folder;
    const std::filesystem::path path = folder / "experts.safetensors";
    cpu_executor cpu({.threads = 1});
    write_experts(path);
    const mapped_layer replaced = open_experts(path, 0);
    write_experts(path);
    CHECK(gives_stored_values(replaced, cpu));
    std::filesystem::remove(path);
    CHECK(gives_stored_values(replaced, cpu));

    write_experts(path);
    std::filesystem::last_write_time(path, std::filesystem::last_write_time(path) - std::chrono::hours(1));
    const mapped_layer written = open_experts(path, 0);
    std::filesystem::create_hard_link(path, folder / "link");
    CHECK(gives_stored_values(written, cpu));
    std::fstream(path, std::ios::in | std::ios::out).seekp(1000).put('x').flush();
    CHECK_THROWS_WITH_AS(gives_stored_values(written, cpu), doctest::Contains("was changed"), file_error);
    std::filesystem::resize_file(path, 10);
    CHECK_THROWS_WITH_AS(gives_stored_values(written, cpu), doctest::Contains("was changed"), file_error);
}
