import pytest

from rl.runtime import WorkerDied
from rl.runtime.restarts import STOP_TIMEOUT_S, Restartable


class Noting:
    def __init__(self, restarts):
        self.restarts, self.stopped_within = restarts, None

    def stop(self, timeout):
        self.stopped_within = timeout


@pytest.mark.parametrize(("failure", "timeout"), [(KeyError("x"), STOP_TIMEOUT_S), (TimeoutError("x"), 0)])
def test_a_failed_worker_is_stopped_and_replaced_and_a_stuck_one_is_not_waited_for(failure, timeout, caplog):
    restartable = Restartable("Worker 1", Noting)
    first = restartable.worker
    restartable.restart(failure)
    assert (first.stopped_within, restartable.worker.restarts, restartable.restarts) == (timeout, 1, 1)
    assert "Worker 1 failed and is being replaced" in caplog.text


@pytest.mark.parametrize(
    ("failure", "raised"), [(KeyError, RuntimeError), (TimeoutError, TimeoutError), (WorkerDied, WorkerDied)]
)
def test_only_failures_without_progress_between_them_end_the_run(failure, raised):
    restartable = Restartable("Worker 1", Noting, max_failures=2, advice=" (the_setting)")
    for _ in range(3):
        restartable.note_progress()
        restartable.restart(failure("early"))
    with pytest.raises(raised, match=r"Worker 1 failed 2 times in a row \(the_setting\). The last failure: .?late"):
        restartable.restart(failure("late"))
    assert restartable.restarts == 3
