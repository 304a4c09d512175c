// A user's own function of each element, on whole vectors if it takes them, and otherwise a lane at a time.
#pragma once

#include <weft/cpu/simd/integers.hpp>
#include <weft/expr/values/elementwise.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

// A mistake in the body of a generic function cannot be detected from outside it, and with a bare xsimd batch it
// gives pages of candidates, or on AVX-512 a `?:` that compiles and is wrong. So such a function gets the two types
// below. They are batches in all else, but what would use one as a single value compiles to this one error.

template <class F>
bool used_as_one_value() {
    static_assert(std::is_void_v<F>,
                  "weft::map: a function that takes `auto` gets SIMD vectors, which std::sin, `if` and `?:` cannot "
                  "take; write its parameters as `float`, or use xsimd::sin and xsimd::select");
    return false;
}

template <class F>
struct map_mask : simd::mask {
    WEFT_INLINE explicit map_mask(simd::mask v) : simd::mask(v) {}
    WEFT_INLINE map_mask& operator=(simd::mask v) { return *this = map_mask(v); }
    explicit operator bool() const { return used_as_one_value<F>(); }

    WEFT_INLINE map_mask operator!() const { return map_mask(~simd::mask(*this)); }
    WEFT_INLINE map_mask operator&(simd::mask other) const { return map_mask(other & *this); }
    WEFT_INLINE map_mask operator|(simd::mask other) const { return map_mask(other | *this); }
    WEFT_INLINE map_mask operator&&(simd::mask other) const { return *this & other; }
    WEFT_INLINE map_mask operator||(simd::mask other) const { return *this | other; }
};

template <class F>
struct map_vector : simd::floats {
    WEFT_INLINE map_vector(simd::floats v = 0.0F) : simd::floats(v) {}
    WEFT_INLINE map_vector& operator=(simd::floats v) { return *this = map_vector(v); }
    operator float() const { return used_as_one_value<F>() ? 1 : 0; }

    WEFT_INLINE map_vector operator-() const { return map_vector(-plain(*this)); }

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are a type and an operator
#define WEFT_DETAIL_OPERATOR(result, symbol)                                                                       \
    template <class A, class B>                                                                                    \
    requires std::same_as<A, map_vector> || std::same_as<B, map_vector> WEFT_INLINE friend result operator symbol( \
        const A& a, const B& b) {                                                                                  \
        return result(plain(a) symbol plain(b));                                                                   \
    }
    // NOLINTEND(bugprone-macro-parentheses)
    WEFT_DETAIL_OPERATOR(map_vector, +)
    WEFT_DETAIL_OPERATOR(map_vector, -)
    WEFT_DETAIL_OPERATOR(map_vector, *)
    WEFT_DETAIL_OPERATOR(map_vector, /)
    WEFT_DETAIL_OPERATOR(map_mask<F>, ==)
    WEFT_DETAIL_OPERATOR(map_mask<F>, !=)
    WEFT_DETAIL_OPERATOR(map_mask<F>, <)
    WEFT_DETAIL_OPERATOR(map_mask<F>, <=)
    WEFT_DETAIL_OPERATOR(map_mask<F>, >)
    WEFT_DETAIL_OPERATOR(map_mask<F>, >=)
#undef WEFT_DETAIL_OPERATOR

    /// A number, a vector or a mask as floats.
    template <class X>
    requires std::derived_from<X, simd::mask> || std::is_constructible_v<simd::floats, X>
        WEFT_INLINE static simd::floats plain(const X& x) {
        if constexpr (std::derived_from<X, simd::floats>)
            return static_cast<const simd::floats&>(x);
        else if constexpr (std::derived_from<X, simd::mask>)
            return simd::convert_to<float>(static_cast<const simd::mask&>(x));
        else if constexpr (std::is_convertible_v<X, float>)
            return static_cast<float>(x);
        else
            return simd::floats(x);
    }
};

template <class Input>
using lane_of = typename Input::value_type;

template <class F, class... Inputs>
concept maps_floats = requires(const F& f, const lane_of<Inputs>&... xs) {
    static_cast<float>(f(xs...));
};

/// No type is deduced from braces, so this is false of a generic function, without compiling its body.
template <class F, class... Inputs>
concept names_its_parameters = requires(const F& f, lane_of<Inputs>... xs) {
    f({xs}...);
};

}  // namespace weft::detail::inline WEFT_ISA

namespace weft {

template <class F>
struct kernel<detail::map_op<F>, host_memory> {
    template <class... Vectors>
    WEFT_INLINE static simd::floats run(const detail::map_op<F>& op, Vectors... vectors) {
        using checked = detail::map_vector<F>;
        using given = std::conditional_t<detail::names_its_parameters<F, Vectors...>, simd::floats, checked>;
        if constexpr (requires { checked::plain(op.callable(given(vectors)...)); }) {
            return simd::opaque(checked::plain(op.callable(given(vectors)...)));
        } else if constexpr (detail::check_mapped_function<detail::maps_floats<F, Vectors...>>()) {
            return [&](const auto&... arrays) WEFT_INLINE_LAMBDA {
                std::array<float, simd::lanes> results{};
                for (std::size_t i = 0; i < simd::lanes; ++i)
                    results[i] = static_cast<float>(op.callable(arrays[i]...));
                return simd::opaque(simd::load(results.data()));
            }(simd::to_array(vectors)...);
        } else {
            return simd::floats(0);
        }
    }
};

}  // namespace weft
WEFT_END_INTRINSICS
