"""weft convert, against transformers, llama.cpp, rwkv.cpp and the files that their own tools write."""

import ctypes
import json
import os
import re
import resource
import shutil
import signal
import struct
import subprocess
import time

import gguf
import numpy as np
import pytest
import rwkv_float64
import tokenizers
import torch
import transformers
from llama_models import TOKENS, VARIANTS, Weft, load_float32, random_model, reference_logits
from open_files import bytes_being_written
from safetensors.torch import load_file
from test_gguf import tool, write_gguf
from test_rwkv import TINY, error, log_softmax, save_pth, small, synth_rwkv, tiny
from test_tokenizers import STRINGS, assert_same, encode
from text_driver import ask, unpacked

every_version = pytest.mark.parametrize("version", TINY)
DTYPES = [
    "f16",
    "bf16",
    "q4_0",
    "q4_1",
    "q5_0",
    "q5_1",
    "q8_0",
    "q2_k",
    "q3_k",
    "q4_k",
    "q5_k",
    "q6_k",
    "iq4_nl",
    "iq4_xs",
]
NOT_IN_GGUF = {
    "qwen2-window": "sliding window",
    "qwen3-layer-types": "sliding window",
    "qwen3-biases-yarn": "bias",
}


@pytest.fixture
def weft(bin_dir, tmp_path):
    return Weft(bin_dir, tmp_path)


@pytest.fixture
def convert(weft, tmp_path):
    def run(source, name, *flags):
        run.notes = weft.run("convert", source, tmp_path / name, "-t", 1, *flags).stderr.decode()
        return tmp_path / name

    return run


def saved(model, folder):
    """The model as a folder, with a tokenizer whose tokens are bytes."""
    model.config.bos_token_id = model.config.eos_token_id = 256
    model.save_pretrained(folder)
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocab = {letter: i for i, letter in enumerate([*letters, "<|endoftext|>", "th"])}
    words = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, [("t", "h")]))
    words.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    words.add_special_tokens(["<|endoftext|>"])
    words.save(str(folder / "tokenizer.json"))
    return folder


def gguf_tensors(path):
    return {t.name: (t.tensor_type.name, t.shape.tolist(), t.data.tobytes()) for t in gguf.GGUFReader(path).tensors}


def llama_cpp_run(llama_cpp, model):
    """128 tokens, and the log-probabilities after all but the last of their second half, in steps of 16 / 65535."""
    dump = model.with_suffix(".logits")
    sizes = ("-c", 128, "-b", 128, "--chunks", 1, "-t", 1, "-fa", "off", "-ctk", "f32", "-ctv", "f32", "--no-warmup")
    prompt = "The quick brown fox jumps over the lazy dog. " * 30
    tool(llama_cpp, "llama-perplexity", "-m", model, "-p", prompt, *sizes, "--save-all-logits", dump)
    data = dump.read_bytes()
    context, vocab, _ = struct.unpack_from("<3I", data, 8)
    row = [("step", "<f4", 1), ("least", "<f4", 1), ("codes", "<u2", vocab + vocab % 2)]
    rows = np.frombuffer(data, row, -1, 20 + 4 * context)
    return np.frombuffer(data, "<i4", context, 20).tolist(), rows["least"] + rows["step"] * rows["codes"][:, :vocab]


def distance(log_probabilities, logits):
    return np.abs(log_softmax(logits[64:-1]) - log_probabilities).max()


# --- LLaMA


@pytest.mark.parametrize("variant", VARIANTS)
def test_llama_cpp_and_transformers_get_the_logits_of_the_input(weft, convert, llama_cpp, tmp_path, variant):
    model = random_model(variant)
    source = saved(model, tmp_path / "source")
    if variant in NOT_IN_GGUF:
        assert NOT_IN_GGUF[variant] in weft.refusal("convert", source, tmp_path / "model.gguf")
    else:
        source = convert(source, "model.gguf")
        assert ("llama.cpp ignores the sliding window" in convert.notes) == (variant == "mistral-window")
        tokens, theirs = llama_cpp_run(llama_cpp, source)
        assert (distance(theirs, reference_logits(model, tokens)) < 5e-4) == (variant != "mistral-window")
    again = load_float32(convert(source, "folder"))
    assert np.abs(reference_logits(again, TOKENS) - reference_logits(model, TOKENS)).max() < 1e-5


