"""A user's code runs on every step unless it opts in, and a compiled step never freezes what that code reads."""

import cProfile
import gc
import types
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import rl
from rl import compat
from rl.core.learner.capture import compiler, program, reads, xla_ops
from rl.core.learner.capture.cuda import CudaExecutor
from rl.ops.losses import masked_mean
from tests.core.learner.capture.helpers import is_compiled, large, learner_of, plain, train_alike
from tests.helpers import MODULE, random_batch, two_poles
from tests.llm.helpers import grpo

pytestmark = [pytest.mark.usefixtures("at_once"), pytest.mark.filterwarnings("error:The gradient step")]
STEPS = 8  # Per iteration of `plain`.
WEIGHT = 1.0


@pytest.fixture
def replayed(monkeypatch):
    """For tests of what is captured, and not of XLA: the graph's operators are replayed, which compiles nothing."""
    monkeypatch.setattr(program, "executor_for", lambda device: CudaExecutor)


def with_term(term, capturable=True, base=rl.PPOLearner):
    """A learner that adds `term(learner, batch, logits)` to its loss."""

    class Own(base):
        weight = 1.0

        def compute_loss_for_module(self, *, module_id, config, batch, fwd_out):
            loss = super().compute_loss_for_module(module_id=module_id, config=config, batch=batch, fwd_out=fwd_out)
            return loss + term(self, batch, fwd_out["action_dist_inputs"])

    Own.capturable = capturable
    return Own


def penalty(batch, logits):
    return masked_mean((logits - 1).square().sum(-1), batch.get("loss_mask"))


def own_loss(calls, base=rl.PPOLearner):
    return {"learner_class": with_term(lambda *_: calls.append(1) or 0, capturable=False, base=base)}


def own_module(calls):
    class Own(rl.DefaultRLModule):
        def _forward_train(self, batch, **kwargs):
            calls.append(1)
            return super()._forward_train(batch, **kwargs)

    return {"rl_module_spec": rl.RLModuleSpec(Own)}


def own_layer(calls):
    class Counting(nn.Module):
        def forward(self, x):
            calls.extend([1] * x.requires_grad)
            return x

    class Own(rl.DefaultRLModule):
        def setup(self):
            super().setup()
            self.pi = nn.Sequential(self.pi, Counting())

        def numpy_forward(self):
            return None

    return {"rl_module_spec": rl.RLModuleSpec(Own)}


def with_optimizer(make):
    class Own(rl.PPOLearner):
        def configure_optimizers_for_module(self, module_id, config):
            optimizer = make(self.module[module_id].parameters())
            self.register_optimizer(module_id=module_id, optimizer=optimizer, lr_or_lr_schedule=config.lr)

    return {"learner_class": Own}


def own_optimizer(calls):
    class Counting(torch.optim.Adam):
        def step(self, closure=None):
            calls.append(1)
            return super().step(closure)

    return with_optimizer(Counting)


def subclass_of_one_that_opted_in(calls):
    return own_loss(calls, base=with_term(lambda *_: 0))


OWN_CODE = {
    own_loss: "Own.compute_loss_for_module is your own code.*capturable = True",
    subclass_of_one_that_opted_in: "Own.compute_loss_for_module is your own code",
    own_module: "Own._forward_train is your own code",
    own_layer: "Counting.forward is your own code",
    own_optimizer: "its optimiser is Counting",
}


@pytest.mark.parametrize("own", OWN_CODE)
def test_a_users_code_is_called_on_every_step(build, own):
    calls = []
    algo = build(plain(**own(calls)))
    assert [is_compiled(algo), is_compiled(algo)] == [False, False] and len(calls) == 2 * STEPS


@pytest.mark.parametrize("own", OWN_CODE)
def test_compile_true_names_the_users_code(build, own):
    with pytest.raises(ValueError, match=f"compile=True cannot capture .*{OWN_CODE[own]}"):
        build(plain(compile=True, **own([]))).train()


