"""NumPy's side of each operation in numpy_operations.cpp, or PyTorch's where the name says so."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Operations = dict[str, Callable[[Array], Any]]  # each fills the array that it is given, or returns another

SIDE = 1000
SQUARE = SIDE, SIDE

rng = np.random.default_rng(1)
x = rng.standard_normal(SQUARE, np.float32)
y = rng.standard_normal(SQUARE, np.float32)
positive = np.exp(rng.standard_normal(SQUARE, np.float32))
i = rng.integers(-(2**30), 2**30, SQUARE, np.int32)
j = rng.integers(1, 10, SQUARE, np.int32)
indices = rng.integers(0, SIDE, SQUARE, np.int32)
p = rng.random(SQUARE) < 0.5
q = rng.random(SQUARE) < 0.5
INPUTS = x, y, positive, i, j, indices, p, q
near_one = 1 + x / 100
none = np.zeros_like(p)
every = np.ones_like(p)
narrow = x.reshape(-1, 4)
cube = x.reshape(100, 100, 100)
blocks = x.reshape(-1, 4, 4)
windows = np.lib.stride_tricks.sliding_window_view(x, 4, 1)

RANDOM = {"rand", "randn", "randint"}  # the libraries have different generators


def erf(out: Array) -> None:
    torch = importlib.import_module("torch")  # which takes seconds, and may not be there
    torch.erf(torch.from_numpy(x), out=torch.from_numpy(out))


def logsumexp(axis: int, out: Array | None = None) -> Any:  # noqa: ANN401
    greatest = x.max(axis, keepdims=True)
    shifted = x - greatest
    return np.add(np.log(np.exp(shifted, out=shifted).sum(axis)), greatest.ravel(), out=out)


def softmax(axis: int, out: Array) -> None:
    np.exp(np.subtract(x, x.max(axis, keepdims=True), out=out), out=out)
    out *= 1 / out.sum(axis, keepdims=True)


def log_softmax(axis: int, out: Array) -> None:
    np.subtract(x, np.expand_dims(logsumexp(axis), axis), out=out)


def top_k(values: Array, k: int) -> Array:
    return np.sort(np.partition(values, -k)[..., -k:])[..., ::-1]


def filters(*sizes: int) -> Array:
    return y.ravel()[: np.prod(sizes)].reshape(sizes)


def conv1d(signal: Array, weights: Array, out: Array) -> None:
    taps = np.ascontiguousarray(weights.transpose(2, 0, 1))
    np.matmul(taps[0], signal[:, : out.shape[1]], out=out)
    for k in range(1, len(taps)):
        out += taps[k] @ signal[:, k : k + out.shape[1]]


def added_at(out: Array, start: Array, where: Array | tuple[Array, Array], values: Array) -> None:
    np.copyto(out, start)
    np.add.at(out, where, values)


VALUES: Operations = {
    "less": lambda out: np.less(x, y, out=out),
    "greater than a number": lambda out: np.greater(x, 0, out=out),
    "equal": lambda out: np.equal(x, y, out=out),
    "equal of i32": lambda out: np.equal(i, j, out=out),
    "less of i32 and a number": lambda out: np.less(i, 5, out=out),
    "and": lambda out: np.logical_and(p, q, out=out),
    "or": lambda out: np.logical_or(p, q, out=out),
    "xor": lambda out: np.logical_xor(p, q, out=out),
    "not": lambda out: np.logical_not(p, out=out),
    "and of i32": lambda out: np.bitwise_and(i, j, out=out),
    "where": lambda _: np.where(p, x, y),
    "where of a comparison": lambda _: np.where(x > 0, x, 0),
    "isnan": lambda out: np.isnan(x, out=out),
    "isinf": lambda out: np.isinf(x, out=out),
    "isfinite": lambda out: np.isfinite(x, out=out),
    "isclose": lambda _: np.isclose(x, y),
    "allclose": lambda _: [np.allclose(x, x)],
    "sign": lambda out: np.sign(x, out=out),
    "clamp": lambda out: np.clip(x, -1, 1, out=out),
    "add of i32": lambda out: np.add(i, j, out=out),
    "multiply of i32": lambda out: np.multiply(i, j, out=out),
    "maximum of i32": lambda out: np.maximum(i, j, out=out),
    "floor_divide of i32": lambda out: np.floor_divide(i, j, out=out),
    "floor_divide of i32 by a number": lambda out: np.floor_divide(i, 7, out=out),
    "remainder of i32": lambda out: np.remainder(i, j, out=out),
    "remainder of i32 by a number": lambda out: np.remainder(i, 7, out=out),
    "floor_divide": lambda out: np.floor_divide(x, positive, out=out),
    "remainder": lambda out: np.remainder(x, positive, out=out),
    "cast to bool": lambda out: np.copyto(out, x, "unsafe"),
    "cast of bool to f32": lambda out: np.copyto(out, p),
    "cast of i32 to f32": lambda out: np.copyto(out, i),
}

FUNCTIONS: Operations = {
    "pow": lambda out: np.power(positive, y, out=out),
    "pow of a number": lambda out: np.power(10000, y, out=out),
    "pow to 1.7": lambda out: np.power(positive, 1.7, out=out),
    "pow to 2": lambda out: np.power(x, 2, out=out),
    "pow to 3": lambda out: np.power(x, 3, out=out),
    "pow to 0.5": lambda out: np.power(positive, 0.5, out=out),
    "pow of i32": lambda out: np.power(i, j, out=out),
    "pow of i32 to 2": lambda out: np.power(i, 2, out=out),
    "rsqrt": lambda out: np.divide(1, np.sqrt(positive, out=out), out=out),
    "sin": lambda out: np.sin(x, out=out),
    "cos": lambda out: np.cos(x, out=out),
    "erf (PyTorch)": erf,
    "log1p": lambda out: np.log1p(positive, out=out),
    "expm1": lambda out: np.expm1(x, out=out),
    "softplus": lambda out: np.log1p(np.exp(x, out=out), out=out),
    "floor": lambda out: np.floor(x, out=out),
    "ceil": lambda out: np.ceil(x, out=out),
    "round": lambda out: np.rint(x, out=out),
}

AXES: Operations = {
    "sum": lambda out: np.sum(x, out=out),
    "sum of rows": lambda out: np.sum(x, 1, out=out),
    "sum of columns": lambda out: np.sum(x, 0, out=out),
    "sum of short rows": lambda out: np.sum(narrow, 1, out=out),
    "sum of long columns": lambda out: np.sum(narrow, 0, out=out),
    "sum of the middle axis": lambda out: np.sum(cube, 1, out=out),
    "sum of two axes": lambda out: np.sum(cube, (0, 2), out=out),
    "sum of i32": lambda out: np.sum(i, dtype=np.int32, out=out),
    "sum of bool": lambda _: np.count_nonzero(p),
    "mean of rows": lambda out: np.mean(x, 1, out=out),
    "mean of columns": lambda out: np.mean(x, 0, out=out),
    "max": lambda out: np.max(x, out=out),
    "max of rows": lambda out: np.max(x, 1, out=out),
    "max of columns": lambda out: np.max(x, 0, out=out),
    "min of rows": lambda out: np.min(x, 1, out=out),
    "max of i32": lambda out: np.max(i, out=out),
    "prod of rows": lambda out: np.prod(near_one, 1, out=out),
    "prod of columns": lambda out: np.prod(near_one, 0, out=out),
    "var": lambda out: np.var(x, out=out),
    "var of rows": lambda out: np.var(x, 1, out=out),
    "var of columns": lambda out: np.var(x, 0, out=out),
    "stddev of rows": lambda out: np.std(x, 1, out=out),
    "argmax": lambda _: np.argmax(x),
    "argmax of rows": lambda _: np.argmax(x, 1),
    "argmax of columns": lambda _: np.argmax(x, 0),
    "argmin of rows": lambda _: np.argmin(x, 1),
    "argmax of short rows": lambda _: np.argmax(narrow, 1),
    "argmax of i32": lambda _: np.argmax(i),
    "any": lambda out: np.any(none, out=out),
    "any of rows": lambda out: np.any(none, 1, out=out),
    "any of columns": lambda out: np.any(none, 0, out=out),
    "all": lambda out: np.all(every, out=out),
    "any that is found at once": lambda out: np.any(p, out=out),
    "cumsum": lambda out: np.cumsum(positive, out=out),
    "cumsum of rows": lambda out: np.cumsum(positive, 1, out=out),
    "cumsum of columns": lambda out: np.cumsum(positive, 0, out=out),
    "cumsum of i32": lambda out: np.cumsum(i, 1, np.int32, out=out),
    "logsumexp of rows": lambda out: logsumexp(1, out),
    "logsumexp of columns": lambda out: logsumexp(0, out),
    "softmax of rows": lambda out: softmax(1, out),
    "softmax of columns": lambda out: softmax(0, out),
    "log_softmax of rows": lambda out: log_softmax(1, out),
    "log_softmax of columns": lambda out: log_softmax(0, out),
    "sort": lambda _: np.sort(x, None),
    "sort of rows": lambda _: np.sort(x),
    "sort of columns": lambda _: np.sort(x, 0),
    "argsort of rows": lambda _: np.argsort(x, kind="stable"),
    "top_k": lambda _: top_k(x.ravel(), 50),
    "top_k of rows": lambda _: top_k(x, 8),
}

SHAPES: Operations = {
    "transpose": lambda out: np.copyto(out, x.T),
    "transpose of bool": lambda out: np.copyto(out, p.T),
    "transpose of short rows": lambda out: np.copyto(out, narrow.T),
    "transpose of a sum": lambda out: np.add(x.T, y.T, out=out),
    "sum with a transpose": lambda out: np.add(x.T, y, out=out),
    "permute": lambda out: np.copyto(out, cube.transpose(2, 0, 1)),
    "permute to reversed axes": lambda out: np.copyto(out, cube.T),
    "reshape of a sum": lambda out: np.add(x.reshape(500, -1), y.reshape(500, -1), out=out),
    "slice of a product": lambda out: np.multiply(x[:, 1:], y[:, 1:], out=out),
    "slice in steps": lambda out: np.copyto(out, x[:, ::2]),
    "broadcast_to of a row": lambda out: np.copyto(out, x[0]),
    "broadcast_to of a column": lambda out: np.copyto(out, x[:, :1]),
    "flip": lambda out: np.copyto(out, np.flip(x)),
    "flip of bool": lambda out: np.copyto(out, np.flip(p)),
    "flip of rows": lambda out: np.copyto(out, np.flip(x, 0)),
    "flip of short rows": lambda out: np.copyto(out, np.flip(narrow, 0)),
    "concat": lambda out: np.concatenate([x, y], 0, out=out),
    "concat of columns": lambda out: np.concatenate([i, j], 1, out=out),
    "stack": lambda out: np.stack([x, y], out=out),
    "stack of columns": lambda out: np.stack([x, y], -1, out=out),
    "pad": lambda _: np.pad(x, 3),
    "pad by reflection": lambda _: np.pad(x, 3, "reflect"),
    "pad of short rows": lambda _: np.pad(narrow, [(0, 0), (1, 1)]),
    "tril": lambda _: np.tril(x),
    "triu": lambda _: np.triu(x, 1),
    # With `out`, a take that checks its indices goes through a buffer, and is slower.
    "take": lambda _: np.take(x, indices),
    "take of rows": lambda _: np.take(x, indices[0], 0),
    "take of short rows": lambda _: np.take(narrow, indices.ravel()[:250_000], 0),
    "take of columns": lambda _: np.take(x, indices[0], 1),
    "take_along_axis of rows": lambda _: np.take_along_axis(x, indices, 1),
    "take_along_axis of columns": lambda _: np.take_along_axis(x, indices, 0),
    "scatter_add": lambda out: added_at(out, x[0], indices.ravel(), y.ravel()),
    "scatter_add of columns": lambda out: added_at(out, x, (indices, np.arange(SIDE)), y),
    "index_add": lambda out: added_at(out, x, indices[0], y),
}

PRODUCTS: Operations = {
    "matmul of a matrix and a vector": lambda out: np.matmul(x, y[0], out=out),
    "matmul of a vector and a matrix": lambda out: np.matmul(y[0], x, out=out),
    "matmul of batches": lambda out: np.matmul(cube, cube, out=out),
    "matmul of batches of 4x4": lambda out: np.matmul(blocks, blocks, out=out),
    "matmul of i32": lambda out: np.matmul(i, j[0], out=out),
    "dot": lambda _: np.dot(x.ravel(), y.ravel()),
    "outer": lambda out: np.outer(x[0], y[0], out=out),
    "conv1d of one channel": lambda _: np.correlate(x.ravel(), filters(9))[None],
    "conv1d of each channel": lambda out: np.einsum("cik,ck->ci", windows, filters(SIDE, 4), out=out),
    "conv1d across channels": lambda out: conv1d(x.reshape(50, -1), filters(50, 50, 3), out),
}

CREATION: Operations = {
    "zeros": lambda out: out.fill(0),
    "ones": lambda out: out.fill(1),
    "full of i32": lambda out: out.fill(7),
    "arange": lambda _: np.arange(SIDE * SIDE, dtype=np.int32),
    "arange of f32": lambda _: np.arange(SIDE * SIDE, dtype=np.float32),
    "linspace": lambda _: np.linspace(0, 1, SIDE * SIDE, dtype=np.float32),
    "eye": lambda _: np.eye(SIDE, dtype=np.float32),
    "rand": lambda out: rng.random(dtype=np.float32, out=out),
    "randn": lambda out: rng.standard_normal(dtype=np.float32, out=out),
    "randint": lambda _: rng.integers(0, 1000, SQUARE, np.int32),
}

OPERATIONS = VALUES | FUNCTIONS | AXES | SHAPES | PRODUCTS | CREATION
