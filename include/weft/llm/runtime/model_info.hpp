// What a loaded model is made of, for reports.
#pragma once

#include <weft/llm/checkpoint/embedding_settings.hpp>
#include <weft/nn/encoder_input.hpp>
#include <weft/nn/family/family.hpp>

#include <cmath>
#include <optional>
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

    std::optional<encoder_info> encoder{};  ///< if the model reads whole texts, and does not continue them
    embedding_settings embedding{};         ///< how an encoder's files say to embed or rerank with it
};

namespace detail {

/// Fills in what follows from the parameters of a family's model.
template <class Model>
void measure_model(const Model& model, model_info& info) {
    constexpr nn::frame_names names = frame_names_of<typename Model::family>();
    const std::string embedding = message(names.embedding.transformers, ".weight");
    const std::string head = message(names.head.transformers, ".weight");
    std::size_t unread_bytes = 0;
    double multiply_adds = 0;  // an expert adds a fraction
    double bytes_read = 0;
    bool embedding_is_head = requires { model.head; };
    visit_names(model, [&]<class Member>(const nn::tensor_name& name, const Member& member, split axis) {
        const auto extents = member.shape();
        model_info::parameter entry{
            name.text, {extents.begin(), extents.end()}, "f32", element_count(extents), member.bytes()};
        const auto for_a_token = [&](std::size_t all) { return static_cast<double>(all) * name.share_read; };
        if constexpr (is_weights<Member>) {
            entry.dtype = member.dtype_name();
            if (name.text != embedding && name.text != head) multiply_adds += for_a_token(entry.values);
        }
        if (name.text == embedding) unread_bytes = entry.bytes - entry.bytes / entry.shape.front();
        if (name.text == head) embedding_is_head = false;
        if (axis == split::none) info.unsplit.push_back(entry.name);
        info.weight_bytes += entry.bytes;
        bytes_read += for_a_token(entry.bytes);
        info.parameters.push_back(std::move(entry));
    });
    info.multiply_adds_per_token = static_cast<std::size_t>(std::llround(multiply_adds));
    info.weight_bytes_per_token = static_cast<std::size_t>(std::llround(bytes_read));
    if (!embedding_is_head) info.weight_bytes_per_token -= unread_bytes;
    if constexpr (encoder_model<Model>) info.encoder = model.sizes();
    info.place = model.place();
}

}  // namespace detail
}  // namespace weft
