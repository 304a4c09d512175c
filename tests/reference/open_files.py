"""How far a process has come with an output, which has no name until it is whole."""

from contextlib import suppress
from pathlib import Path


def bytes_being_written(process, folder):
    """The size of the files in or below `folder` that the process of this id has open."""
    with suppress(OSError):  # it may close one, or end, meanwhile
        files = Path(f"/proc/{process}/fd").iterdir()
        return sum(file.stat().st_size for file in files if file.readlink().is_relative_to(folder) and file.is_file())
    return 0
