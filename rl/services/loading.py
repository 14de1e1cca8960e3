"""Any file that `rl train` takes, as a config. Importing it imports no torch."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from rl.config.documents import read_document
from rl.extras import require_extra
from rl.services.agentrl_yaml import is_agentrl

if TYPE_CHECKING:
    from rl.algorithms import AlgorithmConfig

SERVICES = ("server", "orchestrator", "trainer")


def load_config(path: str | os.PathLike[str]) -> "AlgorithmConfig":
    """The config in a YAML, TOML or JSON file, without `stop`, `checkpoints` and the services' sections."""
    from rl.algorithms.config_file import from_document

    document = read_document(path)
    if is_for_llm(document):
        require_extra("llm", os.fspath(path))
        from rl.services.job import read_job

        return read_job(os.fspath(path)).config
    document.pop("checkpoints", None)
    return from_document(document, path)[0]


def is_for_llm(document: Mapping[str, Any], algo: str | None = None) -> bool:
    """`algo` overrides the document's own."""

    def has(section: str, name: str) -> bool:
        return isinstance(document.get(section), dict) and name in document[section]

    return (
        str(algo or document.get("algo")).strip().upper() in ("GRPO", "SFT", "DPO")
        or has("rl_module", "model")
        or has("environment", "tasks")
        or any(name in document for name in SERVICES)
        or is_agentrl(document)
    )
