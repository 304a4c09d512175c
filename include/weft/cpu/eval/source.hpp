// Sources: parts of an expression, ready to give any run of any row as floats, or as exact.hpp says.
//
// An expression is bound into a tree of sources that lives in scratch for one statement. Each source is one loop, such
// as a whole fused chain of elementwise operations, and calls those below it once per run, not per element.
#pragma once

#include <weft/cpu/engine.hpp>
#include <weft/cpu/eval/bands.hpp>

namespace weft::detail::inline WEFT_ISA {

/// One thread's buffers, and the corner of the matmul tile that they hold.
struct workspace {
    float* floats;
    std::size_t thread;
    std::size_t tile_row = 0, tile_column = 0;
};

struct run_of_row {
    std::size_t row, first, count;
};

class source {
public:
    /// The values: either written to `out`, or where they already are.
    virtual const float* read(const run_of_row& run, float* out, const workspace& work) const = 0;
    [[nodiscard]] virtual bool needs_buffer() const { return true; }
    /// Whether each row is one value, repeated.
    [[nodiscard]] virtual bool repeats() const { return false; }

protected:
    source() = default;
    source(const source&) = default;
    source& operator=(const source&) = default;
    ~source() = default;
};

/// A source with a buffer of its own in each workspace.
struct reader {
    const source* from;
    std::size_t buffer;

    [[nodiscard]] const float* read(const run_of_row& run, const workspace& work) const {
        return from->read(run, work.floats + buffer, work);
    }
};

struct product;
struct product_input;

/// What the sources of one pass over the data share.
class statement {
public:
    explicit statement(engine& executor) : cpu(executor), scope_(executor.scratch) {}

    engine& cpu;
    product_input* inputs = nullptr;          // of all its products, each listed once
    product_driver store_products = nullptr;  // set by its first product

    /// Sets aside floats in every thread's workspace, and gives their offset.
    std::size_t reserve(std::size_t floats) {
        const std::size_t offset = std::exchange(floats_, floats_ + round_up(floats, panel_rows));
        if constexpr (red_zone_bytes > 0) {
            red_zones_ = &cpu.scratch.make<red_zone>(floats_, red_zones_);
            floats_ += red_zone_bytes / sizeof(float);
        }
        return offset;
    }

    /// Calls task(index, workspace) on the pool's threads.
    template <class Task>
    void run(std::size_t tasks, const Task& task) {
        const arena::scope scope(cpu.scratch);
        const std::size_t threads = tasks > 1 ? cpu.pool.size() : 1;
        float* all = cpu.scratch.take<float>(floats_ * threads);
        if constexpr (red_zone_bytes > 0)
            for (const red_zone* zone = red_zones_; zone != nullptr; zone = zone->next)
                for (std::size_t i = 0; i < threads; ++i) poison(all + i * floats_ + zone->offset, red_zone_bytes);
        cpu.pool.run(tasks, [&task, all, each = floats_](std::size_t index, std::size_t thread) {
            task(index, workspace{all + thread * each, thread});
        });
    }

    /// Calls item(index, workspace) for each of `count` items of about `elements` values, in tasks of a useful size.
    template <class Item>
    void for_each(std::size_t count, std::size_t elements, const Item& item) {
        const std::size_t each = divide_up(task_elements, std::max<std::size_t>(elements, 8));
        run(divide_up(count, each), [&](std::size_t task, const workspace& work) {
            for (std::size_t index = task * each; index < std::min(count, (task + 1) * each); ++index)
                item(index, work);
        });
    }

private:
    /// Under AddressSanitizer, what follows each buffer of a workspace.
    struct red_zone {
        std::size_t offset;
        const red_zone* next;
    };

    arena::scope scope_;
    std::size_t floats_ = 0;
    const red_zone* red_zones_ = nullptr;
};

/// The shape that some sources are read in, and how it is cut up. Two rules keep every run within its buffer: a frame
/// that has lent a buffer is not flat, and a source that needs whole rows is bound only if `claim_whole_rows` agrees.
struct frame {
    enum class cut {
        rows,    // every run is a whole row
        strips,  // rows come in narrow pieces, each of which one task follows through many rows
        runs,    // long rows come in pieces that stay in the first-level cache
        tiles,   // the runs are the rows of a matmul's output tiles
    };
    static constexpr std::size_t longest_row = 16384, run_columns = 2048, tile_columns = 1024;
    static constexpr std::size_t strip_columns = 128;  // enough to pay for the calls that read the sources

    [[gnu::noinline]] frame(statement& owner, std::span<const std::size_t> extents, cut how)
        : pass(owner),
          sizes(extents),
          rows(row_count(extents)),
          columns(from_back(extents)),
          tiled(how == cut::tiles),
          width(longest_run(how, columns)) {}

    statement& pass;
    std::span<const std::size_t> sizes;
    const std::size_t rows, columns;
    const bool tiled;
    const std::size_t width;      // the longest run
    bool flat = true;             // whether all sources so far are dense, so that a run may go past the end of a row
    bool banded = false;          // whether a source wants each thread to have whole bands of rows
    product* products = nullptr;  // those that fill its tiles

    template <class Source, class... Args>
    const Source& make(Args&&... args) {
        return pass.cpu.scratch.make<Source>(std::forward<Args>(args)...);
    }

    /// The extent of the first axis, unless that is the last.
    [[nodiscard]] std::size_t leading() const { return sizes.size() > 1 ? sizes[0] : 1; }

    /// A source of stored elements.
    const source& stored(const strided& from);

    /// Whether a view is best read or written in bands.
    [[nodiscard]] bool takes_bands(const strided& view) const {
        return !tiled && width == columns && banding(sizes).suits(view);
    }

