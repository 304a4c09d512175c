"""TurboMind folders, read and written, against a NumPy script that writes them and runs them in float64."""

import json
import re
import shutil

import numpy as np
import pytest
import turbomind_numpy as turbomind
from llama_models import TOKENS as LONG_TOKENS
from llama_models import Weft, random_model, reference_logits
from mpi_jobs import Ranks
from safetensors.numpy import load_file

TOKENS = np.random.default_rng(0).integers(0, 90, 70).tolist()
EXACT = ("--activations", "f32", "--kv", "f32")
TURBOMIND = ("--format", "turbomind")
every_type = pytest.mark.parametrize("weight_type", ["fp32", "fp16", "int8", "int4"])


@pytest.fixture
def weft(bin_dir, tmp_path):
    return Weft(bin_dir, tmp_path)


@pytest.fixture
def folder(tmp_path):
    return turbomind.write(tmp_path / "weights", *turbomind.random_model(), ranks=2)


def kv_scales(numbers):
    """Each layer and rank has its own, and some are small enough to saturate."""
    scales = np.random.default_rng(2).uniform(0.02, 0.06, (2, 2, numbers))
    if numbers == 4:
        scales[..., 1::2] = np.random.default_rng(3).normal(0, 0.5, (2, 2, 2))
    return scales


def int8_reference(folder):
    """Tokens for which no key or value is so near a tie that f32 could round it the other way, and their logits."""
    for first in range(len(TOKENS)):
        reference, tokens = turbomind.Folder(folder), TOKENS[first : first + 12]
        logits = reference.logits(tokens, int8_kv=True)
        if reference.nearest_tie > 3e-4:
            return tokens, logits
    raise AssertionError("every run of tokens has a tie")


def tensor_files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.suffix not in (".ini", ".json", ".model")}


def edit_ini(folder, old, new):
    text = (folder / "config.ini").read_text()
    assert old in text
    (folder / "config.ini").write_text(text.replace(old, new))


@every_type
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_folder_matches_float64(weft, tmp_path, weight_type, ranks):
    folder = turbomind.write(tmp_path / "weights", *turbomind.random_model(), weight_type, ranks)
    right = turbomind.Folder(folder).logits(TOKENS)
    error = np.abs(weft.logits(folder, TOKENS, *EXACT) - right).max()
    print(f"{weight_type} for {ranks}: {error:.1e}")
    assert error < 1e-4
    assert np.abs(weft.logits(folder, TOKENS) - right).max() < 0.15  # int8 activations and an f16 cache
    report = weft.json("info", folder, "--tensors")
    held = {tensor["dtype"] for tensor in report["tensors"] if "_proj.weight" in tensor["name"]}
    assert all(name.startswith(weight_type.replace("fp", "f")) for name in held)


@every_type
@pytest.mark.parametrize("written_for", [1, 2])
def test_a_folder_matches_float64_on_two_processes(bin_dir, tmp_path, weight_type, written_for):
    folder = turbomind.write(tmp_path / "weights", *turbomind.random_model(), weight_type, written_for)
    logits = Ranks(bin_dir, tmp_path, 2).logits(folder, TOKENS, *EXACT, "-t", 1)
    error = np.abs(logits - turbomind.Folder(folder).logits(TOKENS)).max()
    print(f"{weight_type} for {written_for}, on 2: {error:.1e}")
    assert error < 1e-4


def test_each_process_takes_its_own_kv_scales(bin_dir, tmp_path):
    folder = turbomind.write(tmp_path / "weights", *turbomind.random_model(), ranks=2, kv_scales=kv_scales(4))
    tokens, right = int8_reference(folder)
    np.testing.assert_allclose(Ranks(bin_dir, tmp_path, 2).logits(folder, tokens, "-t", 1), right, atol=1e-4)


@pytest.mark.parametrize("weight_type", ["int8", "int4"])
def test_the_ranks_scales_may_differ(weft, tmp_path, weight_type):
    model = turbomind.random_model(bias=False, ffn=160)
    folder = turbomind.write(tmp_path / "weights", *model, weight_type, 4, own_ranges=True)
    right = turbomind.Folder(folder).logits(TOKENS)
    for flags in ((), ("--weights", "f32")):
        np.testing.assert_allclose(weft.logits(folder, TOKENS, *EXACT, *flags), right, atol=1e-4)


