"""Finds a model by its Hugging Face name, as the weft program does, in the same cache."""

import os
import warnings
from pathlib import Path

from weft import _core

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def resolve(model: str | os.PathLike[str]) -> Path:
    """A path as it is, or the folder or GGUF file of a name, after downloading what the cache lacks."""
    if model == "":
        raise _core.FileError("the model's path is empty")
    if not isinstance(model, str) or not _core.is_hub_name(model):
        return Path(os.fsdecode(model))

    # Only here, since importing it takes longer than opening a small model.
    from huggingface_hub import constants, snapshot_download

    def download(repository: str, patterns: list[str]) -> str | None:
        try:
            snapshot_download(repository, allow_patterns=patterns)
        except Exception as problem:  # the hub's errors, and its HTTP library's, have no one base
            return str(problem)
        return None

    def notify(note: bytes) -> None:
        warnings.warn(note.decode(errors="replace"), stacklevel=4)

    found = _core.find_hub_model(model, constants.HF_HUB_CACHE, constants.HF_HUB_OFFLINE, download, notify)
    return Path(os.fsdecode(found))
