"""A checkpoint folder: JSON, safetensors, the user's code apart, and a manifest of their checksums."""

import hashlib
import json
import os
import pickle
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from rl.checkpoint import durable, moved, names, rows_file
from rl.checkpoint.encoding import Code, Encoder, decode
from rl.checkpoint.trust import name_needing_trust
from rl.runtime import imports
from rl.runtime.system import IN_USE, IS_WINDOWS, patiently

FORMAT_VERSION = 3
FORMAT_WITHOUT_ROWS = 2  # Format 3 adds only the file of a replay, so the others stay readable to earlier releases.
READABLE_FORMATS = (1, 2, 3)
MANIFEST, BEST = "checkpoint.json", "best.json"
SUFFIXES = {"state": "json", "tensors": "safetensors", "code": "pkl", "rows": "bin"}
_PART = re.compile(r"(state|tensors|code|rows)-[0-9a-f]{12}\.(json|safetensors|pkl|bin)")
_SCRATCH = ".saving"


class NeedsTrust(ValueError):
    """What was asked of a checkpoint is the user's code."""

    def __init__(self, folder: Path, what: str) -> None:
        super().__init__(
            f"The checkpoint at {folder} needs {what}, and loading that runs code. "
            "If you trust where the checkpoint came from, pass trust=True or --trust."
        )
        self.folder, self.what = folder, what

    def __reduce__(self) -> Any:
        return type(self), (self.folder, self.what)


def write(path: str | os.PathLike[str], state: Any, objects: dict[str, Any]) -> Path:
    """Save `state`, which is tensors and JSON values, and `objects`, which may hold classes and functions.

    Files are named by their checksums, so new ones lie beside the old until one rename replaces the manifest.
    """
    path = Path(path).expanduser().resolve()
    if path.exists() and not (path / MANIFEST).is_file() and not (path.is_dir() and all(map(_is_ours, path.iterdir()))):
        raise ValueError(f"{path} holds other files than a checkpoint. Save to a new or empty folder.")
    is_new = not path.exists()
    scratch = path.with_name(f".{path.name}{_SCRATCH}") if is_new else path / _SCRATCH
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        scratch.mkdir(parents=True)
        parts = _write_parts(scratch, state, objects)
        if is_new:
            durable.sync(scratch)
            patiently(scratch.rename, path)
        else:
            for name in parts:
                _move_part(scratch / name, path / name)
            durable.sync(path)
            patiently((scratch / MANIFEST).replace, path / MANIFEST)
        durable.sync(path.parent if is_new else path)
    except (OSError, SafetensorError) as error:
        message = f"The checkpoint could not be written to {path} ({error}). Any earlier one is unchanged."
        raise OSError(*filter(None, [getattr(error, "errno", None), message])) from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    for old in [file for file in path.iterdir() if _PART.fullmatch(file.name) and file.name not in parts]:
        with suppress(*IN_USE):  # The next save tries again.
            old.unlink()
    return path


def numbered(folder: Path) -> list[Path]:
    """A folder's `checkpoint_000050` and so on, oldest first."""
    found = [path for path in folder.glob("checkpoint_*") if re.fullmatch(r"checkpoint_[0-9]+", path.name)]
    return sorted(found, key=lambda path: int(path.name.removeprefix("checkpoint_")))


def read_best(folder: Path) -> dict[str, Any] | None:
    """Which of a folder's checkpoints is the best, by which result key, and with what score."""
    if not (folder / BEST).is_file():
        return None
    try:
        best = json.loads((folder / BEST).read_bytes())
        return {"checkpoint": Path(best["checkpoint"]).name, "by": best["by"], "score": float(best["score"])}
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{folder / BEST} is damaged ({error!r}). Delete it.") from error


def find(path: str | os.PathLike[str]) -> Path:
    """The checkpoint at `path`. A run's folder means its latest, and `RUN/best` its best."""
    path = Path(path).expanduser().resolve()
    candidates = [*numbered(path), *numbered(path / "checkpoints")][::-1]
    if path.name == "best":
        bests = [(folder, read_best(folder)) for folder in (path.parent, path.parent / "checkpoints")]
        candidates += [folder / best["checkpoint"] for folder, best in bests if best]
    for folder in [path, *candidates]:
        if (folder / MANIFEST).is_file():
            return folder
    if seeds := sorted(path.glob("seed_*/checkpoints")):
        raise ValueError(f"{path} holds several seeds. Give one of them, such as {seeds[0].parent}.")
    raise ValueError(f"There is no checkpoint at {path}. Give a folder from algo.save() or `rl train`.")


