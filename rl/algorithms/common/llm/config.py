"""The settings of every algorithm that trains a language model."""

# Its setters take other keywords than those that they replace.
# mypy: disable-error-code="assignment"

import logging
import os
import shutil
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from annotated_types import Ge, Predicate

from rl.algorithms.algorithm_config import AlgorithmConfig
from rl.config import Section, Setting, section, sections, setter
from rl.config.setters import without
from rl.config.types import (
    NonNegativeFloat,
    Options,
    Path,
    PositiveFloat,
    PositiveInt,
    Schedule,
)
from rl.core.rl_module.spec import Blueprint, RLModuleSpec
from rl.llm.chat.template import Chat
from rl.llm.model import adapters, loaded
from rl.llm.model.module import NO_SPACE, CausalLMModule
from rl.llm.model.pretrained import ModelSource, TrustRemoteCode, fingerprint
from rl.run.step_folders import StepFolders
from rl.runtime import Resources
from rl.training.assembly import callback_classes

if TYPE_CHECKING:
    from rl.core.learner import LearnerGroup


Place = Annotated[Path, Predicate(os.fspath), "a string or a path"]  # The predicate refuses an empty one.
Loaded = Annotated[Any, Predicate(loaded.is_loaded), "a loaded transformers object"]
INITIAL_MODEL = "initial_model"
logger = logging.getLogger(__name__)


# fmt: off
@section("environment")
class LLMEnvironment(Section):
    """The limit on a conversation."""

    _positional = "env"  # So that `environment("CartPole-v1")` is refused by name.

    max_total_len: Setting[Annotated[int, Ge(2)]] = Setting(4096,
        "The largest number of tokens in a conversation, counting its prompt and all its turns.")


@section("rl_module")
class LanguageModel(Section):
    """The model, and which of its weights are trained."""

    model: Setting[Place | Loaded | None] = Setting(None,
        "The causal language model or LoRA adapter to train: its name on the Hugging Face hub, its folder, or the "
        "loaded object. `tiny` is a small random model that needs no download.")
    revision: Setting[str | None] = Setting(None,
        "The model's branch, tag or commit on the hub. None takes the default branch.")
    trust_remote_code: Setting[bool] = Setting(False,
        "Allow transformers to run the Python files that come with the model.")
    tokenizer: Setting[Place | Loaded | None] = Setting(None,
        "The tokenizer: its name on the hub, its folder, or the loaded object. None takes the model's own.")
    dtype: Setting[Literal["float32", "bfloat16"]] = Setting("float32",
        "The floating-point type of forward passes, generation and frozen weights. Trained weights stay float32.")
    lora_rank: Setting[PositiveInt | None] = Setting(None,
        "Train LoRA adapters of this rank, and not the whole model. None adds no adapters.")
    lora_alpha: Setting[PositiveFloat | None] = Setting(None,
        "LoRA's α: the adapters' output is scaled by this divided by `lora_rank`. None means twice the rank.")
    lora_targets: Setting[Annotated[Sequence[str], "a list of strings"] | None] = Setting(None,
        "The names of the layers that get LoRA adapters, such as `q_proj`. None means every linear layer but the head.")
    peft_config: Setting[Any] = Setting(None,
        "A `peft.LoraConfig`, or a dict of its arguments, to use in place of the `lora_` settings. None uses those.",
        checked_later=True)
    gradient_checkpointing: Setting[bool] = Setting(False,
        "Recompute each layer's activations in the backward pass, which saves memory and costs time.")
    chat_template: Setting[str | None] = Setting(None,
        "The Jinja template that turns messages into the model's text. None takes the tokenizer's own.")
    chat_template_kwargs: Setting[Options] = Setting({},
        "The variables that are passed to the chat template, such as `enable_thinking`.")


