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
        [], "Each copy of the env is passed through these classes or functions, innermost first.")
    max_episode_steps: Setting[PositiveInt | None] = Setting(None,
        "Episodes are truncated after this many steps. It replaces the limit that an id was registered with.")
    clip_rewards: Setting[bool | PositiveFloat | None] = Setting(False,
        "True trains on each reward's sign, and a number on rewards clipped to that size. Reported returns stay raw.")
    atari_preprocessing: Setting[bool] = Setting(False,
        "Play an Atari id with the [standard preprocessing](simulators.md#atari), whose options are `env_config`.")
    terminal_on_life_loss: Setting[bool] = Setting(False,
        "Training treats a fall in the info's `lives` as a termination. Reported episodes stay whole games.")
    text_observations: Setting[Literal["drop", "embed"] | None] = Setting(None,
        "Text in an observation, such as MiniGrid's mission, is either left out or turned into embedded words.")
    autoreset_mode: Setting[Literal["next_step", "same_step", "disabled"] | None] = Setting(None,
        "When a [batched simulator](simulators.md#batched-simulators) resets an ended copy, if it does not say so.")
# fmt: on
