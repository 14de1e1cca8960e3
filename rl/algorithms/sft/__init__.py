"""Supervised training of a language model on written conversations."""

from rl.algorithms.common.llm.config import LLMTraining
from rl.algorithms.sft.sft import SFT, SFTConfig

__all__ = ["SFT", "LLMTraining", "SFTConfig"]
