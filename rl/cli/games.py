"""`rl eval` for a game: a match, and what a best response wins."""

import argparse
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from rl.algorithms.algorithm_config import AlgorithmConfig
from rl.arena import MCTSPlayer, Player, PolicyPlayer, RandomPlayer, play_match, require_search
from rl.env.multi_agent_env import MultiAgentEnv
from rl.errors import suggest
from rl.ops.seeding import derive_seed
from rl.policy import Policy, load_policy
from rl.runtime.threads import threads_for

Report = tuple[dict[str, Any], str]  # For --json, and for reading.
RESPONSE_STEPS, RESPONSE_GAMES = 500_000, 4000


def evaluate_game(args: argparse.Namespace, config: AlgorithmConfig, env: Any, policy: Policy) -> Report:
    if args.simulations:
        require_search(env, policy, args.simulations)
        if config.default_algo == "BC":
            raise ValueError("--simulations needs a value head, and BC trains none. Train with MARWIL or AlphaZero.")
    is_exploitable = _is_exploitable(env)
    if args.response_steps and not is_exploitable:
        raise ValueError("--response-steps is for competitive games with hidden information. Leave it out.")
    with ExitStack() as exits, threads_for(0):
        played = env
        if args.record:
            from rl.offline.recording import RecordedMatch

            played = exits.enter_context(closing(RecordedMatch(env, args.record)))
        parts = [_match(args, played, policy) if len(MultiAgentEnv.agent_ids(env)) > 1 else _solo(args, played, policy)]
    if is_exploitable:
        parts += _exploitability(args, config, env, policy)
    return {key: value for report, _ in parts for key, value in report.items()}, "\n".join(text for _, text in parts)


def _match(args: argparse.Namespace, env: Any, policy: Policy) -> Report:
    against, hides = args.against or "random", _is_exploitable(env)
    samples = hides or bool(getattr(args, "explore", False))
    opponent = _opponent(against, env, policy, derive_seed(args.seed, "opponent"), args.trust)
    openings = isinstance(opponent, PolicyPlayer) and not hides  # Two greedy players would repeat one game.
    player = PolicyPlayer(policy, samples, args.simulations)
    report = play_match(env, player, opponent, args.episodes, derive_seed(args.seed, "games"), openings)
    how = ", random openings" * openings + (f", {args.simulations} simulations" if args.simulations else "")
    lines = [f"{args.episodes} games against {against}, seats in turn{how}{', sampled moves' * samples}"]
    if hides:
        lines.append(f"winnings {_winnings(report)}")
    else:
        low, high = report["confidence_interval"]
        lines.append(f"wins {report['wins']}  draws {report['draws']}  losses {report['losses']}")
        lines.append(f"score {report['score']:.1%} (95% confidence interval {low:.1%} to {high:.1%}; a draw is half)")
    return {"against": against, **report}, "\n".join(lines)


def _solo(args: argparse.Namespace, env: Any, policy: Policy) -> Report:
    if args.against:
        raise ValueError(f"{env.game} has one player. Leave --against out.")
    player = PolicyPlayer(policy, simulations=args.simulations)
    match = play_match(env, player, player, args.episodes, derive_seed(args.seed, "games"))
    report = {"episode_return_mean": match["winnings"], "confidence_interval": match["winnings_interval"]}
    text = f"{args.episodes} games with {args.simulations} simulations\nreturn {_winnings(match)}"
    return {"episodes": args.episodes, **report}, text


def _exploitability(args: argparse.Namespace, config: AlgorithmConfig, env: Any, policy: Policy) -> list[Report]:
    """The exact figure if there is one. A trained best response takes its place, unless an opponent was named."""
    from rl.algorithms.ppo.best_response import trained_best_response
    from rl.games.exploitability import GameTree, why_not_exact
    from rl.games.network import GameNetwork, why_not_positional

    if obstacle := why_not_exact(env) or why_not_positional(policy.actor):
        parts: list[Report] = [({"exploitability": None}, f"The exploitability is not computed, because {obstacle}.")]
    else:
        value = GameTree(env).exploitability([GameNetwork(policy.actor, env)] * len(env.possible_agents))
        parts = [({"exploitability": value}, f"exploitability {value:.4f} per game (exact; 0 is an equilibrium)")]
    if steps := args.response_steps or (RESPONSE_STEPS if obstacle and not args.against else 0):
        match = trained_best_response(config, policy, steps, RESPONSE_GAMES, derive_seed(args.seed, "response"))
        report = {"best_response_winnings": match["winnings"], "best_response_interval": match["winnings_interval"]}
        parts.append((report, f"A best response trained for {steps:,} steps wins {_winnings(match)}."))
    return parts


def _is_exploitable(env: Any) -> bool:
    return bool(getattr(env, "is_exploitable", False))


def _winnings(match: dict[str, Any]) -> str:
    interval = match["winnings_interval"]
    spread = f" (95% confidence interval {interval[0]:+.3f} to {interval[1]:+.3f})" if interval else ""
    return f"{match['winnings']:+.3f} per game{spread}"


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
    return PolicyPlayer(other, _is_exploitable(env))
