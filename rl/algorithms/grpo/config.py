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
        "The tasks to train on, which give the prompts and the rewards: an `rl.llm.Task`, or a list of them.")
    max_turns: Setting[PositiveInt] = Setting(8,
        "The largest number of replies that the model gives in one conversation.")
    incomplete_punishment: Setting[Annotated[float, Ge(-1e9)] | None] = Setting(None,
        "The reward that replaces an episode's own when a limit on turns or tokens cuts it off before its env ends it. "
        "With None it keeps its reward so far, which in a game or with an agent is 0.")
    env_timeout_s: Setting[PositiveFloat] = Setting(60.0,
        "The seconds allowed for one `reset` or `step` of an env, with its tools, or one call of a reward function.")


@section("rl_module")
class GRPOModel(LanguageModel):
    """The model, which of its weights are trained, and how its tool calls are read."""

    tool_parser: Setting[Function | None] = Setting(None,
        "A function that reads tool calls: from a reply's text to `(content, [(name, arguments), ...])`. "
        "None reads the model's own format.")


@section("env_runners")
class Rollouts(Section):
    """How conversations are generated."""

    group_size: Setting[PositiveInt] = Setting(8,
        "The number of episodes that are sampled for each prompt, and compared with each other for their advantages.")
    concurrency: Setting[PositiveInt] = Setting(256,
        "The largest number of training conversations that are under way at once.")
    max_new_tokens: Setting[PositiveInt] = Setting(256,
        "The largest number of tokens in one reply.")
    stop_strings: Setting[StopStrings] = Setting([],
        "The strings at which a reply ends. The string stays in the reply.")
    temperature: Setting[PositiveFloat] = Setting(1.0,
        "The sampling temperature. The logits are divided by it, both in generation and in the loss.")
    top_p: Setting[ZeroToOne] = Setting(1.0,
        "Sample only from the likeliest tokens whose probabilities add up to this (nucleus sampling). 1 allows all. "
        "Log-probs stay those of the whole distribution.")
    top_k: Setting[PositiveInt | None] = Setting(None,
        "Sample only from this many of the likeliest tokens. None allows all.")
    max_lag: Setting[NonNegativeInt] = Setting(1,
        "How many batches generation may run ahead of training. New rollouts pause while the batches delivered are "
        "more than this ahead of the generators' weights. At 0 the two take turns.")
    max_off_policy_steps: Setting[NonNegativeInt | None] = Setting(8,
        "Drop an episode that, when it is batched, has a token from weights more than this many training steps old. "
        "Tokens from the stale pool are exempt. None sets no limit.")
    filters: Setting[Filters] = Setting({},
        "The [filters](llm.md#filters) that flag or drop episodes, by name: changes to built-in ones, and your own.")
    rollout_stale_ratio: Setting[ZeroToOne] = Setting(0.0,
        "The share of turns that are answered by the stale pool, a second set of generators with older weights. "
        "At 0 there is no stale pool.")
    stale_step: Setting[PositiveInt] = Setting(25,
        "The number of training steps between weight updates of the stale pool, which `rollout_stale_ratio` turns on.")
    num_env_runners: Setting[NonNegativeInt] = Setting(0,
        "The number of generators, the workers that sample replies, on Ray. At 0, one runs in this process. "
        "Envs and tools always run in this process.")
    num_stale_env_runners: Setting[PositiveInt] = Setting(1,
        "The number of generators in the stale pool of `rollout_stale_ratio`, when generators are on Ray.")
    num_cpus_per_env_runner: Setting[PositiveFloat] = Setting(1,
        "The number of CPUs that Ray reserves for each generator.")
    num_gpus_per_env_runner: Setting[ZeroToOne] = Setting(0,
        "The share of a GPU that each generator on Ray gets. At 0 they use the CPU. "
        "A generator in this process uses the GPU if the learners do.")
    kv_cache_tokens: Setting[PositiveInt] = Setting(65536,
        "The size of each generator's KV cache, in tokens. Requests that do not fit wait for room.")
    generators: Setting[Functions | None] = Setting(None,
        "The generators to use in place of the built-in ones, such as vLLM's client. "
        "Each is a function from the model's blueprint to a `Generator`. None uses the built-in ones.")
    stale_generators: Setting[Functions | None] = Setting(None,
        "The generators of the stale pool, each a function from the model's blueprint to a `Generator`. "
        "None uses the built-in ones.")
    sample_timeout_s: Setting[PositiveFloat] = Setting(600.0,
        "The seconds that may pass without any conversation finishing a turn, before the run ends with an error.")


@section("self_play")
class TextSelfPlay(Section):
    """Whom the model meets in tasks that have a game."""

    snapshot_win_rate: Setting[ZeroToOne | None] = Setting(0.8,
        "Add a frozen version of the model to the league when its win rate over 200 league games reaches this, a draw "
        "counting half. None turns this trigger off.")
    snapshot_interval: Setting[PositiveInt | None] = Setting(None,
        "Add a frozen version of the model to the league at most this many training steps after the last. "
        "None sets no limit.")
    opponent_sampling: Setting[Literal["pfsp", "uniform", "latest"]] = Setting("pfsp",
        "How the model's opponent is drawn from the league. `pfsp`, prioritised fictitious self-play, weights each by "
        "the square of its win rate against the model. `uniform` weights all alike, and `latest` takes the newest.")
    self_play_ratio: Setting[ZeroToOne] = Setting(0.5,
        "The share of groups in which the model plays itself. The others are against an opponent from the league.")
    max_league_size: Setting[PositiveInt] = Setting(8,
        "The largest number of opponents in the league. When there are more, the oldest is removed. "
        "Each frozen one holds a copy of the trained weights.")


