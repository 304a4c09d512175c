// Holds the operations along axes to plain float64 loops, on either back end. The axes are set at run time, so that one
// instantiation of an operation meets every shape.
#pragma once

#include <weft/expr/axes/cumsum.hpp>
#include <weft/expr/axes/reduction.hpp>
#include <weft/expr/axes/sorting.hpp>
#include <weft/expr/normalise.hpp>

#include <doctest/doctest.h>
#include <support/values.hpp>

#include <numeric>

namespace weft::test::along {

using list = std::vector<double>;
using detail::axis_set;
using detail::reduction;
template <class T>
using cube = tensor<T, dyn, dyn, dyn, dyn, dyn>;

template <class T, std::size_t... Extents>
list exact_values(const tensor<T, Extents...>& x) {
    return list(x.data(), x.data() + x.size());
}

/// Equal within a tolerance that is relative above 1. NaN equals NaN.
inline bool agree(list got, list right, double tolerance = 0) {
    for (std::size_t i = 0; i < std::min(got.size(), right.size()); ++i)
        if (std::isnan(got[i]) && std::isnan(right[i])) got[i] = right[i] = 0;
    return max_error(got, right) <= tolerance;
}

enum class filling { plain, ties, specials };

/// Integers are too large for f32 to tell neighbours apart.
template <class T>
cube<T> filled(const shape<5>& sizes, filling how, std::uint64_t seed) {
    cube<T> x(sizes[0], sizes[1], sizes[2], sizes[3], sizes[4]);
    std::vector<float> noise(x.size());
    fill_normal(noise, seed);
    constexpr std::array specials{not_a_number, -infinity, infinity, -not_a_number, -0.0F};
    for (std::size_t i = 0; i < noise.size(); ++i) {
        const float v = noise[i];
        if constexpr (std::same_as<T, i32>)
            x.data()[i] =
                static_cast<i32>(v * (how == filling::plain ? 7e8F : 2)) + (how == filling::ties ? 1 << 30 : 1);
        else if constexpr (std::same_as<T, bool>)
            x.data()[i] = how == filling::plain ? v > 0 : (v > 2.6F) == (how == filling::ties);
        else
            x.data()[i] = how == filling::plain               ? v
                          : how == filling::specials && v > 2 ? specials[i % 5]
                                                              : std::round(v);
    }
    return x;
}

/// The elements that go into each result, as row-major indices.
struct lines {
    shape<5> sizes, kept;
    axis_set axes;
    std::vector<std::vector<std::size_t>> all;

    lines(const shape<5>& extents, axis_set chosen) : sizes(extents), kept(extents), axes(chosen) {
        for (std::size_t axis = 0; axis < 5; ++axis)
            if (detail::has_axis(axes, axis)) kept[axis] = 1;
        all.resize(detail::element_count(kept));
        for (std::size_t i = 0, count = detail::element_count(sizes); i < count; ++i) {
            std::size_t result = 0;
            for (std::size_t axis = 5, rest = i, step = 1; axis-- > 0; rest /= sizes[axis], step *= kept[axis])
                result += rest % sizes[axis] % kept[axis] * step;
            all[result].push_back(i);
        }
    }

