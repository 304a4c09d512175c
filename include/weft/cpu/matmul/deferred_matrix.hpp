// Weights that stay in their file until they are used. They are packed then, and kept if there is room.
#pragma once

#include <weft/cpu/engine.hpp>
#include <weft/cpu/matmul/panel_job.hpp>

#include <atomic>

namespace weft::detail {

/// What the `data` of a deferred weight_storage points to. Any thread may use it.
class deferred_matrix {
public:
    virtual ~deferred_matrix() = default;

    static const deferred_matrix& of(const weight_storage& matrix) {
        return *reinterpret_cast<const deferred_matrix*>(matrix.data.get());
    }

    /// Null until they have all been packed and kept.
    [[nodiscard]] const std::byte* kept_panels() const { return kept_.load(std::memory_order_acquire); }

    /// Zeroed memory for the panels, which the caller fills and then publishes. Only the first caller may get any. The
    /// others pack what they need for themselves, so that nobody waits.
    [[nodiscard]] std::byte* claim(std::size_t bytes) const {
        if (claimed_.exchange(true)) return nullptr;
        memory_ = take_memory(bytes);
        return memory_.get();
    }
    void publish() const { kept_.store(memory_.get(), std::memory_order_release); }

    /// Packs `count` rows from `first` on into zeroed panels. Throws file_error for a file that has changed, and for a
    /// value that is not finite.
    virtual void pack(std::size_t first, std::size_t count, std::byte* panels) const = 0;

private:
    /// Null if there is no room.
    [[nodiscard]] virtual std::shared_ptr<std::byte> take_memory(std::size_t bytes) const = 0;

    mutable std::atomic<bool> claimed_{false};
    mutable std::shared_ptr<std::byte> memory_;
    mutable std::atomic<const std::byte*> kept_{nullptr};
};

/// A matrix's panels, or null if they are still in its file.
inline const std::byte* ready_panels(const weight_storage& matrix) {
    return matrix.deferred ? deferred_matrix::of(matrix).kept_panels() : matrix.data.get();
}

/// Some rows of a deferred matrix, as weights of their own.
[[gnu::noinline]] inline weight_storage packed_rows(const weight_storage& matrix, std::size_t first,
                                                    std::size_t count) {
    const std::size_t bytes = divide_up(count, panel_rows) * format_of(matrix).panel_bytes(matrix.stored_columns());
    const auto panels = std::make_shared<buffer<host_memory>>(bytes);
    deferred_matrix::of(matrix).pack(first, count, panels->data());
    return {{panels, panels->data()}, matrix.format, count, matrix.columns, bytes, matrix.order};
}

/// The matrix itself, or a packed copy if it is deferred.
inline weight_storage all_packed(const weight_storage& matrix) {
    return matrix.deferred ? packed_rows(matrix, 0, matrix.rows) : matrix;
}

inline namespace WEFT_ISA {

/// Packs all of a deferred matrix: for good if there is room, and otherwise in scratch memory.
template <class = void>
[[gnu::cold]] const std::byte* pack_deferred(engine& cpu, const weight_storage& matrix) {
    constexpr std::size_t task_rows = 16 * panel_rows;
    const deferred_matrix& source = deferred_matrix::of(matrix);
    const std::size_t task_bytes = task_rows / panel_rows * format_of(matrix).panel_bytes(matrix.stored_columns());
    std::byte* const kept = source.claim(matrix.bytes);
    std::byte* const panels = kept != nullptr ? kept : cpu.scratch.take<std::byte>(matrix.bytes);
    if (kept == nullptr) std::fill_n(panels, matrix.bytes, std::byte{});
    cpu.pool.run(divide_up(matrix.rows, task_rows), [&](std::size_t task, std::size_t /*thread*/) {
        const std::size_t first = task * task_rows;
        source.pack(first, std::min(task_rows, matrix.rows - first), panels + task * task_bytes);
    });
    if (kept != nullptr) source.publish();
    return panels;
}

/// They last as long as the statement.
template <class = void>
const std::byte* panels_of(engine& cpu, const weight_storage& matrix) {
    const std::byte* ready = ready_panels(matrix);
    return ready != nullptr || !matrix.deferred ? ready : pack_deferred(cpu, matrix);
}

}  // namespace WEFT_ISA
}  // namespace weft::detail
