"""The parts of RLlib that we do not have, each with its replacement. They can be imported, and not used."""

from typing import Any, NoReturn

TORCH = "Only PyTorch is supported. Write the network as a TorchRLModule."
OLD_PETTINGZOO = "Move the env to PettingZoo 1.22 or later, with terminations and truncations in place of dones."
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
OTHER_ALGORITHM = "This algorithm is missing. There are PPO, APPO, IMPALA, DQN, SAC, BC, MARWIL, CQL and IQL."


def _each(advice: str, names: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), advice)


MISSING_ALGORITHMS = {
    **_each(OTHER_ALGORITHM, "DreamerV3 ES ARS QMIX QMix MADDPG MAML SlateQ"),
    "AlphaZero": "Use rl.AlphaZeroConfig, which has settings of its own.",
    **_each("This algorithm is missing. PPO does the same job.", "PG A2C A3C DDPPO"),
    **_each("Use rl.TD3Config, which has settings of its own, or SAC.", "DDPG TD3 APEX_DDPG ApexDDPG"),
    **_each("This algorithm is missing. DQN does the same job.", "APEX Apex ApexDQN SimpleQ R2D2"),
}
REFUSED = {
    **_each(
        TORCH,
        """TFModelV2 TFPolicy TfRLModule TfLearner EagerTFPolicyV2 DynamicTFPolicyV2 PPOTFPolicy PPOTF1Policy
        PPOTF2Policy TFFullyConnectedNetwork TFVisionNetwork TFRecurrentNetwork DistributionalQTFModel
        build_tf_policy""",
    ),
    **_each(
        MODULE,
        """ActionDistribution TorchDistributionWrapper TorchMultiActionDistribution RLModuleConfig Catalog PPOCatalog
        DQNCatalog SACCatalog BCCatalog MARWILCatalog""",
    ),
    **_each(
        ENCODER,
        """Encoder Model TorchModel ActorCriticEncoder ModelConfig ActorCriticEncoderConfig MLPEncoderConfig
        CNNEncoderConfig RecurrentEncoderConfig MLPHeadConfig FreeLogStdMLPHeadConfig""",
    ),
    **_each(
        POLICY,
        """TorchPolicy TorchPolicyV2 ViewRequirement build_policy_class build_torch_policy build_trainer
        compute_advantages compute_gae_for_sample_batch Postprocessing""",
    ),
    **_each(
        PIPELINE,
        """ConnectorPipelineV2 EnvToModulePipeline ModuleToEnvPipeline LearnerConnectorPipeline NumpyToTensor
        TensorToNumpy AddObservationsFromEpisodesToBatch AddStatesFromEpisodesToBatch AgentToModuleMapping
        BatchIndividualItems GetActions NormalizeAndClipActions WriteObservationsToEpisodes""",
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
    **_each(RUNNER, "ExternalEnv ExternalMultiAgentEnv PolicyClient PolicyServerInput"),
    **_each("Pad to a fixed length with a Box, and add a mask.", "Repeated"),
    **{name + kind: advice for name, advice in MISSING_ALGORITHMS.items() for kind in ("", "Config", "Trainer")},
}
# `rl migrate` also remarks on these, which exist, since code that uses them expects RLlib's encoders.
INTERNALS = REFUSED | _each(ENCODER, "ENCODER_OUT")
# Attributes of RLlib's objects that ours lack.
ATTRIBUTES = {
    **_each(MODULE, "catalog"),
    **_each(ENCODER, "actor_encoder critic_encoder"),
    **_each(POLICY, "learn_on_batch compute_log_likelihoods dist_class with_updates"),
    **_each("Use save() and restore().", "save_to_object restore_from_object"),
    **_each("Use foreach_env_runner(func), and the runner's worker_index.", "foreach_worker_with_index"),
    **_each("Call algorithm.set_policy_mapping_fn(), or set policies_to_train in the config.", "set_policies_to_train"),
    **_each("A module's get_inference_action_dist_cls() gives it.", "get_action_dist"),
    **_each(WRAPPER, "register_custom_preprocessor"),
    **_each(
        PIPELINE,
        """_learner_connector _env_to_module _module_to_env env_to_module_connector module_to_env_connector
        build_env_to_module_connector
        build_module_to_env_connector build_learner_connector""",
    ),
    **_each(REPLAY, "local_replay_buffer"),
    **_each("There are no aggregators. Override Learner.prepare_batch.", "_aggregator_actor_manager"),
    **_each("Keep it in episode.custom_data.", "add_temporary_timestep_data get_temporary_timestep_data"),
    **_each("Use episode.last_info_for(agent).", "_last_infos _agent_to_last_info _agent_collectors"),
    **_each(
        "Read it from the batch in a Learner, or call the module in the callback.",
        "get_extra_model_outputs last_extra_action_outs_for",
    ),
}
# The methods of RLlib's `Algorithm` that a subclass would override in vain.
ALGORITHM_HOOKS = {
    **_each("Override train() or training_step().", "step log_result execution_plan"),
    **_each("Override get_state() and set_state().", "save_checkpoint load_checkpoint"),
    **_each(POLICY, "get_default_policy_class"),
}
# RLlib's callback hooks that we never call.
NEVER_CALLED = {
    "on_postprocess_trajectory": "Change rewards or add columns in training(learner_connector=...).",
    "on_learn_on_batch": "Override Learner.prepare_batch.",
    "on_create_policy": "Use on_algorithm_init, and algorithm.get_policy().",
    "on_trainer_init": "Rename it on_algorithm_init.",
    **_each("A new runner calls on_environment_created.", "on_workers_recreated on_env_runners_recreated"),
}
_PACKAGES = {
    **_each(MISSING_ALGORITHMS["PG"], "agents.pg agents.a3c algorithms.pg algorithms.a2c algorithms.a3c"),
    **_each(MISSING_ALGORITHMS["TD3"], "agents.ddpg algorithms.ddpg algorithms.td3"),
    **_each(MISSING_ALGORITHMS["APEX"], "agents.dqn.apex algorithms.apex_dqn"),
    "agents": f"RLlib has removed it too. {POLICY}",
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
    found = [advice for package, advice in _PACKAGES.items() if f"{inner}.".startswith(f"{package}.")]
    return found[0] if found else "Replace it, or copy it into your project: this import still loads RLlib."


def refusal_text(what: str, advice: str) -> str:
    return f"{what} is not supported. {advice}"


def refuse(what: str, advice: str) -> NoReturn:
    raise ValueError(refusal_text(what, advice))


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