HOOKS = {
    "forward": lambda learner, hook: learner.module[MODULE].pi.register_forward_hook(hook),
    "backward": lambda learner, hook: learner.module[MODULE].pi.register_full_backward_hook(hook),
    "parameter": lambda learner, hook: next(learner.module[MODULE].parameters()).register_hook(hook),
    "optimiser": lambda learner, hook: learner.get_optimizer().register_step_post_hook(hook),
}


@pytest.mark.parametrize("kind", HOOKS)
def test_a_hook_that_is_added_later_is_called_until_it_is_removed(build, replayed, kind):
    algo, calls = build(plain()), []
    assert is_compiled(algo)
    with HOOKS[kind](learner_of(algo), lambda *_: calls.append(1)):
        assert not is_compiled(algo) and len(calls) >= STEPS
    assert is_compiled(algo)


def test_compile_true_names_a_hook(build):
    def watcher(*_):
        pass

    algo = build(plain(compile=True))
    HOOKS["forward"](learner_of(algo), watcher)
    with pytest.raises(ValueError, match="the layer 'pi' has the hook .*watcher"):
        algo.train()


@pytest.mark.parametrize("on_the_class", [False, True])
def test_a_method_that_is_patched_later_is_called(build, replayed, monkeypatch, on_the_class):
    algo, calls = build(plain()), []
    assert is_compiled(algo)
    monkeypatch.setattr(
        rl.Learner if on_the_class else learner_of(algo), "after_optimizer_step", lambda *_: calls.append(1)
    )
    assert not is_compiled(algo) and len(calls) == STEPS


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.AdamW])
def test_torchs_own_adams_are_compiled(both, replayed, kind):
    train_alike(*both(plain(**with_optimizer(lambda weights: kind(weights, betas=(0.5, 0.9), weight_decay=0.5)))))


def test_an_opted_in_loss_is_compiled_with_its_changing_weight_and_its_log(both):
    def term(self, batch, logits):
        weight = rl.changing(lambda: self.weight * self.timestep / 64)
        if self.is_last_minibatch:
            self.metrics.log_dict({"weight": weight, "rows": (logits[:, 0] > 0).sum()}, key=MODULE, window=1)
        return weight * penalty(batch, logits)

    pair = both(plain(learner_class=with_term(term)))
    for weight in range(1, 7):
        for algo in pair:
            learner_of(algo).weight = weight
        assert train_alike(*pair, iterations=1)[MODULE]["weight"] == weight**2


class Tempered(rl.DefaultRLModule):
    capturable = True

    def setup(self):
        super().setup()
        self.temperature, self.unread = 1.0, 0
        self.register_buffer("steps", torch.zeros(()))

    def _forward_train(self, batch, **kwargs):
        self.steps += 1
        output = super()._forward_train(batch, **kwargs)
        return {**output, "action_dist_inputs": output["action_dist_inputs"] / rl.changing(lambda: self.temperature)}


def test_an_opted_in_module_may_change_a_buffer_and_the_attributes_that_no_graph_holds(both, replayed):
    pair = both(plain(rl_module_spec=rl.RLModuleSpec(Tempered)))
    for temperature in range(1, 7):
        for algo in pair:
            module = learner_of(algo).module[MODULE]
            module.temperature = module.unread = temperature
        train_alike(*pair, iterations=1)
    assert module.steps == 6 * STEPS


def variable():
    weight = 1.0

    class Own(rl.PPOLearner):
        capturable = True

        def compute_loss_for_module(self, *, module_id, config, batch, fwd_out):
            return weight * penalty(batch, fwd_out["action_dist_inputs"])

    def change(learner, value):
        nonlocal weight
        weight = value

    return Own, change


def weighted(read, change):
    return lambda: (with_term(lambda self, batch, logits: read(self) * penalty(batch, logits)), change)


