"""Wording for users' mistakes: what is wrong, the nearest match, and what there is."""

from collections.abc import Iterable
from difflib import get_close_matches


def suggest(name: object, known: Iterable[object], plural: str | None = None) -> str:
    """A "Did you mean" sentence if one of `known` is close to `name`; with `plural`, also the whole list."""
    by_lower = {str(item).lower(): item for item in known}
    close = get_close_matches(str(name).lower(), by_lower, n=1)
    text = f" Did you mean {by_lower[close[0]]!r}?" if close else ""
    if plural:
        text += f" {plural}: {', '.join(sorted(map(str, by_lower.values()))) or 'none'}."
    return text


def require_module(setting: str, module_id: object, modules: Iterable[str]) -> None:
    """Refuse a `setting` that names a module that does not exist."""
    known = list(modules)
    if module_id not in known:
        raise ValueError(
            f"{setting} names {module_id!r}, which is not a module.{suggest(module_id, known, 'Modules')}"
        )
