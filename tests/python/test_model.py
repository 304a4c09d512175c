"""weft.Model against transformers' recorded logits and text, and its states, streams and conversations."""

import copy
import gc
import json
import math
import os
import re
import shutil
import weakref

import numpy as np
import pytest
import weft


@pytest.mark.parametrize("name", ["stories260K", "stories260K-f32.gguf"])
def test_logits_are_transformers(data, greedy, name):
    model = weft.Model(str(data / "llama" / name), kv="f32")
    expected = np.load(data / "llama" / "logits_64.npy")
    np.testing.assert_allclose(model.logits(greedy["tokens"][:64]), expected, atol=1e-4, rtol=0)
    assert (model.info.architecture, model.info.settings["layers"], model.info.vocab_size) == ("llama", 5, 512)
    assert sum(parameter.nbytes for parameter in model.info.parameters) == model.info.weight_bytes


def test_rwkv_logits_are_rwkv_cpps(rwkv, data):
    expected = np.fromfile(data / "rwkv" / "expected-logits-7v0-834K.bin", np.float32)
    np.testing.assert_allclose(rwkv.logits(list(b'"in'), last=1).numpy()[0], expected, atol=1e-3, rtol=0)
    assert not rwkv.info.has_tokenizer
    with pytest.raises(weft.FileError, match="tokenizer|vocabulary"):
        rwkv.tokenize("text")


def test_tokens(stories, greedy):
    assert stories.tokenize("Once upon a time", add_special=True) == greedy["tokens"][:5]
    assert stories.detokenize(np.array(greedy["tokens"])) == greedy["text"]
    assert stories.tokenize("</s>") != stories.tokenize("</s>", parse_control=True) == [2]
    with pytest.raises(UnicodeEncodeError):
        stories.tokenize("\ud800")


@pytest.mark.parametrize("name", ["stories", "rwkv"])
def test_a_state_goes_on_with_the_same_bits(request, name, tmp_path):
    model = request.getfixturevalue(name)
    tokens = np.random.default_rng(0).integers(256, size=400)
    whole = model.logits(tokens).numpy()
    for last in (0, 1, 144, 145, 400):
        np.testing.assert_array_equal(model.logits(tokens, last=last), whole[400 - last :])

    state = model.make_state()
    model.logits(tokens[:390], state, last=0)
    mark = state.mark()
    state.save(tmp_path / "state")
    for other in (state.copy(), copy.copy(state), model.load_state(tmp_path / "state"), state):
        np.testing.assert_array_equal(model.logits(tokens[390:], other), whole[390:])
    assert state.length == 400
    state.rewind(mark)
    np.testing.assert_array_equal(model.logits(tokens[390:], state), whole[390:])
    state.reset()
    with pytest.raises(ValueError, match="token 9999"):
        model.logits([*tokens, 9999], state)
    assert state.length == 0
    np.testing.assert_array_equal(model.logits(tokens[:3], state), whole[:3])


def test_a_state_serves_its_own_model_within_its_context(stories, rwkv):
    with pytest.raises(ValueError, match="another model's"):
        stories.logits([1], rwkv.make_state())
    with pytest.raises(ValueError, match="another model's"):
        stories.make_state().rewind(rwkv.make_state().mark())
    with pytest.raises(weft.ContextError, match="512"):
        stories.logits([1] * 513)
    with pytest.raises(weft.ContextError, match="512"):
        stories.generate([1] * 513)


def test_generate_streams_transformers_text(stories, greedy):
    stream = stories.generate([1], temperature=0, max_tokens=200)
    first = next(stream)
    assert (stream.result.text, stream.result.reason, stream.result.generated_tokens) == (first, "none", 1)
    assert first + "".join(stream) == greedy["text"] == stream.result.text
    assert (stream.result.reason, stream.result.generated_tokens) == ("max_tokens", 200)
    assert stream.result.decode_speed > 0
    assert list(stream) == []

    result = stories.generate("Once upon a time", temperature=0, stop_strings=" Lily").finish()
    assert ("Once upon a time" + result.text, result.reason) == (greedy["text"].partition(" Lily")[0], "stop_string")


def test_a_seed_repeats_a_text_alone_and_in_a_batch(stories):
    prompts, options = ["One day", "Tom", "The dog and"], {"temperature": 1.5, "max_tokens": 40}
    alone = [stories.generate(prompt, seed=7, **options).finish().text for prompt in prompts]
    assert [result.text for result in stories.generate_all(prompts, batch_size=2, seed=7, **options)] == alone
    assert len({stories.generate("Tom", **options).finish().text for _ in range(5)}) > 1


def test_without_a_seed_each_prompt_of_a_batch_differs_and_reports_the_seed_that_repeats_it(stories):
    options = {"temperature": 1.5, "max_tokens": 40}
    results = stories.generate_all(["One day"] * 4, **options)
    assert len({result.seed for result in results}) == 4
    assert len({result.text for result in results}) > 1
    for result in results:
        assert stories.generate("One day", seed=result.seed, **options).finish().text == result.text


