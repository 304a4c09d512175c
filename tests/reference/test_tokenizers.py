"""Weft's ids equal those of `tokenizers`, `sentencepiece` and the `rwkv` package."""

import io
import json
import random

import pytest
from text_driver import ask, unpacked

tokenizers = pytest.importorskip("tokenizers")
sentencepiece = pytest.importorskip("sentencepiece")

# Blocks of characters that are old enough for every library's Unicode tables to agree on them.
SCRIPTS = [
    (0x21, 0x7E),  # ASCII
    (0x61, 0x7A),
    (0x30, 0x39),
    (0x00, 0x20),  # controls
    (0x7F, 0x24F),  # Latin
    (0x300, 0x36F),  # combining marks
    (0x391, 0x3C9),  # Greek
    (0x400, 0x4FF),  # Cyrillic
    (0x591, 0x5EA),  # Hebrew
    (0x621, 0x669),  # Arabic
    (0x900, 0x97F),  # Devanagari
    (0xE01, 0xE5B),  # Thai
    (0x1100, 0x11FF),  # Hangul jamo
    (0x1E00, 0x1FFF),  # precomposed Latin and Greek
    (0x2000, 0x218F),  # spaces, punctuation and number forms
    (0x3000, 0x30FF),  # kana
    (0x4E00, 0x9FA5),  # Han
    (0xAC00, 0xD7A3),  # Hangul
    (0xF900, 0xFA2D),  # Han that NFC replaces
    (0x1F300, 0x1F64F),  # emoji
    (0x20000, 0x2A6D6),  # rare Han
    (0x40000, 0x40010),  # unassigned, with the lead byte F1 that some vocabularies lack
]
FRAGMENTS = [
    *["the", " the", "Hello", " world", "HTTPServer", "don't", "I'LL", "we'Ve", "'\u017f", "3.14159", "1234567"],
    *["for (int i = 0; i < n; ++i) {\n\t", "def f(x):\n    return x**2", "https://example.com/a?b=c", "->", "</div>"],
    *["\U0001f469\u200d\U0001f469\u200d\U0001f467", "\u2764\ufe0f", "e\u0301", "a\u0323\u0307", "\u212b", "\ufeff"],
    *["\uac00\u11a7", "\u1100\u1161\u11a8", "\u2581", "\u2581\u2581a", "\ufffd", "<0x0A>"],
    *["<s>", " </s>", "<unk>", "<|endoftext|>", "<|im_end|>", "<|eot_id|>", "<think>", "<tool_call>", "<|im_"],
]
SPACES = [" ", " ", " ", "\n", "\t", "\r\n", "\u00a0", "\u3000", "\u180e", "\u0085", "\u2028", "\x1c"]


def seeded_strings(count):
    rng = random.Random(1)

    def part():
        kind = rng.random()
        if kind < 0.35:
            return rng.choice(FRAGMENTS)
        if kind < 0.6:
            return rng.choice(SPACES) * rng.choice([1, 1, 1, 2, 3, rng.randrange(40)])
        low, high = rng.choice(SCRIPTS)
        return "".join(chr(rng.randint(low, high)) for _ in range(rng.randint(1, 8)))

    texts = ["".join(part() for _ in range(rng.randrange(12))) for _ in range(count)]
    # Words far longer than the window in which weft merges.
    for letters in ["a", "ab", "etaoin", " ", "=-", "\n", "1", "\u4e00\u7684", "\u0301\u0323"]:
        texts.append("".join(rng.choices(letters, k=5003)))
    return texts


STRINGS = seeded_strings(10_000)


def assert_same(inputs, got, expected):
    wrong = [case for case in zip(inputs, got, expected, strict=True) if case[1] != case[2]]
    assert not wrong, f"{len(wrong)} differ; the shortest is {min(wrong, key=lambda case: len(case[0]))!a}"


def encode(bin_dir, path, texts, **options):
    return [answer.get("ids", answer) for answer in ask(bin_dir, path, [{"text": text, **options} for text in texts])]


def decode(bin_dir, path, rows):
    return [answer.get("text", answer) for answer in ask(bin_dir, path, [{"ids": ids} for ids in rows])]


def assert_equals_tokenizers(bin_dir, path, texts, reference_path=None):
    reference = tokenizers.Tokenizer.from_file(str(reference_path or path))
    for parse_control in (True, False):
        reference.encode_special_tokens = not parse_control
        expected = [encoding.ids for encoding in reference.encode_batch(texts, add_special_tokens=False)]
        assert_same(texts, encode(bin_dir, path, texts, parse_control=parse_control), expected)
    return reference, expected


