"""Whole runs on the tiny model."""

import asyncio
import functools
import json
import os
import re
import signal
import sys
import threading
from pathlib import Path

import pytest
import torch
import transformers
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rl
from rl.checkpoint.checkpoint import Checkpoint
from rl.llm import Rollout, Task
from rl.run.llm_run import conversation_text
from rl.run.step_folders import MARKER
from tests.helpers import same
from tests.llm.helpers import MODULE, at_random, env_of, grpo, plain_logprobs, vowels
from tests.processes import run_forked

DOCS = Path(__file__).parents[2] / "docs"


async def jittery(row, message, env):
    await asyncio.sleep(int.from_bytes(os.urandom(1)) / 30_000)
    return env.rng.random()


@pytest.mark.parametrize(
    "settings", [{"max_lag": 0}, {"max_lag": 2, "lora_rank": 16, "dtype": "bfloat16"}], ids=["full", "lora"]
)
def test_the_held_out_reward_rises(build, settings, tmp_path):
    # LoRA leaves the head frozen, and the default width's cannot give any token more than a third of the probability.
    settings = {**settings, "model": rl.llm.make_tiny_model(tmp_path, width=128, layers=1)}
    settings = {**settings, "filters": {"zero_advantage": "monitor"}}  # Or the run ends once the task is solved.
    algo = build(grpo(**settings, lr=5e-3, max_steps=25, group_size=16, max_new_tokens=2, evaluation_group_size=64))
    before = algo.evaluate()["env_runners"]["overall"]["reward_mean"]
    results = algo.fit()
    assert algo.evaluate()["env_runners"]["overall"]["reward_mean"] > before + 0.15
    assert max(result["env_runners"]["staleness_max"] for result in results) >= min(settings["max_lag"], 1)
    assert settings["max_lag"] or all(result["learners"][MODULE]["mismatch_kl"] < 1e-6 for result in results)


def test_a_resumed_synchronous_run_equals_an_unbroken_one_bit_for_bit(build, tmp_path):
    tasks = [Task(name, range(3), env=env_of(jittery, turns)) for name, turns in (("a", 1), ("b", 3))]
    schedulers = functools.partial(torch.optim.lr_scheduler.ExponentialLR, gamma=0.5)
    config = grpo(tasks, concurrency=8, prompts_per_batch=3, num_epochs=2, num_minibatches=2, lr_schedulers=schedulers)
    unbroken = build(config.training(max_steps=3, kl_coeff=0.1))
    assert unbroken.fit()[-1]["learners"][MODULE]["default_optimizer_learning_rate"] == 1e-3 * 0.5**6
    with config.checkpointing(save_path=tmp_path, save_interval=1).build() as algo:
        algo.train()
    resumed = build(config)
    assert len(resumed.fit()) == 2 and same(resumed.get_weights(), unbroken.get_weights())


def test_exactly_max_steps_run_and_the_last_loads_with_transformers(build, tmp_path, capsys):
    config = grpo(max_steps=5, max_lag=1, save_path=tmp_path, save_interval=2, max_checkpoints=2, console=True)
    with config.evaluation(evaluation_interval=2, evaluation_before_training=True).build() as algo:
        results, expected = algo.fit(), plain_logprobs(algo.get_module(), [5, 6, 7])
    assert sorted(path.name for path in tmp_path.glob("global_step_*")) == ["global_step_4", "global_step_5"]
    assert (tmp_path / MARKER).read_text() == "5" and results[-1]["evaluation"]["version"] == 5
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "global_step_5")
    assert torch.allclose(plain_logprobs(model, [5, 6, 7]), expected, atol=1e-6)
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "global_step_5").chat_template

    printed = capsys.readouterr().out
    assert re.findall(r"validation at step (\d)", printed) == list("0245") and "step   5/5  reward" in printed
    assert "=== step 5, t: reward" in (tmp_path / "samples.txt").read_text()
    for folder, tag, steps in (
        ("", "env_runners/tasks/t", [1, 2, 3, 4, 5]),
        ("validation", "evaluation/env_runners/overall", [0, 2, 4, 5]),
    ):
        events = EventAccumulator(str(tmp_path / folder)).Reload()
        assert [event.step for event in events.Scalars(f"{tag}/reward_mean")] == steps

    again = build(config)
    assert again.finished and again.fit() == []
    with pytest.raises(ValueError, match="max_steps=5"):
        again.train()


def test_a_failed_save_leaves_the_last_step_and_a_wrong_marker_is_named(build, tmp_path, monkeypatch):
    task = Task("t", ["q"], reward_funcs=functools.partial(vowels, unpicklable=threading.Lock()))
    config = grpo(task, save_path=tmp_path, save_interval=1, max_checkpoints=1)
    with config.build() as algo:
        algo.train()
        monkeypatch.setattr(algo, "get_state", lambda: Path("/dev/full").write_text("x"))
        with pytest.raises(OSError, match="No space"):
            algo.train()
    with config.build() as algo:
        assert algo.train()["training_iteration"] == 2
    assert [json.loads(line)["training_iteration"] for line in (tmp_path / "result.jsonl").open()] == [1, 2]
    (tmp_path / MARKER).write_text("7\n")
    with pytest.raises(ValueError, match=r"says '7', but the steps saved there are \[2\]"):
        config.build()


