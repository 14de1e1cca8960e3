"""Typed sections of settings, their checks, and config files."""

from rl.config.setters import Section, section, setter
from rl.config.setting import Setting

__all__ = ["Section", "Setting", "section", "setter"]
