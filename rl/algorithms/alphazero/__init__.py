"""AlphaZero (Silver et al. 2018), with Gumbel search (Danihelka et al. 2022)."""

from rl.algorithms.alphazero.alphazero import AlphaZero, AlphaZeroConfig, AlphaZeroLearner, AlphaZeroTraining
from rl.algorithms.alphazero.module import AlphaZeroModule

__all__ = ["AlphaZero", "AlphaZeroConfig", "AlphaZeroLearner", "AlphaZeroModule", "AlphaZeroTraining"]
