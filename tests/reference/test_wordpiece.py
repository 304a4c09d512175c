"""WordPiece gives the ids of `tokenizers` and transformers, from every kind of file and after weft writes it."""

import json
import random
import shutil
import subprocess

import pytest
from test_tokenizers import STRINGS, assert_equals_tokenizers, assert_same, decode, encode
from text_driver import ask, hub_tokenizer

tokenizers = pytest.importorskip("tokenizers")
transformers = pytest.importorskip("transformers")

UNCASED, CASED = "sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-multilingual-cased"
PLAIN = ["H\u00e9llo, World! It's unaffable: 3.14 \u4f60\u597d \u041f\u0440\u0438\u0432\u0435\u0442 \U0001f600 $5+x_y"]
HARD = [
    *["", " ", "a[SEP]b [MASK] [unused1] [cls]", "##ing ## ### a##b", "\u0130stanbul \u039f\u0394\u039f\u03a3 \u1e9e"],
    *["a" * 100, "a" * 101, "\u00e9" * 100, "e\u0301" * 101, "a\x00b\ufffdc\u200bd\ue000e\x0bf\x85g\u2028h"],
    *["a\U0001d16d\u0301\U0001d165 a\U0001d16d\u0e31\U0001d165", "x\U0002b820y\U0002b920z\uf900", "\u1fef\u037e\u2260"],
    "I do not know, it's n't ' a ' 's ? !",
]
TEXTS = [*PLAIN, *HARD, " ".join(STRINGS[:200]), *STRINGS[-1000:]]


@pytest.fixture(scope="module")
def uncased():
    return hub_tokenizer(UNCASED)


def without_batching(folder):
    document = json.loads((folder / "tokenizer.json").read_bytes())
    return document | {"truncation": None, "padding": None}


def saved(document, folder):
    (folder / "edited.json").write_text(json.dumps(document))
    return folder / "edited.json"


@pytest.mark.parametrize("name", [UNCASED, CASED])
def test_a_folder_equals_tokenizers(bin_dir, name, tmp_path):
    folder = hub_tokenizer(name)
    reference, rows = assert_equals_tokenizers(bin_dir, folder, TEXTS, saved(without_batching(folder), tmp_path))
    assert_same(rows, decode(bin_dir, folder, rows), reference.decode_batch(rows))


def add_words(document):
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "special": False}
    for i, (text, normalized) in enumerate([("Hello World", True), ("HTTPServer", False), ("##affable", True)]):
        document["added_tokens"].append({"id": 30522 + i, "content": text, "normalized": normalized, **flags})


def other_mark(document):
    vocab = {piece.replace("##", "@@"): id_ for piece, id_ in document["model"]["vocab"].items()}
    document["model"].update(vocab=vocab, continuing_subword_prefix="@@", max_input_chars_per_word=7)


def lower_case_first(document):
    steps = [{"type": "Lowercase"}, document["normalizer"] | {"lowercase": False}]
    document["normalizer"] = {"type": "Sequence", "normalizers": steps}


SETTINGS = {
    "lower-case-first": lower_case_first,
    "accents-kept": lambda document: document["normalizer"].update(strip_accents=False),
    "case-kept": lambda document: document["normalizer"].update(strip_accents=True, lowercase=False),
    "uncleaned": lambda document: document["normalizer"].update(clean_text=False, handle_chinese_chars=False),
    "no-normalizer": lambda document: document.update(normalizer=None),
    "added-words": add_words,
    "other-mark": other_mark,
}


@pytest.mark.parametrize("edit", SETTINGS.values(), ids=SETTINGS)
def test_each_setting_equals_tokenizers(bin_dir, uncased, edit, tmp_path):
    document = without_batching(uncased)
    edit(document)
    assert_equals_tokenizers(bin_dir, saved(document, tmp_path), TEXTS[:400])


def assert_cuts_as(bin_dir, path, reference):
    """Compares texts and pairs, at lengths on both sides of the limit."""
    rng = random.Random(3)
    texts = [text for text in TEXTS[:300] if text]
    requests = [{"text": rng.choice(texts), "most": rng.randrange(4, 40)} for _ in range(200)]
    for request in requests[50:]:
        request["second"] = rng.choice(texts)
    for request, answer in zip(requests, ask(bin_dir, path, requests), strict=True):
        options = {"truncation": "longest_first", "max_length": request["most"], "split_special_tokens": True}
        theirs = reference(request["text"], request.get("second"), **options)
        assert answer == {"ids": theirs.input_ids, "types": theirs.token_type_ids}, request


CONFIGS = {
    "as-published": ("tokenizer.json", {}),
    "config-wins": ("tokenizer.json", {"do_lower_case": False, "truncation_side": "left"}),
    "list": ("vocab.txt", {"tokenizer_class": None}),
    "list-with-settings": (
        "vocab.txt",
        {"strip_accents": False, "tokenize_chinese_chars": False, "sep_token": "[MASK]"},
    ),
}


@pytest.mark.parametrize(("file", "changes"), CONFIGS.values(), ids=CONFIGS)
def test_cut_texts_and_pairs_equal_transformers(bin_dir, uncased, file, changes, tmp_path):
    config = json.loads((uncased / "tokenizer_config.json").read_bytes()) | changes
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    for name in (file, "config.json"):
        shutil.copyfile(uncased / name, tmp_path / name)
    assert_cuts_as(bin_dir, tmp_path, transformers.AutoTokenizer.from_pretrained(tmp_path))


def test_the_older_post_processor(bin_dir, uncased, tmp_path):
    step = {"type": "BertProcessing", "sep": ["[SEP]", 102], "cls": ["[CLS]", 101]}
    path = saved(without_batching(uncased) | {"post_processor": step}, tmp_path)
    names = ["input_ids", "token_type_ids"]
    assert_cuts_as(
        bin_dir, path, transformers.PreTrainedTokenizerFast(tokenizer_file=str(path), model_input_names=names)
    )


def test_gguf_and_the_folder_made_from_it_equal_their_source(bin_dir, tmp_path):
    source, gguf = hub_tokenizer(CASED), tmp_path / "vocab.gguf"
    assert ask(bin_dir, source, [{"to_gguf": str(gguf)}]) == [{"notes": []}]
    ask(bin_dir, gguf, [{"to_folder": str(tmp_path)}])
    expected = transformers.AutoTokenizer.from_pretrained(source)(TEXTS).input_ids
    written = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert written.model_max_length == 512
    assert_same(TEXTS, written(TEXTS).input_ids, expected)
    assert_same(TEXTS, encode(bin_dir, gguf, TEXTS, parse_control=True), [ids[1:-1] for ids in expected])
    assert_cuts_as(bin_dir, gguf, written)


def test_llama_cpp_reads_the_gguf_that_weft_writes(bin_dir, llama_cpp, uncased, tmp_path):
    gguf = tmp_path / "vocab.gguf"
    ask(bin_dir, uncased, [{"to_gguf": str(gguf)}])
    command = [llama_cpp / "llama-tokenize", "-m", gguf, "--ids", "--log-disable", "--stdin"]
    done = subprocess.run(command, input=PLAIN[0].encode(), capture_output=True, check=True)
    assert [json.loads(done.stdout)] == encode(bin_dir, uncased, PLAIN, add_special=True)
