// An option that knows whether its user named it, so that one set of options can be laid over another.
#pragma once

#include <concepts>
#include <type_traits>
#include <utility>

namespace weft {

/// An option that is set and read as a T, and is `named()` once it has been set, even to its default or to `{}`.
/// This form is for a string, a container, a function or a stop token, and has all of T's members.
template <class T>
class defaulted : public T {
public:
    using T::T;
    defaulted() = default;
    defaulted(T value) : T(std::move(value)) {}

    template <class Value>
    requires(!std::same_as<std::remove_cvref_t<Value>, defaulted> && std::is_assignable_v<T&, Value>) defaulted&
    operator=(Value&& value) {
        T::operator=(std::forward<Value>(value));
        named_ = true;
        return *this;
    }

    /// The option as it is before anyone names it: empty.
    [[nodiscard]] static defaulted unnamed() {
        defaulted option;
        option.named_ = false;
        return option;
    }

    /// Whether it was set, or was filled through T's own members.
    [[nodiscard]] bool named() const {
        if constexpr (requires(const T& held) { held.empty(); })
            return named_ || !T::empty();
        else if constexpr (requires(const T& held) { held.stop_possible(); })
            return named_ || T::stop_possible();
        else
            return named_ || static_cast<bool>(value());
    }
    [[nodiscard]] const T& value() const { return *this; }

private:
    bool named_ = true;
};

/// The same for a number or a flag. It converts to T; where a template must deduce T, pass `value()`.
template <class T>
requires std::is_arithmetic_v<T>
class defaulted<T> {
public:
    constexpr defaulted() = default;
    constexpr defaulted(T value) : value_(value) {}

    /// The option as it is before anyone names it.
    [[nodiscard]] static constexpr defaulted unnamed(T value) {
        defaulted option(value);
        option.named_ = false;
        return option;
    }

    [[nodiscard]] constexpr bool named() const { return named_; }
    [[nodiscard]] constexpr T value() const { return value_; }
    constexpr operator T() const { return value_; }

    constexpr defaulted& operator+=(T other) { return *this = value_ + other; }
    constexpr defaulted& operator-=(T other) { return *this = value_ - other; }
    constexpr defaulted& operator*=(T other) { return *this = value_ * other; }
    constexpr defaulted& operator/=(T other) { return *this = value_ / other; }
    constexpr defaulted& operator++() { return *this += 1; }
    constexpr defaulted& operator--() { return *this -= 1; }
    constexpr T operator++(int) { return std::exchange(*this, value_ + 1); }
    constexpr T operator--(int) { return std::exchange(*this, value_ - 1); }

private:
    T value_{};
    bool named_ = true;
};

namespace detail {

/// Gives `option` the value of `fallback`, unless it is named.
template <class T>
void fill_in(defaulted<T>& option, const defaulted<T>& fallback) {
    if (!option.named()) option = fallback;
}

}  // namespace detail
}  // namespace weft
