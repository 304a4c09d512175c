"""weft convert --calibrate and weft compare --report, on small models."""

import json
import subprocess
from html.parser import HTMLParser

import gguf
import numpy as np
import pytest

FEW = ("--calibrate-tokens", 2048)


@pytest.fixture(scope="module")
def weft(bin_dir):
    def run(*args, code=0):
        done = subprocess.run([bin_dir / "weft", *map(str, args)], capture_output=True, text=True, errors="replace")
        assert done.returncode == code, done.stderr
        return done.stdout if code == 0 else done.stderr

    return run


@pytest.fixture(scope="module")
def llama(shared):
    return shared / "data" / "llama" / "stories260K-f32.gguf"


@pytest.fixture(scope="module")
def texts(shared, tmp_path_factory):
    """One to calibrate on, and one to measure on."""
    folder = tmp_path_factory.mktemp("texts")
    for name in ("valid", "test"):
        text = (shared / "data" / "text" / f"wiki.{name}.raw").read_text(encoding="utf-8")
        (folder / name).write_text(text[:20000], encoding="utf-8")
    return folder / "valid", folder / "test"


@pytest.fixture
def byte_tokenizer(tmp_path):
    """Each byte is its own id, as the tiny RWKV models were trained."""
    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in shown]
    vocab = {chr(byte): byte for byte in shown} | {chr(256 + i): byte for i, byte in enumerate(hidden)}
    level = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
    fields = {"pre_tokenizer": level, "decoder": level, "model": {"type": "BPE", "vocab": vocab, "merges": []}}
    (tmp_path / "bytes.json").write_text(json.dumps(fields))
    return tmp_path / "bytes.json"


def tensors(path):
    return {t.name: t for t in gguf.GGUFReader(path).tensors}


@pytest.mark.parametrize(
    ("model", "output", "dtype"),
    [
        ("llama/stories260K-f32.gguf", "out.gguf", "q4_0"),
        ("llama/stories260K", "out.gguf", "q4_1"),
        ("rwkv/tiny-rwkv-4v0-660K-FP32.bin", "out.bin", "q4_0"),
        ("rwkv/tiny-rwkv-6v0-1m-FP32.bin", "out.gguf", "q4_1"),
        ("rwkv/tiny-rwkv-7v0-834K-FP32.bin", "out.bin", "q5_0"),
    ],
)
def test_calibration_lowers_the_error_on_other_text(
    weft, shared, texts, byte_tokenizer, tmp_path, model, output, dtype
):
    words = ("--tokenizer", byte_tokenizer) if model.startswith("rwkv") else ()
    model, output, results = shared / "data" / model, tmp_path / output, []
    measure = ("--text", texts[1], "-n", 1024, "--context", 256, "--json", *words)
    for flags in ((), ("--calibrate", texts[0], *FEW, *words)):
        written = weft("convert", model, output, "--weights", dtype, "--head-weights", "f16", "--json", *flags)
        report = weft("compare", output, "--against", model, *measure)
        results.append((json.loads(written)["tensor_bytes"], json.loads(report)["kl"]))
    assert results[1][0] == results[0][0]
    assert results[1][1] < 0.6 * results[0][1]


def test_threads_and_line_ends_change_no_byte_and_llama_cpp_runs_the_file(weft, llama, texts, llama_cpp, tmp_path):
    (tmp_path / "crlf").write_bytes(b"\xef\xbb\xbf" + texts[0].read_bytes().replace(b"\n", b"\r\n"))
    for threads, text in ((1, texts[0]), (3, tmp_path / "crlf")):
        weft(
            "convert",
            llama,
            tmp_path / f"{threads}.gguf",
            "--weights",
            "q4_0",
            "--calibrate",
            text,
            *FEW,
            "-t",
            threads,
        )
    assert (tmp_path / "1.gguf").read_bytes() == (tmp_path / "3.gguf").read_bytes()
    types = {name: t.tensor_type.name for name, t in tensors(tmp_path / "1.gguf").items()}
    assert (types["token_embd.weight"], types["blk.0.attn_q.weight"]) == ("Q8_0", "Q4_0")

    def perplexity(model):
        """From the log-probabilities that it saves, since its logger can lose the last lines at exit."""
        flags = ["-m", model, "-f", texts[1], "-c", "256", "--chunks", "4", "--kl-divergence-base", tmp_path / "saved"]
        subprocess.run([llama_cpp / "llama-perplexity", *flags, "-t", "1"], capture_output=True, check=True)
        saved = (tmp_path / "saved").read_bytes()
        following = np.frombuffer(saved, "<i4", 4 * 256, offset=20).reshape(4, 256)[:, 129:].ravel()
        rows = np.frombuffer(saved, [("scale", "<f4"), ("least", "<f4"), ("codes", "<u2", 512)], offset=20 + 4096)
        assert len(rows) == len(following)
        return np.exp(-np.mean(rows["scale"] * rows["codes"][np.arange(len(rows)), following] + rows["least"]))

    assert perplexity(tmp_path / "1.gguf") == pytest.approx(perplexity(llama), rel=0.1)


