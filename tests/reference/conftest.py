"""Fixtures for the tests that hold weft to reference implementations. A missing input is a skip that says why."""

import os
import signal
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"

LLAMA_CPP_SOURCE = os.environ.get("WEFT_LLAMA_CPP_SOURCE")
if LLAMA_CPP_SOURCE:  # its converter needs its own gguf package, which is newer than the published one
    sys.path[:0] = [str(Path(LLAMA_CPP_SOURCE) / "gguf-py")]
    sys.path.append(LLAMA_CPP_SOURCE)

pytest.register_assert_rewrite("family_checks")

# A script's background job starts with Ctrl-C ignored, and so would every program that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def bin_dir():
    """The folder of built programs: $WEFT_BIN, or build/bin."""
    folder = Path(os.environ.get("WEFT_BIN", CHECKOUT / "build" / "bin")).resolve()
    if not folder.is_dir():
        pytest.fail(f"{folder} is missing: run ./dev test reference, or set WEFT_BIN")
    return folder


@pytest.fixture(scope="session")
def shared():
    """The folder that holds data/: $WEFT_SHARED, or ../shared beside the checkout."""
    folder = Path(os.environ.get("WEFT_SHARED", CHECKOUT.parent / "shared")).resolve()
    if not (folder / "data").is_dir():
        pytest.skip(f"needs {folder / 'data'}; WEFT_SHARED names the folder of test data")
    return folder


@pytest.fixture(scope="session")
def llama_cpp():
    """The folder of llama.cpp's programs: $WEFT_LLAMA_CPP."""
    folder = os.environ.get("WEFT_LLAMA_CPP")
    if not folder or not (Path(folder) / "llama-quantize").is_file():
        pytest.skip("needs llama.cpp; WEFT_LLAMA_CPP names the folder of its programs")
    return Path(folder)


@pytest.fixture(scope="session")
def llama_cpp_source():
    """The folder of llama.cpp's source, with its converter and test vocabularies: $WEFT_LLAMA_CPP_SOURCE."""
    if not LLAMA_CPP_SOURCE or not (Path(LLAMA_CPP_SOURCE) / "conversion").is_dir():
        pytest.skip("needs llama.cpp's source; WEFT_LLAMA_CPP_SOURCE names its folder")
    return Path(LLAMA_CPP_SOURCE)


def hub_folder(name, *more):
    """A model's folder in the Hugging Face cache, downloaded if need be, with `more` files than the usual ones."""
    hub = pytest.importorskip("huggingface_hub")
    for options in ({"local_files_only": True}, {}):
        try:
            patterns = [
                "config.json",
                "*_config.json",
                "tokenizer.json",
                "special_tokens_map.json",
                "*.jinja",
                "model.safetensors",
                *more,
            ]
            folder = Path(hub.snapshot_download(name, allow_patterns=patterns, **options))
        except OSError as failure:  # the hub's own errors, for no network and for a refusal alike
            cause = str(failure).partition("\n")[0]
            continue
        if all((folder / file).is_file() for file in ("config.json", "tokenizer.json", "model.safetensors", *more)):
            return folder
        cause = f"{folder} is incomplete"
    pytest.skip(f"needs {name}, which could not be downloaded: {cause}")


@pytest.fixture(scope="session")
def smollm2():
    """The default model."""
    return hub_folder(SMOLLM2)


@pytest.fixture(scope="session")
def gpt2():
    return hub_folder("openai-community/gpt2")
