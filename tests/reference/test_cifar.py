"""weft-cifar against PyTorch's outputs and scales, on real CIFAR-10 images."""

import json
import subprocess

import numpy as np
import pytest

LAYOUTS = ([], ["--channels-last"])
TENSORS = {"input": "input", **{name: f"{name}.output" for name in ("conv1", "conv2", "conv3", "fc")}}


@pytest.fixture(scope="module")
def data(shared):
    return shared / "data" / "cifar"


@pytest.fixture(scope="module")
def cifar(bin_dir, data):
    def run(*flags, code=0, calibrate=True, model=data / "cifar_net.pth", images=data / "test_1000.bin"):
        calibration = ["--calibrate", data / "calibration_250.bin"] if calibrate else []
        command = [bin_dir / "weft-cifar", model, images, *calibration, "--threads=1", *flags]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert result.returncode == code, result.stderr
        return json.loads(result.stdout) if "--json" in flags else result.stdout + result.stderr

    return run


@pytest.fixture
def few(data, tmp_path):
    path = tmp_path / "few images.bin"
    path.write_bytes((data / "test_1000.bin").read_bytes()[: 100 * 3073])
    return path


def mse(a, b):
    return ((a.astype(float) - b) ** 2).mean(axis=1)


def assert_scales(report, data, kind, tolerance):
    for name, theirs in json.loads((data / "qparams.json").read_text())[kind].items():
        ours = report["tensors"][TENSORS[name]]
        assert ours["scale"] == pytest.approx(theirs["scale"], rel=tolerance), name
        assert ours["zero_point"] == theirs["zero_point"], name


@pytest.mark.parametrize(("kind", "limit"), [("minmax", 1e-3), ("moving_average", 8e-2)])
def test_both_layouts_match_pytorch(cifar, data, tmp_path, kind, limit):
    right = np.load(data / "float_probs.npy")
    labels = np.arange(1000) % 10
    results = []
    for layout, batch in zip(LAYOUTS, (64, 7), strict=True):
        outputs = "-o", tmp_path / "int8.npy", "--float-output", tmp_path / "f32.npy"
        report = cifar("--observer", kind.replace("_", "-"), *layout, f"--batch={batch}", *outputs, "--json")
        int8, floats = np.load(tmp_path / "int8.npy"), np.load(tmp_path / "f32.npy")
        assert np.abs(floats - right).max() <= 2e-5
        assert mse(int8, np.load(data / f"int8_{kind}_probs.npy")).mean() <= 5e-5
        assert mse(int8, right).mean() <= limit
        assert_scales(report, data, kind, 1e-6)  # the float networks differ in their last bits
        assert [layer["dtype"] for layer in report["layers"]] == ["i8"] * 7 + ["f32"]
        assert [sample["mse"] for sample in report["samples"]] == pytest.approx(mse(int8, floats), rel=1e-9, abs=0)
        assert report["top1_agreement"] == np.mean(int8.argmax(1) == floats.argmax(1))
        assert report["accuracy"] == np.mean(int8.argmax(1) == labels)
        if kind == "minmax":
            assert report["accuracy"] >= np.mean(right.argmax(1) == labels) - 0.01
        results.append(int8)
    assert np.array_equal(*results)


def test_fake_quantisation_gives_the_scales_of_quantisation_aware_mode(cifar, data, few):
    # A last bit in one layer can move a code in the next. Observing the float network would be up to 1.7e-2 off.
    assert_scales(cifar("--observer=moving-average", "--fake-quant", "--json", images=few), data, "fake_quant", 1e-4)


@pytest.mark.parametrize("observer", ["percentile", "mse", "ENTROPY"])
def test_histogram_observers_clip_and_stay_near_float(cifar, data, few, observer):
    report = cifar("--observer", observer, "--calibration-batch=64", "--json", images=few)
    unclipped = json.loads((data / "qparams.json").read_text())["minmax"]["conv1"]["scale"]
    assert unclipped / 2 < report["tensors"]["conv1.output"]["scale"] < unclipped
    assert report["top1_agreement"] >= 0.9


