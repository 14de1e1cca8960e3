"""The lag gate, groups, filters and pools, with generators that need no model."""

import asyncio
import math
import threading
import time
from collections import Counter

import pytest

from rl.algorithms.grpo.assembly import make_runner
from rl.llm import Filter, Rollout, Task
from rl.llm.rollout.filters import gibberish, repetition
from rl.runtime import LocalRuntime
from tests.llm.helpers import MODULE, Scripted, at_random, env_of, grpo


@pytest.fixture
def runner():
    made = []

    def make(step=at_random, turns=1, tasks=None, **settings):
        tasks = tasks or Task("t", range(100), validation=range(5), env=env_of(step, turns))
        made.append(make_runner(grpo(tasks, **{"generators": Scripted(), **settings}).planned(), LocalRuntime()))
        made[-1].load("weights", 0)
        return made[-1]

    yield make
    for each in made:
        each.stop()


def step(runner):
    """The batch and the metrics of one step, with the books checked."""
    batch = runner.sample()[MODULE]
    runner.load("weights", runner.num_batches)
    metrics = runner.reduce_metrics()
    books = metrics["num_episodes_lifetime"]
    assert books["started"] == books["trained"] + books["dropped"] + books["in_flight"]
    return batch, metrics


def at_rest(runner):
    """The books, once no conversation is being played."""
    deadline = time.monotonic() + 20
    while runner._on_loop(lambda: runner._collector._playing and True):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return runner.reduce_metrics()["num_episodes_lifetime"]


@pytest.mark.parametrize("max_lag", [0, 1, 2])
def test_work_pauses_at_the_gate_until_weights_arrive(runner, max_lag):
    loop = runner(max_lag=max_lag, sample_timeout_s=20)
    for _ in range(max_lag + 1):
        loop.sample()
    assert at_rest(loop) == {"started": 8 * (max_lag + 1), "trained": 8 * (max_lag + 1), "dropped": 0, "in_flight": 0}
    loop.load("weights", 1)
    assert at_rest(loop)["in_flight"] == (8 if max_lag else 0)  # At lag 0, nothing runs between calls.
    batch = loop.sample()[MODULE]
    assert set(batch["weights_seq_no"][batch["loss_mask"]]) == {1}


def test_a_closed_gate_has_a_deadline(runner):
    loop = runner()
    loop.sample()
    object.__setattr__(loop._config, "sample_timeout_s", 0.1)
    with pytest.raises(TimeoutError, match="a batch of rollouts.*sample_timeout_s=0.1"):
        loop.sample()


def test_no_work_starts_for_a_step_beyond_the_last(runner):
    loop = runner(max_lag=3, max_steps=2)
    step(loop), step(loop)
    assert at_rest(loop)["started"] == 16


def test_concurrency_bounds_the_conversations(runner):
    now = Counter()

    async def slow(row, message, env):
        now["live"] += 1
        now["most"] = max(now["most"], now["live"])
        await asyncio.sleep(0.01)
        now["live"] -= 1
        return env.rng.random()

    batch, _ = step(runner(slow, max_lag=2, concurrency=9, prompts_per_batch=5))
    assert 4 <= now["most"] <= 9 and len(batch.terminated) == 20


def test_a_slow_group_holds_up_no_other_and_is_dropped_when_too_old(runner):
    release, first = threading.Event(), []

    async def first_hangs(row, message, env):
        first.append(env)
        while env is first[0] and not release.is_set():
            await asyncio.sleep(0.002)
        return env.rng.random()

    loop = runner(first_hangs, max_lag=1, max_off_policy_steps=2)
    assert [len(step(loop)[0].terminated) for _ in range(4)] == [8] * 4
    release.set()
    at_rest(loop)
    batch, metrics = step(loop)
    assert metrics["num_dropped"]["too_old"] == 4 and metrics["staleness_max"] <= 2 and len(batch.terminated) == 8


def test_a_failed_episode_is_counted_and_left_out_of_the_baseline(runner):
    rewards = iter([1.0, None, 0.0, 0.5])

    async def scripted(row, message, env):
        return next(rewards)

    batch, metrics = step(runner(scripted, prompts_per_batch=1, adv_divide_by_std=False))
    assert sorted(batch["advantages"][batch.ends]) == [-0.5, 0.5]
    assert metrics["num_dropped"] == {"failed": 1, "too_old": 0, "zero_advantage": 1, "gibberish": 0, "repetition": 0}
    assert metrics["tasks"]["t"]["reward_mean"] == 0.5 and metrics["tasks"]["t"]["failed_rate"] == 0.25


def test_validation_ends_although_episodes_fail(runner):
    async def odd_rows_fail(row, message, env):
        return 1 / (1 - row % 2)

    loop = runner(odd_rows_fail, evaluation_group_size=2, evaluation_concurrency=3)
    metrics = loop.wait(loop.start_validation(), "it").metrics["env_runners"]
    assert (metrics["num_episodes"], metrics["num_failed"], metrics["overall"]["reward_mean"]) == (10, 4, 1)


