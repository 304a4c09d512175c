"""Measures what Python costs: a small operator call, and decoding beside `weft bench`.

Run it with the package installed, on a quiet machine. It exits with 1 if a target is missed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
import timeit
from pathlib import Path

import numpy as np
import weft

MOST_MICROSECONDS = 3.0
LEAST_SHARE = 0.95
CALLS: dict[str, tuple[str, dict[str, tuple[int, ...]]]] = {
    "linear": ("ops.linear(x, w, b)", {"x": (1, 2), "w": (3, 2), "b": (3,)}),
    "matmul": ("ops.matmul(x, w)", {"x": (1, 2), "w": (2, 3)}),
    "rms_norm": ("ops.rms_norm(x, w, 1e-6)", {"x": (1, 2), "w": (1, 2)}),
    "softmax": ("ops.activation(input=x, activate_type='softmax')", {"x": (1, 2)}),
    "add": ("ops.add(x, y)", {"x": (1, 64), "y": (1, 64)}),
    "mul": ("ops.mul(x, 2.0)", {"x": (1, 64)}),
    "attention": ("ops.attention(q, k, v, None, group=1, scale=0.1)", dict.fromkeys("qkv", (1, 2, 3))),
}


def time_calls() -> bool:
    """Medians of 31 runs of 2,000 calls, in CPU time. The calls take turns, so that a slow moment meets them all."""
    timers = {}
    for name, (statement, shapes) in CALLS.items():
        for kind in (weft.Tensor, np.array):
            operands = {operand: kind(np.ones(shape, np.float32)) for operand, shape in shapes.items()}
            timers[name, kind] = timeit.Timer(statement, timer=time.thread_time, globals={"ops": weft.ops, **operands})
    runs = [{case: timer.timeit(2000) for case, timer in timers.items()} for _ in range(31)]
    cost = {case: statistics.median(run[case] for run in runs) / 2000 * 1e6 for case in timers}
    print(f"{'microseconds':<12} {'Tensor':>7} {'NumPy':>7}")
    for name in CALLS:
        print(f"{name:<12} {cost[name, weft.Tensor]:7.2f} {cost[name, np.array]:7.2f}")
    return all(cost[name, weft.Tensor] < MOST_MICROSECONDS for name in CALLS)


def python_speed(model: weft.Model, tokens: int) -> float:
    """Tokens a second, as a loop over the stream sees them: with sampling and text, and without speculation."""
    for seed in range(20):
        stream = model.generate("Once upon a time", max_tokens=tokens + 1, seed=seed, speculate=False)
        next(stream, "")
        before, start = stream.result.generated_tokens, time.perf_counter()
        result = stream.finish()
        if result.reason == "max_tokens":
            return (result.generated_tokens - before) / (time.perf_counter() - start)
    sys.exit(f"the model never wrote {tokens} tokens; ask for fewer")


def time_decoding(given: argparse.Namespace) -> bool:
    model = weft.Model(given.model, weights=given.weights, threads=given.threads)
    command = [given.program, "bench", model.info.path, "-p", "0", "-n", str(given.tokens), "-r", "1", "--json"]
    command += ["--threads", str(given.threads), *(["--weights", given.weights] if given.weights else [])]
    python_speed(model, 8)
    shares: list[float] = []
    for _ in range(given.rounds):
        program = json.loads(subprocess.check_output(command))["decode_tps"]
        python = python_speed(model, given.tokens)
        shares.append(python / program)
        print(f"weft bench {program:.1f} tokens/s, Python {python:.1f}")
    share = statistics.median(shares)
    print(f"Python decodes at {share:.1%} of weft bench ({min(shares):.1%} to {max(shares):.1%})")
    return share >= LEAST_SHARE


def main() -> int:
    programs = Path(os.environ.get("WEFT_BIN", Path(__file__).parents[1] / "build" / "bin"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=weft.DEFAULT_MODEL)
    parser.add_argument("--program", default=programs / "weft", help="the weft program")
    parser.add_argument("--weights", help="a dtype to convert the model to")
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=7, help="0 times only the operators")
    given = parser.parse_args()
    print(f"instruction set {weft.instruction_set}")
    met = [time_calls(), given.rounds == 0 or time_decoding(given)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
