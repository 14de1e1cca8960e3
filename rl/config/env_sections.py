"""The settings that change an env without any code of the user's."""

from collections.abc import Sequence
from typing import Annotated, Literal

from rl.config.setters import Section, section
from rl.config.setting import Setting
from rl.config.types import Function, PositiveFloat, PositiveInt


# fmt: off
@section("environment")
class EnvChanges(Section):
    """What is done to each copy of the env, and to what it pays."""

    wrappers: Setting[Annotated[Sequence[Function], "a list of wrapper classes, or of functions of an env"]] = Setting(
        [], "The wrapper classes, or functions of an env, that each copy of the env is wrapped in, innermost first.")
    max_episode_steps: Setting[PositiveInt | None] = Setting(None,
        "Truncate episodes after this many steps, in place of the time limit that the env's id was registered with. "
        "None keeps the env's own limit.")
    clip_rewards: Setting[bool | PositiveFloat | None] = Setting(False,
        "How rewards are clipped for training: True keeps only their sign, and a number x clips them to [-x, x]. "
        "False and None leave them as they are. Reported returns are never clipped.")
    atari_preprocessing: Setting[bool] = Setting(False,
        "Give an Atari env the [standard preprocessing](simulators.md#atari), whose options go in `env_config`.")
    terminal_on_life_loss: Setting[bool] = Setting(False,
        "In training, treat the loss of a life, read from the info's `lives`, as the end of an episode. "
        "Reported episodes stay whole games.")
    text_observations: Setting[Literal["drop", "embed"] | None] = Setting(None,
        "What to do with text in an observation, such as MiniGrid's mission: `drop` leaves it out, and `embed` turns "
        "it into word embeddings. With None, an env that observes text is refused.")
    autoreset_mode: Setting[Literal["next_step", "same_step", "disabled"] | None] = Setting(None,
        "When a [batched simulator](simulators.md#batched-simulators) resets a copy whose episode has ended. "
        "None takes the mode that the simulator declares.")
# fmt: on