@pytest.mark.parametrize(
    ("mode", "stage", "is_full"), [("monitor", "after", True), ("enforce", "before", True), ("enforce", "after", False)]
)
def test_a_filter_before_batching_is_refilled_and_one_after_shrinks_the_batch(runner, mode, stage, is_full):
    seen = []
    filters = {
        "odd": Filter(lambda rollout: rollout.row % 2, mode, stage),
        "sees_all": lambda rollout: seen.append(rollout),
    }
    batch, metrics = step(runner(filters=filters, prompts_per_batch=6))
    assert (len(batch.terminated) == 24) == is_full and metrics["num_flagged"]["odd"] > 0
    assert metrics["num_dropped"]["odd"] == metrics["num_flagged"]["odd"] * (mode == "enforce")
    assert len(seen) == metrics["num_episodes"]


async def constant(row, message, env):
    return 0.2


async def broken(row, message, env):
    raise KeyError("the answer")


@pytest.mark.parametrize("max_lag", [0, 2])
@pytest.mark.parametrize(
    ("reward", "filters", "message"),
    [
        (constant, {}, "80 zero_advantage.*same reward.*'monitor'"),
        (constant, {"zero_advantage": {"stage": "before"}}, "zero_advantage.*same reward"),
        (broken, {}, "failed.*KeyError: 'the answer'"),
        (at_random, {"mine": lambda rollout: True}, "Loosen the filter 'mine'"),
    ],
)
def test_ten_empty_batches_end_the_run_with_the_cause(runner, reward, filters, message, max_lag):
    loop = runner(reward, filters=filters, max_lag=max_lag)
    with pytest.raises(ValueError, match=f"10 batches in a row were empty.*{message}"):
        loop.sample()
    assert loop.num_batches == 0


def test_the_built_in_filters():
    def said(tokens, logprobs):
        rollout = Rollout("t")
        rollout.add_turn([999], tokens, logprobs, [0] * len(tokens))
        return rollout

    unlikely = -math.log(900) - 2.1
    assert [
        gibberish(said([token], [logprob]), 900) for token, logprob in [(601, unlikely), (600, unlikely), (601, -8)]
    ] == [True, False, False]
    assert repetition(said([1] * 5, [-1, 0, 0, 0, -1]), 3) and not repetition(said([1] * 5, [0, 0, -0.02, 0, 0]), 3)


def test_a_broken_generator_or_filter_ends_the_run_with_its_own_error(runner):
    for settings in ({"generators": Scripted(lambda text, rng: 1 / 0)}, {"filters": {"mine": lambda rollout: 1 / 0}}):
        with pytest.raises(ZeroDivisionError):
            runner(**settings).sample()


def test_the_stale_pool_plays_its_share_of_turns_and_no_validation(runner):
    fresh, stale = [Scripted(), Scripted()], Scripted()
    settings = {"rollout_stale_ratio": 0.25, "stale_step": 3, "max_off_policy_steps": 0, "prompts_per_batch": 4}
    loop = runner(turns=3, generators=fresh, stale_generators=stale, **settings)
    results = [step(loop)[1] for _ in range(7)]
    assert fresh[0].loaded == fresh[1].loaded == list(range(8)) and stale.loaded == [0, 3, 6]
    assert len(stale.asked) / (7 * 16 * 3) == pytest.approx(0.25, abs=0.07)
    assert not any(result["num_dropped"]["too_old"] for result in results)
    first, second = ({text.split("<|end|>")[0] for text, _ in generator.asked} for generator in fresh)
    assert first and second and not first & second  # A group stays with one generator.
    before = len(stale.asked)
    loop.wait(loop.start_validation(), "it")
    assert len(stale.asked) == before
    loop.stop()
    assert stale.closed and fresh[0].closed


def test_tasks_have_their_own_metrics_and_advantages(runner):
    rewards = iter([1, 1, 0, 0] * 9)

    async def half(row, message, env):
        return next(rewards)

    async def large(row, message, env):
        return 10 + 10 * env.rng.random()

    tasks = [Task("half", [0], env=env_of(half), weight=2), Task("large", [0], env=env_of(large), pass_reward=99)]
    batch, metrics = step(runner(tasks=tasks, prompts_per_batch=3, adv_estimator="rloo", task_adv_norm=True))
    own = metrics["tasks"]["half"]
    assert own["pass_at"] == pytest.approx({"1": 0.5, "2": 5 / 6, "4": 1}) and own["reward_best_of_n"] == 1
    assert metrics["overall"]["reward_mean"] == pytest.approx((0.5 + metrics["tasks"]["large"]["reward_mean"]) / 2)
    assert [task["advantage_std"] for task in metrics["tasks"].values()] == pytest.approx([1, 1], abs=1e-4)
    assert batch["advantages"][batch["loss_mask"]].std() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("max_lag", [0, 2])
@pytest.mark.parametrize("steps", [2, 3])  # Mid-epoch, and at an epoch's end.
def test_a_resumed_loop_skips_no_prompt(runner, max_lag, steps):
    def trained(loop, count):
        return [rollout.row for _ in range(count) if step(loop) for rollout in loop.last_rollouts]

    settings = {"tasks": Task("t", range(6), env=env_of(at_random)), "max_lag": max_lag, "max_steps": 6, "seed": None}
    first, second = runner(**settings), runner(**settings)
    rows = trained(first, steps)
    second.set_state(first.get_state())
    assert Counter(rows + trained(second, 6 - steps)) == dict.fromkeys(range(6), 8)
