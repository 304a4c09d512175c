"""Operations along axes. An `axis` of None stands for all of them, or for the flattened tensor where it must be one."""

import operator
from typing import NamedTuple

from weft._core import Dtype, ShapeError, Tensor, asarray, compute
from weft._operations.forms import (
    ArrayLike,
    Axes,
    along,
    axes_of,
    axis_of,
    flat_unless,
    fold,
    in_dtype,
    reshaped,
    with_extent,
)
from weft._operations.indexing import take_along_axis
from weft._operations.logic import isclose

_NEED_AN_ELEMENT = {"max", "min", "argmax", "argmin"}


def _reduce(name: str, x: ArrayLike, axis: Axes, keepdims: bool, dtype: Dtype | None = None, ddof: int = 0) -> Tensor:
    tensor = in_dtype(asarray(x), dtype)
    shape = tensor.shape
    axes = sorted(axes_of(name, axis, len(shape)))
    if name in _NEED_AN_ELEMENT and 0 in [shape[each] for each in axes]:
        raise ShapeError(f"{name}: there is nothing to reduce along the axes {axes} of {shape}")
    folded = fold(tensor, axes)
    outer, _, inner = folded.shape
    result = in_dtype(compute(name, (folded,), (ddof,), (), outer * inner), dtype)
    return reshaped(result, [1 if each in axes else n for each, n in enumerate(shape) if keepdims or each not in axes])


def sum(x: ArrayLike, axis: Axes = None, dtype: Dtype | None = None, *, keepdims: bool = False) -> Tensor:
    """Of integers and booleans it is an exact int32, which wraps. The input and the result take `dtype`."""
    return _reduce("sum", x, axis, keepdims, dtype)


def prod(x: ArrayLike, axis: Axes = None, dtype: Dtype | None = None, *, keepdims: bool = False) -> Tensor:
    """The product, by the rules of `sum`."""
    return _reduce("prod", x, axis, keepdims, dtype)


def mean(x: ArrayLike, axis: Axes = None, dtype: Dtype | None = None, *, keepdims: bool = False) -> Tensor:
    """Of no elements it is NaN."""
    return _reduce("mean", x, axis, keepdims, dtype)


def var(
    x: ArrayLike, axis: Axes = None, dtype: Dtype | None = None, *, ddof: int = 0, keepdims: bool = False
) -> Tensor:
    """The sum of squared distances from the mean, over the count less `ddof`."""
    return _reduce("var", x, axis, keepdims, dtype, _count("var: ddof", ddof))


def std(
    x: ArrayLike, axis: Axes = None, dtype: Dtype | None = None, *, ddof: int = 0, keepdims: bool = False
) -> Tensor:
    """The square root of `var`."""
    return _reduce("std", x, axis, keepdims, dtype, _count("std: ddof", ddof))


def max(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The greatest, or NaN if there is one."""
    return _reduce("max", x, axis, keepdims)


def min(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The least, or NaN if there is one."""
    return _reduce("min", x, axis, keepdims)


def any(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether any element is not zero."""
    return _reduce("any", x, axis, keepdims)


def all(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether no element is zero."""
    return _reduce("all", x, axis, keepdims)


def allclose(a: ArrayLike, b: ArrayLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(all(isclose(a, b, rtol, atol, equal_nan)))


def argmax(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first NaN, or else of the first greatest. Several axes count as one, in row-major order."""
    return _reduce("argmax", x, axis, keepdims)


def argmin(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first NaN, or else of the first least. Several axes count as one, in row-major order."""
    return _reduce("argmin", x, axis, keepdims)


def logsumexp(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """log(sum(exp(x))), without overflow."""
    return _reduce("logsumexp", x, axis, keepdims)


def softmax(input: ArrayLike, axis: Axes = -1) -> Tensor:
    """exp(input) / sum(exp(input)). A row that is all -inf gives zeros."""
    return along("softmax", asarray(input), axis, lambda folded: compute("softmax", (folded,)))


def log_softmax(x: ArrayLike, axis: Axes = -1) -> Tensor:
    """x - logsumexp(x)."""
    return along("log_softmax", asarray(x), axis, lambda folded: compute("log_softmax", (folded,)))


def cumsum(x: ArrayLike, axis: int | None = None, dtype: Dtype | None = None) -> Tensor:
    """The running sum, by the rules of `sum`."""
    tensor, axis = flat_unless("cumsum", x, axis)
    sums = compute("cumsum", (fold(in_dtype(tensor, dtype), [axis]),))
    return reshaped(in_dtype(sums, dtype), tensor.shape)


def _order(name: str, x: ArrayLike, axis: int | None, descending: bool) -> Tensor:
    tensor, axis = flat_unless(name, x, axis)
    ordered = compute(name, (fold(tensor, [axis]),), (int(bool(descending)),), (), 8 * tensor.size)
    return reshaped(ordered, tensor.shape)


def sort(x: ArrayLike, axis: int | None = -1, *, descending: bool = False, stable: bool = True) -> Tensor:
    """A sorted copy, in which NaN is greater than any number. It is always stable."""
    return _order("sort", x, axis, descending)


def argsort(x: ArrayLike, axis: int | None = -1, *, descending: bool = False, stable: bool = True) -> Tensor:
    """The indices that `sort` takes its elements from."""
    return _order("argsort", x, axis, descending)


class TopK(NamedTuple):
    """What `top_k` gives."""

    values: Tensor
    indices: Tensor


def top_k(x: ArrayLike, k: int, axis: int = -1, *, largest: bool = True) -> TopK:
    """The k greatest from the greatest down, or the k least. Ties keep their order, and NaN is the greatest."""
    tensor = asarray(x)
    axis = axis_of("top_k", axis, tensor.ndim)
    if _count("top_k: k", k) > tensor.shape[axis]:
        raise ShapeError(f"top_k: k is {k}, but axis {axis} of {tensor.shape} has fewer elements")
    folded = compute("top_k", (fold(tensor, [axis]),), (k, int(bool(largest))))
    indices = reshaped(folded, with_extent(tensor.shape, axis, k))
    return TopK(take_along_axis(tensor, indices, axis), indices)


def _count(what: str, value: int) -> int:
    if (count := operator.index(value)) < 0:
        raise ValueError(f"{what} is {count}, but it must be 0 or more")
    return count
