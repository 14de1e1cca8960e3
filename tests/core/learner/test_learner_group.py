from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch.optim.lr_scheduler import ConstantLR, ExponentialLR, ReduceLROnPlateau, StepLR

import rl
from rl.core.learner.optimizers import WORTH_JOINING, ManagedOptimizer
from tests.helpers import (
    ALGORITHMS,
    MODULE,
    Counter,
    all_finite,
    box,
    on_runners,
    random_batch,
    same,
    small,
    two_poles,
)

HALVE = partial(ExponentialLR, gamma=0.5)
RATE = "default_optimizer_learning_rate"


def alone(*ids, **settings):
    spaces = dict.fromkeys(ids or [MODULE], (box(4), gym.spaces.Discrete(2)))
    return small(None, **settings).build_learner_group(spaces=spaces)


def state_of(group, module_id):
    learner = group.get_state()["learner"]
    return [learner[part][module_id] for part in ("modules", "optimizers", "kl_coeffs")]


@pytest.mark.parametrize(
    ("value", "trained"),
    [
        (None, "ab"),
        (["a"], "a"),
        ({"b"}, "b"),
        (("a", "b"), "ab"),
        ([], ""),
        (lambda key, batches: len(batches[key]) > 10, "b"),
    ],
)
def test_a_filtered_modules_weights_optimiser_and_schedulers_do_not_move(value, trained):
    group = alone("a", "b", lr_schedulers=HALVE)
    batches = {"a": random_batch(10), "b": random_batch(20)}
    group.update(batches)  # Now Adam has momentum, which must not move them either.
    group.should_module_be_updated_fn = value
    before, versions = {key: state_of(group, key) for key in "ab"}, dict(group.handles)
    assert "".join(group.update(batches)) == trained
    for key in "ab":
        assert same(before[key], state_of(group, key)) == (key not in trained)
        assert group.handles[key].version == versions[key].version + (key in trained)


@pytest.mark.parametrize("value", ["a", 3, {"a": True}, ["c"], [1], lambda module_id: True])
def test_any_other_filter_is_refused(value):
    with pytest.raises(ValueError, match="should_module_be_updated_fn"):
        alone("a", "b").should_module_be_updated_fn = value
    with pytest.raises(ValueError, match="policies_to_train"):
        two_poles(policies_to_train=value).build()


def test_the_filter_is_asked_once_per_update_and_before_any_work():
    asked = []
    group = alone(
        "a",
        "b",
        num_epochs=3,
        minibatch_size=4,
        policies_to_train=lambda key, all_: asked.append((key, list(all_))) or key == "a",
    )
    group.update({"a": random_batch(10), "b": rl.Batch({"unusable": [1]})})
    assert asked == [("a", ["a", "b"]), ("b", ["a", "b"])]


@pytest.mark.parametrize("value", [["b"], lambda key, batches: key == "b"])
def test_the_filter_survives_a_save_and_restore(build, tmp_path, value):
    algo, group = build(two_poles()), alone("a", "b")
    algo.train()
    algo.learner_group.should_module_be_updated_fn = group.should_module_be_updated_fn = value
    restored, other = build(two_poles()), alone("a", "b")
    restored.restore(algo.save(tmp_path / "algo"), trust=callable(value))
    other.restore_from_path(group.save_to_path(tmp_path / "group"), trust=callable(value))
    with rl.Algorithm.from_checkpoint(tmp_path / "algo", trust=True) as rebuilt:
        assert list(restored.train()["learners"]) == list(rebuilt.train()["learners"]) == ["b"]
    assert list(other.update({"a": random_batch(5), "b": random_batch(5)})) == ["b"]


def test_a_lifted_filter_stays_lifted_and_a_run_without_one_leaves_the_configs(build, tmp_path):
    build(two_poles()).save(tmp_path / "never")
    algo = build(two_poles(policies_to_train=["a"]))
    algo.learner_group.should_module_be_updated_fn = None
    with rl.Algorithm.from_checkpoint(algo.save(tmp_path / "lifted"), trust=True) as restored:
        assert list(restored.train()["learners"]) == ["a", "b"]
        restored.restore(tmp_path / "never")
        assert list(restored.train()["learners"]) == ["a"]


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_only_changed_modules_are_broadcast(build, algo):
    trained = build(two_poles(algo=algo, policies_to_train=["a"]))
    before = trained.get_weights()
    trained.env_runner.modules["b"].pi[0].bias.data += 1  # A needless broadcast would undo this.
    trained.train()
    (runner,), after = on_runners(trained), trained.get_weights()
    assert trained.env_runner.weight_versions == {"a": 2, "b": 1}
    assert same(runner["a"], after["a"]) and not same(before["a"], after["a"])
    assert same(before["b"], after["b"]) and not same(runner["b"], after["b"])


