"""Weft runs Jinja as transformers does: on llama.cpp's sample templates, and on each part of the language."""

# ruff: noqa: E501  (the tables hold one template a line)

import datetime
import json
import re
from unittest import mock

import pytest
from text_driver import ask

transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

NEW_REPLY, PREFILLED, CLOSED = 1, 2, 3
MARKER = re.compile(r"<[|\uff5c][\w\u2581]+[|\uff5c]?>|<\w+\|>|\[/?[A-Z_]{4,}\]|<(?:start|end)_of_turn>|<seed:[be]os>")


class ThatDay(datetime.datetime):
    @classmethod
    def now(cls):
        return cls(2025, 5, 3)


def tool(name, description, required, **properties):
    parameters = {"type": "object", "properties": properties, "required": required}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def call(id_, name, **arguments):
    return {"type": "function", "id": id_, "function": {"name": name, "arguments": arguments}}


TOOLS = [
    tool(
        "weather",
        "The <b>weather</b> & \"wind\", in 'Z\u00fcrich'\nor elsewhere.",
        ["city"],
        city={"type": "string", "description": "A city"},
        unit={"type": "string", "enum": ["C", "F"], "default": "C", "description": "The unit"},
        days={"type": "integer", "minimum": 1, "maximum": 1e16, "description": "How many"},
    ),
    tool(
        "book",
        "Books rooms.",
        ["rooms"],
        rooms={
            "type": "array",
            "description": "All",
            "items": {"type": "object", "properties": {"beds": {"type": "number"}}},
        },
        late={"type": "boolean", "description": "After ten", "nullable": True},
        guest={
            "type": "object",
            "description": "Who",
            "properties": {"name": {"type": "string"}},
            "required": ["name"],
        },
    ),
]
UNIONS = [
    tool("note", "Notes.", [], text={"type": ["string", "null"]}, at={"anyOf": [{"type": "number"}, {"const": None}]})
]
SYSTEM, HELLO = say("system", "Be brief. "), say("user", " What's 1,234.5 km in \u4f60\u597d \U0001f600?\n")
CALLS = [
    call("call00001", "weather", city='Z\u00fc "x"\n', days=2),
    call("call00002", "book", rooms=[{"beds": 1.0}], late=True, guest=None),
]
RESULTS = [
    say("tool", '{"heat": 20}', tool_call_id="call00001", name="weather"),
    say("tool", "Done", tool_call_id="call00002", name="book"),
]
TALKS = [
    ([HELLO], NEW_REPLY),
    ([SYSTEM, HELLO, say("assistant", "<think>\nHmm\n</think>\n\nFar."), say("user", "Why?")], NEW_REPLY),
    (
        [HELLO, say("assistant", "Far.", reasoning_content="Hmm"), HELLO, say("assistant", "Yes", reasoning="So")],
        CLOSED,
    ),
    ([SYSTEM, HELLO, say("assistant", "", tool_calls=CALLS[:1]), RESULTS[0]], NEW_REPLY),
    ([HELLO, say("assistant", None, tool_calls=CALLS, reasoning_content="Two"), *RESULTS], NEW_REPLY),
    (
        [HELLO, say("assistant", "Wait.", tool_calls=CALLS[1:]), RESULTS[1], say("assistant", "Booked."), HELLO],
        NEW_REPLY,
    ),
    (
        [say("developer", "Rules"), say("user", [{"type": "text", "text": "One"}, {"type": "text", "text": "Two"}])],
        NEW_REPLY,
    ),
    ([say("user", [{"type": "text", "text": "Hi", "source_lang_code": "en", "target_lang_code": "de-DE"}])], NEW_REPLY),
    ([HELLO, say("assistant", "It is ")], PREFILLED),
]
DOCUMENTS = [{"doc_id": 1, "title": "T", "text": "Some text"}]
SONG = [say("user", "[Tags]\nSlow jazz\n[Lyrics]\n[Verse]\nLa la")]
OWN_ARGUMENTS = {"functions": json.dumps(TOOLS), "datetime": "Today"}
# Each is the messages, the tools, the template's arguments and the ending.
CASES = [
    *[(talk, tools, {}, ending) for tools in (None, TOOLS) for talk, ending in TALKS],
    (TALKS[1][0], None, {"enable_thinking": False, "documents": DOCUMENTS}, NEW_REPLY),
    (TALKS[4][0], TOOLS + UNIONS, {"enable_thinking": True, "thinking": True, "reasoning_effort": "high"}, NEW_REPLY),
    (TALKS[3][0], TOOLS[:1], OWN_ARGUMENTS, NEW_REPLY),
    (SONG, None, OWN_ARGUMENTS, NEW_REPLY),
]


