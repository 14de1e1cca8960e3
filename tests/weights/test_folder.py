import fcntl
import json
import os

import pytest

from rl.weights import FolderTransport, MissingWeights, WeightStore
from tests.processes import run_forked
from tests.weights.models import assert_same, filled


@pytest.fixture
def store(tmp_path):
    return WeightStore(FolderTransport(tmp_path), keep=1, bucket_bytes=256)


def test_any_text_is_a_key_of_its_own_inside_the_folder(tmp_path):
    keys = [
        "../out",
        str(tmp_path / "out"),
        "..",
        "",
        "a/b",
        "a_b",
        "A_b",
        "nul\0",
        "é" * 500,
        "lock",
        "\ud800",
    ]
    store = WeightStore(FolderTransport(tmp_path / "root"))
    for value, key in enumerate(keys):
        assert store.put_state_dict(key, filled(value)) == 1
    for value, key in enumerate(keys):
        assert_same(store.get_state_dict(key), filled(value))
        store.delete(key)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["lock", "root", "staging"]


def test_files_are_safetensors_and_json_and_outlive_the_store(store, tmp_path):
    store.put_state_dict("main", filled(1))
    store.close()
    written = [path for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size]
    assert {path.suffix for path in written} == {".safetensors", ".json"}
    assert len({path.stat().st_mode for path in written}) == 1
    assert_same(WeightStore(FolderTransport(tmp_path)).get_state_dict("main"), filled(1))


def test_a_writer_that_dies_halfway_leaves_the_whole_previous_version(store, tmp_path):
    script = """
import os, pathlib, sys
from rl.weights import FolderTransport, WeightStore
from tests.weights.models import filled

rename, moved = pathlib.Path.rename, []
def die_after_two(self, target):
    moved.append(rename(self, target))
    if len(moved) == 2:
        os._exit(7)
pathlib.Path.rename = die_after_two
WeightStore(FolderTransport(sys.argv[1]), keep=1, bucket_bytes=256).put_state_dict("main", filled(2))
"""
    store.put_state_dict("main", filled(1))
    run_forked("-c", script, tmp_path, status=7)
    assert len(list(tmp_path.glob("*/2/*"))) == 2
    assert store.versions("main") == [1]
    assert_same(store.get_state_dict("main"), filled(1))

    for abandoned in tmp_path.glob("staging/*"):
        os.utime(abandoned, (0, 0))
    assert store.put_state_dict("main", filled(3)) == 2
    assert_same(store.get_state_dict("main"), filled(3))
    assert len(list(tmp_path.rglob("*.safetensors"))) == 4


def test_a_handle_to_an_evicted_version_is_a_clear_error(store):
    handle = store.handle("main", store.put_state_dict("main", filled(1)))
    store.put_state_dict("main", filled(2))
    with pytest.raises(MissingWeights, match="Version 1 was evicted.*Pin"):
        handle.load()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "format version 2, and this library reads 1"),
        ({"chunks": []}, "damaged"),
        ({"files": ["../../lock"] * 4}, "damaged"),
    ],
)
def test_a_foreign_manifest_is_refused(store, tmp_path, change, message):
    store.put_state_dict("main", filled(1))
    [path] = tmp_path.rglob("manifest.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(ValueError, match=message):
        store.get_state_dict("main")


def test_a_truncated_bucket_is_refused_before_anything_changes(store, tmp_path):
    store.put_state_dict("main", filled(1))
    os.truncate(next(tmp_path.rglob("*.safetensors")), 100)
    into = filled(0)
    with pytest.raises(ValueError, match="unreadable"):
        store.get_state_dict("main", into)
    assert_same(into, filled(0))


def test_a_stuck_writer_makes_the_next_give_up(tmp_path):
    with open(tmp_path / "lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(TimeoutError, match="waiting for another writer"):
            WeightStore(FolderTransport(tmp_path, timeout=0.01)).put_state_dict("main", filled(1))
    assert not list(tmp_path.rglob("*.safetensors"))