def test_validation_stays_at_one_version_while_training_goes_on(build):
    release = threading.Event()

    class Waits(env_of(at_random)):
        async def reset(self, task):
            while task == "held out" and not release.is_set():
                await asyncio.sleep(0.005)
            return await super().reset(task)

    found = []
    task = Task("t", range(9), validation=["held out"], env=Waits)
    algo = build(grpo(task, max_lag=1, max_steps=6, lr=0.05, evaluation_before_training=True))
    algo.training_run.validation = lambda metrics, rollouts: found.extend(rollouts)
    first = algo.get_module().to_transformers()
    assert not any("evaluation" in algo.train() for _ in range(5))
    release.set()
    assert algo.train()["evaluation"]["version"] == 0
    (sequence,) = found[0].sequences
    expected = plain_logprobs(first, sequence.tokens)[sequence.mask[1:]]
    assert found[0].sampled()[1] == pytest.approx(expected.tolist(), abs=1e-4)


def test_training_goes_on_after_an_interrupted_update(build, monkeypatch):
    algo = build(grpo(max_steps=2, sample_timeout_s=20))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(algo.learner_group, "update", lambda *_, **__: 1 / 0)
        algo.train()
    assert [result["env_runners"]["staleness_max"] for result in algo.fit()] == [0, 0]


def test_the_learner_groups_filter_freezes_the_model(build):
    algo = build(grpo(policies_to_train=[]))
    before = algo.get_weights()
    algo.train(), algo.train()
    assert same(algo.get_weights(), before)


def test_stop_leaves_no_thread_and_closes_envs_in_flight():
    closed, before = [], set(threading.enumerate())

    async def late_ones_hang(row, message, env):
        closed.append(False)
        await asyncio.sleep(99 * (closed.count(False) > 8))
        return env.rng.random()

    class Env(env_of(late_ones_hang)):
        async def close(self):
            closed.append(True)

    with grpo(
        Task("t", range(9), env=Env), max_lag=1, concurrency=8, group_size=8, prompts_per_batch=1
    ).build() as algo:
        started = algo.train()["env_runners"]["num_episodes_lifetime"]["started"]
    assert sum(closed) == started == 16
    assert not [
        thread for thread in set(threading.enumerate()) - before if thread.name in ("generator", "conversations")
    ]


def test_supervised_training_fits_its_data_and_resumes(build, tmp_path):
    data = [{"prompt": f"q{n}", "completion": "yes"} for n in range(5)]
    config = rl.SFTConfig().rl_module(model="tiny").environment(data=data).reporting(console=False).debugging(seed=0)
    unbroken = build(config.training(max_steps=20, prompts_per_batch=2, lr=1e-2))
    losses = [result["learners"][MODULE]["total_loss"] for result in unbroken.fit()]
    assert losses[-1] < 0.1 * losses[0]
    with config.checkpointing(save_path=tmp_path).copy().training(max_steps=7).build() as algo:
        algo.fit()
    resumed = build(config)
    assert len(resumed.fit()) == 13 and same(resumed.get_weights(), unbroken.get_weights())


def fixture_config(algo):
    """What the checkpoints in tests/fixtures were saved from, after one step."""
    lora = {"lora_rank": 1, "lora_targets": ["v_proj"], "console": False, "lr": 0.01, "seed": 0}
    sft = rl.SFTConfig().rl_module(model="tiny").environment(data=[{"prompt": "q", "completion": "a"}])
    dpo = rl.DPOConfig().rl_module(model="tiny").environment(data=[{"prompt": "q", "chosen": "a", "rejected": "b"}])
    return {"GRPO": grpo(), "SFT": sft, "DPO": dpo}[algo].update_from_dict(lora)


@pytest.mark.parametrize("name", ["GRPO", "SFT"])
def test_a_released_checkpoint_opens_whole(build, name):
    folder, algo = DOCS.parent / "tests/fixtures/checkpoints" / name, build(fixture_config(name))
    algo.restore(folder)
    saved, state = Checkpoint(folder).state(), algo.get_state()
    learner = state["learner_group"]["learner"]
    assert not any(learner.pop("gradient_steps").values())  # The release did not count them.
    assert same(learner, saved["learner_group"]["learner"])
    assert state["env_runner_group"] == saved["env_runner_group"] and algo.train()["training_iteration"] == 2


def go_on(folder):
    """The second step of the runs that are saved in `folder`."""
    for name in "GRPO", "SFT":
        with fixture_config(name).build() as algo:
            algo.restore(f"{folder}/{name}")
            algo.train()
            torch.save(algo.get_weights(), f"{folder}/{name}.pt")


