// A model's parameters with their types erased. All that reads them takes this list, so `visit` is compiled only once.
#pragma once

#include <weft/nn/spec.hpp>

#include <string>
#include <vector>

namespace weft::detail {

/// It points into the model.
struct listed_member {
    std::string name;
    std::vector<std::size_t> shape;
    split axis;
    double share_read;
    std::size_t bytes;
    const weight_storage* matrix = nullptr;  // or else it is a tensor, with the next two
    const void* values = nullptr;
    void (*download)(void* to, const void* from, std::size_t bytes) = nullptr;
    share part{};  // along `axis`, as in a placement
    std::vector<nn::stored_form> forms{};
};

using member_list = std::vector<listed_member>;

struct member_collector {
    member_list& all;

    template <class Member>
    void operator()(const nn::tensor_name& name, const Member& member, const placement& where) const {
        listed_member& added = add(name, member.shape(), where, member.bytes());
        if constexpr (is_weights<Member>) {
            added.matrix = &member.storage();
        } else {
            added.values = member.data();
            added.download = Member::memory::download;
        }
    }

    [[gnu::noinline]] listed_member& add(const nn::tensor_name& name, std::span<const std::size_t> extents,
                                         const placement& where, std::size_t bytes) const {
        all.push_back({name.text, {extents.begin(), extents.end()}, where.axis, name.share_read, bytes});
        all.back().part = where.part;
        all.back().forms = name.forms;
        return all.back();
    }
};

/// In the order of `visit`.
template <class Module>
member_list members_of(const Module& module) {
    member_list all;
    visit_names(module, member_collector{all});
    return all;
}

}  // namespace weft::detail
