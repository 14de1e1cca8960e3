"""Every name in `rl.compat`. `rl migrate` reads this, so it imports nothing heavy."""

from typing import Any

from rl.compat.refusals import MISSING_ALGORITHMS, REFUSED

ALGORITHMS = ("PPO", "APPO", "IMPALA", "DQN", "SAC", "BC", "MARWIL", "CQL", "IQL")
# All that Tune would look up in RLlib.
ALGORITHM_NAMES = (*ALGORITHMS, *MISSING_ALGORITHMS)
# The keywords for checkpoints that Tune has removed or deprecated, with their names in its `CheckpointConfig`.
CHECKPOINT_KEYWORDS = {
    "checkpoint_freq": "checkpoint_frequency",
    "checkpoint_at_end": "checkpoint_at_end",
    "keep_checkpoints_num": "num_to_keep",
    "checkpoint_score_attr": "checkpoint_score_attribute",
}

_TRAINERS = ("PPO", "APPO", "Impala", "DQN", "SAC", "BC", "MARWIL")
# By module under `rl`.
_DEFINED = {
    "compat.algorithms.algorithm": "Algorithm",
    "compat.algorithms.built_in": " ".join(f"{name} {name}Config" for name in (*ALGORITHMS, "Impala")),
    "compat.arrays": """batch convert_to_numpy convert_to_torch_tensor explained_variance flatten_space one_hot resize
        sigmoid softmax unbatch""",
    "compat.env.atari": "wrap_atari_for_new_api_stack wrap_deepmind",
    "compat.env.callbacks": "DefaultCallbacks MultiCallbacks RLlibCallback make_multi_callbacks",
    "compat.algorithms.config": "AlgorithmConfig",
    "compat.env.connectors": """ConnectorV2 FlattenObservations FrameStackingEnvToModule FrameStackingLearner
        MeanStdFilter MultiAgentObservationPreprocessor ObservationPreprocessor PrevActionsPrevRewards
        SingleAgentObservationPreprocessor""",
    "compat.core.default_modules": """DefaultAPPOTorchRLModule DefaultBCTorchRLModule DefaultDQNTorchRLModule
        DefaultIMPALATorchRLModule DefaultIQLTorchRLModule
        DefaultPPORLModule DefaultPPOTorchRLModule DefaultSACTorchRLModule
        PPOTorchRLModule""",
    "compat.core.distributions": """TorchCategorical TorchDeterministic TorchDiagGaussian TorchDistribution
        TorchMultiCategorical TorchMultiDistribution TorchSquashedGaussian""",
    "compat.env.envs": """EnvContext EnvError MultiAgentEnv ParallelPettingZooEnv PettingZooEnv make_multi_agent
        register_env""",
    "compat.env.episodes": "Episode EpisodeV2 MultiAgentEpisode SingleAgentEpisode",
    "compat.algorithms.experiments": "add_rllib_example_script_args run_rllib_example_script_experiment should_stop",
    "compat.algorithms.groups": "EnvRunnerGroup LearnerGroup WorkerSet",
    "compat.core.layers": "get_activation_fn normc_initializer same_padding valid_padding",
    "compat.core.learners": """APPOTorchLearner CQLTorchLearner IQLTorchLearner
        DQNTorchLearner IMPALATorchLearner Learner MARWILTorchLearner
        PPOTorchLearner SACTorchLearner TorchLearner""",
    "compat.metrics": "MetricsLogger",
    "compat.core.modules": """Columns InferenceOnlyAPI MultiRLModule QNetAPI RLModule SampleBatch TargetNetworkAPI
        TorchRLModule ValueFunctionAPI make_target_network""",
    "compat.env.open_spiel": "OpenSpielEnv",
    "compat.preamble": """DeveloperAPI ExperimentalAPI OldAPIStack OverrideToImplementCustomLogic
        OverrideToImplementCustomLogic_CallToSuperRecommended PublicAPI override try_import_open_spiel
        try_import_pyspiel try_import_tf try_import_torch""",
    "compat.algorithms.runner": "EnvRunner MultiAgentEnvRunner RolloutWorker SingleAgentEnvRunner VectorMultiAgentEnv",
    "compat.core.model_config": "DefaultModelConfig MODEL_DEFAULTS",
    "compat.core.specs": "MultiRLModuleSpec PolicySpec RLModuleSpec SingleAgentRLModuleSpec",
    "compat.spellings": "NotProvided",
    "compat.algorithms.trainables": """as_experiments as_trainable get_agent_class get_algorithm_class get_trainable_cls
        get_trainer_class tune_arguments""",
    "compat.algorithms.trainers": " ".join(
        ["Trainer", *(f"{name}Trainer {name.upper()}_DEFAULT_CONFIG {name.upper()}_MODULE" for name in _TRAINERS)]
    ),
    "compat.old_stack.envs": "BaseEnv VectorEnv",
    "compat.old_stack.models": """DQNTorchModel FullyConnectedNetwork ModelCatalog ModelV2 RecurrentNetwork SlimConv2d
        SlimFC TorchModelV2 VisionNetwork add_time_dimension""",
    "compat.old_stack.policy": """APPOTorchPolicy DQNTorchPolicy ImpalaTorchPolicy Policy PPOTorchPolicy RandomPolicy
        SACTorchPolicy""",
    "compat.old_stack.spaces": "Preprocessor clip_action get_preprocessor restore_original_dimensions unsquash_action",
    "core.rl_module.distributions": "Distribution",
}
HOMES = {name: module for module, names in _DEFINED.items() for name in names.split()}

