// Attention over caches, a tile of 32 positions at a time, with a running maximum and sum.
//
// A block has queries that share a KV head, `Queries` for each warp. When that leaves the device idle, as in decoding,
// several blocks split the tiles, and the last of them to finish joins their results in a fixed order.
// A head that is wider than a tile has its keys loaded a part at a time, and a block for each part of its values.
#pragma once

#include <weft/cuda/attention/kv_storage.hpp>
#include <weft/cuda/engine.hpp>
#include <weft/expr/attention.hpp>

// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): small indices stay in 32 bits on a GPU
namespace weft::detail::cuda {

struct attention_job {
    static constexpr unsigned warps = 8, most_head_size = 768;

    const cached_sequence* sequences = nullptr;
    head_rows<const float> q, mask;  // a row of the mask has an entry for each position
    head_rows<float> out;
    const float* sinks = nullptr;  // one for each head
    float* partials = nullptr;     // [team][query][split][values, maximum, sum, 2 spare]
    unsigned* arrivals = nullptr;
    kv_tile tile{};
    unsigned kv_heads = 0, group = 0, key_size = 0, value_size = 0, value_parts = 1, query_tiles = 0, splits = 1;
    unsigned causal = 0;
    int window = 0, window_after = 0;
    float scale = 0, soft_cap = 0;

    /// After the tile, each warp has its queries, [element][query], and its weights, [position][query].
    [[nodiscard]] constexpr std::size_t shared_bytes(std::size_t queries) const {
        return tile.bytes() + warps * queries * (key_size + kv_tile::positions) * sizeof(float);
    }
};

template <unsigned Queries>
struct attention_kernel : kernel_base {
    static constexpr unsigned threads = attention_job::warps * warp_size, resident_blocks = Queries == 1 ? 3 : 1;
    static constexpr unsigned block_queries = attention_job::warps * Queries;

    attention_job job;

    WEFT_DEVICE void prefetch() const {
        if (threadIdx.x > 0) return;
        const share own(job);
        if (own.split >= own.splits || own.tiles == 0) return;
        const kv_layout& layout = own.sequence.layout;
        const std::size_t block = (own.first_tile + own.split) * kv_tile::positions / kv_layout::block_positions;
        // No kernel writes a table of pages, so it may be read this early.
        prefetch_bytes(own.sequence.pages[block] + own.head * layout.head_bytes(), layout.head_bytes());
    }

    WEFT_DEVICE void operator()() const {
        const share own(job);
        if (own.split >= own.splits) return;
        const bool has_queries = warp() * Queries < own.queries;
        load_queries(own);
        std::array<running, Queries> states;
        for (unsigned tile = own.split; tile < own.tiles; tile += own.splits) {
            const unsigned first = (own.first_tile + tile) * kv_tile::positions;
            of_queries scores{};
            for (unsigned element = 0; element == 0 || element < job.key_size; element += kv_tile::most_size) {
                const unsigned keys = ::min(job.tile.key_size, job.key_size - element);
                const bool last = element + keys == job.key_size;
                if (tile > own.split || element > 0) __syncthreads();
                job.tile.load(own.sequence, own.head, first,
                              {element, keys, own.first_value, last ? values_of(own) : 0});
                __syncthreads();
                if (has_queries) add_scores(element, keys, scores);
            }
            if (has_queries) attend(own, first, scores, states);
        }
        if (own.splits > 1 && !join(own, states)) return;
        WEFT_DEVICE_UNROLL
        for (unsigned q = 0; q < Queries; ++q)
            if (warp() * Queries + q < own.queries) store(own, warp() * Queries + q, states[q]);
    }

private:
    static constexpr unsigned runs = kv_tile::most_size / (4 * warp_size);

    /// The block's work. A sequence's queries for one KV head are numbered token by token.
    struct share {
        unsigned team, split, first_value, head, index, first_query, group;
        cached_sequence sequence;
        unsigned queries = 0, first_tile = 0, tiles = 0, splits = 0;

