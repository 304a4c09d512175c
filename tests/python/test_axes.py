"""Operations along axes, against NumPy, or PyTorch where NumPy lacks one."""

import numpy as np
import pytest
import torch
import weft
from samples import agree, arithmetic, as_floats, cases, floating, quiet_numpy
from weft import Tensor, ops

pytestmark = quiet_numpy


def reductions(count=80, **kinds):
    """A sample, and the keywords of a reduction of it."""
    for make in cases(count):
        x = make.of(make.shape(), **kinds)
        yield x, {"axis": make.axes(x.values.ndim), "keepdims": make.pick([False, True])}


def test_sum_and_mean():
    for x, how in reductions():
        sizes = abs(x.values.astype(np.float64))
        agree(weft.sum(x.operand, **how), x.values.sum(**how), arithmetic(x), x, how, ulps=4, scale=sizes.sum(**how))
        agree(weft.mean(x.operand, **how), x.values.mean(**how), floating(x), x, how, ulps=4, scale=sizes.mean(**how))


def test_prod():
    for make in cases(80):
        x = make.of(make.shape())
        if "float" in x.dtype:  # near 1, so that no order of the factors overflows
            x = make.holding(np.where(np.isfinite(x.values), np.sign(x.values) + x.values / 100, x.values), x.dtype)
        axis = make.axes(x.values.ndim)
        expected = x.values.prod(axis)
        agree(weft.prod(x.operand, axis), expected, arithmetic(x), x, axis, ulps=x.values.size // max(expected.size, 1))


@pytest.mark.parametrize("name", ["var", "std"])
@pytest.mark.parametrize("ddof", [0, 1, 3])
def test_spread(name, ddof):
    for x, how in reductions(40):
        values = as_floats(x)
        expected = getattr(np, name)(values, ddof=ddof, **how)
        agree(getattr(weft, name)(x.operand, ddof=ddof, **how), expected, floating(x), x, how, ulps=16)


@pytest.mark.parametrize("name", ["max", "min", "any", "all", "argmax", "argmin"])
def test_exact_reductions(name):
    for x, how in reductions():
        if name.startswith("arg") and isinstance(how["axis"], tuple):
            how["axis"] = how["axis"][0] if how["axis"] else None
        try:
            expected = getattr(np, name)(x.values, **how)
        except ValueError:
            with pytest.raises(weft.ShapeError, match=f"{name}: there is nothing to reduce"):
                getattr(weft, name)(x.operand, **how)
            continue
        dtype = {"max": x.dtype, "min": x.dtype, "any": "bool", "all": "bool"}.get(name, "int32")
        agree(getattr(weft, name)(x.operand, **how), expected, dtype, x, how)


def test_logsumexp():
    for x, how in reductions():
        expected = np.logaddexp.reduce(as_floats(x), **how)
        agree(weft.logsumexp(x.operand, **how), expected, floating(x), x, how, ulps=4, scale=4)


def test_softmax_and_its_logarithm():
    for make in cases(80):
        x = make.of(make.shape(1), large=False)
        axis = make.axis(x.values.ndim)
        values = torch.tensor(as_floats(x))
        agree(weft.log_softmax(x.operand, axis), values.log_softmax(axis), floating(x), x, axis, ulps=4, scale=4)
        expected = values.softmax(axis).masked_fill(values.isneginf().all(axis, keepdim=True), 0)
        agree(weft.softmax(x.operand, axis), expected, floating(x), x, axis, ulps=24)


def test_softmax_over_several_axes():
    for make in cases():
        x = make.of(make.shape(), special=False, large=False)
        axes = make.axes(x.values.ndim)
        expected = x.values - np.logaddexp.reduce(as_floats(x), axes, keepdims=True)
        agree(weft.log_softmax(x.operand, axes), expected, floating(x), x, axes, ulps=4, scale=4)
        agree(weft.softmax(x.operand, axes), np.exp(expected), floating(x), x, axes, ulps=24)


def test_cumsum():
    for make in cases(80):
        x = make.of(make.shape())
        axis = make.pick([None, make.axis(x.values.ndim)]) if x.values.ndim else None
        scale = abs(x.values.astype(np.float64)).cumsum(axis)
        agree(weft.cumsum(x.operand, axis), x.values.cumsum(axis), arithmetic(x), x, axis, ulps=1, scale=scale)


def test_sorting_is_stable_and_puts_nan_last():
    for make in cases(80):
        x = make.of(make.shape(1))
        axis = make.pick([None, make.axis(x.values.ndim), make.axis(x.values.ndim)])
        agree(weft.sort(x.operand, axis), np.sort(x.values, axis), x.dtype, x, axis)
        agree(weft.argsort(x.operand, axis), np.argsort(x.values, axis, stable=True), "int32", x, axis)


def test_descending_order_and_top_k():
    for make in cases(80):
        x = make.of(make.shape(1))
        axis, largest = make.axis(x.values.ndim), make.pick([True, True, False])
        values, indices = torch.tensor(x.values).sort(dim=axis, descending=largest, stable=True)
        agree(weft.sort(x.operand, axis, descending=largest), values, x.dtype, x, axis)
        agree(weft.argsort(x.operand, axis, descending=largest), indices, "int32", x, axis)
        k = make.between(0, x.values.shape[axis])
        best = weft.top_k(x.operand, k, axis, largest=largest)
        agree(best.values, values.narrow(axis, 0, k), x.dtype, x, k, axis)
        agree(best.indices, indices.narrow(axis, 0, k), "int32", x, k, axis)


def test_a_dtype_is_that_of_the_input_and_the_result():
    assert weft.sum([2**31 - 1] * 2).item() == -2
    assert weft.sum([2**31 - 1] * 2, dtype=weft.float32).item() == 2.0**32
    assert weft.sum(weft.ones(2049, weft.float16), dtype=weft.float32).item() == 2049
    assert weft.cumsum([True, True], dtype=weft.float16).dtype == weft.float16
    assert weft.argmax([[[0, 1], [9, 0]], [[5, 1], [0, 0]]], (0, 2)).tolist() == [2, 0]


def test_large_inputs_agree_and_keep_their_bits_on_any_threads():
    values = np.random.default_rng(0).standard_normal((3, 70, 301)).astype(np.float32)
    calls = [(name, axis) for name in ("sum", "var", "argmax", "cumsum", "sort") for axis in (None, 1, 2)]
    calls += [("sum", (0, 2)), ("max", 0), ("flip", 1)]
    results = []
    for threads in (1, 3):
        ops.set_threads(threads)
        results.append([getattr(weft, name)(values, axis).numpy() for name, axis in calls])
    ops.set_threads(0)
    for (name, axis), one, several in zip(calls, *results, strict=True):
        assert one.tobytes() == several.tobytes()
        np.testing.assert_allclose(one, getattr(np, name)(values.astype(np.float64), axis), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x.sum(2), weft.AxisError, "sum: there is no axis 2 among 2"),
        (lambda x: x.max(-3), IndexError, "no axis -3"),
        (lambda x: weft.softmax(x, 2), weft.AxisError, "softmax: there is no axis 2"),
        (lambda x: x.mean((0, -2)), weft.ShapeError, "repeated"),
        (lambda x: x.sum(0.0), TypeError, "integer"),
        (lambda x: x.cumsum((0, 1)), TypeError, "integer"),
        (lambda x: x.var(ddof=-1), ValueError, "ddof is -1"),
        (lambda x: weft.top_k(x, 4), weft.ShapeError, r"k is 4, but axis 1 of \[2, 3\]"),
    ],
)
def test_mistakes_raise(call, error, message):
    with pytest.raises(error, match=message):
        call(Tensor(weft.float32, [2, 3]))
