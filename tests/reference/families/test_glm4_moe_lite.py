"""GLM-4.7-Flash: latent attention, whose cache holds one row for all heads, and a mixture with a shared expert."""

import json

import gguf
import numpy as np
import pytest
import safetensors.numpy
from family_checks import EXACT, FamilyChecks, error, saved_with_all_tokens
from llama_cpp_converter import their_gguf
from llama_models import TOKENS, torch
from quantised_folders import Fp8, Integers, quantised


def yarn(mscale):
    rope = {"rope_type": "yarn", "rope_theta": 900.0, "factor": 8.0, "original_max_position_embeddings": 128}
    return {"rope_parameters": rope | {"mscale": mscale, "mscale_all_dim": 0.7}}


class TestGlm4MoeLite(FamilyChecks):
    model_type = "glm4_moe_lite"
    shape = {
        "vocab_size": 331,
        "hidden_size": 56,
        "intermediate_size": 80,
        "moe_intermediate_size": 24,
        "num_hidden_layers": 3,
        "num_attention_heads": 5,
        "num_key_value_heads": 5,
        "n_routed_experts": 12,
        "num_experts_per_tok": 4,
        "n_shared_experts": 2,
        "kv_lora_rank": 40,
        "q_lora_rank": 28,
        "qk_rope_head_dim": 8,
        "qk_nope_head_dim": 14,
        "v_head_dim": 18,
        "max_position_embeddings": 1024,
    }
    variants = {
        "published": {},
        "groups and yarn": yarn(0.7) | {"n_group": 3, "topk_group": 2, "norm_topk_prob": False},
        "no query latent": {"q_lora_rank": None, "mlp_layer_types": ["dense", "dense", "sparse"]},
        "halves turn": {"rope_interleave": False, "tie_word_embeddings": True},
        "biases": {"attention_bias": True},
        "scaled turns": yarn(1.5),
        "a late dense layer": {"mlp_layer_types": ["sparse", "dense", "sparse"]},
        "wide epsilon": {"rms_norm_eps": 0.01},
        "blocks": {"hidden_size": 64, "kv_lora_rank": 96, "qk_nope_head_dim": 32, "moe_intermediate_size": 128},
    }
    not_in_gguf = {
        "biases": "biases in attention",
        "scaled turns": "equal mscale and mscale_all_dim",
        "a late dense layer": "dense layer after",
        "wide epsilon": "epsilon of the latents' norms",
    }

    @classmethod
    def make(cls, variant):
        model = super().make(variant)
        for name, values in model.named_buffers():
            if name.endswith("e_score_correction_bias"):
                values.copy_(0.2 * torch.randn(values.shape))
        return model

    def test_the_gguf_of_llama_cpps_converter_gives_them_too(self, weft, llama_cpp_source, tmp_path):
        """The converter does not know `rope_interleave`."""
        self.check_their_gguf(weft, tmp_path, "published", "groups and yarn", "no query latent", "wide epsilon")

    def test_the_cache_holds_the_latent_and_the_turned_key_once(self, weft, first_folder, tmp_path):
        for kv, parts in [("f16", {"keys": 48}), ("q8_0", {"keys": 48, "key_scales": 2})]:
            whole = weft.logits(first_folder, TOKENS[:80], "--kv", kv)
            weft.logits(first_folder, TOKENS[:70], "--kv", kv, "--save-state", tmp_path / "state")
            held = safetensors.numpy.load_file(tmp_path / "state")
            shapes = {name: values.shape for name, values in held.items() if name.startswith("layers.2.")}
            assert shapes == {f"layers.2.{part}": (70, 1, width) for part, width in parts.items()}
            rest = weft.logits(first_folder, TOKENS[70:80], "--load-state", tmp_path / "state")
            assert np.array_equal(rest, whole[70:])

    def test_the_drafting_layer_goes_unread(self, weft, llama_cpp_source, tmp_path):
        model, right = self.made("published")
        folder = saved_with_all_tokens(model, tmp_path / "source")
        tensors = safetensors.numpy.load_file(folder / "model.safetensors")
        tensors |= {name.replace(".2.", ".3.", 1): held for name, held in tensors.items() if ".layers.2." in name}
        tensors["model.layers.3.eh_proj.weight"] = np.ones((56, 112), np.float32)
        safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
        config = json.loads((folder / "config.json").read_text())
        del config["mlp_layer_types"]
        published = {"num_nextn_predict_layers": 1, "first_k_dense_replace": 1, "partial_rotary_factor": 1.0}
        (folder / "config.json").write_text(json.dumps(config | published))
        packed = their_gguf(folder, tmp_path / "their.gguf")
        weft.run("convert", packed, tmp_path / "own.gguf")
        weft.run("convert", folder, tmp_path / "again")
        for path in (folder, packed, tmp_path / "own.gguf", tmp_path / "again"):
            assert error(weft.logits(path, TOKENS, *EXACT), right) < 1e-4, path

    def test_an_older_gguf_with_one_tensor_for_the_heads_opens(self, weft, first_folder, tmp_path):
        model, right = self.made("published")
        weft.run("convert", first_folder, tmp_path / "own.gguf")
        own = gguf.GGUFReader(tmp_path / "own.gguf")
        out = gguf.GGUFWriter(tmp_path / "older.gguf", "deepseek2")
        changed = {"head_count_kv": 5, "key_length": 14 + 8, "value_length": 18}
        for key, field in own.fields.items():
            if key.startswith("deepseek2.") and not key.endswith("_mla"):
                out.add_key_value(key, changed.get(key.split(".")[-1], field.contents()), field.types[0])
        for tensor in own.tensors:
            if not tensor.name.endswith(("attn_k_b.weight", "attn_v_b.weight")):
                out.add_tensor(tensor.name, tensor.data)
        for index, layer in enumerate(model.model.layers):
            out.add_tensor(f"blk.{index}.attn_kv_b.weight", layer.self_attn.kv_b_proj.weight.detach().numpy())
        out.write_header_to_file()
        out.write_kv_data_to_file()
        out.write_tensors_to_file()
        out.close()
        assert error(weft.logits(tmp_path / "older.gguf", TOKENS, *EXACT), right) < 1e-4

    def test_calibration_gives_the_latent_an_i8_cache(self, weft, first_folder, tmp_path):
        letters = np.random.default_rng(0).integers(32, 127, 1500)  # as varied as TOKENS, or its range would clip them
        (tmp_path / "text").write_text("".join(map(chr, letters)))
        calibration = ("--calibrate", tmp_path / "text", "--calibrate-tokens", 1024)
        weft.run("convert", first_folder, tmp_path / "own.gguf", "--weights", "q8_0", *calibration)
        exact, rounded = (weft.logits(tmp_path / "own.gguf", TOKENS, "--kv", kv) for kv in ("f32", "i8"))
        assert 0 < np.median(np.abs(rounded - exact)) < 0.05

    def test_quantised_heads_are_read_and_written(self, weft, llama_cpp_source, tmp_path):
        model, _ = self.made("blocks")
        folder = saved_with_all_tokens(model, tmp_path / "source")
        theirs = their_gguf(folder, tmp_path / "their.gguf", "MOSTLY_Q8_0")
        weft.run("convert", folder, tmp_path / "own.gguf", "--weights", "q8_0")
        weft.run("convert", theirs, tmp_path / "wide", "--weights", "f32")
        got = weft.logits(theirs, TOKENS, *EXACT)
        assert error(got, weft.logits(tmp_path / "wide", TOKENS, *EXACT)) < 1e-4
        for path, *options in [(tmp_path / "own.gguf",), (folder, "--weights", "q8_0")]:
            # Rounding changes a few choices of experts, so most rows must be near, and not all.
            assert np.median(np.abs(weft.logits(path, TOKENS, *EXACT, *options) - got)) < 0.03, path

    @pytest.mark.parametrize("scheme", [Fp8((32, 32)), Integers()], ids=["fp8", "w4a16"])
    def test_a_quantised_folder_gives_the_logits_of_its_decoded_weights(self, weft, tmp_path, scheme):
        source = saved_with_all_tokens(self.made("blocks")[0], tmp_path / "source")
        packed, decoded = quantised(source, scheme, lambda name, values: "proj" in name and values.shape[-1] % 32 == 0)
        assert error(weft.logits(packed, TOKENS[:20], *EXACT), weft.logits(decoded, TOKENS[:20], *EXACT)) < 1e-4