    [[nodiscard]] std::vector<list> of(const list& x) const {
        std::vector<list> values(all.size());
        for (std::size_t i = 0; i < all.size(); ++i)
            for (const std::size_t at : all[i]) values[i].push_back(x[at]);
        return values;
    }
    [[nodiscard]] list joined(const std::vector<list>& values) const {
        list x(detail::element_count(sizes));
        for (std::size_t i = 0; i < all.size(); ++i)
            for (std::size_t j = 0; j < all[i].size(); ++j) x[all[i][j]] = values[i][j];
        return x;
    }
};

inline double wrapped(std::int64_t exact) { return static_cast<i32>(exact); }

inline double reduced(reduction kind, const list& x, bool integers) {
    const auto n = static_cast<double>(x.size());
    const bool least = kind == reduction::min || kind == reduction::argmin;
    double sum = 0;
    double product = 1;
    double nonzero = 0;
    std::size_t best = 0;
    for (std::size_t i = 0; i < x.size(); ++i) {
        sum += x[i];
        product = integers ? wrapped(static_cast<std::int64_t>(product) * static_cast<i32>(x[i])) : product * x[i];
        nonzero += x[i] != 0 ? 1 : 0;
        if (!std::isnan(x[best]) && (std::isnan(x[i]) || (least ? x[i] < x[best] : x[i] > x[best]))) best = i;
    }
    if (kind == reduction::sum) return integers ? wrapped(static_cast<std::int64_t>(sum)) : sum;
    if (kind == reduction::prod) return product;
    if (kind == reduction::mean) return sum / n;
    if (detail::is_extreme(kind)) return x[best];
    if (detail::finds_index(kind)) return static_cast<double>(best);
    if (detail::finds_truth(kind)) return (kind == reduction::any ? nonzero > 0 : nonzero == n) ? 1 : 0;
    double total = 0;
    for (const double v : x) total += kind == reduction::logsumexp ? std::exp(v) : (v - sum / n) * (v - sum / n);
    if (kind == reduction::logsumexp) return std::log(total);
    return kind == reduction::var ? total / n : std::sqrt(total / n);
}

template <reduction Kind, class X>
auto reduction_of(const X& x, const lines& cut) {
    const detail::reduce_op<Kind, detail::reduced_to<Kind, X>> op{{}, cut.axes, 0};
    return detail::make_node<detail::all_dyn<5>()>(op, cut.kept, detail::hold(x));
}

/// Compares what `run` gives for operations on x with the same on `values`, which are x's.
template <class X, class Run>
struct checker {
    static constexpr bool integers = detail::of_integers<X>;

    const X& x;
    const lines& cut;
    std::vector<list> values;
    Run run;

    template <reduction Kind>
    void reduces(double tolerance = 0) const {
        CAPTURE(Kind);
        if ((detail::is_extreme(Kind) || detail::finds_index(Kind)) && detail::is_empty_along(cut.sizes, cut.axes))
            return;
        if (detail::finds_index(Kind) && std::popcount(cut.axes) != 1 && cut.axes != 31) return;
        list right;
        for (const list& line : values) right.push_back(reduced(Kind, line, integers));
        CHECK(agree(run(reduction_of<Kind>(x, cut)), right, tolerance));
    }

    template <bool Log>
    void normalises() const {
        CAPTURE(Log);
        std::vector<list> right = values;
        for (list& line : right) {
            const double total = reduced(reduction::logsumexp, line, false);
            for (double& v : line) v = total == HUGE_VAL ? not_a_number : v - total;
            for (double& v : line) v = Log ? v : total == -HUGE_VAL ? 0 : std::exp(v);
        }
        CHECK(agree(run(node(detail::softmax_along_op<Log>{{}, cut.axes}, cut.sizes)), cut.joined(right), 2e-6));
    }

    void accumulates() const {
        std::vector<list> right = values;
        for (list& line : right) {
            std::partial_sum(line.begin(), line.end(), line.begin());
            for (double& v : line) v = integers ? wrapped(static_cast<std::int64_t>(v)) : v;
        }
        const detail::cumsum_op<detail::promoted<X>> op{{}, axis()};
        CHECK(agree(run(node(op, cut.sizes)), cut.joined(right), integers ? 0 : 1e-7));
    }

