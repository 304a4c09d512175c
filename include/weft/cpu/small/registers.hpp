// A small tensor's values in vectors, row-major with no gaps, and the shuffles that rearrange them.
#pragma once

#include <weft/cpu/simd/simd.hpp>
#include <weft/tensor/extents.hpp>

WEFT_BEGIN_INTRINSICS
namespace weft::detail::inline WEFT_ISA {

/// The lanes past the last value hold numbers that mean nothing.
template <std::size_t Count>
using float_registers = std::array<simd::floats, divide_up(Count, simd::lanes)>;

using every_lane = std::make_index_sequence<simd::lanes>;

template <std::size_t Width>
struct plain_vector {
    typedef float type __attribute__((vector_size(Width * sizeof(float))));  // NOLINT(modernize-use-using): for GCC
};

/// The given lanes of a followed by b. A negative one may be any.
template <int... Lane, class Vector>
WEFT_INLINE typename plain_vector<sizeof...(Lane)>::type lanes_of_pair(Vector a, Vector b) {
#ifdef __CUDACC__  // which loses the builtin's pack on its way to the host's compiler
    constexpr int width = sizeof(Vector) / sizeof(float);
    return typename plain_vector<sizeof...(Lane)>::type{(Lane < width ? a : b)[Lane & (width - 1)]...};
#else
    return __builtin_shufflevector(a, b, Lane...);
#endif
}

/// Width floats in one register. The end of a tensor moves in pieces of 8, 4 and 1, and not under a mask: a masked
/// load waits for every store to its whole vector, such as one to a neighbouring tensor, to reach the cache.
template <std::size_t Width, class = std::make_index_sequence<Width>, class = std::make_index_sequence<Width / 2>>
struct piecewise;
template <std::size_t Width, std::size_t... Lane, std::size_t... Low>
struct piecewise<Width, std::index_sequence<Lane...>, std::index_sequence<Low...>> {
    using vector = typename plain_vector<Width>::type;
    static constexpr std::size_t half = Width / 2;

    /// The first Count lanes, and then zeros.
    template <std::size_t Count>
    WEFT_INLINE static vector load(const float* from) {
        if constexpr (Count == Width) {
            vector whole;
            std::memcpy(&whole, from, sizeof whole);
            return whole;
        } else if constexpr (Width == 4 || Count == 0) {
            return vector{(Lane < Count ? from[Lane] : 0.0F)...};
        } else {
            constexpr std::size_t low = std::min(Count, half);
            const auto first = piecewise<half>::template load<low>(from);
            const auto second = piecewise<half>::template load<Count - low>(from + low);
            return lanes_of_pair<static_cast<int>(Lane)...>(first, second);
        }
    }

    template <std::size_t Count>
    WEFT_INLINE static void store(float* to, vector v) {
        if constexpr (Count == Width) {
            std::memcpy(to, &v, sizeof v);
        } else if constexpr (Width == 4) {
            WEFT_UNROLL
            for (std::size_t lane = 0; lane != Count; ++lane) to[lane] = v[lane];
        } else if constexpr (Count > 0) {
            constexpr std::size_t low = std::min(Count, half);
            piecewise<half>::template store<low>(to, lanes_of_pair<static_cast<int>(Low)...>(v, v));
            piecewise<half>::template store<Count - low>(to + low,
                                                         lanes_of_pair<static_cast<int>(half + Low)...>(v, v));
        }
    }
};

template <std::size_t Count>
WEFT_INLINE float_registers<Count> load_registers(const float* from) {
    constexpr std::size_t whole = Count / simd::lanes;
    float_registers<Count> values;
    WEFT_UNROLL
    for (std::size_t v = 0; v != whole; ++v) values[v] = simd::load(from + v * simd::lanes);
    if constexpr (Count % simd::lanes != 0)
        values[whole] = simd::floats(piecewise<simd::lanes>::load<Count % simd::lanes>(from + whole * simd::lanes));
    return values;
}

template <std::size_t Count>
WEFT_INLINE void store_registers(float* to, const float_registers<Count>& values) {
    constexpr std::size_t whole = Count / simd::lanes;
    WEFT_UNROLL
    for (std::size_t v = 0; v != whole; ++v) simd::store(to + v * simd::lanes, values[v]);
    if constexpr (Count % simd::lanes != 0)
        piecewise<simd::lanes>::store<Count % simd::lanes>(to + whole * simd::lanes, values[whole].data);
}

/// For each value of a result, where it is among the values of a source.
template <std::size_t Count>
using place_list = std::array<int, Count>;

inline constexpr int any_place = -1;
inline constexpr int place_of_zero = 1 << 16;  // past the end of every source

/// The places of a view of a source.
template <std::size_t Count, std::size_t Rank>
constexpr place_list<Count> strided_places(const shape<Rank>& sizes, const shape<Rank>& strides,
                                           std::size_t offset = 0) {
    place_list<Count> all{};
    for (std::size_t i = 0; i < Count; ++i) {
        std::size_t at = offset;
        for (std::size_t axis = Rank, rest = i; axis-- > 0; rest /= sizes[axis])
            at += rest % sizes[axis] * strides[axis];
        all[i] = static_cast<int>(at);
    }
    return all;
}

/// The places of Width columns from `first`, of Rows rows that lie `stride` apart. Those from `end` on are zeros.
template <std::size_t Rows, std::size_t Width>
constexpr place_list<Rows * Width> column_places(std::size_t stride, std::size_t first, std::size_t end) {
    place_list<Rows * Width> all{};
    for (std::size_t i = 0; i < all.size(); ++i)
        all[i] = first + i % Width < end ? static_cast<int>(i / Width * stride + first + i % Width) : place_of_zero;
    return all;
}

/// The places of one vector of a result, and the vectors of the source that they lie in.
struct lane_places {
    static constexpr int lanes = static_cast<int>(simd::lanes);
    place_list<simd::lanes> of;

