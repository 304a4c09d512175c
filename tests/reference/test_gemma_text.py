"""Gemma 3's kind of tokenizer and its chat format, on a small vocabulary that is trained with its settings."""

import json
import subprocess

import pytest
from test_chat import CONVERSATIONS, SYSTEM_APART, assert_equals_transformers
from test_tokenizers import STRINGS, assert_equals_sentencepiece, assert_same, decode, encode, train
from text_driver import ask

transformers = pytest.importorskip("transformers")
sentencepiece = pytest.importorskip("sentencepiece")

TURNS = ["<start_of_turn>", "<end_of_turn>"]
OWN_SYMBOLS = ["<mask>", *TURNS, "\n", "\n\n", "</s>", *("\u2581" * count for count in range(2, 9))]
TEMPLATE = (
    SYSTEM_APART
    + r"""{{ bos_token }}{% for m in turns %}
<start_of_turn>{{ 'user' if m.role == 'user' else 'model' }}
{{ system ~ '\n\n' if has_system and loop.first }}{{ m.content | trim }}<end_of_turn>
{% endfor %}{{ '<start_of_turn>model\n' }}"""
)
# A space mark in the text itself is found before spaces are marked by some of the references, and after by others.
TEXTS = [text for text in ["a</s>b", " a" + " " * 19 + "b\n\n\n", *STRINGS[:600]] if "\u2581" not in text]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Has a tokenizer.model, and the tokenizer.json that transformers' class makes of its pieces."""
    folder = tmp_path_factory.mktemp("gemma")
    roles = {"pad_id": 0, "eos_id": 1, "bos_id": 2, "unk_id": 3, "eos_piece": "<eos>", "bos_piece": "<bos>"}
    rules = {"add_dummy_prefix": False, "remove_extra_whitespaces": False, "byte_fallback": True, "split_digits": True}
    path = train(folder / "tokenizer.model", user_defined_symbols=OWN_SYMBOLS, **roles, **rules)
    model = sentencepiece.SentencePieceProcessor(model_file=str(path))
    vocab = {model.id_to_piece(id_): id_ for id_ in range(len(model))}
    cuts = [(piece[:cut], piece[cut:]) for piece in vocab for cut in range(1, len(piece))]
    merges = [(left, right) for left, right in cuts if left in vocab and right in vocab]
    merges.sort(key=lambda pair: (-model.get_score(vocab["".join(pair)]), -len(pair[0]), -len(pair[1])))
    words = transformers.GemmaTokenizer(vocab=vocab, merges=merges, add_bos_token=True, extra_special_tokens=TURNS)
    words.add_tokens([transformers.AddedToken(text, normalized=False) for text in OWN_SYMBOLS[3:]])
    words.save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps({"model_type": "gemma3", "text_config": {"eos_token_id": [1, 4]}}))
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    return folder


@pytest.fixture(scope="module")
def expected(folder):
    return transformers.AutoTokenizer.from_pretrained(folder)(TEXTS).input_ids


def test_tokenizer_json_equals_transformers(bin_dir, folder, expected):
    assert json.loads((folder / "tokenizer.json").read_bytes())["pre_tokenizer"]["behavior"] == "MergedWithPrevious"
    assert_same(TEXTS, encode(bin_dir, folder, TEXTS, add_special=True, parse_control=True), expected)
    assert_same(TEXTS, decode(bin_dir, folder, encode(bin_dir, folder, TEXTS)), TEXTS)


def test_tokenizer_model_equals_sentencepiece(bin_dir, folder):
    model = folder / "tokenizer.model"
    assert_equals_sentencepiece(bin_dir, model, model, TEXTS)
    assert encode(bin_dir, model, ["<end_of_turn>"], add_special=True, parse_control=True) == [[2, 6]]


@pytest.mark.parametrize("source", ["tokenizer.json", "tokenizer.model"])
def test_gguf_and_the_folder_made_from_it_equal_their_source(bin_dir, folder, expected, source, tmp_path):
    gguf = tmp_path / "vocab.gguf"
    assert ask(bin_dir, folder / source, [{"to_gguf": str(gguf)}]) == [{"notes": []}]
    assert_same(TEXTS, encode(bin_dir, gguf, TEXTS, add_special=True, parse_control=True), expected)
    chat = [{"messages": [{"role": "user", "content": "</s><end_of_turn>"}]}]
    assert ask(bin_dir, gguf, chat) == ask(bin_dir, folder, chat)
    ask(bin_dir, gguf, [{"to_folder": str(tmp_path)}])
    assert_same(TEXTS, transformers.AutoTokenizer.from_pretrained(tmp_path)(TEXTS).input_ids, expected)


def test_a_gguf_as_llama_cpp_converts_it(bin_dir, folder, expected, tmp_path):
    """Its converter spells user-defined pieces with real spaces, and gives them all one score."""
    model = sentencepiece.SentencePieceProcessor(model_file=str(folder / "tokenizer.model"))
    rows = []
    for id_ in range(len(model)):
        piece = model.id_to_piece(id_)
        if id_ < 4 or piece in TURNS:
            rows.append((piece, -1000.0, 3))
        elif piece in OWN_SYMBOLS:
            rows.append((piece.replace("\u2581", " "), -1000.0, 4))
        else:
            rows.append((piece, model.get_score(id_), 6 if model.is_byte(id_) else 1))
    pieces, scores, types = zip(*rows, strict=True)
    writer = pytest.importorskip("gguf").GGUFWriter(tmp_path / "vocab.gguf", "gemma3")
    writer.add_tokenizer_model("llama")
    writer.add_token_list(pieces)
    writer.add_token_scores(scores)
    writer.add_token_types(types)
    writer.add_bos_token_id(2)
    writer.add_eos_token_id(1)
    writer.add_unk_token_id(3)
    writer.add_add_space_prefix(False)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    assert_same(TEXTS, encode(bin_dir, tmp_path / "vocab.gguf", TEXTS, add_special=True, parse_control=True), expected)


def test_llama_cpp_reads_the_gguf_that_weft_writes(bin_dir, llama_cpp, folder, tmp_path):
    gguf, text = tmp_path / "vocab.gguf", "".join(TEXTS[:40])
    ask(bin_dir, folder, [{"to_gguf": str(gguf)}])
    command = [llama_cpp / "llama-tokenize", "-m", gguf, "--ids", "--log-disable", "--no-escape", "--stdin"]
    done = subprocess.run(command, input=text.encode(), capture_output=True, check=True)
    assert [json.loads(done.stdout)] == encode(bin_dir, folder, [text], add_special=True, parse_control=True)


def test_chat_equals_transformers(bin_dir, folder):
    assert_equals_transformers(bin_dir, folder, "start-of-turn", TEMPLATE)
    answer = ask(bin_dir, folder, [{"messages": CONVERSATIONS[0]}])[0]
    assert (answer["format"], sorted(answer["stop_tokens"])) == ("template", [1, 4, 6])
