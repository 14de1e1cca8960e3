"""Clients of other processes: inference servers as generators, and AgentRL's task servers as tasks."""

from rl.llm.remote.agentrl import remote_task
from rl.llm.remote.sglang import SGLangGenerator
from rl.llm.remote.vllm import VLLMGenerator

__all__ = ["SGLangGenerator", "VLLMGenerator", "remote_task"]
