"""RWKV through the weft program, against recorded logits, float64, the rwkv package, transformers and llama.cpp."""

import importlib.util
import json
import os
import re
import struct
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np
import pytest
import rwkv_float64
import torch
from safetensors.numpy import save_file

sys.path.append(str(Path(__file__).resolve().parents[2] / "bench"))
import synth_rwkv  # noqa: E402

BOUND = 1e-4
TINY = {"4": "4v0-660K", "5.1": "5v1-730K", "5.2": "5v2-730K", "6": "6v0-1m", "7": "7v0-834K"}
TINY_TOKENS = list(b'"in')
TOKENS = np.random.default_rng(1).integers(0, 300, 24).tolist()
PILE_TOKENS = (
    "4,3631,4420,2412,953,432,391,30567,87,15,14161,7092,273,416,27767,55,342,2412,953,432,3806,7092,273,416,27767,55,"
    "15,187,4,19039,2412,953,497,4561,342,416,27767,55,14,21,14,49,587,14,17809,46,14,938,14256,28950,14,1438,1508,15,"
    "81,394,1566,275,8462,22097,348,15,187,4,43825,27,15548,7277,64,3113,64,14005,64,39595,15,4789,10269,61,18992,61,"
    "7265,64,30217,39297,15,20963,330,27,190,30567,87,15,14161,14,17809,46,15,4805"
)
every_version = pytest.mark.parametrize("version", TINY)


def small(version, **changes):
    """Several heads, and a different size for every extent, so that no two can be confused."""
    ranks = {"mix_rank": 12, "decay_rank": 20, "rate_rank": 28, "value_rank": 8, "gate_rank": 36}
    return replace(synth_rwkv.Shape(version, vocab=300, dim=96, layers=3, ffn=160, head_size=24, **ranks), **changes)


def error(got, right):
    """The largest difference, over each token's largest logit where that is above 1. A NaN is in no bound."""
    assert got.shape == right.shape
    return (np.abs(got - right) / np.maximum(1, np.abs(right).max(-1, keepdims=True))).max()


def log_softmax(x):
    x = x.astype(np.float64) - x.max(-1, keepdims=True)
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


def save_pth(path, tensors, dtype=torch.float32):
    torch.save({name: torch.from_numpy(value).to(dtype) for name, value in tensors.items()}, path)
    return path


@pytest.fixture
def weft(bin_dir):
    return lambda *args: subprocess.run([bin_dir / "weft", *map(str, args)], capture_output=True, errors="replace")


@pytest.fixture
def logits(weft, tmp_path):
    def run(model, tokens, *flags):
        out = tmp_path / "logits.npy"
        done = weft("logits", model, "--tokens", ",".join(map(str, tokens)), "-o", out, *flags)
        assert done.returncode == 0, done.stderr
        return np.load(out)

    return run


def tiny(shared, version, dtype):
    return shared / "data" / "rwkv" / f"tiny-rwkv-{TINY[version]}-{dtype}.bin"


@every_version
def test_fp32_files_give_their_recorded_logits(logits, shared, version):
    expected = np.fromfile(shared / "data" / "rwkv" / f"expected-logits-{TINY[version]}.bin", "<f4")
    assert error(logits(tiny(shared, version, "FP32"), TINY_TOKENS)[-1], expected) < BOUND


@every_version
@pytest.mark.parametrize("dtype", ["FP16", "Q5_0", "Q5_1"])
def test_narrow_files_match_float64_on_their_decoded_weights(logits, shared, version, dtype):
    path, tokens = tiny(shared, version, dtype), TINY_TOKENS + list(b' the beginning" was the word')
    group_eps = 1e-5 if version.startswith("5") else 64e-5
    exact = rwkv_float64.logits(version, rwkv_float64.read_bin(path, version), tokens, group_eps)
    assert error(logits(path, tokens, "--activations", "f32"), exact) < BOUND
    right, rounded = log_softmax(exact), log_softmax(logits(path, tokens, "--activations", "int8"))
    assert (np.exp(right) * (right - rounded)).sum(-1).mean() < 1e-3


