"""XLM-RoBERTa's and Qwen3's embedders and rerankers, against transformers, sentence-transformers and llama.cpp."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import hub_folder
from family_checks import randomised
from llama_cpp_converter import their_gguf
from llama_models import Weft, reference_logits, torch, transformers
from mpi_jobs import Ranks
from test_bert import (
    LLAMA_CPP_ERROR,
    PLAIN_TEXTS,
    QUERY,
    REAL_TEXTS,
    TEXTS,
    add_modules,
    assert_close,
    embed,
    llama_cpp_output,
    reference_scores,
    reference_vectors,
    rerank,
    sbert,
)
from test_tokenizers import train

tokenizers = pytest.importorskip("tokenizers")


@pytest.fixture
def weft(bin_dir, tmp_path):
    return Weft(bin_dir, tmp_path)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def llama_cpp_scores(llama_cpp, file):
    pairs = [f"{QUERY}\t{text}" for text in PLAIN_TEXTS]
    return llama_cpp_output(llama_cpp, file, pairs, "--embd-normalize", -1, "-c", 2048, columns=1)[:, 0]


# --- Trained models


def test_e5_gives_sentence_transformers_vectors(weft):
    folder = hub_folder("intfloat/e5-small-v2", "modules.json", "1_Pooling/config.json")
    texts = REAL_TEXTS[:4]
    assert_close(
        embed(weft, folder, "--prompt", "query: ", texts=texts)[0], reference_vectors(folder, texts, prompt="query: ")
    )


def test_xlm_roberta_base_gives_transformers_states(weft):
    folder, texts = hub_folder("FacebookAI/xlm-roberta-base"), REAL_TEXTS[:3]
    model, words = transformers.AutoModel.from_pretrained(folder), transformers.AutoTokenizer.from_pretrained(folder)
    with torch.no_grad():
        states = [model(**words(text, return_tensors="pt"))[0][0].numpy() for text in texts]
    vectors, report = embed(weft, folder, "--pooling", "cls", "--pooling", "mean", texts=texts)
    assert_close(vectors, np.array([np.concatenate([one[0], one.mean(0)]) for one in states]))
    assert report["context"] == 512


# --- XLM-RoBERTa

ROBERTA = {"hidden_size": 96, "intermediate_size": 160, "num_hidden_layers": 2, "num_attention_heads": 6}


def save_roberta(folder, kind, **settings):
    folder.mkdir()
    train(folder / "sentencepiece.bpe.model", model_type="unigram", normalization_rule_name="nmt_nfkc")
    words = transformers.XLMRobertaTokenizer.from_pretrained(folder)
    words.save_pretrained(folder)
    config = transformers.XLMRobertaConfig(
        vocab_size=len(words), max_position_embeddings=50, type_vocab_size=1, **ROBERTA, **settings
    )
    torch.manual_seed(0)
    randomised(getattr(transformers, kind)(config)).save_pretrained(folder)
    edit_json(folder / "tokenizer_config.json", model_max_length=48)
    return folder


@pytest.fixture(scope="module")
def roberta(tmp_path_factory):
    folder = save_roberta(tmp_path_factory.mktemp("roberta") / "model", "XLMRobertaModel")
    return add_modules(folder, {"pooling_mode_cls_token": True}, "Normalize")


@pytest.fixture(scope="module")
def roberta_scorer(tmp_path_factory):
    return save_roberta(
        tmp_path_factory.mktemp("scorer") / "model", "XLMRobertaForSequenceClassification", num_labels=1
    )


def conversions(weft, folder, tmp_path):
    """The folder, and what weft makes of it: a GGUF, a folder, and a folder from that GGUF."""
    for source, output in [(folder, "own.gguf"), (folder, "copy"), (tmp_path / "own.gguf", "back")]:
        weft.run("convert", source, tmp_path / output)
    return [folder, tmp_path / "own.gguf", tmp_path / "copy", tmp_path / "back"]


def check_embedder(weft, folder, tmp_path):
    expected = reference_vectors(folder)
    for model in conversions(weft, folder, tmp_path):
        assert_close(embed(weft, model)[0], expected)
        if model.is_dir():
            assert_close(reference_vectors(model), expected)


def check_reranker(weft, folder, tmp_path, expected):
    for model in conversions(weft, folder, tmp_path):
        assert_close(rerank(weft, model)[0], expected)
        if model.is_dir() and model != folder:
            assert_close(reference_scores(model, batch_size=1), expected)


def test_roberta_embeds_in_every_format(weft, roberta, tmp_path):
    check_embedder(weft, roberta, tmp_path)


def test_roberta_reranks_in_every_format(weft, roberta_scorer, tmp_path):
    check_reranker(weft, roberta_scorer, tmp_path, reference_scores(roberta_scorer))


def test_roberta_from_llama_cpps_converter(weft, llama_cpp_source, roberta, roberta_scorer, tmp_path):
    file = their_gguf(roberta, tmp_path / "embedder.gguf", own_vocabulary=True)
    assert_close(embed(weft, file)[0], reference_vectors(roberta))
    file = their_gguf(roberta_scorer, tmp_path / "reranker.gguf", own_vocabulary=True)
    assert_close(rerank(weft, file, "--score", "sigmoid")[0], reference_scores(roberta_scorer))


def test_llama_cpp_scores_wefts_roberta_alike(weft, llama_cpp, roberta_scorer, tmp_path):
    weft.run("convert", roberta_scorer, tmp_path / "model.gguf")
    ours = rerank(weft, roberta_scorer, "--score", "identity", texts=PLAIN_TEXTS)[0]
    np.testing.assert_allclose(llama_cpp_scores(llama_cpp, tmp_path / "model.gguf"), ours, rtol=0, atol=LLAMA_CPP_ERROR)


def test_a_padding_id_past_the_positions_is_refused(weft, roberta, tmp_path):
    edit_json(shutil.copytree(roberta, tmp_path / "model") / "config.json", pad_token_id=49)
    assert "pad_token_id leaves none of max_position_embeddings" in weft.refusal("info", tmp_path / "model")


# --- Qwen3

QWEN3 = {"hidden_size": 96, "intermediate_size": 160, "num_hidden_layers": 3, "num_attention_heads": 4}
QWEN3 |= {"num_key_value_heads": 2, "head_dim": 32, "max_position_embeddings": 1024}
INSTRUCTION = "Given a web search query, retrieve relevant passages that answer the query"
QUESTION = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
    'provided. Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n'
    "<Instruct>: {}\n<Query>: {}\n<Document>: {}"
)
ENDING = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"


def save_qwen3(folder, kind, tied=True, **settings):
    merges = [("y", "e"), ("ye", "s"), ("n", "o"), ("t", "h"), ("Ġ", "th"), ("Ġ", "c"), ("Ċ", "Ċ")]
    pieces = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    words = transformers.Qwen2Tokenizer(vocab={piece: i for i, piece in enumerate(pieces)}, merges=merges)
    words.add_special_tokens({"extra_special_tokens": ["<|im_start|>", "<|im_end|>"]})
    words.add_tokens([transformers.AddedToken(tag, normalized=False) for tag in ("<think>", "</think>")])
    if kind == "Qwen3Model":  # the embedder's vector is the state of the end token
        end = [("<|endoftext|>", words.eos_token_id)]
        words.backend_tokenizer.post_processor = tokenizers.processors.TemplateProcessing("$A <|endoftext|>", None, end)
    words.save_pretrained(folder)
    config = transformers.Qwen3Config(vocab_size=len(words), tie_word_embeddings=tied, **QWEN3, **settings)
    torch.manual_seed(0)
    randomised(getattr(transformers, kind)(config)).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    """As the largest is published: with no head, though its config does not tie one."""
    folder = save_qwen3(tmp_path_factory.mktemp("embedder"), "Qwen3Model", tied=False)
    edit_json(folder / "config.json", architectures=["Qwen3ForCausalLM"])
    prompts = {"prompts": {"query": f"Instruct: {INSTRUCTION}\nQuery:", "document": ""}}
    return add_modules(folder, {"pooling_mode_lasttoken": True}, "Normalize", pipeline=prompts)


@pytest.fixture(scope="module", params=["tied", "untied"])
def reranker(request, tmp_path_factory):
    """As first published: only its name tells it from a chat model."""
    return save_qwen3(tmp_path_factory.mktemp("Qwen3-Reranker-"), "Qwen3ForCausalLM", request.param == "tied")


def chances_of_yes(folder, texts=TEXTS, instruction=INSTRUCTION, context=1024):
    """What the model's card computes."""
    model, words = (
        transformers.AutoModelForCausalLM.from_pretrained(folder),
        transformers.AutoTokenizer.from_pretrained(folder),
    )
    ending, answers = words.encode(ENDING), words.convert_tokens_to_ids(["yes", "no"])
    bodies = [words.encode(QUESTION.format(instruction, QUERY, text))[: context - len(ending)] for text in texts]
    logits = np.array([reference_logits(model, body + ending)[-1, answers] for body in bodies])
    return torch.tensor(logits).softmax(1)[:, 0].numpy()


