"""weft chat as a person at a terminal meets it: editing, pasting, commands and signals."""

import fcntl
import json
import os
import pty
import re
import select
import signal
import subprocess
import termios
from contextlib import contextmanager

import pytest
from safetensors import safe_open
from test_cli import CHATML, model, running, weft  # noqa: F401

# ruff: noqa: F811

UP, DOWN, LEFT, DELETE = "\x1b[A", "\x1b[B", "\x1b[D", "\x1b[3~"
PASTING_ON, PASTING_OFF = b"\x1b[?2004h", b"\x1b[?2004l"
SHORT = ("-n", 2, "--logit-bias", "a=100")
ENDLESS = ("--context", 1000000, "--logit-bias", "a=100")


def pasted(text):
    return f"\x1b[200~{text}\x1b[201~"


class Screen:
    """A person's end of a terminal."""

    def __init__(self, folder):
        self.ours, self.theirs = pty.openpty()
        os.set_blocking(self.ours, False)
        self.usual = termios.tcgetattr(self.theirs)
        self.folder = folder
        self.unread = b""

    def type(self, keys):
        keys = keys.encode(errors="surrogateescape")
        while keys:
            readable, writable, _ = select.select([self.ours], [self.ours], [], 120)
            assert readable or writable
            if readable:
                self.unread += os.read(self.ours, 65536)
            if writable:
                keys = keys[os.write(self.ours, keys) :]

    def wait_for(self, text):
        while text not in self.unread:
            assert select.select([self.ours], [], [], 120)[0], self.unread[-2000:]
            self.unread += os.read(self.ours, 65536)
        before, _, self.unread = self.unread.partition(text)
        return before + text

    def enter(self, keys):
        """What is shown up to the next prompt."""
        self.type(keys + "\r")
        return self.wait_for(b"\n> ").decode()

    def said(self):
        """The user's messages so far."""
        self.type("/save said\r")
        self.wait_for(b"to said.\r\n> ")
        with safe_open(self.folder / "said", "np") as file:
            return [one["content"] for one in json.loads(file.metadata()["messages"]) if one["role"] == "user"]

    def is_as_it_was(self):
        os.write(self.theirs, b"the end")
        return termios.tcgetattr(self.theirs) == self.usual and PASTING_OFF in self.wait_for(b"the end")


@pytest.fixture
def screen(tmp_path):
    both = Screen(tmp_path)
    yield both
    os.close(both.ours)
    os.close(both.theirs)


def own_the_terminal():
    os.setsid()
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


@contextmanager
def at_terminal(weft, screen, *arguments, env=(), **options):
    """In the plainest locale, and with the test's folder as its home."""
    env = {"TERM": "xterm", "LC_ALL": "C", "HOME": str(screen.folder), **dict(env)}
    usual = dict.fromkeys(("stdin", "stdout", "stderr"), screen.theirs) | {"preexec_fn": own_the_terminal}
    with running(weft, *arguments, "-t", 1, env=env, cwd=screen.folder, **usual | options) as process:
        yield process


@contextmanager
def chatting(weft, model, screen, *flags, **options):
    with at_terminal(weft, screen, "chat", model, *CHATML, *flags, **options) as process:
        screen.wait_for(b"\n> ")
        yield process


def test_a_line_is_edited_in_characters_and_the_history_stays_in_memory(weft, model, screen, tmp_path):
    with chatting(weft, model, screen, *SHORT, "--context", 1000) as process:
        assert "世界" in screen.enter(f"all gone\x15Grüßé\x7fe 世界x{LEFT}{DELETE}\x05 word\x17\t🙂")
        screen.enter("one\x1b\rtwo")
        screen.enter(f"{UP}{UP}\x01¿")
        screen.enter("\x12two\x05!")
        assert "not valid UTF-8 at byte 5" in screen.enter("half \udcc3")
        assert "holds a zero" in screen.enter(pasted("a\0b"))
        assert screen.said() == ["Grüße 世界 \t🙂", "one\ntwo", "¿Grüße 世界 \t🙂", "one\ntwo!"]
        screen.type("\x04")
        assert process.wait(120) == 0
    assert [file.name for file in tmp_path.iterdir()] == ["said"]


def test_a_paste_is_one_message_of_any_length(weft, model, screen):
    long = "".join(f"é{n} " for n in range(900))
    with chatting(weft, model, screen, *SHORT, "--context", 20000):
        screen.enter("See: " + pasted("one\r\n\r\n\ttwo\rthree\x04\x1b[A\n/quit") + " Why?")
        screen.enter(pasted("/reset\rthis\r"))
        assert screen.said() == ["See: one\n\n\ttwo\nthree\x04\x1b[A\n/quit Why?", "/reset\nthis"]
        for keys in (long, pasted(long) + UP + DOWN):
            screen.enter("/reset")
            screen.type(keys + "\r")
            screen.wait_for(b"[prompt: ")
            assert screen.said() == [long]


def test_what_is_pasted_during_a_reply_is_whole_and_holds_up_no_ctrl_c(weft, model, screen):
    with chatting(weft, model, screen, *ENDLESS):
        screen.type("Hi\r")
        screen.wait_for(b"aaa")
        text = "x" * 5000 + "\r\nthe end"
        screen.type(pasted(text) + "\x03")
        assert b"xxx" not in screen.wait_for(b"[prompt: ")
        screen.wait_for(b"the end")
        screen.type("\r")
        screen.wait_for(b"aaa")
        screen.type("\x03")
        screen.wait_for(b"\n> ")
        assert screen.said() == ["Hi", text.replace("\r", "")]


