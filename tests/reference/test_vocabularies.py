"""llama.cpp's test vocabularies give the ids that come with them, also once weft has written them again."""

import pytest
from test_tokenizers import STRINGS, assert_equals_tokenizers, assert_same, decode, encode
from text_driver import ask

tokenizers = pytest.importorskip("tokenizers")
gguf = pytest.importorskip("gguf")

NAMES = [
    *["bert-bge", "command-r", "deepseek-coder", "deepseek-llm", "falcon", "gemma-4", "gpt-2", "llama-bpe"],
    *["llama-spm", "mpt", "phi-3", "qwen2", "qwen35", "refact", "starcoder"],
]


SEPARATOR = "\n__ggml_vocab_test__\n"


def vocabulary(source, name):
    return source / "models" / f"ggml-vocab-{name}.gguf"


def cases(source, name):
    path = vocabulary(source, name)
    texts = path.with_suffix(".gguf.inp").read_bytes().decode().removesuffix(SEPARATOR).split(SEPARATOR)
    return texts, [list(map(int, line.split())) for line in path.with_suffix(".gguf.out").read_text().splitlines()]


def test_every_vocabulary_with_expected_ids_is_listed(llama_cpp_source):
    found = (llama_cpp_source / "models").glob("ggml-vocab-*.gguf.out")
    assert sorted(path.name[len("ggml-vocab-") : -len(".gguf.out")] for path in found) == sorted(NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_the_expected_ids(bin_dir, llama_cpp_source, name):
    texts, expected = cases(llama_cpp_source, name)
    assert_same(texts, encode(bin_dir, vocabulary(llama_cpp_source, name), texts), expected)


@pytest.mark.parametrize(("name", "model"), [("gemma-4", b"gemma4"), ("deepseek-llm", b"gpt2")])
def test_as_a_folder_and_as_gguf_again(bin_dir, llama_cpp_source, tmp_path, name, model):
    texts, expected = cases(llama_cpp_source, name)
    ask(bin_dir, vocabulary(llama_cpp_source, name), [{"to_folder": str(tmp_path)}])
    assert ask(bin_dir, tmp_path, [{"to_gguf": str(tmp_path / "again.gguf")}]) == [{"notes": []}]
    assert model in (tmp_path / "again.gguf").read_bytes()[:200]
    texts += ["<a> </a>  > <b> ", *STRINGS[:300]]
    rows = [
        one.ids
        for one in tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode_batch(
            texts, add_special_tokens=False
        )
    ]
    assert rows[: len(expected)] == expected
    assert_same(texts, encode(bin_dir, tmp_path / "again.gguf", texts, parse_control=True), rows)


def test_gemma4_starts_a_text_decodes_it_and_chats(bin_dir, llama_cpp_source):
    text, talk = " a  b\n\n\U000f0000", [{"role": "user", "content": "<|channel>"}]
    path = vocabulary(llama_cpp_source, "gemma-4")
    plain, chat = ask(bin_dir, path, [{"text": text, "add_special": True}, {"messages": talk}])
    assert (plain["ids"][0], decode(bin_dir, path, [plain["ids"]])) == (2, [text])
    assert (chat["format"], sorted(chat["stop_tokens"])) == ("template", [1, 50, 106])
    assert chat["ids"].count(100) == 1  # the template opens a thought, and the message only spells that marker


def test_phi3s_markers_swallow_white_space_also_under_another_name(bin_dir, llama_cpp_source, tmp_path):
    path, again = vocabulary(llama_cpp_source, "phi-3"), tmp_path / "again.gguf"
    ask(bin_dir, path, [{"to_gguf": str(again)}])
    request = [{"messages": [{"role": "user", "content": "Hi"}]}]
    for file in (path, again):
        assert ask(bin_dir, file, request)[0]["ids"] == [1, 32010, 6324, 32007, 32001]


CJK = "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+"
LLAMA3 = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|"
SPELLINGS = {
    "deepseek-v3": [
        r"\p{N}{1,3}",
        CJK,
        "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+|"
        " ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
    ],
    "deepseek-coder": ["[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+", r"\p{N}"],
    "smaug-bpe": [r"'(?i:[sdmt]|ll|ve|re)|" + LLAMA3 + r"\s*[\r\n]|\s+(?!\S)|\s"],
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_pattern_as_its_publisher_spells_it_has_its_name_in_gguf(bin_dir, tmp_path, name):
    steps = tokenizers.pre_tokenizers
    words = tokenizers.Tokenizer(tokenizers.models.BPE())
    words.pre_tokenizer = steps.ByteLevel(add_prefix_space=False, use_regex=False)  # so that merges cross every split
    options = {"vocab_size": 1500, "initial_alphabet": steps.ByteLevel.alphabet(), "show_progress": False}
    words.train_from_iterator(
        [text for text in STRINGS[:900] if "<" not in text], tokenizers.trainers.BpeTrainer(**options)
    )
    splits = [steps.Split(tokenizers.Regex(pattern), "isolated") for pattern in SPELLINGS[name]]
    words.pre_tokenizer = steps.Sequence([*splits, words.pre_tokenizer])
    words.save(str(tmp_path / "tokenizer.json"))
    ask(bin_dir, tmp_path, [{"to_gguf": str(tmp_path / "vocab.gguf")}])
    assert gguf.GGUFReader(tmp_path / "vocab.gguf").fields["tokenizer.ggml.pre"].contents() == name
    for path in (tmp_path, tmp_path / "vocab.gguf"):
        assert_equals_tokenizers(bin_dir, path, STRINGS[:1000], tmp_path / "tokenizer.json")
