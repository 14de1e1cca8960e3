"""The parts of RLlib that we do not have, each with its replacement. They can be imported, and not used."""

from typing import Any, NoReturn

TORCH = "Only PyTorch is supported. Write the network as a TorchRLModule."
MODULE = "Write a TorchRLModule: make its layers in setup(), and give it as RLModuleSpec(module_class=...)."
ENCODER = (
    "A default module's `encoder` maps observations straight to features, and `vf_encoder` is the critic's or None. "
    "For other layers, subclass TorchRLModule and make them in setup()."
)
POLICY = "Write the network as an RLModule and the loss in a Learner; algo.get_module(id) gives the network."
PIPELINE = (
    "There are no pipelines to build or edit. List your connectors in env_runners(env_to_module_connector=...) or "
    "training(learner_connector=...), and act with rl.load_policy(checkpoint), which carries them."
)
PREPARE = "Override Learner.prepare_batch, which adds columns to a whole batch (docs/architecture.md)."
STEP = (
    "Write training_step() as self.learner_group.update(self.env_runner_group.sample(steps)), then "
    "self.learner_group.broadcast_weights(self.env_runner_group) (docs/architecture.md)."
)
REPLAY = "Choose the buffer with training(replay_buffer_config={'type': ..., 'capacity': ...})."
OFFLINE = "Record and read episodes as docs/offline.md shows; offline_data(input_=...) takes files and tables."
SHARING = "To share layers, give the modules the same `shared_encoder` in model_config (docs/models.md)."
WRAPPER = "Use a Gymnasium wrapper inside the env's factory."
RUNNER = "Make the env a gymnasium.Env or a MultiAgentEnv, and override Algorithm.make_env_runner_group for the rest."
OTHER_ALGORITHM = "This algorithm is missing. There are PPO, APPO, IMPALA, DQN, SAC, BC and MARWIL."


def _each(advice: str, names: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), advice)


