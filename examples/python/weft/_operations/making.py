"""New tensors, from numbers or from a file."""

import operator
import os
from math import prod

from weft import _core
from weft._core import Dtype, ShapeError, Tensor, asarray, compute
from weft._operations.forms import INTEGRAL, ArrayLike, Shape, in_dtype, integers, reshaped

_Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def zeros(dims: Shape, dtype: Dtype = Dtype.float32) -> Tensor:
    """A tensor of that shape."""
    return Tensor(dtype, integers(dims))


def full(shape: Shape, fill_value: ArrayLike, dtype: Dtype | None = None) -> Tensor:
    """The value, broadcast to the shape. The dtype is by default the value's."""
    made = zeros(shape, _core.result_type((fill_value,)) if dtype is None else dtype)
    _core.assign(made, fill_value)
    return made


def ones(shape: Shape, dtype: Dtype = Dtype.float32) -> Tensor:
    """A tensor of that shape."""
    return full(shape, 1, dtype)


def zeros_like(x: ArrayLike, dtype: Dtype | None = None) -> Tensor:
    """In the shape of x, and by default its dtype."""
    like = asarray(x)
    return zeros(like.shape, like.dtype if dtype is None else dtype)


def full_like(x: ArrayLike, fill_value: ArrayLike, dtype: Dtype | None = None) -> Tensor:
    """In the shape of x, and by default its dtype."""
    like = asarray(x)
    return full(like.shape, fill_value, like.dtype if dtype is None else dtype)


def ones_like(x: ArrayLike, dtype: Dtype | None = None) -> Tensor:
    """In the shape of x, and by default its dtype."""
    return full_like(x, 1, dtype)


def _make(name: str, dtype: Dtype, count: float, whole: tuple[int, ...] = (), real: tuple[float, ...] = ()) -> Tensor:
    """`count` is about how many elements it makes."""
    settings = [operator.index(number) for number in whole]
    return in_dtype(compute(name, (Tensor(dtype, [0]),), settings, [float(number) for number in real], count), dtype)


def _need_floats(name: str, dtype: Dtype) -> None:
    if dtype in INTEGRAL:
        raise TypeError(f"{name}: the dtype must be a float, but it is {dtype.name}")


def arange(start: float, stop: float | None = None, step: float = 1, dtype: Dtype | None = None) -> Tensor:
    """start, start + step, ... short of stop; one number is the stop. Integers give int32, and floats float32."""
    if stop is None:
        start, stop = 0, start
    count = (stop - start) / step if step else 0
    if _core.result_type((start, stop, step)) in INTEGRAL:
        whole = int(start), int(stop), int(step)
        return _make("arange integers", Dtype.int32 if dtype is None else dtype, float(count), whole)
    dtype = Dtype.float32 if dtype is None else dtype
    _need_floats("arange of floats", dtype)
    return _make("arange", dtype, float(count), real=(start, stop, step))


def linspace(start: float, stop: float, num: int = 50, endpoint: bool = True, dtype: Dtype = Dtype.float32) -> Tensor:
    """Evenly spaced values. The last is stop, or without `endpoint` one step short of it."""
    _need_floats("linspace", dtype)
    return _make("linspace", dtype, operator.index(num), (num, bool(endpoint)), (start, stop))


def eye(N: int, M: int | None = None, k: int = 0, dtype: Dtype = Dtype.float32) -> Tensor:
    """N rows and M columns, with ones on the diagonal that is k columns to the right of the main one."""
    shape = integers((N, N if M is None else M))
    return _make("eye", dtype, prod(shape), (*shape, k))


def _random(name: str, shape: Shape, seed: int | None, dtype: Dtype, *bounds: int) -> Tensor:
    extents = integers(shape)
    if any(extent < 0 for extent in extents) or prod(extents) >= 2**63:
        raise ShapeError(f"{name}: the shape {extents} has a negative extent, or is too large")
    if seed is not None and not 0 <= operator.index(seed) < 2**64:
        raise ValueError(f"{name}: the seed is {seed}, but it must be from 0 to 2**64 - 1")
    bits = os.urandom(8) if seed is None else operator.index(seed).to_bytes(8)
    count = prod(extents)
    return reshaped(_make(name, dtype, count, (int.from_bytes(bits, signed=True), count, *bounds)), extents)


def rand(shape: Shape = (), *, seed: int | None = None, dtype: Dtype = Dtype.float32) -> Tensor:
    """Uniform from 0 up to but not including 1. A seed gives the same values on any number of threads."""
    _need_floats("rand", dtype)
    return _random("rand", shape, seed, dtype)


def randn(shape: Shape = (), *, seed: int | None = None, dtype: Dtype = Dtype.float32) -> Tensor:
    """Normal, with mean 0 and variance 1."""
    _need_floats("randn", dtype)
    return _random("randn", shape, seed, dtype)


def randint(low: int, high: int, shape: Shape = (), *, seed: int | None = None, dtype: Dtype = Dtype.int32) -> Tensor:
    """Uniform integers from low up to but not including high."""
    least, end = {Dtype.bool: (0, 2), Dtype.int8: (-128, 128)}.get(dtype, (-(2**31), 2**31))
    if not least <= operator.index(low) < operator.index(high) <= end:
        raise ValueError(f"randint: the range from {low} to {high} must not be empty, nor leave {least} to {end}")
    return _random("randint", shape, seed, dtype, low, high)


def load(file: _Path) -> Tensor:
    """Reads a .npy file. Other floats become float32, and other integers int32."""
    return _core.load_npy(file)


def save(file: _Path, arr: ArrayLike) -> None:
    """Writes a .npy file, and adds that ending to a name without it, as NumPy does."""
    path = os.fsdecode(file)
    _core.save_npy(path if path.endswith(".npy") else f"{path}.npy", asarray(arr))
