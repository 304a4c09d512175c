"""Hugging Face names in the weft program, with the real `hf` and a hub on the loopback interface.

WEFT_HF names another `hf` to test, such as that of an older huggingface_hub.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

FIXTURES = Path(__file__).resolve().parents[1] / "compatibility" / "files"
NAME = "someone/tiny"
COMMIT = "1" * 40
SNAPSHOT = f"models--someone--tiny/snapshots/{COMMIT}"
MODEL = {file.name: file.read_bytes() for file in (FIXTURES / "llama").iterdir()}
FILES = MODEL | {
    "pytorch_model.bin": b"x",
    "m-Q4_K_M.gguf": (FIXTURES / "llama.gguf").read_bytes(),
    "m-Q8_0.gguf": b"x",
}


class Hub(BaseHTTPRequestHandler):
    """The routes that a download takes."""

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        self.server.asked.append(path)
        status, body = 200, FILES.get(path.removeprefix(f"/{NAME}/resolve/{COMMIT}/"))
        if path.startswith(f"/api/models/{NAME}/tree/"):
            tree = [
                {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
                for name, data in FILES.items()
            ]
            body = json.dumps(tree).encode()
        elif path.startswith(f"/api/models/{NAME}"):
            body = json.dumps({"id": NAME, "sha": COMMIT, "siblings": [{"rfilename": name} for name in FILES]}).encode()
        elif body is None:
            status, body = 404, b"{}"
        self.send_response(status)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    """The server, with the paths that it was `asked` for and an `env` that leads `hf` to it and nowhere else."""
    pytest.importorskip("huggingface_hub")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "hf").symlink_to(os.environ.get("WEFT_HF", Path(sys.executable).with_name("hf")))
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked = []
        server.env = {
            "PATH": str(tmp_path / "bin"),
            "HOME": str(tmp_path),
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_DISABLE_UPDATE_CHECK": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
        }
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def weft(bin_dir, tmp_path):
    """Runs the program in tmp_path. Gives stdout, or stderr if it is meant to fail."""

    def run(*arguments, env, status=0):
        command = [bin_dir / "weft", *arguments]
        done = subprocess.run(command, input=b"a b", capture_output=True, env=env, cwd=tmp_path, timeout=120)
        assert done.returncode == status, done.stderr.decode()
        return (done.stderr if status else done.stdout).decode()

    return run


def reply(weft, model, env):
    return weft("run", model, "-", "--raw", "-n", "4", "--seed", "1", "-t", "1", env=env)


def cached(cache):
    return {file.name for file in (cache / SNAPSHOT).iterdir()}


def fill(cache):
    shutil.copytree(FIXTURES / "llama", cache / SNAPSHOT)
    (cache / "models--someone--tiny" / "refs").mkdir()
    (cache / "models--someone--tiny" / "refs" / "main").write_text(COMMIT)


def test_a_name_is_downloaded_once(weft, hub, tmp_path):
    cache = tmp_path / ".cache" / "huggingface" / "hub"
    assert json.loads(weft("tokenize", NAME, "--file", "-", env=hub.env))
    assert cached(cache) == MODEL.keys() - {"model.safetensors"}
    assert reply(weft, NAME, hub.env) == reply(weft, FIXTURES / "llama", hub.env)
    assert reply(weft, f"{NAME}:q4_k_m", hub.env) == reply(weft, FIXTURES / "llama.gguf", hub.env)
    assert cached(cache) == {*MODEL, "m-Q4_K_M.gguf"}

    hub.asked.clear()
    weft("info", NAME, env=hub.env)
    weft("info", f"{NAME}:Q4_K_M", env=hub.env)
    assert not hub.asked
    assert "nobody/nothing: is not a file, and hf could not" in weft("info", "nobody/nothing", env=hub.env, status=2)


def test_a_cache_without_its_tokenizer_is_completed_where_the_client_keeps_it(weft, hub, tmp_path):
    env = hub.env | {"HF_HOME": "~/${DISK}/$USER", "DISK": "big disk", "USER": "ada"}
    subprocess.run([tmp_path / "bin" / "hf", "download", NAME, "config.json", "model.safetensors"], env=env, check=True)
    hub.asked.clear()
    assert reply(weft, NAME, env) == reply(weft, FIXTURES / "llama", env)
    assert cached(tmp_path / "big disk" / "ada" / "hub") == MODEL.keys()
    assert not any(path.endswith("model.safetensors") for path in hub.asked)


@pytest.mark.parametrize(
    ("variables", "folder"),
    [
        ({"HF_HUB_CACHE": "~/a", "HUGGINGFACE_HUB_CACHE": "b", "HF_HOME": "c"}, "a"),
        ({"HUGGINGFACE_HUB_CACHE": "$HOME/$UNSET/${HOME/$", "HF_HOME": "c"}, "$UNSET/${HOME/$"),
        ({"HF_HOME": "~no-such-user", "XDG_CACHE_HOME": "d"}, "~no-such-user/hub"),
        ({"HF_HOME": "", "XDG_CACHE_HOME": "~"}, "huggingface/hub"),
    ],
)
def test_the_cache_is_found_by_the_clients_rules(weft, tmp_path, variables, folder):
    fill(tmp_path / folder)
    env = {"PATH": str(tmp_path), "HOME": str(tmp_path), **variables}
    assert json.loads(weft("tokenize", NAME, "--file", "-", env=env))


def test_a_mistyped_path_is_not_sent_to_the_hub(weft, hub, tmp_path):
    (tmp_path / "someone").mkdir()
    for typo in (NAME, f"{NAME}:Q4_K_M"):
        assert "since someone is a folder here" in weft("info", typo, env=hub.env, status=2)
    for typo in ("absent/m.gguf", "absent/m.pt", "m.gguf", "a/b/c", "a/../b", "a/b;c", "--help/x"):
        assert f"{typo}: cannot open it" in weft("info", "--", typo, env=hub.env, status=2)
    fill(tmp_path / ".cache" / "huggingface" / "hub")
    weft("info", NAME, env=hub.env)
    assert not hub.asked


def test_the_client_is_called_in_the_one_way_that_every_version_takes(weft, tmp_path):
    """Before 1.0 it keeps only the last --include, later each takes one pattern, and a lone name is no pattern."""
    env = {"PATH": str(tmp_path), "HOME": str(tmp_path)}
    assert "pip install huggingface_hub" in weft("run", "Hi", env=env, status=2)
    (tmp_path / "hf").write_text('#!/bin/sh\necho "$@" > called\n')
    (tmp_path / "hf").chmod(0o755)
    weft("info", f"{NAME}:m.gguf", env=env, status=2)
    cache = tmp_path / ".cache" / "huggingface" / "hub"
    assert (tmp_path / "called").read_text() == f"download {NAME} m.gguf m.gguf --cache-dir {cache}\n"
