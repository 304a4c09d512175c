"""Trained weights in the IQ types, which only llama.cpp can quantise to, against llama.cpp's own accuracy on them."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import gguf
import numpy as np
import pytest
import tokenizers
from llama_models import Weft, reference_logits, torch, transformers, wikitext
from test_gguf import CONTEXT, SCORED, divergence, llama_cpp_log_probabilities, log_softmax, write_gguf

KINDS = ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]


class Trial:
    """SmolLM2's first layers, with ffn_down quantised in some. No other matrix of it is whole blocks of 256 wide."""

    def __init__(self, smollm2, text, llama_cpp, layers, quantised, chunks):
        self.smollm2, self.text, self.llama_cpp = smollm2, text, llama_cpp
        folders = (llama_cpp, llama_cpp.parent / "lib")
        self.ggml = ctypes.CDLL(next(path for folder in folders for path in folder.glob("libggml-base.so*")))
        load = transformers.AutoModelForCausalLM.from_pretrained
        self.model = load(smollm2, dtype=torch.float32, num_hidden_layers=layers).eval()
        self.matrices = {f"blk.{i}.ffn_down.weight": self.model.model.layers[i].mlp.down_proj for i in quantised}
        self.importance = dict.fromkeys(self.matrices.values(), 0)
        for matrix in self.importance:
            matrix.register_forward_pre_hook(self.observe)
        ids = tokenizers.Tokenizer.from_file(str(smollm2 / "tokenizer.json")).encode(text).ids
        self.chunks = np.reshape(ids[: chunks * CONTEXT], (chunks, CONTEXT)).tolist()
        self.exact = [log_softmax(reference_logits(self.model, chunk)[SCORED]) for chunk in self.chunks]

    def observe(self, matrix, inputs):
        """As llama-imatrix does."""
        self.importance[matrix] += inputs[0][0].square().mean(0).numpy()

    def encode(self, matrix, kind):
        values = matrix.weight.detach().numpy()
        blocks = np.zeros(gguf.quant_shape_to_byte_shape(values.shape, kind), np.uint8)
        sizes = [ctypes.c_int64(n) for n in (0, *values.shape)]
        self.ggml.ggml_quantize_chunk(kind.value, values.ctypes, blocks.ctypes, *sizes, self.importance[matrix].ctypes)
        return blocks, kind

    def divergences(self, weft, name):
        """weft's and llama.cpp's, from transformers' logits in float32."""
        kind = gguf.GGMLQuantizationType[name]
        with ThreadPoolExecutor(2) as pool:
            blocks = pool.map(lambda matrix: self.encode(matrix, kind), self.matrices.values())
            encoded = dict(zip(self.matrices, blocks, strict=True))
        path = write_gguf(self.model, weft.scratch / "model.gguf", self.smollm2, encoded=encoded)
        text = weft.scratch / "text.txt"
        text.write_text(self.text, encoding="utf-8")
        ours = [log_softmax(weft.logits(path, chunk)[SCORED]) for chunk in self.chunks]
        assert all(one.isfinite().all() for one in ours)
        theirs = list(llama_cpp_log_probabilities(self.llama_cpp, path, text, self.chunks, weft.scratch / "dump"))
        path.unlink()
        return [np.mean([divergence(p, q) for p, q in zip(self.exact, side, strict=True)]) for side in (ours, theirs)]


@pytest.fixture(scope="module")
def trial(smollm2, shared, llama_cpp):
    """The search for these types' codes is slow, so this is small."""
    return Trial(smollm2, wikitext(shared), llama_cpp, layers=2, quantised=[1], chunks=1)


@pytest.mark.parametrize("kind", KINDS)
def test_trained_weights_are_as_accurate_as_in_llama_cpp(bin_dir, tmp_path, trial, kind):
    ours, theirs = trial.divergences(Weft(bin_dir, tmp_path), kind)
    print(f"{kind}: weft {ours:.3e}, llama.cpp {theirs:.3e}, ratio {ours / theirs:.3f}")
    assert 1e-4 < theirs < 5, "the quantised matrix must show, and llama.cpp must find the file sound"
    assert ours <= 1.05 * theirs
