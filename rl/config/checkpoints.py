"""The `checkpoints` section of a config file. It is the run's, so no config has a method for it."""

from rl.config.setters import Section, section
from rl.config.setting import Setting
from rl.config.types import PositiveFloat, PositiveInt


# fmt: off
@section("checkpoints")
class Checkpoints(Section):
    """When `rl train` saves, and which checkpoints it keeps."""

    every: Setting[PositiveInt | None] = Setting(None,
        "The number of iterations from one checkpoint to the next. None does not save by iterations.")
    every_seconds: Setting[PositiveFloat | None] = Setting(600,
        "Save a checkpoint when this many seconds have passed since the last one. None does not save by time.")
    keep: Setting[PositiveInt | None] = Setting(2,
        "How many of the latest checkpoints are kept, besides the best one. "
        "None keeps all, and is the default if `every` is set.")
    best_by: Setting[str | None] = Setting(None,
        "The result key that picks the best checkpoint, with `min:` before it if lower is better. "
        "None takes `main`'s Elo rating in a league, the exploitability if that is reported, the "
        "evaluation's return or log-prob with an `evaluation_interval`, and otherwise the return.")
# fmt: on