        explicit WEFT_DEVICE share(const attention_job& job)
            : team(blockIdx.x / job.splits),
              split(blockIdx.x % job.splits),
              first_value(team % job.value_parts * job.tile.value_size),
              head(team / job.value_parts % job.kv_heads),
              index(team / job.value_parts / job.kv_heads / job.query_tiles),
              first_query(team / job.value_parts / job.kv_heads % job.query_tiles * block_queries),
              group(job.group),
              sequence(job.sequences[index]) {
            const unsigned all = static_cast<unsigned>(sequence.rows) * group;
            if (first_query >= all) return;
            queries = ::min(all - first_query, block_queries);
            const int begin = job.window > 0 ? ::max(position(0) - job.window + 1, 0) : 0;
            int end = static_cast<int>(sequence.end_position);
            if (job.window_after > 0) end = ::min(end, position(queries - 1) + job.window_after);
            if (job.causal != 0) end = position(queries - 1) + 1;
            first_tile = static_cast<unsigned>(begin) / kv_tile::positions;
            if (end > begin) tiles = static_cast<unsigned>(end - 1) / kv_tile::positions + 1 - first_tile;
            splits = ::max(::min(job.splits, tiles), 1U);
        }

        [[nodiscard]] WEFT_DEVICE std::size_t token(unsigned query) const {
            return sequence.first_row + (first_query + query) / group;
        }
        [[nodiscard]] WEFT_DEVICE unsigned query_head(unsigned query) const {
            return head * group + (first_query + query) % group;
        }
        [[nodiscard]] WEFT_DEVICE int position(unsigned query) const {
            return static_cast<int>(sequence.end_position - sequence.rows + (first_query + query) / group);
        }
    };

    /// One query's result so far, times its sum. Each lane has four adjacent values in each run of 128.
    struct running {
        float top = -infinity, sum = 0;
        std::array<float4, runs> values{};

        static WEFT_DEVICE void add(float4& to, float weight, float4 x) {
            to = {to.x + weight * x.x, to.y + weight * x.y, to.z + weight * x.z, to.w + weight * x.w};
        }
    };

    struct alignas(Queries == 1 ? 4 : 16) of_queries {
        std::array<float, Queries> each;
    };
    [[nodiscard]] WEFT_DEVICE of_queries* room_of(unsigned which_warp) const {
        return shared<of_queries>(job.tile.bytes()) + which_warp * (job.key_size + kv_tile::positions);
    }

    /// How many values the block has, in whole panels.
    [[nodiscard]] WEFT_DEVICE unsigned values_of(const share& own) const {
        return ::min(job.tile.value_size, (job.value_size - own.first_value + 15) / 16 * 16);
    }

    /// body(run, the lane's first value in it)
    WEFT_DEVICE void for_each_run(const share& own, const auto& body) const {
        WEFT_DEVICE_UNROLL
        for (unsigned r = 0; r < runs; ++r)
            if (const unsigned first = 4 * (r * warp_size + lane()); first < values_of(own)) body(r, first);
    }

    WEFT_DEVICE void load_queries(const share& own) const {
        const unsigned size = job.key_size;
        const unsigned padded_queries = (own.queries + Queries - 1) / Queries * Queries;
        for (unsigned at = threadIdx.x; at < padded_queries * size; at += blockDim.x) {
            const unsigned query = at / size;
            room_of(query / Queries)[at % size].each[query % Queries] =
                query < own.queries
                    ? job.scale * job.q.element(own.index, own.token(query), own.query_head(query), at % size, size)
                    : 0;
        }
    }

    /// The tile has `count` elements of the keys, from `first` on. A lane has a position.
    WEFT_DEVICE void add_scores(unsigned first, unsigned count, of_queries& scores) const {
        const of_queries* queries = room_of(warp()) + first;
        WEFT_DEVICE_PRAGMA(unroll(Queries == 1 ? 16 : 4))
        for (unsigned i = 0; i < count; ++i) {
            const float key = kv_tile::keys()[i * kv_tile::key_stride + lane()];
            const of_queries element = queries[i];
            WEFT_DEVICE_UNROLL
            for (unsigned q = 0; q < Queries; ++q) scores.each[q] += element.each[q] * key;
        }
    }

