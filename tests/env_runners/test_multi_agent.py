import gc
import tracemalloc
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import rl
from tests.helpers import MODULE, OFF_POLICY, ONLINE, THREE_MOVES, box, recomputed_log_probs, scripted, sharpen, small


def rows_by_agent(algo, fragment, total):
    """Per agent, each row as (observation, reward, what follows), where None follows a termination."""
    rows = {}
    for _ in range(-(-total // fragment)):
        for batch in algo.env_runner_group.sample(fragment).values():
            for i, agent in enumerate(batch.agent_ids):
                span = slice(batch.offsets[i], batch.offsets[i + 1])
                obs = batch["obs"][span, 0].tolist()
                assert obs == batch["t"][span].tolist()
                following = [*obs[1:], None if batch.terminated[i] else batch.last["obs"][i, 0]]
                rows.setdefault(agent, []).extend(zip(obs, batch["rewards"][span].tolist(), following))
    return rows


def test_loser_gets_the_final_reward(build):
    assert rows_by_agent(build(scripted(THREE_MOVES)), 3, 3) == {
        "a": [(0, 0, 2), (2, 1, None)],
        "b": [(1, -1, None)],
    }


COMING_AND_GOING = [
    "a",
    {"obs": "ab", "pay": {"a": 1}},
    {"obs": "c", "pay": {"a": 2, "b": 3}},
    {"obs": "ab", "pay": {"a": 4, "b": 5, "c": 6}, "cut": "b"},
    {"obs": "cd", "pay": {"a": 7, "c": 8}, "end": "a"},
    {"pay": {"d": 9}},
    {"obs": "d", "pay": {"c": 10, "d": 11}, "cut": ["__all__"]},
]


@pytest.mark.parametrize("fragment", range(1, 11))
def test_agents_that_join_and_leave_get_the_same_rows_for_any_fragment_length(build, fragment):
    rows = rows_by_agent(build(scripted(COMING_AND_GOING)), fragment, 18)
    expected = {
        "a": [(0, 1, 1), (1, 6, 3), (3, 7, None)],
        "b": [(1, 8, 3)],
        "c": [(2, 14, 4)],  # Truncated without a final observation, so its waiting row is dropped.
        "d": [(4, 20, 6)],
    }
    assert {agent: own[: 3 * len(expected[agent])] for agent, own in rows.items()} == {
        a: r * 3 for a, r in expected.items()
    }


@pytest.mark.parametrize("shared", [True, False])
def test_recurrent_agents_on_different_clocks_are_trained_on_what_they_sampled(build, shared):
    script = ["ab", *({"obs": "ab" if t % 7 == 0 else "a"} for t in range(1, 30)), {"end": ["__all__"]}]
    model = {"use_lstm": True, "max_seq_len": 3, "fcnet_hiddens": [8], "vf_share_layers": shared}
    algo = sharpen(build(scripted(script, model_config=model, num_envs_per_env_runner=2)))
    agents = set()
    for _ in range(14):
        batch = algo.env_runner_group.sample(10)[MODULE]
        agents |= set(batch.agent_ids)
        np.testing.assert_allclose(recomputed_log_probs(algo, MODULE, batch), batch["action_logp"], atol=1e-5)
        assert ((batch["state_in"]["h"] == 0).all(1) == (batch["t"] == 0)).all()
    assert agents == {"a", "b"}


class Mixed(rl.MultiAgentEnv):
    observation_spaces = {"a": box(2), "b": gym.spaces.Discrete(3)}
    action_spaces = {"a": gym.spaces.Discrete(4), "b": gym.spaces.Box(300, 500, (1,))}

    def reset(self, *, seed=None, options=None):
        return {"a": np.float32([5, 6]), "b": 1}, {}

    def step(self, actions):
        assert all(self.action_spaces[agent].contains(action) for agent, action in actions.items())
        return self.reset()[0], {}, {"__all__": False}, {"__all__": True}, {}


def test_modules_get_the_spaces_of_their_agents_and_a_central_critic_gets_everyones_view(build):
    algo = build(small(Mixed, policies={"a", "b"}, model_config={"centralized_critic": True}))
    assert set(algo.train()["learners"]) == {"a", "b"}
    assert algo.env_runner_group.sample(2)["b"]["env_state"].tolist() == [[5, 6, 0, 1, 0]] * 2
    with pytest.raises(ValueError, match="agents with different ones"):
        small(Mixed).build()


def test_a_mapping_to_no_module_is_refused_with_the_nearest_one(build):
    algo = build(scripted(THREE_MOVES, policies={"main", "random"}, policy_mapping_fn=lambda agent, episode: "mian"))
    with pytest.raises(ValueError, match="names 'mian', which is not a module. Did you mean 'main'"):
        algo.train()


class FreshIds(rl.MultiAgentEnv):
    observation_space, action_space, agent = box(1), gym.spaces.Discrete(2), 10**6

    def reset(self, *, seed=None, options=None):
        self.agent, self.t = self.agent + 1, 0
        return {self.agent: np.float32([0])}, {}

    def step(self, actions):
        self.t += 1
        return {self.agent: np.float32([0])}, {self.agent: 1}, {"__all__": self.t == 3}, {}, {}


@pytest.mark.parametrize(
    ("name", "iterations"), [("PPO", 5), ("DQN", 3), *(pytest.param(n, 50, marks=pytest.mark.large) for n in ONLINE)]
)
def test_fresh_agent_ids_grow_neither_memory_nor_checkpoints(build, tmp_path, name, iterations):
    replay = {"env_steps_per_update": 3000, "training_intensity": 0.05, "replay_buffer_config": {"capacity": 500}}
    sizes = replay if name in OFF_POLICY else {"train_batch_size_per_learner": 3000}
    algo = build(small(FreshIds, name, num_envs_per_env_runner=20, **sizes))

    def footprint(iterations):
        for _ in range(iterations):
            algo.train()
        size = sum(file.stat().st_size for file in Path(algo.save(tmp_path / "saved")).iterdir())
        gc.collect()
        return tracemalloc.get_traced_memory()[0], size

    footprint(4 if name == "APPO" else 1)  # It holds some batches.
    tracemalloc.start()
    try:
        (memory, size), (later_memory, later_size) = footprint(1), footprint(iterations)
    finally:
        tracemalloc.stop()
    assert later_memory - memory < 100_000 and later_size < size * 1.01