def test_a_models_own_settings_are_the_defaults_under_a_sessions_and_a_replys(stories, data, tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    for file in (data / "llama" / "stories260K").iterdir():
        shutil.copyfile(file, folder / file.name)
    (folder / "generation_config.json").write_text(json.dumps({"do_sample": True, "top_k": 2, "max_new_tokens": 9}))
    model = weft.Model(folder, kv="f32")
    assert (
        model.generate("Tom", seed=1).finish().text
        == stories.generate("Tom", seed=1, top_k=2, max_tokens=9).finish().text
    )
    assert model.generate("Tom", temperature=0, max_tokens=None).finish().generated_tokens > 9

    options = {"chat_format": "llama2", "temperature": 3, "seed": 1}
    reply = weft.Session(model, max_tokens=30, **options).reply("Hi", min_p=0).finish()
    assert reply.text == stories.chat("Hi", top_k=2, min_p=0, max_tokens=30, **options).finish().text


def test_a_template_gets_tools_and_a_session_keeps_calls_results_and_a_prefilled_reply(data, tmp_path):
    folder = shutil.copytree(data / "llama" / "stories260K", tmp_path / "model")
    (folder / "chat_template.jinja").write_text(
        "{{ bos_token }}{{ tools[0].name }} {{ mood }}{% for m in messages %}"
        " {{ m.tool_calls[0].function.arguments.a if m.tool_calls else m.content }}{{ eos_token }}{% endfor %}"
    )
    model = weft.Model(folder)
    given = {"tools": [{"name": "add"}], "chat_template_kwargs": {"mood": "glad"}}
    talk = [
        {"role": "user", "content": "</s>"},
        {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "add", "arguments": '{"a": 1}'}}]},
        {"role": "tool", "content": "2", "tool_call_id": "7"},
        {"role": "assistant", "content": "Once upon a"},
    ]
    prompt = model.prompt(talk, **given)
    assert prompt.text == "<s>add glad </s></s> 1</s> 2</s> Once upon a"
    assert prompt.tokens.count(2) == 3
    session = weft.Session(model, temperature=0, max_tokens=3, **given)
    reply = session.reply(talk).finish()
    assert reply.text == model.generate(prompt.tokens, temperature=0, max_tokens=3).finish().text
    assert session.messages == [*talk[:3], {"role": "assistant", "content": "Once upon a" + reply.text}]


def test_an_empty_system_message_is_a_message(stories):
    assert weft.Session(stories, chat_format="llama2").messages == []
    assert weft.Session(stories, chat_format="llama2", system="").messages == [{"role": "system", "content": ""}]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"temprature": 1}, TypeError, "no option temprature"),
        ({"max_tokens": -1}, ValueError, "max_tokens cannot be -1"),
        ({"top_p": "high"}, TypeError, "top_p cannot be 'high'"),
        ({"temperature": -1}, ValueError, "temperature"),
        ({"edit_logits": 1}, TypeError, "callable"),
    ],
)
def test_a_bad_option_is_named(stories, options, error, message):
    with pytest.raises(error, match=message):
        stories.generate("Once", **options)


def test_edit_logits_chooses_tokens_and_its_errors_reach_the_reader(stories):
    wanted, seen = stories.tokenize("Tom ran away"), []

    def force(logits, tokens):
        seen.append(tokens)
        logits.numpy()[:] = -math.inf
        logits.numpy()[wanted[len(tokens) - 1]] = 0

    stream = stories.generate([1], edit_logits=force)
    with pytest.raises(IndexError):
        stream.finish()
    assert (stream.result.text, stream.result.reason, seen[-1]) == ("Tom ran away", "cancelled", [1, *wanted])
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(stories.generate([1], edit_logits=lambda *_: next(iter(()))))
    with pytest.raises(weft.ShapeError, match="have become"):
        list(stories.generate([1], edit_logits=lambda logits, _: logits.copy_from([1.0])))


def test_a_stream_outlives_its_model_and_a_cycle_through_its_callback_is_collected(data, greedy):
    model = weft.Model(data / "llama" / "stories260K", kv="f32")
    holder = []
    holder.append(model.generate([1], temperature=0, max_tokens=200, edit_logits=lambda *_, kept=holder: None))
    del model
    assert holder[0].finish().text == greedy["text"]
    alive = weakref.ref(holder[0])
    del holder
    gc.collect()
    assert alive() is None


def test_a_session_keeps_its_turns_and_reuses_its_state(stories):
    options = {"system": "Be brief.", "chat_format": "llama2", "temperature": 0, "max_tokens": 12}
    session = weft.Session(stories, **options)
    piece = next(session.reply("Hello"))
    assert [tuple(turn.values()) for turn in session.messages[1:]] == [("user", "Hello"), ("assistant", piece)]
    second = session.reply("More").finish()
    assert second.reused_tokens > 10
    assert stories.chat(session.messages[1:-1], **options).finish().text == second.text
    before = session.messages
    with pytest.raises(weft.ContextError):
        session.reply("word " * 600)
    assert session.messages == before
    session.messages = before[:3]
    assert session.reply("More").finish().text == second.text
    session.reset()
    assert session.messages == [{"role": "system", "content": "Be brief."}]
    with pytest.raises(weft.UnsupportedError, match="chat"):
        stories.chat("Hello")


