"""Runs tests/text/text_driver.cpp, and finds the tokenizers that it is tested on."""

import json
import lzma
import shutil
import subprocess
from pathlib import Path

import pytest


def ask(bin_dir, tokenizer, requests):
    """The driver's answer to each request."""
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    command = [bin_dir / "text_driver", tokenizer]
    done = subprocess.run(command, input=lines.encode(), capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(answers) == len(requests)
    return answers


def hub_tokenizer(name):
    """A folder in the Hugging Face cache that has a model's tokenizer, downloaded if need be."""
    hub = pytest.importorskip("huggingface_hub")
    files = ["config.json", "tokenizer.json", "tokenizer_config.json"]
    for options in ({"local_files_only": True}, {}):
        try:
            folder = Path(hub.snapshot_download(name, allow_patterns=[*files, "vocab.*"], **options))
        except OSError:
            continue
        if all((folder / file).is_file() for file in files) and any(folder.glob("vocab.*")):
            return folder
    pytest.skip(f"needs the tokenizer of {name}, which could not be downloaded")


def unpacked(shared, name, folder):
    """Copies a shared tokenizer.json and its config into `folder`, without the xz."""
    source = shared / "data" / "tokenizers" / name
    packed = source / "tokenizer.json.xz"
    content = lzma.decompress(packed.read_bytes()) if packed.exists() else (source / "tokenizer.json").read_bytes()
    (folder / "tokenizer.json").write_bytes(content)
    shutil.copyfile(source / "tokenizer_config.json", folder / "tokenizer_config.json")
    return folder
