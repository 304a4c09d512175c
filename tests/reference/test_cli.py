"""The weft program as its users meet it: streams, exit codes, signals and encodings."""

import json
import os
import pty
import re
import select
import shutil
import signal
import subprocess
import termios
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from llama_models import Weft, load_float32, random_model, reference_logits, torch

tokenizers = pytest.importorskip("tokenizers")

DEFAULT = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENDLESS = ("--context", 1000000, "--seed", 1, "-t", 1)
CHATML = ("--chat-format", "chatml")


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


def test_a_draft_changes_no_reply_and_must_have_the_models_tokenizer(weft, smollm2, model):
    question = "Tell a story.", "--seed", 1, "-n", 24, "--logprobs", 1
    plain = weft.json("run", smollm2, *question, "--no-speculation")
    assert weft.json("run", smollm2, *question, "--draft", "self") == plain
    assert "must have its target's tokenizer" in weft.refusal("run", smollm2, "Hi", "--draft", model)
    assert b"hardly smaller" in weft.run("run", model, "Hi", "--raw", "-n", 2, "--draft", model).stderr


def test_chat_remembers_reuses_its_prefix_and_resets(weft, smollm2):
    lines = "My name is Ada.\r\n\nWhat is my name?\n/reset\nWhat is my name?\n/exit\nunread\n"
    done = weft.run("chat", smollm2, "--temp", 0, "-n", 24, "--json", "--system", "Be brief.", stdin=lines.encode())
    first, second, third = map(json.loads, done.stdout.splitlines())
    assert "Ada" in second["reply"]
    assert second["reused_tokens"] >= first["prompt_tokens"]
    assert "Ada" not in third["reply"]
    assert third["prompt_tokens"] < second["prompt_tokens"]


def test_a_seed_repeats_and_each_sampling_flag_counts(weft, model):
    def reply(*flags):
        return weft.json("run", model, "Hi", "--raw", "-n", 80, *flags)["reply"]

    plain = reply("--seed", 1)
    assert reply("--seed", 1, "--threads", 3) == plain
    assert reply("--seed", 2) != plain
    assert reply() != reply()
    for flag, value in [("--top-k", 1), ("--top-p", 0), ("--min-p", 1)]:
        assert reply(flag, value) == reply("--temp", 0)
    for flag in ("--repeat-penalty", "--presence-penalty", "--frequency-penalty"):
        assert reply("--seed", 1, flag, 5) != plain
    stop = next(letter for letter in plain[10:] if letter.isascii() and letter.isalpha())
    assert reply("--seed", 1, "--stop", "never seen", "--stop", stop) == plain.partition(stop)[0]


def test_a_bias_names_a_token_by_its_id_or_its_text(weft, model):
    def reply(*biases):
        flags = [word for bias in biases for word in ("--logit-bias", bias)]
        return weft.json("run", *flags, model, "Hi", "--raw", "-n", 5, "--seed", 1)["reply"]

    assert reply("a=100") == reply("64=+1e2") == "aaaaa"
    assert reply("==100", "a=200", "64=-inf") == "====="
    lines = [{"prompt": "Hi"}, {"prompt": "Hi", "logit_bias": {"64": -np.inf, "65": 50}}]
    found = answers(weft, model, lines, "--raw", "-n", 3, "--logit-bias", "a=100")
    assert [line["reply"] for line in found] == ["aaa", "bbb"]


def strict_json(text):
    return json.loads(text.decode(), parse_constant=pytest.fail)


def test_logprobs_are_transformers_and_their_bytes_make_up_the_reply(weft, model):
    flags = ("--raw", "-n", 30, "--seed", 1, "--kv", "f32")
    found = strict_json(weft.run("run", model, "Hi", *flags, "--logprobs", 3).stdout)
    chosen = found["logprobs"]
    assert bytes(byte for one in chosen for byte in one["bytes"]).decode(errors="replace") == found["reply"]
    assert all(one["token"] == bytes(one["bytes"]).decode(errors="replace") for one in chosen)
    assert any(one["token"] == "\ufffd" for one in chosen)
    ids = [39, 72, *(one["id"] for one in chosen)]
    right = torch.tensor(reference_logits(load_float32(model), ids))[1:-1, :256].log_softmax(1)
    for one, row in zip(chosen, right, strict=True):
        assert one["logprob"] == pytest.approx(row[one["id"]].item(), abs=1e-4)
        assert [other["id"] for other in one["top_logprobs"]] == row.topk(3).indices.tolist()
        assert [other["logprob"] for other in one["top_logprobs"]] == pytest.approx(row.topk(3).values, abs=1e-4)
    plain = strict_json(weft.run("run", model, "--logprobs", "Hi", *flags).stdout)
    assert plain == found | {"logprobs": [one | {"top_logprobs": []} for one in chosen]}
    assert weft.json("run", model, "Hi", "--raw", "-n", 0, "--logprobs")["logprobs"] == []
    assert "logprobs" not in answers(weft, model, [{"prompt": "Hi", "logprobs": False}], *flags, "--logprobs", 3)[0]


