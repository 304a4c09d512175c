// Shows products and cache appends to an executor's observers.
#pragma once

#include <weft/cpu/matmul/matmul.hpp>

#include <forward_list>

namespace weft::detail::inline WEFT_ISA {

/// Has the products that some observer knows keep copies of their inputs and outputs, and lists them from left to
/// right.
template <class = void>
[[gnu::cold]] std::span<const product* const> keep_observed(engine& cpu, std::span<const output* const> outputs) {
    std::size_t count = 0;
    for (const output* out : outputs)
        for (const product* p = out->products; p != nullptr; p = p->next) ++count;
    const product** const end = cpu.scratch.take<const product*>(count) + count;
    const product** first = end;
    for (std::size_t i = outputs.size(); i-- > 0;) {
        const std::size_t rows = outputs[i]->rows;
        for (product* p = outputs[i]->products; p != nullptr; p = p->next) {
            for (const attached_observer* observer : cpu.observers)
                if (p->copy == nullptr && observer->find(p->address) != nullptr)
                    p->copy = cpu.scratch.take<float>(rows * p->outputs);
            if (p->copy == nullptr) continue;
            if (p->left.copy == nullptr) p->left.copy = cpu.scratch.take<float>(rows * p->left.columns);
            *--first = p;
        }
    }
    return {first, end};
}

template <class = void>
[[gnu::cold]] void show_observed(engine& cpu, std::span<const product* const> products, std::size_t rows) {
    using matrix = view<const f32, dyn, dyn>;
    for (const attached_observer* observer : cpu.observers) {
        const product_input* last = nullptr;
        for (const product* p : products)
            if (const named_matrix* known = observer->find(p->address))
                observer->hooks.linear({known->name, matrix(p->left.copy, rows, p->left.columns),
                                        matrix(p->copy, rows, p->outputs), std::exchange(last, &p->left) == &p->left});
    }
}

/// Asks for each product's stand-in, once the inputs have been copied. The result must outlive the multiplying.
template <class = void>
[[gnu::cold]] std::forward_list<weight_storage> take_stand_ins(statement& pass,
                                                               std::span<const output* const> outputs) {
    stand_in_hook ask = std::exchange(pass.cpu.stand_in, nullptr);  // its own products are not its business
    std::forward_list<weight_storage> kept;
    const std::size_t rows = outputs[0]->rows;
    for (const product_input* input = pass.inputs; input != nullptr; input = input->next) {
        const view<const f32, dyn, dyn> values(input->copy, rows, input->columns);
        bool same_input = false;
        for (const output* out : outputs) {
            for (product* p = out->products; p != nullptr; p = p->next) {
                if (&p->left != input || p->address == nullptr) continue;
                kept.push_front(ask({p->address, values, std::exchange(same_input, true)}));
                if (kept.front().data) p->stand_in = &kept.front();
                p->stand_in_row = rows / 2;
            }
        }
    }
    pass.cpu.stand_in = std::move(ask);
    return kept;
}

/// store_products, for an executor that has observers.
template <class = void>
void store_observed_products(statement& pass, std::span<const output* const> outputs) {
    const std::size_t rows = outputs[0]->rows;
    const auto observed = keep_observed(pass.cpu, outputs);
    const bool stands_in = pass.cpu.stand_in && rows % (2 * block_tokens) == 0;  // so that no tile is in both halves
    for (product_input* input = pass.inputs; stands_in && input != nullptr; input = input->next)
        if (input->copy == nullptr) input->copy = pass.cpu.scratch.take<float>(rows * input->columns);
    pack_inputs(pass, rows);
    const auto stand_ins = stands_in ? take_stand_ins(pass, outputs) : std::forward_list<weight_storage>();
    store_tiles(pass, outputs);
    if (!observed.empty()) show_observed(pass.cpu, observed, rows);
}

/// Shows the observers what is appended to a layer's cache.
template <class = void>
[[gnu::cold]] void show_appended(statement& pass, std::size_t layer, const shape<3>& key_sizes, const reader& keys,
                                 const shape<3>& value_sizes, const reader& values) {
    const auto dense = [&](const reader& from, const shape<3>& sizes) {
        float* copy = pass.cpu.scratch.take<float>(element_count(sizes));
        pass.for_each(sizes[0] * sizes[1], sizes[2], [&](std::size_t row, const workspace& work) {
            std::copy_n(from.read({row, 0, sizes[2]}, work), sizes[2], copy + row * sizes[2]);
        });
        return view<const f32, dyn, dyn, dyn>(copy, sizes);
    };
    for (const attached_observer* observer : pass.cpu.observers)
        if (observer->hooks.cache) observer->hooks.cache(layer, dense(keys, key_sizes), dense(values, value_sizes));
}

}  // namespace weft::detail::inline WEFT_ISA
