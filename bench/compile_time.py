"""Times the compilation of small programs that include <weft/weft.hpp>, and of the weft program."""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

from engines import output_of, seconds_of

ROOT = Path(__file__).resolve().parent.parent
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


def time_small_programs(compiler: str, rounds: int, folder: Path) -> None:
    samples: dict[str, list[float]] = {name: [] for name in PROGRAMS}
    source = folder / "small.cpp"
    flags = "-std=c++20", "-O2", "-march=native", "-I", ROOT / "include"
    for _ in range(rounds):
        for name, body in PROGRAMS.items():
            source.write_text(f"#include <weft/weft.hpp>\nusing namespace weft;\nint main() {{ {body} }}\n")
            samples[name].append(seconds_of(compiler, *flags, source, "-o", folder / "small"))
    for name, seconds in samples.items():
        print(f"{name}: {statistics.median(seconds):.1f} s ({min(seconds):.1f} to {max(seconds):.1f})")


def time_weft(compiler: str, folder: Path) -> None:
    """With the flags of ./dev build, on all cores, and with no compiler cache."""
    cores = len(os.sched_getaffinity(0))
    options = "-DCMAKE_CXX_FLAGS_RELEASE=-O2 -DNDEBUG", "-DCMAKE_CXX_COMPILER_LAUNCHER=", "-DWEFT_BUILD_EXAMPLES=ON"
    output_of("cmake", "-S", ROOT, "-B", folder, "-G", "Ninja", f"-DCMAKE_CXX_COMPILER={compiler}", *options)
    print(f"weft, on {cores} cores: {seconds_of('cmake', '--build', folder, '-j', cores, '--target', 'weft'):.0f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compiler", default="g++")
    parser.add_argument("-r", "--rounds", type=int, choices=range(1, 100), metavar="N", default=5)
    parser.add_argument("--weft", action="store_true", help="also build the weft program, once")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        time_small_programs(args.compiler, args.rounds, Path(folder))
        if args.weft:
            time_weft(args.compiler, Path(folder) / "build")


if __name__ == "__main__":
    main()
