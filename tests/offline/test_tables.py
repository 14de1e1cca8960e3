"""Users' own tables, and Minari's data sets."""

import bz2
import contextlib
import csv
import gzip
import io
import json
import re
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import rl
from rl.errors import BadEnvData
from rl.offline import dataset, fields, read_episodes
from rl.offline.episode import Spaces
from tests.damage import damaged_bytes
from tests.helpers import box, same

SPACES = box(2), spaces.Discrete(3, start=1)
SCHEMA = {"obs": ["x", "speed"], "actions": "move", "rewards": "reward", "terminateds": "done", "eps_id": "run"}
TABLE = {
    "run": [7, 7, 7, 8, 8],
    "x": [0.5, -1.25, 2.0, 3.0, 4.0],
    "speed": [1.0, 2.0, 3.0, 4.0, 5.5],
    "move": [1, 3, 2, 2, 1],
    "reward": [0.0, 0.0, 1.0, -1.0, 0.5],
    "done": [False, False, True, False, False],
}
ROWS = [dict(zip(TABLE, row)) for row in zip(*TABLE.values())]
CSV = "".join(",".join(map(str, line)) + "\n" for line in [TABLE, *(row.values() for row in ROWS)])
EXPECTED = [
    (7, [[0.5, 1], [-1.25, 2], [2, 3], [2, 3]], [1, 3, 2], [0, 0, 1], True),
    (8, [[3, 4], [4, 5.5], [4, 5.5]], [2, 1], [-1, 0.5], False),
]


def saved(save, *args, **kwargs):
    content = io.BytesIO()
    save(content, *args, **kwargs)
    return content.getvalue()


def parquet(columns, **options):
    return saved(lambda file: pq.write_table(pa.table(columns), file, **options))


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def read(folder, name, content, own_spaces=SPACES, schema=SCHEMA, **options):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return list(read_episodes(folder / name, *own_spaces, schema=schema, **options))


def summary(episodes):
    return [(e.id_, e.obs.tolist(), e.actions.tolist(), e.rewards.tolist(), e.terminated) for e in episodes]


CLEAN = {
    "a.csv": CSV,
    "a.jsonl": jsonl(ROWS),
    "a.json": json.dumps(ROWS, indent=1),
    "a.csv.gz": gzip.compress(CSV.encode(), mtime=0),
    "a.parquet": parquet(TABLE, row_group_size=2),
    "a.npz": saved(np.savez_compressed, **TABLE, comment=1),
    "a.npy": saved(np.save, np.rec.fromarrays(list(TABLE.values()), names=list(TABLE))),
}
AS_PEOPLE_SAVE = {
    "semicolons.csv": CSV.replace(",", ";"),
    "tabs.tsv": CSV.replace(",", "\t"),
    "CAPITALS.CSV": CSV.upper(),
    "spaces and quotes.csv": CSV.replace(",", ", ").replace("move", '"Move"'),
    "windows.csv": "\ufeff" + CSV.replace("\n", "\r\n"),
    "empty rows.csv": "\n" + CSV.replace("\n", "\n\n,,,,,\n"),
    "title.csv": "Each move, by x, speed; and more, and more, and more, and more\nsep=,\n\n" + CSV,
    "index and empty column.csv": "".join(f"{i or ''},{line},\n" for i, line in enumerate(CSV.splitlines())),
    "header twice.csv": CSV.replace("8,3.0", CSV.splitlines()[0] + "\n8,3.0"),
    "whole numbers as floats.csv": CSV.replace("7,", "7.0,", 1).replace(",3,", ",3.0,").replace("True", "1"),
    "unicode text.tsv": CSV.replace(",", "\t").encode("utf-16"),
    "mixed line ends.csv": CSV.replace("\n", "\r", 1).replace("\n", "\r\n", 2),
    "title padded by a spreadsheet.csv": "Exported,2024,,,,\n,,,,,\n" + CSV,
    "notes on some rows.csv": CSV.replace("done", "done,note").replace("True", 'True, "a\n""b""" ')[:-1] + ',"c\n\n',
    "a[1]*.csv": CSV,
    "A.CSV.BZ2": bz2.compress(CSV.encode("utf-16")),
    "a.jsonl.zst": pa.compress(jsonl(ROWS).encode(), "zstd", asbytes=True),
    "windows.jsonl": "\ufeff"
    + jsonl(ROWS).upper().replace("TRUE", "true").replace("FALSE", "0").replace("\n", "\r\n\n"),
    "text.parquet": parquet({name.title(): list(map(str, cells)) for name, cells in TABLE.items()}),
}


