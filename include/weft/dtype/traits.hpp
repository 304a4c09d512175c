// What a dtype must say about its bytes, and the decoding that follows from it.
#pragma once

#include <weft/core/error.hpp>

#include <bit>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <type_traits>

namespace weft {

/// Specialise this to define a dtype: see scalar_dtype and packed_dtype.
template <class T>
struct dtype_traits {};

/// One number in each T. Its traits give `name`, `to_float` and `from_float`.
template <class T>
concept scalar_dtype = requires(T stored, float value) {
    { dtype_traits<T>::name } -> std::convertible_to<std::string_view>;
    { dtype_traits<T>::to_float(stored) } -> std::same_as<float>;
    { dtype_traits<T>::from_float(value) } -> std::same_as<T>;
};

/// Blocks of small codes, in which  weight = scale * sub_scale * (value(code) - zero_code) - offset * sub_offset.
///
///   name, block             the block is the struct that files store
///   code_bits               1 to 8
///   group_size              weights that share their scale and offset: 16, or a multiple of 32
///   code(block, i)          weight i's code, from 0
///   scale(block)            an f16, a bf16, a float, or a struct of one byte that converts to float in a constexpr way
/// and, where the format has them:
///   encode(values)          the block nearest to block_size finite floats; without it, the dtype is only read
///   block_size              weights in a block, if it holds several groups
///   zero_code               the code that stands for zero
///   values                  a std::array of int8 or float with an entry for each code, of at most 4 bits
///   offset(block)           of the scale's type
///   sub_scale(block, g), sub_offset(block, g)    group g's integer factors, -128 to 127; sub_scale may be such a
///   struct sub_bits                4 if both factors are only 0 to 15, so that weights keep them in one byte
///   scale_per_row           true if all the blocks of a row have one scale, so that weights keep it once
///   ternary                 true if 2-bit codes are only 0 to 2, so that weights keep five in a byte
///   code_dtype              f8_e4m3, if the codes are its bits; a block is then one group
///   four_codes(block, i)    codes i to i + 3 in the bytes of a std::uint32_t, if that packs weights quicker
///   same_weights_as         a dtype that differs only in its name and in how a block is read, and lends its kernels
/// Codes that come from a grid have the further members that i_quants/grid_traits.hpp lists.
template <class T>
concept packed_dtype = requires(const typename dtype_traits<T>::block& block, std::size_t i) {
    { dtype_traits<T>::name } -> std::convertible_to<std::string_view>;
    { dtype_traits<T>::code_bits } -> std::convertible_to<int>;
    { dtype_traits<T>::group_size } -> std::convertible_to<std::size_t>;
    { dtype_traits<T>::code(block, i) } -> std::convertible_to<int>;
    { dtype_traits<T>::scale(block) } -> std::convertible_to<float>;
};

template <class T>
concept dtype = scalar_dtype<T> || packed_dtype<T>;

/// A dtype that floats can be encoded in.
template <class T>
concept writable_dtype = scalar_dtype<T> ||(packed_dtype<T>&& requires { &dtype_traits<T>::encode; });

/// A set of dtypes, such as those that a loader is compiled for.
template <class... Ts>
struct dtype_list {};

namespace detail {

template <class T>
struct block_of {
    using type = T;
};
template <packed_dtype T>
struct block_of<T> {
    using type = typename dtype_traits<T>::block;
};

template <class T>
constexpr std::size_t block_size_of() {
    if constexpr (requires { dtype_traits<T>::block_size; })
        return dtype_traits<T>::block_size;
    else if constexpr (packed_dtype<T>)
        return dtype_traits<T>::group_size;
    else
        return 1;
}

}  // namespace detail

/// The unit that a dtype is stored in: T itself, or its traits' block.
template <class T>
using block_t = typename detail::block_of<std::remove_const_t<T>>::type;

/// The number of values in one block_t<T>.
template <class T>
inline constexpr std::size_t block_size = detail::block_size_of<std::remove_const_t<T>>();

/// A dtype's name as the command line spells it, such as "q4_0".
template <class T>
inline constexpr std::string_view dtype_name = dtype_traits<std::remove_const_t<T>>::name;

namespace detail {

template <class T>
concept table_entry = std::same_as<T, std::int8_t> || std::same_as<T, float>;

/// What weights keep a sub-scale as.
template <class T>
constexpr auto sub_scale_type_of() {
    if constexpr (requires(const block_t<T>& b) {
                      requires std::is_class_v<decltype(dtype_traits<T>::sub_scale(b, 0))>;
                  })
        return decltype(dtype_traits<T>::sub_scale(std::declval<const block_t<T>&>(), 0)){};
    else
        return std::int8_t{};
}

template <class T>
struct kernel_dtype_of {
    using type = T;
};
template <class T>
requires requires { typename dtype_traits<T>::same_weights_as; }
struct kernel_dtype_of<T> {
    using type = typename dtype_traits<T>::same_weights_as;
};

/// The dtype whose kernels multiply T's weights.
template <class T>
using kernel_dtype = typename kernel_dtype_of<T>::type;

/// A packed dtype's traits with the optional parts filled in.
template <packed_dtype T>
struct packed_traits {
    using traits = dtype_traits<T>;
    using block = block_t<T>;
    using scale_type = std::remove_cvref_t<decltype(traits::scale(std::declval<const block&>()))>;
    using sub_scale_type = decltype(sub_scale_type_of<T>());

