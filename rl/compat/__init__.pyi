# Written by python -m tools.public_api.
# ruff: noqa
# fmt: off
from rl.compat.algorithms.built_in import APPO as APPO
from rl.compat.algorithms.built_in import APPOConfig as APPOConfig
from rl.compat.core.learners import APPOTorchLearner as APPOTorchLearner
from rl.compat.old_stack.policy import APPOTorchPolicy as APPOTorchPolicy
from rl.compat.algorithms.trainers import APPOTrainer as APPOTrainer
from rl.compat.algorithms.trainers import APPO_DEFAULT_CONFIG as APPO_DEFAULT_CONFIG
from rl.compat.algorithms.trainers import APPO_MODULE as APPO_MODULE
from rl.compat.algorithms.algorithm import Algorithm as Algorithm
from rl.compat.algorithms.config import AlgorithmConfig as AlgorithmConfig
from rl.compat.algorithms.built_in import BC as BC
from rl.compat.algorithms.built_in import BCConfig as BCConfig
from rl.compat.algorithms.trainers import BCTrainer as BCTrainer
from rl.compat.algorithms.trainers import BC_DEFAULT_CONFIG as BC_DEFAULT_CONFIG
from rl.compat.algorithms.trainers import BC_MODULE as BC_MODULE
from rl.compat.old_stack.envs import BaseEnv as BaseEnv
from rl.compat.algorithms.built_in import CQL as CQL
from rl.compat.algorithms.built_in import CQLConfig as CQLConfig
from rl.compat.core.learners import CQLTorchLearner as CQLTorchLearner
from rl.compat.core.modules import Columns as Columns
from rl.compat.env.connectors import ConnectorV2 as ConnectorV2
from rl.compat.algorithms.built_in import DQN as DQN
from rl.compat.algorithms.built_in import DQNConfig as DQNConfig
from rl.compat.core.learners import DQNTorchLearner as DQNTorchLearner
from rl.compat.old_stack.models import DQNTorchModel as DQNTorchModel
from rl.compat.old_stack.policy import DQNTorchPolicy as DQNTorchPolicy
from rl.compat.algorithms.trainers import DQNTrainer as DQNTrainer
from rl.compat.algorithms.trainers import DQN_DEFAULT_CONFIG as DQN_DEFAULT_CONFIG
from rl.compat.algorithms.trainers import DQN_MODULE as DQN_MODULE
from rl.compat.core.default_modules import DefaultAPPOTorchRLModule as DefaultAPPOTorchRLModule
from rl.compat.core.default_modules import DefaultBCTorchRLModule as DefaultBCTorchRLModule
from rl.compat.env.callbacks import DefaultCallbacks as DefaultCallbacks
from rl.compat.core.default_modules import DefaultDQNTorchRLModule as DefaultDQNTorchRLModule
from rl.compat.core.default_modules import DefaultIMPALATorchRLModule as DefaultIMPALATorchRLModule
from rl.compat.core.default_modules import DefaultIQLTorchRLModule as DefaultIQLTorchRLModule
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
from rl.compat.env.episodes import Episode as Episode
from rl.compat.env.episodes import EpisodeV2 as EpisodeV2
from rl.compat.preamble import ExperimentalAPI as ExperimentalAPI
from rl.compat.env.connectors import FlattenObservations as FlattenObservations
from rl.compat.env.connectors import FrameStackingEnvToModule as FrameStackingEnvToModule
from rl.compat.env.connectors import FrameStackingLearner as FrameStackingLearner
from rl.compat.old_stack.models import FullyConnectedNetwork as FullyConnectedNetwork
from rl.compat.algorithms.built_in import IMPALA as IMPALA
from rl.compat.algorithms.built_in import IMPALAConfig as IMPALAConfig
from rl.compat.core.learners import IMPALATorchLearner as IMPALATorchLearner
from rl.compat.algorithms.trainers import IMPALA_DEFAULT_CONFIG as IMPALA_DEFAULT_CONFIG
from rl.compat.algorithms.trainers import IMPALA_MODULE as IMPALA_MODULE
from rl.compat.algorithms.built_in import IQL as IQL
from rl.compat.algorithms.built_in import IQLConfig as IQLConfig
from rl.compat.core.learners import IQLTorchLearner as IQLTorchLearner
from rl.compat.algorithms.built_in import Impala as Impala
from rl.compat.algorithms.built_in import ImpalaConfig as ImpalaConfig
from rl.compat.old_stack.policy import ImpalaTorchPolicy as ImpalaTorchPolicy
from rl.compat.algorithms.trainers import ImpalaTrainer as ImpalaTrainer
from rl.compat.core.modules import InferenceOnlyAPI as InferenceOnlyAPI
from rl.compat.core.learners import Learner as Learner
from rl.compat.algorithms.groups import LearnerGroup as LearnerGroup
from rl.compat.algorithms.built_in import MARWIL as MARWIL
from rl.compat.algorithms.built_in import MARWILConfig as MARWILConfig
from rl.compat.core.learners import MARWILTorchLearner as MARWILTorchLearner
from rl.compat.algorithms.trainers import MARWILTrainer as MARWILTrainer
from rl.compat.algorithms.trainers import MARWIL_DEFAULT_CONFIG as MARWIL_DEFAULT_CONFIG
from rl.compat.algorithms.trainers import MARWIL_MODULE as MARWIL_MODULE
from rl.compat.core.model_config import MODEL_DEFAULTS as MODEL_DEFAULTS
from rl.compat.env.connectors import MeanStdFilter as MeanStdFilter
from rl.compat.metrics import MetricsLogger as MetricsLogger
from rl.compat.old_stack.models import ModelCatalog as ModelCatalog
from rl.compat.old_stack.models import ModelV2 as ModelV2
from rl.compat.env.envs import MultiAgentEnv as MultiAgentEnv
from rl.compat.algorithms.runner import MultiAgentEnvRunner as MultiAgentEnvRunner
from rl.compat.env.episodes import MultiAgentEpisode as MultiAgentEpisode
from rl.compat.env.connectors import MultiAgentObservationPreprocessor as MultiAgentObservationPreprocessor
from rl.compat.env.callbacks import MultiCallbacks as MultiCallbacks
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
from rl.compat.old_stack.policy import PPOTorchPolicy as PPOTorchPolicy
from rl.compat.core.default_modules import PPOTorchRLModule as PPOTorchRLModule
from rl.compat.algorithms.trainers import PPOTrainer as PPOTrainer
from rl.compat.algorithms.trainers import PPO_DEFAULT_CONFIG as PPO_DEFAULT_CONFIG
from rl.compat.algorithms.trainers import PPO_MODULE as PPO_MODULE
from rl.compat.env.envs import ParallelPettingZooEnv as ParallelPettingZooEnv
from rl.compat.env.envs import PettingZooEnv as PettingZooEnv
from rl.compat.old_stack.policy import Policy as Policy
from rl.compat.core.specs import PolicySpec as PolicySpec
from rl.compat.old_stack.spaces import Preprocessor as Preprocessor
from rl.compat.env.connectors import PrevActionsPrevRewards as PrevActionsPrevRewards
from rl.compat.preamble import PublicAPI as PublicAPI
from rl.compat.core.modules import QNetAPI as QNetAPI
from rl.compat.core.modules import RLModule as RLModule
from rl.compat.core.specs import RLModuleSpec as RLModuleSpec
from rl.compat.env.callbacks import RLlibCallback as RLlibCallback
from rl.compat.old_stack.policy import RandomPolicy as RandomPolicy
from rl.compat.old_stack.models import RecurrentNetwork as RecurrentNetwork
from rl.compat.algorithms.runner import RolloutWorker as RolloutWorker
from rl.compat.algorithms.built_in import SAC as SAC
from rl.compat.algorithms.built_in import SACConfig as SACConfig
from rl.compat.core.learners import SACTorchLearner as SACTorchLearner
from rl.compat.old_stack.policy import SACTorchPolicy as SACTorchPolicy
from rl.compat.algorithms.trainers import SACTrainer as SACTrainer
from rl.compat.algorithms.trainers import SAC_DEFAULT_CONFIG as SAC_DEFAULT_CONFIG
from rl.compat.algorithms.trainers import SAC_MODULE as SAC_MODULE
from rl.compat.core.modules import SampleBatch as SampleBatch
from rl.compat.algorithms.runner import SingleAgentEnvRunner as SingleAgentEnvRunner
from rl.compat.env.episodes import SingleAgentEpisode as SingleAgentEpisode
from rl.compat.env.connectors import SingleAgentObservationPreprocessor as SingleAgentObservationPreprocessor
from rl.compat.core.specs import SingleAgentRLModuleSpec as SingleAgentRLModuleSpec
from rl.compat.old_stack.models import SlimConv2d as SlimConv2d
from rl.compat.old_stack.models import SlimFC as SlimFC
from rl.compat.core.modules import TargetNetworkAPI as TargetNetworkAPI
from rl.compat.core.distributions import TorchCategorical as TorchCategorical
from rl.compat.core.distributions import TorchDeterministic as TorchDeterministic
from rl.compat.core.distributions import TorchDiagGaussian as TorchDiagGaussian
from rl.compat.core.distributions import TorchDistribution as TorchDistribution
from rl.compat.core.learners import TorchLearner as TorchLearner
from rl.compat.old_stack.models import TorchModelV2 as TorchModelV2
from rl.compat.core.distributions import TorchMultiCategorical as TorchMultiCategorical
from rl.compat.core.distributions import TorchMultiDistribution as TorchMultiDistribution
from rl.compat.core.modules import TorchRLModule as TorchRLModule
from rl.compat.core.distributions import TorchSquashedGaussian as TorchSquashedGaussian
from rl.compat.algorithms.trainers import Trainer as Trainer
from rl.compat.core.modules import ValueFunctionAPI as ValueFunctionAPI
from rl.compat.old_stack.envs import VectorEnv as VectorEnv
from rl.compat.algorithms.runner import VectorMultiAgentEnv as VectorMultiAgentEnv
from rl.compat.old_stack.models import VisionNetwork as VisionNetwork
from rl.compat.algorithms.groups import WorkerSet as WorkerSet
from rl.compat.algorithms.experiments import add_rllib_example_script_args as add_rllib_example_script_args
from rl.compat.old_stack.models import add_time_dimension as add_time_dimension
from rl.compat.algorithms.trainables import as_experiments as as_experiments
from rl.compat.algorithms.trainables import as_trainable as as_trainable
from rl.compat.arrays import batch as batch
from rl.compat.old_stack.spaces import clip_action as clip_action
from rl.compat.arrays import convert_to_numpy as convert_to_numpy
from rl.compat.arrays import convert_to_torch_tensor as convert_to_torch_tensor
from rl.compat.arrays import explained_variance as explained_variance
from rl.compat.arrays import flatten_space as flatten_space
from rl.compat.core.layers import get_activation_fn as get_activation_fn
from rl.compat.algorithms.trainables import get_agent_class as get_agent_class
from rl.compat.algorithms.trainables import get_algorithm_class as get_algorithm_class
from rl.compat.old_stack.spaces import get_preprocessor as get_preprocessor
from rl.compat.algorithms.trainables import get_trainable_cls as get_trainable_cls
from rl.compat.algorithms.trainables import get_trainer_class as get_trainer_class
from rl.compat.env.envs import make_multi_agent as make_multi_agent
from rl.compat.env.callbacks import make_multi_callbacks as make_multi_callbacks
from rl.compat.core.modules import make_target_network as make_target_network
from rl.compat.core.layers import normc_initializer as normc_initializer
from rl.compat.arrays import one_hot as one_hot
from rl.compat.preamble import override as override
from rl.compat.env.envs import register_env as register_env
from rl.compat.arrays import resize as resize
from rl.compat.old_stack.spaces import restore_original_dimensions as restore_original_dimensions
from rl.compat.algorithms.experiments import run_rllib_example_script_experiment as run_rllib_example_script_experiment
from rl.compat.core.layers import same_padding as same_padding
from rl.compat.algorithms.experiments import should_stop as should_stop
from rl.compat.arrays import sigmoid as sigmoid
from rl.compat.arrays import softmax as softmax
from rl.compat.preamble import try_import_open_spiel as try_import_open_spiel
from rl.compat.preamble import try_import_pyspiel as try_import_pyspiel
from rl.compat.preamble import try_import_tf as try_import_tf
from rl.compat.preamble import try_import_torch as try_import_torch
from rl.compat.algorithms.trainables import tune_arguments as tune_arguments
from rl.compat.arrays import unbatch as unbatch
from rl.compat.old_stack.spaces import unsquash_action as unsquash_action
from rl.compat.core.layers import valid_padding as valid_padding
from rl.compat.env.atari import wrap_atari_for_new_api_stack as wrap_atari_for_new_api_stack
from rl.compat.env.atari import wrap_deepmind as wrap_deepmind
from typing import Any
A2C: Any
A2CConfig: Any
A2CTrainer: Any
A3C: Any
A3CConfig: Any
A3CTrainer: Any
ACTOR: Any
ALL_MODULES: Any
APEX: Any
APEXConfig: Any
APEXTrainer: Any
APEX_DDPG: Any
APEX_DDPGConfig: Any
APEX_DDPGTrainer: Any
ARS: Any
ARSConfig: Any
ARSTrainer: Any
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
AlphaZero: Any
AlphaZeroConfig: Any
AlphaZeroTrainer: Any
Apex: Any
ApexConfig: Any
ApexDDPG: Any
ApexDDPGConfig: Any
ApexDDPGTrainer: Any
ApexDQN: Any
ApexDQNConfig: Any
ApexDQNTrainer: Any
ApexTrainer: Any
BCCatalog: Any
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
CRITIC: Any
Catalog: Any
ComputeReturnsToGo: Any
ConnectorPipelineV2: Any
ConvFilterSpec: Any
DDPG: Any
DDPGConfig: Any
DDPGTrainer: Any
DDPPO: Any
DDPPOConfig: Any
DDPPOTrainer: Any
DEFAULT_AGENT_ID: Any
DEFAULT_MODULE_ID: Any
DEFAULT_OPTIMIZER: Any
DEFAULT_POLICY_ID: Any
DQNCatalog: Any
DeviceType: Any
DifferentiableAlgorithmConfig: Any
DifferentiableLearnerConfig: Any
DistributionalQTFModel: Any
DreamerV3: Any
DreamerV3Config: Any
DreamerV3Trainer: Any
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
ES: Any
ESConfig: Any
ESTrainer: Any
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
EpisodeID: Any
EpisodeReplayBuffer: Any
EpisodeType: Any
ExternalEnv: Any
ExternalMultiAgentEnv: Any
FLOAT_MAX: Any
FLOAT_MIN: Any
FreeLogStdMLPHeadConfig: Any
GeneralAdvantageEstimation: Any
GetActions: Any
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
MADDPG: Any
MADDPGConfig: Any
MADDPGTrainer: Any
MAML: Any
MAMLConfig: Any
MAMLTrainer: Any
MARWILCatalog: Any
MLPEncoderConfig: Any
MLPHeadConfig: Any
Model: Any
ModelConfig: Any
ModelConfigDict: Any
ModelGradients: Any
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
PG: Any
PGConfig: Any
PGTrainer: Any
POLICY_LOSS_KEY: Any
PPOCatalog: Any
PPOTF1Policy: Any
PPOTF2Policy: Any
PPOTFPolicy: Any
Param: Any
ParamDict: Any
ParamRef: Any
PartialAlgorithmConfigDict: Any
PolicyClient: Any
PolicyID: Any
PolicyServerInput: Any
Postprocessing: Any
PrioritizedEpisodeReplayBuffer: Any
PrioritizedReplayBuffer: Any
QF_PREDS: Any
QMIX: Any
QMIXConfig: Any
QMIXTrainer: Any
QMix: Any
QMixConfig: Any
QMixTrainer: Any
R2D2: Any
R2D2Config: Any
R2D2Trainer: Any
RLModuleConfig: Any
RLModuleSpecType: Any
RecurrentEncoderConfig: Any
Repeated: Any
ReplayBuffer: Any
ResultDict: Any
SACCatalog: Any
SMALL_NUMBER: Any
SYNCH_WORKER_WEIGHTS_TIMER: Any
SampleBatchBuilder: Any
SampleBatchType: Any
SelfSupervisedLossAPI: Any
ShouldModuleBeUpdatedFn: Any
SimpleQ: Any
SimpleQConfig: Any
SimpleQTrainer: Any
SlateQ: Any
SlateQConfig: Any
SlateQTrainer: Any
SpaceStruct: Any
StateDict: Any
TARGET_NETWORK_ACTION_DIST_INPUTS: Any
TD3: Any
TD3Config: Any
TD3Trainer: Any
TD_ERROR_KEY: Any
TFFullyConnectedNetwork: Any
TFModelV2: Any
TFPolicy: Any
TFRecurrentNetwork: Any
TFVisionNetwork: Any
TIMERS: Any
TRAINING_ITERATION_TIMER: Any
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
TorchMultiActionDistribution: Any
TorchPolicy: Any
TorchPolicyV2: Any
TrainerConfigDict: Any
TrainingData: Any
VF_LOSS_KEY: Any
ViewRequirement: Any
WEIGHTS_SEQ_NO: Any
WriteObservationsToEpisodes: Any
build_policy_class: Any
build_tf_policy: Any
build_torch_policy: Any
build_trainer: Any
compute_advantages: Any
compute_gae_for_sample_batch: Any
concat_samples: Any
multi_gpu_train_one_step: Any
synchronous_parallel_sample: Any
train_one_step: Any
