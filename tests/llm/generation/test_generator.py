"""The embedded generator's failures, with an engine that needs no model."""

import asyncio
from contextlib import closing

import pytest

from rl.llm.generation.engine import Token
from rl.llm.generation.generator import EmbeddedGenerator
from rl.llm.generation.sampling import Request
from rl.runtime import LocalRuntime, Resources, WorkerDied

REQUEST = Request(prompt=[5], max_tokens=3)


class Counting:
    """It continues each prompt's last number. After its work, each call raises the next of `faults` that is there."""

    def __init__(self, faults):
        self.faults, self.running, self.version = faults, {}, 0

    def load(self, weights, version):
        self.version = version
        self._fail()

    def step(self, added, cancelled):
        for number, request in added:
            self.running[number] = [request.prompt[-1] + 1 + n for n in range(request.max_tokens)]
        self.running = {number: left for number, left in self.running.items() if left and number not in cancelled}
        tokens = [Token(n, x.pop(0), 0.0, self.version, None if x else "length", []) for n, x in self.running.items()]
        self._fail()
        return tokens

    def _fail(self):
        if self.faults and (fault := self.faults.pop(0)):
            raise fault


def generator_with(*faults):
    left = list(faults)
    return closing(EmbeddedGenerator(LocalRuntime(), Resources("generator"), lambda: Counting(left), 60))


def reply(generator, on_token=None):
    return asyncio.run(generator.generate([REQUEST], on_token))[0]


@pytest.mark.parametrize("faults", [[TimeoutError], [None, TimeoutError], [TimeoutError, TimeoutError]])
def test_requests_that_timed_out_do_not_disturb_later_ones(faults):
    with generator_with(*faults) as generator:
        for _ in filter(None, faults):
            with pytest.raises(TimeoutError):
                reply(generator)
        assert reply(generator).tokens == [6, 7, 8]


def test_a_request_whose_listener_raised_does_not_disturb_later_ones():
    with generator_with() as generator:
        with pytest.raises(ZeroDivisionError):
            reply(generator, lambda token: 1 / 0)
        assert reply(generator).tokens == [6, 7, 8]


def test_a_reply_goes_on_with_the_same_weights_after_each_death():
    with generator_with(None, None, WorkerDied, None, None, WorkerDied) as generator:
        asyncio.run(generator.load("weights", 7))
        completion = reply(generator)
        assert (completion.tokens, completion.versions) == ([6, 7, 8], [7, 7, 7])


def test_a_replacement_that_timed_out_while_loading_gets_its_weights_before_it_samples():
    class NeverLoaded(Counting):
        def load(self, weights, version):
            self._fail()
            self.version = version

    faults = [None, WorkerDied, TimeoutError]
    with closing(EmbeddedGenerator(LocalRuntime(), Resources("generator"), lambda: NeverLoaded(faults), 60)) as own:
        asyncio.run(own.load("weights", 7))
        with pytest.raises(TimeoutError):
            reply(own)
        assert reply(own).versions == [7, 7, 7]


def test_the_fourth_death_in_a_row_ends_the_run():
    with generator_with(*[WorkerDied] * 4) as generator, pytest.raises(WorkerDied, match="4 times in a row"):
        reply(generator)
