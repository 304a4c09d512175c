"""Unigram tokenizers against `tokenizers`, transformers, `sentencepiece` and llama.cpp."""

import base64
import json
import shutil
import struct
import subprocess

import pytest
from conftest import hub_folder
from test_tokenizers import STRINGS, assert_same, decode, encode, train
from text_driver import ask

tokenizers = pytest.importorskip("tokenizers")
transformers = pytest.importorskip("transformers")
sentencepiece = pytest.importorskip("sentencepiece")

SPECIAL = ("<s>", "</s>", "<unk>")
TEXTS = ["", " ", "ﬁ ①  ｶﾞ\u200bx ", "a\u00ad\u0301", "\u00aa\u0301", *STRINGS[:1500], *STRINGS[-9:]]
PLAIN = [text for text in TEXTS if not any(token in text for token in SPECIAL)]


def assert_same_but_for_ties(texts, got, expected):
    """Runs of a letter can be cut in several orders with one sum of scores, and rounding picks among them."""
    assert_same(texts, [sorted(ids) for ids in got], [sorted(ids) for ids in expected])
    assert sum(ours != theirs for ours, theirs in zip(got, expected, strict=True)) < len(texts) / 50


@pytest.fixture(scope="module")
def xlm_roberta():
    return hub_folder("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model")


@pytest.fixture(scope="module")
def reference(xlm_roberta):
    return transformers.AutoTokenizer.from_pretrained(xlm_roberta)


def test_xlm_roberta_equals_transformers(bin_dir, xlm_roberta, reference):
    rows = reference(TEXTS, add_special_tokens=False).input_ids
    pairs = [(TEXTS[i], TEXTS[i + 1]) for i in range(40)]
    requests = [{"text": text, "parse_control": True} for text in TEXTS] + [{"ids": ids} for ids in rows[:300]]
    requests += [{"text": first, "second": second, "most": 21} for first, second in pairs]
    answers = ask(bin_dir, xlm_roberta, requests)
    assert_same(TEXTS, [answer["ids"] for answer in answers[: len(TEXTS)]], rows)
    decoded = [answer["text"] for answer in answers[len(TEXTS) : -len(pairs)]]
    assert_same(rows[:300], decoded, reference.backend_tokenizer.decode_batch(rows[:300]))
    for pair, answer in zip(pairs, answers[-len(pairs) :], strict=True):
        if not any(token in "".join(pair) for token in SPECIAL):
            assert answer["ids"] == reference([pair], truncation=True, max_length=21).input_ids[0]


def test_its_sentencepiece_model_is_renumbered_beside_its_config(bin_dir, xlm_roberta, reference, tmp_path):
    for name in ("config.json", "sentencepiece.bpe.model"):
        shutil.copy(xlm_roberta / name, tmp_path)
    texts = [*PLAIN[:300], "a <mask> b"]
    assert_same(
        texts, encode(bin_dir, tmp_path, texts, add_special=True, parse_control=True), reference(texts).input_ids
    )


def test_the_gguf_of_llama_cpps_converter_equals_sentencepiece(bin_dir, xlm_roberta, llama_cpp_source):
    model = sentencepiece.SentencePieceProcessor(model_file=str(xlm_roberta / "sentencepiece.bpe.model"))
    texts = [text for text in PLAIN if len(text) < 1000]  # its sums are floats, which lose too much in a long word
    expected = [[id_ + 1 if id_ > 0 else 3 for id_ in ids] for ids in model.encode(texts)]
    path = llama_cpp_source / "models" / "ggml-vocab-nomic-bert-moe.gguf"
    assert_same_but_for_ties(texts, encode(bin_dir, path, texts), expected)


def test_llama_cpp_reads_the_gguf_that_weft_writes(bin_dir, llama_cpp, xlm_roberta, tmp_path):
    path, text = tmp_path / "vocab.gguf", "".join(PLAIN[:80]).replace("\0", "") + "."
    assert ask(bin_dir, xlm_roberta, [{"to_gguf": str(path)}]) == [{"notes": []}]
    command = [llama_cpp / "llama-tokenize", "-m", path, "--ids", "--log-disable", "--no-escape", "--stdin"]
    done = subprocess.run(command, input=text.encode(), capture_output=True, check=True)
    assert [json.loads(done.stdout)] == encode(bin_dir, path, [text], add_special=True)


@pytest.mark.parametrize(
    "options",
    [
        {"normalization_rule_name": "nmt_nfkc", "user_defined_symbols": ["<think>", "\u212b"]},
        {"add_dummy_prefix": False, "remove_extra_whitespaces": False},
        {"byte_fallback": True, "split_by_whitespace": False, "character_coverage": 0.98},
    ],
    ids=lambda options: next(iter(options)),
)
def test_each_trainer_option_equals_sentencepiece(bin_dir, tmp_path, options):
    path = train(tmp_path / "trained", model_type="unigram", **options)
    expected = sentencepiece.SentencePieceProcessor(model_file=str(path)).encode(PLAIN)
    assert_same_but_for_ties(PLAIN, encode(bin_dir, path, PLAIN), expected)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    path = tmp_path_factory.mktemp("unigram") / "trained"
    return train(path, model_type="unigram", normalization_rule_name="nmt_nfkc", byte_fallback=True)


