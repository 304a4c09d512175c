// Shape and indexing operations against plain loops, on any executor.
#pragma once

#include <weft/expr/shapes/indexing.hpp>
#include <weft/expr/shapes/joining.hpp>
#include <weft/expr/shapes/moves.hpp>
#include <weft/expr/values/elementwise.hpp>

#include <doctest/doctest.h>
#include <support/plain_loops.hpp>
#include <support/values.hpp>

namespace weft::test::shapes {

using index = shape<3>;

/// Values in float64, which holds every i32.
struct cube {
    index sizes{};
    std::vector<double> values;

    template <class F>
    static cube of(const index& sizes, const F& f) {
        cube all{sizes, {}};
        for (std::size_t i = 0; i < sizes[0] * sizes[1] * sizes[2]; ++i)
            all.values.push_back(f(index{i / sizes[2] / sizes[1], i / sizes[2] % sizes[1], i % sizes[2]}));
        return all;
    }

    /// It broadcasts.
    [[nodiscard]] std::size_t flat(const index& at) const {
        return (at[0] % sizes[0] * sizes[1] + at[1] % sizes[1]) * sizes[2] + at[2] % sizes[2];
    }
    double operator[](const index& at) const { return values.at(flat(at)); }
    bool operator==(const cube&) const = default;
};

inline index with(index list, std::size_t axis, std::size_t entry) {
    list[axis] = entry;
    return list;
}

inline std::size_t wrapped(double position, std::size_t size) {
    return static_cast<std::size_t>(position < 0 ? position + static_cast<double>(size) : position);
}

inline cube padded(const cube& x, const index& before, const index& after, const pad_options& options) {
    index sizes = x.sizes;
    for (std::size_t axis = 0; axis < 3; ++axis) sizes[axis] += before[axis] + after[axis];
    return cube::of(sizes, [&](index at) {
        for (std::size_t axis = 0; axis < 3; ++axis) {
            const long last = static_cast<long>(x.sizes[axis]) - 1;
            long i = static_cast<long>(at[axis]) - static_cast<long>(before[axis]);
            if (options.mode == pad_mode::constant && (i < 0 || i > last)) return options.value;
            if (options.mode == pad_mode::edge || last == 0) i = std::clamp(i, 0L, last);
            while (i < 0 || i > last) i = i < 0 ? -i : 2 * last - i;
            at[axis] = static_cast<std::size_t>(i);
        }
        return x[at];
    });
}

inline cube joined(const cube& a, const cube& b, std::size_t axis) {
    return cube::of(with(a.sizes, axis, a.sizes[axis] + b.sizes[axis]), [&](const index& at) {
        return at[axis] < a.sizes[axis] ? a[at] : b[with(at, axis, at[axis] - a.sizes[axis])];
    });
}

inline cube taken(const cube& x, const cube& indices, std::size_t axis) {
    return cube::of(with(x.sizes, axis, indices.sizes[axis]),
                    [&](const index& at) { return x[with(at, axis, wrapped(indices[at], x.sizes[axis]))]; });
}

/// Each sum is rounded or wrapped as T's is, so the order shows.
template <class T>
cube scattered(cube x, const index& sizes, const cube& indices, const cube& values, std::size_t axis) {
    cube::of(sizes, [&](const index& at) {
        double& sum = x.values.at(x.flat(with(at, axis, wrapped(indices[at], x.sizes[axis]))));
        if constexpr (std::is_integral_v<T>)
            sum = static_cast<i32>(static_cast<std::int64_t>(sum + values[at]));
        else
            sum = static_cast<float>(sum + values[at]);
        return sum;
    });
    return x;
}

/// Seeded inputs with random strides in the executor's memory, and results back from it.
template <class Executor>
class rig {
public:
    using memory = typename Executor::memory;

    template <class T>
    struct input {
        cube plain;
        basic_tensor<T, memory, dyn> storage;
        basic_view<const T, memory, dyn, dyn, dyn> view;
    };

    explicit rig(Executor& executor) : exec(executor) {}

    std::size_t below(std::size_t count) { return choices_.below(count); }

    /// Mostly short extents, some of them 0, and one that may be longer than two vectors.
    index sizes() { return with({below(5), 1 + below(4), below(7)}, below(3), below(8) == 0 ? 1 : below(40)); }

