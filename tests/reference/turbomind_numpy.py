"""Writes TurboMind folders, reads them back and runs them in float64, with NumPy alone and nothing of weft's."""

import configparser

import numpy as np

BITS = {"int8": 8, "int4": 4}
BY_INPUT = ("attention.wo", "feed_forward.w2")


def random_model(heads=8, kv_heads=4, size=16, ffn=176, layers=2, vocab=90, bias=True):
    """The settings, and whole tensors in the folder's own terms: matrices are [in, out], and RoPE turns neighbours."""
    random = np.random.default_rng(1)
    width = heads * size
    settings = {
        "model_name": "llama",
        "head_num": heads,
        "kv_head_num": kv_heads,
        "size_per_head": size,
        "rotary_embedding": size,
        "inter_size": ffn,
        "num_layer": layers,
        "vocab_size": vocab,
        "norm_eps": 1e-3,
        "rope_theta": 500.0,
        "attn_bias": int(bias),
        "start_id": 1,
        "end_id": 2,
        "session_len": 200,
    }
    tensors = {
        "tok_embeddings.weight": random.normal(0, 1, (vocab, width)),
        "output.weight": random.normal(0, width**-0.5, (vocab, width)),
        "norm.weight": random.normal(1, 0.3, width),
    }
    shapes = {
        "attention.w_qkv": (width, width + 2 * kv_heads * size),
        "attention.wo": (width, width),
        "feed_forward.w1": (width, ffn),
        "feed_forward.w3": (width, ffn),
        "feed_forward.w2": (ffn, width),
    }
    for layer in range(layers):
        for norm in ("attention_norm", "ffn_norm"):
            tensors[f"layers.{layer}.{norm}.weight"] = random.normal(1, 0.3, width)
        for name, shape in shapes.items():
            tensors[f"layers.{layer}.{name}.weight"] = random.normal(0, shape[0] ** -0.5, shape)
            if bias and name.startswith("attention"):
                tensors[f"layers.{layer}.{name}.bias"] = random.normal(0, 0.3, shape[1])
    return settings, tensors


