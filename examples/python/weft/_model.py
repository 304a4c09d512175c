"""Language models."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Unpack

from weft import _core
from weft._chat import Objects, Prompt, json_of, native_chat, turns_of
from weft._embedding import Embeddings, Pooling, Ranking
from weft._generation import Generation, GenerationResult, result_of
from weft._hub import DEFAULT_MODEL, resolve
from weft._options import GenerationOptions, native_options, refuse_negative
from weft._session import Replier

if TYPE_CHECKING:
    from weft._core import _ArrayLike


@dataclass(frozen=True)
class Parameter:
    """One of a model's tensors, as it is held in memory."""

    name: str
    shape: list[int]
    dtype: str
    nbytes: int


@dataclass(frozen=True)
class ModelInfo:
    """What a model is made of. The settings are "layers", "dim" and so on."""

    path: Path
    format: str
    architecture: str
    settings: dict[str, int]
    parameters: list[Parameter]
    vocab_size: int
    weight_bytes: int
    has_tokenizer: bool
    threads: int
    is_encoder: bool
    active_parameters: int


class Model(Replier):
    """An immutable language model, which any number of threads may use."""

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        *,
        weights: str | None = None,
        tokenizer: str | os.PathLike[str] | None = None,
        kv: Literal["f16", "f32", "q8_0", "i8"] | None = None,
        context: int = 0,
        activations: Literal["int8", "f32"] = "int8",
        threads: int = 0,
        preload: bool = False,
        expert_bytes: int | None = None,
        draft: Model | None = None,
        progress: Callable[[int, int], object] | None = None,
    ) -> None:
        """Opens a file, a folder or a Hugging Face name.

        The keywords are the weft program's flags. progress(bytes_read, bytes_in_all) is called after each tensor.
        draft is a quicker model with the same tokenizer, which guesses tokens and changes only the speed.
        """
        refuse_negative(context=context, threads=threads, expert_bytes=expert_bytes)
        if not isinstance(draft, Model | None):
            raise TypeError(f"draft must be a weft.Model, but got {type(draft).__name__}")
        guesser = None if draft is None else draft._native
        path = resolve(model)
        self._native: _core.Model = _core.Model(
            path, weights or "", tokenizer, threads, activations, kv, context, preload, expert_bytes, guesser, progress
        )
        about = self._native.info()
        for note in about.pop("notes"):
            warnings.warn(note, stacklevel=2)
        about["parameters"] = [Parameter(*fields) for fields in about["parameters"]]
        self._info = ModelInfo(path=path, **about)

    def _start_session(
        self, system: str | None, chat: _core.ChatOptions, options: _core.Options, cache_scope: str
    ) -> _core.Session:
        return _core.Session(self._native, None, system, chat, options, cache_scope)

    def __repr__(self) -> str:
        return f"<weft.Model: {self.info.architecture} from {self.info.path}>"

    @property
    def info(self) -> ModelInfo:
        """Its architecture, settings and tensors."""
        return self._info

    def tokenize(self, text: str, *, add_special: bool = False, parse_control: bool = False) -> list[int]:
        """The text's token ids.

        add_special adds the start and end tokens that the model expects. parse_control lets text that spells a control
        token become it: never set that for a user's text.
        """
        return self._native.tokenize(text, add_special, parse_control)

    def detokenize(self, tokens: _ArrayLike, *, show_control: bool = False) -> str:
        """The text of token ids, with U+FFFD for bytes that form no character."""
        return self._native.detokenize(tokens, show_control)

    def token_bytes(self, token: int) -> bytes:
        """The bytes that a token stands for, which may be a part of a character."""
        return self._native.token_bytes(token)

    def open_adapter(self, path: str | os.PathLike[str], *, scale: float = 1.0) -> _core.Adapter:
        """A LoRA adapter from a PEFT folder or a GGUF file, for the keyword adapter of a state or a generation."""
        return self._native.open_adapter(path, scale)

    def make_state(self, *, adapter: _core.Adapter | None = None) -> _core.State:
        """The state before any token."""
        return self._native.make_state(adapter)

    def load_state(self, path: str | os.PathLike[str], *, adapter: _core.Adapter | None = None) -> _core.State:
        """A state that State.save or the weft program wrote for this model and adapter."""
        return self._native.load_state(path, adapter)

    def logits(self, tokens: _ArrayLike, state: _core.State | None = None, *, last: int | None = None) -> _core.Tensor:
        """float32 [tokens, vocab], or only the rows of the last few tokens.

        The tokens follow those in the state, and are added to it. A call that raises leaves the state as it was.
        """
        return self._native.logits(tokens, self.make_state() if state is None else state, last)

    def calibrate(self, calibrator: _core.Calibrator, tokens: _ArrayLike) -> None:
        """Runs the tokens as one batch, and shows the calibrator each matrix's input and output."""
        self._native.calibrate(calibrator, tokens)

    def generate(self, prompt: str | _ArrayLike, **options: Unpack[GenerationOptions]) -> Generation:
        """Streams the text that follows plain text or token ids."""
        alone = _core.Scheduler(self._native, batch_size=1, prompt_slice=1, memory=0, cached_texts=0)
        return Generation(partial(alone.generate, prompt, ""), options)

    def generate_all(
        self, prompts: Iterable[str], *, batch_size: int = 16, **options: Unpack[GenerationOptions]
    ) -> list[GenerationResult]:
        """Gives each prompt the text that generate would, with batch_size of them in each pass over the weights."""
        if isinstance(prompts, str):
            raise TypeError("generate_all takes a list of prompts; generate takes one")
        results = _core.generate_all(self._native, list(prompts), *native_options(options), batch_size)
        return [result_of(fields) for fields in results]

    def embed(
        self,
        texts: str | Iterable[str],
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
        pooling: Pooling | Sequence[Pooling] = (),
        normalize: bool | None = None,
        width: int = 0,
    ) -> Embeddings:
        """A vector for each text, with the same bits as it would have alone. One text counts as a list of one.

        prompt is put before each text, and prompt_name takes one of the model's own. Whatever is left out is as the
        model's files say. A text that is longer than the context is cut.
        """
        refuse_negative(width=width)
        listed = [texts] if isinstance(texts, str) else list(texts)
        modes = [pooling] if isinstance(pooling, str) else list(pooling)
        return Embeddings(*self._native.embed(listed, prompt, prompt_name, modes, normalize, width))

    def rerank(
        self,
        query: str,
        documents: Iterable[str],
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
        activation: Literal["identity", "sigmoid", "tanh"] | None = None,
        label: int | None = None,
    ) -> Ranking:
        """Scores how well each document answers the query.

        The prompt is put before the query. If the model gives several scores, label says which of them to order by.
        """
        if isinstance(documents, str):
            raise TypeError("rerank takes a list of documents")
        refuse_negative(label=label)
        return Ranking(*self._native.rerank(query, list(documents), prompt, prompt_name, activation, label))

    def prompt(
        self,
        messages: str | Objects,
        *,
        chat_format: str | None = None,
        date: str | None = None,
        thinking: bool | None = None,
        tools: Objects | None = None,
        chat_template_kwargs: Mapping[str, object] | None = None,
        adapt_messages: bool = True,
    ) -> Prompt:
        """The text and the tokens that chat would give the model."""
        chat = native_chat(chat_format, date, thinking, tools, chat_template_kwargs, adapt_messages)
        return Prompt(*_core.chat_prompt(self._native, json_of(turns_of(messages)), chat))
