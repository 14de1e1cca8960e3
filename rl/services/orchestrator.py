"""GRPO's rollout loop alone: its batches go into the shared folder, and its weights come from there."""

import threading
import time
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from rl.algorithms.grpo import GRPOConfig
from rl.algorithms.grpo.assembly import make_runner
from rl.algorithms.grpo.placement import generator_resources
from rl.algorithms.grpo.validator import Validator
from rl.checkpoint.checkpoint import Checkpoint
from rl.data.columns import DEFAULT_MODULE_ID
from rl.llm.remote.generator import ServerGenerator
from rl.llm.remote.shared_folder import POLL_S, SharedFolder, StepBatch, wait_until
from rl.llm.rollout.runner import ConversationRunner, Validation
from rl.llm.tasks import main_thread
from rl.run.llm_run import LLMRun
from rl.run.step_folders import STATE, StepFolders
from rl.runtime import runtime_for
from rl.services.job import Job, without_ray_generators

LOGS = "orchestrator"


def orchestrate(job: Job) -> int:
    """Write every batch that is not written yet, and return how many there were."""
    config, settings = checked_config(job), job.orchestrator
    folder = SharedFolder(config.save_path)
    written, state = _where_to_go_on(folder)
    gate: dict[str, Any] = {} if settings.wait_for_trainer else {"max_lag": None, "max_off_policy_steps": None}
    on_ray = [worker for stale in (False, True) for worker in generator_resources(config, stale)]
    with ExitStack() as exits:
        run = exits.enter_context(closing(LLMRun(config, written, folder.root / LOGS)))  # It locks a second one out.
        runtime = runtime_for(on_ray * bool(config.num_env_runners), config.placement_timeout_s)
        exits.callback(runtime.close)
        runner = make_runner(config, runtime, **gate)
        exits.callback(runner.stop)
        if runner.league:
            raise ValueError("A game needs the league, which lives beside the learners. Use `rl train --embedded`.")
        if state:
            runner.set_state(state)
        follower = exits.enter_context(closing(_Follower(config, runner, folder, run)))

        def wait_for(version: int, why: str) -> None:
            if not settings.wait_for_trainer:
                return
            wait_until(
                lambda: max(follower.version(), *folder.versions()) >= version,
                f"the trainer to publish version {version} in {folder.root} ({why})",
                "orchestrator.trainer_timeout_s",
                settings.trainer_timeout_s,
                "Start `rl learn` with this save_path, or set orchestrator.wait_for_trainer=false to run without one.",
            )
            while follower.version() < version:  # The generators are loading it, within their own deadlines.
                main_thread.serve(POLL_S)

        while config.max_steps is None or runner.num_batches < config.max_steps:
            started = time.perf_counter()
            wait_for(runner.num_batches - config.max_lag, f"max_lag={config.max_lag}")
            follower.raise_error()
            batch, metrics = runner.sample()[DEFAULT_MODULE_ID], runner.reduce_metrics()
            result = {"training_iteration": runner.num_batches, "time_this_iter_s": time.perf_counter() - started}
            with follower.reporting:
                run.step({**result, "env_runners": metrics})
                run.episodes(runner.num_batches, runner.last_rollouts)
            folder.write_batch(runner.num_batches, StepBatch(batch, metrics, runner.get_state(), config.temperature))
        wait_for(config.max_steps, "the last")
        follower.finish()
        return runner.num_batches - written


