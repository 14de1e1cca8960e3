"""What DQN and SAC share: the replay's settings and the step."""

from collections.abc import Mapping
from typing import Any, ClassVar

from rl.algorithms.algorithm import Algorithm
from rl.algorithms.algorithm_config import AlgorithmConfig
from rl.config.setting import FLAG, POSITIVE, SCHEDULE, Kind, number, one_of, setting, training, whole
from rl.core.learner.replay_learner import is_prioritized

_RLLIB_TYPES = [f"{who}{how}EpisodeReplayBuffer" for who in ("", "MultiAgent") for how in ("", "Prioritized")]
_REPLAY_OPTIONS = {
    "type": one_of("uniform", "prioritized", *_RLLIB_TYPES),
    "capacity": number(2, 1e12),
    "alpha": number(),
    "beta": SCHEDULE,
}


def _is_replay_config(value: Any) -> bool:
    return (
        isinstance(value, Mapping)
        and all(name in _REPLAY_OPTIONS and _REPLAY_OPTIONS[name].accepts(option) for name, option in value.items())
        and (is_prioritized(value) or not value.keys() & {"alpha", "beta"})
    )


def _is_range(value: Any) -> bool:
    is_pair = isinstance(value, list | tuple) and len(value) == 2
    return is_pair and whole(1).accepts(value[0]) and whole(value[0]).accepts(value[1])


REPLAY = Kind(
    "a dict of capacity (at least 2), type ('uniform' or 'prioritized') and, only with priorities, alpha and beta",
    _is_replay_config,
)


# fmt: off
class OffPolicyConfig(AlgorithmConfig):
    """Here `train_batch_size_per_learner` is the number of rows that a gradient step draws from the replay."""

    not_applicable: ClassVar[tuple[str, ...]] = ("minibatch_size", "num_epochs", "shuffle_batch_per_epoch")

    min_sample_timesteps_per_iteration = 1000
    env_steps_per_update: int = setting("training", 40, whole(1),
        "Env steps that are sampled between two rounds of gradient steps.")
    training_intensity: float = training(32, POSITIVE,
        "The replay ratio: rows trained on per row sampled, whatever the number of envs, runners and learners.")
    num_steps_sampled_before_learning_starts: int = training(1000, whole(),
        "Rows that a module's replay takes in before the first gradient step.")
    replay_buffer_config: dict[str, Any] = training({"capacity": 100_000}, REPLAY,
        "`capacity` in steps per module; `type`, `uniform` or `prioritized`; the priorities' `alpha` and `beta`.")
    store_buffer_in_checkpoints: bool = setting("training", True, FLAG,
        "Save the replay too. Without it, a resumed run fills a new one before it trains.")
    n_step: Any = training(1, whole(1) | Kind("a range (low, high) of those", _is_range),
        "Rewards that a target sums before it bootstraps, or a range to draw that number from for each batch.")
    td_error_loss_fn: str = training("mse", one_of("mse", "huber"),
        "The critics' loss.")
    target_network_update_freq: int = training(0, whole(),
        "Env steps between updates of the target network. At 0, one follows each gradient step.")
    tau: float = training(0.005, number(0, 1),
        "How far each target update moves the target to the module.")
    # fmt: on

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "replay_buffer_config" and isinstance(value, Mapping):
            value = {**self._all_settings()[name].default, **value}
        super().__setattr__(name, value)


class OffPolicyAlgorithm(Algorithm):
    """Sample a few steps. The learners add them to the replay, and train as long as those steps pay for."""

    def training_step(self) -> None:
        batches = self.env_runner_group.sample(self.config.env_steps_per_update)
        self.learner_group.update(batches)
        self.learner_group.broadcast_weights(self.env_runner_group)
