"""All the algorithms that train on arrays, and small configs of each on any env with Discrete actions."""

from functools import partial

import gymnasium as gym
import numpy as np

import rl
from rl.env.registry import EnvContext, make_env
from tests import helpers
from tests.helpers import record

OFFLINE_Q, ONLY_BOX = ["IQL", "CQL", "TD3BC"], ["TD3", "TD3BC"]
OFF_POLICY, OFFLINE = [*helpers.OFF_POLICY, "TD3"], [*helpers.OFFLINE, *OFFLINE_Q]
REPLAYING, EVERY = OFF_POLICY + OFFLINE_Q, helpers.ALGORITHMS + OFF_POLICY + OFFLINE
OPTIMIZERS = dict.fromkeys(EVERY, 1) | {"SAC": 4, "CQL": 4, "IQL": 4, "TD3": 3, "TD3BC": 3}
OF_THE_ENV = ("env_config", "policies", "policy_mapping_fn", "num_envs_per_env_runner")
LEVER = gym.spaces.Box(-1, 1, ())


def with_lever(env, options):
    """The env with a number in place of its two choices, if it has those."""
    made = make_env(env, EnvContext(options))
    if isinstance(made.action_space, gym.spaces.Discrete):
        return gym.wrappers.TransformAction(made, lambda action: int(action > 0), LEVER)
    return made


def suited(env, algo):
    return partial(with_lever, env) if algo in ONLY_BOX and env else env


def small(env="CartPole-v1", algo="PPO", **settings):
    pace = {"env_steps_per_update": 64, "num_steps_sampled_before_learning_starts": 0, "training_intensity": 2}
    return helpers.small(env, algo, **(pace if algo in REPLAYING else {}) | settings)


def poles(algo):
    """A multi-agent env whose actions suit the algorithm."""
    return rl.make_multi_agent("Pendulum-v1" if algo in ONLY_BOX else "CartPole-v1")


def spaces_for(algo):
    return helpers.box(4), LEVER if algo in ONLY_BOX else gym.spaces.Discrete(2)


def config_for(folder, env, algo, **settings):
    """Like `small`, on a form of the env that suits the algorithm. An offline one gets recordings of it."""
    env = env if "policies" in settings else suited(env, algo)
    if algo in OFFLINE:
        player = small(env, **{name: settings[name] for name in OF_THE_ENV if name in settings})
        settings["input_"] = str(record(player, folder))
    return small(env, algo, **settings)


def transitions(actions, rows=32, size=3, noises=(2,)):
    """One draw from a replay, as arrays."""
    rng = np.random.default_rng(0)
    obs, following = rng.normal(size=(2, rows, size))
    is_box = isinstance(actions, gym.spaces.Box)
    return {
        "obs": obs,
        "actions": rng.uniform(-1, 1, (rows, *actions.shape)) if is_box else rng.integers(actions.n, size=rows),
        "rewards": 2 * rng.normal(size=rows),
        "next": {"obs": following},
        "discounts": 0.9 * (rng.random(rows) > 0.2),
        **({"noise": rng.normal(size=(rows, *noises, *actions.shape))} if is_box else {}),
    }
