"""GRPO's settings."""

# Its setters take other keywords than those that they replace.
# mypy: disable-error-code="assignment"

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from annotated_types import Ge, Predicate

from rl.algorithms.common.llm.config import LanguageModel, LLMConfig, LLMEnvironment, LLMReporting, LLMTraining, Place
from rl.algorithms.grpo.learner import GRPOLearner
from rl.algorithms.grpo.placement import generator_resources, split_gpus
from rl.checkpoint.names import NAME
from rl.config import Section, Setting, section, setter
from rl.config.types import (
    Function,
    Functions,
    NonNegativeFloat,
    NonNegativeInt,
    Options,
    PositiveFloat,
    PositiveInt,
    ZeroToOne,
)
from rl.llm.chat.template import Chat
from rl.llm.model.pretrained import ModelSource
from rl.runtime import Resources


def _is_resolved(value: Any) -> bool:
    """Whether no `module:name` is left in it. A config file's reader imports those when a setting refuses them."""
    if isinstance(value, Mapping):
        return all(_is_resolved(item) for key, item in value.items() if not (key in ROWS and isinstance(item, list)))
    if isinstance(value, list | tuple):
        return all(map(_is_resolved, value))
    return not (isinstance(value, str) and NAME.fullmatch(value))


ROWS = ("data", "validation")
Tasks = Annotated[Any, Predicate(_is_resolved), "an rl.llm.Task or a dict like one, or a list of them"]
StopStrings = Annotated[Sequence[str], Predicate(all), "a list of strings that are not empty"]
Filters = Annotated[Options, Predicate(_is_resolved), "a dict by name"]


# fmt: off
@section("environment")
class GRPOEnvironment(LLMEnvironment):
    """The tasks, and the limits on their conversations."""

    tasks: Setting[Tasks] = Setting([],
        "An `rl.llm.Task`, or a list of them.")
    max_turns: Setting[PositiveInt] = Setting(8,
        "The most replies in a conversation.")
    incomplete_punishment: Setting[Annotated[float, Ge(-1e9)] | None] = Setting(None,
        "Replaces the reward of an episode that met a limit before its env ended it.")
    env_timeout_s: Setting[PositiveFloat] = Setting(60.0,
        "How long one `reset` or `step` may take, with its tools, or one call of a reward function.")


@section("rl_module")
class GRPOModel(LanguageModel):
    """The model, which of its weights are trained, and how its tool calls are read."""

    tool_parser: Setting[Function | None] = Setting(None,
        "From a reply's text to `(content, [(name, arguments), ...])`. The default reads the model's own format.")


@section("env_runners")
class Rollouts(Section):
    """How conversations are generated."""

    group_size: Setting[PositiveInt] = Setting(8,
        "Episodes per prompt.")
    concurrency: Setting[PositiveInt] = Setting(256,
        "The most conversations at once.")
    max_new_tokens: Setting[PositiveInt] = Setting(256,
        "The most tokens in a reply.")
    stop_strings: Setting[StopStrings] = Setting([],
        "Strings that end a reply, and stay in it.")
    temperature: Setting[PositiveFloat] = Setting(1.0,
        "Divides the logits, in the generators and in the loss.")
    top_p: Setting[ZeroToOne] = Setting(1.0,
        "Sample from the likeliest tokens that hold this mass. Log-probs stay those of the whole distribution.")
    top_k: Setting[PositiveInt | None] = Setting(None,
        "Sample from this many of the likeliest tokens.")
    max_lag: Setting[NonNegativeInt] = Setting(1,
        "New rollouts pause while the batches delivered are more than this ahead of the generators' weights.")
    max_off_policy_steps: Setting[NonNegativeInt | None] = Setting(8,
        "Drop an episode whose oldest fresh-pool token is more than this many steps old when it is batched.")
    filters: Setting[Filters] = Setting({},
        "By name, changes to the built-in filters, and your own.")
    rollout_stale_ratio: Setting[ZeroToOne] = Setting(0.0,
        "The share of turns that the stale pool answers.")
    stale_step: Setting[PositiveInt] = Setting(25,
        "The stale pool takes new weights every this many steps.")
    num_env_runners: Setting[NonNegativeInt] = Setting(0,
        "Generators on Ray. At 0, one runs in this process. Envs and tools always do.")
    num_stale_env_runners: Setting[PositiveInt] = Setting(1,
        "Generators of the stale pool, when the generators are on Ray.")
    num_cpus_per_env_runner: Setting[PositiveFloat] = Setting(1,
        "CPUs reserved for each generator on Ray.")
    num_gpus_per_env_runner: Setting[ZeroToOne] = Setting(0,
        "GPUs for each generator on Ray. One in this process uses the GPU if the learners do.")
    kv_cache_tokens: Setting[PositiveInt] = Setting(65536,
        "Tokens in each generator's cache. Requests beyond it wait.")
    generators: Setting[Functions | None] = Setting(None,
        "In place of the embedded ones: functions from the model's blueprint to a `Generator`, such as vLLM's client.")
    stale_generators: Setting[Functions | None] = Setting(None,
        "The stale pool's generators, in place of the embedded ones. Each is given as in `generators`.")
    sample_timeout_s: Setting[PositiveFloat] = Setting(600.0,
        "Give up when no turn has ended for this long.")


