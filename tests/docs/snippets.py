"""Compiles every C++ snippet of the manual, as one file: snippets.py [PAGE.md...]

A snippet's includes go to the top, its types and functions into a namespace, and its statements into a function.
Comments directly above its fence supply what it leaves out:

    <!-- given: cpu_executor& cpu, tensor<f32, dyn>& x -->    that function's parameters; whole #include lines too
    <!-- then: use_it(cpu); -->                               statements to follow it, such as a template's first use

Under a `given`, a table is a snippet too: each code span of its last column is a statement.
"""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CPP = {"cpp", "c"}
OTHER_LANGUAGES = {"cmake", "console", "ini", "jinja", "json", "python", "sh", "text", "toml"}
PRELUDE = "#include <weft/llm.hpp>\n#include <iostream>\n"

FENCE = re.compile(r"^([ >]*)(```+|~~~+) *(.*)\n((?:.*\n)*?)[ >]*\2 *$", re.MULTILINE)
TABLE = re.compile(r"(?<=-->\n)(?:\|.*\n)+")
NOTE = re.compile(r"<!-- *(given|then):((?:(?!-->).)*)-->\s*\Z", re.DOTALL)
INCLUDE = re.compile(r"^ *#include.*", re.MULTILINE)
DEFINITION = re.compile(
    r"(template|struct|class|enum|namespace|extern|constexpr)\b|[\w:<>,&*\[\] ]+[ &*]\w+\([^;{]*\)[^;{()=]*\{",
)


def line_at(text, offset):
    return text.count("\n", 0, offset) + 1


def notes_above(before):
    notes = {"given": "", "then": ""}
    while note := NOTE.search(before):
        notes[note[1]], before = note[2] + notes[note[1]], before[: note.start()]
    return notes


def snippets(page):
    """Each C++ fence's first line number, its code, and the comments above it."""
    text = page.read_text()
    if re.search(r"^[ >]*(```|~~~)", FENCE.sub("", text), re.MULTILINE):
        sys.exit(f"{page}: a fence is not closed")
    for fence in FENCE.finditer(text):
        indent, _, language, code = fence.groups()
        line = line_at(text, fence.start())
        if language not in CPP | OTHER_LANGUAGES:
            sys.exit(f"{page}:{line}: a fence must name its language: {', '.join(sorted(CPP | OTHER_LANGUAGES))}")
        if language in CPP:
            yield line + 1, re.sub(f"(?m)^{indent}", "", code), notes_above(text[: fence.start()])
    for table in TABLE.finditer(text):
        cells = (re.findall(r"`([^`]*)`", row.split(" | ")[-1]) for row in table[0].splitlines())
        code = "\n".join(" ".join(f"{{ {span}; }}" for span in spans) for spans in cells)
        yield line_at(text, table.start()), code, notes_above(text[: table.start()])


def split(code):
    """The numbered lines of definitions, and those of statements."""
    definitions, statements, depth, into = [], [], 0, None
    lines = code.splitlines()
    for number, line in enumerate(lines):
        bare = re.sub(r'"(\\.|[^"\\])*"|\'(\\.|[^\'\\])\'|//.*', "", line).strip()
        if not bare:
            continue
        if into is None:
            into = definitions if DEFINITION.match("\n".join(lines[number:])) else statements
        into.append((number, line))
        depth += bare.count("{") - bare.count("}")
        if depth == 0 and bare[-1] in ";}":
            into = None
    return definitions, statements


def translate(name, page, first, code, notes):
    """A snippet's includes, and the rest of it."""

    def placed(lines):
        return "".join(f'#line {first + number} "{page}"\n{line}\n' for number, line in lines)

    includes = placed((0, line) for line in INCLUDE.findall(code + notes["given"]))
    definitions, statements = map(placed, split(INCLUDE.sub("", code)))
    outside = ""
    if re.search(r"^(template <> )?(namespace weft\b|struct weft::)", definitions, re.MULTILINE):
        outside, definitions = definitions, ""
    opening = placed([(-2, f"void statements({INCLUDE.sub('', notes['given'])}) {{")])
    closing = placed([(-2, notes["then"] + "}")])
    return (
        includes,
        f"{outside}namespace {name} {{\nusing namespace weft;\n{definitions}{opening}{statements}{closing}}}\n",
    )


def main():
    pages = [Path(word) for word in sys.argv[1:]] or [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    found = [(page, *snippet) for page in pages for snippet in snippets(page)]
    if not found:
        sys.exit("there is no C++ snippet to compile")
    includes, bodies = zip(*(translate(f"snippet_{i}", *snippet) for i, snippet in enumerate(found)), strict=True)
    mpi = subprocess.check_output(["mpicxx", "--showme:incdirs"], text=True).split()
    folders = [f"-I{ROOT / folder}" for folder in (".", "include", "tests", "tests/cuda/harness")] + [
        f"-isystem{d}" for d in mpi
    ]
    # Inside a namespace, main loses its implicit return.
    command = [
        "clang++",
        "-std=c++20",
        "-fsyntax-only",
        "-Werror",
        "-Wno-unknown-pragmas",
        "-ftemplate-backtrace-limit=2",
        "-Wno-return-type",
        "-Wno-unused-value",
        *folders,
        "-xc++",
        "-",
    ]
    if subprocess.run(command, input=PRELUDE + "".join(includes + bodies), text=True).returncode != 0:
        sys.exit(
            f"a snippet does not compile; the top of {Path(__file__).relative_to(ROOT)} says how to give it context"
        )
    print(f"{len(found)} snippets compile")


if __name__ == "__main__":
    main()