_NAMED_AS_THEIR_VALUE = """
    ACTOR CRITIC ENCODER_OUT QF_PREDS TARGET_NETWORK_ACTION_DIST_INPUTS DEFAULT_OPTIMIZER TIMERS LEARNER_GROUP
    EPISODE_DURATION_SEC_MEAN EPISODE_LEN_MAX EPISODE_LEN_MEAN EPISODE_LEN_MIN EPISODE_RETURN_MAX EPISODE_RETURN_MEAN
    EPISODE_RETURN_MIN NUM_EPISODES NUM_EPISODES_LIFETIME NUM_TARGET_UPDATES LAST_TARGET_UPDATE_TS WEIGHTS_SEQ_NO
    NUM_TRAINABLE_PARAMETERS ENV_RUNNER_SAMPLING_TIMER LEARNER_UPDATE_TIMER"""
_COUNTERS = [
    f"NUM_{unit}_STEPS_{verb}{span}"
    for unit in ("ENV", "AGENT", "MODULE")
    for verb in ("SAMPLED", "TRAINED")
    for span in ("", "_LIFETIME")
]
_COMPONENTS = """env_runner env_to_module_connector eval_env_runner learner learner_group metrics_logger
    module_to_env_connector optimizer rl_module"""
_TYPE_ALIASES = """
    AgentID AgentToModuleMappingFn AlgorithmConfigDict ConvFilterSpec DeviceType EnvActionType EnvConfigDict EnvCreator
    EnvID EnvInfoDict EnvObsType EnvType EpisodeID EpisodeType LearningRateOrSchedule ModelConfigDict ModelGradients
    ModelWeights ModuleID MultiAgentDict MultiAgentPolicyConfigDict MultiEnvDict NetworkType Optimizer Param ParamDict
    ParamRef PartialAlgorithmConfigDict PolicyID ResultDict RLModuleSpecType SampleBatchType ShouldModuleBeUpdatedFn
    SpaceStruct StateDict TensorShape TensorStructType TensorType TrainerConfigDict"""
_BUFFERS = [f"{who}{how}EpisodeReplayBuffer" for who in ("", "MultiAgent") for how in ("", "Prioritized")]

CONSTANTS: dict[str, Any] = {
    **{name: name.lower() for name in [*_NAMED_AS_THEIR_VALUE.split(), *_COUNTERS]},
    **{f"COMPONENT_{name.upper()}": name for name in _COMPONENTS.split()},
    **{f"{name.upper()}_KEY": name for name in ("entropy", "policy_loss", "vf_loss", "td_error")},
    **{
        f"LEARNER_RESULTS_{name.upper()}_KEY": name
        for name in ("curr_entropy_coeff", "curr_kl_coeff", "vf_explained_var", "vf_loss_unclipped")
    },
    **dict.fromkeys(_TYPE_ALIASES.split(), Any),
    **{name: name for name in _BUFFERS},  # Scripts only give these as a replay_buffer_config's type.
    "ALL_MODULES": "__all_modules__",
    "DEFAULT_AGENT_ID": "default_agent",
    "DEFAULT_MODULE_ID": "default_policy",
    "DEFAULT_POLICY_ID": "default_policy",
    "ENV_RUNNER_RESULTS": "env_runners",
    "ENV_STATE": "state",
    "EPISODE_AGENT_RETURN_MEAN": "agent_episode_returns_mean",
    "EPISODE_MODULE_RETURN_MEAN": "module_episode_returns_mean",
    "EVALUATION_RESULTS": "evaluation",
    "FLOAT_MAX": 3.4e38,
    "FLOAT_MIN": -3.4e38,
    "LEARNER_RESULTS": "learners",
    "LEARNER_RESULTS_KL_KEY": "mean_kl_loss",
    "LR_KEY": "learning_rate",
    "TRAINING_ITERATION_TIMER": "training_iteration",
    "SMALL_NUMBER": 1e-6,
    "SYNCH_WORKER_WEIGHTS_TIMER": "synch_weights",
}
NAMES = frozenset({*HOMES, *CONSTANTS, *REFUSED})
