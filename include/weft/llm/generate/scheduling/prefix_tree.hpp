// States that have been computed, found by the tokens that they hold.
#pragma once

#include <weft/llm/runtime/any_state.hpp>
#include <weft/text/token.hpp>

#include <algorithm>
#include <cstddef>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace weft::detail {

inline std::size_t common_length(std::span<const token> a, std::span<const token> b) {
    return static_cast<std::size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
}

/// Whether a state can go back to any length, as a KV cache with no window can.
inline bool rewinds_freely(const any_state& state) { return state.rewind_reach() >= state.context(); }

/// Whether a fork of `state` can be given this length, which is at most its own.
inline bool can_start_from(const any_state& state, std::size_t length) {
    return length == state.length() || state.mark_at(length).has_value();
}

/// A radix tree for each scope, since scopes share nothing. States that were forked from each other share their pages.
/// One that rewinds freely stands for all its prefixes, so those lie only at leaves. Any other is a snapshot, and may
/// lie at any node. Every leaf has a state.
class prefix_tree {
    struct node;

public:
    struct match {
        std::size_t shared = 0;  // the tokens that some text here starts with too
        std::size_t usable = 0;  // those of them that a fork of `state` can give
        const any_state* state = nullptr;
    };

    [[nodiscard]] std::size_t size() const { return by_age_.size(); }

    /// The state that it finds counts as just used.
    match find(const std::string& scope, std::span<const token> tokens) {
        const auto root = roots_.find(scope);
        if (root == roots_.end()) return {};
        const auto [end, shared] = descend(root->second, tokens);
        node* found = shared > 0 ? first_that_reaches(*end, shared) : nullptr;
        for (node* above = end; found == nullptr && above != nullptr; above = above->parent)
            if (above->state && above->length <= shared) found = above;
        if (found == nullptr) return {.shared = shared};
        touch(*found);
        return {shared, std::min(shared, found->length), &*found->state};
    }

    /// Keeps `state`, which holds the first of `tokens`.
    void insert(const std::string& scope, std::span<const token> tokens, any_state state) {
        if (state.length() == 0) return;
        tokens = tokens.first(state.length());
        auto [place, shared] = descend(roots_[scope], tokens);
        if (node* twin = shared == tokens.size() ? first_that_reaches(*place, shared) : nullptr) return touch(*twin);
        if (shared < place->length) place = split(*place, shared);
        if (shared < tokens.size()) place = add_child(*place, tokens.subspan(shared));
        place->age = by_age_.insert(by_age_.end(), place);
        place->state = std::move(state);
        if (!rewinds_freely(*place->state)) return;
        node* above = place->parent;
        while (above != nullptr && !above->state) above = above->parent;
        if (above != nullptr) erase(*above);
    }

    /// Drops the state that has gone unused the longest, and says whether there was one.
    bool evict() {
        if (by_age_.empty()) return false;
        erase(*by_age_.front());
        return true;
    }

    void trim(std::size_t most) {
        while (size() > most) evict();
    }

    void for_each_state(const auto& visit) const {
        for (const node* one : by_age_) visit(*one->state);
    }

private:
    struct node {
        node* parent = nullptr;
        std::vector<token> edge;  // from its parent
        std::size_t length = 0;   // from the root
        std::map<token, std::unique_ptr<node>> children;
        std::optional<any_state> state;
        std::list<node*>::iterator age;
    };

    /// How many of the tokens are in the tree, and the highest node whose text has them all.
    static std::pair<node*, std::size_t> descend(node& root, std::span<const token> tokens) {
        node* at = &root;
        std::size_t shared = 0;
        while (shared == at->length && shared < tokens.size()) {
            const auto next = at->children.find(tokens[shared]);
            if (next == at->children.end()) break;
            at = next->second.get();
            shared += common_length(at->edge, tokens.subspan(shared));
        }
        return {at, shared};
    }

    static node* first_that_reaches(node& top, std::size_t length) {
        if (top.state && can_start_from(*top.state, length)) return &top;
        for (const auto& child : top.children)
            if (node* found = first_that_reaches(*child.second, length)) return found;
        return nullptr;
    }

    static node* add_child(node& parent, std::span<const token> edge) {
        auto child = std::make_unique<node>();
        child->parent = &parent;
        child->edge.assign(edge.begin(), edge.end());
        child->length = parent.length + edge.size();
        return parent.children.insert_or_assign(edge.front(), std::move(child)).first->second.get();
    }

    /// Puts a node of this length above `lower`.
    static node* split(node& lower, std::size_t length) {
        node& parent = *lower.parent;
        const auto middle = lower.edge.begin() + static_cast<std::ptrdiff_t>(length - parent.length);
        auto upper = std::make_unique<node>();
        upper->parent = &parent;
        upper->edge.assign(lower.edge.begin(), middle);
        upper->length = length;
        std::unique_ptr<node>& slot = parent.children.at(lower.edge.front());
        upper->children[*middle] = std::move(slot);
        lower.edge.erase(lower.edge.begin(), middle);
        lower.parent = upper.get();
        slot = std::move(upper);
        return slot.get();
    }

    void touch(node& one) { by_age_.splice(by_age_.end(), by_age_, one.age); }

    void erase(node& one) {
        by_age_.erase(one.age);
        one.state.reset();
        node* at = &one;
        while (at->parent != nullptr && !at->state && at->children.empty()) {
            const token first = at->edge.front();
            at = at->parent;
            at->children.erase(first);
        }
        if (at->parent == nullptr)
            std::erase_if(roots_, [](const auto& root) { return root.second.children.empty(); });
        else if (!at->state && at->children.size() == 1)
            join_with_child(*at);
    }

    static void join_with_child(node& upper) {
        std::unique_ptr<node>& child = upper.children.begin()->second;
        child->edge.insert(child->edge.begin(), upper.edge.begin(), upper.edge.end());
        child->parent = upper.parent;
        std::unique_ptr<node> kept = std::move(child);
        upper.parent->children.at(upper.edge.front()) = std::move(kept);
    }

    std::map<std::string, node> roots_;
    std::list<node*> by_age_;  // the nodes that have a state, the least recently used first
};

}  // namespace weft::detail
