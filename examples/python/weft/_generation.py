"""A text that is generated as it is read, and what it gives."""

import json
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from weft import _core
from weft._options import EditLogits, GenerationOptions, native_options


@dataclass(frozen=True)
class ToolCall:
    """The assistant's request that a tool be run. The result's tool_call_id repeats the id."""

    name: str
    arguments: dict[str, Any]
    id: str


@dataclass(frozen=True)
class TokenLogprobs:
    """A chosen token with its log-probability, and the likeliest (token, log-probability) pairs at its position."""

    id: int
    logprob: float
    best: list[tuple[int, float]]


def _values(native: tuple[Any, ...]) -> dict[str, Any]:
    text, reasoning, calls, tokens, scores = native
    return {
        "text": text,
        "reasoning": reasoning,
        "tool_calls": [ToolCall(name, json.loads(arguments), call_id) for name, arguments, call_id in calls],
        "tokens": tokens,
        "logprobs": [TokenLogprobs(*fields) for fields in scores],
    }


@dataclass(frozen=True)
class GenerationUpdate:
    """What has been added to a result."""

    text: str
    reasoning: str
    tool_calls: list[ToolCall]
    tokens: list[int]
    logprobs: list[TokenLogprobs]


@dataclass(frozen=True)
class GenerationResult:
    """A text so far, why it ended, what it cost, and the seed that repeats it. The reason is "none" until it ends."""

    text: str
    reason: Literal["none", "stop_token", "stop_string", "max_tokens", "context_full", "cancelled"]
    prompt_tokens: int
    reused_tokens: int
    generated_tokens: int
    guessed_tokens: int
    prompt_seconds: float
    decode_seconds: float
    seed: int = 0
    incomplete: bool = False  # there is a constraint, and the text does not fit it yet
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    logprobs: list[TokenLogprobs] = field(default_factory=list)

    @property
    def decode_speed(self) -> float:
        """Tokens a second after the first, or 0 if none were timed."""
        return (self.generated_tokens - 1) / self.decode_seconds if self.decode_seconds > 0 else 0.0


def result_of(native: tuple[Any, ...]) -> GenerationResult:
    values = _values(native[0])
    return GenerationResult(values.pop("text"), *native[1:], **values)


class Generation:
    """An iterator over pieces of text, each of whole characters. Asking for one runs the model."""

    def __init__(
        self, start: Callable[[_core.Options, EditLogits | None], _core.Generation], options: GenerationOptions
    ) -> None:
        native, self._edit_logits = native_options(options)
        owner = weakref.ref(self)  # so that no cycle of references passes through C++, unseen by the garbage collector

        def edit(logits: _core.Tensor, tokens: list[int]) -> None:
            try:
                if (stream := owner()) is not None and stream._edit_logits is not None:
                    stream._edit_logits(logits, tokens)
            except StopIteration as problem:  # a loop would take it for the end of the text
                raise RuntimeError("edit_logits raised StopIteration") from problem

        self._native = start(native, None if self._edit_logits is None else edit)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        if piece := self._native.next_piece():
            return piece
        raise StopIteration

    def updates(self) -> Iterator[GenerationUpdate]:
        """What each token adds: text, reasoning or a tool call, if any."""
        while (native := self._native.next_update()) is not None:
            yield GenerationUpdate(**_values(native))

    def poll(self) -> GenerationUpdate:
        """All that a Scheduler's steps have added since it was last read. It runs nothing."""
        return GenerationUpdate(**_values(self._native.poll()))

    def cancel(self) -> None:
        """Ends the text at what has been read. Any thread may call this."""
        self._native.cancel()

    @property
    def result(self) -> GenerationResult:
        """The text, the counts and the stop reason, as they are so far."""
        return result_of(self._native.result())

    def finish(self) -> GenerationResult:
        """Generates all that is left."""
        for _ in self:
            pass
        return self.result
