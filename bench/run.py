"""Times weft and its peers in turn on the same files, and prints ratios and shares of this machine's limits.

With no model, it runs the kernel benchmarks and then the default model.
"""

import argparse
import statistics
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import engines
from engines import BIN, DEFAULT_MODEL, WORKS, Case, Samples
from matplotlib import rcParams
from matplotlib.figure import Figure

RIVAL = "ik_llama.cpp"  # has a column of its own, if it ran; the other peers share one


@dataclass
class Results:
    """One case's samples, by engine and kind of work."""

    info: dict[str, Any]
    report: dict[str, Any] = field(default_factory=dict)
    samples: defaultdict[tuple[str, str], list[float]] = field(default_factory=lambda: defaultdict(list))

    def add(self, engine: str, samples: Samples) -> None:
        for work, speeds in samples.items():
            self.samples[engine, work] += speeds
        print(f"  {engine}: {samples}", file=sys.stderr)

    def medians(self, work: str) -> dict[str, float]:
        """The medians of "weft", "peer" and RIVAL, each with its best flags, which follow a space in its name."""
        best: dict[str, float] = {}
        for (engine, kind), speeds in self.samples.items():
            if kind == work:
                name = engine if engine in ("weft", RIVAL) else "peer"
                best[name] = max(best.get(name, 0), statistics.median(speeds))
        return best

    def share(self, work: str, case: Case, limits: dict[str, float]) -> str:
        speed = self.medians(work)["weft"]
        if work == "decode" and case.batch == 1:
            cached = 2 * self.info["layers"] * self.info.get("kv_heads", 0) * self.info.get("head_size", 0) * case.depth
            read = self.report["weight_bytes_per_token"] + 2 * cached  # in f16
            return f"{speed * read / limits['bytes']:.0%} of bandwidth"
        if case.depth or case.batch > 1:
            return ""  # several limits are at work
        layers = self.info["layers"]  # a prompt skips most of the last
        kind = "int8" if is_quantised(self.info) else "f32"
        return f"{speed * self.report['multiply_adds_per_token'] * (layers - 1) / layers / limits[kind]:.0%} of {kind}"


def is_quantised(info: dict[str, Any]) -> bool:
    return any("q" in dtype for dtype in info["tensors_by_dtype"])


def run_case(case: Case, args: argparse.Namespace, results: Results) -> None:
    print(case.name, file=sys.stderr)
    samples, results.report = engines.weft(case)
    results.add("weft", samples)
    suits_rival = results.info["architecture"] == "llama" and case.depth == 0 and case.batch == 1
    if args.llama_bench and case.magic == b"GGUF":
        for flash in (True, False) if case.depth or args.both_attentions else (True,):
            results.add(f"llama.cpp, flash {flash}", engines.llama_cpp(args.llama_bench, case, flash))
    if args.ik_llama_bench and case.magic == b"GGUF" and suits_rival and is_quantised(results.info):
        results.add(RIVAL, engines.ik_llama_cpp(args.ik_llama_bench, case))
    if args.rwkv_cpp and case.magic == b"fmgg":
        for chunk in (16, 64):  # its header advises 16
            results.add(f"rwkv.cpp, chunks of {chunk}", engines.rwkv_cpp(args.rwkv_cpp, case, chunk))


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|")


def print_table(results: dict[Case, Results], limits: dict[str, float]) -> None:
    rivals = [RIVAL] if any(RIVAL in result.medians("decode") for result in results.values()) else []
    headings = "model", "work", "weft", "peer", "ratio", *rivals, "share of the limit"
    print_row(*headings)
    print_row(*["---"] * len(headings))
    for case, result in results.items():
        for work in WORKS:
            if speeds := result.medians(work):
                ours, peer, *others = (
                    f"{speeds[name]:.1f}" if name in speeds else "" for name in ("weft", "peer", *rivals)
                )
                ratio = f"{speeds['weft'] / speeds['peer']:.2f}" if peer else ""
                print_row(case.name, work, ours, peer, ratio, *others, result.share(work, case, limits))


