"""weft embed and weft rerank against sentence-transformers and llama.cpp, on trained and on small random BERTs."""

import json
import re
import shutil
import string
import subprocess

import numpy as np
import pytest
from conftest import hub_folder
from llama_models import Weft, random_model
from mpi_jobs import Ranks

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
sbert = pytest.importorskip("sentence_transformers")
gguf = pytest.importorskip("gguf")

MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
CONTEXT = 48
QUERY = "Where is the cat?"
TEXTS = ["The cat sat on the mat.", "", "Grüße, ÉCOLE 世界!", "a dog " * 40, "  Is it\tthere? ", "x", "the cat " * 9]
PROMPTS = {"prompts": {"query": "the query: ", "passage": "A Passage: "}, "default_prompt_name": "passage"}


@pytest.fixture
def weft(bin_dir, tmp_path):
    return Weft(bin_dir, tmp_path)


def as_lines(texts):
    return "".join(text + "\n" for text in texts).encode()


def embed(weft, model, *flags, texts=TEXTS):
    """The vectors, and what --json says of them."""
    output = weft.scratch / "vectors.npy"
    report = weft.json("embed", model, "--file", "-", "-o", output, *flags, stdin=as_lines(texts))
    return np.load(output), report


def rerank(weft, model, *flags, texts=TEXTS, query=QUERY):
    """The scores in the texts' order, and each line's JSON, best first."""
    done = weft.run("rerank", model, query, "--file", "-", "--json", *flags, stdin=as_lines(texts))
    found = [json.loads(line) for line in done.stdout.splitlines()]
    assert [one["score"] for one in found] == sorted((one["score"] for one in found), reverse=True)
    in_order = sorted(found, key=lambda one: one["line"])
    assert [one["text"] for one in in_order] == texts
    return np.array([one.get("scores", one["score"]) for one in in_order]), found


def reference_vectors(folder, texts=TEXTS, **options):
    return sbert.SentenceTransformer(str(folder), device="cpu").encode(texts, **options)


def reference_scores(folder, texts=TEXTS, query=QUERY, **options):
    return sbert.CrossEncoder(str(folder), device="cpu").predict([(query, text) for text in texts], **options)


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4, equal_nan=False)


def save_random_bert(folder, kind="BertModel", lower_case=True, **settings):
    """Every tensor moves the result: biases are not zero, and gains are far from one."""
    letters = [*string.ascii_letters, *"üßÉé世"]
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *("##" + letter for letter in letters), *".,:?!"]
    pieces += ["the", "cat", "dog", "is", "query", "##ere", "##age"]
    vocab = {piece: index for index, piece in enumerate(pieces)}
    transformers.BertTokenizer(vocab=vocab, do_lower_case=lower_case).save_pretrained(folder)
    shape = {"hidden_size": 96, "intermediate_size": 160, "num_hidden_layers": 2, "num_attention_heads": 6}
    config = transformers.BertConfig(vocab_size=len(vocab), max_position_embeddings=CONTEXT, **shape, **settings)
    model = getattr(transformers, kind)(config)
    random = torch.Generator().manual_seed(1)
    for name, values in model.named_parameters():
        spread = values.shape[1] ** -0.5 if values.ndim == 2 else 0.5
        values.data.normal_(1.0 if name.endswith("LayerNorm.weight") else 0.0, spread, generator=random)
    model.save_pretrained(folder)
    return folder


def add_modules(folder, pooling, *later, first=None, pipeline=None):
    """Writes sentence-transformers' files as its earlier releases did, and most of the hub's models have them."""
    kinds = ["Transformer", "Pooling", *later]
    modules = [
        {"name": str(i), "path": f"{i}_{kind}" if i else "", "type": f"sentence_transformers.models.{kind}"}
        for i, kind in enumerate(kinds)
    ]
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling" / "config.json").write_text(json.dumps({"word_embedding_dimension": 96, **pooling}))
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "sentence_bert_config.json").write_text(json.dumps(first or {}))
    (folder / "config_sentence_transformers.json").write_text(json.dumps(pipeline or {}))
    return folder


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """A folder with none of sentence-transformers' files."""
    return save_random_bert(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="module")
def elaborate(tmp_path_factory):
    """An embedder with every setting away from its default."""
    return add_modules(
        save_random_bert(tmp_path_factory.mktemp("elaborate"), lower_case=False),
        {"pooling_mode": MODES[::-1], "include_prompt": False},
        "Normalize",
        first={"max_seq_length": 30, "do_lower_case": True},
        pipeline={**PROMPTS, "truncate_dim": 6 * 96 - 7},
    )


