"""LFM2, dense and with experts: the checks that every family gets, and the forms in which it is published."""

import json

import numpy as np
import pytest
from family_checks import EXACT, FamilyChecks, error, randomised
from llama_models import TOKENS, load_float32, reference_logits, torch, transformers
from test_convert import saved

SHAPE = {
    "hidden_size": 96,
    "intermediate_size": 200,
    "num_hidden_layers": 5,
    "layer_types": ["conv", "conv", "full_attention", "conv", "full_attention"],
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "vocab_size": 301,
    "max_position_embeddings": 256,
}


def edit_config(folder, without=(), **changes):
    config = json.loads((folder / "config.json").read_text())
    kept = {key: value for key, value in config.items() if key not in without}
    (folder / "config.json").write_text(json.dumps(kept | changes))
    return folder


class TestLfm2(FamilyChecks):
    model_type = "lfm2"
    shape = SHAPE | {"block_multiple_of": 32}
    variants = {
        "biases": {"conv_bias": True, "conv_L_cache": 7, "head_dim": 20},
        "plain": {},
        "stated-width": {"block_auto_adjust_ff_dim": False, "tie_word_embeddings": False, "norm_eps": 1e-2},
        "multiplied-width": {"intermediate_size": 150, "block_ffn_dim_multiplier": 0.7, "block_multiple_of": 1},
    }
    not_in_gguf = {"biases": "no bias in a convolution layer"}

    def test_the_keys_of_the_first_published_configs_are_read(self, weft, tmp_path):
        model, right = self.made("plain")
        folder = edit_config(
            saved(model, tmp_path / "old"),
            without=("layer_types", "rope_parameters", "tie_word_embeddings"),
            full_attn_idxs=[2, 4],
            block_ff_dim=200,
            intermediate_size=64,
            rope_theta=1e6,
            tie_embedding=True,
        )
        assert error(weft.logits(folder, TOKENS, *EXACT), right) < 1e-4

    def test_a_multimodal_folder_runs_and_converts_as_text(self, weft, tmp_path):
        vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        config = transformers.Lfm2VlConfig(
            text_config=self.shape | {"model_type": "lfm2"},
            vision_config=vision | {"model_type": "siglip2_vision_model"},
            projector_hidden_size=8,
        )
        model = randomised(transformers.Lfm2VlForConditionalGeneration(config))
        folder, right = saved(model, tmp_path / "vl"), reference_logits(model, TOKENS)
        assert error(weft.logits(folder, TOKENS, *EXACT), right) < 1e-4
        weft.run("convert", folder, tmp_path / "text")
        assert error(reference_logits(load_float32(tmp_path / "text"), TOKENS), right) < 1e-4

    def test_a_quantised_gguf_runs_as_the_folder_does_in_that_dtype(self, weft, tmp_path):
        folder = saved(self.made("plain")[0], tmp_path / "source")
        weft.run("convert", folder, tmp_path / "q8.gguf", "--weights", "q8_0")
        quantised = weft.logits(tmp_path / "q8.gguf", TOKENS[:20])
        assert np.array_equal(quantised, weft.logits(folder, TOKENS[:20], "--weights", "q8_0"))

    @pytest.mark.parametrize(
        ("changes", "cause"),
        [
            ({"layer_types": ["conv"] * 4 + ["sliding_attention"]}, 'layer_types has "sliding_attention"'),
            ({"layer_types": ["conv"]}, "layer_types has 1 entries for 5 layers"),
            ({"conv_L_cache": 1}, "width is 1"),
            ({"block_ffn_dim_multiplier": -1}, "block_ffn_dim_multiplier is -1"),
        ],
    )
    def test_a_config_that_cannot_run_is_refused_by_name(self, weft, first_folder, changes, cause):
        assert cause in weft.refusal("info", edit_config(first_folder, **changes))


class TestLfm2Moe(FamilyChecks):
    model_type = "lfm2_moe"
    shape = SHAPE | {"num_experts": 7, "num_experts_per_tok": 3, "moe_intermediate_size": 40, "num_dense_layers": 1}
    variants = {
        "plain": {},
        "scaled": {"routed_scaling_factor": 2.5, "num_dense_layers": 0},
        "bare-router": {"use_expert_bias": False, "norm_topk_prob": False},
    }
    not_in_gguf = {"scaled": "no routed_scaling_factor", "bare-router": "no way to leave the experts' shares"}

    @classmethod
    def make(cls, variant):
        model = super().make(variant)
        for name, values in model.named_buffers():
            if name.endswith("expert_bias"):
                values.copy_(0.3 * torch.randn(values.shape))
        return model
