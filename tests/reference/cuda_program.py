"""`weft --device cuda` against the CPU. The cuda and harness stages run this, each with its own weft-cuda.so."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import turbomind_numpy as turbomind

pytestmark = pytest.mark.cuda

DTYPES = (
    "f32 f16 bf16 q4_0 q4_1 q5_0 q5_1 q8_0 q2_k q3_k q4_k q5_k q6_k iq4_nl iq4_xs int4_g32 int4_g128 int8_g32 int8_g128"
)


@pytest.fixture(scope="module")
def program(bin_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bin")
    (folder / "weft-cuda.so").symlink_to(Path(os.environ["WEFT_CUDA_MODULE"]).resolve())
    return shutil.copy(bin_dir / "weft", folder)


@pytest.fixture(scope="module")
def wide_model(tmp_path_factory):
    """Every matrix is whole blocks of every dtype."""
    folder = tmp_path_factory.mktemp("wide") / "model"
    turbomind.write(folder, *turbomind.random_model(size=32, ffn=256, layers=1), "fp32")
    return folder


def run(program, *arguments, status=0):
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stderr
    return done.stdout if status == 0 else done.stderr


@pytest.fixture
def logits(program, tmp_path):
    def of(model, device, tokens, *flags):
        ids = ",".join(map(str, tokens))
        run(program, "logits", model, "--device", device, "--tokens", ids, "-o", tmp_path / "logits.npy", *flags)
        return np.load(tmp_path / "logits.npy")

    return of


def error(got, right):
    return np.sqrt(np.mean((got - right) ** 2) / np.mean(right**2))


@pytest.mark.parametrize("dtype", DTYPES.split())
def test_llama_runs_at_every_weight_dtype(logits, wide_model, dtype):
    flags = [range(26), "--weights", dtype, "--kv", "f32", "--chunk", 25]
    exact = logits(wide_model, "cpu", *flags, "--activations", "f32")
    assert error(logits(wide_model, "cuda", *flags, "--activations", "f32"), exact) < 1e-5
    # The prompt is in f16, and the last token in int8, which must cost no more than it does on the CPU.
    fast = logits(wide_model, "cuda", *flags)
    assert error(fast[:-1], exact[:-1]) < 2e-3
    assert error(fast[-1], exact[-1]) < max(2e-3, 1.5 * error(logits(wide_model, "cpu", *flags), exact))


@pytest.mark.parametrize("name", ["4v0-660K", "5v1-730K", "5v2-730K", "6v0-1m", "7v0-834K"])
def test_rwkv_files_match_the_cpu(logits, shared, name):
    flags = [[34, 105, 110], "--activations", "f32", "--chunk", 2]
    model = shared / f"data/rwkv/tiny-rwkv-{name}-Q5_1.bin"
    assert error(logits(model, "cuda", *flags), logits(model, "cpu", *flags)) < 1e-4


@pytest.mark.parametrize("model", ["llama/stories260K", "rwkv/tiny-rwkv-7v0-834K-FP32.bin"])
def test_a_state_file_goes_between_the_devices(logits, shared, tmp_path, model):
    model, state = shared / "data" / model, tmp_path / "state"
    whole = logits(model, "cpu", [1, 5, 9], "--kv", "f32")
    for first, second in (("cuda", "cpu"), ("cpu", "cuda")):
        logits(model, first, [1, 5], "--kv", "f32", "--save-state", state)
        assert error(logits(model, second, [9], "--load-state", state), whole[2:]) < 1e-4


def test_greedy_text_is_the_cpus(program, shared):
    command = ["run", shared / "data/llama/stories260K", "Once upon a time", "--raw", "--temp", 0, "-n", 16]
    assert run(program, *command, "--device", "cuda") == run(program, *command)


def test_reports_name_the_device_and_observers_are_refused(program, wide_model, tmp_path):
    assert json.loads(run(program, "info", wide_model, "--device", "cuda", "--json"))["device"] not in ("", "cpu")
    command = ["compare", wide_model, "--against", wide_model, "--tokens", "1,2", "--device", "cuda"]
    run(program, *command, "--max-error", 1e-2)
    assert "needs the model on the CPU" in run(program, *command, "--report", tmp_path / "page.html", status=2)


def test_a_build_without_the_module_says_so(bin_dir, wide_model, tmp_path):
    alone = shutil.copy(bin_dir / "weft", tmp_path)
    assert "has no CUDA back end" in run(alone, "info", wide_model, "--device", "cuda", status=2)


def test_packed_codes_with_padded_columns_match_the_cpu(logits, tmp_path):
    model, flags = tmp_path / "model", [range(27), "--activations", "f32", "--kv", "f32", "--chunk", 25]
    turbomind.write(model, *turbomind.random_model(ffn=176), "int4", ranks=2, own_ranges=True)
    assert error(logits(model, "cuda", *flags), logits(model, "cpu", *flags)) < 1e-5


def write_random(folder, shapes, config):
    header, data, random = {}, b"", np.random.default_rng(1)
    for name, shape in shapes.items():
        values = random.normal(len(shape) == 1, shape[-1] ** -0.5, shape).astype("<f4").tobytes()
        offsets = [len(data), len(data) + len(values)]
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
        data += values
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
    (folder / "config.json").write_text(json.dumps(config))


def write_granite(folder, dim=64, hidden=96, experts=5, vocab=50):
    """One layer of random weights, as safetensors."""
    layer = {
        "input_layernorm": [dim],
        "post_attention_layernorm": [dim],
        "block_sparse_moe.router.layer": [experts, dim],
        "block_sparse_moe.input_linear": [experts, 2 * hidden, dim],
        "block_sparse_moe.output_linear": [experts, dim, hidden],
    } | {f"self_attn.{part}_proj": [dim, dim] for part in "qkvo"}
    shapes = {"embed_tokens": [vocab, dim], "norm": [dim]} | {f"layers.0.{name}": s for name, s in layer.items()}
    config = {
        "model_type": "granitemoe",
        "hidden_size": dim,
        "intermediate_size": hidden,
        "num_local_experts": experts,
        "vocab_size": vocab,
        "num_hidden_layers": 1,
        "num_attention_heads": 4,
        "tie_word_embeddings": True,
        "attention_multiplier": 0.2,
        "logits_scaling": 3,
    }
    write_random(folder, {f"model.{name}.weight": shape for name, shape in shapes.items()}, config)


def test_experts_match_the_cpu(logits, tmp_path):
    write_granite(tmp_path)
    flags = [range(13), "--weights", "q4_0", "--activations", "f32", "--kv", "f32", "--chunk", 12]
    assert error(logits(tmp_path, "cuda", *flags), logits(tmp_path, "cpu", *flags)) < 1e-5


def test_gemma_matches_the_cpu_past_its_window(logits, tmp_path):
    layer = {f"{name}_layernorm": [24] for name in ("input", "post_attention", "pre_feedforward", "post_feedforward")}
    layer |= {"self_attn.q_proj": [32, 24], "self_attn.k_proj": [16, 24], "self_attn.v_proj": [16, 24]}
    layer |= {"self_attn.o_proj": [24, 32], "self_attn.q_norm": [16], "self_attn.k_norm": [16]}
    layer |= {"mlp.gate_proj": [40, 24], "mlp.up_proj": [40, 24], "mlp.down_proj": [24, 40]}
    shapes = {f"model.layers.{i}.{name}.weight": shape for i in range(2) for name, shape in layer.items()}
    shapes |= {"model.embed_tokens.weight": [50, 24], "model.norm.weight": [24]}
    config = {"model_type": "gemma3_text", "hidden_size": 24, "intermediate_size": 40, "vocab_size": 50}
    config |= {"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
    config |= {"sliding_window": 5, "sliding_window_pattern": 2, "final_logit_softcapping": 4}
    write_random(tmp_path, shapes, config)
    flags = [range(13), "--activations", "f32", "--kv", "f32", "--chunk", 12]
    assert error(logits(tmp_path, "cuda", *flags), logits(tmp_path, "cpu", *flags)) < 1e-5


def test_an_encoder_matches_the_cpu(program, tmp_path):
    layer = {f"attention.self.{name}": [16, 16] for name in ("query", "key", "value")}
    layer |= {"attention.output.dense": [16, 16], "intermediate.dense": [24, 16], "output.dense": [16, 24]}
    layer |= {"attention.output.LayerNorm": [16], "output.LayerNorm": [16]}
    biased = {f"encoder.layer.0.{name}": shape for name, shape in layer.items()}
    biased |= {"embeddings.LayerNorm": [16], "pooler.dense": [16, 16], "classifier": [1, 16]}
    shapes = {f"{name}.weight": shape for name, shape in biased.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in biased.items()}
    for name, rows in (("word", 8), ("position", 20), ("token_type", 2)):
        shapes[f"embeddings.{name}_embeddings.weight"] = [rows, 16]
    config = {"model_type": "bert", "hidden_size": 16, "intermediate_size": 24, "vocab_size": 8}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 20}
    model, lines = tmp_path / "model", tmp_path / "lines"
    model.mkdir()
    write_random(model, shapes, config)
    (model / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\nb\nc\n")
    lines.write_text("a b c\nc\nb b a c a\n")

    def results(device):
        flags = ["--file", lines, "--device", device, "--activations", "f32"]
        run(program, "embed", model, *flags, "--pooling", "mean", "-o", tmp_path / f"{device}.npy")
        scores = [float(line.split("\t")[0]) for line in run(program, "rerank", model, "a c", *flags).splitlines()]
        return np.load(tmp_path / f"{device}.npy"), np.array(scores)

    for got, right in zip(results("cuda"), results("cpu"), strict=True):
        assert error(got, right) < 1e-4
