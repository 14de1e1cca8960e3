# Written by python -m tools.public_api.
# ruff: noqa
# fmt: off
from rl.compat.algorithms.built_in import APPO as APPO
from rl.compat.algorithms.built_in import APPOConfig as APPOConfig
from rl.compat.core.learners import APPOTorchLearner as APPOTorchLearner
from rl.compat.algorithms.algorithm import Algorithm as Algorithm
from rl.compat.algorithms.config import AlgorithmConfig as AlgorithmConfig
from rl.compat.algorithms.built_in import BC as BC
from rl.compat.algorithms.built_in import BCConfig as BCConfig
from rl.compat.core.modules import Columns as Columns
from rl.compat.env.connectors import ConnectorV2 as ConnectorV2
from rl.compat.algorithms.built_in import DQN as DQN
from rl.compat.algorithms.built_in import DQNConfig as DQNConfig
from rl.compat.core.learners import DQNTorchLearner as DQNTorchLearner
from rl.compat.core.default_modules import DefaultAPPOTorchRLModule as DefaultAPPOTorchRLModule
from rl.compat.core.default_modules import DefaultBCTorchRLModule as DefaultBCTorchRLModule
from rl.compat.env.callbacks import DefaultCallbacks as DefaultCallbacks
from rl.compat.core.default_modules import DefaultDQNTorchRLModule as DefaultDQNTorchRLModule
from rl.compat.core.default_modules import DefaultIMPALATorchRLModule as DefaultIMPALATorchRLModule
from rl.compat.core.model_config import DefaultModelConfig as DefaultModelConfig
from rl.compat.core.default_modules import DefaultPPORLModule as DefaultPPORLModule
from rl.compat.core.default_modules import DefaultPPOTorchRLModule as DefaultPPOTorchRLModule
from rl.compat.core.default_modules import DefaultSACTorchRLModule as DefaultSACTorchRLModule
from rl.compat.preamble import DeveloperAPI as DeveloperAPI
from rl.core.rl_module.distributions import Distribution as Distribution
from rl.compat.env.envs import EnvContext as EnvContext
from rl.compat.env.envs import EnvError as EnvError
from rl.compat.algorithms.runner import EnvRunner as EnvRunner
from rl.compat.algorithms.groups import EnvRunnerGroup as EnvRunnerGroup
from rl.compat.preamble import ExperimentalAPI as ExperimentalAPI
from rl.compat.env.connectors import FlattenObservations as FlattenObservations
from rl.compat.env.connectors import FrameStackingEnvToModule as FrameStackingEnvToModule
from rl.compat.env.connectors import FrameStackingLearner as FrameStackingLearner
from rl.compat.algorithms.built_in import IMPALA as IMPALA
from rl.compat.algorithms.built_in import IMPALAConfig as IMPALAConfig
from rl.compat.core.learners import IMPALATorchLearner as IMPALATorchLearner
from rl.compat.algorithms.built_in import Impala as Impala
from rl.compat.algorithms.built_in import ImpalaConfig as ImpalaConfig
from rl.compat.core.modules import InferenceOnlyAPI as InferenceOnlyAPI
from rl.compat.core.learners import Learner as Learner
from rl.compat.algorithms.groups import LearnerGroup as LearnerGroup
from rl.compat.algorithms.built_in import MARWIL as MARWIL
from rl.compat.algorithms.built_in import MARWILConfig as MARWILConfig
from rl.compat.core.learners import MARWILTorchLearner as MARWILTorchLearner
from rl.compat.env.connectors import MeanStdFilter as MeanStdFilter
from rl.compat.metrics import MetricsLogger as MetricsLogger
from rl.compat.env.envs import MultiAgentEnv as MultiAgentEnv
from rl.compat.algorithms.runner import MultiAgentEnvRunner as MultiAgentEnvRunner
from rl.compat.env.episodes import MultiAgentEpisode as MultiAgentEpisode
from rl.compat.env.connectors import MultiAgentObservationPreprocessor as MultiAgentObservationPreprocessor
from rl.compat.core.modules import MultiRLModule as MultiRLModule
from rl.compat.core.specs import MultiRLModuleSpec as MultiRLModuleSpec
from rl.compat.spellings import NotProvided as NotProvided
from rl.compat.env.connectors import ObservationPreprocessor as ObservationPreprocessor
from rl.compat.preamble import OldAPIStack as OldAPIStack
from rl.compat.env.open_spiel import OpenSpielEnv as OpenSpielEnv
from rl.compat.preamble import OverrideToImplementCustomLogic as OverrideToImplementCustomLogic
from rl.compat.preamble import OverrideToImplementCustomLogic_CallToSuperRecommended as OverrideToImplementCustomLogic_CallToSuperRecommended
from rl.compat.algorithms.built_in import PPO as PPO
from rl.compat.algorithms.built_in import PPOConfig as PPOConfig
from rl.compat.core.learners import PPOTorchLearner as PPOTorchLearner
from rl.compat.core.default_modules import PPOTorchRLModule as PPOTorchRLModule
from rl.compat.env.envs import ParallelPettingZooEnv as ParallelPettingZooEnv
from rl.compat.env.envs import PettingZooEnv as PettingZooEnv
from rl.compat.core.specs import PolicySpec as PolicySpec
from rl.compat.env.connectors import PrevActionsPrevRewards as PrevActionsPrevRewards
from rl.compat.preamble import PublicAPI as PublicAPI
from rl.compat.core.modules import QNetAPI as QNetAPI
from rl.compat.core.modules import RLModule as RLModule
from rl.compat.core.specs import RLModuleSpec as RLModuleSpec
from rl.compat.env.callbacks import RLlibCallback as RLlibCallback
from rl.compat.algorithms.built_in import SAC as SAC
from rl.compat.algorithms.built_in import SACConfig as SACConfig
from rl.compat.core.learners import SACTorchLearner as SACTorchLearner
from rl.compat.core.modules import SampleBatch as SampleBatch
from rl.compat.algorithms.runner import SingleAgentEnvRunner as SingleAgentEnvRunner
from rl.compat.env.episodes import SingleAgentEpisode as SingleAgentEpisode
from rl.compat.env.connectors import SingleAgentObservationPreprocessor as SingleAgentObservationPreprocessor
from rl.compat.core.specs import SingleAgentRLModuleSpec as SingleAgentRLModuleSpec
from rl.compat.core.modules import TargetNetworkAPI as TargetNetworkAPI
from rl.compat.core.distributions import TorchCategorical as TorchCategorical
from rl.compat.core.distributions import TorchDeterministic as TorchDeterministic
from rl.compat.core.distributions import TorchDiagGaussian as TorchDiagGaussian
from rl.compat.core.distributions import TorchDistribution as TorchDistribution
from rl.compat.core.learners import TorchLearner as TorchLearner
from rl.compat.core.distributions import TorchMultiCategorical as TorchMultiCategorical
from rl.compat.core.distributions import TorchMultiDistribution as TorchMultiDistribution
from rl.compat.core.modules import TorchRLModule as TorchRLModule
from rl.compat.core.distributions import TorchSquashedGaussian as TorchSquashedGaussian
from rl.compat.core.modules import ValueFunctionAPI as ValueFunctionAPI
from rl.compat.algorithms.runner import VectorMultiAgentEnv as VectorMultiAgentEnv
from rl.compat.algorithms.experiments import add_rllib_example_script_args as add_rllib_example_script_args
from rl.compat.algorithms.trainables import as_trainable as as_trainable
from rl.compat.arrays import batch as batch
from rl.compat.arrays import convert_to_numpy as convert_to_numpy
from rl.compat.arrays import convert_to_torch_tensor as convert_to_torch_tensor
from rl.compat.arrays import explained_variance as explained_variance
from rl.compat.arrays import flatten_space as flatten_space
from rl.compat.core.layers import get_activation_fn as get_activation_fn
from rl.compat.algorithms.trainables import get_algorithm_class as get_algorithm_class
from rl.compat.algorithms.trainables import get_trainable_cls as get_trainable_cls
from rl.compat.env.envs import make_multi_agent as make_multi_agent
from rl.compat.env.callbacks import make_multi_callbacks as make_multi_callbacks
from rl.compat.core.modules import make_target_network as make_target_network
from rl.compat.core.layers import normc_initializer as normc_initializer
from rl.compat.arrays import one_hot as one_hot
from rl.compat.preamble import override as override
from rl.compat.env.envs import register_env as register_env
from rl.compat.arrays import resize as resize
from rl.compat.algorithms.experiments import run_rllib_example_script_experiment as run_rllib_example_script_experiment
from rl.compat.core.layers import same_padding as same_padding
from rl.compat.algorithms.experiments import should_stop as should_stop
from rl.compat.arrays import sigmoid as sigmoid
from rl.compat.arrays import softmax as softmax
from rl.compat.preamble import try_import_open_spiel as try_import_open_spiel
from rl.compat.preamble import try_import_pyspiel as try_import_pyspiel
from rl.compat.preamble import try_import_tf as try_import_tf
from rl.compat.preamble import try_import_torch as try_import_torch
from rl.compat.arrays import unbatch as unbatch
from rl.compat.core.layers import valid_padding as valid_padding
from typing import Any
ACTOR: Any
ALL_MODULES: Any
ActionDistribution: Any
ActorCriticEncoder: Any
ActorCriticEncoderConfig: Any
AddColumnsFromEpisodesToTrainBatch: Any
AddNextObservationsFromEpisodesToTrainBatch: Any
AddObservationsFromEpisodesToBatch: Any
AddOneTsToEpisodesAndTruncate: Any
AddStatesFromEpisodesToBatch: Any
AgentID: Any
AgentToModuleMapping: Any
AgentToModuleMappingFn: Any
AlgorithmConfigDict: Any
BCCatalog: Any
BaseEnv: Any
BatchIndividualItems: Any
CNNEncoderConfig: Any
COMPONENT_ENV_RUNNER: Any
COMPONENT_ENV_TO_MODULE_CONNECTOR: Any
COMPONENT_EVAL_ENV_RUNNER: Any
COMPONENT_LEARNER: Any
COMPONENT_LEARNER_GROUP: Any
COMPONENT_METRICS_LOGGER: Any
COMPONENT_MODULE_TO_ENV_CONNECTOR: Any
COMPONENT_OPTIMIZER: Any
COMPONENT_RL_MODULE: Any
CQL: Any
CQLConfig: Any
CRITIC: Any
Catalog: Any
ComputeReturnsToGo: Any
ConnectorPipelineV2: Any
ConvFilterSpec: Any
DEFAULT_AGENT_ID: Any
DEFAULT_MODULE_ID: Any
DEFAULT_OPTIMIZER: Any
DEFAULT_POLICY_ID: Any
DQNCatalog: Any
DeviceType: Any
DifferentiableAlgorithmConfig: Any
DifferentiableLearnerConfig: Any
DreamerV3: Any
DreamerV3Config: Any
DynamicTFPolicyV2: Any
ENCODER_OUT: Any
ENTROPY_KEY: Any
ENV_RUNNER_RESULTS: Any
ENV_RUNNER_SAMPLING_TIMER: Any
ENV_STATE: Any
EPISODE_AGENT_RETURN_MEAN: Any
EPISODE_DURATION_SEC_MEAN: Any
EPISODE_LEN_MAX: Any
EPISODE_LEN_MEAN: Any
EPISODE_LEN_MIN: Any
EPISODE_MODULE_RETURN_MEAN: Any
EPISODE_RETURN_MAX: Any
EPISODE_RETURN_MEAN: Any
EPISODE_RETURN_MIN: Any
EVALUATION_RESULTS: Any
EagerTFPolicyV2: Any
Encoder: Any
EnvActionType: Any
EnvConfigDict: Any
EnvCreator: Any
EnvID: Any
EnvInfoDict: Any
EnvObsType: Any
EnvToModulePipeline: Any
EnvType: Any
Episode: Any
EpisodeID: Any
EpisodeReplayBuffer: Any
EpisodeType: Any
EpisodeV2: Any
ExternalEnv: Any
FLOAT_MAX: Any
FLOAT_MIN: Any
FreeLogStdMLPHeadConfig: Any
FullyConnectedNetwork: Any
GeneralAdvantageEstimation: Any
GetActions: Any
IQL: Any
IQLConfig: Any
JsonReader: Any
JsonWriter: Any
LAST_TARGET_UPDATE_TS: Any
LEARNER_GROUP: Any
LEARNER_RESULTS: Any
LEARNER_RESULTS_CURR_ENTROPY_COEFF_KEY: Any
LEARNER_RESULTS_CURR_KL_COEFF_KEY: Any
LEARNER_RESULTS_KL_KEY: Any
LEARNER_RESULTS_VF_EXPLAINED_VAR_KEY: Any
LEARNER_RESULTS_VF_LOSS_UNCLIPPED_KEY: Any
LEARNER_UPDATE_TIMER: Any
LR_KEY: Any
LearnerConnectorPipeline: Any
LearningRateOrSchedule: Any
MARWILCatalog: Any
MLPEncoderConfig: Any
MLPHeadConfig: Any
Model: Any
ModelCatalog: Any
ModelConfig: Any
ModelConfigDict: Any
ModelGradients: Any
ModelV2: Any
ModelWeights: Any
ModuleID: Any
ModuleToEnvPipeline: Any
MultiAgentBatch: Any
MultiAgentDict: Any
MultiAgentEpisodeReplayBuffer: Any
MultiAgentPolicyConfigDict: Any
MultiAgentPrioritizedEpisodeReplayBuffer: Any
MultiAgentPrioritizedReplayBuffer: Any
MultiAgentReplayBuffer: Any
MultiEnvDict: Any
NUM_AGENT_STEPS_SAMPLED: Any
NUM_AGENT_STEPS_SAMPLED_LIFETIME: Any
NUM_AGENT_STEPS_TRAINED: Any
NUM_AGENT_STEPS_TRAINED_LIFETIME: Any
NUM_ENV_STEPS_SAMPLED: Any
NUM_ENV_STEPS_SAMPLED_LIFETIME: Any
NUM_ENV_STEPS_TRAINED: Any
NUM_ENV_STEPS_TRAINED_LIFETIME: Any
NUM_EPISODES: Any
NUM_EPISODES_LIFETIME: Any
NUM_MODULE_STEPS_SAMPLED: Any
NUM_MODULE_STEPS_SAMPLED_LIFETIME: Any
NUM_MODULE_STEPS_TRAINED: Any
NUM_MODULE_STEPS_TRAINED_LIFETIME: Any
NUM_TARGET_UPDATES: Any
NUM_TRAINABLE_PARAMETERS: Any
NetworkType: Any
NormalizeAndClipActions: Any
NumpyToTensor: Any
OfflineData: Any
OfflinePreLearner: Any
Optimizer: Any
POLICY_LOSS_KEY: Any
PPOCatalog: Any
PPOTF1Policy: Any
PPOTF2Policy: Any
PPOTorchPolicy: Any
Param: Any
ParamDict: Any
ParamRef: Any
PartialAlgorithmConfigDict: Any
Policy: Any
PolicyClient: Any
PolicyID: Any
PolicyServerInput: Any
Postprocessing: Any
PrioritizedEpisodeReplayBuffer: Any
PrioritizedReplayBuffer: Any
QF_PREDS: Any
RLModuleConfig: Any
RLModuleSpecType: Any
RecurrentEncoderConfig: Any
RecurrentNetwork: Any
Repeated: Any
ReplayBuffer: Any
ResultDict: Any
RolloutWorker: Any
SACCatalog: Any
SMALL_NUMBER: Any
SYNCH_WORKER_WEIGHTS_TIMER: Any
SampleBatchBuilder: Any
SampleBatchType: Any
SelfSupervisedLossAPI: Any
ShouldModuleBeUpdatedFn: Any
SlimConv2d: Any
SlimFC: Any
SpaceStruct: Any
StateDict: Any
TARGET_NETWORK_ACTION_DIST_INPUTS: Any
TD_ERROR_KEY: Any
TFModelV2: Any
TFPolicy: Any
TIMERS: Any
TensorShape: Any
TensorStructType: Any
TensorToNumpy: Any
TensorType: Any
TfLearner: Any
TfRLModule: Any
TorchDifferentiableLearner: Any
TorchDistributionWrapper: Any
TorchMetaLearner: Any
TorchModel: Any
TorchModelV2: Any
TorchMultiActionDistribution: Any
TorchPolicy: Any
TorchPolicyV2: Any
TrainingData: Any
VF_LOSS_KEY: Any
VectorEnv: Any
ViewRequirement: Any
VisionNetwork: Any
WEIGHTS_SEQ_NO: Any
WorkerSet: Any
WriteObservationsToEpisodes: Any
build_policy_class: Any
compute_advantages: Any
compute_gae_for_sample_batch: Any
concat_samples: Any
get_preprocessor: Any
multi_gpu_train_one_step: Any
synchronous_parallel_sample: Any
train_one_step: Any
wrap_atari_for_new_api_stack: Any
wrap_deepmind: Any
