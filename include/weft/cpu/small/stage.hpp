// Room on the stack in which the short path makes its operands dense.
#pragma once

#include <weft/cpu/small/copying.hpp>
#include <weft/cpu/small/product.hpp>
#include <weft/cpu/vectors/matrix_vector.hpp>

namespace weft::detail::inline WEFT_ISA {

/// Floats with any strides. They are null where the stage had no room for them.
struct strided_floats {
    const float* data;
    axis_list sizes, strides;  // no strides mean row-major
};

/// What gives null or false has found no room, or too much work for one thread. The destination is then untouched.
template <class = void>
class stack_stage {
public:
    /// Three matrices of 64 x 64.
    static constexpr std::size_t capacity = std::size_t{3} * 4096;
    /// Multiplications up to which packing the sides, or waking threads, would cost more than it saves.
    static constexpr std::size_t most_work = std::size_t{2} * 64 * 64 * 64;

    /// The general kernel adds longer rows in blocks.
    static constexpr std::size_t one_block = 1024;

    stack_stage(const float* destination, std::size_t count)
        : begin_(address(destination)), end_(begin_ + count * sizeof(float)) {}

    float* take(std::size_t count) {
        if (count == 0 || count > capacity - used_) return nullptr;
        return floats_.data() + std::exchange(used_, used_ + round_up(count, simd::lanes));
    }

    /// The values broadcast to `sizes` in row-major order: where they are, or a copy. They do not overlap the
    /// destination, unless they are just `in_step`, which is to be written as they are read.
    [[gnu::noinline]] const float* dense(const strided_floats& from, axis_list sizes, const float* in_step = nullptr) {
        if (from.data == nullptr) return nullptr;
        shape<max_rank> strides{};
        std::size_t count = 1;
        std::size_t own_count = 1;
        bool in_order = true;
        for (std::size_t back = 0; back < sizes.size(); ++back) {
            std::size_t& stride = strides[sizes.size() - 1 - back];
            if (from_back(from.sizes, back) != 1)
                stride = from.strides.empty() ? own_count : from_back(from.strides, back);
            in_order = in_order && (stride == count || from_back(sizes, back) == 1);
            count = checked_product(count, from_back(sizes, back));
            own_count *= from_back(from.sizes, back);
        }
        const bool overlaps = address(from.data) < end_ && begin_ < address(from.data) + count * sizeof(float);
        if (in_order && count > 0 && (!overlaps || from.data == in_step)) return from.data;
        float* copy = take(count);
        if (copy != nullptr) gather_floats(copy, from.data, sizes, axis_list(strides).first(sizes.size()));
        return copy;
    }

    /// out = left [..., k] times right [k, n], plus a bias of [n] unless that is empty. With `transposed`, right is
    /// [n, k].
    [[gnu::noinline]] bool multiply(float* out, const strided_floats& left, const strided_floats& right,
                                    bool transposed, const strided_floats& bias) {
        const std::size_t k = from_back(left.sizes);
        const std::size_t n = right.sizes[transposed ? 0 : 1];
        const std::size_t m = element_count(left.sizes.first(left.sizes.size() - 1));
        if (k > capacity / n || k * n * m > most_work) return false;
        const shape<2> sizes{k, n};
        const shape<2> swapped = right.strides.empty() ? shape<2>{1, k} : shape<2>{right.strides[1], right.strides[0]};
        const float* a = dense(left, left.sizes);
        const float* b = dense(transposed ? strided_floats{right.data, sizes, swapped} : right, sizes);
        const float* offsets = bias.sizes[0] != 0 ? dense(bias, bias.sizes) : nullptr;
        if (a == nullptr || b == nullptr || (offsets == nullptr && bias.sizes[0] != 0)) return false;
        unpacked_product{a, b, offsets, out, m, k, n}.run();
        return true;
    }

    /// The same for [..., m, k] times [..., k, n], whose leading axes broadcast to those of `sizes`.
    [[gnu::noinline]] bool multiply_batches(float* out, axis_list sizes, const strided_floats& left,
                                            const strided_floats& right) {
        const std::size_t m = from_back(sizes, 1);
        const std::size_t k = from_back(left.sizes);
        const std::size_t n = from_back(sizes);
        const std::size_t count = element_count(sizes);
        if (k > most_work / count) return false;
        const auto batches = [&](const strided_floats& side) {
            shape<max_rank> all{};
            for (std::size_t back = 0; back < sizes.size(); ++back)
                all[sizes.size() - 1 - back] = from_back(back < 2 ? side.sizes : sizes, back);
            return dense(side, axis_list(all).first(sizes.size()));
        };
        const float* a = batches(left);
        const float* b = batches(right);
        if (a == nullptr || b == nullptr) return false;
        for (std::size_t i = 0; i < count / (m * n); ++i)
            unpacked_product{a + i * m * k, b + i * k * n, nullptr, out + i * m * n, m, k, n}.run();
        return true;
    }

    /// out = matrix [..., k] times vector [k].
    [[gnu::noinline]] bool multiply_vector(float* out, const strided_floats& matrix, const strided_floats& vector) {
        const std::size_t k = vector.sizes[0];
        const std::size_t count = element_count(matrix.sizes);
        if (k > one_block || count > task_elements) return false;
        const float* a = dense(matrix, matrix.sizes);
        const float* b = dense(vector, vector.sizes);
        if (a == nullptr || b == nullptr) return false;
        dot_pairs({a, b, k, 0, k, count / k}, out);
        return true;
    }

private:
    static std::uintptr_t address(const float* at) { return reinterpret_cast<std::uintptr_t>(at); }

    std::uintptr_t begin_, end_;
    std::size_t used_ = 0;
    alignas(simd::line_bytes) std::array<float, capacity> floats_;
};

}  // namespace weft::detail::inline WEFT_ISA
