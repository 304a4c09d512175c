// A copy between any two layouts, cut into pieces that stay in cache.
#pragma once

#include <weft/cpu/eval/transposing.hpp>
#include <weft/tensor/extents.hpp>

namespace weft::detail::inline WEFT_ISA {

/// An extent, and the bytes from one index to the next on each side.
struct copy_axis {
    std::size_t extent = 1, to = 0, from = 0;
};

/// Copies a plane of blocks one at a time. `Bytes` is their size, or 0 if only `bytes` says.
template <std::size_t Bytes>
void copy_singly(std::byte* to, const std::byte* from, copy_axis outer, copy_axis inner, std::size_t bytes) {
    for (std::size_t i = 0; i < outer.extent; ++i) {
        std::byte* target = to + i * outer.to;
        const std::byte* origin = from + i * outer.from;
#pragma GCC unroll 4
        for (std::size_t j = 0; j < inner.extent; ++j)
            std::memcpy(target + j * inner.to, origin + j * inner.from, Bytes == 0 ? bytes : Bytes);
    }
}

/// The two axes that matter to the caches make a plane. Pieces of planes may be copied in any order, on any threads.
class block_copy {
public:
    /// No extent is 0, and the two sides do not overlap.
    block_copy(std::byte* to, const std::byte* from, std::size_t block_bytes, std::span<const copy_axis> axes)
        : to_(to), from_(from), bytes_(block_bytes) {
        for (const copy_axis& axis : axes)
            if (axis.extent > 1) insert(axis);
        merge();
        columns_ = remove(0);
        rows_ = remove(axis_for_rows());
        const std::size_t widest = transposes() ? std::max(side, piece_blocks / rows_.extent) : piece_blocks;
        piece_columns_ = std::min(columns_.extent, widest);
        piece_rows_ = std::min(rows_.extent, divide_up(piece_blocks, piece_columns_));
        across_ = divide_up(columns_.extent, piece_columns_);
        down_ = divide_up(rows_.extent, piece_rows_);
        pieces_ = across_ * down_;
        for (std::size_t i = 0; i < count_; ++i) pieces_ *= axes_[i].extent;
        task_pieces_ = divide_up(piece_blocks, piece_rows_ * piece_columns_);
    }

    [[nodiscard]] std::size_t tasks() const { return divide_up(pieces_, task_pieces_); }

    void run(std::size_t task) const {
        const std::size_t end = std::min(pieces_, (task + 1) * task_pieces_);
        for (std::size_t piece = task * task_pieces_; piece < end; ++piece) copy_piece(piece);
    }

private:
    static constexpr std::size_t side = 128, piece_blocks = side * side;
    static constexpr std::size_t short_row = 8;  // below this, a loop along the rows costs less than one for each

    /// Keeps the axes in the order of the destination's strides, least first.
    void insert(const copy_axis& axis) {
        std::size_t at = count_++;
        for (; at > 0 && axes_[at - 1].to > axis.to; --at) axes_[at] = axes_[at - 1];
        axes_[at] = axis;
    }

    /// Gives an axis of one element if there is none.
    copy_axis remove(std::size_t at) {
        if (at >= count_) return {};
        const copy_axis axis = axes_[at];
        for (--count_; at < count_; ++at) axes_[at] = axes_[at + 1];
        return axis;
    }

    /// Joins axes that are evenly spaced on both sides.
    void merge() {
        for (std::size_t i = count_; i-- > 1;) {
            copy_axis& inner = axes_[i - 1];
            if (axes_[i].to == inner.to * inner.extent && axes_[i].from == inner.from * inner.extent)
                inner.extent *= remove(i).extent;
        }
    }

    /// The axis along which the origin is dense, or else the next; but the longest, if that would make a tiny plane.
    [[nodiscard]] std::size_t axis_for_rows() const {
        std::size_t nearest = 0;
        std::size_t longest = 0;
        for (std::size_t i = 0; i < count_; ++i) {
            if (columns_.from > bytes_ && axes_[i].from == bytes_) nearest = i;
            if (axes_[i].extent > axes_[longest].extent) longest = i;
        }
        return axes_[nearest].extent * columns_.extent < 4 * short_row ? longest : nearest;
    }