# Ways to keep a weight: each makes a learner class, and a function that changes the weight.
PLACES = {
    "attribute": weighted(lambda self: self.weight, lambda self, value: setattr(self, "weight", value)),
    "class attribute": weighted(lambda self: self.weight, lambda self, value: setattr(type(self), "weight", value)),
    "dict": weighted(lambda self: self.table["a"][0], lambda self, value: self.table["a"].__setitem__(0, value)),
    "object": weighted(lambda self: self.holder.value, lambda self, value: setattr(self.holder, "value", value)),
    "array": weighted(lambda self: torch.tensor(self.array).sum(), lambda self, value: self.array.fill(value)),
    "new tensor": weighted(lambda self: self.tensor, lambda self, value: setattr(self, "tensor", torch.tensor(value))),
    "tensor": weighted(lambda self: self.tensor, lambda self, value: self.tensor.fill_(value)),
    "global": weighted(lambda self: WEIGHT, lambda self, value: globals().update(WEIGHT=value)),
    "config": weighted(
        lambda self: self.config.learner_config_dict.get("weight", 1.0),
        lambda self, value: self.config.learner_config_dict.update(weight=value),
    ),
    "timestep": weighted(lambda self: self.timestep / 64, lambda self, value: None),
    "closure": variable,
}


@pytest.mark.parametrize("place", PLACES)
def test_a_python_value_that_changes_between_iterations_is_never_frozen(both, replayed, monkeypatch, place):
    monkeypatch.setitem(globals(), "WEIGHT", 1.0)
    learner_class, change = PLACES[place]()
    pair = both(plain(learner_class=learner_class, learner_config_dict={}))
    for learner in map(learner_of, pair):
        learner.table, learner.holder = {"a": [1.0]}, types.SimpleNamespace(value=1.0)
        learner.array, learner.tensor = np.ones(1, np.float32), torch.tensor(1.0)
    for value in 5.0, 20.0:
        train_alike(*pair, iterations=1)
        for algo in pair:
            change(learner_of(algo), value)
    train_alike(*pair, iterations=1)


def paths_as_the_weight_changes(algo, times):
    paths = []
    for weight in range(times):
        learner_of(algo).weight = weight
        paths.append(is_compiled(algo))
    return paths


def test_an_attribute_that_keeps_changing_ends_the_compiling_with_one_warning(build, replayed):
    config = plain(learner_class=PLACES["attribute"]()[0])
    with pytest.warns(UserWarning, match=r"Own\.weight keeps changing.*rl\.changing") as caught:
        assert paths_as_the_weight_changes(build(config), 7) == [True] * 4 + [False] * 3
    assert len(caught) == 1
    with pytest.raises(ValueError, match=r"Own\.weight keeps changing"):
        paths_as_the_weight_changes(build(config.copy().framework(compile=True)), 5)


def test_an_attribute_that_changes_seldom_stays_compiled(build, replayed, monkeypatch):
    monkeypatch.setattr(compiler, "WITHIN_STEPS", 2 * STEPS)
    assert all(paths_as_the_weight_changes(build(plain(learner_class=PLACES["attribute"]()[0])), 6))


def test_added_modules_do_not_count_as_a_changing_attribute(build, replayed):
    algo = build(
        two_poles(compile=True, learner_class=with_term(lambda self, *_: self.module["a"].pi[-1].bias.sum() * 0))
    )
    for index in range(6):
        assert algo.learner_group.update({"a": random_batch(64)})["a"]["compiled"]
        algo.add_module(f"copy_{index}")


def assigns(self, batch, logits):
    self.weight = self.weight + 1
    return 0


def assigns_a_buffer(self, batch, logits):
    self.module[MODULE].count = self.module[MODULE].count + 1
    return 0


def appends(self, batch, logits):
    self.seen.append(1)
    return 0


def counts_last(self, batch, logits):
    if self.is_last_minibatch:
        self.module[MODULE].count += 1
    return 0


