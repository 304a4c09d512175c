"""RWKV 4 to 7 in float64, on tensors in the authors' names and layout, and a reader of rwkv.cpp's files into those."""

import re
import struct

import gguf
import numpy as np

Type = gguf.GGMLQuantizationType
BIN_DTYPES = {0: Type.F32, 1: Type.F16, 2: Type.Q4_0, 3: Type.Q4_1, 7: Type.Q5_0, 8: Type.Q5_1, 9: Type.Q8_0}


def read_bin(path, version):
    """Decodes every tensor, and undoes what rwkv.cpp's converter did to it."""
    data, at, tensors = path.read_bytes(), 24, {}
    while at < len(data):
        rank, length, dtype = struct.unpack_from("<3I", data, at)
        shape = struct.unpack_from(f"<{rank}I", data, at + 12)[::-1]
        at += 12 + 4 * rank + length
        name = data[at - length : at].decode()
        block, block_bytes = gguf.GGML_QUANT_SIZES[BIN_DTYPES[dtype]]
        raw = np.frombuffer(data, np.uint8, int(np.prod(shape)) // block * block_bytes, at).copy()
        at += raw.size
        value = gguf.dequantize(raw, BIN_DTYPES[dtype]).astype(np.float64).reshape(shape)
        with np.errstate(divide="ignore"):
            if name.endswith("time_decay") and version != "6":
                value = np.log(-value if version == "4" else -np.log(value))
            if name.endswith("time_first") and version == "5.1":
                value = np.log(value)
        if re.search(r"(_w|att\.[wavg])[12]$", name):
            value = value.swapaxes(-1, -2)
        if name.endswith("x_rwkvag"):
            tensors |= {name.replace("rwkvag", letter): part for letter, part in zip("rwkvag", value, strict=True)}
        else:
            tensors[name] = value
    return tensors


def sigmoid(x):
    return (1 + np.tanh(x / 2)) / 2


class Part:
    """The tensors whose names have one prefix."""

    def __init__(self, tensors, prefix):
        self.tensors, self.prefix = tensors, prefix

    def __getitem__(self, name):
        return np.asarray(self.tensors[self.prefix + name], np.float64)

    def vector(self, name):
        return self[name].ravel()

    def linear(self, name, x):
        return x @ self[f"{name}.weight"].T

    def norm(self, name, x, eps=1e-5):
        """Over the last axis of [tokens, dim] or [tokens, heads, size], giving [tokens, dim]."""
        unit = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps)
        return unit.reshape(len(x), -1) * self[f"{name}.weight"] + self[f"{name}.bias"]


def shifter(part, version, x):
    """A function from an input's letter to its mix of each token and the one before."""
    before = np.vstack([np.zeros_like(x[:1]), x[:-1]])
    if version < "6":
        return lambda c: before + part.vector(f"time_mix_{c}") * (x - before)
    return lambda c, more=0: x + (part.vector(f"time_maa_{c}" if version == "6" else f"x_{c}") + more) * (before - x)


def time_mix_4(att, mixed):
    k, v = att.linear("key", mixed("k")), att.linear("value", mixed("v"))
    y = np.empty_like(v)
    for t in range(len(k)):
        exponents = k[: t + 1] - np.arange(t - 1, -2, -1)[:, None] * np.exp(att.vector("time_decay"))
        exponents[t] = k[t] + att.vector("time_first")
        weights = np.exp(exponents - exponents.max(0))
        y[t] = (weights * v[: t + 1]).sum(0) / weights.sum(0)
    return sigmoid(att.linear("receptance", mixed("r"))) * y


