"""What the offline algorithms share: the data's settings, readers in place of env runners, and the step."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

import gymnasium as gym
from annotated_types import Ge, Le, Predicate

from rl.algorithms.algorithm import Algorithm
from rl.algorithms.algorithm_config import AlgorithmConfig
from rl.config import Setting, section, sections, setter
from rl.config.setters import without
from rl.config.types import (
    Options,
    Path,
    PositiveInt,
)
from rl.env_runners.envs import EnvDescription
from rl.offline.dataset import Dataset
from rl.offline.episode import Spaces
from rl.offline.reader import DataReaderGroup, ReaderConfig
from rl.offline.stream import Share
from rl.runtime import LocalRuntime, Runtime
from rl.training import assembly

AUTO_PIECE_LENGTH, AUTO_HOLDOUT_SHARE = 16, 0.1


def _names_columns(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(map(_names_columns, value.values()))
    names = value if isinstance(value, list | tuple) and value else [value]
    return all(isinstance(name, str | int) for name in names)


Space = Annotated[gym.Space, "a Gymnasium space"]
Paths = Path | Annotated[Sequence[Path], "a list of paths"]
Schema = Annotated[Options, Predicate(_names_columns), "a dict from field to a column's name or a list of them"]


# fmt: off
@section("environment")
class OfflineEnvironment(sections.Environment):
    """The env to evaluate in, or the spaces of data that comes without one."""

    observation_space: Setting[Space | None] = Setting(None,
        "The observation space, for a table of your own when there is no env. None takes it from the env or the data.")
    action_space: Setting[Space | None] = Setting(None,
        "The action space, for a table of your own when there is no env. None takes it from the env or the data.")


@section("offline_data")
class OfflineData(sections.Recording):
    """Where the episodes are read, and how."""

    input_: Setting[Paths | None] = Setting(None,
        "The data to train on: a folder of recorded episodes, a table, a glob pattern, `minari:ID`, or a list of them.")
    input_read_schema: Setting[Schema] = Setting({},
        "A dict from a field, such as `obs`, to the column or columns of your table that hold it, where names differ.")
    input_decimal: Setting[Literal[".", ","]] = Setting(".",
        "The decimal mark of the numbers in a CSV file.")
    input_shuffle_bytes: Setting[PositiveInt] = Setting(64 << 20,
        "The bytes of data that each reader holds in memory and shuffles at a time.")
    holdout_share: Setting[Literal["auto"] | Annotated[float, Ge(0), Le(0.9)]] = Setting("auto",
        "The share of the data's episodes that are held out of training, for evaluation. "
        "`auto` is 0.1 if there is no env or other data to evaluate on, and otherwise 0.")
# fmt: on


class OfflineConfig(AlgorithmConfig, OfflineEnvironment, OfflineData):
    """Here an env runner reads files, and a step is a row that has been read. An env serves only to evaluate."""

    environment = setter(OfflineEnvironment)
    env_runners = setter(sections.Sampling)  # type: ignore[assignment]
    self_play = without(sections.SelfPlay)  # type: ignore[assignment]
    offline_data = setter(OfflineData)

    minibatch_size = 256
    min_sample_timesteps_per_iteration = 20_000

    def validate(self) -> None:
        super().validate()
        name, evaluation = self.algo_class.__name__, assembly.evaluation_config(self)
        if self.reads_data() and (not self.explore or self.output):
            raise ValueError(f"{name} plays only when it evaluates. Set explore and output in evaluation_config.")
        if self.reads_data() and self.num_gpus_per_env_runner:
            raise ValueError(f"{name}'s runners read files. Set num_gpus_per_env_runner in evaluation_config.")
        if (self.observation_space is None) != (self.action_space is None):
            raise ValueError("Give both observation_space and action_space, or neither.")
        if evaluation.env is not None and self.observation_space is not None:
            raise ValueError("The spaces come from the env. Drop observation_space and action_space.")
        if not self.evaluates_live and (self.evaluation_num_env_runners > 1 or evaluation.output):
            raise ValueError("An evaluation on data has one reader, and plays no episodes. Drop output and the others.")

    @property
    def evaluates_live(self) -> bool:
        """Whether evaluation plays in an env. Otherwise it reads data that is not trained on."""
        return assembly.evaluation_config(self).env is not None and not self.held_out_input and not self.share_held_out

    @property
    def held_out_input(self) -> Any:
        return (self.evaluation_config or {}).get("input_")

    @property
    def share_held_out(self) -> float:
        if self.holdout_share != "auto":
            return float(self.holdout_share)
        return 0.0 if assembly.evaluation_config(self).env is not None or self.held_out_input else AUTO_HOLDOUT_SHARE

    def reads_data(self) -> bool:
        """Whether the runners read files, and play in no env."""
        return True

    def needs_rewards(self) -> bool:
        return False

    def needs_transitions(self) -> bool:
        """Whether the loss reads what followed each row, for which episodes are read whole."""
        return False


class OfflineAlgorithm(Algorithm):
    """Read a batch, and train on it."""

    def training_step(self) -> None:
        self.learner_group.update(self.env_runner_group.sample(self.config.total_train_batch_size))
        self.learner_group.broadcast_weights(self.env_runner_group)  # For connectors' statistics and recurrent states.

    def make_env_runner_group(self, runtime: Runtime, in_evaluation: bool) -> Any:
        config = self.config
        if not in_evaluation:
            reader = self._reader = reader_config(config)
        elif config.evaluates_live:
            return super().make_env_runner_group(runtime, in_evaluation)
        elif config.held_out_input:
            reader = replace(self._reader, data=replace(self._reader.data, inputs=config.held_out_input), share=Share())
        else:
            reader = replace(self._reader, share=Share(holdout_share=config.share_held_out, held_out=True))
        config = assembly.evaluation_config(config) if in_evaluation else config
        runtime = runtime if config.num_env_runners else LocalRuntime()
        return DataReaderGroup(runtime, reader, assembly.pool_config(config, in_evaluation), config.max_lag)

    def end_iteration(self, evaluates: bool) -> dict[str, Any]:
        """The only episodes played are the evaluation's, so limits and plots find its figures in the usual place."""
        result = super().end_iteration(evaluates)
        if evaluates and self.config.evaluates_live and self.config.reads_data():
            played = result["evaluation"]["env_runners"]
            figures = {name: value for name, value in played.items() if name.startswith("episode_")}
            self.metrics.log_dict(figures, key="env_runners", window=1)
        return result


