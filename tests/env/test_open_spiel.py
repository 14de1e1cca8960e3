import copy

import numpy as np
import pyspiel
import pytest

import rl
from rl.env import snapshot
from tests.helpers import all_finite, same, small

KINDS = {
    "chance and repeated turns": "pig(winscore=10)",
    "simultaneous": "goofspiel(num_cards=4)",
    "three players, hidden cards": "kuhn_poker(players=3)",
    "rewards on the way": "2048",
    "extra turns": "dots_and_boxes",
}


@pytest.mark.parametrize("game", KINDS.values(), ids=KINDS)
def test_each_players_rows_add_up_to_the_games_returns(build, game):
    returns = {}

    def note(*, episode, env, env_index, **kwargs):
        returns[episode.id_] = env.envs[env_index].position.returns()

    algo = build(small(f"open_spiel:{game}", batch_mode="complete_episodes").callbacks(on_episode_end=note))
    (batch,) = algo.env_runner_group.sample(100).values()
    assert batch.terminated.all() and batch["action_mask"][np.arange(len(batch)), batch["actions"]].all()
    expected = [returns[episode][agent] for episode, agent in zip(batch.episode_ids, batch.agent_ids)]
    assert np.add.reduceat(batch["rewards"], batch.offsets[:-1]).tolist() == expected and any(expected)


def test_a_player_sees_its_own_card_and_not_the_others_and_deals_are_fair():
    env, views, deals = rl.OpenSpielEnv("kuhn_poker"), {}, []
    for seed in range(600):
        obs, _ = env.reset(seed=seed)
        deals.append(tuple(env.position.history()))
        views.setdefault(deals[-1][0], set()).add((obs[0]["observation"].tobytes(), env.describe_for(0)))
        assert list(obs) == [0]
    assert [len(own) for own in views.values()] == [1, 1, 1] and len(set.union(*views.values())) == 3
    assert all(70 < deals.count(deal) < 130 for deal in set(deals))


def test_parameters_use_openspiels_syntax_and_egocentric_adds_the_seat():
    env = rl.OpenSpielEnv("connect_four(rows=5,columns=6)", egocentric=True)
    first, second = env.reset()[0][0]["observation"], env.step({0: 2})[0][1]["observation"]
    assert first.shape == (4, 5, 6) and (first[3] == 0).all() and (second[3] == 1).all()
    third = env.step({1: 4})[0][0]["observation"]
    assert second[:2, 0, 2].tolist() == third[:2, 0, 4].tolist()  # The other's stone is in the same plane for both.


@pytest.mark.parametrize(
    ("game", "message"),
    [
        ("conect_four", "Did you mean 'connect_four'"),
        ("connect_four(row=5)", "cannot load"),
        ("mfg_garnet", "mean-field"),
    ],
)
def test_a_game_that_cannot_be_played_is_refused_with_the_reason(game, message):
    with pytest.raises(ValueError, match=message):
        rl.OpenSpielEnv(game)


def test_a_random_opening_has_any_length_up_to_its_limit_and_never_ends_the_game():
    env, lengths = rl.OpenSpielEnv("tic_tac_toe", random_opening=7), set()
    for seed in range(200):
        assert list(env.reset(seed=seed)[0]) == [env.position.current_player()]
        lengths.add(len(env.position.history()))
    assert lengths == set(range(8))


def test_an_illegal_move_is_an_error():
    env = rl.OpenSpielEnv("tic_tac_toe")
    env.reset()
    env.step({0: 4})
    with pytest.raises(ValueError, match="legal moves are"):
        env.step({1: 4})


def why_refused(kind):
    """From what OpenSpiel declares about a game, so that no fault of ours can pass for a refusal."""
    if not kind.default_loadable and kind.short_name != "coop_to_1p":  # That one has a default game.
        return "cannot load"
    if kind.dynamics == pyspiel.GameType.Dynamics.MEAN_FIELD:
        return "mean-field"
    if not (kind.provides_observation_tensor or kind.provides_information_state_tensor):
        return "as text only"
    return "but has none" if kind.short_name == "crossword" else None


GAMES = {kind.short_name: why_refused(kind) for kind in pyspiel.registered_games()}
PLAYABLE = [game for game, reason in GAMES.items() if not reason]


@pytest.mark.parametrize("game", [game for game, reason in GAMES.items() if reason])
def test_every_game_that_cannot_be_played_is_refused_with_its_own_reason(game):
    with pytest.raises(ValueError, match=GAMES[game]):
        rl.OpenSpielEnv(game)


@pytest.mark.large
@pytest.mark.parametrize("game", PLAYABLE)
def test_every_other_game_trains(build, game):
    algo = build(small(f"open_spiel:{game}", env_config={"egocentric": True}))
    (losses,) = algo.train()["learners"].values()
    assert losses["num_non_finite_gradients_skipped"] == 0 and all_finite(algo.get_weights())


@pytest.mark.large
@pytest.mark.parametrize("game", PLAYABLE)
def test_every_game_goes_on_from_a_snapshot_or_says_that_it_cannot(game):
    def play(env, obs, steps):
        rng, seen = np.random.default_rng(0), []
        for _ in range(steps):
            seen.append(env.step({p: rng.choice(np.flatnonzero(own["action_mask"])) for p, own in obs.items()}))
            obs = seen[-1][0] or env.reset()[0]
        return obs, seen

    first, second = rl.OpenSpielEnv(game), rl.OpenSpielEnv(game)
    obs, _ = play(first, first.reset(seed=1)[0], 9)
    if first.game.get_type().chance_mode == pyspiel.GameType.ChanceMode.SAMPLED_STOCHASTIC:
        with pytest.raises(snapshot.NoSnapshot, match="a generator of its own"):
            snapshot.take(first)
        return
    state = copy.deepcopy(snapshot.take(first))
    second.reset(seed=2)
    snapshot.put_back(second, state)
    assert same(play(first, obs, 20), play(second, obs, 20))
