// A LoRA adapter, as the handle that states and requests carry.
#pragma once

#include <weft/core/error.hpp>
#include <weft/expr/low_rank.hpp>

#include <bit>
#include <cmath>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace weft {

/// Low-rank changes to the matrices of one loaded model, from `open_adapter`. By default it is none. It is immutable:
/// copies share it, and any number of threads may use one.
class adapter {
public:
    adapter() = default;

    /// Internal.
    explicit adapter(std::vector<detail::adapter_part> all) {
        for (const detail::adapter_part& part : all) {
            if (!std::isfinite(part.scale))
                detail::fail<value_error>(part.weights->path, ": the scale is ", part.scale, ", but must be finite");
            if (part.weights->anchor != all.front().weights->anchor)
                detail::fail<value_error>("the adapters ", all.front().weights->path, " and ", part.weights->path,
                                          " were opened for different models");
        }
        std::erase_if(all, [](const detail::adapter_part& part) { return part.scale == 0; });
        if (!all.empty()) parts_ = std::make_shared<const std::vector<detail::adapter_part>>(std::move(all));
    }

    /// Whether it changes anything.
    explicit operator bool() const { return parts_ != nullptr; }

    /// The same with its changes times `factor`; 0 gives none. Throws value_error unless that is finite.
    [[nodiscard]] adapter scaled(float factor) const {
        std::vector<detail::adapter_part> all(parts().begin(), parts().end());
        for (detail::adapter_part& part : all) part.scale *= factor;
        return adapter(std::move(all));
    }

    /// Both at once: their changes add up. Throws value_error if they were opened for different models.
    friend adapter operator+(const adapter& first, const adapter& second) {
        std::vector<detail::adapter_part> all(first.parts().begin(), first.parts().end());
        all.insert(all.end(), second.parts().begin(), second.parts().end());
        return adapter(std::move(all));
    }

    /// Whether they come from the same calls of `open_adapter`, in the same order and with the same scales.
    friend bool operator==(const adapter& first, const adapter& second) {
        return std::equal(first.parts().begin(), first.parts().end(), second.parts().begin(), second.parts().end());
    }

    /// The memory that its factors take.
    [[nodiscard]] std::size_t bytes() const {
        std::size_t total = 0;
        for (const detail::adapter_part& part : parts())
            for (const detail::low_rank_term& term : part.weights->terms) total += term.up.size() + term.down.size();
        return total;
    }

    /// Internal.
    [[nodiscard]] std::span<const detail::adapter_part> parts() const {
        if (parts_ == nullptr) return {};
        return *parts_;
    }

private:
    std::shared_ptr<const std::vector<detail::adapter_part>> parts_;
};

namespace detail {

/// Throws value_error unless it is none, or was opened for the model whose first matrix is at this address.
inline void check_anchor(const adapter& given, const void* first_matrix) {
    if (given && given.parts().front().weights->anchor.get() != first_matrix)
        fail<value_error>("the adapter ", given.parts().front().weights->path,
                          " was opened for another model; call open_adapter with this one");
}

/// "NAME*SCALE" for each part, with "+" between them, where the name is `number` or `digest`. The scale is its bits.
inline std::string adapter_key(const adapter& given, std::uint64_t adapter_weights::*name) {
    std::string key;
    for (const adapter_part& part : given.parts())
        key += message(key.empty() ? "" : "+", (*part.weights).*name, '*', std::bit_cast<std::uint32_t>(part.scale));
    return key;
}

}  // namespace detail
}  // namespace weft
