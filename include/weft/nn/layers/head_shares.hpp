// Which heads of an attention layer each rank holds.
#pragma once

#include <weft/parallel/share.hpp>

namespace weft::detail {

/// Each KV head that a rank has serves the same number of its query heads.
struct head_shares {
    share heads, kv_heads;
};

/// With enough KV heads, each rank has whole ones, and all their query heads. With more ranks than that, each KV head
/// is copied to several ranks, which share out its query heads. `heads` must be a multiple of `kv_heads`.
constexpr head_shares share_heads(std::size_t heads, std::size_t kv_heads, std::size_t head_size,
                                  const rank_place& place) {
    const std::size_t group = heads / kv_heads;
    if (place.size <= kv_heads) {
        const share own = share_in_blocks(kv_heads, group * head_size, place);
        return {own.times(group), own};
    }
    const std::size_t kv_head = place.rank * kv_heads / place.size;
    const auto first_rank_of = [&](std::size_t head) { return (head * place.size + kv_heads - 1) / kv_heads; };
    const rank_place among{place.rank - first_rank_of(kv_head), first_rank_of(kv_head + 1) - first_rank_of(kv_head),
                           place.block};
    const share own = share_in_blocks(group, head_size, among);
    return {{kv_head * group + own.first, own.count, heads, own.silent}, {kv_head, 1, kv_heads}};
}

}  // namespace weft::detail