def save_tokenizer(folder, markers, *, special):
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    words = tokenizers.Tokenizer(tokenizers.models.BPE({letter: i for i, letter in enumerate(letters)}, []))
    words.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    words.add_special_tokens(["<s>", "</s>"])
    (words.add_special_tokens if special else words.add_tokens)(markers)
    reference = transformers.PreTrainedTokenizerFast(tokenizer_object=words, bos_token="<s>", eos_token="</s>")
    reference.save_pretrained(folder)
    return reference


def request(template, talk, tools=None, arguments=None, ending=NEW_REPLY):
    texts = {
        "messages": json.dumps(talk),
        "tools": json.dumps(tools) if tools else "",
        "arguments": json.dumps(arguments or {}),
    }
    return {"template": template, "date": "03 May 2025", "ending": ending, "adapt": False, **texts}


@mock.patch("transformers.utils.chat_template_utils.datetime", ThatDay)
def rendered(reference, template, talk, tools=None, arguments=None, ending=NEW_REPLY):
    """None if transformers fails."""
    options = {"add_generation_prompt": ending == NEW_REPLY, "continue_final_message": ending == PREFILLED}
    options |= {"date_string": "03 May 2025", **(arguments or {})}
    try:
        return reference.apply_chat_template(talk, tools, chat_template=template, tokenize=False, **options)
    except Exception:  # a template can raise whatever Python does
        return None


@pytest.fixture(scope="module")
def samples(llama_cpp_source):
    files = sorted((llama_cpp_source / "models" / "templates").glob("*.jinja"))
    return {file.stem: file.read_text(encoding="utf-8") for file in files}


def test_every_sample_template_gives_the_same_prompts(bin_dir, samples, tmp_path):
    reference = save_tokenizer(tmp_path, sorted(set(MARKER.findall("".join(samples.values())))), special=True)
    names = [(name, i) for name in samples for i in range(len(CASES))]
    cases = [(samples[name], *CASES[i]) for name, i in names]
    wrong, compared = [], set()
    for name, case, answer in zip(
        names, cases, ask(bin_dir, tmp_path, [request(*case) for case in cases]), strict=True
    ):
        text = rendered(reference, *case)
        if text is None:
            if "error" not in answer and case[-1] != PREFILLED:  # weft continues a text that the template changed, too
                wrong.append((name, "is accepted"))
            continue
        compared.add(name[0])
        if answer.get("text") != text:
            wrong.append((name, answer.get("error", "has another text")))
        elif answer["ids"] != reference.backend_tokenizer.encode_batch_fast([text])[0].ids:
            wrong.append((name, "has other ids"))
    assert wrong == []
    assert [
        name for name in samples if name not in compared and "tts_norm_" not in samples[name]
    ] == []  # llama.cpp's own