@pytest.mark.parametrize("chunk", [1, 2, 3, 100])
@pytest.mark.parametrize("name", [*CLEAN, *AS_PEOPLE_SAVE])
def test_every_way_of_saving_gives_the_same_episodes(tmp_path, monkeypatch, name, chunk):
    monkeypatch.setattr(dataset, "ROWS_PER_CHUNK", chunk)
    assert summary(read(tmp_path, name, (CLEAN | AS_PEOPLE_SAVE)[name])) == EXPECTED


def test_a_folder_gives_each_table_once_and_its_json_files_only_on_request(tmp_path):
    for name in "a.csv", "a.csv.gz", "a.json":
        read(tmp_path, name, CLEAN[name])
    (tmp_path / "b.csv.gz").write_bytes(CLEAN["a.csv.gz"])
    assert summary(read_episodes(tmp_path, *SPACES, schema=SCHEMA)) == EXPECTED * 2
    assert summary(read_episodes(tmp_path / "*.json", *SPACES, schema=SCHEMA)) == EXPECTED


def test_a_long_cell_is_read_and_the_processs_limit_stays(tmp_path):
    limit = csv.field_size_limit()
    (tmp_path / "a.csv").write_text(CSV.replace("done", "done,note").replace("True", "True," + "x" * (limit + 1)))
    episodes = read_episodes(tmp_path / "a.csv", *SPACES, schema=SCHEMA)
    assert summary([next(episodes)]) == EXPECTED[:1] and csv.field_size_limit() == limit


def test_a_matrix_is_mapped_by_column_number_and_decimal_commas_on_request(tmp_path):
    numbered = {"obs": [1, 2], "actions": 3, "rewards": 4, "terminateds": 5, "eps_id": 0}
    assert summary(read(tmp_path, "a.npy", saved(np.save, np.array([*TABLE.values()]).T), schema=numbered)) == EXPECTED
    assert summary(read(tmp_path, "a.csv", CSV.replace(",", ";").replace(".", ","), decimal=",")) == EXPECTED


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'obs,actions,new_obs\n"[1, 2]",3,[4. 5.]\n'),
        ("a.csv", "obs_1,obs_0,actions,new_obs[0],new_obs[1]\n2,1,3,4,5\n"),
        ("a.jsonl", jsonl([{"obs": [1, 2], "actions": [3], "new_obs": [4, 5]}])),
        ("a.parquet", parquet({"obs": [[1, 2]], "actions": [3], "new_obs": [[4, 5]]})),
        ("a.npz", saved(np.savez, observations=[[1, 2]], Action=[3], next_observations=[[4, 5]])),
    ],
    ids=range(5),
)
@pytest.mark.parametrize("nested", [False, True])
def test_columns_with_the_usual_names_need_no_mapping(tmp_path, name, content, nested):
    space = spaces.Tuple([spaces.Discrete(5), box(1)]) if nested else box(2)
    (episode,) = read(tmp_path, name, content, (space, SPACES[1]), {})
    assert same(episode.obs, (np.array([1, 4]), np.array([[2], [5]])) if nested else np.array([[1, 2], [4, 5]]))
    assert (episode.actions.tolist(), episode.rewards.tolist(), episode.terminated) == ([3], [0], False)


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_dict_observations_come_from_nested_or_mapped_columns(tmp_path, name):
    own = spaces.Dict(grid=box(2, 2), n=spaces.Discrete(3)), SPACES[1]
    row = {"state": {"grid": [[1, 2], [3, 4]], "n": 2}, "count": 1, "actions": 1}
    content = jsonl([row]) if name == "a.jsonl" else parquet(pa.Table.from_pylist([row]))
    for source, n in ("state", 2), ({"grid": "state/grid", "n": "count"}, 1):
        (episode,) = read(tmp_path, name, content, own, {"obs": source})
        assert episode.obs["grid"][0].tolist() == [[1, 2], [3, 4]] and episode.obs["n"][0] == n


