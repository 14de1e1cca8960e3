"""What LLM training is made of: tasks, text envs, generators and rollouts. It needs the `llm` extra."""

from rl.extras import require_extra

require_extra("llm", "Working with language models")

# ruff: noqa: E402
from rl.llm.env import Step, TextEnv
from rl.llm.filters import Filter
from rl.llm.rollout import Rollout
from rl.llm.tasks import Task
from rl.llm.tiny import make_tiny_model
from rl.llm.tools import call_tools

__all__ = ["Filter", "Rollout", "Step", "Task", "TextEnv", "call_tools", "make_tiny_model"]
