"""Gemma 3 under the checks that every family gets."""

from family_checks import FamilyChecks


class TestGemma3(FamilyChecks):
    model_type = "gemma3_text"
    shape = {
        "hidden_size": 72,
        "intermediate_size": 100,
        "num_hidden_layers": 7,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "head_dim": 32,
        "query_pre_attn_scalar": 32,
        "sliding_window": 13,
        "vocab_size": 301,
        "max_position_embeddings": 256,
    }
    llama_cpp_distance = 2e-2  # its GELU is a table of f16
