"""A language model's config file, with the sections of the three services. Each takes its part of the same file."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pydantic

from rl.algorithms.common.llm.config import LLMConfig
from rl.algorithms.config_file import from_document
from rl.algorithms.dpo import DPOConfig
from rl.algorithms.grpo import GRPOConfig
from rl.config.documents import read_document, with_overrides
from rl.errors import suggest
from rl.llm.remote.agentrl import remote_task
from rl.llm.remote.settings import OrchestratorSettings, ServerSettings, TrainerSettings
from rl.services import agentrl_yaml

logger = logging.getLogger(__name__)
SECTIONS: dict[str, Any] = {"server": ServerSettings, "orchestrator": OrchestratorSettings, "trainer": TrainerSettings}


@dataclass(frozen=True)
class Job:
    """`has_services` says whether the file has any of their sections."""

    config: Any
    server: ServerSettings
    orchestrator: OrchestratorSettings
    trainer: TrainerSettings
    has_services: bool

    def grpo(self) -> GRPOConfig:
        """The config, checked, with its GPUs split."""
        if not isinstance(self.config, GRPOConfig):
            raise ValueError(
                "The services are GRPO's. Run any other algorithm with `rl train`, without their sections."
            )
        return self.config.planned()

    def encoder(self) -> Callable[[str], list[int]] | None:
        """For the `completion_ids` of replies that come as text."""
        return self.config.make_chat().encode if self.config.model else None


def read_job(file: str | None, overrides: Sequence[str] = (), seed: int | None = None) -> Job:
    """AgentRL's YAML is translated, and `overrides` may then name its keys or ours."""
    if file is None and not overrides:
        raise ValueError("Give a config file, such as those in configs/debug/, or its settings with --set.")
    document = {} if file is None else read_document(file)
    if agentrl_yaml.is_agentrl(document):
        theirs = [text for text in overrides if text.partition("=")[0].split(".")[0].strip() in agentrl_yaml.SECTIONS]
        document, notes = agentrl_yaml.translate(with_overrides(document, theirs), _sections_by_name())
        overrides = [text for text in overrides if text not in theirs]
        for note in notes:
            logger.warning("%s: %s", file, note)
    document = with_overrides({"algo": "GRPO", **document}, overrides, _sections_by_name())
    has_services, where = bool(document.keys() & SECTIONS), f"{file}: " * bool(file)
    try:
        services = {name: _section(name, document.pop(name, None)) for name in SECTIONS}
        _refuse_others(document)
        if isinstance(environment := document.get("environment"), dict) and (tasks := environment.get("tasks")):
            document["environment"] = {**environment, "tasks": _with_remote_tasks(tasks)}
    except (ValueError, TypeError) as error:
        raise ValueError(f"{where}{error}") from error
    config = from_document(document, file)[0]
    if not isinstance(config, LLMConfig):
        raise ValueError(f"{where}algo is {document['algo']!r}, which trains no language model. Give GRPO, SFT or DPO.")
    return Job(config if seed is None else config.debugging(seed=seed), has_services=has_services, **services)


def without_ray_generators(planned: GRPOConfig) -> GRPOConfig:
    """For a process that runs none, because its generator is in it or behind a server."""
    names = ("num_gpus", "rollout_ratio", "num_env_runners", "num_stale_env_runners", "num_gpus_per_env_runner")
    return planned.copy().update_from_dict({name: planned.declared_settings()[name].default for name in names})


def _sections_by_name() -> dict[str, str]:
    declared = DPOConfig.declared_settings() | GRPOConfig.declared_settings()
    own = {name: section for section, settings in SECTIONS.items() for name in settings.model_fields}
    return own | {name: setting.section for name, setting in declared.items()}


def _section(section: str, values: Any) -> Any:
    if not isinstance(values, dict | None):
        raise ValueError(f"{section} is {values!r:.80}, but must hold settings by name.")
    known = SECTIONS[section].model_fields
    for name in (values or {}).keys() - known:
        home = _sections_by_name().get(name)
        hint = f" Put it under {home}." if home else suggest(name, known, "Settings")
        raise ValueError(f"{section} has no setting {name!r}.{hint}")
    try:
        return SECTIONS[section](**values or {})
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        raise ValueError(f"{section}.{fault['loc'][0]} is {fault['input']!r:.80}. {fault['msg']}.") from None


def _refuse_others(document: dict[str, Any]) -> None:
    """What `from_document` would accept, or would give a hint for that lacks the services."""
    for name, cure in {"stop": "training.max_steps", "checkpoints": "checkpointing"}.items():
        if name in document:
            raise ValueError(f"{name} does not apply to a language model. Use {cure}.")
    homes = _sections_by_name()
    for name in document.keys() - {*homes.values(), "algo", "import_from"}:
        hint = f" Put it under {homes[name]}." if name in homes else suggest(name, {*homes.values()}, "Sections")
        raise ValueError(f"There is no section {name!r}.{hint}")


def _with_remote_tasks(tasks: Any) -> Any:
    if isinstance(tasks, list):
        return list(map(_with_remote_tasks, tasks))
    return remote_task(**tasks) if isinstance(tasks, dict) and "url" in tasks else tasks
