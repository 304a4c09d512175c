"""Writes RWKV models with random weights, as rwkv.cpp .bin and llama.cpp GGUF files, for timing and for tests.

    python bench/synth_rwkv.py FOLDER

leaves rwkv4-FP16.bin (the shape of RWKV-4 169M), and rwkv7-FP16.bin and rwkv7-F16.gguf (that of RWKV-7 0.1B).
"""

import argparse
import re
import struct
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]
Tensors = dict[str, Array]

LOW_RANK = re.compile(r"att\.(time_(maa|decay)_w[12]|[wavg][12])$")


@dataclass(frozen=True)
class Shape:
    version: str  # "4", "5.1", "5.2", "6" or "7"
    vocab: int
    dim: int = 768
    layers: int = 12
    ffn: int = 3072
    head_size: int = 64
    mix_rank: int = 32
    decay_rank: int = 64
    rate_rank: int = 64
    value_rank: int = 32
    gate_rank: int = 128


def checkpoint(shape: Shape, seed: int = 0) -> Tensors:
    """Tensors under the authors' names and shapes, at scales where each of them moves the logits."""
    random = np.random.default_rng(seed)
    dim, version = shape.dim, shape.version
    vector, heads = (1, 1, dim), (dim // shape.head_size, shape.head_size)

    def uniform(low: float, high: float, size: tuple[int, ...]) -> Array:
        return random.uniform(low, high, size).astype(np.float32)

    def matrix(*size: int, inputs_axis: int = -1) -> Array:
        return random.standard_normal(size, dtype=np.float32) / np.float32(size[inputs_axis] ** 0.5)

    def norm(name: str) -> Tensors:
        return {f"{name}.weight": uniform(0.5, 1.5, (dim,)), f"{name}.bias": uniform(-0.3, 0.3, (dim,))}

    def shares(prefix: str, letters: str) -> Tensors:
        return {prefix + letter: uniform(0, 1, vector) for letter in letters}

    def low_rank(name: str, rank: int) -> Tensors:
        return {f"{name}1": matrix(dim, rank, inputs_axis=0), f"{name}2": matrix(rank, dim, inputs_axis=0)}

    def time_mix() -> Tensors:
        att = {f"{name}.weight": matrix(dim, dim) for name in ("receptance", "key", "value", "output")}
        if version != "4":
            att |= norm("ln_x")
        if version in ("4", "5.1"):
            size = (dim,) if version == "4" else heads[:1]
            return (
                att
                | shares("time_mix_", "kvr")
                | {"time_decay": uniform(-4, 1, size), "time_first": uniform(-1, 1, size)}
            )
        if version == "7":
            att |= shares("x_", "rwkvag") | {name: uniform(-1, 1, vector) for name in ("w0", "a0", "v0", "k_k", "k_a")}
            att |= low_rank("w", shape.decay_rank) | low_rank("a", shape.rate_rank)
            att |= low_rank("v", shape.value_rank) | low_rank("g", shape.gate_rank)
            return att | {"r_k": uniform(-0.3, 0.3, heads)}
        att |= {"gate.weight": matrix(dim, dim), "time_faaaa": uniform(-1, 1, heads)}
        if version == "5.2":
            return att | shares("time_mix_", "kvrg") | {"time_decay": uniform(-4, 1, heads)}
        att |= shares("time_maa_", "xwkvrg") | low_rank("time_decay_w", shape.decay_rank)
        att["time_maa_w1"] = matrix(dim, 5 * shape.mix_rank, inputs_axis=0)
        att["time_maa_w2"] = matrix(5, shape.mix_rank, dim, inputs_axis=1) * np.float32(0.3)
        return att | {"time_decay": uniform(-4, 0, vector)}

    def channel_mix() -> Tensors:
        ffn = {"key.weight": matrix(shape.ffn, dim), "value.weight": matrix(dim, shape.ffn)}
        if version == "7":
            return ffn | shares("x_", "k")
        ffn["receptance.weight"] = matrix(dim, dim)
        return ffn | shares("time_maa_" if version == "6" else "time_mix_", "kr")

    tensors = {"emb.weight": matrix(shape.vocab, dim)} | norm("blocks.0.ln0")
    for layer in range(shape.layers):
        tensors |= norm(f"blocks.{layer}.ln1") | norm(f"blocks.{layer}.ln2")
        tensors |= {f"blocks.{layer}.att.{name}": value for name, value in time_mix().items()}
        tensors |= {f"blocks.{layer}.ffn.{name}": value for name, value in channel_mix().items()}
    return tensors | norm("ln_out") | {"head.weight": matrix(shape.vocab, dim)}


def outputs_first(tensors: Tensors) -> Tensors:
    """With the low-rank matrices as [outputs, inputs], as both formats hold them."""
    return {name: value.swapaxes(-1, -2) if LOW_RANK.search(name) else value for name, value in tensors.items()}


def fuse(tensors: Tensors, prefix: str, letters: str, fused: str, shape: Shape) -> None:
    """Replaces each layer's vectors of token shift with one tensor of [letters, 1, 1, dim]."""
    for layer in range(shape.layers):
        parts = [tensors.pop(f"blocks.{layer}.att.{prefix}{letter}") for letter in letters]
        tensors[f"blocks.{layer}.att.{fused}"] = np.stack(parts)


def write_bin(path: Path, shape: Shape, tensors: Tensors, half: bool) -> None:
    """As rwkv.cpp's converter does, at FP16 or FP32."""
    tensors = outputs_first(tensors)
    heads = shape.dim // shape.head_size
    if shape.version == "7":
        fuse(tensors, "x_", "rwkvag", "x_rwkvag", shape)
    with path.open("wb") as out:
        out.write(struct.pack("<6I", 0x67676D66, 101, shape.vocab, shape.dim, shape.layers, half))
        for name, value in tensors.items():
            if ".time_" in name:
                value = np.atleast_1d(value.squeeze())
            if name.endswith("x_rwkvag"):
                value = value[:, 0]
            if name.endswith("time_decay") and shape.version != "6":
                value = -np.exp(value) if shape.version == "4" else np.exp(-np.exp(value))
            if name.endswith("time_first") and shape.version == "5.1":
                value = np.exp(value)
            if name.endswith(("time_decay", "time_first", "time_faaaa")) and shape.version != "4":
                value = value.reshape(heads, -1, 1)
            narrow = half and value.ndim == 2 and ".time_" not in name and not name.endswith("r_k")
            out.write(struct.pack(f"<{3 + value.ndim}I", value.ndim, len(name), narrow, *value.shape[::-1]))
            out.write(name.encode() + value.astype("<f2" if narrow else "<f4").tobytes())


GGUF_NAMES = [
    (r"^emb\.", "token_embd."),
    (r"^blocks\.0\.ln0", "token_embd_norm"),
    (r"^ln_out", "output_norm"),
    (r"^head", "output"),
    (r"^blocks", "blk"),
    (r"ln1", "attn_norm"),
    (r"ln2", "attn_norm_2"),
    (r"ln_x", "ln"),
    (r"time_maa_(w[12])", r"\1"),
    (r"(time_maa_|(?<=ffn\.)x_)", "lerp_"),
    (r"time_faaaa", "first"),
    (r"time_decay", "decay"),
    (r"att\.", "time_mix_"),
    (r"ffn\.", "channel_mix_"),
    (r"(?<!\.weight)(?<!\.bias)$", ".weight"),
]


def gguf_name(name: str) -> str:
    for pattern, replacement in GGUF_NAMES:
        name = re.sub(pattern, replacement, name)
    return name


def write_gguf(
    path: Path, shape: Shape, tensors: Tensors, half: bool, rescale_every: int = 0, fused: bool = True
) -> None:
    """As llama.cpp's converter does for versions 6 and 7, with bytes as tokens. Older version 6 files are not fused."""
    arch = f"rwkv{shape.version}"
    tensors = outputs_first(tensors)
    writer = gguf.GGUFWriter(path, arch)
    writer.add_context_length(1 << 20)
    writer.add_embedding_length(shape.dim)
    writer.add_block_count(shape.layers)
    writer.add_feed_forward_length(shape.ffn)
    writer.add_wkv_head_size(shape.head_size)
    writer.add_head_count(0)
    writer.add_layer_norm_eps(1e-5)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16 if half else gguf.LlamaFileType.ALL_F32)
    writer.add_tokenizer_model("rwkv")
    spare = shape.vocab - 257
    writer.add_token_list(["<s>", *(repr(bytes([b]))[2:-1] for b in range(256)), *(f"[PAD{i}]" for i in range(spare))])
    writer.add_token_types([gguf.TokenType.CONTROL] + [gguf.TokenType.NORMAL] * 256 + [gguf.TokenType.UNUSED] * spare)
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(0)
    if shape.version == "6":
        writer.add_time_mix_extra_dim(shape.mix_rank)
        writer.add_time_decay_extra_dim(shape.decay_rank)
        writer.add_rescale_every_n_layers(rescale_every)
        if fused:
            fuse(tensors, "time_maa_", "wkvrg", "lerp_fused", shape)
        for layer in range(shape.layers if rescale_every else 0):
            for name in (f"blocks.{layer}.att.output.weight", f"blocks.{layer}.ffn.value.weight"):
                tensors[name] = tensors[name] / np.float32(2 ** (layer // rescale_every))
    else:
        writer.add_decay_lora_rank(shape.decay_rank)
        writer.add_iclr_lora_rank(shape.rate_rank)
        writer.add_value_residual_mix_lora_rank(shape.value_rank)
        writer.add_gate_lora_rank(shape.gate_rank)
        fuse(tensors, "x_", "rwkvag", "lerp_fused", shape)
        tensors |= {f"blocks.0.att.v{i}": tensors[f"blocks.0.att.a{i}"] for i in range(3)}  # unused, but required
    for name, value in tensors.items():
        if name.endswith("r_k") or value.shape == (1, 1, shape.dim):
            value = value.ravel()
        narrow = half and value.ndim == 2 and not re.search(r"\.time_|att\.w[12]", name)
        writer.add_tensor(gguf_name(name), np.ascontiguousarray(value, np.float16 if narrow else np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder: Path = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for shape in (Shape("4", vocab=50277), Shape("7", vocab=65536)):
        tensors = checkpoint(shape)
        # rwkv.cpp aborts on tensors that it does not use, as version 7's first layer has.
        used = {name: value for name, value in tensors.items() if not re.fullmatch(r"blocks\.0\.att\.v[012]", name)}
        write_bin(folder / f"rwkv{shape.version}-FP16.bin", shape, used, half=True)
        if shape.version == "7":
            write_gguf(folder / "rwkv7-F16.gguf", shape, tensors, half=True)


if __name__ == "__main__":
    main()
