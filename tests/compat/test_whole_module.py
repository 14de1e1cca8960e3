"""A user's `MultiRLModule` subclass, and the states of a user's connectors."""

import numpy as np
import pytest
import torch
from torch import nn

from rl import compat


class Trunk(compat.TorchRLModule):
    def setup(self):
        self.layer = nn.Linear(self.observation_space.shape[0], 6)

    def _forward(self, batch, **kwargs):
        return {"features": self.layer(batch["obs"]).tanh()}


class Head(compat.TorchRLModule, compat.ValueFunctionAPI):
    def setup(self):
        self.pi, self.vf = nn.Linear(6, 2), nn.Linear(6, 1)

    def _forward(self, batch, **kwargs):
        return {"action_dist_inputs": self.pi(batch["features"])}

    def compute_values(self, batch, embeddings=None):
        return self.vf(batch["features"])[:, 0]


class Joined(compat.MultiRLModule):
    def setup(self):
        super().setup()
        self.trunk, self.gain = self._rl_modules["trunk"], nn.Parameter(torch.ones(()))

    def _forward(self, batch, **kwargs):
        for own in batch.values():
            own["features"] = self.gain * self.trunk._forward(own)["features"]
        return {key: self[key]._forward(own) for key, own in batch.items()}


def test_a_subclass_trains_one_trunk_which_a_frozen_policy_follows(tiny, build, tmp_path):
    specs = {key: compat.RLModuleSpec(own) for key, own in {"trunk": Trunk, "a": Head, "b": Head}.items()}
    config = tiny(compat.make_multi_agent("CartPole-v1"), env_config={"num_agents": 2}, lr=0.01)
    config.multi_agent(policies={"a", "b"}, policy_mapping_fn=lambda agent, _: "ab"[agent], policies_to_train=["a"])
    algorithm = build(config.rl_module(rl_module_spec=compat.MultiRLModuleSpec(specs, multi_rl_module_class=Joined)))

    def layers():
        whole = algorithm.env_runner.module["b"].encoder.whole
        return [
            value.detach().clone()
            for value in (whole.trunk.layer.weight, whole.gain, *(whole[key].pi.weight for key in "ab"))
        ]

    before, _, after = layers(), algorithm.train(), layers()
    assert [torch.equal(*pair) for pair in zip(before, after)] == [False, False, False, True]
    with compat.Algorithm.from_checkpoint(algorithm.save(tmp_path)) as reopened:
        torch.testing.assert_close(reopened.get_weights(), algorithm.get_weights())
    with pytest.raises(ValueError, match="a part of a MultiRLModule"):
        algorithm.set_weights({"b": algorithm.get_weights()["a"]})


class Counting(compat.ConnectorV2):
    calls = 0

    def __call__(self, *, batch, **kwargs):
        self.calls += 1
        return batch

    def get_state(self, components=None, **kwargs):
        return {"calls": np.array(self.calls)}

    def set_state(self, state):
        self.calls = int(state["calls"])

    def merge_states(self, states):
        return {"calls": 1000 * len(states)}


def calls(group):
    return group.foreach_env_runner(lambda runner: int(runner.connector_states()[0]["calls"]))


def test_connectors_states_are_saved_and_reach_the_evaluation(tiny, build, tmp_path):
    config = tiny(env_to_module_connector=Counting, learner_connector=Counting, evaluation_duration=1)
    first, second = build(config), build(config)
    first.train()
    second.restore(first.save(tmp_path))
    assert calls(second.env_runner_group) == calls(first.env_runner_group) > [60]
    assert second.learner_group.get_state()["learner"]["learner_connectors"]["default_policy"] == {0: {"calls": 1}}
    second.evaluate()
    assert calls(second.eval_env_runner_group) > calls(first.env_runner_group)


@pytest.mark.large
def test_remote_runners_connectors_get_the_merged_state(tiny, build):
    algorithm = build(tiny(env_to_module_connector=Counting, num_env_runners=2, num_cpus_per_env_runner=0))
    algorithm.train()
    assert calls(algorithm.env_runner_group) == [2000, 2000]
