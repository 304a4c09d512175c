"""GGUF files against transformers, and the files of llama-quantize against llama.cpp's own accuracy on them."""

import json
import re
import subprocess

import numpy as np
import pytest
from llama_models import TOKENS, Weft, load_float32, random_model, reference_logits, wikitext

torch = pytest.importorskip("torch")
gguf = pytest.importorskip("gguf")
tokenizers = pytest.importorskip("tokenizers")

CONTEXT, CHUNKS = 512, 6
SCORED = slice(CONTEXT // 2, CONTEXT - 1)  # the positions of each chunk that llama-perplexity keeps


def add_rope(out, model):
    rope = model.config.rope_parameters
    out.add_rope_freq_base(rope["rope_theta"])
    if rope["rope_type"] in ("linear", "yarn"):
        out.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        out.add_rope_scaling_factor(rope["factor"])
    if rope["rope_type"] == "yarn":
        out.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if rope["rope_type"] == "llama3":
        scaled = model.model.rotary_emb.inv_freq.numpy()
        plain = rope["rope_theta"] ** -(np.arange(len(scaled)) / len(scaled))
        out.add_tensor("rope_freqs.weight", (plain / scaled).astype(np.float32))


def add_smollm2_vocabulary(out, folder):
    source = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    pieces = sorted(source["model"]["vocab"], key=source["model"]["vocab"].get)
    control = {added["id"] for added in source["added_tokens"]}
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(pieces)
    out.add_token_types([gguf.TokenType.CONTROL if i in control else gguf.TokenType.NORMAL for i in range(len(pieces))])
    out.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in source["model"]["merges"]])
    out.add_bos_token_id(1)
    out.add_eos_token_id(2)
    out.add_add_bos_token(False)
    out.add_chat_template(json.loads((folder / "tokenizer_config.json").read_text())["chat_template"])


def write_gguf(model, path, vocabulary_folder=None, fused=(), encoded=None):
    """An F32 file. Packages of llama.cpp lack its converter, so the gguf package names the keys and tensors.

    `fused` lists which of "weight" and "bias" are stacked in attn_qkv. `encoded` has the data and the type of tensors
    that are not to be F32.
    """
    config = model.config
    family = "llama" if config.model_type == "mistral" else config.model_type
    head_size = model.model.layers[0].self_attn.head_dim
    out = gguf.GGUFWriter(path, family)
    out.add_embedding_length(config.hidden_size)
    out.add_block_count(config.num_hidden_layers)
    out.add_feed_forward_length(config.intermediate_size)
    out.add_context_length(config.max_position_embeddings)
    out.add_head_count(config.num_attention_heads)
    out.add_head_count_kv(config.num_key_value_heads)
    out.add_key_length(head_size)
    out.add_value_length(head_size)
    out.add_layer_norm_rms_eps(config.rms_norm_eps)
    if getattr(config, "sliding_window", None):
        out.add_sliding_window(config.sliding_window)
    add_rope(out, model)
    if vocabulary_folder:
        add_smollm2_vocabulary(out, vocabulary_folder)
    architecture = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == family)
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    tensors = {}
    for name, parameter in model.named_parameters():
        values = parameter.detach().numpy()
        if family == "llama" and re.search("[qk]_proj", name):
            values = values.reshape(-1, 2, head_size // 2, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)
        tensors[names.get_name(name, try_suffixes=(".weight", ".bias"))] = values
    for layer in range(config.num_hidden_layers):
        for kind in fused:
            parts = [tensors.pop(f"blk.{layer}.attn_{part}.{kind}") for part in "qkv"]
            tensors[f"blk.{layer}.attn_qkv.{kind}"] = np.concatenate(parts)
    for name, values in tensors.items():
        data, kind = (encoded or {}).get(name, (values, None))
        out.add_tensor(name, data, raw_dtype=kind)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
    return path


@pytest.fixture
def weft(bin_dir, tmp_path):
    return Weft(bin_dir, tmp_path)


@pytest.mark.parametrize(
    "variant",
    [
        "grouped-tied",
        "one-kv-head",
        "biases",
        "linear",
        "llama3",
        "yarn",
        "mistral-window",
        "qwen2",
        "qwen3-biases-yarn",
    ],
)
def test_random_models_match_transformers(weft, tmp_path, variant):
    model = random_model(variant)
    logits = weft.logits(write_gguf(model, tmp_path / "model.gguf"), TOKENS, "--kv", "f32")
    assert np.abs(logits - reference_logits(model, TOKENS)).max() < 1e-4


@pytest.mark.parametrize(("variant", "fused"), [("biases", ("weight", "bias")), ("qwen3-biases-yarn", ("weight",))])
def test_fused_queries_keys_and_values_match_transformers(weft, tmp_path, variant, fused):
    model = random_model(variant)
    path = write_gguf(model, tmp_path / "model.gguf", fused=fused)
    weft.run("convert", path, tmp_path / "folder")
    for form in (path, tmp_path / "folder"):
        assert np.abs(weft.logits(form, TOKENS, "--kv", "f32") - reference_logits(model, TOKENS)).max() < 1e-4


def tool(llama_cpp, name, *arguments):
    done = subprocess.run([llama_cpp / name, *map(str, arguments)], capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stderr[-2000:]


def test_a_mixed_file_with_a_q6_k_head_matches_its_decoded_weights(weft, llama_cpp, tmp_path):
    model = random_model("qwen3", hidden_size=256, intermediate_size=256, head_dim=32)
    mixed = tmp_path / "q4_0.gguf"
    tool(llama_cpp, "llama-quantize", write_gguf(model, tmp_path / "f32.gguf"), mixed, "Q4_0")
    assert set(weft.json("info", mixed)["tensors_by_dtype"]) == {"f32", "q4_0", "q6_k"}
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(mixed).tensors}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, model.config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        tensor = stored[names.get_name(name, try_suffixes=(".weight",))]
        parameter.data = torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type))
    logits = weft.logits(mixed, TOKENS, "--kv", "f32", "--activations", "f32")
    assert np.abs(logits - reference_logits(model, TOKENS)).max() < 1e-4