def test_an_impossible_token_has_a_logprob_of_null(weft, model, tmp_path):
    changed = load_float32(model).requires_grad_(False)
    changed.lm_head.weight[5] = -3e38 * changed.model(torch.tensor([[39, 72]])).last_hidden_state[0, -1].sign()
    changed.save_pretrained(tmp_path)
    done = weft.run("run", tmp_path, "Hi", "--tokenizer", model, "--raw", "-n", 1, "--logprobs", 256)
    last = strict_json(done.stdout)["logprobs"][0]["top_logprobs"][-1]
    assert last == {"id": 5, "token": "&", "bytes": [38], "logprob": None}


def saved_as(text, encoding, line_end):
    return (("" if encoding == "utf-8" else "\ufeff") + text.replace("\n", line_end)).encode(
        encoding.removesuffix("-bom")
    )


@pytest.mark.parametrize("form", [("utf-8", "\r"), ("utf-8-bom", "\r\n"), ("utf-16-le", "\r\n"), ("utf-16-be", "\n")])
def test_prompts_and_texts_read_the_same_however_they_were_saved(weft, model, tmp_path, form):
    file, flags = tmp_path / "prömpt file.txt", ("-n", 4, "--seed", 1, "-t", 1)
    text = "Grüße\n上 世界\n"  # in UTF-16, 上 has the byte of LF

    def results(*form):
        file.write_bytes(saved_as(text, *form))
        found = [
            weft.json("run", model, "--file", file, "--raw", *flags),
            weft.json("run", model, "-", "--raw", *flags, stdin=file.read_bytes()),
            weft.run("chat", model, *CHATML, "--json", *flags, stdin=file.read_bytes()).stdout.splitlines(),
            weft.json("compare", model, "--weights", "q8_0", "--against", model, "--text", file, "-t", 1),
        ]
        file.write_bytes(saved_as('{"prompt": "Grüße"}\n{"prompt": "上"}\n', *form))
        return [*found, weft.run("run", model, "--prompts", file, "--raw", *flags).stdout]

    clean = results("utf-8", "\n")
    assert clean[0] == clean[1] == weft.json("run", model, text[:-1], "--raw", *flags)
    assert len(clean[2]) == 2
    assert results(*form) == clean

    file.write_bytes(saved_as(text, *form))
    ids = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json")).encode(text.replace("\n", form[1])).ids
    for source in (model, model / "tokenizer.json", model / "model.safetensors"):
        assert json.loads(weft.run("tokenize", source, "--file", file).stdout) == ids


@pytest.mark.parametrize("encoding", ["utf-8-bom", "utf-16-le"])
def test_configs_read_the_same_however_they_were_saved(weft, model, tmp_path, encoding):
    folder = shutil.copytree(model, tmp_path / "другая папка")
    for file in folder.glob("*.json"):
        file.write_bytes(saved_as(file.read_text(encoding="utf-8"), encoding, "\r\n"))
    flags = ("Grüße", "--raw", "-n", 4, "--seed", 1)
    assert weft.json("run", folder, *flags) == weft.json("run", model, *flags)


def test_an_argument_that_came_from_a_windows_file_is_the_clean_text(weft, model):
    flags = (*CHATML, "-n", 4, "--seed", 1)
    clean = weft.json("run", model, "a\nb", "--system", "c\nd", *flags)
    assert weft.json("run", model, "\ufeffa\r\nb\r", "--system", "\ufeffc\r\nd\r", *flags) == clean


