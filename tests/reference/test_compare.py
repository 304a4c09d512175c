"""weft compare, against the same metrics in NumPy."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

sys.path.append(str(Path(__file__).resolve().parents[2] / "bench"))
import synth_rwkv  # noqa: E402

TOKENS = list(b"It was the best of times, it was the worst of times.")


def ids(tokens):
    return ",".join(map(str, tokens))


@pytest.fixture
def weft(bin_dir):
    return lambda *args: subprocess.run([bin_dir / "weft", *map(str, args)], capture_output=True, text=True)


@pytest.fixture
def compare(weft):
    def run(model, reference, *flags, code=0):
        done = weft("compare", model, "--against", reference, "--json", *flags)
        assert done.returncode == code, done.stderr
        return json.loads(done.stdout) if code < 2 else done.stderr

    return run


@pytest.fixture
def logits(weft, tmp_path):
    def run(model, tokens, *flags):
        done = weft("logits", model, "--tokens", ids(tokens), "-o", tmp_path / "own.npy", *flags)
        assert done.returncode == 0, done.stderr
        return np.load(tmp_path / "own.npy")

    return run


@pytest.fixture
def llama(shared):
    return shared / "data" / "llama" / "stories260K-f32.gguf"


@pytest.fixture
def rwkv(shared):
    return shared / "data" / "rwkv" / "tiny-rwkv-5v2-730K-FP32.bin"


def log_softmax(x):
    x = x - x.max(-1, keepdims=True)
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


def metrics(actual, reference, windows):
    actual, reference = actual.astype(np.float64), reference.astype(np.float64)
    error, q, p = actual - reference, log_softmax(actual), log_softmax(reference)
    following = np.array([token for window in windows for token in [*window[1:], -1]])
    rows = np.flatnonzero(following >= 0)
    return {
        "rows": len(actual),
        "max_error": np.abs(error).max(),
        "mean_abs_error": np.abs(error).mean(),
        "mean_error": error.mean(),
        "mse": np.square(error).mean(),
        "kl": (np.exp(p) * (p - q)).sum(-1).mean(),
        "top1_agreement": (actual.argmax(-1) == reference.argmax(-1)).mean(),
        "perplexity": np.exp(-q[rows, following[rows]].mean()),
        "reference_perplexity": np.exp(-p[rows, following[rows]].mean()),
    }


def assert_matches(report, expected):
    assert {name: report[name] for name in expected} == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("family", ["llama", "rwkv"])
def test_metrics_match_numpy_against_a_model_or_its_logits(compare, logits, request, tmp_path, family):
    model = request.getfixturevalue(family)
    reference = logits(model, TOKENS)
    np.save(tmp_path / "reference.npy", reference)
    flags = ["--weights", "q4_0", "--tokens", ids(TOKENS)]
    report = compare(model, model, *flags)
    assert_matches(report, metrics(logits(model, TOKENS, "--weights", "q4_0"), reference, [TOKENS]))
    assert report["kl"] > 0 and report["passed"] and report["failures"] == []
    for against in (model, tmp_path / "reference.npy"):
        assert compare(model, against, *flags, "--chunk", 7) == report


def test_the_reference_takes_no_flag_that_changes_logits_but_its_own(compare, llama):
    flags = "--tokens", ids(TOKENS[:8]), "--weights", "q8_0", "--ref-weights", "q8_0", "--max-error", 0
    for name, value in [("kv", "q8_0"), ("activations", "f32")]:
        assert compare(llama, llama, *flags, f"--{name}", value, code=1)["max_error"] > 0
        assert compare(llama, llama, *flags, f"--{name}", value, f"--ref-{name}", value)["max_error"] == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_only_as_much_of_a_text_is_read_as_its_first_tokens_need(compare, weft, llama, tmp_path, encoding):
    text, story = tmp_path / "story.txt", "Lily \U0001f600 lik\u00e9d it.\r\n" * 2000
    text.write_text(story[:2000].replace("\r", ""), encoding="utf-8")
    first = [1, *json.loads(weft("tokenize", llama, "--file", text).stdout)[:19]]
    expected = compare(llama, llama, "--kv", "q8_0", "--tokens", ids(first))
    text.write_bytes(f"\ufeff{story}\0".encode(encoding))  # a zero is refused, if it is read
    assert compare(llama, llama, "--kv", "q8_0", "--text", text, "-n", 20) == expected
    assert "zero" in compare(llama, llama, "--text", text, code=2)


def test_a_text_is_cut_into_windows_that_each_start_afresh(compare, logits, weft, llama, tmp_path):
    text = tmp_path / "story.txt"
    text.write_text("Once upon a time, there was a little girl named Lily. She loved to play in the park. " * 3)
    body = json.loads(weft("tokenize", llama, "--file", text).stdout)[:49]
    windows = [[1, *body[first : first + 15]] for first in range(0, 49, 15)]
    report = compare(llama, llama, "--weights", "q4_0", "--text", text, "--context", 16, "-n", 50)
    actual = np.concatenate([logits(llama, window, "--weights", "q4_0") for window in windows])
    assert_matches(report, metrics(actual, np.concatenate([logits(llama, window) for window in windows]), windows))
    assert report["tokens"] == 50


def test_a_long_sequence_runs_in_less_memory_than_its_logits_take(bin_dir, tmp_path):
    model, shape, count = tmp_path / "wide.bin", synth_rwkv.Shape("4", vocab=32768, dim=32, layers=1, ffn=32), 2560
    synth_rwkv.write_bin(model, shape, synth_rwkv.checkpoint(shape), half=False)
    command = [bin_dir / "weft", "compare", model, "--against", model, "--tokens", ids(range(count)), "--json", "-t1"]
    # A limit on private memory, since a child's peak of resident memory starts from this large process's.
    limited = f'ulimit -d {count * shape.vocab * 4 // 1024} && exec "$@"'
    done = subprocess.run(["sh", "-c", limited, "sh", *command], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["rows"] == count


def test_recorded_logits_pass_as_npy_and_as_raw_floats(compare, llama, rwkv):
    tokens = json.loads((llama.parent / "greedy.json").read_text())["tokens"][:64]
    report = compare(llama, llama.parent / "logits_64.npy", "--tokens", ids(tokens), "--kv", "f32", "--max-error", 1e-4)
    assert (report["rows"], report["top1_agreement"]) == (64, 1)
    report = compare(rwkv, rwkv.parent / "expected-logits-5v2-730K.bin", "--tokens", "34,105,110", "--max-error", 1e-4)
    assert (report["tokens"], report["rows"], report["perplexity"]) == (3, 1, None)


def test_a_reference_is_told_by_its_content(compare, logits, rwkv, tmp_path):
    right, path = logits(rwkv, TOKENS), tmp_path / "reference"
    for array in (right[None], right[-1], right[-1:], right.astype("f8"), right.astype("f2"), np.asfortranarray(right)):
        with path.open("wb") as file:
            np.save(file, array)
        rows = array.reshape(-1, 256)
        report = compare(rwkv, path, "--tokens", ids(TOKENS))
        assert report["rows"] == len(rows)
        assert report["max_error"] == np.abs(right[-len(rows) :].astype("f8") - rows).max()
    for raw in (b"{" + right[-1].tobytes()[1:], bytes(1024)):  # as JSON begins, and as a failed download does
        path.write_bytes(raw)
        assert compare(rwkv, path, "--tokens", ids(TOKENS))["rows"] == 1


@pytest.mark.parametrize("name", ["max_error", "mean_error", "mean_abs_error", "mse", "kl"])
def test_each_limit_sets_the_exit_code(compare, logits, rwkv, tmp_path, name):
    path, flag = tmp_path / "noisy.npy", "--max-" + name.removeprefix("max_").replace("_", "-")
    np.save(path, logits(rwkv, TOKENS) + np.random.default_rng(1).normal(0.1, 0.3, (len(TOKENS), 256)).astype("f4"))
    value = abs(compare(rwkv, path, "--tokens", ids(TOKENS))[name])
    assert compare(rwkv, path, "--tokens", ids(TOKENS), flag, value * 1.001)["passed"]
    report = compare(rwkv, path, "--tokens", ids(TOKENS), flag, value * 0.999, code=1)
    assert not report["passed"] and [failure.split()[0] for failure in report["failures"]] == [name]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_nan_fails_with_or_without_limits(weft, compare, logits, bin_dir, rwkv, tmp_path, bad):
    path, array = tmp_path / "bad.npy", logits(rwkv, TOKENS)
    array[3, 200] = bad
    np.save(path, array)
    assert compare(rwkv, path, "--tokens", ids(TOKENS), "--max-error", 1e30, code=1)["max_error"] is None
    arguments = ["compare", rwkv, "--against", path, "--tokens", ids(TOKENS)]
    done = weft(*arguments)
    assert done.returncode == 1 and "NaN" in done.stderr
    assert dict(line.split() for line in done.stdout.splitlines())["max_error"] == str(bad)
    reader, writer = os.pipe()
    os.close(reader)
    unread = subprocess.run([bin_dir / "weft", *arguments], stdout=writer, stderr=subprocess.DEVNULL)
    os.close(writer)
    assert unread.returncode == 1


def test_bad_input_exits_with_2_and_says_why(compare, llama, rwkv, tmp_path):
    np.save(tmp_path / "short.npy", np.zeros((2, 256), "f4"))
    np.save(tmp_path / "ints.npy", np.zeros((3, 256), "i4"))
    (tmp_path / "raw").write_bytes(b"\x01" * 1020)
    (tmp_path / "empty.txt").touch()
    three = ["--tokens", "1,2,3"]
    for model, reference, flags, words in [
        (rwkv, tmp_path / "short.npy", three, "short.npy: its shape is [2, 256], but it must be [3, 256]"),
        (rwkv, tmp_path / "ints.npy", three, "ints.npy: its dtype is i32"),
        (rwkv, tmp_path / "raw", three, "has 1020 bytes where raw f32 logits for a vocabulary of 256 take 1024"),
        (rwkv, tmp_path / "absent.npy", three, "absent.npy"),
        (rwkv, llama, three, "its vocabulary is 512"),
        (rwkv, rwkv, ["--tokens", "1,256"], "token 256 is outside the vocabulary"),
        (rwkv, rwkv, [], "either --tokens or --text"),
        (rwkv, rwkv, [*three, "--text", tmp_path / "empty.txt"], "either --tokens or --text"),
        (llama, llama, ["--text", tmp_path / "empty.txt"], "empty.txt: holds no text"),
        (llama, llama, [*three, "--context", 2], "there are 3 tokens"),
        (rwkv, rwkv, [*three, "--max-kl", -1], "the limit on kl is -1"),
        (rwkv, rwkv, [*three, "--max-kl", "nan"], "the limit on kl is nan"),
        (rwkv, rwkv, [*three, "--max-kl", ""], "--max-kl"),
    ]:
        assert words in compare(model, reference, *flags, code=2)
