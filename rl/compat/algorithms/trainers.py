"""Ray 1.x's names: an algorithm was a trainer, and its config a dict."""

import copy
from pathlib import Path
from typing import Any

from rl import compat
from rl.compat.algorithms import built_in
from rl.compat.algorithms.algorithm import Algorithm
from rl.compat.core.model_config import MODEL_DEFAULTS
from rl.compat.spellings import OLD_STACK_FLAG

# The keys of a `DEFAULT_CONFIG`, where the algorithm has such a setting. Scripts read these, or change them in place.
_KEYS = """
    env env_config framework num_workers num_envs_per_worker num_cpus_per_worker num_gpus rollout_fragment_length
    batch_mode train_batch_size sgd_minibatch_size num_sgd_iter gamma lr lambda clip_param vf_clip_param vf_loss_coeff
    entropy_coeff kl_coeff kl_target grad_clip explore seed evaluation_interval evaluation_num_workers
    evaluation_num_episodes learning_starts timesteps_per_iteration n_step tau
    target_network_update_freq double_q dueling twin_q initial_alpha target_entropy"""


class _Numbering(Algorithm):
    """A trainer's `save` makes a numbered folder inside the one that it is given."""

    def save(self, checkpoint_dir: Any = None) -> str:
        folder = Path(checkpoint_dir or self.logdir)
        is_numbered = folder.name.startswith("checkpoint_")  # By Tune, or by `fit`.
        return self.save_to_path(folder if is_numbered else folder / f"checkpoint_{self.iteration:06d}")

    def save_to_path(self, path: Any = None, **how: Any) -> str:
        saved = super().save_to_path(path, **how)
        Path(saved, f"checkpoint-{self.iteration}").touch()  # Scripts look for this file, and restore from its path.
        return saved


class PPOTrainer(_Numbering, built_in.PPO):
    """`PPO`, as Ray 1.x named it."""


class APPOTrainer(_Numbering, built_in.APPO):
    """`APPO`, as Ray 1.x named it."""


class ImpalaTrainer(_Numbering, built_in.IMPALA):
    """`IMPALA`, as Ray 1.x named it."""


class DQNTrainer(_Numbering, built_in.DQN):
    """`DQN`, as Ray 1.x named it."""


class SACTrainer(_Numbering, built_in.SAC):
    """`SAC`, as Ray 1.x named it."""


class BCTrainer(_Numbering, built_in.BC):
    """`BC`, as Ray 1.x named it."""


class MARWILTrainer(_Numbering, built_in.MARWIL):
    """`MARWIL`, as Ray 1.x named it."""


Trainer = Algorithm


def _default_config(config: Any, **others: Any) -> dict[str, Any]:
    keys = [key for key in _KEYS.split() if key in config]
    model = copy.deepcopy(MODEL_DEFAULTS) | {"vf_share_layers": config.model_config.get("vf_share_layers", True)}
    dicts = {"model": model, "multiagent": {}, "evaluation_config": config.evaluation_config or {}}
    return {key: config[key] for key in keys} | dicts | {OLD_STACK_FLAG: False} | others


PPO_DEFAULT_CONFIG = _default_config(built_in.PPOConfig())
APPO_DEFAULT_CONFIG = _default_config(built_in.APPOConfig())
IMPALA_DEFAULT_CONFIG = _default_config(built_in.IMPALAConfig())
BC_DEFAULT_CONFIG = _default_config(built_in.BCConfig())
MARWIL_DEFAULT_CONFIG = _default_config(built_in.MARWILConfig())
DQN_DEFAULT_CONFIG = _default_config(
    built_in.DQNConfig(),
    rollout_fragment_length=4,
    hiddens=[256],
    replay_buffer_config={},
    exploration_config={"type": "EpsilonGreedy", "initial_epsilon": 1.0, "final_epsilon": 0.02},
)
SAC_DEFAULT_CONFIG = _default_config(
    built_in.SACConfig(),
    replay_buffer_config={"type": "MultiAgentReplayBuffer"},
    Q_model={"fcnet_hiddens": [256, 256], "fcnet_activation": "relu"},
    policy_model={"fcnet_hiddens": [256, 256], "fcnet_activation": "relu"},
    optimization={"actor_learning_rate": 3e-4, "critic_learning_rate": 3e-4, "entropy_learning_rate": 3e-4},
)


class _Module:
    """One of RLlib's algorithm packages, for a script that passes the package itself around."""

    def __init__(self, default_config: dict[str, Any]) -> None:
        self.DEFAULT_CONFIG = default_config

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # Pickling asks for these.
            raise AttributeError(name)
        return getattr(compat, name)


PPO_MODULE, APPO_MODULE, IMPALA_MODULE = map(_Module, (PPO_DEFAULT_CONFIG, APPO_DEFAULT_CONFIG, IMPALA_DEFAULT_CONFIG))
DQN_MODULE, SAC_MODULE = map(_Module, (DQN_DEFAULT_CONFIG, SAC_DEFAULT_CONFIG))
BC_MODULE, MARWIL_MODULE = map(_Module, (BC_DEFAULT_CONFIG, MARWIL_DEFAULT_CONFIG))
