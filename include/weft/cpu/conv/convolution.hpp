// The convolution driver. A task takes a band of rows of one image and some panels of one group. It copies the band's
// input into channels-last order, convolves it, pools it if a max_pool2d follows, and writes it in the result's layout.
// So the layout changes only the two copies, and never a bit of the result.
#pragma once

#include <weft/cpu/conv/conv_kernels.hpp>
#include <weft/cpu/conv/pooling.hpp>

#include <numeric>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

/// A dense batch to convolve, and where its dense result goes: to `codes`, or if that is null to `floats`.
template <class T>
struct conv_job {
    const packed_filters& bank;
    image_shape in;
    const T* input;
    image_window pool;  // the default changes nothing
    float* floats;
    i8* codes;
};

/// to[i * step] = from[i] + shift
template <class T, class Operand>
WEFT_INLINE void stage_run(const T* from, std::size_t n, i32 shift, Operand* to, std::size_t step = 1) {
    const auto staged = [=](T value) WEFT_INLINE_LAMBDA {
        if constexpr (std::same_as<T, f32>)
            return value;
        else
            return static_cast<Operand>(value + shift);
    };
    std::size_t i = 0;
    for (; step == 1 && i + 32 <= n; i += 32) {  // a fixed count in a local array vectorises from -O2
        std::array<Operand, 32> values;
        for (std::size_t j = 0; j < 32; ++j) values[j] = staged(from[i + j]);
        std::memcpy(to + i, values.data(), sizeof values);
    }
#pragma GCC unroll 4
    for (; i < n; ++i) to[i * step] = staged(from[i]);
}

/// T is the dtype of the images, and Operand what the kernel multiplies.
template <class T, class Operand>
class conv_pass {
    using enum packed_filters::method;

public:
    conv_pass(statement& pass, const conv_job<T>& job)
        : job_(job),
          bank_(job.bank),
          full_(bank_.window.over("conv2d", job.in, bank_.outputs)),
          out_(job.pool.over("max_pool2d", full_, bank_.outputs)),
          row_multiple_(bank_.how == winograd ? winograd_rows(bank_.window.y.size) : 1) {
        plan(pass.cpu.pool.size());
        const std::size_t channels = bank_.how == depthwise ? panels_ * panel_rows : bank_.inputs / bank_.groups;
        // 32 operands are a vector or more: rows are transformed whole, and a run's last step may read past its end.
        input_row_ = round_up(checked_product(job.in.width + 2 * bank_.window.x.padding, channels) + 3, 32);
        const auto reserve_input = [&](std::size_t rows) {
            return pass.reserve(checked_product(rows, input_row_) * sizeof(Operand) / sizeof(float));
        };
        const std::size_t row = checked_product(full_.width, panels_ * panel_rows);
        const std::size_t rows = round_up(std::min(full_.height, conv_rows(band_rows_)), row_multiple_);
        staged_ = reserve_input(input_rows(rows));
        points_ = reserve_input(bank_.how == winograd ? winograd_points : 0);
        sums_ = pass.reserve(bank_.how == winograd ? winograd_points * row : row);
        band_ = pass.reserve(checked_product(rows, row));
        pooled_ = pass.reserve(out_.width * panels_ * panel_rows);

        const std::size_t bands = divide_up(out_.height, band_rows_), blocks = divide_up(bank_.group_panels, panels_);
        pass.run(job.in.count * bank_.parts() * blocks * bands, [&](std::size_t task, const workspace& work) {
            const std::size_t plane = task / bands / blocks;
            run(plane / bank_.parts(), plane % bank_.parts(), task / bands % blocks * panels_,
                task % bands * band_rows_, work.floats);
        });
    }

private:
    static constexpr std::size_t task_panels = 4;          // 64 outputs pay for the copy of their input
    static constexpr std::size_t band_floats = 16384;      // sums stay in the L2 cache, and few rows are copied twice
    static constexpr std::size_t task_products = 1 << 18;  // some microseconds: less is not worth another core