def test_llama_cpp_gets_a_qwens_attention_factor_but_cannot_get_its_betas(weft, convert, llama_cpp, tmp_path):
    yarn = {"rope_type": "yarn", "rope_theta": 500.0, "factor": 4.0, "original_max_position_embeddings": 64}
    model = random_model("qwen2", rope_parameters=yarn | {"attention_factor": 0.9})
    tokens, theirs = llama_cpp_run(llama_cpp, convert(saved(model, tmp_path / "source"), "model.gguf"))
    assert distance(theirs, reference_logits(model, tokens)) < 5e-4
    tuned = saved(random_model("qwen2", rope_parameters=yarn | {"beta_fast": 2}), tmp_path / "tuned")
    assert "only with beta_fast 32" in weft.refusal("convert", tuned, tmp_path / "tuned.gguf")


@pytest.mark.parametrize("variant", ["biases", "qwen3"])
def test_blocks_equal_those_of_llama_quantize(convert, llama_cpp, tmp_path, variant):
    """On bf16 weights, where ties in rounding are common."""
    model = random_model(variant, intermediate_size=160).bfloat16()
    source = saved(model, tmp_path / "source")
    floats = write_gguf(model.float(), tmp_path / "floats.gguf")
    for dtype in ("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0"):
        tool(llama_cpp, "llama-quantize", "--pure", floats, tmp_path / "theirs.gguf", dtype, 1)
        theirs = gguf_tensors(tmp_path / "theirs.gguf")
        assert theirs["blk.0.attn_k.weight"][0] == dtype
        assert gguf_tensors(convert(source, "ours.gguf", "--weights", dtype)) == theirs


def test_llama_cpp_runs_every_dtype_as_the_gguf_package_decodes_it(convert, llama_cpp, tmp_path):
    model = random_model("llama", hidden_size=256, intermediate_size=256, num_hidden_layers=2)
    names = [name for name, value in model.named_parameters() if value.ndim == 2]
    chosen = dict(zip(names, [*DTYPES, "f32", "q4_k"], strict=True))
    flags = [word for name, dtype in chosen.items() for word in ("--tensor-weights", f"{name}={dtype}")]
    mixed = convert(saved(model, tmp_path / "source"), "mixed.gguf", *flags)
    decoded = load_float32(convert(mixed, "decoded", "--weights", "f32"))

    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(mixed).tensors}
    spelling = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 2)
    for name, dtype in chosen.items():
        tensor = stored[spelling.get_name(name, try_suffixes=(".weight",))]
        assert tensor.tensor_type.name.lower() == dtype
        values = gguf.dequantize(tensor.data, tensor.tensor_type)
        if re.search("[qk]_proj", name):
            values = values.reshape(-1, 32, 2, 256).swapaxes(1, 2).reshape(values.shape)
        np.testing.assert_allclose(decoded.get_parameter(name).detach(), values, atol=1e-7)
        original = model.get_parameter(name).detach().numpy()
        bits = 8 if "f" in dtype else int(re.search(r"\d", dtype)[0])
        assert np.linalg.norm(values - original) < 1.6 / 2**bits * np.linalg.norm(original), name
    tokens, theirs = llama_cpp_run(llama_cpp, mixed)
    exact = log_softmax(reference_logits(decoded, tokens)[64:-1])
    assert (np.exp(exact) * (exact - theirs)).sum(-1).mean() < 1e-3  # its activations are int8


