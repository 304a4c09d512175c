"""Calibration of the other kinds of mixture: with a shared expert, with no gate, and routed from another input."""

import pytest
from family_checks import randomised, saved_with_all_tokens
from llama_models import Weft, torch, transformers
from mixture_checks import check_calibration

SIZES = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "moe_intermediate_size": 32,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "vocab_size": 304,
    "max_position_embeddings": 256,
}
KINDS = {
    "nemotron_h": {
        "hybrid_override_pattern": "*E*E",
        "n_routed_experts": 6,
        "num_experts_per_tok": 3,
        "n_group": 3,
        "topk_group": 2,
        "moe_latent_size": 32,
        "moe_shared_expert_intermediate_size": 96,
    },
    "qwen3_5_moe_text": {
        "num_hidden_layers": 2,
        "layer_types": ["linear_attention", "full_attention"],
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": 16,
        "linear_value_head_dim": 16,
        "num_experts": 5,
        "num_experts_per_tok": 3,
        "shared_expert_intermediate_size": 96,
    },
    "gemma4_text": {
        "num_hidden_layers": 2,
        "layer_types": ["sliding_attention", "full_attention"],
        "global_head_dim": 32,
        "hidden_size_per_layer_input": 0,
        "enable_moe_block": True,
        "num_experts": 5,
        "top_k_experts": 3,
    },
}


@pytest.mark.parametrize("model_type", KINDS)
def test_calibration_fits_the_experts(bin_dir, tmp_path, model_type):
    config = transformers.AutoConfig.for_model(model_type, **SIZES | KINDS[model_type])
    torch.manual_seed(0)
    model = randomised(transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32))
    check_calibration(Weft(bin_dir, tmp_path), saved_with_all_tokens(model, tmp_path / "source"), model, tmp_path)
