"""A folder's configs give the ids that AutoTokenizer gives, and GGUF's keys those that llama.cpp gives."""

import json
import shutil
import subprocess

import pytest
from test_tokenizers import STRINGS, assert_same, encode, write_gguf
from text_driver import unpacked

tokenizers = pytest.importorskip("tokenizers")
transformers = pytest.importorskip("transformers")

TEXTS = [*STRINGS[:300], "a<s>b</s> c <|turn|> d<spare>e<word> f<pad>", "It's 12345 days!"]


@pytest.fixture(scope="module")
def byte_words():
    words = tokenizers.Tokenizer(tokenizers.models.BPE())
    letters = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    # Trained without splitting, so that a wrong split shows as a merge across words.
    words.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=1500, initial_alphabet=letters, show_progress=False)
    words.train_from_iterator([text for text in TEXTS if "<|endoftext|>" not in text], trainer)
    assert words.get_vocab_size() == 1500
    words.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    words.add_special_tokens(["<|endoftext|>", "<spare>"])
    words.post_processor = tokenizers.processors.TemplateProcessing("<spare> $A", special_tokens=[("<spare>", 1501)])
    return words


def decoder(*contents, first=1500, **flags):
    return {str(first + i): {"content": text, "special": True, **flags} for i, text in enumerate(contents)}


def assert_equals_auto_tokenizer(bin_dir, folder, model_type, config, texts=TEXTS):
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    texts = [text for text in texts if text and not text.startswith(("<s>", "<spare>"))]  # weft never doubles a start
    assert_same(texts, encode(bin_dir, folder, texts, parse_control=True, add_special=True), theirs(texts).input_ids)


GENERIC = {"tokenizer_class": "PreTrainedTokenizerFast"}
RENAMED = {"added_tokens_decoder": decoder("<|endoftext|>", "<|turn|>", lstrip=True)}
BYTE_LEVEL = {
    "post-processor-wins": GENERIC | {"bos_token": "<|endoftext|>", "add_bos_token": False, "add_eos_token": True},
    "prefix-obeyed": {"tokenizer_class": "GPT2TokenizerFast", "add_prefix_space": True},
    "prefix-ignored": GENERIC | {"add_prefix_space": True},
    "renamed": RENAMED | {"tokenizer_class": "GPT2Tokenizer"},
    "renamed-in-vain": RENAMED | GENERIC,
    "named-only": GENERIC | {"pad_token": "<pad>", "eos_token": "</s>", "additional_special_tokens": ["<|turn|>"]},
}


@pytest.mark.parametrize("config", BYTE_LEVEL.values(), ids=BYTE_LEVEL)
def test_a_config_beside_a_byte_level_tokenizer_json(bin_dir, byte_words, tmp_path, config):
    byte_words.save(str(tmp_path / "tokenizer.json"))
    assert_equals_auto_tokenizer(bin_dir, tmp_path, "llama", config)


@pytest.mark.parametrize("model_type", ["gpt2", "qwen2", "rwkv"])
def test_vocab_and_merges(bin_dir, byte_words, tmp_path, model_type):
    byte_words.model.save(str(tmp_path))
    (tmp_path / "added_tokens.json").write_text(json.dumps({"<|endoftext|>": 1500, "<word>": 1501, "<|turn|>": 1502}))
    (tmp_path / "special_tokens_map.json").write_text(json.dumps({"pad_token": "<pad>"}))
    assert_equals_auto_tokenizer(bin_dir, tmp_path, model_type, {"pad_token": "<spare>"})


@pytest.mark.parametrize(
    ("model_type", "name", "settings"),
    [
        ("llama", "tokenizer.json", {"add_prefix_space": False}),
        ("llama", "tokenizer.json", {"legacy": False}),
        ("mistral", "tokenizer.json", {"legacy": False, "add_prefix_space": False}),
        ("llama", "tokenizer.model", {"add_prefix_space": False}),
        ("llama", "tokenizer.model", {"legacy": False, "added_tokens_decoder": decoder("<|turn|>", first=32000)}),
    ],
)
def test_a_config_beside_llama_s_tokenizer(bin_dir, shared, tmp_path, model_type, name, settings):
    if name == "tokenizer.json":
        unpacked(shared, "mistral", tmp_path)
    else:
        shutil.copy(shared / "data/tokenizers/llama2" / name, tmp_path)
    config = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True, **settings}
    # From a tokenizer.model, transformers joins spaces in another order than SentencePiece does.
    texts = [text for text in TEXTS if name == "tokenizer.json" or not ({"  ", "\u2581"} & set(pairs(" " + text)))]
    assert_equals_auto_tokenizer(bin_dir, tmp_path, model_type, config, texts)


