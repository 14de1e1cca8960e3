"""`rl play`."""

import argparse
import os
import sys
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from statistics import fmean
from typing import Any

import gymnasium as gym

from rl.arena import PolicyPlayer, play_episode, play_game
from rl.cli.saved_env import saved_env
from rl.env.open_spiel import OpenSpielEnv
from rl.ops.seeding import derive_seed
from rl.policy import Policy, load_policy

INSTALL_VIDEO = "Install the video extra: pip install '.[video]' in the project's folder."


def run(args: argparse.Namespace) -> int:
    policy = load_policy(args.checkpoint, args.module_id)
    with closing(saved_env(args.checkpoint)) as env:
        if isinstance(env, OpenSpielEnv):
            if args.video:
                raise ValueError("--video is for Gymnasium envs. A game is played in the terminal.")
            try:
                for game in range(args.episodes):
                    play_against(env, policy, args.seat or 0, derive_seed(args.seed, game))
            except EOFError:
                print("\nYou left the game.")
            return 0
        if not isinstance(env, gym.Env) or args.seat is not None:
            raise ValueError("rl play takes an OpenSpiel game, or a Gymnasium env without --seat. Try rl eval.")
    _watch(args, policy)
    return 0


class Person:
    """Whoever is at the terminal."""

    def new_game(self) -> None:
        pass

    def move(self, env: Any, agent: Any, obs: Any, info: Mapping[str, Any], reward: float) -> int:
        names = {action: env.position.action_to_string(agent, action) for action in env.position.legal_actions(agent)}
        print(f"\n{env.describe_for(agent)}")
        print("Legal moves:", ", ".join(f"{action} ({name})" for action, name in names.items()))
        choices = {name.lower(): action for action, name in names.items()} | {str(action): action for action in names}
        while (answer := input("Your move, or q to quit: ").strip().lower()) not in choices:
            if answer in ("q", "quit"):
                raise EOFError
            print(f"{answer!r} is not a legal move. Type one of {', '.join(map(str, names))}.")
        return int(choices[answer])


class _Announcing(PolicyPlayer):
    def move(self, env: Any, agent: Any, obs: Any, info: Mapping[str, Any], reward: float) -> Any:
        action = super().move(env, agent, obs, info, reward)
        if env.hides_nothing:
            print(f"Player {agent} plays {env.position.action_to_string(agent, action)}.")
        return action


def play_against(env: OpenSpielEnv, policy: Policy, seat: int, seed: int) -> None:
    """One game in the terminal, with `policy` in every other seat."""
    if seat not in env.agent_ids():
        raise ValueError(f"--seat {seat} is no player of {env.game}. Choose from {env.agent_ids()}.")
    print(f"You are player {seat} in {env.game}.")
    opponent = _Announcing(policy)
    returns = play_game(env, {agent: Person() if agent == seat else opponent for agent in env.agent_ids()}, seed)
    own = returns.pop(seat)
    print(f"\n{env.render().rstrip()}")
    if returns:
        others = fmean(returns.values())
        print("You win." if own > others else "You lose." if own < others else "A draw.", end=" ")
    print(f"Your return is {own:g}.")


def _watch(args: argparse.Namespace, policy: Policy) -> None:
    has_screen = sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    video = Path(args.video or "episode.mp4") if args.video or not has_screen else None
    if video and video.suffix.lower() not in (".mp4", ".gif"):
        raise ValueError(f"--video {video} must end in .mp4 or .gif.")
    if video and not args.video and video.exists():
        raise ValueError(f"There is no screen, and {video} exists already. Name a file with --video.")
    if video:
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    try:
        with closing(saved_env(args.checkpoint, render_mode="rgb_array" if video else "human")) as env:
            frames: list[Any] = []
            for episode in range(args.episodes):
                record = (lambda: frames.append(env.render())) if video else None
                total = play_episode(env, policy, derive_seed(args.seed, episode), record)
                print(f"episode {episode + 1}: return {total:.1f}")
            if video:
                _write_video(video, frames, env.metadata.get("render_fps", 30))
    except (gym.error.DependencyNotInstalled, ImportError) as error:
        raise ValueError(f"Rendering needs another package ({error}). {INSTALL_VIDEO}") from error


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
