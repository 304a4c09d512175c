"""Times weft and its peers in turn on the same files, and prints ratios and shares of this machine's limits.

With no model, it runs the kernel benchmarks and then the default model.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matplotlib import rcParams
from matplotlib.figure import Figure

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BIN = Path(os.environ.get("WEFT_BIN", Path(__file__).parent.parent / "build" / "bin"))
WORKS = ("prompt", "decode")

Speeds = dict[str, float]  # tokens a second, by kind of work


@dataclass
class Results:
    """One model's samples, by engine and kind of work."""

    report: dict[str, Any] = field(default_factory=dict)
    samples: defaultdict[tuple[str, str], list[float]] = field(default_factory=lambda: defaultdict(list))

    def add(self, engine: str, speeds: Speeds) -> None:
        for work, speed in speeds.items():
            self.samples[engine, work].append(speed)

    def medians(self, work: str) -> Speeds:
        """Each engine's median with its best flags, which follow a space in its name."""
        best: Speeds = {}
        for (engine, kind), speeds in self.samples.items():
            if kind == work:
                name = engine.split()[0]
                best[name] = max(best.get(name, 0), statistics.median(speeds))
        return best


def json_of(*command: object) -> Any:  # noqa: ANN401 (JSON has no narrower type)
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, capture_output=True, text=True, check=False)
    except OSError as problem:
        sys.exit(f"{words[0]}: {problem.strerror}")
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout)


def magic(model: str) -> bytes:
    if not Path(model).is_file():
        return b""
    with Path(model).open("rb") as file:
        return file.read(4)


def run_round(model: str, args: argparse.Namespace, results: Results) -> None:
    sizes = ("-p", args.prompt, "-n", args.decode, "-d", args.depth)
    results.report = json_of(BIN / "weft", "bench", model, *sizes, "-r", 1, "--threads", args.threads, "--json")
    results.add("weft", {work: results.report[f"{work}_tps"] for work in WORKS})
    if args.llama_bench and magic(model) == b"GGUF":
        for flash in ("1", "0") if args.depth else ("1",):  # without a depth, flash attention is the faster
            rows = json_of(
                args.llama_bench, "-m", model, *sizes, "-r", 1, "-t", args.threads, "-fa", flash, "-o", "json"
            )
            results.add(f"llama.cpp -fa {flash}", {WORKS[row["n_gen"] > 0]: row["avg_ts"] for row in rows})
    if args.rwkv_cpp and magic(model) == b"fmgg":
        script = Path(__file__).with_name("time_rwkv_library.py")
        for chunk in (16, 64):  # its header advises 16
            speeds = json_of(
                sys.executable, script, args.rwkv_cpp, model, args.threads, args.prompt, args.decode, chunk
            )
            results.add(f"rwkv.cpp {chunk}", speeds)


def print_table(results: dict[str, Results], limits: Speeds) -> None:
    print("| model | work | weft, tokens/s | peer | ratio | weft's rate |\n| --- | --- | --- | --- | --- | --- |")
    for model, result in results.items():
        for work in WORKS:
            peers = result.medians(work)
            ours = peers.pop("weft")
            if work == "decode":
                rate = ours * result.report["weight_bytes_per_token"]
                share = f"{rate / 1e9:.1f} GB/s, {rate / limits['bytes']:.0%} of bandwidth"
            else:
                rate = ours * result.report["multiply_adds_per_token"]
                share = f"{rate / 1e9:.0f} G/s, " + ", ".join(f"{rate / limits[k]:.0%} of {k}" for k in ("f32", "int8"))
            theirs = ", ".join(f"{name} {speed:.1f}" for name, speed in peers.items())
            ratio = f"{ours / max(peers.values()):.2f}" if peers else ""
            print(f"| {Path(model).name} | {work} | {ours:.1f} | {theirs} | {ratio} | {share} |")


def draw_chart(results: dict[str, Results], path: str) -> None:
    rcParams["svg.fonttype"] = "none"  # text stays text, and the file stays small
    names = [model for model, result in results.items() if len(result.medians("decode")) > 1]
    figure = Figure(figsize=(7, 1 + 0.42 * len(names)), layout="constrained")
    axes = figure.subplots()
    for work, shift in zip(WORKS, (-0.2, 0.2), strict=True):
        speeds = [results[model].medians(work) for model in names]
        ratios = [one.pop("weft") / max(one.values()) for one in speeds]
        bars = axes.barh([row + shift for row in range(len(names))], ratios, 0.4, label=work)
        axes.bar_label(bars, fmt="%.1f", padding=2, fontsize=8)
    axes.set_yticks(range(len(names)), [Path(model).name for model in names], parse_math=False)
    axes.invert_yaxis()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("times the speed of llama.cpp (.gguf) or rwkv.cpp (.bin)")
    axes.legend()
    figure.savefig(path)


def cpu_name() -> str:
    fields = dict(line.partition(":")[::2] for line in Path("/proc/cpuinfo").read_text().splitlines())
    known = {key.strip(): value.strip() for key, value in fields.items()}
    return f"{known.get('model name', 'unknown CPU')} (family {known.get('cpu family')}, model {known.get('model')})"


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL")
    parser.add_argument("--llama-bench", metavar="PROGRAM", help="llama.cpp's, compiled for this CPU; runs GGUF files")
    parser.add_argument("--rwkv-cpp", metavar="LIBRARY", help="rwkv.cpp's librwkv.so; runs its .bin files")
    parser.add_argument("-p", "--prompt", type=positive, default=512)
    parser.add_argument("-n", "--decode", type=positive, default=128)
    parser.add_argument("-d", "--depth", type=int, default=0)
    parser.add_argument("-t", "--threads", type=positive, default=2)
    parser.add_argument("-r", "--rounds", type=positive, default=5)
    parser.add_argument("--chart", metavar="FILE", help="also draw the ratios, as .svg or .png")
    args = parser.parse_args()
    if not args.models:
        subprocess.run([BIN / "bench-kernels", str(args.threads)], check=True)

    results = {model: Results() for model in args.models or [DEFAULT_MODEL]}
    measured = []
    for number in range(1, args.rounds + 1):
        print(f"round {number} of {args.rounds}", file=sys.stderr)
        measured.append(json_of(BIN / "bench-limits", args.threads))
        for model, result in results.items():
            run_round(model, args, result)

    limits = {key: statistics.median(one[key] for one in measured) for key in ("bytes", "f32", "int8")}
    print(f"\n{cpu_name()}, {measured[0]['instruction_set']}, {args.threads} threads, medians of {args.rounds}.")
    print(f"Prompt {args.prompt}, decode {args.decode}, depth {args.depth}.")
    print(f"Limits: {limits['bytes'] / 1e9:.1f} GB/s read; ", end="")
    print(f"{limits['f32'] / 1e9:.0f} G f32 and {limits['int8'] / 1e9:.0f} G int8 multiply-adds a second.\n")
    print_table(results, limits)
    if args.chart:
        draw_chart(results, args.chart)


if __name__ == "__main__":
    main()