def test_dtypes_are_chosen_as_asked_and_each_change_is_told(weft, convert, tmp_path):
    source = saved(random_model("llama").bfloat16(), tmp_path / "source")
    flags = ("--weights", "q4_k", "--head-weights", "q8_0", "--embedding-weights", "f16")
    flags += ("--tensor-weights", "*.v_proj.*=q5_1", "--tensor-weights", "*.0.*v_proj.*=f32")
    planned = weft.json("convert", source, tmp_path / "model.gguf", *flags, "--dry-run")
    assert not (tmp_path / "model.gguf").exists()
    assert planned["matrices_by_dtype"] == {"bf16": 3, "f16": 1, "f32": 1, "q4_0": 15, "q5_1": 2, "q8_0": 1}
    found = gguf_tensors(convert(source, "model.gguf", *flags))
    assert planned["tensor_bytes"] == sum(len(data) for _, _, data in found.values())
    expected = {
        "token_embd": "F16",
        "output": "Q8_0",
        "blk.0.attn_v": "F32",
        "blk.1.attn_v": "Q5_1",
        "blk.1.ffn_down": "BF16",
    }
    assert {name: found[f"{name}.weight"][0] for name in expected} == expected
    assert "down_proj.weight and 2 more: written in bf16, since a width of 172 is not whole blocks" in convert.notes
    assert (
        "q_proj.weight and 14 more: written in q4_0, since a width of 64 is not whole blocks of q4_k" in convert.notes
    )

    # What is converted while loading and what is converted beforehand are the same model.
    loaded = weft.logits(source, TOKENS, "--weights", "q4_1", "-t", 1)
    assert np.array_equal(weft.logits(convert(source, "q.gguf", "--weights", "q4_1"), TOKENS, "-t", 1), loaded)
    half = convert(source, "half", "--weights", "f16")
    assert transformers.AutoModelForCausalLM.from_pretrained(half).dtype == torch.float16
    assert {value.dtype for value in load_file(half / "model.safetensors").values()} == {torch.float16}


def test_a_trained_model_keeps_its_reply_in_every_format(weft, convert, llama_cpp, shared):
    source = shared / "data/llama/stories260K"
    single = convert(source, "stories.gguf")
    assert gguf_tensors(single) == gguf_tensors(shared / "data/llama/stories260K-f32.gguf")
    question = ("Once  upon a time", "--raw", "--temp", 0, "-n", 24, "-t", 1)
    reply = weft.json("run", source, *question)
    for model in (single, convert(single, "back"), convert(source, "copy")):
        assert weft.json("run", model, *question) == reply
    words = transformers.AutoTokenizer.from_pretrained(single.parent / "back")
    tokens, _ = llama_cpp_run(llama_cpp, single)
    assert words("The quick brown fox jumps over the lazy dog.").input_ids[:20] == tokens[:20]


# --- Tokenizers


@pytest.mark.parametrize("name", ["llama2", "llama2.model", "metaspace", "qwen3", "llama3", "smollm2", "20B"])
def test_a_tokenizer_keeps_its_ids_through_gguf_and_back(request, bin_dir, convert, llama_cpp, shared, tmp_path, name):
    if name == "smollm2":
        source = request.getfixturevalue("smollm2") / "tokenizer.json"
    elif name == "20B":
        source = shared / "data/rwkv/20B_tokenizer.json"
    elif name == "llama2.model":
        source = shared / "data/tokenizers/llama2/tokenizer.model"
    elif name == "metaspace":  # as later Mistrals have it
        source = unpacked(shared, "mistral", tmp_path) / "tokenizer.json"
        step = {"type": "Metaspace", "replacement": "\u2581", "prepend_scheme": "first", "split": False}
        source.write_text(json.dumps(json.loads(source.read_bytes()) | {"normalizer": None, "pre_tokenizer": step}))
        config = source.with_name("tokenizer_config.json")
        config.write_text(json.dumps(json.loads(config.read_bytes()) | {"legacy": False}))
    else:
        source = unpacked(shared, name, tmp_path) / "tokenizer.json"
    sizes = {"qwen3": 151936, "llama3": 128256, "smollm2": 49152, "20B": 50304}
    shape = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "vocab_size": sizes.get(name, 32064)}
    random_model("grouped-tied", **shape).save_pretrained(tmp_path / "source")
    single = convert(tmp_path / "source", "model.gguf", "--tokenizer", source)
    texts = STRINGS[:400]
    if name == "metaspace":
        assert "a space will be put before all text" in convert.notes
        texts = [text for text in texts if not text.startswith((" ", "\u2581"))]
    else:
        assert convert.notes == ""
    folder = convert(single, "back")

    expected = encode(bin_dir, source, texts)
    assert_same(texts, encode(bin_dir, single, texts), expected)
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    assert_same(texts, theirs(texts, add_special_tokens=False, split_special_tokens=True).input_ids, expected)
    requests = [{"text": "Hi", "add_special": True}]
    if name in ("qwen3", "llama3", "smollm2"):
        requests.append({"messages": [{"role": "user", "content": "Hi"}]})
        assert theirs.chat_template
    after, before = ask(bin_dir, folder, requests), ask(bin_dir, source, requests)
    gained = set(after[-1].pop("stop_tokens", [])) ^ set(before[-1].pop("stop_tokens", []))
    by_spelling = {"qwen3": {"</s>", "<|fim_pad|>", "<|repo_name|>", "<|file_sep|>"}, "smollm2": {"<reponame>"}}
    assert set(theirs.convert_ids_to_tokens(list(gained))) == by_spelling.get(name, set())
    assert after == before

    text = "Hello,  world! It's 2024\n\n\tdon't: 1234567 \u00e9\u4e16\u754c \U0001f600"
    command = [llama_cpp / "llama-tokenize", "-m", single, "-p", text, "--ids", "--log-disable"]
    assert json.loads(subprocess.run(command, capture_output=True, check=True).stdout) == theirs(text).input_ids


