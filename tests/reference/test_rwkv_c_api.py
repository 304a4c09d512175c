"""librwkv.so through ctypes, against weft logits and the files that rwkv.cpp quantised."""

import ctypes as c
import os
import re
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from test_rwkv import synth_rwkv

HEADER = Path(__file__).resolve().parents[2] / "examples" / "rwkv_c_api" / "rwkv.h"
TOKENS = list(b'"in the beginning was the word, and the word was with a model that reads one byte at a time.')
MODELS = ["4v0-660K", "5v1-730K", "5v2-730K", "6v0-1m", "7v0-834K"]
BLOCK_BYTES = {0: 128, 1: 64, 2: 18, 3: 20, 7: 22, 8: 24, 9: 34}  # of 32 values, by a .bin's dtype id
every_model = pytest.mark.parametrize("name", MODELS)


class Buffer:
    """A ctypes argument that is an array or None."""

    @staticmethod
    def from_param(array):
        return c.c_void_p(None if array is None else array.ctypes.data)


CTX, BUFFERS = c.c_void_p, [Buffer] * 3
FUNCTIONS = {
    "init_from_file": (CTX, [c.c_char_p, c.c_uint32, c.c_uint32]),
    "clone_context": (CTX, [CTX, c.c_uint32]),
    "free": (None, [CTX]),
    "gpu_offload_layers": (c.c_bool, [CTX, c.c_uint32]),
    "init_state": (None, [CTX, Buffer]),
    "eval": (c.c_bool, [CTX, c.c_uint32, *BUFFERS]),
    "eval_sequence": (c.c_bool, [CTX, Buffer, c.c_size_t, *BUFFERS]),
    "eval_sequence_in_chunks": (c.c_bool, [CTX, Buffer, c.c_size_t, c.c_size_t, *BUFFERS]),
    "quantize_model_file": (c.c_bool, [c.c_char_p] * 3),
    "get_last_error": (c.c_int, [CTX]),
    "set_print_errors": (None, [CTX, c.c_bool]),
    "get_print_errors": (c.c_bool, [CTX]),
    "get_system_info_string": (c.c_char_p, []),
    **{f"get_{size}": (c.c_size_t, [CTX]) for size in ("n_vocab", "n_embed", "n_layer", "state_len", "logits_len")},
    **{f"get_{what}_buffer_element_count": (c.c_uint32, [CTX]) for what in ("state", "logits")},
}


@pytest.fixture(scope="module")
def lib(bin_dir):
    library = c.CDLL(bin_dir / "librwkv.so")
    for name, (result, arguments) in FUNCTIONS.items():
        function = getattr(library, "rwkv_" + name)
        function.restype, function.argtypes = result, arguments
    return library


@pytest.fixture
def context(lib):
    opened = []

    def open_one(path):
        opened.append(lib.rwkv_init_from_file(bytes(path), 2, 0))
        assert opened[-1]
        return opened[-1]

    yield open_one
    for ctx in opened:
        lib.rwkv_free(ctx)


@pytest.fixture
def tiny(shared):
    return lambda name="7v0-834K", dtype="FP32": shared / "data" / "rwkv" / f"tiny-rwkv-{name}-{dtype}.bin"


@pytest.fixture
def quantized(lib, tmp_path):
    def run(source, dtype):
        assert lib.rwkv_quantize_model_file(bytes(source), bytes(tmp_path / dtype), dtype.encode())
        return tmp_path / dtype

    return run


@pytest.fixture
def weft_logits(bin_dir, tmp_path):
    def run(model, *flags):
        out, tokens = tmp_path / "logits.npy", ",".join(map(str, TOKENS))
        subprocess.run([bin_dir / "weft", "logits", model, "--tokens", tokens, "-o", out, *flags], check=True)
        return np.load(out)

    return run


def buffers(lib, ctx):
    """A state and logits, full of a value that no call writes."""
    return np.full(lib.rwkv_get_state_len(ctx), 7e7, "f4"), np.full(lib.rwkv_get_logits_len(ctx), 7e7, "f4")


