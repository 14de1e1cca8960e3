"""`rl eval`."""

import argparse
import json
import math
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from rl.algorithms.algorithm import Algorithm
from rl.algorithms.algorithm_config import AlgorithmConfig
from rl.arena import MCTSPlayer, Player, PolicyPlayer, RandomPlayer, play_match
from rl.cli.saved_env import evaluation_env, is_game
from rl.errors import suggest
from rl.ops.seeding import derive_seed
from rl.policy import Policy, load_policy, policy_in, refuse_language_model
from rl.runtime.threads import threads_for
from rl.training.assembly import evaluation_config
from rl.training.saving import open_algorithm, saved_config

DEFAULT_EPISODES = 100


def run(args: argparse.Namespace) -> int:
    saved = open_algorithm(args.checkpoint, args.trust)
    refuse_language_model(saved)
    config = saved_config(saved)
    args.episodes = args.episodes or DEFAULT_EPISODES
    with ExitStack() as exits:
        env: Any = exits.enter_context(closing(evaluation_env(config))) if evaluation_config(config).env else None
        if args.record and env is None:
            raise ValueError("--record needs an env to play in, and this run had none. Leave it out.")
        if is_game(env) and (args.against or args.module_id or hasattr(env, "game") or config.use_league):
            if args.record:
                from rl.offline.recording import RecordedMatch

                env = exits.enter_context(closing(RecordedMatch(env, args.record)))
            with threads_for(0):
                report, text = _match(args, env, policy_in(saved, args.module_id, args.seed))
        elif args.against or args.module_id:
            raise ValueError("--against and --module are for games whose players have the same spaces. Leave them out.")
        else:
            report, text = _returns(args, config)
    print(json.dumps(report) if args.json else text + f"\nRecorded in {args.record}" * bool(args.record))
    return 0


def _match(args: argparse.Namespace, env: Any, policy: Policy) -> tuple[dict[str, Any], str]:
    against = args.against or "random"
    opponent = _opponent(against, env, policy, derive_seed(args.seed, "opponent"), args.trust)
    openings = isinstance(opponent, PolicyPlayer)  # Two greedy players would repeat one game.
    report = play_match(env, PolicyPlayer(policy), opponent, args.episodes, derive_seed(args.seed, "games"), openings)
    low, high = report["confidence_interval"]
    return {"against": against, **report}, (
        f"{args.episodes} games against {against}, seats in turn{', random openings' * openings}\n"
        f"wins {report['wins']}  draws {report['draws']}  losses {report['losses']}\n"
        f"score {report['score']:.1%} (95% confidence interval {low:.1%} to {high:.1%}; a draw is half)"
    )


def _opponent(name: str, env: Any, policy: Policy, seed: int, trust: bool) -> Player:
    kind, _, simulations = name.lower().partition(":")
    if name.lower() == "random":
        return RandomPlayer(seed)
    if kind == "mcts" and simulations.isdecimal() and int(simulations) > 1:
        return MCTSPlayer(env, int(simulations), seed)
    if not (Path(name).expanduser().exists() or Path(name).name == "best"):
        raise ValueError(
            f"--against {name} is neither random, mcts:N with N of at least 2, nor a checkpoint."
            f"{suggest(name, ['random', 'mcts:100'])}"
        )
    other = load_policy(name, seed=seed, trust=trust)
    if (other.observation_space, other.action_space) != (policy.observation_space, policy.action_space):
        raise ValueError(f"--against {name} was trained on another game: it observes {other.observation_space}.")
    return PolicyPlayer(other)


def _returns(args: argparse.Namespace, config: AlgorithmConfig) -> tuple[dict[str, Any], str]:
    here = {"num_env_runners": 0, "num_learners": 0, "num_gpus_per_learner": 0, "num_gpus_per_env_runner": 0}
    once = {
        "evaluation_num_env_runners": 0,
        "evaluation_parallel_to_training": False,
        "evaluation_duration": args.episodes,
        "output": None,  # Never into the training run's recordings.
        "evaluation_config": {**(config.evaluation_config or {}), "output": args.record},
    }
    seed = derive_seed(args.seed, "eval")  # With the run's own, it would go on with the run's episodes.
    with Algorithm.from_checkpoint(args.checkpoint, trust=args.trust, seed=seed, **here, **once) as algorithm:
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
        **{key: value for key, value in metrics.items() if "episode_" in key},
    }
    interval = "" if margin is None else f"95% confidence interval {mean - margin:.1f} to {mean + margin:.1f}; "
    return report, (
        f"return {mean:.1f} over {len(returns)} episodes "
        f"({interval}lowest {min(returns):.1f}, highest {max(returns):.1f})"
    )