@pytest.fixture
def tokenizer_json(request, tmp_path):
    if request.param == "smollm2":
        return request.getfixturevalue("smollm2") / "tokenizer.json"
    if request.param == "gpt2":
        try:
            return pytest.importorskip("huggingface_hub").hf_hub_download("openai-community/gpt2", "tokenizer.json")
        except OSError as failure:
            pytest.skip(f"needs GPT-2's tokenizer.json, which could not be downloaded: {failure}")
    shared = request.getfixturevalue("shared")
    if request.param == "20B":
        return shared / "data/rwkv/20B_tokenizer.json"
    return unpacked(shared, request.param, tmp_path) / "tokenizer.json"


@pytest.mark.parametrize(
    "tokenizer_json", ["llama2", "mistral", "llama3", "qwen3", "20B", "smollm2", "gpt2"], indirect=True
)
def test_tokenizer_json_equals_tokenizers(bin_dir, tokenizer_json):
    reference, rows = assert_equals_tokenizers(bin_dir, tokenizer_json, STRINGS)
    assert_same(rows, decode(bin_dir, tokenizer_json, rows), reference.decode_batch(rows))
    assert encode(bin_dir, tokenizer_json, ["", "Hi"], add_special=True) == [
        reference.encode(t).ids for t in ("", "Hi")
    ]


@pytest.mark.parametrize("tokenizer_json", ["llama2", "llama3", "qwen3"], indirect=True)
def test_tokenizer_json_passes_its_cases(request, bin_dir, shared, tokenizer_json):
    folder = shared / "data/tokenizers"
    texts = (folder / "cases.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    lines = (folder / request.node.callspec.id / "cases.out").read_text().splitlines()
    assert_same(texts, encode(bin_dir, tokenizer_json, texts), [list(map(int, line.split())) for line in lines])


def metaspace(scheme, split):
    step = {"type": "Metaspace", "replacement": "\u2581", "prepend_scheme": scheme, "split": split}
    return lambda document: document.update(normalizer=None, pre_tokenizer=step)


def byte_level(*before, prefix=False):
    last = {"type": "ByteLevel", "add_prefix_space": prefix, "trim_offsets": True, "use_regex": not before}
    return lambda document: document.update(pre_tokenizer={"type": "Sequence", "pretokenizers": [*before, last]})


def split(pattern, behavior="Isolated", invert=False, kind="Regex"):
    return {"type": "Split", "pattern": {kind: pattern}, "behavior": behavior, "invert": invert}


def add_single_words(document):
    size = len(document["model"]["vocab"])
    flags = {"single_word": True, "lstrip": False, "rstrip": False, "normalized": False, "special": False}
    document["added_tokens"] += [
        {"id": size + i, "content": text, **flags} for i, text in enumerate(["<think>", "'Ve"])
    ]


def strip_around_added_tokens(document):
    for i, added in enumerate(document["added_tokens"]):
        added.update(lstrip=i != 1, rstrip=i != 2)


def merges_as_pairs(document):
    document["model"]["merges"] = [merge.split(" ") for merge in document["model"]["merges"]]


def shuffle_merges(document):
    random.Random(2).shuffle(document["model"]["merges"])


BY_CASE = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|\p{Han}+|\s+$|\d{2}"
BY_NAME = r"\p{Uppercase_Letter}\p{lowercase letter}*|\p{Greek}+|\p{Alphabetic}{2}|\p{Punct}+|\p{^White_Space}\p{Digit}"
SETTINGS = {
    "metaspace-first": ("mistral", metaspace("first", split=False)),
    "metaspace-always-split": ("mistral", metaspace("always", split=True)),
    "metaspace-never": ("llama2", metaspace("never", split=False)),
    "fused-unknown": ("mistral", lambda document: document["model"].update(byte_fallback=False)),
    "unfused-unknown": ("mistral", lambda document: document["model"].update(byte_fallback=False, fuse_unk=False)),
    "stripping-tokens": ("mistral", strip_around_added_tokens),
    "merges-as-pairs": ("mistral", merges_as_pairs),
    "merges-out-of-order": ("mistral", shuffle_merges),
    "prefix-space": ("20B", byte_level(prefix=True)),
    "digit-runs": ("20B", byte_level({"type": "Digits", "individual_digits": False})),
    "other-patterns": ("20B", byte_level(split(BY_CASE), split(r"[!-/]"))),
    "kept-matches": ("20B", byte_level(split(BY_CASE, "Removed", invert=True))),
    "kept-gaps": ("20B", byte_level(split(".", "Removed", kind="String"), split(r"\p{L}+", invert=True))),
    "long-property-names": ("20B", byte_level(split(BY_NAME))),
    "single-words": ("mistral", add_single_words),
}


@pytest.mark.parametrize(("tokenizer_json", "edit"), SETTINGS.values(), ids=SETTINGS, indirect=["tokenizer_json"])
def test_each_setting_equals_tokenizers(bin_dir, tokenizer_json, edit, tmp_path):
    document = json.loads(tokenizer_json.read_bytes())
    edit(document)
    path = tmp_path / "alone" / "edited.json"  # a config beside it would have the last word
    path.parent.mkdir()
    path.write_text(json.dumps(document))
    assert_equals_tokenizers(bin_dir, path, STRINGS[-2000:])


def assert_equals_sentencepiece(bin_dir, path, model, texts):
    reference = sentencepiece.SentencePieceProcessor(model_file=str(model))
    expected = reference.encode(texts)
    assert_same(texts, encode(bin_dir, path, texts), expected)
    return reference, expected


@pytest.mark.parametrize(
    "name", ["tokenizers/llama2/tokenizer.model", "tokenizers/llama2/vocab.gguf", "llama/stories260K/tokenizer.model"]
)
def test_scored_vocabulary_equals_sentencepiece(bin_dir, shared, name):
    path = shared / "data" / name
    reference, rows = assert_equals_sentencepiece(bin_dir, path, path.with_name("tokenizer.model"), STRINGS)
    assert_same(rows, decode(bin_dir, path, rows), reference.decode(rows))


def train(path, **options):
    model = io.BytesIO()
    settings = {"model_type": "bpe", "normalization_rule_name": "identity", "hard_vocab_limit": False, **options}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(STRINGS[:200]), model_writer=model, vocab_size=2500, minloglevel=2, **settings
    )
    path.write_bytes(model.getvalue())
    return path


