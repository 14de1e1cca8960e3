"""Atari with the standard preprocessing, which ale-py's own vector env computes for any number of copies."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from rl.env.packages import import_package

_FROM_THE_ID = ("game", "repeat_action_probability", "full_action_space", "max_num_frames_per_episode")
_SETTINGS_FOR = {
    "reward_clipping": "clip_rewards",
    "episodic_life": "terminal_on_life_loss",
    "life_loss_info": "terminal_on_life_loss",
    "autoreset_mode": "nothing",
    "batch_size": "num_envs_per_env_runner",
}
_FIRE, _SEEDS = 1, 2**30
_FIRE_STEPS = 2  # With sticky actions, a shorter press may be lost.


class AtariGames(gym.vector.VectorWrapper):
    """Whole games with raw rewards. FIRE is pressed at the start of each life, since some games wait for it."""

    def __init__(self, spec: Any, options: Mapping[str, Any], count: int) -> None:
        if not str(getattr(spec, "entry_point", "")).startswith("ale_py."):
            raise ValueError("atari_preprocessing is for an Atari id, such as ALE/Breakout-v5. Give one, or drop it.")
        for name in options.keys() & _SETTINGS_FOR.keys():
            raise ValueError(f"With atari_preprocessing, env_config cannot set {name}. Set {_SETTINGS_FOR[name]}.")
        from_id = {name: spec.kwargs[name] for name in _FROM_THE_ID if name in spec.kwargs}
        make = import_package("ale_py", spec.id).AtariVectorEnv
        try:
            super().__init__(make(num_envs=count, reward_clipping=False, **{**from_id, **options}))
        except TypeError as error:
            raise TypeError(f"atari_preprocessing does not take env_config={dict(options)}: {error}") from error
        games: Any = self.env
        can_fire = not games.continuous and _FIRE in [action.value for action in games.ale.get_action_set()[:2]]
        self._fires = can_fire and options.get("use_fire_reset", True)
        self._lives, self._presses, self._is_over = np.zeros(count, int), np.zeros(count, int), np.zeros(count, bool)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        obs, infos = self.env.reset(seed=None if seed is None else seed % _SEEDS, options=options)  # It takes an int32.
        self._lives, self._presses[:], self._is_over[:] = infos["lives"].copy(), _FIRE_STEPS, False
        return obs, infos

    def step(self, actions: Any) -> Any:
        outcome = self.env.step(np.where(self._presses > 0, _FIRE, actions) if self._fires else actions)
        _, _, terminated, truncated, infos = outcome
        # The step after a game's end is its reset.
        self._presses = np.where((infos["lives"] < self._lives) | self._is_over, _FIRE_STEPS, self._presses - 1)
        self._lives, self._is_over = infos["lives"].copy(), terminated | truncated
        return outcome


class AtariGame(gym.Env):
    """One copy of `AtariGames`, for wrappers, callbacks and people to watch."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}

    def __init__(self, spec: Any, options: Mapping[str, Any], draws: bool = False) -> None:
        options = {**options, "num_threads": 1}
        self._games = [AtariGames(spec, options, 1)]
        if draws:  # The vector env shows only what it observes, so a second game follows the first in full colour.
            screen = {"grayscale": False, "img_height": 210, "img_width": 160, "stack_num": 1}
            self._games.append(AtariGames(spec, options | screen, 1))
            self.render_mode = "rgb_array"
        self.observation_space = self._games[0].single_observation_space
        self.action_space = self._games[0].single_action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        seed = int(self.np_random.integers(_SEEDS))
        outcomes = [game.reset(seed=seed) for game in self._games]
        self._screen, (obs, infos) = outcomes[-1][0], outcomes[0]
        return obs[0], _of_one(infos)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        outcomes = [game.step(np.array([action])) for game in self._games]
        self._screen, (obs, rewards, terminated, truncated, infos) = outcomes[-1][0], outcomes[0]
        return obs[0], float(rewards[0]), bool(terminated[0]), bool(truncated[0]), _of_one(infos)

    def render(self) -> Any:
        return self._screen[0, -1].copy() if self.render_mode else None

    def close(self) -> None:
        for game in self._games:
            game.close()


def atari_game(spec: Any, options: Mapping[str, Any]) -> gym.Env:
    rest = dict(options)
    render_mode = rest.pop("render_mode", None)
    game = AtariGame(spec, rest, draws=bool(render_mode))
    return gym.wrappers.HumanRendering(game) if render_mode == "human" else game


def _of_one(infos: dict[str, Any]) -> dict[str, Any]:
    return {name: values[0].item() for name, values in infos.items() if name != "env_id"}
