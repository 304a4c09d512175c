"""Chooses the build of weft._core that suits this CPU. Each is in a folder of its own, and only one is ever loaded."""

import os
from collections.abc import Iterable
from pathlib import Path

from weft import _cpu

BEST_FIRST = ("avx512_vnni", "avx512", "avx2_vnni", "avx2", "neon_dotprod", "neon", "portable")


def core_folder(package_folders: Iterable[str]) -> str:
    """The folder of the set that WEFT_INSTRUCTION_SET names, or else of the best one that was built and can run."""
    places = [Path(folder, "_sets", name) for name in BEST_FIRST for folder in package_folders]
    built = {place.name: str(place) for place in places if place.is_dir()}
    listed = ", ".join(built) or "none"
    if asked := os.environ.get("WEFT_INSTRUCTION_SET"):
        if asked not in built:
            raise ImportError(f"WEFT_INSTRUCTION_SET is {asked}, but this build of weft has only: {listed}")
        if not _cpu.can_run(asked):
            raise ImportError(f"WEFT_INSTRUCTION_SET is {asked}, which this CPU cannot run")
        return built[asked]
    for name, folder in built.items():
        if _cpu.can_run(name):
            return folder
    raise ImportError(f"this CPU can run none of the instruction sets that weft was built for ({listed}); reinstall it")