@section("self_play")
class TextSelfPlay(Section):
    """Whom the model meets in tasks that have a game."""

    snapshot_win_rate: Setting[ZeroToOne | None] = Setting(0.8,
        "Freeze a version when the model scores this much against the league, a draw being half.")
    snapshot_interval: Setting[PositiveInt | None] = Setting(None,
        "Freeze a version this many steps after the last one, at the latest.")
    opponent_sampling: Setting[Literal["pfsp", "uniform", "latest"]] = Setting("pfsp",
        "Which opponents are met. `pfsp` weights each by the square of the score that the model drops against it.")
    self_play_ratio: Setting[ZeroToOne] = Setting(0.5,
        "The share of groups in which the model takes every seat.")
    max_league_size: Setting[PositiveInt] = Setting(8,
        "Beyond this many opponents, the oldest retires. Each frozen one is a copy of the trained weights.")


@section("resources")
class GPUSplit(Section):
    """Split a number of GPUs between generators and learners."""

    num_gpus: Setting[NonNegativeInt] = Setting(0,
        "GPUs for the whole run. One is shared in this process. Several are split, a worker on each.")
    rollout_ratio: Setting[ZeroToOne] = Setting(0.5,
        "The share of `num_gpus` that generates. Of those, `rollout_stale_ratio` go to the stale pool.")


@section("training", per_module=False)
class GRPOTraining(LLMTraining):
    """GRPO's hyper-parameters."""

    adv_estimator: Setting[Literal["grpo", "rloo"] | Function] = Setting("grpo",
        "The baseline: the group's mean, or that of its other episodes. Or a function from its rewards to advantages.")
    adv_divide_by_std: Setting[bool] = Setting(True,
        "Divide `grpo` advantages by the group's standard deviation.")
    task_adv_norm: Setting[bool] = Setting(False,
        "Also whiten each task's advantages over its sampled tokens in the batch.")
    loss: Setting[Literal["clipped", "dual_clip", "gspo", "cispo", "masked"]] = Setting("dual_clip",
        "The policy loss.")
    clip_ratio_low: Setting[PositiveFloat | None] = Setting(None,
        "How far the ratio may fall below 1 and still pay: 0.2, or for `gspo` 3e-4.")
    clip_ratio_high: Setting[PositiveFloat | None] = Setting(None,
        "How far the ratio may rise above 1 and still pay: 0.2, or for `gspo` 4e-4.")
    clip_ratio_c: Setting[Annotated[float, Ge(1)]] = Setting(3.0,
        "`dual_clip`'s cap on the ratio where the advantage is negative.")
    cispo_cap: Setting[PositiveFloat] = Setting(5.0,
        "`cispo`'s cap on the importance weight.")
    mask_threshold: Setting[PositiveFloat] = Setting(0.2,
        "`masked` drops a token whose probability has moved this far in its advantage's direction.")
    mask_kl_coeff: Setting[NonNegativeFloat] = Setting(1e-3,
        "The weight of `masked`'s squared log-ratio.")
    kl_coeff: Setting[NonNegativeFloat] = Setting(0.0,
        "The weight of the KL divergence from the model as loaded. At 0 there is no reference model.")
    entropy_coeff: Setting[NonNegativeFloat] = Setting(0.0,
        "The weight of the entropy bonus.")
    teacher: Setting[Place | None] = Setting(None,
        "A model to distil from, on the sampled replies: its hub name or its folder. Tasks then need no reward.")
    distill_coeff: Setting[PositiveFloat] = Setting(1.0,
        "The weight of the divergence from the teacher.")
    distill_beta: Setting[ZeroToOne] = Setting(1.0,
        "That divergence: at 1 KL(student ‖ teacher), at 0 the reverse, and between them the generalised JSD.")


