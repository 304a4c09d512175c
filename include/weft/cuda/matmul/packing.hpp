// Turns rows of blocks into weights on a GPU, and weights back into dense rows.
#pragma once

#include <weft/cuda/matmul/matvec.hpp>
#include <weft/expr/linear.hpp>

#include <functional>
#include <future>
#include <thread>

namespace weft::detail::cuda {

/// Rows of a matrix as dense values, a thread for each slice.
struct expansion {
    const std::byte* panels;
    const float* row_scales;  // if set, the values are divided by them and stored as f16
    const i32* ids;  // if set, the rows to take, which are stored exactly `columns` wide in their inputs' order
    const i32* order;
    void* out;
    std::size_t count, first_row, rows, slices, columns;
};

template <dtype T>
struct expand_kernel : kernel_base {
    expansion job;

    WEFT_DEVICE void operator()() const {
        const std::size_t index = warp_in_grid() / job.slices * panel_rows + lane();
        const auto slice = static_cast<unsigned>(warp_in_grid() % job.slices);
        if (index >= job.count) return;
        const std::size_t row =
            job.ids != nullptr ? static_cast<std::size_t>(job.ids[index]) - job.first_row : job.first_row + index;
        std::array<float, slice_inputs> values{};  // a row of another rank's part is zeros
        if (row < job.rows)
            values = panel_row<T>(job.panels + row / panel_rows * panel_row<T>::bytes(job.slices),
                                  static_cast<unsigned>(job.slices), row % panel_rows)
                         .values(slice);
        if (job.row_scales != nullptr) {
            const float reciprocal = 1 / job.row_scales[row];
            const auto pair = [&](unsigned i) {
                return unsigned{from_float<f16>(values[i] * reciprocal).bits} |
                       unsigned{from_float<f16>(values[i + 1] * reciprocal).bits} << 16;
            };
            uint4* to = static_cast<uint4*>(job.out) + (index * job.slices + slice) * 4;
            WEFT_DEVICE_UNROLL
            for (unsigned i = 0; i < slice_inputs; i += 8) to[i / 8] = {pair(i), pair(i + 2), pair(i + 4), pair(i + 6)};
            return;
        }
        WEFT_DEVICE_UNROLL
        for (unsigned i = 0; i < slice_inputs; ++i) {
            const std::size_t stored = slice * slice_inputs + i;
            const std::size_t column = job.order != nullptr ? static_cast<std::size_t>(job.order[stored]) : stored;
            if (column < job.columns) static_cast<float*>(job.out)[index * job.columns + column] = values[i];
        }
    }
};

/// A dtype's kernels, which weights carry with them.
struct device_format : weight_format {
    std::size_t block_values, block_bytes;
    std::size_t (*panel_bytes)(std::size_t slices);
    float (*pack_row)(const std::byte* blocks, std::size_t columns, std::byte* panel, unsigned row);
    bool (*matvec)(queue& work, const matvec_job& job, activation_dtype activations);
    void (*expand)(queue& work, const expansion& job);
};

template <dtype T>
bool matvec_of(queue& work, const matvec_job& job, [[maybe_unused]] activation_dtype activations) {
    const auto launch = [&]<class Slice>(std::type_identity<Slice>) {
        return (job.tokens > 1 && job.tokens_apart == 0 && launch_matvec<T, Slice, matvec_tokens>(work, job)) ||
               launch_matvec<T, Slice, 1>(work, job);
    };
    if constexpr (panel_row<T>::has_integers)
        return activations == activation_dtype::int8 ? launch(std::type_identity<byte_slice>{})
                                                     : launch_matvec<T, float_slice, 1>(work, job);
    else
        return launch(std::type_identity<float_slice>{});
}

template <dtype T>
void expand_of(queue& work, const expansion& job) {
    work.launch_threads(expand_kernel<T>{{}, job}, round_up(job.count, panel_rows) * job.slices);
}

template <dtype T>
inline constexpr device_format device_format_of{{dtype_name<T>},           block_size<T>,
                                                sizeof(block_t<T>),        panel_row<T>::bytes,
                                                panel_row<T>::pack,        matvec_of<kernel_dtype<T>>,
                                                expand_of<kernel_dtype<T>>};

/// Weights as kernels see them. After the panels come a power of two for each row, which brings it well inside the
/// range of f16, and then the order of the columns if they have one.
struct device_matrix {
    const device_format& format;
    const std::byte* panels;
    std::size_t rows, columns, slices, scales_offset, order_offset;
    bool ordered;

