"""Sharded tensors in a checkpoint: each learner writes and reads its own part, through torch.distributed.checkpoint.

The files are safetensors. That package's default format has a pickle, which opening a checkpoint must not run.
"""

import hashlib
import itertools
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

ENTRIES_PER_FILE = 2**25  # Over all learners. A file is put together in memory.


def save(tensors: Mapping[str, Tensor], folder: Path) -> None:
    """All learners must call it, with a folder that all of them see."""
    import torch.distributed.checkpoint as dcp

    ends = [end // ENTRIES_PER_FILE for end in itertools.accumulate(tensor.numel() for tensor in tensors.values())]
    numbers = {end: number for number, end in enumerate(dict.fromkeys(ends), 1)}
    files = {name: numbers[end] for name, end in zip(tensors, ends)}
    dcp.save(dict(tensors), storage_writer=dcp.HuggingFaceStorageWriter(str(folder), files, save_distributed=True))


def num_writers(files: Iterable[str]) -> int:
    """How many learners have written these."""
    return len({name.partition("-model")[0] for name in files})


def load(into: Mapping[str, Tensor], folder: Path) -> None:
    """`into` may be sharded over any number of learners, or not at all."""
    import torch.distributed.checkpoint as dcp

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.distributed is disabled")
        dcp.load(dict(into), storage_reader=dcp.HuggingFaceStorageReader(str(folder)), no_dist=True)


def outlines(folder: Path, prefix: str) -> dict[str, Tensor]:
    """The tensors whose names have the `prefix`, without it, on the meta device."""
    import torch.distributed.checkpoint as dcp

    found: Mapping[str, Any] = dcp.HuggingFaceStorageReader(str(folder)).read_metadata().state_dict_metadata
    sizes = {name.removeprefix(prefix): each.size for name, each in found.items() if name.startswith(prefix)}
    return {name: torch.empty(size, device="meta") for name, size in sizes.items()}


def checksums(folder: Path) -> dict[str, str]:
    def checksum(path: Path) -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    return {path.name: checksum(path) for path in sorted(folder.glob("*.safetensors")) if path.is_file()}
