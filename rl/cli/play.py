"""`rl play`."""

import argparse
from contextlib import closing

import gymnasium as gym

from rl.arena import play_against
from rl.cli.saved_env import evaluation_env
from rl.cli.saved_run import config_to_evaluate
from rl.cli.watch import watch
from rl.env.multi_agent_env import MultiAgentEnv
from rl.env.open_spiel import OpenSpielEnv
from rl.ops.seeding import derive_seed
from rl.policy import policy_in, refuse_language_model
from rl.training.saving import open_algorithm


def run(args: argparse.Namespace) -> int:
    saved = open_algorithm(args.checkpoint, args.trust)
    refuse_language_model(saved)
    config = config_to_evaluate(saved, args)
    with closing(evaluation_env(config)) as env:
        if isinstance(env, OpenSpielEnv):
            if args.video:
                raise ValueError("--video is for envs that draw themselves. A game is played in the terminal.")
            policy = policy_in(saved, args.module_id, args.seed)
            try:
                for game in range(args.episodes):
                    play_against(env, policy, args.seat or 0, derive_seed(args.seed, game), args.simulations)
            except EOFError:
                print("\nYou left the game.")
            return 0
        if args.seat is not None or args.simulations:
            raise ValueError("--seat and --simulations are for an OpenSpiel game. Leave them out.")
        if not isinstance(env, gym.Env | MultiAgentEnv):
            raise ValueError("rl play shows one env, and this run has only a vector env. Try rl eval.")
    watch(args, saved, config, isinstance(env, MultiAgentEnv))
    return 0
