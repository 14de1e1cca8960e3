"""Users' code at fixed points of a run."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rl.errors import refuse_unknown_hooks


class Callbacks:
    """Subclass it and give the class to `config.callbacks`. Hooks are called by keyword: accept `**kwargs`.

    The algorithm and each env runner make an instance of their own. A hook that is not overridden costs nothing.
    """

    def on_algorithm_init(self, *, algorithm: Any, metrics_logger: Any, **kwargs: Any) -> None:
        """The algorithm is built."""

    def on_train_result(self, *, algorithm: Any, metrics_logger: Any, result: dict, **kwargs: Any) -> None:
        """`train()` is about to return `result`, with any edits made here."""

    def on_evaluate_start(self, *, algorithm: Any, metrics_logger: Any, **kwargs: Any) -> None:
        """An evaluation is about to start."""

    def on_evaluate_end(self, *, algorithm: Any, metrics_logger: Any, evaluation_metrics: dict, **kwargs: Any) -> None:
        """An evaluation is over. Edits to `evaluation_metrics` stick."""

    def on_checkpoint_loaded(self, *, algorithm: Any, **kwargs: Any) -> None:
        """A checkpoint has been restored."""

    def on_episode_created(self, *, episode: Any, **kwargs: Any) -> None:
        """A new episode is still empty. Gets the same keywords as `on_episode_start`."""

    def on_episode_start(
        self, *, episode: Any, env_runner: Any, metrics_logger: Any, env: Any, env_index: int, **kwargs: Any
    ) -> None:
        """`env.envs[env_index]` has been reset. Also gets `rl_module`."""

    def on_episode_step(
        self, *, episode: Any, env_runner: Any, metrics_logger: Any, env: Any, env_index: int, **kwargs: Any
    ) -> None:
        """The env has been stepped."""

    def on_episode_end(
        self, *, episode: Any, env_runner: Any, metrics_logger: Any, env: Any, env_index: int, **kwargs: Any
    ) -> None:
        """The episode is over and whole, and the env has not been reset yet."""

    def on_env_runner_stop(self, *, env_runner: Any, **kwargs: Any) -> None:
        """The runner is about to close its envs."""

    def get_state(self) -> Any:
        """What the algorithm's instance wants kept in checkpoints, as tensors and JSON values."""

    def set_state(self, state: Any) -> None:
        """Take back what `get_state` gave, unless that was None."""


RLlibCallback = Callbacks
HOOKS = tuple(name for name in vars(Callbacks) if name.startswith("on_"))


class Hooks:
    """The overridden methods of some callback classes, then some plain functions, by hook name."""

    def __init__(self, factories: Sequence[Callable[[], Any]], functions: dict[str, Callable[..., Any]]) -> None:
        self._by_name: dict[str, list[Callable[..., Any]]] = {name: [] for name in HOOKS}
        self.instances = [factory() for factory in factories]
        for instance in self.instances:
            if not isinstance(instance, Callbacks):
                raise TypeError(f"callbacks gave a {type(instance).__name__}. Subclass rl.Callbacks.")
            refuse_unknown_hooks(type(instance), Callbacks, lambda name: name.startswith("on_"))
            for name in HOOKS:
                if getattr(getattr(instance, name), "__func__", None) is not getattr(Callbacks, name):
                    self._by_name[name].append(getattr(instance, name))
        for name, function in functions.items():
            self._by_name[name].append(function)

    def watch_episodes(self) -> bool:
        return any(hooks for name, hooks in self._by_name.items() if name.startswith("on_episode"))

    def get_state(self) -> dict[str, Any]:
        states = {type(instance).__name__: instance.get_state() for instance in self.instances}
        return {name: state for name, state in states.items() if state is not None}

    def set_state(self, state: Mapping[str, Any]) -> None:
        for instance in self.instances:
            if type(instance).__name__ in state:
                instance.set_state(state[type(instance).__name__])

    def __getitem__(self, name: str) -> list[Callable[..., Any]]:
        return self._by_name[name]

    def fire(self, name: str, **kwargs: Any) -> None:
        for hook in self._by_name[name]:
            hook(**kwargs)
