"""The settings of every algorithm that trains a language model."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from rl.algorithms.algorithm_config import AlgorithmConfig
from rl.config import setting as s
from rl.config.sections import CommonSettings
from rl.config.setting import FLAG, NONE, POSITIVE, TEXT, number, one_of, setting, whole
from rl.core.rl_module.spec import Blueprint, RLModuleSpec
from rl.llm.chat.template import Chat
from rl.llm.model.module import NO_SPACE, CausalLMModule
from rl.runtime import Resources
from rl.training.assembly import callback_classes

if TYPE_CHECKING:
    from rl.core.learner import LearnerGroup

PATH = s.Kind("a string or a path", lambda value: isinstance(value, str | os.PathLike) and bool(os.fspath(value)))
NAMES = s.Kind("a list of strings", lambda value: isinstance(value, list | tuple) and all(map(TEXT.accepts, value)))
_INHERITED = {
    *("num_env_runners", "num_cpus_per_env_runner", "num_gpus_per_env_runner", "max_lag", "sample_timeout_s"),
    *("num_learners", "num_cpus_per_learner", "num_gpus_per_learner", "bucket_bytes", "learner_timeout_s"),
    *("learner_class", "learner_config_dict", "num_epochs", "shuffle_batch_per_epoch", "grad_clip"),
    *("lr", "lr_schedulers", "lr_scheduler_interval", "policies_to_train", "callbacks_class", "callback_functions"),
    *("evaluation_interval", "evaluation_duration", "placement_timeout_s", "seed"),
}


# fmt: off
class LLMConfig(AlgorithmConfig):
    default_module_class = CausalLMModule
    not_applicable = tuple(name for name in vars(CommonSettings) if name[0] != "_" and name not in _INHERITED)

    compile = False
    grad_clip = 1.0
    lr: Any = setting("training", 1e-6, s.SCHEDULE,
        "AdamW's learning rate, or its schedule over training steps.")

    model: Any = setting("rl_module", None, NONE | PATH,
        "A causal LM or a LoRA adapter: its hub name or its folder. `tiny` is a random one that needs no download.")
    dtype: str = setting("rl_module", "float32", one_of("float32", "bfloat16"),
        "Of the arithmetic, the generators and frozen weights. Trained weights and the optimiser stay float32.")
    lora_rank: int | None = setting("rl_module", None, NONE | whole(1),
        "Train LoRA adapters of this rank, and not the whole model.")
    lora_alpha: float | None = setting("rl_module", None, NONE | POSITIVE,
        "The adapters' scale is this over the rank. The default is twice the rank.")
    lora_targets: Any = setting("rl_module", None, NONE | NAMES,
        "The layers that get adapters, such as `q_proj`. The default is every linear layer but the head.")
    gradient_checkpointing: bool = setting("rl_module", False, FLAG,
        "Compute each layer again for its gradient, to save memory.")
    chat_template: str | None = setting("rl_module", None, NONE | TEXT,
        "A Jinja template in place of the tokenizer's.")
    max_total_len: int = setting("environment", 4096, whole(2),
        "The most tokens in a conversation.")

    max_steps: int | None = setting("training", None, NONE | whole(1),
        "The run's length. The last step is saved, and no rollout is started for a later one.")
    prompts_per_batch: int = setting("training", 8, whole(1),
        "Prompts, or written conversations, per step over all learners.")
    num_minibatches: int = setting("training", 1, whole(1),
        "Gradient steps per epoch.")
    max_tokens_per_micro_batch: int = setting("training", 4096, whole(1),
        "Bounds memory, and does not change the gradient. Padding counts, and a longer sequence goes alone.")
    loss_reduce_mode: str = setting("training", "token-mean", one_of("token-mean", "seq-mean", "fixed-length"),
        "Average over all tokens; over each episode's, then over episodes; or divide by episodes × `fixed_length`.")
    fixed_length: int | None = setting("training", None, NONE | whole(1),
        "Dr. GRPO's constant. The default is `max_new_tokens`, or in SFT `max_total_len`.")
    weight_decay: float = setting("training", 0.0, number(),
        "AdamW's.")

    save_path: Any = setting("checkpointing", None, NONE | PATH,
        "The run's folder, for `global_step_N/`, logs and samples. A run that finds a checkpoint there resumes.")
    save_interval: int | None = setting("checkpointing", 50, NONE | whole(1),
        "Save every this many steps, besides the last.")
    max_checkpoints: int | None = setting("checkpointing", None, NONE | whole(1),
        "Keep only this many of the latest.")

    console: bool = setting("reporting", True, FLAG,
        "Print a line per step and per validation.")
    wandb: Any = setting("reporting", None, NONE | s.DICT,
        "Log to Weights & Biases, with these arguments of `wandb.init`, such as `project`, `name` and `mode`.")
    # fmt: on

    def checkpointing(self, **settings: Any) -> Self:
        """Where and when the run saves itself."""
        return self._set("checkpointing", settings)

    def module_options(self) -> Mapping[str, Any]:
        options = {name: self[name] for name in ("dtype", "lora_rank", "lora_alpha", "lora_targets")}
        return {"model": os.fspath(self.model), **options}

    def blueprint(self) -> Blueprint:
        """What any process needs to build the model."""
        return Blueprint(self.default_module_class, NO_SPACE, NO_SPACE, self.module_options())

    def make_chat(self) -> Chat:
        return Chat(os.fspath(self.model), self.chat_template)

    def planned(self) -> Self:
        """A copy in which every kind of worker has its number and its resources."""
        return self.copy()

    def remote_workers(self) -> list[Resources]:
        return [Resources("learner", self.num_cpus_per_learner, self.num_gpus_per_learner)] * self.num_learners

    def build_learner_group(self, *, env: Any = None, spaces: Mapping[str, Any] | None = None) -> "LearnerGroup":
        if env is not None or spaces is not None:
            raise ValueError("A language model has no env or spaces. Call build_learner_group() without arguments.")
        config = self.planned()
        vars(config)["rl_module_spec"] = RLModuleSpec(observation_space=NO_SPACE, action_space=NO_SPACE)
        return AlgorithmConfig.build_learner_group(config)

    def validate(self) -> None:
        super().validate()
        if self.model is None:
            raise ValueError("There is no model to train. Set rl_module(model=...) to a hub name or a folder.")
        if self.num_gpus_per_env_runner and not self.num_env_runners:
            raise ValueError("num_gpus_per_env_runner reserves GPUs on Ray. Set num_env_runners too, or drop it.")
        self.refuse_idle(not self.lora_rank, "lora_rank is set", "lora_alpha", "lora_targets")
        self.refuse_idle(not self.save_path, "save_path is set", "save_interval", "max_checkpoints")
        self.refuse_idle(self.loss_reduce_mode != "fixed-length", "loss_reduce_mode is 'fixed-length'", "fixed_length")
        for hook in self.hooks_in_use():
            if hook.startswith("on_episode"):
                raise ValueError(f"{hook} is not called for conversations. Put its code into the TextEnv.")

    def hooks_in_use(self) -> list[str]:
        """The callbacks' hooks that the user has given or overridden."""
        bases = [base for given in callback_classes(self) for base in getattr(given, "__mro__", ())]
        defined = [name for base in bases if not base.__module__.startswith("rl.") for name in vars(base)]
        return [name for name in (*defined, *self.callback_functions) if name.startswith("on_")]

    def refuse_idle(self, idle: bool, unless: str, *names: str) -> None:
        """Refuse settings that have been changed, but would have no effect."""
        for name in names if idle else ():
            if self[name] != self.declared_settings()[name].default:
                raise ValueError(f"{name} has no effect unless {unless}. See to that, or drop {name}.")
