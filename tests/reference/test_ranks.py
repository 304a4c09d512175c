"""Under mpirun, weft gives one process's results, on one host and on two."""

import json
import os
import subprocess

import numpy as np
import pytest
from llama_models import Weft, load_float32, random_model, reference_logits, torch
from mpi_jobs import Ranks, TwoHosts

tokenizers = pytest.importorskip("tokenizers")

EXACT = ("--kv", "f32", "--activations", "f32")
GREEDY = 64
PROMPT = "The history of the lighthouse begins"


def greedy(model, prompt):
    tokens = list(prompt)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # at this size, threads only wait for each other
    for _ in range(GREEDY):
        tokens.append(int(reference_logits(model, tokens)[-1].argmax()))
    torch.set_num_threads(threads)
    return tokens


class Case:
    """Tokens that end in greedy ones, with their logits from transformers and from one weft process."""

    def __init__(self, weft, folder, tokens):
        self.folder, self.tokens = folder, tokens
        self.reference = reference_logits(load_float32(folder), tokens)
        self.alone = weft.logits(folder, self.tokens, *EXACT)

    def check(self, ranks):
        """Gives the logits, having held them to both references."""
        logits = ranks.logits(self.folder, self.tokens, *EXACT)
        assert np.abs(logits - self.alone).max() < 1e-3
        assert np.abs(logits - self.reference).max() < 1e-3
        assert logits[-GREEDY - 1 : -1].argmax(axis=1).tolist() == self.tokens[-GREEDY:]
        return logits


@pytest.fixture(scope="module")
def weft(bin_dir, tmp_path_factory):
    return Weft(bin_dir, tmp_path_factory.mktemp("alone"))


@pytest.fixture(scope="module")
def smol(weft, smollm2, smol_text):
    words = tokenizers.Tokenizer.from_file(str(smollm2 / "tokenizer.json"))
    return Case(weft, smollm2, words.encode(PROMPT + smol_text).ids)


@pytest.fixture(scope="module")
def smol_text(weft, smollm2):
    return continuation(weft, smollm2)


@pytest.fixture(scope="module", params=["biases", "qwen3-biases-yarn"])
def small(request, weft, tmp_path_factory):
    """The first has 9 heads on 3 KV heads, and the second 3 on 1, so that a fourth rank has none of its own."""
    heads, kv_heads = (9, 3) if request.param == "biases" else (3, 1)
    folder = tmp_path_factory.mktemp(request.param)
    model = random_model(request.param, hidden_size=72, num_attention_heads=heads, num_key_value_heads=kv_heads)
    model.save_pretrained(folder)
    return Case(weft, folder, greedy(model, [5, 300, 17]))


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    with TwoHosts(tmp_path_factory.mktemp("hosts")) as both:
        yield both


def continuation(weft, model):
    reply = weft.json("run", model, PROMPT, "--raw", "--temp", 0, "-n", GREEDY, *EXACT)
    assert reply["generated_tokens"] == GREEDY
    return reply["reply"]


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_smollm2_gives_the_same_logits_and_text_and_repeats(bin_dir, tmp_path, smol, smol_text, count):
    ranks = Ranks(bin_dir, tmp_path, count)
    logits = smol.check(ranks)
    assert logits.tobytes() == ranks.logits(smol.folder, smol.tokens, *EXACT).tobytes()
    assert continuation(ranks, smol.folder) == smol_text


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_biased_models_give_the_same_logits_and_repeat_in_any_chunks(bin_dir, tmp_path, small, count):
    ranks = Ranks(bin_dir, tmp_path, count)
    assert small.check(ranks).tobytes() == ranks.logits(small.folder, small.tokens, *EXACT, "--chunk", 1).tobytes()


@pytest.mark.parametrize("count", [2, 3, 4])
def test_two_hosts_give_the_bits_of_one(bin_dir, tmp_path, hosts, small, count):
    logits = small.check(Ranks(bin_dir, tmp_path, count, hosts.launcher()))
    assert logits.tobytes() == Ranks(bin_dir, tmp_path, count).logits(small.folder, small.tokens, *EXACT).tobytes()


