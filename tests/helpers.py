"""Small envs, configs and comparisons that several test files use."""

import gymnasium as gym
import numpy as np
import torch

import rl
from rl.core.learner.minibatches import DeviceBatch

MODULE = rl.DEFAULT_MODULE_ID
ALGORITHMS = ["PPO", "IMPALA", "APPO"]
OFF_POLICY, OFFLINE = ["DQN", "SAC"], ["BC", "MARWIL"]
ONLINE, EVERY = ALGORITHMS + OFF_POLICY, ALGORITHMS + OFF_POLICY + OFFLINE


def box(*shape):
    return gym.spaces.Box(-np.inf, np.inf, shape, np.float32)


class Counter(gym.Env):
    """Observes its step count, pays 1 per step, and ends after `length` steps."""

    observation_space, action_space = box(1), gym.spaces.Discrete(2)

    def __init__(self, config=None):
        self.options = {"length": 3, "end": "terminated", "reuse": False, "constant": False, **(config or {})}
        self.array, self.closed = np.zeros(1, np.float32), 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {"t": 0}

    def step(self, action):
        self.t += 1
        over, end = self.t == self.options["length"], self.options["end"]
        return self.observe(), 1.0, over and end != "truncated", over and end != "terminated", {"t": self.t}

    def observe(self):
        self.array[0] = 1 if self.options["constant"] else self.t
        return self.array if self.options["reuse"] else self.array.copy()

    def close(self):
        self.closed += 1


class Scripted(rl.MultiAgentEnv):
    """Follows `script`: first who observes after the reset, then per step a dict of `obs` (agents), `pay`
    (rewards), `end` and `cut` (agents or "__all__"). An observation is the env's step count."""

    observation_space, action_space = box(1), gym.spaces.Discrete(2)

    def __init__(self, config):
        self.first, *self.steps = config["script"]
        self.possible_agents = sorted({*self.first, *(a for step in self.steps for a in step.get("obs", ()))})

    def reset(self, *, seed=None, options=None):
        self.t, self.due = 0, set(self.first)
        return {agent: np.float32([0]) for agent in self.first}, {}

    def step(self, actions):
        assert set(actions) == self.due
        step, self.t = self.steps[self.t], self.t + 1
        ends, cuts = ({"__all__": False, **dict.fromkeys(step.get(kind, ()), True)} for kind in ("end", "cut"))
        self.due = {agent for agent in step.get("obs", ()) if not (ends.get(agent) or cuts.get(agent))}
        return (
            {agent: np.float32([self.t]) for agent in step.get("obs", ())},
            step.get("pay", {}),
            ends,
            cuts,
            {},
        )


THREE_MOVES = ["a", {"obs": "b"}, {"obs": "a"}, {"pay": {"a": 1, "b": -1}, "end": ["__all__"]}]


def small(env="CartPole-v1", algo="PPO", **settings):
    """A config that builds and trains in a moment."""
    base = {
        "num_envs_per_env_runner": 2,
        "train_batch_size_per_learner": 64,
        "minibatch_size": None,
        "num_epochs": 1,
        "min_sample_timesteps_per_iteration": 0,
        "model_config": {"fcnet_hiddens": [8]},
        "seed": 0,
    }
    if algo in OFF_POLICY:
        base |= {"env_steps_per_update": 64, "num_steps_sampled_before_learning_starts": 0, "training_intensity": 2}
    return rl.AlgorithmConfig(algo).environment(env).update_from_dict(base | settings)


def scripted(script, **settings):
    return small(Scripted, env_config={"script": script}, **{"num_envs_per_env_runner": 1, **settings})


def two_poles(**settings):
    """Modules `a` and `b`, each with a CartPole of its own."""
    return small(
        rl.make_multi_agent("CartPole-v1"),
        env_config={"num_agents": 2},
        policies={"a", "b"},
        policy_mapping_fn=lambda agent, episode: "ab"[agent],
        **settings,
    )


def record(config, folder, episodes=10):
    """Write the episodes of the config's fresh modules, which sample their actions."""
    options = {"output": folder, "explore": True}
    with config.copy().evaluation(evaluation_duration=episodes, evaluation_config=options).build() as algo:
        algo.evaluate()
    return folder


def random_batch(rows, seed=0, segment=5):
    """Plausible CartPole rows in terminated segments."""
    rng = np.random.default_rng(seed)
    columns = {
        "obs": rng.normal(size=(rows, 4)).astype("f4"),
        "actions": rng.integers(2, size=rows),
        "rewards": rng.normal(size=rows).astype("f4"),
        "action_dist_inputs": np.zeros((rows, 2), "f4"),
        "action_logp": np.full(rows, np.log(0.5), "f4"),
    }
    return rl.Batch(columns, offsets=[*range(0, rows, segment), rows])


def same(first, second):
    """Whether two nests of tensors and plain values are identical, bit for bit."""
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(same(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(same, first, second))
    if isinstance(first, torch.Tensor | np.ndarray):
        return np.array_equal(first, second)
    return first == second


def all_finite(weights):
    return all(tensor.isfinite().all() for module in weights.values() for tensor in module.values())


def on_runners(algo, group=None):
    """Each runner's weights, by module."""
    return (group or algo.env_runner_group).foreach_env_runner(
        lambda runner: {key: module.get_state() for key, module in runner.modules.items()}
    )


def recomputed_log_probs(algo, module_id, batch):
    """The log-probs that the learner gives a batch's actions."""

    def compute(learner):
        module = learner.module[module_id]

        def log_probs(columns):
            logits = module.forward_train(columns)["action_dist_inputs"]
            return module.get_train_action_dist_cls().from_logits(logits).logp(columns["actions"])

        return DeviceBatch(batch, module, learner.device).per_row(log_probs)

    return algo.learner_group.foreach_learner(compute)[0]


def sharpen(algo):
    """Fresh policies are nearly uniform, which would hide a wrong input. Make them depend on it."""
    generator = torch.Generator().manual_seed(0)
    weights = algo.get_weights()
    for module in weights.values():
        for name in [name for name in module if name.startswith("pi.")]:
            module[name] = torch.randn(module[name].shape, generator=generator) * 0.5
    algo.set_weights(weights)
    return algo