def changed(row, **cells):
    return [{**own, **cells} if index == row else own for index, own in enumerate(ROWS)]


@pytest.mark.parametrize("chunk", [2, 100])
@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", CSV.replace("speed", "sped"), "line 2: there is no column 'speed' for obs. Did you mean 'sped'"),
        ("a.csv", "Title\n\n" + CSV.replace("-1.25", "NaN"), r"line 5: \['x', 'speed'\] holds nan"),
        ("a.csv", CSV.replace("-1.25", ""), "line 3: 'x' is empty"),
        ("a.csv", CSV.replace("-1.25", "1e39"), r"line 3: .* holds 1e\+39, which cannot be trained on"),
        ("a.csv", CSV + "Total,,,,0.5\n", "line 7: 'x' is empty"),
        ("a.csv", CSV.replace("5.5", "fast"), "line 6: 'speed' is 'fast', but must be a number"),
        ("a.csv", CSV.replace("5.5", "5,5"), "line 6: there are 7 cells under 6 names"),
        ("a.csv", CSV.replace(",", ";").replace("5.5", "5,5"), "line 6: .* set input_decimal=','"),
        ("a.csv", CSV.replace("-1.25", "(1.25)"), "line 3: .* Write numbers plainly"),
        ("a.csv", CSV.replace("5.5", '"1,005.5"'), "line 6: .* Write numbers plainly"),
        ("a.csv", CSV.replace("reward", "x"), "line 1: two columns are named 'x'"),
        ("a.csv", ("Größe\n" + CSV).encode("cp1252"), "Save it with the encoding UTF-8"),
        ("a.csv", CSV.replace("True", '"True'), "line 4: a quote opens a cell and does not close it"),
        ("a.csv", CSV.replace("False", '"False'), "line 2: a quote opens a cell and does not close it"),
        ("a.csv", "".join(sorted(CSV.splitlines(True))), "line 1: this row is above the header, in line 6"),
        ("a.csv", CSV + CSV.replace("done", "done,note"), "line 2: this row is above the header, in line 7"),
        ("a.csv.gz", CLEAN["a.csv.gz"][:-20], "It is damaged"),
        ("a.json", jsonl(ROWS), "line 2: this is not JSON .* ends in .jsonl"),
        ("a.json", json.dumps(TABLE), "which is no list"),
        ("a.json", json.dumps(changed(4, reward=None)), "row 4: 'reward' is empty"),
        ("a.jsonl", CLEAN["a.json"], "line 1: '.' is not JSON .* save a list of rows as .json"),
        ("a.jsonl", jsonl(ROWS).replace(', "done": false}\n{"run": 8', '}\n{"run": 8'), "line 4: 'done' is empty"),
        ("a.jsonl", jsonl(changed(3, move=0)), r"line 4: 'move' holds 0, which is outside Discrete\(3, start=1\)"),
        ("a.jsonl", jsonl(changed(3, move=1.5)), "line 4: 'move' holds 1.5, which is outside"),
        ("a.jsonl", jsonl(changed(1, move=[1, 2])), r"line 2: 'move' has the shape \(2,\), but must have \(\)"),
        ("a.jsonl", jsonl(changed(4, reward=None)), "line 5: 'reward' is empty"),
        ("a.jsonl", jsonl(changed(1, run=9)), "line 3: episode 7 goes on here, after other rows"),
        ("a.jsonl", jsonl(ROWS) + "[1]", "line 6: '.1.' is not a JSON object"),
        ("a.parquet", parquet(TABLE | {"reward": [0, 0, 0, np.inf, 0]}), "row 3: 'reward' holds inf"),
        ("a.parquet", parquet(TABLE | {"move": [1, 1, None, 1, 1]}), "row 2: 'move' is empty"),
        ("a.parquet", parquet(TABLE | {"x": [[1, 2]] * 5}), "row 0: obs needs 2 numbers, but .* hold 3"),
        ("a.parquet", CSV, "cannot be read"),
        ("a.npz", saved(np.savez, **TABLE | {"x": [1]}), "their lengths are"),
        ("a.npz", saved(np.savez, **TABLE | {"x": [None] * 5}), "'x' is pickled, and is not loaded"),
        ("a.xlsx", CSV, "Its name must end in .parquet"),
    ],
    ids=lambda value: value if len(value) < 12 else "",
)
def test_a_fault_is_refused_with_its_file_and_row(tmp_path, monkeypatch, name, content, message, chunk):
    monkeypatch.setattr(dataset, "ROWS_PER_CHUNK", chunk)
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        read(tmp_path, name, content)


