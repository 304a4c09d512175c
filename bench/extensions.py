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


def transformers_speed(folder: str) -> Callable[[], float]:
    """Bare passes with a cache, which leave out the costs of `generate`."""
    torch, transformers = map(importlib.import_module, ("torch", "transformers"))
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    words = transformers.PreTrainedTokenizerFast(tokenizer_file=f"{folder}/tokenizer.json")

    def speed() -> float:
        with torch.inference_mode():
            out = model(torch.tensor([words.encode(PROMPT)]))
            start = time.perf_counter()
            for _ in range(TOKENS - 1):
                out = model(out.logits[:, -1:].argmax(-1), past_key_values=out.past_key_values)
            return (TOKENS - 1) / (time.perf_counter() - start)

    return speed


def compare(title: str, rounds: int, ours: Callable[[], float], theirs: Callable[[], float]) -> None:
    a, b = (statistics.median(column) for column in zip(*((ours(), theirs()) for _ in range(rounds)), strict=True))
    print(f"{title}: {a:.1f} and {b:.1f} tokens a second, a ratio of {a / b:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-r", "--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    files = ["config.json", "tokenizer.json", "model.safetensors"]
    gpt2, llama = (snapshot_download(name, allow_patterns=files) for name in ("openai-community/gpt2", DEFAULT_MODEL))
    compare("GPT-2 and transformers", rounds, partial(example_speed, "gpt2", gpt2, PROMPT), transformers_speed(gpt2))
    custom = partial(example_speed, "custom_dtype", llama)
    compare("NF4 and q4_0", rounds, partial(custom, "nf4"), partial(custom, "q4_0"))


if __name__ == "__main__":
    main()