def reader_config(config: OfflineConfig) -> ReaderConfig:
    name = config.algo_class.__name__
    if not config.input_:
        raise ValueError(f"{name} learns from data. Set offline_data(input_=...), or in `rl train`, --set input_=DIR.")
    data = Dataset(
        inputs=config.input_,
        schema=config.input_read_schema,
        decimal=config.input_decimal,
        needs_rewards=config.needs_rewards(),
        needs_ends=name * config.needs_rewards(),
        needs_transitions=config.needs_transitions(),
    )
    evaluation = assembly.evaluation_config(config)
    if evaluation.env is not None:  # The data stays unopened for now, so a checkpoint can be evaluated without it.
        env = assembly.describe_env(evaluation)
        data = replace(data, spaces={a: Spaces(s, env.action_spaces[a]) for a, s in env.observation_spaces.items()})
    else:
        given: dict[Any, Spaces] = {None: Spaces(config["observation_space"], config["action_space"])}
        data = replace(data, spaces=data.own_spaces() if config.observation_space is None else given)
        first = next((episode for source in data.sources() for episode in data.episodes(source)), None)
        spaces = dict(data.spaces)
        if first and first.agent_id is not None and None in spaces:
            spaces[first.agent_id] = spaces.pop(None)
        observations, actions = ({agent: own[kind] for agent, own in spaces.items()} for kind in (0, 1))
        env = EnvDescription(observations, actions, mask_in_info=bool(first and first.action_mask is not None))
    length = AUTO_PIECE_LENGTH if isinstance(config.rollout_fragment_length, str) else config.rollout_fragment_length
    return ReaderConfig(
        data=data,
        description=env,
        share=Share(count=max(1, config.num_env_runners), holdout_share=config.share_held_out),
        window_bytes=config.input_shuffle_bytes,
        piece_length=None if config.batch_mode == "complete_episodes" or config.needs_transitions() else length,
        seed=config.seed,
    )
