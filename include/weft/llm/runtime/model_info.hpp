// What a loaded model is made of, for reports.
#pragma once

#include <weft/nn/spec.hpp>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft {

/// What `any_model::info()` gives.
struct model_info {
    /// One of the members that the model's `visit` lists.
    struct parameter {
        std::string name;
        std::vector<std::size_t> shape;
        std::string_view dtype;  ///< as it is held in memory
        std::size_t values, bytes;
    };

    /// As given to `open_model`; "GGUF", "safetensors" and so on; "llama", "rwkv7" and so on.
    std::string path{}, format{}, architecture{};
    std::vector<std::pair<std::string, std::size_t>> settings{};  ///< "layers", "dim" and so on
    std::vector<parameter> parameters{};                          ///< tied ones once
    std::size_t weight_bytes = 0;                                 ///< of all the parameters, in memory
    /// What one decode step reads: all but the embeddings, of which it reads one row unless they are also the head.
    std::size_t weight_bytes_per_token = 0;
    /// In the matrices of the blocks, so without the embeddings, the head and attention.
    std::size_t multiply_adds_per_token = 0;
    std::string device{};  ///< the name of the accelerator that holds the model, or "" for the CPU
    /// If ranks share the model, the parameters and the figures above are of this rank's share.
    rank_place place{};
    std::vector<std::string> unsplit{};  ///< the parameters of which every rank has all
    std::vector<std::string> files{};    ///< the absolute paths of those that `open_model` read
};

namespace detail {

/// `embedding` and `head` are what the model's `visit` calls those matrices.
template <class Model>
model_info measure_model(const Model& model, std::string_view embedding, std::string_view head) {
    model_info info;
    std::size_t unread_bytes = 0;
    bool has_head = false;
    visit_parameters(model, [&]<class Member>(std::string_view name, const Member& member, split axis) {
        const auto extents = member.shape();
        model_info::parameter entry{
            std::string(name), {extents.begin(), extents.end()}, "f32", element_count(extents), member.bytes()};
        if constexpr (is_weights<Member>) {
            entry.dtype = member.dtype_name();
            if (name != embedding && name != head) info.multiply_adds_per_token += entry.values;
        }
        if (name == embedding) unread_bytes = entry.bytes - entry.bytes / entry.shape.front();
        if (axis == split::none) info.unsplit.push_back(entry.name);
        has_head = has_head || name == head;
        info.weight_bytes += entry.bytes;
        info.parameters.push_back(std::move(entry));
    });
    info.weight_bytes_per_token = info.weight_bytes - (has_head ? unread_bytes : 0);
    if constexpr (requires { model.place(); }) info.place = model.place();
    return info;
}

}  // namespace detail
}  // namespace weft
