"""`rl play` for an env that draws itself: in its window, or into a video."""

import argparse
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from rl.algorithms.algorithm_config import AlgorithmConfig
from rl.arena import play_episode
from rl.checkpoint.checkpoint import Checkpoint
from rl.cli.saved_env import evaluation_env
from rl.cli.saved_run import restored
from rl.env_runners.evaluation import AUTO_MAX_EPISODE_STEPS
from rl.errors import require_module
from rl.extras import missing_extra, require_extra
from rl.ops.seeding import derive_seed
from rl.policy import policy_in
from rl.training.assembly import evaluation_config

DEFAULT_FPS = 30
Draw = Callable[[Any], None]  # Called with the env, after its reset and each step.


def watch(args: argparse.Namespace, saved: Checkpoint, config: AlgorithmConfig, is_multi_agent: bool) -> None:
    has_screen = sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    video = Path(args.video or "episode.mp4").expanduser() if args.video or not has_screen else None
    if video and video.suffix.lower() not in (".mp4", ".gif"):
        raise ValueError(f"--video {video} must end in .mp4 or .gif.")
    if video and not args.video and video.exists():
        raise ValueError(f"There is no screen, and {video} exists already. Name a file with --video.")
    if video:
        require_extra("video", "Writing a video")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    try:
        with _filming(video) if video else nullcontext(lambda env: None) as draw:
            play = _play_agents if is_multi_agent else _play_alone
            play(args, saved, config, {"render_mode": "rgb_array" if video else "human"}, draw)
    except (gym.error.DependencyNotInstalled, ImportError) as error:
        raise missing_extra("video", "Rendering", error) from error


def _play_alone(args: argparse.Namespace, saved: Checkpoint, config: AlgorithmConfig, mode: Any, draw: Draw) -> None:
    policy, cap = policy_in(saved, args.module_id), config.evaluation_max_episode_steps
    try:
        made = evaluation_env(config, **mode)
    except TypeError as error:
        raise TypeError(
            f"To be watched, an env needs a render() method, and must take the option render_mode. {error}"
        ) from error
    with closing(made) as env:
        declared = (env.spec and env.spec.max_episode_steps) or 0
        limited: gym.Env = gym.wrappers.TimeLimit(
            env, max(declared, AUTO_MAX_EPISODE_STEPS) if isinstance(cap, str) else cap or sys.maxsize
        )
        for episode in range(args.episodes):
            total = play_episode(limited, policy, derive_seed(args.seed, episode), lambda: draw(env))
            print(f"episode {episode + 1}: return {total:.1f}")


def _play_agents(args: argparse.Namespace, saved: Checkpoint, config: AlgorithmConfig, mode: Any, draw: Draw) -> None:
    """As an evaluation, in which each agent has its module, its memory and its mask."""
    try:
        evaluation_env(config, **mode).close()
    except TypeError:  # It takes no such option, and may draw all the same.
        mode = {}

    def on_step(*, env: Any, env_index: int, **_: Any) -> None:
        draw(env.envs[env_index])

    own = evaluation_config(config)
    hooks = {name: _also(own.callback_functions.get(name), on_step) for name in ("on_episode_start", "on_episode_step")}
    changes = {"env_config": own.env_config | mode, "num_envs_per_env_runner": 1}
    changes["callback_functions"] = own.callback_functions | hooks
    if module_id := args.module_id or (config.use_league and "main"):
        require_module("--module", module_id, saved.keys("modules"))
        changes["policy_mapping_fn"] = lambda agent_id, episode: module_id
    with restored(saved, config, args, **changes) as algorithm:
        algorithm.evaluate()
        for number, episode in enumerate(algorithm.eval_env_runner_group.recent_episodes, 1):
            each = ", ".join(f"{agent} {value:.1f}" for agent, value in episode.returns.items())
            print(f"episode {number}: return {episode.total:.1f} ({each})")


def _also(first: Any, second: Callable[..., None]) -> Callable[..., None]:
    def both(**arguments: Any) -> None:
        for function in filter(None, (first, second)):
            function(**arguments)

    return both


@contextmanager
def _filming(path: Path) -> Iterator[Draw]:
    """Frames go to the file as they come. It gets its name only when it is whole."""
    import imageio.v2 as imageio

    scratch, writer, count = path.with_name(f".{path.name}"), None, 0

    def draw(env: Any) -> None:
        nonlocal writer, count
        frame = np.asarray(next((layer.render() for layer in _layers(env) if hasattr(layer, "render")), None))
        if frame.ndim not in (2, 3) or frame.dtype.kind not in "iuf":
            raise ValueError("The env drew nothing. It must support render_mode='rgb_array'.")
        if writer is None:
            rates = (getattr(layer, "metadata", {}).get("render_fps") for layer in _layers(env))
            fps = next((rate for rate in rates if rate and math.isfinite(rate)), DEFAULT_FPS)
            is_gif = path.suffix.lower() == ".gif"
            timing: Any = {"duration": 1000 / fps, "loop": 0} if is_gif else {"fps": fps, "macro_block_size": 2}
            path.parent.mkdir(parents=True, exist_ok=True)
            writer = exits.enter_context(imageio.get_writer(scratch, **timing))
        writer.append_data(frame if frame.dtype.kind == "f" else frame.astype(np.uint8))
        count += 1

    try:
        with ExitStack() as exits:
            yield draw
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
    print(f"Wrote {path} ({count} frames).")


def _layers(env: Any) -> list[Any]:
    """The env and all that it wraps. A wrapper of several agents need not pass `render` on."""
    inner = vars(env).get("env")
    return [env, *(_layers(inner) if hasattr(inner, "step") else ())]