@pytest.fixture(scope="module")
def scorer(tmp_path_factory):
    return save_random_bert(tmp_path_factory.mktemp("scorer"), "BertForSequenceClassification", num_labels=1)


@pytest.fixture(scope="module")
def three_labels(tmp_path_factory):
    return save_random_bert(tmp_path_factory.mktemp("labels"), "BertForSequenceClassification", num_labels=3)


# --- Trained models

SENTENCE = "The river rises in the hills, and reaches the sea after ninety miles. "
REAL_TEXTS = ["A cat sits on the mat.", "", "Größe, café, Привет, 世界 🙂 안녕", SENTENCE * 20, SENTENCE * 40]


def test_minilm_gives_sentence_transformers_vectors(weft):
    folder = hub_folder("sentence-transformers/all-MiniLM-L6-v2", "modules.json", "1_Pooling/config.json")
    vectors, report = embed(weft, folder, texts=REAL_TEXTS)
    assert_close(vectors, reference_vectors(folder, REAL_TEXTS))
    assert (report["context"], report["cut_lines"]) == (256, [4, 5])


def test_ms_marco_gives_sentence_transformers_scores(weft):
    folder = hub_folder("cross-encoder/ms-marco-MiniLM-L6-v2")
    query = "How long is the river?"
    scores, found = rerank(weft, folder, texts=REAL_TEXTS, query=query)
    assert_close(scores, reference_scores(folder, REAL_TEXTS, query))
    assert [one["line"] for one in found if one["cut"]] == [5]  # the fourth has 300 tokens, and is read whole


# --- The maths, and the model's files


@pytest.mark.parametrize("kind", ["BertModel", "BertForMaskedLM", "BertForSequenceClassification"])
def test_each_pooling_of_each_kind_of_checkpoint(weft, tmp_path, kind):
    folder = save_random_bert(tmp_path / "model", kind, num_labels=3)
    model, words = transformers.AutoModel.from_pretrained(folder), transformers.AutoTokenizer.from_pretrained(folder)
    expected = []
    for text in TEXTS:
        with torch.no_grad():
            states = model(**words(text, truncation=True, max_length=CONTEXT, return_tensors="pt"))[0][0].numpy()
        count = len(states)
        weighted = np.average(states, 0, np.arange(1, count + 1))
        pools = [states[0], states.max(0), states.mean(0), states.sum(0) / count**0.5, weighted, states[-1]]
        expected.append(np.concatenate(pools))
    vectors, report = embed(weft, folder, *(word for mode in MODES for word in ("--pooling", mode)))
    assert_close(vectors, np.array(expected))
    assert report["cut_lines"] == [4]


def test_a_folder_without_a_list_of_modules_gets_the_plain_mean(weft, base, tmp_path):
    folder = add_modules(shutil.copytree(base, tmp_path / "model"), {"pooling_mode": "cls"}, pipeline=PROMPTS)
    (folder / "modules.json").unlink()
    assert_close(embed(weft, folder)[0], reference_vectors(folder))


def test_older_switches_join_their_vectors_in_a_fixed_order(weft, base, tmp_path):
    switches = {"pooling_mode_lasttoken": True, "pooling_mode_mean_tokens": False, "pooling_mode_max_tokens": True}
    folder = add_modules(shutil.copytree(base, tmp_path / "model"), switches, pipeline=PROMPTS)
    assert_close(embed(weft, folder)[0], reference_vectors(folder))


def test_prompts_lower_case_and_both_limits_follow_the_files(weft, elaborate):
    model = sbert.SentenceTransformer(str(elaborate), device="cpu")
    assert_close(embed(weft, elaborate)[0], model.encode(TEXTS))
    assert_close(embed(weft, elaborate, "--prompt-name", "query")[0], model.encode(TEXTS, prompt_name="query"))
    assert_close(embed(weft, elaborate, "--prompt", "")[0], model.encode(TEXTS, prompt=""))
    model.max_seq_length = 12
    flags = ("--prompt", "Is it: ", "--context", 12, "--width", 100)
    assert_close(embed(weft, elaborate, *flags)[0], model.encode(TEXTS, prompt="Is it: ", truncate_dim=100))
    about = weft.json("info", elaborate)
    assert (about["pooling"], about["width"], about["text_context"]) == (MODES[::-1], 569, 30)


