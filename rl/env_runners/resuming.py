"""A runner's state between two fragments, from which another goes on exactly as it would have."""

import copy
import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rl.checkpoint.encoding import is_plain
from rl.checkpoint.moved import current_names
from rl.checkpoint.names import full_name
from rl.core.rl_module import RandomRLModule
from rl.env import snapshot
from rl.env_runners.collector import Collector
from rl.env_runners.module_sampler import ModuleSampler

logger = logging.getLogger(__name__)


def capture(collector: Collector, envs: list[Any], settings: str) -> dict[str, Any]:
    """A copy of all that is under way, or else why there can be none."""
    samplers = list(dict.fromkeys([*collector.samplers.values(), *collector.samplers_in_play()]))
    try:
        state = {
            "settings": settings,
            "envs": [snapshot.take(env) for env in envs],
            "lanes": [{"origin": _origin(sampler, collector.samplers), **sampler.get_state()} for sampler in samplers],
            "collector": collector.get_state(samplers),
        }
    except snapshot.NoSnapshot as reason:
        return {"missing": str(reason)}
    if not is_plain(state):
        return {"missing": "an env's state, an agent id, an info or an episode's custom_data holds other objects"}
    return copy.deepcopy(state)


def resume(collector: Collector, envs: list[Any], settings: str, state: Mapping[str, Any]) -> bool:
    """Whether the episodes go on. If not, the caller must restart them."""
    if current_names(state.get("settings", "")) != settings:
        logger.info("Episodes restart: %s.", state.get("missing", "the env, the runner's settings or the seed differ"))
        return False
    state = copy.deepcopy(state)
    try:
        samplers = [_sampler(saved["origin"], collector.samplers) for saved in state["lanes"]]
        for sampler, saved in zip(samplers, state["lanes"]):
            sampler.set_state(saved)
        for env, saved in zip(envs, state["envs"], strict=True):
            snapshot.put_back(env, saved)
        collector.set_state(state["collector"], samplers)
    except Exception as error:  # The env's code may have changed since. All that was learned is still good.
        logger.warning("Episodes restart, because the saved ones do not fit: %r", error)
        return False
    return True


def describe_settings(env: Any, *settings: Any) -> str:
    """Text that is the same in two processes if the saved episodes mean the same in both."""

    def plain(value: Any) -> Any:
        if isinstance(value, set | frozenset):
            return sorted(map(str, value))
        return value.tolist() if hasattr(value, "tolist") else full_name(value)

    name = getattr(env, "id", env)
    return json.dumps([name if isinstance(name, str) else full_name(env), *settings], default=plain, skipkeys=True)


def _origin(sampler: ModuleSampler, present: Mapping[str, ModuleSampler]) -> dict[str, Any]:
    """A removed module that is finishing its episodes is rebuilt from a present one of its kind."""
    if present.get(sampler.module_id) is sampler:
        return {"module_id": sampler.module_id}
    own = sampler.actor.blueprint
    is_random = own.module_class is RandomRLModule
    for other in present.values():
        like = other.actor.blueprint
        if replace(like, connectors=own.connectors, module_class=own.module_class) == own and (
            is_random or like.module_class is own.module_class
        ):
            weights = sampler.actor.module.get_state()
            return {"module_id": sampler.module_id, "like": other.module_id, "is_random": is_random, "weights": weights}
    raise snapshot.NoSnapshot(f"the removed module {sampler.module_id!r} is still playing")


def _sampler(origin: Mapping[str, Any], present: Mapping[str, ModuleSampler]) -> ModuleSampler:
    if "like" not in origin:
        return present[origin["module_id"]]
    like = present[origin["like"]].actor
    blueprint = replace(like.blueprint, module_class=RandomRLModule) if origin["is_random"] else like.blueprint
    sampler = ModuleSampler(origin["module_id"], blueprint, 0, like.device)
    sampler.actor.module.set_state(origin["weights"])
    return sampler
