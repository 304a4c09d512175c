"""Constrained replies, judged by `jsonschema` and by `re`."""

import itertools
import json
import random
import re
import subprocess
from decimal import Decimal

import pytest
from text_driver import unpacked

jsonschema = pytest.importorskip("jsonschema")


def ask(bin_dir, tokenizer, requests):
    """The answers of tests/text/constraint_driver.cpp. A refusal is a string."""
    texts = [{k: json.dumps(v) if k == "schema" else v for k, v in request.items()} for request in requests]
    lines = "".join(json.dumps(request) + "\n" for request in texts)
    done = subprocess.run([bin_dir / "constraint_driver", tokenizer], input=lines.encode(), capture_output=True)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.fixture
def llama2(shared):
    """It has pieces for single bytes, and drops the first space of a text."""
    return shared / "data" / "tokenizers" / "llama2" / "tokenizer.model"


def record(required=None, **properties):
    return {"type": "object", "properties": properties, "required": list(properties) if required is None else required}


def string(**keywords):
    return {"type": "string", **keywords}


INTEGER = {"type": "integer"}
PETS = {
    "Cat": record(kind={"const": "cat"}, lives={"type": "integer", "minimum": 1, "maximum": 9}),
    "Dog": record(kind={"enum": ["dog"], "type": "string"}, good={"type": "boolean"}),
}
PET_LIST = [{"$ref": "#/$defs/Cat"}, {"$ref": "#/$defs/Dog"}]
FORMATS = ["date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uuid4", "byte"]
SCHEMAS = [
    {},
    {"type": "object"},
    {"type": ["string", "null", "number"]},
    record(name=string(title="Name"), age=INTEGER) | {"additionalProperties": False},
    record([], a=INTEGER, b={"type": "boolean"}, c={"type": "null"}, d=False),
    record(['é"\n', "unlisted"], **{'é"\n': string(maxLength=3)}),
    record(["a"], a=INTEGER, ab=INTEGER) | {"additionalProperties": {"type": "boolean"}},
    record([], a=INTEGER, b=INTEGER, c=INTEGER, d=INTEGER) | {"minProperties": 2, "maxProperties": 3},
    {"type": "object", "additionalProperties": INTEGER, "minProperties": 1, "maxProperties": 2},
    {"type": "object", "additionalProperties": INTEGER, "propertyNames": {"enum": ["x", "y"]}},
    {"type": "object", "patternProperties": {"^k[0-9]$": {"type": "null"}}, "additionalProperties": False},
    {"type": "array", "items": {"type": "number"}, "minItems": 2, "maxItems": 4},
    {"type": "array", "prefixItems": [INTEGER, string()], "minItems": 2, "maxItems": 2},
    {"type": "array", "prefixItems": [{"const": 1}, {"const": [2, {"a": None}]}], "items": {"type": "boolean"}},
    {"type": "array", "items": {"enum": ["a", "b", 1, 1.0, None]}, "uniqueItems": True, "minItems": 2},
    {"oneOf": [record([], tag={"const": tag}) for tag in "ab"], "discriminator": {"propertyName": "tag"}},
    {"enum": ["red", "grün", "日本", "a\tb", 1, 1.5, None, True]},
    {"enum": ["a", "abc", 3, 30, None], "type": ["string", "integer"], "minLength": 2, "maximum": 10},
    {"$defs": PETS, "oneOf": PET_LIST, "discriminator": {"propertyName": "kind"}},
    {"$defs": PETS, "type": "array", "items": {"anyOf": [*PET_LIST, {"type": "null"}]}, "maxItems": 3},
    record(value={"type": "boolean"}, next={"anyOf": [{"$ref": "#"}, {"type": "null"}]}),
    record(["n"], n={"const": 0}, children={"type": "array", "items": {"$ref": "#"}, "maxItems": 2}),
    {"definitions": {"a/b c": INTEGER}, "$ref": "#/definitions/a~1b%20c", "minimum": 5, "maximum": 7},
    {"allOf": [record(a=INTEGER), record(b=string(), a={"minimum": 0, "maximum": 3})]},
    record([], a=INTEGER, b=INTEGER) | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
    {"type": "integer", "exclusiveMinimum": -17, "exclusiveMaximum": 1203},
    {"type": "integer", "minimum": -100, "maximum": 1000, "multipleOf": 7},
    {"type": "integer", "minimum": 2**63 - 3, "maximum": 2**63 - 1},
    {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
    {"type": "number", "minimum": -90.5, "maximum": -0.25},
    {"type": "number", "exclusiveMinimum": 1e-20, "maximum": 3e-20},
    {"type": "number", "exclusiveMinimum": 1e22},
    string(minLength=3, maxLength=5),
    string(minLength=1, maxLength=2**31 - 1),
    string(pattern=r"^[A-Z]{2}-\d{3}(/[α-ω]+)?$"),
    string(pattern=r"^\w+( \w+)*$", minLength=4, maxLength=9),
    string(pattern=r'["\\\x01\n]{2}'),
    string(pattern=r"^[^\s\d]\W\D$"),
    string(pattern=r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"),
    string(format="uri", minLength=1, maxLength=2083),
    string(format="date", pattern="^2024-02"),
    record(**{name: string(format=name) for name in FORMATS}),
]


def test_a_thousand_replies_validate(bin_dir, llama2, smollm2):
    requests = [{"schema": schema, "replies": 13, "max_tokens": 400} for schema in SCHEMAS]
    whole = 0
    for tokenizer in (llama2, smollm2):
        for schema, replies in zip(SCHEMAS, ask(bin_dir, tokenizer, requests), strict=True):
            assert isinstance(replies, list), replies
            judge = jsonschema.Draft202012Validator(
                schema, format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER
            )
            for text, reason, incomplete in replies:
                if incomplete:
                    assert reason == "max_tokens"
                else:
                    judge.validate(json.loads(text))
                    whole += 1
    assert whole >= 1000


def random_schema(rng, depth):
    """Keywords in any combination, whether or not they make sense together."""

    def inner():
        return (
            random_schema(rng, depth - 1) if depth > 0 else rng.choice([True, False, INTEGER, string(), {"const": 1}])
        )

    def pick(*values):
        return lambda: rng.choice(values)

    def several():
        return [inner() for _ in range(rng.randint(1, 3))]

    kinds = ["null", "boolean", "integer", "number", "string", "array", "object", "array", "object"]
    keywords = {
        "enum": lambda: rng.sample(["a", "ab", "", 0, 1, 2.5, -3, None, True, [], {"a": 1}], 4),
        "pattern": pick("^a", "b$", "^[ab]*$"),
        "multipleOf": pick(2, 3),
        "required": lambda: rng.sample("abc", rng.randint(0, 2)),
        "properties": lambda: {name: inner() for name in rng.sample("abc", 2)},
        "patternProperties": lambda: {rng.choice(["^a", "b"]): inner()},
        "uniqueItems": pick(True),
        "$ref": pick("#/$defs/shared"),
        **dict.fromkeys(["minLength", "maxLength", "minItems", "maxItems"], pick(0, 1, 2, 3)),
        **dict.fromkeys(["minProperties", "maxProperties"], pick(0, 1, 2, 3)),
        **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], pick(-3, 0, 1, 2.5)),
        **dict.fromkeys(["items", "additionalProperties", "propertyNames"], inner),
        **dict.fromkeys(["prefixItems", "anyOf", "allOf", "oneOf"], several),
    }
    schema = {name: keywords[name]() for name in rng.sample(list(keywords), rng.randint(1, 5))}
    return schema | ({"type": rng.choice(kinds)} if rng.random() < 0.6 else {})


