"""A checkpoint of AlphaZero that every later version must open. Never write it again."""

from pathlib import Path

import pyspiel
import pytest

import rl
from tests.helpers import MODULE

FOLDER = Path(__file__).parent.parent / "fixtures/checkpoints/AlphaZero"
PRIORS = [0.120853, 0.079316, 0.134227]


def test_it_searches_as_it_did_and_trains_on_with_its_replay():
    found = rl.load_policy(FOLDER).search(pyspiel.load_game("tic_tac_toe").new_initial_state(), 8)
    assert found.priors[0, :3].tolist() == pytest.approx(PRIORS, abs=1e-5)
    with rl.Algorithm.from_checkpoint(FOLDER) as algo:
        result = algo.train()
    assert result["training_iteration"] == 3 and result["learners"][MODULE]["replay_size"] > 32
