"""Quantises the matrices of any saved folder as today's tools do, and decodes them with those tools' own functions."""

import functools
import importlib
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers.integrations.finegrained_fp8 import Fp8Dequantize

PACKAGES = ("compressed-tensors==0.21.0", "loguru==0.8.0", "psutil==7.2.2")
FP8 = torch.float8_e4m3fn


@functools.cache
def package_folder():
    """Installs compressed-tensors into the cache that ./dev uses."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "weft" / PACKAGES[0].replace("==", "-")
    if not (folder / ".complete").exists():
        command = [sys.executable, "-m", "pip", "install", "--no-deps", "--upgrade", "--target", folder, *PACKAGES]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode != 0:
            pytest.skip(f"needs {PACKAGES[0]}, which pip could not install: {done.stderr[-200:]}")
        (folder / ".complete").touch()
    return str(folder)


def published(module):
    """transformers behaves differently if it can find the package, so that lasts only for the import."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(package_folder())
        return importlib.import_module(f"compressed_tensors.{module}")


def peaks(values, height, width):
    """The greatest magnitude in each tile, spread so that neighbours' scales differ widely."""
    tiles = torch.nn.functional.max_pool2d(values.abs()[None], (height, width), ceil_mode=True)[0]
    return tiles * (1 + torch.rand(tiles.shape))


def spread(scales, shape, height, width):
    return scales.repeat_interleave(height, -2).repeat_interleave(width, -1)[..., : shape[-2], : shape[-1]]


def compressed_config(layout, **weights):
    group = {"targets": ["Linear"], "weights": weights}
    return {"quant_method": "compressed-tensors", "format": layout, "config_groups": {"group_0": group}}


@dataclass
class Fp8:
    """`tile` is rows and columns, with None for all of them."""

    tile: tuple = (128, 128)
    ending: str = "_scale_inv"
    scale_dtype: torch.dtype = torch.float32

    def config(self):
        if self.ending == "_scale_inv":
            return {"quant_method": "fp8", "weight_block_size": list(self.tile) if all(self.tile) else None}
        return compressed_config("float-quantized", num_bits=8, type="float", strategy="channel")

    def __call__(self, values):
        tile = [size or whole for size, whole in zip(self.tile, values.shape[-2:], strict=True)]
        scales = peaks(values, *tile) / 448
        if self.scale_dtype == torch.uint8:
            stored = (scales.log2().ceil() + 127).byte()
            scales = (stored - 127.0).exp2()
        else:
            stored = scales.to(self.scale_dtype)
            scales = stored.float()
        codes = (values / spread(scales, values.shape, *tile)).clamp(-448, 448).to(FP8)
        if all(whole % size == 0 for size, whole in zip(tile, values.shape[-2:], strict=True)):
            decoded = Fp8Dequantize(None)._dequantize_one(codes, stored, torch.float32)
        else:  # only transformers' kernels take a last tile that is cut short
            decoded = codes.float() * spread(scales, values.shape, *tile)
        if self.tile != (None, None) or values.ndim > 2:
            return {"": codes, self.ending: stored}, decoded
        return {"": codes, self.ending: stored.reshape(()), ".activation_scale": torch.tensor(0.1)}, decoded


