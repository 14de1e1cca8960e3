"""Each algorithm with RLlib's defaults. A test compares them with the installed RLlib's."""

# Mypy may come here before it has inferred the setters of each class's second base, and then cannot compare the two.
# mypy: disable-error-code="misc"

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from rl.algorithms import appo, bc, cql, dqn, impala, iql, marwil, ppo, sac
from rl.compat.algorithms.algorithm import Algorithm
from rl.compat.algorithms.config import AlgorithmConfig
from rl.compat.core import learners
from rl.compat.core.default_modules import (
    DefaultDQNTorchRLModule,
    DefaultIQLTorchRLModule,
    DefaultPPOTorchRLModule,
    DefaultSACTorchRLModule,
    QFunctionModule,
)
from rl.compat.core.specs import RLModuleSpec
from rl.compat.old_stack.modules import ModelV2QFunction
from rl.compat.refusals import refuse
from rl.compat.spellings import no_effect, translated
from rl.core.rl_module.dqn_module import DQNModule

# RLlib sends out weights after every env step. Doing so this seldom keeps its replay ratio, and costs far less.
MIN_STEPS_PER_UPDATE = 20
_OLD_SCHEDULES = {"lr_schedule": None, "entropy_coeff_schedule": None}


class PPOConfig(AlgorithmConfig, ppo.PPOConfig):
    """PPO's settings, with RLlib's defaults and spellings."""

    core_class = ppo.PPOConfig
    default_learner_class = learners.PPOTorchLearner
    default_module_class = DefaultPPOTorchRLModule
    rllib_defaults = {
        **_OLD_SCHEDULES,
        "num_env_runners": 2,
        "rollout_fragment_length": "auto",
        "train_batch_size": 4000,
        "minibatch_size": 128,
        "num_epochs": 30,
        "shuffle_batch_per_epoch": True,
        "lr": 5e-5,
        "lambda_": 1.0,
        "clip_param": 0.3,
        "vf_clip_param": 10.0,
        "vf_loss_coeff": 1.0,
        "entropy_coeff": 0.0,
        "use_kl_loss": True,
        "use_critic": True,
        "use_gae": True,
    }

    def module_options(self) -> Mapping[str, Any]:
        return {"vf_share_layers": False}


class IMPALAConfig(AlgorithmConfig, impala.IMPALAConfig):
    """IMPALA's settings, with RLlib's defaults and spellings."""

    core_class = impala.IMPALAConfig
    default_learner_class: ClassVar[Any] = learners.IMPALATorchLearner
    default_module_class = DefaultPPOTorchRLModule
    rllib_defaults = {
        **_OLD_SCHEDULES,
        "num_env_runners": 2,
        "num_learners": 1,
        "rollout_fragment_length": 50,
        "train_batch_size": 500,
        "min_time_s_per_iteration": 10,
        "min_sample_timesteps_per_iteration": 0,
        "lr": 5e-4,
        "grad_clip": 40.0,
        "vf_loss_coeff": 0.5,
        "entropy_coeff": 0.01,
    }


class APPOConfig(IMPALAConfig, appo.APPOConfig):
    """APPO's settings, with RLlib's defaults and spellings."""

    core_class = appo.APPOConfig
    default_learner_class: ClassVar[Any] = learners.APPOTorchLearner
    rllib_defaults = {
        **IMPALAConfig.rllib_defaults,
        "lambda_": 1.0,
        "clip_param": 0.4,
        "circular_buffer_num_batches": 8,
        "circular_buffer_iterations_per_batch": 2,
        "target_network_update_freq": 2,
    }

    def module_options(self) -> Mapping[str, Any]:
        return {"vf_share_layers": False}

    def core_settings(self) -> dict[str, Any]:
        if self.lambda_ != 1:
            no_effect("APPO's lambda_", "its advantages are V-trace's, as in RLlib's current API")
        return {}


