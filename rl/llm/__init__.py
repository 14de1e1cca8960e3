"""What LLM training is made of: tasks, text envs, generators and rollouts. It needs the `llm` extra."""

from rl.extras import require_extra

require_extra("llm", "Working with language models")

# ruff: noqa: E402
from rl.llm import packs
from rl.llm.games.game import GameOver, TextGame, Turn
from rl.llm.model.tiny import make_tiny_model
from rl.llm.packs.mcp_server import mcp_tools
from rl.llm.rollout.filters import Filter
from rl.llm.rollout.rollout import Rollout
from rl.llm.tasks.env import Step, TextEnv
from rl.llm.tasks.task import Task
from rl.llm.tasks.tools import call_tools

__all__ = [
    "Filter",
    "GameOver",
    "Rollout",
    "Step",
    "Task",
    "TextEnv",
    "TextGame",
    "Turn",
    "call_tools",
    "make_tiny_model",
    "mcp_tools",
    "packs",
]
