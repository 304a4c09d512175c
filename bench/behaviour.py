"""Times what a table of speeds leaves out: the start, too many threads, an idle program, and speculation."""

import argparse
import os
import re
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from engines import BIN, DEFAULT_MODEL, json_of, seconds_of

WEFT = BIN / "weft"
DRAFTED_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
PASSAGE = (
    "The lighthouse stood on a spit of grey rock at the northern end of the harbour. Each evening its keeper climbed "
    "one hundred and twelve steps, trimmed the wick, and wound the clockwork that turned the lens. Fishing boats "
    "steered by it through fog and sleet, and in forty years not one of them was lost on the reef. When the lamp was "
    "finally wired to the mains, the keeper moved inland, bought an orchard, and grew pears until he was ninety."
)
TASKS = {
    "copying": ("--raw", f"{PASSAGE}\n\n{PASSAGE}\n\n{PASSAGE[:30]}", "-n", "90", "--temp", "0"),
    "free prose": ("Write a story about a fox who learns to sail.", "-n", "200", "--seed", "1"),
    "greedy prose": ("Write a story about a fox who learns to sail.", "-n", "200", "--temp", "0"),
}


def medians(rounds: int, *pieces: Callable[[], float]) -> list[float]:
    samples = [[piece() for piece in pieces] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def time_start(model: str, llama_bench: str, threads: int, rounds: int) -> None:
    """Whole processes that load the model and decode one token; weft's also runs its one warm-up token."""
    flags = "-p", 0, "-n", 1, "-r", 1, "-t", threads
    ours, theirs = medians(
        rounds,
        lambda: seconds_of(WEFT, "bench", model, *flags),
        lambda: seconds_of(llama_bench, "-m", model, *flags, "--no-warmup"),
    )
    print(f"start to first token: {ours:.2f} s, and llama.cpp {theirs:.2f} s")


def time_crowding(model: str, cores: int, rounds: int) -> None:
    for work, sizes in (("prompt", ("-p", 256, "-n", 0)), ("decode", ("-p", 0, "-n", 64))):

        def speed(threads: int, work: str = work, sizes: tuple[object, ...] = sizes) -> float:
            return float(json_of(WEFT, "bench", model, *sizes, "-r", 1, "-t", threads, "--json")[f"{work}_tps"])

        fitting, crowded = medians(rounds, lambda: speed(cores), lambda: speed(2 * cores))
        print(f"{work} with {2 * cores} threads on {cores} cores: {crowded / fitting:.2f} times the speed")


def time_idling() -> None:
    with subprocess.Popen([WEFT, "chat", "-n", "4"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as chat:
        assert chat.stdin and chat.stdout
        print("Hello", file=chat.stdin, flush=True)
        chat.stdout.readline()
        ticks = []
        for _ in range(2):
            time.sleep(2)
            ticks.append(sum(map(int, Path(f"/proc/{chat.pid}/stat").read_text().split()[13:15])))
    print(f"a waiting chat: {(ticks[1] - ticks[0]) / os.sysconf('SC_CLK_TCK'):.2f} s of CPU in 2 s")


def time_speculation(model: str, weights: str, threads: int, rounds: int, *how: str) -> None:
    for name, task in TASKS.items():
        texts: set[str] = set()

        def speed(*flags: str, task: tuple[str, ...] = task, texts: set[str] = texts) -> float:
            command = [str(WEFT), "run", model, *task, "--weights", weights, "-t", str(threads), *flags]
            done = subprocess.run(command, capture_output=True, text=True, check=True)
            texts.add(done.stdout)
            return float(re.findall(r"at ([\d.]+) a second", done.stderr)[-1])

        guessing, plain = medians(rounds, lambda: speed(*how), lambda: speed("--no-speculation"))
        same = "the same text" if len(texts) == 1 else "DIFFERENT TEXT"
        print(
            f"{' '.join(how) or 'speculation'}, {weights}, {name}: {guessing / plain:.2f} times the speed, with {same}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", metavar="MODEL", help="a GGUF file, for the start and the threads")
    parser.add_argument("--llama-bench", metavar="PROGRAM", help="llama.cpp's, compiled for this CPU")
    parser.add_argument("-r", "--rounds", type=int, default=3)
    args = parser.parse_args()
    cores = len(os.sched_getaffinity(0))
    if args.llama_bench:
        time_start(args.model, args.llama_bench, cores, args.rounds)
    time_crowding(args.model, cores, args.rounds)
    time_idling()
    for weights in ("q4_0", "bf16"):
        time_speculation(DEFAULT_MODEL, weights, cores, args.rounds)
    time_speculation(DRAFTED_MODEL, "bf16", cores, args.rounds, "--draft", "self")


if __name__ == "__main__":
    main()
