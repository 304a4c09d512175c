"""Folders as people edit, shard and rename them, against what transformers makes of the same files."""

import json

import numpy as np
import pytest
import torch
import transformers
from llama_models import TOKENS, Weft, load_float32, random_model, reference_logits
from safetensors.torch import save_file

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
WINDOWS = {"sliding_window": 8, "layer_types": ["full_attention", "sliding_attention", "sliding_attention"]}


@pytest.fixture
def check(bin_dir, tmp_path):
    def run(folder):
        ours = Weft(bin_dir, tmp_path).logits(folder, TOKENS[:48], "--kv", "f32", "-t", 1)
        assert np.abs(ours - reference_logits(load_float32(folder), TOKENS[:48])).max() < 1e-4

    return run


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    "change",
    [
        {"rope_scaling": {}},
        {"rope_scaling": YARN | {"attn_factor": 0.878, "beta_fast": 0, "truncate": None}},
        {"rope_scaling": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}},
        {"rope_scaling": YARN | {"factor": None}, "original_max_position_embeddings": 16},
        {"partial_rotary_factor": 0.5, "rope_interleaved": True, "use_bidirectional_attention": True},
        {"model_type": "ministral", **WINDOWS},
        {"num_hidden_layers": 2},
    ],
    ids=str,
)
def test_an_edited_config(check, tmp_path, change):
    random_model("mistral").save_pretrained(tmp_path)
    edit_config(tmp_path, **change)
    check(tmp_path)


def test_shards_of_a_pickle_behind_links(check, tmp_path):
    model = random_model("qwen2")
    model.config.save_pretrained(tmp_path / "model")
    tensors, where = model.state_dict(), {}
    for part in (0, 1):
        name, keys = f"pytorch_model-0000{part + 1}-of-00002.bin", sorted(tensors)[part::2]
        torch.save({key: tensors[key] for key in keys}, tmp_path / f"blob{part}")
        (tmp_path / "model" / name).symlink_to(f"../blob{part}")
        where |= dict.fromkeys(keys, name)
    (tmp_path / "model/pytorch_model.bin.index.json").write_text(json.dumps({"metadata": {}, "weight_map": where}))
    check(tmp_path / "model")


def test_a_base_model_saved_alone(check, tmp_path):
    random_model("grouped-tied").model.save_pretrained(tmp_path)
    check(tmp_path)


def test_a_wrapped_model_with_a_value_head_that_the_config_points_to(check, tmp_path):
    random_model("llama").save_pretrained(tmp_path)
    tensors = {f"model.{name}": values * 1.25 for name, values in random_model("llama").state_dict().items()}
    save_file(tensors | {"v_head.summary.weight": torch.ones(1, 64)}, tmp_path / "tuned.safetensors", {"format": "pt"})
    edit_config(tmp_path, transformers_weights="tuned.safetensors")
    check(tmp_path)


def test_a_tied_rwkv_saved_without_its_prefix(check, tmp_path):
    torch.manual_seed(0)
    sizes = {"vocab_size": 301, "hidden_size": 32, "num_hidden_layers": 2}
    model = transformers.RwkvModel(transformers.RwkvConfig(**sizes, rescale_every=0, tie_word_embeddings=True))
    for values in model.parameters():
        values.data.normal_(0, 0.3)
    model.save_pretrained(tmp_path)
    check(tmp_path)
