"""Tuned settings, as config files. docs/learning.md has the returns that they reach."""

from rl.presets.catalog import PRESETS, Preset, find_preset, preset

__all__ = ["PRESETS", "Preset", "find_preset", "preset"]
