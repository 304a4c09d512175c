"""Measures a scheduler under several users: their first tokens, and how a long prompt delays a reply that is under way.

Run it with the package installed, on a quiet machine. It exits with 1 if the target is missed.
"""

import argparse
import itertools
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import weft

MOST_RATIO = 1.3
QUESTIONS = ["Why is the sky blue?", "How do bees make honey?", "What is a prime number?", "Who wrote Hamlet?"]


def text_of(model: weft.Model, tokens: int) -> str:
    rules = " ".join(f"Rule {number} is to answer briefly and politely." for number in range(tokens))
    return model.detokenize(model.tokenize(rules)[:tokens])


def first_tokens(model: weft.Model, system: str, users: int) -> float:
    """The seconds until each of so many threads has its first token, from a scheduler that has cached nothing."""
    many = weft.Scheduler(model)
    with ThreadPoolExecutor(users) as pool:
        start = time.perf_counter()
        list(pool.map(lambda question: many.chat(question, system=system, max_tokens=1).finish(), QUESTIONS[:users]))
        return time.perf_counter() - start


def pauses(model: weft.Model, prompt: str) -> tuple[float, float, float]:
    """A reply's usual pause between tokens, its longest while `prompt` is read, and the time that reading takes."""
    many = weft.Scheduler(model)
    tokens = many.generate("1, 2, 3, 4,", temperature=0, speculate=False).updates()
    alone = [time.perf_counter() for _ in itertools.islice(tokens, 30)]
    other = many.generate(prompt, max_tokens=1)
    beside = [time.perf_counter()]
    while not other.poll().tokens:
        next(tokens)
        beside.append(time.perf_counter())
    usual = statistics.median(later - earlier for earlier, later in itertools.pairwise(alone))
    return usual, max(later - earlier for earlier, later in itertools.pairwise(beside)), beside[-1] - beside[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=weft.DEFAULT_MODEL)
    parser.add_argument("--weights", default="q4_0")
    parser.add_argument("-r", "--rounds", type=int, default=5)
    given = parser.parse_args()
    model = weft.Model(given.model, weights=given.weights)
    system = text_of(model, 900)
    rounds = [(first_tokens(model, system, 1), first_tokens(model, system, 4)) for _ in range(given.rounds)]
    one, four = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"first tokens after 900 shared ones: one user {one:.2f} s, four {four:.2f} s, ratio {four / one:.2f}")
    usual, longest, reading = pauses(model, text_of(model, 2000))
    print(
        f"between tokens: {usual * 1e3:.0f} ms, and at most {longest * 1e3:.0f} ms in the {reading:.2f} s of a prompt"
    )
    return 0 if four / one <= MOST_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