class _OffPolicyConfig(AlgorithmConfig):
    rllib_defaults = {
        "rollout_fragment_length": "auto",
        "training_intensity": None,
        "env_steps_per_update": None,
        "n_step": 1,
        "gamma": 0.99,
        "store_buffer_in_checkpoints": False,
        "td_error_loss_fn": "huber",
    }

    def core_settings(self) -> dict[str, Any]:
        steps, intensity = self._pace()
        return {
            "rollout_fragment_length": "auto",
            "env_steps_per_update": self.env_steps_per_update or steps * math.ceil(MIN_STEPS_PER_UPDATE / steps),
            "training_intensity": intensity,
            "replay_buffer_config": self._replay_options(),
        }

    def _pace(self) -> tuple[int, float]:
        """The env steps of one of RLlib's rounds of sampling, and the rows that it trains on per env step."""
        length: Any = self.rollout_fragment_length
        if length == "auto":
            length = self.n_step[1] if isinstance(self.n_step, list | tuple) else self.n_step
        per_runner, rows = length * self.num_envs_per_env_runner, self.total_train_batch_size
        steps, updates = per_runner * max(1, self.num_env_runners), 1.0
        if self.training_intensity:  # RLlib counts its idle local runner here, and rounds to whole calls.
            updates = self.training_intensity * per_runner * (self.num_env_runners + 1) / rows
            updates = round(updates) if updates >= 1 else 1 / round(1 / updates)
        return steps, rows * updates / steps

    def _replay_options(self) -> dict[str, Any]:
        given = dict(self.replay_buffer_config)
        kind = given.pop("type")
        is_prioritized = "prioritized" in getattr(kind, "__name__", kind).lower()
        for name in "alpha", "beta":
            if f"prioritized_replay_{name}" in given:
                translated(f"prioritized_replay_{name}", name)
                given[name] = given.pop(f"prioritized_replay_{name}")
        for name in given.keys() - {"capacity", "alpha", "beta"}:
            no_effect(f"replay_buffer_config[{name!r}]", "a replay has a type, a capacity, alpha and beta")
        kept = ("capacity", "alpha", "beta") if is_prioritized else ("capacity",)
        return {"type": "prioritized" if is_prioritized else "uniform", **{name: given[name] for name in kept}}


def _replay(capacity: int) -> dict[str, Any]:
    return {"type": "PrioritizedEpisodeReplayBuffer", "capacity": capacity, "alpha": 0.6, "beta": 0.4}


