import errno
import fcntl
import signal
from contextlib import closing

import pytest

from rl.run.results import RESULTS, read_results
from rl.run.run import Run

STEP = "training_iteration"


def opened(folder, saved, iteration=0, **options):
    def save(result):
        saved.append([logged[STEP] for logged, _ in read_results(folder / RESULTS)][-1])

    return closing(Run(folder, iteration, {STEP: 5}, save, step_key=STEP, **options))


def test_it_saves_when_due_and_at_its_limit_and_goes_on_from_a_saved_iteration(tmp_path):
    with opened(tmp_path, saved := [], every=2) as run:
        while not run.is_over:
            run.record({STEP: run.last.get(STEP, 0) + 1})
    assert saved == [2, 4, 5]
    with opened(tmp_path, saved, iteration=2) as run:
        assert run.last == {STEP: 2} and len(list(read_results(tmp_path / RESULTS))) == 2


def test_one_signal_saves_after_the_iteration_and_a_second_aborts(tmp_path):
    before = signal.getsignal(signal.SIGTERM)
    with opened(tmp_path, saved := []) as run, run.stopping_on_signals():
        run.record({STEP: 1})
        signal.raise_signal(signal.SIGTERM)
        assert not run.is_over
        run.record({STEP: 2})
        assert run.is_over and saved == [2]
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)
    assert signal.getsignal(signal.SIGTERM) is before


def test_a_closed_pipe_costs_no_training(tmp_path):
    def show(result):
        raise BrokenPipeError

    with opened(tmp_path, saved := []) as run, pytest.raises(BrokenPipeError):
        run.record({STEP: 1}, show)
    assert saved == [1]


def test_a_folder_that_cannot_be_locked_is_used_with_a_warning(tmp_path, monkeypatch, caplog):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", no_locks)
    with opened(tmp_path, saved := [], every=1) as run:
        run.record({STEP: 1})
    assert saved == [1] and "cannot be locked" in caplog.text


def test_the_lock_is_the_one_that_earlier_releases_take(tmp_path):
    with opened(tmp_path, []), (tmp_path / "result.jsonl").open("ab") as theirs, pytest.raises(BlockingIOError):
        fcntl.flock(theirs, fcntl.LOCK_EX | fcntl.LOCK_NB)
    with (tmp_path / "result.jsonl").open("ab") as theirs:
        fcntl.flock(theirs, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with pytest.raises(ValueError, match="Another process is training"), opened(tmp_path, []):
            pass
