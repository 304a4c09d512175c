"""Many users at once, sessions that fork and go through files, and what a stream gives beside its text."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import peft
import pytest
import torch
import transformers
import weft

OPENING = "Once upon a time there was a little girl named Lily, who loved to play in the park. " * 4


def test_threads_share_a_scheduler_and_its_prefixes_and_each_gets_its_own_bits(stories):
    many = weft.Scheduler(stories, batch_size=3)
    callers = set()

    def ask(source, user):
        def ban_one(logits, _):
            callers.add(threading.get_ident())
            logits.numpy()[400 + user] = -np.inf

        return source.generate(
            OPENING + str(user), max_tokens=30, seed=user, logprobs=True, edit_logits=ban_one
        ).finish()

    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda user: ask(many, user), range(12)))
    assert threading.get_ident() not in callers
    for user, result in enumerate(results):
        assert result.logprobs == ask(stories, user).logprobs
    assert sum(result.reused_tokens < len(stories.tokenize(OPENING)) for result in results) == 1
    assert many.generate(OPENING, cache_scope="other", max_tokens=1).finish().reused_tokens == 0
    assert (many.counts.running, many.counts.waiting) == (0, 0)


def test_one_thread_steps_and_polls_and_a_failure_reaches_only_its_reader(stories):
    many = weft.Scheduler(stories)
    good, cancelled = (many.generate("Once", max_tokens=9, temperature=0) for _ in range(2))
    bad = many.generate("Once", edit_logits=lambda *_: 1 / 0)
    many.generate("Dropped", edit_logits=lambda *_: pytest.fail("nobody holds this stream"))
    many.step()
    first = cancelled.poll().text
    cancelled.cancel()
    text = ""
    while many.step():
        text += good.poll().text
    assert text + good.poll().text == stories.generate("Once", max_tokens=9, temperature=0).finish().text
    assert (cancelled.finish().text, cancelled.result.reason) == (first, "cancelled")
    with pytest.raises(ZeroDivisionError):
        bad.poll()


def test_log_probabilities_are_the_log_softmax_of_the_logits_whatever_the_bias(stories):
    prompt = stories.tokenize("Once upon a", add_special=True)
    stream = stories.generate(prompt, max_tokens=4, top_logprobs=3, logit_bias={300: 100}, frequency_penalty=0.5)
    updates = list(stream.updates())
    assert stream.result.tokens == [update.tokens[0] for update in updates] == [300] * 4
    assert stream.result.text.encode() == 4 * stories.token_bytes(300)
    expected = torch.from_dlpack(stories.logits(prompt + [300] * 3, last=4)).double().log_softmax(-1)
    for row, update in zip(expected, updates, strict=True):
        (scores,) = update.logprobs
        assert scores.logprob == pytest.approx(row[300].item(), abs=1e-5)
        assert [token for token, _ in scores.best] == row.topk(3).indices.tolist()
        assert [value for _, value in scores.best] == pytest.approx(row.topk(3).values.tolist(), abs=1e-5)


@pytest.mark.parametrize("shared", [False, True])
def test_a_session_forks_saves_and_loads(stories, tmp_path, shared):
    def start():
        source = weft.Scheduler(stories) if shared else stories
        return weft.Session(source, chat_format="llama2", system=OPENING, max_tokens=8, seed=1)

    session = start()
    room = session.tokens_left
    first = session.reply("Hi").finish()
    assert session.tokens_left < room
    session.save(tmp_path / "talk")
    loaded = start()
    assert loaded.load(tmp_path / "talk") >= first.prompt_tokens
    twin = session.fork()
    replies = [each.reply("Go on").finish() for each in (twin, loaded, session)]
    assert len({reply.text for reply in replies}) == 1
    assert all(reply.reused_tokens >= first.prompt_tokens for reply in replies)
    assert session.messages == twin.messages == loaded.messages
    with pytest.raises(weft.FileError, match="missing"):
        session.load(tmp_path / "missing")


def test_a_required_call_comes_as_a_value_and_joins_the_session(data, tmp_path):
    folder = shutil.copytree(data / "llama" / "stories260K", tmp_path / "model")
    (folder / "chat_template.jinja").write_text(
        "{{ tools | tojson }}{% for m in messages %}[{{ m.role }}]{{ m.content }}{% for call in m.tool_calls %}"
        '<tool_call>{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}'
        "</tool_call>{% endfor %}{% endfor %}[assistant]"
    )
    schema = {"type": "object", "properties": {"hour": {"type": "integer", "minimum": 1, "maximum": 9}}}
    tools = [{"type": "function", "function": {"name": "wake", "parameters": schema | {"required": ["hour"]}}}]
    session = weft.Session(weft.Model(folder), tools=tools, required_tool="wake", seed=1)
    (call,) = [call for update in session.reply("Wake me").updates() for call in update.tool_calls]
    assert (call.name, list(call.arguments)) == ("wake", ["hour"])
    assert 1 <= call.arguments["hour"] <= 9
    assert session.messages[-1]["tool_calls"][0]["id"] == call.id
    result = {"role": "tool", "content": "Done", "tool_call_id": call.id}
    answer = session.reply([result], tool_choice="none", max_tokens=5).finish()
    assert answer.text
    assert not answer.tool_calls


def test_each_request_chooses_its_adapter_and_a_session_keeps_its_own(stories, data, tmp_path):
    base = transformers.AutoModelForCausalLM.from_pretrained(data / "llama" / "stories260K")
    torch.manual_seed(0)
    tuned = peft.get_peft_model(base, peft.LoraConfig(r=4, target_modules=["v_proj"], init_lora_weights=False))
    tuned.save_pretrained(tmp_path / "tuned")
    adapter = stories.open_adapter(tmp_path / "tuned")
    tokens = stories.tokenize("Once upon a time", add_special=True)
    right = tuned(torch.tensor([tokens])).logits[0].detach()
    for same in (adapter, adapter.scaled(0.5) + stories.open_adapter(tmp_path / "tuned", scale=0.5)):
        assert (torch.from_dlpack(stories.logits(tokens, stories.make_state(adapter=same))) - right).abs().max() < 1e-4

    many = weft.Scheduler(stories)
    streams = [many.generate(tokens, max_tokens=1, top_logprobs=1, adapter=each) for each in (adapter, None)]
    with_it, without = (stream.finish().logprobs[0].best[0][1] for stream in streams)
    assert with_it == pytest.approx(right[-1].log_softmax(0).max().item(), abs=1e-4)
    assert without != pytest.approx(with_it, abs=1e-3)

    session = weft.Session(many, chat_format="llama2", adapter=adapter, max_tokens=2)
    session.reply("Hi").finish()
    session.save(tmp_path / "talk")
    assert session.load(tmp_path / "talk") > 0
    assert weft.Session(many, chat_format="llama2").load(tmp_path / "talk") == 0


def test_a_draft_changes_no_bit(stories, data):
    path = data / "llama" / "stories260K"
    guessing = weft.Model(path, kv="f32", draft=weft.Model(path, weights="f16"))
    options = {"max_tokens": 12, "seed": 3, "logprobs": True}
    result = guessing.generate("Once", **options).finish()
    assert result.logprobs == stories.generate("Once", speculate=False, **options).finish().logprobs
    assert result.guessed_tokens > 0
