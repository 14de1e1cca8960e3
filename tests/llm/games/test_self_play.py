import asyncio
from collections import defaultdict

import pytest
import torch

from rl.llm import GameOver, Task, TextGame, Turn
from rl.ops.groups import group_advantages
from tests.llm.helpers import MODULE, Scripted, env_of, grpo


class Higher(TextGame):
    """Each player says a secret, twice. The seat is worth far more than the move."""

    async def reset(self, task):
        self.said = []
        return Turn(0, "seat 0")

    async def step(self, reply):
        self.said.append(sum(reply.encode()) % 7)
        if len(self.said) < 2 * self.num_players:
            return Turn(seat := len(self.said) % self.num_players, f"seat {seat}")
        return GameOver([100 * seat + self.said[seat] for seat in range(self.num_players)])


class WithRandom(Higher):
    def random_move(self):
        return self.rng.choice("abc")


def config(game=WithRandom, **settings):
    return grpo(Task("g", ["row"], validation=["a", "b"], game=game), **settings)


@pytest.mark.parametrize("max_lag", [0, 1])
@pytest.mark.parametrize("players", [2, 3])
def test_each_seat_has_its_own_conversation_and_baseline(players, max_lag):
    game = type("Game", (Higher,), {"num_players": players})
    own = config(game, generators=Scripted(), group_size=3 * players, max_lag=max_lag).self_play(self_play_ratio=1)
    with own.build() as algo:
        algo.train()
        rollouts = algo.env_runner_group.last_rollouts
    seats = defaultdict(list)
    for rollout in rollouts:
        seats[rollout.info["group"], rollout.seat].append(rollout)
        assert [m["content"] for m in rollout.messages[::2]] == [f"seat {rollout.seat}"] * 2
        assert len(rollout.sequences) == 1
    assert {len(own) for own in seats.values()} == {3}
    for own in seats.values():
        assert [r.advantage for r in own] == pytest.approx(group_advantages([r.reward for r in own]))


def test_the_league_freezes_rates_retires_and_resumes(tmp_path):
    own = config(save_path=tmp_path, max_steps=4, prompts_per_batch=3, filters={"zero_advantage": "monitor"})
    own.self_play(self_play_ratio=0.2, snapshot_interval=1, max_league_size=3, opponent_sampling="uniform")
    with own.build() as algo:
        met, weights = set(), {}
        for step in range(1, 5):
            league, weights[f"main_v{step}"] = algo.train()["league"], algo.get_weights()[MODULE]
            met |= {rollout.info["opponent"] for rollout in algo.env_runner_group.last_rollouts}
        assert algo.learner_group.weight_store.versions("main_v1") == []
    assert league["players"] == ["main_v2", "main_v3", "main_v4", "main"] == list(league["elo"])
    assert {"main", "random"} < met
    with own.training(max_steps=5).build() as algo:
        for name in league["players"][:-1]:
            torch.testing.assert_close(algo.learner_group.weight_store.get_state_dict(name), weights[name])
        assert algo.train()["league"]["players"][0] == "main_v3"


def test_a_frozen_opponent_plays_with_its_own_weights_and_is_not_trained_on():
    heard = []

    class Listening(Higher):
        async def step(self, reply):
            heard.append(reply)
            return GameOver([self.rng.random(), 0])

    own = config(Listening, lr=0.1, max_new_tokens=12, evaluation_duration=1, evaluation_group_size=2)
    with own.self_play(self_play_ratio=0).build() as algo:
        algo.evaluate()
        before = set(heard)
        result = algo.train()
        assert {r.turns for r in algo.env_runner_group.last_rollouts if r.seat == 1} == {0}
        assert result["env_runners"]["num_dropped"]["no_turn"] >= 4
        heard.clear()
        algo.evaluate()
    assert len(heard) == len(before) == 2 and len(before.intersection(heard)) == 1  # Each validation has one seed.


def test_validation_takes_the_seats_in_turn_against_the_random_player():
    with config(generators=Scripted(), evaluation_group_size=2).build() as algo:
        assert algo.evaluate()["env_runners"]["overall"]["metrics"]["score"] == 0.5


def test_a_seeded_synchronous_run_repeats():
    def run():
        with config().self_play(snapshot_interval=1).build() as algo:
            return [algo.train()["league"]["elo"] for _ in range(3)], algo.get_weights()

    torch.testing.assert_close(run(), run(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("result", "cause"),
    [(Turn(2, "x"), "players are 0 to 1"), (GameOver([1]), "for each player"), ((0, "x"), "rl.llm.Turn")],
)
def test_a_faulty_game_fails_all_its_seats_with_the_cause(result, cause):
    game = type("Game", (WithRandom,), {"step": lambda self, reply: result})
    with config(game, generators=Scripted()).build() as algo, pytest.raises(ValueError, match=cause):
        algo.train()


def test_settings_that_cannot_work_are_refused():
    with pytest.raises(ValueError, match="multiple of 2, and at least 4"):
        config(group_size=5).build()
    with pytest.raises(ValueError, match="snapshot_interval has no effect unless a task has a game"):
        grpo().self_play(snapshot_interval=3).build()


def test_envs_that_wait_for_each_other_leave_lockstep_in_place_of_timing_out(caplog):
    spoke_twice = asyncio.Event()

    async def waits(row, message, env):
        await spoke_twice.wait()
        return env.rng.random()

    async def wakes(row, message, env):
        spoke_twice.set()
        return env.rng.random()

    tasks = [Task("waits", ["a"], env=env_of(waits)), Task("wakes", ["b"], env=env_of(wakes, turns=2))]
    with grpo(tasks, generators=Scripted(), env_timeout_s=2).build() as algo:
        algo.env_runner_group.router.lockstep = True
        assert algo.train()["env_runners"]["num_failed"] == 0
    assert "repeat bit for bit" in caplog.text
