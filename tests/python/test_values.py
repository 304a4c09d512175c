"""Elementwise operations and the operators, against NumPy, or PyTorch where NumPy lacks one."""

import operator

import numpy as np
import pytest
import torch
import weft
from samples import (
    ANY,
    INTEGERS,
    agree,
    arithmetic,
    as_floats,
    cases,
    common,
    floating,
    quiet_numpy,
    read_together,
)
from weft import Tensor

pytestmark = quiet_numpy


def from_torch(function):
    return lambda x: function(torch.tensor(x)).numpy()


def broadcasting(make, count, dtypes=ANY):
    shape = make.shape()
    return [make.of(make.stretchable(shape), dtypes) for _ in range(count)]


FUNCTIONS = {name: getattr(np, name) for name in ("sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh")}
FUNCTIONS |= {name: from_torch(getattr(torch, name)) for name in ("rsqrt", "erf", "sigmoid")}
FUNCTIONS["softplus"] = lambda x: np.logaddexp(0, x)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_give_floats(name):
    for make in cases():
        x = make.of(make.shape())
        scale = 2e-38 * 2**23 if name == "exp" else 0  # it gives 0 below -87
        agree(getattr(weft, name)(x.operand), FUNCTIONS[name](as_floats(x)), floating(x), x, ulps=4, scale=scale)


@pytest.mark.parametrize("name", ["negative", "abs", "square", "sign", "relu", "floor", "ceil", "round"])
def test_exact_functions_keep_integers(name):
    reference = (lambda x: np.maximum(x, 0)) if name == "relu" else getattr(np, name)
    for make in cases():
        x = make.of(make.shape())
        dtype = x.dtype if name in ("floor", "ceil", "round") else arithmetic(x)
        agree(getattr(weft, name)(x.operand), reference(x.values), dtype, x)


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "maximum", "minimum", "floor_divide", "remainder"])
def test_arithmetic_is_exact_or_correctly_rounded(name):
    for make in cases(80):
        a, b = broadcasting(make, 2)
        dtype = common(a, b) if name in ("maximum", "minimum") else arithmetic(a, b)
        left, right = read_together(a, b)
        if name == "floor_divide" and "float" in dtype:  # past 2^24 a quotient depends on the precision
            left, right = left.astype(np.float32), right.astype(np.float32)
        agree(getattr(weft, name)(a.operand, b.operand), getattr(np, name)(left, right), dtype, a, b)


def test_division_is_true_division():
    for make in cases():
        a, b = broadcasting(make, 2)
        agree(weft.divide(a.operand, b.operand), as_floats(a) / as_floats(b), floating(a, b), a, b)


def test_powers():
    for make in cases(80):
        a, b = broadcasting(make, 2)
        if common(a, b) in INTEGERS:
            expected = torch.pow(torch.tensor(a.values), torch.tensor(b.values)).numpy()  # NumPy refuses negative ones
        else:
            expected = np.float_power(*read_together(a, b))
        agree(weft.pow(a.operand, b.operand), expected, arithmetic(a, b), a, b, ulps=1)
        number = make.pick([2.0, 0.5, -1.0, 3.0, 0.0, -1.5])
        agree(weft.power(a.operand, number), np.float_power(as_floats(a), number), floating(a), a, number, ulps=1)
    assert (Tensor([3, 7]) ** 11).tolist() == [3**11, 7**11]
    assert (2 ** Tensor([30, 0])).tolist() == [2**30, 1]


