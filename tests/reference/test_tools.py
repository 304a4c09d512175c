"""Reasoning and tool calls: parsed from what transformers renders, and sampled to be judged by `jsonschema`."""

import json
import random
import re

import pytest
from test_constraints import SCHEMAS, ask, random_schema, record, string
from test_templates import CLOSED, MARKER, NEW_REPLY, call, rendered, save_tokenizer, say

jsonschema = pytest.importorskip("jsonschema")

FORMATS = {
    "hermes": "Qwen-Qwen3-0.6B Qwen-Qwen2.5-7B-Instruct Qwen-QwQ-32B Bielik-11B-v3.0-Instruct MiMo-VL Reka-Edge"
    " NousResearch-Hermes-2-Pro-Llama-3-8B-tool_use NousResearch-Hermes-3-Llama-3.1-8B-tool_use"
    " ibm-granite-granite-4.0 ibm-granite-granite-4.1",
    "qwen-xml": "Qwen3.5-4B Qwen3-Coder NVIDIA-Nemotron-3-Nano-30B-A3B-BF16 StepFun3.5-Flash LFM3",
    "seed-xml": "ByteDance-Seed-OSS",
    "glm": "GLM-4.7-Flash GLM-4.6 Spark2.5 inclusionai-ling-3.0-flash poolside-Laguna-S-2.1 poolside-Laguna-XS-2.1"
    " poolside-Laguna-XS.2",
    "gemma4": "google-gemma-4-31B-it",
    "harmony": "openai-gpt-oss-120b llm-jp-llm-jp-4.1-8b-thinking",
    "mistral": "Mistral-Small-3.2-24B-Instruct-2506 mistralai-Ministral-3-14B-Reasoning-2512"
    " unsloth-mistral-Devstral-Small-2507",
    "mistral-list": "mistralai-Mistral-Nemo-Instruct-2407",
    "llama": "meta-llama-Llama-3.1-8B-Instruct meta-llama-Llama-3.2-3B-Instruct meta-llama-Llama-3.3-70B-Instruct",
    "lfm": "LFM2.5-8B-A1B LFM2.5-VL LFM2.5-Instruct LFM2-8B-A1B",
    "granite": "ibm-granite-granite-3.3-2B-Instruct",
}
FORMAT_OF = {name: kind for kind, names in FORMATS.items() for name in names.split()}
# These templates write no calls, so the replies are as their models' cards have them.
LFM_CALLS = '<|tool_call_start|>[note(text="a\\n", count=2, done=True, tags=["x"]), wait()]<|tool_call_end|>'
UNWRITTEN = {
    "ibm-granite-granite-3.3-2B-Instruct": '<|tool_call|>[{"name": "note", "arguments": {"text": "a\\n", "count": 2,'
    ' "done": true, "tags": ["x"]}}, {"name": "wait", "arguments": {}}]',
    "LFM2.5-Instruct": LFM_CALLS,
    "LFM2-8B-A1B": LFM_CALLS,
}
TAGS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"]
TAGS += ['<|"|>', "<|tool_call_start|>", "<|tool_call_end|>", "<seed:tool_call>", "</seed:tool_call>"]
ENDING = re.compile(
    r"\s*(<\|(im_end|eot_id|end_of_text|call|return|role_end)\|>|</s>|<\|tool_response>|<turn\|>|<seed:eos>|<sep>"
    r"|</assistant>|<.end.of.sentence.>)\s*$"
)
QUESTION = [say("user", "Go on.")]
THINKING = {"enable_thinking": True}
THOUGHT, WORDS = "First <b>this</b>,\n\nthen \u4f60.", "I will <look> [now] \U0001f600"


def function(name, parameters):
    return {"type": "function", "function": {"name": name, "description": "Does it", "parameters": parameters}}


def described(**types):
    return record([], **{name: {"type": kind, "description": "One"} for name, kind in types.items()})


NOTE = described(code="string", count="integer", done="boolean", more="object", ratio="number", text="string")
NOTE["properties"]["tags"] = {"type": "array", "items": string(), "description": "All"}
TOOLS = [function("note", NOTE), function("wait", described())]


@pytest.fixture(scope="module")
def samples(llama_cpp_source):
    files = sorted((llama_cpp_source / "models" / "templates").glob("*.jinja"))
    return {file.stem: file.read_text(encoding="utf-8") for file in files}


def vocabulary(folder, samples, kind):
    """Bytes, and markers that are "control" tokens, "added" tokens or only "text"."""
    markers = sorted({*MARKER.findall("".join(samples[name] for name in FORMAT_OF)), *TAGS})
    reference = save_tokenizer(folder, [] if kind == "text" else markers, special=kind == "control")
    if kind != "text":
        reference.add_tokens(["\n</parameter>", "</parameter>"])  # or random logits would never close a string
        reference.save_pretrained(folder)
    return reference


