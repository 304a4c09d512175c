"""Holds `weft convert --calibrate` to `llama-quantize --imatrix`, as llama-perplexity measures both.

Both calibrate on the same pieces of one text, and the KL divergence from the f16 model is taken on another. For a
dtype with blocks of 256, only the matrices that are wide enough are quantised, and the rest stay f16; the error of
the weights without calibration is then compared too. Files in --work are used again, except weft's calibrated ones.
"""

import argparse
import re
import resource
import subprocess
import time
from pathlib import Path

import gguf
import numpy as np

WINDOW = 512
BYTES_PER_TOKEN = 4.4  # of English prose


class Comparison:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        args.work.mkdir(parents=True, exist_ok=True)
        self.f16, self.text = args.work / "f16.gguf", args.work / f"calibration-{args.tokens}.txt"
        self.imatrix = args.work / f"imatrix-{args.tokens}.gguf"
        self.logits = args.work / f"logits-{args.windows}.bin"

    def llama(self, program: str, *flags: object) -> str:
        return run(self.args.llama_cpp / f"llama-{program}", *flags)

    def convert(self, source: object, output: Path, *flags: object) -> None:
        run(self.args.weft, "convert", source, output, "-t", self.args.threads, *flags)

    def perplexity(self, model: Path, logits: Path, *flags: object) -> str:
        common = ("-c", WINDOW, "-b", WINDOW, "-t", self.args.threads, "--chunks", self.args.windows, "--no-warmup")
        return self.llama("perplexity", "-m", model, "--kl-divergence-base", logits, *common, *flags)

    def prepare(self) -> None:
        partial = self.args.work / "partial.gguf"
        if not self.f16.exists():
            self.convert(self.args.model, self.f16, "--weights", "f16")
        whole = self.args.calibration_text.read_text(encoding="utf-8")
        starts = np.linspace(0, len(whole), self.args.tokens // WINDOW, endpoint=False, dtype=int)
        pieces = (whole[start : start + int(WINDOW * BYTES_PER_TOKEN)] for start in starts)
        self.text.write_text("\n".join(pieces), encoding="utf-8")
        if not self.imatrix.exists():
            flags = ("-c", WINDOW, "-b", WINDOW, "-t", self.args.threads, "--no-ppl")
            self.llama("imatrix", "-m", self.f16, "-f", self.text, "-o", partial, *flags)
            partial.rename(self.imatrix)
        if not self.logits.exists():
            self.perplexity(self.f16, partial, "-f", self.args.test_text)
            partial.rename(self.logits)

    def kl(self, model: Path) -> tuple[float, float]:
        """The mean and its standard error."""
        log = model.with_suffix(f".{self.args.windows}.log")
        if not log.exists() or log.stat().st_mtime < model.stat().st_mtime:
            log.write_text(self.perplexity(model, self.logits, "--kl-divergence"), encoding="utf-8")
        found = re.search(r"Mean\s+KLD:\s+(\S+) ±\s+(\S+)", log.read_text(encoding="utf-8"))
        if not found:
            log.unlink()
            raise SystemExit(f"{model}: llama-perplexity gave no mean KL divergence")
        return float(found[1]), float(found[2])

    def weight_error(self, model: Path) -> float:
        """The RMS error of the down projections."""
        exact = {t.name: t.data for t in gguf.GGUFReader(self.f16).tensors}
        down = (t for t in gguf.GGUFReader(model).tensors if "ffn_down" in t.name)
        squares = [np.mean((gguf.dequantize(t.data, t.tensor_type) - exact[t.name]) ** 2) for t in down]
        return float(np.sqrt(np.mean(squares)))

    def compare(self, dtype: str) -> None:
        wide = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[dtype.upper()]][0] == 256
        ours, theirs = (self.args.work / f"{who}-{dtype}-{self.args.tokens}.gguf" for who in ("weft", "llama"))
        our_flags = ["--tensor-weights", f"*.down_proj.weight={dtype}"] if wide else ["--weights", dtype]
        # llama-quantize heeds --tensor-type only where the file's own type is a quantised one.
        keep = ["--token-embedding-type", "f16", "--tensor-type", "attn_|ffn_gate|ffn_up=f16"]
        their_flags = ["--pure", *keep] if wide else []
        if not theirs.exists():
            self.llama("quantize", "--imatrix", self.imatrix, *their_flags, self.f16, theirs, dtype, self.args.threads)

        wall, cpu = time.monotonic(), cpu_seconds()
        calibrate = ("--calibrate", self.text, "--calibrate-tokens", self.args.tokens, "--no-kv-scales")
        self.convert(self.f16, ours, *our_flags, *calibrate)
        print(f"{dtype}: calibrated in {time.monotonic() - wall:.0f} s, {cpu_seconds() - cpu:.0f} s of CPU time")
        results = [self.kl(ours), self.kl(theirs)]
        for who, model, (kl, error) in zip(("weft", "llama.cpp"), (ours, theirs), results, strict=True):
            print(f"  {who:10} KL {kl:.6f} ± {error:.6f}, {model.stat().st_size} bytes")
        print(f"  ratio      {results[0][0] / results[1][0]:.3f}", flush=True)
        if wide:
            ours, theirs = (self.args.work / f"{who}-plain.gguf" for who in ("weft", "llama"))
            self.convert(self.f16, ours, *our_flags)
            self.llama("quantize", *their_flags, self.f16, theirs, dtype, self.args.threads)
            print(f"  uncalibrated, ratio of RMS errors {self.weight_error(ours) / self.weight_error(theirs):.3f}")


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(*command: object) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
    if done.returncode != 0:
        raise SystemExit(f"{done.stdout[-2000:]}\n{' '.join(words)}: exit code {done.returncode}")
    return done.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calibration_text", type=Path)
    parser.add_argument("test_text", type=Path)
    parser.add_argument("--llama-cpp", type=Path, required=True, help="the folder of llama.cpp's programs")
    parser.add_argument("--weft", type=Path, default=Path("build/bin/weft"))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="one of the LLaMA family")
    parser.add_argument("--dtypes", nargs="*", default=["q4_0", "q4_1"])
    parser.add_argument("--tokens", type=int, default=8192, help="to calibrate on")
    parser.add_argument("--windows", type=int, default=8, help="of 512 tokens, to measure on")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--work", type=Path, default=Path("build/quantisation"), help="one for each model and text")
    comparison = Comparison(parser.parse_args())
    comparison.prepare()
    for dtype in comparison.args.dtypes:
        comparison.compare(dtype)


if __name__ == "__main__":
    main()
