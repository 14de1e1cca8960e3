"""Direct preference optimisation of a language model."""

from rl.algorithms.dpo.dpo import DPO, DPOConfig

__all__ = ["DPO", "DPOConfig"]