def request(template, tools, more=(), **rest):
    asked = {"messages": QUESTION, "tools": tools, "chat_template_kwargs": THINKING, **dict(more)}
    return {"template": template, "request": json.dumps(asked), **rest}


def message(result):
    """Its text, reasoning and calls."""
    (read,) = json.loads(result[0])
    calls = [(one["function"]["name"], json.loads(one["function"]["arguments"])) for one in read.get("tool_calls", [])]
    return read["content"], read.get("reasoning_content", ""), calls


def test_each_sample_template_has_its_format(bin_dir, samples, tmp_path):
    vocabulary(tmp_path, samples, "text")
    answers = ask(bin_dir, tmp_path, [request(source, TOOLS) for source in samples.values()])
    found = {name: answer[0] for name, answer in zip(samples, answers, strict=True) if isinstance(answer, list)}
    assert {name: kind for name, kind in found.items() if kind} == FORMAT_OF


def turns(kind):
    awkward = " \"Z\u00fc\\n\" \\ 'x' </b>{[,\n\ttrue\n" if kind != "lfm" else "Z\u00fc {[, )"  # it escapes nothing
    more = {"a": [1, -2.5e-7, {"b": None, "c": False}], "d e": "\U0001f600", "f": {}}
    arguments = {"code": "007", "count": -12345678901234567, "done": True, "more": more, "ratio": 0.5}
    first = call("call00001", "note", **arguments, tags=["", "null"], text=awkward)
    rest = [call("call00002", "wait"), call("call00003", "note", code="12", text="")]
    if kind in ("llama", "harmony"):
        rest = []
    yield say("assistant", "", tool_calls=[first, *rest], reasoning_content=THOUGHT, thinking=THOUGHT)
    yield say("assistant", WORDS, reasoning_content=THOUGHT, thinking=THOUGHT)
    if kind != "harmony":  # its templates write such a text as reasoning
        yield say("assistant", WORDS, tool_calls=[first], reasoning_content=THOUGHT, thinking=THOUGHT)


@pytest.mark.parametrize("markers", ["control", "text"])
def test_what_a_template_writes_is_read_back_and_written_again(bin_dir, samples, tmp_path, markers):
    reference = vocabulary(tmp_path, samples, markers)
    cases = []
    for name in sorted(FORMAT_OF.keys() - UNWRITTEN.keys()):
        prompt = rendered(reference, samples[name], QUESTION, TOOLS, THINKING, NEW_REPLY)
        for turn in turns(FORMAT_OF[name]):
            if "Reasoning" in name:  # Ministral's template takes its reasoning as a part of the content
                parts = [{"type": "thinking", "thinking": THOUGHT}, {"type": "text", "text": turn["content"]}]
                given = turn | {"content": parts}
            else:
                given = turn
            whole = rendered(reference, samples[name], [*QUESTION, given], TOOLS, THINKING, CLOSED)
            opened = prompt[prompt.rindex("Go on.") :]
            written = whole[whole.rindex("Go on.") :]
            if written.startswith(opened):  # QwQ's writes no reasoning, though its prompt opens some
                cases.append((name, turn, ENDING.sub("", written[len(opened) :]), written))
    assert FORMAT_OF.keys() - {case[0] for case in cases} == {*UNWRITTEN, "Qwen-QwQ-32B"}
    answers = ask(bin_dir, tmp_path, [request(samples[name], TOOLS, reply=reply) for name, _, reply, _ in cases])
    wrong = []
    for (name, turn, reply, written), answer in zip(cases, answers, strict=True):
        calls = [(one["function"]["name"], one["function"]["arguments"]) for one in turn.get("tool_calls", [])]
        right = (WORDS if WORDS in reply else "", THOUGHT if THOUGHT in reply else "", calls)
        if isinstance(answer, str) or message(answer[1]) != right:
            wrong.append((name, reply, answer if isinstance(answer, str) else message(answer[1])))
        elif not answer[1][2].endswith(written):
            wrong.append((name, written, answer[1][2][-len(written) :]))
    assert wrong == []


def test_a_template_that_ignores_calls_is_given_them_as_its_model_wrote_them(bin_dir, samples, tmp_path):
    vocabulary(tmp_path, samples, "control")
    answers = ask(bin_dir, tmp_path, [request(samples[name], TOOLS, reply=reply) for name, reply in UNWRITTEN.items()])
    for reply, (_, result) in zip(UNWRITTEN.values(), answers, strict=True):
        assert message(result) == (
            "",
            "",
            [("note", {"text": "a\n", "count": 2, "done": True, "tags": ["x"]}), ("wait", {})],
        )
        assert ENDING.sub("", result[2]).endswith(reply)