    template <class T>
    input<T> laid_out(const cube& plain) {
        index strides{};
        std::size_t stride = below(4) == 0 ? 2 : 1;
        const std::size_t innermost = below(2) == 0 ? 2 : below(3);
        for (std::size_t i = 0; i < 3; ++i) {
            const std::size_t axis = (innermost + 3 - i) % 3;
            strides[axis] = plain.sizes[axis] > 1 && plain.values.empty() ? 0 : stride;
            stride *= plain.sizes[axis] + below(3) / 2;
        }
        tensor<T, dyn> host(stride);
        cube::of(plain.sizes, [&](const index& at) {
            T& element = host(at[0] * strides[0] + at[1] * strides[1] + at[2] * strides[2]);
            if constexpr (std::is_integral_v<T>)
                element = static_cast<T>(plain[at]);
            else
                element = dtype_traits<T>::from_float(static_cast<float>(plain[at]));
            return 0.0;
        });
        basic_tensor<T, memory, dyn> storage(stride);
        memory::upload(storage.data(), host.data(), host.bytes());
        const T* data = storage.data();
        return {plain, std::move(storage), {data, plain.sizes, strides}};
    }

    /// Values that use all of T's bits.
    template <class T>
    input<T> random(const index& sizes) {
        return laid_out<T>(cube::of(sizes, [&](const index& /*at*/) -> double {
            const auto bits = static_cast<i32>(below(std::size_t{1} << 32));
            if constexpr (std::is_integral_v<T>)
                return std::same_as<T, bool> ? bits & 1 : static_cast<T>(bits);
            else
                return dtype_traits<T>::to_float(dtype_traits<T>::from_float(static_cast<float>(bits) / 1e8F));
        }));
    }

    /// From -length to length - 1. The sizes have no elements if the length is 0.
    input<i32> indices(const index& sizes, std::size_t length) {
        return laid_out<i32>(cube::of(sizes, [&](const index& /*at*/) {
            return static_cast<double>(below(2 * length)) - static_cast<double>(length);
        }));
    }

    template <class X>
    cube result(const X& x) {
        basic_tensor<typename X::value_type, memory, dyn, dyn, dyn> all(x.shape());
        all.on(exec) = x;
        return read(all);
    }

    template <class T>
    static cube read(const basic_tensor<T, memory, dyn, dyn, dyn>& all) {
        tensor<T, dyn> host(all.size());
        memory::download(host.data(), all.data(), all.bytes());
        cube plain{all.shape(), {}};
        for (std::size_t i = 0; i < host.size(); ++i) {
            if constexpr (std::is_integral_v<T>)
                plain.values.push_back(host.data()[i]);
            else
                plain.values.push_back(dtype_traits<T>::to_float(host.data()[i]));
        }
        return plain;
    }

