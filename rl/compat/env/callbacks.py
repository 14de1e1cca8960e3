"""RLlib's callbacks, behind one object with our hooks."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from rl import callbacks as core
from rl.compat.env.episodes import view
from rl.compat.refusals import NEVER_CALLED
from rl.compat.spellings import no_effect, translated
from rl.errors import suggest


class RLlibCallback(core.Callbacks):
    """Our hooks, and three more. One that names an old keyword, such as `worker` or `base_env`, gets it."""

    def on_environment_created(self, *, env_runner: Any, env: Any, env_context: Any, **kwargs: Any) -> None:
        """A runner has made its envs. Also gets `metrics_logger`."""

    def on_sub_environment_created(self, *, sub_environment: Any, env_context: Any, **kwargs: Any) -> None:
        """A runner has made this env."""

    def on_sample_end(self, *, env_runner: Any, samples: list[Any], **kwargs: Any) -> None:
        """A runner has finished a request. `samples` are the episodes that ended in it. Also gets `metrics_logger`."""


class DefaultCallbacks(RLlibCallback):
    """The old name of `RLlibCallback`."""

    def __init__(self, legacy_callbacks_dict: Any = None) -> None:
        pass

    def __init_subclass__(cls) -> None:
        translated("DefaultCallbacks", "RLlibCallback")


HOOKS = [name for name in dir(RLlibCallback) if name.startswith("on_")]
# How each keyword of the old stack's hooks follows from today's.
_OLD_KEYWORDS: dict[str, Callable[[dict[str, Any]], Any]] = {
    "worker": lambda given: given["env_runner"].as_worker,
    "base_env": lambda given: given["env_runner"].base_env,
    "policies": lambda given: given["env_runner"].policy_map,
    "trainer": lambda given: given["algorithm"],
    "env": lambda given: given["env_runner"].base_env,
}


def _do_nothing(self: Any, *args: Any, **kwargs: Any) -> None:
    """Old callbacks pass their keywords on to `super()`."""


for _name in *HOOKS, *NEVER_CALLED:
    setattr(DefaultCallbacks, _name, _do_nothing)


def make_multi_callbacks(classes: Sequence[Any]) -> list[Any]:
    """The classes as a list, which `callbacks()` takes."""
    return list(classes)


MultiCallbacks = make_multi_callbacks


class Dispatcher(core.Callbacks):
    """Has just those of our hooks that the user's code needs, so that the others stay free."""

    def __init__(self, instances: Sequence[Any], functions: Mapping[str, Any]) -> None:
        self.instances = list(instances)
        self._hooks: dict[str, list[Callable[..., Any]]] = defaultdict(list)
        for instance in instances:
            for name in [name for name in dir(instance) if name.startswith("on_")]:
                hook = getattr(instance, name)
                inherited = _do_nothing, getattr(RLlibCallback, name, None)
                if callable(hook) and getattr(hook, "__func__", hook) not in inherited:
                    self._add(name, hook)
        for name, given in functions.items():
            for function in given if isinstance(given, list | tuple) else [given]:
                self._add(name, function)
        self._ended: list[Any] = []
        needs_ends = any(name.startswith(("on_episode", "on_sample_end")) for name in self._hooks)
        wanted = {*self._hooks, *(["on_episode_end"] if needs_ends else [])}
        # The algorithm calls on_train_result itself, with a result that has its old keys.
        for name in wanted & set(core.HOOKS) - {"on_train_result"}:
            setattr(self, name, partial(self.call, name))

    def has(self, name: str) -> bool:
        return name in self._hooks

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
        if name == "on_episode_end" and kwargs["episode"].custom_data:
            _log_custom_metrics(kwargs["episode"].custom_data, kwargs["env_runner"])

    def get_state(self) -> Any:
        states = [instance.get_state() for instance in self.instances]
        return states if any(state is not None for state in states) else None

    def set_state(self, state: Any) -> None:
        for instance, own in zip(self.instances, state):
            if own is not None:
                instance.set_state(own)

    def _add(self, name: str, hook: Callable[..., Any]) -> None:
        if name in HOOKS:
            self._hooks[name].append(_with_old_keywords(hook))
        elif name in NEVER_CALLED:
            no_effect(f"The callback {name}", f"it is never called. {NEVER_CALLED[name]}".rstrip("."))
        else:
            no_effect(f"The callback {name}", f"it is never called.{suggest(name, HOOKS, 'Hooks')}".rstrip("."))


def _with_old_keywords(hook: Callable[..., Any]) -> Callable[..., Any]:
    parameters = inspect.signature(hook).parameters
    old = [name for name in parameters if name in _OLD_KEYWORDS and name != "env"]
    takes_any = any(own.kind is own.VAR_KEYWORD for own in parameters.values())

    def call(**given: Any) -> None:
        given |= {name: _OLD_KEYWORDS[name](given) for name in old}
        hook(**given if takes_any else {name: given[name] for name in parameters if name in given})

    return hook if takes_any and not old else call


def _call_with_info(function: Callable[[dict[str, Any]], Any], **given: Any) -> None:
    """The oldest callbacks are functions that take one dict."""
    names = ("env", "worker") if "env_runner" in given else ("trainer",)
    function(given | {name: _OLD_KEYWORDS[name](given) for name in names})


def _log_custom_metrics(data: Mapping[str, Any], runner: Any) -> None:
    window = None if runner.config.in_evaluation else runner.config.metrics_num_episodes_for_smoothing
    for name, value in data.get("custom_metrics", {}).items():
        if not np.isnan(value).all():
            for how, reduce in ("mean", np.nanmean), ("min", np.nanmin), ("max", np.nanmax):
                key = "custom_metrics", f"{name}_{how}"
                runner.metrics.log_value(key, float(reduce(value)), reduce=how, window=window)
    for field, group in ("hist_data", "hist_stats"), ("media", "episode_media"):
        for name, values in data.get(field, {}).items():
            for value in values if field == "hist_data" else [values]:
                runner.metrics.log_value((group, name), value, reduce="item_series")


def dispatcher(classes: Any, functions: Mapping[str, Any]) -> Dispatcher:
    if isinstance(classes, Mapping):
        return Dispatcher([], {**{name: partial(_call_with_info, f) for name, f in classes.items() if f}, **functions})
    factories = [] if classes is None else classes if isinstance(classes, list | tuple) else [classes]
    if not all(map(callable, factories)):
        raise TypeError(f"callbacks() takes a subclass of RLlibCallback, or a list of them, not {classes!r:.80}.")
    instances = [factory() for factory in factories]
    for instance in instances:
        if not isinstance(instance, core.Callbacks):
            raise TypeError(f"callbacks gave a {type(instance).__name__}. Subclass rl.compat.RLlibCallback.")
    return Dispatcher(instances, functions)
