"""Supervised training of a language model on written conversations."""

from rl.algorithms.sft.sft import SFT, SFTConfig

__all__ = ["SFT", "SFTConfig"]