    Executor& exec;

private:
    chooser choices_{1};
};

template <class T, class Executor>
void check_moves(rig<Executor>& on, const index& sizes) {
    const auto input = on.template random<T>(sizes);
    const cube& x = input.plain;
    const auto mirror = [&](const index& at, std::size_t axis) { return with(at, axis, sizes[axis] - 1 - at[axis]); };
    CHECK(on.result(flip<1>(input.view)) == cube::of(sizes, [&](const index& at) { return x[mirror(at, 1)]; }));
    CHECK(on.result(flip<0, -1>(input.view)) ==
          cube::of(sizes, [&](const index& at) { return x[mirror(mirror(at, 0), 2)]; }));

    const pad_options options{x.values.empty() ? pad_mode::constant : static_cast<pad_mode>(on.below(3)), 1};
    const std::size_t widest = on.below(2) == 0 ? 3 : 20;
    const index before{on.below(3), on.below(2), on.below(widest)};
    const index after{on.below(2), on.below(4), on.below(widest)};
    CHECK(on.result(pad(input.view, {{before[0], after[0]}, {before[1], after[1]}, {before[2], after[2]}}, options)) ==
          padded(x, before, after, options));

    const long diagonal = static_cast<long>(on.below(13)) - 6;
    const auto above = [&](const index& at) { return static_cast<long>(at[2] - at[1]) - diagonal; };
    CHECK(on.result(tril(input.view, diagonal)) ==
          cube::of(sizes, [&](const index& at) { return above(at) <= 0 ? x[at] : 0; }));
    CHECK(on.result(triu(input.view, diagonal)) ==
          cube::of(sizes, [&](const index& at) { return above(at) >= 0 ? x[at] : 0; }));
}

/// Of views, and of a node that is no elementwise one.
template <class T, class Executor>
void check_strides(rig<Executor>& on, const index& sizes) {
    const auto input = on.template random<T>(sizes);
    const cube& x = input.plain;
    const cube turned = cube::of({sizes[2], sizes[0], sizes[1]}, [&](const index& at) {
        return x[{at[1], at[2], at[0]}];
    });
    const auto same = pad<0>(input.view, 0, 0);
    CHECK(on.result(permute<2, 0, 1>(input.view)) == turned);
    CHECK(on.result(permute<2, 0, 1>(same)) == turned);
    CHECK(on.result(reshape(same, turned.sizes)) == cube{turned.sizes, x.values});

    const std::size_t begin = on.below(sizes[2] + 1);
    CHECK(on.result(slice(permute<2, 0, 1>(same), begin, sizes[2], 2)) ==
          cube::of(with(turned.sizes, 0, (sizes[2] - begin + 1) / 2),
                   [&](const index& at) { return turned[with(at, 0, begin + 2 * at[0])]; }));

    const auto thin = on.template random<T>(with(sizes, on.below(3), 1));
    CHECK(on.result(broadcast_to(thin.view, sizes)) ==
          cube::of(sizes, [&](const index& at) { return thin.plain[at]; }));
}

template <class T, std::size_t Axis, class Executor>
void check_joins(rig<Executor>& on, const index& sizes) {
    const auto a = on.template random<T>(sizes);
    const auto b = on.template random<T>(with(sizes, Axis, on.below(20)));
    const cube both = joined(a.plain, b.plain, Axis);
    CHECK(on.result(concat<Axis>(a.view, b.view)) == both);
    CHECK(on.result(concat<Axis>(std::vector{a.view, b.view, a.view})) == joined(both, a.plain, Axis));

    const auto c = on.template random<T>(with(sizes, Axis, 1));
    const auto d = on.template random<T>(with(sizes, Axis, 1));
    CHECK(on.result(stack<Axis>(squeeze<Axis>(c.view), squeeze<Axis>(d.view))) == joined(c.plain, d.plain, Axis));
}

template <class T, std::size_t Axis, class Executor>
void check_takes(rig<Executor>& on, const index& sizes) {
    const auto x = on.template random<T>(sizes);
    const std::size_t count = sizes[Axis] == 0 ? 0 : on.below(20);
    const auto each = on.indices(with(sizes, Axis, count), sizes[Axis]);
    CHECK(on.result(take_along_axis<Axis>(x.view, each.view)) == taken(x.plain, each.plain, Axis));
    const auto list = on.indices(with({1, 1, 1}, Axis, count), sizes[Axis]);
    const cube right = taken(x.plain, list.plain, Axis);
    CHECK(on.result(take_along_axis<Axis>(x.view, list.view)) == right);
    CHECK(on.result(take<Axis>(x.view, reshape(list.view, count))) == right);
}

template <class T, std::size_t Axis, class Executor>
void check_scatters(rig<Executor>& on, const index& sizes) {
    const auto x = on.template random<T>(sizes);
    const std::size_t count = sizes[Axis] == 0 ? 0 : on.below(30);
    const index whole = with(sizes, Axis, count);
    const auto values = on.template random<T>(on.below(3) == 0 ? with(whole, on.below(3), 1) : whole);
    const std::size_t cut = on.below(3);
    const auto each = on.indices(with(whole, cut, whole[cut] - on.below(whole[cut] + 1) / 2), sizes[Axis]);
    CHECK(on.result(scatter_add<Axis>(x.view, each.view, values.view)) ==
          scattered<T>(x.plain, each.plain.sizes, each.plain, values.plain, Axis));
    const auto list = on.indices(with({1, 1, 1}, Axis, count), sizes[Axis]);
    CHECK(on.result(index_add<Axis>(x.view, reshape(list.view, count), values.view)) ==
          scattered<T>(x.plain, whole, list.plain, values.plain, Axis));
}

}  // namespace weft::test::shapes