BROKEN_PROMISES = {
    "item": (lambda self, batch, logits: logits.sum().item(), r"item\(\)"),
    "operator": (lambda self, batch, logits: torch.linalg.det(logits[:2]), "aten._linalg_det"),
    "noise": (lambda self, batch, logits: (logits * torch.randn_like(logits)).mean(), "randn_like.* random numbers"),
    "numpy's noise": (lambda self, batch, logits: 1e-6 * self._rng.random() * logits.mean(), "two recordings"),
    "assignment": (assigns, r"assigns Own\.weight"),
    "buffer": (assigns_a_buffer, r"assigns DefaultRLModule\.count"),
    "list": (appends, r"changes Own\.seen"),
    "last": (counts_last, "other tensors in the last minibatch"),
    "log": (lambda self, batch, logits: self.metrics.log_value("x", penalty(batch, logits)) or 0, "is_last_minibatch"),
    "log of a list": (lambda self, _, logits: self.metrics.log_value("x", [logits], reduce="item") or 0, "a list"),
    "peek": (lambda self, batch, logits: self.metrics.peek("x", 0), r"metrics\.peek"),
    "infos": (lambda self, batch, logits: len(batch.get("infos", ())) * logits.mean(), "ColumnOfObjects"),
    "padding": (lambda self, batch, logits: 1e-3 * logits.square().mean(), "loss_mask"),
    "padding at weight 0": (lambda self, batch, logits: rl.changing(lambda: 0) * logits.square().mean(), "loss_mask"),
    "count of rows": (lambda self, batch, logits: len(logits) * penalty(batch, logits), "loss_mask"),
}


@pytest.mark.parametrize("name", BROKEN_PROMISES)
def test_opted_in_code_that_cannot_be_captured_is_refused_or_runs_eagerly(build, replayed, monkeypatch, name):
    term, cause = BROKEN_PROMISES[name]
    monkeypatch.setattr(CudaExecutor, "supports", staticmethod(xla_ops.supports))

    def update(algo):
        batch = random_batch(60)
        batch.columns["infos"] = np.array([{}] * 60)
        torch.manual_seed(0)
        return algo.learner_group.update({MODULE: batch})[MODULE]

    eager, auto, strict = (build(plain(learner_class=with_term(term), compile=mode)) for mode in (False, "auto", True))
    for learner in map(learner_of, (eager, auto, strict)):
        learner.seen = []
        learner.module[MODULE].register_buffer("count", torch.zeros(()), persistent=False)
    with pytest.raises(ValueError, match=f"compile=True cannot capture .*{cause}"):
        update(strict)
    with pytest.warns(UserWarning, match=f"is not compiled, because .*{cause}"):
        results = [update(auto)]
    results.append(update(auto))
    assert [own["compiled"] for own in results] == [False, False]
    if name != "numpy's noise":  # The recordings have drawn from the stream.
        assert results == [update(eager), update(eager)]
    assert learner_of(auto).module[MODULE].count == learner_of(eager).module[MODULE].count


def test_a_step_is_checked_once_its_gradients_are_finite(build, replayed):
    algo, batch = build(plain(learner_class=with_term(BROKEN_PROMISES["padding"][0]), compile=True)), random_batch(60)
    batch["obs"][:] = np.nan
    assert algo.learner_group.update({MODULE: batch})[MODULE]["num_non_finite_gradients_skipped"] == STEPS
    with pytest.raises(ValueError, match="loss_mask"):
        algo.learner_group.update({MODULE: random_batch(60)})


def test_a_profiler_keeps_running(build, replayed):
    algo = build(plain(learner_class=PLACES["attribute"]()[0]))
    with cProfile.Profile() as profiler:
        assert is_compiled(algo)
        two_poles()
    assert two_poles.__code__ in [entry.code for entry in profiler.getstats()]


def test_what_the_garbage_collector_runs_is_not_part_of_the_step(build, replayed):
    collections, threshold = [], gc.get_threshold()

    def count(phase, info, seen=collections):
        seen.append(phase)

    algo = build(plain(learner_class=PLACES["attribute"]()[0], compile=True))
    gc.callbacks.append(count)
    gc.set_threshold(50, 10_000, 10_000)
    try:
        assert is_compiled(algo) and collections and gc.isenabled()
    finally:
        gc.set_threshold(*threshold)
        gc.callbacks.remove(count)


