// Products of a few rows with packed weights, as decoding needs them. They are bound by memory bandwidth.
//
// A block takes a panel at a time, and its warps take turns at the slices. Each warp prepares just the inputs of its
// own slices, so the only barrier is the one at which the warps' sums meet.
#pragma once

#include <weft/cuda/matmul/input_slices.hpp>
#include <weft/cuda/matmul/product_ends.hpp>
#include <weft/cuda/queue.hpp>

// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): small indices stay in 32 bits on a GPU
namespace weft::detail::cuda {

/// Products with the same dtype, number of inputs and number of matrices, which run as one launch.
struct matvec_job {
    static constexpr unsigned most_parts = 8;

    struct part {
        std::array<const std::byte*, 2> panels{};
        product_input input;  // its rows and its gain are whole, aligned vectors of four floats
        product_output output;
        unsigned first_panel = 0, new_input = 0;  // the latter counts the changes of input up to this part
        // In a routed job, in place of `panels`: each token's own matrix, or null to skip the token.
        const std::byte* const* chosen = nullptr;
    };
    std::array<part, most_parts> parts{};
    unsigned count = 0, panels = 0, matrices = 1, columns = 0, tokens = 0;
    unsigned tokens_apart = 0;  // if not 0, each token needs a block of its own, since its neighbours chose others
};

/// What one warp has summed for one token: a row of each matrix in each lane, and the squares of its inputs.
struct warp_sums {
    std::array<std::array<float, panel_rows>, 2> rows;
    float squares;
};

inline constexpr unsigned matvec_threads = 512, matvec_tokens = 4;

/// Shared memory has two sets of sums, used in turn, and then the inputs.
constexpr std::size_t matvec_sum_bytes(std::size_t tokens, std::size_t threads) {
    return round_up(2 * tokens * (threads / warp_size) * sizeof(warp_sums), 16);
}

template <dtype T, class Slice, unsigned Tokens>
struct matvec_kernel : kernel_base {
    static constexpr unsigned threads = matvec_threads;
    // Two blocks on a multiprocessor hide each other's barriers and loads. That leaves 64 registers, which hold two
    // slices of most dtypes, and four of the plainest.
    static constexpr bool on_bytes = std::same_as<Slice, byte_slice>;
    static constexpr unsigned registers = panel_row<T>::slice_registers;
    static constexpr unsigned resident_blocks = Tokens == 1 && on_bytes && registers <= 9 ? 2 : 1;
    static constexpr unsigned at_once = !on_bytes ? (scalar_dtype<T> && registers <= 16 ? 2 : 1)
                                        : Tokens == 1 && (registers <= 5 || resident_blocks == 1) ? 4
                                                                                                  : 2;

    // What a block prefetches while the kernel before it ends, and then of each next panel. More delays the inputs.
    static constexpr unsigned ahead_bytes = 36 * 1024;

    matvec_job job;

    WEFT_DEVICE void prefetch() const {
        const auto size = static_cast<unsigned>(panel_bytes());
        prefetch_panel(0, ahead_bytes);
        if (ahead_bytes > size) prefetch_panel(1, ahead_bytes - size);
    }

    WEFT_DEVICE void operator()() const {
        const unsigned first_token = blockIdx.y * Tokens;
        if (is_routed() && job.parts[0].chosen[first_token] == nullptr) return;
        std::array<float, Tokens> squares{};
        unsigned prepared = 0;
        for (unsigned turn = 0; panel_at(turn) < job.panels; ++turn) {
            const matvec_job::part& part = part_of(panel_at(turn));
            const unsigned panel = panel_at(turn) - part.first_panel;
            warp_sums* sums = shared<warp_sums>() + turn % 2 * Tokens * warps();

            // Warp t finishes token t. What it will add is loaded now, to be there by then.
            // Both indices stay in 32 bits: with 64, the kernel for q4_0 spills registers on sm_80.
            const unsigned token = first_token + warp();
            const unsigned column = panel * unsigned{panel_rows} + lane();
            const bool finishes = warp() < Tokens && token < job.tokens && column < part.output.columns;
            const auto addends = finishes ? part.output.load(token, column) : product_output::addends{};

            for (unsigned m = 0; m < job.matrices; ++m) {
                prefetch_panel(turn * job.matrices + m + 1, ahead_bytes);
                if (prepared != part.new_input) prepare_inputs(part.input, first_token, squares);
                prepared = part.new_input;
                const std::byte* matrix = is_routed() ? part.chosen[blockIdx.y * Tokens] : part.panels[m];
                const auto rows = multiply(matrix + panel * panel_bytes());
                WEFT_DEVICE_UNROLL
                for (unsigned t = 0; t < Tokens; ++t) {
                    sums[t * warps() + warp()].rows[m][lane()] = rows[t];
                    if (lane() == 0) sums[t * warps() + warp()].squares = squares[t];
                }
            }
            __syncthreads();
            if (finishes) finish(part, sums + warp() * warps(), token, column, addends);
        }
    }

private:
    [[nodiscard]] WEFT_DEVICE bool is_routed() const { return job.parts[0].chosen != nullptr; }
    static WEFT_DEVICE unsigned warps() { return blockDim.x / warp_size; }
    [[nodiscard]] WEFT_DEVICE unsigned slices() const { return (job.columns + slice_inputs - 1) / slice_inputs; }
    [[nodiscard]] WEFT_DEVICE std::size_t panel_bytes() const { return panel_row<T>::bytes(slices()); }
    static WEFT_DEVICE Slice* inputs() { return shared<Slice>(matvec_sum_bytes(Tokens, blockDim.x)); }

    /// The blocks for other tokens take the same panels at the same time, so all but one find them in the cache.
    static WEFT_DEVICE unsigned panel_at(unsigned turn) { return blockIdx.x + turn * gridDim.x; }