def test_a_run_resumed_in_a_new_process_is_the_unbroken_one(build, tmp_path):
    runs = {name: build(fixture_config(name)) for name in ("GRPO", "SFT")}
    for name, algo in runs.items():
        algo.train()
        algo.save(tmp_path / name)
        algo.train()
    run_forked("-c", f"from {__name__} import go_on; go_on({str(tmp_path)!r})")
    assert all(same(torch.load(tmp_path / f"{name}.pt"), algo.get_weights()) for name, algo in runs.items())


@pytest.mark.parametrize("name", ["GRPO", "SFT"])
def test_with_a_rate_of_0_a_restored_run_changes_nothing(build, name):
    algo = build(fixture_config(name).training(lr=0))
    algo.restore(DOCS.parent / "tests/fixtures/checkpoints" / name)
    before = algo.get_weights()
    assert algo.train()["learners"][MODULE]["num_module_steps_trained"] > 0 and same(algo.get_weights(), before)


def test_a_language_model_is_no_policy_to_load():
    with pytest.raises(ValueError, match="language model"):
        rl.load_policy(DOCS.parent / "tests/fixtures/checkpoints/GRPO")


def test_weights_and_biases_gets_the_metrics_offline(tmp_path, monkeypatch):
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    with grpo(max_steps=1, evaluation_interval=1, wandb={"mode": "offline", "dir": tmp_path}).build() as algo:
        algo.fit()
    sys.modules["wandb"].teardown()
    (log,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert b"env_runners/tasks/t/reward_mean" in log.read_bytes() and b"evaluation/env_runners/" in log.read_bytes()


def test_what_the_model_says_cannot_pass_for_a_heading():
    said = [{"role": "assistant", "content": "\x1b[2Ja\n=== step 9\r=== step 8"}]
    text = conversation_text("step 1", Rollout("t", messages=said))
    assert len(re.findall("^===", text, re.MULTILINE)) == 1 and not {"\x1b", "\r"} & set(text)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": None}, r"rl_module\(model"),
        ({"model": "/no/such/folder"}, "cannot be loaded"),
        ({"tasks": []}, "nothing to train on"),
        ({"tasks": Task("t", validation=["q"], reward_funcs=vowels)}, "No task has data"),
        ({"gamma": 0.9}, "gamma does not apply"),
        ({"lora_alpha": 4}, "unless lora_rank"),
        ({"loss": "cispo", "clip_ratio_high": 0.28}, "clip_ratio_high has no effect"),
        ({"stale_step": 3}, "unless rollout_stale_ratio"),
        ({"concurrency": 2}, "no group could start"),
        ({"filters": {"giberish": "enforce"}}, "Did you mean 'gibberish'"),
        ({"filters": {"repetition": {"windo": 3}}}, "windo"),
        ({"callback_functions": {"on_episode_step": print}}, "not called for conversations"),
        ({"num_gpus": 2, "rollout_stale_ratio": 0.25}, "Give 3 or more"),
        ({"num_gpus": 8, "num_learners": 3}, "sets num_learners=4"),
        ({"tasks": Task("t", ["q"], reward_funcs=vowels), "evaluation_interval": 1}, "no task has rows"),
    ],
)
def test_a_mistake_names_the_setting(settings, message):
    with pytest.raises(ValueError, match=message):
        grpo().update_from_dict(settings).build().train()


@pytest.mark.parametrize(
    ("gpus", "ratio", "stale", "expected"),
    [
        (1, 0.5, 0.25, (0, 0, 0)),
        (2, 0.9, 0, (1, 1, 0)),
        (8, 0.5, 0, (4, 4, 0)),
        (16, 0.75, 0.25, (4, 9, 3)),
        (3, 0.1, 0.01, (1, 1, 1)),
    ],
)
def test_gpus_are_split_by_the_ratios(gpus, ratio, stale, expected):
    workers = grpo(num_gpus=gpus, rollout_ratio=ratio, rollout_stale_ratio=stale).planned().remote_workers()
    assert (
        tuple(sum(w.gpus for w in workers if w.role == role) for role in ("learner", "generator", "stale generator"))
        == expected
    )


@pytest.mark.large
def test_the_plan_takes_each_of_rays_logical_gpus_once():
    run_forked("-m", "tests.llm.logical_gpus")


@pytest.mark.ray
@pytest.mark.parametrize("num_learners", [0, pytest.param(2, marks=pytest.mark.large)])
def test_a_generator_on_ray_that_dies_is_replaced_with_its_weights(build, num_learners):
    algo = build(grpo(num_env_runners=1, num_learners=num_learners, lr=0.05, bucket_bytes=20_000, sample_timeout_s=200))
    algo.train()
    generator = algo.env_runner_group.router.fresh[0]
    os.kill(generator._ask(lambda engine: os.getpid()), signal.SIGKILL)
    result = algo.train()
    assert generator._engine.restarts == 1 and result["env_runners"]["num_failed"] == 0
    assert result["learners"][MODULE]["mismatch_kl"] < 1e-6
