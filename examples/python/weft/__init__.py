"""Tensors, SIMD kernels and language models on the CPU."""

from weft import _choice

__path__.append(_choice.core_folder(__path__))

# ruff: noqa: E402
from weft import ops
from weft._core import (
    Calibrator,
    ClassifierMeter,
    ClassifierMetrics,
    ContextError,
    Dtype,
    ErrorMeter,
    ErrorMetrics,
    FileError,
    Mark,
    RoundingMeter,
    RoundingMetrics,
    SampleError,
    ShapeError,
    State,
    Tensor,
    UnsupportedError,
    Weights,
    __version__,
    from_dlpack,
    gelu,
    instruction_set,
    silu,
    softmax,
    swiglu,
    zeros,
)
from weft._embedding import Embeddings, Ranking
from weft._generation import Generation, GenerationOptions, GenerationResult
from weft._hub import DEFAULT_MODEL
from weft._model import Message, Model, ModelInfo, Parameter, Session

float32 = Dtype.float32
float16 = Dtype.float16
bfloat16 = Dtype.bfloat16
int8 = Dtype.int8
int32 = Dtype.int32

__all__ = [
    "DEFAULT_MODEL",
    "Calibrator",
    "ClassifierMeter",
    "ClassifierMetrics",
    "ContextError",
    "Dtype",
    "Embeddings",
    "ErrorMeter",
    "ErrorMetrics",
    "FileError",
    "Generation",
    "GenerationOptions",
    "GenerationResult",
    "Mark",
    "Message",
    "Model",
    "ModelInfo",
    "Parameter",
    "Ranking",
    "RoundingMeter",
    "RoundingMetrics",
    "SampleError",
    "Session",
    "ShapeError",
    "State",
    "Tensor",
    "UnsupportedError",
    "Weights",
    "__version__",
    "bfloat16",
    "float16",
    "float32",
    "from_dlpack",
    "gelu",
    "instruction_set",
    "int8",
    "int32",
    "ops",
    "silu",
    "softmax",
    "swiglu",
    "zeros",
]

for _name in __all__:  # so that help, tracebacks and pickles use the public names
    if isinstance(_public := globals()[_name], type) and _public.__module__ == "weft._core":
        _public.__module__ = __name__
