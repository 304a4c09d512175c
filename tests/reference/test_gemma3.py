"""Gemma 3 against transformers and llama.cpp, on small random models and far past their window."""

import json

import gguf
import numpy as np
import pytest
from llama_models import TOKENS, Weft, load_float32, reference_logits, torch, transformers
from mpi_jobs import Ranks
from safetensors.torch import load_file, save_file
from test_convert import distance, gguf_tensors, llama_cpp_run, saved

EXACT = ("--kv", "f32", "--activations", "f32")
SHAPE = {
    "hidden_size": 72,
    "intermediate_size": 100,
    "num_hidden_layers": 7,
    "num_attention_heads": 6,
    "num_key_value_heads": 3,
    "head_dim": 32,
    "query_pre_attn_scalar": 32,
    "sliding_window": 13,
    "vocab_size": 301,
    "max_position_embeddings": 256,
}
SLIDING, FULL = "sliding_attention", "full_attention"
STRETCHED = {
    FULL: {"rope_type": "linear", "factor": 8.0, "rope_theta": 5000.0},
    SLIDING: {"rope_type": "default", "rope_theta": 90.0},
}
VARIANTS = {
    "plain": {},
    "stretched-capped": {
        "rope_parameters": STRETCHED,
        "final_logit_softcapping": 3.0,
        "attn_logit_softcapping": 2.0,  # which transformers ignores
        "tie_word_embeddings": False,
        "num_hidden_layers": 4,
        "sliding_window_pattern": 2,
    },
    "own-scalar": {
        "query_pre_attn_scalar": 11,
        "attention_bias": True,
        "num_hidden_layers": 3,
        "layer_types": [FULL, SLIDING, SLIDING],
    },
}


def randomised(model):
    random = torch.Generator().manual_seed(1)
    for values in model.parameters():
        values.data.normal_(0.0, values.shape[1] ** -0.5 if values.ndim == 2 else 0.4, generator=random)
    return model.eval()


def text_config(variant):
    return transformers.Gemma3TextConfig(**json.loads(json.dumps(SHAPE | VARIANTS[variant])))


def random_gemma(variant):
    return randomised(transformers.Gemma3ForCausalLM(text_config(variant)))


def error(got, right):
    return np.abs(got - right).max()


@pytest.fixture
def weft(bin_dir, tmp_path):
    return Weft(bin_dir, tmp_path)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_folder_and_its_gguf_give_transformers_logits(weft, llama_cpp, tmp_path, variant):
    model = random_gemma(variant)
    folder, packed = saved(model, tmp_path / "source"), tmp_path / "model.gguf"
    right = reference_logits(model, TOKENS)
    logits = weft.logits(folder, TOKENS, *EXACT)
    assert error(logits, right) < 1e-4
    assert np.array_equal(weft.logits(folder, TOKENS, *EXACT, "--chunk", 7, "-t", 1), logits)
    if variant == "own-scalar":
        assert "no key for query_pre_attn_scalar" in weft.refusal("convert", folder, packed)
        return
    weft.run("convert", folder, packed)
    assert np.array_equal(weft.logits(packed, TOKENS, *EXACT), logits)
    tokens, theirs = llama_cpp_run(llama_cpp, packed)
    assert distance(theirs, reference_logits(model, tokens)) < 2e-2  # its GELU is a table of f16
    weft.run("convert", packed, tmp_path / "again")
    assert error(reference_logits(load_float32(tmp_path / "again"), TOKENS), right) < 1e-4


def test_gguf_has_llama_cpps_names_and_one_added_to_the_gains(weft, tmp_path):
    model = random_gemma("plain")
    weft.run("convert", saved(model, tmp_path / "source"), tmp_path / "model.gguf")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GEMMA3, SHAPE["num_hidden_layers"])
    right = {
        names.get_name(name, (".weight",)): (values + (1 if "norm" in name else 0)).detach().numpy().tobytes()
        for name, values in model.named_parameters()
    }
    assert {name: data for name, (_, _, data) in gguf_tensors(tmp_path / "model.gguf").items()} == right


def test_the_configs_of_transformers_4_are_read(weft, tmp_path):
    model = random_gemma("stretched-capped")
    folder = saved(model, tmp_path / "source")
    config = json.loads((folder / "config.json").read_text())
    del config["rope_parameters"], config["layer_types"]
    config |= {"rope_theta": 5000, "rope_local_base_freq": 90, "sliding_window_pattern": 2}
    config["rope_scaling"] = {"rope_type": "linear", "factor": 8.0}
    (folder / "config.json").write_text(json.dumps(config))
    assert error(weft.logits(folder, TOKENS, *EXACT), reference_logits(model, TOKENS)) < 1e-4
    (folder / "config.json").write_text(json.dumps(config | {"use_bidirectional_attention": True}))
    assert "use_bidirectional_attention is true" in weft.refusal("info", folder)


def test_a_multimodal_folder_runs_as_text_under_both_of_its_namings(weft, tmp_path):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    vision = transformers.SiglipVisionConfig(**sizes, image_size=8, patch_size=4)
    config = transformers.Gemma3Config(text_config=text_config("plain"), vision_config=vision, mm_tokens_per_image=4)
    model = randomised(transformers.Gemma3ForConditionalGeneration(config))
    folder, right = saved(model, tmp_path / "source"), reference_logits(model, TOKENS)
    logits = weft.logits(folder, TOKENS, *EXACT)
    assert error(logits, right) < 1e-4

    notes = weft.run("convert", folder, tmp_path / "text").stderr.decode()
    assert "weft does not run that part of the model" in notes
    assert error(reference_logits(load_float32(tmp_path / "text"), TOKENS), right) < 1e-4

    in_memory = {name: values.data for name, values in model.named_parameters()}
    assert in_memory.keys() != load_file(folder / "model.safetensors").keys()
    save_file(in_memory, folder / "model.safetensors")
    assert np.array_equal(weft.logits(folder, TOKENS, *EXACT), logits)


def test_ranks_and_a_state_file_past_the_window(weft, bin_dir, tmp_path):
    folder, state = saved(random_gemma("stretched-capped"), tmp_path / "source"), tmp_path / "state"
    whole = weft.logits(folder, TOKENS, *EXACT)
    assert error(Ranks(bin_dir, tmp_path, 2).logits(folder, TOKENS, *EXACT), whole) < 1e-4
    weft.logits(folder, TOKENS[:140], *EXACT, "--save-state", state)
    assert np.array_equal(weft.logits(folder, TOKENS[140:], *EXACT, "--load-state", state), whole[140:])

    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"query_pre_attn_scalar": 9}))
    assert "another model" in weft.refusal(
        "logits", folder, "--tokens", 1, "--load-state", state, "-o", tmp_path / "x.npy"
    )
