"""SAC: its losses and its settings."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from typing import Annotated, Any, Literal

import numpy as np
import torch
from annotated_types import Ge, Le
from torch import Tensor

from rl.algorithms.common.off_policy import OffPolicyAlgorithm, OffPolicyConfig, ReplayTraining
from rl.config import Setting, section, sections, setter
from rl.config.types import (
    PositiveFloat,
    Schedule,
)
from rl.core.learner.adam import Adam
from rl.core.learner.replay_learner import ReplayLearner
from rl.core.rl_module.rl_module import Columnar
from rl.core.rl_module.sac_module import SACModule
from rl.data.columns import Columns
from rl.ops.losses import masked_mean

# For discrete actions, the automatic target as a share of the entropy of a uniform choice among the legal ones.
DISCRETE_ENTROPY_SHARE = 0.3


class SACLearner(ReplayLearner):
    """The critics', the policy's and the temperature's losses. Each reaches only its own network, so they add up."""

    module_class = SACModule

    def compute_loss_for_module(self, *, module_id: str, config: Any, batch: Columnar, fwd_out: Columnar) -> Tensor:
        module: Any = self.module[module_id]
        target, following, mask = self.target(module_id).module, batch[Columns.NEXT], batch.get(Columns.LOSS_MASK)
        noise, next_noise = (None, None) if module.is_discrete else batch[Columns.NOISE].unbind(-2)
        features, alpha = fwd_out[Columns.EMBEDDINGS], module.log_alpha.detach().exp()

        with torch.no_grad():
            logits = module.forward_train(following)[Columns.ACTION_DIST_INPUTS]
            next_values, _ = soft_values(target, target.features(following)[0], logits, alpha, next_noise)
        predictions = dict(zip(("qf_loss", "qf_twin_loss"), module.q_values(features, batch[Columns.ACTIONS])))
        critic_losses = self.critic_losses(module_id, batch, predictions, next_values)

        with _frozen(self.target(module_id).followed):
            values, log_probs = soft_values(
                module, features.detach(), fwd_out[Columns.ACTION_DIST_INPUTS], alpha, noise
            )
        policy_loss, log_probs = -masked_mean(values, mask), log_probs.detach()
        target_entropy = _target_entropy(module, config, batch)
        alpha_loss = module.log_alpha * -masked_mean(log_probs + target_entropy, mask)

        if self.is_last_minibatch:
            report = {"policy_loss": policy_loss, "alpha_loss": alpha_loss, "alpha_value": alpha}
            report |= {
                "entropy": -masked_mean(log_probs, mask),
                "target_entropy": torch.as_tensor(target_entropy).mean(),
            }
            self.metrics.log_dict(report, key=module_id, window=1)
        return sum(critic_losses, policy_loss + alpha_loss)

    def configure_optimizers_for_module(self, module_id: str, config: Any) -> None:
        module: Any = self.module[module_id]
        twin = list(module.qf_twin.parameters()) if module.qf_twin else []
        networks = {
            "qf": ([p for p in self.target_parameters(module) if p not in set(twin)], config.critic_lr),
            "qf_twin": (twin, config.critic_lr),
            "policy": (list(module.pi.parameters()), config.actor_lr),
            "alpha": ([module.log_alpha], config.alpha_lr),
        }
        for name, (parameters, lr) in networks.items():
            if parameters:
                self.register_optimizer(
                    module_id=module_id, optimizer_name=name, optimizer=Adam(parameters), lr_or_lr_schedule=lr
                )

    def target_parameters(self, module: Any) -> Iterable[Tensor]:
        others = {*module.pi.parameters(), module.log_alpha}
        return [parameter for parameter in module.parameters() if parameter not in others]

    def draw_noise(self, module: Any, rows: tuple[int, ...], rng: np.random.Generator) -> np.ndarray | None:
        return None if module.is_discrete else rng.standard_normal((*rows, 2, module.action_head.size // 2), np.float32)


def soft_values(module: Any, features: Tensor, logits: Tensor, alpha: Tensor, noise: Any) -> tuple[Tensor, Tensor]:
    """The lower critic's value less alpha × the log-prob, and the log-prob, under the policy that `logits` give.

    Both are expectations for discrete actions, and those of one sample for continuous ones.
    """
    policy = module.action_head.from_logits(logits)
    if module.is_discrete:
        values = (logits.softmax(-1) * reduce(torch.minimum, module.q_values(features))).sum(-1)
        log_probs = -policy.entropy()
    else:
        actions, log_probs = policy.from_noise(noise)
        values = reduce(torch.minimum, module.q_values(features, actions))
    return torch.addcmul(values, log_probs, alpha, value=-1), log_probs


def _target_entropy(module: Any, config: Any, batch: Columnar) -> Any:
    if config.target_entropy != "auto":
        return float(config.target_entropy)
    if not module.is_discrete:
        return -module.action_head.size / 2
    if Columns.ACTION_MASK in batch:
        return DISCRETE_ENTROPY_SHARE * batch[Columns.ACTION_MASK].sum(-1).log()
    return DISCRETE_ENTROPY_SHARE * math.log(module.action_head.size)


@contextmanager
def _frozen(parameters: Iterable[Tensor]) -> Iterator[None]:
    """What is computed inside passes gradients through these parameters, and none to them."""
    thawed = [parameter for parameter in parameters if parameter.requires_grad]
    for parameter in thawed:
        parameter.requires_grad = False
    try:
        yield
    finally:
        for parameter in thawed:
            parameter.requires_grad = True


# fmt: off
@section("training")
class SACTraining(ReplayTraining):
    """SAC's hyper-parameters."""

    actor_lr: Setting[Schedule] = Setting(1e-3,
        "The learning rate of the optimiser `policy`, or its schedule over env steps.")
    critic_lr: Setting[Schedule] = Setting(1e-3,
        "The learning rate of the optimisers `qf` and `qf_twin`, or its schedule over env steps.")
    alpha_lr: Setting[Schedule] = Setting(1e-3,
        "The learning rate of `alpha`, the temperature, or its schedule over env steps. At 0, it stays fixed.")
    initial_alpha: Setting[PositiveFloat] = Setting(1.0,
        "The first temperature: the weight of the entropy beside the rewards.")
    target_entropy: Setting[Literal["auto"] | Annotated[float, Ge(-1e9), Le(1e9), "a number"]] = Setting("auto",
        "What the temperature steers the entropy to. `auto` is −1 per continuous entry, or 0.3 ln(legal actions).")
    twin_q: Setting[bool] = Setting(True,
        "Train two critics, and trust the lower.")
# fmt: on


class SACConfig(OffPolicyConfig, SACTraining):
    """SAC's settings."""

    default_algo = "SAC"
    default_learner_class = SACLearner
    default_module_class = SACModule
    environment = setter(sections.EnvWithOptions)  # type: ignore[assignment]
    training = setter(SACTraining)

    num_envs_per_env_runner = 4
    train_batch_size_per_learner = 256
    env_steps_per_update = 20
    training_intensity = 128
    replay_buffer_config = {"capacity": 1_000_000}

    def module_options(self) -> Mapping[str, Any]:
        return {"twin_q": self.twin_q, "initial_alpha": self.initial_alpha}


class SAC(OffPolicyAlgorithm):
    """Learn, from a replay, a policy that earns much and stays as random as it can."""

    config_class = SACConfig