    [[nodiscard]] std::size_t conv_rows(std::size_t pooled) const {
        return (pooled - 1) * job_.pool.y.stride + job_.pool.y.size;
    }
    [[nodiscard]] std::size_t input_rows(std::size_t rows) const {
        return (rows - 1) * bank_.window.y.stride + bank_.window.y.span();
    }

    /// Chooses how many panels, and how many rows of the result, a task takes.
    void plan(std::size_t threads) {
        panels_ = divide_up(bank_.group_panels, divide_up(bank_.group_panels, task_panels));
        const std::size_t planes = job_.in.count * bank_.parts() * divide_up(bank_.group_panels, panels_);
        const std::size_t plane = element_count(shape<3>{full_.height, full_.width, panels_ * panel_rows});
        const std::size_t depth = bank_.inputs / bank_.groups * bank_.window.y.size * bank_.window.x.size;
        const std::size_t for_threads = std::min(divide_up(threads, planes), plane / divide_up(task_products, depth));
        const std::size_t bands = std::max(divide_up(plane, band_floats), for_threads);
        const std::size_t multiple = row_multiple_ / std::gcd(row_multiple_, job_.pool.y.stride);
        band_rows_ = std::min(out_.height, round_up(divide_up(out_.height, bands), multiple));
    }

    void run(std::size_t image, std::size_t group, std::size_t panel, std::size_t first_row, float* work) const {
        const std::size_t end_row = std::min(out_.height, first_row + band_rows_);
        const std::size_t top = job_.pool.y.covered(first_row, full_.height).first;
        const std::size_t rows = round_up(job_.pool.y.covered(end_row - 1, full_.height).second - top, row_multiple_);
        const std::size_t panels = std::min(panels_, bank_.group_panels - panel), pixel = panels * panel_rows;
        const std::size_t group_outputs = bank_.outputs / bank_.parts(), group_inputs = bank_.inputs / bank_.groups;
        const std::size_t first_output = group * group_outputs + panel * panel_rows;
        const std::size_t outputs = std::min(pixel, group_outputs - panel * panel_rows);

        auto* staged = reinterpret_cast<Operand*>(work + staged_);
        const bool by_lanes = bank_.how == depthwise;
        const conv_band<Operand> band{bank_,
                                      staged,
                                      input_row_,
                                      by_lanes ? pixel : group_inputs,
                                      group * bank_.group_panels + panel,
                                      panels,
                                      rows,
                                      full_.width,
                                      work + band_};
        stage(image, by_lanes ? first_output : group * group_inputs, by_lanes ? outputs : group_inputs, band.channels,
              top * bank_.window.y.stride, input_rows(rows), staged);
        convolve(band, work);

        for (std::size_t row = first_row; row < end_row; ++row) {
            const auto [first, end] = job_.pool.y.covered(row, full_.height);
            float* values = band.out + (first - top) * band.out_row();
            if (job_.pool != image_window{}) {
                pool_row(values, end - first, full_.width, pixel, job_.pool.x, work + sums_, work + pooled_,
                         simd::maximum);
                values = work + pooled_;
            }
            write_row(values, pixel, outputs, out_.at(image, first_output, row, 0));
        }
    }

    /// Copies `count` channels of rows of the padded image, with `pixel` operands from one pixel to the next.
    void stage(std::size_t image, std::size_t channel, std::size_t count, std::size_t pixel, std::size_t first_row,
               std::size_t rows, Operand* to) const {
        const image_shape in = job_.in;
        const i32 shift = bank_.input_shift;
        const i32 zero = std::same_as<T, i8> ? bank_.int8->input.zero_point + shift : 0;
        if (zero == 0 || sizeof(Operand) == 1) std::memset(to, zero, rows * input_row_ * sizeof(Operand));
        for (std::size_t row = 0; row < rows; ++row) {
            const std::size_t y = first_row + row - bank_.window.y.padding;  // wraps, above the image
            if (y >= in.height) continue;
            const T* from = job_.input + in.at(image, channel, y, 0);
            Operand* out = to + row * input_row_ + bank_.window.x.padding * pixel;
            if (in.layout == channels_first) {
                for (std::size_t c = 0; c < count; ++c)
                    stage_run(from + c * in.height * in.width, in.width, shift, out + c, pixel);
            } else if (count == in.channels && count == pixel) {
                stage_run(from, in.width * count, shift, out);
            } else {
                for (std::size_t x = 0; x < in.width; ++x)
                    stage_run(from + x * in.channels, count, shift, out + x * pixel);
            }
        }
    }

