"""A replay goes into a file of its own and back, without a second copy in memory."""

import contextlib
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rl.checkpoint import checkpoint, rows_file
from rl.data import ring
from tests.checkpoint.test_checkpoint import part, rewrite
from tests.damage import damaged_json


@given(st.integers(1, 9), st.integers(0, 30), st.integers(1, 9), st.sampled_from(["u1", "f4", "?"]), st.booleans())
def test_a_ring_of_any_capacity_gets_the_newest_steps(tmp_path_factory, capacity, stop, other, dtype, is_saved):
    def filled(size, first):
        column = np.zeros((size, 2), dtype)
        for step in range(first, stop):
            column[step % size] = step + 1, step % 2
        return column

    first = max(0, stop - capacity)
    with ring.lending() if is_saved else contextlib.nullcontext():
        state = [ring.rows_of(filled(capacity, first), first, stop) for _ in range(2)]
    if is_saved:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(rows_file, "PIECE_BYTES", 5)
            state = checkpoint.Checkpoint(checkpoint.write(tmp_path_factory.getbasetemp() / "ring", state, {})).state()
    ring.fill(column := np.zeros((other, 2), dtype), state[1], stop)
    np.testing.assert_array_equal(column, filled(other, max(first, stop - other)))


@given(st.data())
def test_a_wrong_description_of_rows_is_read_or_refused_by_name(tmp_path_factory, data):
    with ring.lending():
        folder = checkpoint.write(tmp_path_factory.getbasetemp() / "odd", [ring.rows_of(np.ones((4, 2)), 1, 5)], {})
    document = json.loads(part(folder, "state").read_text())
    rewrite(folder, {**document, "state": data.draw(damaged_json(document["state"]))})
    try:
        checkpoint.read_state(folder)
    except ValueError as error:
        assert "is damaged" in str(error)
