// A matrix laid out for multiplication.
#pragma once

#include <weft/tensor/tensor.hpp>

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

namespace weft {

/// In place of a dtype: one that is known only at run time.
struct any_dtype {};

namespace detail {

/// A back end derives from this to add its kernels for the dtype.
struct weight_format {
    std::string_view name;
};

/// The input that each stored column multiplies, or -1 for a column of padding. Every input appears once. It brings
/// together the inputs that share a scale, where a checkpoint has them scattered or in groups that are not whole
/// blocks.
using column_order = std::vector<std::int32_t>;

/// Weights with nothing static about them but their memory space, which only its back end can read.
struct weight_storage {
    std::shared_ptr<const std::byte> data;
    const weight_format* format = nullptr;
    std::size_t rows = 0, columns = 0, bytes = 0;
    std::shared_ptr<const column_order> order{};  // in host memory; null if the columns are stored as they come
    bool deferred = false;  // the values are still in a file, and `data` is the CPU's deferred_matrix

    [[nodiscard]] std::size_t stored_columns() const { return order ? order->size() : columns; }
    bool operator==(const weight_storage&) const = default;
};

}  // namespace detail

/// A matrix of [outputs, inputs], repacked once for `linear` and `embedding`. It is immutable, and copies share it.
template <class T, class Memory, std::size_t Rows, std::size_t Columns>
class basic_weights {
public:
    using value_type = T;
    using memory = Memory;
    static constexpr weft::shape<2> extents{Rows, Columns};

    static_assert(dtype<T> || std::same_as<T, any_dtype>, "weft::weights: the first argument must be a dtype");
    static_assert(Columns == dyn || Columns % block_size<T> == 0,
                  "weft::weights: the number of columns must be a multiple of the dtype's block size");

    /// A shape with no values yet, for a loader to replace. Using it throws value_error.
    basic_weights() : basic_weights(Rows == dyn ? 0 : Rows, Columns == dyn ? 0 : Columns) {}
    basic_weights(std::size_t rows, std::size_t columns)
        : basic_weights(detail::weight_storage{{}, {}, rows, columns}) {}

    /// Repacks a matrix, converting it to T. With any_dtype it keeps its own dtype.
    template <expression X>
    explicit basic_weights(const X& matrix) : basic_weights(pack(matrix)) {}

    /// Shares other weights, forgetting their dtype or changing which extents are static.
    template <class U, std::size_t OtherRows, std::size_t OtherColumns>
    requires(std::same_as<T, U> || std::same_as<T, any_dtype>) &&
        (detail::may_equal(extents, weft::shape<2>{OtherRows, OtherColumns}))
            basic_weights(const basic_weights<U, Memory, OtherRows, OtherColumns>& other)
        : basic_weights(other.storage()) {}

    /// Internal.
    explicit basic_weights(detail::weight_storage storage) : storage_(std::move(storage)) {
        detail::check_extents(extents, shape());
    }

    [[nodiscard]] std::size_t rows() const { return storage_.rows; }
    [[nodiscard]] std::size_t columns() const { return storage_.columns; }
    [[nodiscard]] weft::shape<2> shape() const { return {rows(), columns()}; }
    [[nodiscard]] bool has_values() const { return storage_.format != nullptr; }
    /// The dtype's name, or "" with no values.
    [[nodiscard]] std::string_view dtype_name() const { return has_values() ? storage_.format->name : ""; }
    /// The memory that the values take, once they are all packed.
    [[nodiscard]] std::size_t bytes() const { return storage_.bytes; }

    /// Internal.
    [[nodiscard]] const detail::weight_storage& storage() const { return storage_; }

private:
    template <class X>
    static detail::weight_storage pack(const X& matrix) {
        using stored = std::conditional_t<dtype<T>, T, typename X::value_type>;
        constexpr bool fits = detail::may_equal(X::extents, extents);
        static_assert(fits, "weft::weights: the values must be a matrix of the weights' shape");
        if constexpr (fits) {
            using rows_view = basic_view<const stored, Memory, dyn, dyn>;
            if constexpr (std::convertible_to<const X&, rows_view>)
                return detail::backend<Memory>::pack(rows_view(matrix));
            else
                return pack(basic_tensor<stored, Memory, dyn, dyn>(matrix));
        } else {
            return {};
        }
    }

    detail::weight_storage storage_;
};

/// Weights in host memory.
template <class T, std::size_t Rows, std::size_t Columns>
using weights = basic_weights<T, host_memory, Rows, Columns>;

/// Weights of any dtype and shape. They hold their dtype's kernels, so a multiplication dispatches once.
using any_weights = weights<any_dtype, dyn, dyn>;

namespace detail {

template <class W>
inline constexpr bool is_weights = false;
template <class T, class Memory, std::size_t Rows, std::size_t Columns>
inline constexpr bool is_weights<basic_weights<T, Memory, Rows, Columns>> = true;

template <class W>
const weight_storage& loaded_storage(std::string_view operation, const W& w) {
    if (!w.has_values()) fail<value_error>(operation, ": the weights of shape ", w.shape(), " have no values yet");
    return w.storage();
}

}  // namespace detail
}  // namespace weft
