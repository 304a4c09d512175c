"""The operators and methods of a Tensor that stand for the functions beside this file."""

# ruff: noqa: ANN401

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

from weft import _core
from weft._core import Dtype, ShapeError, Tensor
from weft._operations import axes, indexing, logic, products, shapes, values
from weft._operations.forms import ArrayLike, Shape, copy_of

_Binary = Callable[[Any, ArrayLike], Tensor]
_OPERANDS = (Tensor, int, float, list, tuple, range, memoryview)
_KINDS = {Dtype.bool: 0, Dtype.int8: 1, Dtype.int32: 1, Dtype.float16: 2, Dtype.bfloat16: 2, Dtype.float32: 2}


def _is_operand(x: object) -> bool:
    if isinstance(x, _OPERANDS):
        return True
    return hasattr(x, "__dlpack__") or hasattr(x, "__array_interface__")


def _operator(function: _Binary) -> _Binary:
    def method(self: Tensor, other: ArrayLike) -> Tensor:
        return function(self, other) if _is_operand(other) else NotImplemented

    return method


def _reflected(function: _Binary) -> _Binary:
    return _operator(lambda self, other: function(other, self))


def _in_place(function: _Binary) -> _Binary:
    def update(self: Tensor, other: ArrayLike) -> Tensor:
        result = function(self, other)
        if result.shape != self.shape:
            raise ShapeError(f"{function.__name__}: the result is {result.shape}, but the tensor is {self.shape}")
        if _KINDS[result.dtype] > _KINDS[self.dtype]:
            raise TypeError(f"{function.__name__}: the result is {result.dtype.name}, but the tensor {self.dtype.name}")
        _core.assign(self, result)
        return self

    return _operator(update)


def _three_ways(function: _Binary) -> tuple[_Binary, _Binary, _Binary]:
    return _operator(function), _reflected(function), _in_place(function)


def _nest(flat: Iterator[Any], shape: list[int]) -> Any:
    return [_nest(flat, shape[1:]) for _ in range(shape[0])] if shape else next(flat)


class Methods:
    """Tensor is given these members, and to a type checker this is its base class.

    A tensor keeps the hash of its identity, as PyTorch's does, although == compares elements.
    """

    __add__, __radd__, __iadd__ = _three_ways(values.add)
    __sub__, __rsub__, __isub__ = _three_ways(values.subtract)
    __mul__, __rmul__, __imul__ = _three_ways(values.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _three_ways(values.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _three_ways(values.floor_divide)
    __mod__, __rmod__, __imod__ = _three_ways(values.remainder)
    __pow__, __rpow__, __ipow__ = _three_ways(values.pow)
    __and__, __rand__, __iand__ = _three_ways(logic.bitwise_and)
    __or__, __ror__, __ior__ = _three_ways(logic.bitwise_or)
    __xor__, __rxor__, __ixor__ = _three_ways(logic.bitwise_xor)
    __matmul__, __rmatmul__, __imatmul__ = _three_ways(products.matmul)
    __eq__ = _operator(logic.equal)  # type: ignore[assignment]
    __ne__ = _operator(logic.not_equal)  # type: ignore[assignment]
    __lt__ = _operator(logic.less)
    __le__ = _operator(logic.less_equal)
    __gt__ = _operator(logic.greater)
    __ge__ = _operator(logic.greater_equal)
    __neg__ = values.negative
    __pos__ = copy_of
    __abs__ = values.abs
    __invert__ = logic.invert
    __getitem__ = indexing.get_item
    __setitem__ = indexing.set_item

    sum = axes.sum
    prod = axes.prod
    mean = axes.mean
    var = axes.var
    std = axes.std
    max = axes.max
    min = axes.min
    any = axes.any
    all = axes.all
    argmax = axes.argmax
    argmin = axes.argmin
    cumsum = axes.cumsum
    argsort = axes.argsort
    clip = values.clamp
    round = values.round
    dot = products.dot
    take = indexing.take
    squeeze = shapes.squeeze
    swapaxes = shapes.swapaxes
    copy = copy_of

    @property
    def T(self: Any) -> Tensor:
        """A view with the axes in reverse order."""
        return shapes.transpose(self)

    @property
    def mT(self: Any) -> Tensor:
        """A view with the last two axes swapped."""
        return shapes.swapaxes(self, -2, -1)

    def reshape(self: Any, shape: Shape, /, *more: int) -> Tensor:
        """Takes the extents as one sequence, or one by one."""
        return shapes.reshape(self, _joined(shape, more))

    def transpose(self: Any, order: Shape | None = None, /, *more: int) -> Tensor:
        """Takes the order of all the axes as one sequence, or one by one. The default reverses them."""
        return shapes.transpose(self, None if order is None else _joined(order, more))

    def flatten(self: Any) -> Tensor:
        """A copy with one axis."""
        return shapes.reshape(copy_of(self), -1)

    def item(self: Any) -> Any:
        """The one element, as a bool, an int or a float."""
        if self.size != 1:
            raise ValueError(f"a tensor of {self.size} elements is not one value; reduce it first, as any() does")
        return self.to_list()[0]

    def tolist(self: Any) -> Any:
        """Nested lists, or with no axes one number."""
        return _nest(iter(self.to_list()), self.shape) if self.size or self.ndim else []

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self: Any) -> int:
        if self.ndim > 0 or _KINDS[self.dtype] != _KINDS[Dtype.int32]:
            raise TypeError(f"an index is one integer, but the tensor is {self.dtype.name} of {self.shape}")
        return int(self.item())

    def __format__(self: Any, format_spec: str) -> str:
        return format(self.item() if format_spec and self.ndim == 0 else str(self), format_spec)

    def __len__(self: Any) -> int:
        if self.ndim == 0:
            raise TypeError("a tensor with no axes has no length, and cannot be iterated")
        return int(self.shape[0])

    def __iter__(self: Any) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __contains__(self: Any, value: ArrayLike) -> bool:
        return _is_operand(value) and bool(axes.any(self == value))

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        """Has NumPy's functions see arrays. Otherwise numpy.sum would call the method `sum`, with its own keywords."""
        plain = sys.modules["numpy"].empty(0)
        keywords = {name: _as_numpy(value) for name, value in keywords.items()}
        return plain.__array_function__(function, (type(plain),), _as_numpy(arguments), keywords)


def _joined(first: Shape, more: tuple[int, ...]) -> Shape:
    return [operator.index(first), *more] if more else first  # type: ignore[arg-type]


def _as_numpy(x: Any) -> Any:
    if type(x) in (list, tuple):
        return type(x)(map(_as_numpy, x))
    return x.numpy() if isinstance(x, Tensor) else x


def add_to_tensor() -> None:
    for name, member in vars(Methods).items():
        if callable(member) or isinstance(member, property):
            setattr(Tensor, name, member)