class DQNConfig(_OffPolicyConfig, dqn.DQNConfig):
    """DQN's settings, with RLlib's defaults and spellings."""

    core_class = dqn.DQNConfig
    default_learner_class = learners.DQNTorchLearner
    default_module_class = DefaultDQNTorchRLModule
    rllib_defaults = {
        **_OffPolicyConfig.rllib_defaults,
        "replay_buffer_config": _replay(50_000),
        "min_sample_timesteps_per_iteration": 1000,
        "num_steps_sampled_before_learning_starts": 1000,
        "evaluation_config": {"explore": False},
        "lr": 5e-4,
        "lr_schedule": None,
        "grad_clip": 40.0,
        "epsilon": [(0, 1.0), (10_000, 0.05)],
        "target_network_update_freq": 500,
        "tau": 1.0,
        "v_min": -10.0,
        "v_max": 10.0,
        "sigma0": 0.5,
    }

    def module_options(self) -> Mapping[str, Any]:
        read_by_users = {name: self[name] for name in ("double_q", "epsilon", "num_atoms")}
        return {**dqn.DQNConfig.module_options(self), **read_by_users}

    def core_settings(self) -> dict[str, Any]:
        """Ours refuses a setting that does nothing, and RLlib's scripts often have these."""
        idle = ["v_min", "v_max"] if self.num_atoms == 1 else ["td_error_loss_fn"]
        idle += [] if self.noisy else ["sigma0"]
        return super().core_settings() | {name: self._all_settings()[name].default for name in idle}

    def old_model_spec(self, model: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        if self.num_atoms > 1 or self.noisy:
            refuse(
                "num_atoms or noisy with a custom_model", "Subclass DefaultDQNTorchRLModule, and replace its encoder."
            )
        hiddens = vars(self)["model_config"].get("head_fcnet_hiddens", [256])  # Where `hiddens` has been folded.
        return ModelV2QFunction, {"model": model, "hiddens": hiddens}

    def adapted(self, spec: RLModuleSpec) -> RLModuleSpec:
        own: Any = spec.module_class
        if hasattr(own, "compute_q_values") and not issubclass(own, DQNModule):
            return replace(spec, module_class=QFunctionModule, model_config={**spec.options(), "q_function": own})
        return spec


class SACConfig(_OffPolicyConfig, sac.SACConfig):
    """SAC's settings, with RLlib's defaults and spellings."""

    core_class = sac.SACConfig
    default_learner_class = learners.SACTorchLearner
    default_module_class = DefaultSACTorchRLModule
    rllib_defaults = {
        **_OffPolicyConfig.rllib_defaults,
        "replay_buffer_config": _replay(1_000_000),
        "train_batch_size": 256,
        "min_time_s_per_iteration": 1,
        "min_sample_timesteps_per_iteration": 100,
        "num_steps_sampled_before_learning_starts": 1500,
        "lr": None,
        "actor_lr": 3e-5,
        "critic_lr": 3e-4,
        "alpha_lr": 3e-4,
        "target_network_update_freq": 0,
        "tau": 5e-3,
    }

    def old_model_spec(self, model: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        refuse("A custom_model for SAC", "Subclass rl.SACModule.")


class _OfflineConfig(AlgorithmConfig):
    default_module_class: ClassVar[type] = DefaultPPOTorchRLModule
    rllib_defaults = {
        "batch_mode": "truncate_episodes",
        "train_batch_size": 2000,
        "minibatch_size": None,
        "min_sample_timesteps_per_iteration": 0,
        "lr": 1e-4,
    }

    def core_settings(self) -> dict[str, Any]:
        """RLlib wants spaces beside an env, and its fragments are about env runners, where ours are about reading."""
        spaces = dict.fromkeys(["observation_space", "action_space"] if self.env else [])
        return {"rollout_fragment_length": "auto", **spaces}


class BCConfig(_OfflineConfig, bc.BCConfig):
    """BC's settings, with RLlib's defaults and spellings."""

    core_class = bc.BCConfig
    default_learner_class = learners.BCTorchLearner


class MARWILConfig(_OfflineConfig, marwil.MARWILConfig):
    """MARWIL's settings, with RLlib's defaults and spellings."""

    core_class = marwil.MARWILConfig
    default_learner_class = learners.MARWILTorchLearner
    rllib_defaults = {
        **_OfflineConfig.rllib_defaults,
        "max_advantage_weight": None,
        "moving_average_sqd_adv_norm_update_rate": 1e-8,
    }

    def core_settings(self) -> dict[str, Any]:
        return {**super().core_settings(), "batch_mode": "complete_episodes"}


class _OfflineQConfig(_OfflineConfig):
    also_read = ("dataset_num_iters_per_learner",)

    def core_settings(self) -> dict[str, Any]:
        """An iteration takes `dataset_num_iters_per_learner` gradient steps, each on a batch of as many new rows."""
        rows = self.total_train_batch_size * (self.get("dataset_num_iters_per_learner") or 1)
        return {
            **super().core_settings(),
            "env_steps_per_update": rows if self.env_steps_per_update == "auto" else self.env_steps_per_update,
            "training_intensity": self.training_intensity or "auto",
            "num_steps_sampled_before_learning_starts": 0,
            "replay_buffer_config": {"capacity": self.replay_buffer_config["capacity"]},
        }


class CQLConfig(_OfflineQConfig, cql.CQLConfig):
    """CQL's settings, with RLlib's defaults and spellings."""

    core_class = cql.CQLConfig
    default_learner_class = learners.CQLTorchLearner
    default_module_class = DefaultSACTorchRLModule
    rllib_defaults = {
        **SACConfig.rllib_defaults,
        "batch_mode": "truncate_episodes",
        "env_steps_per_update": "auto",
        "min_sample_timesteps_per_iteration": 0,
        "bc_iters": 20_000,
        "lr": 3e-4,
        "actor_lr": 1e-4,
        "critic_lr": 1e-3,
        "alpha_lr": 1e-3,
    }


class IQLConfig(_OfflineQConfig, iql.IQLConfig):
    """IQL's settings, with RLlib's defaults and spellings."""

    core_class = iql.IQLConfig
    default_learner_class = learners.IQLTorchLearner
    default_module_class = DefaultIQLTorchRLModule
    rllib_defaults = {
        **_OfflineConfig.rllib_defaults,
        "lr": None,
        "beta": 0.1,
        "expectile": 0.8,
        "target_network_update_freq": 0,
        "tau": 1.0,
    }


class PPO(Algorithm, ppo.PPO):
    """`rl.PPO` with RLlib's methods."""

    default_config_class = PPOConfig


class IMPALA(Algorithm, impala.IMPALA):
    """`rl.IMPALA` with RLlib's methods."""

    default_config_class = IMPALAConfig


class APPO(Algorithm, appo.APPO):
    """`rl.APPO` with RLlib's methods."""

    default_config_class = APPOConfig


class DQN(Algorithm, dqn.DQN):
    """`rl.DQN` with RLlib's methods."""

    default_config_class = DQNConfig


class SAC(Algorithm, sac.SAC):
    """`rl.SAC` with RLlib's methods."""

    default_config_class = SACConfig


class BC(Algorithm, bc.BC):
    """`rl.BC` with RLlib's methods."""

    default_config_class = BCConfig


class MARWIL(Algorithm, marwil.MARWIL):
    """`rl.MARWIL` with RLlib's methods."""

    default_config_class = MARWILConfig


class CQL(Algorithm, cql.CQL):
    """`rl.CQL` with RLlib's methods."""

    default_config_class = CQLConfig


class IQL(Algorithm, iql.IQL):
    """`rl.IQL` with RLlib's methods."""

    default_config_class = IQLConfig


Impala, ImpalaConfig = IMPALA, IMPALAConfig
