"""DPO's loss, over micro-batches of whole pairs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl.algorithms.common.llm.learner import LLMLearner
from rl.core.learner.minibatches import DeviceBatch
from rl.core.rl_module.rl_module import Columnar
from rl.data.columns import Columns
from rl.llm.rollout import micro_batches
from rl.llm.rollout.preference_data import CHOSEN, PAIR
from rl.ops import preferences


class DPOLearner(LLMLearner):
    """The reference is the model as it was loaded. Each pair counts the same, whatever its length."""

    def pair_losses(self, *, config: Any, log_ratios: Tensor, lengths: Tensor) -> dict[str, Tensor]:
        """By result key, a value per pair. Both arguments are [pairs, 2], with the chosen reply first."""
        margin = log_ratios[:, 0] - log_ratios[:, 1]
        if config.loss == "ipo":
            loss = preferences.ipo(log_ratios[:, 0] / lengths[:, 0] - log_ratios[:, 1] / lengths[:, 1], config.beta)
        elif config.loss == "hinge":
            loss = preferences.hinge(margin, config.beta)
        else:
            loss = preferences.dpo(margin, config.beta, config.label_smoothing)
        chosen, rejected = (config.beta * log_ratios).unbind(1)
        return {"total_loss": loss, "chosen_reward": chosen, "rejected_reward": rejected, "accuracy": margin > 0}

    def needs_reference(self, config: Any) -> bool:
        return True

    def minibatches(self, config: Any, data: DeviceBatch, count: int) -> Iterator[tuple[Columnar, int]]:
        pairs = _pairs(data.columns)
        order = self._rng.permutation(len(pairs)) if config.shuffle_batch_per_epoch else np.arange(len(pairs))
        for picks in np.array_split(order, count):
            yield _take(data.columns, [pairs[pick] for pick in picks]) if len(picks) else {}, len(picks)

    def accumulate_gradients(self, module_id: str, minibatch: Columnar) -> None:
        config, sums = self.module_configs[module_id], Counter[str]()
        pieces: list[list[Tensor]] = []
        for pair in _pairs(minibatch) if minibatch else ():
            if (
                not pieces
                or (len(pieces[-1]) + 1) * max(map(len, [*pieces[-1], pair])) > config.max_tokens_per_micro_batch
            ):
                pieces.append([])
            pieces[-1].append(pair)
        own = [len(pieces) * (rank == self.peers.rank) for rank in range(self.peers.size)]
        pairs, *counts = self.peers.sum(sum(map(len, pieces)), *own)
        for index in range(int(max(counts))):
            # Sharded layers are gathered by all learners together, so one that has run out passes a blank through.
            is_real = index < len(pieces)
            piece = _take(minibatch, pieces[index]) if is_real else _blank(self.device)
            terms = self.pair_losses(config=config, **self._by_reply(module_id, piece))
            (terms["total_loss"].sum() * is_real / pairs * self.peers.size).backward()  # FSDP averages over learners.
            for name, term in terms.items():
                sums[name] += term.detach().sum() * is_real / pairs  # type: ignore[assignment]
        for name, value in zip(sums, self.peers.sum(*map(float, sums.values()))):
            self.metrics.log_value((module_id, name), value, reduce="mean")

    def _by_reply(self, module_id: str, piece: Columnar) -> dict[str, Tensor]:
        reference = self.reference_logp(module_id, piece)
        log_ratios = self.forward(module_id, piece)[Columns.ACTION_LOGP] - reference
        found, pair = piece[PAIR].unique_consecutive(return_inverse=True)
        reply = (2 * pair + ~piece[CHOSEN])[piece[Columns.LOSS_MASK]]
        return {
            "log_ratios": log_ratios.new_zeros(2 * len(found)).index_add(0, reply, log_ratios).view(-1, 2),
            "lengths": reply.bincount(minlength=2 * len(found)).clamp(min=1).view(-1, 2),
        }


def _pairs(columns: Columnar) -> Sequence[Tensor]:
    """Each pair's rows."""
    sizes = columns[PAIR].unique_consecutive(return_counts=True)[1]
    return torch.arange(len(columns[PAIR]), device=sizes.device).split(sizes.tolist())


def _take(columns: Columnar, pairs: Sequence[Tensor]) -> Columnar:
    rows = torch.cat(list(pairs))
    return {name: column[rows] for name, column in columns.items()}


def _blank(device: torch.device) -> Columnar:
    blank = micro_batches.blank(device)
    return blank | {PAIR: blank[Columns.LOSS_MASK].long() * 0, CHOSEN: blank[Columns.LOSS_MASK]}