@pytest.fixture(scope="module")
def document(trained):
    """The same pieces and map, as the text of a tokenizer.json."""
    model = pytest.importorskip("sentencepiece.sentencepiece_model_pb2").ModelProto.FromString(trained.read_bytes())
    pieces = [(one.piece, one.score) for one in model.pieces]
    words = tokenizers.Tokenizer(tokenizers.models.Unigram(pieces, 0, byte_fallback=False))
    words.normalizer = tokenizers.normalizers.Precompiled(model.normalizer_spec.precompiled_charsmap)
    words.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    words.add_special_tokens(list(SPECIAL))
    return words.to_str()


def metaspace(scheme, split=True):
    return {"type": "Metaspace", "replacement": "\u2581", "prepend_scheme": scheme, "split": split}


def runs_to(content):
    return {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": content}


FORMS = {
    "plain": ([], [metaspace("always")]),
    "runs": ([runs_to(" ")], [metaspace("first", split=False)]),
    "stripped": (
        [{"type": "Strip", "strip_left": False, "strip_right": True}, runs_to("\u2581")],
        [metaspace("always")],
    ),
    "words": ([{"type": "Lowercase"}], [{"type": "WhitespaceSplit"}, metaspace("always")]),
    "bare-words": ([{"type": "NFC"}], [{"type": "WhitespaceSplit"}, metaspace("never")]),
}


def saved(document, folder):
    folder.mkdir()
    (folder / "tokenizer.json").write_text(json.dumps(document))
    return folder


def their_ids(folder, texts):
    return [
        one.ids
        for one in tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).encode_batch(
            texts, add_special_tokens=False
        )
    ]


@pytest.mark.parametrize("name", FORMS)
def test_each_form_equals_tokenizers_and_is_written_back(bin_dir, document, tmp_path, name):
    document, (normalizers, splitters) = json.loads(document), FORMS[name]
    document["normalizer"] = {"type": "Sequence", "normalizers": [document["normalizer"], *normalizers]}
    document["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": splitters}
    document["model"]["byte_fallback"] = name == "runs"
    folder = saved(document, tmp_path / "source")
    texts = [text for text in TEXTS if "<0x" not in text]  # `tokenizers` takes that for the byte's own token
    expected = their_ids(folder, texts)
    assert_same_but_for_ties(texts, encode(bin_dir, folder, texts, parse_control=True), expected)
    ask(bin_dir, folder, [{"to_folder": str(tmp_path)}])
    assert_same_but_for_ties(texts, their_ids(tmp_path, texts), expected)


def test_a_model_file_becomes_gguf_and_then_a_folder(bin_dir, trained, tmp_path):
    ask(bin_dir, trained, [{"to_gguf": str(tmp_path / "vocab.gguf")}])
    assert_same(PLAIN, encode(bin_dir, tmp_path / "vocab.gguf", PLAIN), encode(bin_dir, trained, PLAIN))
    ask(bin_dir, tmp_path / "vocab.gguf", [{"to_folder": str(tmp_path)}])
    texts = ["  Grüße,\tﬁne  世界 🙂 ", "①"]
    rows = encode(bin_dir, trained, texts)
    assert their_ids(tmp_path, texts) == encode(bin_dir, tmp_path, texts) == rows
    assert decode(bin_dir, tmp_path, rows) == ["Grüße, fine 世界 🙂", "1"]


def test_damaged_maps_and_lists_are_refused(bin_dir, document, tmp_path):
    whole = base64.b64decode(json.loads(document)["normalizer"]["precompiled_charsmap"])
    trie = 4 + struct.unpack_from("<I", whole)[0]
    damages = [
        (whole[:3], "only 3 bytes"),
        (whole[: trie // 2], "claims a trie"),
        (whole[:-1], "has no end"),
        (whole[: trie + 1], "has no replacement"),
        (whole[:-2] + b"\xff\0", "not valid UTF-8"),
        (whole[:trie] + b"x" * len(whole) + b"\0", "has no replacement"),
    ]
    changes = [
        ("normalizer", "precompiled_charsmap", base64.b64encode(bytes_).decode(), why) for bytes_, why in damages
    ]
    changes += [
        ("normalizer", "precompiled_charsmap", "a*b=", "is not Base64"),
        ("model", "unk_id", 1 << 20, "unk_id is 1048576"),
        ("model", "vocab", [["a", 0], ["b"]], r"vocab\[1\] must be a piece and its score"),
        ("model", "vocab", [["a", 0, 0]], r"vocab\[0\] must be"),
        ("pre_tokenizer", "type", "Whitespace", 'type is "Whitespace"'),
    ]
    for number, (stage, key, value, why) in enumerate(changes):
        changed = json.loads(document)
        changed[stage][key] = value
        with pytest.raises(AssertionError, match=f"tokenizer.json: .*{why}"):
            ask(bin_dir, saved(changed, tmp_path / str(number)), [])
