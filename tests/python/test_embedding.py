"""Model.embed and Model.rerank. tests/reference holds the library's results to sentence-transformers at large."""

import numpy as np
import pytest
import weft
from test_threads import ctrl_c_soon, releases_the_gil

TEXTS = ["A cat sits on the mat.", "", "Berlin has 3.5 million inhabitants.", "word " * 600]
QUERY = "How many people live in Berlin?"


def downloaded(name, **options):
    try:
        return weft.Model(name, threads=1, **options)
    except weft.FileError as problem:
        if "could not be downloaded" not in str(problem):
            raise
        pytest.skip(f"needs {name}: {problem}")


@pytest.fixture(scope="module")
def embedder():
    return downloaded("sentence-transformers/all-MiniLM-L6-v2", context=16)


@pytest.fixture(scope="module")
def reranker():
    return downloaded("cross-encoder/ms-marco-MiniLM-L6-v2", context=24)


def test_vectors_are_sentence_transformers_and_say_which_texts_were_cut(embedder):
    result = embedder.embed(iter(TEXTS))
    vectors = np.asarray(result)
    assert (vectors.shape, vectors.dtype, result.cut, result.tokens) == ((4, 384), np.float32, [3], 9 + 2 + 10 + 16)
    np.testing.assert_allclose(vectors[:, 0], [0.126535, -0.118838, 0.142765, 0.025506], atol=1e-4)
    assert np.shares_memory(vectors, result.vectors.numpy())
    assert not np.shares_memory(np.array(result), vectors)
    np.testing.assert_array_equal(embedder.embed(TEXTS[2]), vectors[2:3])
    assert np.asarray(embedder.embed([])).shape == (0, 384)
    assert embedder.info.is_encoder


def test_each_keyword_of_embed_counts(embedder):
    np.testing.assert_array_equal(embedder.embed("mat", prompt="the "), embedder.embed("the mat"))
    both = np.asarray(embedder.embed("mat", pooling=["cls", "max"], normalize=False))
    np.testing.assert_array_equal(embedder.embed("mat", pooling="max", normalize=False), both[:, 384:])
    np.testing.assert_array_equal(embedder.embed("mat", width=5), np.asarray(embedder.embed("mat"))[:, :5])


def test_scores_are_sentence_transformers(reranker):
    ranking = reranker.rerank(QUERY, TEXTS)
    np.testing.assert_allclose(ranking, [-11.166114, -9.262407, 8.642252, -11.211224], atol=1e-4)
    assert (ranking.best_first, ranking.cut) == (np.argsort(-np.asarray(ranking)).tolist(), [3])
    squashed = reranker.rerank(QUERY[4:], TEXTS, prompt=QUERY[:4], activation="sigmoid")
    np.testing.assert_allclose(squashed, 1 / (1 + np.exp(-np.asarray(ranking))), rtol=1e-5)
    assert reranker.rerank(QUERY, []).best_first == []


def test_mistakes_raise(embedder, reranker, stories):
    for error, cause, call in [
        (weft.UnsupportedError, "is a decoder", lambda: stories.embed("a")),
        (weft.UnsupportedError, "is a reranker", lambda: reranker.embed("a")),
        (weft.UnsupportedError, "no classifier", lambda: embedder.rerank("a", ["b"])),
        (weft.UnsupportedError, "encoder", lambda: embedder.generate("a")),
        (ValueError, "no prompts", lambda: embedder.embed("a", prompt_name="other")),
        (ValueError, "must be one of cls", lambda: embedder.embed("a", pooling="first")),
        (ValueError, "width is -1", lambda: embedder.embed("a", width=-1)),
        (ValueError, "`label` option is 1", lambda: reranker.rerank("a", ["b"], label=1)),
        (TypeError, "list of documents", lambda: reranker.rerank("a", "b")),
        (TypeError, "embed", lambda: embedder.embed([1])),
    ]:
        with pytest.raises(error, match=cause):
            call()


def test_other_threads_run_meanwhile_and_ctrl_c_stops_the_work(embedder, reranker):
    assert releases_the_gil(lambda: embedder.embed("a"))
    assert releases_the_gil(lambda: reranker.rerank("a", ["b"]))
    with ctrl_c_soon():
        embedder.embed(TEXTS[:1] * 50_000)
    with ctrl_c_soon():
        reranker.rerank(QUERY, TEXTS[:1] * 50_000)
