"""Simulators that call us over HTTP. docs/external.md has the protocol."""

from rl.env.external.env import ExternalEnv

__all__ = ["ExternalEnv"]
