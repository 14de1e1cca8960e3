"""An algorithm: env runners, a learner group, and the step that joins them."""

import functools
import inspect
import os
import pathlib
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, nullcontext
from typing import Any, ClassVar, Self, TypeVar

from torch import Tensor

from rl.algorithms.algorithm_config import AlgorithmConfig
from rl.algorithms.config_file import checked_checkpoints, to_document
from rl.callbacks import Hooks
from rl.checkpoint.checkpoint import Checkpoint
from rl.core.learner import LearnerGroup
from rl.core.rl_module import RLModule, RLModuleSpec
from rl.data.columns import DEFAULT_MODULE_ID
from rl.data.ring import lending
from rl.env.episode import MappingFn
from rl.env_runners.env_runner import EnvRunner
from rl.env_runners.env_runner_group import EnvRunnerGroup
from rl.env_runners.source import ExperienceSource
from rl.errors import accepts, require_module
from rl.metrics import MetricsLogger, flatten, nest
from rl.ops.seeding import GlobalGenerators, one_build_at_a_time
from rl.policy import module_weights
from rl.run.limits import checked_limits
from rl.run.trackers import Trackers
from rl.runtime import Runtime, runtime_for
from rl.training import assembly, saving
from rl.training.agent_spaces import AgentSpaces
from rl.training.blueprints import blueprint_for, check_spec, module_specs
from rl.training.evaluation import Evaluator
from rl.training.league import League
from rl.training.module_registry import KEEP, ModuleRegistry
from rl.training.own_code import OwnCode
from rl.training.saving import Path
from rl.training.validation import check_module_overrides

# The methods that may run users' code or dropout. In a seeded run, they draw from the run's own global generators.
_DRAWING = ("__init__", "train", "training_step", "evaluate", "add_module", "set_state", "_restore", "stop")
_Class = TypeVar("_Class", bound=type)


