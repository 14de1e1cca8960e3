"""Comparisons of a compiled run with an eager one."""

import numpy as np
import pytest
import torch

from rl.data import tree
from tests.helpers import MODULE, small


def large(*values, **how):
    return pytest.param(*values, marks=pytest.mark.large, **how)


def plain(**settings):
    """PPO, with four steps in each of two epochs. Most tests use it, since equal graphs are compiled only once."""
    return small(**{"minibatch_size": 16, "num_epochs": 2, "lr": 3e-3, **settings})


def learner_of(algo):
    return algo.learner_group.foreach_learner(lambda learner: learner)[0]


def is_compiled(algo, module_id=MODULE):
    """Trains once."""
    return algo.train()["learners"][module_id]["compiled"]


def trained_state(algo):
    state = algo.learner_group.get_state()["learner"]
    return {name: state[name] for name in ("modules", "optimizers", "targets", "gradient_steps") if name in state}


def assert_close(first, second, path=""):
    if isinstance(first, dict):
        assert first.keys() == second.keys(), path
        for key in first:
            assert_close(first[key], second[key], f"{path}/{key}")
    elif isinstance(first, list | tuple):
        assert len(first) == len(second), path
        for index, parts in enumerate(zip(first, second)):
            assert_close(*parts, f"{path}/{index}")
    elif first is None:
        assert second is None, path
    else:
        floor = 1e-9 if path.endswith("exp_avg_sq") else 2e-5
        np.testing.assert_allclose(np.asarray(second), np.asarray(first), rtol=1e-3, atol=floor, err_msg=path)


def train_alike(eager, compiled, iterations=2):
    """Weights, optimisers, targets and results agree after each iteration. Returns the last results by module."""
    before = eager.get_weights()
    for _ in range(iterations):
        expected, results = eager.train()["learners"], compiled.train()["learners"]
        for module_id in [key for key in expected if "compiled" in expected[key]]:
            assert expected[module_id].pop("compiled") is False and results[module_id].pop("compiled") is True
        assert_close(expected, results)
        assert_close(trained_state(eager), trained_state(compiled))
    moves = tree.tree_map(lambda old, new: (old.double() - new.double()).abs().max(), before, eager.get_weights())
    assert torch.stack([move for _, move in tree.leaves(moves)]).max() > 2e-4, "Nothing moved beyond the tolerance."
    return results