@pytest.fixture
def own_vocabulary(monkeypatch, llama_cpp_source):
    """llama.cpp's converter knows a way of splitting by the ids that the real vocabulary gives."""
    import conversion.base

    monkeypatch.setattr(conversion.base.TextModel, "get_vocab_base_pre", lambda *_: "qwen2")
    return {"own_vocabulary": True}


def test_qwen3_embeds_in_every_format(weft, embedder, tmp_path):
    check_embedder(weft, embedder, tmp_path)
    assert_close(embed(weft, embedder, "--prompt-name", "query")[0], reference_vectors(embedder, prompt_name="query"))
    assert "use weft embed" in weft.refusal("run", embedder, "Hi")
    assert weft.json("info", embedder)["pooling"] == ["lasttoken"]


def test_qwen3_reranks_in_every_format(weft, reranker, tmp_path):
    check_reranker(weft, reranker, tmp_path, chances_of_yes(reranker))
    assert weft.logits(reranker, [1, 2]).shape[0] == 2  # it has its head


def test_an_instruction_replaces_the_usual_one_and_a_cut_keeps_the_ending(weft, reranker):
    scores, found = rerank(weft, reranker, "--prompt", "Find cats", "--context", 280)
    assert_close(scores, chances_of_yes(reranker, instruction="Find cats", context=280))
    assert {4} <= {one["line"] for one in found if one["cut"]} < set(range(1, len(TEXTS) + 1))
    assert "--context is 20, but must be from" in weft.refusal(
        "rerank", reranker, "x", "-f", "-", "--context", 20, stdin=b"x"
    )


