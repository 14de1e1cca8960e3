"""Playing strength from game results."""

import math

import numpy as np


def elo_ratings(points: np.ndarray) -> np.ndarray:
    """Bradley-Terry strengths on the Elo scale, with player 0 at 0.

    `points[i, j]` is what i scored against j, a draw being half. Every pair that met gets one more drawn
    game, which keeps the rating of an unbeaten player finite.
    """
    points = points + 0.5 * (points + points.T > 0)
    games = points + points.T
    strength = np.zeros(len(points))
    for _ in range(100):  # Newton's method, with steps of at most 1 so that it cannot overshoot far.
        expected = 1 / (1 + np.exp(strength[None] - strength[:, None]))
        curvature = games * expected * expected.T
        hessian = np.diag(curvature.sum(1) + 1e-9) - curvature
        step = np.linalg.solve(hessian[1:, 1:], (points - games * expected).sum(1)[1:])
        largest = np.abs(step).max(initial=0)
        strength[1:] += step / max(1, largest)
        if largest < 1e-6:
            break
    return strength * 400 / math.log(10)


def wilson_interval(score: float, games: int, z: float = 1.96) -> tuple[float, float]:
    """A 95% interval for a mean score in [0, 1]. Draws only lower the variance, so it errs on the wide side."""
    centre = score + z * z / (2 * games)
    half = z * math.sqrt(score * (1 - score) / games + z * z / (4 * games * games))
    return max(0.0, (centre - half) / (1 + z * z / games)), min(1.0, (centre + half) / (1 + z * z / games))
