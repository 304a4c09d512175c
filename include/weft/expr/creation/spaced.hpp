// Vectors of evenly spaced values. They are lazy, and go with any memory space.
#pragma once

#include <weft/expr/creation/filled.hpp>

namespace weft {

/// Settings for linspace.
struct linspace_options {
    bool endpoint = true;  ///< whether the last value is `stop`, or one step short of it
};

namespace detail {

template <class... Numbers>
concept plain_numbers = (std::is_arithmetic_v<Numbers> && ...);

/// How many of start, start + step, ... come before `stop`.
inline std::size_t steps_before(std::int64_t start, std::int64_t stop, std::int64_t step) {
    if (step > 0 ? stop <= start : stop >= start) return 0;
    const auto bits = [](std::int64_t number) { return static_cast<std::uint64_t>(number); };
    return step > 0 ? (bits(stop) - bits(start) - 1) / bits(step) + 1
                    : (bits(start) - bits(stop) - 1) / -bits(step) + 1;
}

/// The same for floats, in the arguments' own precision as in NumPy.
template <std::floating_point Real>
std::size_t steps_before(Real start, Real stop, Real step) {
    const Real quotient = (stop - start) / step;
    if (!std::isfinite(start) || !std::isfinite(stop) || !std::isfinite(step) || quotient > Real{0x1p56F})
        fail<value_error>("arange: ", start, " to ", stop, " in steps of ", step,
                          " has no length that a tensor can have");
    if (step > 0 ? stop <= start : stop >= start) return 0;
    return std::max<std::size_t>(static_cast<std::size_t>(std::ceil(quotient)), 1);
}

template <std::integral Integer>
std::int64_t to_int64(std::string_view name, Integer value) {
    if (!std::in_range<std::int64_t>(+value)) fail<value_error>(name, ": ", +value, " is too large");
    return static_cast<std::int64_t>(value);
}

}  // namespace detail

/// start, start + step, ... short of `stop`, with NumPy's length. Integers give exact i32 and floats give f32, unless a
/// dtype is given. Throws value_error for a step of 0, or a value that an integer dtype lacks.
template <class T = detail::deduced, std::size_t Extent = dyn, class Start, class Stop, class Step = int>
requires detail::plain_numbers<Start, Stop, Step>
auto arange(Start start, Stop stop, Step step = 1) {
    using namespace detail;
    using common = std::common_type_t<Start, Stop, Step, int>;
    using type = or_deduced<T, computed_in<common>>;
    static_assert(std::is_integral_v<common> || !std::is_integral_v<type>,
                  "weft::arange: an integer dtype needs integer arguments");
    if (step == 0) fail<value_error>("arange: the step cannot be 0");
    const ramp_rule ramp{static_cast<double>(start), static_cast<double>(step)};
    if constexpr (std::is_integral_v<common>) {
        const std::int64_t first = to_int64("arange", start);
        const std::int64_t stride = to_int64("arange", step);
        const std::size_t count = steps_before(first, to_int64("arange", stop), stride);
        if constexpr (std::is_integral_v<type>) {
            if (count > 0) {
                check_fits<type>("arange", first);
                check_fits<type>("arange", static_cast<std::int64_t>(static_cast<std::uint64_t>(first) +
                                                                     (count - 1) * static_cast<std::uint64_t>(stride)));
            }
            return generated<type>(sized_by<Extent>(count), counting_rule{static_cast<std::uint32_t>(first),
                                                                          static_cast<std::uint32_t>(stride)});
        } else {
            return generated<type>(sized_by<Extent>(count), ramp);
        }
    } else {
        const std::size_t count =
            steps_before(static_cast<common>(start), static_cast<common>(stop), static_cast<common>(step));
        return generated<type>(sized_by<Extent>(count), ramp);
    }
}
/// 0, 1, ... short of `stop`, or of a static extent: `arange(n)`, `arange<f32>(n)` or `arange<i32, 8>()`.
template <class T = detail::deduced, std::size_t Extent = dyn, detail::plain_numbers Stop>
auto arange(Stop stop) {
    return weft::arange<T, Extent>(0, stop);
}
template <class T, std::size_t Extent>
auto arange() {
    return weft::arange<T, Extent>(0, Extent);
}

/// `count` evenly spaced values, of which the first is exactly `start` and the last exactly `stop`. They are computed
/// in f64 and rounded. Throws shape_error for a negative count.
template <class T = f32, std::size_t Extent = dyn, class Start, class Stop, std::integral Count>
requires detail::plain_numbers<Start, Stop>
auto linspace(Start start, Stop stop, Count count, linspace_options options = {}) {
    static_assert(!std::is_integral_v<T>, "weft::linspace: the dtype must be a float; for integers, use arange");
    const auto extents = detail::sized_by<Extent>(count);
    const std::size_t size = extents.sizes[0];
    const std::size_t steps = options.endpoint && size > 0 ? size - 1 : size;
    const auto first = static_cast<double>(start);
    const auto last = static_cast<double>(stop);
    if (steps == 0) return detail::generated<T>(extents, detail::ramp_rule{first, 0});
    return detail::generated<T>(extents,
                                detail::ramp_rule{first, (last - first) / static_cast<double>(steps), last, steps});
}
/// The same with a static extent: `linspace<f32, 5>(0, 1)`.
template <class T, std::size_t Extent, class Start, class Stop>
requires detail::plain_numbers<Start, Stop>
auto linspace(Start start, Stop stop, linspace_options options = {}) {
    return weft::linspace<T, Extent>(start, stop, Extent, options);
}

}  // namespace weft
