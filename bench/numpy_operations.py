"""Times operations on a million elements in turn with NumPy, on one core, and prints weft's time over NumPy's.

Each result is first checked against NumPy's. weft assigns to an existing tensor, so NumPy gets `out=` if it takes one.
"""

import argparse
import importlib.util
import math
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"  # read when the libraries load

import numpy as np
from engines import BIN
from numpy_peers import INPUTS, OPERATIONS, RANDOM, Array

DTYPES = {"f32": "float32", "i32": "int32", "bool": "bool"}


class Weft:
    """The program bench-numpy_operations, whose source describes what it is asked and what it answers."""

    def __init__(self, program: subprocess.Popen[bytes]) -> None:
        assert program.stdin and program.stdout
        self.requests, self.answers = program.stdin, program.stdout
        for array in INPUTS:
            self.requests.write(array.tobytes())

    def ask(self, request: str) -> str:
        self.requests.write(f"{request}\n".encode())
        self.requests.flush()
        return self.answers.readline().decode() or sys.exit(f"bench-numpy_operations stopped at '{request}'")

    def start(self, name: str) -> Array:
        dtype_name, *sizes = self.ask(name).split()
        dtype, shape = np.dtype(DTYPES[dtype_name]), [int(size) for size in sizes]
        return np.frombuffer(self.answers.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)

    def seconds(self) -> float:
        return float(self.ask("time"))

    def finish(self) -> None:
        self.requests.write(b"\n")


def mean_seconds(work: Callable[[Array], Any], out: Array) -> float:
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < 0.02:
        work(out)
        calls += 1
    return elapsed / calls


def agrees(ours: Array, theirs: Array) -> bool:
    if ours.shape != theirs.shape:
        return False
    if ours.dtype != np.float32:
        return np.array_equal(ours, theirs)
    return np.allclose(ours, theirs, rtol=1e-3, atol=1e-4 * np.median(np.abs(theirs)))  # sums differ in their order


def compare(weft: Weft, name: str, rounds: int) -> tuple[float, float, float]:
    """The medians of weft's seconds, NumPy's, and their ratio in each round."""
    work = OPERATIONS[name]
    ours = weft.start(name)
    out = np.empty_like(ours)
    theirs = work(out)
    if name not in RANDOM and not agrees(ours, out if theirs is None else np.asarray(theirs)):
        sys.exit(f"{name}: the results differ")
    pairs = [(weft.seconds(), mean_seconds(work, out)) for _ in range(rounds)]
    weft.finish()
    median = statistics.median
    return median(a for a, _ in pairs), median(b for _, b in pairs), median(a / b for a, b in pairs)


def report(pattern: str, rounds: int) -> None:
    names = [name for name in OPERATIONS if re.search(pattern, name)]
    if not importlib.util.find_spec("torch"):
        print("PyTorch is not installed, so the operations that need it are left out.", file=sys.stderr)
        names = [name for name in names if "PyTorch" not in name]
    if not names:
        sys.exit(f"no operation's name matches '{pattern}'")
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # weft's process inherits the core
    print(f"Microseconds on one thread, against NumPy {np.__version__}. Medians of {rounds}.\n")
    print("| operation | weft | NumPy | ratio |\n| --- | --- | --- | --- |")
    slower = []
    with subprocess.Popen([BIN / "bench-numpy_operations"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        weft = Weft(program)
        for name in names:
            ours, theirs, ratio = compare(weft, name, rounds)
            print(f"| {name} | {ours * 1e6:.0f} | {theirs * 1e6:.0f} | {ratio:.2f} |", flush=True)
            if round(ratio, 2) > 1:
                slower.append(name)
    print(f"\nSlower in {len(slower)} of {len(names)}" + (": " + "; ".join(slower) if slower else ""))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only operations whose names match this regex")
    parser.add_argument("-r", "--rounds", type=int, choices=range(1, 100), default=5, metavar="N")
    args = parser.parse_args()
    report(args.pattern, args.rounds)


if __name__ == "__main__":
    main()
