"""LoRA adapters, against PEFT and against the files of llama.cpp's converter, on small random models."""

import copy
import json
import runpy
import sys

import gguf
import numpy as np
import pytest
from families import test_gemma4, test_glm4_moe_lite, test_lfm2, test_phi3, test_qwen3_5, test_qwen3_moe
from family_checks import EXACT, error, randomised, saved_with_all_tokens
from llama_models import TOKENS, Weft, load_float32, random_model, reference_logits, torch, transformers
from mpi_jobs import Ranks
from safetensors.torch import save_file

peft = pytest.importorskip("peft")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

SOME = TOKENS[:70]
ENDS = ["embed_tokens", "lm_head"]
LLAMA = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


@pytest.fixture
def weft(bin_dir, tmp_path):
    return Weft(bin_dir, tmp_path)


def randomise_factors(model, seed):
    random = torch.Generator().manual_seed(seed)
    for name, values in model.named_parameters():
        if "lora_" in name:
            values.data.copy_(0.07 * torch.randn(values.shape, generator=random))  # tied factors stay tied
    return model.eval()


def adapted(base, folder, seed=1, saving=None, **settings):
    """Saves a random adapter of `base`, and gives PEFT's logits with it."""
    config = peft.LoraConfig(**{"r": 6, "lora_alpha": 9, "target_modules": LLAMA} | settings)
    model = randomise_factors(peft.get_peft_model(copy.deepcopy(base), config), seed)
    model.save_pretrained(folder, **{"save_embedding_layers": False} | (saving or {}))
    right = reference_logits(model, SOME)
    assert error(right, reference_logits(base, SOME)) > 0.02
    return right


def their_adapter(source, base, folder, monkeypatch, *flags):
    output = folder.with_suffix(".gguf")
    monkeypatch.setattr(sys, "argv", ["", str(folder), "--base", str(base), "--outfile", str(output), *flags])
    monkeypatch.setattr(sys, "path", list(sys.path))
    runpy.run_path(str(source / "convert_lora_to_gguf.py"), run_name="__main__")
    return output


def check_applied_and_merged(weft, base, lora, right, merged):
    assert error(weft.logits(base, SOME, "--lora", lora, *EXACT), right) < 1e-4
    weft.run("convert", base, merged, "--lora", lora, "--force")
    assert error(weft.logits(merged, SOME, *EXACT), right) < 1e-4


SETTINGS = {
    "plain": ("biases", {}),
    "all-linear": ("qwen3", {"target_modules": "all-linear", "r": 20, "bias": "all"}),
    "rslora": ("llama", {"use_rslora": True, "lora_alpha": 3.5, "target_modules": r".*\.[qv]_proj"}),
    "patterns": (
        "llama",
        {
            "rank_pattern": {"q_proj": 2, r"^model\.layers\.1\.mlp\..*": 17, "[qo]_proj": 3},
            "alpha_pattern": {"layers.2.self_attn.v_proj": 30, "v_proj": 2.5, "[ud].*_proj": 4},
        },
    ),
    "some layers": ("llama", {"layers_to_transform": [0, 2], "exclude_modules": ["2.self_attn.k_proj"]}),
    "ends": ("llama", {"target_modules": [*ENDS, "v_proj"], "saving": {"save_embedding_layers": True}}),
    "tied table": ("grouped-tied", {"target_modules": ["embed_tokens"], "saving": {"save_embedding_layers": True}}),
    "tied head": ("grouped-tied", {"target_modules": ["lm_head"], "saving": {"save_embedding_layers": True}}),
    "pickled": ("qwen2", {"saving": {"safe_serialization": False}}),
}


@pytest.mark.parametrize("case", SETTINGS)
def test_a_peft_folder_gives_pefts_logits_over_a_folder_or_gguf_and_merged(weft, tmp_path, case):
    variant, settings = SETTINGS[case]
    model = random_model(variant)
    base = saved_with_all_tokens(model, tmp_path / "base")
    right = adapted(model, tmp_path / "lora", **settings)
    weft.run("convert", base, tmp_path / "base.gguf")
    check_applied_and_merged(weft, base, tmp_path / "lora", right, tmp_path / "merged.gguf")
    check_applied_and_merged(weft, tmp_path / "base.gguf", tmp_path / "lora", right, tmp_path / "merged")
    assert error(reference_logits(load_float32(tmp_path / "merged"), SOME), right) < 1e-4