def test_normalising_can_be_turned_on_and_off(weft, base, tmp_path):
    folder = add_modules(shutil.copytree(base, tmp_path / "model"), {}, "Normalize")
    np.testing.assert_array_equal(embed(weft, folder, "--no-normalize")[0], embed(weft, base)[0])
    assert_close(embed(weft, base, "--normalize")[0], reference_vectors(folder))


def test_folders_as_sentence_transformers_now_saves_them(weft, elaborate, scorer, tmp_path):
    sbert.SentenceTransformer(str(elaborate), device="cpu").save(str(tmp_path / "a"), create_model_card=False)
    assert_close(embed(weft, tmp_path / "a")[0], reference_vectors(tmp_path / "a"))
    model = sbert.CrossEncoder(str(scorer), device="cpu", activation_fn=torch.nn.Tanh(), max_length=20, **PROMPTS)
    model.save(str(tmp_path / "b"), create_model_card=False)
    assert_close(rerank(weft, tmp_path / "b")[0], reference_scores(tmp_path / "b"))


def test_one_label_gets_a_sigmoid_and_a_long_query_is_cut_too(weft, scorer):
    assert_close(rerank(weft, scorer)[0], reference_scores(scorer))
    query = "is the dog " * 13
    logits = reference_scores(scorer, query=query, activation_fn=torch.nn.Identity())
    assert_close(rerank(weft, scorer, "--score", "identity", query=query)[0], logits)


def test_three_labels_are_ranked_by_the_one_that_is_named(weft, three_labels):
    scores, found = rerank(weft, three_labels, "--label", 2)
    assert_close(scores, reference_scores(three_labels))
    assert [one["score"] for one in found] == [one["scores"][2] for one in found]
    assert "--label says which" in weft.refusal("rerank", three_labels, QUERY, "-f", "-", stdin=b"x")


def test_a_module_that_weft_lacks_is_refused_by_name(weft, base, tmp_path):
    folder = add_modules(shutil.copytree(base, tmp_path / "model"), {}, "Dense", "Normalize")
    cause = "modules.json: [2].type is sentence_transformers.models.Dense"
    assert cause in weft.refusal("embed", folder, "-f", "-", "-o", tmp_path / "out.npy", stdin=b"x")
    assert cause in weft.refusal("convert", folder, tmp_path / "out.gguf")
    assert cause in weft.json("info", folder)["no_embedding"]


# --- Conversion


def test_every_setting_survives_gguf_and_comes_back_as_a_folder(weft, elaborate, tmp_path):
    file, folder = tmp_path / "model.gguf", tmp_path / "back"
    assert b"llama.cpp lacks this model's pooling" in weft.run("convert", elaborate, file).stderr
    folder.mkdir()
    weft.run("convert", file, folder)
    np.testing.assert_array_equal(embed(weft, file)[0], embed(weft, elaborate)[0])
    np.testing.assert_array_equal(embed(weft, folder)[0], embed(weft, elaborate)[0])
    assert_close(reference_vectors(folder, prompt_name="query"), reference_vectors(elaborate, prompt_name="query"))


@pytest.mark.parametrize("source", ["scorer", "three_labels"])
def test_a_classifier_survives_gguf_and_comes_back_as_a_folder(weft, tmp_path, source, request):
    model = shutil.copytree(request.getfixturevalue(source), tmp_path / "model")
    words = model / "tokenizer_config.json"
    words.write_text(json.dumps({**json.loads(words.read_text()), "model_max_length": 25}))
    file, folder = tmp_path / "model.gguf", tmp_path / "back"
    weft.run("convert", model, file)
    weft.run("convert", file, folder)
    expected = reference_scores(model)
    assert_close(rerank(weft, file, "--label", 0)[0], expected)
    assert_close(reference_scores(folder), expected)


