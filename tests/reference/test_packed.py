"""GPTQ and AWQ checkpoints that AutoGPTQ and AutoAWQ pack, against what those two decode them to."""

import importlib
import json
import os
import shutil
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from llama_models import TOKENS, Weft, load_float32, random_model, reference_logits
from mpi_jobs import Ranks
from safetensors.torch import load_file, save_file

DECODERS = ("auto_gptq==0.7.1", "autoawq==0.2.9")
EXACT = ("--activations", "f32", "--kv", "f32")
SIZES = {"hidden_size": 128, "intermediate_size": 384, "num_hidden_layers": 2, "vocab_size": 320}
UP = "model.layers.1.mlp.up_proj."


@pytest.fixture
def weft(bin_dir, tmp_path):
    return Weft(bin_dir, tmp_path)


@pytest.fixture(scope="module")
def decoders():
    """Installs the two into the cache that ./dev uses. The modules used here need none of their many dependencies."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "weft"
    folder = cache / "-".join(DECODERS).replace("==", "-")
    if not (folder / ".complete").exists():
        command = [sys.executable, "-m", "pip", "install", "--no-deps", "--upgrade", "--target", folder, *DECODERS]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode != 0:
            pytest.skip(f"needs {' and '.join(DECODERS)}, which pip could not install: {done.stderr[-200:]}")
        (folder / ".complete").touch()
    return folder


@pytest.fixture(scope="module", autouse=True)
def packages(decoders):
    """Stand-ins for the packages, whose __init__ files need an older transformers. Their modules are the real ones."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("auto_gptq", "auto_gptq.nn_modules", "auto_gptq.nn_modules.qlinear", "awq", "awq.modules.linear"):
            patch.setitem(sys.modules, name, types.ModuleType(name))
            sys.modules[name].__path__ = [str(decoders.joinpath(*name.split(".")))]
        yield


def published(module):
    with pytest.MonkeyPatch.context() as patch:  # AutoAWQ imports it for loading models, which is not done here
        if module.startswith("awq"):
            patch.setitem(sys.modules, "accelerate", types.ModuleType("accelerate"))
        return importlib.import_module(module)


def ranges(weight, groups, bits):
    """Scales and zeros, [outputs, groups], with each zero from 1 up: AutoGPTQ cannot pack a zero of 0."""
    parts = [weight[:, groups == group] for group in range(int(groups.max()) + 1)]
    low = torch.stack([part.min(1).values for part in parts], 1).clamp(max=0)
    high = torch.stack([part.max(1).values for part in parts], 1).clamp(min=0)
    scales = ((high - low) / (2**bits - 3)).half().float()
    return scales, (-low / scales).round() + 1


def gptq(linear, bits=4, group_size=128, desc_act=False, **_):
    """The layer's tensors, and the weights that AutoGPTQ's forward pass multiplies by."""
    inputs, outputs = linear.in_features, linear.out_features
    layer = published("auto_gptq.nn_modules.qlinear.qlinear_cuda").QuantLinear(bits, group_size, inputs, outputs, False)
    groups = layer.g_idx[torch.randperm(inputs)] if desc_act else layer.g_idx
    unbiased = types.SimpleNamespace(weight=linear.weight, bias=None)
    layer.pack(unbiased, *ranges(linear.weight.data, groups, bits), groups)
    return {**layer.state_dict(), "scales": layer.scales.half()}, layer(torch.eye(inputs)).T


