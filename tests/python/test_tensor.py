"""weft.Tensor, and how it shares memory with NumPy and PyTorch."""

import copy
import ctypes
import gc
import hashlib
import operator
import pickle
import weakref

import numpy as np
import pytest
import torch
import weft
from operands import LAYOUTS, OnlyDLPack, misaligned, read_only, reversed_
from weft import Tensor

DTYPES = ["float32", "float16", "bfloat16", "int8", "int32", "bool"]


def test_constructors_and_members(capsys):
    x = Tensor(weft.float32, [2, 1, 3], range(6))
    assert (x.dtype, x.shape, x.dims) == (weft.Dtype.float32, [2, 1, 3], [2, 1, 3])
    assert [x.count(axis) for axis in range(4)] == [6, 3, 3, 1]
    assert x.to_list() == [0, 1, 2, 3, 4, 5]
    assert Tensor(weft.int8, [2]).to_list() == weft.zeros([2], weft.int8).to_list() == [0, 0]
    assert Tensor([[1, np.int64(2)]]).dtype == weft.int32
    assert Tensor([1, torch.tensor(2.5)]).to_list() == [1, 2.5]
    assert Tensor((ctypes.c_float * 2)(1, 2)).to_list() == [1, 2]
    for empty in (Tensor(), Tensor(weft.float16), Tensor(Tensor())):
        assert (empty.dims, empty.count(0), empty.to_list(), str(empty), empty.numpy().size) == ([], 0, [], "[]", 0)
    x.print()
    assert capsys.readouterr().out == f"{x}\n"


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((weft.float32, [2, 2], [1, 2, 3]), weft.ShapeError, "takes 4 values, but got 3"),
        ((weft.float32, [-1]), weft.ShapeError, "negative"),
        ((weft.float32, range(10**12)), weft.ShapeError, "at most 6"),
        ((weft.float32, [2**40, 2**40, 0]), weft.ShapeError, "too large"),
        ((weft.int8, [1], [128]), ValueError, "int8 cannot hold the value 128"),
        ((weft.int32, [1], [np.nan]), ValueError, "nan"),
        ((np.array([2**31]),), ValueError, "int32 cannot hold"),
        (([np.zeros(1)],), TypeError, "list of arrays"),
    ],
)
def test_bad_constructions_raise(arguments, error, message):
    with pytest.raises(error, match=message):
        Tensor(*arguments)


@pytest.mark.parametrize("shape", [(3,), (2, 3), (2, 2, 2), (40,), (50, 60), (0,), (1, 1, 1, 1, 1, 2)])
@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.bool])
def test_it_prints_as_numpy_does(shape, dtype):
    values = (np.random.default_rng(0).integers(-200, 200, shape) / 4).astype(dtype)
    assert str(Tensor(values)) == str(values)


def test_repr():
    assert repr(Tensor()) == "Tensor()"
    assert repr(Tensor(weft.float32, [1, 2], [1, 5])) == "Tensor([[1. 5.]], shape=[1, 2], dtype=float32)"
    assert repr(Tensor([[1], [2]])) == "Tensor([[1]\n        [2]], shape=[2, 1], dtype=int32)"


@pytest.mark.parametrize("dtype", DTYPES)
def test_conversion_rounds_as_pytorch_does(dtype):
    values = torch.cat([torch.arange(-20, 20) / 2, torch.linspace(-120, 120, 999)])
    expected = (values.round() if "int" in dtype else values).to(getattr(torch, dtype))
    assert torch.equal(torch.from_dlpack(Tensor(values).to(weft.Dtype[dtype])), expected)


@pytest.mark.parametrize("dtype", DTYPES)
def test_pytorch_passes_in_and_out_without_a_copy(dtype):
    whole = torch.arange(24).to(getattr(torch, dtype)).reshape(2, 3, 4)
    for given in (whole, whole.permute(2, 0, 1), whole[:, 1:, ::2], whole[1, 1, 1], whole[0, 0].expand(5, 4)):
        x = weft.from_dlpack(given)
        back = torch.from_dlpack(x)
        assert (x.dtype.name, x.to_list()) == (dtype, given.flatten().tolist())
        assert (back.data_ptr(), back.stride(), back.dtype) == (given.data_ptr(), given.stride(), given.dtype)


@pytest.mark.parametrize("wrap", [lambda x: x, OnlyDLPack, memoryview])
@pytest.mark.parametrize("out", [np.from_dlpack, np.asarray, Tensor.numpy])
def test_numpy_passes_in_and_out_without_a_copy(wrap, out):
    given = np.zeros((4, 6), np.float32)[::2, 1::2].T
    back = out(weft.from_dlpack(wrap(given)))
    back[2, 1] = 7
    assert given[2, 1] == 7
    assert back.strides == given.strides
    assert not out(weft.from_dlpack(wrap(read_only(given)))).flags.writeable


