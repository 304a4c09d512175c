"""Holds every operator to PyTorch in float64, on seeded operands of any shape, dtype and layout."""

import math

import gguf
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import weft
from operands import Operands, check
from weft import ops

CASES = 150


def for_seeds(test):
    def run():
        for seed in range(CASES):
            try:
                test(Operands(seed))
            except Exception as problem:
                problem.add_note(f"with Operands({seed})")
                raise

    return run


@for_seeds
def test_linear(make):
    inputs, outputs = make.extent(), make.pick([make.extent(), 70, 300])
    (x, ex), (w, ew) = make.normal(*make.shape(0, 5), inputs), make.normal(outputs, inputs)
    bias, ebias = make.pick([(None, None), (weft.Tensor(), None), make.normal(outputs)])
    check(ops.linear(x, w, bias), F.linear(ex, ew, ebias), x, scale=1 + inputs)


@for_seeds
def test_matmul(make):
    batches, m, k, n = make.shape(0, 4), make.extent(), make.extent(), make.extent()
    a, ea = make.normal(*make.pick([[k], *[[*make.stretchable(batches), m, k]] * 3]))
    b, eb = make.normal(*make.pick([[k], *[[*make.stretchable(batches), k, n]] * 3]))
    alpha = make.pick([1.0, -0.25])
    check(ops.matmul(a, b, alpha), alpha * (ea @ eb), a, scale=1 + k)


@for_seeds
def test_rms_norm(make):
    n, eps = make.pick([make.extent(), 1000]), make.pick([1e-5, 0.5])
    (x, ex), (w, ew) = make.normal(*make.shape(0, 5), n), make.normal(*make.pick([[n], [1, n], [n, 1]]))
    check(ops.rms_norm(x, w, eps), F.rms_norm(ex, [n], ew.flatten(), eps), x)


@for_seeds
def test_layer_norm(make):
    shape = make.shape(1, 6)
    axis, eps = int(make.rng.integers(-len(shape), len(shape))), make.pick([1e-2, 0.5])
    (x, ex), (gamma, eg), (beta, eb) = make.normal(*shape), make.normal(shape[axis]), make.normal(shape[axis])
    expected = F.layer_norm(ex.movedim(axis, -1), [shape[axis]], eg, eb, eps).movedim(-1, axis)
    check(ops.layer_norm(x, gamma, beta, axis, eps), expected, x, scale=10)


@for_seeds
def test_softmax(make):
    shape = make.shape(1, 6)
    axis = int(make.rng.integers(-len(shape), len(shape)))
    x, ex = make.normal(*shape)
    check(ops.softmax(x, axis), ex.softmax(axis), x, scale=0.1)
    check(ops.activation(x, axis, "softmax"), ex.softmax(axis), x, scale=0.1)


@for_seeds
def test_activations(make):
    x, ex = make.normal(*make.shape(0, 6))
    references = {"silu": F.silu, "gelu": lambda t: F.gelu(t, approximate="tanh"), "gelu_erf": F.gelu}
    for name, reference in {**references, "relu": F.relu, "sigmoid": F.sigmoid, "tanh": F.tanh}.items():
        check(ops.activation(x, activate_type=name), reference(ex), x)
    check(ops.silu(x), F.silu(ex), x)
    check(ops.gelu(x), references["gelu"](ex), x)


@for_seeds
def test_swiglu(make):
    half = make.extent()
    x, ex = make.normal(*make.shape(0, 5), 2 * half)
    expected = F.silu(ex[..., :half]) * ex[..., half:]
    check(ops.swiglu(x), expected, x)
    check(ops.activation(x, activate_type="swiglu"), expected, x)


@for_seeds
def test_add_and_mul(make):
    shape = make.shape(0, 6)
    (a, ea), (b, eb) = make.normal(*make.stretchable(shape)), make.normal(*make.pick([shape, make.stretchable(shape)]))
    check(ops.add(a, b), ea + eb, a)
    check(ops.add(b, a, -0.5), eb - 0.5 * ea, b)
    check(ops.mul(a, b), ea * eb, a)
    check(ops.mul(a, 3), ea * 3, a)


