"""Declaring a config's settings, under the path that the first release gave it."""

from rl.config.setting import *  # noqa: F403
