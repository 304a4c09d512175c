"""Where the weft program puts a reply's reasoning, its answer and its tool calls."""

import json
import subprocess

import pytest
from llama_models import random_model, torch
from test_cli import tokenizers, weft  # noqa: F401
from test_cli_chat import at_terminal, screen  # noqa: F401

# ruff: noqa: F811

THOUGHT = ["Hmm,\x1b[2J", "\x9b2J\rwell."]
CALL = ["<tool_call>", '{"name":"look","arguments":{"z":1,"a":"é"}}', "</tool_call>"]
SCRIPT = ["<|reply|>", "<think>", *THOUGHT, "</think>", "Yes.", *CALL, "<|im_end|>"]
TEMPLATE = (
    "{{ tools | tojson if tools }}{% for m in messages %}{{ m.role }}:{{ m.content }}"
    "{% for call in m.tool_calls or [] %}<tool_call>{{ call.function.arguments | tojson }}</tool_call>{% endfor %}"
    "<|im_end|>{% endfor %}{{ '<|reply|>' if add_generation_prompt }}"
)
TOOLS = [
    {"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}},
    {"type": "function", "function": {"name": "wait", "parameters": {"type": "object", "additionalProperties": False}}},
]
SPELLED = ["Hmm,\\u001b[2J", "\\u009b2J\\u000dwell."]
ANSWER = ("--temp", 0, "-n", 5, "--context", 1000)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its layers add nothing, so each token of the script leads to the next."""
    folder = tmp_path_factory.mktemp("scripted")
    bytes_as_letters = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    pieces = sorted(bytes_as_letters.alphabet()) + [bytes_as_letters.pre_tokenize_str(one)[0][0] for one in SCRIPT]
    words = tokenizers.Tokenizer(tokenizers.models.BPE({piece: i for i, piece in enumerate(pieces)}, []))
    words.pre_tokenizer = bytes_as_letters
    words.decoder = tokenizers.decoders.ByteLevel()
    words.add_special_tokens([SCRIPT[0], SCRIPT[-1]])
    words.add_tokens(["<think>", "</think>", CALL[0], CALL[-1]])
    words.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    weights = random_model("llama", bos_token_id=None, eos_token_id=len(pieces) - 1).requires_grad_(False)
    for name, values in weights.named_parameters():
        values.fill_("norm" in name)
    steps = torch.eye(len(SCRIPT) - 1, weights.config.hidden_size)
    weights.model.embed_tokens.weight[256 : len(pieces) - 1] = steps
    weights.lm_head.weight[257 : len(pieces)] = steps
    weights.save_pretrained(folder)
    return folder


@pytest.mark.parametrize("command", [("run", "-"), ("chat",)])
def test_a_pipe_gets_the_answer_alone_and_json_has_both(weft, model, command):
    asked = (command[0], model, *command[1:], *ANSWER)
    done = weft.run(*asked, stdin=b"Hi")
    assert done.stdout == b"Yes.\n"
    assert done.stderr.decode().startswith("".join(THOUGHT) + "\n[prompt: ")
    found = weft.json(*asked, stdin=b"Hi")
    assert (found["reasoning"], found["reply"]) == ("".join(THOUGHT), "Yes.")
    assert "tool_calls" not in found


def test_a_reply_that_is_cut_in_its_reasoning_says_so(weft, model):
    command = "run", model, "Hi", "--temp", 0, "-n", 2
    done = weft.run(*command)
    assert done.stdout == b"\n"
    assert b"cut while the model was reasoning" in done.stderr
    found = weft.json(*command)
    assert found["reply"] == found["reasoning"] != ""


DIMMED = "".join(f"\x1b[2m{piece}\x1b[0m" for piece in SPELLED) + "\r\n"
LABELLED = f"[reasoning]\r\n{''.join(SPELLED)}\r\n[end of reasoning]\r\n"


@pytest.mark.parametrize(
    ("env", "other", "shown"),
    [
        ({"NO_COLOR": ""}, "stderr", DIMMED + "Yes.\r\n"),
        ({"NO_COLOR": "1"}, "stderr", LABELLED + "Yes.\r\n"),
        ({"TERM": "dumb"}, "stderr", LABELLED + "Yes.\r\n"),
        ({}, "stdout", DIMMED + "[prompt: "),
    ],
)
def test_a_terminal_sets_reasoning_apart_and_obeys_none_of_it(weft, model, screen, env, other, shown):
    with at_terminal(weft, screen, "run", model, "Hi", *ANSWER, env=env, **{other: subprocess.DEVNULL}):
        assert screen.wait_for(shown[-6:].encode()).decode().endswith(shown)


def test_a_call_is_json_that_a_conversation_can_hold(weft, model, tmp_path):
    tools = tmp_path / "tools.json"
    tools.write_text(json.dumps(TOOLS))
    flags = ("--tools", tools, "--temp", 0, "--context", 1000)
    text, line = weft.run("run", model, "Hi", *flags).stdout.decode().splitlines()
    call = json.loads(line)
    assert (text, call["function"]) == ("Yes.", json.loads(CALL[1]))
    found = weft.json("run", model, "Hi", *flags)
    assert (found["reply"], [one["function"] for one in found["tool_calls"]]) == (text, [call["function"]])
    assert json.loads(weft.run("run", model, "--prompts", "-", *flags, stdin=b'{"prompt": "Hi"}').stdout) == found
    talk = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": text, "tool_calls": [call]},
        {"role": "tool", "content": "Seen."},
    ]
    prompt = weft.run("prompt", model, "--messages", "-", "--text", stdin=json.dumps({"messages": talk}).encode())
    assert '<tool_call>{"z": 1, "a": "é"}</tool_call>' in prompt.stdout.decode()


def test_the_tool_choice_comes_from_the_flag_or_else_the_request(weft, model):
    def calls(choice, *flags):
        request = {"messages": [{"role": "user", "content": "Hi"}], "tools": TOOLS, "tool_choice": choice}
        asked = ("run", model, "--messages", "-", "--temp", 0, "-n", 100, "--context", 1000, *flags)
        found = weft.json(*asked, stdin=json.dumps(request).encode())
        return [call["function"]["name"] for call in found.get("tool_calls", [])]

    assert calls("none") == calls("auto", "--tool-choice", "none") == []
    assert calls("none", "--tool-choice", "wait") == ["wait"]
    assert calls({"type": "function", "function": {"name": "wait"}}, "--tool-choice", "auto") == ["look"]
    assert "there are no tools" in weft.refusal("run", model, "Hi", "--tool-choice", "required")
    asked = ("run", model, "Hi", "--tools", "-", "--tool-choice", "jump", "--context", 1000)
    assert 'the tool choice is "jump"' in weft.refusal(*asked, stdin=json.dumps(TOOLS).encode())