@section("evaluation")
class Validation(Section):
    """When and how the model is validated."""

    evaluation_interval: Setting[NonNegativeInt | None] = Setting(None,
        "Validate after every this-many-th step, and after the last.")
    evaluation_before_training: Setting[bool] = Setting(False,
        "Validate the model as loaded.")
    evaluation_duration: Setting[PositiveInt | None] = Setting(None,
        "Use only the first this many validation rows of each task.")
    evaluation_group_size: Setting[PositiveInt] = Setting(1,
        "Episodes per validation row, for pass@k.")
    evaluation_concurrency: Setting[PositiveInt | None] = Setting(None,
        "The most validation conversations at once, besides training's. The default is `concurrency`.")
    evaluation_temperature: Setting[NonNegativeFloat | None] = Setting(None,
        "The temperature in validation, where 0 is greedy. The default is `temperature`.")
    evaluation_top_p: Setting[ZeroToOne | None] = Setting(None,
        "The `top_p` of validation. The default is training's.")


@section("reporting")
class GRPOReporting(LLMReporting):
    """Where each step is reported, and with how many samples."""

    num_samples_logged: Setting[NonNegativeInt] = Setting(2,
        "Conversations per task, step and validation that go into `samples.txt`.")
    record_interval: Setting[PositiveInt | None] = Setting(1,
        "Write all episodes of every this-many-th step, and of each validation, into `rollouts/`. None writes none.")
# fmt: on


class GRPOConfig(
    LLMConfig, GRPOEnvironment, GRPOModel, Rollouts, TextSelfPlay, GPUSplit, GRPOTraining, Validation, GRPOReporting
):
    """GRPO's settings."""

    default_algo = "GRPO"
    default_learner_class = GRPOLearner
    episode_hooks = ("on_episode_end",)
    driver_only = ("tasks", "filters", "tool_parser", "generators", "stale_generators", "adv_estimator")
    environment = setter(GRPOEnvironment)
    rl_module = setter(GRPOModel)
    env_runners = setter(Rollouts)
    self_play = setter(TextSelfPlay)
    resources = setter(GPUSplit)
    training = setter(GRPOTraining)
    evaluation = setter(Validation)
    reporting = setter(GRPOReporting)

    # For type checkers, which would otherwise take the types that these have in other algorithms.
    max_lag: int
    evaluation_duration: int | None
    # One function or several.
    generators: Any
    stale_generators: Any

    def make_chat(self) -> Chat:
        source = ModelSource.of(self.module_options())
        return Chat(source, self.chat_template, self.tool_parser, self.chat_template_kwargs, self.stop_strings)

    def planned(self) -> Self:
        self.validate()
        return self.copy().update_from_dict(split_gpus(self))

    def remote_workers(self) -> list[Resources]:
        config = self.planned()
        pools = [worker for stale in (False, True) for worker in generator_resources(config, stale)]
        return LLMConfig.remote_workers(config) + pools * bool(config.num_env_runners)

    def validate(self) -> None:
        super().validate()
        idle, loss = self.refuse_idle, self.loss
        idle(loss in ("cispo", "masked"), "loss is a clipped one", "clip_ratio_low", "clip_ratio_high")
        idle(loss != "dual_clip", "loss is 'dual_clip'", "clip_ratio_c")
        idle(loss != "cispo", "loss is 'cispo'", "cispo_cap")
        idle(loss != "masked", "loss is 'masked'", "mask_threshold", "mask_kl_coeff")
        idle(self.adv_estimator != "grpo", "adv_estimator is 'grpo'", "adv_divide_by_std")
        idle(not self.rollout_stale_ratio, "rollout_stale_ratio is above 0", "stale_step", "stale_generators")
        on_ray = self.num_env_runners or self.num_gpus > 1
        idle(not (self.rollout_stale_ratio and on_ray), "there is a stale pool on Ray", "num_stale_env_runners")
        idle(self.num_gpus < 2 or bool(self.generators), "num_gpus is split with embedded generators", "rollout_ratio")
        idle(bool(self.generators), "the generators are embedded", "num_env_runners", "kv_cache_tokens")
        idle(not self.teacher, "teacher is set", "distill_coeff", "distill_beta")
        idle(not self.save_path, "save_path is set", "num_samples_logged", "record_interval")
        if self.rollout_stale_ratio and bool(self.generators) != bool(self.stale_generators):
            raise ValueError("With rollout_stale_ratio, give both generators and stale_generators, or neither.")
        for prefix, concurrency in (("", self.concurrency), ("evaluation_", self.evaluation_concurrency)):
            if (concurrency or self.concurrency) < self[f"{prefix}group_size"]:
                raise ValueError(f"{prefix}concurrency is below {prefix}group_size, so no group could start. Raise it.")