def step_through(lib, ctx, tokens=TOKENS):
    """Each token's logits and the last state, with one buffer for the state's input and output."""
    state, logits = buffers(lib, ctx)
    lib.rwkv_init_state(ctx, state)
    rows = []
    for token in tokens:
        assert lib.rwkv_eval(ctx, token, state, state, logits)
        rows.append(logits.copy())
    return np.array(rows), state


def records(path):
    """Each tensor's whole record in a .bin, by name."""
    data, found, at = path.read_bytes(), {}, 24
    while at < len(data):
        rank, name_bytes, dtype = struct.unpack_from("<3I", data, at)
        values, name = int(np.prod(struct.unpack_from(f"<{rank}I", data, at + 12))), at + 12 + 4 * rank
        end = name + name_bytes + values * BLOCK_BYTES[dtype] // 32
        found[data[name : name + name_bytes].decode()], at = data[at:end], end
    return found


def log_softmax(x):
    x = x.astype(np.float64) - x.max(-1, keepdims=True)
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


def test_it_exports_what_its_header_declares_and_nothing_else(lib, bin_dir):
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", bin_dir / "librwkv.so"], text=True)
    declared = re.findall(r"^RWKV_API .*?(rwkv_\w+)\(", HEADER.read_text(), re.MULTILINE)
    assert sorted(line.split()[-1] for line in symbols.splitlines()) == sorted(declared)
    assert sorted(declared) == sorted("rwkv_" + name for name in FUNCTIONS)
    assert re.fullmatch(rb"AVX=[01] AVX2=[01] (\w+=[01] ){8}VSX=0", lib.rwkv_get_system_info_string())


@every_model
@pytest.mark.parametrize("dtype", ["FP32", "FP16", "Q4_0", "Q4_1"])
def test_a_loop_on_one_state_buffer_gives_the_bits_of_weft_logits(
    lib, context, tiny, quantized, weft_logits, name, dtype
):
    path = tiny(name, dtype) if dtype.startswith("FP") else quantized(tiny(name), dtype)
    rows, _ = step_through(lib, context(path))
    assert rows.tobytes() == weft_logits(path).tobytes()
    p, q = log_softmax(weft_logits(path, "--activations", "f32")), log_softmax(rows)
    assert (np.exp(p) * (p - q)).sum(-1).mean() < 1e-3


@every_model
def test_sequences_equal_single_steps_with_any_buffer_left_out(lib, context, tiny, name):
    ctx, tokens = context(tiny(name, "Q5_1")), np.array(TOKENS * 3, "u4")
    rows, last = step_through(lib, ctx, tokens.tolist())
    state, logits = buffers(lib, ctx)
    assert lib.rwkv_eval_sequence(ctx, tokens, len(tokens), None, state, logits)
    assert (state == last).all() and (logits == rows[-1]).all()
    assert lib.rwkv_eval_sequence_in_chunks(ctx, tokens, 40, 7, None, state, None)
    before = state.copy()
    assert lib.rwkv_eval_sequence_in_chunks(ctx, tokens[40:], 20, 1000, state, None, logits)
    assert (state == before).all() and (logits == rows[59]).all()
    assert lib.rwkv_eval(ctx, TOKENS[0], None, None, logits) and (logits == rows[0]).all()


@pytest.mark.parametrize(("name", "dim", "layers", "rows"), [("4v0-660K", 128, 4, 5), ("6v0-1m", 64, 12, 2 + 8)])
def test_the_state_is_the_tensors_of_a_state_file_in_turn(
    lib, context, tiny, weft_logits, tmp_path, name, dim, layers, rows
):
    ctx = context(tiny(name))
    assert [lib.rwkv_get_n_vocab(ctx), lib.rwkv_get_n_embed(ctx), lib.rwkv_get_n_layer(ctx)] == [256, dim, layers]
    assert lib.rwkv_get_state_buffer_element_count(ctx) == layers * rows * dim
    assert lib.rwkv_get_logits_buffer_element_count(ctx) == 256
    fresh = np.zeros((layers, rows, dim), "f4")
    fresh[:, 4] = -1e30 if name.startswith("4") else 0
    assert (step_through(lib, ctx, [])[1] == fresh.ravel()).all()
    weft_logits(tiny(name), "--save-state", tmp_path / "state")
    saved = load_file(tmp_path / "state")
    parts = [
        saved[f"layers.{i}.{part}"].ravel() for i in range(layers) for part in ("channel_shift", "time_shift", "wkv")
    ]
    assert (step_through(lib, ctx)[1] == np.concatenate(parts)).all()


