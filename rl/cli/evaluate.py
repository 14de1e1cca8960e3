"""`rl eval`."""

import argparse
import json
import math
from contextlib import ExitStack, closing
from statistics import fmean, stdev
from typing import Any

from rl.algorithms.algorithm_config import AlgorithmConfig
from rl.checkpoint.checkpoint import Checkpoint
from rl.cli.games import evaluate_game
from rl.cli.saved_env import evaluation_env, is_game
from rl.cli.saved_run import config_to_evaluate, restored
from rl.policy import policy_in, refuse_language_model
from rl.training.assembly import evaluation_config
from rl.training.saving import open_algorithm

DEFAULT_EPISODES = 100


def run(args: argparse.Namespace) -> int:
    saved = open_algorithm(args.checkpoint, args.trust)
    refuse_language_model(saved)
    config = config_to_evaluate(saved, args)
    if args.data:
        from rl.cli import estimate  # It imports pyarrow.

        return estimate.run(args, config, policy_in(saved, args.module_id, args.seed))
    if args.gamma is not None:
        raise ValueError("--gamma is the discount of an estimate from --data. Give that, or leave it out.")
    args.episodes = args.episodes or DEFAULT_EPISODES
    with ExitStack() as exits:
        env: Any = exits.enter_context(closing(evaluation_env(config))) if evaluation_config(config).env else None
        if args.record and env is None:
            raise ValueError("--record needs an env to play in, and this run had none. Leave it out.")
        is_match = is_game(env) and (args.against or args.module_id or hasattr(env, "game") or config.use_league)
        if is_match or args.simulations or args.response_steps:
            report, text = evaluate_game(args, config, env, policy_in(saved, args.module_id, args.seed))
        elif args.against or args.module_id:
            raise ValueError("--against and --module are for games whose players have the same spaces. Leave them out.")
        else:
            report, text = _returns(args, saved, config)
    print(json.dumps(report) if args.json else text + f"\nRecorded in {args.record}" * bool(args.record))
    return 0


def _returns(args: argparse.Namespace, saved: Checkpoint, config: AlgorithmConfig) -> tuple[dict[str, Any], str]:
    with restored(saved, config, args, output=args.record) as algorithm:
        metrics = algorithm.evaluate()["env_runners"]
        assert algorithm.eval_env_runner_group
        returns = [episode.total for episode in algorithm.eval_env_runner_group.recent_episodes]
    if not returns:  # Without an env, it has read episodes that it was not trained on.
        report = {key: value for key, value in metrics.items() if key.startswith("action_") or key.endswith("_read")}
        return report, "  ".join(f"{key} {value:.4g}" for key, value in report.items())
    mean = fmean(returns)
    margin = 1.96 * stdev(returns) / math.sqrt(len(returns)) if len(returns) > 1 else None
    report = {
        "episodes": len(returns),
        "confidence_interval": None if margin is None else [mean - margin, mean + margin],
        **{
            key: value
            for key, value in metrics.items()
            if "episode_" in key or key in ("num_episodes_cut", "success_rate")
        },
    }
    cut = (
        f"\n{count} of them were cut at {metrics['episode_len_max']:,} steps"
        if (count := metrics.get("num_episodes_cut"))
        else ""
    )
    interval = "" if margin is None else f"95% confidence interval {mean - margin:.1f} to {mean + margin:.1f}; "
    return report, (
        f"return {mean:.1f} over {len(returns)} episodes "
        f"({interval}lowest {min(returns):.1f}, highest {max(returns):.1f}){cut}"
    )