@section("training", per_module=False)
class LLMTraining(sections.OwnLearner, sections.Optimization, sections.Epochs):
    """The hyper-parameters of training a language model."""

    lr: Setting[Schedule] = Setting(1e-6,
        "The learning rate of the AdamW optimiser, or its schedule over training steps.")
    max_steps: Setting[PositiveInt | None] = Setting(None,
        "The number of training steps in the run. The last one is saved, and no rollout is started for a later one. "
        "None sets no limit.")
    prompts_per_batch: Setting[PositiveInt] = Setting(8,
        "The number of prompts in one training step, over all learners. SFT counts conversations, and DPO pairs.")
    num_minibatches: Setting[PositiveInt] = Setting(1,
        "The number of minibatches, each one gradient step, that a batch is split into in each epoch.")
    max_tokens_per_micro_batch: Setting[PositiveInt] = Setting(4096,
        "The most tokens in one forward and backward pass. It bounds memory, and does not change the gradient. "
        "A shared prompt counts once, and a longer sequence gets a pass of its own.")
    loss_reduce_mode: Setting[Literal["token-mean", "seq-mean", "fixed-length"]] = Setting("token-mean",
        "How the tokens' losses are averaged: `token-mean` over all tokens, and `seq-mean` within each episode and "
        "then over episodes. `fixed-length` divides their sum by episodes × `fixed_length`.")
    fixed_length: Setting[PositiveInt | None] = Setting(None,
        "The constant number of tokens per episode that the `fixed-length` loss divides by, as in Dr. GRPO. "
        "None means `max_new_tokens`, or in SFT `max_total_len`.")
    weight_decay: Setting[NonNegativeFloat] = Setting(0.0,
        "The weight decay of the AdamW optimiser.")


@section("checkpointing")
class Checkpointing(Section):
    """Where and when the run saves itself."""

    save_path: Setting[Place | None] = Setting(None,
        "The run's folder, for its checkpoints (`global_step_N/`), logs and samples. "
        "A run that finds a checkpoint there resumes from it. None saves nothing.")
    save_interval: Setting[PositiveInt | None] = Setting(50,
        "The number of training steps between checkpoints. The last step is always saved, and with None only that one.")
    max_checkpoints: Setting[PositiveInt | None] = Setting(None,
        "How many of the latest checkpoints are kept. None keeps all.")


@section("reporting")
class LLMReporting(sections.Trackers):
    """Where each step is reported."""

    console: Setting[bool] = Setting(True,
        "Print a line for each training step and each validation.")
# fmt: on


