"""Whatever goes wrong under mpirun, every rank ends within 10 seconds, and one message names the cause."""

import os
import re
import shutil
import signal
import subprocess
import time
import uuid
from pathlib import Path

import pytest
from llama_models import Weft, random_model
from mpi_jobs import Ranks, TwoHosts, processes_of
from open_files import bytes_being_written

safetensors = pytest.importorskip("safetensors.numpy")

PROMISED_SECONDS = 10
FEW_TOKENS = ("--tokens", "1,2,3", "-o")


class Job:
    def __init__(self, ranks, *arguments):
        self.program, self.marker = ranks.program, uuid.uuid4().hex
        environment = {**os.environ, "WEFT_TEST_JOB": self.marker}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.mpirun = subprocess.Popen(ranks.command(*arguments), env=environment, **pipes)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.ranks().values():
            os.kill(process, signal.SIGKILL)
        self.mpirun.kill()
        self.mpirun.wait()

    def ranks(self):
        return processes_of(self.program, self.marker)

    def wait_for(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert self.mpirun.poll() is None and time.monotonic() < deadline
            time.sleep(0.02)

    def end(self):
        """Gives stderr, once mpirun has failed and no rank is left."""
        deadline = time.monotonic() + PROMISED_SECONDS
        _, errors = self.mpirun.communicate(timeout=PROMISED_SECONDS)
        while self.ranks():
            assert time.monotonic() < deadline
            time.sleep(0.05)
        assert self.mpirun.returncode != 0
        return errors.decode()


def messages(errors):
    return re.findall(r"^weft: .*", errors, re.MULTILINE)


def refusal(ranks, *arguments):
    with Job(ranks, *arguments) as job:
        (message,) = messages(job.end())
        assert job.mpirun.returncode == 2
    return message


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    random_model("qwen2").save_pretrained(folder)
    return folder


@pytest.fixture
def ranks(bin_dir, tmp_path):
    return Ranks(bin_dir, tmp_path, 3)


def endless(ranks, model, *flags):
    """A job that is in the middle of its passes, with a partial file open."""
    output = ranks.scratch / "out" / "logits.npy"
    output.parent.mkdir()
    tokens = ",".join(["1"] * 60000)
    job = Job(ranks, "logits", model, "--tokens", tokens, "--context", 60000, "--chunk", 1, "-o", output, *flags)
    try:
        job.wait_for(lambda: any(bytes_being_written(rank, output.parent) > 10000 for rank in job.ranks().values()))
    except BaseException:
        job.__exit__()
        raise
    return job


def test_a_fault_that_every_rank_meets_is_told_once(ranks, model, tmp_path):
    output = tmp_path / "logits.npy"
    assert "absent.gguf" in refusal(ranks, "logits", tmp_path / "absent.gguf", *FEW_TOKENS, output)
    assert "token 301 is outside the vocabulary" in refusal(ranks, "logits", model, "--tokens", 301, "-o", output)
    assert "without mpirun" in refusal(ranks, "logits", model, *FEW_TOKENS, output, "--save-state", tmp_path / "s")
    with Job(ranks, "logits", model, "--no-such-flag", *FEW_TOKENS, output) as job:
        assert job.end().count("--no-such-flag") == 1


def test_a_fault_in_the_last_ranks_share_is_told_by_rank_0(ranks, model, tmp_path):
    damaged = Path(shutil.copytree(model, tmp_path / "damaged"))
    tensors = safetensors.load_file(damaged / "model.safetensors")
    tensors["model.layers.1.mlp.up_proj.weight"][-1, 0] = float("nan")
    safetensors.save_file(tensors, damaged / "model.safetensors")
    message = refusal(ranks, "logits", damaged, *FEW_TOKENS, tmp_path / "logits.npy")
    assert re.fullmatch(r"weft: rank 2: .*up_proj\.weight holds a NaN or an infinity, in row 171", message)


@pytest.mark.parametrize("victim", [0, 2])
def test_a_killed_rank_ends_the_others(ranks, model, victim):
    with endless(ranks, model) as job:
        os.kill(job.ranks()[victim], signal.SIGKILL)
        errors = job.end()
    assert re.findall(r"process rank (\d) .* exited on signal 9", errors) == [str(victim)]
    assert not messages(errors)
    assert not (ranks.scratch / "out" / "logits.npy").exists()


def test_a_killed_mpirun_ends_its_ranks(ranks, model):
    with endless(ranks, model) as job:
        job.mpirun.kill()
        job.end()


def test_a_frozen_rank_is_given_up_on(ranks, model):
    with endless(ranks, model, "--rank-timeout", 1) as job:
        os.kill(job.ranks()[1], signal.SIGSTOP)
        (message,) = messages(job.end())
    assert "has not answered for 1 s" in message


def test_a_killed_rank_on_another_host_ends_the_others(bin_dir, tmp_path, model):
    with TwoHosts(tmp_path) as hosts, endless(Ranks(bin_dir, tmp_path, 2, hosts.launcher()), model) as job:
        os.kill(job.ranks()[1], signal.SIGKILL)
        assert re.findall(r"process rank (\d) .* exited on signal 9", job.end()) == ["1"]


@pytest.fixture(scope="module")
def turbomind(bin_dir, model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("turbomind") / "two"
    Weft(bin_dir, folder.parent).run("convert", model, folder, "--format", "turbomind", "--ranks", 2)
    return folder


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("change", [None, -2, 2], ids=["missing", "short", "oversized"])
def test_a_bad_rank_file_is_named(bin_dir, tmp_path, turbomind, rank, change):
    folder = Path(shutil.copytree(turbomind, tmp_path / "damaged"))
    (file,) = folder.rglob(f"layers.1.feed_forward.w2.{rank}.weight")
    size = file.stat().st_size
    if change is None:
        file.unlink()
    else:
        os.truncate(file, size + change)
    message = refusal(Ranks(bin_dir, tmp_path, 2), "logits", folder, *FEW_TOKENS, tmp_path / "logits.npy")
    assert file.name in message
    assert change is None or (str(size) in message and str(size + change) in message)


def test_a_wrong_rank_count_is_named(ranks, turbomind, tmp_path):
    message = refusal(ranks, "logits", turbomind, *FEW_TOKENS, tmp_path / "logits.npy")
    assert message.endswith("was written for 2 ranks, but 3 were started; it runs on 2 or on 1")
