"""Nemotron-H: the checks that every family gets, and the forms in which it is published."""

import json
import math

import gguf
import numpy as np
import pytest
from family_checks import EXACT, FamilyChecks, error, saved_with_all_tokens
from llama_cpp_converter import their_gguf
from llama_models import TOKENS, torch
from mpi_jobs import Ranks
from safetensors.torch import load_file, save_file
from test_convert import saved


def edit_config(folder, change):
    config = change(json.loads((folder / "config.json").read_text()))
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def edit_tensors(folder, change):
    path = folder / "model.safetensors"
    tensors = {name: values.clone() for name, values in change(load_file(path)).items()}
    save_file(tensors, path, {"format": "pt"})
    return folder


def as_published(config, pattern):
    """NVIDIA's configs have a pattern, Python's word for infinity, and keys for experts only if there are some."""
    dropped = ("layers_block_type", "mtp_", *(() if "E" in pattern else ("moe_", "num_experts", "n_routed")))
    kept = {key: value for key, value in config.items() if not key.startswith(dropped)}
    return kept | {
        "hybrid_override_pattern": pattern,
        "num_hidden_layers": len(pattern),
        "time_step_limit": [0.0, math.inf],
    }


def with_drafting_layer(tensors):
    """Copies of the mixture variant's attention and experts, under the names that Nemotron 3 Super has for them."""
    more = {}
    for own, source in (("0", "backbone.layers.2."), ("1", "backbone.layers.1.")):
        more |= {f"mtp.layers.{own}.{name.removeprefix(source)}": x for name, x in tensors.items() if source in name}
    gain = tensors["backbone.norm_f.weight"]
    more |= {f"mtp.layers.{name}.weight": gain for name in ("0.enorm", "0.hnorm", "1.final_layernorm")}
    return tensors | more | {"mtp.layers.0.eh_proj.weight": torch.ones(len(gain), 2 * len(gain))}


