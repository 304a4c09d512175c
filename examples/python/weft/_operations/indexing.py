"""Reading and adding at indices, and what x[...] means. A negative index counts from the end."""

import operator
from math import prod
from typing import Any

from weft import _core
from weft._core import Dtype, ShapeError, Tensor, asarray, compute
from weft._operations.forms import ArrayLike, axis_of, broadcast_shape, flat_unless, reshaped, with_extent
from weft._operations.logic import invert, where
from weft._operations.shapes import flip


def _at(name: str, x: Tensor, axis: int, indices: Tensor, *values: ArrayLike, cost: int = 0) -> Tensor:
    try:
        return compute(name, (indices, x, *values), (axis - x.ndim,), (), cost)
    except ShapeError:
        raise
    except ValueError:  # the kernel's message would count axes that the caller never saw
        extent = x.shape[axis]
        for index in indices.to_list():
            if not -extent <= index < extent:
                raise IndexError(f"{name}: the index {index} is outside axis {axis} of {x.shape}") from None
        raise


def take(x: ArrayLike, indices: ArrayLike, axis: int | None = None) -> Tensor:
    """x at the indices along an axis, which their shape replaces. None takes from the flattened tensor."""
    tensor, axis = flat_unless("take", x, axis)
    wanted = asarray(indices)
    cost = wanted.size * tensor.count(axis + 1) * tensor.size // max(tensor.count(axis), 1)
    taken = _at("take", tensor, axis, reshaped(wanted, [wanted.size]), cost=cost)
    return reshaped(taken, with_extent(tensor.shape, axis, *wanted.shape))


def take_along_axis(x: ArrayLike, indices: ArrayLike, axis: int | None = -1) -> Tensor:
    """For axis 1 of a matrix, result[i, j] = x[i, indices[i, j]]. The other axes broadcast."""
    tensor, axis = flat_unless("take_along_axis", x, axis)
    wanted = asarray(indices)
    shape = broadcast_shape(with_extent(tensor.shape, axis, 1), wanted.shape)
    if wanted.ndim != tensor.ndim or shape is None:
        raise ShapeError(
            f"take_along_axis: x is {tensor.shape} and the indices are {wanted.shape}, "
            f"but they must have one rank, and broadcast except along axis {axis}"
        )
    return reshaped(_at("take_along_axis", tensor, axis, wanted, cost=prod(shape)), shape)


def scatter_add(x: ArrayLike, axis: int, indices: ArrayLike, values: ArrayLike) -> Tensor:
    """A copy of x in which, for axis 0 of a matrix, result[indices[i, j], j] += values[i, j], in the order of i."""
    tensor, places, added = asarray(x), asarray(indices), asarray(values)
    axis = axis_of("scatter_add", axis, tensor.ndim)
    fits = places.ndim == tensor.ndim >= added.ndim
    fits = fits and all(map(operator.le, with_extent(places.shape, axis), with_extent(tensor.shape, axis)))
    fits = fits and all(n <= most or most == 1 for n, most in zip(places.shape[::-1], added.shape[::-1], strict=False))
    if not fits:
        raise ShapeError(
            f"scatter_add: x is {tensor.shape}, the indices {places.shape} and the values {added.shape}, but the "
            f"indices must have x's rank, and be no longer than the values, nor than x except along axis {axis}"
        )
    return reshaped(_at("scatter_add", tensor, axis, places, added if added.ndim else values), tensor.shape)


def index_add(x: ArrayLike, axis: int, indices: ArrayLike, values: ArrayLike) -> Tensor:
    """A copy of x in which, for axis 0, result[indices[i]] += values[i], in the order of i. The values broadcast."""
    tensor, places, added = asarray(x), asarray(indices), asarray(values)
    axis = axis_of("index_add", axis, tensor.ndim)
    slices = with_extent(tensor.shape, axis, places.size)
    if places.ndim != 1 or broadcast_shape(added.shape, slices) != slices:
        raise ShapeError(
            f"index_add: the indices are {places.shape} and the values {added.shape}, "
            f"but the indices must have one axis, and the values broadcast to {slices}"
        )
    result = _at("index_add", tensor, axis, places, added if added.ndim else values, cost=prod(slices))
    return reshaped(result, tensor.shape)