    /// Folds in the tile. For the scores a lane has a position, and for the results some values.
    WEFT_DEVICE void attend(const share& own, unsigned first, of_queries& scores,
                            std::array<running, Queries>& states) const {
        of_queries* weights = room_of(warp()) + job.key_size;
        const unsigned position = first + lane();
        WEFT_DEVICE_UNROLL
        for (unsigned q = 0; q < Queries; ++q) {
            const unsigned query = ::min(warp() * Queries + q, own.queries - 1);
            const int back = own.position(query) - static_cast<int>(position);
            const bool hidden = position >= own.sequence.end_position || (job.causal != 0 && back < 0) ||
                                (job.window > 0 && back >= job.window) ||
                                (job.window_after > 0 && -back >= job.window_after);
            float score = scores.each[q];
            if (job.soft_cap != 0) score = job.soft_cap * tanhf(score / job.soft_cap);
            if (hidden) score = -infinity;
            if (job.mask.data != nullptr && !hidden)
                score += job.mask.row(own.index, own.token(query), own.query_head(query))[position];
            running& state = states[q];
            const float top = greater{}(state.top, over_warp(score, greater{}));
            const float kept = top == -infinity ? 0 : expf(state.top - top);
            scores.each[q] = top == -infinity ? 0 : expf(score - top);
            state.top = top;
            state.sum = state.sum * kept + over_warp(scores.each[q], plus{});
            WEFT_DEVICE_UNROLL
            for (float4& four : state.values) four = {four.x * kept, four.y * kept, four.z * kept, four.w * kept};
        }
        weights[lane()] = scores;
        __syncwarp();

        for_each_run(own, [&](unsigned r, unsigned element) {
            WEFT_DEVICE_PRAGMA(unroll(Queries == 1 ? 8 : 2))
            for (unsigned p = 0; p < kv_tile::positions; ++p) {
                const float4 value =
                    *reinterpret_cast<const float4*>(job.tile.values() + p * job.tile.value_stride() + element);
                const of_queries weight = weights[p];
                WEFT_DEVICE_UNROLL
                for (unsigned q = 0; q < Queries; ++q) running::add(states[q].values[r], weight.each[q], value);
            }
        });
    }

    /// Leaves the block's results for its team. The last block gets the team's in their place, and true.
    WEFT_DEVICE bool join(const share& own, std::array<running, Queries>& states) const {
        if constexpr (Queries == 1) {
            running& state = states[0];
            const unsigned size = job.tile.value_stride();
            float* partials = job.partials + (std::size_t{own.team} * block_queries + warp()) * job.splits * size;
            const bool has_query = warp() < own.queries;
            if (has_query) {
                auto* mine = reinterpret_cast<float4*>(partials + own.split * size);
                for_each_run(own, [&](unsigned r, unsigned element) { mine[element / 4] = state.values[r]; });
                if (lane() == 0) mine[size / 4 - 1] = {state.top, state.sum, 0, 0};
                __threadfence();
            }
            __syncthreads();
            if (threadIdx.x == 0) {
                // The count wraps to 0 at the last block, ready for the next launch.
                *shared<unsigned>() = atomicInc(job.arrivals + own.team, own.splits - 1);
                __threadfence();
            }
            __syncthreads();
            if (*shared<unsigned>() != own.splits - 1 || !has_query) return false;

            const auto of_split = [&](unsigned split, unsigned element) {
                return __ldcg(reinterpret_cast<const float4*>(partials + split * size + element));
            };
            const float4 totals = lane() < own.splits ? of_split(lane(), size - 4) : float4{-infinity, 0, 0, 0};
            const float top = over_warp(totals.x, greater{});
            const float weight = top == -infinity ? 0 : expf(totals.x - top);
            state = {top, over_warp(weight * totals.y, plus{})};
            room_of(warp())[lane()].each[0] = weight;
            __syncwarp();
            for_each_run(own, [&](unsigned r, unsigned element) {
                for (unsigned split = 0; split < own.splits; ++split)
                    running::add(state.values[r], room_of(warp())[split].each[0], of_split(split, element));
            });
        }
        return true;
    }