@pytest.mark.parametrize("count", [2, 4])
def test_smollm2_on_two_hosts(bin_dir, tmp_path, hosts, smol, smol_text, count):
    ranks = Ranks(bin_dir, tmp_path, count, hosts.launcher())
    before = hosts.bytes_sent_by_second()
    smol.check(ranks)
    if count == 2:
        calculated = len(smol.tokens) * 4 * ((2 * 30 + 1) * 576 + 49152 // 2)  # the formula of docs/ranks.md
        assert 1 <= (hosts.bytes_sent_by_second() - before) / calculated < 1.1
    assert continuation(ranks, smol.folder) == smol_text


@pytest.mark.parametrize(
    "name", ["4v0-660K-Q5_1", "5v1-730K-FP16", "5v2-730K-Q5_0", "6v0-1m-FP32", "7v0-834K-Q5_1"], ids=lambda n: n[:3]
)
def test_rwkv_gives_the_same_logits(bin_dir, tmp_path, weft, shared, name):
    model = shared / "data" / "rwkv" / f"tiny-rwkv-{name}.bin"
    tokens = list(PROMPT.encode())
    split = Ranks(bin_dir, tmp_path, 3).logits(model, tokens, *EXACT)
    assert np.abs(split - weft.logits(model, tokens, *EXACT)).max() < 1e-3


def test_a_k_quant_file_is_cut_between_its_blocks(bin_dir, tmp_path, weft):
    shape = {"hidden_size": 256, "intermediate_size": 768, "head_dim": 64, "num_hidden_layers": 1}
    random_model("qwen3", **shape, num_attention_heads=12, num_key_value_heads=6).save_pretrained(tmp_path / "model")
    file = tmp_path / "model.gguf"
    weft.run("convert", tmp_path / "model", file, "--weights", "q4_k")
    tokens = list(range(0, 300, 7))
    alone = weft.logits(file, tokens, *EXACT)
    for count, is_cut in ((2, False), (4, True)):
        ranks = Ranks(bin_dir, tmp_path, count)
        done = ranks.run("logits", file, "--tokens", json.dumps(tokens), "-o", tmp_path / "split.npy", *EXACT)
        assert np.abs(np.load(tmp_path / "split.npy") - alone).max() < 1e-3
        assert (b"held in f32" in done.stderr) == is_cut


def test_chat_and_batches_say_what_one_process_says(bin_dir, tmp_path, weft, smollm2):
    ranks = Ranks(bin_dir, tmp_path, 2)
    flags = ("--seed", 3, "-n", 8, *EXACT)
    turns = b"My name is Ada.\nWhat is my name?\n/reset\nName a colour.\n"
    said = ranks.run("chat", smollm2, *flags, stdin=turns).stdout
    assert said.count(b"\n") >= 3
    assert said == weft.run("chat", smollm2, *flags, stdin=turns).stdout

    prompts = tmp_path / "prompts.jsonl"
    prompts.write_text("".join(json.dumps({"prompt": f"Count to {n}."}) + "\n" for n in (2, 30, 400)))
    arguments = ("run", smollm2, "--prompts", prompts, "--batch", 2, *flags)
    assert ranks.run(*arguments).stdout == weft.run(*arguments).stdout


def test_each_rank_holds_its_share_and_rank_0_alone_reports(bin_dir, tmp_path, weft, smollm2):
    ranks = Ranks(bin_dir, tmp_path, 3)
    sizes = ("-p", 4, "-n", 2, "-r", 1, "-d", 3, "--batch", 2)
    split, alone = ranks.json("bench", smollm2, *sizes), weft.json("bench", smollm2, *sizes)
    assert (split["ranks"], alone["ranks"]) == (3, 1)
    assert split["weight_bytes_per_token"] == pytest.approx(alone["weight_bytes_per_token"] / 3, rel=0.01)
    assert split["threads"] <= max(1, alone["threads"] // 2)
    assert ranks.json("info", smollm2)["weight_bytes"] == weft.json("info", smollm2)["weight_bytes"]


def test_a_plain_run_does_not_start_mpi(weft, shared):
    """Open MPI cannot start with this setting."""
    model = shared / "data" / "llama" / "stories260K-f32.gguf"
    broken = {**os.environ, "OMPI_MCA_pml": "absent"}
    assert weft.run("run", model, "Once", "--raw", "-n", 4, env=broken).stdout.strip()
    command = Ranks(weft.program.parent, weft.scratch, 2).command("run", model, "Once", "--raw", "-n", 4)
    assert subprocess.run(command, env=broken, capture_output=True, timeout=60).returncode != 0
