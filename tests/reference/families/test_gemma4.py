"""Gemma 4 under the checks that every family gets, and in the forms in which it is published."""

import json

import gguf
import numpy as np
import pytest
from family_checks import EXACT, FamilyChecks, error, randomised, saved_with_all_tokens
from llama_cpp_converter import their_gguf
from llama_models import TOKENS, load_float32, reference_logits, torch, transformers
from mpi_jobs import Ranks
from safetensors.torch import load_file, save_file
from test_convert import gguf_tensors, saved, tool

LOCAL, GLOBAL = "sliding_attention", "full_attention"
SHAPE = {
    "hidden_size": 72,
    "intermediate_size": 100,
    "num_hidden_layers": 8,
    "layer_types": [LOCAL, GLOBAL, LOCAL, LOCAL, GLOBAL, LOCAL, LOCAL, GLOBAL],
    "num_attention_heads": 6,
    "num_key_value_heads": 3,
    "num_global_key_value_heads": 2,
    "head_dim": 16,
    "global_head_dim": 24,
    "sliding_window": 13,
    "vocab_size": 301,
    "max_position_embeddings": 256,
    "final_logit_softcapping": 5.0,
}
PER_LAYER = {"hidden_size_per_layer_input": 12, "vocab_size_per_layer_input": 301}
SHARING = {"num_kv_shared_layers": 3, "use_double_wide_mlp": True}
EXPERTS = {"enable_moe_block": True, "num_experts": 7, "top_k_experts": 4, "moe_intermediate_size": 20}
TWO_LAYERS = {"num_hidden_layers": 2, "layer_types": [LOCAL, GLOBAL], "hidden_size_per_layer_input": 0}


def with_layer_scalars(model):
    """They are buffers. The gains of the queries stand in for the scale that the scores lack."""
    random = torch.Generator().manual_seed(2)
    for name, values in model.state_dict().items():
        if name.endswith("layer_scalar"):
            values.uniform_(0.6, 1.2, generator=random)
        if name.endswith("q_norm.weight"):
            values.mul_(values.numel() ** -0.5)
    return model


def edit_config(folder, without=(), **changes):
    config = json.loads((folder / "config.json").read_text())
    kept = {key: value for key, value in config.items() if key not in without}
    (folder / "config.json").write_text(json.dumps(kept | changes))