def test_a_gguf_that_has_lost_its_pooler_runs_and_says_so(weft, scorer, tmp_path):
    """llama.cpp's converter leaves the pooler out."""
    weft.run("convert", scorer, tmp_path / "whole.gguf")
    reader, writer = gguf.GGUFReader(tmp_path / "whole.gguf"), gguf.GGUFWriter(tmp_path / "lost.gguf", "bert")
    for name, field in reader.fields.items():
        if not name.startswith(("GGUF.", "weft.", "general.architecture", "bert.pooling_type")):
            writer.add_key_value(name, field.contents(), field.types[0], sub_type=field.types[-1])
    tensors = {tensor.name: tensor.data for tensor in reader.tensors if tensor.name not in ("cls.weight", "cls.bias")}
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    for write in (
        writer.write_header_to_file,
        writer.write_kv_data_to_file,
        writer.write_tensors_to_file,
        writer.close,
    ):
        write()
    words = transformers.AutoTokenizer.from_pretrained(scorer)
    with torch.no_grad():
        first = transformers.AutoModel.from_pretrained(scorer)(**words(QUERY, "x", return_tensors="pt"))[0][0, 0]
    done = weft.run("rerank", tmp_path / "lost.gguf", QUERY, "-f", "-", stdin=b"x")
    expected = tensors["cls.output.weight"].ravel() @ first.numpy() + tensors["cls.output.bias"]
    assert_close(np.array([float(done.stdout.split()[0])]), expected)
    assert b"lost.gguf: lacks the pooler" in done.stderr


def llama_cpp_output(llama_cpp, file, prompts, *flags, columns=None):
    """A row for each prompt. Of a score's row, only the first column is set."""
    command = [llama_cpp / "llama-embedding", "-m", file, "-t", 1, "-fa", "off", "--embd-output-format", "array"]
    command += ["-c", 512, "-p", "\n".join(prompts), *flags]
    # On a busy machine it may exit while its logging thread still prints, which cuts the output or repeats parts of it.
    seen = []
    for _ in range(100):
        printed = subprocess.run(list(map(str, command)), capture_output=True, check=True, text=True).stdout
        if printed.rstrip().endswith("]]"):
            rows = [row.split(",")[:columns] for row in re.findall(r"\[([^][]*)]", printed)]
            if rows in seen:
                return np.array(rows, float)
            seen.append(rows)
    pytest.fail("llama-embedding never printed all of its result")


# llama.cpp's GELU is the tanh form, from a table of halves, so it is no closer to transformers than this.
LLAMA_CPP_ERROR = 5e-3
PLAIN_TEXTS = ["The cat sat on the mat.", "Is it there?", "x"]


@pytest.mark.parametrize("mode", ["mean", "cls", "lasttoken"])
def test_llama_cpp_embeds_wefts_gguf_alike(weft, llama_cpp, base, tmp_path, mode):
    folder = add_modules(shutil.copytree(base, tmp_path / "model"), {"pooling_mode": mode}, "Normalize")
    weft.run("convert", folder, tmp_path / "model.gguf")
    theirs = llama_cpp_output(llama_cpp, tmp_path / "model.gguf", PLAIN_TEXTS)
    ours = embed(weft, tmp_path / "model.gguf", texts=PLAIN_TEXTS)[0]
    np.testing.assert_allclose(theirs, ours, rtol=0, atol=LLAMA_CPP_ERROR / 10)  # an element is about 0.1


def test_llama_cpp_scores_wefts_gguf_alike(weft, llama_cpp, scorer, tmp_path):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(scorer)
    types = model.bert.embeddings.token_type_embeddings.weight.data
    types[1] = types[0]  # llama.cpp gives the document the query's type
    model.save_pretrained(shutil.copytree(scorer, tmp_path / "model"))
    weft.run("convert", tmp_path / "model", tmp_path / "model.gguf")
    pairs = [f"{QUERY}\t{text}" for text in PLAIN_TEXTS]
    theirs = llama_cpp_output(llama_cpp, tmp_path / "model.gguf", pairs, "--embd-normalize", -1, columns=1)[:, 0]
    ours = rerank(weft, tmp_path / "model.gguf", "--score", "identity", texts=PLAIN_TEXTS)[0]
    np.testing.assert_allclose(theirs, ours, rtol=0, atol=LLAMA_CPP_ERROR)


# --- Batches and ranks


@pytest.mark.parametrize("weights", ["f32", "q8_0"])
def test_a_text_has_the_same_bits_alone_and_in_any_batch(weft, base, weights):
    texts = [TEXTS[i % len(TEXTS)] if i % 32 == 0 else "" for i in range(1200)]  # more than one block of lines
    many, report = embed(weft, base, "--weights", weights, "-t", 3, texts=texts)
    few = embed(weft, base, "--weights", weights, "-t", 1)[0]
    np.testing.assert_array_equal(many, few[[TEXTS.index(text) for text in texts]])
    np.testing.assert_array_equal(embed(weft, base, "--weights", weights, texts=TEXTS[4:5])[0], few[4:5])
    assert report["cut_lines"] == [line for line, text in enumerate(texts, 1) if text == TEXTS[3]]


