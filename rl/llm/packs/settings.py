"""Packs and MCP servers as a config file names them."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from rl.errors import suggest
from rl.llm.packs.games import open_spiel, textarena
from rl.llm.packs.mcp_server import mcp_tools
from rl.llm.packs.openenv_server import openenv
from rl.llm.packs.reasoning import reasoning_gym
from rl.llm.packs.tasksets import verifiers
from rl.llm.tasks.task import Task

PACKS: dict[str, Callable[..., Task]] = {
    pack.__name__: pack for pack in (open_spiel, openenv, reasoning_gym, textarena, verifiers)
}


def with_packs(tasks: Any) -> Any:
    """The setting `tasks`, with a task for each `{pack: NAME, ...}` and tools for each `{mcp: SERVER, ...}`."""
    if isinstance(tasks, list | tuple):
        return list(map(with_packs, tasks))
    if isinstance(tasks, Task):
        return replace(tasks, tools=_with_servers(tasks.tools))
    if isinstance(tasks, Mapping) and "pack" in tasks:
        options = dict(tasks)
        if (name := str(options.pop("pack")).strip().lower().replace("-", "_")) not in PACKS:
            raise ValueError(f"There is no task pack {name!r}.{suggest(name, PACKS, 'Packs')}")
        return _called(PACKS[name], **options)
    if isinstance(tasks, Mapping) and "tools" in tasks:
        return {**tasks, "tools": _with_servers(tasks["tools"])}
    return tasks


def _with_servers(tools: Any) -> list[Any]:
    found = []
    for tool in [tools] if isinstance(tools, Mapping) else tools:
        if isinstance(tool, Mapping) and "mcp" in tool:
            options = dict(tool)
            found += _called(mcp_tools, options.pop("mcp"), **options)
        else:
            found.append(tool)
    return found


def _called(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    try:
        inspect.signature(function).bind(*args, **options)
    except TypeError as error:
        raise ValueError(f"{function.__name__} cannot take the settings {list(options)}: {error}.") from None
    return function(*args, **options)
