"""Times weft's masks beside llguidance's, over the same tokens of the same replies.

    ./dev build constraint_driver && pip install llguidance
    python bench/masks.py TOKENIZER.json

Each time is for one token: finding the mask, and taking the token. weft's also has setting the logits, and
llguidance's the calls from Python. The constraint is compiled for each reply, so no mask is known from an earlier
one. Neither side's time has its work on the vocabulary, which is done once.
"""

import argparse
import importlib
import json
import statistics
import subprocess
import time
from typing import Any

from engines import BIN


def record(**properties: object) -> dict[str, object]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


TEXT = {"type": "string"}
PROSE = 'She said "bonjour" at the café, and then walked along the river until the lamps came on. ' * 3
CASES: dict[str, tuple[str, Any, Any]] = {
    "records": (
        "schema",
        {"type": "array", "items": record(name=TEXT, age={"type": "integer"}, role={"enum": ["admin", "user"]})},
        [{"name": name, "age": 20 + len(name), "role": "user"} for name in ("Ada Lovelace", "Alan Turing", "Émilie")],
    ),
    "prose": ("schema", record(title=TEXT, body=TEXT), {"title": "An evening", "body": PROSE}),
    "bounded prose": ("schema", record(body=TEXT | {"maxLength": 300}), {"body": PROSE}),
    "formats": (
        "schema",
        record(at=TEXT | {"format": "date-time"}, to=TEXT | {"format": "email"}, n={"type": "number", "maximum": 99}),
        {"at": "2024-02-28T12:30:00Z", "to": "ada.lovelace@example.org", "n": 12.5},
    ),
    "any JSON": ("schema", {"type": "object"}, {"a": [1, 2.5, {"b": None, "c": [PROSE[:80], True]}], "d": {"e": "f"}}),
    "words": ("regex", r"[A-Z][a-z]+( [a-z]+){3,20}\.", "She walked along the river until the lamps came on."),
}


def time_weft(tokenizer: str, requests: list[dict[str, Any]]) -> list[list[int]]:
    """For each request, the nanoseconds to compile it and then those of each token."""
    lines = "".join(json.dumps(request) + "\n" for request in [requests[0], *requests])  # the first builds the trie
    done = subprocess.run([BIN / "constraint_driver", tokenizer], input=lines.encode(), capture_output=True, check=True)
    answers = [json.loads(line) for line in done.stdout.splitlines()[1:]]
    for answer in answers:
        if isinstance(answer, str):
            raise SystemExit(answer)
    return answers


def time_llguidance(peer: Any, words: Any, request: dict[str, Any]) -> list[int]:  # noqa: ANN401
    mask = importlib.import_module("llguidance.numpy").allocate_token_bitmask(1, words.vocab_size)
    address, size = mask.ctypes.data, mask.nbytes
    start = time.perf_counter_ns()
    if "schema" in request:
        matcher = peer.LLMatcher(words, peer.LLMatcher.grammar_from_json_schema(request["schema"]))
    else:
        matcher = peer.LLMatcher(words, peer.LLMatcher.grammar_from_regex(request["regex"]))
    times = [time.perf_counter_ns() - start]
    for token in request["tokens"]:
        start = time.perf_counter_ns()
        matcher.unsafe_compute_mask_ptr(address, size)
        taken = matcher.consume_token(token)
        times.append(time.perf_counter_ns() - start)
        if not taken:
            raise SystemExit(matcher.get_error())
    return times


def summary(runs: list[list[int]]) -> str:
    masks = sorted(one for run in runs for one in run[1:])
    figures = statistics.median(run[0] for run in runs), statistics.mean(masks), masks[len(masks) * 99 // 100]
    return "".join(f"{figure / 1000:9.0f}" for figure in figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tokenizer")
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    peer = importlib.import_module("llguidance")
    words = peer.LLTokenizer(given.tokenizer)
    requests = []
    for kind, source, value in CASES.values():
        text = json.dumps(value, ensure_ascii=False) if kind == "schema" else value
        request = {kind: json.dumps(source) if kind == "schema" else source, "tokens": words.tokenize_str(text)}
        requests += [request] * given.rounds
    ours = time_weft(given.tokenizer, requests)
    theirs = [time_llguidance(peer, words, request) for request in requests]
    print(f"{words.vocab_size} tokens; microseconds\n{'':16}{'weft':>27}{'llguidance':>27}")
    print(f"{'':16}" + f"{'compile':>9}{'mean':>9}{'99%':>9}" * 2)
    for i, name in enumerate(CASES):
        rounds = slice(i * given.rounds, (i + 1) * given.rounds)
        print(f"{name:16}{summary(ours[rounds])}{summary(theirs[rounds])}")
    print(f"{'all':16}{summary(ours)}{summary(theirs)}")


if __name__ == "__main__":
    main()