@pytest.mark.parametrize("special", [True, False])
def test_no_sample_template_lets_its_input_spell_a_marker(bin_dir, samples, tmp_path, special):
    markers = {name: sorted(set(MARKER.findall(source))) for name, source in samples.items()}
    save_tokenizer(tmp_path, sorted({each for found in markers.values() for each in found}), special=special)

    def requests(template, text):
        called = say("assistant", "", tool_calls=[call("call00001", "f", key=text)])
        result = say("tool", text, tool_call_id="call00001", name="f")
        yield request(template, [say("user", text), say("assistant", text), say("user", text)])
        yield request(template, [say("system", text), say("user", text)], None, {"documents": [{"text": text}]})
        yield request(
            template,
            [say("user", text), called, result],
            [tool("f", text, [], key={"type": "string", "description": text})],
        )

    # Templates look for some of these in a message, and then write their own.
    typed = {
        name: "x" + "x".join(m for m in [*found, "<s>", "</s>"] if not re.search("think|channel|tool_call|FINAL", m))
        for name, found in markers.items()
    }
    plain = ask(bin_dir, tmp_path, [each for name in samples for each in requests(samples[name], "x")])
    forged = ask(bin_dir, tmp_path, [each for name in samples for each in requests(samples[name], typed[name])])
    compared = 0
    for at, (honest, other) in enumerate(zip(plain, forged, strict=True)):
        if "ids" in honest and "ids" in other:
            assert [i for i in other["ids"] if i > 255] == [i for i in honest["ids"] if i > 255], list(samples)[at // 3]
            compared += 1
    assert compared > 2 * len(samples)


EXPRESSIONS = r"""
1 + 2 * 3 - 4 / 8, 7 // -2, -7 % 3, 7.5 % -2, 7.5 // 2, 2 ** 3 ** 2, 2 ** -1, -2 ** 2, 1_000, 0x1f, 0b11, 1e3, true + 1
1e16, 1e15, 0.0001, 0.00001, 1.5e300, -0.0, 0.1 + 0.2, 1 == 1.0, 1 < 2 < 2, [1, 2] < [1, 3], 'a' <= 'b', (1,) == [1]
'a' ~ 1 ~ none ~ nothing ~ [1], 'a' 'b', 'ab' * 2, 2 * [1], (), (1,), {'a': {'b': 1}, 1: (2, 3)}, [1, 2,] + [3]
0 or '' or 'x', 1 and [] and 2, not 1 == 2, 1 if 0, 1 if 0 else 2 if 0 else 3, 'a' not in 'bc', 1 in {1: 2}, 1 in nothing
'\x41\101\u00e9\U0001f600\q\'\a\t', "it's", 'a"b\'', '\u00a0\u200b\x7f'
s[1], s[-1], s[9], s[1:3], s[::-1], s[-9:9:2], s[:-1], l[::-2], l[1:], l[5:0:-1], l.0, l[9], s | length, s | list
d.b, d['items'] is callable, d.items() | list, d.keys() | list, d.values() | list, d.get('z'), d.get('z', 1), d.z, none.z, d | list
d['keys'] is callable, d.pop is defined, l.append is defined, s.title is defined, l.index(1), l.count(2), d | attr('b')
' a  b '.split(), ' a b c '.split(none, 1), ' a b c '.rsplit(maxsplit=1), 'a,b,,'.split(','), 'a,b,c'.rsplit(',', 1), ''.split()
'xxaxx'.strip('x'), ' a '.lstrip(), '\x1f a\u3000'.rstrip(), 'a\r\nb\n\nc\x0b'.splitlines(), 'a\nb'.splitlines(true)
s.find('l'), s.rfind('l'), s.find('z'), s.find('l', 3), s.count('l'), s.count(''), s.startswith(('x', 'h')), s.endswith('l', 0, 3)
s.replace('l', 'L', 1), s.replace('', '-'), s.partition('l'), s.rpartition('l'), s.rpartition('z'), s.removeprefix('h'), '-'.join(s)
s.upper(), 'Stra\u00dfe'.upper(), "it's a-b".title(), "it's a-b" | title, 'aB'.capitalize(), s.center(8, '*'), s.ljust(7), '-1'.zfill(4)
'12'.isdigit(), ''.isalpha(), s.isalpha(), 'a1'.isalnum(), ' '.isspace(), 'a1'.islower(), 'A' is upper, s.isascii()
'%s %r %5d %-5s| %05.1f %x %% %+d' % (s, s, 3, 'a', -2.55, 255, 1), '%(b)s' % d, '%s' % l, '%s-%s' | format(1, 2)
'{} {!r} {:>4} {:*^6} {:.2f} {:03d} {:,} {{}}'.format(1, s, 'a', 'abc', 2.5, 7, 1234567), '{1}{0}{a}'.format(1, 2, a=3.0)
d | tojson, d | tojson(indent=2), d | tojson(sort_keys=true, separators=(',', ':')), [[], {}] | tojson(indent='\t')
'<\u00e9\U0001f600\x01\x7f\b>' | tojson, '\u00e9\U0001f600\x7f' | tojson(true), {1: none, true: 1.0, none: (1,)} | tojson
nothing | default(1), none | d(1), '' | default(1, true), nothing | length, nothing | list, nothing | items | list, nothing | trim
'4.7' | int, 'x' | int(5), ' 12 ' | int, 'ff' | int(base=16), -4.7 | int, none | int, '1e2' | float, 'x' | float, -3 | abs
2.5 | round, 2.675 | round(2), 2.1 | round(0, 'ceil'), 1250 | round(-2), 3 | round, l | sum, l | min, l | max, [] | max
l | sort, l | sort(reverse=true), ['b', 'A', 'a'] | sort, ['b', 'A', 'a'] | unique | list, l | reverse | list, s | reverse
d | dictsort, {'a': 2, 'b': 1} | dictsort(by='value'), l | first, l | last, [] | first, l | join, l | batch(2, 0) | list
p | map(attribute='a.b') | list, p | map(attribute='z', default=0) | list, l | map('string') | map('replace', '1', 'x') | join('+')
p | selectattr('n') | list, p | rejectattr('n', 'eq', 0) | list, l | select('odd') | list, l | reject('in', [1]) | list, none | select | list
p | sort(attribute='n'), p | join(',', attribute='n'), p | sum(attribute='n'), p | max(attribute='n'), 1 if [] | select else 0
'a\n\nb\n' | indent, 'a\n\nb' | indent(1, true, true), 'a\nb' | indent('>'), 'a b c d e f g' | truncate(7, leeway=0), 'a, b_c' | wordcount
('<' | safe + '<') ~ '<', '<&"' | e | e | string ~ '', s | center(9), 12 | string, [s] | string
s is sequence, d is iterable, 1 is iterable, true is number, true is integer, 1 is true, 1.0 is float, 6 is divisibleby 3
none is sameas none, 0 is sameas false, 1 is not in l, 2 is ge 2, nothing is iterable, l | select is sequence, d is not mapping
range(3) | list, range(5, 0, -2) | list, dict(a=1), dict(d, b=2), dict([('a', 1)]), dict.fromkeys('ab'), namespace({'a': 1}).a
strftime_now('%A %-d %B %Y, %j %H:%M %% %y%z'), range(*[1, 3]) | list, dict(**d)
""".strip().splitlines()

STATEMENTS = [
    "a\n  {% if 1 %}\n  b\n  {% endif %}\n  {# c #}\n  {{ 1 }} {% if 1 %} d{% endif %}\n\n",
    "  {%+ if 1 +%}\n a {%- endif -%} \n b {{- 1 -}} c {#- d -#} e\r\nf\rg {# h +#}\n",
    "  {% raw %}\n{{ a }} {% b %}\n  {% endraw %}\nc {%- raw -%} d {%- endraw %} { } {",
    "{% for x in l %}{{ loop.index, loop.revindex0, loop.first, loop.last, loop.length, loop.previtem, loop.nextitem }}{% endfor %}",
    "{% for x in l if x > 1 %}{{ loop.index0 }}{{ loop.cycle('a', 'b') }}{{ loop.changed(1) }}{% else %}none{% endfor %}",
    "{% for x in [] %}{% else %}none{% endfor %}{% for a, (b, c) in [(1, 'xy')] %}{{ a ~ b ~ c }}{% endfor %}",
    "{% for x in l %}{% if x == 3 %}{% continue %}{% elif x == 2 %}{% break %}{% endif %}{{ x }}{% endfor %}",
    "{% for x in l %}{% break %}{% else %}else{% endfor %}",
    "{% for x in [1, [2, [3]]] recursive %}{{ loop(x) if x is iterable else x ~ '@' ~ loop.depth }}{% endfor %}",
    "{% set a = 0 %}{% for x in l %}{{ a }}{% set a = x %}{{ a }}{% endfor %}{{ a }}{% if 1 %}{% set a = 5 %}{% endif %}{{ a }}",
    "{% set n = namespace(a=0) %}{% for x in l %}{% set n.a = n.a + x %}{% endfor %}{{ n.a }}{% set n.me = n %}{{ n.me['a'] }}",
    "{% set a, b = 1, 2 %}{% set c | upper | trim %} x{{ a }} {% endset %}{{ b, c }}{% filter upper %}y{% endfilter %}",
    "{% macro f(a, b=a + 1, c=none) %}{{ a, b, c, z }}{% endmacro %}{% set z = 1 %}{{ f(1) }}{% for z in l %}{{ f(c=3, a=2) }}{% endfor %}",
    "{% macro f(n) %}{{ n }}{{ f(n - 1) if n }}{% endmacro %}{{ f(60) | length }}{% macro g(a) %}{{ varargs, kwargs }}{% endmacro %}{{ g(1, 2, k=3) }}",
    "{% macro f(a) %}[{{ caller(a) }}]{% endmacro %}{% call(x) f(2) %}{{ x }}{% endcall %}",
    "{% with a = 1, b = s %}{{ a, b }}{% endwith %}{{ a }}{% generation %}x{% set q = 1 %}{% endgeneration %}{{ q }}",
]

FAULTS = [
    *[
        "{{ nothing.a }}",
        "{{ 'a' + 1 }}",
        "{{ 1 / 0 }}",
        "{{ l.append(1) }}",
        "{{ d.update(a=1) }}",
        "{{ 1 | length }}",
    ],
    *[
        "{{ 'a' < 1 }}",
        "{% for x in none %}{% endfor %}",
        "{% set a, b = l %}",
        "{% set d.a = 1 %}",
        "{{ s | nonesuch }}",
    ],
    *["{{ nothing | tojson }}", "{{ l | select | length }}", "{{ 1 in s }}", "{{ range(200000) }}", "{% break %}"],
    *["{% include 'x' %}", "{{ ''.__class__.__mro__ }}", "{{ raise_exception('no') }}", "{{ (1 }}", "{% if 1 %}"],
]


def test_each_part_of_the_language(bin_dir, tmp_path):
    reference = save_tokenizer(tmp_path, [], special=True)
    given = {
        "s": "h\u00e9llo",
        "l": [3, 1, 2],
        "d": {"b": [1, 2.0], "a": None},
        "p": [{"n": 2, "a": {"b": 1}}, {"n": 0, "a": {"b": 2}}],
    }
    sources = ["{{ [" + line + "] }}" for line in EXPRESSIONS] + STATEMENTS + FAULTS
    answers = ask(bin_dir, tmp_path, [request(source, [HELLO], None, given) for source in sources])
    wanted = {source: rendered(reference, source, [HELLO], None, given) for source in sources}
    assert [source for source in sources if wanted[source] is None] == FAULTS
    wrong = [
        (source, answer.get("text", answer), wanted[source])
        for source, answer in zip(sources, answers, strict=True)
        if answer.get("text") != wanted[source]
    ]
    assert wrong == []


@pytest.mark.parametrize(
    ("name", "ends"),
    [
        ("Kimi-K3", ["<|end_of_msg|>"]),
        ("upstage-Solar-Open-100B", []),
        ("thinkingmachines-Inkling", ["<|content_model_end_sampling|>"]),
    ],
)
def test_what_closes_reasoning_does_not_end_a_reply(bin_dir, samples, tmp_path, name, ends):
    reference = save_tokenizer(tmp_path, sorted(set(MARKER.findall(samples[name]))), special=True)
    answer = ask(bin_dir, tmp_path, [request(samples[name], [HELLO])])[0]
    assert reference.convert_ids_to_tokens(answer["stop_tokens"]) == ["</s>", *ends]
    assert answer["stop_strings"] == []
