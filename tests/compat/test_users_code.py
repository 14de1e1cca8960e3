"""Modules, losses, callbacks, connectors and envs, written as for RLlib."""

import functools
from collections import Counter as Tally

import gymnasium as gym
import numpy as np
import pytest
import torch

from rl import compat
from rl.compat import Columns, RLModuleSpec
from tests.helpers import MODULE, Counter, box

TWO_COUNTERS = compat.make_multi_agent(Counter)
TWO = {"env_config": {"num_agents": 2}, "policies": {"a", "b"}, "policy_mapping_fn": lambda agent, episode: "ab"[agent]}


def sampled(algo, module_id=MODULE):
    return algo.env_runner_group.sample(6)[module_id]


class Masked(gym.Env):
    observation_space = gym.spaces.Dict(action_mask=gym.spaces.Box(0, 1, (5,)), observations=box(1))
    action_space = gym.spaces.Discrete(5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.legal = self.np_random.integers(5)
        return {"action_mask": np.eye(5, dtype="f4")[self.legal], "observations": np.ones(1, "f4")}, {}

    def step(self, action):
        return self.reset()[0] if action == self.legal else None, 1.0, True, False, {}


class Masking(compat.TorchRLModule, compat.ValueFunctionAPI):
    """Its training pass relies on what `compute_values` has left in the batch."""

    def __init__(self, *, inference_only, catalog_class, **kwargs):
        super().__init__(inference_only=inference_only, catalog_class=catalog_class, **kwargs)

    def setup(self):
        self.net = torch.nn.Linear(self.observation_space["observations"].shape[0], 6)

    def _forward(self, batch, **kwargs):
        return {
            "action_dist_inputs": self.net(batch["obs"]["observations"])[:, 1:]
            + batch["obs"]["action_mask"].log().clamp(min=-1e9)
        }

    def _forward_train(self, batch, **kwargs):
        return {"action_dist_inputs": self.net(batch["obs"])[:, 1:] + batch["mask"].log().clamp(min=-1e9)}

    def compute_values(self, batch, embeddings=None):
        if isinstance(batch["obs"], dict):
            batch["mask"], batch["obs"] = batch["obs"].pop("action_mask"), batch["obs"].pop("observations")
        return self.net(batch["obs"])[:, 0]


@pytest.mark.parametrize("module_class", [Masking, None])
def test_a_users_module_gets_the_whole_dict_and_the_default_one_is_masked(tiny, build, module_class):
    result = build(tiny(Masked, rl_module_spec=RLModuleSpec(module_class))).train()
    assert result["env_runners"]["num_episodes"] == 60
    assert result["learners"][MODULE]["entropy"] == pytest.approx(0, abs=1e-6)


def test_a_modules_own_distribution_samples_and_is_trained(tiny, build):
    class Last(compat.TorchCategorical):
        def __init__(self, logits):
            super().__init__(logits + torch.tensor([0.0, 50.0]))

    class Module(compat.DefaultPPOTorchRLModule):
        def get_inference_action_dist_cls(self):
            return Last

    algo = build(tiny(rl_module_spec=RLModuleSpec(Module)))
    assert algo.train()["learners"][MODULE]["entropy"] == pytest.approx(0, abs=1e-6)
    assert sampled(algo)["actions"].tolist() == [1] * 6


def test_the_default_distribution_has_rllibs_methods(tiny, build):
    distribution = (
        build(tiny()).get_module().get_inference_action_dist_cls().from_logits(torch.tensor([[0.0, 0.1]] * 9))
    )
    assert distribution.to_deterministic().sample().tolist() == [1] * 9


def test_dqn_trains_any_module_with_q_values(tiny, build):
    class Q(compat.TorchRLModule, compat.QNetAPI):
        def setup(self):
            self.values = torch.nn.Parameter(torch.zeros(2))

        def compute_q_values(self, batch):
            return {"qf_preds": self.values.expand(len(batch["obs"]), 2)}

    algo = build(tiny(algo="DQN", rl_module_spec=RLModuleSpec(Q)))
    algo.train()
    values = algo.get_module().q_function.values
    assert values.min() > 0
    assert algo.get_module().forward_inference({"obs": torch.zeros(1, 4)})["actions"] == values.argmax()


def test_initializers_and_layer_norms_apply(tiny, build):
    model = compat.DefaultModelConfig(
        fcnet_hiddens=[3],
        fcnet_activation="LeakyReLU",
        fcnet_use_layernorm=True,
        fcnet_kernel_initializer="ones_",
        fcnet_bias_initializer=torch.nn.init.constant_,
        fcnet_bias_initializer_kwargs={"val": 2.0},
    )
    linear, norm, activation = build(tiny(model_config=model)).get_module().encoder.mlp
    assert (linear.weight.unique().tolist(), linear.bias.tolist()) == ([1], [2] * 3)
    assert (type(norm), type(activation)) == (torch.nn.LayerNorm, torch.nn.LeakyReLU)


def test_rllibs_gradient_hooks_are_called_in_order_and_change_nothing_by_themselves(tiny, build):
    calls = []

    def noting(name):
        def hook(self, *args, **kwargs):
            calls.append(name)
            return getattr(compat.PPOTorchLearner, name)(self, *args, **kwargs)

        return hook

    hooks = ["compute_losses", "compute_gradients", "postprocess_gradients", "postprocess_gradients_for_module"]
    hooks += ["apply_gradients"]
    learner = type(
        "Noting", (compat.PPOTorchLearner,), {name: noting(name) for name in ["configure_optimizers", *hooks]}
    )
    plain, hooked = build(tiny(grad_clip=0.01)), build(tiny(grad_clip=0.01, learner_class=learner))
    assert plain.train()["learners"] == hooked.train()["learners"]
    torch.testing.assert_close(plain.get_weights(), hooked.get_weights(), rtol=0, atol=0)
    assert calls == ["configure_optimizers", *hooks, *hooks]


def test_one_optimizer_for_all_modules_steps_on_postprocessed_gradients(tiny, build):
    class Own(compat.PPOTorchLearner):
        def configure_optimizers(self):
            parameters = [p for module in self.module.values() for p in module.parameters()]
            self.register_optimizer(optimizer_name="all", optimizer=torch.optim.SGD(parameters, 1), params=parameters)

        def postprocess_gradients(self, gradients_dict):
            return {key: torch.ones_like(gradient) for key, gradient in gradients_dict.items()}

    algo = build(tiny(TWO_COUNTERS, learner_class=Own, **TWO))
    before = algo.get_weights()
    algo.train()
    expected = {key: {name: value - 2 for name, value in own.items()} for key, own in before.items()}
    torch.testing.assert_close(algo.get_weights(), expected)


def test_torch_schedulers_step_once_per_update(tiny, build):
    halving = functools.partial(torch.optim.lr_scheduler.ExponentialLR, gamma=0.5)
    algo = build(tiny(lr=0.8, num_epochs=3).experimental(_torch_lr_scheduler_classes=[halving]))
    algo.train()
    assert algo.learner_group._learner.get_optimizer().param_groups[0]["lr"] == 0.4


def test_callbacks_get_rllibs_objects(tiny, build):
    seen = {}

    class Watcher(compat.RLlibCallback):
        def on_environment_created(self, *, env, env_context, **kwargs):
            env.set_attr("closed", env_context["length"])

        def on_episode_end(self, *, episode, prev_episode_chunks, env, env_runner, metrics_logger, **kwargs):
            seen.update(id=episode.id_[:2], gamma=env_runner.config.gamma, marked=env.unwrapped.envs[0].closed)
            seen["rewards"] = episode.get_rewards(slice(-4, None), fill=0.0)
            metrics_logger.log_value("steps", episode.env_steps(), reduce="sum", clear_on_reduce=False)

        def on_sample_end(self, *, samples, metrics_logger, **kwargs):
            metrics_logger.log_value("ended", len(samples), window=1)

        def on_train_result(self, *, algorithm, result, **kwargs):
            result["peeked"] = algorithm.metrics.peek(("env_runners", "episode_return_mean"))

        def on_postprocess_trajectory(self, **kwargs):
            pass

    with pytest.warns(UserWarning, match="on_postprocess_trajectory has no effect"):
        algo = build(tiny(Counter, env_config={"length": 3}).callbacks(Watcher))
    _, result = algo.train(), algo.train()
    assert seen == {"id": "00", "gamma": 0.99, "marked": 3, "rewards": [0, 1, 1, 1]}
    assert (result["env_runners"]["steps"], result["env_runners"]["ended"], result["peeked"]) == (120, 20, 3)


def test_hooks_that_we_never_call_are_refused(tiny):
    with pytest.raises(TypeError, match="defines step.*training_step"):
        type("Own", (compat.PPO,), {"step": print})(tiny())
    with pytest.raises(TypeError, match="defines additional_update_for_module"):
        tiny(learner_class=type("Own", (compat.PPOTorchLearner,), {"additional_update_for_module": print})).build()


def test_a_resumed_run_goes_on_exactly_with_its_callbacks_state(tiny, build, tmp_path):
    class Counting(compat.RLlibCallback):
        count = 0

        def on_train_result(self, *, result, **kwargs):
            self.count = result["count"] = self.count + 1

        def get_state(self):
            return self.count

        def set_state(self, state):
            self.count = state

    first = build(tiny(env_to_module_connector=lambda env: compat.MeanStdFilter()).callbacks(Counting))
    first.train()
    with compat.PPO.from_checkpoint(first.save(tmp_path)) as second:
        assert first.train()["count"] == second.train()["count"] == 2
        torch.testing.assert_close(first.get_weights(), second.get_weights(), rtol=0, atol=0)


def test_a_league_is_changed_in_rllibs_ways(tiny, build):
    algo = build(tiny(TWO_COUNTERS, **TWO))
    main = algo.get_module("a")
    algo.add_module("c", RLModuleSpec.from_module(main), add_to_learners=True)
    algo.set_state({"learner_group": {"learner": {"rl_module": {"c": main.get_state()}}}})
    algo.env_runner.module["b"].set_state(main.get_state())
    algo.env_runner_group.sync_weights(policies=["b"])
    weights = algo.get_weights()
    torch.testing.assert_close([weights["b"], weights["c"]], [weights["a"]] * 2)

    def mapping(agent, episode):
        return "ac"[agent]

    algo.env_runner_group.foreach_env_runner(lambda runner: runner.config.multi_agent(policy_mapping_fn=mapping))
    algo.learner_group.foreach_learner(lambda learner: learner.config.multi_agent(policies_to_train={"c"}))
    assert list(algo.train()["learners"]) == ["c", compat.ALL_MODULES]


class WithReturn(compat.SingleAgentObservationPreprocessor):
    def recompute_output_observation_space(self, observation_space, action_space):
        return box(observation_space.shape[0] + 1)

    def preprocess(self, observation, episode):
        return np.append(observation, 10 * episode.get_return())


def test_built_in_connectors_work_before_and_after_a_users(tiny, build):
    def connectors(env, spaces, device):
        assert env.observation_space == box(1)
        past = compat.PrevActionsPrevRewards(n_prev_actions=0, n_prev_rewards=2)
        return [past, compat.FlattenObservations(), WithReturn(), compat.FrameStackingEnvToModule(num_frames=2)]

    algo = build(tiny(Counter, env_to_module_connector=connectors))
    frames = [[0, 0, 0, 0], [1, 0, 1, 10], [2, 1, 1, 20]]
    assert sampled(algo)["obs"].tolist() == [a + b for a, b in zip([[0] * 4, *frames], frames)] * 2
    assert len(algo.get_module().connectors) == 1


def test_a_multi_agent_preprocessor_sees_all_agents(tiny, build):
    class Sum(compat.MultiAgentObservationPreprocessor):
        def recompute_output_observation_space(self, observation_space, action_space):
            return gym.spaces.Dict({0: observation_space[0], 1: gym.spaces.Discrete(7)})

        def preprocess(self, observations, episode):
            return {0: -observations[0], 1: int(sum(observations.values())[0])}

    connectors = [Sum(), compat.FlattenObservations(multi_agent=True, agent_ids=[1])]
    batches = build(tiny(TWO_COUNTERS, env_to_module_connector=lambda env: connectors, **TWO)).env_runner_group.sample(
        3
    )
    assert (batches["a"]["obs"].ravel().tolist(), batches["b"]["obs"].argmax(1).tolist()) == ([0, -1, -2], [0, 2, 4])


def test_a_learner_connector_edits_rewards_and_adds_columns_for_the_loss(tiny, build):
    rows = Tally()

    class Bonus(compat.ConnectorV2):
        def __call__(self, *, batch, episodes, **kwargs):
            for episode in self.single_agent_episode_iterator(episodes):
                following = episode.get_observations(slice(1, None))[:, 0]
                episode.set_rewards(new_data=episode.get_rewards() + episode.get_observations(slice(None, -1))[:, 0])
                self.add_n_batch_items(batch, "next", following, len(episode), episode)
            return batch

    class Reader(compat.PPOTorchLearner):
        def compute_loss_for_module(self, *, batch, **kwargs):
            names = Columns.REWARDS, "next", Columns.TERMINATEDS, Columns.LOSS_MASK
            rows.update(zip(*[batch[name].tolist() for name in names]))
            return super().compute_loss_for_module(batch=batch, **kwargs)

    config = tiny(Counter, env_config={"end": "truncated"}, learner_connector=lambda obs, actions: Bonus())
    assert build(config.training(learner_class=Reader)).train()["env_runners"]["episode_return_mean"] == 3
    assert rows == {(t, t, False, True): 20 for t in (1, 2, 3)}


def test_a_group_acts_as_one_agent_and_earns_its_members_sum():
    env = TWO_COUNTERS({"num_agents": 3, "length": 1}).with_agent_groups({"pair": [0, 2]})
    assert env.get_action_space("pair") == gym.spaces.Tuple([gym.spaces.Discrete(2)] * 2)
    assert {agent: np.shape(obs) for agent, obs in env.reset()[0].items()} == {1: (1,), "pair": (2, 1)}
    assert env.step({"pair": (0, 1), 1: 0})[1:3] == ({1: 1, "pair": 2}, {1: True, "pair": True, "__all__": True})


def test_a_creator_gets_the_whole_config_whatever_it_calls_it(tiny, build):
    given = []
    compat.register_env("counter", lambda options=None: given.append(options) or Counter())
    build(tiny("counter", env_config={"size": 2}, num_envs_per_env_runner=2))
    assert [(own, own.vector_index, own.num_workers) for own in given] == [({"size": 2}, i, 0) for i in range(2)]