@pytest.mark.parametrize("dtype", ["FP32", "FP16", "Q4_0", "Q4_1"])
def test_clones_run_at_once_and_outlive_their_origin(lib, tiny, quantized, dtype):
    path = tiny(dtype=dtype) if dtype.startswith("FP") else quantized(tiny(), dtype)
    origin, texts = lib.rwkv_init_from_file(bytes(path), 1, 99), [TOKENS * 3, TOKENS[::-1] * 3]
    expected = [step_through(lib, origin, text)[0] for text in texts]
    clones = [lib.rwkv_clone_context(origin, threads) for threads in (1, 2)]
    lib.rwkv_free(origin)
    with ThreadPoolExecutor(2) as pool:
        got = list(pool.map(lambda ctx, text: step_through(lib, ctx, text)[0], clones, texts))
        list(pool.map(lib.rwkv_free, clones))
    assert np.array_equal(got, expected)


@every_model
@pytest.mark.parametrize("dtype", ["Q5_0", "Q5_1"])
def test_quantising_rebuilds_the_files_that_rwkv_cpp_made(tiny, quantized, name, dtype):
    ours, theirs = quantized(tiny(name), dtype), tiny(name, dtype)
    assert ours.read_bytes()[:24] == theirs.read_bytes()[:24]
    ours, theirs = records(ours), records(theirs)
    assert {key: len(record) for key, record in ours.items()} == {key: len(record) for key, record in theirs.items()}
    differing = sum(
        np.count_nonzero(np.frombuffer(ours[key], "u1") != np.frombuffer(theirs[key], "u1")) for key in ours
    )
    # That one file holds 125 bytes that the format's own rounding, in f32 without fused operations, does not give.
    assert differing == (125 if (name, dtype) == ("6v0-1m", "Q5_0") else 0)


@pytest.mark.parametrize("dtype", ["Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"])
def test_a_k_format_has_the_bytes_of_weft_convert_and_the_bits_of_weft_logits(
    bin_dir, lib, context, quantized, weft_logits, tmp_path, dtype
):
    shape, source = synth_rwkv.Shape("4", vocab=256, dim=256, layers=1, ffn=256), tmp_path / "wide.bin"
    synth_rwkv.write_bin(source, shape, synth_rwkv.checkpoint(shape), half=True)
    subprocess.run([bin_dir / "weft", "convert", source, tmp_path / "other.bin", "--weights", dtype], check=True)
    path = quantized(source, dtype)
    assert path.read_bytes() == (tmp_path / "other.bin").read_bytes()
    assert path.stat().st_size < 0.6 * source.stat().st_size
    assert step_through(lib, context(path))[0].tobytes() == weft_logits(path).tobytes()


def test_an_fp16_file_is_never_quantised_in_place_and_keeps_its_float_tensors(lib, context, tiny, tmp_path):
    path, source = tmp_path / "model.bin", tiny("5v2-730K", "FP16")
    path.write_bytes(source.read_bytes())
    assert not lib.rwkv_quantize_model_file(bytes(path), bytes(path), b"Q8_0")
    assert lib.rwkv_get_last_error(None) != 0
    assert path.read_bytes() == source.read_bytes()
    assert lib.rwkv_quantize_model_file(bytes(source), bytes(path), b"Q8_0")
    assert records(path)["head.weight"] == records(source)["head.weight"]
    assert struct.unpack_from("<3I", records(path)["blocks.0.att.key.weight"])[2] == 9
    p, q = (log_softmax(step_through(lib, context(model))[0]) for model in (source, path))
    assert 0 < (np.exp(p) * (p - q)).sum(-1).mean() < 1e-2