    /// A last vector that is not full repeats its values.
    template <std::size_t Count>
    static constexpr lane_places in(const place_list<Count>& all, std::size_t vector) {
        const std::size_t first = vector * simd::lanes;
        lane_places some{};
        for (std::size_t lane = 0; lane < simd::lanes; ++lane)
            some.of[lane] = all[first + lane % std::min(simd::lanes, Count - first)];
        return some;
    }

    [[nodiscard]] constexpr int highest() const { return *std::max_element(of.begin(), of.end()) / lanes; }
    /// The lowest source vector from `least` on.
    [[nodiscard]] constexpr int lowest(int least = 0) const {
        int found = highest();
        for (const int place : of)
            if (place >= least * lanes) found = std::min(found, place / lanes);
        return found;
    }
    /// Only those in the source vectors from `first` to `last`.
    [[nodiscard]] constexpr lane_places within(int first, int last) const {
        lane_places some = *this;
        for (int& place : some.of)
            if (place < first * lanes || place / lanes > last) place = any_place;
        return some;
    }
    /// Lanes of the pair of the lowest and the highest source vector.
    [[nodiscard]] constexpr lane_places in_pair() const {
        lane_places pair = *this;
        for (int& place : pair.of)
            if (place != any_place) place = place % lanes + (place / lanes == lowest() ? 0 : lanes);
        return pair;
    }
    /// Lanes of a pair of vectors that already have the values in their lanes: those to `last`, and the others.
    [[nodiscard]] constexpr lane_places blended(int last) const {
        lane_places pair = *this;
        for (int lane = 0; int& place : pair.of) {
            if (place != any_place) place = place / lanes <= last ? lane : lane + lanes;
            ++lane;
        }
        return pair;
    }
};

template <lane_places Pair, std::size_t... Lane>
WEFT_INLINE simd::floats shuffle_pair(simd::floats a, simd::floats b, std::index_sequence<Lane...> /*all*/) {
    return simd::floats(lanes_of_pair<Pair.of[Lane]...>(a.data, b.data));
}

template <lane_places Places, std::size_t Vectors>
WEFT_INLINE simd::floats shuffled_vector(const std::array<simd::floats, Vectors>& from) {
    constexpr int low = Places.lowest();
    constexpr int high = Places.highest();
    constexpr int last = static_cast<int>(Vectors) - 1;
    if constexpr (low > last) {
        return simd::floats(0);
    } else if constexpr (Places.lowest(low + 1) == high) {
        constexpr auto second = static_cast<std::size_t>(std::min(high, last));
        return shuffle_pair<Places.in_pair()>(from[static_cast<std::size_t>(low)],
                                              high > last ? simd::floats(0) : from[second], every_lane{});
    } else {
        constexpr int middle = high > last ? last : (low + high) / 2;
        return shuffle_pair<Places.blended(middle)>(shuffled_vector<Places.within(low, middle)>(from),
                                                    shuffled_vector<Places.within(middle + 1, high)>(from),
                                                    every_lane{});
    }
}

/// The values at some places.
template <auto Places, std::size_t Vectors, std::size_t... V>
WEFT_INLINE float_registers<Places.size()> shuffled(const std::array<simd::floats, Vectors>& from,
                                                    std::index_sequence<V...> /*vectors*/ = {}) {
    if constexpr (sizeof...(V) == 0)
        return shuffled<Places>(from, std::make_index_sequence<divide_up(Places.size(), simd::lanes)>{});
    else
        return {shuffled_vector<lane_places::in(Places, V)>(from)...};
}

template <std::size_t Count>
WEFT_INLINE float_registers<Count> filled_registers(float value) {
    float_registers<Count> values;
    WEFT_UNROLL
    for (std::size_t v = 0; v < values.size(); ++v) values[v] = simd::floats(value);
    return values;
}

}  // namespace weft::detail::inline WEFT_ISA
WEFT_END_INTRINSICS
