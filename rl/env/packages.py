"""Env packages whose ids can be used without importing them first."""

import re
from importlib import import_module
from types import ModuleType

import gymnasium as gym

# By module: its name for pip, and how its ids begin.
_PACKAGES = {
    "ale_py": ("ale-py", r"ALE/|\w+NoFrameskip\b"),
    "lbforaging": ("lbforaging", r"Foraging-"),
    "minatar": ("minatar", r"MinAtar/"),
    "minigrid": ("minigrid", r"MiniGrid-|BabyAI-"),
}


def package_of(env_id: str) -> str | None:
    """The module that registers this id, if it is one that we know."""
    return next((module for module, (_, start) in _PACKAGES.items() if re.match(start, env_id)), None)


def register_ids_like(env_id: str) -> None:
    """Have the package that this id belongs to register its envs with Gymnasium."""
    if env_id in gym.registry or not (module := package_of(env_id)):
        return
    import_package(module, env_id)
    if module == "minatar" and not any(spec.namespace == "MinAtar" for spec in gym.registry.values()):
        import_module("minatar.gym").register_envs()  # It relies on plugins, which Gymnasium no longer loads.


def import_package(module: str, env_id: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        name = _PACKAGES.get(module, (module,))[0]
        raise ValueError(f"The env {env_id!r} needs the package {name} ({error}). Run pip install {name}.") from error
