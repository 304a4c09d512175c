"""The GIL, Ctrl-C, several threads at once, fork, and the interpreter's exit."""

import contextlib
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import weft
from weft import ops

X = np.random.default_rng(0).standard_normal((256, 256), np.float32)


def releases_the_gil(work):
    """With no forced switches, this thread runs beside the other only if that one lets go."""
    finished, seen = [], []

    def repeat():
        for _ in range(20_000):
            if not seen:
                work()
        finished.append(True)

    work()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        thread = threading.Thread(target=repeat)
        thread.start()
        seen.append(not finished)
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    return seen[0]


def test_all_but_the_smallest_calls_release_the_gil(stories):
    stream = stories.generate("Once", temperature=0, stop_tokens=[])
    calls = {
        "linear": lambda: ops.linear(X, X),
        "attention": lambda: ops.attention(X[None], X[None], X[None]),
        "quantize": lambda: ops.quantize(X),
        "logits": lambda: stories.logits([1] * 20),
        "tokenize": lambda: stories.tokenize("word " * 2000),
        "generate": lambda: next(stream, ""),
        "observe": lambda: weft.Calibrator().observe("x", X),
        "metrics": lambda: weft.ErrorMeter().add(X, X),
    }
    assert [name for name, call in calls.items() if not releases_the_gil(call)] == []
    assert not releases_the_gil(lambda: ops.silu([1.0]))


def test_threads_share_a_model_and_the_operators(stories):
    def work(index):
        if index % 4 == 0:
            ops.set_threads(index % 3)
        text = stories.generate("Once", seed=index, max_tokens=30).finish().text
        return text, stories.logits([index + 1] * 5).to_list(), ops.linear(X[index:], X).numpy().tobytes()

    alone = [work(index) for index in range(16)]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(16))) == alone


def test_a_session_in_use_refuses_a_second_call(stories):
    session = weft.Session(stories, chat_format="llama2", max_tokens=3, temperature=0)
    refused = []

    def intrude(logits, tokens):
        stories.logits([1])  # the model itself is free
        with ThreadPoolExecutor(1) as other:
            refused.append(other.submit(session.reset).exception())
        with pytest.raises(RuntimeError, match="in use"):
            next(stream)

    stream = session.reply("Hello", edit_logits=intrude)
    assert stream.finish().generated_tokens == 3
    assert [str(problem)[:22] for problem in refused] == ["this Session is in use"] * 3


@contextlib.contextmanager
def ctrl_c_soon():
    """Python's own handler for SIGINT, run once the process has worked for a moment."""
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def test_ctrl_c_stops_a_long_prompt(default_model):
    session = weft.Session(default_model, max_tokens=1)
    stream = session.reply("word " * 8000)
    with ctrl_c_soon():
        next(stream)
    assert (stream.result.reason, stream.result.generated_tokens) == ("cancelled", 0)
    session.reset()
    assert 256 <= session.reply("word " * 1100).finish().reused_tokens <= 1024


def test_ctrl_c_ends_a_stream_that_waits_and_spares_the_one_that_it_was_running(default_model):
    many = weft.Scheduler(default_model, batch_size=1)
    ahead = many.generate("Count: 1, 2,", max_tokens=2000, logit_bias=dict.fromkeys(range(3), -np.inf))
    waiting = many.generate("Hello")
    with ctrl_c_soon():
        waiting.finish()
    assert waiting.result.reason == "cancelled"
    ahead.poll()
    assert next(ahead.updates()).tokens


def test_ctrl_c_stops_logits_and_leaves_the_state(rwkv):
    state, tokens = rwkv.make_state(), np.ones(100_000, np.int32)
    expected = rwkv.logits([1, 2]).numpy()[1:]
    rwkv.logits([1], state)
    with ctrl_c_soon():
        rwkv.logits(tokens, state, last=1)
    np.testing.assert_array_equal(rwkv.logits([2], state), expected)


def test_sigint_ends_a_script_that_is_generating_in_batches(python, data):
    script = """
        import os, signal, sys, threading, weft
        signal.signal(signal.SIGINT, signal.default_int_handler)
        model = weft.Model(sys.argv[1])
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        model.generate_all(["Once"] * 50_000)
    """
    assert python(script, data / "llama" / "stories260K", status=-signal.SIGINT).endswith("KeyboardInterrupt\n")


def test_a_child_goes_on_after_a_fork_in_the_midst_of_work(python, data):
    script = """
        import os, signal, sys, threading, weft
        model = weft.Model(sys.argv[1], threads=3)
        weft.ops.set_threads(3)
        x = weft.Tensor(weft.float32, [200, 200], range(40_000))
        session = weft.Session(model, chat_format="llama2", temperature=0, max_tokens=10)

        def answers():
            session.reset()
            return session.reply("Hi").finish().text, weft.ops.linear(x, x).to_list()

        def keep_busy(work):
            while True:
                work()

        expected = answers()
        for work in (lambda: model.logits([1] * 200), lambda: weft.ops.linear(x, x)):
            threading.Thread(target=keep_busy, args=[work], daemon=True).start()
        for use in (True, False) * 5:
            if (child := os.fork()) == 0:
                signal.alarm(100)
                right = not use or (answers() == expected and len(os.listdir("/proc/self/task")) == 5)
                weft.ops.set_threads(1)
                del session, model
                os._exit(0 if right else 1)
            print(os.waitpid(child, 0)[1], end="")
    """
    assert python(script, data / "llama" / "stories260K") == "0" * 10


def test_the_interpreter_exits_while_daemon_threads_work(python, data):
    script = """
        import sys, threading, time, weft
        model, x = weft.Model(sys.argv[1]), weft.zeros([200, 200])

        def keep_busy(work):
            while True:
                work()

        class Slow:
            def __del__(self, sleep=time.sleep):
                sleep(0.2)  # lets the threads ask for the GIL during shutdown

        calls = [lambda: weft.ops.linear(x, x), lambda: model.generate("Once").finish()]
        calls.append(lambda: model.generate("Once", edit_logits=lambda *_: time.sleep(0.01)).finish())
        for work in calls:
            threading.Thread(target=keep_busy, args=[work], daemon=True).start()
        sys.slow = Slow()
        time.sleep(0.1)
        print("done")
    """
    assert python(script, data / "llama" / "stories260K") == "done\n"
