"""RLlib's Atari wrappers, over our own preprocessing."""

from typing import Any

import gymnasium as gym
import numpy as np

from rl.compat.refusals import refuse
from rl.env.atari import AtariGame


def wrap_atari_for_new_api_stack(
    env: gym.Env, dim: int = 64, frameskip: int = 4, framestack: int | None = None, grayscale: bool = True
) -> gym.Env:
    """Pixels within [-1, 1], with their channels last. Each life is an episode."""
    own = env.spec.kwargs.get("frameskip", 4) if env.spec else 1
    game = _remade(env, dim, frameskip=frameskip * own, stack_num=framestack or 1, grayscale=grayscale)
    space = gym.spaces.Box(-1.0, 1.0, game.observation_space.shape, np.float32)
    return gym.wrappers.TransformObservation(game, lambda pixels: pixels.astype(np.float32) / 128 - 1, space)


def wrap_deepmind(env: gym.Env, dim: int = 84, framestack: bool = True, noframeskip: bool = False) -> gym.Env:
    """Grey bytes, with four frames as their last axis. Each life is an episode."""
    return _remade(env, dim, stack_num=4 if framestack else 1)


def channels_last(env: gym.Env) -> gym.Env:
    """Our stacks have their frames first, and RLlib's models take them last."""

    def moved(frames: np.ndarray) -> np.ndarray:
        return np.moveaxis(frames, 0, 2).reshape(*frames.shape[1:3], -1)

    space = gym.spaces.Box(0, 255, moved(np.zeros(env.observation_space.shape or ())).shape, np.uint8)
    return gym.wrappers.TransformObservation(env, moved, space)


def _remade(env: gym.Env, side: int, **options: Any) -> gym.Env:
    if not (env.spec and str(env.spec.entry_point).startswith("ale_py.")) or env.spec.additional_wrappers:
        refuse("Atari preprocessing of anything but what gym.make gives", "Apply your own wrappers after it.")
    game = AtariGame(env.spec, {"img_height": side, "img_width": side, **options})
    env.close()
    return channels_last(_Lives(game))


class _Lives(gym.Wrapper):
    """A lost life terminates the episode, and the next one goes on with the game."""

    _last: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if self._last is None or seed is not None:
            self._last = self.env.reset(seed=seed, options=options)
        return self._last

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        has_lost = 0 < info["lives"] < self._last[1]["lives"]
        self._last = None if terminated or truncated else (obs, info)
        return obs, reward, terminated or has_lost, truncated, info