    void convolve(const conv_band<Operand>& band, float* work) const {
        if constexpr (std::same_as<Operand, float>) {
            if (bank_.how == depthwise) return convolve_depthwise<T>(band);
        } else if constexpr (sizeof(Operand) == 2) {
            auto* points = reinterpret_cast<Operand*>(work + points_);
            if (row_multiple_ == 6) return convolve_winograd<6>(band, points, work + sums_);
            if (row_multiple_ == 4) return convolve_winograd<4>(band, points, work + sums_);
        }
        if constexpr (std::same_as<T, f32> == std::same_as<Operand, float>) convolve_direct(band);
    }

    /// Writes `outputs` channels of one row. Rounding keeps order, so it can wait until after the pooling.
    void write_row(float* values, std::size_t pixel, std::size_t outputs, std::size_t at) const {
        if constexpr (std::same_as<T, i8>) {
            const auto zero = static_cast<float>(bank_.int8->output.zero_point);
            const simd::floats low(bank_.int8->relu ? 0 : -128 - zero), high(127 - zero);
            for (std::size_t i = 0, n = out_.width * pixel; i < n; i += simd::lanes)
                simd::store(values + i, simd::round_within(simd::load(values + i), low, high) + zero);
            if (job_.codes != nullptr) return copy_out(values, pixel, outputs, job_.codes + at);
        }
        copy_out(values, pixel, outputs, job_.floats + at);
    }

    template <class Out>
    void copy_out(const float* values, std::size_t pixel, std::size_t outputs, Out* to) const {
        const image_shape out = out_;
        if (out.layout == channels_first) {
            for (std::size_t c = 0; c < outputs; ++c, to += out.height * out.width) {
#pragma GCC unroll 4
                for (std::size_t x = 0; x < out.width; ++x) to[x] = static_cast<Out>(values[x * pixel + c]);
            }
        } else if (outputs == out.channels && outputs == pixel) {
            write_values<Out>(reinterpret_cast<std::byte*>(to), 1, 0, out.width * pixel, values);
        } else {
            for (std::size_t x = 0; x < out.width; ++x)
                write_values<Out>(reinterpret_cast<std::byte*>(to + x * out.channels), 1, 0, outputs,
                                  values + x * pixel);
        }
    }

    const conv_job<T>& job_;
    const packed_filters& bank_;
    image_shape full_, out_;  // before and after the pooling
    std::size_t row_multiple_, panels_ = 0, band_rows_ = 0, input_row_ = 0;
    std::size_t staged_ = 0, points_ = 0, sums_ = 0, band_ = 0, pooled_ = 0;  // places in a workspace
};

template <class T>
[[gnu::noinline]] void convolve(engine& cpu, const conv_job<T>& job) {
    if (job.in.count == 0) return;
    statement pass(cpu);
    if constexpr (std::same_as<T, i8>) {
        if (job.bank.how != packed_filters::method::depthwise) {
            const conv_pass<T, integer_operand> run(pass, job);
            return;
        }
    }
    const conv_pass<T, float> run(pass, job);
}

/// An int8 `linear` is a 1 x 1 convolution, with each block of rows as the pixels of an image one row high.
template <class T>
void multiply_codes(engine& cpu, const packed_filters& bank, std::size_t rows, const T* input, float* floats,
                    i8* codes) {
    constexpr std::size_t block = 48;  // a multiple of every register tile
    const std::size_t whole = rows - rows % block, done = whole * bank.outputs;
    convolve<T>(cpu, {bank, {channels_last, rows / block, bank.inputs, 1, block}, input, {}, floats, codes});
    if (whole < rows)
        convolve<T>(cpu, {bank,
                          {channels_last, 1, bank.inputs, 1, rows - whole},
                          input + whole * bank.inputs,
                          {},
                          codes != nullptr ? nullptr : floats + done,
                          codes != nullptr ? codes + done : nullptr});
}

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
