"""Reads axes and shapes, and folds a tensor of any rank into [outer, length, inner]."""

import operator
from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest
from math import prod
from typing import TYPE_CHECKING, Any, TypeAlias

from weft import _core
from weft._core import Dtype, ShapeError, Tensor

if TYPE_CHECKING:
    from weft._core import _ArrayLike

    ArrayLike: TypeAlias = _ArrayLike
else:
    ArrayLike = Any
Axes: TypeAlias = int | Sequence[int] | None
Shape: TypeAlias = int | Sequence[int]

MOST_AXES = 6
INTEGRAL = (Dtype.int32, Dtype.bool, Dtype.int8)


class AxisError(ShapeError, IndexError):
    """An axis that the tensor does not have."""

    __module__ = "weft"


def integers(given: Shape) -> list[int]:
    """One integer, or a few."""
    if isinstance(given, int) or not isinstance(given, Iterable) or getattr(given, "ndim", 1) == 0:
        return [operator.index(given)]  # type: ignore[arg-type]
    found: list[int] = []
    for entry in given:  # one at a time, so that a vast sequence is soon refused
        if len(found) == MOST_AXES:
            raise ShapeError(f"a tensor has at most {MOST_AXES} axes")
        found.append(operator.index(entry))
    return found


def axis_of(name: str, axis: int, rank: int) -> int:
    if not -rank <= (index := operator.index(axis)) < rank:
        raise AxisError(f"{name}: there is no axis {index} among {rank}")
    return index % rank


def axes_of(name: str, axes: Axes, rank: int) -> list[int]:
    """In the order given. None stands for all."""
    if axes is None:
        return list(range(rank))
    found = [axis_of(name, axis, rank) for axis in integers(axes)]
    if len(set(found)) < len(found):
        raise ShapeError(f"{name}: an axis is repeated in {axes}")
    return found


def in_dtype(x: Tensor, dtype: Dtype | None) -> Tensor:
    """x itself if it has that dtype, or if none is asked for."""
    if dtype is None or x.dtype == dtype:
        return x
    converted = Tensor(dtype, x.shape)
    _core.assign(converted, x)
    return converted


def copy_of(x: Tensor) -> Tensor:
    copy = Tensor(x.dtype, x.shape)
    _core.assign(copy, x)
    return copy


def reshaped(x: Tensor, shape: Sequence[int]) -> Tensor:
    """A view if there is one, and otherwise a copy."""
    view = _core.reshape(x, shape)
    return reshaped(copy_of(x), shape) if view is None else view


def gathering_order(axes: Sequence[int], rank: int) -> list[int] | None:
    """An order of all the axes in which these, which ascend, stand together. None if they do so already."""
    if not axes or axes[-1] - axes[0] == len(axes) - 1:
        return None
    others = [axis for axis in range(rank) if axis not in axes]
    before = axes[-1] + 1 - len(axes)
    return [*others[:before], *axes, *others[before:]]


def fold(x: Tensor, axes: Sequence[int]) -> Tensor:
    """x as [outer, length, inner], where `length` runs over these axes, which ascend."""
    if order := gathering_order(axes, x.ndim):
        x = _core.permute(x, order)
    shape = x.shape
    end = axes[-1] + 1 if axes else 0
    begin = end - len(axes)
    return reshaped(x, (prod(shape[:begin]), prod(shape[begin:end]), prod(shape[end:])))


def along(name: str, x: Tensor, axis: Axes, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Applies a function that keeps the shape [outer, length, inner] along any axes."""
    shape = x.shape
    axes = sorted(axes_of(name, axis, len(shape)))
    result = function(fold(x, axes))
    if order := gathering_order(axes, len(shape)):
        gathered = reshaped(result, [shape[axis] for axis in order])
        return _core.permute(gathered, [order.index(axis) for axis in range(len(shape))])
    return reshaped(result, shape)


def flat_unless(name: str, x: ArrayLike, axis: int | None) -> tuple[Tensor, int]:
    """The tensor and the axis, where None stands for the one axis of the flattened tensor."""
    tensor = _core.asarray(x)
    if axis is None:
        return reshaped(tensor, [tensor.size]), 0
    return tensor, axis_of(name, axis, tensor.ndim)


def broadcast_shape(first: Sequence[int], second: Sequence[int]) -> list[int] | None:
    """The shape that both broadcast to, if there is one."""
    pairs = list(zip_longest(reversed(first), reversed(second), fillvalue=1))
    if any(a != b and 1 not in (a, b) for a, b in pairs):
        return None
    return [b if a == 1 else a for a, b in reversed(pairs)]


def with_extent(shape: Sequence[int], axis: int, *extents: int) -> list[int]:
    """The shape with these extents, or none, in the place of one axis."""
    return [*shape[:axis], *extents, *shape[axis + 1 :]]
