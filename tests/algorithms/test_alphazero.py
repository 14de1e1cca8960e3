import json
from functools import partial

import numpy as np
import onnxruntime
import pytest
import torch

import rl
from rl.cli.main import main
from rl.data import tree
from rl.games.symmetries import check_symmetries, symmetry_group
from tests.helpers import MODULE, same


def small(game="tic_tac_toe", **training):
    config = rl.AlphaZeroConfig().environment(f"open_spiel:{game}", env_config={"egocentric": True})
    config.env_runners(num_envs_per_env_runner=8).rl_module(model_config={"fcnet_hiddens": [16]}).debugging(seed=0)
    return config.training(train_batch_size_per_learner=64, minibatch_size=32, num_simulations=4, **training)


def test_the_loss_and_its_value_targets_equal_a_naive_version():
    with small(training_intensity=1, lambda_=0.5).training(minibatch_size=None).build() as algo:
        batch, module = algo.env_runner_group.sample(64)[MODULE], algo.get_module()
        with torch.no_grad():
            inputs = {name: torch.as_tensor(batch[name]) for name in ("obs", "action_mask")}
            log_probs = module.forward_inference(inputs)["action_dist_inputs"].log_softmax(-1).numpy()
            values = module.compute_values(inputs).numpy()
            last = module.compute_values({"obs": torch.as_tensor(batch.last["obs"])}).numpy() * ~batch.terminated
        result = algo.learner_group.update({MODULE: batch})[MODULE]
    targets = np.zeros(len(batch))
    for start, stop, following in zip(batch.offsets, batch.offsets[1:], last):
        for row in reversed(range(start, stop)):
            targets[row] = batch["rewards"][row] + following
            following = 0.5 * batch["search_values"][row, 0] + 0.5 * targets[row]
    assert not batch["search_policy"][~batch["action_mask"]].any() and batch["rewards"].any()
    assert result["policy_loss"] == pytest.approx(-(batch["search_policy"] * log_probs).sum(1).mean(), rel=1e-4)
    assert result["vf_loss"] == pytest.approx(np.square(values - targets).mean(), rel=1e-4)


@pytest.mark.parametrize("league", [False, True])
def test_a_restored_run_goes_on_bit_for_bit(tmp_path, league):
    config = small(symmetries=["mirror", "transpose"])
    if league:  # Snapshots retire in the middle of their games.
        config.self_play(snapshot_interval=1, max_league_size=1, self_play_ratio=0.2)
    with config.build() as algo:
        for _ in range(3):
            algo.train()
        algo.save(tmp_path / "saved")
        algo.train(), algo.train()
        with rl.Algorithm.from_checkpoint(tmp_path / "saved") as again:
            again.train(), again.train()
            assert same(algo.get_weights(), again.get_weights())


def test_the_replay_keeps_the_latest_positions_and_each_new_one_earns_its_draws():
    with small(replay_capacity=100, training_intensity=3).build() as algo:
        algo.train(), algo.train()
        batch = algo.env_runner_group.sample(64)[MODULE]
        result = algo.learner_group.update({MODULE: batch})[MODULE]
        (kept,) = algo.learner_group.foreach_learner(lambda learner: learner.replays[MODULE]["obs"])
    assert (result["replay_size"], result["num_module_steps_trained"]) == (100, 3 * len(batch))
    np.testing.assert_array_equal(kept[-len(batch) :], batch["obs"])


def test_the_compiled_step_equals_the_eager_one():
    weights = []
    for compiled in False, True:
        with small("pig(winscore=6,players=3)").framework(compile=compiled).build() as algo:
            assert algo.train()["learners"][MODULE]["compiled"] == compiled
            weights.append(algo.get_weights()[MODULE])
    assert "others_vf.0.weight" in weights[0]
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "game", ["backgammon", "2048", "catch", "dots_and_boxes", "chess", "chinese_checkers(players=3)"]
)
def test_it_trains_and_evaluates_on_games_of_every_kind(game):
    with small(game).training(train_batch_size_per_learner=32).evaluation(evaluation_duration=1).build() as algo:
        assert np.isfinite(algo.train()["learners"][MODULE]["total_loss"])
        assert algo.evaluate()["env_runners"]["num_episodes"] == 1


@pytest.mark.ray
@pytest.mark.large
def test_it_scales_to_runners_and_learners_on_ray():
    with small(symmetries=["mirror"]).env_runners(num_env_runners=1).learners(num_learners=2).build() as algo:
        before = algo.get_weights()
        assert algo.train()["num_env_steps_sampled_lifetime"] >= 128 and not same(before, algo.get_weights())


