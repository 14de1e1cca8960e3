"""What a language model's checkpoint has beside the usual: which model it is of, and several learners' shards."""

import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from rl.checkpoint.checkpoint import MANIFEST, Checkpoint
from rl.checkpoint.durable import sync
from rl.data.columns import DEFAULT_MODULE_ID
from rl.llm.model import pretrained, shard_files
from rl.llm.model.tiny import TINY

SHARDS, FINGERPRINT = "shards", "model_fingerprint"


def require_same_model(saved: Checkpoint, options: Mapping[str, Any], save_path: Any) -> None:
    """`options` is the config's `model_config`. A model that has only been moved is the same."""
    source, name = pretrained.ModelSource.of(options), os.fspath(saved.object("config", "model"))
    theirs, ours = saved.state().get(FINGERPRINT), pretrained.fingerprint(source)
    if theirs and ours and not name == source.name == TINY:
        is_same = theirs == ours
    else:
        is_same = Path(name).expanduser().resolve() == Path(source.name).expanduser().resolve()
    if not is_same:
        now = "its weights have changed since" if name == source.name else f"model={source.name!r} is another"
        raise ValueError(
            f"The run in {save_path} was started from model={name!r}, and {now}. "
            "Give that model to go on with the run, or another save_path to start a new one."
        )


@contextmanager
def adding_shards(path: Path, shards: Path, learners: int) -> Iterator[dict[str, Any]]:
    """Yields the entry for the folder `shards` in the checkpoint that is written to `path`, and moves it there."""
    name, files = f"{SHARDS}-{uuid.uuid4().hex[:12]}", shard_files.checksums(shards)
    if shard_files.num_writers(files) < learners:
        raise ValueError(f"Only some learners' files have arrived in {shards}. Save to a folder that all of them see.")
    for file in files:
        sync(shards / file)
    if (path / MANIFEST).is_file():  # First, so that the earlier checkpoint is replaced by a whole one.
        shards = shards.rename(path / name)
    yield {"folder": name, "files": files}
    shards.rename(path / name)
    sync(path)
    for old in path.glob(f"{SHARDS}-*"):
        if old.name != name:
            shutil.rmtree(old)


def checked_shards(saved: Checkpoint) -> Path | None:
    """The folder of the checkpoint's shards, if it has any."""
    if not (listed := saved.state("learner_group", "learner").get(SHARDS)):
        return None
    folder = saved.folder / Path(listed["folder"]).name
    if shard_files.checksums(folder) != listed["files"]:
        raise ValueError(
            f"The checkpoint at {saved.folder} is damaged (the files in {folder.name} do not match their checksums). "
            "Use another, or delete it so that its run goes on from the one before."
        )
    return folder


def weights_prefix(module_id: str) -> str:
    return f"{module_id}/weights/"


@dataclass(frozen=True)
class SavedWeights:
    """The trained weights in a checkpoint, for a generator."""

    path: Path

    def load(self, into: Mapping[str, Tensor]) -> None:
        saved = Checkpoint(self.path)
        if folder := checked_shards(saved):
            weights = shard_files.outlines(folder, weights_prefix(DEFAULT_MODULE_ID))
        else:
            weights = saved.state("learner_group", "learner", "modules", DEFAULT_MODULE_ID)
        if {name: value.shape for name, value in weights.items()} != {name: own.shape for name, own in into.items()}:
            raise ValueError(f"The weights in {self.path} do not fit the model. Give the run's own rl_module settings.")
        if folder:
            return shard_files.load({weights_prefix(DEFAULT_MODULE_ID) + k: own for k, own in into.items()}, folder)
        for name, own in into.items():
            own.copy_(weights[name])
