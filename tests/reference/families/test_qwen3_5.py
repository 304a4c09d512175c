"""Qwen3.5, dense and with experts, against transformers and llama.cpp."""

import copy
import json
import subprocess

import gguf
import numpy as np
import pytest
from family_checks import EXACT, FamilyChecks, error, randomised, saved_with_all_tokens
from llama_cpp_converter import their_gguf
from llama_models import TOKENS, reference_logits, torch, transformers
from mpi_jobs import Ranks
from safetensors.torch import load_file, save_file
from test_convert import gguf_tensors, saved
from test_gguf import tool
from test_granite import divergence, words
from test_rwkv import log_softmax

LINEAR, FULL = "linear_attention", "full_attention"
FEW = TOKENS[:24]
ROPE = {"rope_type": "default", "rope_theta": 5e4, "mrope_interleaved": True, "mrope_section": [2, 1, 1]}
SHAPE = {
    "hidden_size": 72,
    "num_hidden_layers": 5,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,  # llama.cpp needs the two to be equal
    "vocab_size": 301,
    "max_position_embeddings": 256,
    "rope_parameters": ROPE,
    "mtp_num_hidden_layers": 1,
}


class Draft(torch.nn.Module):
    """The drafting layer under its published names. transformers has none."""

    def __init__(self, model):
        super().__init__()
        config = copy.deepcopy(model.config)
        config.layer_types = [FULL] * config.num_hidden_layers
        width, norm = config.hidden_size, type(model.model.norm)
        self.pre_fc_norm_embedding, self.pre_fc_norm_hidden, self.norm = norm(width), norm(width), norm(width)
        self.fc = torch.nn.Linear(2 * width, width, bias=False)
        self.layers = torch.nn.ModuleList([type(model.model.layers[0])(config, 0)])

    def logits(self, model, following, hidden):
        embedded = model.model.embed_tokens(torch.tensor([following]))
        x = self.fc(torch.cat([self.pre_fc_norm_embedding(embedded), self.pre_fc_norm_hidden(hidden)], -1))
        count = len(following)
        angles = model.model.rotary_emb(x, torch.arange(count).expand(3, 1, count))
        mask = torch.full((1, 1, count, count), -torch.inf).triu(1)
        return model.lm_head(self.norm(self.layers[0](x, position_embeddings=angles, attention_mask=mask)))[0].numpy()


def change_config(folder, **changes):
    """None takes a key out."""
    config = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(json.dumps({key: value for key, value in config.items() if value is not None}))
    return folder


def change_tensors(folder, change):
    tensors = change({name: values.clone() for name, values in load_file(folder / "model.safetensors").items()})
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def decoded_copy(source, target, keep=lambda name: True):
    """The same keys, with the tensors as gguf-py decodes them."""
    old = gguf.GGUFReader(source)
    new = gguf.GGUFWriter(target, old.fields["general.architecture"].contents())
    for name, field in old.fields.items():
        if not name.startswith("GGUF.") and name != "general.architecture":
            new.add_key_value(name, field.contents(), field.types[0], field.types[1] if field.types[1:] else None)
    for tensor in filter(lambda one: keep(one.name), old.tensors):
        new.add_tensor(tensor.name, gguf.dequantize(tensor.data, tensor.tensor_type))
    new.write_header_to_file()
    new.write_kv_data_to_file()
    new.write_tensors_to_file()
    new.close()
    return target


