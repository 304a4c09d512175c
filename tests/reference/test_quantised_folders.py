"""FP8, MXFP4, NVFP4 and compressed-tensors folders, and GGUF's factors, on a small mixture of experts."""

import json

import gguf
import numpy as np
import pytest
from family_checks import EXACT, error, randomised, saved_with_all_tokens
from llama_cpp_converter import their_gguf
from llama_models import TOKENS, Weft, load_float32, reference_logits, torch, transformers
from mpi_jobs import Ranks
from quantised_folders import FP8, Fp4, Fp8, Gptq, Integers, quantised
from safetensors.torch import load_file, save_file
from test_convert import gguf_tensors

PROMPT = TOKENS[:12]
UP = "model.layers.0.mlp.experts.1.up_proj.weight"
SHAPE = {
    "hidden_size": 256,
    "num_hidden_layers": 1,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "num_experts": 3,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 384,
    "norm_topk_prob": True,
    "vocab_size": 301,
}
# Each with the dtype that holds it, and that dtype's memory over the file's.
SCHEMES = {
    "fp8": (Fp8(), "fp8_g128", 1.04),
    "fp8-bf16-scales": (Fp8(scale_dtype=torch.bfloat16), "fp8_g128", 1.04),
    "fp8-short-last-tiles": (Fp8((160, 96)), "fp8_g32", 1.13),
    "fp8-tiny-tiles": (Fp8((16, 16)), "f32", 4),
    "fp8-by-tensor": (Fp8((None, None)), "fp8_scaled", 1.02),
    "fp8-by-row": (Fp8((1, None), "_scale", torch.bfloat16), "fp8_scaled", 1.02),
    "mxfp8": (Fp8((1, 32), scale_dtype=torch.uint8), "fp8_g32", 1.1),
    "w4a16-g32": (Integers(), "q4_0", 1),
    "w4a16-g128": (Integers(group=128), "int4_g128", 1.05),
    "w4a16-zeros": (Integers(symmetric=False, scale_dtype=torch.float16), "int4_g32", 1.14),
    "w4a16-act-order": (Integers(group=128, shuffled=True), "int4_g128", 1.05),
    "w4a16-f32-scales": (Integers(group=64, scale_dtype=torch.float32), "int8_g32", 2.3),
    "w8a16": (Integers(8, 128, symmetric=False), "int8_g128", 1.05),
    "w8a8": (Integers(8, None, layout="int-quantized"), "int8_g128", 1.07),
    "mxfp4": (Fp4("mxfp4"), "mxfp4", 1),
    "nvfp4": (Fp4("nvfp4"), "nvfp4_scaled", 1.03),
    "modelopt": (Fp4("modelopt"), "nvfp4_scaled", 1.03),
}


@pytest.fixture
def weft(bin_dir, tmp_path):
    return Weft(bin_dir, tmp_path)


@pytest.fixture(scope="module")
def model():
    config = transformers.AutoConfig.for_model("qwen3_moe", **SHAPE)
    return randomised(transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32))


@pytest.fixture
def source(model, tmp_path):
    return saved_with_all_tokens(model, tmp_path / "source")


def logits_of(folder):
    return reference_logits(load_float32(folder), PROMPT)


def held(weft, path):
    return {tensor["name"]: tensor for tensor in weft.json("info", path, "--tensors")["tensors"]}


def edit_tensors(folder, edit):
    tensors = load_file(folder / "model.safetensors")
    edit(tensors)
    save_file(tensors, folder / "model.safetensors")


@pytest.mark.parametrize("name", SCHEMES)
def test_a_folder_is_held_at_its_size_and_gives_the_logits_of_its_values(weft, source, name):
    scheme, dtype, growth = SCHEMES[name]
    folder, decoded = quantised(source, scheme)
    assert error(weft.logits(folder, PROMPT, *EXACT), logits_of(decoded)) < 1e-4
    query = "model.layers.0.self_attn.q_proj.weight"
    tensors = held(weft, folder)
    assert tensors[UP]["dtype"] == tensors[query]["dtype"] == dtype
    stored = sum(one.nbytes for key, one in load_file(folder / "model.safetensors").items() if key.startswith(query))
    assert tensors[query]["bytes"] <= growth * stored


@pytest.mark.parametrize("name", ["fp8", "w4a16-g32", "w4a16-act-order", "modelopt"])
def test_two_ranks_give_them_too(bin_dir, source, tmp_path, name):
    folder, decoded = quantised(source, SCHEMES[name][0])
    assert error(Ranks(bin_dir, tmp_path, 2).logits(folder, PROMPT, *EXACT), logits_of(decoded)) < 1e-4


