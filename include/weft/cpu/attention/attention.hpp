// The attention driver.
//
// A tile is some consecutive queries of all the heads that share one KV head, so each key is read once per group.
// Blocks are aligned to absolute positions, and folded in ascending order whoever computed them. A query's bits
// therefore depend neither on its tile nor on the threads.
#pragma once

#include <weft/cpu/attention/attention_block.hpp>
#include <weft/cpu/attention/kv_storage.hpp>
#include <weft/expr/attention.hpp>

#include <cmath>

namespace weft::detail::inline WEFT_ISA {

template <class = void>
class attention_pass {
public:
    /// `mask` and `sinks` may be null. All sequences have the same head counts and sizes.
    attention_pass(statement& pass, std::span<const attended_sequence> sequences, std::size_t heads, reader q,
                   const reader* mask, const float* sinks, const attention_options& options, float* out)
        : pass_(pass),
          layout_(sequences[0].layout),
          group_(heads / layout_.heads),
          q_(q),
          mask_(mask),
          sinks_(sinks),
          options_(options),
          scale_(options.scale.value_or(1 / std::sqrt(static_cast<float>(layout_.key_size)))),
          out_(out) {
        plan_tiles(sequences);
        queries_ = pass.reserve(most_rows_ * layout_.key_size);
        scores_ = pass.reserve(most_rows_ * score_stride);
        converted_ = pass.reserve(block_positions * std::max(layout_.key_size, layout_.padded_value_size()));
        total_ = pass.reserve(sums_floats());
        block_ = pass.reserve(sums_floats());
    }

    void run() {
        const std::size_t threads = pass_.cpu.pool.size();
        constexpr std::size_t most_saved_floats = std::size_t{4} << 20;
        if (threads == 1 || blocks_ * layout_.head_elements() < 2 * task_elements) {
            pass_.run(1, [&](std::size_t /*task*/, const workspace& work) {
                for (const tile& t : tiles_) run_tile(t, work);
            });
        } else if (tiles_.size() >= 4 * threads || blocks_ * sums_floats() > most_saved_floats) {
            // Later queries see more keys, so they go first.
            pass_.run(tiles_.size(), [&](std::size_t task, const workspace& work) {
                run_tile(tiles_[tiles_.size() - 1 - task], work);
            });
        } else {
            run_blocks_apart(threads);
        }
    }

private:
    static constexpr std::size_t tile_rows = 48;  // whole register tiles and whole vectors, in about half the L1 cache

    struct tile {
        const attended_sequence* sequence;
        std::size_t kv_head, first_token, tokens;
        std::size_t first_block, end_block;
        std::size_t blocks_before;  // in all earlier tiles
    };
    struct key_range {
        std::size_t begin, end;
    };

    [[nodiscard]] std::size_t sums_floats() const { return attention_sums::floats(most_rows_, layout_.value_size); }
    [[nodiscard]] attention_sums sums_at(float* memory, const tile& t) const {
        return {memory, t.tokens * group_, layout_.value_size};
    }
    [[nodiscard]] std::size_t row_of(const tile& t, std::size_t r) const {
        return t.sequence->row(t.first_token + r / group_, t.kv_head * group_ + r % group_);
    }

    [[nodiscard]] key_range visible(const attended_sequence& sequence, std::size_t token) const {
        // With more queries than keys, the first queries' positions are negative.
        const std::size_t later = sequence.tokens - 1 - token;
        const auto after = [&](std::size_t end) { return end - std::min(end, later); };
        const std::size_t own_end = after(sequence.end_position);
        key_range keys{0, sequence.end_position};
        if (options_.window != 0) keys.begin = own_end - std::min(own_end, options_.window);
        if (const std::size_t ahead = reach_ahead(options_); ahead != 0 && ahead <= later)
            keys.end = after(sequence.end_position + ahead - 1);
        return keys;
    }

    void plan_tiles(std::span<const attended_sequence> sequences) {
        const std::size_t tile_tokens = std::max<std::size_t>(1, tile_rows / group_);
        std::size_t count = 0;
        for (const attended_sequence& sequence : sequences)
            count += divide_up(sequence.tokens, tile_tokens) * layout_.heads;
        tiles_ = {pass_.cpu.scratch.take<tile>(count), count};
        tile* next = tiles_.data();
        for (const attended_sequence& sequence : sequences) {
            for (std::size_t head = 0; head < layout_.heads; ++head) {
                for (std::size_t first = 0; first < sequence.tokens; first += tile_tokens, ++next) {
                    const std::size_t tokens = std::min(tile_tokens, sequence.tokens - first);
                    *next = {&sequence,
                             head,
                             first,
                             tokens,
                             visible(sequence, first).begin / block_positions,
                             divide_up(visible(sequence, first + tokens - 1).end, block_positions),
                             blocks_};
                    blocks_ += next->end_block - next->first_block;
                    most_rows_ = std::max(most_rows_, tokens * group_);
                }
            }
        }
    }

    void run_tile(const tile& t, const workspace& work) const {
        const attention_sums total = sums_at(work.floats + total_, t);
        const attention_sums part = sums_at(work.floats + block_, t);
        load_queries(t, work);
        start(t, total);
        for (std::size_t block = t.first_block; block < t.end_block; ++block) {
            attend(t, block, part, work);
            total.fold(part);
        }
        write(t, total);
    }

