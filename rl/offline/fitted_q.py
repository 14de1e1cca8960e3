"""Fitted Q evaluation (Le et al. 2019): a policy's action values, by regression on recorded transitions."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from rl.core.learner.adam import Adam
from rl.data.tensors import to_torch

WIDTH, BATCH, LEARNING_RATE = 64, 128, 3e-3
LEAST_STEPS, STEPS_PER_BACKUP = 2000, 20
NEGLIGIBLE = 0.005  # A reward whose discount is below this needs no backup.


@dataclass
class Transitions:
    """`features` has a row per point: each row of data, then each episode's last observation.

    `choices` is what the policy does at each point: the chances of discrete actions, or `[points, samples, size]`.
    """

    features: np.ndarray
    choices: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    discounts: np.ndarray
    next_points: np.ndarray
    offsets: np.ndarray  # Where each episode's rows start, and where the last ones end.


class Critics(nn.Module):
    """Several independent networks, which run as one."""

    def __init__(self, count: int, sizes: list[int], rng: np.random.Generator) -> None:
        super().__init__()
        draws = [rng.uniform(-1, 1, (count, inputs + 1, outputs)) / inputs**0.5 for inputs, outputs in pairwise(sizes)]
        self.weights = nn.ParameterList(to_torch(own[:, 1:].copy()) for own in draws)
        self.biases = nn.ParameterList(to_torch(own[:, :1].copy()) for own in draws)

    def forward(self, x: Tensor) -> Tensor:
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases)):
            x = torch.baddbmm(bias, x.relu() if layer else x, weight)
        return x


def fitted_values(
    data: Transitions, gamma: float, horizon: int, counts: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The mean value of the episodes' first states, by a critic for each row of `counts` [R, episodes].

    That row weighs the episodes that the critic is fitted to. Rewards count up to `horizon` steps ahead.
    """
    backups = min(horizon, math.ceil(math.log(NEGLIGIBLE, gamma)) if 0 < gamma < 1 else horizon) + 1
    steps = max(LEAST_STEPS, STEPS_PER_BACKUP * backups)
    interval = max(STEPS_PER_BACKUP, steps // (4 * backups))
    # A network learns best when its outputs are near 1.
    scale = float(np.sqrt(np.square(data.rewards).mean()) * np.sum(gamma ** np.arange(backups)) / 2) or 1.0
    spread = data.features.std(0)
    features = to_torch((data.features - data.features.mean(0)) / np.where(spread > 0, spread, 1))
    choices, actions, rewards, discounts, next_points = to_torch(
        (data.choices, data.actions, data.rewards / scale, data.discounts, data.next_points)
    )
    is_discrete, count = choices.ndim == 2, len(counts)
    inputs, outputs = (0, choices.shape[1]) if is_discrete else (choices.shape[2], 1)
    critics, targets = (Critics(count, [features.shape[1] + inputs, WIDTH, WIDTH, outputs], rng) for _ in range(2))
    optimizer = Adam(critics.parameters())

    def value(network: Critics, points: Tensor, sample: int) -> Tensor:
        if is_discrete:
            return (network(features[points]) * choices[points]).sum(-1)
        return network(torch.cat([features[points], choices[points, sample % choices.shape[1]]], -1))[..., 0]

    lengths = np.diff(data.offsets)
    ends = (counts * lengths).cumsum(1)
    for step in range(steps):
        if step % interval == 0:
            targets.load_state_dict(critics.state_dict())
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(1, 2 * (1 - step / steps)) ** 2
            picks = rng.random((2, count, interval * BATCH))
            episodes = np.stack([own.searchsorted(pick * own[-1], "right") for own, pick in zip(ends, picks[0])])
            drawn = to_torch(data.offsets[episodes] + (picks[1] * lengths[episodes]).astype(int)).split(BATCH, 1)
        rows = drawn[step % interval]
        with torch.no_grad():
            wanted = rewards[rows] + discounts[rows] * value(targets, next_points[rows], step)
        if is_discrete:
            found = critics(features[rows]).gather(-1, actions[rows, None])
        else:
            found = critics(torch.cat([features[rows], actions[rows]], -1))
        critics.zero_grad()
        (found[..., 0] - wanted).square().mean(1).sum().backward()
        optimizer.step()

    samples = range(1 if is_discrete else choices.shape[1])
    with torch.no_grad():
        firsts = [own.expand(count, -1) for own in to_torch(data.offsets[:-1]).split(4096)]
        values = sum(torch.cat([value(critics, own, sample) for own in firsts], 1).numpy() for sample in samples)
    return (values * counts).sum(1) / counts.sum(1) * scale / len(samples)