@dataclass
class Integers:
    bits: int = 4
    group: int | None = 32
    symmetric: bool = True
    scale_dtype: torch.dtype = torch.bfloat16
    layout: str = "pack-quantized"
    shuffled: bool = False

    def weights(self):
        strategy = {"strategy": "group", "group_size": self.group} if self.group else {"strategy": "channel"}
        return {"num_bits": self.bits, "type": "int", "symmetric": self.symmetric, **strategy}

    def config(self):
        return compressed_config(self.layout, **self.weights())

    def __call__(self, values):
        scheme = published("quantization").QuantizationScheme(targets=["Linear"], weights=self.weights())
        compressor = published("compressors").BaseCompressor.get_value_from_registry(self.layout)
        scales = (peaks(values, 1, self.group or values.shape[1]) / 2**self.bits).to(self.scale_dtype)
        state = {"weight": values, "weight_scale": scales.float()}
        if not self.symmetric:
            state["weight_zero_point"] = torch.randint(-3, 4, scales.shape, dtype=torch.int8)
        state = compressor.compress(state, scheme)
        decoded = compressor.decompress(state, scheme)["weight"]
        tensors = {name.removeprefix("weight"): tensor for name, tensor in state.items()} | {"_scale": scales}
        if not self.shuffled:
            return tensors, decoded
        # Act-order, which the package wrote until 0.13.
        packing, order = published("compressors.pack_quantized.helpers"), torch.randperm(values.shape[1])
        codes = packing.unpack_from_int32(tensors["_packed"], self.bits, values.shape)
        tensors["_packed"] = packing.pack_to_int32(codes[:, order], self.bits)
        return tensors | {"_g_idx": (order // self.group).int()}, decoded[:, order]


@dataclass
class Fp4:
    """`tool` is "mxfp4" or "nvfp4" for compressed-tensors' names, or "modelopt"."""

    tool: str

    def config(self):
        if self.tool == "modelopt":
            return {"quant_method": "modelopt", "quant_algo": "NVFP4"}
        size = 32 if self.tool == "mxfp4" else 16
        return compressed_config(f"{self.tool}-pack-quantized", num_bits=4, type="float", group_size=size)

    def __call__(self, values):
        rows, columns = values.shape
        codes = torch.randint(256, (rows, columns // 2), dtype=torch.uint8)
        levels = published("compressors.nvfp4.helpers").unpack_fp4_from_uint8(codes, rows, columns).float()
        if self.tool == "mxfp4":
            exponents = torch.randint(120, 123, (rows, columns // 32), dtype=torch.uint8)
            return {"_packed": codes, "_scale": exponents}, Fp8Dequantize(None)._dequantize_one(
                codes.view(torch.int8), exponents, torch.float32
            )
        scales = (448 * torch.rand(rows, columns // 16) ** 2).to(FP8)
        factor = values.std() / 600 * (0.5 + torch.rand(()))
        decoded = levels * scales.float().repeat_interleave(16, 1) * factor
        if self.tool == "modelopt":
            return {"": codes, "_scale": scales, "_scale_2": factor, ".input_scale": torch.tensor(0.1)}, decoded
        return {"_packed": codes, "_scale": scales, "_global_scale": 1 / factor.reshape(1)}, decoded


class Gptq:
    """Groups of 32 with zeros of 8. test_packed.py holds the layout to AutoGPTQ's."""

    def config(self):
        return {"quant_method": "gptq", "bits": 4, "group_size": 32, "checkpoint_format": "gptq_v2"}

    def __call__(self, values):
        tensors, decoded = Integers(scale_dtype=torch.float16)(values)
        scales = tensors["_scale"].T
        zeros = torch.full((len(scales), len(values) // 8), 0x88888888 - 2**32, dtype=torch.int32)
        return {".qweight": tensors["_packed"].T, ".scales": scales, ".qzeros": zeros}, decoded


def is_projection(name, values):
    return "proj" in name and values.ndim > 1 and not name.endswith("bias")


def quantised(source, scheme, chosen=is_projection):
    """Two copies of a folder of floats: one quantised, and one with the floats that its codes stand for."""
    torch.manual_seed(3)
    floats, packed = load_file(source / "model.safetensors"), {}
    for name, values in floats.items():
        if not chosen(name, values):
            packed[name] = values
            continue
        tensors, floats[name] = scheme(values)
        for ending, tensor in tensors.items():
            packed[(name.removesuffix(".weight") if ending.startswith(".") else name) + ending] = tensor
    folders = [shutil.copytree(source, source.with_name(name)) for name in ("quantised", "decoded")]
    for folder, tensors in zip(folders, (packed, floats), strict=True):
        contiguous = {name: tensor.contiguous() for name, tensor in tensors.items()}
        save_file(contiguous, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((source / "config.json").read_text())
    (folders[0] / "config.json").write_text(json.dumps(config | {"quantization_config": scheme.config()}))
    return folders