def test_text_that_cannot_be_read_is_named_with_its_cause(weft, model):
    latin = "ok\nGrüße\n".encode("latin-1")
    assert "PROMPT is not valid UTF-8 at byte 5" in weft.refusal("run", model, os.fsdecode(latin))
    assert "stdin is not valid UTF-8 at byte 5" in weft.refusal("run", model, "-", stdin=latin)
    assert b"stdin:2 is not valid UTF-8" in weft.run("chat", model, *CHATML, "-n", 1, stdin=latin, status=2).stderr
    assert "UTF-16 without a BOM" in weft.refusal("run", model, "-", stdin="Hi".encode("utf-16-le"))
    assert "stdin: holds no text" in weft.refusal("run", model, "-")
    assert "stdin: holds no prompts" in weft.refusal("run", model, "--prompts", "-", stdin=b" \n")


def as_alone(line):
    """Prompts that run together compute a shared prefix once."""
    return line | {"reused_tokens": 0}


@pytest.mark.parametrize("mode", [["--raw"], ["--chat-format", "chatml", "--system", "Be brief."]])
def test_a_file_of_prompts_gets_in_order_the_replies_that_each_gets_alone(weft, model, tmp_path, mode):
    prompts = ["one", "x" * 150, "three", "4", "five"]
    file = tmp_path / "prompts.jsonl"
    file.write_text("".join(json.dumps({"prompt": prompt}) + "\n\n" for prompt in prompts))
    flags = ("-n", 20, "--seed", 3, "--stop", "a", "--stop", "B", *mode)
    lines = weft.run("run", model, "--prompts", file, "--batch", 3, *flags).stdout.splitlines()
    found = [json.loads(line) for line in lines]
    assert [as_alone(line) for line in found] == [weft.json("run", model, prompt, *flags) for prompt in prompts]
    assert any(line["reused_tokens"] for line in found) == ("--system" in mode)
    file.write_text('{"prompt": "a"}\n{"text": "b"}\n')
    assert "prompts.jsonl:2: prompt is missing" in weft.refusal("run", model, "--prompts", file, *flags)


def answers(weft, model, lines, *flags):
    text = "".join(json.dumps(line) + "\n" for line in lines).encode()
    done = weft.run("run", model, "--prompts", "-", *flags, stdin=text)
    return [as_alone(json.loads(line)) for line in done.stdout.splitlines()]


def test_equal_prompts_are_sampled_independently_and_each_seed_repeats_its_reply(weft, model):
    replies = answers(weft, model, [{"prompt": "Hi"}] * 4, "--raw", "-n", 30)
    assert len({reply["reply"] for reply in replies}) == 4
    seeded = [{"prompt": "Hi", "seed": reply["seed"]} for reply in replies]
    assert answers(weft, model, seeded, "--raw", "-n", 30) == replies


def test_a_line_of_prompts_has_its_settings_obeyed_and_its_data_copied(weft, model):
    flags = {"--seed": 1, "-n": 30, "--system": "S"}

    def spelled(settings):
        return [*CHATML, *(word for pair in settings.items() for word in pair)]

    cases = [
        ({"system": "In French."}, {"--system": "In French."}),
        ({"max_tokens": 3, "top_k": None, "n": 1}, {"-n": 3}),
        ({"Temperature": 0}, {"--temp": 0}),
        ({"frequency_penalty": 3, "logit_bias": {"64": 9}}, {"--frequency-penalty": 3, "--logit-bias": "a=9"}),
        ({"logprobs": True, "top_logprobs": 2}, {"--logprobs": 2}),
        ({"logprobs": 0}, {"--logprobs": 0}),
        ({"top-k": 2, "repetition_penalty": 5, "seed": 2}, {"--top-k": 2, "--repeat-penalty": 5, "--seed": 2}),
    ]
    talk = [{"role": "system", "content": "In French."}, {"role": "user", "content": "Hi"}]
    lines = [{"prompt": "Hi"} | fields for fields, _ in cases]
    lines += [{"messages": talk}, {"prompt": "Hi", "id": [7], "reply": "wanted"}]
    *found, from_messages, with_data = answers(weft, model, lines, *spelled(flags))
    assert found == [weft.json("run", model, "Hi", *spelled(flags | same)) for _, same in cases]
    assert from_messages == found[0]
    assert with_data == weft.json("run", model, "Hi", *spelled(flags)) | {"id": [7], "input_reply": "wanted"}


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"n": 4}, "n is a setting"),
        ({"tools": [{}]}, "tools is a setting"),
        ({"options": {"temperature": 0}}, "options holds settings"),
        ({"temperature": 0, "temp": 1}, "cannot go with temp"),
        ({"top_p": 2}, "top_p is 2"),
        ({"logit_bias": {"cat": 1}}, 'logit_bias has the key "cat"'),
        ({"logit_bias": {"1": "much"}}, "logit_bias.1 is"),
        ({"logprobs": 257}, "logprobs can have 256"),
        ({"logprobs": 1, "top_logprobs": 2}, "top_logprobs cannot go with"),
        ({"max_tokens": "many"}, "max_tokens is"),
        ({"system": "S"}, "system cannot go with --raw"),
    ],
)
def test_a_setting_that_a_line_cannot_have_is_refused_by_name(weft, model, fields, named):
    line = json.dumps({"prompt": "Hi"} | fields).encode()
    refusal = weft.refusal("run", model, "--prompts", "-", "--raw", stdin=b"\n" + line)
    assert "stdin:2: " in refusal
    assert named in refusal