    void orders(bool descending) const {
        CAPTURE(descending);
        std::vector<list> sorted = values;
        std::vector<list> places = values;
        for (std::size_t i = 0; i < values.size(); ++i) {
            const double* line = values[i].data();
            std::iota(places[i].begin(), places[i].end(), 0);
            std::stable_sort(places[i].begin(), places[i].end(), [&](double a, double b) {
                const double low = line[static_cast<std::size_t>(descending ? b : a)];
                const double high = line[static_cast<std::size_t>(descending ? a : b)];
                return low < high || (std::isnan(high) && !std::isnan(low));
            });
            for (std::size_t j = 0; j < sorted[i].size(); ++j)
                sorted[i][j] = line[static_cast<std::size_t>(places[i][j])];
        }
        using T = detail::element_of<X>;
        CHECK(agree(run(node(detail::sort_op<T, false>{{}, axis(), descending}, cut.sizes)), cut.joined(sorted)));
        CHECK(agree(run(node(detail::sort_op<i32, true>{{}, axis(), descending}, cut.sizes)), cut.joined(places)));
        const std::size_t length = cut.sizes[axis()];
        const lines first(
            detail::with_extent(cut.sizes, axis(), descending ? std::min<std::size_t>(length, 3) : length / 2),
            cut.axes);
        CHECK(
            agree(run(node(detail::top_k_op<T, false>{{{}, axis(), descending}}, first.sizes)), first.joined(sorted)));
        CHECK(
            agree(run(node(detail::top_k_op<i32, true>{{{}, axis(), descending}}, first.sizes)), first.joined(places)));
    }

private:
    [[nodiscard]] std::size_t axis() const { return static_cast<std::size_t>(std::countr_zero(cut.axes)); }

    template <class Op>
    [[nodiscard]] auto node(const Op& op, const shape<5>& sizes) const {
        return detail::make_node<detail::all_dyn<5>()>(op, sizes, detail::hold(x));
    }
};

/// Checks every operation. `place(x)` gives a host tensor's values as the back end should read them, and
/// `run(expression)` gives a result's.
template <class Place, class Run>
void check_all(const shape<5>& sizes, axis_set axes, filling how, const Place& place, const Run& run) {
    INFO(detail::message(sizes, " along ", axes, ", filling ", static_cast<int>(how)));
    const lines cut(sizes, axes);
    const std::uint64_t seed = detail::element_count(sizes) + axes;
    const auto with = [&](const auto& host, const auto& checks) {
        const auto x = place(host);
        checks(checker<decltype(x), const Run&>{x, cut, cut.of(exact_values(host)), run});
    };
    const bool one_axis = std::popcount(axes) == 1;
    const double root = std::sqrt(static_cast<double>(detail::axis_groups(sizes, axes).length()));
    with(filled<f32>(sizes, how, seed), [&](const auto& floats) {
        floats.template reduces<reduction::sum>(1e-6 * root);
        floats.template reduces<reduction::mean>(1e-6);
        if (root < 6) floats.template reduces<reduction::prod>(2e-6);  // a longer one leaves f32's range
        floats.template reduces<reduction::min>();
        floats.template reduces<reduction::argmax>();
        floats.template reduces<reduction::argmin>();
        floats.template reduces<reduction::logsumexp>(1e-6);
        floats.template reduces<reduction::stddev>(1e-6);
        floats.template reduces<reduction::all>();
        floats.template normalises<false>();
        floats.template normalises<true>();
        if (one_axis) floats.accumulates();
        if (one_axis) floats.orders(seed % 2 == 0);
    });
    with(filled<i32>(sizes, how, seed), [&](const auto& integers) {
        integers.template reduces<reduction::sum>();
        integers.template reduces<reduction::prod>();
        integers.template reduces<reduction::max>();
        integers.template reduces<reduction::argmin>();
        if (one_axis) integers.accumulates();
        if (one_axis) integers.orders(seed % 2 == 1);
    });
    with(filled<bool>(sizes, how, seed), [&](const auto& truths) {
        truths.template reduces<reduction::sum>();
        truths.template reduces<reduction::any>();
        truths.template reduces<reduction::all>();
    });
}

/// A small shape, now and then an empty one.
inline shape<5> random_shape(std::uint64_t seed) {
    std::array<float, 5> noise{};
    fill_normal(noise, seed, 2);
    shape<5> sizes{};
    for (std::size_t axis = 0; axis < 5; ++axis) sizes[axis] = 1 + static_cast<std::size_t>(std::abs(noise[axis]));
    if (seed % 7 == 0) sizes[seed % 5] = 0;
    return sizes;
}

}  // namespace weft::test::along