def test_an_adapter_that_is_tied_as_its_model_is_changes_both_ends(weft, tmp_path):
    model = random_model("grouped-tied")
    base = saved_with_all_tokens(model, tmp_path / "base")
    adapted(model, tmp_path / "lora", target_modules=["embed_tokens"], ensure_weight_tying=True)
    right = reference_logits(peft.PeftModel.from_pretrained(load_float32(base), tmp_path / "lora"), SOME)
    check_applied_and_merged(weft, base, tmp_path / "lora", right, tmp_path / "merged")


def family_model(checks):
    return copy.deepcopy(checks.made(next(iter(checks.variants)))[0])


ATTENTION = r".*\.self_attn\.\w*proj\w*"
FAMILIES = {
    "phi3": (test_phi3.TestPhi3, "all-linear"),
    "qwen3_moe": (test_qwen3_moe.TestQwen3Moe, ATTENTION),
    "glm4_moe_lite": (test_glm4_moe_lite.TestGlm4MoeLite, ATTENTION),
    "qwen3_5": (test_qwen3_5.TestQwen35, r"model\..*proj\w*"),
    "lfm2": (test_lfm2.TestLfm2, "all-linear"),
    "gemma4": (test_gemma4.TestGemma4, r".*(_proj|_projection|input_gate|embed_tokens\w*)"),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_fused_split_and_stacked_matrices_take_their_parts_of_an_adapter(weft, bin_dir, tmp_path, family):
    checks, targets = FAMILIES[family]
    model = family_model(checks)
    base = saved_with_all_tokens(model, tmp_path / "base")
    right = adapted(model, tmp_path / "lora", target_modules=targets)
    check_applied_and_merged(weft, base, tmp_path / "lora", right, tmp_path / "merged")
    got = Ranks(bin_dir, tmp_path, 2).logits(base, SOME, "--lora", tmp_path / "lora", "-t", 1, *EXACT)
    assert error(got, right) < 1e-4


@pytest.mark.parametrize("case", ["llama", "qwen2", "phi3"])
def test_llama_cpps_gguf_adapter_gives_them_too(weft, llama_cpp_source, tmp_path, monkeypatch, case):
    model = family_model(test_phi3.TestPhi3) if case == "phi3" else random_model(case)
    base = saved_with_all_tokens(model, tmp_path / "base")
    right = adapted(model, tmp_path / "lora", target_modules="all-linear" if case == "phi3" else LLAMA + ENDS)
    lora = their_adapter(llama_cpp_source, base, tmp_path / "lora", monkeypatch)
    weft.run("convert", base, tmp_path / "base.gguf")
    check_applied_and_merged(weft, base, lora, right, tmp_path / "merged.gguf")
    check_applied_and_merged(weft, tmp_path / "base.gguf", lora, right, tmp_path / "merged")
    other = saved_with_all_tokens(random_model("qwen3"), tmp_path / "other")
    assert f'general.architecture is "{case}"' in weft.refusal("bench", other, "--lora", lora)
    assert "is part of an adapter" in weft.refusal("info", lora)
    assert "is no adapter" in weft.refusal("bench", base, "--lora", tmp_path / "base.gguf")


def test_each_expert_takes_its_own_factors_from_a_folder_or_a_gguf_stack(weft, llama_cpp_source, tmp_path, monkeypatch):
    """Such adapters were trained while transformers had a module for each expert, so the reference is merged here."""
    model = family_model(test_qwen3_moe.TestQwen3Moe)
    base = saved_with_all_tokens(model, tmp_path / "base")
    random, factors = torch.Generator().manual_seed(3), {}
    for name, module in model.named_modules():
        for expert in range(len(module.down_proj)) if name.endswith(".experts") else ():
            gate, up = module.gate_up_proj.data[expert].chunk(2)
            for part, matrix in {"gate": gate, "up": up, "down": module.down_proj.data[expert]}.items():
                b, a = (0.2 * torch.randn(size, generator=random) for size in ((len(matrix), 3), (3, matrix.shape[1])))
                matrix += 2 * b @ a
                stem = f"base_model.model.{name}.{expert}.{part}_proj"
                factors |= {f"{stem}.lora_A.weight": a, f"{stem}.lora_B.weight": b}
    folder = tmp_path / "lora"
    folder.mkdir()
    save_file(factors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": 3, "lora_alpha": 6}))
    right = reference_logits(model, SOME)
    assert error(weft.logits(base, SOME, *EXACT), right) > 0.02
    for lora in (folder, their_adapter(llama_cpp_source, base, folder, monkeypatch)):
        check_applied_and_merged(weft, base, lora, right, tmp_path / "merged.gguf")
    assert error(weft.logits(base, SOME, "--lora", folder, "--expert-memory", 0, *EXACT), right) < 1e-4


def test_rwkv_takes_an_adapter_too(weft, tmp_path):
    sizes = {"vocab_size": 301, "hidden_size": 48, "num_hidden_layers": 2, "rescale_every": 0, "use_cache": False}
    model = randomised(transformers.RwkvForCausalLM(transformers.RwkvConfig(**sizes)))
    base = saved_with_all_tokens(model, tmp_path / "base")
    targets = ["key", "value", "receptance", "output", "embeddings", "head"]
    right = adapted(model, tmp_path / "lora", target_modules=targets)
    check_applied_and_merged(weft, base, tmp_path / "lora", right, tmp_path / "merged")


def test_an_encoders_adapter_is_merged_as_peft_merges_it(weft, tmp_path):
    sizes = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 40}
    model = randomised(transformers.BertModel(transformers.BertConfig(vocab_size=301, **sizes), False))
    model.save_pretrained(tmp_path / "base")
    config = peft.LoraConfig(r=3, target_modules=["query", "dense", "word_embeddings"])
    both = randomise_factors(peft.get_peft_model(model, config), 1)
    both.save_pretrained(tmp_path / "lora")
    weft.run("convert", tmp_path / "base", tmp_path / "merged", "--lora", tmp_path / "lora")
    merged = transformers.BertModel.from_pretrained(tmp_path / "merged", add_pooling_layer=False).state_dict()
    for name, right in both.merge_and_unload().state_dict().items():
        assert error(merged[name].numpy(), right.numpy()) < 1e-6, name


def test_on_quantised_weights_it_is_peft_on_their_values_and_merging_quantises_once(weft, tmp_path):
    model = random_model("llama", intermediate_size=160)
    base, lora = saved_with_all_tokens(model, tmp_path / "base"), tmp_path / "lora"
    adapted(model, lora, target_modules=LLAMA + ENDS, saving={"save_embedding_layers": True})
    weft.run("convert", base, tmp_path / "q4.gguf", "--weights", "q4_0")
    weft.run("convert", tmp_path / "q4.gguf", tmp_path / "rounded", "--weights", "f32")
    rounded = load_float32(tmp_path / "rounded")
    right = adapted(rounded, tmp_path / "same", target_modules=LLAMA + ENDS)
    assert error(weft.logits(tmp_path / "q4.gguf", SOME, "--lora", lora, *EXACT), right) < 1e-4
    assert error(weft.logits(base, SOME, "--weights", "q4_0", "--lora", lora, *EXACT), right) < 1e-4

    def tensors(source, name, *flags):
        weft.run("convert", source, tmp_path / name, *flags)
        return {one.name: (one.tensor_type, one.data.tobytes()) for one in gguf.GGUFReader(tmp_path / name).tensors}

    for source in (base, tmp_path / "q4.gguf"):
        tensors(source, "f32.gguf", "--lora", lora, "--weights", "f32")
        flags = ("--weights", "q4_0") if source == base else ()
        at_once = tensors(source, "once.gguf", "--lora", lora, *flags)
        assert at_once == tensors(tmp_path / "f32.gguf", "twice.gguf", "--weights", "q4_0")


def test_scales_and_several_adapters_add_up_as_in_peft(weft, tmp_path):
    model = random_model("llama")
    base = saved_with_all_tokens(model, tmp_path / "base")
    adapted(model, tmp_path / "a:b")
    adapted(model, tmp_path / "c", seed=2, r=3, target_modules=["q_proj", "lm_head"])
    both = peft.PeftModel.from_pretrained(model, tmp_path / "a:b", adapter_name="first")
    both.load_adapter(tmp_path / "c", adapter_name="second")
    both.base_model.set_adapter(["first", "second"])
    for module in both.modules():
        if isinstance(module, peft.tuners.lora.LoraLayer):
            module.set_scale("second", -1.5)
    right = reference_logits(both.eval(), SOME)
    flags = ("--lora", tmp_path / "a:b", "--lora", f"{tmp_path / 'c'}:-1.5")
    assert error(weft.logits(base, SOME, *flags, *EXACT), right) < 1e-4
    weft.run("convert", base, tmp_path / "merged", *flags)
    assert error(weft.logits(tmp_path / "merged", SOME, *EXACT), right) < 1e-4
    assert np.array_equal(weft.logits(base, SOME, "--lora", f"{tmp_path / 'c'}:0"), weft.logits(base, SOME))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"use_dora": True}, "use_dora is set"),
        ({"modules_to_save": ["lm_head"]}, "lm_head.weight is one of the modules_to_save"),
        ({"bias": "lora_only"}, "is a trained bias"),
        ({"lora_bias": True}, "lora_bias is set"),
        ({"trainable_token_indices": [1, 2]}, "trainable_token_indices is set"),
        ({"alora_invocation_tokens": SOME[:2], "task_type": "CAUSAL_LM"}, "alora_invocation_tokens is set"),
        ({"target_modules": [], "target_parameters": ["q_proj.weight"]}, "target_parameters is set"),
        ({"init_lora_weights": "olora"}, "init_lora_weights is olora"),
    ],
)
def test_what_is_more_than_plain_lora_is_refused_by_name(weft, tmp_path, settings, words):
    model = random_model("biases")
    base = saved_with_all_tokens(model, tmp_path / "base")
    adapted(model, tmp_path / "lora", **settings)
    assert words in weft.refusal("bench", base, "--lora", tmp_path / "lora")
    assert words in weft.refusal("convert", base, tmp_path / "merged.gguf", "--lora", tmp_path / "lora")
    assert not (tmp_path / "merged.gguf").exists()