def test_a_line_that_the_terminal_has_cut_is_refused(weft, model, screen, tmp_path):
    screen.type("x" * 5000 + "\r")  # before the program starts
    with at_terminal(weft, screen, "chat", model, *CHATML, *SHORT):
        screen.wait_for(b"cut a line that came before weft was reading")
        assert screen.said() == []
    termios.tcsetattr(screen.theirs, termios.TCSANOW, screen.usual)
    (tmp_path / ".editrc").write_text("edit off\n")  # which is also how a build without libedit reads
    with chatting(weft, model, screen, *SHORT) as process:
        assert "the terminal cut it at 4095 bytes" in screen.enter("x" * 5000)
        screen.enter("Ho\x7fi")
        assert screen.said() == ["Hi"]
        screen.type("\x03")
        assert process.wait(120) == -signal.SIGINT
    assert termios.tcgetattr(screen.theirs) == screen.usual


def test_a_document_can_be_typed_and_pasted(weft, model, screen):
    with at_terminal(weft, screen, "tokenize", model, "--file", "-", stdout=subprocess.PIPE) as process:
        screen.wait_for(PASTING_ON)
        screen.type("one\r" + pasted("x" * 5000 + "\r\rtwo\r") + "\x04\x04")
        screen.wait_for(PASTING_OFF)
        text = b"one\n" + b"x" * 5000 + b"\n\ntwo\n"
        assert process.stdout.read() == weft.run("tokenize", model, "--file", "-", stdin=text).stdout


@pytest.mark.parametrize("keys", ["\x04", "/quit\r", "/exit \r", "\x03", None])
def test_every_ending_leaves_the_terminal_as_it_was(weft, model, screen, keys):
    with chatting(weft, model, screen) as process:
        if keys is None:
            process.terminate()
        else:
            screen.type(keys)
        assert process.wait(120) == {"\x03": -signal.SIGINT, None: -signal.SIGTERM}.get(keys, 0)
    assert screen.is_as_it_was()


def test_ctrl_c_drops_a_line_and_a_suspension_keeps_it(weft, model, screen):
    with chatting(weft, model, screen, *SHORT, preexec_fn=os.setpgrp) as process:  # no signal suspends an orphan
        screen.type("dropped")
        screen.wait_for(b"dropped")
        process.send_signal(signal.SIGINT)
        assert b"not sent" in screen.wait_for(b"\n> ")
        screen.type("kept")
        screen.wait_for(b"kept")
        for _ in range(2):
            process.send_signal(signal.SIGTSTP)
            assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
            assert screen.is_as_it_was()
            process.send_signal(signal.SIGCONT)
            assert PASTING_ON in screen.wait_for(b"> kept")
        screen.enter(pasted("\r\nwhole"))
        assert screen.said() == ["kept\nwhole"]


def test_only_messages_reach_the_model(weft, model, screen):
    with chatting(weft, model, screen, *SHORT, "--context", 300):
        assert {"/help", "/reset", "/save", "/load", "/quit"} <= set(screen.enter("/help").split())
        screen.enter("forgotten")
        screen.enter("/reset")
        assert '"/sav" is no command' in screen.enter("/sav file")
        assert "takes nothing" in screen.enter("/quit smoking")
        assert "tokens of the context" not in screen.enter(" /help")
        screen.enter("/usr/bin is what?")
        assert screen.said() == ["/help", "/usr/bin is what?"]
        left = int(re.search(r"has (\d+) tokens left", screen.enter("/help"))[1])
        assert "/reset starts afresh" in screen.enter("x" * (left + 1))
        assert "tokens of the context are left" in screen.enter("x" * (left - 2))


def test_piped_lines_are_messages_but_for_reset_and_exit(weft, model, tmp_path):
    lines = f"/save {tmp_path}/file\n/help\n/reset\n/unknown\n/exit\nunread\n".encode()
    done = weft.run("chat", model, *CHATML, *SHORT, "--context", 1000, stdin=lines)
    assert done.stdout == b"aa\n" * 3
    assert not list(tmp_path.iterdir())


def test_a_saved_conversation_goes_on_and_no_other_file_is_replaced(weft, model, screen, tmp_path):
    flags = ("-n", 4, "--temp", 0, "--logprobs")
    weft.run("logits", model, "--tokens", "1,2", "-o", tmp_path / "out.npy", "--save-state", tmp_path / "state")
    (tmp_path / "notes.txt").write_text("Mine.")
    (tmp_path / "empty").touch()
    others = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with chatting(weft, model, screen, *flags, stdout=subprocess.PIPE) as process:
        screen.type("One\r")
        first = json.loads(process.stdout.readline())
        screen.wait_for(b"> ")
        for _ in range(2):
            assert "Saved 2 messages" in screen.enter("/save ~/my chät")
        for file in (*others, tmp_path):
            assert "is left as it is" in screen.enter(f"/save {file}")
            assert f"weft: {file}: " in screen.enter(f"/load {file}")
        assert "weft: absent/chat" in screen.enter("/save absent/chat")
        assert "weft: absent: " in screen.enter("/load absent")
        assert "needs the name of a file" in screen.enter("/save")
        screen.type("Two\r\x04")
        second = json.loads(process.stdout.readline())
        assert process.wait(120) == 0
    assert {file: file.read_bytes() for file in others} == others
    assert second["reused_tokens"] >= first["prompt_tokens"]
    screen.wait_for(PASTING_OFF)
    with chatting(weft, model, screen, *flags, stdout=subprocess.PIPE) as process:
        assert "Loaded 2 messages.\r" in screen.enter("/load 'my chät'")
        screen.type("Two\r")
        assert json.loads(process.stdout.readline()) == second
