"""Granite's mixtures of experts against transformers and llama.cpp: read, converted, calibrated and split."""

import copy
import json
import shutil

import gguf
import numpy as np
import pytest
import torch
import transformers
from conftest import hub_folder
from llama_models import TOKENS, Weft, load_float32, reference_logits
from mpi_jobs import Ranks
from safetensors.torch import save_file
from test_calibrate import Page
from test_convert import distance, gguf_tensors, llama_cpp_run, saved
from test_gguf import tool
from test_rwkv import log_softmax

EXACT = ("--weights", "f32", "--kv", "f32")
DIM, HIDDEN, LAYERS, EXPERTS, ACTIVE, VOCAB = 128, 96, 2, 7, 3, 301
MULTIPLIERS = {
    "embedding_multiplier": 6.5,
    "attention_multiplier": 0.15,
    "residual_multiplier": 0.7,
    "logits_scaling": 1.6,
}
SENTENCES = (
    "The keeper climbed the stairs at dusk. A ship passed far out to sea. Rain fell on the old stone wall. "
    "Nobody came to the island in winter. He wrote the weather in a book. The lamp turned all through the night."
)


def random_granite(**changes):
    """Every count differs from every other, and every tensor moves the logits."""
    settings = {
        "hidden_size": DIM,
        "intermediate_size": HIDDEN,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "num_local_experts": EXPERTS,
        "num_experts_per_tok": ACTIVE,
        "vocab_size": VOCAB,
        "max_position_embeddings": 256,
        "rope_parameters": {"rope_type": "default", "rope_theta": 500.0},
    }
    config = transformers.GraniteMoeConfig(**settings | MULTIPLIERS | changes)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    random = torch.Generator().manual_seed(1)
    for name, values in model.named_parameters():
        spread = values.shape[-1] ** -0.5 if values.ndim > 1 else 0.3
        values.data.normal_(1.0 if "norm" in name else 0.0, spread, generator=random)
    return model


@pytest.fixture
def weft(bin_dir, tmp_path):
    return Weft(bin_dir, tmp_path)


@pytest.fixture
def convert(weft, tmp_path):
    def run(source, name, *flags):
        weft.run("convert", source, tmp_path / name, *flags)
        return tmp_path / name

    return run


@pytest.fixture(scope="module")
def model():
    return random_granite()


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    return saved(model, tmp_path_factory.mktemp("granite"))


@pytest.fixture(scope="module")
def right(model):
    return reference_logits(model, TOKENS)


def largest_error(ours, theirs):
    assert ours.shape == theirs.shape
    return np.abs(ours - theirs).max()


def divergence(log_probabilities, others):
    return (np.exp(log_probabilities) * (log_probabilities - others)).sum(-1).mean()


def words(seed, count):
    return " ".join(np.random.default_rng(seed).choice(SENTENCES.split(), count))


def test_a_folder_matches_transformers(weft, folder, right):
    assert largest_error(weft.logits(folder, TOKENS, *EXACT), right) < 1e-4


def test_biases_a_tied_head_and_every_expert_at_once(weft, tmp_path):
    model = random_granite(attention_bias=True, tie_word_embeddings=True, num_experts_per_tok=EXPERTS, head_dim=24)
    model.save_pretrained(tmp_path)
    assert largest_error(weft.logits(tmp_path, TOKENS[:20], *EXACT), reference_logits(model, TOKENS[:20])) < 1e-4


def test_the_names_of_a_state_dict_are_read_too(weft, model, folder, right, tmp_path):
    tensors = model.state_dict()
    assert "model.layers.0.block_sparse_moe.experts.gate_up_proj" in tensors
    save_file(tensors, tmp_path / "model.safetensors")
    shutil.copy(folder / "config.json", tmp_path)
    assert largest_error(weft.logits(tmp_path, TOKENS[:20], *EXACT), right[:20]) < 1e-4


def test_threads_and_chunks_change_no_bit(weft, folder):
    first, *others = (
        weft.logits(folder, TOKENS, "--weights", "q4_0", "--threads", threads, "--chunk", chunk)
        for threads, chunk in ((1, 512), (3, 1), (2, 7))
    )
    assert all(np.array_equal(first, other) for other in others)


