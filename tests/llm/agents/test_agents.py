import asyncio
import json
import subprocess
import sys
import threading

import numpy as np
import openai
import pytest

from rl.llm import Task
from tests.llm.helpers import Scripted, chat, grpo, plain_logprobs

CALL = '<tool_call>{"name": "add", "arguments": {"a": 1, "b": 2}}</tool_call>'
ADD = {"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}


def user(text):
    return {"role": "user", "content": text}


async def ask(client, *messages, **options):
    reply = await client.chat.completions.create(model="any", messages=list(messages), **options)
    return reply.choices[0].message


def played(agent, reply=None, task=None, rows=("q",), **settings):
    """The rollouts of one validation, with a scripted generator."""
    task = Task("t", validation=list(rows), agent=agent, **task or {})
    generator = Scripted(reply) if reply else Scripted()
    with grpo(task, **{"generators": generator, "max_new_tokens": 80} | settings).build() as algo:
        runner = algo.env_runner_group
        return runner.wait(runner.start_validation(), "the episodes").rollouts


def texts(rollout):
    return sorted(chat().decode(sequence.tokens) for sequence in rollout.sequences)


def test_compaction_retries_and_sub_agents_are_one_episode_with_the_samplers_tokens():
    seen = []

    async def agent(row, client):
        options = {"extra_body": {"return_token_ids": True}, "model": "any"}

        async def call(*messages):
            choice = (await client.chat.completions.create(messages=list(messages), **options)).choices[0]
            seen.append(choice.token_ids)
            return choice.message

        first = await call(user(row))
        await call(user(row))
        await asyncio.gather(call(user("helper 1")), call(user("helper 2")))
        await call(user(row), first, user("go on"))
        await call(user("summary"))
        return 1

    with grpo(Task("t", validation=["q"], agent=agent)).build() as algo:
        runner = algo.env_runner_group
        (rollout,) = runner.wait(runner.start_validation(), "the episode").rollouts
        model = algo.get_module().to_transformers()
    assert (rollout.turns, rollout.reward, rollout.status) == (6, 1, "completed")
    assert sorted(rollout.sampled()[0]) == sorted(token for ids in seen for token in ids)
    assert len(rollout.sequences) == len(rollout.info["conversations"]) == 5
    for sequence in rollout.sequences:
        mask = np.array(sequence.mask[1:])
        expected = plain_logprobs(model, sequence.tokens).detach().numpy()[mask]
        np.testing.assert_allclose(np.array(sequence.logprobs[1:])[mask], expected, atol=1e-4)


def test_two_branches_from_one_reply_train_on_it_once():
    async def agent(row, client):
        first = await ask(client, user(row))
        for branch in "xy":
            await ask(client, user(row), first, user(branch))
        return 0

    (rollout,) = played(agent, lambda text, rng: "ab")
    assert (len(rollout.sequences), rollout.num_sampled) == (2, 9)


def test_ids_that_the_tokenizer_would_not_choose_are_kept_when_calls_merge():
    spelt_out = [*(chat().encode(c)[0] for c in '", "arguments": {'), 0]

    async def agent(row, client):
        await ask(client, user(row), await ask(client, user(row)), user("more"))
        return 0

    (rollout,) = played(agent, lambda text, rng: spelt_out)
    assert len(rollout.sequences) == 1 and rollout.sampled()[0].tolist() == spelt_out * 2


def test_a_step_trains_on_an_agent_whose_outcome_reward_functions_score():
    async def agent(row, client):
        return {"said": (await ask(client, user(row["question"]))).content}

    def first_token(outcome, completions, completion_ids, question):
        assert [each["said"] for each in outcome] == completions and set(question) == {"q"}
        return [ids[0] for ids in completion_ids]

    with grpo(Task("t", [{"question": "q"}], agent=agent, reward_funcs=first_token)).build() as algo:
        result = algo.train()
    assert result["env_runners"]["num_failed"] == 0 and result["env_runners"]["overall"]["metrics"]["first_token"] > 0
    assert result["learners"]["default_policy"]["mismatch_kl"] < 1e-6


def test_a_bad_agent_fails_only_its_own_episode():
    release = threading.Event()

    async def agent(row, client):
        if row == "silent":
            return 1
        await ask(client, user(row))
        if row == "blocks":
            release.wait(60)
        if row == "hangs":
            await asyncio.sleep(60)
        if row == "exits":
            sys.exit(1)
        return {"crashes": lambda: 1 / 0, "text": lambda: "good"}.get(row, lambda: 1)()

    causes = {"silent": "never got a reply", "blocks": "env_timeout_s", "hangs": "env_timeout_s", "exits": "SystemExit"}
    causes |= {"crashes": "ZeroDivisionError", "text": "must be a finite number"}
    *bad, good = played(agent, rows=[*causes, "fine"], env_timeout_s=4)
    release.set()
    assert all(causes[rollout.row] in rollout.error for rollout in bad)
    assert (good.status, good.reward) == ("completed", 1)


def test_an_agent_that_never_stops_is_cut_off_and_punished():
    async def agent(row, client):
        while True:
            await ask(client, user(row))

    (rollout,) = played(agent, max_turns=3, incomplete_punishment=-2)
    assert (rollout.status, rollout.turns, rollout.reward) == ("incomplete", 3, -2)


def test_an_agent_can_compact_after_the_context_overflows():
    async def agent(row, client):
        with pytest.raises(openai.BadRequestError) as refusal:
            await ask(client, user("long " * 40))
        await ask(client, user("short"))
        return refusal.value.code == "context_length_exceeded"

    (rollout,) = played(agent, max_total_len=100)
    assert (rollout.status, rollout.reward) == ("completed", 1)


def test_a_plain_agent_hands_its_url_to_another_process_and_it_ends_with_the_episode():
    script = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1], sys.argv[2].encode()).read().decode())"
    urls = []

    def agent(row, client):
        urls.append(url := f"{client.base_url}chat/completions")
        command = [sys.executable, "-S", "-c", script, url, json.dumps({"messages": [user(row)]})]
        return json.loads(subprocess.check_output(command, timeout=30))["choices"][0]["message"]["content"] == "hi"

    assert [rollout.reward for rollout in played(agent, lambda text, rng: "hi", rows="ab")] == [1, 1]
    assert len(set(urls)) == 2