# --- RWKV


def byte_vocabulary(folder):
    (folder / "bytes.txt").write_text("".join(f"{b + 1} {bytes([b])!r} 1\n" for b in range(256)))
    return folder / "bytes.txt"


@every_version
def test_rwkv_is_the_same_model_in_every_format(weft, convert, tmp_path, version):
    tensors = synth_rwkv.checkpoint(small(version))
    source, tokens = save_pth(tmp_path / "model.pth", tensors), TOKENS[:24]
    exact = rwkv_float64.logits(version, tensors, tokens)
    packed = convert(source, "model.bin")
    assert ("multiplied by 0.125" in convert.notes) == version.startswith("5")
    epsilon = {"group_eps": 1e-5} if version.startswith("5") else {}
    assert error(rwkv_float64.logits(version, rwkv_float64.read_bin(packed, version), tokens, **epsilon), exact) < 1e-5
    if version >= "6":
        packed = convert(packed, "model.gguf")
        assert ("multiple of 64" in convert.notes) == (version == "7")
    else:
        assert "llama.cpp runs RWKV 6 and 7" in weft.refusal("convert", source, tmp_path / "model.gguf")
    folder = convert(packed, "folder")
    assert error(weft.logits(folder, tokens, "-t", 1), exact) < 1e-4
    if version == "4":
        assert error(reference_logits(load_float32(folder), tokens), exact) < 1e-4
        return
    again = load_file(convert(folder, "one.safetensors"))
    assert again.keys() == {name for name in tensors if not re.fullmatch(r"blocks\.0\.att\.v[012]", name)}
    for name, value in again.items():
        np.testing.assert_allclose(
            value.numpy(), tensors[name], atol=1e-4 if "time_decay" in name else 1e-6, strict=True
        )


@pytest.mark.parametrize("version", ["6", "7"])
def test_llama_cpp_runs_rwkv(convert, llama_cpp, tmp_path, version):
    tensors = synth_rwkv.checkpoint(small(version, dim=128, head_size=64))
    source = save_pth(tmp_path / "model.pth", tensors)
    single = convert(source, "f32.gguf", "--tokenizer", byte_vocabulary(tmp_path))
    tokens, theirs = llama_cpp_run(llama_cpp, single)
    assert bytes(token - 1 for token in tokens[:9]) == b"The quick"
    assert distance(theirs, rwkv_float64.logits(version, tensors, tokens)) < 5e-4
    tool(llama_cpp, "llama-quantize", "--pure", single, tmp_path / "theirs.gguf", "Q4_0", 1)
    assert gguf_tensors(convert(single, "q4_0.gguf", "--weights", "q4_0")) == gguf_tensors(tmp_path / "theirs.gguf")
    narrow = convert(save_pth(source, tensors, torch.bfloat16), "q8_0.gguf", "--weights", "q8_0", "--tokenizer", single)
    assert (np.exp(theirs) * (theirs - llama_cpp_run(llama_cpp, narrow)[1])).sum(-1).mean() < 5e-3


def test_rescaled_weights_are_kept_in_gguf_and_restored_elsewhere(weft, convert, tmp_path):
    shape, source = small("6"), tmp_path / "rescaled.gguf"
    tensors = synth_rwkv.checkpoint(shape)
    synth_rwkv.write_gguf(source, shape, tensors, half=False, rescale_every=1, fused=False)
    assert np.array_equal(
        *(weft.logits(model, TOKENS[:8], "-t", 1) for model in (source, convert(source, "again.gguf")))
    )
    restored = load_file(convert(source, "one.safetensors"))
    assert all(np.array_equal(restored[name], value) for name, value in tensors.items())


