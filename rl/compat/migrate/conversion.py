"""`rl migrate --checkpoint`: build the saved algorithm on a stand-in for its env, fill it, and save it as ours."""

import os
import sys
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from rl.compat.algorithms.trainables import get_algorithm_class
from rl.compat.core import default_modules
from rl.compat.core.model_config import DefaultModelConfig
from rl.compat.core.specs import MultiRLModuleSpec, RLModuleSpec
from rl.compat.env.connectors import ConnectorV2, MeanStdFilter, with_sorted_keys
from rl.compat.env.envs import MultiAgentEnv
from rl.compat.env.episodes import with_rllib_episode
from rl.compat.migrate import rllib_weights
from rl.compat.migrate.rllib_checkpoint import MODULES, RLlibCheckpoint
from rl.compat.spellings import FOLDED, NO_EFFECT
from rl.connectors import Connector
from rl.data.columns import DEFAULT_MODULE_ID
from rl.env import registry
from rl.env.episode import MultiAgentEpisode
from rl.env.spaces import leaf_spaces
from rl.ops.moments import Moments
from rl.training import saving

Say = Callable[[str], object]
CONVERTIBLE = ("PPO", "APPO", "IMPALA", "DQN", "SAC")
# The modules and connectors are read from their own files, and the rest is RLlib's bookkeeping.
_NOT_COPIED = [
    "class",
    "model",
    "_rl_module_spec",
    "_per_module_overrides",
    "_is_atari",
    "_prior_exploration_config",
]
# Without these, the policy would act differently.
_ESSENTIAL = ("_module_to_env_connector", "add_default_connectors_to_module_to_env_pipeline")
_MODEL_OPTIONS = (*vars(DefaultModelConfig()), "dueling", "twin_q")
_IN_THIS_PROCESS: dict[str, Any] = {
    **dict.fromkeys(["num_env_runners", "num_learners", "evaluation_num_env_runners", "num_gpus_per_learner"], 0),
    **dict.fromkeys(["evaluation_interval", "evaluation_config", "callbacks_class", "output"]),
    "evaluation_parallel_to_training": False,
    "num_envs_per_env_runner": 1,
    "gym_env_vectorize_mode": "sync",
    "num_gpus_per_env_runner": 0,
    "callback_functions": {},
}


def convert(old: str | os.PathLike[str], new: str | os.PathLike[str], say: Say = print) -> str:
    """Write our checkpoint to `new`, and return its path. `say` is told what is left behind."""
    target = Path(new).expanduser()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise ValueError(f"{target} exists. Give a new or empty folder for the converted checkpoint.")
    saved = RLlibCheckpoint(Path(old).expanduser())
    config = _config(saved, say)
    _, (observation_space, action_space), _ = saved.constructor(saved.pipeline_folder())
    is_multi_agent = saved.module_ids != [DEFAULT_MODULE_ID] or _are_by_agent(observation_space, action_space)
    stand_in = partial(_Agents if is_multi_agent else _Env, observation_space, action_space)
    with config.copy().update_from_dict(_IN_THIS_PROCESS).build(env=lambda _: stand_in()) as algo:
        agents = list(observation_space.keys()) if is_multi_agent else [None]
        algo.learner_group.foreach_learner(partial(_fill, saved, config, agents, say))
        for module_id in saved.module_ids:
            rllib_weights.require_same_outputs(module_id, algo.get_module(module_id), saved.rllib_module(module_id))
        return saving.save(target, config, algo._modules, _state(saved, algo), _stand_in_creator(config.env, say))


def _config(saved: RLlibCheckpoint, say: Say) -> Any:
    algorithm, _, _ = saved.constructor()
    family = next((base.__name__ for base in algorithm.__mro__ if base.__name__ in CONVERTIBLE), None)
    if family is None:
        raise ValueError(f"{saved.folder} is {algorithm.__name__}'s. Only {', '.join(CONVERTIBLE)} can be converted.")
    config = get_algorithm_class(family).get_default_config()
    for name, value in _worth_keeping(saved.changed_settings(family), config).items():
        try:
            if _extends_rllib(value):
                raise ValueError(f"{value.__name__} still extends RLlib's classes. Migrate it, and convert again.")
            config.update_from_dict({name: value})
        except ValueError as error:
            if name in _ESSENTIAL:
                raise
            say(f"Left out {name.lstrip('_')}: {error}")
    if family == "DQN" and (config.num_atoms > 1 or config.noisy):
        raise ValueError(f"{saved.folder} has num_atoms or noisy, whose networks cannot be converted. Train it anew.")
    specs: dict[str, Any] = {module_id: _spec(saved, module_id) for module_id in saved.module_ids}
    config.update_from_dict({"policies": list(specs), "rl_module_spec": MultiRLModuleSpec(specs)})
    _, _, arguments = saved.constructor(saved.pipeline_folder())
    pieces = [piece for piece in arguments["connectors"] if not _is_default_piece(piece[0])]
    if foreign := [kind for kind, _, _ in pieces if not issubclass(kind, Connector | ConnectorV2)]:
        raise ValueError(f"The connector {foreign[0].__name__} extends RLlib's. Migrate it, and convert again.")
    if all(issubclass(kind, Connector) for kind, _, _ in pieces):  # Unlike a factory, these load without trust.
        config.env_to_module_connector = [kind(*args, **kwargs) for kind, args, kwargs in pieces] or None
    return config


