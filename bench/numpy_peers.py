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
RANDOM = {"rand", "randn", "randint"}  # the libraries have different generators


def erf(out: Array) -> None:
    torch = importlib.import_module("torch")  # which takes seconds, and may not be there
    torch.erf(torch.from_numpy(x), out=torch.from_numpy(out))


FUNCTIONS: Operations = {
    "pow": lambda out: np.power(positive, y, out=out),
    "pow of a number": lambda out: np.power(10000, y, out=out),
    "pow to 1.7": lambda out: np.power(positive, 1.7, out=out),
    "pow to 2": lambda out: np.power(x, 2, out=out),
    "pow to 3": lambda out: np.power(x, 3, out=out),
    "pow to 0.5": lambda out: np.power(positive, 0.5, out=out),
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

OPERATIONS = FUNCTIONS
