"""The rollout loop, on one event loop: starts groups while the lag gate allows, and gathers them into batches."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from rl.env_runners.lag_gate import LagGate
from rl.llm.rollout.filters import Filter
from rl.llm.rollout.group import Estimator, Group, whiten_per_task, why_nothing_is_left
from rl.llm.rollout.group_sampler import GroupSampler
from rl.llm.rollout.rollout import Rollout
from rl.llm.tasks.task import PromptId, TaskStream

MAX_EMPTY_BATCHES = 10


@dataclass(frozen=True, kw_only=True)
class Batching:
    """The settings of `GRPOConfig` that say what a batch is, and how old it may be."""

    prompts_per_batch: int = 8
    max_steps: int | None = None
    max_lag: int | None = 1  # None opens the gate: the work ahead is then one batch, whatever the weights' age.
    max_off_policy_steps: int | None = 8
    adv_estimator: Estimator = "grpo"
    adv_divide_by_std: bool = True
    task_adv_norm: bool = False


class Collector:
    """Every episode that is started ends up trained on or dropped, and is in flight until then."""

    def __init__(
        self, sampler: GroupSampler, stream: TaskStream, filters: Mapping[str, Filter], config: Batching
    ) -> None:
        self._sampler, self._stream, self._filters, self._config = sampler, stream, filters, config
        self._group_size = sampler.sampling.group_size
        self._batch_size = config.prompts_per_batch * self._group_size
        self._playing: dict[PromptId, asyncio.Future[list[Rollout]]] = {}
        self._finished: list[Group] = []
        self._changed = asyncio.Event()
        self._error: BaseException | None = None
        self._active = False
        self.gate = LagGate[PromptId](self._group_size, delivered_key="trained")
        # Each group that has left the loop since someone last emptied this, with the step that it left at.
        self.settled: list[tuple[Group, int]] = []
        sampler.on_room = self.start_work

    async def next_batch(self) -> list[Rollout]:
        """The episodes of the next step. An empty batch does not count as one."""
        self._active, wasted = True, list[Group]()
        try:
            while len(wasted) < MAX_EMPTY_BATCHES * self._config.prompts_per_batch:
                groups = await self._next_groups()
                for group in groups:
                    group.enforce(self._filters, "after")
                    self._settle(group)
                if batch := [rollout for group in groups for rollout in group.kept]:
                    if self._config.task_adv_norm:
                        whiten_per_task(batch)
                    self.gate.batches += 1
                    return batch
                wasted += groups
            raise ValueError(f"{MAX_EMPTY_BATCHES} batches in a row were empty. {why_nothing_is_left(wasted)}")
        finally:
            self._active = self._config.max_lag != 0
            self.start_work()

    def start_work(self) -> None:
        """Call it whenever the gate may have opened."""
        config, gate, router = self._config, self.gate, self._sampler.router
        batches = 1 if config.max_lag is None else gate.batches_allowed(config.max_lag, router.version)
        if config.max_steps is not None:
            batches = min(batches, config.max_steps - gate.batches)
        # Groups that were dropped whole wait to be counted. Bounding them too stops a hopeless task from racing on.
        wasted = sum(not group.size for group in self._finished)
        if not self._active or self._error or (router.lockstep and self._playing) or wasted >= config.prompts_per_batch:
            return
        ahead = len(self._playing) * self._group_size + sum(group.size for group in self._finished)
        while ahead < batches * self._batch_size and self._sampler.has_room:
            prompt_id = self._stream.take()
            task, row = self._stream.tasks[prompt_id.task], self._stream.row(prompt_id)
            self._playing[prompt_id] = self._sampler.start(task, row, prompt_id.serial, self._stream.seed)
            self._playing[prompt_id].add_done_callback(partial(self._finish, prompt_id))
            gate.start(prompt_id)
            ahead += self._group_size

    async def cancel(self) -> None:
        """Drop the work in flight. Its prompts stay open."""
        self.gate.drop(*self.gate.in_flight)
        playing, self._playing, self._finished = list(self._playing.values()), {}, []
        self._active, self._error = False, None
        for group in playing:
            group.cancel()
        while self._sampler.live:  # Each env gets to close, within its deadline.
            await asyncio.sleep(0.005)

    def get_state(self) -> dict[str, Any]:
        """The work in flight is saved as its prompts, and played again."""
        episodes = self.gate.get_state(will_repeat=True)
        return {"shipped": self.gate.batches, "episodes": episodes, "stream": self._stream.get_state()}

    async def set_state(self, state: Mapping[str, Any]) -> None:
        await self.cancel()
        self.gate.set_state(state["episodes"])
        self.gate.batches, self.settled = state["shipped"], []
        self._stream.set_state(state["stream"])

    async def _next_groups(self) -> list[Group]:
        """Whole groups that fill a batch, or a batch's worth of groups that were dropped whole."""
        config, lockstep = self._config, self._sampler.router.lockstep
        while True:
            if self._error:
                raise self._error
            if config.max_off_policy_steps is not None:
                for group in self._finished:
                    group.drop_older_than(self.gate.batches - config.max_off_policy_steps)
            if not (lockstep and self._playing) and (taken := self._take()):
                return taken
            self.start_work()
            self._changed.clear()
            await self._changed.wait()

    def _take(self) -> list[Group]:
        self._finished.sort(key=lambda group: group.prompt_id.serial)
        taken, places = [group for group in self._finished if not group.size], 0
        if sum(group.size for group in self._finished) >= self._batch_size:
            for group in self._finished:
                if group.size and (places < self._batch_size or self._config.max_lag == 0):
                    taken.append(group)
                    places += group.size
        elif len(taken) < self._config.prompts_per_batch:
            return []
        self._finished = [group for group in self._finished if group not in taken]
        return taken

    def _finish(self, prompt_id: PromptId, played: "asyncio.Future[list[Rollout]]") -> None:
        error = None if played.cancelled() else played.exception()
        if self._playing.get(prompt_id) is not played:
            return
        try:
            group = Group(prompt_id, played.result())
            group.score(self._config.adv_estimator, self._config.adv_divide_by_std, self._filters)
        except BaseException as failure:  # Of a generator, or of the user's filter.
            self._error = error or failure
        else:
            del self._playing[prompt_id]
            self._finished.append(group)
            if not self._sampler.router.lockstep:
                self.start_work()
        self._changed.set()

    def _settle(self, group: Group) -> None:
        for rollout, cause in group.dropped.items():
            rollout.info["dropped"] = cause
        self._stream.settle(group.prompt_id)
        self.gate.finish(group.prompt_id, dropped=len(group.dropped))
        self.settled.append((group, self.gate.batches))