@every_version
def test_every_tensor_of_the_random_models_moves_the_logits(version):
    tensors = synth_rwkv.checkpoint(small(version))
    whole = rwkv_float64.logits(version, tensors, TOKENS[:6])
    for name, value in tensors.items():
        if not re.fullmatch(r"blocks\.0\.att\.v[012]", name):  # layer 0 has no use for them
            without = rwkv_float64.logits(version, tensors | {name: value * 0}, TOKENS[:6])
            assert error(without, whole) > 10 * BOUND, name


def package_logits(monkeypatch, path, version):
    """The package picks its version 7 class when it is imported, so each call gets a copy of the module."""
    monkeypatch.setenv("RWKV_V7_ON", "1" if version == "7" else "0")
    monkeypatch.setenv("RWKV_JIT_ON", "0")
    monkeypatch.setenv("RWKV_CUDA_ON", "0")
    # Its version 7 always asks for TorchScript, which newer PyTorch lacks. The same code runs as plain Python.
    monkeypatch.setattr(torch.jit, "ScriptModule", torch.nn.Module, raising=False)
    for decorator in ("script", "script_method"):
        monkeypatch.setattr(torch.jit, decorator, lambda function: function, raising=False)
    pytest.importorskip("rwkv")
    spec = importlib.util.find_spec("rwkv.model")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    model = module.RWKV(model=str(path.with_suffix("")), strategy="cpu fp32")
    return model.forward(TOKENS, None, full_output=True)[0].numpy()


@every_version
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_pth_matches_the_rwkv_package(logits, monkeypatch, tmp_path, version, dtype):
    path = save_pth(tmp_path / "model.pth", synth_rwkv.checkpoint(small(version)), dtype)
    # The package norms the embeddings in the file's own dtype, so it is given the same values widened.
    wide = save_pth(tmp_path / "wide.pth", {name: value.float().numpy() for name, value in torch.load(path).items()})
    assert error(logits(path, TOKENS), package_logits(monkeypatch, wide, version)) < BOUND


def test_a_gate_with_one_decay_for_each_head_matches_the_rwkv_package(logits, monkeypatch, tmp_path):
    plain, gated = (synth_rwkv.checkpoint(small(version)) for version in ("5.1", "5.2"))
    tensors = {name: value for name, value in gated.items() if "faaaa" not in name} | plain
    path = save_pth(tmp_path / "model.pth", tensors)
    assert error(logits(path, TOKENS), package_logits(monkeypatch, path, "5.2")) < BOUND