def checked_config(job: Job) -> GRPOConfig:
    """With the servers as its generators."""
    config, settings = job.grpo(), job.orchestrator
    if not config.save_path:
        raise ValueError("The batches have nowhere to go. Set checkpointing.save_path to the trainer's folder.")
    if not (settings.wait_for_trainer or config.max_steps):
        raise ValueError("With orchestrator.wait_for_trainer=false, it would fill the disk. Set training.max_steps.")
    for hook in config.hooks_in_use():
        if hook.startswith(("on_evaluate", "on_episode")):
            raise ValueError(f"{hook} is not called when the orchestrator validates. Drop it, or use --embedded.")
    if not (settings.servers or settings.stale_servers):
        return config
    if config.generators or not settings.servers:
        raise ValueError("Give either orchestrator.servers, with any stale_servers, or env_runners.generators.")
    if bool(config.rollout_stale_ratio) != bool(settings.stale_servers):
        raise ValueError("orchestrator.stale_servers and env_runners.rollout_stale_ratio need each other. Set both.")
    if len({*settings.servers, *settings.stale_servers}) < len(settings.servers) + len(settings.stale_servers):
        raise ValueError("orchestrator.servers and stale_servers name a server twice. Each holds one version.")
    client = partial(
        ServerGenerator,
        name=job.server.name or config.module_options()["model"],
        api_key_env=job.server.api_key_env,
        timeout_s=config.sample_timeout_s,
        patience_s=settings.server_timeout_s,
        patience_setting="orchestrator.server_timeout_s",
    )
    fresh, stale = ([partial(client, url=url) for url in urls] for urls in (settings.servers, settings.stale_servers))
    return without_ray_generators(config).env_runners(generators=fresh, stale_generators=stale)


def _where_to_go_on(folder: SharedFolder) -> tuple[int, dict[str, Any] | None]:
    """After the last batch, or the last checkpoint if that is later. Each has the position in the data."""
    saved, version = StepFolders(folder.root).latest(), folder.versions()[-1]
    trained, written = int(saved.name.rpartition("_")[2]) if saved else 0, max(folder.steps(), default=0)
    if version > max(trained, written):
        raise ValueError(f"Version {version} is published, but its batch is gone. {folder.how_to_start_over()}")
    if saved and trained > written:
        if not (state := Checkpoint(saved / STATE).state()["env_runner_group"]):
            raise ValueError(f"{saved} was trained on generated batches. Choose another save_path.")
        return trained, state
    return written, folder.read_batch(written).state if written else None


class _Follower:
    """A thread that hands each new version to the generators while they sample, and validates when that is due."""

    def __init__(self, config: GRPOConfig, runner: ConversationRunner, folder: SharedFolder, run: LLMRun) -> None:
        self._config, self._runner, self._folder, self._run = config, runner, folder, run
        self.reporting, self._stopping = threading.Lock(), threading.Event()
        self._validator = Validator(runner, config.max_lag, self._report_validation)
        self._error: Exception | None = None
        latest = folder.versions()[-1]
        self._version = latest - 1
        self._load(latest, everywhere=True)
        self._thread = threading.Thread(target=self._follow, name="weights", daemon=True)
        self._thread.start()

    def version(self) -> int:
        """What the generators have."""
        self.raise_error()
        return self._version

    def raise_error(self) -> None:
        """Any that the thread has met."""
        if self._error:
            raise self._error

    def finish(self) -> None:
        """Wait for the last validation."""
        self._stopping.set()
        while self._thread.is_alive():  # Each of its waits has a deadline.
            main_thread.serve(POLL_S)
        self.raise_error()
        self._validator.finish()

    def close(self) -> None:
        self._stopping.set()
        self._thread.join(1)

    def _follow(self) -> None:
        try:
            while not self._stopping.wait(POLL_S):
                self._validator.finish(wait=False)
                if newer := [version for version in self._folder.versions() if version > self._version]:
                    self._load(next(filter(self._is_due, newer), newer[-1]))
        except Exception as error:
            self._error = error

    def _is_due(self, version: int) -> bool:
        config, interval = self._config, self._config.evaluation_interval
        if not (version and interval):
            return not version and config.evaluation_before_training
        return version == config.max_steps or version // interval > self._version // interval

    def _load(self, version: int, everywhere: bool = False) -> None:
        self._runner.load(self._folder.weights(version, self._config.blueprint()), version, everywhere)
        if self._is_due(version):
            self._validator.start()
        self._version = version

    def _report_validation(self, validation: Validation, waited_s: float) -> None:
        with self.reporting:
            self._run.validation(validation.metrics, validation.rollouts)