@pytest.mark.parametrize("count", [2, 3])
def test_ranks_match_transformers(bin_dir, folder, right, tmp_path, count):
    assert largest_error(Ranks(bin_dir, tmp_path, count).logits(folder, TOKENS, *EXACT), right) < 1e-4


def test_a_token_counts_only_its_own_experts_and_the_router_stays_in_float(weft, model, folder):
    facts = weft.json("info", folder, "--weights", "q4_0", "--tensors")
    assert (facts["experts"], facts["active_experts"]) == (EXPERTS, ACTIVE)
    assert facts["parameters"] == model.num_parameters()
    assert {tensor["dtype"] for tensor in facts["tensors"] if "router" in tensor["name"]} == {"f32"}
    assert {tensor["dtype"] for tensor in facts["tensors"] if "experts" in tensor["name"]} == {"q4_0"}
    each_layer = DIM * (3 * DIM + EXPERTS + 3 * ACTIVE * HIDDEN)
    report = weft.json("bench", folder, "-p", 1, "-n", 1, "-r", 1)
    assert report["multiply_adds_per_token"] == LAYERS * each_layer
    assert report["weight_bytes_per_token"] == pytest.approx(4 * (LAYERS * each_layer + VOCAB * DIM), rel=0.03)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"num_experts_per_tok": EXPERTS + 1}, "num_experts_per_tok"),
        ({"num_experts_per_tok": 0}, "num_experts_per_tok"),
        ({"num_local_experts": 4096, "num_hidden_layers": 1024}, "num_local_experts"),
        ({"num_local_experts": EXPERTS - 1}, "block_sparse_moe"),
        ({"logits_scaling": 0}, "logits_scaling"),
        ({"hidden_act": "gelu"}, "hidden_act"),
    ],
)
def test_a_bad_setting_is_refused_by_name(weft, folder, tmp_path, changes, named):
    (tmp_path / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))
    (tmp_path / "model.safetensors").symlink_to(folder / "model.safetensors")
    assert named in weft.refusal("logits", tmp_path, "--tokens", 1, "-o", tmp_path / "logits.npy")


def test_gguf_runs_in_llama_cpp_and_comes_back_to_transformers(weft, convert, llama_cpp, model, folder, right):
    single = convert(folder, "model.gguf")
    tokens, theirs = llama_cpp_run(llama_cpp, single)
    assert distance(theirs, reference_logits(model, tokens)) < 5e-4
    assert largest_error(weft.logits(single, TOKENS, *EXACT), right) < 1e-4
    assert largest_error(reference_logits(load_float32(convert(single, "again")), TOKENS), right) < 1e-5


def test_gguf_without_multipliers_means_what_llama_cpp_takes_it_to(weft, convert, llama_cpp, folder, tmp_path):
    data = convert(folder, "model.gguf").read_bytes()
    for key in (b"embedding_scale", b"attention.scale", b"residual_scale"):
        assert data.count(key) == 1
        data = data.replace(key, key.upper())
    (tmp_path / "bare.gguf").write_bytes(data)
    tokens, theirs = llama_cpp_run(llama_cpp, tmp_path / "bare.gguf")
    assert distance(theirs, weft.logits(tmp_path / "bare.gguf", tokens, *EXACT)) < 5e-4


def test_blocks_equal_those_of_llama_quantize(convert, llama_cpp, folder, tmp_path):
    tool(llama_cpp, "llama-quantize", "--pure", convert(folder, "f32.gguf"), tmp_path / "theirs.gguf", "Q4_0", 1)
    ours = convert(folder, "ours.gguf", "--weights", "q4_0", "--head-weights", "q4_0")
    assert gguf_tensors(ours) == gguf_tensors(tmp_path / "theirs.gguf")


