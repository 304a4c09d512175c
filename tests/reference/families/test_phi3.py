"""Phi-3 and Phi-4: fused matrices, partial RoPE, a window, and LongRoPE's two sets of frequencies."""

import json

import numpy as np
import pytest
from family_checks import EXACT, FamilyChecks, error, saved_with_all_tokens
from llama_models import TOKENS, load_float32, reference_logits
from quantised_folders import Fp8, Integers, quantised
from test_convert import saved


def longrope(pairs, original, **more):
    factors = {
        "short_factor": [1 + 0.3 * pair for pair in range(pairs)],
        "long_factor": [1.5 + 2.0 * pair for pair in range(pairs)],
    }
    rope = {"rope_type": "longrope", "rope_theta": 700.0} | factors | more
    return {"rope_parameters": rope, "original_max_position_embeddings": original}


class TestPhi3(FamilyChecks):
    model_type = "phi3"
    shape = {
        "vocab_size": 331,
        "hidden_size": 96,
        "intermediate_size": 80,
        "num_hidden_layers": 3,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "max_position_embeddings": 1024,
        "pad_token_id": None,
        "eos_token_id": 2,
    }
    variants = {
        "phi-4-mini": longrope(6, 12, partial_rotary_factor=0.75) | {"tie_word_embeddings": True},
        "short factors": longrope(8, 1024, factor=5.0) | {"sliding_window": 262144},
        "phi-4": {"rope_parameters": {"rope_type": "default", "rope_theta": 250000.0}},
        "window": {"sliding_window": 21},
    }
    other_in_llama_cpp = {"window": "llama.cpp ignores the sliding window"}

    def test_the_gguf_of_llama_cpps_converter_gives_them_too(self, weft, llama_cpp_source, tmp_path):
        """The converter computes the attention factor from the two contexts alone, whatever `factor` is."""
        self.check_their_gguf(weft, tmp_path, "phi-4-mini", "phi-4", "window")

    def test_the_context_chooses_the_frequencies_and_a_saved_state_keeps_them(self, weft, first_folder, tmp_path):
        model, long = self.made("phi-4-mini")
        short = reference_logits(model, TOKENS[:12])
        assert error(short, long[:12]) > 0.01
        assert error(weft.logits(first_folder, TOKENS[:12], *EXACT), short) < 1e-4
        assert error(weft.logits(first_folder, TOKENS[:12], *EXACT, "--context", 13), long[:12]) < 1e-4
        assert np.array_equal(*(weft.logits(first_folder, TOKENS[:30], "--chunk", chunk) for chunk in (5, 30)))

        state = tmp_path / "state"
        weft.logits(first_folder, TOKENS[:8], *EXACT, "--save-state", state)
        assert error(weft.logits(first_folder, TOKENS[8:12], *EXACT, "--load-state", state), short[8:]) < 1e-4
        more = ("logits", first_folder, "--tokens", "1", "--output", tmp_path / "out.npy", "--load-state", state)
        assert "LongRoPE turned its keys for a context of at most 12" in weft.refusal(*more, "--context", 13)
        weft.logits(first_folder, TOKENS[:20], "--save-state", state)
        assert "for a context of more than 12" in weft.refusal(*more, "--context", 12)

    def test_the_published_spelling_of_a_config_is_read(self, weft, tmp_path):
        folder = saved(self.made("phi-4-mini")[0], tmp_path / "source")
        config = json.loads((folder / "config.json").read_text())
        rope = config.pop("rope_parameters")
        config |= {key: rope[key] for key in ("rope_theta", "partial_rotary_factor")}
        factors = {key: rope[key] for key in ("short_factor", "long_factor")}
        for name in ("su", "longrope"):
            (folder / "config.json").write_text(json.dumps(config | {"rope_scaling": factors | {"type": name}}))
            assert error(weft.logits(folder, TOKENS, *EXACT), self.made("phi-4-mini")[1]) < 1e-4
        assert error(reference_logits(load_float32(folder), TOKENS), self.made("phi-4-mini")[1]) < 1e-5

        for change, cause in [
            ({"rope_scaling": factors | {"type": "su", "long_factor": [1]}}, "long_factor has 1 entries for 6"),
            ({"rope_scaling": factors | {"type": "su", "long_factor": [0] * 6}}, "divisor is 0"),
            ({"rope_scaling": {"type": "linear", "factor": 2}}, "must be default or longrope"),
            ({"partial_rotary_factor": 0.2}, "partial_rotary_factor turns 3 elements"),
            ({"partial_rotary_factor": 2}, "must be from 0 to 1"),
        ]:
            (folder / "config.json").write_text(json.dumps(config | change))
            assert cause in weft.refusal("logits", folder, "--tokens", "1", "--output", tmp_path / "out.npy")

    @pytest.mark.parametrize("scheme", [Fp8((32, 32)), Integers()], ids=["fp8", "w4a16"])
    def test_a_quantised_folder_gives_the_logits_of_its_decoded_weights(self, weft, tmp_path, scheme):
        source = saved_with_all_tokens(self.made("phi-4")[0], tmp_path / "source")
        packed, decoded = quantised(source, scheme, lambda name, values: "proj" in name and values.shape[-1] % 32 == 0)
        assert error(weft.logits(packed, TOKENS[:20], *EXACT), weft.logits(decoded, TOKENS[:20], *EXACT)) < 1e-4