    WEFT_DEVICE void store(const share& own, unsigned query, const running& state) const {
        float* out = job.out.row(own.index, own.token(query), own.query_head(query)) + own.first_value;
        float sum = state.sum;
        if (job.sinks != nullptr && sum != 0) sum += expf(job.sinks[own.query_head(query)] - state.top);
        const float scale = sum == 0 ? 0 : 1 / sum;
        for_each_run(own, [&](unsigned r, unsigned element) {
            const std::array four{state.values[r].x, state.values[r].y, state.values[r].z, state.values[r].w};
            WEFT_DEVICE_UNROLL
            for (unsigned i = 0; i < 4; ++i)
                if (own.first_value + element + i < job.value_size) out[element + i] = four[i] * scale;
        });
    }
};

/// Completes a job that has its queries, mask, results and sinks, and launches it. get(i) gives each sequence.
void attend(engine& gpu, attention_job job, std::size_t count, const auto& get, std::size_t heads,
            const attention_options& options) {
    const kv_layout layout = get(0).layout;
    constexpr std::size_t most_positions = std::size_t{1} << 30;  // kernels count them in an int
    std::size_t rows = 0;
    std::size_t positions = 0;
    for (std::size_t i = 0; i < count; ++i) {
        const cached_sequence sequence = get(i);
        rows = std::max(rows, sequence.rows);
        positions = std::max(positions, sequence.end_position);
    }
    const std::size_t queries = rows * (heads / layout.heads);
    if (std::max(layout.key_size, layout.value_size) > attention_job::most_head_size ||
        std::max(positions, queries) > most_positions)
        fail<shape_error>("attention: on a GPU a head's size is at most ", +attention_job::most_head_size,
                          " and its keys and queries at most ", most_positions, " each, but they are ",
                          std::max(layout.key_size, layout.value_size), ", ", positions, " and ", queries);
    job.key_size = static_cast<unsigned>(layout.key_size);
    job.tile = {std::min(job.key_size, +kv_tile::most_size),
                std::min(static_cast<unsigned>(layout.padded_value_size()), +kv_tile::most_size)};
    job.value_parts = static_cast<unsigned>(std::max<std::size_t>(1, divide_up(layout.value_size, kv_tile::most_size)));
    job.kv_heads = static_cast<unsigned>(layout.heads);
    job.group = static_cast<unsigned>(heads / layout.heads);
    job.value_size = static_cast<unsigned>(layout.value_size);
    job.causal = options.causal ? 1 : 0;
    job.window = static_cast<int>(std::min(options.window, most_positions));
    job.window_after = static_cast<int>(std::min(options.window_after, most_positions));
    job.soft_cap = options.soft_cap;
    job.scale = options.scale.value_or(1 / std::sqrt(static_cast<float>(layout.key_size)));

    const auto launch = [&]<unsigned Queries>(std::integral_constant<unsigned, Queries>) {
        using kernel = attention_kernel<Queries>;
        job.query_tiles = static_cast<unsigned>(divide_up(queries, kernel::block_queries));
        const std::size_t teams = count * job.query_tiles * layout.heads * job.value_parts;
        if constexpr (Queries == 1) {
            // A power of two, so that the launch stays the same while the cache doubles.
            const std::size_t room = kernel::resident_blocks * gpu.work.device.multiprocessors;
            const std::size_t tiles = std::bit_ceil(divide_up(positions, kv_tile::positions));
            job.splits = static_cast<unsigned>(std::clamp<std::size_t>(std::min(room / teams, tiles), 1, warp_size));
            if (job.splits > 1) {
                if (gpu.arrivals.size() == 0) gpu.arrivals = buffer<device_memory>(room * sizeof(unsigned));
                job.arrivals = reinterpret_cast<unsigned*>(gpu.arrivals.data());
                job.partials = gpu.scratch.take<float>(room * kernel::block_queries * job.tile.value_stride());
            }
        }
        job.sequences = gpu.work.publish(count, get);
        gpu.work.launch(kernel{{}, job}, {teams * job.splits, kernel::threads, job.shared_bytes(Queries)});
    };
    constexpr unsigned many = 8;  // with 8 values each, they are 64 registers
    if (queries > attention_kernel<many>::block_queries && job.shared_bytes(many) <= gpu.work.device.shared_bytes)
        launch(std::integral_constant<unsigned, many>{});
    else
        launch(std::integral_constant<unsigned, 1>{});
}

}  // namespace weft::detail::cuda
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