    static constexpr bool has_values = requires { traits::values; };
    static constexpr bool has_offset = requires(const block& b) { traits::offset(b); };
    static constexpr bool has_sub_scale = requires(const block& b) { traits::sub_scale(b, 0); };
    static constexpr bool has_sub_offset = requires(const block& b) { traits::sub_offset(b, 0); };
    static constexpr bool has_sub_nibbles = requires {
        requires traits::sub_bits <= 4 && has_sub_scale&& has_sub_offset;
    };
    static constexpr bool has_row_scale = requires { requires traits::scale_per_row; };
    static constexpr bool is_ternary = requires { requires traits::ternary; };
    static constexpr bool has_float_codes = requires { typename traits::code_dtype; };
    static constexpr int zero_code = [] {
        if constexpr (requires { traits::zero_code; })
            return traits::zero_code;
        else
            return 0;
    }();

    static_assert(traits::code_bits >= 1 && traits::code_bits <= 8, "weft::dtype_traits: code_bits must be 1 to 8");
    static_assert((traits::group_size == 16 || traits::group_size % 32 == 0) &&
                      (block_size<T> == 16 || block_size<T> % 32 == 0) && block_size<T> % traits::group_size == 0,
                  "weft::dtype_traits: group_size and block_size must each be 16 or a multiple of 32, and a block "
                  "must hold whole groups");
    static_assert(!has_values || traits::code_bits <= 4, "weft::dtype_traits: a table of values needs 4 bits or fewer");
    static_assert(
        !has_values || requires { requires traits::values.size() == 1U << traits::code_bits; },
        "weft::dtype_traits: the table of values must have one entry for each code");
    static_assert(
        !has_values || requires { requires table_entry<typename decltype(traits::values)::value_type>; },
        "weft::dtype_traits: the table's values must be std::int8_t or float");
    static_assert(!has_row_scale || (std::same_as<scale_type, float> && !has_offset),
                  "weft::dtype_traits: a scale per row must be a float, with no offset");
    static_assert(!is_ternary || traits::code_bits == 2, "weft::dtype_traits: ternary codes have 2 bits");
    static_assert(!has_float_codes || (traits::code_bits == 8 && zero_code == 0 && !has_offset && !has_sub_scale &&
                                       traits::group_size % 32 == 0 && block_size<T> == traits::group_size),
                  "weft::dtype_traits: a code_dtype needs 8 bits, blocks of one group of 32 or more, and only a scale");

