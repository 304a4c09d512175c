"""Runs the weft program, and has transformers write and run small random models of each family and setting."""

import json
import subprocess
import sys

import numpy as np
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SHAPE = {
    "hidden_size": 64,
    "intermediate_size": 172,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 301,
    "max_position_embeddings": 256,
}


def rope(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, **settings}}


STRETCHED = {"factor": 4.0, "original_max_position_embeddings": 64}
QWEN_WINDOW = {"use_sliding_window": True, "sliding_window": 24}
VARIANTS = {
    "llama": ("llama", {"num_key_value_heads": 4}),
    "grouped-tied": ("llama", {"tie_word_embeddings": True, "rms_norm_eps": 1e-2}),
    "one-kv-head": ("llama", {"num_key_value_heads": 1, "head_dim": 40}),
    "biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "linear": ("llama", rope("linear", factor=4.0)),
    "llama3": ("llama", rope("llama3", **STRETCHED, low_freq_factor=1.0, high_freq_factor=4.0)),
    "yarn": ("llama", rope("yarn", **STRETCHED)),
    "yarn-tuned": (
        "llama",
        rope("yarn", **STRETCHED, beta_fast=4, beta_slow=0.5, truncate=False, attention_factor=0.9),
    ),
    "mistral": ("mistral", {"sliding_window": None}),
    "mistral-window": ("mistral", {"sliding_window": 24, "head_dim": 24}),
    "qwen2": ("qwen2", {"sliding_window": 24}),
    "qwen2-window": ("qwen2", {**QWEN_WINDOW, "max_window_layers": 1}),
    "qwen3": ("qwen3", {"tie_word_embeddings": True}),
    "qwen3-biases-yarn": ("qwen3", {"head_dim": 32, "attention_bias": True, **rope("yarn", **STRETCHED)}),
    "qwen3-layer-types": (
        "qwen3",
        {**QWEN_WINDOW, "head_dim": 16, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]},
    ),
}
TOKENS = np.random.default_rng(0).integers(0, SHAPE["vocab_size"], 150).tolist()


def random_model(variant, **changes):
    """Every tensor moves the logits: biases are not zero, and gains are not one."""
    family, settings = VARIANTS[variant]
    config = transformers.AutoConfig.for_model(family, **json.loads(json.dumps({**SHAPE, **settings, **changes})))
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    random = torch.Generator().manual_seed(1)
    for name, values in model.named_parameters():
        spread = values.shape[1] ** -0.5 if values.ndim == 2 else 0.3
        values.data.normal_(1.0 if "norm" in name else 0.0, spread, generator=random)
    return model


def load_float32(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()


def reference_logits(model, tokens):
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].numpy()


def wikitext(shared):
    return (shared / "data" / "text" / "wiki.test.raw").read_text(encoding="utf-8")[:20000]


class Weft:
    def __init__(self, bin_dir, scratch):
        self.program = bin_dir / "weft"
        self.scratch = scratch

    def command(self, *arguments):
        return [str(word) for word in (self.program, *arguments)]

    def run(self, *arguments, status=0, stdin=b"", env=None):
        done = subprocess.run(self.command(*arguments), input=stdin, capture_output=True, env=env, timeout=300)
        assert done.returncode == status, done.stderr.decode()
        return done

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def refusal(self, *arguments, **options):
        done = self.run(*arguments, status=2, **options)
        assert done.stdout == b""
        return done.stderr.decode()

    def logits(self, model, tokens, *flags):
        output = self.scratch / "logits.npy"
        self.run("logits", model, "--tokens", ",".join(map(str, tokens)), "-o", output, *flags)
        logits = np.load(output)
        output.unlink()
        return logits

    def peak_bytes(self, *arguments):
        """A child starts with its parent's peak, so a small process goes between pytest and weft."""
        measure = (
            "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr);"
            "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
        )
        return 1024 * int(subprocess.check_output([sys.executable, "-S", "-c", measure, *self.command(*arguments)]))
