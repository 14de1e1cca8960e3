"""Every use of a private name of Ray's. Importing this file imports no Ray."""

from typing import Any

from rl.runtime.overrides import attribute, environment


def init_on_loopback(**options: Any) -> None:
    """Start a Ray that binds only 127.0.0.1 and probes nothing. If a name has changed, this raises before it starts."""
    import ray
    from ray._private import ray_constants
    from ray._private.node import Node

    with (
        # Ray's processes bind 127.0.0.1 when clustering is off. They read that from the environment;
        # this process read it when it imported ray.
        environment({"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}),
        attribute(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # With the dashboard off, the API server only reports usage, and it probes cloud metadata addresses
        # even when reporting is off. Ray has no setting that leaves it out.
        attribute(Node, "start_api_server", lambda *args, **kwargs: None),
    ):
        ray.init(address="local", include_dashboard=False, _node_ip_address="127.0.0.1", **options)


def accept_as_param_space(config_class: type) -> None:
    """Let `Tuner` take this class's instances, which have `to_dict`, in place of a dict."""
    from ray.tune.tune import _Config

    _Config.register(config_class)


def tune_env_creator(name: str) -> Any:
    """What `tune.register_env` was given under this name, or None."""
    from ray.tune.registry import ENV_CREATOR, _global_registry

    return _global_registry.get(ENV_CREATOR, name) if _global_registry.contains(ENV_CREATOR, name) else None


def tune_has_trainable(name: str) -> bool:
    """Tune's public look-up imports RLlib for a name that it does not know."""
    from ray.tune.registry import _has_trainable

    return bool(_has_trainable(name))
