"""Which classes take which checkpoints."""

import pytest

import rl
from rl import compat
from rl.checkpoint.checkpoint import NeedsTrust
from tests.helpers import same, small


class TunedConfig(rl.PPOConfig):
    def __init__(self, algo_class=None):
        super().__init__(algo_class)
        self.extra = 3


class Tuned(rl.PPO):
    config_class = TunedConfig


class Logged(rl.PPO):
    """It has no step or config of its own."""


class Stepped(rl.PPO):
    def training_step(self):
        super().training_step()


class First(rl.Algorithm):
    config_class, training_step = rl.PPOConfig, rl.PPO.training_step


class Second(rl.Algorithm):
    config_class, training_step = rl.PPOConfig, rl.PPO.training_step


class Child(First):
    def training_step(self):
        super().training_step()


@pytest.mark.parametrize(
    ("saver", "taker", "fits"),
    [
        (First, Second, False),
        (First, rl.PPO, False),
        (Tuned, Stepped, False),
        (First, Child, True),
        (Child, First, True),
        (rl.PPO, Tuned, True),
        (Tuned, rl.PPO, True),
        (Logged, Stepped, True),
    ],
)
def test_a_checkpoint_goes_only_into_its_algorithms_ancestors_and_descendants(build, tmp_path, saver, taker, fits):
    saved, algo = build(small(algo=saver, seed=1)), build(small(algo=taker))
    saved.save(tmp_path)
    if fits:
        algo.restore(tmp_path)
    else:
        with pytest.raises(ValueError, match=f"is {saver.__name__}'s, not {taker.__name__}'s"):
            algo.restore(tmp_path)
    assert same(algo.get_weights(), saved.get_weights()) == fits


@pytest.mark.parametrize(
    ("saver", "asked", "built"),
    [
        (rl.PPO, rl.PPO, rl.PPO),
        (rl.PPO, Logged, Logged),
        (rl.PPO, Tuned, Tuned),
        (Tuned, Tuned, Tuned),
        (First, Child, Child),
        (rl.PPO, compat.PPO, rl.PPO),
        (rl.PPO, compat.Algorithm, rl.PPO),
    ],
)
def test_from_checkpoint_builds_the_class_that_it_is_called_on_without_trust(build, tmp_path, saver, asked, built):
    saved = build(small(algo=saver, lr=0.02))
    saved.train()
    with asked.from_checkpoint(saved.save(tmp_path), trust=False) as algo:
        assert type(algo) is built and type(algo.config) is built.config_class and algo.config.lr == 0.02
        assert same(algo.get_weights(), saved.get_weights()) and algo.train()["training_iteration"] == 2


def test_from_checkpoint_on_a_parent_builds_the_saved_subclass(build, tmp_path):
    build(small(algo=Tuned)).save(tmp_path)
    with pytest.raises(NeedsTrust, match="Tuned"):
        rl.PPO.from_checkpoint(tmp_path)
    with rl.PPO.from_checkpoint(tmp_path, trust=True) as algo:
        assert type(algo) is Tuned


@pytest.mark.parametrize("asked", [rl.DQN, compat.APPO, First])
def test_from_checkpoint_on_another_algorithm_refuses(build, tmp_path, asked):
    with pytest.raises(ValueError, match=f"is PPO's, not {asked.__name__}'s"):
        asked.from_checkpoint(build(small()).save(tmp_path))


def test_from_checkpoint_builds_a_subclass_of_compats_algorithm_or_module(build, tmp_path):
    class Algo(compat.PPO):
        pass

    class Module(compat.DefaultPPOTorchRLModule):
        pass

    config = compat.PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=0)
    saved = build(config.rl_module(model_config={"fcnet_hiddens": [4]}))
    with Algo.from_checkpoint(saved.save(tmp_path / "compat")) as algo:
        assert type(algo) is Algo and same(algo.get_weights(), saved.get_weights())
    module = Module.from_checkpoint(tmp_path / "compat")
    assert type(module) is Module and same(module.get_state(), saved.get_module().get_state())
    for asked, folder in (Algo, build(small()).save(tmp_path / "core")), (Logged, tmp_path / "compat"):
        with pytest.raises(ValueError, match="has rl.compat's settings"):
            asked.from_checkpoint(folder)