def test_each_command_uses_the_adapter_or_refuses_it(weft, tmp_path):
    model = random_model("llama")
    base, lora, merged = saved_with_all_tokens(model, tmp_path / "base"), tmp_path / "lora", tmp_path / "merged"
    adapted(model, lora, lora_alpha=40)
    weft.run("convert", base, merged, "--lora", lora)

    for command, stdin in (("run", "the", "--raw"), b""), (("run", "the"), b""), (("chat",), b"the\n"):
        flags = (*command[1:], "--temp", 0, "-n", 12, *EXACT)
        flags += () if "--raw" in command else ("--chat-format", "rwkv-world")
        plain, applied, right = (
            weft.run(command[0], *words, *flags, stdin=stdin).stdout
            for words in ((base,), (base, "--lora", lora), (merged,))
        )
        assert plain != applied == right
    comparing = ("compare", base, "--lora", lora, "--tokens", "1,2,3", "--max-kl", 1e-5, "--against")
    weft.run(*comparing, merged)
    weft.run(*comparing, base, status=1)

    state, text = tmp_path / "state", base / "config.json"
    whole = weft.logits(base, SOME, "--lora", lora)
    weft.logits(base, SOME[:60], "--lora", lora, "--save-state", state)
    assert np.array_equal(weft.logits(base, SOME[60:], "--lora", lora, "--load-state", state), whole[60:])
    logits = ("logits", base, "--tokens", 1, "-o", tmp_path / "out.npy")
    assert "saved with an adapter" in weft.refusal(*logits, "--load-state", state)
    assert "is an input" in weft.refusal(*logits, "--lora", lora, "--save-state", lora / "adapter_model.safetensors")
    assert "is an input" in weft.refusal("convert", base, lora, "--lora", lora, "--force")
    assert "no such folder or file" in weft.refusal(*logits, "--lora", tmp_path / "absent")
    assert "must be a finite number" in weft.refusal(*logits, "--lora", f"{lora}:nan")
    assert "is no adapter" in weft.refusal(*logits, "--lora", base)
    assert "only on the CPU" in weft.refusal(*logits, "--lora", lora, "--device", "cuda")
    assert "--lora" in weft.refusal("convert", base, tmp_path / "x.gguf", "--lora", lora, "--calibrate", text)
    for command in (("info", base), ("tokenize", base, "-f", text), ("rerank", base, "a", "-f", text)):
        assert "--lora" in weft.refusal(*command, "--lora", lora)
    assert "name its base model, and give the adapter in --lora" in weft.refusal("info", lora)