    /// With too few tiles to go round, threads share out the blocks and save each one's sums, to be folded afterwards.
    void run_blocks_apart(std::size_t threads) {
        float* saved = pass_.cpu.scratch.take<float>(blocks_ * sums_floats());
        const auto saved_sums = [&](const tile& t, std::size_t block) {
            return sums_at(saved + (t.blocks_before + block - t.first_block) * sums_floats(), t);
        };
        const std::size_t tasks = round_up(divide_up(blocks_, 32), threads);
        pass_.run(tasks, [&](std::size_t task, const workspace& work) {
            for (const tile& t : tiles_) {
                const std::size_t begin = std::max(blocks_ * task / tasks, t.blocks_before);
                const std::size_t end =
                    std::min(blocks_ * (task + 1) / tasks, t.blocks_before + t.end_block - t.first_block);
                if (begin < end) load_queries(t, work);
                for (std::size_t i = begin; i < end; ++i) {
                    const std::size_t block = t.first_block + i - t.blocks_before;
                    attend(t, block, saved_sums(t, block), work);
                }
            }
        });
        pass_.for_each(tiles_.size(), blocks_ * sums_floats() / tiles_.size(),
                       [&](std::size_t index, const workspace& work) {
                           const tile& t = tiles_[index];
                           const attention_sums total = sums_at(work.floats + total_, t);
                           start(t, total);
                           for (std::size_t block = t.first_block; block < t.end_block; ++block)
                               total.fold(saved_sums(t, block));
                           write(t, total);
                       });
    }

    void start(const tile& t, const attention_sums& total) const {
        total.clear();
        if (sinks_ == nullptr) return;
        for (std::size_t r = 0; r < total.rows; ++r) total.add_sink(r, sinks_[t.kv_head * group_ + r % group_]);
    }

    void load_queries(const tile& t, const workspace& work) const {
        for (std::size_t r = 0; r < t.tokens * group_; ++r) {
            const float* from = q_.read({row_of(t, r), 0, layout_.key_size}, work);
            float* to = work.floats + queries_ + r * layout_.key_size;
            simd::for_each_chunk(layout_.key_size, [&](auto chunk) { chunk.store(to, chunk.load(from) * scale_); });
        }
    }

    void write(const tile& t, const attention_sums& total) const {
        for (std::size_t r = 0; r < total.rows; ++r) total.write_row(r, out_ + row_of(t, r) * layout_.value_size);
    }

    void attend(const tile& t, std::size_t block, const attention_sums& sums, const workspace& work) const {
        const attended_sequence& sequence = *t.sequence;
        const kv_layout& layout = sequence.layout;
        const std::size_t first = block * block_positions;
        const std::size_t used = std::min(block_positions, visible(sequence, t.first_token + t.tokens - 1).end - first);
        const cached_block<> cached{sequence.pages[block],
                                    block + 1 < t.end_block ? sequence.pages[block + 1] : nullptr,
                                    layout,
                                    t.kv_head,
                                    work.floats + converted_,
                                    sequence.scales};
        float* scores = work.floats + scores_;

        // A state's keys are read whole, since that is what fetches their values. Scratch ends with its last panel.
        const std::size_t keys = sequence.pages.table != nullptr ? block_positions : round_up(used, panel_rows);
        cached.times_keys({work.floats + queries_, layout.key_size, layout.key_size, score_stride}, sums.rows, keys,
                          scores);
        if (options_.soft_cap != 0) cap(sums.rows, used, scores);
        constexpr std::size_t half = block_positions / 2;
        hide(t, first, used <= half ? half : block_positions, scores, work);
        if (used <= half)
            sums.weigh<half>(scores);
        else
            sums.weigh<block_positions>(scores);
        cached.times_values({scores, score_stride, used, sums.stride}, sums.rows, sums.values);
    }

    void cap(std::size_t rows, std::size_t used, float* scores) const {
        const simd::floats limit(options_.soft_cap);
        for (std::size_t r = 0; r < rows; ++r) {
            float* row = scores + r * score_stride;
            for (std::size_t i = 0; i < used; i += simd::lanes)
                simd::store(row + i, simd::product(limit, simd::tanh(simd::divide(simd::load(row + i), limit))));
        }
    }

    /// Adds the mask to the first `width` scores of a block, and sets those that a query may not see to -infinity.
    void hide(const tile& t, std::size_t first, std::size_t width, float* scores, const workspace& work) const {
        constexpr float hidden = -std::numeric_limits<float>::infinity();
        for (std::size_t token = 0; token < t.tokens; ++token) {
            const key_range keys = visible(*t.sequence, t.first_token + token);
            const std::size_t begin = std::clamp(keys.begin, first, first + width) - first;
            const std::size_t end = std::clamp(keys.end, first, first + width) - first;
            if (mask_ == nullptr && end - begin == width) continue;
            for (std::size_t r = token * group_; r < (token + 1) * group_; ++r) {
                float* row = scores + r * score_stride;
                if (mask_ != nullptr) {
                    const float* added = mask_->read({row_of(t, r), first, end}, work);
                    simd::for_each_chunk(end,
                                         [&](auto chunk) { chunk.store(row, chunk.load(row) + chunk.load(added)); });
                }
                simd::for_each_chunk(begin, [&](auto chunk) { chunk.store(row, simd::floats(hidden)); });
                simd::for_each_chunk(width - end, [&](auto chunk) { chunk.store(row + end, simd::floats(hidden)); });
            }
        }
    }

    statement& pass_;
    kv_layout layout_;
    std::size_t group_;
    reader q_;
    const reader* mask_;
    const float* sinks_;
    attention_options options_;
    float scale_;
    float* out_;
    std::span<tile> tiles_;
    std::size_t blocks_ = 0, most_rows_ = 0;
    std::size_t queries_, scores_, converted_, total_, block_;  // places in a workspace
};

}  // namespace weft::detail::inline WEFT_ISA