@pytest.mark.parametrize(
    ("row", "action_space", "message"),
    [
        ({"actions": [2.0, -2.0000001]}, spaces.Box(-2, 2, (2,)), None),
        ({"actions": [2.0, -2.01]}, spaces.Box(-2, 2, (2,)), "holds -2.01, which is outside Box"),
        ({"actions": [[0, 0]] * 3}, spaces.Box(-2, 2, (2, 3)), r"has the shape \(3, 2\), but must have \(2, 3\)"),
        ({"actions": [0, 2]}, spaces.MultiBinary(2), "holds 2, which is outside"),
        ({"actions": 2, "action_mask": [1, 0, 1]}, SPACES[1], "its action_mask forbids"),
    ],
)
def test_actions_must_be_ones_that_the_env_takes(tmp_path, row, action_space, message):
    arguments = tmp_path, "a.jsonl", jsonl([{"obs": [0, 0], **row}]), (box(2), action_space), {}
    if message is None:
        assert len(read(*arguments)) == 1
    else:
        with pytest.raises(ValueError, match=f"line 1: .*{message}"):
            read(*arguments)


@pytest.mark.parametrize("name", CLEAN)
@given(data=st.data())
def test_a_damaged_table_is_read_or_refused_by_name(tmp_path_factory, name, data):
    whole = CLEAN[name].encode() if isinstance(CLEAN[name], str) else CLEAN[name]
    try:
        episodes = read(tmp_path_factory.getbasetemp(), name, data.draw(damaged_bytes(whole)))
    except ValueError as error:
        assert name in str(error)
    else:
        assert all(np.isfinite(e.obs).all() and all(map(SPACES[1].contains, e.actions)) for e in episodes)