def test_a_bad_file_gives_its_code_and_a_message(lib, tiny, tmp_path, capfd):
    path, sound, tensors = tmp_path / "bad.bin", tiny().read_bytes(), records(tiny())

    def header(index, value, data=sound):
        return data[: 4 * index] + struct.pack("<I", value) + data[4 * index + 4 :]

    def with_tensors(changes):
        return sound[:24] + b"".join((tensors | changes).values())

    for content, code in [
        (None, 0x202),
        (b"", 0x204),
        (header(0, 1), 0x206),
        (header(1, 102), 0x207),
        (header(5, 4), 0x208),
        (header(1, 100, tiny(dtype="Q5_0").read_bytes()), 0x208),
        (sound[:-5], 0x404),
        (header(2, 255), 0x40B),
        (with_tensors({"emb.weight": struct.pack("<4I10sf", 1, 10, 0, 1, b"emb.weight", 0)}), 0x40A),
        (with_tensors({"blocks.3.att.key.weight": b""}), 0x40E),
        (with_tensors({"head.weight": b""}), 0x40E),
        (sound[:24], 0x40E),
        (with_tensors({"head.weight": tensors["head.weight"][:-4] + struct.pack("<f", np.nan)}), 0x40D),
        (with_tensors({"more": tensors["head.weight"].replace(b"head", b"tail")}), 0x409),
    ]:
        if content is not None:
            path.write_bytes(content)
        assert not lib.rwkv_init_from_file(bytes(path), 1, 0)
        message = capfd.readouterr().err
        assert [lib.rwkv_get_last_error(None), lib.rwkv_get_last_error(None)] == [code, 0], message
        assert message.startswith(f"librwkv: {path}: ")


def test_a_failed_quantisation_gives_its_code_and_leaves_no_file(lib, tiny, tmp_path):
    damaged, tensors = tmp_path / "nan.bin", records(tiny())
    tensors["blocks.5.att.key.weight"] = tensors["blocks.5.att.key.weight"][:-4] + struct.pack("<f", np.nan)
    damaged.write_bytes(tiny().read_bytes()[:24] + b"".join(tensors.values()))
    for source, target, dtype, code in [
        (tiny(), "out", b"Q8_K", 0x108),
        (tiny(), "out", b"FP16", 0x108),
        (tiny(), "out", None, 0x100),
        (tiny(), "absent/out", b"Q4_0", 0x202),
        (tmp_path / "absent", "out", b"Q4_0", 0x202),
        (tiny(dtype="Q5_0"), "out", b"Q4_0", 0x200),
        (damaged, "out", b"Q4_0", 0x40D),
    ]:
        assert not lib.rwkv_quantize_model_file(bytes(source), bytes(tmp_path / target), dtype)
        assert lib.rwkv_get_last_error(None) == code
        assert list(tmp_path.iterdir()) == [damaged]


def test_bad_arguments_fail_before_anything_is_written(lib, context, tiny):
    ctx, tokens = context(tiny()), np.array([1, 2, 256], "u4")
    state, logits = buffers(lib, ctx)
    for function, *arguments in [
        (lib.rwkv_eval, ctx, 256),
        (lib.rwkv_eval, ctx, 2**32 - 1),
        (lib.rwkv_eval, None, 1),
        (lib.rwkv_eval_sequence, ctx, tokens, 3),
        (lib.rwkv_eval_sequence, ctx, tokens, 0),
        (lib.rwkv_eval_sequence_in_chunks, ctx, tokens, 3, 1),
        (lib.rwkv_eval_sequence_in_chunks, ctx, tokens, 2, 0),
    ]:
        assert not function(*arguments, None, state, logits)
        assert lib.rwkv_get_last_error(arguments[0]) == 0x100
    assert not lib.rwkv_eval(ctx, 256, None, None, None)
    assert lib.rwkv_eval_sequence(ctx, None, 1, None, state, logits)
    assert lib.rwkv_get_last_error(ctx) == 0
    assert (state == 7e7).all() and (logits == 7e7).all()
    assert not lib.rwkv_init_from_file(None, 1, 0) and not lib.rwkv_clone_context(None, 1)
    assert lib.rwkv_get_state_len(None) == 0 and lib.rwkv_get_last_error(None) == 0x100
    assert not lib.rwkv_gpu_offload_layers(ctx, 1)
    lib.rwkv_free(None)