class Qwen35Checks(FamilyChecks):
    @classmethod
    def make(cls, variant, **changes):
        settings = copy.deepcopy(cls.shape | cls.variants[variant] | changes)
        config = transformers.AutoConfig.for_model(cls.model_type, **settings)
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
        model.mtp = Draft(model)
        for name, values in model.named_parameters():
            # Heads remember from two tokens to a hundred. With less, transformers' own rounding passes 1e-4.
            if name.endswith("A_log"):
                values.data = torch.linspace(-5, -1, len(values))[torch.randperm(len(values))]
        randomised(model)
        # Each mixer's norm magnifies a small output. Beside a faint embedding, transformers is then 1e-4 from its f64.
        if not config.tie_word_embeddings:
            model.model.embed_tokens.weight.data *= config.hidden_size**0.5
        return model

    @pytest.fixture
    def first(self):
        return self.made(next(iter(self.variants)))

    @pytest.fixture
    def theirs(self, first, llama_cpp_source, tmp_path):
        return their_gguf(saved_with_all_tokens(first[0], tmp_path / "for_them"), tmp_path / "theirs.gguf")

    def test_a_published_folder_has_a_tower_and_a_section(self, weft, first, first_folder, tmp_path):
        text = json.loads((first_folder / "config.json").read_text())
        del text["layer_types"], text["architectures"]
        text |= {"full_attention_interval": 4, "attn_output_gate": True, "mlp_only_layers": []}
        outer = {"model_type": self.model_type.removesuffix("_text"), "text_config": text, "vision_config": {}}
        (first_folder / "config.json").write_text(json.dumps(outer))

        def published(tensors):
            moved = {name.replace("language_model.", ""): values for name, values in tensors.items()}
            moved = {name.replace("model.", "model.language_model."): values for name, values in moved.items()}
            return moved | {"model.visual.blocks.0.attn.qkv.weight": torch.ones(6, 2)}

        change_tensors(first_folder, published)
        assert error(weft.logits(first_folder, FEW, *EXACT), first[1][: len(FEW)]) < 1e-4
        weft.run("convert", first_folder, tmp_path / "text")
        assert "mtp.fc.weight" in load_file(tmp_path / "text" / "model.safetensors")
        assert error(weft.logits(tmp_path / "text", FEW, *EXACT), first[1][: len(FEW)]) < 1e-4

    def test_the_drafting_layer_gives_pytorchs_logits_from_each_file(
        self, weft, bin_dir, first, first_folder, theirs, tmp_path
    ):
        model = first[0]
        with torch.no_grad():
            hidden = model.model(torch.tensor([FEW[:-1]])).last_hidden_state
            right = model.mtp.logits(model, FEW[1:], hidden)
        files = [tmp_path / name for name in ("tokens.npy", "hidden.npy", "guesses.npy")]
        np.save(files[0], np.array(FEW[1:], np.int32))
        np.save(files[1], hidden[0].numpy())
        weft.run("convert", first_folder, tmp_path / "own.gguf")
        weft.run("convert", theirs, tmp_path / "again")
        for source in (first_folder, theirs, tmp_path / "own.gguf", tmp_path / "again"):
            subprocess.run([bin_dir / "draft_driver", source, *files], check=True, timeout=300)
            assert error(np.load(files[2]), right) < 1e-4, source

    def test_files_may_name_a_drafting_layer_and_lack_it(self, weft, first, first_folder, theirs, tmp_path):
        change_tensors(first_folder, lambda tensors: {n: v for n, v in tensors.items() if not n.startswith("mtp.")})
        last = f"blk.{first[0].config.num_hidden_layers}."
        for source in (first_folder, decoded_copy(theirs, tmp_path / "a.gguf", lambda name: last not in name)):
            assert error(weft.logits(source, FEW, *EXACT), first[1][: len(FEW)]) < 1e-4
        alone = decoded_copy(theirs, tmp_path / "mtp.gguf", lambda name: last in name or "blk" not in name)
        assert "holds only a drafting layer" in weft.refusal("info", alone)