@pytest.mark.parametrize("name", ["fp8", "fp8-by-row", "w4a16-zeros", "mxfp4"])
def test_convert_decodes_every_bit(weft, source, tmp_path, name):
    folder, decoded = quantised(source, SCHEMES[name][0])
    weft.run("convert", folder, tmp_path / "ours", "--weights", "f32")
    weft.run("convert", decoded, tmp_path / "theirs")
    ours, theirs = (load_file(tmp_path / side / "model.safetensors") for side in ("ours", "theirs"))
    assert ours.keys() == theirs.keys()
    assert all(torch.equal(ours[key], theirs[key]) for key in ours)
    assert "quantization_config" not in (tmp_path / "ours" / "config.json").read_text()


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("w4a16-g32", "Q4_0"),
        ("w4a16-g128", "Q4_0"),
        ("mxfp4", "MXFP4"),
        ("modelopt", "NVFP4"),
        ("fp8-by-tensor", "F8_E4M3"),
    ],
)
def test_convert_keeps_the_codes_that_gguf_can_hold(weft, llama_cpp_source, source, tmp_path, name, kind):
    folder, decoded = quantised(source, SCHEMES[name][0])
    first, second = tmp_path / "first.gguf", tmp_path / "second.gguf"
    assert b"second time" not in weft.run("convert", folder, first).stderr
    assert gguf_tensors(first)["blk.0.ffn_up_exps.weight"][0] == kind
    assert error(weft.logits(first, PROMPT, *EXACT), logits_of(decoded)) < 1e-4
    weft.run("convert", first, second)
    assert gguf_tensors(second) == gguf_tensors(first)


@pytest.mark.parametrize("name", ["nvfp4", "modelopt"])
def test_nvfp4_is_read_and_written_as_llama_cpps_converter_writes_it(weft, llama_cpp_source, source, tmp_path, name):
    folder, decoded = quantised(source, SCHEMES[name][0])
    theirs = their_gguf(folder, tmp_path / "theirs.gguf")
    assert held(weft, theirs)[UP]["dtype"] == "nvfp4_scaled"
    assert error(weft.logits(theirs, PROMPT, *EXACT), logits_of(decoded)) < 1e-4
    weft.run("convert", folder, tmp_path / "ours.gguf")
    needed = {key: one for key, one in gguf_tensors(theirs).items() if not key.endswith("input_scale")}
    assert gguf_tensors(tmp_path / "ours.gguf") == needed


def test_a_factor_multiplies_a_matrix_of_any_dtype(weft, source, tmp_path):
    weft.run("convert", source, tmp_path / "plain.gguf", "--weights", "q8_0")
    factors = {"blk.0.attn_v": [0.5], "blk.0.ffn_up_exps": [2, 1, 0.25]}
    plain = gguf.GGUFReader(tmp_path / "plain.gguf")
    for name in ("apart", "multiplied"):
        out = gguf.GGUFWriter(tmp_path / name, "qwen3moe")
        for key, field in plain.fields.items():
            if key.startswith("qwen3moe."):
                out.add_key_value(key, field.contents(), field.types[0])
        for tensor in plain.tensors:
            module = tensor.name.removesuffix(".weight")
            factor = np.float32(factors.get(module, []))
            if factor.size and name == "multiplied":
                values = gguf.dequantize(tensor.data, tensor.tensor_type)
                out.add_tensor(tensor.name, (values.T * factor).T.copy())
                continue
            out.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
            if factor.size:
                out.add_tensor(f"{module}.scale", factor)
        out.write_header_to_file()
        out.write_kv_data_to_file()
        out.write_tensors_to_file()
        out.close()
    assert error(*(weft.logits(tmp_path / name, PROMPT, *EXACT) for name in ("apart", "multiplied"))) < 1e-4


@pytest.mark.parametrize("input_major", [False, True])
@pytest.mark.parametrize(("tile", "dtype"), [((128, 128), "fp8_g128"), ((None, None), "fp8_scaled")])
def test_stacked_experts_keep_their_fp8(weft, model, source, tile, dtype, input_major):
    """Qwen3-VL's published stacks have their inputs first."""

    def stack(tensors):
        for key in [key for key in tensors if ".experts." in key]:
            del tensors[key]
        for key, values in model.named_parameters():
            if ".experts." in key:
                tensors[key] = (values.data.mT if input_major else values.data).contiguous()

    edit_tensors(source, stack)
    folder, decoded = quantised(source, Fp8(tile))
    assert held(weft, folder)[UP]["dtype"] == dtype
    assert error(weft.logits(folder, PROMPT, *EXACT), weft.logits(decoded, PROMPT, *EXACT)) < 1e-4


# Families whose parameters are parts of a tensor: ranges of its rows, their transposes, and reordered heads in GGUF.
COMMON = {"hidden_size": 128, "intermediate_size": 192, "num_hidden_layers": 1, "vocab_size": 301, "pad_token_id": 0}
IN_PARTS = {
    "phi3": {"num_attention_heads": 4, "num_key_value_heads": 2},
    "glm4_moe_lite": {
        "num_attention_heads": 4,
        "num_key_value_heads": 4,
        "kv_lora_rank": 192,
        "q_lora_rank": 64,
        "qk_nope_head_dim": 96,
        "qk_rope_head_dim": 16,
        "v_head_dim": 32,
        "mlp_layer_types": ["dense"],
    },
    "qwen3_5_text": {
        "num_hidden_layers": 2,
        "layer_types": ["linear_attention", "full_attention"],
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "head_dim": 64,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 8,
        "linear_key_head_dim": 64,
        "linear_value_head_dim": 64,
    },
}
PART_SCHEMES = {
    "fp8": (Fp8(), "--weights", "f32"),
    "fp8-by-tensor": (Fp8((None, None)),),
    "w4a16": (Integers(group=64),),
    "w4a16-act-order": (Integers(symmetric=False, shuffled=True), "--weights", "f32"),
    "gptq": (Gptq(), "--weights", "f32"),
    "modelopt": (Fp4("modelopt"),),
}


