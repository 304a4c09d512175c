// What a loaded model is made of, for reports.
#pragma once

#include <weft/llm/checkpoint/embedding_settings.hpp>
#include <weft/nn/encoder_input.hpp>
#include <weft/nn/family/family.hpp>
#include <weft/nn/family/members.hpp>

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
    std::size_t weight_bytes = 0;                                 ///< of all the parameters, once they are in memory
    /// The part of that which stays in the files until it is used: see load_options::preload.
    std::size_t mapped_bytes = 0;
    /// The values that one token meets. That leaves out other experts, other rows of tables, and a drafting layer.
    std::size_t active_parameters = 0;
    /// What one decode step reads: the bytes of the active parameters.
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

/// Fills in what follows from the parameters of a family's model. A decoder with no head has its embedding for one.
[[gnu::noinline]] inline void measure_members(const member_list& members, const nn::frame_names& names, bool is_decoder,
                                              model_info& info) {
    const std::string embedding = message(names.embedding.transformers, ".weight");
    const std::string head = message(names.head.transformers, ".weight");
    const auto is_head = [&](const listed_member& one) { return one.name == head; };
    const bool tied = is_decoder && std::none_of(members.begin(), members.end(), is_head);
    double multiply_adds = 0;  // an expert adds a fraction
    double values_read = 0;
    double bytes_read = 0;
    for (const listed_member& one : members) {
        const std::size_t values = element_count(one.shape);
        double share = one.share_read;
        if (one.name == embedding) share = tied ? 1 : 1 / static_cast<double>(std::max<std::size_t>(one.shape[0], 1));
        values_read += share * static_cast<double>(values);
        bytes_read += share * static_cast<double>(one.bytes);
        if (one.matrix != nullptr && one.name != embedding && one.name != head)
            multiply_adds += share * static_cast<double>(values);
        if (one.matrix != nullptr && one.matrix->deferred) info.mapped_bytes += one.bytes;
        if (one.axis == split::none) info.unsplit.push_back(one.name);
        info.weight_bytes += one.bytes;
        const std::string_view dtype = one.matrix != nullptr ? one.matrix->format->name : "f32";
        info.parameters.push_back({one.name, one.shape, dtype, values, one.bytes});
    }
    info.multiply_adds_per_token = static_cast<std::size_t>(std::llround(multiply_adds));
    info.active_parameters = static_cast<std::size_t>(std::llround(values_read));
    info.weight_bytes_per_token = static_cast<std::size_t>(std::llround(bytes_read));
}

template <class Model>
void measure_model(const Model& model, model_info& info) {
    measure_members(
        members_of(model), frame_names_of<typename Model::family>(), requires { model.head; }, info);
    if constexpr (encoder_model<Model>) info.encoder = model.sizes();
    info.place = model.place();
}

}  // namespace detail
}  // namespace weft
