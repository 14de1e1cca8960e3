"""The places that need a person in YAML and JSON files, which are never rewritten."""

from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode

from rl.compat.migrate import advice

SUFFIXES = (".yaml", ".yml", ".json")
# Tune writes these beside its results, and larger files are data.
_OUTPUTS = ("params.json", "result.json", "rllib_checkpoint.json", "experiment_state", "basic-variant-state")
_MAX_BYTES = 200_000
_COMMAND = (
    "`rllib train` would train this on RLlib. Load it in a script, and call "
    "tune.run_experiments(rl.compat.as_experiments(experiments))."
)


def review_document(name: str, source: bytes, is_run_by_a_script: bool) -> list[tuple[int, str]]:
    if name.startswith(_OUTPUTS) or len(source) > _MAX_BYTES:
        return []
    if name.endswith(".json"):
        source = source.replace(b"\t", b" ")  # YAML reads JSON, but for its tabs.
    try:
        roots = list(YAML(typ="safe", pure=True).compose_all(source))
    except (YAMLError, RecursionError) as error:
        is_rllibs = advice.is_config(source.decode(errors="replace").replace(":", " ").replace('"', " ").split())
        line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
        return [(line, "This does not parse, so its settings were not checked.")] if is_rllibs else []
    seen: set[int] = set()
    found = {note for root in roots for note in _notes(root, False, seen)}
    return sorted(note for note in found if not (is_run_by_a_script and note[1] == _COMMAND))


def _notes(node: Any, is_inside_a_config: bool, seen: set[int]) -> Iterator[tuple[int, str]]:
    if id(node) in seen:  # An alias.
        return
    seen.add(id(node))
    if isinstance(node, ScalarNode):
        yield from ((_line(node), text) for text in advice.on_string(node.value) if is_inside_a_config)
    elif isinstance(node, SequenceNode):
        for item in node.value:
            yield from _notes(item, is_inside_a_config, seen)
    elif isinstance(node, MappingNode):
        entries = {key.value: (key, value) for key, value in node.value if isinstance(key, ScalarNode)}
        is_experiment = "run" in entries and bool(entries.keys() & {"config", "stop"})
        if is_experiment:
            yield _line(entries["run"][0]), _COMMAND
        is_config = is_inside_a_config or is_experiment or advice.is_config(entries)
        for name, (key, value) in entries.items():
            if is_config:
                texts = *advice.on_setting(name, _value(value)), *advice.on_string(name)
                yield from ((_line(key), text) for text in texts)
            if name not in ("env_config", "custom_model_config"):  # Their keys are the user's own.
                yield from _notes(value, is_config, seen)


def _line(node: Any) -> int:
    return int(node.start_mark.line) + 1


def _value(node: Any) -> Any:
    try:
        return YAML(typ="safe", pure=True).constructor.construct_document(node)
    except (YAMLError, ValueError):  # It has a tag of another program's.
        return advice.Unknown()
