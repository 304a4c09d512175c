"""Compares weft's histogram thresholds with those of NVIDIA's Model Optimizer, on CifarNet's real activations.

python bench/nvidia_thresholds.py build/bin/observer_driver DATA

DATA holds cifar_net.pth and calibration_250.bin. It needs torch and nvidia-modelopt, and takes a minute.
It fails if a threshold is more than one bin away.
"""

import importlib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

# Imported by name, so that checking this file's types does not need them installed.
torch = importlib.import_module("torch")
vars(torch.jit).setdefault("script", lambda function: function)  # release 0.47 uses it, and PyTorch 2.16 has none
nvidia: Any = importlib.import_module("modelopt.torch.quantization.calib.histogram")

# Release 0.47 passes its bit count where fake_tensor_quant takes a bias, which makes its MSE search meaningless.
fake_quant = nvidia.fake_tensor_quant
nvidia.fake_tensor_quant = lambda values, top, bits, unsigned: fake_quant(values, top, None, bits, unsigned)


def activations(data: Path) -> Iterator[tuple[str, Any]]:
    state = torch.load(data / "cifar_net.pth")
    records = np.fromfile(data / "calibration_250.bin", np.uint8).reshape(-1, 3073)
    x = (torch.from_numpy(records[:, 1:].reshape(-1, 3, 32, 32)) / 255 - 0.5) / 0.5
    yield "input", x
    for name, window in (("conv1", 2), ("conv2", 2), ("conv3", 1)):
        x = torch.nn.functional.conv2d(x, state[f"{name}.weight"], state[f"{name}.bias"], padding=2)
        yield name, x
        x = torch.nn.functional.max_pool2d(x, window, 2)
    yield "fc", torch.nn.functional.linear(x.flatten(1), state["fc.weight"], state["fc.bias"])


def thresholds(
    driver: str, batches: npt.NDArray[np.float32], method: str, unsigned: bool = False
) -> tuple[float, float]:
    """Ours and NVIDIA's, in bins of the histogram that weft counted."""
    codes = (0, 0, 255) if unsigned else (1, -128, 127)
    words = [{"percentile": 2, "mse": 3, "entropy": 4}[method], *codes, "none", batches[0].size]
    values = np.abs(batches) if unsigned else batches
    line = subprocess.check_output([driver, *map(str, words)], input=values.tobytes()).split()
    top, width, counts = float(line[2]), float(line[3]), np.array([int(word) for word in line[4:]])
    settings = (99.99,) if method == "percentile" else (8, unsigned)
    theirs = getattr(nvidia, f"_compute_amax_{method}")(counts, np.arange(len(counts) + 1) * width, *settings)
    return top / width, float(theirs) / width


def main() -> None:
    worst = 0.0
    for name, values in activations(Path(sys.argv[2])):
        for method in ("percentile", "mse", "entropy"):
            ours, theirs = thresholds(sys.argv[1], values.reshape(10, -1).numpy(), method)
            print(f"{name:6} {method:11} weft {ours:7.1f}  NVIDIA {theirs:7.1f}", flush=True)
            worst = max(worst, abs(ours - theirs))
    sys.exit(f"a threshold is {worst:.1f} bins away" if worst > 1.001 else 0)


if __name__ == "__main__":
    main()
