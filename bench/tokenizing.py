"""Checks that tokenising is linear: ten times the text may take at most 12 times the CPU time.

    ./dev build text_driver
    python bench/tokenizing.py TEXT TOKENIZER...

TEXT is repeated up to 10 MB. The other cases are each one word of 1 MB. The exit code is 1 if any ratio is over 12.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
from pathlib import Path

from engines import BIN

LIMIT = 12
# Left alone, glibc gives the repeated tenth used pages and the whole fresh ones, which adds up to 3 to a ratio.
FRESH_PAGES = {"MALLOC_MMAP_THRESHOLD_": "65536", "MALLOC_TRIM_THRESHOLD_": "0"}
WORDS = {
    "letters": "abcdefghijklmnopqrstuvwxyz",
    "capitals": "ABCDEFGHIJKLMNOPQRSTUVWXYZ",
    "one letter": "a",
    "spaces": " ",
    "white space": " \t\n",
    "digits": "0123456789",
    "dashes": "-",
    "CJK": "".join(map(chr, range(0x4E00, 0x5E00))),
    "emoji": "".join(map(chr, range(0x1F600, 0x1F650))),
    "marks": "".join(map(chr, range(0x300, 0x340))),
}


def cases(prose: str) -> dict[str, str]:
    """Each is a tenth of its case, so that the whole, which is ten of it, is just as hard for each byte."""
    tenths = {"prose": (prose * (10**6 // len(prose) + 1)).encode()[: 10**6].decode(errors="ignore")}
    for name, letters in WORDS.items():
        tenths[name] = "".join(random.Random(0).choices(letters, k=10**5 // len(letters[0].encode())))
    return tenths


def measure(tokenizer: str, tenths: dict[str, str], rounds: int) -> bool:
    """Prints each case's least time and median ratio, and says whether all are within the limit."""
    linear = True
    command = str(BIN / "text_driver"), tokenizer
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | FRESH_PAGES
    ) as driver:

        def seconds(text: str) -> float:
            assert driver.stdin and driver.stdout
            driver.stdin.write(json.dumps({"time": text}, ensure_ascii=False).encode() + b"\n")
            driver.stdin.flush()
            answer = json.loads(driver.stdout.readline())
            return float(answer["cpu_seconds"]) if "cpu_seconds" in answer else sys.exit(answer["error"])

        print(tokenizer)
        for name, tenth in tenths.items():
            # Both sides are timed for equally long, so that a noisy machine treats them alike.
            pairs = [(sum(seconds(tenth) for _ in range(10)) / 10, seconds(tenth * 10)) for _ in range(rounds)]
            ratio = statistics.median(large / small for small, large in pairs)
            linear = linear and ratio <= LIMIT
            print(f"  {name:12} {min(large for _, large in pairs):6.3f} s, {ratio:4.1f} times a tenth", flush=True)
    return linear


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", metavar="TEXT", type=Path, help="any prose")
    parser.add_argument("tokenizers", metavar="TOKENIZER", nargs="+")
    parser.add_argument("-r", "--rounds", type=int, default=5)
    parser.add_argument("--only", action="append", choices=["prose", *WORDS], help="one case; may be repeated")
    args = parser.parse_args()
    tenths = cases(args.text.read_text(encoding="utf-8"))
    chosen = {name: tenths[name] for name in args.only or tenths}
    verdicts = [measure(tokenizer, chosen, args.rounds) for tokenizer in args.tokenizers]
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