def test_a_minari_data_set_is_read_by_id_or_folder_and_trained_on(build, tmp_path, monkeypatch):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    buffers = [
        EpisodeBuffer(
            observations={"at": np.arange(8, dtype="f4").reshape(4, 2) + number},
            actions=np.array([1, 2, 3]),
            rewards=[0.0, 0.0, number],
            terminations=[False, False, number % 2 == 0],
            truncations=[False, False, number % 2 == 1],
        )
        for number in range(20)
    ]
    with warnings.catch_warnings(action="ignore"):  # It asks for an author, a link and more.
        own = {"observation_space": spaces.Dict(at=box(2)), "action_space": SPACES[1]}
        minari.create_dataset_from_buffers("toy/steps-v0", buffers, **own)
    for given_as in "minari:toy/steps-v0", tmp_path / "toy/steps-v0":
        for episode, buffer in zip(read_episodes(given_as), buffers, strict=True):
            assert same(episode.obs, buffer.observations) and episode.terminated == buffer.terminations[-1]
            assert (episode.actions.tolist(), episode.rewards.tolist()) == ([1, 2, 3], buffer.rewards)
    config = rl.MARWILConfig().offline_data(input_="minari:toy/steps-v0").training(train_batch_size_per_learner=256)
    assert build(config.reporting(min_sample_timesteps_per_iteration=0)).train()["learners"]
    with pytest.raises(ValueError, match="minari download toy/other-v0"):
        read_episodes("minari:toy/other-v0")


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.csv", b'obs,action,note\n0,1,"wet\n0,1,ok\n0,1,ok\n', "does not close it"),
        ("a.csv", b'obs,action,note\n0,1,"wet\n0,1,ok\n0,1,5 in"\n0,1,ok\n', "take in the next 2 rows"),
        (
            "a.jsonl",
            b'{"obs": 0, "action": 1}\n{"obs": 0, "action": 1, "obs": 1}\n',
            "line 2: an object has the key 'obs'",
        ),
        ("a.json", b'[{"obs": 0, "action": 1, "obs": 1}]', "the key 'obs' twice"),
        (
            "a.parquet",
            saved(lambda file: pq.write_table(pa.table([[0], [1], [1]], ["obs", "action", "obs"]), file)),
            "two columns are named 'obs'",
        ),
    ],
    ids=["one quote", "two quotes", "jsonl", "json", "parquet"],
)
def test_no_row_or_column_is_lost_without_an_error(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=words):
        list(read_episodes(tmp_path / name, box(1), SPACES[1]))


@given(st.lists(st.text("\"a ',", max_size=3), min_size=1, max_size=5))
def test_whatever_its_notes_hold_a_csv_file_gives_all_its_rows_or_an_error(tmp_path_factory, notes):
    file = tmp_path_factory.getbasetemp() / "notes.csv"
    file.write_text("obs,action,note\n" + "".join(f"0,1,{note}\n" for note in notes))
    with contextlib.suppress(BadEnvData):
        assert sum(map(len, read_episodes(file, box(1), SPACES[1]))) == len(notes)


@given(st.sets(st.text("aA1_[]/", min_size=1, max_size=4)), st.text("a1_", min_size=1, max_size=2))
def test_numbered_columns_are_those_that_a_plain_search_finds(names, name):
    matches = [(re.fullmatch(rf"{name}[_./\[]?(\d+)\]?", column.lower()), column) for column in names]
    numbered = [column for _, column in sorted((int(match[1]), column) for match, column in matches if match)]
    found = fields.ColumnNames(sorted(names)).find(name)
    assert found[0].lower() == name if name in map(str.lower, names) else found == numbered


def test_a_wide_table_costs_no_more_for_each_column(tmp_path, monkeypatch):
    calls, key = [], fields._key
    monkeypatch.setattr(fields, "_key", lambda name: calls.append(1) or key(name))
    names = [f"x{number}" for number in range(300)]
    (tmp_path / "a.csv").write_text(",".join([*names, "action"]) + ("\n" + "1," * 300 + "1") * 5)
    (episode,) = read_episodes(tmp_path / "a.csv", box(300), SPACES[1], schema={"obs": names})
    assert len(episode) == 5 and len(calls) < 300 * 300 / 3


def test_each_agents_rows_are_checked_against_its_own_spaces(tmp_path):
    own = {"a": Spaces(box(1), spaces.Discrete(2)), "b": Spaces(box(2), spaces.Discrete(5))}
    data = dataset.Dataset(inputs=tmp_path / "a.csv", spaces=own)
    (tmp_path / "a.csv").write_text("episode,agent,obs,action\n1,b,0 1,4\n1,a,0,1\n2,a,0,4\n")
    episodes = data.episodes(*data.sources())
    assert next(episodes).actions.tolist() == [4]
    with pytest.raises(ValueError, match="line 4: 'action' holds 4"):
        list(episodes)