@pytest.mark.parametrize("count", [2, 3])
def test_ranks_give_the_same_vectors_and_scores(bin_dir, tmp_path, elaborate, three_labels, count):
    ranks = Ranks(bin_dir, tmp_path, count)
    assert_close(embed(ranks, elaborate)[0], reference_vectors(elaborate))
    assert_close(rerank(ranks, three_labels, "--label", 0)[0], reference_scores(three_labels))


# --- The program


def test_lines_read_the_same_however_they_were_saved(weft, scorer, tmp_path):
    text, file = "the cat\n\n上 the dog\n", tmp_path / "línes.txt"  # in UTF-16, 上 has the byte of LF
    expected = weft.run("rerank", scorer, QUERY, "-f", "-", stdin=text.encode())
    rows = [line.split("\t") for line in expected.stdout.decode().splitlines()]
    assert sorted(row[1:] for row in rows) == [["1", "the cat"], ["2", ""], ["3", "上 the dog"]]
    assert b"took 1 of 3 lines for empty texts" in expected.stderr
    windows = "\ufeff" + text.replace("\n", "\r\n")
    for content in (
        windows.encode(),
        windows.encode("utf-16-le"),
        text.replace("\n", "\r").encode(),
        text[:-1].encode(),
    ):
        file.write_bytes(content)
        assert weft.run("rerank", scorer, QUERY, "-f", file).stdout == expected.stdout
    best = weft.run("rerank", scorer, QUERY, "-f", file, "--top", 1).stdout
    assert best == expected.stdout.splitlines(keepends=True)[0]


def test_a_text_too_long_to_hold_keeps_its_lines(weft, scorer):
    texts = [f"{'dog' if i % 2 else 'cat'} {'.' * i}{' ' * 900_000}" for i in range(6)]
    short = [text.rstrip() for text in texts]
    np.testing.assert_array_equal(rerank(weft, scorer, texts=texts)[0], rerank(weft, scorer, texts=short)[0])


def test_bad_input_leaves_an_earlier_output_and_no_input_is_replaced(weft, elaborate, tmp_path):
    file, output = tmp_path / "lines.txt", tmp_path / "out.npy"
    file.write_bytes(b"a\n" * 3 + "é".encode("latin-1"))
    output.write_bytes(b"earlier")
    assert "lines.txt:4 is not valid UTF-8" in weft.refusal("embed", elaborate, "-f", file, "-o", output)
    assert "stdin: holds no text" in weft.refusal("embed", elaborate, "-f", "-", "-o", output)
    file.write_text("a dog " * 40)
    for flags, cause in [
        (("--prompt-name", "other"), '--prompt-name is "other", but the model\'s files have only "passage", "query"'),
        (("--context", CONTEXT + 1), "--context is 49, but must be from 3 to 48"),
        (("--width", 577), "--width is 577"),
    ]:
        assert cause in weft.refusal("embed", elaborate, "-f", file, "-o", output, *flags)
    assert output.read_bytes() == b"earlier"
    for target in (file, elaborate / "1_Pooling" / "config.json"):
        assert "is an input" in weft.refusal("embed", elaborate, "-f", file, "-o", target)
    done = weft.run("embed", elaborate, "-f", file, "-o", output)
    assert (done.stdout, done.stderr) == (b"", b"weft: cut 1 of 1 lines to 30 tokens, starting with line 1\n")


def test_a_model_of_the_wrong_kind_names_its_command(weft, base, scorer, tmp_path):
    random_model("llama").save_pretrained(tmp_path / "decoder")
    flags = ("-f", "-", "-o", tmp_path / "out.npy")
    assert "use weft embed" in weft.refusal("run", base, "Hi")
    assert "use weft rerank" in weft.refusal("bench", scorer)
    assert "use weft embed" in weft.refusal("rerank", base, QUERY, "-f", "-", stdin=b"x")
    assert "use weft rerank" in weft.refusal("embed", scorer, *flags, stdin=b"x")
    assert "use weft run" in weft.refusal("embed", tmp_path / "decoder", *flags, stdin=b"x")