class TestQwen35(Qwen35Checks):
    model_type = "qwen3_5_text"
    shape = SHAPE | {"intermediate_size": 100}
    variants = {
        "plain": {},
        "tied": {
            "tie_word_embeddings": True,
            "layer_types": [LINEAR, FULL] * 2 + [LINEAR],
            "linear_num_key_heads": 6,
            "linear_conv_kernel_dim": 3,
            "rope_parameters": ROPE | {"partial_rotary_factor": 0.5, "mrope_section": [3, 3, 2]},
        },
        "yarn": {
            "rope_parameters": ROPE | {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64},
        },
        "sizes": {"linear_key_head_dim": 20, "linear_value_head_dim": 70, "rms_norm_eps": 1e-3},
        "biases": {"attention_bias": True},
    }
    not_in_gguf = {"sizes": "keys and values differ in size", "biases": "has no bias"}

    def test_their_gguf_may_have_keys_and_values_of_two_sizes(self, weft, llama_cpp_source, tmp_path):
        self.check_their_gguf(weft, tmp_path, "sizes")

    def test_joined_and_separate_matrices_are_read_alike(self, weft, theirs, tmp_path):
        own = tmp_path / "own.gguf"
        weft.run("convert", theirs, own)
        assert {"blk.0.attn_qkv_gate.weight", "blk.0.ssm_beta_alpha.weight"} <= set(gguf_tensors(theirs))
        assert {"blk.0.attn_gate.weight", "blk.0.ssm_alpha.weight"} <= set(gguf_tensors(own))
        assert np.array_equal(weft.logits(theirs, FEW), weft.logits(own, FEW))

    def test_layers_may_come_in_any_order(self, weft, llama_cpp_source, tmp_path):
        model = self.make("plain", layer_types=[FULL, LINEAR, LINEAR, FULL, FULL])
        folder = saved_with_all_tokens(model, tmp_path / "source")
        weft.run("convert", folder, tmp_path / "own.gguf")
        for source in (folder, tmp_path / "own.gguf", their_gguf(folder, tmp_path / "theirs.gguf")):
            assert error(weft.logits(source, FEW, *EXACT), reference_logits(model, FEW)) < 1e-4, source

    @pytest.mark.parametrize("ranks", [2, 3])  # with 3, two of them have the same key head
    def test_ranks_share_out_a_ggufs_value_heads(self, bin_dir, first, theirs, tmp_path, ranks):
        assert error(Ranks(bin_dir, tmp_path, ranks).logits(theirs, FEW, *EXACT), first[1][: len(FEW)]) < 1e-4

    def test_a_quantised_gguf_whose_blocks_span_two_heads_is_exact(self, weft, bin_dir, llama_cpp, tmp_path):
        sizes = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 2, "layer_types": [LINEAR, FULL]}
        heads = {"linear_num_key_heads": 4, "linear_num_value_heads": 8}
        model = self.make("plain", **sizes, **heads, linear_key_head_dim=128, linear_value_head_dim=128)
        small, again = tmp_path / "q4_k_m.gguf", tmp_path / "again.gguf"
        weft.run("convert", saved(model, tmp_path / "source"), tmp_path / "f32.gguf")
        tool(llama_cpp, "llama-quantize", tmp_path / "f32.gguf", small, "Q4_K_M")
        stored = gguf_tensors(small)
        assert stored["blk.0.ssm_out.weight"][0] == "Q4_K"
        right = weft.logits(decoded_copy(small, tmp_path / "decoded.gguf"), FEW[:9], *EXACT)
        assert error(weft.logits(small, FEW[:9], *EXACT), right) < 1e-4
        assert error(Ranks(bin_dir, tmp_path, 2).logits(small, FEW[:9], *EXACT), right) < 1e-4
        weft.run("convert", small, again)
        assert gguf_tensors(again) == stored

    def test_a_folder_in_fp8_blocks_runs_whole_on_ranks_and_as_gguf(self, weft, bin_dir, tmp_path):
        sizes = {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 2, "layer_types": [LINEAR, FULL]}
        model = self.make("plain", **sizes, linear_key_head_dim=128, linear_value_head_dim=128)
        packed = {}
        for name, values in model.named_parameters():
            if name.endswith(("_proj.weight", "_qkv.weight", "_z.weight")):
                scales = torch.rand(len(values) // 128, values.shape[1] // 128) * 1e-3 + 2e-3
                spread = scales.repeat_interleave(128, 0).repeat_interleave(128, 1)
                packed[name] = (values.data / spread).to(torch.float8_e4m3fn)
                packed[f"{name}_scale_inv"] = scales
                values.data = packed[name].float() * spread
        folder = change_tensors(saved(model, tmp_path / "source"), lambda _: model.state_dict() | packed)
        change_config(folder, quantization_config={"quant_method": "fp8", "weight_block_size": [128, 128]})
        weft.run("convert", folder, tmp_path / "own.gguf", "--weights", "f32")
        right = reference_logits(model, FEW[:9])
        for runner, source in ((weft, folder), (Ranks(bin_dir, tmp_path, 2), folder), (weft, tmp_path / "own.gguf")):
            assert error(runner.logits(source, FEW[:9], *EXACT), right) < 1e-4

    def test_calibration_fits_deltanets_matrices_in_ggufs_order(self, weft, tmp_path):
        model = self.make(
            "plain", hidden_size=64, intermediate_size=96, num_hidden_layers=2, layer_types=[LINEAR, FULL]
        )
        folder = saved(model, tmp_path / "source")
        (tmp_path / "text").write_text(words(1, 300))
        rounding = ("--weights", "q4_0", "--head-weights", "f32")
        files = tmp_path / "plain.gguf", tmp_path / "fitted.gguf"
        weft.run("convert", folder, files[0], *rounding)
        weft.run("convert", folder, files[1], *rounding, "--calibrate", tmp_path / "text", "--calibrate-tokens", 768)
        plain, fitted = map(gguf_tensors, files)
        for name in ("attn_qkv", "attn_gate", "ssm_out"):
            assert fitted[f"blk.0.{name}.weight"] != plain[f"blk.0.{name}.weight"], name
        tokens = json.loads(weft.run("tokenize", folder, "--file", "-", stdin=words(2, 60).encode()).stdout)[:200]
        exact = log_softmax(reference_logits(model, tokens))
        before, after = (divergence(exact, log_softmax(weft.logits(one, tokens, *EXACT))) for one in files)
        assert after < 0.85 * before

    @pytest.mark.parametrize(
        ("changes", "cause"),
        [
            ({"linear_num_value_heads": 5}, "linear_num_value_heads is 5, which is no multiple of the 2 key heads"),
            ({"linear_key_head_dim": 513}, "linear_key_head_dim"),
            ({"linear_conv_kernel_dim": 1}, "linear_conv_kernel_dim is 1"),
            ({"layer_types": [LINEAR] * 4}, "layer_types has 4 entries for 5 layers"),
            ({"layer_types": ["sliding_attention"] * 5}, 'layer_types holds "sliding_attention"'),
            ({"layer_types": None, "full_attention_interval": 0}, "full_attention_interval is 0"),
            ({"hidden_act": "gelu"}, "hidden_act"),
        ],
    )
    def test_a_bad_setting_is_named(self, weft, first_folder, changes, cause):
        assert cause in weft.refusal("info", change_config(first_folder, **changes))

    def test_mlxs_folders_are_refused(self, weft, first_folder):
        change_tensors(first_folder, lambda old: {n: v.mT.contiguous() if v.ndim == 3 else v for n, v in old.items()})
        assert "as MLX stores them" in weft.refusal("info", first_folder)


class TestQwen35Moe(Qwen35Checks):
    model_type = "qwen3_5_moe_text"
    shape = SHAPE | {
        "num_experts": 7,
        "num_experts_per_tok": 3,
        "moe_intermediate_size": 40,
        "shared_expert_intermediate_size": 56,
    }
