"""Operations that move elements. Those that can give a view do, as in NumPy."""

import operator
from collections.abc import Sequence
from math import prod
from typing import Any, Literal

from weft import _core
from weft._core import ShapeError, Tensor, asarray, compute
from weft._operations.forms import (
    MOST_AXES,
    ArrayLike,
    Axes,
    Shape,
    axes_of,
    axis_of,
    copy_of,
    flat_unless,
    fold,
    integers,
    reshaped,
    with_extent,
)

_PAD_MODES = ("constant", "edge", "reflect")


def reshape(x: ArrayLike, shape: Shape) -> Tensor:
    """A view, or a copy if gaps between the elements forbid one. One extent may be -1, for what is left."""
    tensor, extents = asarray(x), integers(shape)
    if extents.count(-1) == 1:
        known = -prod(extents)
        if known <= 0 or tensor.size % known:
            raise ShapeError(f"reshape: no one extent for the -1 in {extents} gives the elements of {tensor.shape}")
        extents[extents.index(-1)] = tensor.size // known
    return reshaped(tensor, extents)


def transpose(x: ArrayLike, axes: Shape | None = None) -> Tensor:
    """A view whose axis i is x's axis axes[i]. The default reverses the axes."""
    tensor = asarray(x)
    order = range(tensor.ndim)[::-1] if axes is None else axes_of("transpose", axes, tensor.ndim)
    return _core.permute(tensor, order)


def swapaxes(x: ArrayLike, axis1: int, axis2: int) -> Tensor:
    """A view with two axes exchanged."""
    tensor = asarray(x)
    first, second = axis_of("swapaxes", axis1, tensor.ndim), axis_of("swapaxes", axis2, tensor.ndim)
    order = list(range(tensor.ndim))
    order[first], order[second] = second, first
    return _core.permute(tensor, order)


def expand_dims(x: ArrayLike, axis: Shape) -> Tensor:
    """A view with an axis of one element at each of these places in the result."""
    tensor, places = asarray(x), integers(axis)
    shape = tensor.shape
    for place in sorted(axes_of("expand_dims", places, len(shape) + len(places))):
        shape.insert(place, 1)
    return reshaped(tensor, shape)


def squeeze(x: ArrayLike, axis: Axes = None) -> Tensor:
    """A view without these axes, which must have one element. The default drops all such."""
    tensor = asarray(x)
    shape = tensor.shape
    axes = axes_of("squeeze", axis, len(shape))
    if axis is not None and any(shape[each] != 1 for each in axes):
        raise ShapeError(f"squeeze: the axes {axes} of {shape} must have one element each")
    return reshaped(tensor, [n for each, n in enumerate(shape) if n != 1 or each not in axes])


def broadcast_to(x: ArrayLike, shape: Shape) -> Tensor:
    """A read-only view that repeats the elements."""
    return _core.broadcast_to(asarray(x), integers(shape))


def flip(x: ArrayLike, axis: Axes = None) -> Tensor:
    """A copy in reverse order along these axes."""
    flipped = tensor = asarray(x)
    for each in axes_of("flip", axis, tensor.ndim):
        flipped = compute("flip", (flipped,), (each - tensor.ndim,))
    return copy_of(tensor) if flipped is tensor else reshaped(flipped, tensor.shape)


def _parts(name: str, arrays: Sequence[ArrayLike]) -> list[Tensor]:
    parts = [asarray(part) for part in arrays]
    if not parts:
        raise ShapeError(f"{name}: there is nothing to join")
    return parts


def concat(arrays: Sequence[ArrayLike], axis: int | None = 0) -> Tensor:
    """Joins tensors along an axis, or with None their flattened elements. The other extents must be equal."""
    parts = _parts("concat", arrays)
    if axis is None:
        parts = [flat_unless("concat", part, None)[0] for part in parts]
    first = parts[0].shape
    axis = axis_of("concat", axis or 0, len(first))
    for part in parts:
        if part.ndim != len(first) or with_extent(part.shape, axis) != with_extent(first, axis):
            raise ShapeError(f"concat: the parts are {first} and {part.shape}, but they may differ only in axis {axis}")
    joined = compute("concat", tuple(fold(part, [axis]) for part in parts))
    return reshaped(joined, with_extent(first, axis, joined.shape[1]))


def stack(arrays: Sequence[ArrayLike], axis: int = 0) -> Tensor:
    """Joins tensors of one shape along a new axis."""
    parts = _parts("stack", arrays)
    first = parts[0].shape
    axis = axis_of("stack", axis, len(first) + 1)
    for part in parts:
        if part.shape != first:
            raise ShapeError(f"stack: the parts are {first} and {part.shape}, but they must have one shape")
    return concat([expand_dims(part, axis) for part in parts], axis)


def pad(
    x: ArrayLike,
    pad_width: int | Sequence[Any],
    mode: Literal["constant", "edge", "reflect"] = "constant",
    *,
    constant_values: float = 0,
) -> Tensor:
    """Adds elements at the ends of each axis. The widths are one number, (before, after), or such a pair an axis."""
    tensor, widths = asarray(x), asarray(pad_width)
    if mode not in _PAD_MODES:
        raise ValueError(f"pad: mode is {mode!r}, but it must be constant, edge or reflect")
    if widths.ndim > 2 or widths.shape[-1:] not in ([], [1], [2]) or widths.shape[:-1] not in ([], [1], [tensor.ndim]):
        raise ShapeError(f"pad: the widths are {widths.shape}, but they must broadcast to [{tensor.ndim}, 2]")
    ends = [operator.index(width) for width in _core.broadcast_to(widths, [tensor.ndim, 2]).to_list()]
    if any(width < 0 for width in ends):
        raise ShapeError(f"pad: a width cannot be negative, but one is {min(ends)}")
    shape = [n + ends[2 * axis] + ends[2 * axis + 1] for axis, n in enumerate(tensor.shape)]
    if mode != "constant" and any(old == 0 and new > 0 for old, new in zip(tensor.shape, shape, strict=True)):
        raise ShapeError(f"pad: mode {mode} cannot extend an empty axis of {tensor.shape}")
    value = Tensor(tensor.dtype, [], constant_values).to_list()  # refuses what the dtype cannot hold
    settings = [_PAD_MODES.index(mode), *[0, 0] * (MOST_AXES - tensor.ndim), *ends]
    return reshaped(compute("pad", (tensor,), settings, [float(value[0])], prod(shape)), shape)


def _triangle(name: str, x: ArrayLike, k: int) -> Tensor:
    tensor = asarray(x)
    if tensor.ndim < 2:
        raise ShapeError(f"{name}: the input is {tensor.shape}, but it needs 2 or more axes")
    return reshaped(compute(name, (tensor,), (operator.index(k),)), tensor.shape)


def tril(x: ArrayLike, k: int = 0) -> Tensor:
    """A copy with zeros above diagonal k of the last two axes. Diagonal 1 is the next above the main one."""
    return _triangle("tril", x, k)


def triu(x: ArrayLike, k: int = 0) -> Tensor:
    """A copy with zeros below diagonal k of the last two axes."""
    return _triangle("triu", x, k)
