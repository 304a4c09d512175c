"""State files: resuming through the weft program, and the format as docs/states.md defines it."""

import subprocess
import zlib

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

TOKENS = list(b"Call me Ishmael. Some years ago, never mind how long precisely, having little or no money")
RWKV = [f"rwkv/tiny-rwkv-{name}" for name in ("4v0-660K", "5v1-730K", "5v2-730K", "6v0-1m", "7v0-834K")]


@pytest.fixture
def logits(bin_dir, shared, tmp_path):
    """The logits, or with fails=True the error message."""

    def run(model, tokens, *flags, fails=False):
        command = ["logits", shared / "data" / model, "--tokens", ",".join(map(str, tokens)), *flags]
        done = subprocess.run([bin_dir / "weft", *command, "-o", tmp_path / "out.npy"], capture_output=True, text=True)
        assert done.returncode == (2 if fails else 0), done.stderr
        return done.stderr if fails else np.load(tmp_path / "out.npy")

    return run


@pytest.mark.parametrize(
    "model", ["llama/stories260K", *(f"{name}-{dtype}.bin" for name in RWKV for dtype in ("FP32", "Q5_1"))]
)
def test_a_sequence_single_steps_and_resuming_give_the_same_bits(logits, tmp_path, model):
    state = tmp_path / "state"
    parts = [
        logits(model, TOKENS[:5], "--save-state", state),
        logits(model, TOKENS[5:70], "--load-state", state, "--save-state", state, "--chunk", "1"),
        logits(model, TOKENS[70:], "--load-state", state, "--threads", "1"),
    ]
    assert np.concatenate(parts).tobytes() == logits(model, TOKENS).tobytes()


def test_another_model_of_the_same_shapes_refuses_a_state(logits, tmp_path):
    state = tmp_path / "state"
    logits(f"{RWKV[4]}-FP32.bin", TOKENS, "--save-state", state)
    for other in (f"{RWKV[4]}-Q5_1.bin", f"{RWKV[3]}-FP32.bin", "llama/stories260K"):
        assert f"{state}: is the state of another model" in logits(other, [1], "--load-state", state, fails=True)


def pattern(count):
    x = 0
    return [x := (x * 6364136223846793005 + 1442695040888963407) % 2**64 for _ in range(count)]


def bands(matrix):
    products = matrix.astype(np.float64) @ [(x >> 40) / 2**23 - 1 for x in pattern(matrix.shape[1])]
    return [sketch(products[first : first + 64])[0] for first in range(0, len(products), 64)]


def sketch(values):
    values = np.asarray(values, np.float32).astype(np.float64)
    if values.ndim == 2:
        count = min(16, len(values))
        values = values[np.arange(count) * len(values) // count].ravel()
    signs = [-1 if x >> 63 else 1 for x in pattern(len(values))]
    return [values @ np.array(signs), np.linalg.norm(values)]


def checksums(tensors, metadata):
    parts = [metadata["length"].encode(), *(tensors[key].tobytes() for key in sorted(tensors))]
    return np.array([zlib.crc32(part) for part in parts], np.uint32)


def test_a_file_made_from_the_definition_and_transformers_cache_is_the_same_state(logits, shared, tmp_path):
    import torch
    from transformers import AutoModelForCausalLM

    name = "llama/stories260K"
    model = AutoModelForCausalLM.from_pretrained(shared / "data" / name)
    with torch.no_grad():
        cache = model(torch.tensor([TOKENS[:70]]), use_cache=True).past_key_values
    entries = load_file(shared / "data" / name / "model.safetensors") | {
        "config.eps": [1e-5],
        "config.rope": [*np.log(model.model.rotary_emb.inv_freq.numpy()), 1],
        "config.windows": [],
    }
    tensors = {"fingerprint": np.array([sketch(entries[key]) for key in sorted(entries)])}
    tensors["bands"] = np.concatenate([bands(entries[key]) for key in sorted(entries) if np.ndim(entries[key]) == 2])
    for index, layer in enumerate(cache.layers):
        for part in ("keys", "values"):
            tensors[f"layers.{index}.{part}"] = getattr(layer, part)[0].transpose(0, 1).contiguous().numpy()
    metadata = {"format": "weft-state", "version": "2", "kind": "kv_cache", "length": "70"}
    save_file(tensors | {"checksums": checksums(tensors, metadata)}, tmp_path / "theirs", metadata)

    logits(name, TOKENS[:70], "--kv", "f32", "--save-state", tmp_path / "ours")
    with safe_open(tmp_path / "ours", "np") as ours:
        assert ours.metadata() == metadata
        assert sorted(ours.keys()) == sorted(["checksums", *tensors])
        written = {key: ours.get_tensor(key) for key in tensors}
        np.testing.assert_array_equal(ours.get_tensor("checksums"), checksums(written, metadata), strict=True)
        for key, expected in tensors.items():
            np.testing.assert_allclose(ours.get_tensor(key), expected, rtol=1e-4, atol=1e-4, strict=True)
    resumed = logits(name, TOKENS[70:], "--load-state", tmp_path / "theirs")
    np.testing.assert_allclose(resumed, logits(name, TOKENS, "--kv", "f32")[70:], rtol=0, atol=1e-4)