def draw_chart(results: dict[Case, Results], path: str) -> None:
    rcParams["svg.fonttype"] = "none"  # text stays text, and the file stays small
    cases = [case for case, result in results.items() if "peer" in result.medians("decode")]
    figure = Figure(figsize=(7.5, 1 + 0.36 * len(cases)), layout="constrained")
    axes = figure.subplots()
    for work, shift in zip(WORKS, (-0.2, 0.2), strict=True):
        rows = {row + shift: speeds for row, case in enumerate(cases) if (speeds := results[case].medians(work))}
        bars = axes.barh(list(rows), [speeds["weft"] / speeds["peer"] for speeds in rows.values()], 0.4, label=work)
        axes.bar_label(bars, fmt="%.1f", padding=2, fontsize=8)
    axes.set_yticks(range(len(cases)), [case.name for case in cases], parse_math=False)
    axes.set_ylim(len(cases) - 0.4, -0.6)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("times the speed of llama.cpp (.gguf) or rwkv.cpp (.bin)")
    axes.legend()
    figure.savefig(path)


def cpu_name() -> str:
    fields = dict(line.partition(":")[::2] for line in Path("/proc/cpuinfo").read_text().splitlines())
    known = {key.strip(): value.strip() for key, value in fields.items()}
    return f"{known.get('model name', 'unknown CPU')} (family {known.get('cpu family')}, model {known.get('model')})"


def whole(text: str) -> int:
    return 0 if text == "0" else positive(text)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL")
    parser.add_argument("--numpy", nargs="?", const="", metavar="PATTERN", help="time array operations against NumPy's")
    parser.add_argument("--deep", nargs="+", default=[], metavar="MODEL", help="time these at --depth")
    parser.add_argument("--batched", nargs="+", default=[], metavar="MODEL", help="decode --batch sequences of these")
    parser.add_argument("--llama-bench", metavar="PROGRAM", help="llama.cpp's, compiled for this CPU; runs GGUF files")
    parser.add_argument("--both-attentions", action="store_true", help="try it without flash attention at depth 0 too")
    parser.add_argument("--ik-llama-bench", metavar="PROGRAM", help="ik_llama.cpp's; runs quantised LLaMA files")
    parser.add_argument("--rwkv-cpp", metavar="LIBRARY", help="rwkv.cpp's librwkv.so; runs its .bin files")
    parser.add_argument("-p", "--prompt", type=whole, default=512, help="0 skips it")
    parser.add_argument("-n", "--decode", type=positive, default=128)
    parser.add_argument("-d", "--depth", type=positive, default=4096)
    parser.add_argument("-b", "--batch", type=positive, default=16)
    parser.add_argument("-t", "--threads", type=positive, default=2)
    parser.add_argument("-r", "--rounds", type=positive, default=5)
    parser.add_argument("--chart", metavar="FILE", help="also draw the ratios, as .svg or .png")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    if args.numpy is not None:  # in a process of its own, which limits NumPy's threads before loading it
        script = Path(__file__).with_name("numpy_operations.py")
        sys.exit(subprocess.run([sys.executable, script, "--rounds", str(args.rounds), "--", args.numpy]).returncode)
    if not args.models + args.deep + args.batched:
        subprocess.run([BIN / "bench-kernels", str(args.threads)], check=True)
        args.models = [DEFAULT_MODEL]

    sizes = args.threads, args.prompt, args.decode
    cases = [Case(model, *sizes) for model in args.models]
    cases += [Case(model, *sizes, depth=args.depth, repetitions=args.rounds) for model in args.deep]
    cases += [Case(model, args.threads, 0, args.decode, batch=args.batch) for model in args.batched]
    results = {case: Results(engines.json_of(BIN / "weft", "info", case.model, "--json")) for case in cases}
    measured = []
    for number in range(args.rounds):
        print(f"round {number + 1} of {args.rounds}", file=sys.stderr)
        measured.append(engines.json_of(BIN / "bench-limits", args.threads))
        for case, result in results.items():
            # Reaching a depth takes minutes, so such a case takes all its samples in the middle round.
            if case.depth == 0 or number == args.rounds // 2:
                run_case(case, args, result)

    limits = {key: statistics.median(one[key] for one in measured) for key in ("bytes", "f32", "int8")}
    print(f"\n{cpu_name()}, {measured[0]['instruction_set']}, {args.threads} threads, medians of {args.rounds}.")
    print(f"Tokens a second, for a prompt of {args.prompt} and for decoding {args.decode}.")
    print(f"Limits: {limits['bytes'] / 1e9:.1f} GB/s read; ", end="")
    print(f"{limits['f32'] / 1e9:.0f} G f32 and {limits['int8'] / 1e9:.0f} G int8 multiply-adds a second.\n")
    print_table(results, limits)
    if args.chart:
        draw_chart(results, args.chart)


if __name__ == "__main__":
    main()
