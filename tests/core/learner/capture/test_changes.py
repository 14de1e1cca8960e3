"""What changes during a run takes effect in the compiled step as in the eager one, and runs repeat exactly."""

import copy
from functools import partial

import pytest
from torch.optim.lr_scheduler import ExponentialLR, OneCycleLR

import rl
from rl.core.learner.capture import automatic, padding
from rl.core.learner.capture.program import Program
from rl.core.learner.settings import Settings
from tests.core.learner.capture.helpers import (
    assert_close,
    is_compiled,
    large,
    learner_of,
    plain,
    train_alike,
    trained_state,
)
from tests.helpers import MODULE, OFF_POLICY, random_batch, same, sharpen, small, two_poles

STEPS = {"minibatch_size": 16, "num_epochs": 2, "lr": 3e-3}


@pytest.fixture
def programs(monkeypatch):
    """Each program that is made."""
    made, make = [], Program.__init__
    monkeypatch.setattr(Program, "__init__", lambda *args: made.append(make(*args)))
    return made


def test_a_scheduler_steps_after_each_epoch(both, programs):
    results = train_alike(*both(plain(lr_schedulers=partial(ExponentialLR, gamma=0.5))))
    assert results[MODULE]["default_optimizer_learning_rate"] == pytest.approx(3e-3 / 16) and len(programs) == 1


def test_a_scheduler_may_change_the_betas(both):
    train_alike(*both(plain(lr_schedulers=partial(OneCycleLR, max_lr=0.01, total_steps=10))))


def test_schedules_and_the_kl_weight_need_no_new_program(both, programs):
    schedules = {"lr": [[0, 1e-2], [256, 1e-3]], "entropy_coeff": [[0, 0.0], [256, 0.5]]}
    results = train_alike(*both(plain(use_kl_loss=True, kl_coeff=5.0, kl_target=1e-7, **schedules)), iterations=3)
    assert results[MODULE]["curr_kl_coeff"] == 5.0 * 1.5**3 and results[MODULE]["curr_entropy_coeff"] > 0.2
    assert len(programs) == 1


def test_set_weights_and_a_rate_set_by_hand(both, programs):
    pair = both(plain())
    train_alike(*pair, iterations=1)
    for algo in pair:
        learner_of(sharpen(algo)).get_optimizer().param_groups[0]["lr"] = 0.02
    train_alike(*pair)
    assert len(programs) == 1


def test_modules_come_and_go(both):
    pair = both(two_poles(**STEPS))
    train_alike(*pair, iterations=1)
    for algo in pair:
        algo.add_module("c", config_overrides={"lr": 0.01}, new_agent_to_module_mapping_fn=lambda a, _: "ac"[a])
        algo.remove_module("b")
        algo.train()
    assert train_alike(*pair).keys() >= {"a", "c"}


def test_a_module_that_is_added_again_is_trained_anew(both):
    pair = both(two_poles(**STEPS))
    for seed in range(2):
        for algo in pair:
            algo.add_module("extra")
            result = algo.learner_group.update({"extra": random_batch(64, seed)})
        assert result["extra"]["compiled"] is True
        assert_close(*map(trained_state, pair))
        for algo in pair:
            algo.remove_module("extra")


def test_the_module_filter(both):
    pair = both(two_poles(**STEPS))
    for trained, frozen in "ab", "ba":
        before = pair[1].get_weights()
        for algo in pair:
            algo.learner_group.should_module_be_updated_fn = [trained]
        train_alike(*pair, iterations=1)
        assert same(before[frozen], pair[1].get_weights()[frozen])


def test_parameters_are_frozen_and_thawed(both):
    pair = both(plain())
    for is_trained in True, False, True:
        before = pair[1].get_weights()[MODULE]
        for algo in pair:
            learner_of(algo).module[MODULE].pi.requires_grad_(is_trained)
        train_alike(*pair, iterations=1)
        after = pair[1].get_weights()[MODULE]
        assert {same(before[name], after[name]) for name in after if name.startswith("pi.")} == {not is_trained}


def test_an_optimisers_state_is_replaced(both):
    pair = both(plain())
    train_alike(*pair, iterations=1)
    for algo in pair:
        learner_of(algo).get_optimizer().state.clear()
    train_alike(*pair)


def test_a_restore_takes_new_hyper_parameters(build, both, tmp_path):
    first = build(plain(compile=True))
    first.train()
    path, pair = first.save(tmp_path), both(plain(lr=0.01, clip_param=0.01, vf_loss_coeff=0.1))
    for algo in pair:
        algo.train()
        algo.restore(path)
    assert train_alike(*pair)[MODULE]["default_optimizer_learning_rate"] == 0.01


def config_of(algo):
    if algo in OFF_POLICY:
        replay = {"train_batch_size_per_learner": 16, "training_intensity": 1, "store_buffer_in_checkpoints": True}
        return small(algo=algo, **replay)
    return small(algo=algo, **STEPS)


