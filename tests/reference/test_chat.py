"""Weft's chat prompts equal transformers' `apply_chat_template`, with a model's own template or a named format."""

import datetime
import random
from unittest import mock

import pytest
from text_driver import ask, hub_tokenizer, unpacked

transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")
jinja2 = pytest.importorskip("jinja2")

DATE = "03 May 2025"
PARTS = [
    *["Hello", "Why is the sky blue?", "1 + 1 = 2", "\u4f60\u597d \U0001f600", "e\u0301", "def f():\n    pass"],
    *[" ", "  ", "\n", "\n\n", "\r\n", "\t", "\u00a0", "\x1f", "<think>\nHmm\n</think>\n\n", "<think>", "</think>"],
    *["/think", "/no_think"],
]


def seeded_conversations():
    rng = random.Random(1)
    for _ in range(60):
        roles = ["system"] * (rng.randrange(3) == 0) + ["user", "assistant"] * rng.randrange(4) + ["user"]
        yield [{"role": role, "content": "".join(rng.choices(PARTS, k=rng.randrange(5)))} for role in roles]


CONVERSATIONS = list(seeded_conversations())


class ThatDay(datetime.datetime):
    @classmethod
    def now(cls):
        return cls.strptime(DATE, "%d %b %Y")


@mock.patch("transformers.utils.chat_template_utils.datetime", ThatDay)
def assert_equals_transformers(bin_dir, folder, name="", template=None, thinking=True):
    """With a name, that format must write what the template does."""
    # This class keeps tokenizer.json as it is. AutoTokenizer would swap a Prepend normalizer for Metaspace.
    reference = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    options = {"chat_template": template, "add_generation_prompt": True, "date_string": DATE}
    request = {"date": DATE, "thinking": thinking, "format": name} | ({"template": template} if template else {})
    answers = ask(bin_dir, folder, [{"messages": talk, **request} for talk in CONVERSATIONS])
    compared = 0
    for talk, answer in zip(CONVERSATIONS, answers, strict=True):
        try:
            text = reference.apply_chat_template(talk, tokenize=False, enable_thinking=thinking, **options)
        except jinja2.TemplateError:  # some refuse an empty reply, for instance
            continue
        compared += 1
        ids = reference.apply_chat_template(talk, return_dict=False, enable_thinking=thinking, **options)
        assert (answer.get("text", answer), answer.get("ids")) == (text, ids)
    assert compared > len(CONVERSATIONS) / 2
    return answers[0]


def test_smollm2(bin_dir, smollm2):
    assert sorted(assert_equals_transformers(bin_dir, smollm2)["stop_tokens"]) == [0, 2]


def test_llama3(bin_dir, shared, tmp_path):
    answer = assert_equals_transformers(bin_dir, unpacked(shared, "llama3", tmp_path))
    assert sorted(answer["stop_tokens"]) == [128001, 128009]


@pytest.mark.parametrize("thinking", [True, False])
def test_qwen3(bin_dir, shared, tmp_path, thinking):
    answer = assert_equals_transformers(bin_dir, unpacked(shared, "qwen3", tmp_path), thinking=thinking)
    assert sorted(answer["stop_tokens"]) == [151643, 151645]


def test_granite(bin_dir):
    folder = hub_tokenizer("ibm-granite/granite-3.1-1b-a400m-instruct")
    assert assert_equals_transformers(bin_dir, folder)["stop_tokens"] == [0]
    reference = transformers.AutoTokenizer.from_pretrained(folder)
    talk = [{"role": "user", "content": "What is the date?"}]
    options = {"add_generation_prompt": True, "return_dict": False}
    before = reference.apply_chat_template(talk, **options)
    ids = ask(bin_dir, folder, [{"messages": talk}])[0]["ids"]
    assert ids in (before, reference.apply_chat_template(talk, **options))  # midnight


# Templates written for these tests from each family's published prompt format.
SYSTEM_APART = """
{%- set has_system = messages[0].role == 'system' %}
{%- set system = messages[0].content if has_system else '' %}
{%- set turns = messages[1:] if has_system else messages %}
"""
LLAMA2 = (
    SYSTEM_APART
    + r"""{% for m in turns %}
    {% set head = '<<SYS>>\n' ~ system ~ '\n<</SYS>>\n\n' if has_system and loop.first else '' %}
    {% if m.role == 'user' %}{{ bos_token }}[INST] {{ (head ~ m.content) | trim }} [/INST]
    {%- else %} {{ m.content | trim }} {{ eos_token }}{% endif %}
{% endfor %}"""
)


def dated_llama3(default_date):
    return (
        SYSTEM_APART
        + r"""{{ bos_token }}<|start_header_id|>system<|end_header_id|>

Cutting Knowledge Date: December 2023
Today Date: {{ date_string | default(DEFAULT) }}

{{ system | trim }}<|eot_id|>
{%- for m in turns %}<|start_header_id|>{{ m.role }}<|end_header_id|>

{{ m.content.strip() }}<|eot_id|>{% endfor %}{{ '<|start_header_id|>assistant<|end_header_id|>\n\n' }}"""
    ).replace("DEFAULT", default_date)


def mistral(user, reply, system_turn):
    """`user` and `reply` are the two kinds of turn, with @ for the text."""
    head = "{{ system ~ '\\n\\n' if has_system and loop." + system_turn + " }}"
    user, reply = user.replace("@", head + "{{ m.content }}"), reply.replace("@", "{{ m.content }}")
    loop = "{{ bos_token }}{% for m in turns %}{% if m.role == 'user' %}USER{% else %}REPLY{% endif %}{% endfor %}"
    return SYSTEM_APART + loop.replace("USER", user).replace("REPLY", reply)