def test_prompt_runs_the_template_on_a_request(weft, model, tmp_path):
    folder = shutil.copytree(model, tmp_path / "model")
    (folder / "chat_template.jinja").write_text(
        "{{ tools | tojson }}{{ mood }}{% for m in messages %}{{ raise_exception('No system') if m.role == 'system' }}"
        "[{{ m.content }}]{% endfor %}{{ '>' if add_generation_prompt }}"
    )

    def prompt(request, *flags):
        return weft.run("prompt", folder, "--messages", "-", *flags, stdin=json.dumps(request).encode())

    talk = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Oh"}]
    request = {"messages": talk[:1], "tools": [{"z": 1, "a": 2}], "chat_template_kwargs": {"mood": "glad"}}
    text = prompt(request, "--text").stdout
    assert text == b'[{"z": 1, "a": 2}]glad[Hi]>'
    assert prompt(request).stdout == weft.run("tokenize", folder, "--file", "-", stdin=text).stdout
    assert prompt({"messages": talk}, "--text").stdout == b"null[Hi][Oh"
    assert prompt({"messages": talk, "add_generation_prompt": True}, "--text").stdout == b"null[Hi][Oh]>"
    assert prompt({"messages": talk, "add_generation_prompt": False}, "--text").stdout == b"null[Hi][Oh]"
    for bad, named in [
        ([], "must be a JSON object"),
        ({}, '"messages" is missing'),
        ({"messages": talk, "tools": {}}, '"tools" is a mapping'),
        ({"messages": [{"content": "Hi"}]}, "message 0"),
        ({"messages": [{"role": "system", "content": "Be brief."}, talk[0]]}, "No system"),
    ]:
        assert named in weft.refusal("prompt", folder, "--messages", "-", stdin=json.dumps(bad).encode())


def test_run_answers_the_prompt_of_a_request_and_of_tools(weft, model, tmp_path):
    folder = shutil.copytree(model, tmp_path / "model")
    (folder / "chat_template.jinja").write_text(
        "{{ tools | tojson }}{{ mood }}{% for m in messages %}[{{ m.role }} {{ m.content }}]{% endfor %}"
        "{{ '>' if add_generation_prompt }}"
    )
    flags = ("-n", 3, "--seed", 1, "--logprobs")
    tools = tmp_path / "tools.json"
    tools.write_text('[{"name": "z", "description": "a"}]')
    hi = {"role": "user", "content": "Hi"}

    def reply(request, *more):
        return weft.json("run", folder, "--messages", "-", *flags, *more, stdin=json.dumps(request).encode())

    request = {"messages": [hi], "tools": json.loads(tools.read_text())}
    begun = {"messages": [hi, {"role": "assistant", "content": "Oh"}], "chat_template_kwargs": {"mood": "glad"}}
    for one in (request, begun):
        text = weft.run("prompt", folder, "--messages", "-", "--text", stdin=json.dumps(one).encode()).stdout
        assert reply(one) == weft.json("run", folder, "-", "--raw", *flags, stdin=text)
    assert reply(request) == reply({"messages": [hi]}, "--tools", tools)
    assert reply(request) == weft.json("run", folder, "Hi", "--tools", tools, *flags)
    assert [reply(request)] == answers(weft, folder, [{"prompt": "Hi"}], "--tools", tools, *flags)
    with_system = {"messages": [{"role": "system", "content": "S"}, hi]}
    assert reply(with_system) == reply({"messages": [hi]}, "--system", "S")
    hot = json.dumps(request | {"temperature": 2}).encode()
    notes = weft.run("run", folder, "--messages", "-", *flags, stdin=hot).stderr
    assert b"are not read: temperature" in notes
    assert b"has no tool calls that weft can read" in notes
    for bad, more, named in [
        (request, ("--tools", tools), "stdin: has tools"),
        (with_system, ("--system", "S"), "stdin: has a system message"),
        ({"messages": []}, (), "stdin: holds no messages"),
        ({}, (), 'stdin: "messages" is missing'),
    ]:
        assert named in weft.refusal("run", folder, "--messages", "-", *more, stdin=json.dumps(bad).encode())
    for bad, named in [("{}", "must be an array"), ("[1]", "tools.json: [0] must be an object"), ("[", "not valid")]:
        tools.write_text(bad)
        assert named in weft.refusal("run", folder, "Hi", "--tools", tools)


