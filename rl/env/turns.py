"""A shortcut through `MultiAgentEnv.step` for games in which one player moves at a time and only the end pays."""

from typing import Any, Protocol

from rl.env.multi_agent_env import PerAgent


class TakesTurns(Protocol):
    """Its players observe a float32 `observation` and an int8 `action_mask`, and get no infos."""

    def _takes_turns(self) -> bool:
        """Whether `_take_turn` does all that `step` would."""

    def _take_turn(self, player: int, action: int) -> tuple[int, tuple[bytes, bytearray]] | None:
        """The next player with the bytes of its observation and its mask, or None if the game is over."""

    def _outcome(self, obs: PerAgent) -> tuple[PerAgent, PerAgent, PerAgent, PerAgent, PerAgent]:
        """What `step` returns after a move that led to `obs`, which is empty at the game's end."""


def takes_turns(env: Any) -> bool:
    """It asks the env's own class, so that neither a subclass nor a wrapper that forwards attributes passes."""
    return "_takes_turns" in vars(type(env)) and env._takes_turns()
