"""Nothing is lost: no output of the weft program replaces an input or a protected file, or is left half written."""

import os
import resource
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from open_files import bytes_being_written

FILES = Path(__file__).resolve().parents[1] / "compatibility" / "files"


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def weft(bin_dir, tmp_path):
    """Runs a command line in a folder that has a model, m, and gives its stderr."""
    shutil.copytree(FILES / "llama", tmp_path / "m", copy_function=shutil.copyfile)

    def run(line, status=0, **options):
        command = [bin_dir / "weft", *line.split(), "-t1"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120, **options)
        assert done.returncode == status, done.stderr
        return done.stderr

    return run


WRITERS = [
    "logits m --tokens 1,2 -o {}",
    "logits m --tokens 1,2 -o out.npy --save-state {}",
    "compare m --against m --tokens 1,2 --report {}",
    "convert m {} --format gguf --force",
]


@pytest.mark.parametrize("line", WRITERS)
def test_no_output_is_a_file_of_the_model_or_a_protected_one(weft, tmp_path, line):
    (tmp_path / "link").symlink_to("m/config.json")
    (tmp_path / "hard").hardlink_to(tmp_path / "m/tokenizer.json")
    (tmp_path / "kept").write_text("mine")
    (tmp_path / "kept").chmod(0o444)
    before = contents(tmp_path)
    for name in ("m/model.safetensors", "link", "hard"):
        assert f"{name}: is an input" in weft(line.format(name), 2)
    assert "kept: is write-protected" in weft(line.format("kept"), 2)
    assert contents(tmp_path) == before


def test_no_output_is_a_file_beside_the_weights_or_the_one_on_stdin(weft, tmp_path):
    (tmp_path / "ids").write_text("1 2")
    before = contents(tmp_path)
    assert "is an input" in weft("logits m/model.safetensors --tokens 1 -o m/config.json", 2)
    for line in ("logits m --tokens - -o ids", "compare m --against m --text - --report ids"):
        with (tmp_path / "ids").open() as ids:
            assert "is an input" in weft(line, 2, stdin=ids)
    assert contents(tmp_path) == before


def test_results_may_be_written_again_in_the_models_folder(weft):
    for _ in range(2):
        weft("logits m --tokens 1 -o m/logits.npy --save-state m/prompt.state")
        weft("convert m m/model.gguf")


def test_another_models_folder_is_replaced_only_by_force_and_a_protected_one_never(weft, tmp_path):
    mine = Path(shutil.copytree(tmp_path / "m", tmp_path / "mine"))
    (mine / "chat_template.jinja").write_text("my template")
    before = contents(tmp_path)
    assert "mine: is not empty" in weft("convert m mine", 2)
    mine.chmod(0o555)
    assert "mine: is write-protected" in weft("convert m mine --force", 2)
    assert contents(tmp_path) == before
    mine.chmod(0o755)
    weft("convert m mine --force")
    assert {file.name for file in mine.iterdir()} == {file.name for file in (tmp_path / "m").iterdir()}


@pytest.mark.parametrize("line", [*WRITERS, "convert m {}", "convert m {} --format turbomind"])
def test_a_limit_on_file_sizes_is_an_error_and_leaves_nothing(weft, tmp_path, line):
    before = contents(tmp_path)
    limit = 1024 if "--save-state" in line else 256  # the first lets the logits through
    errors = weft(line.format("out"), 2, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)))
    assert "cannot write it: File too large" in errors
    assert contents(tmp_path) == before


@contextmanager
def writing_logits(bin_dir, folder, ignored=()):
    """A process that is in the middle of an output."""

    def prepare():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for number in (signal.SIGHUP, signal.SIGQUIT):
            signal.signal(number, signal.SIG_IGN if number in ignored else signal.SIG_DFL)

    command = [bin_dir / "weft", "logits", FILES / "rwkv.bin", "--tokens", "-", "-o", folder / "out.npy", "--chunk=1"]
    with subprocess.Popen([*command, "-t1"], stdin=subprocess.PIPE, preexec_fn=prepare) as process:
        try:
            process.stdin.write(b"1 " * 500000)
            process.stdin.close()
            while process.poll() is None and bytes_being_written(process.pid, folder) == 0:
                time.sleep(0.002)
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGXCPU", "SIGKILL"])
def test_the_program_dies_of_its_signal_and_leaves_nothing(bin_dir, tmp_path, name):
    with writing_logits(bin_dir, tmp_path) as process:
        process.send_signal(signal.Signals[name])
        assert process.wait(120) == -signal.Signals[name]
    assert contents(tmp_path) == {}


def test_a_signal_that_nohup_ignores_stays_ignored(bin_dir, tmp_path):
    with writing_logits(bin_dir, tmp_path, ignored=[signal.SIGHUP]) as process:
        process.send_signal(signal.SIGHUP)
        process.send_signal(signal.SIGTERM)
        assert process.wait(120) == -signal.SIGTERM


def test_a_file_that_is_cut_short_while_it_is_read_is_an_error(bin_dir, tmp_path):
    reference, rows = tmp_path / "reference.npy", 100000
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': ({rows}, 48), }}".ljust(117) + "\n"
    reference.write_bytes(b"\x93NUMPY\1\0\x76\0" + header.encode() + b"\1" * (rows * 48 * 4))
    command = [bin_dir / "weft", "compare", FILES / "rwkv.bin", "--against", reference, "--tokens", "-", "--chunk=1"]
    with subprocess.Popen([*command, "-t1"], stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdin.write(b"1 " * rows)
        process.stdin.close()
        while process.poll() is None and b"reference.npy" not in Path(f"/proc/{process.pid}/maps").read_bytes():
            time.sleep(0.002)
        os.truncate(reference, 0)
        assert b"reference.npy: was cut short" in process.stderr.read()
    assert process.returncode == 2