@pytest.mark.parametrize("algo", ["PPO", "DQN", large("SAC"), large("APPO")])
@pytest.mark.parametrize("saved_by", [0, 1], ids=["eager", "compiled"])
def test_a_checkpoint_continues_on_either_path(both, tmp_path, algo, saved_by):
    pair = both(config_of(algo))
    pair[saved_by].train()
    path = pair[saved_by].save(tmp_path)
    for own in pair:
        own.restore(path)
    train_alike(*pair)


def batches_from(first, last):
    return [{MODULE: random_batch(64, seed)} for seed in range(first, last)]


@pytest.mark.parametrize("algo", ["PPO", "DQN", large("SAC")])
def test_a_seeded_run_repeats_bit_for_bit_across_the_switch(build, monkeypatch, algo):
    monkeypatch.setattr(automatic, "EAGER_STEPS", 8)
    runs = [build(config_of(algo)) for _ in range(2)]
    for own in runs:
        paths = [is_compiled(own) for _ in range(4)]
        assert paths[0] is False and paths[-1] is True
    assert same(*map(trained_state, runs))


@pytest.mark.parametrize("saved_after", [1, 2, 3])
def test_a_run_resumes_bit_for_bit_before_and_after_the_switch(build, monkeypatch, tmp_path, saved_after):
    monkeypatch.setattr(automatic, "EAGER_STEPS", 12)
    whole, resumed = build(plain()), build(plain())
    for batches in batches_from(0, saved_after):
        whole.learner_group.update(batches)
    resumed.restore(whole.save(tmp_path))
    for algo in whole, resumed:
        assert all(algo.learner_group.update(own)[MODULE]["compiled"] for own in batches_from(saved_after, 5))
    assert same(trained_state(whole), trained_state(resumed))


def test_uneven_batches_share_a_few_programs(both, programs):
    pair = both(plain())
    for rows in [*range(60, 90, 3), 64, 45]:
        results = [algo.learner_group.update({MODULE: random_batch(rows, rows)})[MODULE] for algo in pair]
        assert [own.pop("compiled") for own in results] == [False, True]
        assert_close(*results)
    assert_close(*map(trained_state, pair))
    assert len(programs) <= 3


@pytest.mark.large
@pytest.mark.parametrize(
    "config",
    [
        plain(batch_mode="complete_episodes"),
        small(batch_mode="complete_episodes", lr=3e-3),
        two_poles(**STEPS),
        plain(model_config={"fcnet_hiddens": [8], "use_lstm": True, "lstm_cell_size": 4}),
    ],
    ids=["complete episodes", "no minibatches", "two modules", "lstm"],
)
def test_a_run_with_uneven_batches_stops_compiling(both, programs, config):
    train_alike(*both(config), iterations=20)
    assert len(programs) <= 8


def test_padded_sizes_are_few_and_waste_little():
    sizes = {size: padding.padded_size(size, 256) for size in range(1, 4096)}
    assert all(size <= padded <= 1.5 * size + 1 for size, padded in sizes.items())
    assert len(set(sizes.values())) <= 2 * 12 + 1


class WithGaps(rl.PPOLearner):
    capturable = True

    def minibatches(self, config, data, count):
        yield from [({}, 0)] * config.learner_config_dict["empty_first"]
        yield from super().minibatches(config, data, count)
        yield {}, 0


@pytest.mark.parametrize("empty_first", [0, 1])
def test_empty_minibatches_are_passed_over(both, empty_first):
    train_alike(*both(plain(learner_class=WithGaps, learner_config_dict={"empty_first": empty_first})))


@pytest.mark.ray
def test_several_learners_compile_their_gradients(build):
    def go_eager(learner):
        learner.module_configs[MODULE] = Settings({**vars(learner.module_configs[MODULE]), "compile": False})

    # Starting learners takes longer than the rest, so the same two take both paths.
    group = build(plain(num_learners=2, compile=True, grad_clip=0.1, shuffle_batch_per_epoch=False)).learner_group
    first, runs = copy.deepcopy(group.get_state()), []
    for compiled in True, False:
        results = [group.update({MODULE: random_batch(rows)})[MODULE] for rows in (128, 121)]
        assert [own.pop("compiled") for own in results] == [compiled] * 2
        assert same(*group.foreach_learner(lambda learner: learner.module[MODULE].get_state()))
        runs.append([results, *(group.get_state()["learner"][part] for part in ("modules", "optimizers"))])
        group.foreach_learner(go_eager)
        group.set_state(first)
    assert_close(*runs)


@pytest.mark.parametrize(("width", "rows", "pays"), [(256, 2048, True), (512, 2048, False), (1024, 16, False)])
def test_auto_leaves_large_networks_and_minibatches_to_torch(build, width, rows, pays):
    module = build(plain(model_config={"fcnet_hiddens": [width, width], "vf_share_layers": False})).get_module()
    assert automatic.pays(module, rows) is pays
