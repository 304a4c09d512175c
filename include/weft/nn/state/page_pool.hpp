// Pages of one size, counted by their holders, for a state and all its forks and marks.
#pragma once

#include <weft/core/memory.hpp>

#include <algorithm>
#include <atomic>
#include <list>
#include <mutex>
#include <vector>

namespace weft::detail {

/// Pages are cut from slabs, so that they lie on huge pages and decoding seldom allocates. A page is zeroed when it is
/// new, and not when it is used again. Any thread may call anything.
template <class Memory>
class page_pool {
    struct slab;

public:
    class page {
    public:
        [[nodiscard]] std::byte* data() const { return data_; }
        /// If not, every other holder has finished with it, and its one holder may write to it.
        [[nodiscard]] bool is_shared() const { return holders_.load(std::memory_order_acquire) > 1; }
        /// Counts one more holder.
        page* share() {
            holders_.fetch_add(1, std::memory_order_relaxed);
            return this;
        }

    private:
        friend page_pool;
        std::atomic<std::size_t> holders_ = 0;
        std::byte* data_ = nullptr;
        slab* home_ = nullptr;
    };

    explicit page_pool(std::size_t page_bytes) : page_bytes_(page_bytes), stride_(stride_for(page_bytes)) {}

    /// The bytes of the pages that someone holds.
    [[nodiscard]] std::size_t held_bytes() const {
        const std::lock_guard turn(mutex_);
        return (pages_ - idle_.size()) * page_bytes_;
    }

    /// The bytes that take(count, most) would allocate.
    [[nodiscard]] std::size_t bytes_to_take(std::size_t count, std::size_t most) const {
        const std::lock_guard turn(mutex_);
        return checked_product(growth(count, most), page_bytes_);
    }

    /// Adds `count` pages to `held`, which has the capacity for them. If it must allocate, it makes up to `most` pages
    /// ready, for the calls to come.
    void take(std::size_t count, std::size_t most, std::vector<page*>& held) {
        const std::lock_guard turn(mutex_);
        for (std::size_t more = growth(count, most); more > 0;) {
            const std::size_t pages = std::min(more, divide_up(slab_bytes, stride_));
            add_slab(pages);
            more -= pages;
        }
        for (std::size_t i = 0; i < count; ++i) {
            page* next = idle_.back();
            idle_.pop_back();
            ++next->home_->in_use;
            held.push_back(next->share());
        }
    }

    /// Counts one holder fewer. The last one's page can be taken again.
    void release(page* held) noexcept {
        if (held->holders_.fetch_sub(1, std::memory_order_acq_rel) > 1) return;
        const std::lock_guard turn(mutex_);
        --held->home_->in_use;
        idle_.push_back(held);
    }

    /// Frees the slabs of which no page is held.
    void trim() noexcept {
        const std::lock_guard turn(mutex_);
        std::erase_if(idle_, [](const page* one) { return one->home_->in_use == 0; });
        slabs_.remove_if([&](const slab& one) {
            if (one.in_use == 0) pages_ -= one.pages.size();
            return one.in_use == 0;
        });
    }

private:
    // Large enough to waste little of a huge page, and small enough that one held page keeps little from being freed.
    static constexpr std::size_t slab_bytes = std::size_t{64} << 20;

    struct slab {
        slab(std::size_t count, std::size_t stride) : memory(checked_product(count, stride)), pages(count) {}

        buffer<Memory> memory;
        std::vector<page> pages;
        std::size_t in_use = 0;
    };

    /// Attention reads the same part of every page. At an odd multiple of 4 KiB apart, those parts spread over all the
    /// sets of a cache.
    static std::size_t stride_for(std::size_t page_bytes) {
        constexpr std::size_t unit = 4096;
        return page_bytes < 64 * unit ? page_bytes : (divide_up(page_bytes, unit) | 1) * unit;
    }

    /// By a quarter at least, which keeps both the number of allocations and the unused memory small.
    [[nodiscard]] std::size_t growth(std::size_t count, std::size_t most) const {
        if (count <= idle_.size()) return 0;
        return std::max(count, std::min(most, pages_ / 4 + 3)) - idle_.size();
    }

    void add_slab(std::size_t count) {
        idle_.reserve(pages_ + count);  // so that `release` never allocates
        slab& added = slabs_.emplace_back(count, stride_);
        pages_ += count;
        // Pages are taken from the back: first those that were used before, and then these in ascending order.
        idle_.insert(idle_.begin(), count, nullptr);
        for (std::size_t i = 0; i < count; ++i) {
            added.pages[i].data_ = added.memory.data() + i * stride_;
            added.pages[i].home_ = &added;
            idle_[count - 1 - i] = &added.pages[i];
        }
    }

    std::size_t page_bytes_, stride_;
    mutable std::mutex mutex_;
    std::list<slab> slabs_;
    std::vector<page*> idle_;
    std::size_t pages_ = 0;
};

}  // namespace weft::detail