    explicit device_matrix(const weight_storage& storage)
        : format(static_cast<const device_format&>(*storage.format)),
          panels(storage.data.get()),
          rows(storage.rows),
          columns(storage.stored_columns()),
          slices(divide_up(columns, slice_inputs)),
          scales_offset(checked_product(divide_up(rows, panel_rows), format.panel_bytes(slices))),
          order_offset(scales_offset + rows * sizeof(float)),
          ordered(storage.order != nullptr) {}

    [[nodiscard]] const float* row_scales() const { return reinterpret_cast<const float*>(panels + scales_offset); }
    [[nodiscard]] const i32* order() const {
        return ordered ? reinterpret_cast<const i32*>(panels + order_offset) : nullptr;
    }
    [[nodiscard]] std::size_t bytes() const {
        return order_offset + (ordered ? slices * slice_inputs * sizeof(i32) : 0);
    }
};

/// A power of two that brings magnitudes up to `bound` below 2^15, and whose reciprocal is finite.
__host__ __device__ inline float half_range_scale(float bound) {
    int exponent = 0;
    if (bound > 0 && bound < infinity) frexpf(bound, &exponent);
    return ldexpf(1, (exponent < -100 ? -100 : exponent) - 15);
}

/// Weights from fill(row, bytes), which writes one row's stored columns as blocks, and is called from several threads.
[[gnu::noinline]] inline weight_storage pack_weights(const device_format& format, std::size_t rows, std::size_t columns,
                                                     std::shared_ptr<const column_order> order,
                                                     const std::function<void(std::size_t, std::span<std::byte>)>& fill,
                                                     std::size_t threads = 0) {
    weight_storage storage{nullptr, &format, rows, columns, 0, std::move(order)};
    constexpr std::size_t most = std::size_t{1} << 24;  // kernels count columns and panels in 32 bits
    if (storage.stored_columns() > most || rows > most)
        fail<shape_error>("weights of ", shape<2>{rows, columns}, " are too large: on a GPU, neither extent may pass ",
                          most);
    const device_matrix matrix(storage);
    const auto memory = std::make_shared<buffer<device_memory>>(storage.bytes = matrix.bytes());
    storage.data = {memory, memory->data()};

    const buffer<host_memory> staged(storage.bytes);
    const std::size_t panels = divide_up(rows, panel_rows);
    if (threads == 0) threads = std::thread::hardware_concurrency();
    threads = std::max<std::size_t>(1, std::min({threads, panels, storage.bytes >> 18}));
    const auto pack_share = [&](std::size_t thread) {
        std::vector<std::byte> blocks(matrix.columns / format.block_values * format.block_bytes);
        for (std::size_t panel = thread; panel < panels; panel += threads) {
            for (std::size_t row = panel * panel_rows; row < std::min(rows, (panel + 1) * panel_rows); ++row) {
                fill(row, blocks);
                std::byte* to = staged.data() + panel * format.panel_bytes(matrix.slices);
                const float scale =
                    half_range_scale(format.pack_row(blocks.data(), matrix.columns, to, row % panel_rows));
                std::memcpy(staged.data() + matrix.scales_offset + row * sizeof scale, &scale, sizeof scale);
            }
        }
    };
    std::vector<std::future<void>> others;
    for (std::size_t thread = 1; thread < threads; ++thread)
        others.push_back(std::async(std::launch::async, pack_share, thread));
    pack_share(0);
    for (auto& other : others) other.get();
    if (matrix.ordered) {
        std::fill(staged.data() + matrix.order_offset, staged.data() + staged.size(), std::byte{0xff});
        host_memory::copy(staged.data() + matrix.order_offset, storage.order->data(), matrix.columns * sizeof(i32));
    }
    device_memory::upload(memory->data(), staged.data(), staged.size());
    return storage;
}

}  // namespace weft::detail::cuda