REFUSED = {
    **_each(TORCH, "TFModelV2 TFPolicy TfRLModule TfLearner EagerTFPolicyV2 DynamicTFPolicyV2"),
    **_each(
        MODULE,
        """ModelV2 TorchModelV2 RecurrentNetwork FullyConnectedNetwork VisionNetwork ModelCatalog SlimFC SlimConv2d
        ActionDistribution TorchDistributionWrapper TorchMultiActionDistribution RLModuleConfig Catalog PPOCatalog
        DQNCatalog SACCatalog BCCatalog MARWILCatalog""",
    ),
    **_each(
        ENCODER,
        """Encoder Model TorchModel ActorCriticEncoder ModelConfig ActorCriticEncoderConfig MLPEncoderConfig
        CNNEncoderConfig RecurrentEncoderConfig MLPHeadConfig FreeLogStdMLPHeadConfig""",
    ),
    **_each(
        POLICY,
        """Policy TorchPolicy TorchPolicyV2 PPOTorchPolicy PPOTF1Policy PPOTF2Policy ViewRequirement
        build_policy_class compute_advantages compute_gae_for_sample_batch Postprocessing""",
    ),
    **_each(
        PIPELINE,
        """ConnectorPipelineV2 EnvToModulePipeline ModuleToEnvPipeline LearnerConnectorPipeline NumpyToTensor
        TensorToNumpy AddObservationsFromEpisodesToBatch AddStatesFromEpisodesToBatch AgentToModuleMapping
        BatchIndividualItems GetActions NormalizeAndClipActions WriteObservationsToEpisodes get_preprocessor""",
    ),
    **_each(
        PREPARE,
        """AddNextObservationsFromEpisodesToTrainBatch AddColumnsFromEpisodesToTrainBatch ComputeReturnsToGo
        GeneralAdvantageEstimation AddOneTsToEpisodesAndTruncate""",
    ),
    **_each(
        STEP,
        """synchronous_parallel_sample train_one_step multi_gpu_train_one_step concat_samples MultiAgentBatch
        TrainingData TorchMetaLearner TorchDifferentiableLearner DifferentiableLearnerConfig
        DifferentiableAlgorithmConfig""",
    ),
    **_each(REPLAY, "ReplayBuffer MultiAgentReplayBuffer PrioritizedReplayBuffer MultiAgentPrioritizedReplayBuffer"),
    **_each(OFFLINE, "OfflineData OfflinePreLearner JsonReader JsonWriter SampleBatchBuilder"),
    **_each("Add the term to the loss in Learner.compute_loss_for_module.", "SelfSupervisedLossAPI"),
    **_each(
        "Use gymnasium.wrappers.AtariPreprocessing, and FrameStackingEnvToModule or FrameStackObservation.",
        "wrap_atari_for_new_api_stack wrap_deepmind",
    ),
    **_each(RUNNER, "BaseEnv VectorEnv ExternalEnv PolicyClient PolicyServerInput RolloutWorker WorkerSet"),
    **_each("Callbacks get a SingleAgentEpisode or a MultiAgentEpisode.", "Episode EpisodeV2"),
    **_each("Pad to a fixed length with a Box, and add a mask.", "Repeated"),
    **_each(OTHER_ALGORITHM, "DreamerV3 DreamerV3Config CQL CQLConfig IQL IQLConfig"),
}
# `rl migrate` also remarks on these, which exist, since code that uses them expects RLlib's encoders.
INTERNALS = REFUSED | _each(ENCODER, "ENCODER_OUT")
# Attributes of RLlib's objects that ours lack.
ATTRIBUTES = {
    **_each(MODULE, "catalog"),
    **_each(ENCODER, "actor_encoder critic_encoder"),
    **_each(POLICY, "get_policy add_policy remove_policy export_policy_model foreach_policy compute_actions"),
    **_each(
        PIPELINE,
        """_learner_connector _env_to_module _module_to_env env_to_module_connector module_to_env_connector
        build_env_to_module_connector
        build_module_to_env_connector build_learner_connector""",
    ),
    **_each(REPLAY, "local_replay_buffer"),
    **_each("There are no aggregators. Override Learner.prepare_batch.", "_aggregator_actor_manager"),
    **_each("Call metrics_logger.log_value(key, value) in the callback.", "custom_metrics hist_data"),
    **_each("Keep it in episode.custom_data.", "user_data add_temporary_timestep_data get_temporary_timestep_data"),
    **_each("Use episode.get_infos(-1) and its kin.", "last_info_for last_observation_for last_action_for"),
    **_each("Read it from the batch in a Learner, or call the module in the callback.", "get_extra_model_outputs"),
}
_PACKAGES = {
    "core.models": ENCODER,
    "models.tf": TORCH,
    "models": MODULE,
    "policy": POLICY,
    "connectors": PIPELINE,
    "execution": STEP,
    "offline": OFFLINE,
    "utils.replay_buffers": REPLAY,
    "env.wrappers": WRAPPER,
    "env": RUNNER,
    "evaluation": RUNNER,
}


def advice_for_package(full_name: str) -> str:
    inner = full_name.removeprefix("ray.rllib.")
    found = [advice for package, advice in _PACKAGES.items() if inner.startswith(f"{package}.")]
    return found[0] if found else "Replace it, or copy it into your project: this import still loads RLlib."


def refuse(what: str, advice: str) -> NoReturn:
    raise ValueError(f"{what} is not supported. {advice}")


class MissingAttribute(AttributeError, ValueError):
    """A user's mistake that `hasattr` still understands."""


def missing_attribute(owner: str, name: str) -> AttributeError:
    if name in ATTRIBUTES:
        return MissingAttribute(f"{owner}.{name} is not supported. {ATTRIBUTES[name]}")
    return AttributeError(f"{owner} has no attribute {name!r}.")


class Refused(type):
    """The type of the stand-ins. One can be named in annotations and subclassed, but not called."""

    stands_for: str

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        cls.refuse()

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise MissingAttribute(f"{cls.stands_for}.{name} is not supported. {REFUSED[cls.stands_for]}")

    def refuse(cls) -> NoReturn:
        own = cls.__name__ == cls.stands_for
        refuse(cls.stands_for if own else f"{cls.__name__}, a {cls.stands_for},", REFUSED[cls.stands_for])


def refuse_stand_in(value: Any) -> None:
    if isinstance(value, Refused):
        value.refuse()


def stand_in(name: str) -> type:
    return Refused(name, (), {"stands_for": name, "__module__": "rl.compat", "__doc__": REFUSED[name]})
