"""New tensors and .npy files, against NumPy."""

import numpy as np
import pytest
import weft
from samples import agree, cases, quiet_numpy
from weft import ops

pytestmark = quiet_numpy


def test_filled_tensors():
    for make in cases():
        shape, dtype = make.shape(), make.pick(list(weft.Dtype))
        x, value = make.of(shape), make.of(make.stretchable(shape))
        agree(weft.zeros(shape, dtype), np.zeros(shape), dtype.name)
        agree(weft.ones(shape, dtype), np.ones(shape), dtype.name)
        agree(weft.full(shape, value.operand), np.full(shape, value.values), value.dtype, value)
        agree(weft.zeros_like(x.operand), np.zeros(shape), x.dtype, x)
        agree(weft.ones_like(x.operand), np.ones(shape), x.dtype, x)
        agree(weft.full_like(x.operand, 2.5, weft.float16), np.full(shape, 2.5), "float16", x)
    assert [weft.full(1, value).dtype.name for value in (True, 1, 1.0)] == ["bool", "int32", "float32"]


def test_arange():
    for make in cases(60):
        start, step = make.pick([0, -7, 2**24 + 1, 2**31 - 999]), make.pick([1, 3, -2])
        bounds = start, start + make.between(-70, 70), step
        agree(weft.arange(*bounds), np.arange(*bounds), "int32", bounds)
        agree(weft.arange(*bounds, dtype=weft.float32), np.arange(*bounds), "float32", bounds)
        bounds = make.between(-9, 9) / 10, make.between(-50, 50) / 10, make.pick([0.1, 0.25, -0.3, 1])
        agree(weft.arange(*bounds), np.arange(*bounds), "float32", bounds, ulps=1, scale=1e-6)
    agree(weft.arange(np.int64(3), dtype=weft.int8), [0, 1, 2], "int8")


def test_linspace_and_eye():
    for make in cases():
        how = *make.rng.normal(0, 5, 2), make.pick([0, 1, 2, 17, 50]), make.pick([True, False])
        agree(weft.linspace(*how), np.linspace(*how), "float32", how)
        how, dtype = (
            (make.between(0, 20), make.pick([None, 0, 3, 33]), make.between(-4, 4)),
            make.pick(list(weft.Dtype)),
        )
        agree(weft.eye(*how, dtype), np.eye(*how), dtype.name, how)


RANDOM = {"rand": weft.rand, "randn": weft.randn, "randint": lambda *given, **how: weft.randint(-3, 7, *given, **how)}


@pytest.mark.parametrize(
    ("name", "mean", "variance"), [("rand", 0.5, 1 / 12), ("randn", 0, 1), ("randint", 1.5, 99 / 12)]
)
def test_random_values_depend_on_the_seed_alone(name, mean, variance):
    draw = RANDOM[name]
    ops.set_threads(3)
    values = draw((200, 200), seed=2**64 - 1).numpy()
    ops.set_threads(1)
    assert draw(40_000, seed=2**64 - 1).tolist() == values.ravel().tolist()
    ops.set_threads(0)
    assert draw(50, seed=1).tolist() != draw(50, seed=2).tolist()
    assert draw(50).tolist() != draw(50).tolist()
    assert (draw(seed=0).shape, draw((2, 0), seed=0).shape) == ([], [2, 0])
    assert abs(values.mean() - mean) < 4 * (variance / values.size) ** 0.5
    assert values.var() == pytest.approx(variance, rel=0.03)


def test_random_values_stay_in_their_range():
    for dtype in (weft.float32, weft.float16, weft.bfloat16):
        x = weft.rand(10_000, seed=0, dtype=dtype)
        assert (x.dtype, bool(((x >= 0) & (x < 1)).all())) == (dtype, True)
    assert set(weft.randint(2**31 - 2, 2**31, 99, seed=0).tolist()) == {2**31 - 2, 2**31 - 1}
    assert set(weft.randint(0, 2, 99, seed=0, dtype=weft.bool).tolist()) == {False, True}


def test_npy_files_pass_to_and_from_numpy(tmp_path):
    for make in cases():
        dtype = make.pick(["float32", "float16", "float64", "int32", "int64", "int8", "uint8", "bool"])
        x = make.of(make.shape(), [dtype])
        weft.save(tmp_path / "ours", x.operand)
        read = np.load(tmp_path / "ours.npy")
        assert (read.dtype.name, read.shape) == (x.dtype, x.values.shape)
        np.testing.assert_array_equal(read, x.values)
        np.save(tmp_path / "theirs.npy", x.values.astype(dtype, order=make.pick("CF")))
        agree(weft.load(tmp_path / "theirs.npy"), x.values, x.dtype, x)


def test_files_that_cannot_be_read_or_written(tmp_path):
    path = tmp_path / "x.npy"
    with pytest.raises(weft.FileError):
        weft.load(path)
    with pytest.raises(weft.UnsupportedError, match="bf16"):
        weft.save(path, weft.ones(1, weft.bfloat16))
    for values, error in ([1j], weft.UnsupportedError), ([2**31], ValueError), (np.ones((1,) * 7), weft.ShapeError):
        np.save(path, values)
        with pytest.raises(error):
            weft.load(path)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: weft.ones(-1), weft.ShapeError, "negative"),
        (lambda: weft.full(2, 300, weft.int8), ValueError, "int8 cannot hold"),
        (lambda: weft.full(2, [1, 2, 3]), weft.ShapeError, "cannot assign"),
        (lambda: weft.arange(0, 5, 0), ValueError, "step"),
        (lambda: weft.arange(2**31, 2**31 + 1), ValueError, "arange"),
        (lambda: weft.arange(0.5, dtype=weft.int32), TypeError, "must be a float"),
        (lambda: weft.linspace(0, 1, -1), weft.ShapeError, "-1"),
        (lambda: weft.eye(-1), weft.ShapeError, "-1"),
        (lambda: weft.rand((-1, -1)), weft.ShapeError, "negative"),
        (lambda: weft.randn(2, seed=-1), ValueError, "the seed is -1"),
        (lambda: weft.randint(3, 3), ValueError, "must not be empty"),
    ],
)
def test_mistakes_raise(call, error, message):
    with pytest.raises(error, match=message):
        call()
