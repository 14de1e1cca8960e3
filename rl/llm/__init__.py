"""What LLM training is made of: tasks, text envs, generators and rollouts. It needs the `llm` extra."""

from importlib.util import find_spec

if missing := [name for name in ("transformers", "peft", "pydantic") if not find_spec(name)]:
    raise ModuleNotFoundError(f"LLM training needs {', '.join(missing)}. Install them: pip install 'rlcore[llm]'")

from rl.llm.env import Step, TextEnv
from rl.llm.filters import Filter
from rl.llm.rollout import Rollout
from rl.llm.tasks import Task
from rl.llm.tiny import make_tiny_model
from rl.llm.tools import call_tools

__all__ = ["Filter", "Rollout", "Step", "Task", "TextEnv", "call_tools", "make_tiny_model"]