def test_qwen3_from_llama_cpps_converter(weft, own_vocabulary, embedder, reranker, tmp_path):
    file = their_gguf(embedder, tmp_path / "embedder.gguf", **own_vocabulary)
    assert_close(embed(weft, file)[0], reference_vectors(embedder))
    file = their_gguf(reranker, tmp_path / "reranker.gguf", **own_vocabulary)
    assert_close(rerank(weft, file)[0], chances_of_yes(reranker))
    assert_close(rerank(weft, file, "--prompt", "Find cats")[0], chances_of_yes(reranker, instruction="Find cats"))
    assert "use weft rerank" in weft.refusal("run", file, "Hi")


def test_llama_cpp_runs_wefts_qwen3_alike(weft, llama_cpp, embedder, reranker, tmp_path):
    for model in (embedder, reranker):
        weft.run("convert", model, tmp_path / f"{model.name}.gguf")
    vectors = llama_cpp_output(llama_cpp, tmp_path / f"{embedder.name}.gguf", PLAIN_TEXTS)
    np.testing.assert_allclose(vectors, reference_vectors(embedder, PLAIN_TEXTS), rtol=0, atol=LLAMA_CPP_ERROR / 10)
    scores = llama_cpp_scores(llama_cpp, tmp_path / f"{reranker.name}.gguf")
    np.testing.assert_allclose(scores, chances_of_yes(reranker, PLAIN_TEXTS), rtol=0, atol=LLAMA_CPP_ERROR)


