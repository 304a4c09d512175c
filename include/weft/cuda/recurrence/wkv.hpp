// RWKV's recurrences. Each keeps its part of a state in registers while it goes through a sequence's tokens.
#pragma once

#include <weft/cuda/eval/evaluate.hpp>
#include <weft/expr/wkv.hpp>

namespace weft::detail::cuda {

/// A thread for each of `width` channels in each of `parts / width` strands of a sequence's tokens.
struct token_shift_kernel : recurrent_kernel {
    floats_term<2> x;
    std::size_t width;

    WEFT_DEVICE void operator()() const {
        if (thread_in_grid() >= count * parts) return;
        const carried_sequence sequence = sequences[thread_in_grid() / parts];
        const std::size_t channel = thread_in_grid() % width;
        const std::size_t strand = thread_in_grid() % parts / width;
        for (std::size_t t = strand; t < sequence.rows; t += parts / width) {
            const std::size_t row = sequence.first_row + t;
            out[row * width + channel] = t == 0 ? sequence.before[channel] : x({row - 1, channel});
        }
        if (strand == 0)
            sequence.after[channel] =
                sequence.rows == 0 ? sequence.before[channel] : x({sequence.first_row + sequence.rows - 1, channel});
    }
};

/// y = (e^p a + e^(u+k) v) / (e^p b + e^(u+k)), and then e^p a = e^(p+w) a + e^k v and e^p b = e^(p+w) b + e^k.
/// A thread for each channel.
struct wkv4_kernel : recurrent_kernel {
    floats_term<2> k, v, w, u;

    WEFT_DEVICE void operator()() const {
        if (thread_in_grid() >= count * parts) return;
        const carried_sequence sequence = sequences[thread_in_grid() / parts];
        const std::size_t channel = thread_in_grid() % parts;
        float a = sequence.before[channel];
        float b = sequence.before[parts + channel];
        float p = sequence.before[2 * parts + channel];
        for (std::size_t row = sequence.first_row; row < sequence.first_row + sequence.rows; ++row) {
            const shape<2> at{row, channel};
            const float key = k(at);
            const float value = v(at);
            const float favoured = u(at) + key;
            const float decayed = p + w(at);
            const float top = fmaxf(p, favoured);
            out[row * parts + channel] =
                (expf(p - top) * a + expf(favoured - top) * value) / (expf(p - top) * b + expf(favoured - top));
            p = fmaxf(decayed, key);
            a = expf(decayed - p) * a + expf(key - p) * value;
            b = expf(decayed - p) * b + expf(key - p);
        }
        sequence.after[channel] = a;
        sequence.after[parts + channel] = b;
        sequence.after[2 * parts + channel] = p;
    }
};

/// A warp for each element of a head's output. Its lanes share the state's entries for that value, one for each key.
struct head_kernel : recurrent_kernel {
    static constexpr unsigned most_per_lane = 8, most_size = most_per_lane * warp_size;
    std::size_t size;

protected:
    /// The lane's entries: body(key, entry).
    struct entries {
        std::size_t size;
        std::array<float, most_per_lane> values{};

        WEFT_DEVICE void for_each(const auto& body) {
            WEFT_DEVICE_UNROLL
            for (unsigned i = 0; i < most_per_lane; ++i)
                if (const std::size_t key = i * warp_size + lane(); key < size) body(key, values[i]);
        }
    };

    /// token(row, head, value, entries) advances the entries, and gives the lane's share of the output.
    WEFT_DEVICE void advance(bool keys_first, const auto& token) const {
        if (warp_in_grid() >= count * parts) return;
        const carried_sequence sequence = sequences[warp_in_grid() / parts];
        const std::size_t head = warp_in_grid() % parts / size;
        const std::size_t value = warp_in_grid() % size;
        const auto place = [&](std::size_t key) {
            return head * size * size + (keys_first ? key * size + value : value * size + key);
        };
        entries state{size};
        state.for_each([&](std::size_t key, float& entry) { entry = sequence.before[place(key)]; });
        for (std::size_t row = sequence.first_row; row < sequence.first_row + sequence.rows; ++row) {
            const float y = over_warp(token(row, head, value, state), plus{});
            if (lane() == 0) out[row * parts + head * size + value] = y;
        }
        state.for_each([&](std::size_t key, float& entry) { sequence.after[place(key)] = entry; });
    }
};

/// y[j] = sum over i of r[i] (u[i] k[i] v[j] + S[i, j]), and then S[i, j] = w[i] S[i, j] + k[i] v[j].
struct wkv6_kernel : head_kernel {
    floats_term<3> r, k, v, w, u;

