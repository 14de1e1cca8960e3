"""`rl schema`: a JSON Schema for config files, with which an editor completes and checks them."""

import argparse
import inspect
import json
import re
from typing import Any

from rl.algorithms.algorithm_config import AlgorithmConfig
from rl.algorithms.config_file import from_document
from rl.algorithms.registry import ALGORITHMS
from rl.callbacks import HOOKS
from rl.config.checkpoints import Checkpoints
from rl.config.schema import CODE, NAME_PATTERN, Schema, any_case, object_schema, setting_schema
from rl.config.search import KINDS, Sweep
from rl.config.setters import settings_of
from rl.extras import missing_from
from rl.run.results import LIMITS, PARTS
from rl.training.validation import EVALUATION_SETTINGS

DIALECT = "http://json-schema.org/draft-07/schema#"  # The one that editors support best.
LANGUAGE_MODELS = ("GRPO", "SFT", "DPO")
_OWN_ALGORITHM = {"type": "string", "pattern": NAME_PATTERN}


def run(args: argparse.Namespace) -> int:
    print(json.dumps(file_schema(args.algo), indent=2))
    return 0


def file_schema(algo: str | None = None) -> Schema:
    """For the files of one algorithm, a name or `module:Class`. Without one, each file's `algo` chooses."""
    definitions: Schema = {}
    if algo is not None:
        root: Schema = {"allOf": [_algorithm(from_document({"algo": algo})[0], definitions)]}
    else:
        names = [name for name in ALGORITHMS if name not in LANGUAGE_MODELS or not missing_from("llm")]
        each = {name: _algorithm(AlgorithmConfig(name), definitions) for name in names}
        cases = [
            {"if": {"required": ["algo"], "properties": {"algo": _named(name)}}, "then": own}
            for name, own in each.items()
        ]
        unnamed = {"anyOf": [each[name] for name in ("PPO", "GRPO") if name in each]}
        root = {
            "properties": {"algo": {"anyOf": [{"enum": list(ALGORITHMS)}, *map(_named, ALGORITHMS), _OWN_ALGORITHM]}},
            "allOf": [*cases, {"if": {"required": ["algo"]}, "else": unnamed}],
        }
    return {"$schema": DIALECT, "title": "A config file of rl", "type": "object", **root, "$defs": definitions}


def _named(algo: str) -> Schema:
    return {"type": "string", "pattern": rf"^\s*{any_case(algo)}\s*$"}


def _algorithm(config: AlgorithmConfig, definitions: Schema) -> Schema:
    """Add the schema of this algorithm's files to `definitions`, and return a reference to it."""
    name = config.algo_class.__name__
    home = f"#/$defs/{name}/properties"
    sections = _sections(config, home, definitions)
    if config.default_algo in LANGUAGE_MODELS:
        sections |= _services()
    else:
        definitions["space"] = object_schema(
            {kind: {"type": "array"} for kind in KINDS}, type="object", minProperties=1, maxProperties=1
        )
        for own in [
            own for section in sections.values() for own in section["properties"].values() if "description" in own
        ]:
            own["anyOf"] = [*own["anyOf"], {"$ref": "#/$defs/space"}]
        for section, kind in ("checkpoints", Checkpoints), ("tune", Sweep):
            sections[section] = object_schema(
                {key: setting_schema(own, definitions) for key, own in settings_of(kind).items()}
            )
        sections["stop"] = _stop()
    others = {
        "algo": {"anyOf": [_named(name), _OWN_ALGORITHM], "default": name},
        "import_from": {"type": "array", "items": {"type": "string"}, "description": "Folders to find modules in."},
    }
    definitions[name] = object_schema(others | sections, patternProperties=_dotted_keys(sections, home))
    return {"$ref": f"#/$defs/{name}"}


def _sections(config: AlgorithmConfig, home: str, definitions: Schema) -> dict[str, Schema]:
    declared = config.declared_settings()
    schemas = {name: setting_schema(setting, definitions) for name, setting in declared.items()}
    links = {name: {"$ref": f"{home}/{setting.section}/properties/{name}"} for name, setting in declared.items()}
    per_module = object_schema({name: links[name] for name in declared if declared[name].per_module})
    inner = {
        "evaluation_config": object_schema({name: links[name] for name in EVALUATION_SETTINGS if name in links}),
        "algorithm_config_overrides_per_module": {"additionalProperties": per_module},
    }
    if "tasks" in declared:
        inner["tasks"] = _tasks()
    for name in inner.keys() & schemas.keys():
        is_written_out = {"type": ["object", "array"], "not": {"type": "object", "required": ["_use"]}}
        schemas[name] |= {"if": is_written_out, "then": inner[name]}

    # As in Python, three methods take more keywords than their sections have settings.
    more: dict[str, Schema] = {
        "learners": {name: links[name] for name in ("learner_class", "learner_config_dict") if name in links},
        "framework": {"framework": {"const": "torch"}},
        "callbacks": dict.fromkeys(HOOKS, CODE),
    }
    sections: dict[str, Schema] = {}
    for name, setting in declared.items():
        sections.setdefault(setting.section, {})[name] = schemas[name]
    return {section: object_schema(own | more.get(section, {})) for section, own in sections.items()}


def _stop() -> Schema:
    limit = {"type": ["number", "null"]}
    limits = {name: {**limit, "description": f"Stop when {key} reaches this."} for name, key in LIMITS.items()}
    return object_schema(
        limits | dict.fromkeys(LIMITS.values(), limit), patternProperties={f"^({'|'.join(PARTS)})": limit}
    )


def _services() -> dict[str, Schema]:
    from rl.services.job import SECTIONS

    return {name: object_schema(own.model_json_schema()["properties"]) for name, own in SECTIONS.items()}


def _tasks() -> Schema:
    """The keys of a task, which may be one on a task server. `Task` checks the values."""
    from rl.llm.remote.agentrl import remote_task
    from rl.llm.tasks.task import Task

    def keys(*makers: Any) -> Schema:
        parameters = [p for maker in makers for p in inspect.signature(maker).parameters.values()]
        return object_schema({p.name: {} for p in parameters if p.kind is not p.VAR_KEYWORD})

    task = {"anyOf": [keys(Task), keys(Task, remote_task) | {"required": ["url"]}, CODE]}
    return {"if": {"type": "array"}, "then": {"items": task}, "else": task}


def _dotted_keys(sections: dict[str, Schema], home: str) -> Schema:
    """`training.lr` as one key, and keys that reach further into a dict. As patterns, editors do not suggest them."""
    patterns: Schema = {}
    for section, schema in sections.items():
        keys = [name for name in schema["properties"] if "/" not in name]
        patterns |= {rf"^{section}\.{name}$": {"$ref": f"{home}/{section}/properties/{name}"} for name in keys}
        patterns[rf"^{section}\.({'|'.join(map(re.escape, keys))})\."] = {}
        for pattern, value in schema.get("patternProperties", {}).items():
            patterns[rf"^{section}\.{pattern.removeprefix('^')}"] = value
    return patterns