@pytest.mark.parametrize(
    "options",
    [
        {"add_dummy_prefix": False},
        {"normalization_rule_name": "nmt_nfkc"},
        {"user_defined_symbols": ["<think>", "the", "\u2581\u2581"], "remove_extra_whitespaces": False},
        {"byte_fallback": True, "split_by_whitespace": False, "control_symbols": ["<|im_end|>"]},
    ],
    ids=lambda options: next(iter(options)),
)
def test_each_trainer_option_equals_sentencepiece(bin_dir, tmp_path, options):
    model = train(tmp_path / "trained", **options)
    assert_equals_sentencepiece(bin_dir, model, model, STRINGS[-2000:])


@pytest.mark.parametrize(
    ("options", "named"),
    [({"model_type": "char"}, "CHAR"), ({"treat_whitespace_as_suffix": True}, "treat_whitespace_as_suffix")],
)
def test_other_sentencepiece_models_are_refused_by_name(bin_dir, tmp_path, options, named):
    with pytest.raises(AssertionError, match=named):
        ask(bin_dir, train(tmp_path / "trained", **options), [])


def write_gguf(path, model, pieces, types, pre=None, merges=None):
    writer = pytest.importorskip("gguf").GGUFWriter(path, "llama")
    writer.add_tokenizer_model(model)
    writer.add_token_list(pieces)
    writer.add_token_types(types)
    if pre:
        writer.add_tokenizer_pre(pre)
        writer.add_token_merges(merges)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


@pytest.mark.parametrize(
    ("tokenizer_json", "pre"),
    [("llama3", "llama-bpe"), ("qwen3", "qwen2"), ("smollm2", "smollm")],
    indirect=["tokenizer_json"],
)
def test_byte_level_gguf_equals_its_tokenizer_json(bin_dir, tokenizer_json, pre, tmp_path):
    document = json.loads(tokenizer_json.read_bytes())
    tokens = {id_: (piece, 1) for piece, id_ in document["model"]["vocab"].items()}
    tokens |= {added["id"]: (added["content"], 3 if added["special"] else 4) for added in document["added_tokens"]}
    pieces, types = zip(*(tokens[id_] for id_ in range(len(tokens))), strict=True)
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in document["model"]["merges"]]
    path = write_gguf(tmp_path / "vocab.gguf", "gpt2", pieces, types, pre, merges)
    assert_equals_tokenizers(bin_dir, path, STRINGS[-2000:], tokenizer_json)


def test_world_vocabulary_equals_rwkv(bin_dir, shared, tmp_path):
    path = shared / "data/rwkv/rwkv_vocab_v20230424.txt"
    reference = pytest.importorskip("rwkv.rwkv_tokenizer").TRIE_TOKENIZER(str(path))
    expected = [reference.encode(text) for text in STRINGS]
    pieces = ["<s>", *(repr(reference.idx2token[id_])[2:-1] for id_ in range(1, 65530)), "[PAD65530]"]
    for file in (path, write_gguf(tmp_path / "world.gguf", "rwkv", pieces, [3, *[1] * 65529, 5])):
        assert_same(STRINGS, encode(bin_dir, file, STRINGS), expected)
        assert_same(expected, decode(bin_dir, file, expected), STRINGS)
