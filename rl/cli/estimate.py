"""`rl eval --data`."""

import argparse
import json
from typing import Any

from rl.offline.estimates import describe, estimate_return
from rl.policy import Policy

_FOR_PLAYING = ("against", "episodes", "record", "simulations", "response_steps")


def run(args: argparse.Namespace, config: Any, policy: Policy) -> int:
    """A table's columns are named as the run's own data was, unless `--set` says otherwise."""
    if given := next((name for name in _FOR_PLAYING if vars(args).get(name)), None):
        raise ValueError(f"--data plays no episodes, so --{given.replace('_', '-')} does not apply. Leave it out.")
    report = estimate_return(
        policy,
        args.data,
        gamma=config.gamma if args.gamma is None else args.gamma,
        explore=args.explore,
        schema=vars(config).get("input_read_schema"),
        decimal=vars(config).get("input_decimal", "."),
        seed=args.seed,
    )
    print(json.dumps(report) if args.json else describe(report))
    return 0
