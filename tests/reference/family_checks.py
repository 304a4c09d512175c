"""What every family of decoders must pass, on small random models. A class in families/ derives from FamilyChecks."""

import copy
import functools
import json
import os
import shutil
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
import tokenizers
from llama_cpp_converter import their_gguf
from llama_models import TOKENS, Weft, load_float32, reference_logits, torch, transformers
from mpi_jobs import Ranks
from test_convert import distance, llama_cpp_run, saved

EXACT = ("--kv", "f32", "--activations", "f32")


def error(got, right):
    return np.abs(got - right).max()


def randomised(model):
    """Every tensor moves the logits. A vector is spread around the value that it starts with, such as a gain's 1."""
    random = torch.Generator().manual_seed(1)
    for values in model.parameters():
        noise = torch.randn(values.shape, generator=random)
        values.data = noise * values.shape[-1] ** -0.5 if values.ndim > 1 else values.data + 0.3 * noise
    return model.eval()


def saved_with_all_tokens(model, folder):
    """llama.cpp's converter may cut the embedding to the tokenizer's size."""
    words = tokenizers.Tokenizer.from_file(str(saved(model, folder) / "tokenizer.json"))
    words.add_tokens([f"<{n}>" for n in range(words.get_vocab_size(), model.config.get_text_config().vocab_size)])
    words.save(str(folder / "tokenizer.json"))
    return folder


def wrong_counts(count):
    return (0, count + 1)


def assert_runs_or_refuses(weft, model, what):
    command = weft.command("logits", model, "--tokens", "1,2,3", "-t", 1, "-o", weft.scratch / "damaged.npy")
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 or (done.returncode == 2 and model.name in done.stderr), (what, done.stderr)


class FamilyChecks:
    model_type = ""
    shape = {}  # the config, in which every count differs from every other
    variants = {"plain": {}}  # changes to it; the first also gets the slower checks, so it should use every layer
    not_in_gguf = {}  # variants that GGUF cannot hold, with a part of weft's refusal
    other_in_llama_cpp = {}  # variants that llama.cpp runs in another way, with a part of weft's note
    llama_cpp_distance = 2e-3  # it has tables of f16, and weft's own logits are held to 1e-4

    @classmethod
    def make(cls, variant):
        config = transformers.AutoConfig.for_model(cls.model_type, **copy.deepcopy(cls.shape | cls.variants[variant]))
        torch.manual_seed(0)
        return randomised(transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32))

    @classmethod
    @functools.cache
    def made(cls, variant):
        """The model, and its logits for TOKENS."""
        model = cls.make(variant)
        return model, reference_logits(model, TOKENS)

    def pytest_generate_tests(self, metafunc):
        if "variant" in metafunc.fixturenames:
            metafunc.parametrize("variant", self.variants)

    @pytest.fixture
    def weft(self, bin_dir, tmp_path):
        return Weft(bin_dir, tmp_path)

    @pytest.fixture
    def folder(self, variant, tmp_path):
        return saved(self.made(variant)[0], tmp_path / "source")

    @pytest.fixture
    def first_folder(self, tmp_path):
        return saved(self.made(next(iter(self.variants)))[0], tmp_path / "source")

    def test_a_folder_gives_transformers_logits(self, weft, folder, variant):
        assert error(weft.logits(folder, TOKENS, *EXACT), self.made(variant)[1]) < 1e-4

    def test_the_gguf_of_llama_cpps_converter_gives_them_too(self, weft, llama_cpp_source, tmp_path):
        lost = self.not_in_gguf | self.other_in_llama_cpp
        self.check_their_gguf(weft, tmp_path, *(name for name in self.variants if name not in lost))

    def check_their_gguf(self, weft, tmp_path, *variants, **options):
        for variant in variants:
            model, right = self.made(variant)
            folder = saved_with_all_tokens(model, tmp_path / variant)
            packed = their_gguf(folder, tmp_path / f"{variant}.gguf", **options)
            assert error(weft.logits(packed, TOKENS, *EXACT), right) < 1e-4, variant

    def test_wefts_gguf_runs_in_llama_cpp_and_converts_back(self, weft, llama_cpp, folder, variant, tmp_path):
        model, right = self.made(variant)
        packed = tmp_path / "model.gguf"
        if variant in self.not_in_gguf:
            assert self.not_in_gguf[variant] in weft.refusal("convert", folder, packed)
            return
        notes = weft.run("convert", folder, packed).stderr.decode()
        assert error(weft.logits(packed, TOKENS, *EXACT), right) < 1e-4
        tokens, theirs = llama_cpp_run(llama_cpp, packed)
        agrees = distance(theirs, reference_logits(model, tokens)) < self.llama_cpp_distance
        assert agrees == (variant not in self.other_in_llama_cpp)
        assert agrees or self.other_in_llama_cpp[variant] in notes
        weft.run("convert", packed, tmp_path / "again")
        assert error(reference_logits(load_float32(tmp_path / "again"), TOKENS), right) < 1e-4

    def test_threads_chunks_a_batch_a_fork_and_a_rewind_change_no_bit(self, bin_dir, first_folder):
        done = subprocess.run([bin_dir / "family_driver", first_folder], capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr

    def test_a_saved_state_goes_on_with_the_same_bits(self, weft, first_folder, tmp_path):
        state = tmp_path / "state"
        whole = weft.logits(first_folder, TOKENS[:90])
        weft.logits(first_folder, TOKENS[:80], "--save-state", state)
        assert np.array_equal(weft.logits(first_folder, TOKENS[80:90], "--load-state", state), whole[80:])

    def test_a_wrong_count_runs_or_is_refused_by_the_files_name(self, weft, first_folder, tmp_path):
        packed, path = tmp_path / "model.gguf", first_folder / "config.json"
        if next(iter(self.variants)) not in self.not_in_gguf:
            weft.run("convert", first_folder, packed)
            for key, field in gguf.GGUFReader(packed, "r+").fields.items():
                if field.types[-1:] != [gguf.GGUFValueType.UINT32] or key.startswith(("GGUF", "general", "tokenizer")):
                    continue
                value = field.parts[field.data[0]]
                count = int(value[0])
                for wrong in wrong_counts(count):
                    value[0] = wrong
                    assert_runs_or_refuses(weft, packed, (key, wrong))
                value[0] = count
        config = json.loads(path.read_text())
        for key, count in config.items():
            for wrong in wrong_counts(count) if type(count) is int else ():
                path.write_text(json.dumps(config | {key: wrong}))
                assert_runs_or_refuses(weft, first_folder, (key, wrong))

    def test_two_ranks_give_the_logits_of_one(self, bin_dir, first_folder, tmp_path):
        right = self.made(next(iter(self.variants)))[1]
        assert error(Ranks(bin_dir, tmp_path, 2).logits(first_folder, TOKENS[:40], *EXACT), right[:40]) < 1e-4

    @pytest.mark.cuda
    def test_the_cuda_back_end_gives_them(self, bin_dir, first_folder, tmp_path):
        (tmp_path / "weft-cuda.so").symlink_to(Path(os.environ["WEFT_CUDA_MODULE"]).resolve())
        shutil.copy(bin_dir / "weft", tmp_path)
        right = self.made(next(iter(self.variants)))[1]
        got = Weft(tmp_path, tmp_path).logits(first_folder, TOKENS[:18], *EXACT, "--device", "cuda", "--chunk", 17)
        assert error(got, right[:18]) < 1e-4
