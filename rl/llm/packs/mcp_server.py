"""The tools of an MCP server."""

import asyncio
import json
import os
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, Self

from anyio.from_thread import start_blocking_portal

from rl.errors import suggest
from rl.llm.packs.common import package
from rl.llm.tasks.tools import DescribedTool

MCP = "mcp>=2.0"


def mcp_tools(server: Any, *, only: Sequence[str] | None = None, timeout_s: float = 60.0) -> list[DescribedTool]:
    """For `Task(tools=...)` or `call_tools`. All episodes share one connection, which lasts as long as the tools.

    Args:
        server: A URL, a command as a list such as `["python", "server.py"]`, or anything that `mcp.Client` takes.
        only: The names of the tools that the model gets. The default is all.
        timeout_s: The longest wait for an answer from the server.
    """
    connection = _Connection(server, timeout_s)
    listed = {tool.name: tool for tool in connection.list_tools()}
    for name in set(only or ()) - listed.keys():
        raise ValueError(f"only names {name!r}, which the MCP server lacks.{suggest(name, listed, 'It has')}")
    if not (chosen := [tool for name, tool in listed.items() if only is None or name in only]):
        raise ValueError(f"The MCP server {server!r:.80} gives no tools.")
    return [
        DescribedTool(tool.name, tool.description or "", tool.input_schema, partial(connection.call, tool.name))
        for tool in chosen
    ]


class _Connection:
    """It has an event loop of its own, so that it serves any run and any agent."""

    def __init__(self, server: Any, timeout_s: float) -> None:
        self._mcp, self._arguments = package("mcp", MCP), (server, timeout_s)
        if isinstance(server, str) and not server.startswith(("http://", "https://")):
            raise ValueError(f"The MCP server {server!r} is no URL. Give a command as a list: ['python', 'server.py'].")
        if isinstance(server, list | tuple):
            command, *args = map(os.fspath, server)
            server = self._mcp.StdioServerParameters(command=command, args=args)
        try:
            with ExitStack() as exits:
                self._portal = exits.enter_context(start_blocking_portal())
                client = self._mcp.Client(server, read_timeout_seconds=timeout_s)
                self._client = exits.enter_context(self._portal.wrap_async_context_manager(client))
                weakref.finalize(self, exits.pop_all().close)
        except Exception as error:
            raise ValueError(f"Cannot connect to the MCP server {self._arguments[0]!r:.120}: {error!r}") from error

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def list_tools(self) -> list[Any]:
        pages = [self._portal.call(self._client.list_tools)]
        while cursor := pages[-1].next_cursor:
            pages.append(self._portal.call(partial(self._client.list_tools, cursor=cursor)))
        return [tool for page in pages for tool in page.tools]

    async def call(self, name: str, arguments: dict[str, Any]) -> str:
        """What the server reports about a call goes to the model. A lost connection fails the episode."""
        try:
            result = await asyncio.wrap_future(self._portal.start_task_soon(self._client.call_tool, name, arguments))
        except self._mcp.MCPError as error:
            if error.code != self._mcp.types.INVALID_PARAMS:
                raise
            return f"Error: {error}"
        parts = [getattr(getattr(part, "resource", part), "text", f"[{part.type}]") for part in result.content]
        if not parts and result.structured_content is not None:
            parts = [json.dumps(result.structured_content, ensure_ascii=False)]
        return "Error: " * result.is_error + "\n".join(parts)