def test_a_random_schema_is_enforced_or_refused(bin_dir, llama2):
    rng = random.Random(3)
    shared = {"$defs": {"shared": {"properties": {"a": INTEGER}, "maxItems": 2, "minimum": 0}}}
    schemas = [random_schema(rng, rng.randint(0, 2)) | shared for _ in range(300)]
    answers = ask(bin_dir, llama2, [{"schema": schema, "replies": 4, "max_tokens": 60} for schema in schemas])
    assert sum(isinstance(answer, list) for answer in answers) > len(schemas) / 2
    for schema, answer in zip(schemas, answers, strict=True):
        if isinstance(answer, str):
            assert re.search("is not enforced|allows no text|is too large", answer)
            continue
        for text, _, incomplete in answer:
            assert incomplete or jsonschema.Draft202012Validator(schema).is_valid(json.loads(text)), (schema, text)


def test_a_large_byte_level_vocabulary_keeps_to_patterns(bin_dir, shared, tmp_path):
    patterns = [r"[😀-😏]{3}", r"[^a-z]{5}", r" (é|e\u0301)+ \d{2,4}", r".{7}", r"(yes|no)?"]
    requests = [{"regex": pattern, "replies": 3, "max_tokens": 100} for pattern in patterns]
    for pattern, replies in zip(patterns, ask(bin_dir, unpacked(shared, "llama3", tmp_path), requests), strict=True):
        for text, reason, incomplete in replies:
            assert re.fullmatch(pattern, text) and (reason, incomplete) == ("stop_token", False)


def test_ordinary_values_are_allowed(bin_dir, llama2):
    value = {"z": 'é"\n😀', "a": [1, -2.5e-7, None], "more": {"k": True}, "when": "2024-02-29T23:59:59.5+01:00"}
    schema = record(["z"], z=string(), skipped=INTEGER, a={"type": "array"}, more={}, when=string(format="date-time"))
    good = [json.dumps(value, **how) for how in ({}, {"indent": 4}, {"separators": ",:", "ensure_ascii": False})]
    bad = [good[0].replace("2024", "2100"), good[0].replace(" ", "  "), good[0] + " ", "{}", '{"z": "\\ud800"}']
    assert ask(bin_dir, llama2, [{"schema": schema, "texts": good + bad}]) == [[True] * 3 + [False] * 5]