def test_memory_lives_as_long_as_anything_shares_it():
    given = np.arange(4, dtype=np.float32)
    alive = weakref.ref(given)
    x = weft.from_dlpack(given)
    back = torch.from_dlpack(x)
    x.copy_from([1])
    del given, x
    gc.collect()
    assert alive() is not None
    assert back.tolist() == [0, 1, 2, 3]
    del back
    assert alive() is None


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_constructor_copies_any_layout(layout):
    given = layout(np.arange(6, dtype=np.float32).reshape(2, 3))
    x = Tensor(given)
    assert x.to_list() == list(range(6))
    assert not np.shares_memory(x, given)
    assert not np.shares_memory(x, Tensor(x))


def test_what_cannot_be_shared_is_refused():
    values = np.zeros(4, np.float32)
    for given, error in ((reversed_(values), BufferError), (misaligned(values), BufferError), (np.zeros(4), TypeError)):
        with pytest.raises(error, match=r"weft.Tensor\(x\)"):
            weft.from_dlpack(given)
    with pytest.raises(BufferError, match="read-only"):
        weft.from_dlpack(read_only(values)).__dlpack__()
    with pytest.raises(BufferError, match="bfloat16"):
        np.asarray(weft.zeros([1], weft.bfloat16))
    with pytest.raises(BufferError, match="contiguous"):
        hashlib.sha256(weft.from_dlpack(values[::2]))
    with pytest.raises(BufferError, match="device"):
        weft.zeros([1]).__dlpack__(dl_device=(2, 0))


def test_a_consumer_may_ask_for_a_copy():
    x = weft.zeros([3])
    assert not np.shares_memory(np.from_dlpack(x, copy=True), x)
    assert not np.shares_memory(np.array(x), x)


def test_booleans_pass_in_and_out_without_a_copy():
    given = np.array([True, False])
    for out in (np.from_dlpack, np.asarray):
        back = out(weft.from_dlpack(given))
        assert (back.dtype, np.shares_memory(back, given)) == (np.bool, True)
    assert [Tensor(x).dtype for x in ([True, np.False_], [True, 2], [])] == [weft.bool, weft.int32, weft.int32]
    assert Tensor([0, -0.5, np.nan]).to(weft.bool).to_list() == [False, True, True]


def test_asarray_copies_only_what_it_must():
    values = np.zeros(4, np.float32)
    x = weft.asarray(values)
    assert weft.asarray(x) is x
    assert np.shares_memory(x, values)
    assert not np.shares_memory(weft.asarray(values[::-1]), values)


def test_it_is_a_sequence_of_views():
    x = Tensor([[1, 2], [3, 4], [5, 6]])
    assert (len(x), x.ndim, x.size, 4 in x, 7 in x, None in x) == (3, 2, 6, True, False, False)
    for row in x:
        row[0] = 0
    assert [row.tolist() for row in reversed(x)] == [[0, 6], [0, 4], [0, 2]]
    assert (weft.zeros((2, 0)).tolist(), list(weft.zeros((0, 2))), Tensor().tolist()) == ([[], []], [], [])
    with pytest.raises(TypeError, match="no axes"):
        iter(x[0, 0])


def test_one_element_is_a_number():
    assert [type(Tensor([value]).item()) for value in (True, 1, 1.0)] == [bool, int, float]
    assert (int(Tensor(2**24 + 1)), float(Tensor([[0.5]])), bool(Tensor(0.0))) == (2**24 + 1, 0.5, False)
    assert ("abc"[Tensor([0, 9, 3]).argmax()], f"{Tensor(0.25):.1e} {Tensor([1])}") == ("b", "2.5e-01 [1]")
    with pytest.raises(TypeError, match="one integer"):
        operator.index(Tensor(1.0))


def test_it_hashes_by_identity_and_differs_from_what_is_no_operand():
    x, y = Tensor([1, 2]), Tensor([1, 2])
    assert {x: "x", y: "y"}[y] == "y"
    assert (operator.eq(x, None), x != "text") == (False, True)


def test_numpys_functions_take_it_as_an_array():
    x = Tensor([[1, 2], [3, 4]])
    for result in (np.sum(x, 0), np.mean(a=x, axis=0), np.reshape(x, 4), np.concatenate([x, x]), np.ones(2) + x):
        assert type(result) is np.ndarray
    assert np.max(x) == 4


def test_copy_from():
    values = np.arange(4, dtype=np.float32)
    x = weft.from_dlpack(values)
    x.copy_from(values[::-1])
    assert values.tolist() == [3, 2, 1, 0]
    x.copy_from([[1, 2]])
    assert (x.shape, x.dtype, values.tolist()) == ([1, 2], weft.int32, [3, 2, 1, 0])
    with pytest.raises(ValueError, match="read-only"):
        weft.from_dlpack(read_only(values)).copy_from(values)


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_tensors_and_errors_can_be_pickled(clone):
    for x in (Tensor(), Tensor(2.5), Tensor(weft.bfloat16, [2, 1], [1, 2]), Tensor([2**31 - 1]), Tensor([True])):
        assert repr(clone(x)) == repr(x)
    assert type(clone(weft.ShapeError("text"))) is weft.ShapeError
