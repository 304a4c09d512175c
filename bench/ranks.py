"""Holds ranks of one thread each against one process with as many threads: speed, peak memory, and bytes sent."""

import argparse
import json
import re
import statistics
import subprocess
import sys
from dataclasses import dataclass

from engines import BIN, json_of

# Each rank is started through this, which then prints its child's peak. It is a process of its own, and a small one,
# because a child starts with its parent's peak.
PEAK = (
    "import os, resource, subprocess, sys; status = subprocess.call(sys.argv[1:], close_fds=False);"
    "os.write(2, b'peak %d\\n' % resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(status)"
)


@dataclass
class Run:
    prompt: float
    decode: float
    peak_mib: float  # of the largest process


def run(launcher: list[str], threads: int, args: argparse.Namespace) -> Run:
    flags = "-p", args.prompt, "-n", args.decode, "-r", 1, "-t", threads, "--json"
    command = [*launcher, sys.executable, "-S", "-c", PEAK, BIN / "weft", "bench", args.model, *flags]
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(done.stderr)
    report = json.loads(done.stdout)
    peak = max(int(kib) for kib in re.findall(r"^peak (\d+)", done.stderr, re.MULTILINE))
    result = Run(report["prompt_tps"], report["decode_tps"], peak / 1024)
    print(f"  {report['ranks']} x {threads} threads: {result}", file=sys.stderr)
    return result


def print_traffic(model: str, ranks: int) -> None:
    info = json_of(BIN / "weft", "info", model, "--json")
    sums = 2 * info["layers"] + 1
    sent = 4 * (ranks - 1) / ranks * (2 * sums * info["dim"] + info["vocab"])
    links = "; ".join(f"{8 * sent / rate / 1e6:.2f} ms at {rate} Gbit/s" for rate in (1, 25))
    print(f"Calculated for a decoded token: {sums} sums and a gather, {sent / 1e3:.0f} kB from each rank: {links}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("-p", "--prompt", type=int, default=128)
    parser.add_argument("-n", "--decode", type=int, default=64)
    parser.add_argument("-r", "--rounds", type=int, default=5)
    args = parser.parse_args()
    if min(args.ranks, args.prompt, args.decode, args.rounds) < 1:
        parser.error("every number must be at least 1")

    mpirun = ["mpirun", "--allow-run-as-root", "-n", str(args.ranks)]
    rounds = [(run([], args.ranks, args), run(mpirun, 1, args)) for _ in range(args.rounds)]
    print(f"| | one process, {args.ranks} threads | {args.ranks} ranks, one thread each | ratio |\n|{' --- |' * 4}")
    rows = {
        "decode": f"decoding {args.decode}, tokens a second",
        "prompt": f"a prompt of {args.prompt}, tokens a second",
        "peak_mib": "peak memory of a process, MiB",
    }
    for field, title in rows.items():
        alone, split = (statistics.median(getattr(pair[side], field) for pair in rounds) for side in (0, 1))
        print(f"| {title} | {alone:.1f} | {split:.1f} | {split / alone:.2f} |")
    print_traffic(args.model, args.ranks)


if __name__ == "__main__":
    main()