    [[nodiscard]] bool transposes() const { return rows_.from == bytes_ && columns_.from > bytes_; }

    void copy_piece(std::size_t piece) const {
        const std::size_t column = piece % across_ * piece_columns_;
        const std::size_t row = piece / across_ % down_ * piece_rows_;
        std::byte* to = to_ + row * rows_.to + column * columns_.to;
        const std::byte* from = from_ + row * rows_.from + column * columns_.from;
        for (std::size_t i = 0, rest = piece / across_ / down_; i < count_; rest /= axes_[i++].extent) {
            to += rest % axes_[i].extent * axes_[i].to;
            from += rest % axes_[i].extent * axes_[i].from;
        }
        copy_plane(to, from, {std::min(piece_rows_, rows_.extent - row), rows_.to, rows_.from},
                   {std::min(piece_columns_, columns_.extent - column), columns_.to, columns_.from});
    }

    void copy_plane(std::byte* to, const std::byte* from, copy_axis rows, copy_axis columns) const {
        const bool dense_target = columns.to == bytes_;
        if (columns.extent < short_row && rows.extent > columns.extent) {
            copy_each(to, from, columns, rows);
        } else if (dense_target && columns.from == bytes_) {
            for (std::size_t i = 0; i < rows.extent; ++i)
                std::memcpy(to + i * rows.to, from + i * rows.from, columns.extent * bytes_);
        } else if (dense_target && columns.from == 0 && bytes_ <= sizeof(float) && bytes_ != 3) {
            for (std::size_t i = 0; i < rows.extent; ++i)
                repeat(to + i * rows.to, from + i * rows.from, columns.extent);
        } else if (dense_target && transposes() && bytes_ == sizeof(float) &&
                   std::min(rows.extent, columns.extent) >= simd::lanes) {
            transpose_words(reinterpret_cast<float*>(to), rows.to / sizeof(float), reinterpret_cast<const float*>(from),
                            columns.from / sizeof(float), rows.extent, columns.extent);
        } else {
            copy_each(to, from, rows, columns);
        }
    }

    /// Writes `count` copies of a block of 1, 2 or 4 bytes.
    void repeat(std::byte* to, const std::byte* block, std::size_t count) const {
        const std::array word{block[0], block[1 & (bytes_ - 1)], block[2 & (bytes_ - 1)], block[3 & (bytes_ - 1)]};
        const simd::ints copies = simd::broadcast_word(word.data());
        const std::size_t bytes = count * bytes_;
        if (bytes < sizeof copies) return copy_each(to, block, {}, {count, bytes_, 0});
        for (std::size_t at = 0; at < bytes; at += sizeof copies)
            std::memcpy(to + std::min(at, bytes - sizeof copies), &copies, sizeof copies);
    }

    [[gnu::noinline]] void copy_each(std::byte* to, const std::byte* from, copy_axis outer, copy_axis inner) const {
        if (bytes_ == 4)
            copy_singly<4>(to, from, outer, inner, bytes_);
        else if (bytes_ == 2)
            copy_singly<2>(to, from, outer, inner, bytes_);
        else if (bytes_ == 1)
            copy_singly<1>(to, from, outer, inner, bytes_);
        else
            copy_singly<0>(to, from, outer, inner, bytes_);
    }

    std::byte* to_;
    const std::byte* from_;
    std::size_t bytes_;
    std::array<copy_axis, max_rank> axes_{};  // in the end, those outside the plane
    std::size_t count_ = 0;
    copy_axis rows_, columns_;
    std::size_t piece_rows_, piece_columns_, across_, down_, pieces_, task_pieces_;
};

}  // namespace weft::detail::inline WEFT_ISA
