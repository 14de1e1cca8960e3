import pytest

from rl.env_runners.lag_gate import LagGate


def busy_gate():
    gate = LagGate(work_size=4, delivered_key="trained")
    for work in "abcd":
        gate.start(work)
    gate.finish("a", dropped=1)
    gate.drop("b")
    return gate


def test_all_that_was_started_is_delivered_dropped_or_in_flight():
    gate = busy_gate()
    assert gate.counts() == {"started": 16, "trained": 3, "dropped": 5, "in_flight": 8}
    gate.deliver_at_once()
    assert gate.counts() == {"started": 20, "trained": 7, "dropped": 5, "in_flight": 8}
    assert gate.finish("c") == 1  # One batch has been delivered since it started.


def test_the_gate_closes_while_the_weights_are_behind():
    gate = LagGate()
    gate.batches = 5
    assert [gate.batches_allowed(max_lag=1, version=version) for version in (5, 4, 3)] == [2, 1, 0]


@pytest.mark.parametrize(("will_repeat", "started", "dropped"), [(False, 16, 13), (True, 8, 5)])
def test_a_restored_gate_has_nothing_in_flight_and_its_counts_add_up(will_repeat, started, dropped):
    gate = busy_gate()
    gate.set_state(gate.get_state(will_repeat))
    assert gate.counts() == {"started": started, "trained": 3, "dropped": dropped, "in_flight": 0}