def test_streams_stops_choices_and_required_calls():
    async def agent(row, client):
        create = client.chat.completions.create
        async with client.chat.completions.stream(
            model="any", messages=[user("tool")], tools=[ADD | {"function": {**ADD["function"], "strict": True}}]
        ) as stream:
            streamed = (await stream.get_final_completion()).choices[0]
        assert (streamed.finish_reason, streamed.message.tool_calls[0].function.name) == ("tool_calls", "add")
        assert (await ask(client, user("x"), stop="two")).content == "one "
        assert len((await create(model="any", messages=[user("x")], n=2)).choices) == 2
        with pytest.raises(openai.BadRequestError, match="frequency_penalty"):
            await ask(client, user("x"), frequency_penalty=1)
        forced = await client.responses.create(
            model="any", input="x", tools=[{"type": "function", "name": "add"}], tool_choice="required"
        )
        assert forced.output[-1].name == "add"
        return 1

    def reply(text, rng):
        begun = text.rpartition("<|assistant|>")[2]
        return CALL.removeprefix(begun) if begun or "<|user|>tool" in text else "one two"

    (rollout,) = played(agent, reply)
    assert (rollout.error, rollout.turns) == (None, 5)


def test_responses_go_on_from_an_earlier_one():
    async def agent(row, client):
        first = await client.responses.create(model="any", input=row)
        return (
            await client.responses.create(model="any", input="more", previous_response_id=first.id)
        ).output_text == "b"

    (rollout,) = played(agent, lambda text, rng: "b" if "more" in text else "a")
    assert rollout.reward == 1
    assert texts(rollout) == ["<|user|>q<|end|><|assistant|>a<|end|><|user|>more<|end|><|assistant|>b<|end|>"]


def test_agents_that_share_the_event_loop_can_share_a_semaphore():
    one_at_a_time = asyncio.Semaphore(1)

    async def agent(row, client):
        async with one_at_a_time:
            await ask(client, user(row))
        return 1

    assert [rollout.reward for rollout in played(agent, task={"share_event_loop": True}, rows="abc")] == [1] * 3


def test_a_broken_generator_ends_the_run_whatever_the_agent_catches():
    async def agent(row, client):
        with pytest.raises(openai.InternalServerError):
            await ask(client, user(row))
        return 1

    with pytest.raises(ZeroDivisionError):
        played(agent, lambda text, rng: 1 / 0)


@pytest.mark.parametrize("api", ["OpenAIChatCompletionsModel", "OpenAIResponsesModel"])
def test_the_openai_agents_sdk_runs_its_tool_loop_as_one_sequence(api):
    agents = pytest.importorskip("agents")

    @agents.function_tool
    def add(a: int, b: int) -> int:
        return a + b

    async def agent(row, client):
        own = agents.Agent(name="adder", instructions="Add.", tools=[add], model=getattr(agents, api)("any", client))
        result = await agents.Runner.run(own, row, run_config=agents.RunConfig(tracing_disabled=True))
        return result.final_output == "three"

    (rollout,) = played(agent, lambda text, rng: "three" if "<|tool|>3" in text else CALL)
    assert (rollout.error, rollout.reward, rollout.turns, len(rollout.sequences)) == (None, 1, 2, 1)


@pytest.mark.parametrize("extra", [{"env": dict}, {"game": dict}, {"tools": [len]}])
def test_an_agent_brings_its_own_loop_and_tools(extra):
    with pytest.raises(ValueError, match="task 't'"):
        grpo(Task("t", ["q"], agent=ask, **extra)).build()
