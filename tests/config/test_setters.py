"""Sections, the methods made from them, and users' config subclasses in both styles."""

import inspect
import warnings
from dataclasses import InitVar
from pathlib import Path

import cloudpickle
import pytest

import rl
from rl.algorithms import setting as kinds
from rl.algorithms.ppo import PPOTraining
from rl.callbacks import HOOKS
from rl.checkpoint.moved import unpickle
from rl.config import Section, Setting, section, sections, setter
from rl.config.types import NonNegativeFloat
from tests.processes import run_forked


def typed():
    @section("training")
    class Training(PPOTraining):
        bonus: Setting[NonNegativeFloat] = Setting(0.01, "The weight of a bonus.")

    class Mine(rl.PPOConfig):
        training = setter(Training)
        gamma = 0.5

    return Mine


def with_kinds():
    class Mine(rl.PPOConfig):
        bonus = kinds.training(0.01, kinds.number(), "The weight of a bonus.")
        gamma = 0.5

    return Mine


both_styles = pytest.mark.parametrize("make", [typed, with_kinds])


@both_styles
def test_a_subclass_adds_a_setting_and_keeps_the_inherited_defaults(make):
    config = make()().training(bonus=2, clip_param=0.1)
    config.validate()
    assert (config.bonus, config.clip_param, config.gamma, config.minibatch_size) == (2, 0.1, 0.5, 256)
    assert config.declared_settings()["bonus"].per_module


@both_styles
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.training(bonos=1), "Did you mean 'bonus'"),
        (lambda c: c.env_runners(bonus=1), r"Use training\(bonus"),
        (lambda c: c.update_from_dict({"bonos": 1}), "Did you mean 'bonus'"),
        (lambda c: setattr(c, "bonos", 1), "Did you mean 'bonus'"),
        (lambda c: setattr(c, "gama", 1), "Did you mean 'gamma'"),
        (lambda c: c.training(bonus=-1).validate(), r"training\(bonus=...\) is -1, but must be a number of at least 0"),
    ],
)
def test_a_subclass_keeps_the_checks(make, change, message):
    with pytest.raises(ValueError, match=message):
        change(make()())


@both_styles
def test_a_subclass_is_pickled_by_value_for_another_process(make, tmp_path):
    (tmp_path / "class").write_bytes(cloudpickle.dumps(make()))
    script = (
        "import pickle; c = pickle.load(open('class', 'rb'))().training(bonus=2); c.validate(); "
        "print(c.bonus, c.gamma, c.minibatch_size, c.declared_settings()['bonus'].accepts(-1))"
    )
    (tmp_path / "load.py").write_text(script)
    assert run_forked("load.py", cwd=tmp_path).split() == ["2", "0.5", "256", "False"]


def test_a_subclass_that_the_first_release_pickled_loads():
    """It declares `hooks` as CALLABLES and `decay` as SCHEDULERS, sets `gamma = 0.5`, and switches `lambda_` off."""
    config = unpickle((Path(__file__).parents[1] / "fixtures/pickles/config-subclass.pickle").read_bytes())()
    config.training(hooks=[print], decay={"a": print}).validate()
    assert (config.gamma, config.minibatch_size) == (0.5, 256) and "lambda_" not in config.declared_settings()
    with pytest.raises(ValueError, match="is 3, but must be a class or function"):
        config.training(hooks=3).validate()


def test_a_new_section_is_a_new_method():
    @section("curriculum")
    class Curriculum(Section):
        stages: Setting[int] = Setting(1, "How many stages there are.")

    config = type("Mine", (rl.PPOConfig,), {"curriculum": setter(Curriculum)})().curriculum(stages=3)
    assert config.to_dict()["stages"] == 3 and not config.declared_settings()["stages"].per_module


def test_a_subclasss_own_methods_may_add_attributes():
    class Mine(rl.PPOConfig):
        def __init__(self):
            super().__init__()
            self.gamma_2 = 0.5

        def training(self, *, lr_actor=None, **settings):
            self.lr_actor = lr_actor
            return super().training(**settings)

    with warnings.catch_warnings(action="error"):
        config = Mine().training(lr_actor=1, lr=2)
        config.gamma_2 = 0.7
    assert (config.copy().lr_actor, config.lr, config.gamma_2) == (1, 2, 0.7)
    with pytest.warns(UserWarning, match="no setting 'author', so only your own code can read it") as caught:
        config.author = "me"
    assert config.author == "me" and caught[0].filename == __file__


