"""What a network and its search make of a position, as a table."""

import numpy as np

from rl.core.rl_module.actor import Actor
from rl.env.open_spiel import OpenSpielEnv
from rl.games.network import GameNetwork, why_not_positional
from rl.games.search import SearchResult

MOST_MOVES = 7


def position_view(actor: Actor, env: OpenSpielEnv, search: SearchResult | None) -> str:
    """The mover's best moves in `env.position`, a line each. Empty for a module that has no such view."""
    position, player = env.position, env.position.current_player()
    if search:
        columns = {"policy": search.priors[0], "search": search.probabilities[0]}
    elif not why_not_positional(actor):
        columns = {"policy": GameNetwork(actor, env).probabilities([position], [player])[0]}
    else:
        return ""
    moves = sorted(position.legal_actions(), key=lambda move: [-own[move] for own in reversed(columns.values())])
    rows = [["move", *columns, *(["visits", "value"] if search else [])]]
    for move in moves[:MOST_MOVES]:
        rows.append([position.action_to_string(player, move), *(f"{own[move]:.0%}" for own in columns.values())])
        if search:
            value = search.action_values[0, move]
            rows[-1] += [str(search.visits[0, move]), "-" if np.isnan(value) else f"{value:+.2f}"]
    width = max(len(row[0]) for row in rows)
    lines = [f"  {name:<{width}}" + "".join(f"{cell:>8}" for cell in cells) for name, *cells in rows]
    if search:
        lines.append(f"  It expects {search.values[0, 0]:+.2f}, and {search.network_values[0, 0]:+.2f} without search.")
    return "\n".join(lines) + "\n"
