"""weft reads what NumPy, safetensors, PyTorch and gguf write, and the first two read what weft writes."""

import json
import subprocess
import zipfile

import gguf
import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch

NAMES = {
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    "bfloat16": "bf16",
    "uint8": "u8",
    "bool": "bool",
}


@pytest.fixture
def driver(bin_dir):
    def run(*arguments, status=0):
        done = subprocess.run([bin_dir / "formats_driver", *arguments], capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stderr
        return done.stderr if status else json.loads(done.stdout or "null")

    return run


def listing(tensors):
    def describe(tensor):
        flat = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.detach().flatten())
        data = flat.view(torch.uint8).numpy().tobytes() if tensor.numel() else b""
        return [NAMES[str(tensor.dtype).removeprefix("torch.")], list(tensor.shape), data.hex()]

    return {name: describe(tensor) for name, tensor in tensors.items()}


def samples():
    values = torch.rand(3, 4, 5, generator=torch.Generator().manual_seed(1)) * 100
    tensors = {name: values.to(getattr(torch, name)) for name in NAMES}
    return tensors | {"scalar": torch.tensor(1.5), "empty": torch.zeros(0, 3), "näme with spaces": torch.ones(7)}


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_both_ways(driver, tmp_path, order, version):
    for name, tensor in samples().items():
        if name == "bfloat16":
            continue
        with (tmp_path / "in.npy").open("wb") as file:
            np.lib.format.write_array(file, np.asarray(tensor.numpy(), order=order), version)
        assert driver("list", tmp_path / "in.npy") == listing({"array": tensor})
        driver("copy", tmp_path / "in.npy", "npy", tmp_path / "out.npy")
        np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), tensor.numpy(), strict=True)


@pytest.mark.parametrize("dtype", [">f4", "<c8", "<U3", [("a", "<f4")]])
def test_npy_of_another_dtype_is_refused(driver, tmp_path, dtype):
    np.save(tmp_path / "a.npy", np.zeros(2, dtype))
    assert "a.npy: descr is " in driver("list", tmp_path / "a.npy", status=2)


def test_safetensors_both_ways(driver, tmp_path):
    source, copy = tmp_path / "in", tmp_path / "out"
    safetensors.torch.save_file(samples(), source, {"format": "pt"})
    assert driver("list", source) == listing(samples())
    driver("copy", source, "safetensors", copy)
    assert listing(safetensors.torch.load_file(copy)) == listing(samples())
    with safetensors.safe_open(copy, "pt") as file:
        assert file.metadata() == {"source": str(source)}


def test_shards_that_the_hub_client_writes(driver, tmp_path):
    from huggingface_hub import save_torch_state_dict

    save_torch_state_dict(samples(), tmp_path, max_shard_size=500)
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    assert driver("list", tmp_path) == listing(samples())


@pytest.mark.parametrize("protocol", [2, 4])
def test_pth_with_views_parameters_and_nesting(driver, tmp_path, protocol):
    base = torch.arange(120.0).reshape(4, 5, 6)
    views = {"permuted": base.permute(2, 0, 1), "sliced": base[1:, ::2, 3], "row": base[2], "tied": base}
    views |= {"expanded": base[0, 0].expand(3, 6), "parameter": torch.nn.Parameter(base[3].T)}
    layer = torch.nn.BatchNorm1d(3).state_dict()
    extras = {"epoch": 3, "seed": 2**70, "low": -(2**40), "loss": 0.5, "notes": ["a", None, True], "none": {}}
    torch.save(samples() | views | extras | {"model": layer}, tmp_path / "a.pth", pickle_protocol=protocol)
    nested = {f"model.{name}": tensor for name, tensor in layer.items()}
    assert driver("list", tmp_path / "a.pth") == listing(samples() | views | nested)


@pytest.mark.parametrize("name", ["cifar/cifar_net.pth", "rwkv/260123_reverse_L2_only_rwkv7.pth"])
def test_published_pth(driver, shared, name):
    path = shared / "data" / name
    assert driver("list", path) == listing(torch.load(path, map_location="cpu", weights_only=True))