class Checkpoint:
    """A checkpoint whose files have been checked, but for a replay's, which only a restore reads.

    Without `trust`, its pickles stay unread, and no object that names a module comes out of it.
    """

    def __init__(self, path: str | os.PathLike[str], trust: bool = False) -> None:
        self.trust = trust
        self._loaded: dict[int, Any] = {}
        self._rows: rows_file.RowsFile | None = None
        for attempts_left in (2, 1, 0):  # A run that is still saving may replace it while we read.
            self.folder = find(path)
            try:
                with self._blaming_the_files():
                    self._read()
                return
            except ValueError as error:
                if not (attempts_left and isinstance(error.__cause__, FileNotFoundError)):
                    raise

    def state(self, *keys: str) -> Any:
        """The state, or its part under `keys`. Its tensors and a replay's `Rows` are read when they are used."""
        return self._decode(("state", *keys), None)

    def leave_out_replay(self) -> None:
        """From now on the state has none, as if it had not been saved."""
        with self._blaming_the_files():
            self._at(("state", "learner_group", "learner")).pop("replays", None)
        self._rows = None

    def check_replay(self) -> None:
        """Find damage in its file now, and not halfway through a restore."""
        with self._blaming_the_files():
            if self._rows:
                self._rows.check()

    def object(self, *keys: str, own_code: Callable[[Code], Any] | None = None) -> Any:
        """One of the objects, or a part of it. `own_code` may supply a class or function in place of its pickle."""
        value = self._decode(("objects", *keys), own_code)
        if not self.trust and (name := name_needing_trust(value, keys)):
            raise NeedsTrust(self.folder, name)
        return value

    def keys(self, *keys: str) -> list[str]:
        """The names of the objects, or of the parts of one."""
        with self._blaming_the_files():
            return list(self._at(("objects", *keys)))

    def _read(self) -> None:
        manifest = json.loads((self.folder / MANIFEST).read_bytes())
        if (version := manifest["format_version"]) not in READABLE_FORMATS:
            raise _Refusal(
                f"The checkpoint at {self.folder} has format {version!r:.20}, and this version of rlcore reads "
                f"formats up to {FORMAT_VERSION}. Upgrade rlcore."
            )
        paths = {}
        for role, listed in manifest["files"].items():
            path = paths[role] = self.folder / listed["name"]
            if not _PART.fullmatch(listed["name"]) or (path.exists() and not path.is_file()):
                raise ValueError(f"{MANIFEST} lists {listed['name']!r:.80}")
            if path.stat().st_size != listed["bytes"]:
                raise ValueError(f"{path.name} has {path.stat().st_size} bytes in place of {listed['bytes']}")
            if role == "rows":
                self._rows = rows_file.RowsFile(path, listed["bytes"], listed["sha256"])
            elif _checksum(path) != listed["sha256"]:
                raise ValueError(f"{path.name} does not match its checksum")
        self._document = json.loads(paths["state"].read_bytes())
        self._tensors = load_file(paths["tensors"])
        if IS_WINDOWS:  # Whatever kept one of the mapped tensors would keep the folder from being removed.
            self._tensors = {name: tensor.clone() for name, tensor in self._tensors.items()}
        code = paths["code"] if self._document["code"] else None
        self._pickles = code.read_bytes() if code and self.trust else b""

    def _at(self, keys: tuple[str, ...]) -> Any:
        level = self._document
        for key in keys:
            level = (dict(level["$dict"]) if "$dict" in level else level)[key]
        return level

    def _decode(self, keys: tuple[str, ...], own_code: Callable[[Code], Any] | None, whole: bool = False) -> Any:
        def find_rows(*where: Any) -> Any:
            if self._rows is None:
                raise ValueError(f"{MANIFEST} lists no file of rows")
            return np.asarray(self._rows.rows(*where)) if whole else self._rows.rows(*where)

        def find_code(code: Code) -> Any:
            if own_code and (found := own_code(code)) is not None:
                return found
            if not self.trust:
                raise NeedsTrust(self.folder, f"{code.name:.200} for {'.'.join(keys[1:])}")
            return self._unpickle(code)

        with self._blaming_the_files():
            return decode(self._at(keys), self._tensors, find_code, find_rows)

    def _unpickle(self, code: Code) -> Any:
        if code.index not in self._loaded:
            names.import_from(self._document["import_from"])
            start, stop = self._document["code"][code.index]
            try:
                loaded = self._loaded[code.index] = moved.unpickle(self._pickles[start:stop])
            except Exception as error:
                raise _Refusal(
                    f"{code.name} cannot be loaded from the checkpoint at {self.folder} ({error!r}). Its module "
                    "must be importable here, and code from a script needs the Python version that saved it."
                ) from error
            if isinstance(loaded, type) and "<locals>" in code.name:
                # Cloudpickle drops this name, and saved episodes go on only in an env of the same name.
                loaded.__qualname__ = code.name.partition(":")[2]
        return self._loaded[code.index]

    @contextmanager
    def _blaming_the_files(self) -> Iterator[None]:
        try:
            yield
        except (NeedsTrust, _Refusal, PermissionError):
            raise
        except Exception as error:
            why = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
            raise ValueError(
                f"The checkpoint at {self.folder} is damaged ({why:.300}). Use another, or delete it so that its "
                "run goes on from the one before."
            ) from error


