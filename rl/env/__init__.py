"""Adapters from the envs that users bring to the two shapes that runners step."""
