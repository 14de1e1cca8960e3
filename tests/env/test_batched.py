"""Simulators that step their own copies: doubles with their conventions, and the real EnvPool and VMAS."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch

import rl
from rl.data.device_array import DeviceArray
from rl.env import batched
from tests.helpers import MODULE, ONLINE, Counter, all_finite, box, same, small

LENGTHS = np.array([2, 3, 5])


class Clocks:
    """Three copies that observe their step count. The first terminates and the others are truncated."""

    def advance(self, actions):
        assert len(actions) == 3
        self.t += 1
        over, self.last = self.t == LENGTHS, self.t.copy()
        self.t[over] = 0
        return over & (LENGTHS == 2), over & (LENGTHS > 2)


class IsaacLab(Clocks, gym.Env):
    """Tensors that it writes into again, groups of observations, logs in the info, and no final observation."""

    num_envs, single_action_space = 3, box(2)
    single_observation_space = gym.spaces.Dict(policy=box(1))

    def reset(self, seed=None, options=None):
        self.t, self.obs = np.zeros(3), torch.zeros(3, 1)
        return {"policy": self.obs}, {}

    def step(self, actions):
        assert isinstance(actions, torch.Tensor) and actions.shape == (3, 2)
        flags = map(torch.from_numpy, self.advance(actions))
        self.obs[:, 0] = torch.from_numpy(self.t)
        return {"policy": self.obs}, torch.ones(3), *flags, {"log": {"Episode_Reward/alive": torch.tensor(0.5)}}


class ManiSkill(IsaacLab):
    metadata = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}

    def step(self, actions):
        *outcome, _ = super().step(actions)
        final = {"policy": torch.tensor(self.last)[:, None]}
        return *outcome, {"final_observation": final, "_final_observation": outcome[2] | outcome[3]}


class PufferLib(Clocks):
    """`num_agents` copies in shared buffers, and a list of occasional logs."""

    num_agents, single_observation_space, single_action_space = 3, box(1), gym.spaces.Discrete(2)

    def reset(self, seed=0):
        assert seed < 2**31
        self.t = np.zeros(3, np.float32)
        return self.t[:, None], []

    def step(self, actions):
        terminals, truncations = self.advance(actions)
        return self.t[:, None], np.ones(3), terminals, truncations, [{"score": 1.0}] * bool(terminals.any())


def stable_baselines():
    from stable_baselines3.common.vec_env import DummyVecEnv

    ends = {2: "terminated", 3: "truncated", 5: "truncated"}
    return DummyVecEnv([lambda n=n, end=end: Counter({"length": n, "end": end}) for n, end in ends.items()])


def observed(obs):
    return np.asarray(obs["policy"] if isinstance(obs, dict) else obs)[:, 0]


@pytest.mark.parametrize("steps", [1, 7, 90])
@pytest.mark.parametrize(
    ("env", "has_finals"), [(IsaacLab, False), (PufferLib, False), (ManiSkill, True), (stable_baselines, True)]
)
def test_no_row_links_two_episodes_and_only_a_missing_final_observation_costs_one(build, env, has_finals, steps):
    group = build(small(env, autoreset_mode="same_step")).env_runner_group
    rows = {}
    for _ in range(90 // steps + 1):
        if not (batch := group.sample(steps).get(MODULE)):
            continue
        obs, last, cut = observed(batch["obs"]), observed(batch.last["obs"]), ~batch.terminated
        assert obs.tolist() == batch["t"].tolist() and (last[cut] == obs[batch.ends][cut] + 1).all()
        assert (obs[batch.ends][~cut] == 1).all()
        for episode, count in zip(batch.episode_ids, np.diff(batch.offsets)):
            rows[episode] = rows.get(episode, 0) + count
    assert set(list(rows.values())[:20]) == ({2, 3, 5} if has_finals else {2, 4})
    assert {(episode.length, episode.total) for episode in group.recent_episodes} == {(2, 2), (3, 3), (5, 5)}


def test_an_undeclared_reset_convention_is_asked_for_and_a_contradicted_one_refused():
    with pytest.raises(ValueError, match="autoreset_mode=.*Isaac Lab"):
        small(IsaacLab).build()
    with pytest.raises(ValueError, match="declares"):
        small(ManiSkill, autoreset_mode="next_step").build()
    with pytest.raises(ValueError, match="max_episode_steps cannot change"):
        small(ManiSkill, max_episode_steps=3).build()


class Bounded(ManiSkill):
    single_action_space = gym.spaces.Box(-1, 1, (2,))


@pytest.fixture
def on_device(monkeypatch):
    """Treats the CPU's tensors as a GPU's, and lists the shapes of those that are copied to the host."""
    copied, copy = [], DeviceArray.__array__
    monkeypatch.setattr(batched, "stays_on_device", lambda tensor: True)
    monkeypatch.setattr(DeviceArray, "__array__", lambda own, *a, **k: copied.append(own.shape) or copy(own, *a, **k))
    monkeypatch.setattr(rl.DefaultRLModule, "numpy_forward", lambda module: None)  # As on a GPU.
    return copied


@pytest.mark.parametrize("algo", ["PPO", "IMPALA", "APPO"])
@pytest.mark.parametrize("lstm", [False, True])
def test_observations_on_a_device_reach_the_loss_without_a_copy_to_the_host(build, on_device, monkeypatch, algo, lstm):
    config = small(Bounded, algo, model_config={"fcnet_hiddens": [8], "use_lstm": lstm})
    there = build(config)
    assert isinstance(there.env_runner_group.sample(6)[MODULE]["obs"]["policy"], DeviceArray)
    there.train()
    assert on_device == []
    monkeypatch.setattr(batched, "stays_on_device", lambda tensor: False)
    here = build(config)
    here.env_runner_group.sample(6), here.train()
    assert same(there.get_weights(), here.get_weights())


@pytest.mark.parametrize(
    "settings",
    [
        {"algo": "SAC"},
        {"env_to_module_connector": [rl.MeanStdFilter(keys=["policy"]), rl.FrameStacking(2)]},
        {"callback_functions": {"on_episode_end": lambda episode, **_: float(episode.observations[0]["policy"][0])}},
    ],
)
def test_what_needs_arrays_gets_a_copy_of_them(build, on_device, tmp_path, settings):
    algo = build(small(Bounded, **settings))
    assert algo.train()["env_runners"]["episode_len_max"] == 5 and all_finite(algo.get_weights()) and on_device
    algo.save(tmp_path)
    assert type(pickle.loads(pickle.dumps(DeviceArray(torch.ones(2))))) is np.ndarray


@pytest.mark.parametrize("algo", ONLINE)
@pytest.mark.filterwarnings("ignore:.*precision lowered", "error:.*seed")
def test_envpool_by_name_repeats_with_its_seed_and_counts_no_reset_as_a_step(build, algo):
    pytest.importorskip("envpool")
    config = small("envpool:CartPole-v1", algo, num_envs_per_env_runner=3, max_episode_steps=12)
    first, second = (build(config).env_runner_group.sample(90)[MODULE] for _ in range(2))
    assert same(first["obs"], second["obs"]) and (first["rewards"] == 1).all() and first["t"].max() == 11
    trained = build(config.evaluation(evaluation_interval=1, evaluation_duration=4))
    assert trained.train()["evaluation"]["env_runners"]["num_episodes"] == 4


@pytest.mark.parametrize("continuous", [True, False])
def test_vmas_by_name_truncates_at_its_limit_and_trains_a_centralised_critic(build, continuous):
    pytest.importorskip("vmas")
    options = {"env_config": {"n_agents": 2, "continuous_actions": continuous}, "num_envs_per_env_runner": 3}
    config = small("vmas:balance", max_episode_steps=4, model_config={"centralized_critic": True}, **options)
    algo = build(config.evaluation(evaluation_duration=4).training(train_batch_size_per_learner=12))
    batch = algo.env_runner_group.sample(24)[MODULE]
    assert set(np.diff(batch.offsets)) == {4} and len(batch) == 48 and not batch.terminated.any()
    first, second = (np.repeat(batch.agent_ids, 4) == name for name in ("agent_0", "agent_1"))
    assert np.array_equal(batch["env_state"][first], np.concatenate([batch["obs"][first], batch["obs"][second]], 1))
    algo.train()
    assert algo.evaluate()["env_runners"]["num_episodes"] == 4 and all_finite(algo.get_weights())


class Twins(rl.BatchedMultiAgentEnv):
    num_envs, state_space = 3, box(1)
    observation_spaces, action_spaces = dict.fromkeys("ab", box(1)), dict.fromkeys("ab", gym.spaces.Discrete(2))

    def __init__(self):
        self.t = torch.zeros(3, 1)

    def reset(self, indices, seed=None):
        self.t[indices] = 0
        return {"a": self.t, "b": self.t}

    def step(self, actions):
        self.t += 1
        over = self.t[:, 0].numpy() == LENGTHS
        return {"a": self.t, "b": self.t}, actions, over & (LENGTHS == 2), over & (LENGTHS > 2)

    def state(self):
        return 10 * self.t


def test_copies_of_a_batched_multi_agent_env_end_and_start_on_their_own(build):
    algo = build(small(Twins, model_config={"centralized_critic": True}, evaluation_duration=5))
    batch = algo.env_runner_group.sample(90)[MODULE]
    assert batch["obs"][:, 0].tolist() == batch["t"].tolist() == (batch["env_state"][:, 0] / 10).tolist()
    assert (batch["rewards"] == batch["actions"]).all() and (batch.last["obs"] == batch["obs"][batch.ends] + 1).all()
    assert (batch.terminated == (np.diff(batch.offsets) == 2)).all()
    for _ in range(2):
        algo.evaluate()
        assert sorted(episode.length for episode in algo.eval_env_runner_group.recent_episodes) == [2, 2, 3, 3, 5]
