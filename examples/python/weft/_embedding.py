"""What Model.embed and Model.rerank give."""

# ruff: noqa: ANN401
from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from weft import _core

Pooling = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]


def as_array(tensor: _core.Tensor, dtype: Any, copy: bool | None) -> Any:
    return tensor.numpy().__array__(dtype, **({} if copy is None else {"copy": copy}))


@dataclass(frozen=True, eq=False)
class Embeddings:
    """np.asarray of it is the vectors, without a copy."""

    vectors: _core.Tensor
    """float32 [texts, width]."""
    cut: list[int]
    """The indices of the texts that were longer than the context."""
    tokens: int
    """How many the model read."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return as_array(self.vectors, dtype, copy)


@dataclass(frozen=True, eq=False)
class Ranking:
    """np.asarray of it is the scores, without a copy."""

    scores: _core.Tensor
    """float32 [documents] in the documents' order, or [documents, labels] if the model has several labels."""
    best_first: list[int] | None
    """The documents' indices from the highest score down. None if there are several labels, and none was chosen."""
    cut: list[int]
    """The indices of the documents that did not fit the context together with the query."""
    tokens: int
    """How many the model read."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return as_array(self.scores, dtype, copy)