def test_an_empty_system_message_replaces_the_templates_own(weft, model, tmp_path):
    folder = shutil.copytree(model, tmp_path / "model")
    (folder / "chat_template.jinja").write_text(
        "{% if messages[0]['role'] != 'system' %}{{ '<|im_start|>system\\nBe kind.<|im_end|>\\n' }}{% endif %}"
        "{% for m in messages %}{{ '<|im_start|>' + m['role'] + '\\n' + m['content'] + '<|im_end|>\\n' }}{% endfor %}"
        "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
    )
    usual = weft.json("run", folder, "Hi", "-n", 1)["prompt_tokens"]
    flags = ("-n", 1, "--system", "")
    found = [
        weft.json("run", folder, "Hi", *flags),
        weft.json("chat", folder, *flags, stdin=b"Hi\n"),
        *answers(weft, folder, [{"prompt": "Hi"}], *flags),
    ]
    assert [reply["prompt_tokens"] for reply in found] == [usual - len("Be kind.")] * 3


def test_a_models_own_sampling_settings_are_the_defaults_under_the_flags(weft, model, tmp_path):
    folder = shutil.copytree(model, tmp_path / "model")
    config = folder / "generation_config.json"
    config.write_text(json.dumps({"do_sample": True, "top_k": 2, "max_new_tokens": 20}))
    asked = ("Hi", "--raw", "--seed", 1)
    assert weft.json("run", folder, *asked) == weft.json("run", model, *asked, "--top-k", 2, "-n", 20)
    assert weft.json("run", folder, *asked, "--top-k", 40, "-n", 30) == weft.json("run", model, *asked, "-n", 30)
    config.write_text(json.dumps({"do_sample": True, "typical_p": 0.5}))
    assert re.search("typical_p.*set --temp to", weft.refusal("run", folder, *asked))


def test_a_leading_zero_is_not_octal(weft, model):
    reply = weft.json("run", model, "Hi", "--raw", "-n", "010", "--seed", "08", "--context", "019")
    assert (reply["generated_tokens"], reply["seed"]) == (10, 8)


def test_a_lone_argument_that_may_be_a_mistyped_path_is_no_prompt(weft, tmp_path):
    env = {"PATH": str(tmp_path), "HF_HOME": str(tmp_path)}  # so a prompt fails for want of the default model
    for path in ("modle.gguf", "my modle.gguf", "notes.txt", "modls/qwen", "./my model", "/absent/my model", tmp_path):
        assert "PROMPT: is missing after" in weft.refusal("run", path, env=env)
    for prompt in ("Hello", "Hello.", "3/4", "What is node.js", "/no_think Is 1/2 less?", "// a comment"):
        assert DEFAULT in weft.refusal("run", prompt, env=env)


def test_a_document_comes_before_the_question_however_it_is_given(weft, model, tmp_path):
    flags = ("--raw", "-n", 4, "--seed", 1, "--json")
    file = tmp_path / "document"
    file.write_bytes(b"One.\r\nTwo.\r\n")
    whole = weft.run("run", model, "One.\nTwo.\n\nWhy?", *flags).stdout
    assert weft.run("run", model, "Why?", "--file", file, *flags).stdout == whole
    assert weft.run("run", model, "Why?", "--file", "-", *flags, stdin=file.read_bytes()).stdout == whole
    with file.open() as redirected:
        assert subprocess.check_output(weft.command("run", model, "Why?", *flags), stdin=redirected) == whole
    reader, writer = os.pipe()
    os.write(writer, file.read_bytes())
    os.close(writer)
    with os.fdopen(reader) as piped:
        assert subprocess.check_output(weft.command("run", model, "Why?", *flags), stdin=piped) == whole


