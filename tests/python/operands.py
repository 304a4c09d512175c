"""Random operands of every dtype, layout and kind of container, each with its values as a float64 PyTorch tensor."""

import numpy as np
import torch
import weft

EXTENTS = [1, 1, 2, 3, 5, 7, 8, 15, 16, 17, 33]
RESULT_DTYPES = {"float16": torch.float16, "bfloat16": torch.bfloat16}


def strided(x):
    wide = np.zeros([2 * n for n in x.shape], x.dtype)
    part = wide[(*[slice(1, None, 2)] * x.ndim, ...)]
    part[...] = x
    return part


def reversed_(x):
    back = (*[slice(None, None, -1)] * x.ndim, ...)
    return x[back].copy()[back]


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


def misaligned(x):
    return np.frombuffer(bytearray(b"\0" + x.tobytes()), x.dtype, offset=1).reshape(x.shape)


def record_field(x):
    """Its strides are no multiple of its elements' size."""
    records = np.zeros(x.shape, [("value", x.dtype), ("gap", "u1")])
    records["value"] = x
    return records["value"]


def column_major(x):
    return x.copy(order="F")


class OnlyDLPack:
    def __init__(self, x):
        self.__dlpack__ = x.__dlpack__


SHAREABLE = [np.copy, strided, column_major]
LAYOUTS = [*SHAREABLE, reversed_, read_only, misaligned, record_field]


class Operands:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def extent(self):
        return 0 if self.rng.random() < 0.04 else self.pick(EXTENTS)

    def shape(self, least=0, most=3):
        """Leading axes, which are short if they are many."""
        rank = self.rng.integers(least, most + 1)
        return [self.extent() if rank < 3 else self.pick([1, 2, 3]) for _ in range(rank)]

    def stretchable(self, shape):
        """A shape that broadcasts to this one."""
        return [self.pick([1, n, n]) for n in shape[self.rng.integers(len(shape) + 1) :]]

    def normal(self, *shape):
        return self.hold(self.rng.standard_normal(shape) * 2, ["int8", "int64"])

    def hold(self, values, integers=()):
        """The operand, with values rounded to a random dtype, and those values."""
        return self.dress(values, self.pick(["float32"] * 4 + ["float16", "bfloat16", "float64", *integers]))

    def ids(self, values):
        operand, exact = self.dress(values, self.pick(["int32", "int64", "int16", "uint8"]))
        return operand, exact.long()

    def dress(self, values, dtype):
        values = np.asarray(values, np.float32)
        if values.size > 0 and values.ndim > 0 and self.rng.random() < 0.1 and dtype != "bfloat16":
            repeated = np.broadcast_to(values[..., :1].astype(dtype), values.shape)
            return repeated, torch.tensor(repeated.astype(np.float64))
        if dtype == "bfloat16":
            x = torch.tensor(values).to(torch.bfloat16)
            x = torch.stack([x, x], -1)[..., 1] if self.pick([True, False]) else x
            return self.pick([lambda t: t, weft.from_dlpack, weft.Tensor])(x), x.double()
        x = values.astype(dtype)
        containers = [
            self.pick(LAYOUTS),
            self.pick(LAYOUTS),
            lambda a: torch.from_numpy(self.pick(SHAREABLE)(a)),
            lambda a: OnlyDLPack(self.pick([reversed_, read_only, strided])(a)),
            lambda a: weft.Tensor(self.pick(LAYOUTS)(a)),
        ]
        if dtype in ("float32", "float16", "int8", "int32"):
            containers.append(lambda a: weft.from_dlpack(self.pick([*SHAREABLE, read_only])(a)))
        if dtype in ("float64", "int64") and x.size > 0:
            containers.append(np.ndarray.tolist)
        return self.pick(containers)(x), torch.tensor(x.astype(np.float64))


def check(result, expected, like=None, scale=1.0):
    """Holds a result to float64, within f32's rounding of sums of about `scale`, and then that of its own dtype."""
    dtype = RESULT_DTYPES.get(weft.Tensor(like).dtype.name, torch.float32) if like is not None else torch.float32
    got = torch.from_dlpack(result)
    assert got.dtype == dtype
    assert result.shape == list(expected.shape)
    torch.testing.assert_close(got.double(), expected, rtol=max(torch.finfo(dtype).eps, 4e-6), atol=4e-6 * scale)
