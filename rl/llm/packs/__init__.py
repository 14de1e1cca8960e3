"""Tasks from other packages, each in one line. A function imports its package when it is called."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from rl.errors import suggest
from rl.llm.packs.games import open_spiel, textarena
from rl.llm.packs.openenv_server import openenv
from rl.llm.packs.reasoning import reasoning_gym
from rl.llm.packs.tasksets import verifiers
from rl.llm.tasks.task import Task

__all__ = ["open_spiel", "openenv", "reasoning_gym", "textarena", "verifiers"]
_PACKS: dict[str, Callable[..., Task]] = {
    pack.__name__: pack for pack in (open_spiel, openenv, reasoning_gym, textarena, verifiers)
}


def from_settings(settings: Mapping[str, Any]) -> Task:
    """A config file's task, such as `{pack: reasoning_gym, dataset: leg_counting}`."""
    options = dict(settings)
    if not (pack := _PACKS.get(name := str(options.pop("pack")).strip().lower().replace("-", "_"))):
        raise ValueError(f"There is no task pack {name!r}.{suggest(name, _PACKS, 'Packs')}")
    try:
        inspect.signature(pack).bind(**options)
    except TypeError as error:
        raise ValueError(f"The task pack {name!r} cannot take {list(options)}: {error}.") from None
    return pack(**options)
