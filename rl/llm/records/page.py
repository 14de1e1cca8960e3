"""One HTML page that holds recorded rollouts, and needs no other file or server."""

import json
from collections.abc import Iterable
from importlib.resources import files
from typing import Any


def render_page(title: str, records: Iterable[dict[str, Any]]) -> str:
    """The records go in as JSON without a single `<`, and the page's script shows them only as text nodes."""
    data = json.dumps({"title": title, "records": list(records)}, separators=(",", ":")).replace("<", "\\u003c")
    return files(__package__).joinpath("page.html").read_text(encoding="utf-8").replace("{{DATA}}", data)
