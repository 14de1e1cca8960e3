"""`rl check`: the env as training would step it, with random actions."""

import argparse
import time
import warnings
from collections.abc import Iterator
from contextlib import closing
from statistics import fmean
from typing import Any

import numpy as np
from gymnasium import spaces

from rl.cli.plan import make_plan
from rl.core.rl_module import RandomRLModule
from rl.core.rl_module.layers import Conv, Tokens, part_for
from rl.core.rl_module.model_config import parse_model_config
from rl.core.rl_module.spec import Blueprint
from rl.data import tree
from rl.data.batch import Batch
from rl.data.columns import Columns
from rl.env.external import ExternalEnv
from rl.env.registry import resolve
from rl.env.spaces import at, bounded, channels_come_first, has_mask, leaf_spaces, without_mask
from rl.env_runners.config import EnvRunnerConfig
from rl.env_runners.env_runner import EnvRunner
from rl.env_runners.envs import EnvDescription
from rl.training.assembly import share_of

MOST_SECONDS, FRAGMENT, COPIES = 20.0, 256, 2
LARGE = 100.0  # Beyond this size, an input saturates a fresh network, and a reward swamps the policy's loss.


def run(args: argparse.Namespace) -> int:
    config = make_plan(_WithoutOptions(**vars(args))).config
    config.validate()
    if config.env is ExternalEnv:
        raise ValueError("An ExternalEnv is played by its simulators. The server checks each of their requests.")
    check = _Check(config, args.seed or 0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            check.play(args.episodes)
        except Exception as error:  # Whatever the env raises is a finding.
            if args.traceback:
                raise
            check.errors.append(f"{type(error).__name__}: {error}")
    check.warnings += [str(own.message).replace("\x1b[33mWARN: ", "").replace("\x1b[0m", "") for own in caught]
    print(args.env)
    findings = [*(("warning", text) for text in check.warnings), *(("error", text) for text in check.errors)]
    for title, text in [*check.facts, *dict.fromkeys(findings)]:
        print(f"  {title:13}{text}")
    print("Training would fail." if check.errors else "It can be trained on." if findings else "Nothing is wrong.")
    return int(bool(check.errors))


class _WithoutOptions(argparse.Namespace):
    """The arguments of `rl train`, of which those that `rl check` lacks have not been given."""

    def __getattr__(self, name: str) -> None:
        return None


class _Check:
    """Agents with the same spaces share a module that acts at random."""

    def __init__(self, config: Any, seed: int) -> None:
        self.facts: list[tuple[str, str]] = []
        self.warnings: list[str] = []
        self.errors: list[str] = []
        self._modules: dict[Any, str] = {}  # By agent.
        self._model = parse_model_config(config.model_config, allow_other_keys=True)
        self._has_connectors, self._clips = bool(config.env_to_module_connector), bool(config.clip_rewards)
        plain = {"callbacks": (), "callback_functions": {}, "clip_rewards": False, "terminal_on_life_loss": False}
        how = {"num_envs_per_env_runner": COPIES, "batch_mode": "truncate_episodes", "in_evaluation": False}
        self._config = share_of(config, EnvRunnerConfig, env=resolve(config.env), seed=seed, **plain, **how)

    def play(self, count: int) -> None:
        with closing(EnvRunner(self._config)) as runner:
            blueprints = self._equip(runner)
            self._describe(runner.describe(), blueprints)
            episodes: list[Any] = []
            first, ends, steps, seconds = None, [], 0, 0.0
            while len(episodes) < count and seconds < MOST_SECONDS and steps < 100_000:
                size = FRAGMENT if steps and seconds < 1 else 16  # A slow env must not overrun the time by much.
                started = time.perf_counter()
                fragment = runner.sample(size)
                seconds, steps = seconds + time.perf_counter() - started, steps + size
                first, episodes = first or dict(fragment.samples), episodes + fragment.episodes
                for key, batch in fragment.samples.items():
                    ends.append(batch.terminated.any())
                    self.warnings += self._faults_in(batch, blueprints[key])
        self._describe_episodes(episodes, any(ends), steps)
        self.facts.append(("speed", f"{steps / seconds:,.0f} steps per second, over {steps:,} steps"))
        with closing(EnvRunner(self._config)) as runner:
            self._equip(runner)
            if not _are_same(first or {}, dict(runner.sample(16).samples)):
                self.warnings.append("One seed gave two different plays. Draw from the generator that reset() seeds.")

    def _equip(self, runner: EnvRunner) -> dict[str, Blueprint]:
        env = runner.describe()
        kinds: list[tuple[Any, Any]] = []
        modules = self._modules
        for agent, seen in env.observation_spaces.items():
            if (pair := (seen, env.action_spaces[agent])) not in kinds:
                kinds.append(pair)
            modules[agent] = str(kinds.index(pair))
        blueprints = {
            str(i): Blueprint(RandomRLModule, *pair, mask_in_info=env.mask_in_info) for i, pair in enumerate(kinds)
        }
        runner.set_modules(blueprints, (), lambda agent, episode: modules.get(agent, "0"), ())
        return blueprints

    def _describe(self, env: EnvDescription, blueprints: dict[str, Blueprint]) -> None:
        self.facts.append(("stepped", env.stepped))
        self.warnings += env.warnings
        for key, blueprint in blueprints.items():
            if env.is_multi_agent:
                self.facts.append(("agents", ", ".join(str(a) for a, own in self._modules.items() if own == key)))
            self._describe_spaces(blueprint.observation_space, blueprint.action_space, env)

    def _describe_spaces(self, seen: Any, acted: Any, env: EnvDescription) -> None:
        for path, leaf in leaf_spaces(without_mask(seen) if has_mask(seen) else seen):
            self.facts.append(("observation", f"{_named(path)}{_short(leaf)}, {self._treatment(leaf)}"))
        for path, leaf in leaf_spaces(acted):
            is_real = isinstance(leaf, spaces.Box) and leaf.low.dtype.kind == "f"
            note = "" if not is_real else ", scaled from [-1, 1]" if bounded(leaf).all() else ", unbounded"
            self.facts.append(("action", f"{_named(path)}{_short(leaf)}{note}"))
        self.facts.append(
            ("masks", "in the observation" if has_mask(seen) else "in the info" if env.mask_in_info else "none")
        )

    def _treatment(self, leaf: Any) -> str:
        if self._model.encoder is not None:
            return "for your encoder"
        part = part_for(leaf, self._model)
        if isinstance(part, Conv):
            order = self._model.channels_first
            is_first = len(leaf.shape) == 2 or (channels_come_first(leaf) if order is None else order)
            return f"an image for a CNN, channels {'first' if is_first else 'last'}"
        return "embedded" if isinstance(part, Tokens) else "a flat vector" if part.shift is None else "one-hot"

    def _faults_in(self, batch: Batch, blueprint: Blueprint) -> Iterator[str]:
        seen = blueprint.observation_space
        for path, leaf in leaf_spaces(without_mask(seen) if has_mask(seen) else seen):
            if isinstance(leaf, spaces.Box):
                values = np.asarray(at(batch[Columns.OBS], path))
                low, high = (np.clip(bound.astype(float), -3e38, 3e38).astype("f4") for bound in (leaf.low, leaf.high))
                if (values < low).any() or (values > high).any():
                    yield f"{_named(path)}An observation lies outside its bounds. Correct the space."
                if values.dtype.kind == "f" and np.abs(values).max() > LARGE and not self._has_connectors:
                    yield f"{_named(path)}Observations pass {LARGE:g} in size. rl.MeanStdFilter() normalises them."
        if np.abs(batch[Columns.REWARDS]).max() > LARGE and not (self._has_connectors or self._clips):
            yield f"Rewards pass {LARGE:g} in size. rl.RewardScaling() or clip_rewards brings them down."

    def _describe_episodes(self, episodes: list[Any], terminates: bool, steps: int) -> None:
        if not episodes:
            self.warnings.append(f"No episode ended in {steps:,} steps. If none ever does, set max_episode_steps.")
            return
        lengths, returns = [own.length for own in episodes], [own.total for own in episodes]
        self.facts += [
            ("episodes", f"{len(episodes)}, of {min(lengths)} to {max(lengths)} steps"),
            ("ends", "by termination" if terminates else "by truncation alone"),
            ("returns", f"{min(returns):.4g} to {max(returns):.4g} at random, {fmean(returns):.4g} on average"),
        ]
        if terminates and len(lengths) > 1 and min(lengths) == max(lengths):
            self.warnings.append(
                f"Every episode terminated after {lengths[0]} steps. If that is a time limit which the agent cannot "
                "observe, return it as truncated."
            )


def _are_same(first: dict[str, Batch], second: dict[str, Batch]) -> bool:
    def played(batches: dict[str, Batch]) -> list[Any]:
        columns = {key: (batch[Columns.OBS], batch[Columns.REWARDS]) for key, batch in batches.items()}
        return [leaf for _, leaf in tree.leaves(columns)]

    return first.keys() == second.keys() and all(map(np.array_equal, played(first), played(second)))


def _named(path: tuple[Any, ...]) -> str:
    return "/".join(map(str, path)) + ": " if path else ""


def _short(leaf: Any) -> str:
    if isinstance(leaf, spaces.Box):
        return f"{leaf.dtype} {list(leaf.shape)} from {leaf.low.min():.4g} to {leaf.high.max():.4g}"
    if isinstance(leaf, spaces.MultiDiscrete) and leaf.nvec.size > 8:
        return f"{leaf.nvec.size} choices, each of up to {leaf.nvec.max()}"
    return str(leaf)