def test_the_report_shows_what_is_clipped_and_one_tensor_can_have_another_observer(cifar, few):
    flags = "--observer=moving-average", "--json"
    before = cifar(*flags, images=few)["tensors"]
    after = cifar(*flags, "--observer-for", "conv2.output", "MinMax", images=few)["tensors"]
    assert after.pop("conv2.output")["clipped_share"] < before.pop("conv2.output")["clipped_share"] / 10
    assert after == before
    assert all(0 < tensor["relative_error"] < 0.5 and not tensor["always_zero"] for tensor in before.values())
    assert "conv9" in cifar("--observer-for", "conv9", "mse", code=2)


def test_a_layer_that_is_always_zero_is_named(cifar, data, few, tmp_path):
    torch = pytest.importorskip("torch")
    saved = torch.load(data / "cifar_net.pth", weights_only=True)
    torch.save({name: value * ("conv3" not in name) for name, value in saved.items()}, tmp_path / "dead.pth")
    lines = cifar(model=tmp_path / "dead.pth", images=few).splitlines()
    assert [line.split()[0] for line in lines if line.endswith("always zero")] == ["conv3.output"]


def test_a_cache_stands_in_for_the_data_and_a_gap_in_it_fails(cifar, few, tmp_path):
    cache = tmp_path / "cifar.cache"
    first = cifar("--cache", cache, "--json", images=few)
    text = cache.read_text()
    assert text.startswith("TRT-8600-MinMaxCalibration\ninput: 3c010204\n")
    assert cifar("--cache", cache, "--channels-last", "--json", images=few, calibrate=False) == first

    for gap, in_float in (("conv2.output", ["conv2", "pool2", "conv3", "pool3"]), ("fc.output", ["fc"])):
        cache.write_text(text.replace(gap, "another"))
        report = cifar("--cache", cache, "--json", images=few, calibrate=False, code=1)
        assert [layer["name"] for layer in report["layers"] if layer["dtype"] == "f32"] == [*in_float, "softmax"]
        assert report["failures"] == [*(f"{name} ran in f32" for name in in_float), f"the cache has no scale for {gap}"]
        assert report["top1_agreement"] >= 0.9

    cache.write_text(text.replace("3c010204", "0", 1))
    assert f"{cache}: the scale of input is 0" in cifar("--cache", cache, calibrate=False, code=2)


def test_a_cache_never_stands_in_for_images_that_are_given(cifar, few, tmp_path):
    cache = tmp_path / "cifar.cache"
    few.write_bytes(few.read_bytes()[: 3 * 3073])
    flags = "--calibrate", few, "--cache", cache, "--json"
    first = cifar(*flags, images=few, calibrate=False)
    text = cache.read_text()
    assert cifar(*flags, images=few, calibrate=False) == first
    assert "holds other scales" in cifar(*flags[:-1], "--observer=moving-average", images=few, calibrate=False, code=2)
    assert "requires --calibrate" in cifar("--cache", cache, "--observer=mse", calibrate=False, code=2)
    assert cache.read_text() == text


def test_one_image_over_the_limit_fails(cifar, few):
    assert "sample 86 has an MSE of 0.018" in cifar("--max-mse=0.018", images=few, code=1)


def test_bad_input_is_refused_by_name(cifar, few, tmp_path):
    assert "--calibrate IMAGES" in cifar(calibrate=False, code=2)
    assert "absent.cache" in cifar("--cache", tmp_path / "absent.cache", calibrate=False, code=2)
    assert "--observer" in cifar("--observer=best", code=2)
    assert str(few) in cifar(model=few, code=2)
    whole = few.read_bytes()
    assert "is an input" in cifar("-o", few, images=few, code=2)
    assert few.read_bytes() == whole
    few.write_bytes(whole[:-1])
    assert f"{few}: its size is 307299 bytes" in cifar(images=few, code=2)
    few.write_bytes(b"\x0b" + whole[1:])
    assert f"{few}: the label of image 0 is 11" in cifar(images=few, code=2)
