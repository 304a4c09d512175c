"""Qwen3's mixtures under the checks that every family gets, and the text models of Qwen3-VL."""

import json

import gguf
import pytest
from family_checks import EXACT, FamilyChecks, error, randomised, saved_with_all_tokens
from llama_cpp_converter import their_gguf
from llama_models import TOKENS, Weft, load_float32, reference_logits, torch, transformers
from mixture_checks import check_calibration
from safetensors.torch import load_file, save_file
from test_convert import distance, gguf_tensors, llama_cpp_run
from test_gguf import tool

DENSE = {
    "hidden_size": 96,
    "intermediate_size": 100,
    "num_hidden_layers": 4,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "vocab_size": 301,
    "max_position_embeddings": 256,
}
SPARSE = DENSE | {"num_experts": 7, "num_experts_per_tok": 3, "moe_intermediate_size": 64}


def change_config(folder, changes, without=()):
    config = json.loads((folder / "config.json").read_text())
    kept = {key: value for key, value in config.items() if key not in without}
    (folder / "config.json").write_text(json.dumps(kept | changes))


class TestQwen3Moe(FamilyChecks):
    model_type = "qwen3_moe"
    shape = SPARSE | {"norm_topk_prob": True}
    variants = {
        "plain": {},
        "tied": {"tie_word_embeddings": True, "num_experts_per_tok": 7},
        "unnormalised": {"norm_topk_prob": False},
        "some_dense": {"decoder_sparse_step": 2, "mlp_only_layers": [3]},
        "no_experts": {"num_experts": 0},
        "window": {"use_sliding_window": True, "sliding_window": 13, "attention_bias": True},
    }
    not_in_gguf = {
        "unnormalised": "norm_topk_prob",
        "some_dense": "layers without experts",
        "no_experts": "form without experts",
        "window": "bias after attention",
    }

    def test_the_published_keys_and_stacked_tensors_are_read(self, weft, first_folder):
        model, right = self.made("plain")
        change_config(first_folder, {"num_experts": 7, "max_window_layers": 4}, without=["num_local_experts"])
        assert "model.layers.0.mlp.experts.6.up_proj.weight" in load_file(first_folder / "model.safetensors")
        assert error(weft.logits(first_folder, TOKENS, *EXACT), right) < 1e-4
        save_file(model.state_dict(), first_folder / "model.safetensors")
        assert error(weft.logits(first_folder, TOKENS, *EXACT), right) < 1e-4

    def test_a_gguf_of_mixed_types_gives_the_logits_of_its_values(self, weft, llama_cpp, first_folder, tmp_path):
        exact, mixed, widened = (tmp_path / f"{name}.gguf" for name in ("exact", "mixed", "widened"))
        weft.run("convert", first_folder, exact)
        tool(llama_cpp, "llama-quantize", exact, mixed, "Q4_K_M", 1)
        tool(llama_cpp, "llama-quantize", "--allow-requantize", mixed, widened, "F32", 1)
        assert len({kind for name, (kind, _, _) in gguf_tensors(mixed).items() if "_exps" in name}) > 1
        assert error(weft.logits(mixed, TOKENS, *EXACT), weft.logits(widened, TOKENS, *EXACT)) < 1e-4

    def test_calibration_fits_the_experts(self, weft, first_folder, tmp_path):
        check_calibration(weft, first_folder, self.made("plain")[0], tmp_path)

    @pytest.mark.parametrize(
        "key, value",
        [("decoder_sparse_step", 0), ("num_experts_per_tok", 8), ("mlp_only_layers", [-1]), ("hidden_act", "relu")],
    )
    def test_a_bad_setting_is_refused_by_name(self, weft, first_folder, key, value):
        change_config(first_folder, {key: value})
        assert key in weft.refusal("info", first_folder)


@pytest.mark.parametrize("model_type", ["qwen3_vl", "qwen3_vl_moe"])
def test_qwen3_vl_runs_as_a_text_model(bin_dir, llama_cpp, llama_cpp_source, tmp_path, model_type):
    weft = Weft(bin_dir, tmp_path)
    sparse = model_type.endswith("moe")
    rope = {"rope_type": "default", "rope_theta": 5000.0, "mrope_section": [6, 5, 5], "mrope_interleaved": True}
    tower = {"depth": 1, "hidden_size": 16, "intermediate_size": 24, "num_heads": 2, "out_hidden_size": 96}
    config = transformers.AutoConfig.for_model(
        model_type,
        text_config=(SPARSE if sparse else DENSE) | {"rope_parameters": rope, "tie_word_embeddings": not sparse},
        vision_config=tower | {"patch_size": 2, "num_position_embeddings": 4, "deepstack_visual_indexes": [0]},
        tie_word_embeddings=not sparse,
    )
    model = randomised(transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.float32))
    right = reference_logits(model, TOKENS)
    folder = saved_with_all_tokens(model, tmp_path / "source")
    assert error(weft.logits(folder, TOKENS, *EXACT), right) < 1e-4

    # The published folders have their experts as [inputs, outputs], which alone the converter takes.
    tensors = load_file(folder / "model.safetensors")
    tensors |= {name: values.mT.contiguous() for name, values in model.state_dict().items() if ".experts." in name}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    theirs = their_gguf(folder, tmp_path / "theirs.gguf")
    weft.run("convert", folder, tmp_path / "ours.gguf")
    weft.run("convert", theirs, tmp_path / "copy.gguf", "--tokenizer", folder)
    for files in (folder, theirs, tmp_path / "ours.gguf", tmp_path / "copy.gguf"):
        assert error(weft.logits(files, TOKENS, *EXACT), right) < 1e-4, files

    for name, architecture in (("ours", "qwen3"), ("copy", "qwen3vl")):
        path = tmp_path / f"{name}.gguf"
        assert gguf.GGUFReader(path).fields["general.architecture"].contents() == architecture + "moe" * sparse
        tokens, got = llama_cpp_run(llama_cpp, path)
        assert distance(got, reference_logits(model, tokens)) < 2e-3
    weft.run("convert", theirs, tmp_path / "again", "--tokenizer", folder)
    assert error(reference_logits(load_float32(tmp_path / "again"), TOKENS), right) < 1e-4
