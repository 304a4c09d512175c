// One sequence's pages of keys and values, for all the KV slots that have the same window.
#pragma once

#include <weft/expr/cache_layer.hpp>
#include <weft/nn/state/page_pool.hpp>

#include <memory>
#include <vector>

namespace weft::detail {

/// A page has 64 positions of each of those slots. A copy shares the pages, and whichever of the two goes on first
/// copies the one page that is partly filled. A full page is never written to while it is shared.
template <class Memory>
class page_table {
    using pool = page_pool<Memory>;
    using page = typename pool::page;
    static constexpr std::size_t page_positions = kv_layout::block_positions;

public:
    /// How many positions a window keeps beyond what it needs, so that so many tokens can be taken back with no mark.
    static constexpr std::size_t slack = page_positions;

    /// A window of 0 keeps every position.
    page_table(std::size_t page_bytes, std::size_t window, std::size_t context)
        : pool_(std::make_shared<pool>(page_bytes)), page_bytes_(page_bytes), window_(window), context_(context) {}

    /// `other` as it was at `length`, which it reaches.
    page_table(const page_table& other, std::size_t length)
        : pool_(other.pool_),
          page_bytes_(other.page_bytes_),
          window_(other.window_),
          context_(other.context_),
          first_(length > 0 ? other.first_ : 0),
          length_(length) {
        pages_.reserve(filled_pages());
        for (std::size_t i = 0; i < filled_pages(); ++i) pages_.push_back(other.pages_[i]->share());
    }
    page_table(const page_table& other) : page_table(other, other.length_) {}
    page_table(page_table&&) noexcept = default;
    page_table& operator=(const page_table&) = delete;
    page_table& operator=(page_table&&) = delete;
    ~page_table() {
        if (pool_ == nullptr) return;
        keep_pages(0);
        pool_->trim();
    }

    [[nodiscard]] std::size_t window() const { return window_; }
    [[nodiscard]] std::size_t bytes() const { return (pages_.size() - repeats_) * page_bytes_; }

    /// What bytes() would be after `length` tokens that came one at a time.
    [[nodiscard]] std::size_t bytes_at(std::size_t length) const {
        const std::size_t kept = needed_from(length - std::min(length, slack)) / page_positions;
        return checked_product(divide_up(length, page_positions) - kept, page_bytes_);
    }

    /// The pool that it shares with its copies.
    [[nodiscard]] const pool& source() const { return *pool_; }
    /// The bytes of the pages that it would take from there, at most, to go `tokens` further in steps of `step_rows`.
    [[nodiscard]] std::size_t bytes_to_hold(std::size_t tokens, std::size_t step_rows) const {
        const std::size_t copies = must_copy_last_page(tokens) ? 1 : 0;
        return checked_product(fresh_pages(tokens, step_rows) + copies, page_bytes_);
    }

    /// The first position that a state of this length needs.
    [[nodiscard]] std::size_t needed_from(std::size_t length) const {
        return window_ == 0 ? 0 : length - std::min(length, window_);
    }
    /// Whether it still holds all that it needed at an earlier length.
    [[nodiscard]] bool reaches(std::size_t length) const { return length == 0 || first_ <= needed_from(length); }

    /// Goes back to a length that it reaches.
    void rewind(std::size_t length) noexcept {
        length_ = length;
        if (length == 0) first_ = 0;
        keep_pages(filled_pages());
        published_end_ = 0;
    }

    /// Becomes `marked`, a table of the same page size and window.
    void become(page_table marked) noexcept {
        rewind(0);
        pool_.swap(marked.pool_);
        pages_.swap(marked.pages_);
        first_ = marked.first_;
        length_ = marked.length_;
    }

    /// Makes an empty table wait for `position`, as if all before it had been given back.
    void start_at(std::size_t position) noexcept {
        first_ = position;
        length_ = position;
    }

    /// The bytes that prepare(tokens, step_rows) would allocate.
    [[nodiscard]] std::size_t bytes_to_prepare(std::size_t tokens, std::size_t step_rows) const {
        const std::size_t count = fresh_pages(tokens, step_rows);
        const std::size_t spare = pages_.size() - repeats_ - std::min(pages_.size() - repeats_, filled_pages());
        return count <= spare ? 0 : pool_->bytes_to_take(count - spare, pages_to_come());
    }

    /// Makes room for `tokens` more, which come in steps of at most `step_rows`. The positions that it holds stay as
    /// they are whatever those steps do.
    void prepare(std::size_t tokens, std::size_t step_rows) {
        keep_pages(filled_pages());
        const std::size_t all = pages_until(length_ + tokens);
        if (pages_.capacity() <= all) pages_.reserve(2 * all + 4);
        if (must_copy_last_page(tokens)) copy_last_page();
        if (const std::size_t fresh = fresh_pages(tokens, step_rows); fresh > 0) {
            published_end_ = 0;
            pool_->take(fresh, pages_to_come(), pages_);
            // The rest of a long call goes round the same pages, each of which has left the window by its next turn.
            for (; pages_.size() < all; ++repeats_) pages_.push_back(pages_[pages_.size() - fresh]->share());
        }
        if (published_end_ == 0) publish();
    }

