"""AlphaZero: its loss, its settings and its step."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge, Le
from torch import Tensor

from rl.algorithms.algorithm import Algorithm
from rl.algorithms.algorithm_config import AlgorithmConfig
from rl.algorithms.alphazero.module import NUM_VALUES, VALUE_SCALE, AlphaZeroModule
from rl.algorithms.alphazero.runner import SEARCH_POLICY, SEARCH_VALUES, SearchRunner
from rl.config import Setting, section, sections, setter
from rl.config.types import NonNegativeFloat, Options, PositiveFloat, PositiveInt, ZeroToOne
from rl.core.learner import Learner
from rl.core.learner.minibatches import DeviceBatch
from rl.core.rl_module.rl_module import Columnar
from rl.data import tree
from rl.data.batch import Batch
from rl.data.columns import Columns
from rl.data.tensors import to_torch
from rl.env.open_spiel import OpenSpielEnv
from rl.env.registry import EnvContext, make_env
from rl.games.network import player_values
from rl.games.search import MOST_SIMULATIONS, require_searchable
from rl.games.symmetries import check_symmetries, symmetry_group
from rl.ops.losses import explained_variance, masked_mean, squared_error
from rl.ops.returns import generalized_advantages
from rl.runtime import Runtime


class AlphaZeroLearner(Learner):
    """The policy imitates the search. The value learns λ-returns over the search's values, which end in the result."""

    def build(self) -> None:
        self.replays: dict[str, Columnar] = {}  # Each module's latest positions. Several learners each keep their own.
        super().build()

    def train_modules(self, batches: Mapping[str, Batch | None], rows: Mapping[str, int]) -> dict[str, int]:
        drawn = {key: self._store_and_draw(key, batch) if (batch := batches[key]) else None for key in rows}
        counts = {key: count * self.module_configs[key].training_intensity for key, count in rows.items()}
        return super().train_modules(drawn, counts)

    def minibatches(self, config: Any, data: DeviceBatch, count: int) -> Iterator[tuple[Columnar, int]]:
        if config.symmetries:
            self._draw_images(config.symmetries, data.columns)
        return super().minibatches(config, data, count)

    def compute_loss_for_module(self, *, module_id: str, config: Any, batch: Columnar, fwd_out: Columnar) -> Tensor:
        module, mask = self.module[module_id], batch.get(Columns.LOSS_MASK)
        logits = fwd_out[Columns.ACTION_DIST_INPUTS]
        policy_loss = masked_mean(-(batch[SEARCH_POLICY] * logits.log_softmax(-1)).sum(-1), mask)
        values = player_values(module, batch, fwd_out.get(Columns.EMBEDDINGS))
        targets, scale = batch[Columns.VALUE_TARGETS][:, : values.shape[1]], module.model_config.get(VALUE_SCALE, 1.0)
        vf_loss = masked_mean(squared_error(values / scale, targets / scale).mean(-1), mask)
        if self.is_last_minibatch:
            report = {
                "policy_loss": policy_loss,
                "vf_loss": vf_loss,
                "vf_explained_var": explained_variance(targets[:, 0], values[:, 0], mask),
                "entropy": masked_mean(module.get_train_action_dist_cls().from_logits(logits).entropy(), mask),
            }
            self.metrics.log_dict(report, key=module_id, window=1)
        return policy_loss + config.vf_loss_coeff * vf_loss

    def remove_module(self, module_id: str) -> None:
        super().remove_module(module_id)
        self.replays.pop(module_id, None)

    def get_state(self) -> dict[str, Any]:
        is_stored = self.config.store_buffer_in_checkpoints and not self.peers.rank
        return {**super().get_state(), "positions": dict(self.replays) if is_stored else {}}

    def set_state(self, state: Mapping[str, Any]) -> None:
        super().set_state(state)
        self.replays = dict(state.get("positions", {}))

    def _store_and_draw(self, module_id: str, batch: Batch) -> Batch:
        """Add the batch to the replay with its value targets, and draw the rows that it has earned."""
        module, config = self.module[module_id], self.module_configs[module_id]
        values, bootstrap = batch[SEARCH_VALUES][:, 0], DeviceBatch(batch, module, self.device).bootstrap_values(module)
        gains = generalized_advantages(batch[Columns.REWARDS], values, batch.ends, bootstrap, 1.0, config.lambda_)
        new = {name: batch[name] for name in (Columns.OBS, Columns.ACTION_MASK, SEARCH_POLICY) if name in batch}
        new[Columns.VALUE_TARGETS] = np.column_stack([values + gains, batch[SEARCH_VALUES][:, 1:]])
        old = [self.replays[module_id]] if module_id in self.replays else []
        replay = self.replays[module_id] = tree.take(tree.concat([*old, new]), slice(-config.replay_capacity, None))
        size = len(replay[SEARCH_POLICY])
        self.metrics.log_value((module_id, "replay_size"), size, reduce="item")
        return Batch(tree.take(replay, np.resize(self._rng.permutation(size), len(batch) * config.training_intensity)))

    def _draw_images(self, symmetries: Sequence[Any], columns: Columnar) -> None:
        """Replace each row by its image under a symmetry of its own."""
        boards, num_actions = columns[Columns.OBS], columns[SEARCH_POLICY].shape[1]
        group = symmetry_group(symmetries, tuple(boards.shape[1:]), num_actions)
        drawn = self._rng.integers(len(group[0]), size=len(boards))
        cells, actions = (to_torch(orders[drawn], self.device) for orders in group)
        columns[Columns.OBS] = boards.flatten(1).gather(1, cells).view_as(boards)
        for name in SEARCH_POLICY, Columns.ACTION_MASK:
            columns[name] = columns[name].gather(1, actions)


