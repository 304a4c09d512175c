"""Random operands for the everyday operations, each with its exact values for NumPy, and the check of a result."""

from typing import NamedTuple

import numpy as np
import pytest
import torch
import weft
from operands import LAYOUTS, SHAREABLE, OnlyDLPack

FLOATS = ["float32"] * 5 + ["float16", "bfloat16", "float64"]
INTEGERS = ["int32"] * 4 + ["int8", "bool", "int64", "uint8"]
ANY = FLOATS + INTEGERS
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0]
EDGES = [0, 1, -1, 2**24 + 1, 2**24, 2**31 - 1, -(2**31), 2**31 - 2]
EPSILON = {"float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}

quiet_numpy = pytest.mark.filterwarnings("ignore::RuntimeWarning")


class Sample(NamedTuple):
    operand: object
    values: np.ndarray  # float64, or int64 for integers and booleans
    dtype: str  # that in which a Tensor holds it

    def __repr__(self):
        return f"{self.dtype} {type(self.operand).__name__} {list(self.values.shape)} {self.values.ravel()[:8]}"


class Samples:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def between(self, least, most):
        return int(self.rng.integers(least, most + 1))

    def shape(self, least=0, most=6):
        """Mostly short axes, with now and then an empty one, or one of several vectors."""
        rank = self.between(least, most if self.rng.random() < 0.3 else max(least, min(most, 3)))
        shape = [self.pick([1, 2, 3, 4, 5] if rank < 4 else [1, 2, 2, 3]) for _ in range(rank)]
        if shape and self.rng.random() < 0.6:
            shape[self.rng.integers(rank)] = self.pick([0, 0, 7, 15, 16, 17, 33, 64, 70, 131])
        return shape

    def stretchable(self, shape):
        """A shape that broadcasts to this one."""
        return [self.pick([1, n, n, n]) for n in shape[self.pick([0, self.between(0, len(shape))]) :]]

    def axis(self, rank):
        return self.between(-rank, rank - 1)

    def axes(self, rank):
        """None, one axis, or a tuple of any number in any order."""
        some = tuple(int(axis) - self.pick([0, rank]) for axis in self.rng.permutation(rank)[: self.between(0, rank)])
        return self.pick([None, some, some, self.axis(rank) if rank else ()])

    def of(self, shape, dtypes=ANY, special=True, large=True):
        """Floats have ties and special values, and integers reach beyond what a float holds."""
        dtype = self.pick(dtypes)
        if "float" in dtype:
            values = self.rng.standard_normal(shape) * 3
            values = np.round(values * 2) / 2 if self.rng.random() < 0.4 else values
            odd = SPECIAL if special else []
        else:
            most = {"bool": 1, "int8": 127, "uint8": 255}.get(dtype, 2**31 - 1)
            most = self.pick([min(most, 4), most]) if large else min(most, 4)
            values = self.rng.integers(0 if dtype in ("bool", "uint8") else -most, most + 1, shape)
            odd = EDGES if large and dtype in ("int32", "int64") else []
        if odd and self.rng.random() < 0.4:
            values = np.where(self.rng.random(shape) < self.pick([0.02, 0.3]), self.rng.choice(odd, shape), values)
        return self.holding(np.asarray(values), dtype)

    def indices(self, shape, extent):
        return self.holding(self.rng.integers(-extent, max(extent, 1), shape), self.pick(["int32", "int64", "int16"]))

    def holding(self, values, dtype):
        """The values in that dtype, in any layout and container."""
        values = np.asarray(values)
        if dtype == "bfloat16":
            x = torch.tensor(values).to(torch.bfloat16)
            x = self.pick([x, torch.stack([x, x], -1)[..., 1]])
            return Sample(self.pick([lambda t: t, weft.from_dlpack])(x), x.double().numpy(), dtype)
        x = (values.astype(np.float32) if dtype == "float64" else values).astype(dtype)
        containers = [
            self.pick(LAYOUTS),
            lambda a: weft.asarray(self.pick(LAYOUTS)(a)),
            lambda a: weft.asarray(self.pick(SHAREABLE)(a)),
            lambda a: self.pick([torch.from_numpy, OnlyDLPack])(self.pick(SHAREABLE)(a)),
        ]
        if x.ndim > 0 and x.size > 0 and self.rng.random() < 0.1:
            x, containers = np.broadcast_to(x[..., :1], x.shape), [lambda a: a]
        elif x.ndim > 0 and x.size > 0 and dtype in ("float64", "int64", "bool"):
            containers.append(np.ndarray.tolist)
        held = dtype if dtype in weft.Dtype.__members__ else "float32" if dtype == "float64" else "int32"
        return Sample(self.pick(containers)(x), x.astype(np.float64 if "float" in dtype else np.int64), held)


def cases(count=40):
    """The same sources of samples in every run."""
    return map(Samples, range(count))


def common(*samples):
    """The dtype that holds them all."""
    dtypes = {sample.dtype for sample in samples}
    if floats := dtypes & set(EPSILON):
        return floats.pop() if len(floats) == 1 else "float32"
    return max(dtypes, key=["bool", "int8", "int32"].index)


def arithmetic(*samples):
    return common(*samples) if common(*samples) in EPSILON else "int32"


def floating(*samples):
    return common(*samples) if common(*samples) in EPSILON else "float32"


def as_floats(sample):
    """What a computation in floats reads."""
    return sample.values.astype(np.float32).astype(np.float64)


def read_together(*samples):
    return [as_floats(sample) if common(*samples) in EPSILON else sample.values for sample in samples]


def values_of(tensor):
    return (tensor.to(weft.float32) if tensor.dtype == weft.bfloat16 else tensor).numpy()


def agree(result, expected, dtype, *about, ulps=0, scale=0.0):
    """Integers must be equal modulo 2^32. Floats may be `ulps` of float32 from their own size plus `scale`."""
    expected = np.asarray(expected)
    assert (result.dtype.name, result.shape) == (dtype, list(expected.shape)), about
    got = values_of(result)
    if dtype not in EPSILON:
        wrapped = expected.astype(np.int64).astype(np.int32)
        differ = got != wrapped
        assert not differ.any(), f"{about}: got {got[differ][:5]}, but expected {wrapped[differ][:5]}"
        return
    rounded = torch.tensor(expected.astype(np.float32)).to(getattr(torch, dtype)).double().numpy()
    narrowing = EPSILON[dtype] if dtype != "float32" and ulps else 0
    least = 2.0**-24 if dtype == "float16" else 1e-37
    allowed = (ulps * EPSILON["float32"] + narrowing) * abs(rounded) + ulps * (EPSILON["float32"] * scale + least)
    close = (got == rounded) | (np.isnan(got) & np.isnan(rounded))
    close |= np.isfinite(rounded) & (abs(got - rounded) <= allowed)
    assert close.all(), f"{about}: got {got[~close][:5]}, but expected {rounded[~close][:5]}"
