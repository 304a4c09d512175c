// What the CPU's products and lookups call while some row of a step has an adapter.
#pragma once

#include <weft/cpu/eval/source.hpp>
#include <weft/dtype/integer.hpp>
#include <weft/expr/low_rank.hpp>

namespace weft::detail {

struct routed_shape;

inline namespace WEFT_ISA {

/// They are reached through an adapter, so only a program that opens one compiles them.
struct adapter_kernels : adapter_backend {
    /// Once the inputs of a statement's products have been copied, gives each product its `low_rank`.
    void (*project)(statement& pass, std::span<const output* const> outputs);
    /// Adds the terms to one of a product's tiles.
    void (*add_to_tile)(const product& to, std::size_t tokens, std::size_t columns, const workspace& work);
    /// The rows of `plain`, a lookup in the part of a table that starts at the id `first`, with their terms.
    const source& (*look_up)(const source& plain, const void* table, std::size_t first, const i32* ids, frame& in);
    /// Adds the terms to the result of a routed product.
    void (*add_routed)(statement& pass, const routed_shape& sizes, reader x, const i32* choices, std::size_t rows,
                       float* out);
    /// out += scale * up * down, for `up` of [rank] and a dense `down` of [rank, columns].
    void (*add_row)(std::span<const float> up, const float* down, float scale, std::span<float> out);
};

inline const adapter_kernels& kernels_of(const adapted_rows& rows) {
    return static_cast<const adapter_kernels&>(*rows.backend);
}

}  // namespace WEFT_ISA
}  // namespace weft::detail
