"""Each dtype's bytes against the gguf package's."""

import ctypes
import subprocess

import numpy as np
import pytest
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, quants


def convert(bin_dir, way, name, data):
    command = [bin_dir / "dtype_driver", way, name]
    return subprocess.run(command, input=data.tobytes(), capture_output=True, check=True).stdout


@pytest.mark.parametrize(
    "name", ["bf16", "q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "iq4_xs"]
)
def test_random_bytes_decode_as_in_gguf(bin_dir, name):
    kind = GGMLQuantizationType[name.upper()]
    blocks = np.random.default_rng(1).integers(0, 256, (4000, GGML_QUANT_SIZES[kind][1]), dtype=np.uint8)
    with np.errstate(invalid="ignore"):
        expected = quants.dequantize(blocks, kind).ravel()
    np.testing.assert_array_equal(np.frombuffer(convert(bin_dir, "decode", name, blocks), np.float32), expected)


@pytest.mark.parametrize(
    "name",
    [
        *("iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s"),
        *("mxfp4", "nvfp4", "f8_e4m3", "tq1_0", "tq2_0", "q1_0", "q2_0"),
    ],
)
def test_random_bytes_decode_to_the_bits_of_llama_cpps_own_package(bin_dir, llama_cpp_source, name):
    """The published package lacks some of these types. The sign of a zero counts here, and a NaN's payload does not."""
    kind = GGMLQuantizationType[name.upper()]
    blocks = np.random.default_rng(1).integers(0, 256, (4000, GGML_QUANT_SIZES[kind][1]), dtype=np.uint8)
    with np.errstate(invalid="ignore", over="ignore"):
        expected = quants.dequantize(blocks, kind).ravel()
    found = np.frombuffer(convert(bin_dir, "decode", name, blocks), np.float32)
    ours, theirs = (np.where(np.isnan(values), np.float32("nan"), values) for values in (found, expected))
    np.testing.assert_array_equal(ours.view(np.uint32), theirs.view(np.uint32))


@pytest.mark.parametrize("name", ["f16", "bf16", "q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "mxfp4"])
def test_floats_encode_as_in_gguf(bin_dir, name):
    # The package fuses a multiply-add that llama-quantize and weft do not, which shows only on values with few bits.
    values = np.random.default_rng(2).standard_normal((200, 256), dtype=np.float32)
    expected = quants.quantize(values, GGMLQuantizationType[name.upper()])
    assert convert(bin_dir, "encode", name, values) == expected.tobytes()


@pytest.mark.parametrize("name", ["q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "iq4_xs"])
def test_searched_scales_lose_no_more_than_llama_cpps(bin_dir, llama_cpp, name):
    folders = (llama_cpp, llama_cpp.parent / "lib")
    ggml = ctypes.CDLL(next(path for folder in folders for path in folder.glob("libggml-base.so*")))
    kind = GGMLQuantizationType[name.upper()]
    values = np.random.default_rng(3).standard_t(6, (400, 256)).astype(np.float32)
    ours = np.frombuffer(convert(bin_dir, "encode", name, values), np.uint8).reshape(400, -1)
    theirs = np.zeros_like(ours)
    sizes = [ctypes.c_int64(n) for n in (0, *values.shape)]
    ggml.ggml_quantize_chunk(kind.value, values.ctypes, theirs.ctypes, *sizes, None)
    our_error, their_error = (np.mean((quants.dequantize(blocks, kind) - values) ** 2) for blocks in (ours, theirs))
    assert our_error <= their_error < 0.2
