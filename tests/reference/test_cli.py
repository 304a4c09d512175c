"""The weft program as its users meet it: streams, exit codes, signals, encodings and the Hugging Face cache."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from llama_models import Weft, random_model

tokenizers = pytest.importorskip("tokenizers")

DEFAULT = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENDLESS = ("--raw", "--context", 1000000, "--seed", 1)


@pytest.fixture
def weft(bin_dir, tmp_path):
    return Weft(bin_dir, tmp_path)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A random model with a token for each byte, and none that ends a text."""
    folder = tmp_path_factory.mktemp("a modèl")
    random_model("llama", bos_token_id=None, eos_token_id=None).save_pretrained(folder)
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    words = tokenizers.Tokenizer(tokenizers.models.BPE({piece: i for i, piece in enumerate(alphabet)}, []))
    words.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    words.decoder = tokenizers.decoders.ByteLevel()
    words.save(str(folder / "tokenizer.json"))
    return folder


@pytest.mark.usefixtures("smollm2")
def test_the_default_model_answers_on_stdout_with_timings_on_stderr(weft):
    done = weft.run("run", "What is the capital of France?", "--temp", 0)
    assert done.stdout == b"The capital of France is Paris.\n"
    assert b"tokens" in done.stderr
    assert b"\r" not in done.stderr


def test_chat_remembers_reuses_its_prefix_and_resets(weft, smollm2):
    lines = "My name is Ada.\r\n\nWhat is my name?\n/reset\nWhat is my name?\n/exit\nunread\n"
    done = weft.run("chat", smollm2, "--temp", 0, "-n", 24, "--json", "--system", "Be brief.", stdin=lines.encode())
    first, second, third = map(json.loads, done.stdout.splitlines())
    assert "Ada" in second["reply"]
    assert second["reused_tokens"] >= first["prompt_tokens"]
    assert "Ada" not in third["reply"]
    assert third["prompt_tokens"] < second["prompt_tokens"]


def test_the_examples_run(bin_dir, smollm2):
    asked = b"What is the capital of France?\n"
    assert b"Paris" in subprocess.check_output([bin_dir / "example-chat", smollm2], input=asked)
    assert b"Paris" in subprocess.check_output([bin_dir / "example-static_llama", smollm2])


def test_a_seed_repeats_and_each_sampling_flag_counts(weft, model):
    def reply(*flags):
        return weft.json("run", model, "Hi", "--raw", "-n", 80, *flags)["reply"]

    plain = reply("--seed", 1)
    assert reply("--seed", 1, "--threads", 3) == plain
    assert reply("--seed", 2) != plain
    assert reply() != reply()
    for flag, value in [("--top-k", 1), ("--top-p", 0), ("--min-p", 1)]:
        assert reply(flag, value) == reply("--temp", 0)
    for flag in ("--repeat-penalty", "--presence-penalty"):
        assert reply("--seed", 1, flag, 5) != plain
    stop = next(letter for letter in plain[10:] if letter.isascii() and letter.isalpha())
    assert reply("--seed", 1, "--stop", "never seen", "--stop", stop) == plain.partition(stop)[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_prompts_and_texts_read_the_same_in_any_encoding(weft, model, tmp_path, encoding):
    flags = ("--raw", "-n", 8, "--seed", 1)
    expected = weft.json("run", model, "Grüße\n世界", *flags)
    file = tmp_path / "prömpt file.txt"
    file.write_bytes("Grüße\r\n世界\r\n".encode(encoding))
    assert weft.json("run", model, "--file", file, *flags) == expected
    assert weft.json("run", model, "-", *flags, stdin=file.read_bytes()) == expected
    ids = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json")).encode("Grüße\r\n世界\r\n").ids
    for source in (model, model / "tokenizer.json", model / "model.safetensors"):
        assert json.loads(weft.run("tokenize", source, "--file", file).stdout) == ids


@pytest.mark.parametrize("mode", [["--raw"], ["--chat-format", "chatml", "--system", "Be brief."]])
def test_a_file_of_prompts_gets_in_order_the_replies_that_each_gets_alone(weft, model, tmp_path, mode):
    prompts = ["one", "x" * 150, "three", "4", "five"]
    file = tmp_path / "prompts.jsonl"
    file.write_text("".join(json.dumps({"prompt": prompt}) + "\n\n" for prompt in prompts))
    flags = ("-n", 20, "--seed", 3, "--stop", "a", "--stop", "B", *mode)
    lines = weft.run("run", model, "--prompts", file, "--batch", 3, *flags).stdout.splitlines()
    assert [json.loads(line) for line in lines] == [weft.json("run", model, prompt, *flags) for prompt in prompts]
    file.write_text('{"prompt": "a"}\n{"text": "b"}\n')
    assert "prompts.jsonl:2: prompt is missing" in weft.refusal("run", model, "--prompts", file, *flags)


def test_info_and_bench_report_sizes_and_speeds(weft, model):
    done = weft.run("info", model, "--weights", "q4_0", "--tensors", "--json")
    facts = json.loads(done.stdout)
    assert (facts["architecture"], facts["layers"], facts["tokenizer_size"]) == ("llama", 3, 256)
    assert facts["tensors_by_dtype"] == {"f16": 3, "f32": 7, "q4_0": 20}
    assert sum(tensor["bytes"] for tensor in facts["tensors"]) == facts["weight_bytes"]
    assert b"down_proj.weight and 2 more: held in f16" in done.stderr
    assert facts["instruction_set"].encode() in weft.run("info", model).stdout

    report = weft.json("bench", model, "-p", 40, "-n", 8, "-d", 300, "-r", 3, "--batch", 2)
    assert report["prompt_tps"] == np.median(report["prompt_samples"]) > 0
    assert report["decode_tps"] == np.median(report["decode_samples"]) > 0
    assert report["multiply_adds_per_token"] == 3 * 64 * (4 * 64 + 3 * 172)
    assert report["weight_bytes_per_token"] < weft.json("info", model)["weight_bytes"]
    assert weft.json("bench", model, "-p", 0, "-n", 2)["prompt_tps"] is None


def test_a_model_without_a_tokenizer_serves_what_needs_no_text(weft, model, tmp_path):
    random_model("llama").save_pretrained(tmp_path)
    assert np.array_equal(weft.logits(tmp_path, [1, 2]), weft.logits(model, [1, 2]))
    assert "--tokenizer" in weft.json("info", tmp_path)["no_tokenizer"]
    assert "--tokenizer" in weft.refusal("run", tmp_path, "Hi", "--raw")
    assert weft.json("run", tmp_path, "Hi", "--raw", "-n", 1, "--tokenizer", model)["generated_tokens"] == 1


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("", "subcommand"),
        ("run", "PROMPT"),
        ("run MODEL Hi", "--chat-format"),
        ("run MODEL Hi --chat-format nonesuch", "chatml"),
        ("run MODEL Hi --raw --system S", "--system"),
        ("run MODEL Hi --raw -n -1", "-n"),
        ("run MODEL Hi --raw --top-p 2", "top_p"),
        ("run MODEL Hello --raw --context 4", "the context is full"),
        ("run MODEL --file absent.txt", "absent.txt"),
        ("info MODEL --device tpu", "--device"),
        ("info MODEL --weights q3", "q4_0"),
        ("info MODEL --kv q8", "--kv"),
        ("info MODEL --threads 5000", "threads"),
        ("info models/absent.gguf", "models/absent.gguf: cannot open"),
        ("logits MODEL --tokens 1,x -o OUT", '"x"'),
        ("logits MODEL --tokens 1,301 -o OUT --chunk 1", "token 301"),
        ("logits MODEL --tokens 1,2 -o OUT --context 1", "the context is full"),
        ("logits MODEL --tokens 1 -o /dev/full", "/dev/full"),
        ("bench MODEL -r 0", "-r"),
    ],
)
def test_bad_usage_or_input_exits_with_2_and_says_why(weft, model, tmp_path, arguments, named):
    words = [{"MODEL": model, "OUT": tmp_path / "out.npy"}.get(word, word) for word in arguments.split()]
    assert named in weft.refusal(*words)
    assert not list(tmp_path.iterdir())