@pytest.mark.parametrize(
    ("base", "body", "message"),
    [
        ("PPO", {"num_epoch": 3}, "Did you mean 'num_epochs'"),
        ("PPO", {"default_leaner_class": rl.PPOLearner}, "Did you mean 'default_learner_class'"),
        ("PPO", {"__init__": lambda self: [rl.PPOConfig.__init__(self), setattr(self, "gama", 1)][0]}, "'gamma'"),
        ("PPO", {"not_applicable": ("gama",)}, "names 'gama', which is no setting. Did you mean 'gamma'"),
        ("SAC", {"lr": 0.1}, "lr does not apply to Mine"),
    ],
)
def test_a_default_that_would_have_no_effect_is_reported(base, body, message):
    with pytest.warns(UserWarning, match=message) as caught:
        type("Mine", (getattr(rl, f"{base}Config"),), body)()
    assert [warning.filename for warning in caught] == [__file__]


def test_a_users_default_is_checked_too():
    with pytest.raises(ValueError, match="is 'fast', but must be"):
        type("Mine", (rl.PPOConfig,), {"lr": "fast"})().validate()


def test_what_a_setter_leaves_out_does_not_apply_and_can_come_back():
    @section("training")
    class Undiscounted(sections.Updates, sections.Minibatches, sections.LearningRate):
        pass

    class Without(rl.AlgorithmConfig):
        training = setter(Undiscounted)
        not_applicable = ("lr",)

    class Again(Without):
        training = setter(sections.Training)

    assert (Without.not_applicable, Again.not_applicable) == (("lr", "gamma"), ("lr",))
    assert Without().gamma == 0.99 and "gamma" not in Without().to_dict()
    assert Again().training(gamma=0.5).gamma == 0.5
    with pytest.raises(ValueError, match="gamma does not apply to Without"):
        Without().training(gamma=0.5)


@pytest.mark.parametrize(
    ("change", "name"),
    [
        (lambda c: c.environment("CartPole-v1"), "env"),
        (lambda c: c.training(gamma=0.9), "gamma"),
        (lambda c: c.framework("torch", mixed_precision=True), "mixed_precision"),
        (lambda c: c.self_play(), "use_league"),
        (lambda c: setattr(c, "explore", False), "explore"),
    ],
)
def test_a_language_models_config_refuses_what_it_lacks_by_name(change, name):
    config = rl.SFTConfig() if name == "use_league" else rl.GRPOConfig()  # GRPO has a league for text games.
    assert isinstance(config, rl.AlgorithmConfig) and getattr(config, name) == getattr(rl.PPOConfig(), name)
    with pytest.raises(ValueError, match=f"{name} does not apply to {type(config).__name__}"):
        change(config)


def undecorated():
    setter(type("Own", (sections.Training,), {}))


def plain_field():
    section("training")(type("Own", (sections.Training,), {"__annotations__": {"bonus": float}, "bonus": 0.1}))


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (undecorated, "Decorate it with @section"),
        (plain_field, r"Write bonus: Setting\[TYPE\]"),
        (lambda: section("training")(type("Own", (), {})), "must extend a section"),
        (lambda: type("Mine", (rl.PPOConfig,), {"bonus": Setting(1, "A bonus.")}), "is in no section"),
        (lambda: type("Mine", (rl.PPOConfig,), {"train": setter(PPOTraining)}), "sets the section training"),
        (lambda: rl.PPOConfig().training(0.1), "Give it as a keyword"),
    ],
)
def test_a_wrong_declaration_is_refused_with_the_cure(declare, message):
    with pytest.raises(TypeError, match=message):
        declare()


def test_the_keywords_beyond_the_sections_work():
    config = rl.PPOConfig().environment("CartPole-v1").environment(None).learners(learner_class=rl.PPOLearner)
    config.callbacks(rl.Callbacks, on_train_result=print).callbacks(on_episode_end=len).framework("torch").self_play()
    assert (config.env, config.learner_class, config.callbacks_class) == ("CartPole-v1", rl.PPOLearner, rl.Callbacks)
    assert config.callback_functions == {"on_train_result": print, "on_episode_end": len} and config.use_league
    with pytest.raises(ValueError, match="only PyTorch"):
        config.framework("tf")


def test_every_hook_is_a_typed_keyword():
    annotations = inspect.get_annotations(sections.CallbacksKeywords)
    assert tuple(name for name, annotation in annotations.items() if isinstance(annotation, InitVar)) == HOOKS


def test_help_shows_each_keyword_and_its_meaning():
    method = rl.PPOConfig().training
    assert {"lr", "clip_param"} <= inspect.signature(method).parameters.keys()
    assert "gamma: The discount per decision." in method.__doc__