    /// What a code stands for, before any scale.
    static constexpr float level(int code) {
        if constexpr (has_float_codes)
            return dtype_traits<typename traits::code_dtype>::to_float(
                std::bit_cast<typename traits::code_dtype>(static_cast<std::uint8_t>(code)));
        else if constexpr (has_values)
            return static_cast<float>(traits::values[static_cast<std::size_t>(code)]) - zero_code;
        else
            return static_cast<float>(code - zero_code);
    }
    /// With a float scale the product is inexact, so a compiler must not be left to choose whether to fuse it.
    static float weight(float scale, int code, float offset) {
        if constexpr (has_offset && (has_values || std::same_as<scale_type, float>))
            return std::fma(scale, level(code), -offset);
        else
            return scale * level(code) - offset;
    }
    static float group_scale(const block& b, std::size_t group) {
        if constexpr (has_sub_scale)
            return float{traits::scale(b)} * static_cast<float>(traits::sub_scale(b, group));
        else
            return traits::scale(b);
    }
    /// A struct may have one zero that kernels read quicker than its others.
    static sub_scale_type kept_sub_scale(const block& b, std::size_t group) {
        const auto found = static_cast<sub_scale_type>(traits::sub_scale(b, group));
        if constexpr (requires { found.with_plain_zero(); })
            return found.with_plain_zero();
        else
            return found;
    }
    static float group_offset(const block& b, std::size_t group) {
        if constexpr (has_sub_offset)
            return float{traits::offset(b)} * static_cast<float>(traits::sub_offset(b, group));
        else if constexpr (has_offset)
            return traits::offset(b);
        else
            return 0;
    }
};

/// Value i of a block.
template <dtype T>
float decode_one(const block_t<T>& block, std::size_t i) {
    if constexpr (scalar_dtype<T>) {
        return dtype_traits<T>::to_float(block);
    } else {
        using packed = packed_traits<T>;
        const std::size_t group = i / dtype_traits<T>::group_size;
        return packed::weight(packed::group_scale(block, group), dtype_traits<T>::code(block, i),
                              packed::group_offset(block, group));
    }
}

/// The scale of a row of a dtype with scale_per_row. Throws value_error if its blocks differ in it.
template <packed_dtype T>
float row_scale(const std::byte* blocks, std::size_t columns) {
    float scale = 0;
    for (std::size_t b = 0; b < columns / block_size<T>; ++b) {
        block_t<T> block;
        std::memcpy(&block, blocks + b * sizeof block, sizeof block);
        const float own = dtype_traits<T>::scale(block);
        if (b > 0 && std::bit_cast<std::uint32_t>(own) != std::bit_cast<std::uint32_t>(scale))
            fail<value_error>(dtype_name<T>, " has one scale for a row, but a row's blocks have ", scale, " and ", own);
        scale = own;
    }
    return scale;
}

inline void check_whole_blocks(std::string_view name, std::size_t size, std::size_t bytes, std::size_t values,
                               std::size_t block_bytes) {
    if (values % size != 0 || values / size * block_bytes != bytes)
        fail<shape_error>(name, ": ", values, " values and ", bytes, " bytes are not the same whole number of blocks (",
                          size, " values in ", block_bytes, " bytes each)");
}

}  // namespace detail

/// Decodes whole blocks, which need no alignment, into floats. Throws shape_error if the sizes disagree.
template <dtype T>
void decode(std::span<const std::byte> blocks, std::span<float> values) {
    detail::check_whole_blocks(dtype_name<T>, block_size<T>, blocks.size(), values.size(), sizeof(block_t<T>));
    for (std::size_t b = 0; b < values.size() / block_size<T>; ++b) {
        block_t<T> block;
        std::memcpy(&block, blocks.data() + b * sizeof block, sizeof block);
        for (std::size_t i = 0; i < block_size<T>; ++i) values[b * block_size<T> + i] = detail::decode_one<T>(block, i);
    }
}

/// Encodes floats into whole blocks. Throws shape_error if the sizes disagree, and value_error if a packed dtype meets
/// a value that is not finite or that its scale cannot reach. Throws unsupported_error if T is no writable_dtype.
template <dtype T>
void encode(std::span<const float> values, std::span<std::byte> blocks) {
    detail::check_whole_blocks(dtype_name<T>, block_size<T>, blocks.size(), values.size(), sizeof(block_t<T>));
    for (std::size_t b = 0; b < values.size() / block_size<T>; ++b) {
        block_t<T> block;
        if constexpr (scalar_dtype<T>) {
            block = dtype_traits<T>::from_float(values[b]);
        } else if constexpr (!writable_dtype<T>) {
            detail::fail<unsupported_error>(dtype_name<T>, " can be read, but weft cannot quantise to it");
        } else {
            const auto part = values.subspan(b * block_size<T>).template first<block_size<T>>();
            for (const float value : part)
                if (!std::isfinite(value)) detail::fail<value_error>(dtype_name<T>, " cannot hold the value ", value);
            block = dtype_traits<T>::encode(part);
            if (!std::isfinite(detail::decode_one<T>(block, 0)))
                detail::fail<value_error>(dtype_name<T>, " cannot hold values this large: their scale overflows");
        }
        std::memcpy(blocks.data() + b * sizeof block, &block, sizeof block);
    }
}

}  // namespace weft
