"""The examples that extend the library from outside, against transformers."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def run(*command, code=0):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == code, done.stderr
    return done


def load(folder, dtype):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    return model.requires_grad_(False), transformers.PreTrainedTokenizerFast(tokenizer_file=f"{folder}/tokenizer.json")


@pytest.mark.parametrize(("name", "most_lines"), [("gpt2.cpp", 149), ("custom_dtype.cpp", 79)])
def test_an_extension_is_short_and_needs_only_the_public_interface(name, most_lines):
    text = (EXAMPLES / name).read_text()
    assert len(text.splitlines()) <= most_lines
    assert "detail" not in text


def test_gpt2_has_the_logits_and_the_text_of_transformers(bin_dir, gpt2, shared, tmp_path):
    # In f32, transformers is itself up to 9e-4 from float64 on this text, by an amount that depends on the CPU.
    passage = (shared / "data" / "text" / "wiki.test.raw").read_text()[:500]
    text = run(bin_dir / "example-gpt2", gpt2, passage, tmp_path / "logits.npy").stdout.removesuffix("\n")
    model, words = load(gpt2, torch.float64)
    prompt, reply = words.encode(passage), words.encode(text)
    right = model(torch.tensor([prompt + reply])).logits[0].numpy()
    logits = np.load(tmp_path / "logits.npy")
    assert len(prompt) > 64, "it should span two blocks of the cache"
    assert np.abs(logits - right[: len(prompt)]).max() < 1e-3
    assert words.decode(right[len(prompt) - 1 : -1].argmax(1)) == text


def test_gpt2_refuses_another_architecture_and_a_prompt_beyond_its_positions(bin_dir, gpt2, smollm2):
    assert "config.json: activation_function is missing" in run(bin_dir / "example-gpt2", smollm2, "a", code=2).stderr
    assert "at most 1024" in run(bin_dir / "example-gpt2", gpt2, "a " * 1100, code=2).stderr


def nf4_levels():
    """As the QLoRA paper defines them: 7 quantiles below zero and 8 above, scaled to reach 1."""
    edge = 1 - (1 / 30 + 1 / 32) / 2
    below, above = (torch.special.ndtri(torch.linspace(0.5, edge, n, dtype=torch.float64)) for n in (8, 9))
    return (torch.cat([-below[1:].flip(0), above]) / above[-1]).float()


def test_nf4_writes_what_transformers_would_with_those_weights(bin_dir, smollm2):
    fused, _, text = run(bin_dir / "example-custom_dtype", smollm2).stdout.partition("\n")
    assert fused == "[[ 1.  -1.6]] with 0 temporaries"  # twice the softsign of 1 and of -4

    model, words = load(smollm2, torch.float32)
    levels = nf4_levels()
    for matrix in (p for p in model.parameters() if p.ndim == 2):
        groups = matrix.view(-1, 64)
        peaks = groups.abs().amax(1, keepdim=True)
        groups.copy_(levels[torch.bucketize(groups / peaks, (levels[1:] + levels[:-1]) / 2)] * peaks)
    prompt, reply = words.encode("The capital of France is"), words.encode(text)[:64]
    right = model(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1]
    behind = right.amax(1) - right[range(64), reply]
    # Int8 activations can turn a near tie. The text that q4_0 writes is over 4 behind.
    assert behind.max() < 0.5
    assert (behind == 0).sum() >= 58
