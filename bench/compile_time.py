"""Times the compilation of small programs that include <weft/weft.hpp>, of a chat, and of the weft program."""

import argparse
import os
import shutil
import statistics
import tempfile
from pathlib import Path

from engines import output_of, seconds_of

ROOT = Path(__file__).resolve().parent.parent
CORES = len(os.sched_getaffinity(0))
PROGRAMS = {
    "the header alone": "return 0;",
    "a softmax": """
        const tensor<f32, 2, 3> a{{1, 2, 3}, {4, 5, 6}};
        const tensor<f32, 2, 3> y = softmax(a);
        return y(0, 0) > 1;""",
    "a q4_0 linear": """
        const tensor<f32, 64, 64> values;
        const weights<q4_0, 64, 64> w(values);
        const tensor<f32, dyn, 64> x(3);
        const tensor<f32, dyn, 64> y = linear(x, w);
        return y(0, 0) > 1;""",
    "a fused q4_0 layer on a thread pool": """
        const tensor<f32, 64, 64> values;
        const weights<q4_0, 64, 64> w(values);
        const tensor<f32, dyn, 64> x(3);
        const tensor<f32, 64> gain;
        cpu_executor cpu;
        tensor<f32, dyn, 64> y;
        y.on(cpu) = silu(linear(rms_norm(x, gain, 1e-5F), w));
        return y(0, 0) > 1;""",
}
CHAT_PROJECT = """
cmake_minimum_required(VERSION 3.22)
project(chat LANGUAGES CXX)
add_subdirectory("${WEFT}" weft)
foreach(library compiled llm)
  add_executable(with_${library} chat.cpp)
  target_link_libraries(with_${library} PRIVATE weft::${library} weft::native)
endforeach()
"""


def configure(compiler: str, source: Path, folder: Path, *options: str) -> None:
    """With the flags of ./dev build, and with no compiler cache."""
    flags = "-DCMAKE_BUILD_TYPE=Release", "-DCMAKE_CXX_FLAGS_RELEASE=-O2 -DNDEBUG", "-DCMAKE_CXX_COMPILER_LAUNCHER="
    output_of("cmake", "-S", source, "-B", folder, "-G", "Ninja", f"-DCMAKE_CXX_COMPILER={compiler}", *flags, *options)


def build_seconds(folder: Path, target: str) -> float:
    return seconds_of("cmake", "--build", folder, "-j", CORES, "--target", target)


def spread(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.1f} s ({min(seconds):.1f} to {max(seconds):.1f})"


def time_small_programs(compiler: str, rounds: int, folder: Path) -> None:
    samples: dict[str, list[float]] = {name: [] for name in PROGRAMS}
    source = folder / "small.cpp"
    flags = "-std=c++20", "-O2", "-march=native", "-I", ROOT / "include"
    for _ in range(rounds):
        for name, body in PROGRAMS.items():
            source.write_text(f"#include <weft/weft.hpp>\nusing namespace weft;\nint main() {{ {body} }}\n")
            samples[name].append(seconds_of(compiler, *flags, source, "-o", folder / "small"))
    for name, seconds in samples.items():
        print(f"{name}: {spread(seconds)}")


def time_chat(compiler: str, rounds: int, folder: Path) -> None:
    """examples/chat.cpp in a project of its own."""
    folder.mkdir()
    (folder / "CMakeLists.txt").write_text(CHAT_PROJECT)
    shutil.copy(ROOT / "examples" / "chat.cpp", folder)
    build = folder / "build"
    configure(compiler, folder, build, f"-DWEFT={ROOT}")
    print(f"the chat with weft::compiled, first, on {CORES} cores: {build_seconds(build, 'with_compiled'):.0f} s")
    rebuilds = []
    for _ in range(rounds):
        (folder / "chat.cpp").touch()
        rebuilds.append(build_seconds(build, "with_compiled"))
    print(f"the chat with weft::compiled, after an edit: {spread(rebuilds)}")
    print(f"the chat from the headers alone: {build_seconds(build, 'with_llm'):.0f} s")


def time_weft(compiler: str, folder: Path) -> None:
    configure(compiler, ROOT, folder, "-DWEFT_BUILD_EXAMPLES=ON")
    print(f"weft, on {CORES} cores: {build_seconds(folder, 'weft'):.0f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compiler", default="g++")
    parser.add_argument("-r", "--rounds", type=int, choices=range(1, 100), metavar="N", default=5)
    parser.add_argument("--chat", action="store_true", help="also build the chat, with and without weft::compiled")
    parser.add_argument("--weft", action="store_true", help="also build the weft program, once")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        time_small_programs(args.compiler, args.rounds, Path(folder))
        if args.chat:
            time_chat(args.compiler, args.rounds, Path(folder) / "chat")
        if args.weft:
            time_weft(args.compiler, Path(folder) / "build")


if __name__ == "__main__":
    main()
