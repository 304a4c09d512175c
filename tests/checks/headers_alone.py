"""Compiles each header alone: headers_alone.py INCLUDE_FOLDER JOBS [CLANG_FLAG...]

A few headers, the bases, are precompiled. Each of the rest starts from the largest base that it includes. That
declares nothing that it would not have seen anyway, so a missing include still fails.
"""

import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

FOLDER, JOBS, *FLAGS = sys.argv[1:]
HEADERS = sorted(str(path.relative_to(FOLDER)) for path in Path(FOLDER).rglob("*.hpp"))
WEIGHTS = {"weft/cpu/simd/target.hpp": 100, "nlohmann/json.hpp": 60, "filesystem": 10}  # any other header weighs 1


@cache
def includes(header):
    """What a header of ours includes before its first declaration or condition."""
    if header not in HEADERS:
        return []
    top = re.match(r"(//.*\n|#pragma once\n|#include.*\n|\n)*", Path(FOLDER, header).read_text())[0]
    return re.findall(r"^#include <(.*?)>", top, re.MULTILINE)


@cache
def closure(header):
    return frozenset([header]).union(*map(closure, includes(header)))


@cache
def weight(header):
    return sum(WEIGHTS.get(name, 1) for name in closure(header)) if header else 0


def choose_bases():
    """Each header's base, or None. Bases are added while one saves more than twice what it costs."""
    base_of = dict.fromkeys(HEADERS)

    def helped(base):
        return [header for header in HEADERS if base in closure(header) and weight(base) > weight(base_of[header])]

    def saving(base):
        return sum(weight(base) - weight(base_of[header]) for header in helped(base)) - 2 * weight(base)

    while saving(best := max(HEADERS, key=saving)) > 0:
        base_of |= dict.fromkeys(helped(best), best)
    return base_of


def precompiled(header):
    return Path(scratch, header.replace("/", "-") + ".pch")


def compiles(header):
    base, source = base_of[header], precompiled(header).with_suffix("")
    source.write_text(f"#include <{header}>\n")
    if header == base:
        options = ["-fpch-instantiate-templates", "-o", precompiled(header)]
    else:
        options = [
            "-fsyntax-only",
            *(["-include-pch", precompiled(base)] if base and precompiled(base).exists() else []),
        ]
    command = ["clang++", "-std=c++20", f"-I{FOLDER}", *FLAGS, *options, "-xc++-header", source]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        print(f"FAILED {header}\n{done.stderr}", flush=True)
    return done.returncode == 0


base_of = choose_bases()
bases = {header for header in HEADERS if base_of[header] == header}
# A header that is another's first include, from the same base, is compiled alone as the start of that one.
covered = {first for header in HEADERS for first in includes(header)[:1] if base_of.get(first, "") == base_of[header]}
with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(int(JOBS)) as pool:
    results = list(pool.map(compiles, sorted(bases)))
    results += pool.map(compiles, sorted(set(HEADERS) - bases - covered))
print(f"{results.count(True)} passed, {results.count(False)} failed, 0 skipped")
sys.exit(0 if results and all(results) else 1)