def test_the_world_vocabulary_keeps_its_ids_through_gguf_and_back(bin_dir, convert, llama_cpp, shared, tmp_path):
    source = shared / "data/rwkv/rwkv_vocab_v20230424.txt"
    model = save_pth(
        tmp_path / "model.pth", synth_rwkv.checkpoint(small("7", vocab=65536, dim=8, head_size=8, layers=1))
    )
    single, texts = convert(model, "model.gguf", "--tokenizer", source), STRINGS[:400]
    for path in (single, convert(single, "back")):
        assert_same(texts, encode(bin_dir, path, texts), encode(bin_dir, source, texts))
    command = [llama_cpp / "llama-tokenize", "-m", single, "-p", "\u00e9\U0001f600\u00a0\r\n", "--ids", "--log-disable"]
    assert json.loads(subprocess.run(command, capture_output=True, check=True).stdout) == [
        2503,
        3319,
        153,
        129,
        2430,
        263,
    ]


@every_version
def test_files_equal_those_of_rwkv_cpp(convert, shared, version):
    for dtype, name in [("f32", "FP32"), ("f16", "FP16"), ("q5_1", "Q5_1")]:
        ours, theirs = (
            convert(tiny(shared, version, "FP32"), "model.bin", "--weights", dtype),
            tiny(shared, version, name),
        )
        assert ours.read_bytes()[8:] == theirs.read_bytes()[8:]  # past the version, which is 100 in the oldest
    assert convert(theirs, "same.bin").read_bytes() == theirs.read_bytes()


@pytest.mark.skipif(
    "WEFT_RWKV_CPP_LIBRARY" not in os.environ, reason="WEFT_RWKV_CPP_LIBRARY names rwkv.cpp's own librwkv.so"
)
@every_version
def test_rwkv_cpp_runs_every_dtype(convert, weft, tmp_path, version):
    library = ctypes.CDLL(os.environ["WEFT_RWKV_CPP_LIBRARY"])
    library.rwkv_init_from_file.restype = ctypes.c_void_p
    ranks = dict.fromkeys(("mix_rank", "decay_rank", "rate_rank", "value_rank", "gate_rank"), 32)
    source = save_pth(
        tmp_path / "model.pth", synth_rwkv.checkpoint(small(version, dim=256, ffn=288, head_size=64, **ranks))
    )
    tokens, logits = (ctypes.c_uint32 * 8)(*TOKENS[:8]), (ctypes.c_float * 300)()
    for dtype in ["f32", *(name for name in DTYPES if name[0] in "fq")]:
        ends = ("--head-weights", dtype, "--embedding-weights", dtype) if dtype in ("q4_1", "q6_k") else ()
        packed = convert(source, "model.bin", "--weights", dtype, *ends)
        context = ctypes.c_void_p(library.rwkv_init_from_file(bytes(packed), 1, 0))
        assert context and library.rwkv_eval_sequence(context, tokens, ctypes.c_size_t(8), None, None, logits) & 1, (
            dtype
        )
        library.rwkv_free(context)
        p = log_softmax(
            weft.logits(source if dtype == "f32" else packed, TOKENS[:8], "--activations", "f32", "-t", 1)[-1]
        )
        assert (np.exp(p) * (p - log_softmax(np.array(logits)))).sum() < (1e-9 if dtype == "f32" else 5e-3), dtype