    [[nodiscard]] WEFT_DEVICE const matvec_job::part& part_of(unsigned panel) const {
        unsigned index = 0;
        while (index + 1 < job.count && job.parts[index + 1].first_panel <= panel) ++index;
        return job.parts[index];
    }

    /// Prefetches the first bytes of the nth panel that the block will read.
    WEFT_DEVICE void prefetch_panel(unsigned nth, unsigned bytes) const {
        if (threadIdx.x != blockDim.x - 1 || is_routed()) return;  // the kernel before may still be choosing
        const unsigned panel = panel_at(nth >> (job.matrices - 1));
        if (panel >= job.panels || panel_bytes() == 0) return;
        const matvec_job::part& part = part_of(panel);
        prefetch_bytes(part.panels[nth & (job.matrices - 1)] + (panel - part.first_panel) * panel_bytes(),
                       ::min(bytes, static_cast<unsigned>(panel_bytes())));
    }

    /// Stores x * gain for the warp's slices, and sums the squares of x. The norm's factor is applied to the result.
    WEFT_DEVICE void prepare_inputs(const product_input& in, unsigned first_token,
                                    std::array<float, Tokens>& squares) const {
        const auto load = [&](const float* row, unsigned slice, float absent) {
            const unsigned column = slice * slice_inputs + lane() % 4 * 8;
            float4 a{absent, absent, absent, absent};
            float4 b = a;
            if (row != nullptr && column < job.columns) a = *reinterpret_cast<const float4*>(row + column);
            if (row != nullptr && column + 4 < job.columns) b = *reinterpret_cast<const float4*>(row + column + 4);
            return eight_inputs{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
        };
        __syncwarp();
        WEFT_DEVICE_UNROLL
        for (unsigned t = 0; t < Tokens; ++t) {
            const float* row = first_token + t < job.tokens ? in.x + (first_token + t) * in.stride : nullptr;
            const unsigned own = lane() / 4 * warps();
            float sum = 0;
            eight_inputs next = load(row, warp() + own, 0);
            WEFT_DEVICE_PRAGMA(unroll 1)
            for (unsigned first = warp(); first < slices(); first += 8 * warps()) {
                eight_inputs x = next;
                const eight_inputs gain = load(in.gain, first + own, 1);
                next = load(row, first + own + 8 * warps(), 0);
                WEFT_DEVICE_UNROLL
                for (unsigned i = 0; i < 8; ++i) sum += x[i] * x[i], x[i] *= gain[i];
                Slice::store(first + own < slices() ? inputs() + (first + own) * Tokens + t : nullptr, x);
            }
            if (in.gain != nullptr) squares[t] = over_warp(sum, plus{});
        }
        __syncwarp();
    }

    /// The lane's row times each token, over the warp's slices.
    [[nodiscard]] WEFT_DEVICE std::array<float, Tokens> multiply(const std::byte* panel) const {
        const panel_row<T> row(panel, slices(), lane());
        std::array<float, Tokens> sums{};
        unsigned slice = warp();
        const auto take = [&]<unsigned Count>(std::integral_constant<unsigned, Count>) {
            WEFT_DEVICE_PRAGMA(unroll 1)
            for (; slice + (Count - 1) * warps() < slices(); slice += Count * warps()) {
                std::array<decltype(Slice::load_weights(row, 0)), Count> w;
                WEFT_DEVICE_UNROLL
                for (unsigned i = 0; i < Count; ++i) w[i] = Slice::load_weights(row, slice + i * warps());
                WEFT_DEVICE_UNROLL
                for (unsigned i = 0; i < Count * Tokens; ++i) {
                    const Slice& x = inputs()[(slice + i / Tokens * warps()) * Tokens + i % Tokens];
                    sums[i % Tokens] = x.template add_product<T>(w[i / Tokens], sums[i % Tokens]);
                }
            }
        };
        if constexpr (at_once > 1) take(std::integral_constant<unsigned, at_once>{});
        take(std::integral_constant<unsigned, 1>{});
        return sums;
    }

    WEFT_DEVICE void finish(const matvec_job::part& part, const warp_sums* sums, std::size_t token, std::size_t column,
                            const product_output::addends& addends) const {
        float first = 0;
        float second = 0;
        float squares = 0;
        for (unsigned w = 0; w < warps(); ++w) {
            first += sums[w].rows[0][lane()];
            second += sums[w].rows[job.matrices - 1][lane()];
            squares += sums[w].squares;
        }
        const float scale =
            part.input.gain != nullptr ? rsqrtf(squares / static_cast<float>(job.columns) + part.input.eps) : 1;
        part.output.store(token, column, addends, first * scale, job.matrices > 1 ? second * scale : 1);
    }
};

/// Launches the job, unless its inputs do not fit in shared memory.
template <dtype T, class Slice, unsigned Tokens>
bool launch_matvec(queue& work, const matvec_job& job) {
    const std::size_t slices = divide_up(job.columns, slice_inputs);
    const std::size_t threads = std::clamp<std::size_t>(slices, Tokens, matvec_threads / warp_size) * warp_size;
    const std::size_t shared_bytes = matvec_sum_bytes(Tokens, threads) + Tokens * slices * sizeof(Slice);
    if (shared_bytes > work.device.shared_bytes) return false;
    const std::size_t groups = divide_up(job.tokens, Tokens);
    const std::size_t blocks = std::clamp<std::size_t>(
        matvec_kernel<T, Slice, Tokens>::resident_blocks * work.device.multiprocessors / groups, 1, job.panels);
    work.launch(matvec_kernel<T, Slice, Tokens>{{}, job}, {blocks, threads, shared_bytes, groups});
    return true;
}

}  // namespace weft::detail::cuda
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
