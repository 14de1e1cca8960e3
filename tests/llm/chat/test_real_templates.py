"""Every chat template that TRL installs: tools in the prompt, calls read back, malformed calls and results."""

import asyncio
import json
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest

from rl.llm import call_tools
from rl.llm.chat.template import Chat
from rl.llm.model import pretrained
from rl.llm.tasks.tools import tool_schema

if not (TRL := find_spec("trl")):
    pytest.skip("trl is not installed", allow_module_level=True)
FOLDER = Path(TRL.origin).parent / "chat_templates"
NAMES = sorted(path.stem for path in FOLDER.glob("*.jinja") if not path.stem.endswith("_training"))
ARGUMENTS = {"city": "75001", "days": 3, "hours": [6, 18], "exact": True}
QUESTION = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Rain?"}]
MARKUP = re.compile(r"<\|\w+\|>|<\|\w+>|<\w+\|>|<｜[\w▁]+｜>|<(?:start|end)_of_\w+>|</assistant>")


def forecast(city: str, days: int, hours: list[int], exact: bool = False, note: str | None = None) -> str:
    """Tell the weather."""
    return "drizzle"


def clock() -> str:
    """Tell the time."""
    return "midnight"


TOOLS = [tool_schema(forecast), tool_schema(clock)]


@cache
def chat_for(name, **options):
    """The tiny model's tokenizer, with the template's markup as special tokens. Its end token is a base model's."""
    template = (FOLDER / f"{name}.jinja").read_text()
    tokenizer = pretrained.load_tokenizer(pretrained.ModelSource("tiny"))
    tokenizer.chat_template = template
    tokenizer.add_special_tokens({"bos_token": "<s>", "eos_token": "</s>"})
    tokenizer.add_tokens(sorted(set(MARKUP.findall(template))), special_tokens=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pretrained, "load_tokenizer", lambda _: tokenizer)
        patch.setattr(pretrained, "end_ids", lambda *_: frozenset([tokenizer.eos_token_id]))
        return Chat("tiny", options=options)


def calling(*calls, **more):
    listed = [{"id": f"call_{n}", "function": {"name": name, "arguments": a}} for n, (name, a) in enumerate(calls)]
    return {"role": "assistant", "content": "", "tool_calls": listed, **more}


def sampled(chat, message, tools=TOOLS):
    """The ids of a model that says `message` as its template writes it, up to where a generator would stop it."""
    ids = chat.encode(chat.written([*QUESTION, message], tools))
    return ids[: next(at for at, token in enumerate(ids) if token in chat.end_ids) + 1]


def read(chat, ids, tools=TOOLS):
    return chat.reply(ids, tools, prompt=chat.encode(chat.render(QUESTION, tools)))


def calls_of(message):
    return [(c["function"]["name"], json.loads(c["function"]["arguments"])) for c in message.get("tool_calls", ())]


@pytest.mark.parametrize("name", NAMES)
def test_tools_calls_and_results_work_under(name):
    chat, both = chat_for(name), [("forecast", ARGUMENTS), ("clock", {})]
    prompt = chat.render(QUESTION, TOOLS)
    assert all(text in prompt for text in ("Be brief.", "Rain?", "Tell the weather.", "Tell the time."))
    assert chat.why_calls_are_unread is None

    answer = read(chat, sampled(chat, {"role": "assistant", "content": "No rain."}))
    assert {**answer, "content": answer["content"].strip()} == {"role": "assistant", "content": "No rain."}

    one = read(chat, ids := sampled(chat, calling(both[0])))
    assert calls_of(one) == both[:1] and not one["content"].strip()

    two = read(chat, sampled(chat, calling(*both)))
    assert calls_of(two) == (
        both[:1] if name.startswith(("gptoss", "llama3_1", "llama3_2")) and len(calls_of(two)) == 1 else both
    )
    two = chat.reply(chat.encode(""), False) | calling(*((n, json.dumps(a)) for n, a in both))
    history = chat.render([*QUESTION, two, *asyncio.run(call_tools(two, [forecast, clock]))], TOOLS)
    assert history.index("75001") < history.index("drizzle") < history.index("midnight")

    text = chat.decode(ids)
    broken = read(chat, chat.encode(text[: text.index("75001") + 3]) + ids[-1:])
    (told,) = asyncio.run(call_tools(broken, [forecast, clock]))
    assert not calls_of(broken) and "could not be read" in chat.render([*QUESTION, broken, told], TOOLS)

    for tool in ("forecast", None):
        opening = chat.call_opening(tool, TOOLS)
        rest = text[text.index("forecast") + len(opening.partition("forecast")[1] + opening.partition("forecast")[2]) :]
        assert calls_of(read(chat, chat.encode(opening + rest))) == both[:1]


@pytest.mark.parametrize(
    "name", ["qwen3", "qwen3_5_think", "glm4moe", "glm5", "gptoss", "gemma4_v5", "nemotron_3_nano", "mistral_large_4"]
)
def test_reasoning_is_split_off_and_a_call_within_it_is_not_run(name):
    chat = chat_for(name)
    draft = chat.text(sampled(chat, calling(("clock", {}))))
    draft = draft.rpartition(chat.reader.thinking.end)[2].replace("<|channel|>", "").strip()
    message = {"role": "assistant", "content": "No rain.", "reasoning_content": f"I could say {draft}."}
    assert read(chat, sampled(chat, message)) == message
    message = read(chat, sampled(chat, calling(("clock", {}), reasoning_content="Hm.")))
    assert (message["reasoning_content"], calls_of(message)) == ("Hm.", [("clock", {})])
    assert "Hm." in chat.render([*QUESTION, message], TOOLS, False)


def test_without_tools_think_tags_stay_for_format_rewards():
    chat, text = chat_for("qwen3"), "<think>Hm.</think>No."
    assert read(chat, chat.encode(text), [])["content"] == text


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3", "qwen3_5_think", "llama3_1", "gemma4", "gptoss", "smollm2"])
def test_a_stream_never_takes_back_what_it_has_given(name):
    chat = chat_for(name)
    prompt = chat.encode(chat.render(QUESTION, TOOLS))
    for message in calling(("clock", {}), content="One moment."), {"role": "assistant", "content": "No rain."}:
        text = chat.text(sampled(chat, {**message, "reasoning_content": "Hm."}))
        whole = chat.read(text, TOOLS, prompt)
        for end in range(len(text)):
            part = chat.certain(text[:end], True, prompt)
            assert whole.content.startswith(part.content) and whole.reasoning.startswith(part.reasoning)


def test_template_options_reach_the_template():
    plain, quiet = chat_for("qwen3"), chat_for("qwen3", enable_thinking=False)
    assert (
        quiet.render(QUESTION) == plain.render(QUESTION, options={"enable_thinking": False}) != plain.render(QUESTION)
    )
    with pytest.raises(ValueError, match="chat_template_kwargs has 'tokenize'"):
        plain.render(QUESTION, options={"tokenize": True})
