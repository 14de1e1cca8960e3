"""An algorithm: env runners, a learner group, and the step that joins them."""

import time
from contextlib import ExitStack
from typing import Any, ClassVar, Self

from rl.algorithms import assembly
from rl.algorithms.algorithm_config import AlgorithmConfig
from rl.algorithms.checkpointing import Checkpointing
from rl.algorithms.league import League
from rl.algorithms.module_control import ModuleControl
from rl.algorithms.modules import module_specs
from rl.algorithms.roster import Roster
from rl.callbacks import Hooks
from rl.env_runners.env_runner import EnvRunner
from rl.metrics import MetricsLogger, flatten, nest
from rl.ops.seeding import derive_seed, seed_globals
from rl.runtime import Runtime, runtime_for


class Algorithm(ModuleControl, Checkpointing):
    """Subclass it and define `training_step`. Use it in a `with` block, or call `stop()`."""

    config_class: ClassVar[type[AlgorithmConfig]] = AlgorithmConfig

    def __init__(self, config: AlgorithmConfig) -> None:
        if not isinstance(config, self.config_class):
            raise TypeError(
                f"{type(self).__name__} needs a {self.config_class.__name__}, not a {type(config).__name__}."
            )
        config = config.copy()
        config.algo_class = type(self)
        config.validate()
        self.config: Any = config.copy(copy_frozen=True)
        self.iteration, self.time_total_s = 0, 0.0
        self.metrics = MetricsLogger()
        self._stopped = False
        if config.seed is not None:
            seed_globals(derive_seed(config.seed, "driver"))
        self._hooks = Hooks(assembly.callback_classes(config), config.callback_functions)
        with ExitStack() as self._exits:
            self._assemble(config)
            self.setup(self.config)
            self._fire("on_algorithm_init")
            self._exits = self._exits.pop_all()

    def setup(self, config: Any) -> None:
        """Called once the runners and learners exist."""

    def make_env_runner_group(self, runtime: Runtime, in_evaluation: bool) -> Any:
        """Where experience comes from. Replace it with any `ExperienceSource`, such as a reader of files."""
        config = assembly.evaluation_config(self.config) if in_evaluation else self.config
        return assembly.make_runner_group(config, runtime, in_evaluation)

    def training_step(self) -> None:
        """One round of sampling and learning."""
        raise NotImplementedError(f"{type(self).__name__} must define training_step().")

    def train(self) -> dict[str, Any]:
        """Run one iteration, and return its result. docs/results.md lists the keys."""
        self._require_running()
        config, runners = self.config, self.env_runner_group
        started, steps_before = time.perf_counter(), runners.env_steps_lifetime
        evaluates = bool(config.evaluation_interval) and (self.iteration + 1) % config.evaluation_interval == 0
        if evaluates and config.evaluation_parallel_to_training:
            self._start_evaluation()
        while True:
            steps = runners.env_steps_lifetime
            self.training_step()
            # A step that samples nothing would never get there.
            enough_steps = runners.env_steps_lifetime - steps_before >= config.min_sample_timesteps_per_iteration
            enough_time = time.perf_counter() - started >= (config.min_time_s_per_iteration or 0)
            if (enough_steps or runners.env_steps_lifetime == steps) and enough_time:
                break
        self.iteration += 1
        self._roster.refresh_copies()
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
        return result

    @property
    def env_runner(self) -> EnvRunner | None:
        """The in-process runner, if sampling is in process."""
        return None if self.config.num_env_runners else self.env_runner_group.foreach_env_runner(lambda r: r)[0]

    def stop(self) -> None:
        """Close every env, end the workers, and shut down a Ray that we started."""
        self._stopped = True
        self._exits.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    def _assemble(self, config: AlgorithmConfig) -> None:
        specs = module_specs(config)
        self._runtime = runtime_for(config.remote_workers(), config.placement_timeout_s)
        self._exits.callback(self._runtime.close)
        self.env_runner_group = runners = self.make_env_runner_group(self._runtime, in_evaluation=False)
        self._exits.callback(runners.stop)
        self.env_description = env = runners.describe(assembly.needs_env_state(config, specs))
        mapping_fn, blueprints = assembly.plan_modules(config, specs, env)
        self.learner_group = assembly.make_learner_group(config, self._runtime, blueprints)
        self._exits.callback(self.learner_group.stop)
        self.learner_group.clock = lambda: runners.env_steps_lifetime
        self._roster = Roster(self.learner_group, assembly.learner_settings(config), mapping_fn)
        self._roster.enrol(runners)
        self.league = League(self._roster, config, env) if config.use_league else None
        if config.evaluation_interval or config.evaluation_num_env_runners:
            self._evaluation_runners()

    def _add_own_metrics(self, result: dict[str, Any]) -> None:
        if own := self.metrics.reduce():
            result |= nest({**dict(flatten({key: result[key] for key in own if key in result})), **dict(flatten(own))})

    def _fire(self, hook: str, **kwargs: Any) -> None:
        self._hooks.fire(hook, algorithm=self, metrics_logger=self.metrics, **kwargs)

    def _require_running(self) -> None:
        if self._stopped:
            raise ValueError("This algorithm has been stopped. Build a new one, or use Algorithm.from_checkpoint.")
