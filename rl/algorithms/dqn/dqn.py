"""DQN: its loss and its settings."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
import torch
from annotated_types import Predicate
from torch import Tensor

from rl.algorithms.common.off_policy import (
    Atoms,
    OffPolicyAlgorithm,
    OffPolicyConfig,
    OffPolicyTraining,
    atom_options,
    check_atoms,
    require_default,
)
from rl.config import Setting, section, sections, setter
from rl.config.types import (
    Points,
    PositiveFloat,
    ZeroToOne,
)
from rl.core.learner.replay_learner import ReplayLearner
from rl.core.rl_module.dqn_module import DQNModule
from rl.core.rl_module.rl_module import Columnar
from rl.data.columns import Columns
from rl.ops.schedules import value_at
from rl.ops.values import of_actions

Q_VALUES = Columns.ACTION_DIST_INPUTS  # An illegal action's is so low that no maximum takes it.


class DQNLearner(ReplayLearner):
    """Moves the value of each action taken towards its rewards and the target network's value of what followed."""

    module_class = DQNModule

    def compute_loss_for_module(self, *, module_id: str, config: Any, batch: Columnar, fwd_out: Columnar) -> Tensor:
        module: Any = self.module[module_id]
        following, actions = batch[Columns.NEXT], batch[Columns.ACTIONS]
        if module.noise_size:  # The first half was the forward pass's.
            following = {**following, Columns.NOISE: batch[Columns.NOISE][..., module.noise_size :]}
        with torch.no_grad():
            then = self.target(module_id).module.forward_train(following)
            best = (module.forward_train(following) if config.double_q else then)[Q_VALUES].argmax(-1)
        if module.atoms is None:
            predictions = {"qf_loss": of_actions(fwd_out[Q_VALUES], actions)}
            return self.critic_losses(module_id, batch, predictions, of_actions(then[Q_VALUES], best))[0]
        if Columns.EMBEDDINGS not in fwd_out:
            raise ValueError(
                f"With num_atoms, {type(module).__name__}'s forward pass must also return the atoms' logits, of shape "
                "[..., actions, atoms], as 'embeddings'."
            )
        logits = {"qf_loss": of_actions(fwd_out[Columns.EMBEDDINGS], actions)}
        next_probs = of_actions(then[Columns.EMBEDDINGS], best).softmax(-1)
        return self.distribution_losses(module_id, batch, logits, module.atoms, module.atoms, next_probs)[0]

    def draw_noise(self, module_id: str, rows: tuple[int, ...], rng: np.random.Generator) -> np.ndarray | None:
        size: Any = self.module[module_id].noise_size
        return rng.standard_normal((*rows, 2 * size), np.float32) if size else None

    def configure_optimizers_for_module(self, module_id: str, config: Any) -> None:
        super().configure_optimizers_for_module(module_id, config)
        self._set_epsilon(module_id)

    def after_gradient_based_update(self, *, timesteps: dict[str, int]) -> None:
        super().after_gradient_based_update(timesteps=timesteps)
        for module_id in self.updated:
            self.metrics.log_value((module_id, "epsilon"), self._set_epsilon(module_id), reduce="item")

    def _set_epsilon(self, module_id: str) -> float:
        epsilon = value_at(self.module_configs[module_id].epsilon, self.timestep)
        self.module[module_id].get_buffer("epsilon").fill_(epsilon)
        return epsilon


def _stays_a_probability(schedule: Any) -> bool:
    return all(value <= 1 for _, value in schedule)


ProbabilitySchedule = Annotated[
    ZeroToOne | Annotated[Points, Predicate(_stays_a_probability)],
    "a number from 0 to 1, or [[step, number], ...] with steps that rise from 0",
]


# fmt: off
@section("training")
class DQNTraining(OffPolicyTraining, Atoms):
    """DQN's hyper-parameters."""

    double_q: Setting[bool] = Setting(True,
        "Use double Q-learning: the trained network picks the next action, and the target network values it.")
    dueling: Setting[bool] = Setting(True,
        "Use a dueling network, which has separate heads for the state's value and the actions' advantages.")
    epsilon: Setting[ProbabilitySchedule] = Setting([[0, 1.0], [10_000, 0.05], [50_000, 0.01]],
        "The probability of a random legal action in ε-greedy exploration, or its schedule over env steps.")
    noisy: Setting[bool] = Setting(False,
        "Explore by learned noise on the heads' weights (noisy nets). To explore in no other way, set `epsilon` to 0.")
    sigma0: Setting[PositiveFloat] = Setting(0.5,
        "The initial scale of the weight noise of `noisy`. Each layer divides it by the square root of its input size.")
# fmt: on


class DQNConfig(OffPolicyConfig, DQNTraining):
    """DQN's settings."""

    default_algo = "DQN"
    default_learner_class = DQNLearner
    default_module_class = DQNModule
    environment = setter(sections.EnvWithOptions)  # type: ignore[assignment]
    training = setter(DQNTraining)

    num_envs_per_env_runner = 8
    train_batch_size_per_learner = 128
    lr = 5e-4
    grad_clip = 10.0
    n_step = 16
    gamma = 0.995
    tau = 0.01

    def module_options(self) -> Mapping[str, Any]:
        return {"dueling": self.dueling, **atom_options(self), **({"sigma0": self.sigma0} if self.noisy else {})}

    def validate(self) -> None:
        super().validate()
        check_atoms(self)
        require_default(self, "noisy=True", self.noisy, "sigma0")


class DQN(OffPolicyAlgorithm):
    """Learn action values from a replay, and act on them, at random now and then."""

    config_class = DQNConfig
