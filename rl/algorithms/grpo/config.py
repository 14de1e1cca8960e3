"""GRPO's settings."""

import os
from collections.abc import Mapping
from typing import Any, Self

from rl.algorithms.common.llm.config import LLMConfig
from rl.algorithms.grpo.learner import GRPOLearner
from rl.algorithms.grpo.placement import generator_resources, split_gpus
from rl.checkpoint.names import NAME
from rl.config import setting as s
from rl.config.setting import FLAG, NONE, POSITIVE, number, one_of, setting, whole
from rl.llm.chat.template import Chat
from rl.runtime import Resources


def _is_resolved(value: Any) -> bool:
    """Whether no `module:name` is left in it. A config file's reader imports those when a setting refuses them."""
    if isinstance(value, Mapping):
        return all(_is_resolved(item) for key, item in value.items() if not (key in ROWS and isinstance(item, list)))
    if isinstance(value, list | tuple):
        return all(map(_is_resolved, value))
    return not (isinstance(value, str) and NAME.fullmatch(value))


ROWS = ("data", "validation")
TASKS = s.Kind("an rl.llm.Task or a dict like one, or a list of them", _is_resolved)
FILTERS = s.Kind("a dict by name", lambda value: isinstance(value, Mapping) and _is_resolved(value))


# fmt: off
class GRPOConfig(LLMConfig):
    """GRPO's settings."""

    default_algo = "GRPO"
    default_learner_class = GRPOLearner
    driver_only = ("tasks", "filters", "tool_parser", "generators", "stale_generators")

    tasks: Any = setting("environment", [], TASKS,
        "An `rl.llm.Task`, or a list of them.")
    max_turns: int = setting("environment", 8, whole(1),
        "The most replies in a conversation.")
    incomplete_punishment: float | None = setting("environment", None, NONE | number(-1e9),
        "Replaces the reward of an episode that met a limit before its env ended it.")
    env_timeout_s: float = setting("environment", 60.0, POSITIVE,
        "How long one `reset` or `step` may take, with its tools and reward functions.")
    tool_parser: Any = setting("rl_module", None, NONE | s.CALLABLE,
        "From a reply's text to `(content, [(name, arguments), ...])`. The default reads Qwen's and Llama 3's JSON.")

    group_size: int = setting("env_runners", 8, whole(1),
        "Episodes per prompt.")
    concurrency: int = setting("env_runners", 256, whole(1),
        "The most conversations at once.")
    max_new_tokens: int = setting("env_runners", 256, whole(1),
        "The most tokens in a reply.")
    temperature: float = setting("env_runners", 1.0, POSITIVE,
        "Divides the logits, in the generators and in the loss.")
    top_p: float = setting("env_runners", 1.0, number(0, 1),
        "Sample from the likeliest tokens that hold this mass. Log-probs stay those of the whole distribution.")
    top_k: int | None = setting("env_runners", None, NONE | whole(1),
        "Sample from this many of the likeliest tokens.")
    max_lag: Any = setting("env_runners", 1, whole(),
        "New rollouts pause while the batches shipped are more than this ahead of the generators' weights.")
    max_off_policy_steps: int | None = setting("env_runners", 8, NONE | whole(),
        "Drop an episode whose oldest fresh-pool token is more than this many steps old when it is batched.")
    filters: dict[str, Any] = setting("env_runners", {}, FILTERS,
        "By name, changes to the built-in filters, and your own.")
    rollout_stale_ratio: float = setting("env_runners", 0.0, number(0, 1),
        "The share of turns that the stale pool answers.")
    stale_step: int = setting("env_runners", 25, whole(1),
        "The stale pool takes new weights every this many steps.")
    num_env_runners: int = setting("env_runners", 0, whole(),
        "Generators on Ray. At 0, one runs in this process. Envs and tools always do.")
    num_stale_env_runners: int = setting("env_runners", 1, whole(1),
        "Generators of the stale pool, when the generators are on Ray.")
    num_gpus_per_env_runner: float = setting("env_runners", 0, number(0, 1),
        "GPUs for each generator on Ray. One in this process uses the GPU if the learners do.")
    kv_cache_tokens: int = setting("env_runners", 65536, whole(1),
        "Tokens in each generator's cache. Requests beyond it wait.")
    generators: Any = setting("env_runners", None, NONE | s.CALLABLES,
        "In place of the embedded ones: functions from the model's blueprint to a `Generator`, such as vLLM's client.")
    stale_generators: Any = setting("env_runners", None, NONE | s.CALLABLES,
        "The same for the stale pool.")
    sample_timeout_s: float = setting("env_runners", 600.0, POSITIVE,
        "Give up when no turn has ended for this long.")

    num_gpus: int = setting("resources", 0, whole(),
        "GPUs for the whole run. One is shared in this process. Several are split, a worker on each.")
    rollout_ratio: float = setting("resources", 0.5, number(0, 1),
        "The share of `num_gpus` that generates. Of those, `rollout_stale_ratio` go to the stale pool.")

    adv_estimator: str = setting("training", "grpo", one_of("grpo", "rloo"),
        "The baseline: the group's mean, or the mean of its other episodes.")
    adv_divide_by_std: bool = setting("training", True, FLAG,
        "Divide `grpo` advantages by the group's standard deviation.")
    task_adv_norm: bool = setting("training", False, FLAG,
        "Then whiten each task's advantages over its sampled tokens in the batch.")
    loss: str = setting("training", "dual_clip", one_of("clipped", "dual_clip", "gspo", "cispo", "masked"),
        "The policy loss.")
    clip_ratio_low: float | None = setting("training", None, NONE | POSITIVE,
        "How far the ratio may fall below 1 and still pay: 0.2, or for `gspo` 3e-4.")
    clip_ratio_high: float | None = setting("training", None, NONE | POSITIVE,
        "How far it may rise above 1: 0.2, or for `gspo` 4e-4.")
    clip_ratio_c: float = setting("training", 3.0, number(1),
        "`dual_clip`'s cap on the ratio where the advantage is negative.")
    cispo_cap: float = setting("training", 5.0, POSITIVE,
        "`cispo`'s cap on the importance weight.")
    mask_threshold: float = setting("training", 0.2, POSITIVE,
        "`masked` drops a token whose probability has moved this far in its advantage's direction.")
    mask_kl_coeff: float = setting("training", 1e-3, number(),
        "The weight of `masked`'s squared log-ratio.")
    kl_coeff: float = setting("training", 0.0, number(),
        "The weight of the KL divergence from the model as loaded. At 0 there is no reference model.")
    entropy_coeff: float = setting("training", 0.0, number(),
        "The weight of the entropy bonus.")

    evaluation_interval: int | None = setting("evaluation", None, NONE | whole(),
        "Validate after every this-many-th step, and after the last.")
    evaluation_before_training: bool = setting("evaluation", False, FLAG,
        "Validate the model as loaded.")
    evaluation_duration: Any = setting("evaluation", None, NONE | whole(1),
        "Use only the first this many validation rows of each task.")
    evaluation_group_size: int = setting("evaluation", 1, whole(1),
        "Episodes per validation row, for pass@k.")
    evaluation_concurrency: int | None = setting("evaluation", None, NONE | whole(1),
        "The most validation conversations at once, besides training's. The default is `concurrency`.")
    evaluation_temperature: float | None = setting("evaluation", None, NONE | number(),
        "0 is greedy. The default is `temperature`.")
    evaluation_top_p: float | None = setting("evaluation", None, NONE | number(0, 1),
        "The default is `top_p`.")
    num_samples_logged: int = setting("reporting", 2, whole(),
        "Conversations per task, step and validation that go into `samples.txt`.")
    # fmt: on

    def resources(self, **settings: Any) -> Self:
        """Split a number of GPUs between generators and learners."""
        return self._set("resources", settings)

    def make_chat(self) -> Chat:
        return Chat(os.fspath(self.model), self.chat_template, self.tool_parser)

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
        idle(not self.save_path, "save_path is set", "num_samples_logged")
        if self.rollout_stale_ratio and bool(self.generators) != bool(self.stale_generators):
            raise ValueError("With rollout_stale_ratio, give both generators and stale_generators, or neither.")
        for prefix, concurrency in (("", self.concurrency), ("evaluation_", self.evaluation_concurrency)):
            if (concurrency or self.concurrency) < self[f"{prefix}group_size"]:
                raise ValueError(f"{prefix}concurrency is below {prefix}group_size, so no group could start. Raise it.")