    /// Counts prepared tokens as held, and gives back the pages behind the window.
    void commit(std::size_t tokens) noexcept {
        length_ += tokens;
        const std::size_t kept = needed_from(length_ - std::min(length_, slack)) / page_positions;
        if (kept <= first_page()) return;
        const auto behind = static_cast<std::ptrdiff_t>(kept - first_page());
        std::for_each(pages_.begin(), pages_.begin() + behind, [&](page* one) { pool_->release(one); });
        pages_.erase(pages_.begin(), pages_.begin() + behind);
        first_ = kept * page_positions;
        repeats_ = 0;
    }

    /// Whether kernels may be given the positions before `end`.
    [[nodiscard]] bool is_prepared(std::size_t end) const { return end <= published_end_; }
    /// For kernels: the slot that lies `offset` bytes into each page.
    [[nodiscard]] kv_pages slot_at(std::size_t offset) const {
        if constexpr (std::same_as<Memory, host_memory>)
            return {.table = addresses_.data(), .first = published_first_, .offset = offset};
        else
            return {.table = reinterpret_cast<std::byte* const*>(uploaded_.data()),
                    .first = published_first_,
                    .offset = offset};
    }
    /// The page of a position that it holds or has prepared.
    [[nodiscard]] std::byte* page_of(std::size_t position) const {
        return pages_.at(position / page_positions - first_page())->data();
    }

private:
    [[nodiscard]] std::size_t first_page() const { return first_ / page_positions; }
    [[nodiscard]] std::size_t pages_until(std::size_t end) const {
        return end == first_ ? 0 : divide_up(end, page_positions) - first_page();
    }
    [[nodiscard]] std::size_t filled_pages() const { return pages_until(length_); }
    /// The most that it could still take, with one for a copy.
    [[nodiscard]] std::size_t pages_to_come() const { return pages_until(context_) - filled_pages() + 1; }

    /// How many different pages it takes to go `tokens` further.
    [[nodiscard]] std::size_t fresh_pages(std::size_t tokens, std::size_t step_rows) const {
        const std::size_t all = pages_until(length_ + tokens) - filled_pages();
        if (window_ == 0 || step_rows >= tokens) return all;
        return std::min(all, divide_up(window_ + std::max(step_rows, slack), page_positions) + 1);
    }

    void keep_pages(std::size_t count) noexcept {
        for (; pages_.size() > count; pages_.pop_back()) {
            pool_->release(pages_.back());
            published_end_ = 0;
        }
        repeats_ = 0;
    }

    [[nodiscard]] bool must_copy_last_page(std::size_t tokens) const {
        return tokens > 0 && length_ % page_positions != 0 && filled_pages() > 0 &&
               pages_[filled_pages() - 1]->is_shared();
    }

    void copy_last_page() {
        published_end_ = 0;
        const std::size_t last = pages_.size() - 1;
        pool_->take(1, pages_to_come(), pages_);
        Memory::copy(pages_.back()->data(), pages_[last]->data(), page_bytes_);
        std::swap(pages_[last], pages_.back());
        keep_pages(last + 1);
    }

    void publish() {
        addresses_.clear();
        addresses_.reserve(pages_.capacity());
        for (const page* one : pages_) addresses_.push_back(one->data());
        if constexpr (!std::same_as<Memory, host_memory>) {
            const std::size_t size = addresses_.size() * sizeof(std::byte*);
            if (uploaded_.size() < size) uploaded_ = buffer<Memory>(addresses_.capacity() * sizeof(std::byte*));
            if (size > 0) {
                // A download waits for all that the device has been given, even work that is held back for a graph. So
                // no kernel of another fork still reads a page that this table is about to write to.
                std::byte unused{};
                Memory::download(&unused, uploaded_.data(), 1);
                Memory::upload(uploaded_.data(), addresses_.data(), size);
            }
        }
        published_first_ = first_page();
        published_end_ = (first_page() + pages_.size()) * page_positions;
    }

    std::shared_ptr<pool> pool_;
    std::size_t page_bytes_, window_, context_;
    std::size_t first_ = 0, length_ = 0;  // it holds the positions between them
    std::vector<page*> pages_;            // from that of first_; those after that of length_ are prepared
    std::size_t repeats_ = 0;             // prepared pages that are listed a second time

    // What kernels read. An end of 0 means that it is out of date.
    std::vector<std::byte*> addresses_;
    buffer<Memory> uploaded_;
    std::size_t published_first_ = 0, published_end_ = 0;
};

}  // namespace weft::detail