def test_an_idle_stdin_holds_up_no_reply_and_a_late_document_is_an_error(weft, model):
    with running(weft, "run", model, "Hi", "--raw", "-n", 1, "--json") as process:
        assert process.wait(120) == 0
        assert json.loads(process.stdout.read())["prompt_tokens"] == 2
        assert b"stdin is open but silent" in process.stderr.read()
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    os.write(writer, bytes(1 << 20))  # fills the pipe, so weft is still writing its timings when the document comes
    os.set_blocking(writer, True)
    with running(weft, "run", model, "Hi", "--raw", "-n", 2, stderr=writer) as process, os.fdopen(reader) as notes:
        os.close(writer)
        process.stdout.read(1)
        process.stdin.write(b"late")
        assert "stdin: came too late" in notes.read()
        assert process.wait(120) == 2


def test_half_a_document_gets_no_reply(weft, model):
    reader, writer = os.pipe()
    os.write(writer, b"One.")
    with os.fdopen(reader) as piped, os.fdopen(writer, "w"):
        done = subprocess.run(
            weft.command("run", model, "Why?", "--raw"), stdin=piped, capture_output=True, timeout=120
        )
    assert (done.returncode, done.stdout) == (2, b"")
    assert b"stdin: fell silent after 4 bytes" in done.stderr


def test_a_shell_loop_keeps_the_lines_that_it_reads(weft, model):
    loop = 'while read -r line; do "$0" run "$1" "$line" --raw -n 1 --json; done'
    lines = subprocess.check_output(["sh", "-c", loop, weft.program, model], input=b"a\nbb\nccc\n").splitlines()
    assert [json.loads(line)["prompt_tokens"] for line in lines] == [1, 2, 3]


def test_chat_does_not_take_a_failed_read_for_the_end(weft, model, tmp_path):
    folder = os.open(tmp_path, os.O_RDONLY)
    done = subprocess.run(weft.command("chat", model, *CHATML), stdin=folder, capture_output=True, timeout=120)
    os.close(folder)
    assert (done.returncode, done.stderr) == (2, b"weft: stdin:1: cannot read it: Is a directory\n")


def test_the_librarys_messages_name_no_flag_and_each_option_that_they_name_has_one():
    root = Path(__file__).parents[2]
    code = "".join(file.read_text(encoding="utf-8") for file in (root / "include").rglob("*.hpp"))
    code = re.sub(r"(?m)^\s*(//|#error).*", "", code)
    texts = "\n".join(re.findall(r'"((?:[^"\\\n]|\\.)*)"', code))
    assert not re.findall(r"(?<![\w-])--[a-z]{2}.*", texts)
    options = set(re.findall(r"(`\w+`) option", texts)) - {"`memory`"}  # a limit that run and chat leave unset
    assert "`weights`" in options
    assert options <= set(re.findall(r'\{"(`\w+`)", "--', (root / "examples/cli/flag_names.hpp").read_text()))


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


def test_each_report_is_one_line_of_json_with_the_same_names(weft, model, tmp_path):
    def report(command, *flags):
        (line,) = weft.run(command, model, *flags, "--json").stdout.splitlines()
        return json.loads(line)

    for facts in (report("info"), report("bench", "-p", 1, "-n", 1, "-r", 1)):
        assert (facts["model"], facts["device"]) == (str(model), "cpu")
    out = str(tmp_path / "out.gguf")
    assert report("convert", out, "--dry-run")["output"] == out
    assert report("logits", "--tokens", "1,2", "-o", out) == {"output": out, "tokens": 2, "vocab": 301}


