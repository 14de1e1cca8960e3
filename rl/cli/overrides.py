"""`--set section.name=value`."""

import ast
import json
from typing import Any

from rl.algorithms.algorithm_config import AlgorithmConfig
from rl.errors import suggest


def apply_override(config: AlgorithmConfig, text: str) -> None:
    """More dots reach into a dict, as in `rl_module.model_config.use_lstm=true`. The section may be left out."""
    key, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"--set {text} has no value. Write it like training.lr=1e-3.")
    declared, parts = config.declared_settings(), key.strip().split(".")
    if parts[0] in declared:
        parts.insert(0, declared[parts[0]].section)
    if len(parts) < 2 or parts[0] not in {setting.section for setting in declared.values()}:
        full_names = [f"{setting.section}.{name}" for name, setting in declared.items()]
        raise ValueError(f"--set {key} is no setting.{suggest(key, full_names) or suggest(parts[-1], declared)}")
    section, name, *inner = parts
    current = config[name] if name in declared else None
    getattr(config, section)(**{name: _with(current, inner, parse_value(value.strip()), key)})


def parse_value(text: str) -> Any:
    """JSON or a Python literal, or else the text itself. `1e4` is a whole number."""
    for parse in (json.loads, ast.literal_eval):
        try:
            value = parse(text.lower() if text.lower() in ("true", "false", "null") else text)
        except (ValueError, SyntaxError):
            continue
        return int(value) if isinstance(value, float) and value.is_integer() and "e" in text.lower() else value
    return None if text.lower() == "none" else text


def _with(current: Any, keys: list[str], value: Any, whole_key: str) -> Any:
    if not keys:
        return value
    if not isinstance(current, dict | None):
        raise ValueError(f"--set {whole_key} reaches into {current!r}, which is no dict. Drop '.{'.'.join(keys)}'.")
    current = current or {}
    return {**current, keys[0]: _with(current.get(keys[0]), keys[1:], value, whole_key)}
