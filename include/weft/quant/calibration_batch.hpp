// A batch of named inputs, and the check that it is what a model takes.
#pragma once

#include <weft/dtype/integer.hpp>
#include <weft/tensor/tensor.hpp>

#include <string>
#include <vector>

namespace weft {

/// An input that a model takes. An extent of `dyn` allows any size.
struct input_spec {
    std::string name;
    std::vector<std::size_t> shape;
};

/// Borrows a contiguous tensor or view of f32, or of i32 for such things as token ids.
class named_input {
public:
    /// Throws shape_error if there are gaps between the elements.
    template <expression X>
    named_input(std::string name, const X& x) : name_(std::move(name)), shape_(x.shape().begin(), x.shape().end()) {
        using T = typename X::value_type;
        static_assert((std::same_as<T, f32> || std::same_as<T, i32>)&&std::same_as<typename X::memory, host_memory>,
                      "weft::named_input: an input must be a tensor or view of f32 or i32, in host memory");
        if (!x.as_view().is_contiguous())
            detail::fail<shape_error>("input ", name_, " has gaps between its elements; copy it into a tensor first");
        data_ = x.data();
        is_f32_ = std::same_as<T, f32>;
    }

    [[nodiscard]] const std::string& name() const { return name_; }
    [[nodiscard]] std::span<const std::size_t> shape() const { return shape_; }

    /// The elements of an f32 input, and nothing for an i32 one.
    [[nodiscard]] std::span<const float> floats() const {
        return {static_cast<const float*>(data_), is_f32_ ? detail::element_count(shape_) : 0};
    }

    /// Throws value_error for another dtype, and shape_error for other extents.
    template <class T, std::size_t... Extents>
    [[nodiscard]] view<const T, Extents...> as() const {
        weft::shape<sizeof...(Extents)> sizes{Extents...};
        if (dtype_name<T> != (is_f32_ ? "f32" : "i32"))
            detail::fail<value_error>("input ", name_, " is not ", dtype_name<T>);
        if (!std::ranges::equal(sizes, shape_, [](std::size_t a, std::size_t b) { return detail::may_equal(a, b); }))
            detail::fail<shape_error>("input ", name_, " is ", shape(), ", which the view's extents do not allow");
        std::copy(shape_.begin(), shape_.end(), sizes.begin());
        return {static_cast<const T*>(data_), sizes};
    }

private:
    std::string name_;
    std::vector<std::size_t> shape_;
    const void* data_ = nullptr;
    bool is_f32_ = true;
};

/// Inputs in any order: `{{"image", images}, {"mask", masks}}`.
class calibration_batch {
public:
    calibration_batch(std::initializer_list<named_input> inputs) : inputs_(inputs) {}
    explicit calibration_batch(std::vector<named_input> inputs) : inputs_(std::move(inputs)) {}

    [[nodiscard]] std::span<const named_input> inputs() const { return inputs_; }

    /// Throws value_error if there is no such input.
    [[nodiscard]] const named_input& operator[](std::string_view name) const {
        for (const named_input& input : inputs_)
            if (input.name() == name) return input;
        detail::fail<value_error>("input ", name, " is missing");
    }

private:
    std::vector<named_input> inputs_;
};

namespace detail {

inline void check_input_shape(const named_input& input, const input_spec& spec) {
    if (std::ranges::equal(spec.shape, input.shape(), [](std::size_t a, std::size_t b) { return may_equal(a, b); }))
        return;
    std::string wanted;
    for (const std::size_t extent : spec.shape)
        wanted += message(wanted.empty() ? "" : ", ", extent == dyn ? "any" : message(extent));
    fail<shape_error>("input ", input.name(), " is ", input.shape(), ", but the model takes [", wanted, ']');
}

/// Throws unless the batch has each of these inputs once, in its shape and finite, and no others.
inline void check_batch(const calibration_batch& batch, std::span<const input_spec> specs) {
    for (const named_input& input : batch.inputs()) {
        const auto spec = std::ranges::find(specs, input.name(), &input_spec::name);
        if (spec == specs.end()) {
            std::string names;
            for (const input_spec& known : specs) names += message(names.empty() ? "" : ", ", known.name);
            fail<value_error>("input ", input.name(), " is not one of the model's, which are: ", names);
        }
        if (&batch[input.name()] != &input) fail<value_error>("input ", input.name(), " is given twice");
        check_input_shape(input, *spec);
        const std::span values = input.floats();
        for (std::size_t i = 0; i < values.size(); ++i)
            if (!std::isfinite(values[i]))
                fail<value_error>("input ", input.name(), " holds ", std::isnan(values[i]) ? "NaN" : "an infinity",
                                  " at element ", i);
    }
    for (const input_spec& spec : specs) static_cast<void>(batch[spec.name]);
}

}  // namespace detail
}  // namespace weft
