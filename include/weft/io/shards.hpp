// Joins the files that an index of shards lists, by transformers' rules.
#pragma once

#include <weft/core/limits.hpp>
#include <weft/io/files/paths.hpp>
#include <weft/io/json.hpp>
#include <weft/io/tensor_file.hpp>

#include <algorithm>
#include <filesystem>
#include <functional>
#include <map>
#include <set>
#include <string_view>
#include <vector>

namespace weft::detail {

/// The text of a field that names a file of a model's folder. Throws file_error if it could lead outside.
inline std::string_view name_within_folder(const json_field& field) {
    const auto name = field.as<std::string_view>();
    const std::filesystem::path path(name);
    const auto stays = [](const std::filesystem::path& part) { return part == "." || is_plain_name(part.string()); };
    if (name.size() > limits::name_bytes || !std::all_of(path.begin(), path.end(), stays) ||
        !is_plain_name(path.filename().string()))
        field.refuse("is \"", printable(name), "\", but must be the name of a file in the same folder, or below it");
    return name;
}

/// The files that an index's `weight_map` lists, relative to the model's folder.
inline std::set<std::string_view> shard_names(const json_field& weight_map) {
    if (!weight_map) weight_map.refuse("is missing, so this is no index of shards");
    if (weight_map.raw().size() > limits::tensors)
        weight_map.refuse("is above the limit of ", limits::tensors, " tensors");
    std::set<std::string_view> shards;
    for (const auto& [name, entry] : weight_map.members()) shards.insert(name_within_folder(entry));
    if (shards.size() > limits::shards)
        weight_map.refuse("names ", shards.size(), " shards, above the limit of ", limits::shards);
    return shards;
}

/// The index only says which files to read. All their tensors count, and of two with one name, the one in the file
/// whose name sorts last.
inline tensor_file read_shards(const std::filesystem::path& index, const std::filesystem::path& folder,
                               const std::function<tensor_file(const std::filesystem::path&)>& read_one) {
    const json_field weight_map = read_json(index)["weight_map"];
    const std::set<std::string_view> names = shard_names(weight_map);
    for (const std::string_view name : names) require_shard(folder / name, names.size());

    std::vector<stored_tensor> all;
    for (const std::string_view name : names) {
        const tensor_file shard = read_one(folder / name);
        all.insert(all.end(), shard.tensors().begin(), shard.tensors().end());
        if (all.size() > limits::tensors) weight_map.refuse("leads to more than ", limits::tensors, " tensors");
    }
    std::map<std::string_view, const stored_tensor*> last;
    for (const stored_tensor& tensor : all) last[tensor.name] = &tensor;
    tensor_file whole(index.string());
    for (const stored_tensor& tensor : all)
        if (last.at(tensor.name) == &tensor) whole.add(tensor);
    return whole;
}

}  // namespace weft::detail