class TwoOptimizers(rl.PPOLearner):
    def configure_optimizers_for_module(self, module_id, config):
        module = self.module[module_id]
        for name, parts, lr in (
            ("actor", [module.encoder, module.pi], 0.01),
            ("critic", [module.vf_encoder, module.vf], 0.1),
        ):
            params = [p for part in parts for p in part.parameters()]
            self.register_optimizer(
                module_id=module_id,
                optimizer_name=name,
                optimizer=torch.optim.SGD(params),
                params=params,
                lr_or_lr_schedule=lr,
            )


def plain_torch(lr, chain, steps):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=lr)
    schedulers = [make(optimizer) for make in chain]
    for _ in range(steps):
        optimizer.step()
        for scheduler in schedulers:
            scheduler.step()
    return optimizer.param_groups[0]["lr"]


@pytest.mark.parametrize("minibatch_size", [None, 8])
@pytest.mark.parametrize(("interval", "per_update"), [("epoch", 3), ("update", 1)])
def test_chained_schedulers_on_two_optimisers_follow_plain_torch(minibatch_size, interval, per_update):
    chain = [partial(ConstantLR, factor=0.1, total_iters=4), partial(ExponentialLR, gamma=0.9)]
    group = alone(
        learner_class=TwoOptimizers,
        lr_schedulers=chain,
        num_epochs=3,
        minibatch_size=minibatch_size,
        lr_scheduler_interval=interval,
    )
    for update in range(1, 4):
        result = group.update({MODULE: random_batch(64)})[MODULE]
        for name, lr in ("actor", 0.01), ("critic", 0.1):
            (optimizer,) = group.foreach_learner(rl.Learner.get_optimizer, optimizer_name=name)
            assert (
                optimizer.param_groups[0]["lr"]
                == result[f"{name}_learning_rate"]
                == plain_torch(lr, chain, update * per_update)
            )


def test_schedulers_can_differ_by_module_and_by_optimiser():
    schedulers = {"a": {"critic": HALVE}, "b": [HALVE, partial(StepLR, step_size=1, gamma=0.5)]}
    overrides = {"c": {"lr_schedulers": {"actor": HALVE}, "num_epochs": 3}}
    group = alone(
        *"abc",
        learner_class=TwoOptimizers,
        lr_schedulers=schedulers,
        algorithm_config_overrides_per_module=overrides,
    )
    result = group.update({key: random_batch(8) for key in "abc"})
    rates = {key: (result[key]["actor_learning_rate"], result[key]["critic_learning_rate"]) for key in "abc"}
    assert rates == {"a": (0.01, 0.05), "b": (0.0025, 0.025), "c": (0.00125, 0.1)}


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"lr_schedulers": ReduceLROnPlateau}, ValueError, "needs a metric"),
        (
            {"lr_schedulers": [HALVE, lambda optimizer: ReduceLROnPlateau(optimizer)]},
            ValueError,
            "needs a metric",
        ),
        ({"lr_schedulers": ExponentialLR}, TypeError, "functools.partial"),
        ({"lr_schedulers": {"default_polcy": HALVE}}, ValueError, "Did you mean 'default_policy'"),
        ({"lr_schedulers": {MODULE: {"critic": HALVE}}}, ValueError, "names 'critic'"),
        (
            {"lr_schedulers": HALVE, "lr": [[0, 1e-3], [9, 0]]},
            ValueError,
            "both an lr schedule and lr_schedulers",
        ),
        (
            {"learner_class": type("Own", (rl.PPOLearner,), {"apply_gradients": print})},
            TypeError,
            "never calls",
        ),
    ],
)
def test_what_could_not_work_is_refused_at_build(settings, error, message):
    with pytest.raises(error, match=message):
        small(**settings).build()


def test_schedules_follow_the_sampled_steps(build):
    algo = build(small(lr=[[0, 1e-3], [256, 0]], entropy_coeff=[[0, 0.0], [128, 1.0]]))
    results = [algo.train()["learners"][MODULE] for _ in range(3)]
    assert [result[RATE] for result in results] == pytest.approx([7.5e-4, 5e-4, 2.5e-4])
    assert [result["curr_entropy_coeff"] for result in results] == [0.5, 1, 1]


