"""Gives every public call odd arguments. It may raise, but the interpreter must live, and still work."""

import contextlib
import ctypes
import random
import warnings

import numpy as np
import pytest
import torch
import weft
from weft import ops

ORDINARY = (TypeError, ValueError, BufferError, OverflowError, MemoryError, OSError, RuntimeError, ZeroDivisionError)


class Producer:
    def __init__(self, produce):
        self.produce = produce

    def __dlpack__(self, **options):
        return self.produce()


class Shrinks:
    """A number that empties the list that it is in."""

    def __init__(self, home):
        self.home = home

    def __dlpack__(self, **options):
        self.home.clear()
        return np.array(1.0).__dlpack__(**options)


def junk():
    endless, shrinking = [], [[1, 2], [3, 4]]
    endless.append(endless)
    shrinking[0][0] = Shrinks(shrinking)
    used = np.zeros(2).__dlpack__()
    torch.from_dlpack(used)
    numbers = [0, 1, -1, 2, True, 2**31, 2**63 - 1, -(2**63), 2**64 - 1, 10**400, 0.5, -0.0, 1e300, np.nan, np.inf]
    texts = ["", "f32", "softmax", "\ud800", "a\0b", b"bytes", bytearray(b"ab")]
    lists = [[], [[]], [[], [1]], [None], ["a"], [0, 1], [[1, 2], [3, 4]], [2**31 - 1, 0], [-(2**31), 5], endless]
    shapes = [
        (),
        (0,),
        (1,),
        (2,),
        (2, 2),
        (0, 2),
        (2, 0),
        (1, 2, 2),
        (2, 0, 2),
        (0, 2, 2),
        (2, 2, 0),
        (2,) * 6,
        (1,) * 9,
    ]
    arrays = [np.full(shape, value, np.float32) for shape in shapes for value in (1, np.nan, -np.inf)]
    arrays += [np.ones((2, 2), dtype) for dtype in ("O", "U1", "c8", "?", "u8", ">i4", "g", "m8[s]", "V4")]
    arrays += [np.empty((0, 2**45), np.float32), np.empty((2**45, 0), np.float32), np.empty((2**20, 2**25, 0), np.int8)]
    arrays += [np.broadcast_to(np.int8(1), (2**45, 2**15)), np.ma.masked_all(2), ctypes.c_void_p()]
    tensors = [torch.ones(2, 2, device="meta"), torch.eye(2).to_sparse(), torch.ones(2).to(torch.float8_e4m3fn)]
    tensors += [torch.ones(0, 2), torch.ones(2, 2).bool(), torch._efficientzerotensor(2, 2), torch.Tensor, np.ndarray]
    producers = [Producer(lambda: None), Producer(lambda: 1 / 0), Producer(lambda: used), Producer(lambda: np.ones(2))]
    own = [weft.Tensor(), weft.zeros([2, 2], weft.bfloat16), weft.int8, ops.quantize(np.eye(2), "f16")]
    blank = [kind.__new__(kind) for kind in (weft.Tensor, weft.Weights, weft.State, weft.Mark, weft.Calibrator)]
    others = [None, object(), {}, {"a": 1}, {1: 2}, {2}, print, range(10**30), range(2**46), iter([1]), shrinking]
    return [*numbers, *texts, *lists, *arrays, *tensors, *producers, *own, *blank, *others]


def survive(call, good, **keywords):
    """Puts each odd value in each place of a call that works, and then random mixtures."""
    call(*good, **keywords)
    choose, values = random.Random(0), junk()
    working = [*good, *keywords.values()]
    calls = [[*working[:at], value, *working[at + 1 :]] for at in range(len(working)) for value in values]
    calls += [[value] * len(good) + working[len(good) :] for value in values]
    calls += [[choose.choice([one, choose.choice(values)]) for one in working] for _ in range(300)]
    with warnings.catch_warnings(action="ignore"):
        for arguments in calls:
            with contextlib.suppress(*ORDINARY, IndexError):
                call(*arguments[: len(good)], **dict(zip(keywords, arguments[len(good) :], strict=True)))
    call(*good, **keywords)
    assert ops.linear([[1, 2]], [[3, 4]]).to_list() == [11]


