"""Checks that the first columns of docs/reference.md hold exactly the names that Clang finds in namespace weft."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
NAMESPACES = {"detail", "portable"}  # the second is that of the instruction set


def declared():
    headers = sorted(path.relative_to(ROOT / "include") for path in (ROOT / "include").rglob("*.hpp"))
    mpi = subprocess.check_output(["mpicxx", "--showme:incdirs"], text=True).split()
    folders = [f"-I{folder}" for folder in (ROOT / "include", ROOT / "tests/cuda/harness", *mpi)]
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as source:
        source.write("".join(f"#include <{header}>\n" for header in headers) + "using weft::\n")
        source.flush()
        place = f"-code-completion-at={source.name}:{len(headers) + 1}:13"
        command = ["clang++", "-std=c++20", "-w", "-fsyntax-only", *folders, "-Xclang", place, source.name]
        listing = subprocess.check_output(command, text=True)
    return {name for name in re.findall(r"(?m)^COMPLETION: (\w+)", listing) if name != "operator"} - NAMESPACES


def documented():
    first_cells = re.findall(r"(?m)^\|([^|]*)\|", (ROOT / "docs/reference.md").read_text())
    return set(re.findall(r"`(\w+)", "\n".join(first_cells)))


def main():
    there, listed = declared(), documented()
    if there - listed:
        print("public, but not in docs/reference.md; list them or move them to detail:", *sorted(there - listed))
    if listed - there:
        print("in docs/reference.md, but gone; a released name must stay:", *sorted(listed - there))
    if there != listed:
        sys.exit(1)
    print(f"{len(there)} public names are documented")


if __name__ == "__main__":
    main()
