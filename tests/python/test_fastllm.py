"""fastllm's operator examples, called as its users call them. The answers are PyTorch's, in float64."""

import math

import numpy as np
import pytest
import weft as fastllm
from weft import ops


def tensor(values):
    return fastllm.Tensor(fastllm.float32, np.shape(values), np.ravel(values).tolist())


def check(result, expected):
    assert result.dims == list(np.shape(expected))
    np.testing.assert_allclose(result, expected, rtol=5e-7, atol=0)


X = tensor([[1, 5]])
Q, K, V = tensor([[[1, 2, 3], [4, 5, 6]]]), tensor([[[5, 6, 7], [8, 9, 10]]]), tensor([[[1, 1, 1], [2, 1, 3]]])


def test_linear():
    x, weight, bias = [[1, 2]], [[3, 4], [5, 5], [6, 7]], [0, 1, 1]
    assert ops.linear(input=tensor(x), weight=tensor(weight), bias=tensor(bias)).numpy().tolist() == [[11, 16, 21]]
    assert str(ops.linear(x, weight, bias)) == "[[11. 16. 21.]]"


def test_norms():
    check(ops.rms_norm(input=X, weight=tensor([[1, 3]]), eps=1e-6), [[0.277350087, 4.160251312]])
    check(ops.layer_norm(input=X, gamma=tensor([1, 1]), beta=tensor([0, 0])), [[-0.999998750, 0.999998750]])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("softmax", [[0.017986210, 0.982013790]]),
        ("silu", [[0.731058579, 4.966535745]]),
        ("gelu", [[0.841191991, 4.999999771]]),
        ("swiglu", [[5 * 0.731058579]]),
    ],
)
def test_activation(name, expected):
    check(ops.activation(input=X, activate_type=name), expected)
    check(getattr(fastllm, name)(X), expected)


def test_arithmetic():
    check(ops.matmul(input0=X, input1=tensor([[2], [1]]), alpha=0.5), [[3.5]])
    check(ops.mul(input=X, v=2), [[2, 10]])
    check(ops.add(input0=X, input1=X), [[2, 10]])


@pytest.mark.parametrize("kind", [0, 1])
@pytest.mark.parametrize(
    ("scale", "mask", "expected"),
    [
        (1 / math.sqrt(3), fastllm.Tensor(), [[[1.999969333, 1, 2.999938667], [2, 1, 3]]]),
        (0.1, fastllm.Tensor(), [[[1.858148935, 1, 2.716297870], [1.989013057, 1, 2.978026115]]]),
        (0.1, tensor([[0, 1], [0, 0]]), [[[1, 1, 1], [1.989013057, 1, 2.978026115]]]),
        (0.1, tensor([[1, 1], [0, 0.99]]), [[[0, 0, 0], [1.989013057, 1, 2.978026115]]]),
    ],
)
def test_attention(scale, mask, expected, kind):
    check(ops.attention(Q, K, V, mask, group=1, scale=scale, attentionType=kind), expected)


def test_other_attention_types_raise():
    with pytest.raises(ValueError, match="attentionType is 2"):
        ops.attention(Q, K, V, fastllm.Tensor(), group=1, scale=1, attentionType=2)