def as_modelopt_writes(name, matrix, four_bits):
    """Random codes in the matrix's shape, in NVFP4 or FP8: the tensors of a folder, and the values that they mean."""
    rows, columns = matrix.shape
    if four_bits:
        codes = torch.randint(16, matrix.shape, dtype=torch.uint8)
        scales = (1 + torch.rand(rows, columns // 16)).to(torch.float8_e4m3fn)
        sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
        values = torch.cat([sizes, -sizes])[codes.long()] * scales.float().repeat_interleave(16, 1) * 0.02
        stored = {"": codes[:, ::2] | codes[:, 1::2] << 4, "_scale": scales, "_scale_2": torch.tensor(0.02)}
    else:
        codes = (matrix / 0.003).to(torch.float8_e4m3fn)
        values, stored = codes.float() * 0.003, {"": codes, "_scale": torch.tensor(0.003)}
    activations = {name.removesuffix("weight") + "input_scale": torch.tensor(1.0)}
    return {name + ending: x for ending, x in stored.items()} | activations, values


class TestNemotronH(FamilyChecks):
    model_type = "nemotron_h"
    shape = {
        "hidden_size": 96,
        "intermediate_size": 160,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "head_dim": 20,
        "mamba_num_heads": 12,
        "mamba_head_dim": 16,
        "n_groups": 3,
        "ssm_state_size": 24,
        "chunk_size": 16,
        "n_routed_experts": 10,
        "num_experts_per_tok": 4,
        "moe_intermediate_size": 64,
        "moe_shared_expert_intermediate_size": 128,
        "routed_scaling_factor": 2.5,
        "vocab_size": 304,
        "max_position_embeddings": 256,
    }
    variants = {
        "every-kind": {"hybrid_override_pattern": "ME*-M", "moe_latent_size": 32, "use_bias": True, "mlp_bias": True},
        "dense": {"hybrid_override_pattern": "M-M*-", "layer_norm_epsilon": 1e-2, "mlp_bias": True},
        "mixture": {"hybrid_override_pattern": "ME*EM"},
        "latent": {
            "hybrid_override_pattern": "ME*E",
            "moe_latent_size": 32,
            "n_group": 5,
            "topk_group": 3,
            "norm_topk_prob": False,
        },
        "bare-convolution": {"hybrid_override_pattern": "ME*", "use_conv_bias": False, "conv_kernel": 7, "n_groups": 1},
    }
    not_in_gguf = {"every-kind": "both dense networks and experts", "bare-convolution": "bias on its convolution"}

    @classmethod
    def make(cls, variant):
        model = super().make(variant)
        for name, values in model.state_dict().items():
            if name.endswith("e_score_correction_bias"):
                values.copy_(0.3 * torch.randn(values.shape))
            elif name.endswith(("dt_bias", "A_log")):  # so that some heads forget at once, and others hardly
                values.copy_(2 * torch.randn(values.shape) - 1)
        return model

    def published(self, variant, tmp_path):
        folder = saved_with_all_tokens(self.made(variant)[0], tmp_path / variant)
        return edit_config(
            folder, lambda config: as_published(config, self.variants[variant]["hybrid_override_pattern"])
        )

    def converted(self, folder, output, **options):
        """Their converter takes a model for a mixture if transformers has filled in its config."""
        return their_gguf(folder, output, hparams=json.loads((folder / "config.json").read_text()), **options)

    def check_their_gguf(self, weft, tmp_path, *variants):
        for variant in variants:
            packed = self.converted(self.published(variant, tmp_path), tmp_path / f"{variant}.gguf")
            assert error(weft.logits(packed, TOKENS, *EXACT), self.made(variant)[1]) < 1e-4, variant

    def check_logits(self, weft, path, variant):
        assert error(weft.logits(path, TOKENS[:20], *EXACT), self.made(variant)[1][:20]) < 1e-4

    def test_a_published_config_with_older_keys_is_read(self, weft, tmp_path):
        renamed = {"n_groups": "mamba_n_groups", "conv_kernel": "mamba_d_conv", "head_dim": "attention_head_dim"}
        folder = self.published("dense", tmp_path)
        edit_config(folder, lambda config: {renamed.get(key, key): value for key, value in config.items()})
        self.check_logits(weft, folder, "dense")

    def test_the_older_names_of_the_kinds_and_the_newer_of_the_tensors_are_read(self, weft, first_folder):
        edit_config(
            first_folder, lambda config: config | {"layers_block_type": ["mamba", "moe", "attention", "mlp", "mamba"]}
        )
        edit_tensors(first_folder, lambda all: {name.replace("backbone.", "model."): x for name, x in all.items()})
        self.check_logits(weft, first_folder, "every-kind")

    @pytest.mark.parametrize(
        ("model_type", "section"), [("nemotron_h_omni", "text_config"), ("NemotronH_Nano_VL_V2", "llm_config")]
    )
    def test_a_multimodal_folder_runs_and_converts_as_text(self, weft, tmp_path, model_type, section):
        folder = self.published("mixture", tmp_path)
        towers = {"vision_model.radio_model.summary_idxs": torch.ones(2), "mlp1.0.weight": torch.ones(3)}
        edit_config(folder, lambda config: {"model_type": model_type, section: config})
        edit_tensors(folder, lambda all: {f"language_model.{name}": x for name, x in all.items()} | towers)
        self.check_logits(weft, folder, "mixture")
        weft.run("convert", folder, tmp_path / "text.gguf")
        self.check_logits(weft, tmp_path / "text.gguf", "mixture")

    def test_a_drafting_layer_is_left_unread_in_a_folder_and_in_gguf(self, weft, llama_cpp_source, tmp_path):
        folder = edit_tensors(self.published("mixture", tmp_path), with_drafting_layer)
        edit_config(
            folder, lambda config: config | {"num_nextn_predict_layers": 1, "mtp_hybrid_override_pattern": "*E"}
        )
        self.check_logits(weft, folder, "mixture")
        packed = self.converted(folder, tmp_path / "drafting.gguf")
        assert "blk.5.nextn.eh_proj.weight" in {tensor.name for tensor in gguf.GGUFReader(packed).tensors}
        self.check_logits(weft, packed, "mixture")

    def test_wefts_gguf_has_the_tensors_of_llama_cpps(self, weft, llama_cpp_source, tmp_path):
        folder = self.published("latent", tmp_path)
        weft.run("convert", folder, tmp_path / "own.gguf")
        own, theirs = (
            {tensor.name: tensor.data for tensor in gguf.GGUFReader(path).tensors}
            for path in (tmp_path / "own.gguf", self.converted(folder, tmp_path / "their.gguf"))
        )
        assert own.keys() == theirs.keys()
        for name, values in theirs.items():
            np.testing.assert_allclose(own[name], values, rtol=1e-6, err_msg=name, strict=True)

    def test_a_quantised_gguf_is_near_on_one_rank_and_on_two(self, weft, bin_dir, llama_cpp_source, tmp_path):
        packed = self.converted(self.published("dense", tmp_path), tmp_path / "q8.gguf", file_type="MOSTLY_Q8_0")
        got = weft.logits(packed, TOKENS[:20], *EXACT)
        assert 1e-4 < error(got, self.made("dense")[1][:20]) < 0.2
        assert error(Ranks(bin_dir, tmp_path, 2).logits(packed, TOKENS[:20], *EXACT), got) < 1e-4

    def test_nvidias_mix_of_nvfp4_and_fp8_gives_the_logits_of_its_values(self, weft, tmp_path):
        packed, plain = self.published("mixture", tmp_path), self.published("mixture", tmp_path / "plain")
        codes, values = {}, {}
        torch.manual_seed(2)
        for name, matrix in load_file(packed / "model.safetensors").items():
            if name.endswith("_proj.weight"):
                four_bits = "experts" in name or ".layers.4." in name
                stored, values[name] = as_modelopt_writes(name, matrix, four_bits)
                codes |= stored
        edit_tensors(packed, lambda all: all | codes)
        edit_tensors(plain, lambda all: all | values)
        assert error(weft.logits(packed, TOKENS[:20], *EXACT), weft.logits(plain, TOKENS[:20], *EXACT)) < 1e-4

    def test_a_state_of_the_folder_goes_on_in_its_gguf(self, weft, tmp_path):
        folder, packed, state = self.published("latent", tmp_path), tmp_path / "own.gguf", tmp_path / "state"
        weft.run("convert", folder, packed)
        weft.logits(folder, TOKENS[:15], *EXACT, "--save-state", state)
        got = weft.logits(packed, TOKENS[15:20], *EXACT, "--load-state", state)
        assert error(got, self.made("latent")[1][15:20]) < 1e-4

    def test_more_ranks_than_groups_give_the_logits_of_one(self, bin_dir, tmp_path):
        model, right = self.made("bare-convolution")
        got = Ranks(bin_dir, tmp_path, 2).logits(saved(model, tmp_path / "source"), TOKENS[:20], *EXACT)
        assert error(got, right[:20]) < 1e-4

    @pytest.mark.parametrize(
        ("changes", "cause"),
        [
            ({"layers_block_type": None, "hybrid_override_pattern": "MG"}, 'hybrid_override_pattern is "MG"'),
            ({"layers_block_type": []}, "layers_block_type has 0 layers"),
            ({"layers_block_type": ["conv"]}, 'layers_block_type has "conv"'),
            ({"time_step_limit": [0.001, 100.0]}, "time_step_limit limits the time step"),
            ({"n_groups": 5}, "no multiple of mamba_groups"),
            ({"mlp_hidden_act": "silu"}, "mlp_hidden_act"),
        ],
    )
    def test_a_config_that_cannot_run_is_refused_by_name(self, weft, first_folder, changes, cause):
        assert cause in weft.refusal("info", edit_config(first_folder, lambda config: config | changes))
