"""The options of a generation, as keywords."""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict, cast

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
    frequency_penalty: float
    logit_bias: Mapping[int, float]
    penalty_window: int
    seed: int | None
    stop_strings: str | Sequence[str]
    stop_tokens: Sequence[int]
    edit_logits: EditLogits | None
    speculate: bool
    logprobs: bool
    top_logprobs: int
    json_schema: Mapping[str, Any] | str | type | None
    regex: str | None
    grammar: str | None
    tool_choice: Literal["auto", "none", "required"]
    required_tool: str
    adapter: _core.Adapter | None


_CONSTRAINTS = ("json_schema", "regex", "grammar")


def laid_over(given: GenerationOptions, defaults: GenerationOptions) -> GenerationOptions:
    """A constraint among the given options takes the place of any among the defaults, and so does a choice of tools."""
    groups = _CONSTRAINTS, ("tool_choice", "required_tool")
    replaced = [name for group in groups if any(given.get(name) is not None for name in group) for name in group]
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
    """The options as the extension takes them, and the callback."""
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
        if name == "adapter":
            if not isinstance(value, _core.Adapter | None):
                raise TypeError(f"adapter must come from Model.open_adapter, but got {type(value).__name__}")
            options.set_adapter(value)
            continue
        try:
            setattr(options, name, [value] if name == "stop_strings" and isinstance(value, str) else value)
        except TypeError:
            out_of_range = isinstance(value, int) and type(getattr(options, name)) is int
            raise (ValueError if out_of_range else TypeError)(f"{name} cannot be {value!r}") from None
    _constrain(options, given)
    return options, given.get("edit_logits")


def refuse_negative(**counts: int | None) -> None:
    for name, count in counts.items():
        if isinstance(count, int) and count < 0:
            raise ValueError(f"{name} is {count}, but it must be 0 or more")
