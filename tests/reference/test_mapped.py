"""Experts and tables that stay in their files: the same bits in less memory, and what `weft info` says of them."""

import gguf
import numpy as np
import pytest
from llama_models import TOKENS, Weft
from mpi_jobs import Ranks
from test_convert import saved
from test_granite import ACTIVE, DIM, EXPERTS, HIDDEN, LAYERS, VOCAB, random_granite

KEPT_MEBIBYTES = (0, 1, 100)  # none of the experts, some of those in f32, and all


@pytest.fixture
def weft(bin_dir, tmp_path):
    return Weft(bin_dir, tmp_path)


@pytest.fixture
def folder(tmp_path):
    return saved(random_granite(), tmp_path / "source")


@pytest.mark.parametrize("dtype", ["f32", "q4_0"])
def test_the_room_for_experts_changes_no_bit(weft, bin_dir, folder, tmp_path, dtype):
    model, state = tmp_path / "model.gguf", tmp_path / "state"
    weft.run("convert", folder, model, "--weights", dtype)
    right = weft.logits(model, TOKENS, "--preload")
    weft.logits(model, TOKENS[:100], "--preload", "--save-state", state)
    for size in KEPT_MEBIBYTES:
        assert np.array_equal(weft.logits(model, TOKENS, "--expert-memory", size, "--chunk", 37), right)
    assert np.array_equal(weft.logits(model, TOKENS[100:], "--expert-memory", 0, "--load-state", state), right[100:])
    ranks = Ranks(bin_dir, tmp_path, 2)
    assert np.array_equal(ranks.logits(model, TOKENS, "--expert-memory", 0), ranks.logits(model, TOKENS))


def test_info_counts_active_parameters_and_the_memory_for_a_context(weft, folder):
    info = weft.json("info", folder, "--context", 128, "--expert-memory", 0)
    expert = 3 * DIM * HIDDEN
    assert info["parameters"] == sum(values.numel() for values in random_granite().parameters())
    assert info["parameters"] - info["active_parameters"] == LAYERS * (EXPERTS - ACTIVE) * expert + (VOCAB - 1) * DIM
    assert info["mapped_bytes"] == 4 * (LAYERS * EXPERTS * expert + 304 * DIM)  # rows are padded to sixteens
    assert info["state_bytes"] == 128 * LAYERS * 2 * (DIM // 2) * 2
    assert info["memory_bytes"] == info["weight_bytes"] + info["state_bytes"]
    assert "mapped_bytes" not in weft.json("info", folder)


def test_a_nan_in_a_mapped_expert_is_refused_when_it_is_used(weft, folder, tmp_path):
    model = tmp_path / "model.gguf"
    weft.run("convert", folder, model)
    stack = next(t for t in gguf.GGUFReader(model, "r+").tensors if t.name == "blk.1.ffn_up_exps.weight")
    stack.data[:, 5, 0] = np.nan
    stack.data.flush()
    flags = ("--tokens", "1,2", "-o", tmp_path / "logits.npy", "--expert-memory", 100)
    assert "blk.1.ffn_up_exps.weight holds a NaN" in weft.refusal("logits", model, *flags)


def test_a_large_mixture_takes_memory_only_for_the_experts_that_it_uses(weft, tmp_path):
    model = random_granite(num_local_experts=96, num_experts_per_tok=2, intermediate_size=1024)
    folder = saved(model, tmp_path / "source")
    expert_bytes = 4 * LAYERS * 96 * 3 * DIM * 1024
    token = ("logits", folder, "--tokens", 1, "-o", tmp_path / "logits.npy")
    assert weft.peak_bytes(*token) < expert_bytes / 4
    assert weft.peak_bytes(*token, "--preload") > expert_bytes
    prompt = ("logits", folder, "--tokens", ",".join(map(str, TOKENS)), "-o", tmp_path / "logits.npy")
    assert weft.peak_bytes(*prompt, "--expert-memory", 16) < expert_bytes / 3