def test_bounds_are_exact(bin_dir, llama2):
    rng = random.Random(1)
    limits = [-120, -100, -10.5, -1, -0.05, 0, 0.05, 0.5, 1, 9, 9.99, 10, 99, 100.01, 111]
    steps = [Decimal(step) for step in ("-1", "-0.01", "0", "0.001", "1")]
    texts = sorted({format((Decimal(str(limit)) + step).normalize(), "f") for limit in limits for step in steps})
    schemas = []
    for low, high in itertools.combinations(limits, 2):
        lower, upper = rng.choice(["minimum", "exclusiveMinimum"]), rng.choice(["maximum", "exclusiveMaximum"])
        bounds = rng.choice([{lower: low, upper: high}] * 4 + [{lower: low}, {upper: high}])
        schemas.append({"type": rng.choice(["integer", "number"]), **bounds})
    answers = ask(bin_dir, llama2, [{"schema": schema, "texts": texts} for schema in schemas])
    for schema, answer in zip(schemas, answers, strict=True):
        judge = jsonschema.Draft202012Validator(schema)
        valid = [judge.is_valid(json.loads(text)) for text in texts]
        assert answer == (valid if any(valid) else "the JSON schema allows no text at all"), schema


def test_random_regular_expressions_match_as_pythons_do(bin_dir, llama2):
    rng = random.Random(2)

    def pattern(depth):
        if depth == 0:
            return rng.choice(["a", "b", "é", ".", "[^a]", "[a-é]", r"\w", ""])
        parts = rng.choice(["", "|"]).join(pattern(rng.randrange(depth)) for _ in range(rng.randint(1, 3)))
        return f"(?:{parts})" + rng.choice(["", "*", "+?", "?", "{2}", "{1,3}", "{2,}", "{,2}"])

    texts = ["".join(letters) for size in range(5) for letters in itertools.product("abé", repeat=size)]
    patterns = [pattern(3) for _ in range(60)]
    for one, answer in zip(
        patterns, ask(bin_dir, llama2, [{"regex": p, "texts": texts} for p in patterns]), strict=True
    ):
        assert answer == [re.fullmatch(one, text, re.ASCII) is not None for text in texts], one


def test_llama_cpps_grammars_are_read(bin_dir, llama2, llama_cpp_source):
    grammars = {path.stem: path.read_text() for path in (llama_cpp_source / "grammars").glob("*.gbnf")}
    if not grammars:
        pytest.skip("needs the grammars of llama.cpp's source")
    requests = [{"grammar": text, "replies": 3, "max_tokens": 40} for text in grammars.values()]
    for name, replies in zip(grammars, ask(bin_dir, llama2, requests), strict=True):
        assert isinstance(replies, list), replies
        for text, _, incomplete in replies:
            assert incomplete or not name.startswith("json") or json.loads(text) is not None


def run(bin_dir, *arguments):
    return subprocess.run([bin_dir / "weft", "run", *arguments], capture_output=True, text=True)


def test_the_program_follows_a_schema_alone_and_in_a_batch(bin_dir, smollm2, tmp_path):
    schema = record(city=string(maxLength=12), large={"type": "boolean"})
    (tmp_path / "city.json").write_text(json.dumps(schema))
    (tmp_path / "prompts").write_text('{"prompt": "Name a city."}\n{"prompt": "Name a town.", "max_tokens": 2}\n')
    flags = [smollm2, "--json-schema", tmp_path / "city.json", "--seed", "1"]
    alone = run(bin_dir, *flags, "Name a city.")
    jsonschema.validate(json.loads(alone.stdout), schema)
    whole, cut = map(json.loads, run(bin_dir, *flags, "--prompts", tmp_path / "prompts").stdout.splitlines())
    assert (whole["reply"] + "\n", whole["incomplete"]) == (alone.stdout, False)
    assert (cut["stop_reason"], cut["incomplete"]) == ("max_tokens", True)


def test_the_program_says_that_a_reply_was_cut(bin_dir, smollm2):
    done = run(bin_dir, smollm2, "Hi", "--raw", "--regex", r"\d{9}", "-n", "2")
    assert re.fullmatch(r"\d\d\n", done.stdout)
    assert "cut by max_tokens before it could fit the constraint" in done.stderr


def test_the_program_refuses_a_constraint_before_it_opens_the_model(bin_dir, tmp_path):
    (tmp_path / "bad.gbnf").write_text('root ::= "a"\n  other\n')
    done = run(bin_dir, tmp_path / "missing.gguf", "Hi", "--grammar", tmp_path / "bad.gbnf")
    assert done.returncode == 2
    assert "bad.gbnf: the grammar, at line 2, column 3: the rule other is not defined" in done.stderr
    assert run(bin_dir, "Hi", "--regex", "a", "--json-schema", tmp_path / "bad.gbnf").returncode == 2
