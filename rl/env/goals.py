"""Gymnasium-Robotics' convention for envs with goals, as hindsight replay needs it."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from rl.data.hindsight import ACHIEVED, DESIRED


def require_goals(space: gym.Space) -> None:
    parts = [space.get(key) for key in (ACHIEVED, DESIRED)] if isinstance(space, gym.spaces.Dict) else [None]
    if any(part is None or part.shape is None or part.shape != parts[0].shape for part in parts):  # type: ignore[union-attr]
        raise ValueError(
            f"hindsight_ratio needs a Dict observation whose {ACHIEVED} and {DESIRED} are arrays of one shape, but the "
            f"module sees {space}. Give the env those keys, and drop any connector that flattens them."
        )


class GoalJudge:
    """Asks a copy of the env, which is never stepped, for the rewards and ends that other goals would have given."""

    def __init__(self, env: Any) -> None:
        self._env = env
        if not (reward := _method(env, "compute_reward")):
            env.close()
            raise ValueError(
                "hindsight_ratio needs a single-agent env with the method compute_reward(achieved_goal, desired_goal, "
                f"info), and {env} has none. Add it, or drop hindsight_ratio."
            )
        terminated = _method(env, "compute_terminated")
        self._reward, self._terminated = _ByRow(reward), terminated and _ByRow(terminated)

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ends = self._terminated(achieved, desired) != 0 if self._terminated else np.zeros(len(achieved), bool)
        return self._reward(achieved, desired), ends

    def close(self) -> None:
        self._env.close()


class _ByRow:
    """Calls a method on all rows at once if a trial shows that to equal calling it on each, and otherwise on each."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method
        self._takes_batches: bool | None = None

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        if self._takes_batches is None:
            trial = np.concatenate([achieved[:8], desired[:8]]), np.concatenate([desired[:8]] * 2)  # Half are reached.
            try:
                self._takes_batches = (together := self._together(*trial)).shape == (len(trial[0]),)
                self._takes_batches &= np.allclose(together, self._each(*trial))
            except (ValueError, TypeError, LookupError):
                self._takes_batches = False
        return self._together(achieved, desired) if self._takes_batches else self._each(achieved, desired)

    def _together(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        return np.asarray(self._method(achieved, desired, {}), np.float32)

    def _each(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        try:
            return np.array([self._method(*goals, {}) for goals in zip(achieved, desired)], np.float32).reshape(-1)
        except KeyError as error:
            raise ValueError(
                f"The env's {self._method.__name__} reads {error} from its info, which hindsight replay does not keep. "
                "Put what it needs into the goals."
            ) from error


def _method(env: Any, name: str) -> Any:
    return env.get_wrapper_attr(name) if isinstance(env, gym.Env) and env.has_wrapper_attr(name) else None
