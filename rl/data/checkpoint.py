"""A checkpoint folder: state as JSON and safetensors, and pickles for what holds code."""

import json
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import torch
from safetensors.torch import load_file, save_file

FORMAT_VERSION = 1
STATE_FILE, TENSOR_FILE = "state.json", "tensors.safetensors"


def write(path: str | os.PathLike[str], state: Any, objects: dict[str, Any]) -> Path:
    """Write a checkpoint beside `path`, then move it there. An earlier one survives a failure."""
    path = Path(path).expanduser().resolve()
    own = {STATE_FILE, TENSOR_FILE, *(f"{name}.pkl" for name in objects)}
    if path.exists() and (not path.is_dir() or {entry.name for entry in path.iterdir()} - own):
        raise ValueError(f"{path} holds other files than a checkpoint. Save to a new or empty folder.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=path.parent) as scratch:
        new = Path(scratch, "new")
        new.mkdir()
        tensors: dict[str, torch.Tensor] = {}
        document = {"format_version": FORMAT_VERSION, "state": _encode(state, tensors)}
        (new / STATE_FILE).write_text(json.dumps(document))
        save_file(tensors, new / TENSOR_FILE)
        for name, value in objects.items():
            try:
                (new / f"{name}.pkl").write_bytes(cloudpickle.dumps(value))
            except TypeError as error:
                raise TypeError(
                    f"The checkpoint's {name} cannot be saved: {error}. A class or function in the config "
                    "holds that object; create it inside the function instead."
                ) from error
        if path.exists():
            shutil.rmtree(_previous(path), ignore_errors=True)
            path.rename(_previous(path))
        new.rename(path)
        shutil.rmtree(_previous(path), ignore_errors=True)
    return path


def find(path: str | os.PathLike[str]) -> Path:
    """The checkpoint at `path`, or the latest one if `path` is a run's folder."""
    path = Path(path).expanduser().resolve()
    numbered = [
        (int(match[1]), folder)
        for parent in (path, path / "checkpoints")
        for folder in parent.glob("checkpoint_*")
        if (match := re.fullmatch(r"checkpoint_(\d+)", folder.name))
    ]
    for folder in [path, _previous(path), *(folder for _, folder in sorted(numbered, reverse=True))]:
        if (folder / STATE_FILE).is_file():
            return folder
    raise ValueError(f"There is no checkpoint at {path}. Give a folder from algo.save() or `rl train`.")


def read_state(path: Path) -> Any:
    try:
        document = json.loads((path / STATE_FILE).read_text())
        version, tensors = document["format_version"], load_file(path / TENSOR_FILE)
        if version == FORMAT_VERSION:
            return _decode(document["state"], tensors)
    except Exception as error:
        raise ValueError(f"The checkpoint at {path} is damaged ({error}). Use an earlier one.") from error
    raise ValueError(f"The checkpoint at {path} has format {version}, not {FORMAT_VERSION}. Upgrade rlcore.")


def read_object(path: Path, name: str) -> Any:
    """Unpickle one of the checkpoint's objects, which runs code from it."""
    try:
        return cloudpickle.loads((path / f"{name}.pkl").read_bytes())
    except Exception as error:
        raise ValueError(
            f"{path / name}.pkl cannot be loaded ({error!r}). Either it is damaged, or it names code of yours "
            "that must be importable here."
        ) from error


def _previous(path: Path) -> Path:
    """Where the old checkpoint lies between the two renames of a save."""
    return path.parent / f".{path.name}.previous"


def _encode(value: Any, tensors: dict[str, torch.Tensor]) -> Any:
    """Every JSON object in the result is a one-key tag, so that users' keys can be anything."""
    if isinstance(value, torch.Tensor | np.ndarray):
        name = str(len(tensors))
        tensors[name] = torch.as_tensor(value).detach().cpu().clone(memory_format=torch.contiguous_format)
        return {"tensor" if isinstance(value, torch.Tensor) else "array": name}
    if isinstance(value, dict):
        return {"dict": [[_encode(k, tensors), _encode(v, tensors)] for k, v in value.items()]}
    if isinstance(value, list | tuple):
        items = [_encode(item, tensors) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, int | float | str):
        return value
    raise TypeError(f"get_state() must give tensors and JSON values, but gave a {type(value).__name__}.")


def _decode(value: Any, tensors: dict[str, torch.Tensor]) -> Any:
    if isinstance(value, list):
        return [_decode(item, tensors) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag in ("tensor", "array"):
        return tensors[content] if tag == "tensor" else tensors[content].numpy()
    return {"dict": dict, "tuple": tuple}[tag](_decode(content, tensors))
