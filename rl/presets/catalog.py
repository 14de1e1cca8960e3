"""The config files in this folder, by name. Listing them imports no torch."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rl.config.documents import read_document
from rl.errors import suggest

if TYPE_CHECKING:
    from rl.algorithms import AlgorithmConfig


@dataclass(frozen=True)
class Preset:
    """A config file without an env. Its first line is a comment that says what it is for."""

    file: Path

    @cached_property
    def document(self) -> dict[str, Any]:
        return read_document(self.file)

    @property
    def purpose(self) -> str:
        return self.file.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")

    @property
    def algo(self) -> str:
        return str(self.document["algo"])

    @property
    def steps(self) -> int:
        """The length of a run, at which its schedules end."""
        return int(self.document["stop"]["steps"])

    def config(self, steps: int | None = None) -> "AlgorithmConfig":
        from rl.algorithms.config_file import from_document

        if steps is not None and (isinstance(steps, bool) or not isinstance(steps, Integral) or steps < 1):
            raise ValueError(f"steps is {steps!r:.80}, but must be a whole number of at least 1, or None.")
        document = read_document(self.file)
        for value in document["training"].values():
            if steps and isinstance(value, list):  # Each list here is a schedule.
                value[:] = [[step * steps / self.steps, level] for step, level in value]
        return from_document(document)[0]


PRESETS = {file.stem: Preset(file) for file in sorted(Path(__file__).parent.glob("*.yaml"), key=lambda own: own.stem)}


def find_preset(name: str) -> Preset:
    if not isinstance(name, str) or name not in PRESETS:
        raise ValueError(f"There is no preset {name!r}.{suggest(name, PRESETS, 'Presets')}")
    return PRESETS[name]


def preset(name: str, *, steps: int | None = None) -> "AlgorithmConfig":
    """A new config with the tuned settings that `rl presets` lists under `name`, and without an env.

    Its schedules end after the preset's own number of env steps, or are stretched to end after `steps`.
    """
    return find_preset(name).config(steps)
