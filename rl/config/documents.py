"""Config files in YAML, TOML or JSON as plain dicts, and `--set` on those. It imports no torch and runs no code."""

import ast
import json
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

MAX_BYTES, MAX_DEPTH, MAX_VALUES = 256 * 1024, 32, 50_000
SUFFIXES = (".yaml", ".yml", ".toml", ".json")
_TOO_DEEP = f"it nests deeper than {MAX_DEPTH} levels"
_TAG = "tag:yaml.org,2002:"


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
        text = data.decode(json.detect_encoding(data))
        document = _checked({".toml": _from_toml, ".json": _from_json}.get(suffix, _from_yaml)(text))
        if not isinstance(document, dict) or not all(isinstance(key, str) for key in document):
            raise ValueError("it must hold sections by name, such as environment and training")
        return _undotted(document)
    except UnicodeError as error:
        raise ValueError(f"{path} cannot be read: it is not UTF-8 text. Save it as that.") from error
    except RecursionError:
        raise ValueError(f"{path} cannot be read: {_TOO_DEEP}.") from None
    except (ValueError, yaml.YAMLError) as error:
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
        except (ValueError, yaml.YAMLError):
            pass
    return None if text.lower() == "none" else text


def to_yaml(document: Mapping[str, Any]) -> str:
    """Text that `read_document` reads back as `document`."""
    return yaml.dump(dict(document), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


class _Resolver(yaml.resolver.Resolver):
    """Numbers as in YAML 1.2: `3e-4` is one, `010` is ten, and `1:30` and dates are text."""

    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in found if tag.removeprefix(_TAG) in ("bool", "null", "merge")]
        for first, found in yaml.resolver.Resolver.yaml_implicit_resolvers.items()
    }


_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_FLOAT = rf"(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:e[-+]?[0-9]+)?|\.inf|\.nan"
_Resolver.add_implicit_resolver(f"{_TAG}int", re.compile(rf"[-+]?{_DIGITS}$"), list("-+0123456789"))
_Resolver.add_implicit_resolver(f"{_TAG}float", re.compile(rf"[-+]?(?:{_FLOAT})$", re.I), list("-+0123456789."))


class _Dumper(_Resolver, yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_sequence(self, tag: str, sequence: Any, flow_style: bool | None = None) -> Any:
        return super().represent_sequence(tag, sequence, flow_style=True)


class _Loader(_Resolver, yaml.SafeLoader):
    """Builds values straight from the nodes, counting an alias each time that it is used."""

    values = 0

    def fetch_flow_collection_start(self, token_class: Any) -> None:
        if self.flow_level > MAX_DEPTH:  # The scanner's time grows with the square of the depth.
            raise ValueError(_TOO_DEEP)
        super().fetch_flow_collection_start(token_class)

    def build(self, node: yaml.Node, depth: int = 0) -> Any:
        self.values += 1
        _require_limits(depth, self.values)
        kind, line = node.tag.removeprefix(_TAG), node.start_mark.line + 1
        if isinstance(node, yaml.MappingNode) and kind == "map":
            return self._mapping(node, depth + 1)
        if isinstance(node, yaml.SequenceNode) and kind == "seq":
            return [self.build(item, depth + 1) for item in node.value]
        if not isinstance(node, yaml.ScalarNode) or kind not in ("str", "int", "float", "bool", "null"):
            raise ValueError(f"line {line} has the tag !{kind.lstrip('!')}. Name code as module:name instead")
        try:
            return int(node.value) if kind == "int" else self.construct_object(node)
        except (ValueError, LookupError):
            raise ValueError(f"{node.value!r:.40} in line {line} is no {kind}") from None

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[Any, Any]:
        own: dict[Any, Any] = {}
        merged: dict[Any, Any] = {}
        for key_node, value_node in node.value:
            value, line = self.build(value_node, depth), key_node.start_mark.line + 1
            if key_node.tag == f"{_TAG}merge":
                for other in value if isinstance(value, list) else [value]:
                    if not isinstance(other, dict):
                        raise ValueError(f"<< in line {line} must be given a dict or a list of dicts")
                    merged = other | merged
                continue
            key = self.build(key_node, depth)
            key = key_node.value if isinstance(key, bool) else key  # A key such as `on` is a name.
            if isinstance(key, dict | list):
                raise ValueError(f"the key in line {line} must be a name or a number")
            if key in own:
                raise ValueError(f"the key {key!r} is given a second time in line {line}. Keep one")
            own[key] = value
        return merged | own


def _from_yaml(text: str) -> Any:
    loader = _Loader(text)
    node = loader.get_single_node()
    return None if node is None else loader.build(node)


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
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        words = ", ".join(filter(None, [error.context, error.problem]))
        return f"{words}, in line {error.problem_mark.line + 1}"
    return " ".join(str(error).split())
