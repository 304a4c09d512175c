// The CPU executor, and the host's default for assignments that name none.
#pragma once

#include <weft/cpu/attention/kernels.hpp>
#include <weft/cpu/cores.hpp>
#include <weft/cpu/eval/kernels/axes.hpp>
#include <weft/cpu/eval/kernels/collective.hpp>
#include <weft/cpu/eval/kernels/creation.hpp>
#include <weft/cpu/eval/kernels/elementwise.hpp>
#include <weft/cpu/eval/kernels/functions.hpp>
#include <weft/cpu/eval/kernels/gather.hpp>
#include <weft/cpu/eval/kernels/indexing.hpp>
#include <weft/cpu/eval/kernels/logic.hpp>
#include <weft/cpu/eval/kernels/norms.hpp>
#include <weft/cpu/eval/kernels/products.hpp>
#include <weft/cpu/eval/kernels/reduce.hpp>
#include <weft/cpu/eval/kernels/rope.hpp>
#include <weft/cpu/eval/kernels/shapes.hpp>
#include <weft/cpu/eval/kernels/vectors.hpp>
#include <weft/cpu/experts/kernels.hpp>
#include <weft/cpu/recurrence/causal_conv.hpp>
#include <weft/cpu/recurrence/delta_rule.hpp>
#include <weft/cpu/recurrence/mamba2.hpp>
#include <weft/cpu/recurrence/wkv.hpp>
#include <weft/cpu/small/in_registers.hpp>
#include <weft/cpu/small/short_path.hpp>
#include <weft/tensor/scratch.hpp>

#include <mutex>

namespace weft {

/// Settings for a cpu_executor.
struct cpu_options {
    std::size_t threads = 0;  ///< 0 means usable_cores(); at most 1024
    activation_dtype activations = activation_dtype::int8;
};

namespace detail::inline WEFT_ISA {
class executor_access;
/// For the weight_memory of a whole model.
inline constexpr std::size_t weight_chunk_bytes = std::size_t{64} << 20;
}  // namespace detail::inline WEFT_ISA

inline namespace WEFT_ISA {

/// Owns threads and scratch memory, and evaluates expressions with them: `y.on(cpu) = expression`.
/// Several threads may share one; their calls then take turns.
class cpu_executor {
    struct loan : detail::loan<host_memory> {
        explicit loan(cpu_executor& owner) : detail::loan<host_memory>(owner.mutex_, owner.engine_.scratch) {}
    };

public:
    using memory = host_memory;

    /// Keeps hooks attached to an executor, which must outlive it, until the end of its scope.
    class observation {
    public:
        observation(const observation&) = delete;
        observation& operator=(const observation&) = delete;
        ~observation() {
            const loan turn(owner_);
            std::erase(owner_.engine_.observers, &observer_);
            --owner_.observers_;
        }

    private:
        friend class cpu_executor;
        observation(cpu_executor& owner, detail::attached_observer observer)
            : owner_(owner), observer_(std::move(observer)) {
            const loan turn(owner_);
            owner_.engine_.observers.push_back(&observer_);
            ++owner_.observers_;
        }

        cpu_executor& owner_;
        detail::attached_observer observer_;
    };

    /// Internal: until the end of its scope, products and lookups give each of these rows its adapter.
    class adaptation {
    public:
        adaptation(cpu_executor& owner, const detail::adapted_rows& rows)
            : turn_(owner),
              engine_(owner.engine_),
              outer_(std::exchange(engine_.adapted, rows.backend != nullptr ? &rows : nullptr)) {}
        adaptation(const adaptation&) = delete;
        adaptation& operator=(const adaptation&) = delete;
        ~adaptation() { engine_.adapted = outer_; }

    private:
        loan turn_;
        detail::engine& engine_;
        const detail::adapted_rows* outer_;  // of a pass whose hook is running this one
    };

    /// Throws value_error for too many threads, and error if the system refuses to start them.
    explicit cpu_executor(const cpu_options& options = {})
        : engine_(thread_count(options.threads), options.activations) {}

    [[nodiscard]] std::size_t threads() const { return engine_.pool.size(); }
    [[nodiscard]] activation_dtype activations() const { return engine_.activations; }

    [[nodiscard]] cpu_counters counters() {
        const loan turn(*this);
        cpu_counters now = engine_.counters;
        now.allocations = engine_.scratch.chunks();
        now.scratch_bytes = engine_.scratch.peak_bytes();
        return now;
    }

    /// A view of uninitialised elements, with a size for every axis or for each dyn axis. They are given back at the
    /// end of its scope. It cannot be moved, and other threads wait for the executor while it lives.
    template <class T, std::size_t... Extents, std::integral... Sizes>
    [[nodiscard]] detail::scratch_view<T, memory, Extents...> scratch(Sizes... sizes) {
        return {mutex_, engine_.scratch, detail::make_shape<Extents...>(sizes...)};
    }

    /// While the result lives, the hooks see each `linear` whose matrix the block or model now lists in its `visit`,
    /// and what is appended to caches. No result changes by a bit. A matrix that is listed twice has its first name.
    template <class Module>
    [[nodiscard]] observation observe(const Module& module, observer_hooks hooks) {
        const loan turn(*this);
        engine_.store_observed_products = detail::store_observed_products<>;
        return {*this, {std::move(hooks), detail::matrices_of(module)}};
    }

    /// Whether any hooks are attached. A model then skips no work, so that they see every row.
    [[nodiscard]] bool is_observed() const { return observers_ > 0; }

    /// Internal: what `y.on(executor) = x` and `cache.append(executor, k, v)` call, once the shapes have been checked.
    template <class View, class Node>
    void assign(const View& to, const Node& from) {
        const loan turn(*this);
        detail::assign(engine_, to, from);
    }
    template <class Keys, class Values>
    void append(const detail::cached_sequences& cache, const Keys& keys, const Values& values) {
        const loan turn(*this);
        detail::append(engine_, cache, keys, values);
    }

private:
    friend class weight_packer;
    friend class detail::executor_access;

    static std::size_t thread_count(std::size_t asked) {
        constexpr std::size_t most = 1024;
        if (asked > most)
            detail::fail<value_error>("cpu_executor: threads is ", asked, ", but at most ", most, " are allowed");
        return asked > 0 ? asked : std::min(most, usable_cores());
    }

    std::recursive_mutex mutex_;
    detail::engine engine_;
    std::atomic<std::size_t> observers_{0};  // the engine's, counted where no turn is needed to ask
};

/// Builds a model's weights a row at a time, on an executor's threads, with no second copy of any matrix.
/// The weights of one packer share huge pages, which are freed when the last weights on them are.
class weight_packer {
public:
    explicit weight_packer(cpu_executor& cpu) : cpu_(cpu) {}

    /// fill(row, bytes) writes one row as blocks of T, in file order. It is called from several threads, for rows in
    /// roughly ascending order, and must not use the executor. Throws shape_error unless a row is whole blocks.
    template <dtype T, class Fill>
    weights<T, dyn, dyn> pack(std::size_t rows, std::size_t columns, const Fill& fill) {
        const std::size_t row_blocks = detail::dense_strides<T>(shape<2>{rows, columns})[0];
        const cpu_executor::loan turn(cpu_);
        return weights<T, dyn, dyn>(detail::pack_weights(cpu_.engine_, memory_, detail::panel_format_of<T>, rows,
                                                         columns, row_blocks * sizeof(block_t<T>), fill));
    }

private:
    cpu_executor& cpu_;
    detail::weight_memory memory_{detail::weight_chunk_bytes};
};

}  // namespace WEFT_ISA

/// An executor's turn and its engine, for kernels that are no expression.
class detail::WEFT_ISA::executor_access {
public:
    explicit executor_access(cpu_executor& cpu) : turn_(cpu), engine_(cpu.engine_) {}
    engine& operator*() const { return engine_; }
    engine* operator->() const { return &engine_; }

private:
    cpu_executor::loan turn_;
    engine& engine_;
};

/// Small assignments of floats need nothing of an executor, and have the same bits without one.
template <class Executor>
requires std::same_as<Executor, cpu_executor> || std::same_as<Executor, detail::default_executor<host_memory>>
struct detail::shortcut<Executor> {
    template <class Node>
    static constexpr bool is_watched = std::same_as<Executor, cpu_executor>&& may_be_observed<Node>;