@pytest.mark.parametrize("numbers", [2, 4])
def test_past_kv_scale_files_turn_on_an_int8_cache(weft, tmp_path, numbers):
    folder = turbomind.write(tmp_path / "weights", *turbomind.random_model(), ranks=2, kv_scales=kv_scales(numbers))
    tokens, right = int8_reference(folder)
    unrounded = turbomind.Folder(folder).logits(tokens)
    assert np.abs(right - unrounded).max() > 0.01
    whole = weft.logits(folder, tokens)
    np.testing.assert_allclose(whole, right, atol=1e-4)
    np.testing.assert_allclose(weft.logits(folder, tokens, "--kv", "f32"), unrounded, atol=1e-4)

    state = tmp_path / "state"
    weft.logits(folder, tokens[:5], "--save-state", state)
    np.testing.assert_array_equal(weft.logits(folder, tokens[5:], "--load-state", state), whole[5:])
    saved = load_file(state)["scales"][:, ::2, :, : numbers // 2]
    np.testing.assert_array_equal(saved.reshape(2, 2, numbers), kv_scales(numbers).astype(np.float32))
    resume = ("logits", folder, "--tokens", 1, "-o", tmp_path / "out.npy", "--load-state", state)
    assert "its cache is i8, which does not convert to q8_0" in weft.refusal(*resume, "--kv", "q8_0")

    weft.run("convert", folder, tmp_path / "again", *TURBOMIND, "--ranks", 2)
    assert tensor_files(tmp_path / "again") == tensor_files(folder)
    weft.run("convert", folder, tmp_path / "joined", *TURBOMIND)
    np.testing.assert_allclose(weft.logits(tmp_path / "joined", tokens), unrounded, atol=0.25)


def test_an_i8_cache_needs_scales(weft, folder, tmp_path):
    refusal = weft.refusal("logits", folder, "--tokens", 1, "-o", tmp_path / "out.npy", "--kv", "i8")
    assert "weft convert --calibrate records them" in refusal


@every_type
@pytest.mark.parametrize("ranks", [1, 2])
def test_convert_writes_the_bytes_that_numpy_does(weft, tmp_path, weight_type, ranks):
    settings, tensors = turbomind.random_model()
    tensors = {name: values.astype(np.float32) for name, values in tensors.items()}
    source = turbomind.write(tmp_path / "source", settings, tensors, "fp32", 4)
    right = tensor_files(turbomind.write(tmp_path / "right", settings, tensors, weight_type, ranks))
    report = weft.json("convert", source, tmp_path / "out", *TURBOMIND, "--weights", weight_type, "--ranks", ranks)
    assert tensor_files(tmp_path / "out") == right
    assert (report["tensor_count"], report["tensor_bytes"]) == (len(right), sum(map(len, right.values())))
    written = turbomind.Folder(tmp_path / "out").ini
    assert all(type(value)(written[key]) == value for key, value in settings.items())


@pytest.mark.parametrize("variant", ["llama", "grouped-tied", "qwen2"])
def test_a_converted_model_gives_transformers_logits_and_converts_back(weft, tmp_path, variant):
    model = random_model(variant)
    model.save_pretrained(tmp_path / "model")
    right = reference_logits(model, LONG_TOKENS)
    weft.run("convert", tmp_path / "model", tmp_path / "out", *TURBOMIND, "--ranks", 2)
    np.testing.assert_allclose(turbomind.Folder(tmp_path / "out").logits(LONG_TOKENS), right, atol=1e-4)
    weft.run("convert", tmp_path / "out", tmp_path / "back")
    weft.run("convert", tmp_path / "out", tmp_path / "back.gguf")
    for name in ("out", "back", "back.gguf"):
        np.testing.assert_allclose(weft.logits(tmp_path / name, LONG_TOKENS, *EXACT), right, atol=1e-4)
    assert (
        weft.json("info", tmp_path / "out")["weight_bytes"]
        < 1.01 * weft.json("info", tmp_path / "model")["weight_bytes"]
    )


@pytest.mark.parametrize(
    ("variant", "flags", "cause"),
    [
        ("llama", ("--ranks", 3), "4 query heads do not divide among 3 ranks"),
        ("mistral", ("--ranks", 4), "2 KV heads do not divide among 4 ranks"),
        ("llama", ("--weights", "int4"), "int4 packs 8 inputs into a word, but a rank has a matrix of 172"),
        ("llama", ("--weights", "q4_0"), "holds only f16, f32, int8 and int4"),
        ("llama", ("--head-weights", "f16"), "one weight type"),
        ("one-kv-head", (), "do not add up to its width"),
        ("biases", (), "feed-forward biases"),
        ("llama3", (), "RoPE scaling"),
        ("qwen2-window", (), "sliding window"),
        ("qwen3-layer-types", (), "norm of queries and keys"),
    ],
)
def test_what_the_format_cannot_hold_is_refused_with_the_reason(weft, tmp_path, variant, flags, cause):
    random_model(variant).save_pretrained(tmp_path / "model")
    assert cause in weft.refusal("convert", tmp_path / "model", tmp_path / "out", *TURBOMIND, *flags)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_an_earlier_output_is_replaced_only_by_force(weft, folder, shared, tmp_path):
    out = tmp_path / "out"
    weft.run("convert", folder, out, *TURBOMIND, "--ranks", 4, "--dry-run")
    assert not out.exists()
    weft.run("convert", folder, out, *TURBOMIND, "--ranks", 4)
    weft.run("convert", folder, out, *TURBOMIND, "--ranks", 2, "--force")
    assert tensor_files(out) == tensor_files(folder)
    assert "is not empty" in weft.refusal("convert", folder, out, *TURBOMIND)
    assert "is an input" in weft.refusal("convert", folder, folder, *TURBOMIND)
    assert "only turbomind is split by rank" in weft.refusal("convert", folder, tmp_path / "a.gguf", "--ranks", 2)
    rwkv = shared / "data" / "rwkv" / "tiny-rwkv-4v0-660K-FP16.bin"
    assert "only models of the LLaMA family" in weft.refusal("convert", rwkv, tmp_path / "new", *TURBOMIND)


def test_a_workspace_opens_with_the_tokenizer_beside_its_weights(weft, shared, tmp_path):
    source, workspace = shared / "data" / "llama" / "stories260K", tmp_path / "workspace"
    weights = workspace / "triton_models" / "weights"
    weights.parent.mkdir(parents=True)
    weft.run("convert", source, weights, *TURBOMIND, "--ranks", 2)
    story = ("Once upon a time", "--raw", "--temp", 0, "-n", 24)
    right = weft.run("run", source, *story).stdout
    assert weft.run("run", weights, *story).stdout == right
    (weights.parent / "tokenizer").mkdir()
    (weights / "tokenizer.model").rename(weights.parent / "tokenizer" / "tokenizer.model")
    for path in (workspace, weights, weights / "config.ini"):
        assert weft.run("run", path, *story).stdout == right

    full_stop = json.loads(weft.run("tokenize", workspace, "--file", "-", stdin=b"a.").stdout)[-1]
    edit_ini(weights, "end_id = 2", f"end_id = {full_stop}")
    assert weft.run("run", workspace, *story).stdout.strip() == right.partition(b".")[0].strip()


def test_calibration_gives_a_folder_its_kv_scales(weft, shared, tmp_path):
    source, text = shared / "data" / "llama" / "stories260K", tmp_path / "text"
    text.write_bytes(weft.run("run", source, "Once", "--raw", "--seed", 1, "-n", 200).stdout)
    weft.run("convert", source, tmp_path / "out", *TURBOMIND, "--ranks", 2, "--calibrate", text)
    assert turbomind.Folder(tmp_path / "out").ini["quant_policy"] == "4"
    by_default = weft.logits(tmp_path / "out", TOKENS)
    for name in ("out.gguf", "safetensors"):
        weft.run("convert", source, tmp_path / name, "--calibrate", text)
        np.testing.assert_array_equal(weft.logits(tmp_path / name, TOKENS, "--kv", "i8"), by_default)
        np.testing.assert_array_equal(weft.logits(tmp_path / name, TOKENS), weft.logits(source, TOKENS))
    assert not np.array_equal(by_default, weft.logits(source, TOKENS))


def test_smollm2_loses_under_2_percent_with_a_cache_of_half_the_size(weft, smollm2, shared, tmp_path):
    texts, out = shared / "data" / "text", tmp_path / "out"
    for name in ("valid", "test"):
        (tmp_path / name).write_text((texts / f"wiki.{name}.raw").read_text(encoding="utf-8")[:9000], encoding="utf-8")
    weft.run("convert", smollm2, out, *TURBOMIND, "--calibrate", tmp_path / "valid", "--calibrate-tokens", 512)
    report = weft.json("compare", out, "--against", out, "--ref-kv", "f16", "--text", tmp_path / "test", "-n", 512)
    assert report["kl"] > 0
    assert report["perplexity"] < 1.02 * report["reference_perplexity"]
    sizes = {}
    for kv in ("i8", "f16"):
        weft.logits(out, TOKENS[:8], "--kv", kv, "--save-state", tmp_path / "state")
        sizes[kv] = sum(part.nbytes for name, part in load_file(tmp_path / "state").items() if "layers." in name)
    assert 2 * sizes["i8"] == sizes["f16"] > 0
    shutil.rmtree(out)


SAVED_FORMS = {
    "Windows": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "old Mac": lambda text: text.replace("\n", "\r").encode(),
    "capitals": lambda text: text.upper().encode(),
    "comments": lambda text: ("# mine\n[other]\nhead_num = 1\n" + text.replace("\n", " ; why\n; not = 1\n")).encode(),
    "colons, tabs and quotes": lambda text: re.sub(r"(.+) = (.+)", r'\t\1:\t"\2" ', text).strip().encode(),
    "Python's spellings": lambda text: text.replace("bias = 1", "bias = True").replace("= 90", "= 90.0").encode(),
    "no rank count": lambda text: text.replace("tensor_para_size = 2", "max_batch_size = 32").encode(),
    "fp32 over f16 files": lambda text: text.replace("fp16", "fp32").encode(),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_config_ini_reads_the_same_however_it_was_saved(weft, folder, form):
    right = weft.logits(folder, TOKENS)
    (folder / "config.ini").write_bytes(SAVED_FORMS[form]((folder / "config.ini").read_text()))
    (folder / "layers.0.attention.wo.5.weight.bak").write_bytes(b"")
    np.testing.assert_array_equal(weft.logits(folder, TOKENS), right)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("para_size = 2", "para_size = 4", "tensor_para_size is 4, but the folder has files for 2 ranks"),
        ("para_size = 2", "para_size = 1", "tensor_para_size is 1, but the folder has files for 2 ranks"),
        ("[llama]", "[model]", "has no section [llama]"),
        ("inter_size = 176\n", "", "inter_size is missing"),
        ("inter_size = 176", "inter_size = 175", "175 feed-forward rows do not divide among 2 ranks"),
        ("inter_size = 176", "inter_size 176", 'line 7 is "inter_size 176", but must be KEY = VALUE'),
        ("norm_eps = 0.001", "norm_eps = 0,001", "line 10: norm_eps is 0,001, but must be a number"),
        ("session_len = 200", "session_len = 2.000", "session_len is 2.000, but must be a whole number"),
        ("num_layer = 2", "num_layer = 99999999999", "must be a whole number from 1 to 1024"),
        ("num_layer = 2", "num_layer = 1", "is no part of the model that config.ini describes"),
        ("attn_bias = 1", "attn_bias = 0", "w_qkv.0.bias: is no part of the model"),
        ("end_id = 2", "end_id = 2\nEND_ID = 3", "line 14: end_id is 2, but line 15 makes it 3"),
        ("rotary_embedding = 16", "rotary_embedding = 8", "only size_per_head, 16, is supported"),
        ("fp16", "bf16", "must be fp16, fp32, int8 or int4"),
        ("fp16", "int4\ngroup_size = 128", "GPU-ordered int4"),
        ("fp16", "fp16\nprefix_cache_len = 8", "prefix_cache_len is 8"),
        ("fp16", "fp16\nuse_logn_attn = 1", "use_logn_attn is 1"),
        ("fp16", "fp16\nquant_policy = 4", "has no past_kv_scale files"),
    ],
)
def test_a_bad_setting_is_refused_by_name(weft, folder, old, new, cause):
    edit_ini(folder, old, new)
    refusal = weft.refusal("info", folder)
    assert cause in refusal
    assert refusal.count("\n") == 1


