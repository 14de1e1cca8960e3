"""What an algorithm puts into a checkpoint, and how it takes one over."""

import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from rl.checkpoint import checkpoint
from rl.checkpoint.checkpoint import Checkpoint, NeedsTrust
from rl.core.rl_module.spec import Blueprint
from rl.env.registry import is_known_everywhere, resolve
from rl.training import lineage
from rl.training.blueprints import legacy_options
from rl.training.league import Matchmaker
from rl.training.module_registry import ModuleRegistry
from rl.training.own_code import OwnCode

Path = str | os.PathLike[str]


def save(path: Path, config: Any, modules: ModuleRegistry, state: dict[str, Any], env_creator: Any = None) -> str:
    """`env_creator` is what the name of the config's env means, if that is not registered here."""
    mapping_fn, module_filter = modules.mapping_fn, modules.learners.module_filter
    follows = mapping_fn is modules.configured_mapping_fn or isinstance(mapping_fn, Matchmaker)  # From the league.
    if env_creator is None and isinstance(config.env, str) and not is_known_everywhere(config.env):
        env_creator = resolve(config.env)
    objects = {
        "algorithm": lineage.names(config["algo_class"]),
        "config_class": type(config),
        "config": config.to_dict(),
        "registered_env": env_creator,
        "modules": {module_id: vars(blueprint) for module_id, blueprint in modules.learners.blueprints.items()},
        "added": {module_id: dict(overrides) for module_id, overrides in modules.added.items()},
        "removed": [key for key in modules.configured if key not in modules.learners.blueprints],
        "mapping_fn": None if follows else mapping_fn,
        "module_filter": None if module_filter is config.policies_to_train else module_filter,
    }
    return str(checkpoint.write(path, state, objects))


def open_algorithm(path: Path, trust: bool = False) -> Checkpoint:
    saved = Checkpoint(path, trust)
    if "algorithm" not in saved.keys():  # noqa: SIM118
        raise ValueError(f"The checkpoint at {saved.folder} is a LearnerGroup's. Restore it into one of those.")
    return saved


def saved_config(saved: Checkpoint, overrides: Mapping[str, Any] | None = None, wanted: Any = None) -> Any:
    """The config that was saved, for the algorithm class `wanted` or a subclass of it.

    A setting among `overrides` is not read, and so needs no trust.
    """
    overrides = dict(overrides or {})
    config_class = None
    if wanted and "algo_class" not in overrides:
        overrides["algo_class"], config_class = lineage.classes_to_build(saved, wanted)
    settings = {name: saved.object("config", name) for name in saved.keys("config") if name not in overrides}
    if isinstance(settings.get("env"), str):
        settings["env"] = _known_here(settings["env"]) or saved.object("registered_env") or settings["env"]
    if settings.get("trust_remote_code") and not saved.trust:
        raise NeedsTrust(saved.folder, f"the Python files of its model {settings.get('model')!s:.200}")
    for tracker in [name for name in ("wandb", "mlflow") if settings.get(name) is not None and not saved.trust]:
        settings[tracker] = None  # Its options can name a server to write to, and a program to start.
        if wanted:
            warnings.warn(
                f"The checkpoint at {saved.folder} logs to {tracker}, which stays off without trust=True. "
                f"Pass that, or {tracker}=... with your own options.",
                stacklevel=3,
            )
    if "model_config" in settings:
        settings["model_config"] = {**settings["model_config"], **legacy_options(saved)}
    config: Any = (config_class or saved.object("config_class"))()
    vars(config).update(dict.fromkeys(settings.keys() - vars(config).keys()))  # A subclass may add attributes.
    return config.update_from_dict({**settings, **overrides})


def config_with_old_networks(saved: Checkpoint, config: Any, modules: ModuleRegistry, **changes: Any) -> Any:
    """If the saved networks are the first release's and differ from the config's, the config that builds them.

    `changes` are further settings that those networks need.
    """
    path = "config", "model_config"
    if path[1] not in saved.keys("config") or path[1] not in config.declared_settings():  # A language model's.
        return None
    goes_on_from_old = "legacy_encoder" in saved.keys(*path) and saved.object(*path, "legacy_encoder")
    if "legacy_encoder" not in config.model_config and (goes_on_from_old or legacy_options(saved)):
        changes["model_config"] = {**vars(config)["model_config"], "legacy_encoder": True}
    if not changes:
        return None
    lineage.require_related(saved, config["algo_class"])
    try:
        modules.learners.check_state(saved.state()["learner_group"])
    except ValueError:
        old = config.copy(copy_frozen=False)
        vars(old).update(changes)
        return old
    return None


def restore(
    saved: Checkpoint, config: Any, modules: ModuleRegistry, set_state: Callable[[dict[str, Any]], None]
) -> None:
    """Check the checkpoint against the algorithm; then take its added modules, mapping, filter and state."""
    lineage.require_related(saved, config["algo_class"])
    own_code = OwnCode(config.to_dict())
    state, module_ids, added = saved.state(), saved.keys("modules"), saved.object("added", own_code=own_code)
    expected = modules.configured.keys() - set(saved.object("removed"))
    if {*module_ids, *expected} != expected | added.keys() or not expected <= set(module_ids):
        raise ValueError(
            f"The checkpoint has the modules {sorted(module_ids)}, and the config has {sorted(modules.configured)}. "
            "Use Algorithm.from_checkpoint, or give the config the same policies."
        )
    present = modules.learners.blueprints
    modules.learners.check_state(state["learner_group"])
    saved.check_replay()
    missing = {
        key: modules.configured.get(key) or _added_blueprint(saved, key, modules, own_code)
        for key in module_ids
        if key not in present
    }
    mapping_fn, module_filter = (_function(saved, name, own_code) for name in ("mapping_fn", "module_filter"))

    for module_id, blueprint in missing.items():
        modules.add(module_id, blueprint, added.get(module_id, {}))
    for module_id in [key for key in present if key not in module_ids]:
        modules.remove(module_id)
    modules.remap(mapping_fn or modules.configured_mapping_fn)
    state["learner_group"].setdefault("module_filter", module_filter or modules.configured_filter)
    set_state(state)


def _known_here(env: str) -> str | None:
    try:
        resolve(env)
    except ValueError:  # A new process has registered nothing.
        return None
    return env


def _added_blueprint(saved: Checkpoint, module_id: str, modules: ModuleRegistry, own_code: OwnCode) -> Blueprint:
    """All modules have the config's connectors."""
    fields = {
        name: saved.object("modules", module_id, name, own_code=own_code)
        for name in saved.keys("modules", module_id)
        if name != "connectors"
    }
    return Blueprint(**fields, connectors=next(iter(modules.configured.values())).connectors)


def _function(saved: Checkpoint, name: str, own_code: OwnCode) -> Any:
    try:
        return saved.object(name, own_code=own_code)
    except NeedsTrust as error:
        warnings.warn(
            f"The checkpoint at {saved.folder} has {error.what}, which was set while training and cannot be rebuilt "
            "from this config's code, so the config's is used. Set it again in on_checkpoint_loaded, or pass "
            "trust=True to load it.",
            stacklevel=4,
        )
        return None