class _Refusal(ValueError):
    """A checkpoint that is whole, but cannot be used here."""


def read_state(path: str | os.PathLike[str]) -> Any:
    """All of it, in memory."""
    return Checkpoint(path)._decode(("state",), None, whole=True)


def _write_parts(folder: Path, state: Any, objects: dict[str, Any]) -> list[str]:
    """Write all files and the manifest, and return the former's names."""
    encoder, pickles, spans = Encoder(), b"", []
    document = {"state": encoder.encode(state, "state", False), "objects": encoder.encode(objects, "objects", True)}
    for place, value in encoder.code:
        try:
            pickled = cloudpickle.dumps(value)
        except (TypeError, pickle.PicklingError) as error:
            raise TypeError(
                f"{names.full_name(value)}, at {place}, cannot be saved: {error}. "
                "It holds that object; create it inside the function instead."
            ) from error
        spans.append([len(pickles), len(pickles) + len(pickled)])
        pickles += pickled
    document |= {"code": spans, "import_from": imports.folders if spans else []}
    (folder / "state").write_text(json.dumps(document, allow_nan=False), encoding="utf-8")
    save_file(encoder.tensors, folder / "tensors")
    shutil.copymode(folder / "state", folder / "tensors")  # Safetensors makes a file that only its owner can read.
    if spans:
        (folder / "code").write_bytes(pickles)
    if encoder.rows:
        rows_file.write(folder / "rows", encoder.rows)
    files = {}
    for role in [role for role in SUFFIXES if (folder / role).exists()]:
        durable.sync(folder / role)
        checksum, size = _checksum(folder / role), (folder / role).stat().st_size
        files[role] = {"name": f"{role}-{checksum[:12]}.{SUFFIXES[role]}", "bytes": size, "sha256": checksum}
        patiently((folder / role).rename, folder / str(files[role]["name"]))
    version = FORMAT_VERSION if encoder.rows else FORMAT_WITHOUT_ROWS
    manifest = json.dumps({"format_version": version, "files": files}, indent=2)
    (folder / MANIFEST).write_text(manifest + "\n", encoding="utf-8")
    durable.sync(folder / MANIFEST)
    return [str(listed["name"]) for listed in files.values()]


def _move_part(new: Path, path: Path) -> None:
    try:
        new.replace(path)
    except IN_USE:  # A part that has not changed keeps its name, and a reader may have it open.
        if not (path.exists() and _checksum(path) == _checksum(new)):
            patiently(new.replace, path)


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_ours(path: Path) -> bool:
    return path.name == _SCRATCH or bool(_PART.fullmatch(path.name))
