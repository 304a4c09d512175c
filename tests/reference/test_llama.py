"""LLaMA-family folders against transformers, the same bits however the work is cut, and the bound on memory."""

import json
import lzma

import numpy as np
import pytest
from llama_models import TOKENS, VARIANTS, Weft, load_float32, random_model, reference_logits, wikitext

torch = pytest.importorskip("torch")
tokenizers = pytest.importorskip("tokenizers")

EXACT = ("--weights", "f32", "--kv", "f32")


@pytest.fixture
def weft(bin_dir, tmp_path):
    return Weft(bin_dir, tmp_path)


def check_close(ours, theirs, bound):
    assert ours.shape == theirs.shape
    error = np.abs(ours - theirs).max()
    print(f"largest error {error:.2e}")
    assert error < bound


@pytest.mark.parametrize("variant", VARIANTS)
def test_random_models_match_transformers(weft, tmp_path, variant):
    model = random_model(variant)
    model.save_pretrained(tmp_path / "model")
    check_close(weft.logits(tmp_path / "model", TOKENS, *EXACT), reference_logits(model, TOKENS), 1e-4)


@pytest.mark.parametrize("variant", ["linear", "llama3", "yarn", "qwen2-window", "qwen3"])
def test_the_older_spelling_of_a_config_gives_the_same_bits(weft, tmp_path, variant):
    random_model(variant).save_pretrained(tmp_path)
    expected = weft.logits(tmp_path, TOKENS)
    config = json.loads((tmp_path / "config.json").read_text())
    scaling = config.pop("rope_parameters")
    config["rope_theta"] = scaling.pop("rope_theta")
    scaling["type"] = scaling.pop("rope_type")
    config["rope_scaling"] = None if scaling["type"] == "default" else scaling
    for has_a_default in ("head_dim", "layer_types", "rms_norm_eps"):
        config.pop(has_a_default, None)
    (tmp_path / "config.json").write_text(json.dumps(config), encoding="utf-16")
    assert np.array_equal(weft.logits(tmp_path, TOKENS), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_shards_and_pickles_in_half_precision(weft, tmp_path, dtype):
    model = random_model("grouped-tied").to(dtype)
    model.save_pretrained(tmp_path / "shards", max_shard_size="60KB")
    assert len(list((tmp_path / "shards").glob("*.safetensors"))) > 3
    model.config.save_pretrained(tmp_path / "pickle")
    torch.save(model.state_dict(), tmp_path / "pickle" / "pytorch_model.bin")
    expected = reference_logits(load_float32(tmp_path / "shards"), TOKENS)
    for form in ("shards", "pickle"):
        check_close(weft.logits(tmp_path / form, TOKENS, "--kv", "f32"), expected, 1e-4)


@pytest.mark.parametrize("form", ["stories260K", "stories260K-f32.gguf"])
def test_stories260k_gives_its_logits_and_text(weft, shared, form):
    data = shared / "data" / "llama"
    greedy = json.loads((data / "greedy.json").read_text())
    logits = weft.logits(data / form, greedy["tokens"][:-1], *EXACT)
    check_close(logits[:64], np.load(data / "logits_64.npy"), 1e-4)
    assert logits.argmax(axis=1).tolist() == greedy["tokens"][1:]
    assert weft.json("run", data / form, "", "--raw", "--temp", 0, "-n", 200, *EXACT)["reply"] == greedy["text"]


def test_smollm2_matches_transformers(weft, smollm2, shared):
    model = load_float32(smollm2)
    words = tokenizers.Tokenizer.from_file(str(smollm2 / "tokenizer.json"))
    tokens = words.encode(wikitext(shared)).ids[:512]
    check_close(weft.logits(smollm2, tokens, *EXACT), reference_logits(model, tokens), 1e-3)

    prompt = "Once upon a time, in a village by the sea,"
    start = words.encode(prompt).ids
    ids = model.generate(torch.tensor([start]), max_new_tokens=64, do_sample=False)[0].tolist()
    assert len(ids) == len(start) + 64
    assert weft.logits(smollm2, ids[:-1], *EXACT, "--chunk", 1).argmax(axis=1)[-64:].tolist() == ids[-64:]
    assert weft.json("run", smollm2, prompt, "--raw", "--temp", 0, "-n", 64, *EXACT)["reply"] == words.decode(ids[-64:])


def check_same_bits(weft, model, tokens, flags, splits):
    expected = weft.logits(model, tokens, *flags, "--threads", 1, "--chunk", 512).view(np.uint32)
    for threads, chunk in splits:
        logits = weft.logits(model, tokens, *flags, "--threads", threads, "--chunk", chunk)
        assert np.isfinite(logits).all()
        assert np.array_equal(logits.view(np.uint32), expected), (threads, chunk)


@pytest.mark.parametrize(
    "flags",
    [
        "f32 --kv f32",
        "f16",
        "bf16",
        "q8_0",
        "q4_0",
        "q4_0 --activations f32",
        "q4_1",
        "q5_0",
        "q5_1",
        "q6_k --kv f32",
    ],
)
def test_threads_and_chunks_change_no_bit(weft, tmp_path, flags):
    changes = {"hidden_size": 256, "intermediate_size": 512, "max_position_embeddings": 600, "sliding_window": 200}
    random_model("qwen3-layer-types", **changes, attention_bias=True).save_pretrained(tmp_path)
    splits = [(threads, chunk) for threads in (1, 2, 5) for chunk in (1, 7, 512)]
    check_same_bits(weft, tmp_path, TOKENS * 4, ["--weights", *flags.split()], splits)


def test_threads_and_chunks_change_no_bit_of_smollm2(weft, smollm2):
    tokens = np.random.default_rng(1).integers(0, 49152, 512).tolist()
    check_same_bits(weft, smollm2, tokens, ["--weights", "q4_0"], [(2, 1), (5, 7)])


def check_peak_memory(weft, model, flags):
    facts = weft.json("info", model, *flags)
    prompt = "The quick brown fox jumps over the lazy dog. " * 50
    positions = 520
    cache = facts["layers"] * facts["kv_heads"] * facts["head_size"] * 2 * 2 * positions
    peak = weft.peak_bytes("run", model, prompt, "--raw", "-n", 8, "--context", positions, "--threads", 2, *flags)
    bound = 1.15 * facts["weight_bytes"] + cache + 64e6
    print(f"peak {peak / 1e6:.0f} MB, bound {bound / 1e6:.0f} MB")
    assert peak <= bound
    return facts


@pytest.mark.parametrize(("flags", "bits"), [([], 16), (["--weights", "q4_0"], 4.5)])
def test_peak_memory_of_smollm2(weft, smollm2, flags, bits):
    facts = check_peak_memory(weft, smollm2, flags)
    assert facts["parameters"] == 134_515_008
    assert facts["weight_bytes"] < 1.05 * facts["parameters"] * bits / 8


def test_peak_memory_with_one_large_tensor_and_a_large_tokenizer(weft, shared, tmp_path):
    model = random_model("grouped-tied", vocab_size=128256, hidden_size=512, intermediate_size=256)
    model.save_pretrained(tmp_path)
    packed = shared / "data" / "tokenizers" / "llama3" / "tokenizer.json.xz"
    (tmp_path / "tokenizer.json").write_bytes(lzma.decompress(packed.read_bytes()))
    for flags in ([], ["--weights", "q4_0"]):
        check_peak_memory(weft, tmp_path, flags)
    (tmp_path / "model.safetensors").unlink()