def test_errors_and_printing_belong_to_a_thread_or_a_context(lib, context, tiny, capfd):
    def quietly():
        assert lib.rwkv_get_print_errors(None)
        lib.rwkv_set_print_errors(None, False)
        ctx = context(tiny())
        assert not lib.rwkv_init_from_file(b"", 1, 0)
        return ctx

    lib.rwkv_get_last_error(None)
    with ThreadPoolExecutor(1) as pool:
        quiet = pool.submit(quietly).result()
    assert lib.rwkv_get_print_errors(None) and lib.rwkv_get_last_error(None) == 0
    clone = lib.rwkv_clone_context(quiet, 1)
    assert not lib.rwkv_eval(clone, 256, None, None, None) and capfd.readouterr() == ("", "")
    assert lib.rwkv_get_last_error(quiet) == 0
    lib.rwkv_set_print_errors(clone, True)
    assert not lib.rwkv_eval(clone, 256, None, None, None) and "token 256" in capfd.readouterr().err
    lib.rwkv_free(clone)


def test_a_c_program_leaks_nothing(bin_dir, tiny, tmp_path):
    program, cut = tmp_path / "user", tmp_path / "cut.bin"
    flags = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsanitize=address", "-pthread"]
    library = [
        f"-I{HEADER.parent}",
        f"-L{bin_dir}",
        f"-Wl,-rpath,{bin_dir}",
        "-lrwkv",
        "-Wl,--no-as-needed",
        "-lstdc++",
    ]
    subprocess.run(["cc", *flags, Path(__file__).with_name("rwkv_c_api_user.c"), *library, "-o", program], check=True)
    cut.write_bytes(tiny().read_bytes()[:-5])
    command = [program, tiny(), cut, tmp_path / "out.bin"]
    clean = subprocess.run(command, capture_output=True, text=True)
    if "does not work under ptrace" in clean.stderr:
        pytest.skip("LeakSanitizer cannot run here: it needs ptrace")
    assert (clean.returncode, clean.stderr) == (0, "")
    assert "detected memory leaks" in subprocess.run([*command, "leak"], capture_output=True, text=True).stderr


@pytest.mark.parametrize("use_numpy", [True, False])
def test_the_python_wrapper_of_rwkv_cpp_runs_unchanged(bin_dir, tiny, weft_logits, tmp_path, monkeypatch, use_numpy):
    checkout = os.environ.get("WEFT_RWKV_CPP")
    if not checkout:
        pytest.skip("needs rwkv.cpp; WEFT_RWKV_CPP names a checkout of it")
    monkeypatch.syspath_prepend(Path(checkout) / "python")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    from rwkv_cpp import rwkv_cpp_model, rwkv_cpp_shared_library

    library = rwkv_cpp_shared_library.RWKVSharedLibrary(str(bin_dir / "librwkv.so"))
    assert "AVX2=" in library.rwkv_get_system_info_string()
    for name in MODELS:
        path = tmp_path / "model.bin"
        library.rwkv_quantize_model_file(str(tiny(name, "FP16")), str(path), "Q4_1")
        model, expected = rwkv_cpp_model.RWKVModel(library, str(path)), weft_logits(path)
        logits, state = None, None
        for token, row in zip(TOKENS, expected, strict=True):
            logits, state = model.eval(token, state, state, logits, use_numpy=use_numpy)
            assert np.array_equal(logits, row)
        for evaluate in (model.eval_sequence, model.eval_sequence_in_chunks):
            assert np.array_equal(evaluate(TOKENS, None, use_numpy=use_numpy)[0], expected[-1])
        model.free()
