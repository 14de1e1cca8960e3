from collections import Counter

import numpy as np
import pytest

import rl
from rl.env.episode import EpisodeSummary, MultiAgentEpisode
from rl.training.league import Matchmaker
from tests.helpers import ALGORITHMS, ONLINE, THREE_MOVES, on_runners, same, scripted, small

GAME = "open_spiel:tic_tac_toe"


def b_plays(module_id):
    return lambda agent, episode: "main" if agent == "a" else module_id


@pytest.mark.parametrize("algo", ONLINE)
def test_a_snapshot_from_a_callback_reaches_every_runner_and_never_changes(build, algo):
    taken = {}

    def snapshot(*, algorithm, **kwargs):
        if not taken:
            taken.update(algorithm.get_weights()["main"])
            algorithm.add_module(
                "old",
                rl.RLModuleSpec.from_module(algorithm.get_module("main")),
                weights=taken,
                new_agent_to_module_mapping_fn=b_plays("old"),
                new_should_module_be_updated=["main"],
            )

    model = {"fcnet_hiddens": [8]} | ({"shared_encoder": "e"} if algo in ALGORITHMS else {})
    config = scripted(THREE_MOVES, algo=algo, policies={"main"}, model_config=model, evaluation_interval=1)
    trained = build(config.callbacks(on_train_result=snapshot))
    for _ in range(3):
        result = trained.train()
    assert list(result["learners"]) == ["main"]
    assert result["evaluation"]["env_runners"]["module_episode_returns_mean"] == {"main": 1, "old": -1}
    for weights in [
        trained.get_weights(),
        *on_runners(trained),
        *on_runners(trained, trained.eval_env_runner_group),
    ]:
        assert same(weights["old"], taken) and not same(weights["main"], taken)


def test_episodes_under_way_keep_their_modules_even_removed_ones(build):
    algo = build(
        scripted(
            THREE_MOVES,
            policies={"main", "old"},
            policy_mapping_fn=b_plays("old"),
            train_batch_size_per_learner=1,
        )
    )
    algo.train()
    algo.add_module("new", config_overrides={"lr": 0.25}, new_agent_to_module_mapping_fn=b_plays("new"))
    algo.remove_module("old")
    results = [algo.train()["learners"] for _ in range(8)]
    assert [episode.modules["b"] for episode in algo.env_runner_group.recent_episodes] == [
        "old",
        "new",
        "new",
    ]
    assert results[-1]["new"]["default_optimizer_learning_rate"] == 0.25
    assert set(algo.get_weights()) == set(algo.env_runner.modules) == {"main", "new"}


@pytest.mark.parametrize(
    "change",
    [
        lambda algo: algo.add_module("main"),
        lambda algo: algo.add_module("x", weights={"wrong": np.zeros(1)}),
        lambda algo: algo.add_module("x", new_should_module_be_updated=["y"]),
        lambda algo: algo.add_module("x", new_agent_to_module_mapping_fn=lambda agent: "x"),
        lambda algo: algo.remove_module("x"),
        lambda algo: algo.remove_module("main"),
    ],
)
def test_a_refused_change_of_modules_leaves_all_as_it_was(build, change):
    algo = build(scripted(THREE_MOVES, policies={"main"}))
    with pytest.raises((ValueError, TypeError)):
        change(algo)
    assert list(algo.train()["learners"]) == list(algo.get_state()["learner_group"]["learner"]["modules"]) == ["main"]


def test_added_modules_and_their_mapping_survive_a_restore(build, tmp_path):
    config = scripted(THREE_MOVES, policies={"main", "old"}, policy_mapping_fn=b_plays("old"))
    algo, other = build(config), build(config)
    other.save(tmp_path / "early")
    algo.add_module("new", new_agent_to_module_mapping_fn=b_plays("new"), new_should_module_be_updated=["new"])
    algo.remove_module("old")
    other.restore(algo.save(tmp_path / "late"))
    assert same(other.get_weights(), algo.get_weights()) and list(other.train()["learners"]) == ["new"]
    other.restore(tmp_path / "early")
    assert set(other.get_weights()) == {"main", "old"}
    assert set(other.evaluate()["env_runners"]["module_episode_returns_mean"]) == {"main", "old"}


def games(opponent, outcome, count):
    return [EpisodeSummary(0, 5, {0: outcome, 1: -outcome}, {0: "main", 1: opponent})] * count


def test_a_snapshot_is_taken_when_the_win_rate_is_passed(build):
    league = build(small(GAME).self_play(snapshot_win_rate=0.8)).league
    assert league.update(games("random", 1, 199))["size"] == 1  # Too few games to tell.
    assert league.update(games("random", 0, 100))["win_rate"] == 0.75
    result = league.update(games("random", 1, 150))
    assert result["players"] == ["random", "main_v1", "main"]
    assert result["elo"]["random"] == 0 < result["elo"]["main_v1"] == pytest.approx(result["elo"]["main"])
    assert result["win_matrix"][1][0] + result["win_matrix"][0][1] == pytest.approx(1)


@pytest.mark.parametrize(
    ("sampling", "expected"), [("latest", [0, 0, 1]), ("uniform", [1 / 3] * 3), ("pfsp", [0, 0.8, 0.2])]
)
def test_opponents_are_drawn_as_configured_and_main_takes_both_seats(build, sampling, expected):
    algo = build(
        small(GAME).self_play(
            snapshot_interval=1, snapshot_win_rate=None, opponent_sampling=sampling, self_play_ratio=0.25
        )
    )
    for _ in range(2):
        algo.league.update([])
    algo.league.points[-1, :3], algo.league.points[:3, -1] = [1e4, 0, 5e3], [0, 1e4, 5e3]
    algo.league.set_state(algo.league.get_state())
    episodes = [MultiAgentEpisode(0, algo.env_runner_group.mapping_fn, number) for number in range(4000)]
    pairs = Counter((episode.module_for(0), episode.module_for(1)) for episode in episodes)
    assert pairs["main", "main"] / 4000 == pytest.approx(0.25, abs=0.01)
    for name, share in zip(["random", "main_v1", "main_v2"], expected):
        assert pairs["main", name] == pairs[name, "main"] == pytest.approx(2000 * 0.75 * share, abs=15)


def test_few_opponents_play_at_a_time_however_many_there_are():
    matchmaker = Matchmaker((0, 1), tuple(map(str, range(50))), tuple(range(1, 51)), block=16)
    met = [matchmaker(1 - number % 2, MultiAgentEpisode(0, matchmaker, number)) for number in range(3200)]
    assert len(set(met)) == 50 and max(len(set(met[start : start + 16])) for start in range(3000)) == 2


@pytest.mark.parametrize("algo", ["PPO", "APPO"])
def test_the_league_retires_its_oldest_and_survives_a_restore(build, tmp_path, algo):
    trained = build(small(GAME, algo).self_play(snapshot_interval=2, max_league_size=2))
    for _ in range(6):
        result = trained.train()
    assert result["league"]["players"] == ["main_v2", "main_v3", "main"] and list(result["learners"]) == ["main"]
    with rl.Algorithm.from_checkpoint(trained.save(tmp_path)) as restored:
        assert same(restored.get_weights(), trained.get_weights())
        assert same(restored.league.get_state(), trained.league.get_state())
        assert restored.env_runner_group.mapping_fn == trained.env_runner_group.mapping_fn
        restored.train()
        assert restored.train()["league"]["players"] == ["main_v3", "main_v4", "main"]
    assert same(rl.load_policy(tmp_path).module.get_state(), trained.get_weights()["main"])
