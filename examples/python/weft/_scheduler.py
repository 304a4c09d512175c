"""Many users of one model at once."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Unpack

from weft import _core
from weft._generation import Generation
from weft._model import Model
from weft._options import GenerationOptions, refuse_negative
from weft._session import Replier

if TYPE_CHECKING:
    from weft._core import _ArrayLike


@dataclass(frozen=True)
class SchedulerCounts:
    """A scheduler between two steps. The last three count from its start."""

    running: int
    waiting: int
    cached_states: int
    nbytes: int
    passes: int
    fed_tokens: int
    suspensions: int


class Scheduler(Replier):
    """Runs its requests in shared passes over the weights, each with the bits that it would have alone.

    Any thread may use it. It has no thread of its own: reading a stream runs steps for all of them.
    """

    def __init__(
        self, model: Model, *, batch_size: int = 16, prompt_slice: int = 64, memory: int = 0, cached_texts: int = 256
    ) -> None:
        """memory is the bytes that all states may take; 0 is half of what the process has left."""
        if not isinstance(model, Model):
            raise TypeError(f"Scheduler takes a weft.Model, but got {type(model).__name__}")
        refuse_negative(batch_size=batch_size, prompt_slice=prompt_slice, memory=memory, cached_texts=cached_texts)
        self._model = model._native
        self._native = _core.Scheduler(self._model, batch_size, prompt_slice, memory, cached_texts)

    def _start_session(
        self, system: str | None, chat: _core.ChatOptions, options: _core.Options, cache_scope: str
    ) -> _core.Session:
        return _core.Session(self._model, self._native, system, chat, options, cache_scope)

    def generate(
        self, prompt: str | _ArrayLike, *, cache_scope: str = "", **options: Unpack[GenerationOptions]
    ) -> Generation:
        """Queues plain text or token ids. Requests share prefixes only within one cache_scope."""
        return Generation(partial(self._native.generate, prompt, cache_scope), options)

    def step(self) -> bool:
        """Runs one pass, for a program that polls its streams, and says whether any request is left."""
        return self._native.step()

    @property
    def counts(self) -> SchedulerCounts:
        """Its requests, its cache and its work so far."""
        return SchedulerCounts(*self._native.counts())
