"""Ministral, Ministral 3, and the multimodal folders of Mistral 3."""

import json

import pytest
from family_checks import EXACT, FamilyChecks, error, randomised, saved_with_all_tokens
from llama_cpp_converter import their_gguf
from llama_models import TOKENS, reference_logits, torch, transformers

SHAPE = {
    "vocab_size": 331,
    "hidden_size": 72,
    "intermediate_size": 80,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 1024,
}


def yarn(**changes):
    rope = {"rope_type": "yarn", "rope_theta": 900.0, "factor": 64.0, "original_max_position_embeddings": 16}
    return {"rope_parameters": rope | {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.4} | changes}


class TestMinistral(FamilyChecks):
    model_type = "ministral"
    shape = SHAPE | {"layer_types": ["full_attention", "sliding_attention", "sliding_attention"]}
    variants = {"windows": {"sliding_window": 21}, "as wide as the context": {"sliding_window": 1024}}
    not_in_gguf = {"windows": "sliding window in only some layers"}

    def test_the_gguf_of_llama_cpps_converter_gives_them_too(self, weft, llama_cpp_source, tmp_path):
        """The converter knows it only by the class that it was first published under."""
        model, right = self.made("as wide as the context")
        folder = saved_with_all_tokens(model, tmp_path / "source")
        config = folder / "config.json"
        config.write_text(config.read_text().replace("MinistralFor", "MistralFor"))
        assert error(weft.logits(their_gguf(folder, tmp_path / "their.gguf"), TOKENS, *EXACT), right) < 1e-4


class TestMinistral3(FamilyChecks):
    model_type = "ministral3"
    shape = SHAPE
    variants = {
        "published": yarn(),
        "other scales": yarn(mscale_all_dim=0.4, beta_fast=2.0, beta_slow=0.1) | {"tie_word_embeddings": True},
        "devstral": yarn(mscale_all_dim=0.0, llama_4_scaling_beta=0.0),
        "window": yarn() | {"sliding_window": 21},
    }
    other_in_llama_cpp = {"window": "llama.cpp ignores the sliding window"}

    @pytest.fixture
    def llama_cpp_source(self, llama_cpp_source, monkeypatch):
        """The converter hands its work to another, which would look for a real vocabulary."""
        from conversion.llama import LlamaModel

        monkeypatch.setattr(LlamaModel, "set_vocab", LlamaModel._set_vocab_none)
        return llama_cpp_source

    @pytest.mark.parametrize("text", [{"model_type": "ministral3"} | yarn(), {"model_type": "mistral"}])
    def test_a_multimodal_folder_runs_as_its_text_model(self, weft, llama_cpp_source, tmp_path, text):
        tower = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
        config = transformers.Mistral3Config(
            text_config=SHAPE | text | {"sliding_window": None},
            vision_config=tower | {"model_type": "pixtral", "head_dim": 8, "image_size": 28},
            tie_word_embeddings=text["model_type"] == "ministral3",
            image_token_index=-1,
        )
        torch.manual_seed(0)
        model = randomised(transformers.Mistral3ForConditionalGeneration(config))
        right = reference_logits(model, TOKENS)
        folder = saved_with_all_tokens(model, tmp_path / "source")
        weft.run("convert", folder, tmp_path / "own.gguf")
        weft.run("convert", folder, tmp_path / "again")
        for path in (folder, their_gguf(folder, tmp_path / "their.gguf"), tmp_path / "own.gguf", tmp_path / "again"):
            assert error(weft.logits(path, TOKENS, *EXACT), right) < 1e-4, path

        settings = json.loads((folder / "config.json").read_text())
        settings["text_config"]["model_type"] = "mistral4"
        (folder / "config.json").write_text(json.dumps(settings))
        assert 'text_config.model_type is "mistral4"' in weft.refusal("info", folder)
