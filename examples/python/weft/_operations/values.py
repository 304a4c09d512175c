"""Arithmetic and functions of each element. The operands broadcast."""

from weft._core import Tensor, elementwise, result_type
from weft._operations.forms import INTEGRAL, ArrayLike


def negative(x: ArrayLike, /) -> Tensor:
    """-x. Of the least int32, it is that same number."""
    return elementwise("negative", (x,))


def abs(x: ArrayLike, /) -> Tensor:
    """The magnitude. Of the least int32, it is that same number."""
    return elementwise("abs", (x,))


def square(x: ArrayLike, /) -> Tensor:
    """x * x."""
    return elementwise("square", (x,))


def sign(x: ArrayLike, /) -> Tensor:
    """-1, 0 or 1, and NaN for NaN."""
    return elementwise("sign", (x,))


def relu(x: ArrayLike, /) -> Tensor:
    """maximum(x, 0)."""
    return elementwise("relu", (x,))


def sqrt(x: ArrayLike, /) -> Tensor:
    """The square root, or NaN below 0."""
    return elementwise("sqrt", (x,))


def rsqrt(x: ArrayLike, /) -> Tensor:
    """1 / sqrt(x)."""
    return elementwise("rsqrt", (x,))


def exp(x: ArrayLike, /) -> Tensor:
    """e ** x, but 0 below -87."""
    return elementwise("exp", (x,))


def expm1(x: ArrayLike, /) -> Tensor:
    """exp(x) - 1, accurate near 0."""
    return elementwise("expm1", (x,))


def log(x: ArrayLike, /) -> Tensor:
    """The natural logarithm."""
    return elementwise("log", (x,))


def log1p(x: ArrayLike, /) -> Tensor:
    """log(1 + x), accurate near 0."""
    return elementwise("log1p", (x,))


def sin(x: ArrayLike, /) -> Tensor:
    """Of radians."""
    return elementwise("sin", (x,))


def cos(x: ArrayLike, /) -> Tensor:
    """Of radians."""
    return elementwise("cos", (x,))


def tanh(x: ArrayLike, /) -> Tensor:
    """The hyperbolic tangent."""
    return elementwise("tanh", (x,))


def erf(x: ArrayLike, /) -> Tensor:
    """The error function."""
    return elementwise("erf", (x,))


def sigmoid(x: ArrayLike, /) -> Tensor:
    """1 / (1 + exp(-x))."""
    return elementwise("sigmoid", (x,))


def softplus(x: ArrayLike, /) -> Tensor:
    """log(1 + exp(x)), without overflow."""
    return elementwise("softplus", (x,))


def floor(x: ArrayLike, /) -> Tensor:
    """Rounds down."""
    return elementwise("floor", (x,))


def ceil(x: ArrayLike, /) -> Tensor:
    """Rounds up."""
    return elementwise("ceil", (x,))


def round(x: ArrayLike, /) -> Tensor:
    """To the nearest whole number, with ties to even."""
    return elementwise("round", (x,))


def add(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 + x2."""
    return elementwise("add", (x1, x2))


def subtract(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 - x2."""
    return elementwise("subtract", (x1, x2))


def multiply(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 * x2."""
    return elementwise("multiply", (x1, x2))


def divide(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 / x2, which gives floats even of integers."""
    return elementwise("divide", (x1, x2))


def floor_divide(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 // x2, which rounds down. An integer over 0 gives 0."""
    return elementwise("floor_divide", (x1, x2))


def remainder(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 % x2, which has the sign of x2. An integer by 0 gives 0."""
    return elementwise("remainder", (x1, x2))


def maximum(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The greater, or NaN if either is."""
    return elementwise("maximum", (x1, x2))


def minimum(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The lesser, or NaN if either is."""
    return elementwise("minimum", (x1, x2))


def pow(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 ** x2, with broadcasting. Of integers it is exact, and a negative power is 0 unless x1 is 1 or -1."""
    if isinstance(x2, int | float) and result_type((x1, x2)) not in INTEGRAL:
        return elementwise("pow number", (x1,), (float(x2),))
    return elementwise("pow", (x1, x2))


def clamp(x: ArrayLike, /, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Tensor:
    """minimum(maximum(x, min), max). A bound of None is left out."""
    if min is None:
        return minimum(x, x if max is None else max)
    return maximum(x, min) if max is None else elementwise("clamp", (x, min, max))
