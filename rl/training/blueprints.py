"""From a config and an env's spaces to each module's blueprint."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from torch import nn

from rl.checkpoint.checkpoint import Checkpoint
from rl.config.config import Config
from rl.connectors import Connector
from rl.core.rl_module import MultiRLModuleSpec, RandomRLModule, RLModule, RLModuleSpec
from rl.core.rl_module.layers import depends_on_release
from rl.core.rl_module.spec import Blueprint
from rl.data.columns import DEFAULT_MODULE_ID
from rl.env.episode import MappingFn
from rl.env_runners.envs import EnvDescription
from rl.errors import accepts, require_module
from rl.training.agent_spaces import AgentSpaces
from rl.training.standings import MAIN, RANDOM


def module_specs(config: Config) -> dict[str, RLModuleSpec]:
    """Each module's spec, in an order that is the same in every process."""
    given, policies = config.rl_module_spec, config.policies or ()
    each = dict(given.rl_module_specs) if isinstance(given, MultiRLModuleSpec) else {}
    common = RLModuleSpec() if given is None or isinstance(given, MultiRLModuleSpec) else given
    if isinstance(policies, Mapping):
        for module_id, spec in policies.items():
            if spec is not None and each.setdefault(module_id, spec) is not spec:
                raise ValueError(f"{module_id!r} has a spec in both policies and rl_module_spec. Keep one.")
    if config.use_league:
        policies, each = [MAIN, RANDOM], {RANDOM: RLModuleSpec(RandomRLModule), **each}
    specs = {module_id: each.get(module_id, common) for module_id in sorted(policies or each or [DEFAULT_MODULE_ID])}
    for module_id in each:
        require_module("rl_module_spec", module_id, specs)
    for module_id in config.algorithm_config_overrides_per_module:
        require_module("algorithm_config_overrides_per_module", module_id, specs)
    for module_id, spec in specs.items():
        check_spec(module_id, spec)
    return specs


def check_spec(module_id: str, spec: Any) -> None:
    if not isinstance(spec, RLModuleSpec):
        raise TypeError(f"The spec of {module_id!r} is {spec!r:.80}. Give rl.RLModuleSpec(module_class=...).")
    if not (
        spec.module_class is None or (isinstance(spec.module_class, type) and issubclass(spec.module_class, RLModule))
    ):
        raise TypeError(f"The module_class of {module_id!r} is {spec.module_class!r}. Give a subclass of rl.RLModule.")


def model_config(config: Config, module_id: str, spec: RLModuleSpec) -> dict[str, Any]:
    """The config's options, then the module's overrides, then the spec's."""
    own = config.get_config_for_module(module_id)
    return {**own.module_options(), **config.model_config, **own.model_config, **spec.options()}


def legacy_options(saved: Checkpoint) -> dict[str, Any]:
    """What `model_config` needs besides, for the networks of a checkpoint from the first release to be built again."""
    for module_id in saved.keys("modules"):
        is_old = "is_from_first_release" not in saved.keys("modules", module_id)
        if is_old and depends_on_release(saved.object("modules", module_id, "observation_space")):
            return {"legacy_encoder": True}
    return {}


def default_mapping(module_ids: Collection[str]) -> MappingFn:
    return partial(_by_name, list(module_ids))


def _by_name(module_ids: list[str], agent_id: Any, episode: Any) -> str:
    if len(module_ids) == 1:
        return module_ids[0]
    if str(agent_id) not in module_ids:
        raise ValueError(
            f"Agent {agent_id!r} could play any of {module_ids}. Set multi_agent(policy_mapping_fn=...) to choose."
        )
    return str(agent_id)


def blueprint_for(
    config: Config, module_id: str, spec: RLModuleSpec, env: EnvDescription, agents: AgentSpaces
) -> Blueprint:
    options = model_config(config, module_id, spec)
    centralized = options.get("centralized_critic") and spec.module_class is not RandomRLModule
    if centralized and env.state_space is None:
        raise ValueError(
            f"{module_id!r} has a centralized_critic, which needs a multi-agent env, and a module that has one "
            "from the start. Drop the option."
        )

    def space(kind: str) -> Any:
        given = getattr(spec, f"{kind}_space")
        return given if given is not None else agents.of(module_id, kind)

    return Blueprint(
        spec.module_class or config.default_module_class,
        space("observation"),
        space("action"),
        options,
        _connectors(config.env_to_module_connector),
        env.state_space if centralized else None,
        env.mask_in_info,
        config.normalize_actions,
        config.clip_actions,
        is_from_first_release=False,
    )


def _connectors(given: Any) -> list[Connector]:
    if given is None or isinstance(given, Connector):
        return [] if given is None else [given]
    if isinstance(given, list | tuple):
        return [connector for item in given for connector in _connectors(item)]
    if callable(given) and not isinstance(given, nn.Module):
        # RLlib's factories take (env, spaces, device). Ours learn their spaces in setup(), and get None for each.
        for count in range(4):
            if accepts(given, count):
                return _connectors(given(*[None] * count))
    raise TypeError(f"env_to_module_connector gave {given!r:.80}. It must give rl.Connector instances.")