TEMPLATES = {
    "llama2": ("mistral", LLAMA2),
    "llama3.1": ("llama3", dated_llama3("'26 Jul 2024'")),
    "llama3.2": ("llama3", dated_llama3("strftime_now('%d %b %Y')")),
    "mistral-v0.1": ("mistral", mistral("[INST] @ [/INST]", "@</s> ", "first")),
    "mistral-v0.2": ("mistral", mistral("[INST] @ [/INST]", "@</s>", "first")),
    "mistral-v0.2-revised": ("mistral", mistral(" [INST] @ [/INST]", " @</s>", "first")),
    "mistral-v0.3": ("mistral", mistral("[INST] @[/INST]", " {{ m.content | trim }}</s>", "last")),
    "mistral-nemo": ("mistral", mistral("[INST]@[/INST]", "@</s>", "last")),
}


@pytest.mark.parametrize("name", TEMPLATES)
def test_each_format(bin_dir, shared, tmp_path, name):
    vocabulary, template = TEMPLATES[name]
    folder = unpacked(shared, vocabulary, tmp_path)
    if name in ("mistral-v0.3", "mistral-nemo"):  # from v0.3, the brackets are control tokens
        tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        tokenizer.add_special_tokens(["[INST]", "[/INST]"])
        tokenizer.save(str(folder / "tokenizer.json"))
    assert_equals_transformers(bin_dir, folder, name, template)
    if vocabulary == "mistral":  # SentencePiece's spaces depend on where the markers are
        assert_equals_transformers(bin_dir, folder, "", template)


def test_llama3_2_is_told_todays_date(bin_dir, shared, tmp_path):
    folder = unpacked(shared, "llama3", tmp_path)
    reference = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    talk, template = CONVERSATIONS[0], TEMPLATES["llama3.2"][1]
    before = reference.apply_chat_template(talk, chat_template=template, tokenize=False)
    text = ask(bin_dir, folder, [{"messages": talk, "template": template}])[0]["text"]
    assert text in (before, reference.apply_chat_template(talk, chat_template=template, tokenize=False))  # midnight


PUBLISHED = {
    "google-gemma-2-2b-it": "start-of-turn",
    "Qwen-Qwen3-0.6B": "qwen3",
    "meta-llama-Llama-3.1-8B-Instruct": "llama3.1",
    "meta-llama-Llama-3.2-3B-Instruct": "llama3.2",
    "mistralai-Mistral-Nemo-Instruct-2407": "mistral-nemo",
    "Qwen3-Coder": "chatml",
}


# Each family's markers. All are control tokens here, and `tokenizers` would find one that a message spells.
MARKERS = [
    *["<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|im_sep|>", "<|endoftext|>", "<|system|>", "<|user|>"],
    *["<|assistant|>", "<|observation|>", "<|end|>", "<|start|>", "<|message|>", "<|channel|>", "<|return|>"],
    *["<|call|>", "<|turn>", "<turn|>", "<|think|>", "<|channel>", "<channel|>", "[gMASK]", "<sop>", "<SPECIAL_10>"],
    *["<SPECIAL_11>", "<SPECIAL_12>", "[INST]", "[/INST]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[THINK]"],
    *["[/THINK]"],
]


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    """A folder with a tokenizer of bytes and markers."""
    folder = tmp_path_factory.mktemp("marked")
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    words = tokenizers.Tokenizer(tokenizers.models.BPE({letter: i for i, letter in enumerate(letters)}, []))
    words.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    words.add_special_tokens(MARKERS)
    words.add_tokens(["<think>", "</think>"])
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, bos_token="<s>", eos_token="</s>").save_pretrained(
        folder
    )
    return folder


@pytest.fixture(scope="module")
def published(llama_cpp_source):
    files = sorted((llama_cpp_source / "models" / "templates").glob("*.jinja"))
    return {file.stem: file.read_text(encoding="utf-8") for file in files}


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_named_format_writes_what_its_published_template_does(bin_dir, marked, published, name):
    template = published[name]
    for thinking in (True, False) if "enable_thinking" in template else (True,):
        assert_equals_transformers(bin_dir, marked, PUBLISHED[name], template, thinking)


@pytest.mark.parametrize(
    ("name", "ends"),
    [
        ("openai-gpt-oss-120b", "<|return|> <|call|>"),
        ("google-gemma-4-31B-it", "<turn|>"),
        ("GLM-4.7-Flash", "<|user|> <|observation|> <|endoftext|>"),
        ("NVIDIA-Nemotron-Nano-v2", "<SPECIAL_12>"),
        ("Qwen3.5-4B", "<|im_end|> <|endoftext|>"),
        ("microsoft-Phi-3.5-mini-instruct", "<|end|> <|endoftext|>"),
        ("mistralai-Mistral-Nemo-Instruct-2407", ""),
    ],
)
def test_a_template_shows_where_a_reply_ends(bin_dir, marked, published, name, ends):
    answer = ask(bin_dir, marked, [{"messages": [{"role": "user", "content": "Hi"}], "template": published[name]}])[0]
    assert {MARKERS[id_ - 256] for id_ in answer["stop_tokens"]} == {"</s>", *ends.split()}
    assert answer["stop_strings"] == []
