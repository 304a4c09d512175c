// NumPy's operations in the nesting test. They give matrices, which the trees of other ranks take in.
#pragma once

#include <expr/nesting/plain.hpp>
#include <support/any_expression.hpp>
#include <support/numbers.hpp>
#include <support/plain_loops.hpp>

namespace weft::test::nesting {

/// An expression, and the values that it has been seen to have.
template <std::size_t Rank>
struct known {
    any_expression<Rank> lazy;
    numbers values;
    std::string text;

    [[nodiscard]] numbers as(extents sizes) const { return stretched(values, lazy.shape(), sizes); }
};

/// Builds one node of a tree. An argument has the same bits fused as alone, so even a comparison can be checked.
template <class Tree>
class array_operations {
public:
    array_operations(Tree& tree, const shape<2>& sizes) : tree_(tree), sizes_(sizes) {}

    known<2> any_one() {
        switch (below(12)) {
            case 0: return elementwise(0);
            case 1: return elementwise(3);
            case 2: return reduction<0>();
            case 3: return reduction<1>();
            case 4: return of_lines<0>();
            case 5: return of_lines<1>();
            case 6: return restrided();
            case 7: return moved();
            case 8: return indexed<0>();
            case 9: return indexed<1>();
            case 10: return product();
            default: return made();
        }
    }

private:
    std::size_t below(std::size_t count) { return tree_.below(count); }

    template <class... Sizes>
    auto nested(Sizes... sizes) {
        return tree_.nested(shape<sizeof...(Sizes)>{static_cast<std::size_t>(sizes)...});
    }

    /// An argument with no recurrence in it, which may therefore stand in an expression more than once.
    known<2> repeatable(const shape<2>& sizes) {
        const std::size_t states = tree_.states_.size();
        const known<2> x = tree_.nested(sizes);
        return tree_.states_.size() == states ? x : repeatable(sizes);
    }

    template <class X>
    known<2> checked(const char* name, const X& x, const numbers& right) {
        return tree_.checked(name, x, right);
    }

    /// f(row, column) for the whole result.
    template <class F>
    numbers cells(const F& f) const {
        return table_of(m_ * n_, [&](std::size_t i) { return f(i / n_, i % n_); });
    }