def test_a_turbomind_folder_keeps_the_ids_that_depend_on_the_model_type(bin_dir, shared, tmp_path):
    source, output = unpacked(shared, "mistral", tmp_path), tmp_path / "turbomind"
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "num_key_value_heads": 2}
    config = transformers.MistralConfig(num_hidden_layers=1, sliding_window=None, **sizes)
    transformers.MistralForCausalLM(config).save_pretrained(source)
    (source / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "LlamaTokenizer", "legacy": False}))
    subprocess.run([bin_dir / "weft", "convert", source, output, "--format", "turbomind"], check=True)
    texts = [" a", "a</s>b", "a</s> b"]
    expected = transformers.AutoTokenizer.from_pretrained(source)(texts).input_ids
    assert_same(texts, encode(bin_dir, output, texts, parse_control=True, add_special=True), expected)


def pairs(text):
    return [*text, *(a + b for a, b in zip(text, text[1:], strict=False))]


@pytest.mark.parametrize("with_merges", [True, False])
def test_flat_scores_give_the_ids_of_the_tokenizer_json(bin_dir, shared, tmp_path, with_merges):
    source = shared / "data/tokenizers/llama2/tokenizer.json"
    model = json.loads(source.read_bytes())["model"]
    pieces = sorted(model["vocab"], key=model["vocab"].get)
    types = [2, 3, 3] + [6] * 256 + [1] * (len(pieces) - 259)
    path = write_gguf(tmp_path / "flat.gguf", "llama", pieces, types, "default" * with_merges, model["merges"])
    reference = tokenizers.Tokenizer.from_file(str(source))
    reference.encode_special_tokens = True
    texts = [(shared / "data/text/wiki.test.raw").read_text()[:20_000], "def f():\n    if x:\n        return  1"]
    expected = [encoding.ids for encoding in reference.encode_batch(texts, add_special_tokens=False)]
    assert encode(bin_dir, path, texts) == expected


# One name for each way of splitting that no other test has.
@pytest.mark.parametrize(
    "pre",
    [
        *["smaug-bpe", "stablelm2", "qwen35", "seed-coder", "gpt-4o", "tekken"],
        *["deepseek-v3", "deepseek-coder", "falcon", "default", "bloom", "viking"],
    ],
)
def test_a_pre_tokenizer_s_name_splits_as_in_llama_cpp(bin_dir, llama_cpp, tmp_path, pre):
    text = "It's  McDonald's 1234567 (a+b)/c;\r\n\n\t`x`=y~ "
    text += "\u4e16\u754c\u3002\u304b\u30ca\ud55c \u00c9t\u00e9, I'LL go...  "
    words = tokenizers.Tokenizer(tokenizers.models.BPE())
    words.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    letters = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    cuts = [text[i : i + size] for size in (2, 3) for i in range(len(text))]  # so that every two neighbours can join
    words.train_from_iterator(cuts, tokenizers.trainers.BpeTrainer(initial_alphabet=letters, show_progress=False))
    model = json.loads(words.to_str())["model"]
    pieces = sorted(model["vocab"], key=model["vocab"].get)
    merges = [" ".join(merge) for merge in model["merges"]]
    path = write_gguf(tmp_path / "vocab.gguf", "gpt2", pieces, [1] * len(pieces), pre, merges)
    command = [llama_cpp / "llama-tokenize", "-m", path, "--stdin", "--ids", "--no-bos", "--no-escape", "--log-disable"]
    done = subprocess.run(command, input=text.encode(), capture_output=True, check=True)
    assert encode(bin_dir, path, [text]) == [json.loads(done.stdout)]
