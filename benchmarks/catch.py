"""A small game that is seen only as pixels: `benchmarks.catch:Catch-v0`."""

from typing import Any

import gymnasium as gym
import numpy as np

CELLS, CELL_PIXELS = 8, 3


class Catch(gym.Env):
    """A red ball falls in a random column, and a blue paddle moves left or right. A catch pays 1 and a miss -1."""

    observation_space = gym.spaces.Box(0, 255, (CELLS * CELL_PIXELS, CELLS * CELL_PIXELS, 3), np.uint8)
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._row, (self._ball, self._paddle) = 0, self.np_random.integers(CELLS, size=2).tolist()
        return self._image(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self._row, self._paddle = self._row + 1, min(max(self._paddle + action - 1, 0), CELLS - 1)
        landed = self._row == CELLS - 1
        return self._image(), landed * (1.0 if self._paddle == self._ball else -1.0), landed, False, {}

    def _image(self) -> np.ndarray:
        image = np.zeros((CELLS, CELL_PIXELS, CELLS, CELL_PIXELS, 3), np.uint8)
        image[self._row, :, self._ball, :, 0] = image[-1, :, self._paddle, :, 2] = 255
        return image.reshape(self.observation_space.shape)


gym.register("Catch-v0", Catch, reward_threshold=0.95)
