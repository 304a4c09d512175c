"""Messages, tools and prompts, as the native code takes them."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict

from weft import _core

Objects = Iterable[Mapping[str, object]]


class Message(TypedDict):
    """One turn of a conversation, as transformers spells it. The role is "system", "user", "assistant" or "tool"."""

    role: str
    content: str
    reasoning_content: NotRequired[str]
    tool_calls: NotRequired[list[dict[str, Any]]]
    tool_call_id: NotRequired[str]
    name: NotRequired[str]


@dataclass(frozen=True)
class Prompt:
    """A conversation as a model reads it. The text cannot tell a control token from a message that spells one."""

    text: str
    tokens: list[int]


def as_dict(value: object) -> dict[str, object]:
    if not isinstance(value, Mapping):
        raise TypeError(f"a chat template cannot be given a {type(value).__name__}")
    return dict(value)


def json_of(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, default=as_dict)


def turns_of(messages: str | Objects) -> list[Mapping[str, object]]:
    """A string is a user's text."""
    if isinstance(messages, str):
        return [{"role": "user", "content": messages}]
    turns = list(messages)
    for index, message in enumerate(turns):
        match message:
            case {"role": str(), "content": str() | list()} | {"role": str(), "tool_calls": list()}:
                pass
            case _:
                raise TypeError(f'message {index} must be a dict with the strings "role" and "content"')
    return turns


def native_chat(
    chat_format: str | None,
    date: str | None,
    thinking: bool | None,
    tools: Objects | None,
    arguments: Mapping[str, object] | None,
    adapt_messages: bool,
) -> _core.ChatOptions:
    tools_text = "" if tools is None else json_of(list(tools))
    arguments_text = "" if arguments is None else json_of(arguments)
    return _core.ChatOptions(chat_format or "", date or "", thinking, tools_text, arguments_text, adapt_messages)