def test_a_reply_that_fills_the_context_says_so(weft, model):
    done = weft.run("run", model, "Hi", "--raw", "--context", 10)
    assert b"the context is full at 10 tokens" in done.stderr


@pytest.mark.parametrize("ending", ["ctrl-c", "closed pipe"])
def test_a_run_ends_cleanly(weft, model, ending):
    command = weft.command("run", model, "Hi", *ENDLESS)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            start = os.read(process.stdout.fileno(), 1)
            if ending == "ctrl-c":
                process.send_signal(signal.SIGINT)
                assert (start + process.stdout.read()).decode().endswith("\n")
                assert process.wait(60) == 130
            else:
                process.stdout.close()
                assert process.wait(60) == 0
                assert process.stderr.read() == b""
        finally:
            process.kill()


FAKE_HF = """#!{python}
import fnmatch, json, pathlib, shutil, sys
words = sys.argv[1:]
with open({log!r}, "a") as log:
    print(json.dumps(words), file=log)
print("noise on stdout")
if words[1] != {name!r}:
    sys.exit(1)
repository = pathlib.Path(words[words.index("--cache-dir") + 1], "models--" + words[1].replace("/", "--"))
for folder in ("refs", "snapshots/abc"):
    (repository / folder).mkdir(parents=True, exist_ok=True)
(repository / "refs/main").write_text("abc")
for file in pathlib.Path({model!r}).iterdir():
    if any(fnmatch.fnmatch(file.name, words[i + 1]) for i, word in enumerate(words) if word == "--include"):
        shutil.copy(file, repository / "snapshots/abc")
"""


def test_a_name_is_downloaded_once_by_the_hubs_client(weft, model, tmp_path):
    log = tmp_path / "calls"
    env = {"PATH": str(tmp_path / "bin"), "HF_HOME": str(tmp_path / "home")}
    assert "pip install huggingface_hub" in weft.refusal("run", "Hi", env=env)

    client = tmp_path / "bin" / "hf"
    client.parent.mkdir()
    client.write_text(FAKE_HF.format(python=sys.executable, log=str(log), name=DEFAULT, model=str(model)))
    client.chmod(0o755)
    assert len(weft.json("tokenize", DEFAULT, "--file", "-", stdin=b"Hi", env=env)) == 2
    assert not list(tmp_path.rglob("*.safetensors"))
    flags = ("--raw", "-n", 4, "--seed", 1)
    assert weft.json("run", "-", *flags, stdin=b"Hi", env=env) == weft.json("run", model, "Hi", *flags)

    calls = log.read_text()
    weft.run("info", DEFAULT, env=env)
    for no_name in ("--help/x", "a/b;c", "a/../b"):
        weft.refusal("info", "--", no_name, env=env)
    assert log.read_text() == calls
    assert "could not download" in weft.refusal("info", "nobody/nothing", env=env)