def test_kv_scales_cover_what_transformers_caches(weft, shared, texts, tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    folder, text = shared / "data" / "llama" / "stories260K", tmp_path / "short"
    text.write_text(texts[0].read_text(encoding="utf-8")[:300].strip(), encoding="utf-8")
    weft("convert", folder, tmp_path / "out.gguf", "--calibrate", text)
    ids = [1, *json.loads(weft("tokenize", folder, "--file", text))]
    with torch.no_grad():
        model = transformers.AutoModelForCausalLM.from_pretrained(folder)
        cache = model(torch.tensor([ids[: len(ids) // 64 * 64]])).past_key_values
    fields = gguf.GGUFReader(tmp_path / "out.gguf").fields
    for kind in ("keys", "values"):
        right = [getattr(layer, kind).abs().max().item() / 127 for layer in cache.layers]
        np.testing.assert_allclose(fields[f"weft.kv_scales.{kind}"].contents(), right, rtol=2e-3)  # our cache is f16


def test_without_kv_scales_a_file_has_the_same_tensors_and_an_uncalibrated_size(weft, llama, texts, tmp_path):
    calibrate = ("--calibrate", texts[0], "--calibrate-tokens", 128)
    for name, flags in {"plain": (), "with": calibrate, "without": (*calibrate, "--no-kv-scales")}.items():
        weft("convert", llama, tmp_path / name, "--format", "gguf", "--weights", "q8_0", *flags)
    assert (tmp_path / "without").stat().st_size == (tmp_path / "plain").stat().st_size
    data = [[t.data.tobytes() for t in tensors(tmp_path / name).values()] for name in ("with", "without", "plain")]
    assert data[0] == data[1] != data[2]


def test_bad_calibration_input_is_refused_and_writes_nothing(weft, llama, texts, tmp_path):
    short, output = tmp_path / "short.gguf", tmp_path / "out.gguf"
    short.write_text("Too short.")
    for words, flags in {
        "short.gguf: has ": (output, "--calibrate", short),
        "missing: cannot read it": (output, "--calibrate", tmp_path / "missing"),
        "short.gguf: is an input": (short, "--calibrate", short),
        "no/folder: cannot create it": (f"{tmp_path}/no/folder/", "--calibrate", texts[0]),
        "only KV scales": (tmp_path / "t", "--format", "turbomind", "--calibrate", texts[0], "--no-kv-scales"),
        "cannot create it": (tmp_path / "no" / "out.gguf", "--calibrate", texts[0]),
        "64 to 1048576": (output, "--calibrate", texts[0], "--calibrate-tokens", 2**21),
        "requires --calibrate": (output, *FEW),
    }.items():
        assert words in weft("convert", llama, *flags, code=2)
    assert list(tmp_path.iterdir()) == [short]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text, self.tables = [], set(), "", []
        self.in_table = False
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes |= {name for name, value in attrs if not (name == "href" and value.startswith("#"))}
        if tag == "table":
            self.tables.append([])
            self.in_table = True
        elif tag == "tr":
            self.tables[-1].append([])
        elif tag in ("td", "th"):
            self.tables[-1][-1].append("")

    def handle_endtag(self, tag):
        self.in_table &= tag != "table"

    def handle_data(self, data):
        self.text += data
        if self.in_table and self.tables[-1] and self.tables[-1][-1]:
            self.tables[-1][-1][-1] += data.strip("\n")


def test_the_report_finds_the_faulty_matrix_and_the_worst_tokens(weft, llama, tmp_path):
    faulty, tokens = tmp_path / "faulty.gguf", ",".join(map(str, range(260, 400)))
    faulty.write_bytes(llama.read_bytes())
    reader = gguf.GGUFReader(faulty, "r+")
    next(t for t in reader.tensors if t.name == "blk.2.ffn_up.weight").data[:] *= 1.25
    reader.data.flush()
    command = ("compare", faulty, "--against", llama, "--tokens", tokens, "--chunk", 100)
    assert weft(*command, "--report", tmp_path / "r.html") == weft(*command)

    page = Page(tmp_path / "r.html")
    errors = {row[0]: [float(cell) for cell in row[1:]] for row in page.tables[0][1:]}
    assert errors["mlp.up_proj"][:3] == errors["mlp.down_proj"][:3] == [0, 0, 25]
    assert errors["mlp.gate_proj"][2] == 0 < errors["mlp.gate_proj"][3]
    assert page.tags.count("figure") == 5 * 4 + 1

    logs = []
    for model in (faulty, llama):
        weft("logits", model, "--tokens", tokens, "-o", tmp_path / "l.npy")
        logits = np.load(tmp_path / "l.npy").astype(np.float64)
        logs.append(logits - np.log(np.exp(logits).sum(-1, keepdims=True)))
    kl = (np.exp(logs[1]) * (logs[1] - logs[0])).sum(-1)
    assert [int(row[1]) for row in page.tables[1][1:]] == list(np.argsort(-kl)[:20])
    assert float(page.tables[1][1][0]) == pytest.approx(kl.max(), rel=0.01)


def test_text_in_the_report_stays_text(weft, llama, tmp_path):
    text, report = tmp_path / "<img src=x>&amp;'.txt", tmp_path / "r.html"
    text.write_text("<script>&lt;\"'\x1b", encoding="utf-8")
    weft("compare", llama, "--weights", "q4_0", "--against", llama, "--text", text, "--report", report)
    page = Page(report)
    assert "<script>&lt;\"'\\u001b" in page.text
    assert text.name in page.text
    assert not {"script", "img", "link"} & set(page.tags)
    assert not {"src", "href"} & page.attributes


def test_a_report_is_written_for_a_failure_and_never_over_an_input(weft, llama, tmp_path):
    logits, report = tmp_path / "nan.npy", tmp_path / "r.html"
    np.save(logits, np.full((3, 512), np.nan, np.float32))
    command = ("compare", llama, "--against", logits, "--tokens", "1,5,9", "--report")
    weft(*command, report, code=1)
    assert "Failed: " in Page(report).text
    assert "a model with the same layers" in Page(report).text
    assert "is an input" in weft(*command, logits, code=2)
    assert "cannot create it" in weft(*command, tmp_path / "no" / "r.html", code=2)
