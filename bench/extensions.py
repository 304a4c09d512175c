"""Times the examples that extend the library: GPT-2 against transformers, and NF4 against q4_0."""

import argparse
import importlib
import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial

from engines import BIN, DEFAULT_MODEL
from huggingface_hub import snapshot_download

PROMPT = "Alan Turing theorized that computers would one day become"
TOKENS = 64  # as in the example


def example_speed(name: str, *arguments: str) -> float:
    done = subprocess.run([BIN / f"example-{name}", *arguments], capture_output=True, text=True, check=True)
    return float(done.stderr.split()[0])


def transformers_speeds(folder: str) -> dict[str, Callable[[], float]]:
    torch, transformers = map(importlib.import_module, ("torch", "transformers"))
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    words = transformers.PreTrainedTokenizerFast(tokenizer_file=f"{folder}/tokenizer.json")
    prompt = torch.tensor([words.encode(PROMPT)])

    def seconds_to_generate(tokens: int) -> float:
        start = time.perf_counter()
        model.generate(prompt, do_sample=False, min_new_tokens=tokens, max_new_tokens=tokens)
        return time.perf_counter() - start

    def bare_passes() -> float:
        with torch.inference_mode():
            out = model(prompt)
            start = time.perf_counter()
            for _ in range(TOKENS - 1):
                out = model(out.logits[:, -1:].argmax(-1), past_key_values=out.past_key_values)
            return (TOKENS - 1) / (time.perf_counter() - start)

    return {
        "transformers' generate": lambda: (TOKENS - 1) / (seconds_to_generate(TOKENS) - seconds_to_generate(1)),
        "its bare passes": bare_passes,
    }


def compare(name: str, ours: Callable[[], float], peers: dict[str, Callable[[], float]], rounds: int) -> None:
    samples = [[speed() for speed in (ours, *peers.values())] for _ in range(rounds)]
    own, *others = map(statistics.median, zip(*samples, strict=True))
    for peer, theirs in zip(peers, others, strict=True):
        print(f"{name} and {peer}: {own:.1f} and {theirs:.1f} tokens a second, a ratio of {own / theirs:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-r", "--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    files = ["config.json", "tokenizer.json", "model.safetensors"]
    gpt2, llama = (snapshot_download(name, allow_patterns=files) for name in ("openai-community/gpt2", DEFAULT_MODEL))
    compare("GPT-2", partial(example_speed, "gpt2", gpt2, PROMPT), transformers_speeds(gpt2), rounds)
    custom = partial(example_speed, "custom_dtype", llama)
    compare("NF4", partial(custom, "nf4"), {"q4_0": partial(custom, "q4_0")}, rounds)


if __name__ == "__main__":
    main()