# --- Failures


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_what_cannot_be_done_is_refused_and_nothing_is_lost(weft, convert, shared, tmp_path):
    source = saved(random_model("grouped-tied"), tmp_path / "source")
    single = convert(source, "model.gguf")
    (tmp_path / "link.gguf").symlink_to(single)
    (tmp_path / "hard.gguf").hardlink_to(single)
    (convert(source, "annotated") / "README.md").write_text("mine")
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "config.json").write_text("{}")
    (shutil.copytree(source, tmp_path / "damaged") / "tokenizer.json").write_text("{")
    before = contents(tmp_path)
    for model, out, flags, cause in [
        (single, "model.gguf", ("--weights", "q8_0"), "is an input"),
        (single, "link.gguf", (), "is an input"),
        (single, "hard.gguf", (), "is an input"),
        (source, "source/", (), "is an input"),
        (source / "model.safetensors", "source", ("--force",), "is an input"),
        (source, "source/tokenizer.json", ("--format", "gguf"), "is an input"),
        (source, "annotated", (), "holds README.md"),
        (source, "app", (), "holds config.json"),
        (source, "app", ("--format", "gguf"), "app: cannot create it"),
        (source, "model.gguf", ("--format", "safetensors"), "is a file"),
        (source, "absent/out.gguf", (), "absent/out.gguf: cannot create it"),
        (source, "absent/out", (), "absent/out: cannot create it"),
        (source, "out.guff", (), "tells no format"),
        (source, "out.safetensors", (), "name a folder"),
        (source, "out", ("--format", "onnx"), "must be one of gguf, safetensors, rwkv.cpp"),
        (source, "out.bin", (), "that format is for RWKV"),
        (source, "out", ("--weights", "q4_0"), "safetensors holds only f32, f16, bf16"),
        (tiny(shared, "4", "FP32"), "out.bin", ("--weights", "bf16"), "rwkv.cpp holds only"),
        (source, "out.gguf", ("--weights", "q4_k_m"), "must be one of f32"),
        (source, "out.gguf", ("--head-weights", "q8_0", "--embedding-weights", "f16"), "they are one matrix"),
        (source, "out.gguf", ("--tensor-weights", "*norm*=f16"), "matches no matrix"),
        (source, "out.gguf", ("--tensor-weights", "f16"), "NAME=DTYPE"),
        (source, "out.gguf", ("--tokenizer", shared / "data/rwkv/20B_tokenizer.json"), "has 50277 tokens"),
        (tmp_path / "damaged", "out.gguf", (), "damaged/tokenizer.json"),
    ]:
        assert cause in weft.refusal("convert", model, f"{tmp_path}/{out}", *flags)
    done = subprocess.run(weft.command("convert", single, ".", "--force"), cwd=source, capture_output=True)
    assert b"is the working directory" in done.stderr
    assert "No space left on device" in weft.refusal("convert", source, "/dev/full", "--format", "gguf")
    assert contents(tmp_path) == before


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A sparse file with 512 MB of zeros."""
    folder = tmp_path_factory.mktemp("large")
    config = random_model("grouped-tied").config
    config.vocab_size = 1 << 21
    config.save_pretrained(folder)
    header, end = {}, 0
    with torch.device("meta"):
        for name, value in transformers.AutoModelForCausalLM.from_config(config).named_parameters():
            header[name] = {"dtype": "F32", "shape": value.shape, "data_offsets": [end, end := end + 4 * value.numel()]}
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text)
    os.truncate(folder / "model.safetensors", 8 + len(text) + end - 4)
    with (folder / "model.safetensors").open("ab") as file:
        file.write(struct.pack("<f", 1))  # a tail of zeros is a half-finished download
    return folder


def test_memory_does_not_grow_with_a_tensor(weft, large):
    assert weft.peak_bytes("convert", large, os.devnull, "--format", "gguf", "-t", 1) < 64e6


@pytest.mark.parametrize("name", ["model.gguf", "folder"])
def test_a_kill_ctrl_c_or_a_full_disk_leaves_the_earlier_output_whole(weft, convert, large, shared, tmp_path, name):
    out = convert(shared / "data/llama/stories260K", name)
    before = contents(tmp_path)
    command = weft.command("convert", large, out, "--weights", "f16", "-t", 1, "--force")

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    done = subprocess.run(command, preexec_fn=limit_files, capture_output=True)
    assert (done.returncode, b"cannot write it" in done.stderr) == (2, True)
    for how in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        assert list(tmp_path.iterdir()) == [out]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as running:
            while running.poll() is None and bytes_being_written(running.pid, tmp_path) == 0:
                time.sleep(0.002)
            running.send_signal(how)
        assert running.returncode == -how
        assert contents(tmp_path) == before
    convert(shared / "data/llama/stories260K", name, "--weights", "f16", "--force")
    assert "f16" in weft.json("info", out)["tensors_by_dtype"]
