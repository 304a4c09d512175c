"""Comparisons, logic and choice. The operands broadcast."""

from weft._core import Tensor, elementwise, result_type
from weft._operations.forms import INTEGRAL, ArrayLike


def _compare(name: str, mirrored: str, x1: ArrayLike, x2: ArrayLike) -> Tensor:
    if isinstance(x2, int | float) and result_type((x1,)) in INTEGRAL:
        return elementwise(f"{name} number", (x1,), (float(x2),))
    if isinstance(x1, int | float) and result_type((x2,)) in INTEGRAL:
        return elementwise(f"{mirrored} number", (x2,), (float(x1),))
    return elementwise(mirrored, (x2, x1)) if name.startswith("greater") else elementwise(name, (x1, x2))


def equal(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 == x2."""
    return _compare("equal", "equal", x1, x2)


def not_equal(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 != x2, the one comparison that holds for NaN."""
    return _compare("not_equal", "not_equal", x1, x2)


def less(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 < x2."""
    return _compare("less", "greater", x1, x2)


def less_equal(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 <= x2."""
    return _compare("less_equal", "greater_equal", x1, x2)


def greater(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 > x2."""
    return _compare("greater", "less", x1, x2)


def greater_equal(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 >= x2."""
    return _compare("greater_equal", "less_equal", x1, x2)


def isnan(x: ArrayLike, /) -> Tensor:
    """Whether each element is NaN."""
    return elementwise("isnan", (x,))


def isinf(x: ArrayLike, /) -> Tensor:
    """Whether each element is an infinity."""
    return elementwise("isinf", (x,))


def isfinite(x: ArrayLike, /) -> Tensor:
    """Whether each element is neither NaN nor an infinity."""
    return elementwise("isfinite", (x,))


def invert(x: ArrayLike, /) -> Tensor:
    """~x: of booleans, their negation."""
    return elementwise("invert", (x,))


def logical_not(x: ArrayLike, /) -> Tensor:
    """Whether each element is zero."""
    return elementwise("logical_not", (x,))


def bitwise_and(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 & x2, of booleans or integers."""
    return elementwise("bitwise_and", (x1, x2))


def bitwise_or(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 | x2, of booleans or integers."""
    return elementwise("bitwise_or", (x1, x2))


def bitwise_xor(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 ^ x2, of booleans or integers."""
    return elementwise("bitwise_xor", (x1, x2))


def logical_and(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """Whether neither is zero."""
    return elementwise("logical_and", (x1, x2))


def logical_or(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """Whether either is not zero."""
    return elementwise("logical_or", (x1, x2))


def logical_xor(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """Whether exactly one is zero."""
    return elementwise("logical_xor", (x1, x2))


def where(condition: ArrayLike, x: ArrayLike, y: ArrayLike, /) -> Tensor:
    """x where the condition is not zero, and y elsewhere."""
    return elementwise("where", (condition, x, y))


def isclose(a: ArrayLike, b: ArrayLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether abs(a - b) <= atol + rtol * abs(b). An infinity is close only to itself."""
    return elementwise("isclose", (a, b), (rtol, atol, bool(equal_nan)))
