"""What holds for every algorithm, however it is run: several modules, a filter, schedulers and checkpoints."""

import json
from functools import partial

import gymnasium as gym
import pytest
import torch
from torch.optim.lr_scheduler import ExponentialLR

import rl
from rl.cli.main import main
from rl.run.results import RESULTS
from tests.algorithms.families import EVERY, OFFLINE, ONLY_BOX, OPTIMIZERS, REPLAYING, poles, small
from tests.helpers import MODULE, box, random_batch, record, same

ITERATIONS = 2
SHARED = {"env_config": {"num_agents": 2}, "policies": ["0", "1"], "policies_to_train": ["0"]}
# Starting processes is slow, so these stand for the others unless the large tests run.
ALWAYS_ON_RAY = {"SAC", "MARWIL"}


@pytest.fixture(scope="module")
def episodes(tmp_path_factory):
    """By env."""
    rl.register_env("two poles", poles("PPO"))
    rl.register_env("two pendulums", poles("TD3"))
    names = "two poles", "two pendulums"
    return {env: str(record(small(env, **SHARED), tmp_path_factory.mktemp("episodes"))) for env in names}


def in_process(config, folder):
    with config.build() as algo:
        results = [algo.train() for _ in range(ITERATIONS)]
        learners = algo.learner_group.foreach_learner(lambda learner: learner.module["0"].get_state())
        assert all(same(own, algo.get_weights()["0"]) for own in learners)
        return results[-1], algo.save(folder)


def on_ray(config, folder):
    """Without a seed, since the learners must agree all the same."""
    config = config.copy().env_runners(num_env_runners=2).learners(num_learners=2)
    return in_process(config.debugging(seed=None), folder)


def in_tune(config, folder):
    from ray import tune

    saving = tune.CheckpointConfig(checkpoint_at_end=True)
    run = tune.RunConfig(storage_path=folder, stop={"training_iteration": ITERATIONS}, checkpoint_config=saving)
    (result,) = tune.Tuner(rl.tune.trainable(config), param_space=config, run_config=run).fit()
    return result.metrics, result.checkpoint.path


def by_command(config, folder):
    settings = {name: config[name] for name in config.declared_settings() if name not in ("env", "lr_schedulers")}
    settings["lr_schedulers"] = {"_use": "ExponentialLR", "gamma": 0.5}
    options = [f"{name}={json.dumps(value)}" for name, value in settings.items()]
    limits = ["--stop-iterations", str(ITERATIONS), "--out", str(folder)]
    assert main(["train", config.env, "--algo", config.default_algo.lower(), *limits, "--set", *options]) == 0
    return json.loads((folder / RESULTS).read_text().splitlines()[-1]), folder


def cases():
    for way in in_process, by_command, on_ray, in_tune:
        for algo in EVERY:
            marks = [] if way in (in_process, by_command) else [pytest.mark.ray]
            marks += [pytest.mark.large] if marks and not (way is on_ray and algo in ALWAYS_ON_RAY) else []
            yield pytest.param(algo, way, marks=marks)


@pytest.mark.parametrize(("algo", "way"), list(cases()))
def test_every_algorithm_trains_the_chosen_module_and_steps_its_schedulers(algo, way, episodes, tmp_path):
    config = small(
        "two pendulums" if algo in ONLY_BOX else "two poles",
        algo,
        lr_schedulers=partial(ExponentialLR, gamma=0.5),
        **SHARED,
    )
    if algo in OFFLINE:  # An update must have both modules' rows.
        size = {"env_steps_per_update": 1500} if algo in REPLAYING else {"train_batch_size_per_learner": 512}
        config.offline_data(input_=episodes[config.env]).training(
            **size, **{"training_intensity": 0.2} if algo in REPLAYING else {}
        )
    elif algo in REPLAYING:
        config.training(replay_buffer_config={"type": "prioritized"}, training_intensity=16)
    elif algo == "APPO":
        config.training(circular_buffer_iterations_per_batch=1)
    result, checkpoint = way(config, tmp_path / "run")

    assert list(result["learners"]) == ["0"] and result["training_iteration"] == ITERATIONS
    rates = {name: rate for name, rate in result["learners"]["0"].items() if name.endswith("_learning_rate")}
    assert len(rates) == OPTIMIZERS[algo]
    assert set(rates.values()) == {
        config[name] * 0.5**ITERATIONS for name in config.declared_settings() if name.endswith("lr")
    }
    with config.build() as restored:
        fresh = restored.get_weights()
        restored.restore(checkpoint)
        weights = restored.get_weights()
        assert not same(weights["0"], fresh["0"]) and (way is on_ray or same(weights["1"], fresh["1"]))
        assert restored.train()["training_iteration"] == ITERATIONS + 1
    assert same(rl.load_policy(checkpoint).module.get_state(), weights["0"])


@pytest.mark.large
@pytest.mark.ray
def test_two_learners_with_a_replay_compute_what_one_does_with_their_joint_batch():
    spaces = {MODULE: (box(4), gym.spaces.Box(-1, 1, ()))}
    config = small(None, "SAC", replay_buffer_config={"alpha": 1}, training_intensity=8, n_step=2)
    with (
        config.training(train_batch_size_per_learner=32).build_learner_group(spaces=spaces) as one,
        config.training(train_batch_size_per_learner=16)
        .learners(num_learners=2)
        .build_learner_group(spaces=spaces) as two,
    ):
        for group in one, two:
            assert group.update({MODULE: random_batch(20)})[MODULE]["num_module_steps_trained"] == 160
        torch.testing.assert_close(two.get_weights(), one.get_weights(), atol=1e-5, rtol=0)