def quantise(matrix, bits):
    """Words of codes, scales and zeros: w = scale * code - zero."""
    matrix, top = matrix.astype(np.float32), np.float32(2**bits - 1)
    scales = ((matrix.max(0) - matrix.min(0)) / top).astype("<f2")
    zeros = (-matrix.min(0)).astype("<f2")
    codes = np.clip(np.rint((matrix + zeros.astype(np.float32)) / scales.astype(np.float32)), 0, top).astype("<u4")
    shifts = np.arange(0, 32, bits, dtype="<u4")[:, None]
    return (codes.reshape(-1, 32 // bits, matrix.shape[1]) << shifts).sum(1, dtype="<u4"), scales, zeros


def qkv_edges(settings, ranks=1):
    q, kv = (settings[heads] * settings["size_per_head"] // ranks for heads in ("head_num", "kv_head_num"))
    return [q, q + kv]


def write(folder, settings, tensors, weight_type="fp16", ranks=1, own_ranges=False, kv_scales=None):
    """With own_ranges, each rank quantises its inputs alone. kv_scales is [layer, rank, 2 or 4]."""
    folder.mkdir(parents=True)
    floats = "<f4" if weight_type == "fp32" else "<f2"

    def share(stem, values, rank):
        if stem.endswith(BY_INPUT):
            return values if values.ndim == 1 else np.split(values, ranks)[rank]
        parts = np.split(values, qkv_edges(settings), -1) if stem.endswith("w_qkv") else [values]
        return np.concatenate([np.split(part, ranks, -1)[rank] for part in parts], -1)

    for name, values in tensors.items():
        stem, kind = name.rsplit(".", 1)
        if ".attention." not in name and ".feed_forward." not in name:
            values.astype(floats).tofile(folder / name)
            continue
        for rank in range(ranks):
            if kind == "bias" or weight_type not in BITS:
                files = {kind: share(stem, values, rank).astype(floats)}
            else:
                parts = quantise(share(stem, values, rank) if own_ranges else values, BITS[weight_type])
                parts = parts if own_ranges else [share(stem, part, rank) for part in parts]
                files = dict(zip(("qweight", "scales", "zeros"), parts, strict=True))
            for ending, content in files.items():
                content.tofile(folder / f"{stem}.{rank}.{ending}")
    for layer, by_rank in enumerate([] if kv_scales is None else kv_scales):
        for rank, scales in enumerate(by_rank):
            scales.astype("<f4").tofile(folder / f"layers.{layer}.past_kv_scale.{rank}.weight")
    config = configparser.ConfigParser()
    config["llama"] = {**settings, "weight_type": weight_type, "tensor_para_size": ranks}
    with (folder / "config.ini").open("w") as file:
        config.write(file)
    return folder


class Folder:
    """Runs each rank's files apart and adds the results, as the ranks of a server would."""

    def __init__(self, path):
        config = configparser.ConfigParser()
        config.read(path / "config.ini")
        self.path, self.ini = path, config["llama"]
        self.size, self.ranks = self.ini.getint("size_per_head"), self.ini.getint("tensor_para_size")
        self.floats = "<f4" if self.ini["weight_type"] == "fp32" else "<f2"
        self.nearest_tie = 0.5  # of any value that the int8 cache has rounded, in steps

    def read(self, name, dtype=None):
        return np.fromfile(self.path / name, dtype or self.floats).astype(np.float64)

    def linear(self, x, stem):
        bits = BITS.get(self.ini["weight_type"])
        if not bits:
            return x @ self.read(f"{stem}.weight").reshape(x.shape[1], -1)
        scales, zeros = self.read(f"{stem}.scales"), self.read(f"{stem}.zeros")
        words = np.fromfile(self.path / f"{stem}.qweight", "<u4").reshape(-1, 1, scales.size)
        codes = words >> np.arange(0, 32, bits)[:, None] & 2**bits - 1
        return x @ (scales * codes.reshape(-1, scales.size) - zeros)

    def bias(self, stem):
        return self.read(f"{stem}.bias") if self.ini.getboolean("attn_bias") else 0

    def norm(self, x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + self.ini.getfloat("norm_eps")) * self.read(name)

    def rope(self, x):
        speeds = self.ini.getfloat("rope_theta") ** (-np.arange(0, self.size, 2) / self.size)
        turned = (x[..., ::2] + 1j * x[..., 1::2]) * np.exp(1j * np.arange(len(x))[:, None, None] * speeds)
        return np.stack([turned.real, turned.imag], -1).reshape(x.shape)

    def through_int8(self, x, scale, zero=0):
        steps = (x - zero) / scale
        self.nearest_tie = min(self.nearest_tie, np.abs(steps % 1 - 0.5).min())
        return np.clip(np.rint(steps), -128, 127) * scale + zero

    def attention(self, x, layer, rank, int8_kv):
        stem = f"{layer}.attention.w_qkv.{rank}"
        heads = {key: self.ini.getint(key) for key in ("head_num", "kv_head_num", "size_per_head")}
        parts = np.split(self.linear(x, stem) + self.bias(stem), qkv_edges(heads, self.ranks), -1)
        q, k, v = (part.reshape(len(x), -1, self.size) for part in parts)
        q, k = self.rope(q), self.rope(k)
        if int8_kv:
            of_keys, of_values = self.read(f"{layer}.past_kv_scale.{rank}.weight", "<f4").reshape(2, -1)
            k, v = self.through_int8(k, *of_keys), self.through_int8(v, *of_values)
        k, v = (part.repeat(q.shape[1] // part.shape[1], 1) for part in (k, v))
        scores = np.einsum("qhd,khd->hqk", q, k) / np.sqrt(self.size) + np.triu(np.full((len(x),) * 2, -np.inf), 1)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = np.einsum("hqk,khd->qhd", weights / weights.sum(-1, keepdims=True), v)
        return self.linear(mixed.reshape(len(x), -1), f"{layer}.attention.wo.{rank}")

    def feed_forward(self, x, layer, rank):
        gate, up = (self.linear(x, f"{layer}.feed_forward.{name}.{rank}") for name in ("w1", "w3"))
        return self.linear(gate / (1 + np.exp(-gate)) * up, f"{layer}.feed_forward.w2.{rank}")

    def logits(self, tokens, int8_kv=False):
        vocab, ranks = self.ini.getint("vocab_size"), range(self.ranks)
        x = self.read("tok_embeddings.weight").reshape(vocab, -1)[tokens]
        for layer in (f"layers.{i}" for i in range(self.ini.getint("num_layer"))):
            h = self.norm(x, f"{layer}.attention_norm.weight")
            x = x + sum(self.attention(h, layer, rank, int8_kv) for rank in ranks)
            x = x + self.bias(f"{layer}.attention.wo.0")
            h = self.norm(x, f"{layer}.ffn_norm.weight")
            x = x + sum(self.feed_forward(h, layer, rank) for rank in ranks)
        return self.norm(x, "norm.weight") @ self.read("output.weight").reshape(vocab, -1).T
