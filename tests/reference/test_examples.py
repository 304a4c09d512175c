"""The one-file examples, against transformers and float64."""

import os
import re
import shutil
import string
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rwkv_float64
from conftest import hub_folder

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
sys.path.append(str(EXAMPLES.parent / "bench"))
import synth_rwkv  # noqa: E402
from llama_models import load_float32, reference_logits  # noqa: E402
from test_convert import distance, llama_cpp_run, saved  # noqa: E402


def run(*command, code=0):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == code, done.stderr
    return done


def load(folder, dtype):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    return model.requires_grad_(False), transformers.PreTrainedTokenizerFast(tokenizer_file=f"{folder}/tokenizer.json")


def test_every_example_is_run_here():
    text = Path(__file__).read_text()
    names = [source.stem for source in EXAMPLES.glob("*.cpp")]
    assert names
    assert [name for name in names if f'bin_dir / "example-{name}"' not in text] == []


def test_chat_and_static_llama_know_the_capital_of_france(bin_dir, smollm2, tmp_path):
    folder = shutil.copytree(smollm2, tmp_path / "model", copy_function=os.symlink)
    (folder / "generation_config.json").unlink(missing_ok=True)
    (folder / "generation_config.json").write_text('{"do_sample": true, "top_k": 1}')  # the example sets no seed
    asked = b"What is the capital of France?\n"
    assert b"Paris" in subprocess.check_output([bin_dir / "example-chat", folder], input=asked)
    assert "Paris" in run(bin_dir / "example-static_llama", smollm2).stdout


def test_search_answers_from_a_folder_as_people_have_it_and_names_its_sources(bin_dir, smollm2, tmp_path):
    embedder = hub_folder("sentence-transformers/all-MiniLM-L6-v2", "modules.json", "1_Pooling/config.json")
    command = (bin_dir / "example-search", embedder, hub_folder("cross-encoder/ms-marco-MiniLM-L6-v2"), smollm2)
    assert "holds no text" in run(*command, tmp_path, code=2).stderr
    assert "absent" in run(*command, tmp_path / "absent", code=2).stderr
    chatter = "The committee met, read the minutes, and put off all decisions until its next meeting.\n\n"
    files = {
        "house/old notes/diary.txt": (chatter * 40 + "The spare key is hidden under the blue flowerpot.").encode(),
        "cafe.txt": "The owner of Café Müller is Jürgen Weiß.".encode("utf-16"),
        "old.txt": "The spare key is hidden in the café.".encode("latin-1"),
        "unspaced.txt": ("a" + "世界" * 300).encode(),
        "photo.png": b"\x89PNG\0The spare key is hidden in the shed.",
        ".git/old": b"The spare key is hidden in the car.",
        "empty.txt": b"",
    }
    files |= {f"bus/{n}.txt": f"Bus {n} leaves from stand {n + 3}.".encode() for n in range(20)}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "broken").symlink_to("absent")
    (tmp_path / "house/loop").symlink_to(tmp_path)
    asked = "Where is the spare key hidden?\n\nWho is the owner of Café Müller?\nHow hot is the core of Jupiter?\n"
    done = subprocess.run([*command, tmp_path], input=asked, capture_output=True, encoding="utf-8", check=True)
    key, key_file, line, owner, owner_file, _, rest = re.split(r"\n  from (.*):(\d+)", done.stdout)
    assert "flowerpot" in key
    assert key_file == str(tmp_path / "house/old notes/diary.txt")
    assert 81 - 2 * 700 // len(chatter) <= int(line) <= 81
    assert "Jürgen" in owner
    assert owner_file == str(tmp_path / "cafe.txt")
    assert rest == "\nNothing in the folder answers that.\n"
    assert "photo.png" in done.stderr
    assert re.search("old.txt.*UTF-8", done.stderr)


def test_the_real_granite_calls_a_tool_and_answers_from_its_result(bin_dir):
    granite = hub_folder("ibm-granite/granite-3.1-1b-a400m-instruct")
    call, _, answer = run(bin_dir / "example-tools", granite).stdout.partition("\n")
    assert call == 'count_in_stock {"item": "ladder"} -> {"in_stock":37,"item":"ladder"}'
    assert "37" in answer
    assert "{" not in answer
    *calls, answer = run(
        bin_dir / "example-tools", granite, "How many ladders and how many saws are in stock?", "auto"
    ).stdout.split("}\n")
    assert [call.partition(" -> ")[0] for call in calls] == [
        f'count_in_stock {{"item": "{item}"}}' for item in ("ladder", "saw")
    ]
    assert "37" in answer