    WEFT_DEVICE void operator()() const {
        advance(true, [&](std::size_t row, std::size_t head, std::size_t j, entries& state) {
            const float value = v({row, head, j});
            float y = 0;
            state.for_each([&](std::size_t i, float& entry) {
                const shape<3> at{row, head, i};
                const float added = k(at) * value;
                y += r(at) * (u(at) * added + entry);
                entry = w(at) * entry + added;
            });
            return y;
        });
    }
};

/// s[i] = sum over j of S[i, j] kappa[j], then S[i, j] = S[i, j] w[j] - s[i] kappa[j] a[j] + v[i] k[j], and then
/// y[i] = sum over j of S[i, j] r[j].
struct wkv7_kernel : head_kernel {
    floats_term<3> r, k, v, w, kappa, a;

    WEFT_DEVICE void operator()() const {
        advance(false, [&](std::size_t row, std::size_t head, std::size_t i, entries& state) {
            const float value = v({row, head, i});
            float removed = 0;
            state.for_each([&](std::size_t j, float& entry) { removed += entry * kappa({row, head, j}); });
            removed = over_warp(removed, plus{});
            float y = 0;
            state.for_each([&](std::size_t j, float& entry) {
                const shape<3> at{row, head, j};
                entry = entry * w(at) - removed * kappa(at) * a(at) + value * k(at);
                y += entry * r(at);
            });
            return y;
        });
    }
};

// advance(queue, op, state, the node's shape, out, inputs...) launches one of them.

inline void advance(queue& work, token_shift_op /*op*/, const carried_sequences& state, const shape<2>& sizes,
                    float* out, const floats_term<2>& x) {
    const std::size_t parts = std::min<std::size_t>(divide_up(sizes[0], state.count), 64) * sizes[1];
    work.launch_threads(token_shift_kernel{{work, state, out, parts}, x, sizes[1]}, state.count * parts);
}

void advance(queue& work, wkv4_op /*op*/, const carried_sequences& state, const shape<2>& sizes, float* out,
             const auto&... inputs) {
    work.launch_threads(wkv4_kernel{{work, state, out, sizes[1]}, inputs...}, state.count * sizes[1]);
}

template <class Op>
void advance(queue& work, Op /*op*/, const carried_sequences& state, const shape<3>& sizes, float* out,
             const auto&... inputs) {
    using launched = std::conditional_t<std::same_as<Op, wkv6_op>, wkv6_kernel, wkv7_kernel>;
    if (sizes[2] > head_kernel::most_size)
        fail<shape_error>("wkv: the inputs are ", sizes, ", but on a GPU a head's size is at most ",
                          +launched::most_size);
    const std::size_t parts = sizes[1] * sizes[2];
    work.launch_threads(launched{{{work, state, out, parts}, sizes[2]}, inputs...}, state.count * parts * warp_size);
}

struct rwkv_launch {
    template <class Op, auto Extents, class... Args>
    static void compute(statement& pass, const node<Op, Extents, Args...>& x, float* out) {
        const auto launch = [&](const auto&... inputs) {
            cuda::advance(pass.gpu.work, x.op.scan, x.op.state, x.shape(), out, inputs...);
        };
        const auto evaluate = [&](const auto&... args) { return std::array{pass.floats_of<Extents.size()>(args)...}; };
        std::apply(launch, std::apply(evaluate, x.args));
    }
};

}  // namespace weft::detail::cuda

namespace weft {

template <>
struct kernel<detail::token_shift_op, device_memory> : detail::cuda::rwkv_launch {};
template <>
struct kernel<detail::wkv4_op, device_memory> : detail::cuda::rwkv_launch {};
template <>
struct kernel<detail::wkv6_op, device_memory> : detail::cuda::rwkv_launch {};
template <>
struct kernel<detail::wkv7_op, device_memory> : detail::cuda::rwkv_launch {};

}  // namespace weft