@section("resources")
class GPUSplit(Section):
    """Split a number of GPUs between generators and learners."""

    num_gpus: Setting[NonNegativeInt] = Setting(0,
        "The number of GPUs for the whole run. Generation and training share a single one, in this process. "
        "Several are split between them, with a worker on each. At 0, the workers' own settings decide.")
    rollout_ratio: Setting[ZeroToOne] = Setting(0.5,
        "The share of `num_gpus` that goes to generators, and not to learners. "
        "Of those GPUs, the share `rollout_stale_ratio` goes to the stale pool.")


@section("training", per_module=False)
class GRPOTraining(LLMTraining):
    """GRPO's hyper-parameters."""

    adv_estimator: Setting[Literal["grpo", "rloo"] | Function] = Setting("grpo",
        "How a group's rewards become advantages: `grpo` subtracts the group's mean, and `rloo` the mean of its other "
        "episodes. It may also be a function from the group's rewards to their advantages.")
    adv_divide_by_std: Setting[bool] = Setting(True,
        "Divide the advantages of the `grpo` estimator by the standard deviation of the group's rewards.")
    task_adv_norm: Setting[bool] = Setting(False,
        "Also standardise each task's advantages to mean 0 and variance 1, over its sampled tokens in the batch.")
    loss: Setting[Literal["clipped", "dual_clip", "gspo", "cispo", "masked"]] = Setting("dual_clip",
        "The policy loss. `clipped` is PPO's, and `dual_clip` also caps the ratio where the advantage is negative. "
        "`gspo` clips whole sequences' ratios, `cispo` caps the importance weight, and `masked` leaves out tokens "
        "whose probability has moved too far.")
    clip_ratio_low: Setting[PositiveFloat | None] = Setting(None,
        "The lower clipping range: the probability ratio is clipped at 1 − this. None means 0.2, or 3e-4 for `gspo`.")
    clip_ratio_high: Setting[PositiveFloat | None] = Setting(None,
        "The upper clipping range: the probability ratio is clipped at 1 + this. None means 0.2, or 4e-4 for `gspo`.")
    clip_ratio_c: Setting[Annotated[float, Ge(1)]] = Setting(3.0,
        "The cap that the `dual_clip` loss puts on the probability ratio where the advantage is negative.")
    cispo_cap: Setting[PositiveFloat] = Setting(5.0,
        "The cap that the `cispo` loss puts on each token's importance weight.")
    mask_threshold: Setting[PositiveFloat] = Setting(0.2,
        "The `masked` loss leaves out a token whose probability has moved by more than this since it was sampled, in "
        "the direction of its advantage.")
    mask_kl_coeff: Setting[NonNegativeFloat] = Setting(1e-3,
        "The weight of the `masked` loss's penalty on the squared log-ratio of the trained policy to the sampling one.")
    kl_coeff: Setting[NonNegativeFloat] = Setting(0.0,
        "The weight of the KL penalty towards the reference model, which is the model as it was loaded. "
        "At 0 there is no reference model.")
    entropy_coeff: Setting[NonNegativeFloat] = Setting(0.0,
        "The weight of the entropy bonus.")
    teacher: Setting[Place | None] = Setting(None,
        "A model to distil from, on the replies that the trained model samples: its name on the hub, or its folder. "
        "Tasks then need no reward. None turns distillation off.")
    distill_coeff: Setting[PositiveFloat] = Setting(1.0,
        "The weight of the distillation loss, which is the divergence from the `teacher`.")
    distill_beta: Setting[ZeroToOne] = Setting(1.0,
        "Which divergence from the `teacher` is minimised: KL(student ‖ teacher) at 1, KL(teacher ‖ student) at 0, and "
        "the generalised Jensen-Shannon divergence between them.")


@section("evaluation")
class Validation(Section):
    """When and how the model is validated."""

    evaluation_interval: Setting[NonNegativeInt | None] = Setting(None,
        "The number of training steps between validations. The last step is validated too. With None or 0, no step is.")
    evaluation_before_training: Setting[bool] = Setting(False,
        "Validate the model once before the first training step.")
    evaluation_duration: Setting[PositiveInt | None] = Setting(None,
        "The number of each task's validation rows that are used, from the first on. None uses all.")
    evaluation_group_size: Setting[PositiveInt] = Setting(1,
        "The number of episodes that are sampled for each validation row. It is the largest k of pass@k.")
    evaluation_concurrency: Setting[PositiveInt | None] = Setting(None,
        "The largest number of validation conversations at once, besides those of training. None takes `concurrency`.")
    evaluation_temperature: Setting[NonNegativeFloat | None] = Setting(None,
        "The sampling temperature in validation, where 0 is greedy. None takes `temperature`.")
    evaluation_top_p: Setting[ZeroToOne | None] = Setting(None,
        "The threshold of nucleus sampling in validation. None takes `top_p`.")


@section("reporting")
class GRPOReporting(LLMReporting):
    """Where each step is reported, and with how many samples."""

    num_samples_logged: Setting[NonNegativeInt] = Setting(2,
        "The number of each task's conversations that are written to `samples.txt` for each step and each validation.")
    record_interval: Setting[PositiveInt | None] = Setting(1,
        "Write all episodes into `rollouts/` once in this many steps, and for each validation. None writes none.")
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
