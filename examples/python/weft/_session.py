"""Conversations."""

from __future__ import annotations

import copy
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Self, Unpack

from weft import _core
from weft._chat import Message, Objects, json_of, native_chat, turns_of
from weft._generation import Generation
from weft._options import GenerationOptions, laid_over, native_options


class Replier(ABC):
    """What a Session runs on: a Model or a Scheduler."""

    @abstractmethod
    def _start_session(
        self, system: str | None, chat: _core.ChatOptions, options: _core.Options, cache_scope: str
    ) -> _core.Session: ...

    def chat(
        self,
        messages: str | Objects,
        *,
        system: str | None = None,
        chat_format: str | None = None,
        date: str | None = None,
        thinking: bool | None = None,
        tools: Objects | None = None,
        chat_template_kwargs: Mapping[str, object] | None = None,
        adapt_messages: bool = True,
        parallel_tool_calls: bool = True,
        parse_reply: bool = True,
        cache_scope: str = "",
        **options: Unpack[GenerationOptions],
    ) -> Generation:
        """Streams one reply, to a user's text or to a conversation. A Session remembers more.

        A last message of the assistant's is continued, unless it calls a tool.
        """
        session = Session(
            self,
            system=system,
            chat_format=chat_format,
            date=date,
            thinking=thinking,
            tools=tools,
            chat_template_kwargs=chat_template_kwargs,
            adapt_messages=adapt_messages,
            parallel_tool_calls=parallel_tool_calls,
            parse_reply=parse_reply,
            cache_scope=cache_scope,
        )
        turns = turns_of(messages)
        if not turns:
            raise ValueError("chat: there is no last message to answer")
        if system is not None and turns[0]["role"] == "system":
            raise ValueError("chat: there is a system message both in the messages and as a keyword")
        return session.reply(turns, **options)


class Session:
    """A conversation that keeps its state, so that each turn costs only what is new. It serves one call at a time."""

    def __init__(
        self,
        model: Replier,
        *,
        system: str | None = None,
        chat_format: str | None = None,
        date: str | None = None,
        thinking: bool | None = None,
        tools: Objects | None = None,
        chat_template_kwargs: Mapping[str, object] | None = None,
        adapt_messages: bool = True,
        parallel_tool_calls: bool = True,
        parse_reply: bool = True,
        cache_scope: str = "",
        **options: Unpack[GenerationOptions],
    ) -> None:
        """On a Model or a Scheduler. The options are each reply's defaults.

        system, even if it is "", takes the place of the model's default message, and chat_format of its template.
        """
        if not isinstance(model, Replier):
            raise TypeError(f"Session takes a weft.Model or a weft.Scheduler, but got {type(model).__name__}")
        usual, _ = native_options(options)
        chat = native_chat(chat_format, date, thinking, tools, chat_template_kwargs, adapt_messages)
        chat.parallel_tool_calls = parallel_tool_calls
        chat.parse_reply = parse_reply
        self._native = model._start_session(system, chat, usual, cache_scope)
        self._options = options

    def reply(self, text: str | Objects, **options: Unpack[GenerationOptions]) -> Generation:
        """Adds a user's text or any messages, and the assistant's turn: what is read of it. With nothing, neither."""
        return Generation(partial(self._native.reply, json_of(turns_of(text))), laid_over(options, self._options))

    @property
    def messages(self) -> list[Message]:
        """A copy of the conversation, with its system message. Assign to it to replace the conversation."""
        turns: list[Message] = json.loads(self._native.messages())
        return turns

    @messages.setter
    def messages(self, messages: Objects) -> None:
        self._native.set_messages(json_of(turns_of(list(messages))))

    def reset(self) -> None:
        """Forgets all but the system message that the session began with."""
        self._native.reset()

    @property
    def tokens_left(self) -> int:
        """How many tokens the context has left for the next message and its reply."""
        return self._native.tokens_left()

    def fork(self) -> Self:
        """A session with the same conversation, which goes its own way and computes none of it again."""
        twin = copy.copy(self)
        twin._native = self._native.fork()
        return twin

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the conversation and its state to a file, which appears whole or not at all."""
        self._native.save(path)

    def load(self, path: str | os.PathLike[str]) -> int:
        """Takes the conversation in a file in place of its own, and returns how many tokens' state came with it."""
        return self._native.load(path)