def test_each_missing_short_or_long_file_gets_the_blame(weft, tmp_path):
    model = turbomind.random_model(layers=1)
    folder = turbomind.write(tmp_path / "weights", *model, "int4", 2, kv_scales=kv_scales(2)[:1])
    for name, content in tensor_files(folder).items():
        damages = {"is missing": None, "is too short": content[: len(content) // 2], "is too long": content * 3}
        if "past_kv_scale" not in name:
            damages["is too long"] = content * 2  # as if it were f32
        for cause, damaged in damages.items():
            (folder / name).unlink() if damaged is None else (folder / name).write_bytes(damaged)
            refusal = weft.refusal("info", folder)
            assert refusal.startswith(f"weft: {folder / name}: {cause}")
            assert refusal.count("\n") == 1
        (folder / name).write_bytes(content)
    (folder / "config.ini").unlink()
    assert "config.ini: cannot open" in weft.refusal("info", folder)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("attention.wo.1.bias", 1, "differs from rank 0's"),
        ("feed_forward.w2.1.scales", np.inf, "a NaN or an infinity"),
        ("attention.w_qkv.1.zeros", np.nan, "a NaN or an infinity"),
        ("feed_forward.w2.1.weight", np.nan, "a NaN or an infinity"),
        ("attention.w_qkv.1.bias", np.nan, "a NaN or an infinity"),
        ("past_kv_scale.1.weight", 0, "the scale above 0"),
    ],
)
def test_a_bad_value_is_refused_with_its_file(weft, tmp_path, name, value, cause):
    weight_type = "fp16" if name.endswith("weight") else "int8"
    folder = turbomind.write(tmp_path / "weights", *turbomind.random_model(), weight_type, 2, kv_scales=kv_scales(2))
    path = folder / f"layers.1.{name}"
    np.full(path.stat().st_size // 2, value, "<f2").tofile(path)
    refusal = weft.refusal("info", folder)
    assert refusal.startswith(f"weft: {path}: ")
    assert cause in refusal


def test_later_int4_files_are_refused_by_name(weft, folder):
    shutil.copy(folder / "norm.weight", folder / "layers.0.feed_forward.w13.0.scales_zeros")
    assert "GPU-ordered int4" in weft.refusal("info", folder)