# fmt: off
@section("training")
class AlphaZeroTraining(sections.Updates, sections.Minibatches, sections.LearningRate):
    """AlphaZero's hyper-parameters."""

    num_simulations: Setting[Annotated[int, Ge(2), Le(MOST_SIMULATIONS)]] = Setting(16,
        "The number of tree-search simulations before each move of self-play.", per_module=False)
    max_considered_actions: Setting[Annotated[int, Ge(2)]] = Setting(8,
        "The number of moves that the search samples at its root, and then narrows down by sequential halving.",
        per_module=False)
    q_scale: Setting[PositiveFloat] = Setting(0.3,
        "The weight of the search's Q-values beside the network's logits in the improved policy. "
        "Gumbel AlphaZero's paper calls it c_scale.", per_module=False)
    replay_capacity: Setting[PositiveInt] = Setting(65_536,
        "The number of latest positions that each learner keeps in its replay buffer.")
    training_intensity: Setting[PositiveInt] = Setting(8,
        "The replay ratio: the positions drawn from the replay buffer for each new one.")
    store_buffer_in_checkpoints: Setting[bool] = Setting(True,
        "Save the replay buffer with each checkpoint, so that a restored run goes on exactly.", per_module=False)
    lambda_: Setting[ZeroToOne] = Setting(0.7,
        "The λ of the value targets. At 0 a target is the next search's value, and at 1 the game's result.")
    vf_loss_coeff: Setting[NonNegativeFloat] = Setting(2.0,
        "The weight of the value loss.")
    symmetries: Setting[Annotated[Sequence[str | Options], "a list of names or dicts"]] = Setting([],
        "The board's [symmetries](games.md#symmetries), for data augmentation. "
        "Each replayed position is transformed by a random one of them.", per_module=False)
# fmt: on


class AlphaZeroConfig(AlgorithmConfig, AlphaZeroTraining):
    """AlphaZero's settings."""

    default_algo = "AlphaZero"
    default_learner_class = AlphaZeroLearner
    default_module_class = AlphaZeroModule
    not_applicable = ("env_to_module_connector",)
    training = setter(AlphaZeroTraining)

    num_envs_per_env_runner = 512
    train_batch_size_per_learner = 4096
    minibatch_size = 256
    lr = 2e-3
    grad_clip = 1.0

    @property
    def runner_class(self) -> Any:
        """The runner, with the settings of its search."""
        search = {"max_considered_actions": self.max_considered_actions, "q_scale": self.q_scale}
        return partial(SearchRunner, search={"simulations": self.num_simulations, **search})

    def module_options(self) -> Mapping[str, Any]:
        if self.env is None:
            return {}
        with closing(_game_of(self)) as env:
            game, options = env.game, {}
            players, scale = game.num_players(), max(abs(game.min_utility()), abs(game.max_utility()))
            is_duel = players == 2 and game.utility_sum() == 0
            if not (players == 1 or is_duel or env.is_cooperative):
                options[NUM_VALUES] = players
            if math.isfinite(scale) and scale not in (0, 1):
                options[VALUE_SCALE] = scale
            return options


class AlphaZero(Algorithm):
    """Play with search, train the network on what the search found, and send out the new weights."""

    config_class = AlphaZeroConfig

    def make_env_runner_group(self, runtime: Runtime, in_evaluation: bool) -> Any:
        if not in_evaluation:
            with closing(_game_of(self.config)) as env:
                check_symmetries(self.config.symmetries, env)
        return super().make_env_runner_group(runtime, in_evaluation)

    def training_step(self) -> None:
        batches = self.env_runner_group.sample(self.config.total_train_batch_size)
        self.learner_group.update(batches)
        self.learner_group.broadcast_weights(self.env_runner_group)


def _game_of(config: AlgorithmConfig) -> OpenSpielEnv:
    env = make_env(config.env, EnvContext(config.env_config))
    try:
        require_searchable(env, "AlphaZero")
    except ValueError:
        env.close()
        raise
    return env
