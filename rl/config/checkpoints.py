"""The `checkpoints` section of a config file. It is the run's, so no config has a method for it."""

from rl.config.setters import Section, section
from rl.config.setting import Setting
from rl.config.types import PositiveFloat, PositiveInt


# fmt: off
@section("checkpoints")
class Checkpoints(Section):
    """When `rl train` saves, and which checkpoints it keeps."""

    every: Setting[PositiveInt | None] = Setting(None,
        "Save after every this many iterations.")
    every_seconds: Setting[PositiveFloat | None] = Setting(600,
        "Save when this long has passed since the last checkpoint.")
    keep: Setting[PositiveInt | None] = Setting(2,
        "Keep this many of the latest, and the best. None keeps all, and is the default if `every` is set.")
    best_by: Setting[str] = Setting("return",
        "The result key that ranks them, after `min:` if lower is better. The default is the run's main figure.")
# fmt: on
