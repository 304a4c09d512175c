// What the copies of a constraint share.
#pragma once

#include <weft/text/grammar/mask_cache.hpp>

#include <functional>
#include <memory>
#include <mutex>
#include <string_view>

namespace weft::detail::grammar {

class compiled {
public:
    /// `what` names the source in errors.
    compiled(const builder& made, expr root, std::string_view what)
        : code(std::make_shared<const program>(made, root)) {
        if (code->allows_nothing()) fail<value_error>(what, " allows no text at all");
    }

    /// Contexts cannot be dropped while a matcher may refer to them, so a cache with many is left to its users.
    std::shared_ptr<mask_cache> masks_for(const std::shared_ptr<const token_trie>& trie) {
        const std::lock_guard mine(turn_);
        const auto is_worn = [](mask_cache& cache) {
            const std::lock_guard its(cache.turn);
            return cache.states.context_bytes() > mask_cache::budget_bytes / 2;
        };
        if (!masks_ || masks_->trie != trie || is_worn(*masks_)) masks_ = std::make_shared<mask_cache>(code, trie);
        return masks_;
    }

    std::shared_ptr<const program> code;
    std::function<expr(builder&)> write;  // makes it again, as a part of another grammar
    bool has_reasoning = false;           // it spells out the whole reply, so no part of that is left free

private:
    std::mutex turn_;
    std::shared_ptr<mask_cache> masks_;
};

}  // namespace weft::detail::grammar