@pytest.mark.parametrize("name", PART_SCHEMES)
@pytest.mark.parametrize("family", IN_PARTS)
def test_parts_of_a_quantised_tensor_load_and_convert(weft, bin_dir, tmp_path, family, name):
    config = transformers.AutoConfig.for_model(family, **COMMON | IN_PARTS[family])
    model = randomised(transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32))
    scheme, *flags = PART_SCHEMES[name]
    folder, decoded = quantised(saved_with_all_tokens(model, tmp_path / "source"), scheme)
    right = logits_of(decoded)
    assert error(weft.logits(folder, PROMPT, *EXACT), right) < 1e-4
    if name == "fp8":
        assert error(Ranks(bin_dir, tmp_path, 2).logits(folder, PROMPT, *EXACT), right) < 1e-4
    if family == "glm4_moe_lite":  # llama.cpp reads no factors for its attention, and kv_b changes its axes
        flags = ("--weights", "f32")
    weft.run("convert", folder, tmp_path / "model.gguf", *flags)
    assert error(weft.logits(tmp_path / "model.gguf", PROMPT, *EXACT), right) < 1e-4


def test_a_dtype_with_no_encoder_is_refused_as_a_target(weft, source, tmp_path):
    for dtype in ("nvfp4", "f8_e4m3", "iq2_xs", "tq1_0"):
        for command in (("convert", source, tmp_path / "out.gguf"), ("info", source)):
            assert f"is {dtype}, which weft reads but cannot quantise to" in weft.refusal(*command, "--weights", dtype)


def with_nan(values):
    values.view(torch.uint8)[5, 7] = 0x7F
    return values


@pytest.mark.parametrize(
    ("name", "ending", "change", "cause"),
    [
        ("fp8", "_scale_inv", None, " is of FP8, but has no"),
        ("fp8", "_scale_inv", lambda values: values[:2].clone(), "_scale_inv is [2, 2] of f32, but its scales must"),
        ("fp8", "_scale_inv", lambda values: values / 0, "_scale_inv holds a scale that is not a finite number"),
        ("fp8", "", with_nan, " holds a NaN or an infinity, in row 5"),
        ("fp8", "", lambda values: values.to(torch.float8_e5m2), "_scale_inv is no part of this model"),
        ("w4a16-zeros", "_zero_point", None, "_zero_point is missing, but the weights are not symmetric"),
        ("w4a16-zeros", "_zero_point", lambda values: values[1:].clone(), "_zero_point is [47, 8] of i32, but must"),
        ("w4a16-g32", "_shape", lambda values: values * 4, "_packed is [384, 32] of i32, but those are not codes"),
        ("w4a16-g32", "_scale", lambda values: values[:, :4].clone(), "_scale is [384, 4] of bf16, but must have"),
        ("w4a16-g32", "_scale", lambda values: values + 1e6, "_scale holds"),
        ("mxfp4", "_scale", lambda values: values | 255, "_scale holds a NaN"),
        ("modelopt", "_scale", lambda values: (-values.float()).to(FP8), "_scale holds a NaN or a negative scale"),
        ("modelopt", "_scale_2", None, "_scale_2 is missing"),
        ("nvfp4", "_global_scale", lambda values: values * 0, "_global_scale holds a scale that is not a finite"),
    ],
)
def test_a_damaged_tensor_is_refused_by_name(weft, source, tmp_path, name, ending, change, cause):
    def damage(tensors):
        values = tensors.pop(UP + ending)
        if change:
            tensors[UP + ending] = change(values)

    folder, _ = quantised(source, SCHEMES[name][0], lambda key, _: key == UP)
    edit_tensors(folder, damage)
    assert f"tensor {UP}{cause}" in weft.refusal("convert", folder, tmp_path / "out.gguf")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": "marlin-24"}, 'format is "marlin-24"'),
        ({"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparsity_config.format"),
        ({"transform_config": {"config_groups": {"v": {"apply": [{"location": "input"}]}}}}, "rotated activations"),
        ({"config_groups": {"a": {"weights": {"num_bits": 3}}}}, "num_bits is 3, but must be 4 or 8"),
        ({"quant_method": "quark"}, 'quant_method is "quark"'),
    ],
    ids=str,
)
def test_other_schemes_are_refused_by_name(weft, source, change, cause):
    config = json.loads((source / "config.json").read_text())
    (source / "config.json").write_text(json.dumps(config | {"quantization_config": Integers().config() | change}))
    assert cause in weft.refusal("info", source)