def awq(linear, group_size=128, **_):
    scales, zeros = ranges(linear.weight.data, torch.arange(linear.in_features) // group_size, 4)
    gemm = published("awq.modules.linear.gemm")
    layer = gemm.WQLinear_GEMM.from_linear(linear, 4, group_size, scales=scales.T.contiguous(), zeros=zeros.T)
    decoded = gemm.dequantize_gemm(layer.qweight, layer.qzeros, layer.scales.float(), 4, group_size)
    return layer.state_dict(), decoded.T


def write_packed(folder, settings, variant="qwen2", skip=("lm_head",), per_layer=None, **sizes):
    """Returns the model, with the weights that the published decoder gives. It multiplies in f32, so they are exact."""
    torch.manual_seed(0)
    model = random_model(variant, **{**SIZES, **sizes})
    model.config.save_pretrained(folder)
    packed = {}
    for name, linear in model.named_modules():
        if isinstance(linear, torch.nn.Linear) and not name.endswith(skip):
            pack = awq if settings["quant_method"] == "awq" else gptq
            tensors, decoded = pack(linear, **{**settings, **(per_layer or {}).get(name, {})})
            linear.weight.data = decoded.contiguous()
            packed |= {f"{name}.{key}": values for key, values in tensors.items() if key != "bias"}
    plain = {
        name: values
        for name, values in model.state_dict().items()
        if name[:-6] + "qweight" not in packed or name.endswith("bias")
    }
    save_file({name: values.contiguous() for name, values in (plain | packed).items()}, folder / "model.safetensors")
    edit_config(folder, lambda config: config.update(quantization_config=settings))
    return model


def edit_config(folder, change):
    config = json.loads((folder / "config.json").read_text())
    change(config)
    (folder / "config.json").write_text(json.dumps(config))


def edit_tensors(folder, change):
    tensors = {name: values.clone() for name, values in load_file(folder / "model.safetensors").items()}
    change(tensors)
    save_file(tensors, folder / "model.safetensors")


def held_dtypes(weft, folder, *flags):
    return {
        t["dtype"] for t in weft.json("info", folder, "--tensors", *flags)["tensors"] if "_proj.weight" in t["name"]
    }


def check(weft, folder, model):
    """Each tensor is the decoder's to the bit, and the packed kernels give the logits of those tensors."""
    weft.run("convert", folder, folder.parent / "decoded", "--weights", "f32")
    ours = load_file(folder.parent / "decoded" / "model.safetensors")
    assert ours.keys() == model.state_dict().keys()
    for name, values in model.state_dict().items():
        assert torch.equal(ours[name], values), name
    right = reference_logits(model, TOKENS)
    np.testing.assert_allclose(weft.logits(folder, TOKENS, *EXACT), right, atol=1e-4)
    assert np.abs(weft.logits(folder, TOKENS) - right).max() < 0.2  # int8 activations and an f16 cache


def settings_of(method, bits, group_size, **more):
    return {"quant_method": method, "bits": bits, "group_size": group_size, **more}


@pytest.fixture(scope="module")
def act_order(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packed") / "model"
    return folder, write_packed(folder, settings_of("gptq", 4, 64, desc_act=True))


@pytest.fixture
def folder(act_order, tmp_path):
    return shutil.copytree(act_order[0], tmp_path / "model")


@pytest.mark.parametrize(
    ("settings", "ffn", "dtypes"),
    [
        (settings_of("gptq", 4, 128), 384, {"int4_g128"}),
        (settings_of("gptq", 4, 128), 352, {"int4_g128", "int4_g32"}),
        (settings_of("gptq", 4, 128, desc_act=True), 352, {"int4_g128"}),
        (settings_of("gptq", 4, 32, desc_act=True), 384, {"int4_g32"}),
        (settings_of("gptq", 4, 16), 384, {"int4_g32"}),
        (settings_of("gptq", 4, -1), 384, {"int4_g128"}),
        (settings_of("gptq", 8, 128), 384, {"int8_g128"}),
        (settings_of("gptq", 8, 64, desc_act=True), 384, {"int8_g32"}),
        (settings_of("awq", 4, 128, version="GEMM", zero_point=True), 384, {"int4_g128"}),
        (settings_of("awq", 4, 32), 352, {"int4_g32"}),
    ],
    ids=str,
)
def test_tensors_decode_as_the_published_code_decodes_them(weft, tmp_path, settings, ffn, dtypes):
    check(weft, tmp_path / "model", write_packed(tmp_path / "model", settings, intermediate_size=ffn))
    assert held_dtypes(weft, tmp_path / "model") == dtypes


@pytest.mark.parametrize(("bits", "group"), [(4, 32), (4, 128), (8, 32), (8, 128)])
def test_a_float_model_is_rounded_over_each_groups_range(weft, tmp_path, bits, group):
    model = random_model("llama", **SIZES)
    model.save_pretrained(tmp_path / "model")
    stored = torch.float16 if bits == 4 else torch.float32
    for matrix in (values.data for values in model.parameters() if values.ndim == 2):
        groups = matrix.view(-1, group)
        low, high = groups.aminmax(dim=1, keepdim=True)
        scale, zero = (((high - low).double() / (2**bits - 1)).float().to(stored).float(), (-low).to(stored).float())
        groups.copy_(((groups + zero) / scale).round().clamp(0, 2**bits - 1) * scale - zero)
    logits = weft.logits(tmp_path / "model", TOKENS, *EXACT, "--weights", f"int{bits}_g{group}")
    np.testing.assert_allclose(logits, reference_logits(model, TOKENS), atol=1e-4)


def test_a_dtype_that_does_not_fit_gives_way_to_the_same_one_as_in_a_file(weft, tmp_path):
    random_model("llama", **SIZES).save_pretrained(tmp_path / "model")
    assert held_dtypes(weft, tmp_path / "model", "--weights", "q3_k") == {"q4_0"}  # not the smaller int4_g128


@pytest.mark.parametrize("count", [2, 3])
def test_ranks_cut_act_order_groups_anywhere(bin_dir, tmp_path, act_order, count):
    logits = Ranks(bin_dir, tmp_path, count).logits(act_order[0], TOKENS, *EXACT, "-t", 1)
    np.testing.assert_allclose(logits, reference_logits(act_order[1], TOKENS), atol=1e-4)


def test_a_head_may_be_packed_and_other_matrices_not_or_differently(weft, tmp_path):
    other = {UP[:-1]: {"bits": 8, "group_size": 32}}
    settings = settings_of("gptq", 4, 128, lm_head=True, dynamic=other)
    check(weft, tmp_path / "model", write_packed(tmp_path / "model", settings, skip=("o_proj",), per_layer=other))
    assert held_dtypes(weft, tmp_path / "model") == {"int4_g128", "int8_g32", "f32"}


def test_gptq_v2_stores_zeros_as_they_are_and_gptq_wraps_them(weft, folder, act_order):
    def add_one(tensors):
        tensors |= {name: values + 0x11111111 for name, values in tensors.items() if name.endswith("qzeros")}

    edit_tensors(folder, add_one)
    edit_config(folder, lambda config: config["quantization_config"].update(checkpoint_format="gptq_v2"))
    check(weft, folder, act_order[1])
    edit_tensors(folder, lambda tensors: tensors[UP + "qzeros"].fill_(0))
    with_zeros = weft.logits(folder, TOKENS)
    shutil.copytree(act_order[0], folder, dirs_exist_ok=True)
    edit_tensors(folder, lambda tensors: tensors[UP + "qzeros"].fill_(-1))
    np.testing.assert_array_equal(weft.logits(folder, TOKENS), with_zeros)


def test_a_zero_of_0_borrows_from_the_next_in_what_gptqmodel_saves(weft, folder):
    """It turns gptq_v2 into gptq by taking 0x11111111 from each word, and says in `meta` that it did the quantising."""
    edit_tensors(folder, lambda tensors: tensors[UP + "qzeros"].bitwise_and_(0x0F0FF0F0))
    edit_config(folder, lambda config: config["quantization_config"].update(format="gptq_v2"))
    right = weft.logits(folder, TOKENS)
    edit_tensors(folder, lambda tensors: [tensors[name].sub_(0x11111111) for name in tensors if "qzeros" in name])
    saved = {"format": "gptq", "meta": {"quantizer": ["gptqmodel:2.2.0"]}}
    edit_config(folder, lambda config: config["quantization_config"].update(saved))
    np.testing.assert_array_equal(weft.logits(folder, TOKENS), right)


def test_a_folder_as_autogptq_saves_it_opens(weft, folder, act_order):
    """It has a file of settings, another name for the weights, and a bias of zeros on every matrix."""
    edit_tensors(folder, lambda tensors: tensors.update({UP + "bias": torch.zeros(384, dtype=torch.float16)}))
    edit_config(folder, lambda config: config.pop("quantization_config"))
    assert "quantization_config is missing" in weft.refusal("info", folder)
    (folder / "quantize_config.json").write_text(json.dumps({"bits": 4, "group_size": 64, "desc_act": True}))
    (folder / "model.safetensors").rename(folder / "gptq_model-4bit-64g.safetensors")
    check(weft, folder, act_order[1])


def test_awq_without_a_zero_point_has_its_stored_zeros(weft, tmp_path):
    """GPTQModel says so of symmetric groups, and writes their zeros all the same."""
    model = write_packed(tmp_path / "model", settings_of("awq", 4, 64, zero_point=False))
    check(weft, tmp_path / "model", model)


def test_an_older_awq_folder_opens(weft, tmp_path):
    model = write_packed(tmp_path / "model", settings_of("awq", 4, 64))
    edit_config(tmp_path / "model", lambda config: config.pop("quantization_config"))
    older = {"zero_point": True, "q_group_size": 64, "w_bit": 4, "version": "GEMM"}
    (tmp_path / "model" / "quant_config.json").write_text(json.dumps(older))
    check(weft, tmp_path / "model", model)


@pytest.mark.parametrize(("dtype", "held"), [(torch.bfloat16, "int4_g32"), (torch.float32, "int8_g32")])
def test_scales_of_other_float_types_are_not_rounded(weft, folder, tmp_path, dtype, held):
    def rescale(tensors):
        tensors |= {name: (values.float() * 1.001).to(dtype) for name, values in tensors.items() if "scales" in name}

    edit_tensors(folder, rescale)
    assert held_dtypes(weft, folder) == {held}
    weft.run("convert", folder, tmp_path / "decoded", "--weights", "f32")
    right = reference_logits(load_float32(tmp_path / "decoded"), TOKENS)
    np.testing.assert_allclose(weft.logits(folder, TOKENS, *EXACT), right, atol=1e-4)


def test_act_order_weights_convert_and_calibrate(weft, folder, act_order, shared, tmp_path):
    right = reference_logits(act_order[1], TOKENS)
    np.testing.assert_allclose(weft.logits(folder, TOKENS, *EXACT, "--weights", "f32"), right, atol=1e-4)
    np.testing.assert_allclose(weft.logits(folder, TOKENS, *EXACT, "--weights", "q8_0"), right, atol=0.2)

    write_packed(tmp_path / "wide", settings_of("gptq", 4, 64, desc_act=True), vocab_size=512)
    shutil.copy(shared / "data" / "llama" / "stories260K" / "tokenizer.model", tmp_path / "wide")
    weft.run("convert", tmp_path / "wide", tmp_path / "floats", "--weights", "f32")
    text = tmp_path / "text"
    text.write_text((shared / "data" / "text" / "wiki.valid.raw").read_text(encoding="utf-8")[:3000], encoding="utf-8")
    errors = []
    for source in ("wide", "floats"):
        flags = ("--weights", "q5_0", "--calibrate", text, "--calibrate-tokens", 256)
        weft.run("convert", tmp_path / source, tmp_path / "out.gguf", *flags)
        errors.append(np.std(weft.logits(tmp_path / "out.gguf", TOKENS) - weft.logits(tmp_path / "floats", TOKENS)))
    assert errors[0] == pytest.approx(errors[1], rel=0.15)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"quant_method": "bitsandbytes"}, 'quant_method is "bitsandbytes"'),
        ({"checkpoint_format": "marlin"}, 'checkpoint_format is "marlin"'),
        ({"is_marlin_format": True}, "is_marlin_format"),
        ({"bits": 3}, "bits is 3, but must be 4 or 8"),
        ({"bits": 8}, "with 8 bits and groups of 64 needs"),
        ({"group_size": 0}, "group_size is 0"),
        ({"group_size": 32}, "groups of 32 needs"),
        ({"quant_method": "awq", "version": "gemv"}, 'version is "gemv"'),
        ({"quant_method": "awq"}, "q_proj.scales is"),
    ],
    ids=str,
)
def test_settings_that_are_unsupported_or_do_not_fit_are_refused(weft, folder, change, cause):
    edit_config(folder, lambda config: config["quantization_config"].update(change))
    assert cause in weft.refusal("info", folder)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("qzeros", None, "is missing"),
        ("g_idx", None, "is missing, but desc_act needs it"),
        ("g_idx", lambda values: values - 1, "has an entry out of range"),
        ("g_idx", lambda values: values + 1, "has an entry out of range"),
        ("g_idx", lambda values: values * 0, "is all 0"),
        ("g_idx", lambda values: values[1:].clone(), "is [127] of i32"),
        ("qweight", lambda values: values.float(), "is [16, 384] of f32"),
        ("scales", lambda values: values / 0, "holds a NaN or an infinity"),
        ("bias", lambda _: torch.ones(384), "is no part of this model"),
    ],
)
def test_a_damaged_tensor_is_refused_by_name(weft, folder, name, change, cause):
    def damage(tensors):
        values = tensors.pop(UP + name, None)
        if change:
            tensors[UP + name] = change(values)

    edit_tensors(folder, damage)
    assert f"tensor {UP}{name} {cause}" in weft.refusal("info", folder)
