"""Versions in a shared folder, as safetensors and JSON. A version exists once its manifest does."""

import hashlib
import json
import os
import re
import shutil
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import lock_descriptor
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from rl.runtime import Ref
from rl.runtime.system import patiently
from rl.weights.handle import WeightsHandle
from rl.weights.layout import Layout
from rl.weights.packing import Bucket, Packed
from rl.weights.transport import ABANDONED_AFTER_S, MissingWeights, evictable, find_version, next_version

FORMAT_VERSION = 1
MANIFEST = "manifest.json"


class FolderTransport:
    """Any process that sees `path` can read and write. Readers need no lock and no write permission.

    Args:
        path: The folder. It is made on the first write.
        timeout: Seconds that a writer waits for another writer's commit.
    """

    def __init__(self, path: str | os.PathLike[str], timeout: float = 120.0) -> None:
        self._root, self._timeout = Path(path).expanduser().resolve(), timeout
        if self._root.exists() and not self._root.is_dir():
            raise ValueError(f"path is {str(path)!r}, which is a file. Give FolderTransport a folder.")
        self._staging = self._root / "staging"

    def share(self, bucket: Bucket) -> Ref:
        """Write the bucket where no reader looks."""
        self._staging.mkdir(parents=True, exist_ok=True)
        path = self._staging / f"{uuid.uuid4().hex}.safetensors"
        # safetensors refuses views that overlap. Those of a storage of their own need no copy.
        storages = Counter(t.untyped_storage().data_ptr() for t in bucket.tensors.values())
        save_file(
            {k: t if storages[t.untyped_storage().data_ptr()] == 1 else t.clone() for k, t in bucket.tensors.items()},
            path,
        )
        path.chmod(self._staging.stat().st_mode & 0o666)  # safetensors would let only its owner read it.
        return _File(path)

    def hand_over(self, packed: Packed) -> Packed:
        """Paths mean the same on every rank."""
        return packed

    def commit(self, key: str, packed: Packed, version: int | None, keep: int) -> int:
        """Move the buckets into the version's folder, and then write its manifest."""
        files: list[Any] = [
            ref if isinstance(ref, _File) and ref.path.parent == self._staging else self.share(ref.get())
            for ref in packed.buckets
        ]
        manifest = {"format_version": FORMAT_VERSION, "key": key, "files": [file.path.name for file in files]}
        try:
            with self._locked(key):
                version = next_version(key, self.versions(key), version)
                folder = self._folder(key) / str(version)
                shutil.rmtree(folder, ignore_errors=True)  # A dead writer may have begun this version.
                folder.mkdir(parents=True, exist_ok=True)
                for file in files:
                    patiently(file.path.rename, folder / file.path.name)
                (folder / "draft").write_text(json.dumps(manifest | packed.layout.to_json()), encoding="utf-8")
                patiently((folder / "draft").rename, folder / MANIFEST)
                self._evict(key, keep)
                return version
        finally:
            self._sweep_staging({file.path for file in files})

    def versions(self, key: str) -> list[int]:
        """The versions of `key` that have a manifest, oldest first."""
        # A commit that evicts as we look could hide both the old and the new version; then look again.
        listed, deadline = self._numbered(key), time.monotonic() + self._timeout
        while True:
            whole = [number for number in listed if (self._folder(key) / str(number) / MANIFEST).exists()]
            before, listed = listed, self._numbered(key)
            if listed == before or time.monotonic() > deadline:
                return whole

    def handle(self, key: str, version: int | None) -> WeightsHandle:
        """A handle to the version's files. It does not keep them from eviction; a pin does."""
        while True:
            found = find_version(key, self.versions(key), version)
            with suppress(FileNotFoundError):  # Evicted just now: the next round says so, or finds a newer one.
                return WeightsHandle(key, found, _read_manifest(self._folder(key) / str(found) / MANIFEST))

    def set_pinned(self, key: str, version: int, pinned: bool, keep: int) -> None:
        """Pin or unpin a version, for every process."""
        marker = self._folder(key) / str(version) / "pinned"
        with self._locked(key):
            if pinned:
                find_version(key, self.versions(key), version)
                marker.touch()
            else:
                marker.unlink(missing_ok=True)
                self._evict(key, keep)

    def delete(self, key: str) -> None:
        """Remove the files of `key`."""
        with self._locked(key):
            self._remove(key, self._numbered(key))
            with suppress(OSError):
                self._folder(key).rmdir()

    def close(self) -> None:
        """Leave the files for other readers."""

    def _folder(self, key: str) -> Path:
        """A key is arbitrary text, so its hash names the folder. The letters before it are for people."""
        digest = hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:32]
        return self._root / f"{re.sub('[^A-Za-z0-9]', '_', key[:32])}-{digest}"

    def _numbered(self, key: str) -> list[int]:
        try:
            return sorted(int(name) for name in os.listdir(self._folder(key)) if name.isdecimal())
        except FileNotFoundError:
            return []

    def _evict(self, key: str, keep: int) -> None:
        whole = self.versions(key)
        pinned = [number for number in whole if (self._folder(key) / str(number) / "pinned").exists()]
        unfinished = [number for number in self._numbered(key) if number not in whole]
        self._remove(key, evictable(whole, pinned, keep) + unfinished)

    def _remove(self, key: str, versions: list[int]) -> None:
        for number in versions:
            folder = self._folder(key) / str(number)
            patiently((folder / MANIFEST).unlink, missing_ok=True)  # First, so that no partial version is listed.
            shutil.rmtree(folder, ignore_errors=True)  # NFS and Windows keep open files; a later commit tries again.

    def _sweep_staging(self, ours: set[Path]) -> None:
        """Remove what a refused commit of ours, or a dead writer, left behind."""
        for path in self._staging.glob("*"):
            with suppress(FileNotFoundError):
                if path in ours or time.time() - path.stat().st_mtime > ABANDONED_AFTER_S:
                    path.unlink()

    @contextmanager
    def _locked(self, key: str) -> Iterator[None]:
        """One writer at a time. The system frees the lock if its holder dies."""
        self._root.mkdir(parents=True, exist_ok=True)
        deadline = time.monotonic() + self._timeout
        with open(self._root / "lock", "ab") as lock:
            while not lock_descriptor(lock.fileno(), blocking=False):
                if time.monotonic() > deadline:
                    raise TimeoutError(
                        f"Gave up after {self._timeout:g} s of waiting for another writer to release "
                        f"{lock.name}, in order to change {key!r}. End that writer, or raise timeout."
                    )
                time.sleep(0.002)
            yield


@dataclass(frozen=True)
class _File:
    path: Path

    def get(self) -> Bucket:
        """Map the file. The map stays whole if the file is then evicted."""
        try:
            return Bucket(load_file(self.path))
        except (OSError, RuntimeError, SafetensorError) as error:
            if self.path.exists():
                raise ValueError(f"{self.path} is unreadable ({error}). Load another version.") from error
            raise MissingWeights(
                f"Version {self.path.parent.name} was evicted or deleted before it was read. "
                f"{self.path} is gone. Pin a version that you will need later, or raise keep."
            ) from None


def _read_manifest(path: Path) -> Packed:
    try:
        manifest = json.loads(patiently(path.read_bytes))
        if (found := manifest["format_version"]) == FORMAT_VERSION:
            layout = Layout.from_json(manifest)
            if not layout.first_incomplete():
                return Packed(layout, [_File(path.with_name(name)) for name in manifest["files"]])
            raise ValueError("its chunks do not cover its tensors")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is damaged ({error!r}). Load another version.") from error
    raise ValueError(
        f"{path} has format version {found!r}, and this library reads {FORMAT_VERSION}. "
        "Read it with the release that wrote it."
    )
