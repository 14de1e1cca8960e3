import pytest

from rl.run.checkpoint_series import CheckpointSeries
from rl.run.retention import NumberedFolders


@pytest.mark.parametrize(("keep", "left"), [(2, [1, 9, 10, 11]), (None, [1, 2, 9, 10, 11])])
def test_the_last_the_spared_the_later_and_other_folders_stay(tmp_path, keep, left):
    for name in ("step_1", "step_2", "step_9", "step_10", "step_11", "step_2_mine", ".step_0.removing"):
        (tmp_path / name).mkdir()
    folders = NumberedFolders(tmp_path, "step_", keep)
    folders.prune(latest=10, spare=["step_1"])
    assert list(folders.by_number()) == left
    assert {path.name for path in tmp_path.iterdir()} == {"step_2_mine", *(f"step_{number}" for number in left)}


@pytest.mark.parametrize("keep", [0, 1.5, True, "2"])
def test_a_series_refuses_a_keep_that_is_no_count(tmp_path, keep):
    with pytest.raises(ValueError, match="must be a whole number of at least 1"):
        CheckpointSeries(tmp_path, keep)
