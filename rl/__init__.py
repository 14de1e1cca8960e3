"""Reinforcement learning with RLlib's shape."""