def test_each_row_becomes_an_image_whose_moves_match_its_board():
    seen = []

    class Watching(rl.AlphaZeroLearner):
        def compute_loss_for_module(self, *, batch, **others):
            seen.append(batch)
            return super().compute_loss_for_module(batch=batch, **others)

    with (
        small(symmetries=["mirror", "transpose"], learner_class=Watching).training(minibatch_size=None).build() as algo
    ):
        algo.train()
    assert len(seen[0]["obs"].unique(dim=0)) > 2 * 64  # Each of at most 64 positions is drawn eight times.
    for batch in seen:
        empty = batch["obs"][:, 0].flatten(1).bool()
        assert torch.equal(empty, batch["action_mask"]) and not batch["search_policy"][~empty].any()


@pytest.mark.parametrize(
    ("game", "named", "size"),
    [
        ("connect_four", ["mirror"], 2),
        ("tic_tac_toe", ["mirror", "transpose"], 8),
        ("othello", ["transpose", "half_turn"], 4),
        ("connect_four", [{"board": "mirror", "actions": [6, 5, 4, 3, 2, 1, 0]}], 2),
    ],
)
def test_named_symmetries_combine_to_their_group(game, named, size):
    env = rl.OpenSpielEnv(game, egocentric=True)
    check_symmetries(named, env)
    assert len(symmetry_group(named, env.board_shape, env.action_space.n)[0]) == size


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (lambda: small("leduc_poker"), "Use PPO with the preset ppo-equilibrium"),
        (lambda: small("goofspiel"), "simultaneous"),
        (lambda: rl.AlphaZeroConfig().environment("CartPole-v1"), "For other envs, use PPO"),
        (lambda: small("connect_four", symmetries=["flip"]), "and its image under that differ"),
        (lambda: small("connect_four", symmetries=["transpose"]), "does not fit"),
        (lambda: small(symmetries=["miror"]), "Did you mean 'mirror'"),
        (lambda: small(symmetries=[{"board": "mirror", "actions": [0] * 9}]), "from 0 to 8 once"),
        (lambda: small(gamma=0.9), "gamma does not apply"),
        (lambda: small().rl_module(model_config={"use_lstm": True}), "recurrent"),
        (lambda: small().rl_module(model_config={"fcnet_hidens": [4]}), "Did you mean 'fcnet_hiddens'"),
    ],
)
def test_a_mistake_is_refused_with_its_cure(config, words):
    with pytest.raises(ValueError, match=words):
        config().build()


def test_the_module_filter_and_the_schedulers_apply():
    config = small(lr=0.01, lr_schedulers=partial(torch.optim.lr_scheduler.ExponentialLR, gamma=0.5))
    config.multi_agent(policies=["a", "b"], policy_mapping_fn=lambda agent, _: "ab"[agent], policies_to_train=["a"])
    with config.build() as algo:
        before, result = algo.get_weights(), algo.train()
        assert [same(before[key], algo.get_weights()[key]) for key in "ab"] == [False, True]
    assert result["learners"]["a"]["default_optimizer_learning_rate"] == 0.005


def test_its_exported_network_plays_as_the_loaded_one(tmp_path):
    with small().rl_module(model_config={"fcnet_hiddens": [16], "fcnet_use_layernorm": True}).build() as algo:
        algo.train()
        assert main(["export", algo.save(tmp_path / "saved"), str(tmp_path / "zero.onnx")]) == 0
    session, policy = onnxruntime.InferenceSession(tmp_path / "zero.onnx"), rl.load_policy(tmp_path / "saved")
    env = rl.OpenSpielEnv("tic_tac_toe", egocentric=True)
    obs, _ = env.reset()
    while obs:
        ((player, seen),) = obs.items()
        feed = dict(tree.leaves({"obs": tree.stack([seen])}))
        moves = session.run(None, {item.name: feed[item.name] for item in session.get_inputs()})[0]
        assert moves[0] == policy.act(seen)
        obs = env.step({player: int(moves[0])})[0]


@pytest.mark.large
@pytest.mark.ray
def test_it_runs_in_a_sweep(tmp_path):
    sweep = {
        "algo": "AlphaZero",
        "environment": {"env": "open_spiel:tic_tac_toe"},
        "training": {"num_simulations": {"grid_search": [2, 4]}},
        "stop": {"iterations": 2},
        "tune": {"metric": f"min:learners/{MODULE}/policy_loss"},
    }
    (tmp_path / "a.json").write_text(json.dumps(sweep))
    assert main(["tune", str(tmp_path / "a.json"), "--out", str(tmp_path / "out")]) == 0
    assert rl.load_config(tmp_path / "out/best.yaml").num_simulations in (2, 4)