    template <class View, class Node>
    requires(routes_to<View, Node>.registers && !is_watched<Node>) WEFT_INLINE
        static void assign_inline(const View& to, const Node& from) {
        assign_in_registers(to, from);
    }

    template <class View, class Node>
    requires(routes_to<View, Node>.registers ||
             (routes_to<View, Node>.short_path && !may_be_observed<Node>)) WEFT_INLINE
        static bool try_inline([[maybe_unused]] const Executor& exec, const View& to, const Node& from) {
        if constexpr (routes_to<View, Node>.registers) {
            if (exec.is_observed()) return false;
            assign_in_registers(to, from);
            return true;
        } else {
            return assign_matching(to, from);
        }
    }

    template <class View, class Node>
    requires(routes_to<View, Node>.short_path &&
             !routes_to<View, Node>.registers) static bool try_staged([[maybe_unused]] const Executor& exec,
                                                                      const View& to, const Node& from) {
        if constexpr (is_watched<Node>)
            if (exec.is_observed()) return false;
        return assign_staged(to, from);
    }

    template <class Node>
    requires(routes_of<Node>.short_path&& is_plain_chain<Node>) WEFT_INLINE static Node copy(const Node& from) {
        return from;
    }
};

template <>
struct detail::backend<host_memory> {
    template <class View, class Node>
    static void assign(const View& to, const Node& from, activation_dtype activations = activation_dtype::int8) {
        alignas(host_memory::alignment) std::array<std::byte, 16384> scratch;  // a small statement needs no more
        engine calling_thread(scratch, activations);
        detail::assign(calling_thread, to, from);
    }

    template <class T>
    static weight_storage pack(const view<const T, dyn, dyn>& matrix) {
        engine calling_thread;
        weight_memory memory;
        const auto [rows, columns] = matrix.shape();
        const std::size_t blocks = columns / block_size<T>;
        return pack_weights(calling_thread, memory, panel_format_of<T>, rows, columns, blocks * sizeof(block_t<T>),
                            [&](std::size_t row, std::span<std::byte> bytes) {
                                const auto [down, across] = matrix.strides();
                                auto* to = reinterpret_cast<block_t<T>*>(bytes.data());
                                for (std::size_t i = 0; i < blocks; ++i) to[i] = matrix.data()[row * down + i * across];
                            });
    }
};

}  // namespace weft
