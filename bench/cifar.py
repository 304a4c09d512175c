"""Times CifarNet in weft's int8 and f32 and in ONNX Runtime's int8, in turns, and prints a Markdown table.

python bench/cifar.py WEFT_CIFAR DATA [--threads N] [--rounds N]

DATA holds cifar_net.pth, calibration_250.bin and test_1000.bin. It needs numpy, torch, onnx and onnxruntime.
ONNX Runtime gets the same scheme, with unsigned and with signed activations, and the faster one counts.
"""

import argparse
import importlib
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

# Imported by name, so that checking this file's types does not need them installed.
onnx, ort, quantization, torch = (
    importlib.import_module(name) for name in ("onnx", "onnxruntime", "onnxruntime.quantization", "torch")
)

Images = npt.NDArray[np.float32]


def read_images(path: Path) -> tuple[Images, npt.NDArray[np.uint8]]:
    records = np.fromfile(path, np.uint8).reshape(-1, 3073)
    images = (records[:, 1:].reshape(-1, 3, 32, 32) / 255 - 0.5) / 0.5
    return images.astype(np.float32), records[:, 0]


def write_float_model(checkpoint: Path, path: Path) -> None:
    node, info = onnx.helper.make_node, onnx.helper.make_tensor_value_info
    nodes, last = [], "input"
    for name, window in (("conv1", 2), ("conv2", 2), ("conv3", 1)):
        nodes.append(node("Conv", [last, f"{name}.weight", f"{name}.bias"], [name], pads=[2] * 4))
        last = f"{name}.pooled"
        nodes.append(node("MaxPool", [name], [last], kernel_shape=[window] * 2, strides=[2, 2]))
    nodes.append(node("Flatten", [last], ["features"]))
    nodes.append(node("Gemm", ["features", "fc.weight", "fc.bias"], ["logits"], transB=1))
    nodes.append(node("Softmax", ["logits"], ["probabilities"]))
    weights = [onnx.numpy_helper.from_array(value.numpy(), name) for name, value in torch.load(checkpoint).items()]
    inputs = [info("input", onnx.TensorProto.FLOAT, ["images", 3, 32, 32])]
    outputs = [info("probabilities", onnx.TensorProto.FLOAT, ["images", 10])]
    graph = onnx.helper.make_graph(nodes, "cifar", inputs, outputs, weights)
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=9), path)


class CalibrationData:
    def __init__(self, images: Images) -> None:
        self.batches: Iterator[dict[str, Images]] = iter([{"input": images}])

    def get_next(self) -> dict[str, Images] | None:
        return next(self.batches, None)


def open_sessions(data: Path, threads: int) -> dict[str, Any]:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or its threads would spin while weft runs
    with tempfile.TemporaryDirectory() as folder:
        models = {name: Path(folder) / f"{name}.onnx" for name in ("f32", "QUInt8", "QInt8")}
        write_float_model(data / "cifar_net.pth", models["f32"])
        for activations in ("QUInt8", "QInt8"):
            quantization.quantize_static(
                models["f32"],
                models[activations],
                CalibrationData(read_images(data / "calibration_250.bin")[0]),
                per_channel=True,
                activation_type=quantization.QuantType[activations],
                op_types_to_quantize=["Conv", "MaxPool", "Flatten", "Gemm"],
            )
        return {name: ort.InferenceSession(path, options, ["CPUExecutionProvider"]) for name, path in models.items()}


def time_session(session: Any, images: Images) -> float:  # noqa: ANN401 - ONNX Runtime has no types
    binding = session.io_binding()  # so that Python converts nothing in the timed calls
    binding.bind_cpu_input("input", images)
    binding.bind_output("probabilities")
    times, end = [], time.perf_counter() + 0.2
    while (start := time.perf_counter()) < end:
        session.run_with_iobinding(binding)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    sessions = open_sessions(args.data, args.threads)
    images, labels = read_images(args.data / "test_1000.bin")
    for name, session in sessions.items():
        accuracy = np.mean(session.run(None, {"input": images})[0].argmax(1) == labels)
        print(f"ONNX Runtime {ort.__version__}, {name}: accuracy {accuracy:.1%}")

    calibration = args.data / "calibration_250.bin"
    command = [args.program, args.data / "cifar_net.pth", calibration, "--calibrate", calibration, "--time", "--json"]
    print("\n| batch | layout | weft int8, ms | weft f32 | ORT int8 | ORT f32 | f32 / int8 | ORT int8 / int8 |")
    print("| --- " * 8 + "|")
    for batch in (1, 64):
        for layout, flags in (("first", []), ("last", ["--channels-last"])):
            rounds = []
            for _ in range(args.rounds):
                output = subprocess.check_output([*command, *flags, f"--batch={batch}", f"--threads={args.threads}"])
                ours = json.loads(output)["seconds"]
                theirs = {name: time_session(session, images[:batch]) for name, session in sessions.items()}
                rounds.append([ours["int8"], ours["f32"], min(theirs["QUInt8"], theirs["QInt8"]), theirs["f32"]])
            ms = 1e3 * np.median(rounds, axis=0)
            cells = [*(f"{value:.3f}" for value in ms), f"{ms[1] / ms[0]:.2f}", f"{ms[2] / ms[0]:.2f}"]
            print(f"| {batch} | channels {layout} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