SHORT = string(maxLength=4)
MIXED = [
    {"type": ["string", "integer", "null"], "minimum": 100, "maxLength": 2},
    {"anyOf": [string(pattern="^(true|None|[0-9]|x)$"), {"const": False}, {"type": "integer", "minimum": 50}]},
    {"enum": ["1", "null", "a b", ""]},
    {"enum": ["a", 1, None, {"k": ["v", True]}]},
    {"anyOf": [string(pattern=r"^(\[\]|\{\}|y)$"), {"type": "array", "items": SHORT, "minItems": 1, "maxItems": 2}]},
    string(pattern="^[\n ]{1,3}$"),
    string(),
]
OWN_ROOTS = [
    {"type": "object", "additionalProperties": {"type": "integer"}, "maxProperties": 2},
    {"anyOf": [record(a=SHORT), record(a={"type": "integer"}, b={"type": "boolean"})]},
    {"$ref": "#/$defs/node", "$defs": {"node": record(["n"], n={"type": "null"}, next={"$ref": "#/$defs/node"})}},
    record(**{"first name": SHORT, "\u00e9": {"type": "boolean"}}),
]


def sampled_tools(kind):
    rng = random.Random(kind)
    plain = [schema for schema in SCHEMAS if "#" not in json.dumps(schema)]
    values = [*MIXED, *rng.sample(plain, 6)]
    schemas = [*OWN_ROOTS, *(record(["v"], v=value, w=SHORT) for value in values)]
    return [[function("f", schema)] for schema in schemas] + [TOOLS]


def simple_template(source):
    """It has the same format, but takes any schema."""
    opening = "<|start|>assistant" if "<|channel|>" in source else ""
    return "{# " + source.replace("#}", "") + " #}Go on." + opening


@pytest.mark.parametrize("markers", ["control", "added"])
def test_a_required_call_fits_its_schema_in_every_format(bin_dir, samples, tmp_path, markers):
    vocabulary(tmp_path, samples, markers)
    cases = [(kind, tools) for kind in FORMATS for tools in sampled_tools(kind + markers)]
    required = {"tool_choice": "required", "parallel_tool_calls": markers == "added"}
    sources = {kind: simple_template(samples[names.split()[0]]) for kind, names in FORMATS.items()}
    answers = ask(
        bin_dir, tmp_path, [request(sources[kind], tools, required, replies=3, max_tokens=400) for kind, tools in cases]
    )
    whole = dict.fromkeys(FORMATS, 0)
    for (kind, tools), answer in zip(cases, answers, strict=True):
        assert isinstance(answer, list), (kind, tools, answer)
        assert answer[0] == kind
        schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}
        for result in answer[1:]:
            text, _, calls = message(result)
            for name, arguments in calls:
                jsonschema.Draft202012Validator(schemas[name]).validate(arguments)
            assert result[1] or (calls and not text), (kind, tools, result)
            whole[kind] += not result[1]
    assert min(whole.values()) >= 30


def test_a_random_schema_is_enforced_or_refused_by_name(bin_dir, samples, tmp_path):
    vocabulary(tmp_path, samples, "added")
    rng = random.Random(1)
    shared = {"$defs": {"shared": {"type": ["string", "number"], "minimum": 0}}}
    cases = [
        (kind, record(v=random_schema(rng, 2)) | shared)
        for kind in ("qwen-xml", "glm", "gemma4", "lfm")
        for _ in range(40)
    ]
    named = {"tool_choice": {"type": "function", "function": {"name": "f"}}}
    requests = [
        request(
            simple_template(samples[FORMATS[kind].split()[0]]),
            [function("f", schema), TOOLS[1]],
            named,
            replies=2,
            max_tokens=200,
        )
        for kind, schema in cases
    ]
    whole = 0
    for (kind, schema), answer in zip(cases, ask(bin_dir, tmp_path, requests), strict=True):
        if isinstance(answer, str):
            assert re.search(r"#/.* is not enforced|allows no text", answer), (kind, schema)
            continue
        for result in answer[1:]:
            if not result[1]:
                ((name, arguments),) = message(result)[2]
                assert name == "f"
                jsonschema.Draft202012Validator(schema).validate(arguments)
                whole += 1
    assert whole >= 100


def test_with_a_constraint_a_reply_is_calls_or_a_text_that_fits(bin_dir, samples, tmp_path):
    vocabulary(tmp_path, samples, "control")
    schema = record(n={"type": "boolean"})
    more = {"parallel_tool_calls": False}
    requests = [
        request(samples[names.split()[0]], TOOLS[1:], more, schema=schema, replies=30, max_tokens=300)
        for names in FORMATS.values()
    ]
    for kind, answer in zip(FORMATS, ask(bin_dir, tmp_path, requests), strict=True):
        replies = [message(result) for result in answer[1:] if not result[1]]
        for text, _, calls in replies:
            if calls:
                assert (text, calls) == ("", [("wait", {})])
            else:
                jsonschema.Draft202012Validator(schema).validate(json.loads(text))
        assert {bool(calls) for _, _, calls in replies} == {False, True}, kind