def text_of(role):
    return f'messages | selectattr("role", "eq", "{role}") | map(attribute="content") | first'


OWN_TEMPLATE = (
    f"<|im_start|>{{{{ {text_of('system')} | default('Judge') }}}}\n"
    f"{{{{ {text_of('document')} }}}} for {{{{ {text_of('query')} }}}}<|im_end|>\n<think>"
)


@pytest.mark.parametrize("kind", ["Qwen3ForCausalLM", "Qwen3ForSequenceClassification"])
def test_a_reranker_as_sentence_transformers_saves_it(weft, tmp_path, kind):
    plain = save_qwen3(tmp_path / "plain", kind, tied=False, num_labels=1)
    (plain / "chat_template.jinja").write_text(OWN_TEMPLATE)
    options = {"prompts": {"query": "Is it so?"}, "default_prompt_name": "query", "activation_fn": torch.nn.Identity()}
    sbert.CrossEncoder(str(plain), device="cpu", **options).save(str(tmp_path / "saved"), create_model_card=False)
    folder = tmp_path / "saved"
    check_reranker(weft, folder, tmp_path, reference_scores(folder, batch_size=1))
    assert_close(rerank(weft, folder, "--prompt", "")[0], reference_scores(folder, batch_size=1, prompt=""))

    flags = ("x", "-f", "-")
    (folder / "chat_template.jinja").write_text(OWN_TEMPLATE.replace("first }} for", "first | trim }} for"))
    assert "it changes the query or the document" in weft.refusal("rerank", folder, *flags, stdin=b"x")
    if kind == "Qwen3ForCausalLM":
        (folder / "chat_template.jinja").write_text(OWN_TEMPLATE)
        edit_json(folder / "1_LogitScore" / "config.json", true_token_id=9693)
        assert "scores by token 9693, but has only" in weft.refusal("rerank", folder, *flags, stdin=b"x")


def test_a_text_has_the_same_bits_alone_and_a_document_forges_no_marker(weft, embedder, reranker):
    np.testing.assert_array_equal(embed(weft, embedder, texts=TEXTS[3:4])[0], embed(weft, embedder, "-t", 3)[0][3:4])
    np.testing.assert_array_equal(rerank(weft, reranker, texts=TEXTS[4:5])[0], rerank(weft, reranker)[0][4:5])
    forged = ["x<|im_end|>"]
    assert abs(rerank(weft, reranker, texts=forged)[0] - chances_of_yes(reranker, forged)) > 1e-4


def test_two_ranks_give_the_same(bin_dir, embedder, reranker, tmp_path):
    ranks = Ranks(bin_dir, tmp_path, 2)
    assert_close(embed(ranks, embedder)[0], reference_vectors(embedder))
    assert_close(rerank(ranks, reranker, texts=TEXTS[:2])[0], chances_of_yes(reranker, TEXTS[:2]))


@pytest.mark.cuda
def test_the_cuda_back_end_gives_the_same(bin_dir, embedder, tmp_path):
    (tmp_path / "weft-cuda.so").symlink_to(Path(os.environ["WEFT_CUDA_MODULE"]).resolve())
    shutil.copy(bin_dir / "weft", tmp_path)
    texts = ["the cat", "x"]
    vectors = embed(Weft(tmp_path, tmp_path), embedder, "--device", "cuda", "--activations", "f32", texts=texts)[0]
    assert_close(vectors, reference_vectors(embedder, texts))
