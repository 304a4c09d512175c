"""Fixtures for the tests of the installed Python package. A missing input is a skip that says why."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import weft

CHECKOUT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def checkout():
    return CHECKOUT


@pytest.fixture(scope="session")
def data():
    """data/ in $WEFT_SHARED, or in ../shared beside the checkout."""
    folder = Path(os.environ.get("WEFT_SHARED", CHECKOUT.parent / "shared")).resolve() / "data"
    if not folder.is_dir():
        pytest.skip(f"needs {folder}; WEFT_SHARED names the folder of test data")
    return folder


@pytest.fixture(scope="session")
def stories(data):
    """A tiny trained LLaMA, with a context of 512."""
    return weft.Model(data / "llama" / "stories260K", kv="f32", threads=2)


@pytest.fixture(scope="session")
def greedy(data):
    """What transformers makes that model say from its start token: tokens and text."""
    return json.loads((data / "llama" / "greedy.json").read_text())


@pytest.fixture(scope="session")
def rwkv(data):
    return weft.Model(data / "rwkv" / "tiny-rwkv-7v0-834K-FP32.bin", threads=1)


@pytest.fixture(scope="session")
def default_model():
    try:
        return weft.Model(threads=1)
    except weft.FileError as problem:
        if "could not be downloaded" not in str(problem):
            raise
        pytest.skip(f"needs the default model: {problem}")


@pytest.fixture(scope="session")
def python():
    """Runs a script in a new interpreter, and gives what it printed."""

    def run(script, *arguments, status=0, launcher=(), **environment):
        command = [*launcher, sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, env=os.environ | environment)
        assert done.returncode == status, done.stderr
        return done.stdout if status == 0 else done.stderr

    return run