def test_a_folder_matches_transformers(logits, tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.RwkvConfig(
        vocab_size=300, hidden_size=96, num_hidden_layers=3, intermediate_size=160, rescale_every=0
    )
    model = transformers.RwkvForCausalLM(config).eval()
    renames = {"emb.": "embeddings.", "ln0": "pre_ln", "att.": "attention.", "ffn.": "feed_forward."}
    renames |= {"mix_k": "mix_key", "mix_v": "mix_value", "mix_r": "mix_receptance"}
    tensors = {}
    for name, value in synth_rwkv.checkpoint(small("4")).items():
        for old, new in renames.items():
            name = name.replace(old, new)
        tensors[name if name == "head.weight" else f"rwkv.{name}"] = torch.from_numpy(value)
    model.load_state_dict(tensors)
    model.save_pretrained(tmp_path / "model", max_shard_size="500KB")
    with torch.no_grad():
        expected = model(torch.tensor([TOKENS])).logits[0].numpy()
    assert error(logits(tmp_path / "model", TOKENS), expected) < BOUND

    # Published folders ask for rescaling, which is transformers' own affair, and many hold a pickle.
    old = tmp_path / "old"
    old.mkdir()
    (old / "config.json").write_text(json.dumps(config.to_dict() | {"rescale_every": 2}))
    torch.save(tensors, old / "pytorch_model.bin")
    assert error(logits(old, TOKENS), expected) < BOUND


@every_version
def test_every_container_gives_the_same_model(logits, tmp_path, version):
    shape = small(version)
    tensors = synth_rwkv.checkpoint(shape)
    exact = rwkv_float64.logits(version, tensors, TOKENS)
    save_file(tensors, tmp_path / "model.safetensors")
    assert error(logits(tmp_path / "model.safetensors", TOKENS), exact) < BOUND
    if version >= "6":
        for fused in (True, False):
            synth_rwkv.write_gguf(tmp_path / "model.gguf", shape, tensors, half=False, fused=fused)
            assert error(logits(tmp_path / "model.gguf", TOKENS), exact) < BOUND
    if version.startswith("5"):
        exact = rwkv_float64.logits(version, tensors, TOKENS, group_eps=1e-5)
    synth_rwkv.write_bin(tmp_path / "model.bin", shape, tensors, half=False)
    assert error(logits(tmp_path / "model.bin", TOKENS), exact) < BOUND


@pytest.mark.parametrize(("version", "rescale_every"), [("6", 0), ("6", 1), ("7", 0)])
def test_gguf_matches_llama_cpp(logits, llama_cpp, tmp_path, version, rescale_every):
    shape, path, saved = small(version, dim=128, head_size=64), tmp_path / "model.gguf", tmp_path / "saved"
    synth_rwkv.write_gguf(path, shape, synth_rwkv.checkpoint(shape), half=False, rescale_every=rescale_every)
    prompt = "The quick brown fox jumps over the lazy dog. " * 12
    flags = ["-m", path, "-p", prompt, "-c", "256", "-b", "256", "-t", "1", "--chunks", "1", "--save-all-logits", saved]
    subprocess.run([llama_cpp / "llama-perplexity", *flags], check=True, capture_output=True)

    # It saves the tokens, and then the second half's log-probabilities in steps of at most 16 / 65535.
    data = saved.read_bytes()
    context, vocab, _ = struct.unpack_from("<3I", data, 8)
    tokens = np.frombuffer(data, "<i4", context, 20)
    rows = np.frombuffer(data, [("step", "<f4", 1), ("least", "<f4", 1), ("codes", "<u2", vocab)], -1, 20 + 4 * context)
    expected = rows["least"] + rows["step"] * rows["codes"]
    assert np.abs(log_softmax(logits(path, tokens)[context // 2 : -1]) - expected).max() < 16 / 65535 + BOUND


@pytest.mark.parametrize("version", ["6", "7"])
def test_gguf_from_llama_quantize_matches_float64_on_its_decoded_weights(logits, llama_cpp, tmp_path, version):
    shape, path = small(version, dim=256, head_size=64, layers=2), tmp_path / "q4_0.gguf"
    tensors = synth_rwkv.checkpoint(shape)
    synth_rwkv.write_gguf(tmp_path / "f32.gguf", shape, tensors, half=False)
    subprocess.run([llama_cpp / "llama-quantize", tmp_path / "f32.gguf", path, "Q4_0"], check=True, capture_output=True)
    names = {synth_rwkv.gguf_name(name): name for name in tensors}
    packed = [tensor for tensor in gguf.GGUFReader(path).tensors if tensor.data.dtype == np.uint8]
    assert {tensor.tensor_type.name for tensor in packed} == {"Q4_0", "Q6_K"}
    tensors |= {names[tensor.name]: gguf.dequantize(tensor.data, tensor.tensor_type) for tensor in packed}
    assert error(logits(path, TOKENS, "--activations", "f32"), rwkv_float64.logits(version, tensors, TOKENS)) < BOUND


@every_version
def test_chunks_and_threads_change_no_bit(logits, shared, version):
    path, tokens = tiny(shared, version, "Q5_1"), [t % 256 for t in TOKENS] * 12
    whole = logits(path, tokens, "--threads", 1)
    for chunk, threads in ((1, 2), (37, 3)):
        assert logits(path, tokens, "--chunk", chunk, "--threads", threads).tobytes() == whole.tobytes()


@pytest.mark.parametrize(
    ("version", "name", "shape", "cause"),
    [
        ("7", "blocks.1.ffn.s_emb.weight", (300, 96), "blocks.1.ffn.s_emb.weight"),
        ("6", "blocks.0.att.time_state", (4, 24, 24), "blocks.0.att.time_state"),
        ("4", "blocks.0.ffnPre.key.weight", (160, 96), "blocks.0.ffnPre.key.weight"),
        ("4", "blocks.1.ln0.weight", (96,), "blocks.1.ln0.weight"),
        ("5.2", "blocks.2.att.gate.weight", None, "blocks.2.att.gate.weight is missing"),
        ("7", "blocks.1.att.v1", None, "blocks.1.att.v1 is missing"),
        ("7", "blocks.2.att.k_a", (1, 1, 95), r"blocks.2.att.k_a .*95\]"),
        ("7", "blocks.2.att.g2", (96, 36), "blocks.2.att.g2"),
        ("7", "blocks.0.att.r_k", (5, 24), "blocks.0.att.r_k"),
        ("7", "blocks.0.att.r_k", (0, 24), "blocks.0.att.r_k"),
        ("6", "blocks.1.att.time_maa_w2", (4, 12, 96), "blocks.1.att.time_maa_w2"),
        ("4", "emb.weight", (300 * 96,), "emb.weight"),
    ],
)
def test_a_wrong_tensor_is_refused_by_name(weft, tmp_path, version, name, shape, cause):
    tensors = synth_rwkv.checkpoint(small(version))
    tensors.pop(name, None)
    path = save_pth(tmp_path / "model.pth", tensors | ({name: np.ones(shape, np.float32)} if shape else {}))
    done = weft("logits", path, "--tokens", "1", "-o", tmp_path / "out.npy")
    assert done.returncode == 2
    assert re.search(f"model.pth: .*{cause}", done.stderr), done.stderr


def test_web_rwkv_names_are_not_taken_for_version_5(weft, tmp_path):
    tensors = synth_rwkv.checkpoint(small("6"))
    renamed = {name.replace("time_maa", "time_mix").replace("faaaa", "first"): value for name, value in tensors.items()}
    save_file(renamed, tmp_path / "model.st")
    done = weft("logits", tmp_path / "model.st", "--tokens", "1", "-o", tmp_path / "out.npy")
    assert done.returncode == 2
    assert "web-rwkv" in done.stderr


@pytest.mark.parametrize(("vocab", "name"), [(65536, "rwkv_vocab_v20230424.txt"), (50277, "20B_tokenizer.json")])
def test_the_vocabulary_is_found_beside_the_file_or_asked_for(weft, shared, tmp_path, vocab, name):
    path = save_pth(tmp_path / "model.pth", synth_rwkv.checkpoint(small("7", vocab=vocab, dim=24, layers=1)))
    run = ("run", path, "Hello", "-n", 8, "--temp", 0)
    without = weft(*run)
    assert without.returncode == 2
    assert f" to {name}" in without.stderr
    named = weft(*run, "--tokenizer", shared / "data" / "rwkv" / name)
    assert named.returncode == 0, named.stderr
    assert named.stdout.strip()
    for each in ("rwkv_vocab_v20230424.txt", "20B_tokenizer.json"):
        (tmp_path / each).symlink_to(shared / "data" / "rwkv" / each)
    assert weft(*run).stdout == named.stdout
    assert weft(*run, "--chat-format", "rwkv-world" if vocab == 65536 else "rwkv-raven").stdout == named.stdout


@pytest.fixture(scope="module")
def pile_169m():
    """RWKV-4 Pile 169M: $WEFT_RWKV_169M, or from the Hugging Face cache."""
    name = "RWKV-4-Pile-169M-20220807-8023.pth"
    hub = pytest.importorskip("huggingface_hub")
    path = os.environ.get("WEFT_RWKV_169M") or hub.try_to_load_from_cache("BlinkDL/rwkv-4-pile-169m", name)
    if not isinstance(path, str):
        pytest.skip(f"needs {name}: run `hf download BlinkDL/rwkv-4-pile-169m {name}`, or set WEFT_RWKV_169M")
    return path


@pytest.mark.parametrize(("dtype", "limit"), [("f32", 5e-6), ("f16", 0.0032), ("q4_0", 4.0), ("q4_1", 1.2)])
def test_pile_169m_is_within_the_limits_of_rwkv_cpp(logits, shared, pile_169m, dtype, limit):
    expected = np.fromfile(shared / "data" / "rwkv" / "expected_logits_169M_20220807_8023_98_tokens.bin", "<f4")
    got = logits(pile_169m, PILE_TOKENS.split(","), "--weights", dtype)[-1]
    assert abs(np.mean(expected.astype(np.float64) - got)) <= limit
