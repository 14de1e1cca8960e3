"""A task's rows from a file."""

import gzip
import json

import pytest

from rl.llm.tasks.rows import read_rows

MIXED = [
    {"prompt": "a", "answer": "007", "day": "2024-01-02", "more": {"x": 1}},
    {"prompt": [{"role": "user", "content": "b"}], "answer": 4, "more": {"y": [2.5, "no"]}, "Answer": 10**30},
    "c",
]
LINES = "".join(json.dumps(row) + "\n\n" for row in MIXED)
TEXTS = [{"prompt": "Yes, or\r\nno? ", "answer": "007"}, {"prompt": "é", "answer": ""}]
CSV = 'prompt,answer\n"Yes, or\r\nno? ",007\né\n'


def read(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_rows(path, "data")


@pytest.mark.parametrize(
    ("name", "content", "rows", "last_place"),
    [
        ("a.jsonl", LINES, MIXED, "Line 5"),
        ("a.jsonl.gz", gzip.compress(LINES.encode("utf-16-le"), mtime=0), MIXED, "Line 5"),
        ("a.json", json.dumps(MIXED, indent=1), MIXED, "Row 2"),
        ("a.csv", CSV, TEXTS, "Line 4"),
        (
            "a.CSV",
            'My prompts, a, b\n\nPrompt;Answer\n"Yes, or\r\nno? ";007\n;\né;\n'.encode("utf-16"),
            TEXTS,
            "Line 7",
        ),
    ],
    ids=range(5),
)
def test_rows_come_as_they_were_written(tmp_path, name, content, rows, last_place):
    places, found = zip(*read(tmp_path / name, content))
    assert repr(list(found)) == repr(rows) and places[-1] == f"{last_place} of {tmp_path / name}"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", LINES + '{"prompt":', "line 7: .* is not JSON"),
        ("a.jsonl", '"é"'.encode("cp1252"), "Save it with the encoding UTF-8"),
        ("a.csv", CSV.replace("prompt", "question"), "has no column 'prompt'"),
        ("a.csv", "prompt\nYes, or no?\n", "line 2: there are 2 cells under 1 names"),
        ("a.parquet", LINES, "not what its name says"),
    ],
    ids=range(5),
)
def test_a_fault_is_refused_with_its_file(tmp_path, name, content, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        read(tmp_path / name, content)
