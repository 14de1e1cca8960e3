"""What an algorithm puts into a checkpoint, and how it takes one over."""

import os
from collections.abc import Callable
from typing import Any

from rl.algorithms.algorithm_config import AlgorithmConfig
from rl.algorithms.roster import Roster
from rl.data import checkpoint
from rl.env.registry import resolve

Path = str | os.PathLike[str]


def save(path: Path, config: AlgorithmConfig, roster: Roster, state: dict[str, Any]) -> str:
    changed = roster.mapping_fn is not roster.configured_mapping_fn
    functions = {
        "module_filter": roster.learners.module_filter,
        "mapping_fn": roster.mapping_fn if changed else None,
        "added": roster.added,
        "removed": [key for key in roster.configured if key not in roster.learners.blueprints],
    }
    config = config.copy().environment(resolve(config.env))  # A new process has registered nothing.
    objects = {"config": config, "modules": roster.learners.blueprints, "functions": functions}
    return str(checkpoint.write(path, state, objects))


def load_config(path: Path) -> AlgorithmConfig:
    config: AlgorithmConfig = checkpoint.read_object(checkpoint.find(path), "config")
    return config


def restore(path: Path, roster: Roster, set_state: Callable[[dict[str, Any]], None]) -> None:
    """Check the checkpoint against the algorithm; then take its added modules, mapping, filter and state."""
    folder = checkpoint.find(path)
    state = checkpoint.read_state(folder)
    blueprints, functions = (checkpoint.read_object(folder, name) for name in ("modules", "functions"))
    added, present = functions["added"], roster.learners.blueprints
    expected = roster.configured.keys() - set(functions["removed"])
    if blueprints.keys() | expected != expected | added.keys() or not expected <= blueprints.keys():
        raise ValueError(
            f"The checkpoint has the modules {sorted(blueprints)}, and the config has {sorted(roster.configured)}. "
            "Use Algorithm.from_checkpoint, or give the config the same policies."
        )
    roster.learners.check_state(state["learner_group"])

    for module_id in [key for key in blueprints if key not in present]:
        if module_id in roster.configured:
            roster.add(module_id, roster.configured[module_id], {})
        else:
            roster.add(module_id, blueprints[module_id], added[module_id])
    for module_id in [key for key in present if key not in blueprints]:
        roster.remove(module_id)
    roster.remap(functions["mapping_fn"] or roster.configured_mapping_fn)
    state["learner_group"]["module_filter"] = functions["module_filter"]
    set_state(state)
