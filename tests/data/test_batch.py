import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rl import Batch
from rl.data.samples import Samples, gather

lengths = st.lists(st.integers(1, 12), min_size=1, max_size=6)


def numbered(lengths, start=0):
    return Batch({"obs": {"n": start + np.arange(sum(lengths))}}, offsets=np.cumsum([0, *lengths]))


@given(lengths, st.integers(1, 8))
def test_chunks_cover_each_row_once_and_stay_in_their_segment(lengths, size):
    rows, real = numbered(lengths).chunks(size)
    segment = np.repeat(np.arange(len(lengths)), lengths)
    assert rows[real].tolist() == list(range(sum(lengths)))
    assert (segment[rows] == segment[rows[:, :1]]).all() and rows.shape[1] <= size


@given(st.lists(lengths, min_size=1, max_size=4), st.integers(1, 5))
def test_shards_share_out_whole_segments(fragments, count):
    samples, start = Samples(), 0
    for fragment in fragments:
        samples.extend(Samples({"m": numbered(fragment, start)}))
        start += sum(fragment)
    shards = [gather(samples.shard("m", index, count))[0] for index in range(count)]
    whole = Batch.concat([shard for shard in shards if shard])
    assert whole["obs"]["n"].tolist() == list(range(start))
    assert np.diff(whole.offsets).tolist() == [length for fragment in fragments for length in fragment]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"obs": [1, 2], "rewards": [1]}, {}, "same number of rows"),
        ({"obs": [1, 2]}, {"offsets": [0, 1]}, "offsets must rise"),
        ({"obs": [1, 2]}, {"terminated": [False]}, "last observation"),
    ],
)
def test_a_batch_that_breaks_an_invariant_is_refused(columns, options, message):
    with pytest.raises(ValueError, match=message):
        Batch(columns, **options)
