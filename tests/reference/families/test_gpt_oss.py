"""gpt-oss: the checks that every family gets, and its MXFP4 files."""

import json

import pytest
from family_checks import EXACT, FamilyChecks, error, saved_with_all_tokens
from llama_cpp_converter import their_gguf
from llama_models import TOKENS, load_float32, reference_logits, torch
from mixture_checks import check_calibration
from mpi_jobs import Ranks
from safetensors.torch import load_file, save_file
from test_convert import distance, gguf_tensors, llama_cpp_run, saved

YARN = {"rope_type": "yarn", "rope_theta": 1500.0, "factor": 4.0, "original_max_position_embeddings": 64}
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def with_mxfp4_experts(model, folder):
    """Gives the model random MXFP4 experts, and saves it as OpenAI's folders are."""
    random = torch.Generator().manual_seed(2)
    packed = {}
    for name, values in model.named_parameters():
        if name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            experts, inputs, outputs = values.shape
            blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), generator=random)
            scales = torch.randint(121, 124, blocks.shape[:-1], generator=random)
            codes = torch.stack([blocks & 15, blocks >> 4], -1).flatten(-2)
            values.data = (E2M1[codes] * 2.0 ** (scales[..., None] - 127)).flatten(-2).mT.contiguous()
            packed |= {f"{name}_blocks": blocks.byte(), f"{name}_scales": scales.byte()}
    tensors = load_file(saved_with_all_tokens(model, folder) / "model.safetensors")
    kept = {name: values for name, values in tensors.items() if f"{name}_blocks" not in packed}
    save_file(kept | packed, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "mxfp4", "modules_to_not_convert": ["lm_head"]}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


class TestGptOss(FamilyChecks):
    model_type = "gpt_oss"
    shape = {
        "hidden_size": 96,
        "intermediate_size": 160,
        "num_hidden_layers": 4,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "head_dim": 32,
        "num_local_experts": 7,
        "num_experts_per_tok": 3,
        "sliding_window": 13,
        "vocab_size": 301,
        "max_position_embeddings": 256,
        "rope_parameters": YARN,
    }
    variants = {
        "plain": {},
        "square_and_tied": {"intermediate_size": 96, "tie_word_embeddings": True},
        "other_gate": {
            "swiglu_alpha": 1.3,
            "swiglu_limit": 1.5,
            "attention_bias": False,
            "layer_types": ["full_attention", "sliding_attention", "sliding_attention", "full_attention"],
        },
    }
    not_in_gguf = {"other_gate": "swiglu_alpha"}

    @classmethod
    def make(cls, variant):
        """Some units go beyond the limit of 7."""
        model = super().make(variant)
        for layer in model.model.layers:
            layer.mlp.experts.gate_up_proj_bias.data *= 60
            layer.mlp.experts.down_proj.data *= 0.05
        return model

    @pytest.fixture
    def mxfp4(self, tmp_path):
        model = self.make("square_and_tied")
        folder = with_mxfp4_experts(model, tmp_path / "mxfp4")
        return folder, reference_logits(model, TOKENS)

    def test_the_published_config_has_untruncated_yarn_in_every_format(self, weft, llama_cpp_source, tmp_path):
        folder = saved_with_all_tokens(self.made("plain")[0], tmp_path / "source")
        config = json.loads((folder / "config.json").read_text())
        for newer in ("rope_parameters", "swiglu_alpha"):
            del config[newer]
        scaling = {key: value for key, value in YARN.items() if key != "rope_theta"}
        config |= {"rope_theta": 150000, "rope_scaling": scaling | {"truncate": False}, "experts_per_token": 3}
        (folder / "config.json").write_text(json.dumps(config))
        right = reference_logits(load_float32(folder), TOKENS)
        assert b"ignores yarn_truncate" in weft.run("convert", folder, tmp_path / "ours.gguf").stderr
        weft.run("convert", tmp_path / "ours.gguf", tmp_path / "again")
        for files in (folder, tmp_path / "ours.gguf", tmp_path / "again", their_gguf(folder, tmp_path / "theirs.gguf")):
            assert error(weft.logits(files, TOKENS, *EXACT), right) < 1e-4, files

    def test_a_bf16_folder_gives_the_logits_of_its_values(self, weft, tmp_path):
        folder = saved(self.make("plain").bfloat16(), tmp_path / "bf16")
        assert error(weft.logits(folder, TOKENS, *EXACT), reference_logits(load_float32(folder), TOKENS)) < 1e-4

    def test_an_mxfp4_folder_is_exact_alone_and_on_ranks(self, weft, bin_dir, mxfp4, tmp_path):
        folder, right = mxfp4
        assert error(weft.logits(folder, TOKENS, *EXACT), right) < 1e-4
        assert error(Ranks(bin_dir, tmp_path, 2).logits(folder, TOKENS[:40], *EXACT), right[:40]) < 1e-4

    def test_mxfp4_goes_to_gguf_as_llama_cpp_takes_it_there(self, weft, llama_cpp, llama_cpp_source, mxfp4, tmp_path):
        folder, right = mxfp4
        theirs = their_gguf(folder, tmp_path / "theirs.gguf")
        assert error(weft.logits(theirs, TOKENS, *EXACT), right) < 1e-4
        ours = tmp_path / "ours.gguf"
        weft.run("convert", folder, ours)
        written = gguf_tensors(ours)
        experts = {name: tensor for name, tensor in gguf_tensors(theirs).items() if "_exps" in name}
        assert {kind for kind, _, _ in experts.values()} == {"MXFP4", "F32"}
        assert [name for name in experts if written[name] != experts[name]] == []
        tokens, got = llama_cpp_run(llama_cpp, ours)
        rounding = error(weft.logits(ours, tokens), weft.logits(ours, tokens, *EXACT))
        assert distance(got, weft.logits(ours, tokens, *EXACT)) < 4 * rounding

    def test_calibration_fits_the_experts_and_keeps_their_biases(self, weft, first_folder, tmp_path):
        plain, fitted = check_calibration(weft, first_folder, self.made("plain")[0], tmp_path)
        assert fitted["blk.1.ffn_up_exps.bias"] == plain["blk.1.ffn_up_exps.bias"]
