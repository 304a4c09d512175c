"""Matrix products and convolution."""

import operator
from math import prod

from weft._core import ShapeError, Tensor, asarray, compute
from weft._operations.forms import ArrayLike, broadcast_shape, fold, reshaped
from weft._operations.shapes import reshape, swapaxes
from weft._operations.values import multiply


def matmul(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """[..., m, k] @ [..., k, n], whose leading axes broadcast. Either may be a vector. Integers give exact int32."""
    a, b = asarray(x1), asarray(x2)
    left, right = a.shape, b.shape
    batches = broadcast_shape(left[:-2], right[:-2])
    if not left or not right or batches is None or left[-1] != right[-2:][0]:
        raise ShapeError(
            f"matmul: the inputs are {left} and {right}, "
            "but they must be [..., m, k] and [..., k, n], with leading axes that broadcast"
        )
    shape = batches + left[-2:-1] + right[-2:][1:]
    kernel = {1: "matmul vector", 2: "matmul matrix"}.get(len(right), "matmul batch")
    return reshaped(compute(kernel, (a, b), (), (), prod(shape) * max(left[-1], 1)), shape)


def dot(a: ArrayLike, b: ArrayLike) -> Tensor:
    """Sums products over the last axis of a and the last but one of b, or its only one. A number multiplies."""
    left, right = asarray(a), asarray(b)
    if left.ndim == 0 or right.ndim == 0:
        return multiply(a, b)
    if left.shape[-1] != right.shape[-2:][0]:
        raise ShapeError(
            f"dot: the inputs are {left.shape} and {right.shape}, but they must be [..., k] and [..., k, n]"
        )
    if right.ndim <= 2:
        return matmul(left, right)
    *batches, k, n = right.shape
    matrix = reshaped(swapaxes(fold(right, [len(batches)]), 0, 1), [k, prod(batches) * n])
    return reshaped(matmul(left, matrix), [*left.shape[:-1], *batches, n])


def outer(a: ArrayLike, b: ArrayLike) -> Tensor:
    """result[i, j] = a[i] * b[j], of the flattened inputs."""
    left, right = reshape(a, -1), reshape(b, -1)
    return compute("outer", (left, right), (), (), left.size * right.size)


def conv1d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: int = 1,
    padding: int = 0,
    dilation: int = 1,
    groups: int = 1,
) -> Tensor:
    """PyTorch's, of [batch, channels, length] or [channels, length] with [outputs, channels / groups, taps]."""
    x, filters = asarray(input), asarray(weight)
    if x.ndim not in (2, 3) or filters.ndim != 3:
        raise ShapeError(
            f"conv1d: the input is {x.shape} and the weight {filters.shape}, but they must be "
            "[batch, channels, length] or [channels, length], and [outputs, channels / groups, taps]"
        )
    biases = () if bias is None else (asarray(bias),)
    if biases and biases[0].shape != filters.shape[:1]:
        raise ShapeError(f"conv1d: the bias is {biases[0].shape}, but it must be {filters.shape[:1]}")
    settings = [operator.index(setting) for setting in (stride, padding, dilation, groups)]
    cost = prod(x.shape[:-2]) * (x.shape[-1] + 2 * settings[1]) * filters.size
    result = compute("conv1d", (x, filters, *biases), settings, (), cost)
    return reshaped(result, result.shape[-x.ndim :])