    reader buffered(const source& from) {
        if (!from.needs_buffer()) return {&from, 0};
        flat = false;
        return {&from, pass.reserve(std::max(width, simd::lanes))};  // a source that repeats is asked for one vector
    }

    /// Whether every run is one whole row. If so, it stays so.
    bool claim_whole_rows() {
        if (tiled || width != columns) return false;
        flat = false;
        return true;
    }

private:
    static std::size_t longest_run(cut how, std::size_t row) {
        if (how == cut::tiles) return std::min(row, tile_columns);
        if (how == cut::strips) return std::min(row, strip_columns);
        return how == cut::runs && row > longest_row ? run_columns : row;
    }
};

/// Stored elements of any dtype, broadcast to a frame.
class stored_source final : public source {
public:
    stored_source(const strided& from, frame& in) : rows_(from, in.sizes), step_(from.step()), read_(from.read) {
        if (from.is_f32 && (step_ == 1 || in.columns == 1)) read_ = nullptr;
        in.flat = in.flat && from.has_shape(in.sizes) && from.is_dense_f32();
    }

    const float* read(const run_of_row& run, float* out, const workspace& /*work*/) const override {
        if (read_ == nullptr) return reinterpret_cast<const float*>(rows_[run.row]) + run.first;
        read_(rows_[run.row], step_, run.first, run.count, out);
        return out;
    }
    [[nodiscard]] bool needs_buffer() const override { return read_ != nullptr; }
    [[nodiscard]] bool repeats() const override { return read_ != nullptr && step_ == 0; }

private:
    row_finder rows_;
    std::size_t step_;
    decltype(strided::read) read_;
};

/// The same for four-byte elements that the frame takes in bands. They keep their bits.
class transposed_source final : public source {
public:
    [[gnu::noinline]] transposed_source(const strided& from, frame& in) : bands_(in.pass.cpu, from, in.sizes) {
        in.flat = false;
        in.banded = true;
    }

    const float* read(const run_of_row& run, float* out, const workspace& work) const override {
        std::memcpy(out, bands_.row(run.row, work.thread) + run.first, run.count * sizeof(float));
        return out;
    }

private:
    band_reader bands_;
};

[[gnu::noinline]] inline const source& frame::stored(const strided& from) {
    if (from.is_f32 && takes_bands(from)) return make<transposed_source>(from, *this);
    return make<stored_source>(from, *this);
}

/// A source, and the elements that it is assigned to.
class output {
public:
    /// `exact` says that the source is a chain, and gives the destination's own dtype.
    output(const strided& to, const source& from, frame& in, bool exact = false)
        : rows(in.rows),
          columns(in.columns),
          products(in.products),
          from_(from),
          targets_(to, in.sizes),
          step_(to.step()),
          write_(to.write),
          direct_((to.is_f32 || exact) && (step_ == 1 || columns == 1)),
          value_bytes_(to.block_bytes),
          width_(in.width),
          cut_(in.sizes),
          transposed_((to.is_f32 || exact) && in.takes_bands(to)),
          banded_(transposed_ || in.banded),
          buffer_(direct_ ? 0 : in.pass.reserve(transposed_ ? cut_.buffer_floats() : in.width)) {
        if (in.flat && to.is_dense_scalar()) {
            columns *= std::exchange(rows, 1);
            step_ = 1;
            width_ = direct_ ? task_elements : std::min(columns, frame::run_columns);
            if (!direct_) buffer_ = in.pass.reserve(width_);
        }
    }

    void store(const run_of_row& run, const workspace& work) const {
        float* out =
            direct_ ? reinterpret_cast<float*>(targets_[run.row] + run.first * value_bytes_) : work.floats + buffer_;
        const float* values = from_.read(run, out, work);
        if (!direct_)
            write_(targets_[run.row], step_, run.first, run.count, values);
        else if (values != out)
            simd::for_each_chunk(run.count, [&](auto chunk) { chunk.store(out, chunk.load(values)); });
    }

    /// Stores everything. It is for an output with no products.
    void store_all(statement& pass) const {
        if (columns == 0) return;
        if (banded_)
            return pass.for_each(cut_.bands(rows), cut_.buffer_floats(),
                                 [&](std::size_t index, const workspace& work) { store_band(cut_[index], work); });
        const std::size_t runs = divide_up(columns, width_);
        pass.for_each(rows * runs, width_, [&](std::size_t index, const workspace& work) {
            const std::size_t first = runs == 1 ? 0 : index % runs * width_;
            store({runs == 1 ? index : index / runs, first, std::min(width_, columns - first)}, work);
        });
    }

    std::size_t rows, columns;
    product* products;

private:
    void store_band(const banding::band& band, const workspace& work) const {
        if (!transposed_) {
            for (std::size_t i = 0; i < band.count; ++i) store({band.first + i, 0, columns}, work);
            return;
        }
        float* buffer = work.floats + buffer_;
        for (std::size_t i = 0; i < band.count; ++i) {
            float* out = buffer + i * cut_.stride();
            const float* values = from_.read({band.first + i, 0, columns}, out, work);
            if (values != out) std::memcpy(out, values, columns * sizeof(float));
        }
        transpose_words(reinterpret_cast<float*>(targets_[band.first]), step_, buffer, cut_.stride(), columns,
                        band.count);
    }

    const source& from_;
    row_finder targets_;
    std::size_t step_;
    decltype(strided::write) write_;
    bool direct_;
    std::size_t value_bytes_, width_;
    banding cut_;
    bool transposed_, banded_;
    std::size_t buffer_;
};

}  // namespace weft::detail::inline WEFT_ISA