V, M, H = np.ones(2, np.float32), np.ones((2, 2), np.float32), np.ones((1, 2, 2), np.float32)
CALLS = {
    "linear": (ops.linear, [M, M, V], {"activations": "f32"}),
    "matmul": (ops.matmul, [H, H, 1.0], {}),
    "rms_norm": (ops.rms_norm, [M, V, 1e-5], {}),
    "layer_norm": (ops.layer_norm, [M, V, V, 0, 1e-5], {}),
    "activation": (ops.activation, [M, 0, "softmax"], {}),
    "swiglu": (ops.swiglu, [M], {}),
    "gelu": (ops.gelu, [M], {}),
    "add": (ops.add, [M, V, 1.0], {}),
    "mul": (ops.mul, [M, V], {}),
    "attention": (ops.attention, [H, H, H, M, 1, 1.0, 0], {"causal": True, "window": 1}),
    "embedding": (ops.embedding, [[0, 1], M], {}),
    "rope": (ops.rope, [M, [0, 1], [1.0]], {"interleaved": False, "scale": 1.0}),
    "wkv4": (ops.wkv4, [M, M, V, V, None], {}),
    "wkv6": (ops.wkv6, [H, H, H, V, V, None], {}),
    "wkv7": (ops.wkv7, [H, H, H, V, V, V, np.ones((2, 2, 2))], {}),
    "quantize": (lambda w, dtype: ops.quantize(w, dtype).dequantize(), [M, "f16"], {}),
    "quantised linear": (ops.linear, [np.ones((2, 32)), ops.quantize(np.ones((2, 32)))], {}),
    "Tensor": (lambda x: repr(weft.Tensor(x)), [M], {}),
    "Tensor of values": (weft.Tensor, [weft.int8, [2], V], {}),
    "zeros": (weft.zeros, [[2], weft.int8], {}),
    "from_dlpack": (lambda x: weft.from_dlpack(x).numpy(), [M], {}),
    "memoryview": (memoryview, [weft.Tensor(M)], {}),
    "count": (weft.Tensor.count, [weft.Tensor(M), 0], {}),
    "copy_from": (lambda x: weft.Tensor(M).copy_from(x), [M], {}),
    "__dlpack__": (weft.Tensor(M).__dlpack__, [], {"max_version": (1, 0), "dl_device": None, "copy": False}),
    "where": (weft.where, [M, V, 1], {}),
    "var": (weft.var, [M, 0, None], {"ddof": 1}),
    "top_k": (weft.top_k, [M, 1, 0], {}),
    "reshape": (weft.reshape, [M, [4]], {}),
    "pad": (weft.pad, [M, 1, "edge"], {}),
    "scatter_add": (weft.scatter_add, [M, 0, [[1]], M], {}),
    "subscript": (lambda key: weft.Tensor(M)[key], [0], {}),
    "@": (weft.matmul, [M, V], {}),
    "ErrorMeter": (weft.ErrorMeter().add, [M, M, [0, 1]], {}),
    "ClassifierMeter": (weft.ClassifierMeter().add, [M, M], {}),
    "RoundingMeter": (lambda x, *how: weft.RoundingMeter(*how).add(x), [M, 1.0, 0, (-8, 7)], {}),
    "Calibrator.add": (lambda x, forward: weft.Calibrator({"a": [None, 2]}).add({"a": x}, forward), [M, len], {}),
}


@pytest.mark.parametrize("name", CALLS)
def test_operators_and_tensors(name):
    call, good, keywords = CALLS[name]
    survive(call, good, **keywords)


def test_the_calibrator():
    def calibrate(x, channel, **options):
        calibrator = weft.Calibrator(**options)
        calibrator.observe("x", x)
        return calibrator.parameters("x", channel)

    survive(calibrate, [M, 0], method="percentile", axis=0, codes=(0, 255), min_scale=1e-9, percentile=50.0)


def test_models(stories, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    survive(stories.tokenize, ["Once"], add_special=True)
    survive(stories.detokenize, [[5, 6]])
    survive(stories.logits, [[5, 6], None], last=1)
    survive(stories.calibrate, [weft.Calibrator(), [5]])
    survive(lambda x: stories.make_state().rewind(x), [stories.make_state().mark()])
    survive(stories.make_state().save, ["state"])
    survive(stories.load_state, ["state"])
    options = {"temperature": 1.0, "top_k": 2, "top_p": 0.9, "repeat_penalty": 1.1, "penalty_window": 4, "seed": 1}
    options |= {"max_tokens": 2, "stop_strings": ["x"], "stop_tokens": [2], "edit_logits": None}
    survive(lambda prompt, **given: next(stories.generate(prompt, **given), ""), ["Once"], **options)
    survive(lambda *given, **more: stories.generate_all(*given, max_tokens=1, **more), [["Once"]], batch_size=1)
    survive(lambda *given, **more: next(stories.chat(*given, **more), ""), ["Hi"], system="A", chat_format="llama2")