@pytest.mark.parametrize("name", ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"])
def test_comparisons(name):
    ours, theirs = getattr(weft, name), getattr(np, name)
    for make in cases():
        a, b = broadcasting(make, 2, make.pick([ANY, INTEGERS]))
        agree(ours(a.operand, b.operand), theirs(*read_together(a, b)), "bool", a, b)
        number = make.pick([0, 1, 0.5, -1.5, 2**24, 2.0**24, 2**40, -(2**31), np.nan, np.inf])
        agree(ours(a.operand, number), theirs(a.values, number), "bool", a, number)
        agree(ours(number, a.operand), theirs(number, a.values), "bool", a, number)


@pytest.mark.parametrize("name", ["and", "or", "xor"])
def test_logic(name):
    for make in cases():
        a, b = broadcasting(make, 2)
        logical, bitwise = f"logical_{name}", f"bitwise_{name}"
        agree(getattr(weft, logical)(a.operand, b.operand), getattr(np, logical)(a.values, b.values), "bool", a, b)
        a, b = broadcasting(make, 2, [*INTEGERS, "bool", "bool", "bool"])
        dtype = "bool" if common(a, b) == "bool" else "int32"
        agree(getattr(weft, bitwise)(a.operand, b.operand), getattr(np, bitwise)(a.values, b.values), dtype, a, b)


def test_tests_of_one_element():
    for make in cases():
        x = make.of(make.shape())
        for name in ("isnan", "isinf", "isfinite", "logical_not"):
            agree(getattr(weft, name)(x.operand), getattr(np, name)(x.values), "bool", name, x)
        x = make.of(make.shape(), INTEGERS)
        agree(weft.invert(x.operand), *((x.values == 0, "bool") if x.dtype == "bool" else (~x.values, "int32")), x)


def test_where_and_clamp():
    for make in cases(80):
        x, a, b = broadcasting(make, 3, make.pick([ANY, INTEGERS]))
        agree(
            weft.where(x.operand, a.operand, b.operand), np.where(x.values, a.values, b.values), common(a, b), x, a, b
        )
        expected = np.clip(*read_together(x, a, b))
        agree(weft.clamp(x.operand, a.operand, b.operand), expected, common(x, a, b), x, a, b)
        agree(weft.clip(x.operand, a.operand), np.clip(*read_together(x, a), None), common(x, a), x, a)
        agree(weft.clip(x.operand, max=b.operand), np.minimum(*read_together(x, b)), common(x, b), x, b)


def test_closeness():
    for make in cases():
        a = make.of(make.shape(), ["float32"])
        b = make.holding(a.values * (1 + make.rng.choice([0, 1e-6, 1e-4, 0.1], a.values.shape)), "float32")
        for within in ({}, {"rtol": 1e-3, "equal_nan": True}, {"rtol": 0, "atol": 0.1234}, {"rtol": 1}):
            agree(weft.isclose(a.operand, b.operand, **within), np.isclose(a.values, b.values, **within), "bool", a, b)
            assert weft.allclose(a.operand, b.operand, **within) is np.allclose(a.values, b.values, **within)


BINARY = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and_", "or_", "xor", "matmul"]


@pytest.mark.parametrize("name", [*BINARY, "eq", "ne", "lt", "le", "gt", "ge"])
def test_operators_take_a_tensor_on_either_side(name):
    apply = getattr(operator, name)
    a, b = np.array([[7, 3], [4, 1]]), np.array([[2, 4], [4, 1]])
    for left, right in ((Tensor(a), Tensor(b)), (Tensor(a), b), (a.tolist(), Tensor(b))):
        assert apply(left, right).tolist() == apply(a, b).tolist()
    if name != "matmul":
        assert apply(Tensor(a), 2).tolist() == apply(a, 2).tolist()
        assert apply(8, Tensor(b)).tolist() == apply(8, b).tolist()


@pytest.mark.parametrize("name", BINARY)
def test_augmented_assignment_writes_in_place(name):
    apply = getattr(operator, f"i{name.rstrip('_')}")
    shared = np.array([[7, 3], [4, 2]], np.float32 if name == "truediv" else np.int32)
    x, expected = weft.asarray(shared), apply(shared.copy(), shared.T.copy())
    assert apply(x, x.T) is x
    assert shared.tolist() == expected.tolist()


def test_unary_operators():
    x = Tensor([-2, 3])
    assert [y.tolist() for y in (-x, +x, abs(x), ~x, ~(x > 0))] == [[2, -3], [-2, 3], [2, 3], [1, -4], [True, False]]


def test_a_python_number_has_no_width():
    half, whole = weft.ones(2, weft.float16), weft.ones(2, weft.int8)
    results = [half * 2.5, half + 1, half * np.float32(2), whole + 1000, whole * 0.5, Tensor([True]) & True]
    assert [x.dtype.name for x in results] == ["float16", "float16", "float32", "int32", "float32", "bool"]
    assert (weft.ones(1) * 2**40).tolist() == [2.0**40]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x + [1, 2], weft.ShapeError, r"add: the shapes \[3\] and \[2\] do not broadcast"),
        (lambda x: x & 1.5, TypeError, "bitwise_and takes integers and booleans, but got float32"),
        (lambda x: x + "a", TypeError, "unsupported operand"),
        (lambda x: weft.sin("a"), TypeError, "sin: an operand must be a tensor"),
        (lambda x: x + Tensor(), TypeError, "empty Tensor"),
        (lambda x: x + 2**31, ValueError, "int32 cannot hold"),
        (lambda x: operator.iadd(x, 0.5), TypeError, "the result is float32"),
        (lambda x: operator.iadd(x, [[1], [2]]), weft.ShapeError, r"the result is \[2, 3\]"),
        (lambda x: operator.iadd(weft.broadcast_to(x, 3), 1), ValueError, "read-only"),
        (lambda x: bool(x == x), ValueError, "not one value"),
    ],
)
def test_mistakes_raise(call, error, message):
    with pytest.raises(error, match=message):
        call(Tensor([1, 2, 3]))