@pytest.mark.parametrize(("target", "factor"), [(1e-9, 1.5), (10.0, 0.5)])
def test_the_kl_weight_adapts(target, factor):
    result = alone(kl_target=target, num_epochs=2, lr=0.01).update({MODULE: random_batch(20)})[MODULE]
    assert result["curr_kl_coeff"] == pytest.approx(0.2 * factor)


@pytest.mark.parametrize("algo", ALGORITHMS)
@pytest.mark.parametrize("rows", [1, 65])
def test_a_remainder_or_a_single_row_stays_finite(algo, rows):
    group = alone(algo=algo, minibatch_size=64)
    result = group.update({MODULE: random_batch(rows)})[MODULE]
    assert np.isfinite(list(result.values())).all() and all_finite(group.get_weights())
    assert (result["num_module_steps_trained"], result["num_non_finite_gradients_skipped"]) == (rows, 0)


def test_each_row_is_trained_on_once_per_epoch_in_a_new_order():
    seen = []

    class Watching(rl.PPOLearner):
        def compute_loss_for_module(self, *, batch, **kwargs):
            seen.append(batch["rewards"].tolist())
            return super().compute_loss_for_module(batch=batch, **kwargs)

    batch = random_batch(50)
    alone(learner_class=Watching, minibatch_size=16, num_epochs=2).update({MODULE: batch})
    first, second = ([row for rows in epoch for row in rows] for epoch in (seen[:3], seen[3:]))
    assert [len(rows) for rows in seen] == [17, 17, 16] * 2 and first != second
    assert sorted(first) == sorted(second) == sorted(batch["rewards"].tolist())


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_rare_huge_rewards_leave_the_weights_finite(build, algo):
    class Jackpot(Counter):
        def step(self, action):
            obs, _, *rest = super().step(action)
            return obs, 1e6 * (self.np_random.random() < 0.02), *rest

    trained = build(small(Jackpot, algo))
    assert max(trained.train()["env_runners"]["episode_return_max"] for _ in range(10)) >= 1e6
    assert all_finite(trained.get_weights())


def test_a_non_finite_gradient_is_skipped_and_counted():
    class Broken(rl.PPOLearner):
        def compute_loss_for_module(self, **kwargs):
            return super().compute_loss_for_module(**kwargs) * float("inf")

    group = alone(learner_class=Broken, num_epochs=2, minibatch_size=5)
    before = group.get_weights()
    assert group.update({MODULE: random_batch(15)})[MODULE]["num_non_finite_gradients_skipped"] == 6
    assert same(before, group.get_weights())


@pytest.mark.parametrize(
    ("by", "measure"),
    [
        ("global_norm", lambda grads: torch.cat([grad.flatten() for grad in grads]).norm()),
        ("norm", lambda grads: max(grad.norm() for grad in grads)),
        ("value", lambda grads: max(grad.abs().max() for grad in grads)),
    ],
)
def test_gradients_are_clipped(by, measure):
    group = alone(grad_clip=0.01, grad_clip_by=by)
    assert group.update({MODULE: random_batch(20)})[MODULE]["gradients_default_optimizer_global_norm"] > 0.1
    (grads,) = group.foreach_learner(lambda learner: [p.grad for p in learner.module[MODULE].parameters()])
    assert measure(grads).item() == pytest.approx(0.01, rel=1e-4)


@pytest.mark.parametrize("sizes", [[3], [3, 5], [WORTH_JOINING + 1], [3, WORTH_JOINING + 1, WORTH_JOINING, 50_000]])
@pytest.mark.parametrize("scale", [1, 1e25])
def test_the_norm_covers_gradients_of_every_size(sizes, scale):
    parameters = [torch.zeros(size, requires_grad=True) for size in sizes]
    for parameter in parameters:
        parameter.grad = torch.full_like(parameter, scale)
    managed = ManagedOptimizer(torch.optim.SGD(parameters), None, [], "a module")
    assert managed.clip(None, "global_norm") == pytest.approx(scale * sum(sizes) ** 0.5)


def test_weights_changed_inside_a_learner_are_published():
    group = alone()
    group.foreach_learner(lambda learner: learner.module[MODULE].pi[0].bias.data.fill_(3))
    assert group.get_weights()[MODULE]["pi.0.bias"].tolist() == [3, 3]


def test_the_users_thread_count_is_put_back(build):
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        build(small()).train()
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)
