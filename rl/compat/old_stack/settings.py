"""The old stack's settings, folded into those that mean the same today."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from rl.compat.core.layers import DEFAULT_FILTERS
from rl.compat.core.model_config import options_of_old_model
from rl.compat.env.atari import channels_last
from rl.compat.refusals import refuse
from rl.compat.spellings import EXPLORATION, FILTER, FILTERS, FOLDS, no_effect
from rl.connectors import Connector, ConnectorStep, MeanStdFilter
from rl.data.tree import Tree
from rl.env.spaces import flat_box, flattener

_LEARNING_RATES = {
    "actor_learning_rate": "actor_lr",
    "critic_learning_rate": "critic_lr",
    "entropy_learning_rate": "alpha_lr",
}
_EPSILONS = {"initial_epsilon": 1.0, "final_epsilon": 0.02, "warmup_timesteps": 0, "epsilon_timesteps": 10_000}
_SAC_MODEL = {"fcnet_hiddens": [256, 256], "fcnet_activation": "relu"}


def folded(given: Any) -> Any:
    """A copy of the config in which today's settings say what the old ones said."""
    config = given.copy()
    values, declared = vars(config), config.declared_settings()

    def old(name: str, applies: bool) -> Any:
        value = values.pop(name, None)
        if value not in (None, {}) and not applies:
            no_effect(name, "this algorithm does not read it")
        return value if applies and values[FOLDS] else None

    if exploration := old("exploration_config", True):
        values |= _exploration(dict(exploration), "epsilon" in declared)
    for name, rate in (old("optimization_config", "actor_lr" in declared) or {}).items():
        if name not in _LEARNING_RATES:
            raise ValueError(f"optimization_config has no key {name!r}. It has {', '.join(_LEARNING_RATES)}.")
        values[_LEARNING_RATES[name]] = rate
    for name in "policy_model_config", "q_model_config":
        if own := old(name, "actor_lr" in declared):
            if own.get("custom_model"):
                refuse(f"A custom_model in {name}", "Subclass rl.SACModule.")
            values["model_config"][name] = _SAC_MODEL | options_of_old_model(own, name)
    if (hiddens := old("hiddens", "dueling" in declared)) is not None:
        values["model_config"]["head_fcnet_hiddens"] = list(hiddens)
    for name in "vf_share_layers", "_disable_preprocessor_api":
        if (value := old(name, True)) is not None:
            values["model"][name] = value
    if values.get("preprocessor_pref", "deepmind") == "deepmind" and config.is_atari and config.is_old_stack:
        values |= _atari(values) if values[FOLDS] and not values["atari_preprocessing"] else {}
    if horizon := old("horizon", True):
        values["max_episode_steps"] = horizon
    if values.get("lr") is None and "actor_lr" not in declared:
        values["lr"] = 1e-3  # RLlib then leaves Adam its own default.
    if values.get("use_gae") is False and "lambda_" in declared:
        values["lambda_"] = 1.0  # Each advantage is then the discounted return less the value.
    replay = values.get("replay_buffer_config", {})
    for name in "buffer_size", "prioritized_replay", "prioritized_replay_alpha", "prioritized_replay_beta":
        if (value := old(name, bool(replay))) is not None:
            replay["capacity" if name == "buffer_size" else name] = value
    if (is_prioritized := replay.pop("prioritized_replay", -1)) != -1:  # RLlib's own dicts hold -1 for "not given".
        replay["type"] = "prioritized" if is_prioritized else "uniform"
    if "learning_starts" in replay:
        values["num_steps_sampled_before_learning_starts"] = replay.pop("learning_starts")
    return config


def _atari(values: Mapping[str, Any]) -> dict[str, Any]:
    """The old stack preprocessed an Atari id without being asked."""
    side = values["model"].get("dim", 84)
    options = {name: value for name, value in values["env_config"].items() if name != "frameskip"}
    return {
        "atari_preprocessing": True,
        "terminal_on_life_loss": True,
        "clip_rewards": True if values["clip_rewards"] is None else values["clip_rewards"],
        "wrappers": [channels_last, *values["wrappers"]],
        "env_config": {"img_height": side, "img_width": side, **options},
        "model": values["model"] | {"conv_filters": values["model"].get("conv_filters") or DEFAULT_FILTERS.get(side)},
    }


def _exploration(options: dict[str, Any], has_epsilon: bool) -> dict[str, Any]:
    own = "EpsilonGreedy" if has_epsilon else "StochasticSampling"
    kind = options.pop("type", own)
    if getattr(kind, "__name__", kind).rpartition(".")[2] != own:
        refuse(f"The exploration {kind} for this algorithm", EXPLORATION)
    for name in options.keys() - (_EPSILONS if has_epsilon else ()):
        no_effect(f"exploration_config[{name!r}]", f"{own} has no such option here")
    if not has_epsilon:
        return {}
    first, last, start, steps = ({**_EPSILONS, **options}[name] for name in _EPSILONS)
    warm_up = [[int(start), first]] if start else []
    return {"epsilon": [[0, first], *warm_up, [int(start) + max(1, int(steps)), last]]}


def filters_of(config: Mapping[str, Any]) -> list[Connector]:
    """The connectors that `observation_filter` asks for."""
    if (kind := config.get("observation_filter") or "NoFilter") not in FILTERS:
        refuse(f"observation_filter={kind!r:.60}", FILTER)
    return [] if kind == "NoFilter" else [ObservationFilter(None)]


class ObservationFilter(MeanStdFilter):
    """It flattens what is not a Box first."""

    def setup(self, observation_space: gym.Space, action_space: gym.Space) -> gym.Space:
        self._flatten = None if isinstance(observation_space, gym.spaces.Box) else flattener(observation_space)
        return super().setup(flat_box(observation_space) if self._flatten else observation_space, action_space)

    def transform(self, obs: Tree, step: ConnectorStep) -> Tree:
        return super().transform(self._flatten(obs) if self._flatten else obs, step)