def rezip(source, target, compression):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", compression) as new:
        new.comment = b"a comment after the directory"
        for name in old.namelist():
            new.writestr(name, old.read(name))


def test_pth_with_zip64_sizes_and_offsets(driver, tmp_path, monkeypatch):
    torch.save(samples(), tmp_path / "a.pth")
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    rezip(tmp_path / "a.pth", tmp_path / "b.pth", zipfile.ZIP_STORED)
    assert b"\xff" * 8 in (tmp_path / "b.pth").read_bytes()
    assert driver("list", tmp_path / "b.pth") == listing(samples())


def test_pth_is_checked_against_its_crcs(driver, tmp_path):
    path, tensors = tmp_path / "a.pth", {"small": torch.ones(3), "w": torch.arange(20_000.0)}
    torch.save(tensors, path)
    sound = path.read_bytes()
    values = sound.index(tensors["w"].numpy().tobytes())
    for at, damage, entry in [
        (values + 100, bytes(4096), "data/1"),
        (values + 79_999, b"\x48", "data/1"),
        (sound.index(b"small"), b"S", "data.pkl"),
    ]:
        path.write_bytes(sound[:at] + damage + sound[at + len(damage) :])
        assert f"a.pth: ZIP entry a/{entry} does not match its CRC" in driver("list", path, status=2)

    torch.serialization.set_crc32_options(False)
    try:
        torch.save(tensors, path)
    finally:
        torch.serialization.set_crc32_options(True)
    assert driver("list", path) == listing(tensors)


def test_pth_with_a_storage_that_is_checked_in_parts(driver, tmp_path):
    tensors = {"end": torch.arange(4_500_000.0)[-3:]}
    torch.save(tensors, tmp_path / "a.pth")
    assert driver("list", tmp_path / "a.pth") == listing(tensors)


def test_pth_that_is_not_plain_data_is_refused_by_name(driver, tmp_path):
    path = tmp_path / "a.pth"
    for content, cause in [
        (torch.nn.Linear(2, 2), "needs torch.nn.modules.linear.Linear"),
        (torch.ones(2), "holds no dictionary"),
        ({"w": torch.ones(2)._neg_view()}, "tensor w is a negated"),
        ({"w": torch.ones(1).expand(2**20, 2**20)}, "row-major copy of tensor w"),
    ]:
        torch.save(content, path)
        assert cause in driver("list", path, status=2)
    rezip(path, tmp_path / "b.pth", zipfile.ZIP_DEFLATED)
    assert "is compressed" in driver("list", tmp_path / "b.pth", status=2)
    torch.save({}, path, _use_new_zipfile_serialization=False)
    assert "before version 1.6" in driver("list", path, status=2)


@pytest.mark.parametrize("per_part", [0, 10])
def test_gguf_with_every_ggml_type(driver, tmp_path, per_part):
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "test", split_max_tensors=per_part)
    random = np.random.default_rng(1)
    expected = {}
    for kind, (size, block_bytes) in gguf.GGML_QUANT_SIZES.items():
        if kind == gguf.GGMLQuantizationType.Q8_1:
            continue  # the package counts 40 bytes a block, and ggml 36
        data = random.integers(0, 256, (3, 2 * block_bytes), np.uint8)
        writer.add_tensor(kind.name, data, raw_dtype=kind)
        expected[kind.name] = [kind.name.lower(), [3, 2 * size], data.tobytes().hex()]
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    parts = list(tmp_path.glob("*.gguf"))
    assert (len(parts) > 1) == (per_part > 0)
    for part in parts:
        assert driver("list", part) == expected


def test_gguf_that_llama_cpp_splits(driver, shared, llama_cpp, tmp_path):
    whole = shared / "data/llama/stories260K-f32.gguf"
    subprocess.run([llama_cpp / "llama-gguf-split", "--split-max-tensors", "20", whole, tmp_path / "m"], check=True)
    expected = {t.name: ["f32", list(t.data.shape), t.data.tobytes().hex()] for t in gguf.GGUFReader(whole).tensors}
    assert driver("list", tmp_path / "m-00001-of-00003.gguf") == expected
