"""The base of algorithms that train a policy on its critics' action values: their optimisers and settings."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from torch import Tensor

from rl.algorithms.common.off_policy import OffPolicyConfig, ReplayTraining
from rl.config import Setting, section, sections, setter
from rl.config.setters import unchecked
from rl.config.types import NonNegativeFloat, NonNegativeInt, PositiveInt, Schedule
from rl.core.learner.adam import Adam
from rl.core.learner.replay_learner import ReplayLearner
from rl.core.rl_module.q_policy_module import QPolicyModule
from rl.data.batch import Batch
from rl.data.columns import Columns

CRITIC_LOSSES = ("qf_loss", "qf_twin_loss")


class QPolicyLearner(ReplayLearner):
    """Has the optimisers `qf`, `qf_twin` and `policy`. Each loss reaches only its own network, so they add up."""

    module_class = QPolicyModule

    def other_networks(self, module: Any, config: Any) -> dict[str, tuple[list[Tensor], Any]]:
        """By optimiser, the parameters and the learning rate of all that is no critic of actions."""
        noise = [module.log_std] if getattr(module, "log_std", None) is not None else []
        return {"policy": ([*module.pi.parameters(), *noise], config.actor_lr)}

    def configure_optimizers_for_module(self, module_id: str, config: Any) -> None:
        module: Any = self.module[module_id]
        twin = list(module.qf_twin.parameters()) if module.qf_twin else []
        networks = {
            "qf": ([p for p in self._critic_parameters(module) if p not in set(twin)], config.critic_lr),
            "qf_twin": (twin, config.critic_lr),
            **self.other_networks(module, config),
        }
        for name, (parameters, lr) in networks.items():
            decays = config.weight_decay and name != "alpha"
            decay = {"weight_decay": config.weight_decay, "decoupled_weight_decay": True} if decays else {}
            if parameters:
                optimizer = Adam(parameters, **decay)
                self.register_optimizer(
                    module_id=module_id, optimizer_name=name, optimizer=optimizer, lr_or_lr_schedule=lr
                )

    def optimizer_intervals(self, config: Any) -> Mapping[str, int]:
        return dict.fromkeys(("policy", "alpha"), config.policy_delay) if config.policy_delay > 1 else {}

    def target_parameters(self, module: Any) -> Iterable[Tensor]:
        return self._critic_parameters(module)

    def store(self, module_id: str, batch: Batch) -> None:
        super().store(module_id, batch)
        self.module[module_id].note_observations(batch[Columns.OBS])  # type: ignore[operator]

    def frozen_critics(self, module_id: str) -> AbstractContextManager[None]:
        """What is computed inside passes gradients through the critics, and none to them."""
        module: Any = self.module[module_id]
        policy = set(module.pi.parameters())
        return _frozen([own for own in self.target(module_id).followed if own.requires_grad and own not in policy])

    def _critic_parameters(self, module: Any) -> list[Tensor]:
        others = {p for parameters, _ in self.other_networks(module, self.config).values() for p in parameters}
        return [parameter for parameter in module.parameters() if parameter not in others]


@contextmanager
def _frozen(parameters: list[Tensor]) -> Iterator[None]:
    for parameter in parameters:
        parameter.requires_grad = False
    try:
        yield
    finally:
        for parameter in parameters:
            parameter.requires_grad = True


# fmt: off
@section("training")
class QPolicyTraining(ReplayTraining):
    """The hyper-parameters of a policy and its critics."""

    actor_lr: Setting[Schedule] = Setting(1e-3,
        "The learning rate of the policy's optimiser, `policy`, or its schedule over env steps.")
    critic_lr: Setting[Schedule] = Setting(1e-3,
        "The learning rate of the critics' optimisers, `qf` and `qf_twin`, or its schedule over env steps.")
    twin_q: Setting[bool] = Setting(True,
        "Train two critics, and use the lower of their Q-values (clipped double Q-learning).")
    policy_delay: Setting[PositiveInt] = Setting(1,
        "The number of gradient steps that the critics take for each one of the policy.")
    critic_blocks: Setting[NonNegativeInt] = Setting(0,
        "The number of layer-normalised residual blocks in each critic, which are as wide as the last of "
        "`fcnet_hiddens`. At 0, a critic is a plain MLP.")
    standardize_observations: Setting[bool] = Setting(False,
        "Standardise flat observations by their running mean and deviation. "
        "The module does so itself, so old transitions in the replay buffer get the current statistics too.")
    weight_decay: Setting[NonNegativeFloat] = Setting(0.0,
        "The decoupled weight decay of the networks' optimisers, as in AdamW.")
# fmt: on


def critic_options(config: Any) -> dict[str, Any]:
    """What a `QPolicyModule` needs to know of the `QPolicyTraining` section."""
    chosen = {name: config[name] for name in ("critic_blocks", "standardize_observations") if config[name]}
    return {"twin_q": config.twin_q, **chosen}


class QPolicyConfig(OffPolicyConfig, QPolicyTraining):
    """The settings of an algorithm that trains a `QPolicyModule` in an env."""

    default_module_class = QPolicyModule
    environment = setter(sections.EnvWithOptions)  # type: ignore[assignment]
    training = unchecked(setter(QPolicyTraining))

    num_envs_per_env_runner = 4
    train_batch_size_per_learner = 256
    env_steps_per_update = 20
    training_intensity = 128
    replay_buffer_config = {"capacity": 1_000_000}

    def module_options(self) -> Mapping[str, Any]:
        return critic_options(self)
