#include <cuda/device.hpp>
#include <support/own_operations.hpp>

namespace weft {

template <>
struct kernel<test::own::length_op, device_memory> {
    static __device__ float run(const test::own::length_op& op, float a, float b) {
        return op.scale * sqrtf(a * a + b * b);
    }
};

template <>
struct kernel<test::own::mirror_op, device_memory> {
    template <class Out, class X, class Gain>
    static __device__ void run(test::own::mirror_op /*op*/, cuda_block block, Out out, X x, Gain gain) {
        const std::size_t n = x.size();
        const float mean = block.sum(n, [&](std::size_t i) { return x[i]; }) / static_cast<float>(n);
        block.for_each(n, [&](std::size_t i) { out.store(i, x[n - 1 - i] * gain[i] - mean); });
    }
};

template <>
struct kernel<test::own::wrap_op, device_memory> {
    template <class Out, class X>
    static __device__ void run(const test::own::wrap_op& op, cuda_block block, Out out, X x) {
        block.for_each(out.size(), [&](std::size_t j) {
            float total = 0;
            for (std::size_t i = j; i < x.size(); i += op.width) total += x[i];
            out.store(j, total);
        });
    }
};

template <>
struct kernel<test::own::argmax_op, device_memory> {
    struct of_row {
        i32* out;
        const float* x;
        std::size_t n;
        i32 first;

        __device__ void operator()(std::size_t row, cuda_block block) const {
            const float top = block.max(n, [&](std::size_t i) { return x[row * n + i]; });
            block.for_each(n, [&](std::size_t i) {
                if (x[row * n + i] == top) out[row] = first + static_cast<i32>(i);
            });
        }
    };

    static void run(const test::own::argmax_op& op, cuda_workers& gpu, const device_view<i32, dyn>& out,
                    const device_view<const f32, dyn, dyn>& x) {
        gpu.for_each_block(out.size(), of_row{out.data(), x.data(), x.extent(1), op.first});
    }
};

template <>
struct kernel<test::own::chosen_rows_op<device_memory>, device_memory> {
    struct of_element {
        float* out;
        const float* products;
        const i32* rows;
        std::size_t n;
        i32 first;

        __device__ void operator()(std::size_t i) const {
            out[i] = products[static_cast<std::size_t>(rows[i / n] - first) * n + i % n];
        }
    };

    static void run(const test::own::chosen_rows_op<device_memory>& op, cuda_workers& gpu,
                    const device_view<f32, dyn, dyn>& out, const device_view<const f32, dyn, dyn>& x,
                    const device_view<const i32, dyn>& rows) {
        const auto products = gpu.scratch<f32, dyn, dyn>(x.extent(0), out.extent(1));
        out.on(gpu) = 0;  // an input that shared its elements would be lost
        products.on(gpu) = linear(x, op.matrix);
        gpu.for_each(out.size(), of_element{out.data(), products.data(), rows.data(), out.extent(1), op.first});
    }
};

template <>
struct kernel<test::own::bank_op, device_memory> {
    static __device__ float run(test::own::bank_op /*op*/, cuda_span<float> state, float x, cuda_span<const float> b,
                                cuda_span<const float> rates) {
        float total = 0;
        for (std::size_t i = 0; i < state.size(); ++i) {
            state[i] = rates[i] * state[i] + b[i] * x;
            total += state[i];
        }
        return total;
    }
};

template <>
struct kernel<test::own::memory_op, device_memory> {
    static __device__ void run(test::own::memory_op /*op*/, cuda_block block, cuda_span<float> state,
                               cuda_span<float> y, cuda_span<const float> v, cuda_span<const float> k,
                               cuda_span<const float> rate) {
        block.for_each(y.size(), [&](std::size_t j) {
            y[j] = 0;
            for (std::size_t i = 0; i < k.size(); ++i) {
                float& entry = state[i * y.size() + j];
                entry = rate[0] * entry + k[i] * v[j];
                y[j] += k[i] * entry;
            }
        });
    }
};

}  // namespace weft

using own_checks = weft::test::own::checks<weft::cuda_executor>;

TEST_CASE("one's own operation of each kind matches float64: nested, strided and in place") {
    weft::cuda_executor gpu;
    own_checks check(gpu);
    check.elementwise();
    check.rows(1, 1);
    check.rows(3, 300);
    check.row_mistakes();
    check.dense(11);
    check.channel_scan(37);
    check.head_scan(3, 40);
    check.batched_scans(10);
    check.scan_mistakes();
}

TEST_CASE("a partial rope turns the first elements of each head and passes the rest") {
    weft::cuda_executor gpu;
    own_checks(gpu).partial_rope();
}
