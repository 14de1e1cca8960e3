import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

import rl
from tests.helpers import ALGORITHMS, MODULE, all_finite, box, recomputed_log_probs, sharpen, small

ACTIONS = {
    "scalar": spaces.Box(-1, 3, ()),
    "matrix": spaces.Box(300, 500, (2, 3), np.float64),
    "half bounded": spaces.Box(np.float32([0, -np.inf]), np.float32([np.inf, np.inf])),
    "integers": spaces.Box(-2, 2, (2,), np.int32),
    "discrete": spaces.Discrete(3, start=-5),
    "multi discrete": spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, -1], [0, 7]]),
    "binary": spaces.MultiBinary([2, 2]),
    "nested": spaces.Dict(
        a=spaces.Tuple([box(2), spaces.Discrete(2, start=1)]),
        b=spaces.Dict(c=box(1), d=spaces.MultiBinary(2)),
    ),
}
OBSERVATIONS = {
    "channels last": spaces.Box(0, 255, (12, 14, 3), np.uint8),
    "channels first": spaces.Box(0, 255, (3, 64, 64), np.uint8),
    "grey": spaces.Box(0, 255, (9, 9), np.uint8),
    "rank 4": spaces.Box(0, 1, (2, 1, 2, 3), np.float16),
    "flags": spaces.Box(0, 1, (3,), bool),
    "unsigned": spaces.Box(0, 9, (2,), np.uint16),
    "image and more": spaces.Dict(image=spaces.Box(0, 1, (16, 16, 1)), n=spaces.Discrete(4)),
}


class AnySpaces(gym.Env):
    def __init__(self, config):
        self.observation_space, self.action_space = config["obs"], config["act"]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        ending = self.np_random.integers(8)
        return self.observation_space.sample(), 1.0, ending == 0, ending == 1, {}


@pytest.mark.parametrize("lstm", [False, True])
@pytest.mark.parametrize("name", [*ACTIONS, *OBSERVATIONS])
def test_the_default_module_takes_the_space(build, tmp_path, name, lstm):
    options = {"obs": (ACTIONS | OBSERVATIONS)[name], "act": ACTIONS.get(name, spaces.Discrete(2))}
    model = {"use_lstm": lstm, "fcnet_hiddens": [8], "max_seq_len": 4, "free_log_std": not lstm}
    algo = sharpen(build(small(AnySpaces, env_config=options, model_config=model, train_batch_size_per_learner=24)))
    batch = algo.env_runner_group.sample(24)[MODULE]
    np.testing.assert_allclose(recomputed_log_probs(algo, MODULE, batch), batch["action_logp"], atol=2e-5)
    assert algo.train()["learners"][MODULE]["num_non_finite_gradients_skipped"] == 0
    has_cnn = any(isinstance(layer, torch.nn.Conv2d) for layer in algo.get_module().modules())
    assert has_cnn == (name in ("channels last", "channels first", "grey", "image and more"))
    assert options["act"].contains(rl.load_policy(algo.save(tmp_path)).act(options["obs"].sample()))


@pytest.mark.parametrize("algo", ["IMPALA", "APPO"])
def test_the_other_algorithms_take_nested_spaces_with_an_lstm(build, algo):
    options = {"obs": OBSERVATIONS["image and more"], "act": ACTIONS["nested"]}
    trained = build(small(AnySpaces, algo, env_config=options, model_config={"use_lstm": True}))
    assert trained.train()["learners"][MODULE]["num_non_finite_gradients_skipped"] == 0


def test_a_space_without_a_shape_is_refused():
    with pytest.raises(ValueError, match="no fixed array shape"):
        small(AnySpaces, env_config={"obs": spaces.Text(5), "act": spaces.Discrete(2)}).build()


class FewLegal(gym.Env):
    action_space = spaces.Discrete(2000)

    def __init__(self, config):
        self.in_info, self.most = config["in_info"], config.get("most", 3)
        masked = spaces.Dict(observations=box(1), action_mask=spaces.Box(0, 1, (2000,)))
        self.observation_space = box(1) if self.in_info else masked

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(self.most)

    def step(self, action):
        assert self.mask[action], "illegal"
        self.t += 1
        obs, info = self.observe(self.most * (self.t < 4))  # Nothing is legal at the end, which is fine.
        return obs, float(action % 2), False, self.t == 4, info

    def observe(self, most):
        self.mask = np.zeros(2000, np.float32)
        self.mask[self.np_random.integers(2000, size=most and self.np_random.integers(1, most + 1))] = 1
        obs, mask = np.float32([self.t]), {"action_mask": self.mask}
        return (obs, mask) if self.in_info else ({"observations": obs, **mask}, {})


@pytest.mark.parametrize("algo", ALGORITHMS)
@pytest.mark.parametrize("in_info", [False, True])
def test_no_illegal_action_is_ever_taken(build, tmp_path, algo, in_info):
    config = small(FewLegal, algo, env_config={"in_info": in_info}, entropy_coeff=0.1, evaluation_interval=1)
    trained = build(config.training(use_kl_loss=True) if algo != "IMPALA" else config)
    for _ in range(2):
        losses = trained.train()["learners"][MODULE]
    assert 0 < losses["entropy"] <= np.log(3) and abs(losses.get("mean_kl_loss", 0)) < 1
    assert losses["num_non_finite_gradients_skipped"] == 0 and all_finite(trained.get_weights())

    policy, env = rl.load_policy(trained.save(tmp_path)), FewLegal({"in_info": in_info})
    for seed in range(20):
        obs, info = env.reset(seed=seed)
        assert env.mask[policy.act(obs, action_mask=info.get("action_mask"), explore=bool(seed % 2))]
    if in_info:
        with pytest.raises(ValueError, match="trained with masks"):
            policy.act(obs)


@pytest.mark.parametrize("mode", gym.vector.AutoresetMode)
def test_masks_work_in_gymnasiums_vector_envs_and_for_the_random_module(build, mode):
    def make():
        envs = [lambda: FewLegal({"in_info": True})] * 2
        return gym.vector.VectorWrapper(gym.vector.SyncVectorEnv(envs, autoreset_mode=mode))

    batch = build(small(make, rl_module_spec=rl.RLModuleSpec(rl.RandomRLModule))).env_runner_group.sample(40)[MODULE]
    assert batch["action_mask"][np.arange(40), batch["actions"]].all()


def test_a_live_step_with_nothing_legal_is_an_error(build):
    with pytest.raises(ValueError, match="action_mask allows nothing"):
        build(small(FewLegal, env_config={"in_info": False, "most": 0})).train()


def test_each_part_of_a_multi_discrete_action_has_its_mask(build):
    class Parts(AnySpaces):
        def reset(self, **kwargs):
            return super().reset(**kwargs)[0], {"action_mask": (np.int8([0, 1]), np.int8([1, 0, 0]))}

        def step(self, action):
            return self.reset()[0], 0.0, True, False, {}

    algo = build(small(Parts, env_config={"obs": box(1), "act": spaces.MultiDiscrete([2, 3])}))
    assert algo.env_runner_group.sample(20)[MODULE]["actions"].tolist() == [[1, 0]] * 20