def test_calibrated_experts_beat_plain_rounding_and_run_in_llama_cpp(weft, convert, llama_cpp, model, folder, tmp_path):
    (tmp_path / "text").write_text(words(1, 400))
    rounding = ("--weights", "q4_0", "--head-weights", "f32")
    plain = convert(folder, "plain.gguf", *rounding)
    fitted = convert(folder, "fitted.gguf", *rounding, "--calibrate", tmp_path / "text", "--calibrate-tokens", 1024)
    rounded = {tensor.name: tensor.data for tensor in gguf.GGUFReader(plain).tensors}
    plain_experts = shutil.copy(fitted, tmp_path / "plain-experts.gguf")
    reader = gguf.GGUFReader(plain_experts, "r+")
    for tensor in reader.tensors:
        if "ffn_gate_inp" in tensor.name:
            assert tensor.tensor_type.name == "F32"
        if "_exps" in tensor.name:
            assert (tensor.data != rounded[tensor.name]).any(axis=(1, 2)).sum() > EXPERTS / 2
            tensor.data[:] = rounded[tensor.name]
    reader.data.flush()

    tokens = json.loads(weft.run("tokenize", folder, "--file", "-", stdin=words(2, 60).encode()).stdout)[:200]
    exact = log_softmax(reference_logits(model, tokens))
    errors = [
        divergence(exact, log_softmax(weft.logits(one, tokens, *EXACT))) for one in (plain, plain_experts, fitted)
    ]
    assert errors[2] < 0.85 * min(errors[:2])

    tokens, theirs = llama_cpp_run(llama_cpp, fitted)
    ours = log_softmax(weft.logits(fitted, tokens, *EXACT))[64:-1]
    assert divergence(ours, theirs) < 0.2 * errors[0]


def test_experts_with_too_few_tokens_are_rounded_plainly(convert, folder, tmp_path):
    (tmp_path / "text").write_text(words(1, 100))
    plain = gguf_tensors(convert(folder, "plain.gguf", "--weights", "q4_0"))
    few = ("--calibrate", tmp_path / "text", "--calibrate-tokens", 64)
    fitted = gguf_tensors(convert(folder, "fitted.gguf", "--weights", "q4_0", *few))
    assert fitted["blk.0.attn_q.weight"] != plain["blk.0.attn_q.weight"]
    experts = [name for name in plain if "_exps" in name]
    assert len(experts) == 3 * LAYERS
    assert all(fitted[name] == plain[name] for name in experts)


def test_a_report_compares_experts_on_the_tokens_that_chose_them_in_both_models(weft, model, folder, tmp_path):
    """The last router is wrong and its experts' last matrices are too large, so nothing else may show an error."""
    faulty = copy.deepcopy(model)
    mixture = faulty.model.layers[-1].block_sparse_moe
    mixture.router.weight.data[0] *= -1
    mixture.experts.down_proj.data *= 1.25
    faulty.save_pretrained(tmp_path / "faulty")
    tokens = ("--tokens", ",".join(map(str, TOKENS[:40])), "--chunk", 25)
    weft.run("compare", tmp_path / "faulty", "--against", folder, *tokens, "--report", tmp_path / "page.html")
    errors = {row[0]: [float(cell) for cell in row[1:]] for row in Page(tmp_path / "page.html").tables[0][1:]}
    assert errors["block_sparse_moe.experts.up_proj"] == [0, 0]
    assert errors["block_sparse_moe.experts.down_proj"] == [0, 25]


def test_the_real_granite_gives_transformers_logits_and_text(weft):
    real = hub_folder("ibm-granite/granite-3.1-1b-a400m-instruct")
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(real), load_float32(real)
    system, question = "Answer briefly.", "What is the capital of France?"
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt", return_dict=True)
    tokens = model.generate(**prompt, do_sample=False, max_new_tokens=12)[0].tolist()
    prose = tokenizer.encode("The capital of France is Paris, and the capital of Japan is")
    start = prompt["input_ids"].shape[1] - 1
    theirs = reference_logits(model, prose), reference_logits(model, tokens)[start:]
    del model
    assert largest_error(weft.logits(real, prose, *EXACT), theirs[0]) < 1e-4
    # Only the reply's: within this system message, transformers in f32 is itself 1e-4 from its result in f64.
    assert largest_error(weft.logits(real, tokens, *EXACT)[start:], theirs[1]) < 1e-4
    reply = weft.json("run", real, question, "--system", system, "--temp", 0, "-n", 12, "--kv", "f32")["reply"]
    assert reply == tokenizer.decode(tokens[prompt["input_ids"].shape[1] :], skip_special_tokens=True)