def test_the_manual_has_each_flag_of_each_command_and_its_default(weft):
    """Each table of flags in docs/cli.md stands under a heading that names its commands."""
    manual = {}
    for section in (Path(__file__).parents[2] / "docs/cli.md").read_text(encoding="utf-8").split("\n#"):
        heading, _, body = section.partition("\n")
        for command in re.findall(r"`(\w+)`", heading):
            for names, default in re.findall(r"^\| (`-.*?) \|(.*?)\|", body, re.MULTILINE):
                manual.setdefault(command, {})[frozenset(re.findall(r"`(-[\w-]+)", names))] = default
    commands = re.findall(r"^  (\w+) ", weft.run("--help").stdout.decode(), re.MULTILINE)
    assert sorted(commands) == sorted(manual)
    for command in commands:
        text = weft.run(command, "--help").stdout.decode()
        flags = {
            frozenset(names.split(",")): rest for names, rest in re.findall(r"^  (-\S+) ?(\S*)", text, re.MULTILINE)
        }
        del flags[frozenset(("-h", "--help"))]
        assert flags.keys() == manual[command].keys(), command
        for names, rest in flags.items():
            if default := rest.replace("TOKEN=BIAS", "").partition("=")[2]:
                assert manual[command][names].strip(" `").partition(",")[0] == default, names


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
        ("run MODEL", "PROMPT: is missing after"),
        ("run MODEL Hi --raw --seed -1", "--seed"),
        ("run MODEL Hi --raw --seed 18446744073709551616", "--seed"),
        ("run MODEL - --file -", "stdin: cannot be both"),
        ("run MODEL Hi --prompts OUT", "cannot go with --prompts"),
        ("chat MODEL --min-p 2", "min_p"),
        ("run MODEL Hi", "--chat-format"),
        ("run MODEL Hi --chat-format nonesuch", "chatml"),
        ("run MODEL Hi --raw --system S", "--system"),
        ("run MODEL Hi --raw -n -1", "-n"),
        ("run MODEL Hi --raw --top-p 2", "top_p"),
        ("run MODEL Hi --raw --logit-bias 5", "must be TOKEN=BIAS"),
        ("run MODEL Hi --raw --logit-bias 5=inf", "must be TOKEN=BIAS"),
        ("run MODEL Hi --raw --logit-bias 256=1", "nor an id from 0 to 255"),
        ("chat MODEL --chat-format chatml --logit-bias cat=1", '"cat", which is neither'),
        ("run MODEL Hi --raw --logprobs 257", "logprobs can have 256"),
        ("run MODEL Hi --raw --logprobs -1", "--logprobs"),
        ("run MODEL Hi --messages OUT", "cannot go with --messages"),
        ("run MODEL --raw --messages OUT", "--raw"),
        ("run MODEL Hi --tools absent.json", "absent.json"),
        ("run MODEL Hello --raw --context 4", "the context is full"),
        ("run MODEL --file absent.txt", "absent.txt"),
        ("info MODEL --device tpu", "--device"),
        ("info MODEL --weights q3", "q4_0"),
        ("info MODEL --weights q5", "weft: --weights is q5"),
        ("info MODEL --kv q8", "--kv"),
        ("info MODEL --threads 5000", "threads"),
        ("info models/absent.gguf", "models/absent.gguf: cannot open"),
        ("logits MODEL --tokens 1,x -o OUT", '"x"'),
        ("logits MODEL --tokens 1,301 -o OUT --chunk 1", "token 301"),
        ("logits MODEL --tokens 1,2 -o OUT --context 1", "the context is full"),
        ("logits MODEL --tokens 1 -o /dev/full", "/dev/full"),
        ("logits MODEL --tokens 1 -o OUT --save-state OUT", "is named for two outputs"),
        ("logits WEIGHTS --tokens 1 -o WEIGHTS", "is an input"),
        ("logits WEIGHTS --tokens 1 -o OUT --save-state WEIGHTS", "is an input"),
        ("bench MODEL -r 0", "-r"),
    ],
)
def test_bad_usage_or_input_exits_with_2_and_says_why(weft, model, tmp_path, arguments, named):
    paths = {"MODEL": model, "WEIGHTS": model / "model.safetensors", "OUT": tmp_path / "out.npy"}
    words = [paths.get(word, word) for word in arguments.split()]
    assert named in weft.refusal(*words)
    assert not list(tmp_path.iterdir())


def test_a_reply_that_fills_the_context_says_so(weft, model):
    done = weft.run("run", model, "Hi", "--raw", "--context", 10)
    assert b"the context is full at 10 tokens" in done.stderr


# --- Ctrl-C and closed pipes. test_convert.py has Ctrl-C in a conversion.