def test_tensors_prints_what_numpy_computes(bin_dir):
    printed = [float(number) for number in re.findall(r"-?[0-9][0-9.e+-]*", run(bin_dir / "example-tensors").stdout)]
    a = np.arange(1.0, 7).reshape(2, 3)
    product = 32 * 0.125 / np.sqrt(0.5 + 1e-5)
    right = [*a.T.flat, *(np.exp(a) / np.exp(a).sum(1, keepdims=True)).flat, *[product / (1 + np.exp(-product))] * 32]
    assert printed == pytest.approx(right, rel=1e-3)


def test_static_rwkv_continues_both_forks_as_float64_does(bin_dir, tmp_path):
    tensors = synth_rwkv.checkpoint(synth_rwkv.Shape("7", vocab=257, dim=768, layers=1, ffn=3072, head_size=64))
    is_letter = np.array([chr(max(token - 1, 0)) in string.ascii_letters for token in range(257)])
    tensors["head.weight"] *= is_letter[:, None]  # so that it writes text
    torch.save({name: torch.from_numpy(value) for name, value in tensors.items()}, tmp_path / "model.pth")
    (tmp_path / "vocabulary.txt").write_text("".join(f"{byte + 1} {bytes([byte])!r} 1\n" for byte in range(256)))
    lines = run(
        bin_dir / "example-static_rwkv", tmp_path / "model.pth", tmp_path / "vocabulary.txt"
    ).stdout.splitlines()
    wide = {name: value.astype(np.float64) for name, value in tensors.items()}
    for line, prompt in zip(lines, ("The capital of France is", "The capital of Japan is"), strict=True):
        assert line.startswith(prompt)
        assert len(line) == len("The capital of") + 16
        tokens = [byte + 1 for byte in line.encode()]
        right = rwkv_float64.logits("7", wide, tokens)[len(prompt) - 1 : -1]
        behind = right.max(1) - right[range(len(right)), tokens[len(prompt) :]]
        assert behind.max() < 0.05 * right[:, is_letter].std()  # 8-bit weights can turn a near tie


@pytest.mark.parametrize(("name", "most_lines"), [("gpt2.cpp", 149), ("custom_dtype.cpp", 79), ("search.cpp", 89)])
def test_an_extension_is_short_and_needs_only_the_public_interface(name, most_lines):
    text = (EXAMPLES / name).read_text()
    assert len(text.splitlines()) <= most_lines
    assert "detail" not in text


def test_gpt2_has_the_logits_and_the_text_of_transformers(bin_dir, gpt2, shared, tmp_path):
    # In f32, transformers is itself up to 9e-4 from float64 on this text, by an amount that depends on the CPU.
    passage = (shared / "data" / "text" / "wiki.test.raw").read_text()[:500]
    text = run(bin_dir / "example-gpt2", gpt2, passage, tmp_path / "logits.npy").stdout.removesuffix("\n")
    model, words = load(gpt2, torch.float64)
    prompt, reply = words.encode(passage), words.encode(text)
    right = model(torch.tensor([prompt + reply])).logits[0].numpy()
    logits = np.load(tmp_path / "logits.npy")
    assert len(prompt) > 64, "it should span two blocks of the cache"
    assert np.abs(logits - right[: len(prompt)]).max() < 1e-3
    assert words.decode(right[len(prompt) - 1 : -1].argmax(1)) == text


def test_gpt2_refuses_another_architecture_and_a_prompt_beyond_its_positions(bin_dir, gpt2, smollm2):
    assert "config.json: activation_function is missing" in run(bin_dir / "example-gpt2", smollm2, "a", code=2).stderr
    assert "at most 1024" in run(bin_dir / "example-gpt2", gpt2, "a " * 1100, code=2).stderr


def nf4_levels():
    """As the QLoRA paper defines them: 7 quantiles below zero and 8 above, scaled to reach 1."""
    edge = 1 - (1 / 30 + 1 / 32) / 2
    below, above = (torch.special.ndtri(torch.linspace(0.5, edge, n, dtype=torch.float64)) for n in (8, 9))
    return (torch.cat([-below[1:].flip(0), above]) / above[-1]).float()


