// Runs a family's table to list a model's settings, for reports and for state files.
#pragma once

#include <weft/nn/family/setting_table.hpp>

#include <cmath>
#include <map>
#include <utility>

namespace weft::detail {

/// The natural logarithm of each frequency, since scaling moves only the smallest ones, and then the scale. What few
/// models have follows only if they have it.
inline std::vector<float> rope_identity(const rope_config& rope, std::size_t size) {
    std::vector<float> values = rope.frequencies(size);
    values.resize(values.size() - rope.still_pairs);
    if (rope.scaling == rope_scaling::longrope)
        for (const float frequency : rope.long_frequencies(size)) values.push_back(frequency);
    for (float& frequency : values) frequency = std::log(frequency);
    values.push_back(rope.scale());
    if (rope.scaling == rope_scaling::longrope || rope.query_beta != 0)
        values.insert(values.end(), {std::log(static_cast<float>(rope.original_context)), rope.query_beta});
    return values;
}

struct setting_list {
    std::vector<std::pair<std::string, std::size_t>> sizes;
    std::map<std::string, std::vector<float>, std::less<>> identity;  // the rest of what changes the maths
};

class setting_lister final : public nn::setting_table {
public:
    setting_list list;

    explicit setting_lister(const nn::family_name& under)
        : setting_table(task::list, nn::dialect::transformers, under) {}

    void size(const nn::setting_key& key, std::size_t& member, std::size_t /*most*/) override {
        list.sizes.emplace_back(key.own(), member);
    }
    /// It lists the greatest.
    void sizes(const nn::setting_key& key, std::vector<std::size_t>& member, std::size_t /*layers*/,
               std::size_t /*most*/, std::size_t /*least*/) override {
        if (!member.empty()) list.sizes.emplace_back(key.own(), *std::max_element(member.begin(), member.end()));
    }
    void rope(rope_config& member, const nn::rope_keys& keys) override {
        identify(keys.theta, rope_identity(member, keys.size));
    }

private:
    void row(const nn::setting_key& /*key*/, member_pointer /*member*/) override {}
    void identify(const nn::setting_key& key, const std::vector<float>& values) override {
        list.identity.emplace(key.own(), values);
    }
    [[nodiscard]] std::string place_of(const nn::setting_key& key) const override { return message(key.own(), ' '); }
};

template <class Family>
setting_list list_settings(typename Family::settings settings) {
    setting_lister rows(Family::names.front());
    Family::table(settings, rows);
    return std::move(rows.list);
}

}  // namespace weft::detail