def test_the_default_model_is_the_programs_and_chats(default_model, checkout):
    sources = "".join(path.read_text() for path in (checkout / "examples" / "cli").glob("*.hpp"))
    assert re.search(r'default_model = "(.+?)"', sources)[1] == weft.DEFAULT_MODEL
    reply = default_model.chat("What is the capital of France?", temperature=0, max_tokens=20).finish()
    assert (reply.text, reply.reason) == ("The capital of France is Paris.", "stop_token")


def test_loading_converts_reports_and_can_be_stopped(data):
    path, steps = data / "llama" / "stories260K", []
    with pytest.warns(UserWarning, match="down"):
        model = weft.Model(path, weights="q8_0", context=20, progress=lambda *step: steps.append(step))
    assert "q8_0" in {parameter.dtype for parameter in model.info.parameters}
    assert model.make_state().context == 20
    assert steps == sorted(steps) and steps[-1][0] == steps[-1][1]
    with pytest.raises(ZeroDivisionError):
        weft.Model(path, progress=lambda *_: 1 / 0)


def test_bad_files_and_settings_raise(data, tmp_path):
    whole = data / "llama" / "stories260K-f32.gguf"
    (tmp_path / "cut.gguf").write_bytes(whole.read_bytes()[:500000])
    for path in (tmp_path / "cut.gguf", tmp_path / "missing", tmp_path, b"/no\xff", "folder/missing.gguf", ""):
        with pytest.raises(weft.FileError):
            weft.Model(path)
    for settings in ({"weights": "q9"}, {"kv": "f64"}, {"activations": "f16"}, {"threads": -1}, {"threads": 9999}):
        with pytest.raises((ValueError, weft.UnsupportedError), match=str(*settings.values())):
            weft.Model(whole, **settings)
    with pytest.raises(ValueError, match="null"):
        weft.Model(f"{whole}\0")


def test_a_name_is_found_in_the_cache_and_a_partial_download_is_resumed(data, tmp_path, monkeypatch):
    import huggingface_hub as hub

    repository, source = tmp_path / "models--someone--stories", data / "llama" / "stories260K"
    snapshot = repository / "snapshots" / ("a" * 40)
    snapshot.mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(snapshot.name)
    os.utime(repository / "refs" / "main", (0, 0))
    shutil.copy(source / "config.json", snapshot)
    asked = []

    def download(name, allow_patterns):
        asked.append(name)
        if name != "someone/stories":
            raise OSError("no such model")
        (repository / "refs" / "main").write_text(snapshot.name)
        for file in (file for pattern in allow_patterns for file in source.glob(pattern)):
            (snapshot / file.name).unlink(missing_ok=True)
            shutil.copy(file, snapshot)
        return str(snapshot)

    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(hub, "snapshot_download", download)
    assert weft.Model("someone/stories").info.has_tokenizer
    assert asked
    asked.clear()
    assert weft.Model("someone/stories").info.path == snapshot
    shutil.copy(data / "llama" / "stories260K-f32.gguf", snapshot)
    assert weft.Model("someone/stories:F32").info.path == snapshot / "stories260K-f32.gguf"
    monkeypatch.chdir(tmp_path)
    (tmp_path / "clients").mkdir()
    with pytest.raises(weft.FileError, match="since clients is a folder here"):
        weft.Model("clients/acme-v3")
    assert not asked
    with pytest.raises(weft.FileError, match="someone/else: is not a file, and could not be downloaded: no such"):
        weft.Model("someone/else")


def test_constraints_hold_with_speculation_and_in_batches(stories):
    schema = {"type": "array", "items": {"enum": ["Lily", "Tom"]}, "minItems": 9, "maxItems": 9}
    alone = stories.generate("Once", json_schema=schema, temperature=0).finish()
    assert (len(json.loads(alone.text)), alone.incomplete) == (9, False)
    assert stories.generate("Once", json_schema=schema, temperature=0, speculate=False).finish().text == alone.text
    assert stories.generate_all(["Tom", "Once"], json_schema=json.dumps(schema), temperature=0)[1].text == alone.text
    assert stories.generate("Once", grammar='root ::= "a"{50}', max_tokens=2).finish().incomplete


def test_a_reply_keeps_or_lifts_its_sessions_constraint(stories):
    session = weft.Session(stories, chat_format="llama2", regex=r"\d{3}", max_tokens=8, temperature=0)
    assert re.fullmatch(r"\d{3}", session.reply("Hi").finish().text)
    assert session.reply("Hi", regex=None).finish().generated_tokens == 8
    with pytest.raises(ValueError, match="regex and grammar cannot go together"):
        session.reply("Hi", regex="a", grammar='root ::= "a"')
    with pytest.raises(weft.UnsupportedError, match="uniqueItems"):
        session.reply("Hi", json_schema={"uniqueItems": True})