def log_softmax(logits):
    return torch.from_numpy(logits).double().log_softmax(dim=1)


@pytest.fixture(scope="module")
def baseline(smollm2, shared, llama_cpp, tmp_path_factory):
    """SmolLM2 as an F32 GGUF, some text, its chunks of ids, and transformers' float32 logits for them."""
    folder = tmp_path_factory.mktemp("smollm2")
    model = load_float32(smollm2)
    text = folder / "text.txt"
    text.write_text(wikitext(shared), encoding="utf-8")
    ids = tokenizers.Tokenizer.from_file(str(smollm2 / "tokenizer.json")).encode(wikitext(shared)).ids
    chunks = np.reshape(ids[: CHUNKS * CONTEXT], (CHUNKS, CONTEXT)).tolist()
    logits = [reference_logits(model, chunk)[SCORED].copy() for chunk in chunks]
    source = write_gguf(model, folder / "f32.gguf", smollm2)
    yield source, text, chunks, logits
    source.unlink()


def llama_cpp_log_probabilities(llama_cpp, model, text, chunks, dump):
    """Each chunk's log-probabilities, with NaN for those too small for llama-perplexity's 16-bit codes."""
    # A build with BLAS gives it batches of 32 or more, with float activations. At 4 bits that is a slightly higher bar,
    # and much faster. At Q8_0 most of the error is from int8 activations, so small batches keep to its own kernels.
    batches = ("-ub", 16, "-t", 1) if model.stem == "Q8_0" else ("-t", 2)
    sizes = ("-c", CONTEXT, "-b", CONTEXT, "--chunks", len(chunks), *batches)
    tool(llama_cpp, "llama-perplexity", "-m", model, "-f", text, *sizes, "--no-warmup", "--kl-divergence-base", dump)
    header = np.fromfile(dump, np.int32, 3 + len(chunks) * CONTEXT, offset=len("_logits_"))
    assert header[3:].reshape(-1, CONTEXT).tolist() == chunks
    row = np.dtype([("scale", np.float32), ("least", np.float32), ("codes", np.uint16, (header[1],))])
    for rows in np.fromfile(dump, row, offset=len("_logits_") + header.nbytes).reshape(len(chunks), -1):
        values = rows["scale"][:, None].astype(np.float64) * rows["codes"] + rows["least"][:, None]
        yield torch.from_numpy(np.where(rows["codes"] > 0, values, np.nan))
    dump.unlink()


def divergence(log_p, log_q):
    """KL(p, q) as a sum of terms that are each positive, so that leaving some out can only make it smaller."""
    return float(log_p.exp().mul_(torch.expm1(log_q - log_p) - (log_q - log_p)).nansum(dim=1).mean())


@pytest.mark.parametrize("kind", ["F16", "BF16", "Q8_0", "Q4_0", "Q4_1"])
def test_smollm2_is_as_accurate_as_in_llama_cpp(weft, llama_cpp, smollm2, baseline, tmp_path, kind):
    source, text, chunks, exact = baseline
    # At Q8_0, how the activations happen to round moves a chunk's divergence by 8%, so that kind needs more of them.
    if kind != "Q8_0":
        chunks, exact = chunks[:3], exact[:3]
    model = tmp_path / f"{kind}.gguf"
    tool(llama_cpp, "llama-quantize", source, model, kind, 2)
    ours = 0.0
    for chunk, logits in zip(chunks, exact, strict=True):
        found = weft.logits(model, chunk)[SCORED]
        assert np.isfinite(found).all()
        ours += divergence(log_softmax(logits), log_softmax(found)) / len(chunks)
    print(f"{kind}: weft {ours:.3e}")
    if ours >= 1e-5:
        dumped = llama_cpp_log_probabilities(llama_cpp, model, text, chunks, tmp_path / "dump")
        theirs = np.mean([divergence(log_softmax(p), q) for p, q in zip(exact, dumped, strict=True)])
        print(f"{kind}: llama.cpp {theirs:.3e}, ratio {ours / theirs:.3f}")
        assert theirs < 0.5, "llama.cpp must find the file sound"
        assert ours <= 1.05 * theirs
    if kind == "F16":  # the file's own vocabulary and template lead to the folder's reply
        question = ("What is the capital of France?", "--temp", 0, "-n", 16)
        assert weft.json("run", model, *question) == weft.json("run", smollm2, *question)
    model.unlink()
