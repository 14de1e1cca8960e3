"""Seeds, checkpoints, learners and the end of a run."""

import hashlib
import json
from functools import partial

import pytest
from torch.optim.lr_scheduler import ExponentialLR

import rl
from tests import helpers
from tests.algorithms.families import EVERY, OFFLINE, spaces_for
from tests.checkpoint.test_checkpoint import part, rewrite
from tests.helpers import MODULE, Counter, random_batch, record, same, two_poles
from tests.processes import run_fresh

every = pytest.mark.parametrize("algo", EVERY)


def digests(recordings):
    found = []
    for algo in [*helpers.EVERY, "IQL", "CQL"]:
        for seed in 0, 1:
            config = two_poles(algo=algo, seed=seed, **({"input_": recordings} if algo in OFFLINE else {}))
            config.multi_agent(policy_mapping_fn=lambda agent, episode: "ab"[(hash(episode.id_) + agent) % 2])
            with config.build() as run:
                run.train(), run.train()
                weights = [weight.numpy().tobytes() for own in run.get_weights().values() for weight in own.values()]
            found.append(hashlib.sha1(b"".join(weights)).hexdigest())
    return found


def test_a_run_repeats_bit_for_bit_in_a_new_process_and_imports_no_ray(tmp_path):
    recordings = str(record(two_poles(), tmp_path))
    code = f"""
import sys
from {__name__} import digests
print(*digests({recordings!r}))
assert not {{"ray", "pyspiel", "transformers"}} & set(sys.modules)
"""
    here = digests(recordings)
    assert run_fresh("-c", code).split() == here and len(set(here)) == len(here)


@every
def test_a_checkpoint_from_runners_and_a_gpu_opens_with_neither(build, config_for, tmp_path, algo):
    saved = build(config_for("CartPole-v1", algo))
    saved.train()
    saved.save(tmp_path)
    document = json.loads(part(tmp_path, "state").read_text())
    document["objects"]["config"] |= {"num_env_runners": 2, "num_gpus_per_learner": 1}
    document["state"]["env_runner_group"]["runners"] *= 2
    rewrite(tmp_path, document)
    with rl.Algorithm.from_checkpoint(
        tmp_path, env=saved.config.env, num_env_runners=0, num_gpus_per_learner=0
    ) as restored:
        assert same(restored.get_weights(), saved.get_weights()) and restored.train()["training_iteration"] == 2


@every
def test_a_restored_scheduler_keeps_its_position_and_scales_to_the_new_rate(build, config_for, tmp_path, algo):
    def rates(run):
        return [rate for name, rate in run.train()["learners"][MODULE].items() if name.endswith("_learning_rate")]

    config = config_for("CartPole-v1", algo, lr_schedulers=partial(ExponentialLR, gamma=0.5))
    saved = build(config)
    saved.train()
    doubled = {name: 2 * config[name] for name in config.declared_settings() if name.endswith("lr")}
    with rl.Algorithm.from_checkpoint(saved.save(tmp_path), env=config.env, **doubled) as restored:
        expected = [2 * rate for rate in rates(saved)]
        assert expected and rates(restored) == expected


@every
def test_stop_closes_each_env_once(build, config_for, algo):
    envs = []
    config = config_for(lambda options: envs.append(Counter()) or envs[-1], algo, evaluation_interval=1)
    trained = build(config)
    trained.train()
    trained.stop(), trained.stop()
    assert envs and {env.closed for env in envs} == {1}


@pytest.mark.ray
@pytest.mark.large
@pytest.mark.parametrize("algo", EVERY[1:])  # PPO's is in tests/runtime/test_on_ray.py.
def test_two_learners_end_with_equal_weights_whatever_their_shards_lack(config_for, algo):
    spaces = dict.fromkeys("ab", spaces_for(algo))
    config = config_for("CartPole-v1", algo, num_learners=2, seed=None).environment(None)
    if "training_intensity" in config.declared_settings():
        config.training(training_intensity=128)
    with config.build_learner_group(spaces=spaces) as group:
        for rows in (40, 6), (1, 3):  # A module in one shard, and then an empty shard.
            before = group.get_weights()
            group.update({"a": random_batch(rows[0]), "b": random_batch(rows[1], 1, segment=6)})
            first, second = group.foreach_learner(lambda learner: learner.get_state()["modules"])
            assert same(first, second) and not any(same(before[key], group.get_weights()[key]) for key in "ab")


@pytest.mark.parametrize("algo", ["TD3", "IQL", "CQL", "TD3BC"])  # The others' are in test_resume.py.
def test_a_resumed_run_is_the_unbroken_one(build, config_for, tmp_path, algo):
    saved = build(config_for("Pendulum-v1", algo, training_intensity=1.5, standardize_observations=True))
    saved.train()
    with rl.Algorithm.from_checkpoint(saved.save(tmp_path), env=saved.config.env) as restored:
        assert same(saved.train()["learners"], restored.train()["learners"])
        assert same(saved.get_state()["learner_group"], restored.get_state()["learner_group"])