def _worth_keeping(settings: dict[str, Any], config: Any) -> dict[str, Any]:
    """Without those that would warn at every load, though the user may never have written them."""
    idle = {*_NOT_COPIED, *NO_EFFECT, *FOLDED} - config.declared_settings().keys() | {"policies"}
    kept = {name: value for name, value in settings.items() if name not in idle}
    if total := kept.pop("train_batch_size", None):
        kept.setdefault("_train_batch_size_per_learner", total // max(1, kept.get("num_learners", 1)))
    kept.get("replay_buffer_config", {}).pop("metrics_num_episodes_for_smoothing", None)
    return kept


def _is_default_piece(kind: Any) -> bool:
    return hasattr(kind, "stands_for") or (kind.__module__.startswith("ray.rllib.connectors.common."))


def _extends_rllib(value: Any) -> bool:
    """A class that one of RLlib's functions made was pickled whole, and has been rebuilt on our bases."""
    bases = value.__mro__ if isinstance(value, type) else ()
    homes = {base: sys.modules.get(base.__module__) for base in bases if base.__module__.startswith("ray.rllib")}
    return any(getattr(home, base.__name__, None) is base for base, home in homes.items())


def _stand_in_creator(env: Any, say: Say) -> Any:
    """A checkpoint keeps a registered env's creator, and this process may not have it."""
    try:
        registry.resolve(env if isinstance(env, str) else _Env)
    except ValueError:
        say(f"Call register_env({env!r}, ...) before you load it into an algorithm.")
        return partial(_unregistered, env)
    return None


def _unregistered(name: str, env_config: Any) -> None:
    raise ValueError(f"RLlib's checkpoint had only the name of its env. Call register_env({name!r}, ...) first.")


def _spec(saved: RLlibCheckpoint, module_id: str) -> RLModuleSpec:
    kind, _, given = saved.constructor(MODULES, module_id)
    if kind.__module__ != default_modules.__name__:
        raise ValueError(
            f"{module_id!r} is a {kind.__name__}, and only default modules can be converted. Migrate the class, and "
            "give the dict in its module_state.pkl to algo.set_weights({id: ...})."
        )
    RLModuleSpec(catalog_class=given["catalog_class"]).check()
    actions = given["action_space"]
    if list(dict(leaf_spaces(actions))) != list(dict(leaf_spaces(with_sorted_keys(actions)))):
        raise ValueError(
            f"{module_id!r} acts in a Dict whose keys are not sorted, which RLlib and we lay out differently."
        )
    options = {name: value for name, value in given["model_config"].items() if name in _MODEL_OPTIONS}
    return RLModuleSpec(None, given["observation_space"], actions, options)


def _fill(saved: RLlibCheckpoint, config: Any, agents: list[Any], say: Say, learner: Any) -> None:
    optimizers = saved.read(MODULES.parent, "state.pkl").get("optimizer", {})
    for module_id, module in learner.module.items():
        weights = saved.read(MODULES, module_id, "module_state.pkl")
        pairs = rllib_weights.load(module_id, module, weights)
        for name, optimizer in learner.get_optimizers_for_module(module_id):
            if name != "alpha" and (own := optimizers.get(f"{module_id}_{name}")):
                rllib_weights.load_moments(name, optimizer, own["state"], weights, pairs)
        for connector in module.connectors:
            if isinstance(connector, MeanStdFilter):
                players = _players(module_id, agents, config.policy_mapping_fn)
                if len(players) > 1:
                    say(f"MeanStdFilter's statistics of the agents {players} are pooled, since all play {module_id!r}.")
                _load_statistics(connector, saved.read(saved.pipeline_folder(), "MeanStdFilter", "state.pkl"), players)


def _players(module_id: str, agents: list[Any], mapping_fn: Any) -> list[Any]:
    if mapping_fn is None or agents == [None]:
        return agents
    episodes = [MultiAgentEpisode(number, with_rllib_episode(mapping_fn)) for number in range(32)]
    return [agent for agent in agents if any(e.module_for(agent) == module_id for e in episodes)] or agents


def _load_statistics(connector: MeanStdFilter, by_agent: dict[Any, Any], agents: list[Any]) -> None:
    from ray.rllib.utils.filter import RunningStat

    stats = [RunningStat.from_state(by_agent[agent]["running_stats"][0]) for agent in agents]
    pooled = reduce(Moments.merge, [Moments(own.n, own.mean, own.var.astype(float)) for own in stats])
    # RLlib adds 1e-6 to the deviation, and we add 1e-8 to the variance.
    values = pooled.rows, pooled.mean, (np.sqrt(pooled.variance) + 1e-6) ** 2 - 1e-8
    for buffer, value in zip((connector.count, connector.mean, connector.variance), values):
        buffer.copy_(torch.as_tensor(value))


def _state(saved: RLlibCheckpoint, algo: Any) -> dict[str, Any]:
    state = algo.get_state()
    state["env_runner_group"]["runner"] = {"missing": "it was converted from RLlib's"}
    state["iteration"] = saved.read("algorithm_state.pkl")["training_iteration"]
    if (saved.folder / "env_runner" / "state.pkl").exists():
        steps = int(saved.read("env_runner", "state.pkl")["num_env_steps_sampled_lifetime"])
        state["env_runner_group"]["env_steps"] = state["learner_group"]["learner"]["timestep"] = steps
    return state


def _are_by_agent(observation_space: Any, action_space: Any) -> bool:
    both = observation_space, action_space
    return all(isinstance(space, gym.spaces.Dict) for space in both) and set(observation_space) == set(action_space)


class _Env(gym.Env):
    def __init__(self, observation_space: Any, action_space: Any) -> None:
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, **options: Any) -> Any:
        return self.observation_space.sample(), {}


class _Agents(_Env, MultiAgentEnv):  # type: ignore[misc]
    pass
