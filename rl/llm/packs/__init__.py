"""Tasks from other packages, each in one line. A function imports its package when it is called."""

from rl.llm.packs.games import open_spiel, textarena
from rl.llm.packs.openenv_server import openenv
from rl.llm.packs.reasoning import reasoning_gym
from rl.llm.packs.tasksets import verifiers

__all__ = ["open_spiel", "openenv", "reasoning_gym", "textarena", "verifiers"]