class LLMConfig(AlgorithmConfig, LLMEnvironment, LanguageModel, LLMTraining, Checkpointing, LLMReporting):
    """It shares `learners`, `callbacks` and `debugging` with every algorithm, and has its own version of the rest."""

    default_module_class = CausalLMModule
    environment = setter(LLMEnvironment)
    env_runners = without(sections.EnvRunners)
    framework = setter(sections.FrameworkName)
    training = setter(LLMTraining)
    rl_module = setter(LanguageModel)
    multi_agent = setter(sections.TrainedModules)
    self_play = without(sections.SelfPlay)
    offline_data = without(sections.Recording)
    evaluation = without(sections.Evaluation)
    reporting = setter(LLMReporting)
    fault_tolerance = setter(sections.Deadlines)
    checkpointing = setter(Checkpointing)

    episode_hooks: ClassVar[tuple[str, ...]] = ()  # Those that the algorithm calls.
    compile = False
    grad_clip = 1.0
    # The code that reads these has made sure that they are set.
    model: Any
    save_path: Any

    def module_options(self) -> Mapping[str, Any]:
        if loaded.is_loaded(self.model) or loaded.is_loaded(self.tokenizer):
            return self.on_disk().module_options()
        options = {name: self[name] for name in ("dtype", "lora_rank", "lora_alpha", "lora_targets", "max_total_len")}
        optional = {
            "revision": self.revision,
            "trust_remote_code": self.trust_remote_code and TrustRemoteCode,
            "tokenizer": self.tokenizer and os.fspath(self.tokenizer),
            "peft_config": self.peft_config is not None and adapters.lora_options(self.peft_config),
        }
        return {"model": os.fspath(self.model), **options, **{name: own for name, own in optional.items() if own}}

    def on_disk(self) -> Self:
        """A copy in which the model, the tokenizer and the adapters' config are what any process can load."""
        self.validate()
        model, tokenizer, lora = self.model, self.tokenizer, self.peft_config
        if loaded.is_loaded(model):
            if lora is None and not self.lora_rank and hasattr(model, "merge_and_unload"):
                lora = model.active_peft_config
            model, tokenizer = self._kept(loaded.as_folder(model, tokenizer, self.trust_remote_code)), None
        elif loaded.is_loaded(tokenizer):
            tokenizer = loaded.tokenizer_folder(tokenizer)
        if (lora := None if lora is None else adapters.lora_options(lora)) and lora.pop("lora_dropout", 0):
            logger.warning("peft_config's lora_dropout is turned off: it would make the trainer's log-probs random.")
        return self.copy().update_from_dict({"model": model, "tokenizer": tokenizer, "peft_config": lora})

    def _kept(self, folder: str) -> str:
        """A run's checkpoints and adapters name the model that it started from, so that stays in its folder."""
        if not self.save_path:
            return folder
        steps = StepFolders(self.save_path)
        kept = steps.root / INITIAL_MODEL
        if not steps.latest():
            shutil.rmtree(kept, ignore_errors=True)
            return str(shutil.move(folder, kept))
        is_same = kept.is_dir() and fingerprint(ModelSource(str(kept))) == fingerprint(ModelSource(folder))
        return str(kept) if is_same else folder

    def blueprint(self) -> Blueprint:
        """What any process needs to build the model."""
        return Blueprint(self.default_module_class, NO_SPACE, NO_SPACE, self.module_options())

    def make_chat(self) -> Chat:
        return Chat(ModelSource.of(self.module_options()), self.chat_template, options=self.chat_template_kwargs)

    def planned(self) -> Self:
        """A copy in which every kind of worker has its number and its resources."""
        return self.copy()

    def remote_workers(self) -> list[Resources]:
        return [Resources("learner", self.num_cpus_per_learner, self.num_gpus_per_learner)] * self.num_learners

    def build_learner_group(self, *, env: Any = None, spaces: Mapping[str, Any] | None = None) -> "LearnerGroup":
        if env is not None or spaces is not None:
            raise ValueError("A language model has no env or spaces. Call build_learner_group() without arguments.")
        config = self.on_disk().planned()
        vars(config)["rl_module_spec"] = RLModuleSpec(observation_space=NO_SPACE, action_space=NO_SPACE)
        return AlgorithmConfig.build_learner_group(config)

    def validate(self) -> None:
        super().validate()
        if self.model is None:
            raise ValueError("There is no model to train. Set rl_module(model=...) to a hub name or a folder.")
        if self.num_gpus_per_env_runner and not self.num_env_runners:
            raise ValueError("num_gpus_per_env_runner reserves GPUs on Ray. Set num_env_runners too, or drop it.")
        if self.peft_config is not None:
            adapters.lora_options(self.peft_config)
        self.refuse_idle(self.peft_config is not None, "peft_config is None", "lora_rank", "lora_alpha", "lora_targets")
        self.refuse_idle(loaded.is_loaded(self.model), "model is a hub name", "revision")
        self.refuse_idle(not self.lora_rank, "lora_rank is set", "lora_alpha", "lora_targets")
        self.refuse_idle(not self.save_path, "save_path is set", "save_interval", "max_checkpoints")
        self.refuse_idle(self.loss_reduce_mode != "fixed-length", "loss_reduce_mode is 'fixed-length'", "fixed_length")
        for hook in self.hooks_in_use():
            if hook.startswith("on_episode") and hook not in self.episode_hooks:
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
