"""Collecting from games in which training treats the loss of a life as an end."""

from collections.abc import Mapping
from typing import Any

from rl.data import tree
from rl.data.recorder import NO_STREAM
from rl.env_runners.module_sampler import ModuleSampler
from rl.env_runners.single_agent import SingleAgentCollector

LIVES = "lives"


class LivesCollector(SingleAgentCollector):
    """Each life is a terminated segment. The game, its episode and its reported return go on."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        if LIVES not in self.first_infos[0]:
            raise ValueError(f"terminal_on_life_loss needs {LIVES!r} in the env's info, as Atari has it. Drop it.")

    def start(self) -> None:
        super().start()
        self._lives = [info[LIVES] for info in self._infos]

    def step(self) -> int:
        before, lives = self._streams, self._lives
        steps = super().step()
        self._lives = [info.get(LIVES, had) for info, had in zip(self._infos, lives)]
        fewer = [slot for slot, had in enumerate(lives) if self._lives[slot] < had]
        if lost := [slot for slot in fewer if before[slot] == self._streams[slot] != NO_STREAM]:
            recorder, self._streams = self._sampler.recorder, self._streams.copy()
            recorder.add_finals(before[lost], tree.take(self._inputs, lost))
            for slot in lost:
                self._streams[slot] = recorder.reopen(int(before[slot]))
        return steps

    def get_state(self, samplers: list[ModuleSampler]) -> dict[str, Any]:
        return {**super().get_state(samplers), LIVES: self._lives if self.playing else []}

    def set_state(self, state: Mapping[str, Any], samplers: list[ModuleSampler]) -> None:
        super().set_state(state, samplers)
        self._lives = state[LIVES]