def _is_array(key: object) -> bool:
    """Whether a key is indices or a mask. One integer is neither, whatever holds it."""
    if isinstance(key, list | range | bool):
        return True
    if not hasattr(key, "__dlpack__") and not hasattr(key, "ndim"):
        return False
    tensor = asarray(key)  # type: ignore[arg-type]
    return tensor.ndim > 0 or tensor.dtype == Dtype.bool


def _select(x: Tensor, key: object) -> tuple[Tensor, list[int]]:
    """The view that integers, slices, None and ... choose, and those of its axes that the key would reverse."""
    entries: list[Any] = list(key) if isinstance(key, tuple) else [key]
    ellipses = [at for at, entry in enumerate(entries) if entry is ...]
    used = sum(entry is not None for entry in entries) - len(ellipses)
    old = x.shape
    if used > len(old) or len(ellipses) > 1:
        raise IndexError(f"a tensor of {old} takes at most {len(old)} indices, and one ...")
    shape: list[int] = []
    backwards = []
    axis = 0
    for entry in entries:
        if entry is None:
            shape.append(1)
        elif entry is ...:
            shape += old[axis : axis + len(old) - used]
            axis += len(old) - used
        elif isinstance(entry, slice):
            chosen = range(old[axis])[entry]
            if chosen.step < 0 and len(chosen) > 1:
                backwards.append(len(shape))
                chosen = chosen[::-1]
            x = _core.slice(x, axis, max(chosen.start, 0), len(chosen), chosen.step if len(chosen) > 1 else 1)
            shape.append(len(chosen))
            axis += 1
        else:
            x = _core.slice(x, axis, _position(entry, old, axis), 1, 1)
            axis += 1
    return reshaped(x, shape + old[axis:]), backwards


def _position(entry: Any, shape: list[int], axis: int) -> int:  # noqa: ANN401
    if _is_array(entry):
        raise TypeError("indices or a mask must be the whole key; take and take_along_axis index other axes")
    if not -shape[axis] <= (index := operator.index(entry)) < shape[axis]:
        raise IndexError(f"the index {index} is outside axis {axis} of {shape}")
    return index % shape[axis]


def _check_mask(x: Tensor, mask: Tensor) -> None:
    if mask.shape != x.shape[: mask.ndim]:
        raise IndexError(f"the mask is {mask.shape}, but it must match the first axes of {x.shape}")


def get_item(x: Any, key: Any) -> Tensor:  # noqa: ANN401
    """A view for integers, slices, None and `...`. A copy for a negative step, indices or a mask."""
    if not _is_array(key):
        view, backwards = _select(asarray(x), key)
        return flip(view, backwards) if backwards else view
    chosen = asarray(key)
    if chosen.dtype != Dtype.bool:
        return take(x, chosen, 0)
    _check_mask(x, chosen)
    mask = reshaped(chosen, [1, chosen.size, 1])
    true_first = reshaped(compute("argsort", (invert(mask),), (0,)), [mask.size])
    count = compute("sum", (mask,)).to_list()[0]
    return take(reshaped(x, [mask.size, *x.shape[chosen.ndim :]]), _core.slice(true_first, 0, 0, count, 1), 0)


def set_item(x: Any, key: Any, values: ArrayLike) -> None:  # noqa: ANN401
    """Writes through a view, or one value wherever a mask is true. The values may overlap x."""
    if not _is_array(key):
        view, backwards = _select(asarray(x), key)
        _core.assign(view, flip(_core.broadcast_to(asarray(values), view.shape), backwards) if backwards else values)
        return
    mask = asarray(key)
    if mask.dtype != Dtype.bool or asarray(values).ndim > 0:
        raise TypeError("only one value can be assigned through a mask, and none through indices; see index_add")
    _check_mask(x, mask)
    spread = reshaped(mask, mask.shape + [1] * (x.ndim - mask.ndim))
    _core.assign(x, where(spread, Tensor(x.dtype, [], values), x))
