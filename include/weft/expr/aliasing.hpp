// Whether an expression can be written straight over elements that it reads. It follows from its operations' kinds.
#pragma once

#include <weft/expr/kernel.hpp>

#include <cstdint>

namespace weft::detail {

/// The bytes that a view spans, and which of them each index means.
class footprint {
public:
    template <class T, class Memory, std::size_t... Extents>
    explicit footprint(const basic_view<T, Memory, Extents...>& of)
        : footprint(of.data(), of.shape(), of.strides(), block_size<T>, sizeof(block_t<T>)) {}

    [[nodiscard]] bool overlaps(const footprint& other) const {
        return std::max(begin_, other.begin_) < std::min(end_, other.end_);
    }
    bool operator==(const footprint&) const = default;

private:
    [[gnu::noinline]] footprint(const void* data, std::span<const std::size_t> sizes,
                                std::span<const std::size_t> strides, std::size_t block_values, std::size_t block_bytes)
        : begin_(reinterpret_cast<std::uintptr_t>(data)), end_(begin_ + block_bytes) {
        for (std::size_t back = 0; back < sizes.size(); ++back) {
            const std::size_t extent = from_back(sizes, back);
            if (extent == 0) {
                end_ = begin_;
                return;
            }
            if (extent == 1) continue;
            sizes_[back] = extent;
            byte_strides_[back] = from_back(strides, back) * block_bytes;
            end_ += ((back == 0 && block_values > 1 ? extent / block_values : extent) - 1) * byte_strides_[back];
        }
    }

    std::uintptr_t begin_, end_;
    shape<max_rank> sizes_{}, byte_strides_{};  // innermost first, and 0 for an axis of one element
};

/// Whether `x` might read an element of `to` after it has been written. `in_step` means that x is read only at the
/// index that is being written, or by a row kernel that works in place.
inline bool conflicts(const scalar& /*x*/, const footprint& /*to*/, bool /*in_step*/) { return false; }

template <class T, class Memory, std::size_t... Extents>
bool conflicts(const leaf<T, Memory, Extents...>& x, const footprint& to, bool in_step) {
    const footprint read(x.elements);
    return read.overlaps(to) && !(in_step && read == to);
}

template <class Kernel>
concept works_in_place = Kernel::in_place;

/// A product that has copied both its sides before it writes anything.
template <class Kernel>
concept packs_sides = Kernel::packs_sides;

template <class Op, auto Extents, class... Args>
bool conflicts(const node<Op, Extents, Args...>& x, const footprint& to, bool in_step) {
    using memory = typename node<Op, Extents, Args...>::memory;
    if constexpr (std::is_void_v<memory>) {
        return false;
    } else if constexpr (packs_sides<kernel<Op, memory>>) {
        return conflicts(std::get<1>(x.args), to, false);
    } else {
        constexpr bool keeps_step = std::derived_from<Op, elementwise_op> ||
                                    (std::derived_from<Op, row_op> && works_in_place<kernel<Op, memory>>);
        return std::apply([&](const auto&... args) { return (conflicts(args, to, in_step && keeps_step) || ...); },
                          x.args);
    }
}

}  // namespace weft::detail
