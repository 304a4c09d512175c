"""A text that is generated as it is read, and its options."""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias, TypedDict, cast

from weft import _core

EditLogits: TypeAlias = Callable[[_core.Tensor, list[int]], object]


class GenerationOptions(TypedDict, total=False):
    """The keywords of generate, chat and reply.

    One that is left out keeps the session's value, or else the model's own, or else the default of the weft program.
    """

    max_tokens: int | None
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    repeat_penalty: float
    presence_penalty: float
    penalty_window: int
    seed: int | None
    stop_strings: str | Sequence[str]
    stop_tokens: Sequence[int]
    edit_logits: EditLogits | None
    speculate: bool
    json_schema: Mapping[str, Any] | str | type | None
    regex: str | None
    grammar: str | None


_CONSTRAINTS = ("json_schema", "regex", "grammar")


def laid_over(given: GenerationOptions, defaults: GenerationOptions) -> GenerationOptions:
    """A constraint among the given options takes the place of any among the defaults."""
    replaced = _CONSTRAINTS if any(given.get(name) is not None for name in _CONSTRAINTS) else ()
    kept = {name: value for name, value in defaults.items() if name not in replaced}
    return cast("GenerationOptions", {**kept, **given})


def _constrain(options: _core.Options, given: Mapping[str, Any]) -> None:
    """None in place of a constraint lifts the session's."""
    named = [name for name in _CONSTRAINTS if given.get(name) is not None]
    if len(named) > 1:
        raise ValueError(f"{' and '.join(named)} cannot go together")
    if not named:
        if any(name in given for name in _CONSTRAINTS):
            options.lift_constraint()
        return
    name, source = named[0], given[named[0]]
    if name == "json_schema" and hasattr(source, "model_json_schema"):  # a Pydantic model
        source = source.model_json_schema()
    if name == "json_schema" and isinstance(source, Mapping):
        source = json.dumps(dict(source))
    if not isinstance(source, str):
        raise TypeError(f"{name} cannot be {source!r}")
    getattr(options, f"set_{name}")(source)


def native_options(given: GenerationOptions) -> tuple[_core.Options, EditLogits | None]:
    """The options as the extension takes them, and the callback, which it only ever borrows."""
    options = _core.Options()
    for name, value in given.items():
        if name not in GenerationOptions.__annotations__:
            raise TypeError(f"there is no option {name}; choose from {', '.join(GenerationOptions.__annotations__)}")
        if value is None and name == "max_tokens":
            value = sys.maxsize  # no limit, whatever the model's own is
        if name in _CONSTRAINTS or (value is None and name in ("seed", "edit_logits")):
            continue
        if name == "edit_logits":
            if not callable(value):
                raise TypeError(f"edit_logits must be callable, but got {type(value).__name__}")
            continue
        try:
            setattr(options, name, [value] if name == "stop_strings" and isinstance(value, str) else value)
        except TypeError:
            out_of_range = isinstance(value, int) and type(getattr(options, name)) is int
            raise (ValueError if out_of_range else TypeError)(f"{name} cannot be {value!r}") from None
    _constrain(options, given)
    return options, given.get("edit_logits")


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

    @property
    def decode_speed(self) -> float:
        """Tokens a second after the first, or 0 if none were timed."""
        return (self.generated_tokens - 1) / self.decode_seconds if self.decode_seconds > 0 else 0.0


class Generation:
    """An iterator over pieces of text, each of whole characters. The model runs only while one is asked for."""

    def __init__(self, native: _core.Generation, edit_logits: EditLogits | None) -> None:
        self._native = native
        self._edit_logits = edit_logits

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        try:
            piece = self._native.next_piece(self._edit_logits)
        except StopIteration as problem:  # the loop would take it for the end of the text
            raise RuntimeError("edit_logits raised StopIteration") from problem
        if not piece:
            raise StopIteration
        return piece

    @property
    def result(self) -> GenerationResult:
        """The text, the counts and the stop reason, as they are so far."""
        return GenerationResult(*self._native.result())

    def finish(self) -> GenerationResult:
        """Generates all that is left."""
        for _ in self:
            pass
        return self.result