def time_mix_5_6(att, mixed, version, eps):
    u = np.exp(att["time_first"]) if version == "5.1" else att["time_faaaa"]
    u = u.reshape(len(u), -1, 1)
    x, decay = {c: mixed(c) for c in ("kvr" if version == "5.1" else "kvrg")}, att["time_decay"].reshape(1, -1)
    if version == "6":
        z = np.split(np.tanh(mixed("x") @ att["time_maa_w1"]), 5, axis=1)
        x = {c: mixed(c, z[i] @ att["time_maa_w2"][i]) for i, c in enumerate("wkvrg")}
        decay = decay + np.tanh(x["w"] @ att["time_decay_w1"]) @ att["time_decay_w2"]
    tokens, heads = len(x["k"]), len(u)
    w = np.exp(-np.exp(decay)).reshape(len(decay), heads, -1, 1)
    r, k, v = (att.linear(name, x[name[0]]).reshape(tokens, heads, -1) for name in ("receptance", "key", "value"))
    state, y = 0, np.empty_like(r)
    for t in range(tokens):
        kv = k[t, :, :, None] * v[t, :, None, :]
        y[t] = np.einsum("hi,hij->hj", r[t], u * kv + state)
        state = w[t % len(w)] * state + kv
    y = att.norm("ln_x", y, eps)
    if version == "5.1":
        return y
    gate = att.linear("gate", x["g"])
    return y * gate * sigmoid(gate)


def time_mix_7(att, mixed, values, eps):
    r, k, v = (att.linear(name, mixed(name[0])) for name in ("receptance", "key", "value"))
    w = np.exp(-np.exp(-0.5) * sigmoid(att.vector("w0") + np.tanh(mixed("w") @ att["w1"]) @ att["w2"]))
    a = sigmoid(att.vector("a0") + mixed("a") @ att["a1"] @ att["a2"])
    values.append(v)
    if len(values) > 1:
        v = v + (values[0] - v) * sigmoid(att.vector("v0") + mixed("v") @ att["v1"] @ att["v2"])
    kappa, k = k * att.vector("k_k"), k * (1 + (a - 1) * att.vector("k_a"))
    heads, size = att["r_k"].shape
    r, k, v, w, a, kappa = (x.reshape(-1, heads, size) for x in (r, k, v, w, a, kappa))
    kappa = kappa / np.maximum(np.linalg.norm(kappa, axis=-1, keepdims=True), 1e-12)
    state, y = np.zeros((heads, size, size)), np.empty_like(r)
    for t in range(len(r)):
        transition = w[t, :, None] * np.eye(size) - kappa[t, :, :, None] * (kappa[t] * a[t])[:, None]
        state = state @ transition + v[t, :, :, None] * k[t, :, None]
        y[t] = np.einsum("hij,hj->hi", state, r[t])
    bonus = (v * (r * k * att["r_k"]).sum(-1, keepdims=True)).reshape(len(r), -1)
    return (att.norm("ln_x", y, eps) + bonus) * (sigmoid(mixed("g") @ att["g1"]) @ att["g2"])


def logits(version, tensors, tokens, group_eps=64e-5):
    """[tokens, vocab], from a fresh state."""
    model, values = Part(tensors, ""), []
    x = model.norm("blocks.0.ln0", model["emb.weight"][tokens])
    for layer in range(sum(name.endswith(".ln1.weight") for name in tensors)):
        block, att, ffn = (Part(tensors, f"blocks.{layer}.{name}") for name in ("", "att.", "ffn."))
        mixed = shifter(att, version, block.norm("ln1", x))
        if version == "4":
            y = time_mix_4(att, mixed)
        elif version == "7":
            y = time_mix_7(att, mixed, values, group_eps)
        else:
            y = time_mix_5_6(att, mixed, version, group_eps)
        x = x + att.linear("output", y)
        mixed = shifter(ffn, version, block.norm("ln2", x))
        y = ffn.linear("value", np.maximum(ffn.linear("key", mixed("k")), 0) ** 2)
        x = x + (y if version == "7" else sigmoid(ffn.linear("receptance", mixed("r"))) * y)
    return model.linear("head", model.norm("ln_out", x))
