"""Reinforcement learning with RLlib's shape. Each name is imported on first use."""

from importlib import import_module
from typing import Any

from rl.extras import missing_from

__version__ = "0.1.0"

# Type checkers read __init__.pyi, which python -m tools.public_api writes from these.
_MODULES = {
    "rl.algorithms": ["Algorithm", "AlgorithmConfig"],
    "rl.algorithms.alphazero": ["AlphaZero", "AlphaZeroConfig", "AlphaZeroLearner", "AlphaZeroModule"],
    "rl.algorithms.appo": ["APPO", "APPOConfig", "APPOLearner"],
    "rl.algorithms.bc": ["BC", "BCConfig", "BCLearner"],
    "rl.run.checkpoint_series": ["CheckpointSeries"],
    "rl.algorithms.common.off_policy": ["OffPolicyAlgorithm", "OffPolicyConfig", "OffPolicyTraining"],
    "rl.algorithms.common.q_policy": ["QPolicyConfig", "QPolicyLearner", "QPolicyTraining"],
    "rl.algorithms.cql": ["CQL", "CQLConfig", "CQLLearner"],
    "rl.algorithms.dqn": ["DQN", "DQNConfig", "DQNLearner", "DQNModule"],
    "rl.algorithms.grpo": ["GRPO", "GRPOConfig", "GRPOLearner"],
    "rl.algorithms.impala": ["IMPALA", "IMPALAConfig", "IMPALALearner"],
    "rl.algorithms.iql": ["IQL", "IQLConfig", "IQLLearner", "IQLModule"],
    "rl.algorithms.marwil": ["MARWIL", "MARWILConfig", "MARWILLearner"],
    "rl.algorithms.ppo": ["PPO", "PPOConfig", "PPOLearner"],
    "rl.algorithms.sac": ["SAC", "SACConfig", "SACLearner", "SACModule"],
    "rl.algorithms.dpo": ["DPO", "DPOConfig"],
    "rl.algorithms.sft": ["SFT", "SFTConfig"],
    "rl.algorithms.td3": ["TD3", "TD3Config", "TD3Learner", "TD3Module"],
    "rl.algorithms.td3bc": ["TD3BC", "TD3BCConfig", "TD3BCLearner"],
    "rl.callbacks": ["Callbacks", "RLlibCallback"],
    "rl.connectors": [
        "Connector",
        "ConnectorStep",
        "FlattenObservations",
        "FrameStacking",
        "MeanStdFilter",
        "PrevActionsPrevRewards",
        "RewardScaling",
    ],
    "rl.core.learner": ["Learner", "LearnerGroup"],
    "rl.core.learner.capture.recorder": ["changing"],
    "rl.core.learner.replay_learner": ["ReplayLearner"],
    "rl.core.rl_module": [
        "DefaultModelConfig",
        "DefaultRLModule",
        "MultiRLModuleSpec",
        "RLModule",
        "RLModuleSpec",
        "RandomRLModule",
    ],
    "rl.core.rl_module.distributions": ["Categorical", "DiagGaussian", "Distribution"],
    "rl.core.rl_module.q_policy_module": ["QPolicyModule"],
    "rl.data.batch": ["Batch"],
    "rl.data.columns": ["DEFAULT_MODULE_ID", "Columns"],
    "rl.data.replay": ["Replay"],
    "rl.env.batched_agents": ["BatchedMultiAgentEnv"],
    "rl.env.copies": ["make_multi_agent"],
    "rl.env.episode": ["MultiAgentEpisode", "SingleAgentEpisode"],
    "rl.env.external": ["ExternalEnv"],
    "rl.env.multi_agent_env": ["MultiAgentEnv"],
    "rl.env.open_spiel": ["OpenSpielEnv"],
    "rl.env.pettingzoo": ["ParallelPettingZooEnv", "PettingZooEnv"],
    "rl.env.registry": ["EnvContext", "register_env"],
    "rl.env_runners.env_runner": ["EnvRunner"],
    "rl.env_runners.env_runner_group": ["EnvRunnerGroup"],
    "rl.export": ["export_onnx"],
    "rl.metrics": ["MetricsLogger"],
    "rl.ops.losses": ["masked_mean"],
    "rl.policy": ["Policy", "load_policy"],
    "rl.presets": ["preset"],
    "rl.services.loading": ["load_config"],
    "rl.training.saved_env": ["load_env"],
    "rl.weights": ["WeightStore"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
_SUBMODULES = ("algorithms", "arena", "client", "compat", "connectors", "core", "llm", "offline", "tune", "weights")
# Without their extra these are not listed, so that `help(rl)` and `from rl import *` work.
_LLM_NAMES = [name for algo in ("grpo", "sft", "dpo") for name in _MODULES[f"rl.algorithms.{algo}"]]
_UNUSABLE = ("llm", *_LLM_NAMES) if missing_from("llm") else ()
__all__ = sorted(_HOMES.keys() - _UNUSABLE)


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"rl.{name}")
    if name not in _HOMES:
        from rl.errors import suggest

        raise AttributeError(f"module 'rl' has no attribute {name!r}.{suggest(name, _HOMES)}")
    globals()[name] = value = getattr(import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, *(name for name in _SUBMODULES if name not in _UNUSABLE)]
