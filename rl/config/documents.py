"""Config files in YAML, TOML or JSON as plain dicts, and `--set` on those. It imports no torch and runs no code."""

import ast
import io
import itertools
import json
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.representer import SafeRepresenter
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.tag import Tag

from rl.data.text import as_text

MAX_BYTES, MAX_DEPTH, MAX_VALUES = 256 * 1024, 32, 50_000
SUFFIXES = (".yaml", ".yml", ".toml", ".json")
# In a resolved.yaml, `{_in_python: text}` stands for a value that a script gave, and that no file can name.
UNNAMED = "_in_python"
_TOO_DEEP = f"it nests deeper than {MAX_DEPTH} levels"
_TAG = "tag:yaml.org,2002:"
# Unquoted values that the parser's own rules would give another type than existing config files rely on.
_KEPT_TYPES = {
    "bool": re.compile("yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF"),
    "str": re.compile(r"[0-9]{4}-.*|[-+]?0[box].*|.*((?<![0-9])_|_(?![0-9])).*|="),  # 2024-01-02, 0x1F, 1_
    "float": re.compile(r"[-+]?\.([0-9][0-9_]*e[0-9]+|inf|nan)", re.IGNORECASE),  # .5e3
}


def is_config_file(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def read_document(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The file's sections, made of dicts, lists, text, numbers, flags and None. Every error names the file."""
    file = Path(path).expanduser()
    suffix = file.suffix.lower()
    if suffix not in SUFFIXES:
        raise ValueError(f"{path} must end in one of {', '.join(SUFFIXES)}.")
    if not file.is_file():
        raise ValueError(f"There is no config file {path}.")
    with file.open("rb") as opened:
        data = opened.read(MAX_BYTES + 1)
    try:
        if len(data) > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES // 1024} KiB")
        text = as_text(io.BytesIO(data)).read()
        document = _checked({".toml": _from_toml, ".json": _from_json}.get(suffix, _from_yaml)(text))
        if not isinstance(document, dict) or not all(isinstance(key, str) for key in document):
            raise ValueError("it must hold sections by name, such as environment and training")
        return _undotted(document)
    except UnicodeError as error:
        raise ValueError(f"{path} cannot be read: it is not UTF-8 text. Save it as that.") from error
    except (RecursionError, MaxDepthExceededError):
        raise ValueError(f"{path} cannot be read: {_TOO_DEEP}.") from None
    except (ValueError, YAMLError) as error:
        raise ValueError(f"{path} cannot be read: {_in_one_line(error)}.") from error


def with_overrides(
    document: Mapping[str, Any], overrides: Iterable[str], sections: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """A copy with each `section.name=value`, where more dots reach into a dict.

    The section may be left out for the names that `sections` gives one for.
    """
    changed = dict(document)
    for text in overrides:
        key, equals, value = text.partition("=")
        if not equals:
            raise ValueError(f"--set {text} has no value. Write it like training.lr=1e-3.")
        keys = key.strip().split(".")
        if sections and keys[0] in sections and (len(keys) == 1 or keys[0] not in sections.values()):
            keys.insert(0, sections[keys[0]])
        changed = _with(changed, keys, parse_value(value.strip()), key)
    return changed


def parse_value(text: str) -> Any:
    """JSON or a Python literal, or else the text itself. `1e4` is a whole number."""
    for parse in (json.loads, ast.literal_eval):
        try:
            value = parse(text.lower() if text.lower() in ("true", "false", "null") else text)
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            continue
        return int(value) if isinstance(value, float) and value.is_integer() and "e" in text.lower() else value
    if text.startswith(("[", "{")):  # As in [relu, tanh], or when the shell has eaten the quotes.
        try:
            return _checked(_from_yaml(text))
        except (ValueError, YAMLError):
            pass
    return None if text.lower() == "none" else text


def to_yaml(document: Mapping[str, Any]) -> str:
    """Text that `read_document` reads back as `document`."""
    yaml, text = _yaml(), io.StringIO()
    yaml.Representer, yaml.default_flow_style, yaml.sort_base_mapping_type_on_output = _Representer, False, False
    yaml.width, yaml.brace_single_entry_mapping_in_flow_sequence = MAX_BYTES, True
    yaml.dump(dict(document), text)
    return text.getvalue()


class _Resolver(VersionedResolver):
    processing_version = (1, 2)  # Whatever a %YAML line says.

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        for name, pattern in _KEPT_TYPES.items():
            if kind is ScalarNode and implicit[0] and pattern.fullmatch(value):
                return Tag(suffix=_TAG + name)
        return super().resolve(kind, value, implicit)


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_sequence(self, tag: Any, sequence: Any, flow_style: Any = None) -> Any:
        return super().represent_sequence(tag, sequence, flow_style=True)

    def represent_scalar(self, tag: Any, value: Any, style: Any = None, anchor: Any = None) -> Any:
        if tag == f"{_TAG}float" and "." not in value:  # To a YAML 1.1 parser, 1e-05 is text.
            value = value.replace("e", ".0e")
        needs_quotes = value.startswith(("?", ":")) or not value.isprintable()  # Or they would not read back.
        return super().represent_scalar(tag, value, '"' if needs_quotes else style, anchor)


def _yaml() -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.Resolver, yaml.max_depth = _Resolver, MAX_DEPTH + 1
    yaml.composer.warn_double_anchors = False
    return yaml


def _from_yaml(text: str) -> Any:
    """The parser's own `load` would expand `<<` without a limit, and miss a doubled key beside one."""
    yaml, count = _yaml(), itertools.count(1)

    def build(node: Node, depth: int) -> Any:
        _require_limits(depth, next(count))
        kind, line = str(node.tag).removeprefix(_TAG), node.start_mark.line + 1
        if isinstance(node, MappingNode) and kind == "map":
            return mapping(node, depth + 1)
        if isinstance(node, SequenceNode) and kind == "seq":
            return [build(item, depth + 1) for item in node.value]
        if not isinstance(node, ScalarNode) or kind not in ("str", "int", "float", "bool", "null"):
            raise ValueError(f"line {line} has the tag !{kind.lstrip('!')}. Name code as module:name instead")
        try:
            return yaml.constructor.construct_object(node)
        except (ValueError, LookupError):
            raise ValueError(f"{node.value!r:.40} in line {line} is no {kind}") from None

    def mapping(node: MappingNode, depth: int) -> dict[Any, Any]:
        own: dict[Any, Any] = {}
        merged: dict[Any, Any] = {}
        for key_node, value_node in node.value:
            value, line = build(value_node, depth), key_node.start_mark.line + 1
            if key_node.tag == f"{_TAG}merge":
                for other in value if isinstance(value, list) else [value]:
                    if not isinstance(other, dict):
                        raise ValueError(f"<< in line {line} must be given a dict or a list of dicts")
                    merged = other | merged
                continue
            key = build(key_node, depth)
            if node.flow_style and value is None and not (value_node.value or key_node.style) and isinstance(key, str):
                key = key.removesuffix(":")  # The parser takes the colon of {key:} for a part of the name.
            key = key_node.value if isinstance(key, bool) else key  # A key such as `on` is a name.
            if isinstance(key, dict | list):
                raise ValueError(f"the key in line {line} must be a name or a number")
            if key in own:
                raise ValueError(f"the key {key!r} is given a second time in line {line}. Keep one")
            own[key] = value
        return merged | own

    try:
        root = yaml.compose(text)
    except AssertionError as error:  # How it refuses a %YAML line with an unknown version.
        raise ValueError(str(error)) from error
    return None if root is None else build(root, 0)


def _from_toml(text: str) -> Any:
    if re.search(rf"(?:^|[\[{{,])(?:[\w\"' \t-]++\.){{{MAX_DEPTH}}}", text, re.MULTILINE):  # Also quadratic.
        raise ValueError(_TOO_DEEP)
    try:
        return tomllib.loads(text + "\n")
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = (text + "\n").split("\n")[int(place[1]) - 1].strip() if place else ""
        if place and str(error).startswith("Cannot overwrite"):
            key = line.partition("=")[0].strip()
            raise ValueError(f"the key {key!r} is given a second time in line {place[1]}. Keep one") from error
        raise ValueError(f"{error}: {line!r:.80}" if line else str(error)) from error


def _from_json(text: str) -> Any:
    def without_doubles(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found:
                raise ValueError(f"the key {key!r} is given a second time. Keep one")
            found[key] = value
        return found

    return json.loads(text, object_pairs_hook=without_doubles)


def _checked(document: Any) -> Any:
    count = 0

    def visit(value: Any, depth: int) -> Any:
        nonlocal count
        count += 1
        _require_limits(depth, count)
        if isinstance(value, dict):
            return {key: visit(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            return [visit(item, depth + 1) for item in value]
        return value if isinstance(value, str | int | float | None) else str(value)  # TOML's dates.

    return visit(document, 0)


def _require_limits(depth: int, values: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    if values > MAX_VALUES:
        raise ValueError(f"it has more than {MAX_VALUES:,} values, with each alias expanded")


def _undotted(document: dict[str, Any]) -> dict[str, Any]:
    """A top-level `training.lr` means in YAML and JSON what it does in TOML."""
    nested = {key: value for key, value in document.items() if "." not in key}
    for key in [key for key in document if "." in key]:
        *parents, name = key.split(".")
        _require_limits(len(parents), 0)
        level = nested
        for parent in parents:
            level = level.setdefault(parent, {}) if isinstance(level, dict) else level
        if not isinstance(level, dict) or name in level:
            raise ValueError(f"the key {key!r} is given a second time. Keep one")
        level[name] = document[key]
    return nested


def _with(current: Any, keys: list[str], value: Any, whole_key: str) -> Any:
    if not keys:
        return value
    if not isinstance(current, dict | None):
        raise ValueError(f"--set {whole_key} reaches into {current!r}, which is no dict. Drop '.{'.'.join(keys)}'.")
    current = current or {}
    return {**current, keys[0]: _with(current.get(keys[0]), keys[1:], value, whole_key)}


def _in_one_line(error: Exception) -> str:
    if isinstance(error, MarkedYAMLError) and error.problem_mark:
        words = ", ".join(filter(None, [error.context, error.problem]))
        return f"{words}, in line {error.problem_mark.line + 1}"
    return " ".join(str(error).split())