def _with_own_generators(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(self: "Algorithm", *args: Any, **kwargs: Any) -> Any:
        if self._generators.depth:
            return method(self, *args, **kwargs)
        with one_build_at_a_time() if method.__name__ == "__init__" else nullcontext(), self._generators:
            return method(self, *args, **kwargs)

    return call


def _wrap_drawing_methods(cls: _Class) -> _Class:
    for name in _DRAWING:
        if inspect.isfunction(method := vars(cls).get(name)):
            setattr(cls, name, _with_own_generators(method))
    return cls


@_wrap_drawing_methods
class Algorithm:
    """Subclass it and define `training_step`. Use it in a `with` block, or call `stop()`."""

    config_class: ClassVar[type[AlgorithmConfig]] = AlgorithmConfig
    _runner_group_class: ClassVar[type[EnvRunnerGroup]] = EnvRunnerGroup
    _learner_group_class: ClassVar[type[LearnerGroup]] = LearnerGroup
    _keeps_own_run: ClassVar[bool] = False  # Whether `train()` logs and saves by itself, as a language model's does.

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        _wrap_drawing_methods(cls)  # An override may draw before and after it calls `super()`.

    def __init__(self, config: AlgorithmConfig) -> None:
        if not isinstance(config, self.config_class):
            raise TypeError(
                f"{type(self).__name__} needs a {self.config_class.__name__}, not a {type(config).__name__}."
            )
        config = config.copy()
        config.algo_class = type(self)
        config.validate()
        self.config: Any = config.copy(copy_frozen=True)
        self._built_from = self.config  # A subclass may show its users another config.
        self.iteration, self.time_total_s = 0, 0.0
        self.run_folder: pathlib.Path | None = None
        self._passed_through: set[pathlib.Path] = set()  # In each folder, the last checkpoint that it goes on from.
        self._trackers = Trackers(self.config, enabled=not self._keeps_own_run)
        self.metrics = MetricsLogger()
        self._stopped = False
        self._generators.start(config.seed)
        self._hooks = Hooks(assembly.callback_classes(config), config.callback_functions)
        with ExitStack() as self._exits:
            self._exits.callback(self._trackers.close)
            self._assemble(config)
            if self.env_runner_group.is_multi_agent:
                OwnCode(self.config.to_dict()).remember_sources()
            self.setup(self.config)
            self._fire("on_algorithm_init")
            self._exits = self._exits.pop_all()

    def setup(self, config: Any) -> None:
        """Called once the runners and learners exist."""

    def make_env_runner_group(self, runtime: Runtime, in_evaluation: bool) -> Any:
        """Where experience comes from. Replace it with any `ExperienceSource`, such as a reader of files."""
        config = assembly.evaluation_config(self.config) if in_evaluation else self.config
        return assembly.make_runner_group(config, runtime, in_evaluation, self._runner_group_class)

    def training_step(self) -> None:
        """One round of sampling and learning."""
        raise NotImplementedError(f"{type(self).__name__} must define training_step().")

    def train(self) -> dict[str, Any]:
        """Run one iteration, and return its result. docs/results.md lists the keys."""
        self._require_running()
        self._trackers.start()
        config, runners = self.config, self.env_runner_group
        started, steps_before = time.perf_counter(), runners.env_steps_lifetime
        evaluates = bool(config.evaluation_interval) and (self.iteration + 1) % config.evaluation_interval == 0
        if evaluates and config.evaluation_parallel_to_training:
            self._evaluator.start()
        while True:
            steps = runners.env_steps_lifetime
            self.training_step()
            # A step that samples nothing would never get there.
            enough_steps = runners.env_steps_lifetime - steps_before >= config.min_sample_timesteps_per_iteration
            enough_time = time.perf_counter() - started >= (config.min_time_s_per_iteration or 0)
            if (enough_steps or runners.env_steps_lifetime == steps) and enough_time:
                break
        self.iteration += 1
        self._modules.refresh_copies()
        result: dict[str, Any] = {"league": self.league.update(runners.new_episodes)} if self.league else {}
        result |= {"env_runners": runners.reduce_metrics(), "learners": self.learner_group.reduce_metrics()}
        result |= self.end_iteration(evaluates)
        elapsed = time.perf_counter() - started
        self.time_total_s += elapsed
        result |= {
            "training_iteration": self.iteration,
            "time_this_iter_s": elapsed,
            "time_total_s": self.time_total_s,
            "num_env_steps_sampled_lifetime": runners.env_steps_lifetime,
        }
        self._add_own_metrics(result)
        self._fire("on_train_result", result=result)
        self._trackers.log(result, runners.env_steps_lifetime)
        return result

    def fit(
        self,
        stop: Mapping[str, float] | None = None,
        out: Path | None = None,
        *,
        checkpoints: Mapping[str, Any] | None = None,
        resume: bool | None = None,
        trust: bool = False,
        progress: bool = True,
        history: int | None = None,
    ) -> list[dict[str, Any]]:
        """Train as `rl train` does, with logs and checkpoints in a folder, and return this call's results.

        Ctrl-C, SIGTERM or a closed terminal lets the iteration end, saves, and returns.

        Args:
            stop: Limits, counted from the run's start: `return`, `steps`, `seconds`, `iterations` or any result key.
                Without any, it stops at the env's own `reward_threshold`, if it has one.
            out: The run's folder, which is `run_folder` afterwards. The default is that of the last call, or else a
                new one under `runs/`.
            checkpoints: Any of `every`, `every_seconds`, `keep` and `best_by`, as in a config file.
            resume: By default it goes on with a run in `out` that has the same settings. `True` does so with other
                settings too, and `False` refuses any run there.
            trust: As for `restore`.
            progress: Whether to print.
            history: Return only the last this many results. `result.jsonl` has them all.
        """
        from rl.run.fitting import Fitting  # It imports TensorBoard.

        limits, saving = self._checked_for_fit(stop, checkpoints, history)
        config = self._built_from
        document = to_document(config, strict=False)
        fitting = Fitting(self, config, document, self._trackers, self._passed_through, limits, saving)
        self.run_folder = fitting.prepare(self.run_folder if out is None else os.path.expanduser(out), resume, trust)
        return fitting.run(progress, history)

    def evaluate(self) -> dict[str, Any]:
        """Play for `evaluation_duration` with the current weights, or call the `custom_evaluation_function`."""
        self._require_running()
        return self._evaluator.evaluate(self)

    def end_iteration(self, evaluates: bool) -> dict[str, Any]:
        """More keys for this iteration's result: by default the evaluation, if one is due."""
        if not evaluates:
            return {}
        is_under_way = self.config.evaluation_parallel_to_training
        return {"evaluation": self._evaluator.finish() if is_under_way else self.evaluate()}

    @property
    def eval_env_runner_group(self) -> ExperienceSource | None:
        """The runners that evaluate. They are made when they are first needed."""
        return self._evaluator.group

    @property
    def env_runner(self) -> EnvRunner | None:
        """The in-process runner. None if the runners are remote, or if experience comes from elsewhere, as in GRPO."""
        group = self.env_runner_group
        if self.config.num_env_runners or not hasattr(group, "foreach_env_runner"):
            return None
        return group.foreach_env_runner(lambda runner: runner)[0]

    def get_module(self, module_id: str = DEFAULT_MODULE_ID) -> RLModule:
        """A copy of the module, whose weights follow training. To change weights, use `set_weights`."""
        return self._modules.copy_of(module_id)

    def add_module(
        self,
        module_id: str,
        module_spec: RLModuleSpec | None = None,
        *,
        weights: Mapping[str, Any] | None = None,
        config_overrides: Mapping[str, Any] | None = None,
        new_agent_to_module_mapping_fn: MappingFn | None = None,
        new_should_module_be_updated: Any = KEEP,
    ) -> None:
        """Add a module everywhere, with `weights` or fresh ones. Episodes under way keep their modules."""
        self._modules.require_multi_agent()
        spec, overrides = module_spec or RLModuleSpec(), dict(config_overrides or {})
        check_spec(module_id, spec)
        check_module_overrides(self.config, module_id, overrides)
        config = self.config.copy().multi_agent(algorithm_config_overrides_per_module={module_id: overrides})
        agents = AgentSpaces(self.env_description, new_agent_to_module_mapping_fn or self._modules.mapping_fn)
        blueprint = blueprint_for(config, module_id, spec, self.env_description, agents)
        self._modules.add(
            module_id,
            blueprint,
            overrides,
            weights,
            new_agent_to_module_mapping_fn,
            new_should_module_be_updated,
        )

    def remove_module(
        self,
        module_id: str,
        *,
        new_agent_to_module_mapping_fn: MappingFn | None = None,
        new_should_module_be_updated: Any = KEEP,
    ) -> None:
        """Remove a module everywhere. It finishes the episodes that it is playing."""
        self._modules.remove(module_id, new_agent_to_module_mapping_fn, new_should_module_be_updated)

    def set_policy_mapping_fn(self, mapping_fn: MappingFn) -> None:
        """Use another mapping for the episodes that start from now on."""
        self._modules.remap(mapping_fn)

    def get_weights(self, module_ids: Collection[str] | None = None) -> dict[str, dict[str, Tensor]]:
        """A copy of the weights, by module id."""
        return self.learner_group.get_weights(module_ids)

    def set_weights(self, weights: Mapping[str, Mapping[str, Any]]) -> None:
        """Load weights, by module id, into the learners and the runners."""
        self.learner_group.set_weights(weights)
        self._modules.broadcast()

    def load_module(
        self, path: str | os.PathLike[str], module_id: str | None = None, *, into: str | None = None
    ) -> None:
        """Take one module's weights and connector statistics from any algorithm's checkpoint, and nothing else.

        They go `into` that module of this algorithm: by default its only one, or the one with the same id.
        """
        module_id, weights = module_weights(Checkpoint(path), module_id)
        own = list(self.learner_group.blueprints)
        into = into or (own[0] if len(own) == 1 else module_id)
        require_module("into", into, own)
        self.set_weights({into: weights})

    def get_state(self) -> dict[str, Any]:
        """All that training has changed, as tensors and JSON values."""
        return {
            "iteration": self.iteration,
            "time_total_s": self.time_total_s,
            "metrics": self.metrics.get_state(),
            "env_runner_group": self.env_runner_group.get_state(),
            "eval_env_runner_group": self._evaluator.get_state(self.env_runner_group),
            "callbacks": self._hooks.get_state(),
            "global_generators": self._generators.get_state(),
            "learner_group": self.learner_group.get_state(),
            "league": self.league.get_state() if self.league else None,
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Take over a state with the same modules. The hyper-parameters stay this config's."""
        self.learner_group.set_state(state["learner_group"])
        self._modules.broadcast()
        self.iteration, self.time_total_s = state["iteration"], state["time_total_s"]
        self.metrics.set_state(state["metrics"])
        if self.league and state["league"]:  # First, so that the episodes under way get its mapping.
            self.league.set_state(state["league"])
        self.env_runner_group.set_state(state["env_runner_group"])
        self._evaluator.set_state(state["eval_env_runner_group"])
        self._hooks.set_state(state["callbacks"])
        self._generators.set_state(state["global_generators"])

    def save_to_path(self, path: Path) -> str:
        """Write a checkpoint into a new folder or over an earlier one, and return its absolute path."""
        with lending():
            folder = saving.save(path, self.config, self._modules, self.get_state())
        saved = pathlib.Path(folder)
        self._passed_through = {saved, *(other for other in self._passed_through if other.parent != saved.parent)}
        return folder

    def restore_from_path(self, path: Path, *, trust: bool = False) -> None:
        """Load a checkpoint, or a run's latest. It runs no code from it, unless `trust` allows that."""
        self._restore(saving.open_algorithm(path, trust))

    def save(self, checkpoint_dir: Path) -> str:
        """The same as `save_to_path`."""
        return self.save_to_path(checkpoint_dir)

    def restore(self, checkpoint_path: Path, *, trust: bool = False) -> None:
        """The same as `restore_from_path`."""
        self.restore_from_path(checkpoint_path, trust=trust)

    @classmethod
    def from_checkpoint(cls, path: Path, *, trust: bool = False, **overrides: Any) -> Self:
        """Build the saved algorithm and restore it. `overrides` are settings, such as `num_env_runners=0`.

        If its config holds classes or functions of yours, pass those among the overrides, or `trust=True`.
        Called on a subclass of the saved algorithm it builds that subclass, and another algorithm refuses.
        """
        saved = saving.open_algorithm(path, trust)
        with ExitStack() as on_failure:
            algorithm: Any = on_failure.enter_context(saving.saved_config(saved, overrides, cls).build())
            algorithm._restore(saved)
            on_failure.pop_all()
        return algorithm

    def stop(self) -> None:
        """Close every env, end the workers, and shut down a Ray that we started."""
        self._stopped = True
        self._exits.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    @functools.cached_property
    def _generators(self) -> GlobalGenerators:
        return GlobalGenerators()

    def _checked_for_fit(self, stop: Any, checkpoints: Any, history: Any) -> tuple[Any, Any]:
        """The limits by result key and the settings for saving, each None if it was not given."""
        self._require_running()
        if not (history is None or (isinstance(history, int) and history >= 1)):
            raise ValueError(f"history is {history!r:.80}, but must be a whole number of at least 1, or None for all.")
        limits = None if stop is None else checked_limits(stop)
        return limits, None if checkpoints is None else checked_checkpoints(checkpoints)

    def _assemble(self, config: AlgorithmConfig) -> None:
        specs = module_specs(config)
        self._runtime = runtime_for(config.remote_workers(), config.placement_timeout_s)
        self._exits.callback(self._runtime.close)
        self.env_runner_group = runners = self.make_env_runner_group(self._runtime, in_evaluation=False)
        self._exits.callback(runners.stop)
        self.env_description = env = runners.describe(assembly.needs_env_state(config, specs))
        mapping_fn, blueprints = assembly.plan_modules(config, specs, env)
        self.learner_group = assembly.make_learner_group(config, self._runtime, blueprints, self._learner_group_class)
        self._exits.callback(self.learner_group.stop)
        self.learner_group.clock = lambda: runners.env_steps_lifetime
        self._modules = ModuleRegistry(self.learner_group, assembly.learner_settings(config), mapping_fn)
        self._modules.add_runner_group(runners)
        self.league = League(self._modules, config, env) if config.use_league else None
        self._evaluator = Evaluator(self.config, self._modules, self._make_evaluation_runners, self._fire)
        if config.evaluation_interval or config.evaluation_num_env_runners:
            self._evaluator.runners()

    def _make_evaluation_runners(self) -> Any:
        group = self.make_env_runner_group(self._runtime, in_evaluation=True)
        self._exits.callback(group.stop)
        return group

    def _restore(self, saved: Checkpoint) -> None:
        self._require_running()
        if (old := self._config_with_old_networks(saved)) is not None:
            self.stop()
            next(cls for cls in type(self).__mro__ if accepts(cls, 1)).__init__(self, old)  # type: ignore[misc]
        saving.restore(saved, self.config, self._modules, self.set_state)
        self._passed_through = {saved.folder}
        self._hooks.fire("on_checkpoint_loaded", algorithm=self)

    def _config_with_old_networks(self, saved: Checkpoint) -> Any:
        return saving.config_with_old_networks(saved, self._built_from, self._modules)

    def _add_own_metrics(self, result: dict[str, Any]) -> None:
        if own := self.metrics.reduce():
            result |= nest({**dict(flatten({key: result[key] for key in own if key in result})), **dict(flatten(own))})

    def _fire(self, hook: str, **kwargs: Any) -> None:
        self._hooks.fire(hook, algorithm=self, metrics_logger=self.metrics, **kwargs)

    def _require_running(self) -> None:
        if self._stopped:
            raise ValueError("This algorithm has been stopped. Build a new one, or use Algorithm.from_checkpoint.")