def rllibs(algo="PPO", **settings):
    config = getattr(compat, f"{algo}Config")().environment("CartPole-v1")
    config.rl_module(model_config={"fcnet_hiddens": [8]})
    config.training(num_env_runners=0, num_learners=0, train_batch_size_per_learner=64, seed=0)
    config.reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=64)
    own = {
        "PPO": {"num_epochs": 2, "minibatch_size": 16, "lr": 3e-3},
        "DQN": {"num_steps_sampled_before_learning_starts": 0},
    }
    return config.training(**own.get(algo, {}), **settings)


@pytest.mark.parametrize("algo", ["PPO", large("APPO"), large("DQN")])
def test_the_learners_of_rl_compat_are_compiled(both, algo):
    train_alike(*both(rllibs(algo)))


@pytest.mark.parametrize("hook", ["compute_loss_for_module", "compute_gradients", "postprocess_gradients"])
def test_rllibs_hooks_are_called_on_every_step(build, hook):
    def noting(self, *args, **kwargs):
        calls.append(1)
        return getattr(compat.PPOTorchLearner, hook)(self, *args, **kwargs)

    calls, config = [], rllibs(learner_class=type("Own", (compat.PPOTorchLearner,), {hook: noting}))
    assert not is_compiled(build(config)) and len(calls) == STEPS
    with pytest.raises(ValueError, match=f"Own.{hook} is your own code"):
        build(config.copy().framework(compile=True)).train()


def test_a_learner_of_rl_compat_can_opt_in(both, replayed):
    own = with_term(lambda self, batch, logits: penalty(batch, logits), base=compat.PPOTorchLearner)
    train_alike(*both(rllibs(learner_class=own)))


@pytest.mark.parametrize("name", ["mixed_precision", "torch_compile_learner"])
def test_compile_true_is_refused_with_another_way_to_run_the_step(name):
    with pytest.raises(ValueError, match=f"compile=True cannot be combined with {name}"):
        plain(compile=True, **{name: True}).build()
    with pytest.raises(ValueError, match=f"cannot set '{name}'"):
        two_poles(compile=True, algorithm_config_overrides_per_module={"a": {name: True}}).build()


@pytest.mark.parametrize(
    "settings",
    [{"mixed_precision": True}, {"torch_compile_learner": True, "torch_compile_learner_dynamo_backend": "eager"}],
    ids=lambda settings: next(iter(settings)),
)
def test_auto_leaves_the_step_to_another_way_to_run_it(build, settings):
    algo = build(plain(**settings))
    assert not is_compiled(algo)
    assert learner_of(algo).compiler.describe(MODULE) == f"eager, because {next(iter(settings))} is set"


def test_a_language_models_learner_is_neither_compiled_nor_watched(build, monkeypatch):
    monkeypatch.delattr(compiler, "Watch")
    result = build(grpo()).train()["learners"][MODULE]
    assert result["compiled"] is False and np.isfinite(result["total_loss"])


def test_a_method_that_another_library_adds_to_every_layer_is_no_obstacle(build, monkeypatch):
    monkeypatch.setattr(torch.nn.Module, "summarize", lambda self: None, raising=False)
    assert is_compiled(build(plain().framework(compile=True)))


def test_a_step_that_reaches_countless_objects_is_refused(build):
    class Chained(rl.PPOLearner):
        capturable = True
        links = [SimpleNamespace() for _ in range(reads.MOST_OBJECTS + 1)]

        def compute_loss_for_module(self, **arguments):
            return super().compute_loss_for_module(**arguments) / len(self.links)

    with pytest.raises(ValueError, match="more than 10,000 Python objects"):
        build(plain(learner_class=Chained).framework(compile=True)).train()