def test_nf4_writes_what_transformers_would_with_those_weights(bin_dir, smollm2):
    fused, _, text = run(bin_dir / "example-custom_dtype", smollm2).stdout.partition("\n")
    assert fused == "[[ 1.  -1.6]] with 0 temporaries"  # twice the softsign of 1 and of -4

    model, words = load(smollm2, torch.float32)
    levels = nf4_levels()
    for matrix in (p for p in model.parameters() if p.ndim == 2):
        groups = matrix.view(-1, 64)
        peaks = groups.abs().amax(1, keepdim=True)
        groups.copy_(levels[torch.bucketize(groups / peaks, (levels[1:] + levels[:-1]) / 2)] * peaks)
    prompt, reply = words.encode("The capital of France is"), words.encode(text)[:64]
    right = model(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1]
    behind = right.amax(1) - right[range(64), reply]
    # Int8 activations can turn a near tie. The text that q4_0 writes is over 4 behind.
    assert behind.max() < 0.5
    assert (behind == 0).sum() >= 58


def random_mamba(**changes):
    """Every tensor moves the logits. Its 144 channels are more than one strip, and time steps range from 1e-3 to 10."""
    sizes = {"vocab_size": 258, "hidden_size": 72, "state_size": 5, "num_hidden_layers": 2, "layer_norm_epsilon": 0.01}
    model = transformers.MambaForCausalLM(transformers.MambaConfig(**sizes | changes)).eval()
    random = torch.Generator().manual_seed(1)
    for name, values in model.named_parameters():
        spread = values.shape[1] ** -0.5 if values.ndim == 2 and "A_log" not in name else 0.5
        values.data.normal_(1.0 if "norm" in name else 0.0, spread, generator=random)
        if name.endswith("dt_proj.bias"):
            values.data.uniform_(-7, 3, generator=random)
    return model


def mamba_logits(bin_dir, model, folder, *texts):
    run(bin_dir / "example-mamba", model, folder, *texts)
    return [np.load(folder / f"{i}.npy") for i in range(len(texts))]


def distance_from_transformers(logits, model, folder, text):
    tokens = transformers.PreTrainedTokenizerFast(tokenizer_file=f"{folder}/tokenizer.json").encode(text)
    return np.abs(logits - reference_logits(model, tokens)[-1]).max()


def test_mamba_has_the_logits_of_transformers_in_a_batch_and_from_state_files(bin_dir, tmp_path):
    model = random_mamba()
    source = saved(model, tmp_path / "source")
    starts, ends = ["a", "Pack my box. " * 25, "Why"], [" longer end", "!", " not"]
    whole = [start + end for start, end in zip(starts, ends, strict=True)]
    mamba_logits(bin_dir, source, tmp_path / "resumed", *starts)
    resumed = mamba_logits(bin_dir, source, tmp_path / "resumed", *ends)
    for logits, text in zip(resumed, whole, strict=True):
        assert distance_from_transformers(logits, model, source, text) < 1e-4
    assert np.array_equal(mamba_logits(bin_dir, source, tmp_path / "alone", whole[1])[0], resumed[1])


def test_mamba_converts_to_a_gguf_for_llama_cpp_and_back(bin_dir, llama_cpp, tmp_path):
    model = random_mamba()
    source, file, again = saved(model, tmp_path / "source"), tmp_path / "model.gguf", tmp_path / "again"
    run(bin_dir / "example-mamba", source, "--to", file)
    tokens, theirs = llama_cpp_run(llama_cpp, file)
    right = reference_logits(model, tokens)
    assert distance(theirs, right) < 5e-4
    [logits] = mamba_logits(bin_dir, file, tmp_path / "fed", "Some text")
    assert distance_from_transformers(logits, model, source, "Some text") < 1e-4
    run(bin_dir / "example-mamba", file, "--to", again)
    assert np.abs(reference_logits(load_float32(again), tokens) - right).max() < 1e-4


def test_mamba_runs_settings_that_llama_cpp_lacks_and_writes_no_gguf_of_them(bin_dir, tmp_path):
    model = random_mamba(expand=3, conv_kernel=2, use_bias=True, use_conv_bias=False, tie_word_embeddings=False)
    source, again = saved(model, tmp_path / "source"), tmp_path / "again"
    run(bin_dir / "example-mamba", source, "--to", again)
    [logits] = mamba_logits(bin_dir, again, tmp_path / "fed", "Some text")
    for reference in (model, load_float32(again)):
        assert distance_from_transformers(logits, reference, source, "Some text") < 1e-4
    refusal = run(bin_dir / "example-mamba", source, "--to", tmp_path / "model.gguf", code=2).stderr
    assert "llama.cpp's mamba has no choice of biases" in refusal
