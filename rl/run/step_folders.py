"""A run's `global_step_N/` folders: a model for `from_pretrained`, with the trainer's state inside."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rl.checkpoint.durable import replace_file, sync

MARKER, STATE = "latest_checkpointed_iteration.txt", "trainer_state"


class StepFolders:
    """The marker moves only once a folder is whole and on disk, so a kill at any moment leaves the last good one."""

    def __init__(self, root: str | os.PathLike[str], keep: int | None = None) -> None:
        self.root, self._keep = Path(root).expanduser().resolve(), keep
        if self.root.is_file():
            raise ValueError(f"save_path={str(root)!r} is a file. Give a folder.")

    def latest(self) -> Path | None:
        marker = self.root / MARKER
        if not marker.exists():
            # A kill may come between the first folder and its marker.
            return max(self._saved().items())[1] if self._saved() else None
        step = marker.read_bytes().decode("utf-8-sig", "replace").strip()
        if not step.isdecimal() or int(step) not in self._saved():
            raise ValueError(
                f"{marker} says {step!r:.40}, but the steps saved there are {sorted(self._saved())}. "
                "Write one of them into it, or choose another save_path."
            )
        return self._saved()[int(step)]

    @contextmanager
    def writing(self, step: int) -> Iterator[Path]:
        """A scratch folder to fill, which then becomes the step's."""
        scratch, final = self.root / ".saving", self.root / f"global_step_{step}"
        shutil.rmtree(scratch, ignore_errors=True)
        (scratch / "new").mkdir(parents=True)
        try:
            yield scratch / "new"
            for path in (*(scratch / "new").rglob("*"), scratch / "new"):
                sync(path)
            if final.exists():  # Saved twice, or left by a run that was taken back to an earlier step.
                final.rename(scratch / "old")
            (scratch / "new").rename(final)
            replace_file(self.root / MARKER, str(step).encode())
            earlier = [folder for number, folder in sorted(self._saved().items()) if number <= step]
            for folder in earlier[: -self._keep] if self._keep else ():
                folder.rename(scratch / folder.name)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def _saved(self) -> dict[int, Path]:
        found = (re.fullmatch(r"global_step_(\d+)", path.name) for path in self.root.glob("global_step_*"))
        return {int(match[1]): self.root / match[0] for match in found if match}