@contextmanager
def running(weft, *arguments, **streams):
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    with subprocess.Popen(weft.command(*arguments), bufsize=0, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


class Terminal:
    """The other end of a program's stdin or stderr. Its progress bars show how far it has come."""

    def __init__(self):
        self.ours, self.theirs = pty.openpty()

    def wait_for(self, text):
        seen = b""
        while text not in seen:
            assert select.select([self.ours], [], [], 120)[0], seen
            seen += os.read(self.ours, 1)
        return seen


@pytest.fixture
def terminal():
    both = Terminal()
    yield both
    os.close(both.ours)
    os.close(both.theirs)


def ctrl_c(process):
    process.send_signal(signal.SIGINT)
    return process.communicate(timeout=120)[0], process.returncode


@pytest.mark.parametrize("ending", ["ctrl-c", "closed pipe"])
@pytest.mark.parametrize("command", [("run", "Hi", "--raw"), ("chat", *CHATML)])
def test_a_reply_ends_cleanly(weft, model, command, ending):
    with running(weft, command[0], model, *command[1:], *ENDLESS) as process:
        process.stdin.write(b"Hi\n")
        if command[0] == "run":
            process.stdin.close()
            process.stdin = None
        start = process.stdout.read(1)
        if ending == "ctrl-c":
            rest, status = ctrl_c(process)
            assert (status, (start + rest).decode()[-1]) == (-signal.SIGINT, "\n")
        else:
            process.stdout.close()
            assert (process.wait(120), process.stderr.read()) == (0, b"")


@pytest.mark.parametrize("arguments", ["info", "tokenize --file -", "run --raw --prompts - -n 1", "bench -p 1 -n 1"])
def test_a_report_to_a_closed_pipe_is_no_error(weft, model, arguments):
    reader, writer = os.pipe()
    os.close(reader)
    command = weft.command(*arguments.split(), model)
    done = subprocess.run(command, input=b'{"prompt": "a"}', stdout=writer, stderr=subprocess.PIPE, timeout=120)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


def test_ctrl_c_while_loading(weft, model, terminal):
    termios.tcflow(terminal.theirs, termios.TCOOFF)  # so it stays at its first progress bar
    with running(weft, "run", model, "Hi", "--raw", *ENDLESS, stderr=terminal.theirs) as process:
        while process.poll() is None and b"model.safetensors" not in Path(f"/proc/{process.pid}/maps").read_bytes():
            time.sleep(0.002)
        assert ctrl_c(process) == (b"", -signal.SIGINT)


@pytest.mark.parametrize(
    ("arguments", "bar", "printed"),
    [
        ("run --raw --file TEXT --context 1000000", b"reading", b"\n"),
        ("logits --tokens - -o OUT --save-state STATE --context 1000000", b"logits", b""),
        ("compare --against MODEL --text TEXT --report OUT", b"comparing", b""),
        ("convert OUT --weights q4_0 --calibrate TEXT --calibrate-tokens 32768", b"calibrating", b""),
    ],
)
def test_ctrl_c_in_long_work_leaves_no_file(weft, model, tmp_path, terminal, arguments, bar, printed):
    text = tmp_path / "long.txt"
    text.write_text("1 " * 200000)
    paths = {"MODEL": model, "TEXT": text, "OUT": tmp_path / "out.gguf", "STATE": tmp_path / "state"}
    command, *flags = [paths.get(word, word) for word in arguments.split()]
    with (
        text.open() as ids,
        running(weft, command, model, *flags, "-t", 1, stdin=ids, stderr=terminal.theirs) as process,
    ):
        terminal.wait_for(bar)
        process.send_signal(signal.SIGINT)
        assert (process.wait(120), process.stdout.read()) == (-signal.SIGINT, printed)
    assert list(tmp_path.iterdir()) == [text]


def test_a_replys_control_characters_are_spelled_out_on_a_terminal_alone(weft, model, terminal):
    command = ("run", model, "Hi", "--raw", "-n", 300, "--temp", 99, "--top-k", 0, "--seed", 1, "--context", 400)
    reply = weft.run(*command).stdout.decode()
    assert "\x1b" in reply
    with running(weft, *command, stdin=subprocess.DEVNULL, stdout=terminal.theirs) as process:
        assert process.wait(120) == 0
    os.write(terminal.theirs, b"the end")
    spelled = re.sub("[\0-\x08\x0b-\x1f\x7f-\x9f]", lambda found: f"\\u{ord(found[0]):04x}", reply)
    assert terminal.wait_for(b"the end").decode() == spelled.replace("\n", "\r\n") + "the end"
