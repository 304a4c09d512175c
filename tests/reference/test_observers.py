"""Observers against PyTorch's, and histogram thresholds against NVIDIA's."""

import subprocess

import numpy as np
import pytest
import torch
from torch.ao.quantization import observer as reference

METHODS = ["minmax", "moving_average", "percentile", "mse", "entropy"]


def observe(bin_dir, batches, method, symmetric, codes, axis="none"):
    """For each channel: scale, zero point, the top of the range, bin width, then counts."""
    words = [METHODS.index(method), int(symmetric), *codes, axis, *batches.shape[1:]]
    output = subprocess.check_output([bin_dir / "observer_driver", *map(str, words)], input=batches.tobytes())
    return [[float(word) for word in line.split()] for line in output.splitlines()]


@pytest.mark.parametrize("codes", [(-128, 127), (-127, 127), (0, 255)])
@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("axis", ["none", 1])
@pytest.mark.parametrize("method", METHODS[:2])
def test_scales_and_zero_points_have_pytorchs_bits(bin_dir, method, axis, symmetric, codes):
    batches = np.random.RandomState(1).standard_normal((30, 4, 7, 5)).astype(np.float32)
    batches[:, :, 0] = np.abs(batches[:, :, 0]) + 1  # zero is outside its range
    batches[:, :, 1] = -np.abs(batches[:, :, 1]) * 3
    batches[:, :, 2] = 0
    batches[:, :, 3] = np.sign(batches[:, :, 3])  # its zero point is a tie
    batches[:, :, 4] *= 1e-9
    scheme = f"per_{'tensor' if axis == 'none' else 'channel'}_{'symmetric' if symmetric else 'affine'}"
    name = ("" if method == "minmax" else "MovingAverage") + ("" if axis == "none" else "PerChannel") + "MinMaxObserver"
    theirs = getattr(reference, name)(
        dtype=torch.quint8 if codes[0] == 0 else torch.qint8,
        qscheme=getattr(torch, scheme),
        **({"quant_min": -127, "quant_max": 127} if codes[0] == -127 else {}),
        **({} if axis == "none" else {"ch_axis": axis}),
    )
    for batch in batches:
        theirs(torch.from_numpy(batch))
    scales, zero_points = (values.tolist() for values in theirs.calculate_qparams())
    ours = observe(bin_dir, batches, method, symmetric, codes, axis)
    assert [line[0] for line in ours] == scales
    assert [line[1] for line in ours] == zero_points


def sample(kind):
    random = np.random.RandomState(2)
    size = (4, 25_000)
    values = {
        "normal": lambda: random.standard_normal(size),
        "heavy tails": lambda: random.standard_t(3, size),
        "after relu": lambda: np.maximum(random.laplace(size=size), 0),
        "growing": lambda: random.laplace(size=size) * [[1], [1.5], [3], [6]],
        "few values": lambda: random.randint(-40, 41, size),
    }
    return values[kind]().astype(np.float32)


# In bins, from NVIDIA Model Optimizer 0.47.0 on these histograms: percentile, MSE, entropy, and entropy if unsigned.
# thresholds() in bench/nvidia_thresholds.py gives them.
NVIDIA = {
    "normal": [1936, 1910.5, 2048, 2048],
    "heavy tails": [657, 1354.5, 505, 540],
    "after relu": [1893, 2032.5, 1970, 1970],
    "growing": [5296, 5476.5, 5297, 5406],
    "few values": [2047, 2043.5, 2048, 2048],
}


@pytest.mark.parametrize("kind", NVIDIA)
def test_thresholds_are_nvidias(bin_dir, kind):
    batches = sample(kind)
    lines = [observe(bin_dir, batches, method, True, (-128, 127))[0] for method in METHODS[2:]]
    for scale, zero_point, top, *_ in lines:
        assert (scale, zero_point) == (np.float32(top) / np.float32(127), 0)
    lines += observe(bin_dir, np.abs(batches), "entropy", False, (0, 255))
    assert [line[2] / line[3] for line in lines] == pytest.approx(NVIDIA[kind], abs=0.01)

    width, counts = lines[0][3], lines[0][4:]
    magnitudes = np.abs(batches).astype(float)
    magnitudes[0, magnitudes[0].argmax()] -= width / 2  # as in NVIDIA's, it stays in the bin that was then the last
    assert counts == np.histogram(magnitudes, len(counts), (0, len(counts) * width))[0].tolist()
