"""RLlib's callbacks, behind one object with our hooks."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from rl import callbacks as core
from rl.compat.env.episodes import view
from rl.compat.spellings import no_effect, translated
from rl.errors import suggest


class RLlibCallback(core.Callbacks):
    """Our hooks, and two more."""

    def on_environment_created(self, *, env_runner: Any, env: Any, env_context: Any, **kwargs: Any) -> None:
        """A runner has made its envs. Also gets `metrics_logger`."""

    def on_sample_end(self, *, env_runner: Any, samples: list[Any], **kwargs: Any) -> None:
        """A runner has finished a request. `samples` are the episodes that ended in it. Also gets `metrics_logger`."""


class DefaultCallbacks(RLlibCallback):
    """The old name of `RLlibCallback`."""

    def __init_subclass__(cls) -> None:
        translated("DefaultCallbacks", "RLlibCallback")


HOOKS = [name for name in dir(RLlibCallback) if name.startswith("on_")]


def make_multi_callbacks(classes: Sequence[Any]) -> list[Any]:
    """The classes as a list, which `callbacks()` takes."""
    return list(classes)


class Dispatcher(core.Callbacks):
    """Has just those of our hooks that the user's code needs, so that the others stay free."""

    def __init__(self, instances: Sequence[Any], functions: Mapping[str, Any]) -> None:
        self.instances = list(instances)
        self._hooks: dict[str, list[Callable[..., Any]]] = defaultdict(list)
        for instance in instances:
            for name in [name for name in dir(instance) if name.startswith("on_")]:
                hook = getattr(instance, name)
                if callable(hook) and getattr(hook, "__func__", hook) is not getattr(RLlibCallback, name, None):
                    self._add(name, hook)
        for name, given in functions.items():
            for function in given if isinstance(given, list | tuple) else [given]:
                self._add(name, function)
        self._ended: list[Any] = []
        wanted = {*self._hooks, *(["on_episode_end"] if "on_sample_end" in self._hooks else [])}
        # The algorithm calls on_train_result itself, with a result that has its old keys.
        for name in wanted & set(core.HOOKS) - {"on_train_result"}:
            setattr(self, name, partial(self.call, name))

    def call(self, name: str, **kwargs: Any) -> None:
        if "episode" in kwargs:
            kwargs["episode"] = view(kwargs["episode"])
        if name == "on_episode_end":
            kwargs["prev_episode_chunks"] = []
            self._ended += [kwargs["episode"]] * ("on_sample_end" in self._hooks)
        elif name == "on_sample_end":
            kwargs["samples"], self._ended = self._ended, []
        for hook in self._hooks.get(name, ()):
            hook(**kwargs)

    def get_state(self) -> Any:
        states = [instance.get_state() for instance in self.instances]
        return states if any(state is not None for state in states) else None

    def set_state(self, state: Any) -> None:
        for instance, own in zip(self.instances, state):
            if own is not None:
                instance.set_state(own)

    def _add(self, name: str, hook: Callable[..., Any]) -> None:
        if name in HOOKS:
            self._hooks[name].append(hook)
        else:
            no_effect(f"The callback {name}", f"it is never called.{suggest(name, HOOKS, 'Hooks')}".rstrip("."))


def dispatcher(classes: Any, functions: Mapping[str, Any]) -> Dispatcher:
    factories = [] if classes is None else classes if isinstance(classes, list | tuple) else [classes]
    if not all(map(callable, factories)):
        raise TypeError(f"callbacks() takes a subclass of RLlibCallback, or a list of them, not {classes!r:.80}.")
    instances = [factory() for factory in factories]
    for instance in instances:
        if not isinstance(instance, core.Callbacks):
            raise TypeError(f"callbacks gave a {type(instance).__name__}. Subclass rl.compat.RLlibCallback.")
    return Dispatcher(instances, functions)
