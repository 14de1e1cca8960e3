"""Wording for users' mistakes: what is wrong, the nearest match, and what there is."""

import inspect
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from pathlib import PureWindowsPath


def suggest(name: object, known: Iterable[object], plural: str | None = None) -> str:
    """A "Did you mean" sentence if one of `known` is close to `name`; with `plural`, also the whole list."""
    by_lower = {str(item).lower(): item for item in known}
    close = get_close_matches(str(name).lower(), by_lower, n=1)
    text = f" Did you mean {by_lower[close[0]]!r}?" if close else ""
    if plural:
        text += f" {plural}: {', '.join(sorted(map(str, by_lower.values()))) or 'none'}."
    return text


def suggest_module(name: str) -> str:
    """A sentence for code that was named by its file, as in `envs/maze.py:Maze`, and not as `module:name`."""
    file, colon, attribute = name.rpartition(":") if not name.endswith(".py") else (name, ":", "NAME")
    if not file.endswith(".py"):
        return ""
    stem = PureWindowsPath(file).stem  # It takes both kinds of slash.
    return f" Name the module and not its file, as in {stem}{colon}{attribute}, and start from the file's folder."


def require_module(setting: str, module_id: object, modules: Iterable[str]) -> None:
    """Refuse a `setting` that names a module that does not exist."""
    known = list(modules)
    if module_id not in known:
        raise ValueError(f"{setting} names {module_id!r}, which is not a module.{suggest(module_id, known, 'Modules')}")


def refuse_unknown_hooks(cls: type, base: type, looks_like_hook: Callable[[str], bool]) -> None:
    """Refuse a subclass that overrides a hook that we would never call."""
    hooks = [name for name in dir(base) if looks_like_hook(name)]
    for name in dir(cls):
        if looks_like_hook(name) and name not in hooks and callable(getattr(cls, name)):
            raise TypeError(
                f"{cls.__name__} defines {name}, which {base.__name__} never calls."
                f"{suggest(name, hooks, 'Move its code to one of these')}"
            )


def accepts(function: Callable[..., object], count: int) -> bool:
    """Whether `function` can be called with `count` positional arguments."""
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # A built-in without a signature.
        pass
    return True


def require_mapping_fn(setting: str, function: object) -> None:
    if not (callable(function) and accepts(function, 2)):
        raise TypeError(f"{setting} must be a function that takes (agent_id, episode) and returns a module id.")


class BadEnvData(ValueError):
    """An env returned something that cannot be trained on. Restarting its runner would not help."""