    /// One of three cases from `first_case` on: functions from 0, and logic from 3.
    known<2> elementwise(std::size_t first_case) {
        const auto first = repeatable(sizes_);
        const auto second = repeatable(tree_.narrowed(sizes_));
        const auto& a = first.lazy;
        const auto& b = second.lazy;
        const auto right = [&, bs = second.as(sizes_)](double (*f)(double, double)) {
            return table_of(bs.size(), [&](std::size_t i) { return f(first.values[i], bs[i]); });
        };
        switch (first_case + below(3)) {
            case 0:
                return checked("powers", pow(abs(a) + 1, b) * rsqrt(square(b) + 1) + log1p(abs(a)) - expm1(b),
                               right([](double x, double y) {
                                   return std::pow(std::abs(x) + 1, y) / std::hypot(y, 1) + std::log1p(std::abs(x)) -
                                          std::expm1(y);
                               }));
            case 1:
                return checked("waves", sin(a) * cos(b) + erf(a) * softplus(b), right([](double x, double y) {
                                   return std::sin(x) * std::cos(y) + std::erf(x) * std::log1p(std::exp(y));
                               }));
            case 2:
                return checked(
                    "steps", floor(a) + ceil(b) * round(a) + sign(b) * clamp(a, -1, 2), right([](double x, double y) {
                        const double direction = y == 0 ? 0 : std::copysign(1, y);
                        return std::floor(x) + std::ceil(y) * std::nearbyint(x) + direction * std::clamp(x, -1.0, 2.0);
                    }));
            case 3:
                return checked("where", where(((a < b) ^ (a >= 1)) | (isnan(a) & ~isfinite(b)), a, b),
                               right([](double x, double y) { return (x < y) != (x >= 1) ? x : y; }));
            case 4:
                return checked("logic", logical_or(a > b, a == 0) && (isinf(b) != (b <= 0)) && !isclose(a, 9),
                               right([](double x, double y) { return (x > y || x == 0) && y <= 0 ? 1.0 : 0.0; }));
            default:  // the product has more bits than a float holds
                return checked("integers", (cast<i32>(a * 1024) * 100'003 + 1) % 7 + floor_divide(cast<i32>(b), 2),
                               right([](double x, double y) {
                                   const double large = std::nearbyint(x * 1024) * 100'003 + 1;
                                   return large - 7 * std::floor(large / 7) + std::floor(std::nearbyint(y) / 2);
                               }));
        }
    }

    /// Each line's reduction, beside something else.
    template <int Axis>
    known<2> reduction() {
        const auto a = nested(m_, n_);
        const auto x = nested(m_, n_);
        const auto beside = [&](const char* name, const auto& reduced, double (*f)(const numbers&)) {
            const auto each = [&](const numbers& line) { return numbers(line.size(), f(line)); };
            const numbers spread = along(x.values, sizes_, Axis, sizes_[Axis], each);
            return checked(name, a.lazy + reduced, table_of(m_ * n_, [&](auto i) { return a.values[i] + spread[i]; }));
        };
        switch (below(8)) {
            case 0: return beside("var", var<Axis>(x.lazy, keepdims), variance_of);
            case 1:
                return beside("stddev", stddev<Axis>(x.lazy, keepdims),
                              [](const numbers& v) { return std::sqrt(variance_of(v)); });
            case 2: return beside("logsumexp", logsumexp<Axis>(x.lazy, keepdims), log_sum_exp);
            case 3:
                return beside("prod", prod<Axis>(sign(x.lazy), keepdims), [](const numbers& v) {
                    double all = 1;
                    for (const double value : v) all *= value == 0 ? 0 : std::copysign(1, value);
                    return all;
                });
            case 4:
                return beside("any", any<Axis>(x.lazy > 1, keepdims),
                              [](const numbers& v) { return *std::max_element(v.begin(), v.end()) > 1 ? 1.0 : 0.0; });
            case 5:
                return beside("all", all<Axis>(x.lazy > -2, keepdims),
                              [](const numbers& v) { return *std::min_element(v.begin(), v.end()) > -2 ? 1.0 : 0.0; });
            case 6:
                return beside("argmax", argmax<Axis>(x.lazy, keepdims),
                              [](const numbers& v) { return order_of(v, true)[0]; });
            default:
                return beside("argmin", argmin<Axis>(x.lazy, keepdims),
                              [](const numbers& v) { return order_of(v, false)[0]; });
        }
    }

    /// Operations that turn each line into a line.
    template <int Axis>
    known<2> of_lines() {
        const std::size_t length = sizes_[Axis];
        const std::size_t which = below(7);
        const shape<2> from = detail::with_extent(sizes_, Axis, which < 2 ? length + below(3) : length);
        const auto x = tree_.nested(from);
        const auto right = [&](numbers (*f)(const numbers&)) { return along(x.values, from, Axis, length, f); };
        switch (which) {
            case 0:
                return checked("top_k's values", top_k<Axis>(x.lazy, length).values,
                               right([](const numbers& v) { return picked(v, order_of(v, true)); }));
            case 1:
                return checked("top_k's indices", top_k<Axis>(x.lazy, length).indices,
                               right([](const numbers& v) { return order_of(v, true); }));
            case 2:
                return checked("sort", sort<Axis>(x.lazy),
                               right([](const numbers& v) { return picked(v, order_of(v, false)); }));
            case 3:
                return checked("argsort", argsort<Axis>(x.lazy),
                               right([](const numbers& v) { return order_of(v, false); }));
            case 4:
                return checked("cumsum", cumsum<Axis>(x.lazy), right([](const numbers& v) {
                                   double total = 0;
                                   return table_of(v.size(), [&](std::size_t i) { return total += v[i]; });
                               }));
            case 5:
                return checked("softmax of an axis", softmax<Axis>(x.lazy),
                               right([](const numbers& v) { return reference::softmax(v, v.size()); }));
            default:
                return checked("log_softmax", log_softmax<Axis>(x.lazy), right([](const numbers& v) {
                                   const double total = log_sum_exp(v);
                                   return table_of(v.size(), [&](std::size_t i) { return v[i] - total; });
                               }));
        }
    }

    known<2> restrided() {
        const std::size_t which = below(6);
        if (which == 0) {
            const auto a = nested(n_, m_);
            const auto b = nested(1, m_);
            return checked("transpose", transpose(a.lazy + b.lazy),
                           cells([&](auto i, auto j) { return a.values[j * m_ + i] + b.values[i]; }));
        }
        if (which == 1) {
            const auto x = nested(n_, 1, m_);
            return checked("permute", squeeze<0>(permute<1, 2, 0>(x.lazy)),
                           cells([&](auto i, auto j) { return x.values[j * m_ + i]; }));
        }
        if (which == 2) {
            const auto x = nested(n_, m_);
            return checked("reshape", reshape(x.lazy, m_, n_), x.values);
        }
        if (which == 3) {
            const auto x = nested(m_, n_ + 2);
            return checked("slice", slice<1>(x.lazy, 1, n_ + 1),
                           cells([&](auto i, auto j) { return x.values[i * (n_ + 2) + j + 1]; }));
        }
        const auto x = nested(2, m_, 3);
        const numbers sums = reduced(reduced(x.values, 3, 1, 0), 2, m_, 0);
        return checked("several axes", broadcast_to(expand_dims<1>(sum<0, 2>(x.lazy)), m_, n_),
                       cells([&](auto i, auto /*j*/) { return sums[i]; }));
    }

    known<2> moved() {
        const std::size_t which = below(m_ == 1 ? 3 : 5);
        if (which == 0) {
            const auto x = nested(m_, n_);
            return checked("flip", flip(x.lazy), numbers(x.values.rbegin(), x.values.rend()));
        }
        if (which == 1) {
            const auto a = nested(m_, n_);
            const auto b = nested(m_, n_);
            return checked("triangles", tril(a.lazy) + triu(b.lazy, 1),
                           cells([&](auto i, auto j) { return (j <= i ? a : b).values[i * n_ + j]; }));
        }
        if (which == 2) {
            const std::size_t kept = tree_.extent(n_);
            const std::size_t before = below(n_ - kept + 1);
            const auto x = nested(m_, kept);
            return checked("pad", pad<1>(x.lazy, before, n_ - kept - before, {.value = 2}), cells([&](auto i, auto j) {
                               return j - before < kept ? x.values[i * kept + j - before] : 2;
                           }));
        }
        const std::size_t top = which == 3 || m_ % 2 != 0 ? tree_.extent(m_ - 1) : m_ / 2;
        const auto a = nested(top, n_);
        const auto b = nested(m_ - top, n_);
        numbers both = a.values;
        both.insert(both.end(), b.values.begin(), b.values.end());
        if (2 * top == m_) return checked("stack", reshape(stack(a.lazy, b.lazy), m_, n_), both);
        return checked("concat of rows", concat<0>(a.lazy, b.lazy), both);
    }

    template <int Axis>
    known<2> indexed() {
        const std::size_t length = sizes_[Axis];
        const auto x = nested(m_, n_);
        const auto other = nested(m_, n_);
        const auto moved_to = [&](std::size_t i, std::size_t j, double index) {
            const auto at = static_cast<std::size_t>(index);
            return Axis == 0 ? at * n_ + j : i * n_ + at;
        };
        tensor<i32, dyn> ids(length);
        for (i32& id : ids) id = static_cast<i32>(below(length));
        const numbers list = cells([&](auto i, auto j) { return ids(Axis == 0 ? i : j); });
        const numbers order =
            along(other.values, sizes_, Axis, length, [](const auto& v) { return order_of(v, false); });
        const auto taken = [&](const numbers& at) {
            return cells([&](auto i, auto j) { return x.values[moved_to(i, j, at[i * n_ + j])]; });
        };
        const auto added = [&](const numbers& at, const numbers& values) {
            numbers sums = x.values;
            for (std::size_t i = 0; i < sums.size(); ++i) sums[moved_to(i / n_, i % n_, at[i])] += values[i];
            return sums;
        };
        switch (below(4)) {
            case 0: return checked("take", take<Axis>(x.lazy, std::move(ids)), taken(list));
            case 1:
                return checked("take_along_axis", take_along_axis<Axis>(x.lazy, argsort<Axis>(other.lazy)),
                               taken(order));
            case 2:
                return checked("index_add", index_add<Axis>(x.lazy, std::move(ids), other.lazy),
                               added(list, other.values));
            default:
                return checked("scatter_add", scatter_add<Axis>(x.lazy, argsort<Axis>(other.lazy), 3),
                               added(order, numbers(m_ * n_, 3)));
        }
    }

    /// A vector is a matrix of one row with that axis dropped.
    known<2> product() {
        const std::size_t which = below(3);
        if (which == 0) {
            const auto x = nested(m_, n_ + 2);
            const auto filters = tree_.normal(shape<3>{m_, 1, 3});
            const conv1d_options options{.groups = m_};
            return checked("conv1d", conv1d(x.lazy, eval(filters), options),
                           plain_conv1d(x.values, {1, m_, n_ + 2}, values(filters), filters.shape(), {}, options));
        }
        const std::size_t k = tree_.extent_beside(sizes_);
        const auto a = nested(m_, k);
        const auto v = nested(1, k);
        const auto row = nested(1, n_);
        const numbers column = multiplied(a.values, v.values, m_, k, 1);
        if (which == 1)
            return checked("outer", outer(matmul(a.lazy, squeeze<0>(v.lazy)), squeeze<0>(row.lazy)),
                           cells([&](auto i, auto j) { return column[i] * row.values[j]; }));
        return checked("dot", broadcast_to(row.lazy, m_, n_) + dot(squeeze<0>(slice(a.lazy, 0, 1)), squeeze<0>(v.lazy)),
                       cells([&](auto /*i*/, auto j) { return row.values[j] + column[0]; }));
    }

    known<2> made() {
        const auto x = nested(m_, n_);
        const std::uint64_t seed = below(100);
        if (below(2) == 0) {
            const numbers uniform = plain_rand(seed, m_ * n_);
            const numbers normal = plain_randn(seed, n_);
            const auto whole = plain_randint(seed, -2, 3, m_);
            return checked("random",
                           x.lazy + rand({.seed = seed}, m_, n_) * randn({.seed = seed}, n_) +
                               randint({.seed = seed}, -2, 3, m_, 1),
                           cells([&](auto i, auto j) {
                               return x.values[i * n_ + j] + uniform[i * n_ + j] * normal[j] + whole[i];
                           }));
        }
        const auto filled = zeros(m_, 1) + ones(n_) * full(sizes_, 0.5F);
        return checked("made",
                       x.lazy * eye(m_, n_) + filled + arange(n_) - linspace(0, n_, n_, {.endpoint = false}) / 2,
                       cells([&](auto i, auto j) {
                           return (i == j ? x.values[i * n_ + j] : 0) + 0.5 + static_cast<double>(j) / 2;
                       }));
    }

    Tree& tree_;
    shape<2> sizes_;
    std::size_t m_ = sizes_[0], n_ = sizes_[1];
};

}  // namespace weft::test::nesting
