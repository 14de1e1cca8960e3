"""Templates, tokenizers and data that are not what a first test would assume."""

import json

import numpy as np
import pyarrow.parquet
import pytest
import transformers
from tokenizers import processors

from rl.llm import Task, TextEnv, make_tiny_model
from rl.llm.chat.template import Chat
from rl.llm.generation.sampling import Request
from rl.llm.rollout.chat_data import ChatData
from rl.llm.tasks.rows import read_rows
from rl.llm.tasks.task import LoadedTask
from tests.llm.helpers import MODULE, chat, engine_for, grpo, run_engine, vowels

TURNS = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}BODY{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
ODD_CALLS = TURNS.replace(
    "BODY",
    "{% for c in m.tool_calls or [] %}"
    "RUN {{ c.function.name }} {{ c.function.arguments | tojson }};{% endfor %}<|end|>",
)
HI = [{"role": "user", "content": "Hi"}]


def ring() -> str:
    return "rung"


def test_a_call_within_think_tags_is_not_run_even_if_the_template_knows_no_reasoning():
    call = '<tool_call>{"name": "ring", "arguments": {}}</tool_call>'
    for text in f"<think>{call}</think>Done.", f"<think>{call}":
        assert chat().reply(chat().encode(text), True) == {"role": "assistant", "content": text}
    message = chat().reply(chat().encode(f"<think>{call}</think>{call}"), True)
    assert (message["content"], len(message["tool_calls"])) == (f"<think>{call}</think>", 1)


def test_calls_in_an_unknown_format_are_refused_before_training():
    with pytest.raises(ValueError, match=r"No parser is known.*tool_parser"):
        grpo(Task("t", ["q"], tools=[ring], reward_funcs=vowels), chat_template=ODD_CALLS).build()


def test_the_models_own_response_template_reads_its_replies(tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(make_tiny_model(tmp_path))
    call = {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}}
    calls = {"open_pattern": r"RUN (?P<name>\w+) ", "close": ";", "content": "json", "repeats": True, "transform": call}
    fields = {"thinking": {"open": "((", "close": "))"}, "tool_calls": calls, "content": {}}
    tokenizer.chat_template, tokenizer.response_template = (
        ODD_CALLS,
        {"start_anchor": "<|assistant|>", "fields": fields},
    )
    tokenizer.save_pretrained(tmp_path)
    using = Chat(str(tmp_path))
    message = using.reply(using.encode('hm))So.RUN ring {"n": 1};'), True, prompt=using.encode("<|assistant|>(("))
    assert (message["reasoning_content"], message["content"], using.why_calls_are_unread) == ("hm", "So.", None)
    assert message["tool_calls"][0]["function"] == {"name": "ring", "arguments": '{"n": 1}'}
    assert "invalid_tool_call" in using.reply(using.encode("RUN ring {oops};"), True)


@pytest.mark.parametrize("template", [None, TURNS.replace("BODY", "<|end|>"), "{{ bos_token }}" + TURNS])
def test_a_base_model_gets_one_start_token(tmp_path, template):
    make_tiny_model(tmp_path)
    (tmp_path / "chat_template.jinja").unlink()
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path, bos_token="<|system|>")
    start = ("<|system|>", tokenizer.bos_token_id)
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing("<|system|> $A", special_tokens=[start])
    tokenizer.save_pretrained(tmp_path)
    using = Chat(str(tmp_path), template)
    ids = using.encode(using.render(HI))
    assert ids[0] == start[1] and ids.count(start[1]) == 1


def test_the_token_that_ends_a_turn_ends_a_reply():
    assert Chat("tiny", TURNS.replace("BODY", "<|tool|>\n")).end_ids == {*chat().end_ids, *chat().encode("<|tool|>")}
    assert chat().end_ids == {0}


def test_a_stop_string_ends_a_reply_and_stays_in_it():
    engine, request = engine_for(grpo(), end_ids=()), {"prompt": [5, 6], "max_tokens": 40, "seed": 0}
    ids = [token.token for token in run_engine(engine, [Request(**request)])[0]]
    at = next(at for at in range(3, 39) if chat().decode(ids[at : at + 2]).isascii())
    stop = chat().decode(ids[at : at + 2])
    cut = run_engine(engine, [Request(**request, stop=[stop])])[0]
    assert [token.token for token in cut] == ids[: at + 2] and cut[-1].finish == "stop"


def test_sft_on_a_prompt_and_a_completion_trains_on_the_completion_alone():
    row = {"prompt": [*HI, {"role": "assistant", "content": "Wrong."}, *HI], "completion": "Right."}
    batch = ChatData(chat(), [row], 100, 0).sample(1)[MODULE]
    assert chat().decode(batch["tokens"][batch["loss_mask"]]) == "Right.<|end|>"


def test_rows_are_the_same_from_every_kind_of_table(tmp_path):
    pandas, datasets = pytest.importorskip("pandas"), pytest.importorskip("datasets")

    def row(argument, tags):
        call = {"function": {"name": "f", "arguments": {argument: "x"}}}
        return {"messages": [*HI, {"role": "assistant", "content": "", "tool_calls": [call]}], "tags": tags}

    rows = [row("city", [1, 2]), row("song", None)]
    table, parquet = pyarrow.Table.from_pylist(rows), tmp_path / "a.parquet"
    pyarrow.parquet.write_table(table, parquet)
    for number, own in enumerate(rows):
        (tmp_path / f"{number}.jsonl").write_text(json.dumps(own))
    files = [str(tmp_path / "0.jsonl"), tmp_path / "1.jsonl"]
    for data in parquet, table, pandas.read_parquet(parquet), datasets.Dataset(table), files:
        assert [found for _, found in read_rows(data, "data")] == rows
    assert read_rows(["Open a.csv"], "data")[0][1] == "Open a.csv"
    assert LoadedTask(Task("t", files, env=TextEnv)).rows == files
    with pytest.raises(ValueError, match=r"missing.jsonl"):
        read_rows(["missing.jsonl"], "data")


@pytest.mark.parametrize(
    "row", [{"prompt": "q", "image": np.zeros((2, 2))}, {"prompt": [{"role": "user", "content": [{"type": "image"}]}]}]
)
def test_a_picture_is_refused(row):
    with pytest.raises(ValueError, match="only text reaches the model"):
        LoadedTask(Task("t", [row], reward_funcs=vowels))
