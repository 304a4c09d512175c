"""Runs one engine once on one case, and gives its tokens a second."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BIN = Path(os.environ.get("WEFT_BIN", Path(__file__).parent.parent / "build" / "bin"))

Samples = dict[str, list[float]]  # tokens a second, by kind of work
WORKS = ("prompt", "decode")


@dataclass(frozen=True)
class Case:
    model: str
    threads: int
    prompt: int  # 0 skips it
    decode: int
    depth: int = 0
    batch: int = 1
    repetitions: int = 1

    @property
    def name(self) -> str:
        depth = f", depth {self.depth}" if self.depth else ""
        batch = f", {self.batch} sequences" if self.batch > 1 else ""
        return Path(self.model).name + depth + batch

    @property
    def magic(self) -> bytes:
        if not Path(self.model).is_file():
            return b""
        with Path(self.model).open("rb") as file:
            return file.read(4)

    @property
    def flags(self) -> tuple[object, ...]:
        return "-p", self.prompt, "-n", self.decode, "-r", self.repetitions, "-t", self.threads

    @property
    def is_large(self) -> bool:
        """Whether a prompt takes so long that a warm-up would change nothing but the wait."""
        return Path(self.model).stat().st_size > 500e6


def output_of(*command: object) -> str:
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, capture_output=True, text=True, check=False)
    except OSError as problem:
        sys.exit(f"{words[0]}: {problem.strerror}")
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def seconds_of(*command: object) -> float:
    start = time.perf_counter()
    output_of(*command)
    return time.perf_counter() - start


def json_of(*command: object) -> Any:  # noqa: ANN401 (JSON has no narrower type)
    return json.loads(output_of(*command))


def weft(case: Case) -> tuple[Samples, dict[str, Any]]:
    """Also gives the whole report."""
    report = json_of(BIN / "weft", "bench", case.model, *case.flags, "-d", case.depth, "--batch", case.batch, "--json")
    return {work: report[f"{work}_samples"] for work in WORKS if report[f"{work}_tps"]}, report


def llama_bench(program: str, case: Case, *flags: object) -> Samples:
    rows = json_of(program, "-m", case.model, *case.flags, *flags, "-o", "json")
    return {WORKS[row["n_gen"] > 0]: row["samples_ts"] for row in rows}


def llama_cpp(program: str, case: Case, flash: bool) -> Samples:
    switch = "on" if flash else "off"
    if case.batch == 1:
        no_warm_up = ["--no-warmup"] if case.is_large else []
        return llama_bench(program, case, "-d", case.depth, "-fa", switch, *no_warm_up)
    sizes = "-npp", 1, "-ntg", case.decode, "-npl", case.batch, "-c", case.batch * 2 * case.decode
    batched = Path(program).with_name("llama-batched-bench")
    text = output_of(batched, "-m", case.model, *sizes, "-t", case.threads, "-fa", switch, "--output-format", "jsonl")
    return {"decode": [json.loads(line)["speed_tg"] for line in text.splitlines() if line.startswith("{")]}


def ik_llama_cpp(program: str, case: Case) -> Samples:
    return llama_bench(program, case, "-fa", 1, "-rtr", 1, "-w", int(not case.is_large))


def rwkv_cpp(library: str, case: Case, chunk: int) -> Samples:
    script = Path(__file__).with_name("time_rwkv_library.py")
    speeds = json_of(sys.executable, script, library, case.model, case.threads, case.prompt, case.decode, chunk)
    return {work: [speed] for work, speed in speeds.items()}
