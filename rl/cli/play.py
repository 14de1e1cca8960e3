"""`rl play`."""

import argparse
import os
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium as gym

from rl.algorithms.algorithm_config import AlgorithmConfig
from rl.arena import play_against, play_episode
from rl.cli.saved_env import evaluation_env
from rl.env.open_spiel import OpenSpielEnv
from rl.extras import missing_extra, require_extra
from rl.ops.seeding import derive_seed
from rl.policy import Policy, policy_in
from rl.training.saving import open_algorithm, saved_config


def run(args: argparse.Namespace) -> int:
    saved = open_algorithm(args.checkpoint, args.trust)
    policy, config = policy_in(saved, args.module_id, args.seed), saved_config(saved)
    with closing(evaluation_env(config)) as env:
        if isinstance(env, OpenSpielEnv):
            if args.video:
                raise ValueError("--video is for Gymnasium envs. A game is played in the terminal.")
            try:
                for game in range(args.episodes):
                    play_against(env, policy, args.seat or 0, derive_seed(args.seed, game), args.simulations)
            except EOFError:
                print("\nYou left the game.")
            return 0
        if not isinstance(env, gym.Env) or args.seat is not None or args.simulations:
            raise ValueError(
                "rl play takes an OpenSpiel game, or a Gymnasium env without --seat and --simulations. Try rl eval."
            )
    _watch(args, config, policy)
    return 0


def _watch(args: argparse.Namespace, config: AlgorithmConfig, policy: Policy) -> None:
    has_screen = sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    video = Path(args.video or "episode.mp4") if args.video or not has_screen else None
    if video and video.suffix.lower() not in (".mp4", ".gif"):
        raise ValueError(f"--video {video} must end in .mp4 or .gif.")
    if video and not args.video and video.exists():
        raise ValueError(f"There is no screen, and {video} exists already. Name a file with --video.")
    if video:
        require_extra("video", "Writing a video")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    try:
        with closing(evaluation_env(config, render_mode="rgb_array" if video else "human")) as env:
            frames: list[Any] = []
            for episode in range(args.episodes):
                record = (lambda: frames.append(env.render())) if video else None
                total = play_episode(env, policy, derive_seed(args.seed, episode), record)
                print(f"episode {episode + 1}: return {total:.1f}")
            if video:
                _write_video(video, frames, env.metadata.get("render_fps", 30))
    except (gym.error.DependencyNotInstalled, ImportError) as error:
        raise missing_extra("video", "Rendering", error) from error


def _write_video(path: Path, frames: list[Any], fps: float) -> None:
    import imageio.v2 as imageio

    if frames[0] is None:
        raise ValueError("The env drew nothing. It must support render_mode='rgb_array'.")
    timing: dict[str, Any] = (
        {"duration": 1000 / fps, "loop": 0} if path.suffix.lower() == ".gif" else {"fps": fps, "macro_block_size": 2}
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    imageio.mimwrite(path, frames, **timing)
    print(f"Wrote {path} ({len(frames)} frames).")