@for_seeds
def test_attention(make):
    batch, kv_heads, group = make.shape(0, 1), make.pick([1, 2, 3]), make.pick([1, 2, 4])
    queries, keys, size, heads = make.extent(), make.pick([make.extent(), 130]), make.extent(), kv_heads * group
    (q, eq), (k, ek) = make.normal(*batch, heads, queries, size), make.normal(*batch, kv_heads, keys, size)
    v, ev = make.normal(*batch, kv_heads, keys, make.extent())
    scale, causal, window = make.pick([None, 0.1, -0.2]), make.pick([False, True]), make.pick([0, 0, 3])

    distance = torch.arange(queries)[:, None] + keys - queries - torch.arange(keys)
    hidden = ((distance < 0) & causal) | ((distance >= window) & (window > 0))
    mask, all_heads = make.pick([None, weft.Tensor()]), math.prod(batch) * heads
    if make.pick([True, False]) and all_heads > 0:
        slices = make.pick([[], [1], [all_heads], [kv_heads], [group]])
        mask, emask = make.hold(make.rng.choice([0, 0, 0.5, -3, 1, 2], [*slices, queries, keys]), ["int8"])
        per_head = emask.reshape(math.prod(slices), queries, keys).repeat_interleave(all_heads // math.prod(slices), 0)
        hidden = hidden | (per_head > 0.99).reshape(*batch, heads, queries, keys)
    scores = eq @ ek.repeat_interleave(group, -3).mT * (max(size, 1) ** -0.5 if scale is None else scale)
    expected = scores.masked_fill(hidden, -math.inf).softmax(-1).nan_to_num() @ ev.repeat_interleave(group, -3)
    result = ops.attention(q, k, v, mask, make.pick([group, None]), scale, causal=causal, window=window)
    check(result, expected, q, scale=5)


def test_causal_attention_is_pytorchs():
    q, k, v = torch.randn(3, 2, 4, 70, 16, generator=torch.Generator().manual_seed(0))
    expected = F.scaled_dot_product_attention(q.double(), k.double(), v.double(), is_causal=True)
    check(ops.attention(q, k, v, causal=True), expected)


@for_seeds
def test_embedding(make):
    rows = make.pick([1, 2, 17, 200])
    (ids, eids), (table, et) = (
        make.ids(make.rng.integers(rows, size=make.shape(0, 5))),
        make.normal(rows, make.extent()),
    )
    check(ops.embedding(ids, table), F.embedding(eids, et), table, scale=0)


@for_seeds
def test_rope(make):
    tokens, pairs, interleaved, scale = make.extent(), make.extent(), make.pick([False, True]), make.pick([1.0, 1.25])
    x, ex = make.normal(tokens, *make.shape(0, 4), 2 * pairs)
    (positions, ep), (frequencies, ef) = (
        make.ids(make.rng.integers(250, size=tokens)),
        make.hold(make.rng.random(pairs)),
    )
    angles = torch.outer(ep.float(), ef.float()).double().reshape(tokens, *[1] * (ex.ndim - 2), pairs)
    first, second = (ex[..., 0::2], ex[..., 1::2]) if interleaved else (ex[..., :pairs], ex[..., pairs:])
    turned = torch.complex(first, second) * torch.polar(torch.full_like(angles, scale), angles)
    expected = torch.stack([turned.real, turned.imag], -1 if interleaved else -2).reshape(ex.shape)
    check(ops.rope(x, positions, frequencies, interleaved=interleaved, scale=scale), expected, x, scale=4)


@for_seeds
def test_wkv4(make):
    shape = [make.extent(), make.pick([make.extent(), 140])]
    (k, ek), (v, ev), (u, eu) = make.normal(*shape), make.normal(*shape), make.normal(*make.stretchable(shape))
    w, ew = make.hold(-make.rng.random(make.stretchable(shape)))
    expected, total, weight = torch.zeros_like(ek), 0, 0
    for t, (kt, vt, wt, ut) in enumerate(zip(*torch.broadcast_tensors(ek, ev, ew, eu), strict=True)):
        expected[t] = (total + (ut + kt).exp() * vt) / (weight + (ut + kt).exp())
        total, weight = wt.exp() * total + kt.exp() * vt, wt.exp() * weight + kt.exp()
    y, state = ops.wkv4(k, v, w, u)
    check(y, expected, k, scale=4)
    numerator, denominator, exponent = torch.from_dlpack(state).double()
    torch.testing.assert_close(denominator * exponent.exp(), weight + 0 * exponent, rtol=2e-5, atol=0)
    if shape[0] > 0:
        torch.testing.assert_close(numerator / denominator, total / weight, rtol=0, atol=2e-5)


def recurrent_operands(make):
    shape = [make.pick([0, 1, 2, 9]), make.pick([0, 1, 1, 2, 3, 3]), make.extent()]
    state_shape = [shape[1], shape[2], shape[2]]
    state = make.pick([(None, torch.zeros(state_shape, dtype=torch.float64)), make.normal(*state_shape)])
    r, k, v = make.normal(*shape), make.normal(*shape), make.normal(*make.stretchable(shape))
    return shape, r, k, v, make.hold(make.rng.random(make.stretchable(shape))), state


@for_seeds
def test_wkv6(make):
    shape, (r, er), (k, ek), (v, ev), (w, ew), (state, s) = recurrent_operands(make)
    u, eu = make.normal(*shape[1:])
    expected = torch.zeros_like(er)
    for t, (rt, kt, vt, wt) in enumerate(zip(*torch.broadcast_tensors(er, ek, ev, ew), strict=True)):
        outer = kt[:, :, None] * vt[:, None, :]
        expected[t] = torch.einsum("hk,hkv->hv", rt, eu[:, :, None] * outer + s)
        s = wt[:, :, None] * s + outer
    y, after = ops.wkv6(r, k, v, w, u, state)
    check(y, expected, r, scale=10 + 4 * shape[2])
    check(after, s, scale=4)


@for_seeds
def test_wkv7(make):
    shape, (r, er), (k, ek), (v, ev), (w, ew), (state, s) = recurrent_operands(make)
    kappa, ekappa = make.hold(make.rng.uniform(-1, 1, shape) / max(shape[2], 1) ** 0.5)
    a, ea = make.hold(make.rng.random(make.stretchable(shape)))
    expected = torch.zeros_like(er)
    for t, (rt, kt, vt, wt, nt, at) in enumerate(
        zip(*torch.broadcast_tensors(er, ek, ev, ew, ekappa, ea), strict=True)
    ):
        s = s @ (torch.diag_embed(wt) - nt[:, :, None] * (at * nt)[:, None, :]) + vt[:, :, None] * kt[:, None, :]
        expected[t] = torch.einsum("hk,hvk->hv", rt, s)
    y, after = ops.wkv7(r, k, v, w, kappa, a, state)
    check(y, expected, r, scale=10 + 4 * shape[2])
    check(after, s, scale=4)


def test_a_recurrence_goes_on_from_its_state_and_leaves_that_alone():
    k, v = np.random.default_rng(0).standard_normal((2, 10, 24), np.float32)
    whole, _ = ops.wkv4(k, v, -0.5, 0.25)
    _, state = ops.wkv4(k[:4], v[:4], -0.5, 0.25)
    before = state.to_list()
    assert ops.wkv4(k[4:], v[4:], -0.5, 0.25, state)[0].to_list() == whole.numpy()[4:].ravel().tolist()
    assert state.to_list() == before


# The most error that rounding normal values may leave, as a share of their norm.
DTYPE_ERRORS = {
    **{"f32": 0, "f16": 3e-4, "bf16": 2.4e-3, "q8_0": 0.007, "int8_g32": 0.007, "int8_g128": 0.007, "q6_k": 0.025},
    **dict.fromkeys(["q5_0", "q5_1", "q5_k"], 0.05),
    **dict.fromkeys(["q4_0", "q4_1", "q4_k", "iq4_nl", "iq4_xs", "int4_g32", "int4_g128"], 0.11),
    **{"q3_k": 0.18, "q2_k": 0.35},
}


@pytest.mark.parametrize("dtype", DTYPE_ERRORS)
def test_linear_and_embedding_take_quantised_weights(dtype):
    for seed in range(6):
        make = Operands(seed)
        rows = make.pick([5, 16, 50])
        w, ew = make.hold(make.rng.standard_normal((rows, 512)))
        (x, ex), (bias, eb) = make.normal(*make.shape(), 512), make.normal(rows)
        packed = ops.quantize(w, dtype)
        held = torch.from_dlpack(packed.dequantize()).double()
        assert (packed.shape, packed.dtype) == ([rows, 512], dtype)
        assert (held - ew).norm() <= DTYPE_ERRORS[dtype] * ew.norm()
        check(ops.linear(x, packed, bias, activations="f32"), F.linear(ex, held, eb), x, scale=100)
        check(ops.embedding([rows - 1, 0], packed), held[[-1, 0]], scale=0)

        # Rounding to bytes moves each input by at most half a step of its group.
        steps = ex.unflatten(-1, (16, 32)).abs().amax(-1).repeat_interleave(32, -1) / 127
        error = torch.from_dlpack(ops.linear(ex, packed)) - F.linear(ex, held)
        assert (error.abs() <= F.linear(steps / 2, held.abs())).all()


@pytest.mark.parametrize("dtype", ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0"])
def test_quantize_rounds_as_gguf_does(dtype):
    w = np.random.default_rng(0).standard_normal((32, 64), np.float32)
    kind = gguf.GGMLQuantizationType[dtype.upper()]
    blocks, packed = gguf.quantize(w, kind), ops.quantize(w, dtype)
    np.testing.assert_array_equal(packed.dequantize(), gguf.dequantize(blocks, kind))
    assert packed.nbytes == blocks.nbytes


def test_the_number_of_threads_changes_no_bit():
    x, w = np.random.default_rng(0).standard_normal((2, 200, 300), np.float32)
    results = []
    try:
        for threads in (1, 3):
            ops.set_threads(threads)
            assert ops.get_threads() == threads
            results.append(ops.linear(x, w).to_list())
    finally:
        ops.set_threads(0)
    assert results[0] == results[1]


def zeros(*shape):
    return np.zeros(shape, np.float32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: ops.linear(zeros(1, 2), zeros(3, 4)),
            weft.ShapeError,
            r"input is \[1, 2\] and the weight is \[3, 4\]",
        ),
        (lambda: ops.linear(zeros(1, 2), zeros(3, 2), [1]), weft.ShapeError, r"bias is \[1\], but it needs 3 values"),
        (lambda: ops.linear(weft.Tensor(), zeros(3, 2)), TypeError, "the input is needed"),
        (lambda: ops.linear("text", zeros(3, 2)), TypeError, "linear: the input must be a tensor.* but got str"),
        (lambda: ops.linear([1], [[1]], activations="i4"), ValueError, "int8 or f32"),
        (lambda: ops.matmul(zeros(2, 1, 1), zeros(3, 1, 1)), weft.ShapeError, "broadcast"),
        (lambda: ops.rms_norm([1, 2], [1, 2, 3]), weft.ShapeError, "needs 2 values"),
        (lambda: ops.rms_norm([1], [1], eps=-1), ValueError, "eps is -1"),
        (lambda: ops.layer_norm([1], [1], [1], axis=1), weft.ShapeError, "no axis 1"),
        (lambda: ops.activation([1], activate_type="mish"), ValueError, "mish"),
        (lambda: ops.swiglu([1, 2, 3]), weft.ShapeError, "even"),
        (lambda: ops.add([1, 2], [1, 2, 3]), weft.ShapeError, r"\[2\] and \[3\] do not broadcast"),
        (lambda: ops.add([[1], [2, 3]], 1), weft.ShapeError, "different lengths"),
        (lambda: ops.silu(np.zeros(2, complex)), TypeError, "real numbers"),
        (lambda: ops.silu(np.zeros(2, ">f4")), TypeError, "byte order"),
        (lambda: ops.silu(torch.zeros(2, dtype=torch.complex64)), TypeError, "DLPack's type 5"),
        (lambda: ops.silu(torch.zeros(2, requires_grad=True)), BufferError, "detach"),
        (lambda: ops.silu(torch.tensor([1j]).conj().imag), BufferError, "neg"),
        (lambda: ops.silu(zeros(*[1] * 7)), weft.ShapeError, "7 axes"),
        (lambda: ops.silu(np.broadcast_to(zeros(1), [2**46])), MemoryError, None),
        (lambda: ops.attention(*[zeros(2, 1, 1)] * 3, group=2), weft.ShapeError, "group is 2"),
        (lambda: ops.attention(*[zeros(2, 1, 1)] * 3, zeros(3, 1, 1)), weft.ShapeError, r"mask is \[3, 1, 1\]"),
        (lambda: ops.embedding([3], zeros(3, 2)), ValueError, "no row 3"),
        (lambda: ops.embedding([-1], zeros(3, 2)), ValueError, "no row -1"),
        (lambda: ops.embedding([2**32], zeros(3, 2)), ValueError, "cannot hold"),
        (lambda: ops.embedding([1.0], zeros(3, 2)), TypeError, "integers"),
        (lambda: ops.rope(zeros(2, 4), [0], [1, 1]), weft.ShapeError, r"positions \[1\]"),
        (lambda: ops.wkv4(zeros(2, 4), 0, 0, 0, zeros(4)), weft.ShapeError, r"need \[3, 4\]"),
        (lambda: ops.wkv6(zeros(1, 2, 4), zeros(3), 0, 0, 0), weft.ShapeError, r"k is \[3\]"),
        (lambda: ops.quantize(zeros(1, 33)), weft.ShapeError, "multiple of 32"),
        (lambda: ops.quantize(zeros(1, 32), "q9"), ValueError, "q9.*q4_0"),
        (lambda: ops.quantize(zeros(1, 32) + np.nan), ValueError, "nan"),
        (lambda: ops.set_threads(5000), ValueError, "1024"),
    ],
)
def test_a_refusal_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
