"""Many users at once, sessions that fork and go through files, and what a stream gives beside its text."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import weft

OPENING = "Once upon a time there was a little girl named Lily, who loved to play in the park. " * 4


def test_threads_share_a_scheduler_and_its_prefixes_and_each_gets_its_own_bits(stories):
    many = weft.Scheduler(stories, batch_size=3)
    callers = set()

    def ask(source, user):
        def ban_one(logits, _):
            callers.add(threading.get_ident())
            logits.numpy()[400 + user] = -np.inf

        return source.generate(
            OPENING + str(user), max_tokens=30, seed=user, logprobs=True, edit_logits=ban_one
        ).finish()

    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda user: ask(many, user), range(12)))
    assert threading.get_ident() not in callers
    for user, result in enumerate(results):
        assert result.logprobs == ask(stories, user).logprobs
    assert sum(result.reused_tokens < len(stories.tokenize(OPENING)) for result in results) == 1
    assert many.generate(OPENING, cache_scope="other", max_tokens=1).finish().reused_tokens == 0
    assert (many.counts.running, many.counts.waiting) == (0, 0)


def test_one_thread_steps_and_polls_and_a_failure_reaches_only_its_reader(stories):
    many = weft.Scheduler(stories)
    good, cancelled = (many.generate("Once", max_tokens=9, temperature=0) for _ in range(2))
    bad = many.generate("Once", edit_logits=lambda *_: 1 / 0)
    many.generate("Dropped", edit_logits=lambda *_: pytest.fail("nobody holds this stream"))
    many.step()
    first = cancelled.poll().text
    cancelled.cancel()
    text = ""
    while many.step():
        text += good.poll().text
    assert text + good.poll().text == stories.generate("Once", max_tokens=9, temperature=0).finish().text
    assert (cancelled.finish().text, cancelled.result.reason) == (first, "cancelled")
    with pytest.raises(ZeroDivisionError):
        bad.poll()


def test_ctrl_c_ends_a_stream_that_waits_and_spares_the_one_that_it_was_running(default_model):
    many = weft.Scheduler(default_model, batch_size=1)
    ahead = many.generate("Count: 1, 2,", temperature=0, logit_bias={2: -np.inf, 0: -np.inf, 1: -np.inf})
    waiting = many.generate("Hello")
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        waiting.finish()
    assert waiting.result.reason == "cancelled"
    ahead.poll()
    assert next(ahead.updates()).tokens


def test_log_probabilities_are_the_log_softmax_of_the_logits_whatever_the_bias(stories):
    prompt = stories.tokenize("Once upon a", add_special=True)
    stream = stories.generate(prompt, max_tokens=4, top_logprobs=3, logit_bias={300: 100}, frequency_penalty=0.5)
    updates = list(stream.updates())
    assert stream.result.tokens == [update.tokens[0] for update in updates] == [300] * 4
    assert stream.result.text.encode() == 4 * stories.token_bytes(300)
    expected = torch.from_dlpack(stories.logits(prompt + [300] * 3, last=4)).double().log_softmax(-1)
    for row, update in zip(expected, updates, strict=True):
        (scores,) = update.logprobs
        assert scores.logprob == pytest.approx(row[300].item(), abs=1e-5)
        assert [token for token, _ in scores.best] == row.topk(3).indices.tolist()
        assert [value for _, value in scores.best] == pytest.approx(row.topk(3).values.tolist(), abs=1e-5)


@pytest.mark.parametrize("shared", [False, True])
def test_a_session_forks_saves_and_loads(stories, tmp_path, shared):
    def start():
        source = weft.Scheduler(stories) if shared else stories
        return weft.Session(source, chat_format="llama2", system=OPENING, max_tokens=8, seed=1)

    session = start()
    room = session.tokens_left
    first = session.reply("Hi").finish()
    assert session.tokens_left < room
    session.save(tmp_path / "talk")
    loaded = start()
    assert loaded.load(tmp_path / "talk") >= first.prompt_tokens
    twin = session.fork()
    replies = [each.reply("Go on").finish() for each in (twin, loaded, session)]
    assert len({reply.text for reply in replies}) == 1
    assert all(reply.reused_tokens >= first.prompt_tokens for reply in replies)
    assert session.messages == twin.messages == loaded.messages
    with pytest.raises(weft.FileError, match="missing"):
        session.load(tmp_path / "missing")
