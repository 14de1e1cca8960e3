"""What IQL, CQL and TD3+BC share: data that passes through a replay, and going on from it in an env."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from rl.algorithms.algorithm import Algorithm
from rl.algorithms.common.off_policy import OffPolicyAlgorithm, ReplaySettings
from rl.algorithms.common.offline import OfflineAlgorithm, OfflineConfig, OfflineData, reader_config
from rl.algorithms.common.q_policy import QPolicyLearner, QPolicyTraining, critic_options
from rl.config import Setting, section, setter
from rl.config.setters import unchecked
from rl.config.types import PositiveFloat, PositiveInt
from rl.data.batch import Batch
from rl.offline.reader import DataReader
from rl.runtime import LocalRef, Runtime

# The automatic `env_steps_per_update` and `training_intensity`, by whether a run is online.
STEPS_PER_UPDATE, INTENSITY = {False: 8192, True: 20}, {False: 1, True: 128}
ROWS_PER_TRANSFER = 1 << 14


# fmt: off
@section("training")
class OfflineQTraining(QPolicyTraining):
    """The pace of training, whose defaults depend on where the rows come from."""

    env_steps_per_update: Setting[Literal["auto"] | PositiveInt] = Setting("auto",  # type: ignore[assignment]
        "The steps that are read from the data, or played online, between two rounds of gradient steps. "
        "`auto` is 8,192 steps of data, or 20 env steps online.", per_module=False)
    training_intensity: Setting[Literal["auto"] | PositiveFloat] = Setting("auto",  # type: ignore[assignment]
        "The replay ratio: the transitions trained on per new one. `auto` is 1 while reading data, and 128 online.")


@section("offline_data")
class OfflineQData(OfflineData):
    """Where the episodes are read, and whether the run has gone on from them."""

    online: Setting[bool] = Setting(False,
        "Fine-tune in the env: play in it and learn from that, with the recorded data in the replay buffer. "
        "Set it when you resume an offline run.")
# fmt: on


class OfflineQLearner(QPolicyLearner):
    def training_intensity(self, config: Any) -> float:
        return INTENSITY[config.online] if config.training_intensity == "auto" else config.training_intensity


class OfflineQConfig(OfflineConfig, ReplaySettings, OfflineQTraining, OfflineQData):
    """Rows that are read go into a replay, from which each gradient step draws `train_batch_size_per_learner`."""

    not_applicable = (*OfflineConfig.not_applicable, "normalize_actions", "clip_actions")
    training = unchecked(setter(OfflineQTraining))
    offline_data = setter(OfflineQData)

    minibatch_size = None  # type: ignore[assignment]
    train_batch_size_per_learner = 256
    num_steps_sampled_before_learning_starts = 0
    replay_buffer_config = {"capacity": 1_000_000}
    actor_lr = 3e-4
    critic_lr = 3e-4

    def module_options(self) -> Mapping[str, Any]:
        return critic_options(self)

    def validate(self) -> None:
        super().validate()
        if self.online and self.env is None:
            raise ValueError("online=True needs an env to play in. Set environment(env=...).")

    def reads_data(self) -> bool:
        return not self.online

    def needs_rewards(self) -> bool:
        return True

    def needs_transitions(self) -> bool:
        return True


class OfflineQAlgorithm(OfflineAlgorithm, OffPolicyAlgorithm):
    """Read some episodes into the replay or, online, play some steps. Train as long as those pay for."""

    _holds_data = False  # Whether a run that is online has put its data into the replay.

    def training_step(self) -> None:
        config = self.config
        if config.online and not self._holds_data:
            self._fill_replay()
        steps = (
            STEPS_PER_UPDATE[config.online] if config.env_steps_per_update == "auto" else config.env_steps_per_update
        )
        self.learner_group.update(self.env_runner_group.sample(steps))
        self.learner_group.broadcast_weights(self.env_runner_group)

    def make_env_runner_group(self, runtime: Runtime, in_evaluation: bool) -> Any:
        if in_evaluation or not self.config.online:
            return super().make_env_runner_group(runtime, in_evaluation)
        self._reader = reader_config(self.config)
        return Algorithm.make_env_runner_group(self, runtime, in_evaluation)

    def get_state(self) -> dict[str, Any]:
        return {**super().get_state(), "online": self.config.online, "holds_data": self._holds_data}

    def set_state(self, state: Mapping[str, Any]) -> None:
        is_same = state["online"] == self.config.online
        if not is_same:  # Readers and env runners cannot take each other's places, and the replay starts anew.
            group = state["learner_group"]
            state = {
                **state,
                "env_runner_group": {**state["env_runner_group"], "runners": [], "episodes": [], "metrics": {}},
                "learner_group": {**group, "learner": {**group["learner"], "replays": {}}},
            }
        super().set_state(state)
        self._holds_data = is_same and state["holds_data"] and bool(state["learner_group"]["learner"]["replays"])

    def _fill_replay(self) -> None:
        """With each row of the data once."""
        learners, rows = self.learner_group, Counter[str]()
        reader = DataReader(replace(self._reader, share=replace(self._reader.share, count=1)), 0, 0, LocalRef)
        reader.set_modules(learners.blueprints, [], self._modules.mapping_fn, list(learners.handles.values()))
        for batches in reader.one_pass(ROWS_PER_TRANSFER):
            chosen = [key for key in batches if learners.should_module_be_updated_fn(key, batches)]
            learners.foreach_learner(_store, batches=[(key, batches[key]) for key in chosen])
            rows.update({key: len(batches[key]) for key in chosen})
        for key, count in rows.items():
            if count > (capacity := self.config.get_config_for_module(key).replay_buffer_config["capacity"]):
                warnings.warn(
                    f"The data has {count:,} rows for {key!r}, and its replay keeps only the last {capacity:,.0f}. "
                    "Raise replay_buffer_config's capacity.",
                    stacklevel=2,
                )
        self._holds_data = True


def _store(learner: QPolicyLearner, batches: Sequence[tuple[str, Batch]]) -> None:
    for module_id, batch in batches:
        if learner.optimizers[module_id]:
            learner.store(module_id, batch)
