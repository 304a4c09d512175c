"""Products against NumPy, and convolution against PyTorch."""

import numpy as np
import pytest
import torch
import weft
from samples import ANY, FLOATS, INTEGERS, agree, arithmetic, as_floats, cases, floating, quiet_numpy, read_together

pytestmark = quiet_numpy
EXTENTS = [0, 1, 1, 2, 3, 4, 8, 15, 16, 17, 33, 70]


def check(name, a, b):
    left, right = read_together(a, b)
    product = getattr(np, name)
    scale = product(abs(as_floats(a)), abs(as_floats(b)))
    agree(getattr(weft, name)(a.operand, b.operand), product(left, right), arithmetic(a, b), a, b, ulps=4, scale=scale)


def test_matmul_takes_vectors_and_batches():
    for make in cases(150):
        m, k, n = (make.pick(EXTENTS) for _ in range(3))
        batches, dtypes = (
            [make.pick([0, *[1, 2, 3] * 5]) for _ in range(make.between(0, 4))],
            make.pick([ANY, INTEGERS]),
        )
        left = make.pick([[k], [m, k], [*make.stretchable(batches), m, k]])
        right = make.pick([[k], [k, n], [*make.stretchable(batches), k, n]])
        check("matmul", make.of(left, dtypes), make.of(right, dtypes))


def test_dot_and_outer():
    for make in cases(60):
        k, n = make.pick(EXTENTS), make.pick(EXTENTS)
        left, right = make.pick([[], [k], [3, k], [2, 3, k]]), make.pick([[], [k], [k, n], [2, 3, k, n]])
        check("dot", make.of(left, special=False), make.of(right, special=False))
        check("outer", make.of(make.shape(most=2)), make.of([n]))


def test_conv1d():
    for make in cases(60):
        groups, inputs, outputs, taps = (make.pick([1, 1, 2, 3, 5]) for _ in range(4))
        how = {"stride": make.between(1, 3), "padding": make.between(0, 3), "dilation": make.between(1, 3)}
        length = (taps - 1) * how["dilation"] + 1 + make.pick(EXTENTS)
        x = make.of([*make.pick([[], [1], [3], [0]]), groups * inputs, length], special=False, large=False)
        others = [[groups * outputs, inputs, taps], [groups * outputs]][: make.between(1, 2)]
        given = [x, *(make.of(shape, FLOATS, special=False) for shape in others)]
        values = [torch.tensor(as_floats(each)) for each in given]
        expected = torch.conv1d(*values, groups=groups, **how)
        scale = torch.conv1d(*map(abs, values), groups=groups, **how).numpy()
        result = weft.conv1d(*(each.operand for each in given), groups=groups, **how)
        agree(result, expected, floating(*given), how, given, ulps=4, scale=scale)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x @ x, weft.ShapeError, r"matmul: the inputs are \[2, 3\] and \[2, 3\]"),
        (lambda x: x @ 2, weft.ShapeError, "matmul"),
        (lambda x: weft.ones((2, 1, 1)) @ weft.ones((3, 1, 1)), weft.ShapeError, "broadcast"),
        (lambda x: x.dot([1, 2]), weft.ShapeError, "dot: the inputs are"),
        (lambda x: weft.conv1d(x, x), weft.ShapeError, "taps"),
        (lambda x: weft.conv1d(x, x.T[None]), weft.ShapeError, "3 channels"),
        (lambda x: weft.conv1d(x, x[None], [1, 2]), weft.ShapeError, "the bias"),
        (lambda x: weft.conv1d(x, x[None], stride=0), ValueError, "stride is 0"),
    ],
)
def test_mistakes_raise(call, error, message):
    with pytest.raises(error, match=message):
        call(weft.ones((2, 3)))
