"""A runner that plays nothing: it reads episodes from files."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import methodcaller
from typing import Any

import numpy as np
import torch

from rl.core.learner.minibatches import DeviceBatch
from rl.core.rl_module.rl_module import Columnar, RLModule
from rl.core.rl_module.spec import Blueprint
from rl.data import tree
from rl.data.batch import Batch
from rl.data.columns import Columns
from rl.data.samples import Samples
from rl.data.tree import Tree
from rl.env.episode import MappingFn, MultiAgentEpisode
from rl.env_runners.collector import sampler_of
from rl.env_runners.env_runner import Fragment
from rl.env_runners.env_runner_group import EnvRunnerGroup
from rl.env_runners.envs import EnvDescription
from rl.env_runners.module_sampler import ModuleSampler
from rl.env_runners.pool import PoolConfig
from rl.errors import BadEnvData
from rl.metrics import MetricsLogger
from rl.offline.as_seen import as_seen
from rl.offline.dataset import Dataset
from rl.offline.stream import Piece, Share, Stream
from rl.ops.seeding import derive_seed
from rl.runtime import Ref, Runtime
from rl.runtime.threads import threads_for
from rl.weights import WeightsHandle

EPISODES_PER_PASS = 16  # Bounds the memory of an evaluation.


@dataclass(frozen=True, kw_only=True)
class ReaderConfig:
    data: Dataset
    description: EnvDescription
    share: Share
    window_bytes: int
    piece_length: int | None  # None for whole episodes.
    seed: int | None


class DataReader:
    """Stands in for an `EnvRunner` in an `EnvRunnerGroup`. It opens the data when it is first asked for some."""

    def __init__(self, config: ReaderConfig, worker_index: int, restarts: int, share: Callable[[Any], Ref]) -> None:
        self.config, self.worker_index, self._share = config, worker_index, share
        self._own = replace(config.share, index=max(0, worker_index - 1))
        self._seed = derive_seed(config.seed, "reader", worker_index, restarts)
        self._samplers: dict[str, ModuleSampler] = {}
        self._stream: Stream | None = None
        self.metrics = MetricsLogger(forwarding=True)

    @property
    def modules(self) -> dict[str, RLModule]:
        return {module_id: sampler.actor.module for module_id, sampler in self._samplers.items()}

    def describe(self, with_state: bool = False) -> EnvDescription:
        return self.config.description

    def set_modules(
        self,
        added: Mapping[str, Blueprint],
        removed: Sequence[str],
        mapping_fn: MappingFn,
        weights: Sequence[WeightsHandle],
    ) -> None:
        self._mapping_fn = mapping_fn
        self._samplers = {key: sampler for key, sampler in self._samplers.items() if key not in removed}
        # The data has masks as a column, where an env has them in its infos.
        self._samplers |= {
            key: ModuleSampler(key, replace(own, mask_in_info=False), self._seed) for key, own in added.items()
        }
        self.load_weights(weights)
        needs_history = any(sampler.actor.needs_history for sampler in self._samplers.values())
        reason = self.config.data.needs_ends or "A recurrent module, or a connector with a memory," * needs_history
        self._data, old = replace(self.config.data, needs_ends=reason), self._stream
        length = None if needs_history else self.config.piece_length
        self._stream = Stream(self._data, self._own, self.config.window_bytes, length, self._seed)
        if old:
            self._stream.set_state(old.get_state())

    def load_weights(self, handles: Sequence[WeightsHandle]) -> None:
        for handle in handles:
            self._samplers[handle.key].load(handle)

    def sample(self, num_timesteps: int) -> Fragment:
        """At least `num_timesteps` rows, in shuffled pieces of episodes."""
        assert self._stream
        samples = Samples()
        for sampler, batch in self._batches(self._stream.take(num_timesteps), training=True).items():
            sampler.deliver(batch, samples, self._share)
            samples.env_steps += len(batch)
        self.metrics.log_value("num_passes_over_data", self._stream.passes, reduce="min")
        return Fragment(samples, [], self.metrics.drain())

    def one_pass(self, rows: int) -> Iterator[dict[str, Batch]]:
        """All its episodes once, in order, as batches by module id of about `rows` rows together."""
        pieces, size = [], 0
        for found in itertools.chain(self._own.episodes(self._data), [None]):
            if found:
                pieces.append(Piece(found.episode, 0, len(found.episode)))
                size += len(found.episode)
            if pieces and (size >= rows or not found):
                batches = self._batches(pieces, training=False)
                for sampler, batch in batches.items():
                    sampler.deliver(batch, Samples(), self._share)  # Connectors may change its rewards.
                yield {sampler.module_id: batch for sampler, batch in batches.items()}
                pieces, size = [], 0

    def evaluate(self, num_episodes: int) -> Fragment:
        """How well the modules predict the actions of the first `num_episodes`, or of all if there are fewer."""
        episodes = (found.episode for found in itertools.islice(self._own.episodes(self._data), num_episodes))
        samples, sums, rows = Samples(), Counter[Any](), Counter[Any]()
        while pieces := [Piece(e, 0, len(e)) for e in itertools.islice(episodes, EPISODES_PER_PASS)]:
            self.metrics.log_value("num_episodes_read", len(pieces), reduce="sum")
            for sampler, batch in self._batches(pieces, training=False).items():
                samples.env_steps += len(batch)
                for name, values in _agreement(sampler.actor.module, batch).items():
                    for key in (name,), (f"module_{name}", sampler.module_id):
                        sums[key] += values.sum(dtype=float)
                        rows[key] += len(values)
        if not samples.env_steps:
            raise BadEnvData(f"{self._data.inputs} has no episode to evaluate on. Raise holdout_share, or give an env.")
        for key in sums:
            self.metrics.log_value(key, sums[key] / rows[key], reduce="mean")
        return Fragment(samples, [], self.metrics.drain())

    def get_state(self) -> dict[str, Any]:
        assert self._stream
        connectors = {
            key: [c.get_runner_state() for c in sampler.actor.connectors] for key, sampler in self._samplers.items()
        }
        return {"stream": self._stream.get_state(), "connectors": connectors}

    def set_state(self, state: Mapping[str, Any]) -> None:
        assert self._stream
        self._stream.set_state(state["stream"])
        for module_id, own in state["connectors"].items():
            for connector, saved in zip(self._samplers[module_id].actor.connectors, own):
                connector.set_runner_state(saved)

    def _batches(self, pieces: Sequence[Piece], training: bool) -> dict[ModuleSampler, Batch]:
        by_lane = defaultdict(list)
        for piece in pieces:
            episode = MultiAgentEpisode(piece.episode.id_, self._mapping_fn, piece.episode.id_)
            by_lane[sampler_of(self._samplers, episode.module_for(piece.episode.agent_id))].append(piece)
        for sampler in by_lane:
            sampler.actor.prepare(explore=False, training=training)
        with threads_for(0):
            return {
                sampler: as_seen(sampler.actor, own, self.config.description.mask_in_info)
                for sampler, own in by_lane.items()
            }


class DataReaderGroup(EnvRunnerGroup):
    """Each reader has a share of the data. A checkpoint keeps their positions, for as many readers as saved it."""

    def __init__(self, runtime: Runtime, reader: ReaderConfig, pool: PoolConfig, max_lag: int | str) -> None:
        super().__init__(runtime, reader, pool, max_lag=max_lag, runner_class=DataReader)  # type: ignore[arg-type]
        self._count = reader.share.count

    def get_runner_states(self) -> list[Any]:
        return self.foreach_env_runner(methodcaller("get_state"))

    def set_runner_states(self, states: Sequence[Any]) -> None:
        def restore(reader: Any) -> None:
            reader.set_state(states[max(0, reader.worker_index - 1)])

        if len(states) == self._count:
            self.foreach_env_runner(restore)


def _agreement(module: RLModule, batch: Batch) -> dict[str, np.ndarray]:
    """Per row: the recorded action's log-prob, and whether the greedy one equals it or how far off it is."""
    if not any(True for _ in module.parameters()):  # A heuristic module has no distribution.
        return {}

    def evaluate(columns: Columnar) -> tuple[torch.Tensor, Tree]:
        logits = module.forward_inference(columns)[Columns.ACTION_DIST_INPUTS]
        policy = module.get_inference_action_dist_cls().from_logits(logits)
        return policy.logp(columns[Columns.ACTIONS]), policy.mode()

    log_probs, greedy = DeviceBatch(batch, module, torch.device("cpu")).per_row(evaluate)
    gaps = [
        gap.reshape(len(batch), -1)
        for _, gap in tree.leaves(tree.tree_map(np.subtract, greedy, batch[Columns.ACTIONS]))
    ]
    found = {"action_logp_mean": log_probs}
    if choices := [gap for gap in gaps if gap.dtype.kind != "f"]:
        found["action_accuracy"] = ~np.concatenate(choices, 1).any(1)
    if numbers := [gap for gap in gaps if gap.dtype.kind == "f"]:
        found["action_squared_error"] = np.square(np.concatenate(numbers, 1)).mean(1)
    return found
