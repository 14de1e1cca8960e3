"""A run's `global_step_N/` folders: a model for `from_pretrained`, with the trainer's state inside."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rl.checkpoint.checkpoint import read_best
from rl.checkpoint.durable import replace_file, sync
from rl.data.text import as_text
from rl.run.retention import NumberedFolders
from rl.runtime.system import patiently

MARKER, STATE, PREFIX = "latest_checkpointed_iteration.txt", "trainer_state", "global_step_"


class StepFolders:
    """The marker moves only once a folder is whole and on disk, so a kill at any moment leaves the last good one."""

    def __init__(self, root: str | os.PathLike[str], keep: int | None = None) -> None:
        self.root = Path(root).expanduser().resolve()
        self._saved = NumberedFolders(self.root, PREFIX, keep)
        self.awaiting_score: set[int] = set()  # Steps that may yet turn out to be the best.
        if self.root.is_file():
            raise ValueError(f"save_path={str(root)!r} is a file. Give a folder.")

    def latest(self) -> Path | None:
        marker, saved = self.root / MARKER, self._saved.by_number()
        if not marker.exists():
            # A kill may come between the first folder and its marker.
            return saved[max(saved)] if saved else None
        with as_text(marker.open("rb")) as text:  # Users edit it, to go back to an earlier step.
            text.reconfigure(errors="replace")
            step = text.read().strip()
        if not step.isdecimal() or int(step) not in saved:
            raise ValueError(
                f"{marker} says {step!r:.40}, but the steps saved there are {list(saved)}. "
                "Write one of them into it, or choose another save_path."
            )
        return saved[int(step)]

    def best(self) -> Path | None:
        best = read_best(self.root)
        return self.root / best["checkpoint"] if best else None

    def prune(self, latest: int) -> None:
        """Keep the last few, and the best."""
        best = [path.name for path in [self.best()] if path]
        self._saved.prune(latest, spare=best + [f"{PREFIX}{step}" for step in self.awaiting_score])

    @contextmanager
    def writing(self, step: int) -> Iterator[Path]:
        """A scratch folder to fill, which then becomes the step's."""
        scratch, final = self.root / ".saving", self.root / f"{PREFIX}{step}"
        shutil.rmtree(scratch, ignore_errors=True)
        (scratch / "new").mkdir(parents=True)
        try:
            yield scratch / "new"
            for path in (*(scratch / "new").rglob("*"), scratch / "new"):
                sync(path)
            if final.exists():  # Saved twice, or left by a run that was taken back to an earlier step.
                patiently(final.rename, scratch / "old")
            patiently((scratch / "new").rename, final)
            replace_file(self.root / MARKER, str(step).encode())
            self.prune(step)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
