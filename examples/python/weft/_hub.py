"""Finds a model by its Hugging Face name, as the weft program does, in the same cache."""

import json
import os
import re
from pathlib import Path

from weft._core import FileError

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*/[A-Za-z0-9][A-Za-z0-9_.-]*")
FILE_ENDINGS = (".gguf", ".safetensors", ".bin", ".pth", ".json", ".model", ".txt")
SETTINGS = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "quantize_config.json",
    "quant_config.json",
]
WEIGHTS = ["model*.safetensors", "model.safetensors.index.json"]


def is_complete(folder: Path) -> bool:
    """The settings come first and the weights last, so a snapshot with weights has all that its repository offers."""
    index = folder / "model.safetensors.index.json"
    try:
        shards = set(json.loads(index.read_bytes())["weight_map"].values()) if index.exists() else {"model.safetensors"}
        return all((folder / name).exists() for name in ("config.json", *shards))
    except (ValueError, LookupError, TypeError, AttributeError) as problem:
        raise FileError(f"{index}: has no weight_map of file names ({problem})") from problem


def resolve(model: str | os.PathLike[str]) -> Path:
    """A path as it is, or the folder of a name, which is downloaded if the cache lacks it."""
    path = Path(os.fsdecode(model))
    if model == "":
        raise FileError("the model's path is empty")
    if not isinstance(model, str) or not NAME.fullmatch(model) or os.path.exists(path):  # noqa: PTH110, it never raises
        return path

    import huggingface_hub as hub  # only here, since importing it takes longer than opening a small model

    try:
        config = hub.try_to_load_from_cache(model, "config.json")
        if isinstance(config, str) and is_complete(Path(config).parent):
            return Path(config).parent
        if model.endswith(FILE_ENDINGS):
            return path  # a mistyped path, which opening it reports
        hub.snapshot_download(model, allow_patterns=SETTINGS)
        folder = Path(hub.snapshot_download(model, allow_patterns=WEIGHTS))
    except FileError:
        raise
    except Exception as problem:  # the hub's errors, and its HTTP library's, have no one base
        raise FileError(f"{model}: is not a file, and could not be downloaded: {problem}") from problem
    if not is_complete(folder):
        raise FileError(f"{model}: has no safetensors model; for a GGUF file, download it and give its path")
    return folder