class TestGemma4(FamilyChecks):
    model_type = "gemma4_text"
    shape = SHAPE | PER_LAYER
    variants = {
        "everything": SHARING | EXPERTS | {"attention_k_eq_v": True},
        "like-e4b": {"num_kv_shared_layers": 3},
        "uncapped-untied": TWO_LAYERS
        | {
            "final_logit_softcapping": None,
            "tie_word_embeddings": False,
            "rope_parameters": {
                LOCAL: {"rope_type": "default", "rope_theta": 90.0},
                GLOBAL: {"rope_type": "proportional", "partial_rotary_factor": 0.5, "rope_theta": 700.0},
            },
        },
        "biases": TWO_LAYERS | {"attention_bias": True, "global_head_dim": 16},
        "far-caches": {
            "num_hidden_layers": 5,
            "layer_types": [GLOBAL, LOCAL, LOCAL, LOCAL, GLOBAL],
            "num_kv_shared_layers": 2,
        },
        "longer-table": {"num_hidden_layers": 7, "layer_types": None, "vocab_size_per_layer_input": 310},
    }
    not_in_gguf = {
        "biases": "biases in attention",
        "far-caches": "last two layers that have caches",
        "longer-table": "per-layer table",
    }
    llama_cpp_distance = 2e-2  # its GELU is a table of f16

    @classmethod
    def make(cls, variant):
        return with_layer_scalars(super().make(variant))

    def test_a_gguf_with_stacked_matrices_gives_them(self, weft, llama_cpp_source, tmp_path):
        self.check_their_gguf(weft, tmp_path, "everything", fuse_qkv=True, fuse_gate_up_exps=True)

    def test_wefts_gguf_has_the_tensors_of_llama_cpps_converter(self, weft, llama_cpp_source, tmp_path):
        folder = saved_with_all_tokens(self.made("like-e4b")[0], tmp_path / "source")
        weft.run("convert", folder, tmp_path / "ours.gguf")
        assert gguf_tensors(tmp_path / "ours.gguf") == gguf_tensors(their_gguf(folder, tmp_path / "theirs.gguf"))

    @pytest.mark.parametrize("name", ["everything", "like-e4b"])
    def test_the_keys_and_the_spare_tensors_of_the_published_folders(self, weft, llama_cpp_source, tmp_path, name):
        """Without attention_k_eq_v, transformers ignores num_global_key_value_heads."""
        model, right = self.made(name)
        folder = saved_with_all_tokens(model, tmp_path / "source")
        tensors = load_file(folder / "model.safetensors")
        for layer, like in ((5, 3), (6, 3), (7, 4)):
            for part in ("k_proj", "v_proj", "k_norm"):
                if (values := tensors.get(f"model.layers.{like}.self_attn.{part}.weight")) is not None:
                    tensors[f"model.layers.{layer}.self_attn.{part}.weight"] = -values
        save_file(tensors, folder / "model.safetensors")
        for fused in (False, True):
            packed = their_gguf(folder, tmp_path / f"{fused}.gguf", fuse_qkv=fused)
            assert error(weft.logits(packed, TOKENS, *EXACT), right) < 1e-4
        edit_config(folder, ["per_layer_config"], global_head_dim=24, num_global_key_value_heads=2)
        assert error(weft.logits(folder, TOKENS, *EXACT), right) < 1e-4

    def test_files_with_no_layer_scalars_take_them_for_1(self, weft, llama_cpp_source, tmp_path):
        folder = saved_with_all_tokens(self.made("uncapped-untied")[0], tmp_path / "source")
        tensors = load_file(folder / "model.safetensors")
        del tensors["model.layers.0.layer_scalar"]
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
        right = reference_logits(load_float32(folder), TOKENS)
        for files in (folder, their_gguf(folder, tmp_path / "model.gguf")):
            assert error(weft.logits(files, TOKENS, *EXACT), right) < 1e-4

    def test_a_multimodal_folder_runs_as_text(self, weft, llama_cpp_source, tmp_path):
        sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
        vision = sizes | {"intermediate_size": 8, "num_key_value_heads": 2, "head_dim": 4, "position_embedding_size": 4}
        audio = sizes | {"output_proj_dims": 8}
        config = transformers.Gemma4Config(
            text_config=self.shape | SHARING, vision_config=vision, audio_config=audio, image_token_id=300
        )
        model = with_layer_scalars(randomised(transformers.Gemma4ForConditionalGeneration(config)))
        self.check_multimodal(weft, model, tmp_path)

    def test_a_unified_folder_runs_as_text(self, weft, llama_cpp_source, tmp_path):
        vision = {"patch_size": 2, "mm_embed_dim": 8, "mm_posemb_size": 4, "output_proj_dims": 8}
        text = SHAPE | {"attention_k_eq_v": True}
        config = transformers.Gemma4UnifiedConfig(text_config=text, vision_config=vision, audio_config={})
        model = with_layer_scalars(randomised(transformers.Gemma4UnifiedForConditionalGeneration(config)))
        self.check_multimodal(weft, model, tmp_path)

    @staticmethod
    def check_multimodal(weft, model, tmp_path):
        tokens = [token % 300 for token in TOKENS[:40]]
        folder, right = saved_with_all_tokens(model, tmp_path / "source"), reference_logits(model, tokens)
        for files in (folder, their_gguf(folder, tmp_path / "model.gguf")):
            assert error(weft.logits(files, tokens, *EXACT), right) < 1e-4
        assert b"weft does not run that part of the model" in weft.run("convert", folder, tmp_path / "text").stderr
        assert error(reference_logits(load_float32(tmp_path / "text"), tokens), right) < 1e-4

    def test_layers_that_share_a_cache_keep_none(self, weft, first_folder, tmp_path):
        weft.logits(first_folder, TOKENS[:5], "--save-state", tmp_path / "state")
        names = [name for name in load_file(tmp_path / "state") if name.endswith("keys")]
        assert len(names) == 5

    def test_a_state_of_the_folder_fits_its_gguf(self, weft, first_folder, tmp_path):
        whole = weft.logits(first_folder, TOKENS[:20])
        weft.logits(first_folder, TOKENS[:15], "--save-state", tmp_path / "state")
        weft.run("convert", first_folder, tmp_path / "model.gguf")
        rest = weft.logits(tmp_path / "model.gguf", TOKENS[15:20], "--load-state", tmp_path / "state")
        assert np.array_equal(rest, whole[15:])

    def test_a_large_per_layer_table_stays_in_its_file(self, weft, first_folder, tmp_path):
        """It gains 800 MB of rows, which are a hole in the file."""
        command = ("logits", first_folder, "--tokens", "3,300,7", "-o", tmp_path / "logits.npy")
        small = weft.peak_bytes(*command)
        right = np.load(tmp_path / "logits.npy")
        name, rows = "model.embed_tokens_per_layer.weight", 2**21
        tensors = load_file(first_folder / "model.safetensors")
        header, data = {}, b""
        for key in sorted(tensors, key=name.__eq__):
            shape = [rows, tensors[key].shape[1]] if key == name else list(tensors[key].shape)
            end = len(data) + 4 * int(np.prod(shape))
            header[key] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), end]}
            data += tensors[key].numpy().tobytes()
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8)
        with (first_folder / "model.safetensors").open("wb") as file:
            file.write(len(text).to_bytes(8, "little") + text + data)
            file.truncate(8 + len(text) + end)
        edit_config(first_folder, vocab_size_per_layer_input=rows)
        assert weft.peak_bytes(*command) < small + 100e6
        assert np.array_equal(np.load(tmp_path / "logits.npy"), right)

    def test_more_ranks_than_a_global_layer_has_kv_heads(self, bin_dir, first_folder, tmp_path):
        right = self.made("everything")[1]
        assert error(Ranks(bin_dir, tmp_path, 3).logits(first_folder, TOKENS[:20], *EXACT), right[:20]) < 1e-4

    def test_a_gguf_that_llama_cpp_quantised_gives_the_logits_of_its_values(self, weft, llama_cpp, tmp_path):
        sizes = {"hidden_size": 256, "intermediate_size": 64, "moe_intermediate_size": 32, "head_dim": 32}
        layers = {"num_hidden_layers": 4, "layer_types": [LOCAL, GLOBAL] * 2, "num_kv_shared_layers": 2}
        sizes |= layers | {"global_head_dim": 64, "hidden_size_per_layer_input": 64}
        config = transformers.Gemma4TextConfig(**self.shape | self.variants["everything"] | sizes)
        model = with_layer_scalars(randomised(transformers.Gemma4ForCausalLM(config)))
        weft.run("convert", saved(model, tmp_path / "source"), tmp_path / "f32.gguf")
        packed = tmp_path / "packed.gguf"
        tool(llama_cpp, "llama-quantize", tmp_path / "f32.gguf", packed, "Q4_K_M", 1)
        types = {tensor.name: tensor.tensor_type for tensor in gguf.GGUFReader(packed).tensors}
        assert types["per_layer_token_embd.weight"] != gguf.GGMLQuantizationType.F32
        weft.run("convert", packed, tmp_path / "decoded", "--weights", "f32")
        right = reference_logits(load_float32(tmp_path / "decoded"), TOKENS[:20])
        assert error(weft.logits(packed, TOKENS[:20], *EXACT), right) < 1e-4

    def test_calibration_gives_scales_for_an_i8_cache(self, weft, first_folder, tmp_path):
        (tmp_path / "text").write_text("The quick brown fox jumps over the lazy dog. " * 6)
        packed = tmp_path / "model.gguf"
        weft.run("convert", first_folder, packed, "--calibrate", tmp_path / "text", "--calibrate-tokens", 128)
        tokens = TOKENS[:20]
        got = weft.logits(packed, tokens, "--kv", "i8", "--activations", "f32")
        assert 0 < np.abs(got - self.made("everything")[1][:20]).mean() < 0.1

    @pytest.mark.parametrize(
        ("changes", "cause"),
        [
            ({"use_bidirectional_attention": "all"}, 'use_bidirectional_attention is "all"'),
            ({"hidden_activation": "silu"}, 'hidden_activation is "silu"'),
            ({"num_kv_shared_layers": 8}, "layer 0 shares a cache, but no layer of its kind has one"),
            ({"num_kv_shared_layers": 7}, "layer 1 shares a cache, but no layer of its kind has one"),
            ({"num_kv_shared_layers": 9}, "9 of 8 layers"),
            ({"layer_types": [LOCAL, GLOBAL]}, "layer_types has 2 entries for 8 layers"),
            ({"per_layer_config": {"1": {"head_dim": 24}}}, "differs between layers 1 and 4"),
            ({"per_layer_config": {"1": {"intermediate_size": 24}}}, "intermediate_size"),
            ({"hidden_size_per_layer_input": 2**40}, "per-layer embedding"),
            ({"top_k_experts": 8}, "top_k_experts"),
        ],
    )
    def test_what_cannot_run_is_refused_by_name(self, weft, first_folder, changes, cause):
        edit_config(first_folder, **changes)
        assert cause in weft.refusal("info", first_folder)
