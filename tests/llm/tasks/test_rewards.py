"""Reward functions as TRL's users write them."""

import asyncio
import signal
import threading
import time
from functools import partial

import numpy as np
import pytest
import torch
import transformers

from rl.llm import Task, make_tiny_model
from rl.llm.tasks import main_thread
from rl.llm.tasks.rewards import Rewards, reward_columns
from tests.llm.helpers import Scripted, chat, grpo

MONITOR = {"zero_advantage": "monitor"}


def scores(functions, completions, timeout_s=30, prompt="q", concurrency=8):
    rewards = Rewards(functions, [1.0] * len(functions), concurrency)
    return asyncio.run(rewards.score([reward_columns({}, prompt, c, [1]) for c in completions], timeout_s))


def one_step(task, reply=None, **settings):
    """The episodes of a step."""
    generator = Scripted(reply) if reply else Scripted()
    with grpo(task, generators=generator, filters=MONITOR, **settings).build() as algo:
        algo.train()
        return algo.env_runner_group.last_rollouts


def test_a_function_sees_each_group_whole():
    seen = []

    def rank(prompts, completions):
        seen.append(prompts)
        return np.arange(len(completions))

    rollouts = one_step(Task("t", ["a", "b"], reward_funcs=rank))
    assert sorted(seen) == [["a"] * 4, ["b"] * 4] and [r.reward for r in rollouts] == [0, 1, 2, 3] * 2


def test_an_error_costs_its_own_episode_and_the_rest_are_still_a_group():
    def share(completions):
        return [int(text) / len(completions) for text in completions]

    first, failed, last = scores([share], ["2", "x", "4"])
    assert (first.reward, last.reward) == (1, 2) and isinstance(failed, ValueError)


def test_a_function_written_for_one_completion_still_works():
    assert [s.reward for s in scores([lambda completions: [len(completions[0])]], ["a", "bb"])] == [1, 2]


def test_functions_with_one_name_get_a_metric_each():
    def pays(completions, amount):
        return [amount] * len(completions)

    (score,) = scores([partial(pays, amount=amount) for amount in (1, 5, 7)], ["a"])
    assert score.parts == {"pays": 1, "pays_2": 5, "pays_3": 7}


def test_calls_are_limited():
    under_way, most = set(), []

    async def judge(completions):
        under_way.add(mark := object())
        await asyncio.sleep(0.01)
        most.append(len(under_way))
        under_way.remove(mark)
        return [1] * len(completions)

    one_step(Task("t", ["q"], reward_funcs=[judge] * 3, reward_concurrency=2), prompts_per_batch=3)
    assert max(most) == 2


def test_a_semaphore_at_module_level_serves_two_builds():
    room = asyncio.Semaphore(1)

    async def judge(completions):
        async with room:
            await asyncio.sleep(0.01)
        return [1] * len(completions)

    for _ in range(2):
        assert {r.status for r in one_step(Task("t", ["q"], reward_funcs=judge), prompts_per_batch=3)} == {"completed"}


@pytest.mark.parametrize("max_lag", [0, 1])
def test_math_verify_works_where_its_errors_are_swallowed(max_lag):
    math_verify = pytest.importorskip("math_verify")

    def accuracy(completions, answer):
        try:
            pairs = zip(map(math_verify.parse, answer), map(math_verify.parse, completions))
            return [float(math_verify.verify(*pair)) for pair in pairs]
        except Exception:
            return [0.0] * len(completions)

    task = Task("t", [{"prompt": "Half?", "answer": r"$\frac{1}{2}$"}], reward_funcs=accuracy)
    rollouts = one_step(task, lambda _, rng: rng.choice(["$0.5$", "$2$"]), max_new_tokens=8, max_lag=max_lag)
    assert {(r.messages[-1]["content"], r.reward) for r in rollouts} == {("$0.5$", 1), ("$2$", 0)}


def test_a_function_that_hangs_on_the_main_thread_meets_the_deadline():
    with pytest.raises(TimeoutError, match="env_timeout_s"):
        asyncio.run(main_thread.call(partial(time.sleep, 30), 0.05))


def test_signals_are_refused_with_the_cure_where_there_is_no_main_thread():
    def alarmed(completions):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)

    found = []
    thread = threading.Thread(target=lambda: found.extend(scores([alarmed], ["a"])))
    thread.start()
    thread.join()
    assert "Build and train on the main thread" in str(found[0])


def test_a_reward_model_can_be_named(tmp_path):
    folder = make_tiny_model(tmp_path / "judge")
    with pytest.raises(ValueError, match="scores would be random"):
        Rewards([folder], [1], 1)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder, num_labels=1)
    model.save_pretrained(folder)
    prompt, said = [{"role": "user", "content": "q"}], [{"role": "assistant", "content": "a"}]
    expected = model(torch.tensor([chat().encode(chat().render([*prompt, *said], (), False))])).logits.item()
    for given in folder, model:
        assert scores([given], [said], prompt=prompt)[0].parts == {"judge": pytest.approx(expected)}


def test_the_advantage_estimator_can_be_a_function():
    task = Task("t", ["q"], reward_funcs=lambda completions: list(range(len(completions))))
    rollouts = one_step(task, adv_estimator=lambda rewards: rewards - rewards.max())
    assert [r.advantage for r in rollouts[:4]] == [-3, -2, -1, 0]
    with pytest.raises(ValueError, match="adv_estimator returned"):
        one_step(task, adv_estimator=np.mean)


def test_crashing_a_tool_does_not_escape_the_reward():
    def divide(by: int) -> float:
        return 1 / by

    def reply(text, rng):
        return "done" if "Error" in text else '<tool_call>{"name": "divide", "arguments": {"by": 0}}</tool_call>'

    task = Task("t", ["q"], tools=[divide], reward_funcs=lambda completions: [-1] * len(completions))
    rollout = one_step(task, reply, max_new_tokens=32)[0]
    assert (rollout.reward, rollout.messages[2]["content"]) == (-1, "Error: ZeroDivisionError: division by zero")
