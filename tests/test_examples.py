"""Runs the entries of BUILD, which is the only list of examples."""

import ast
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.processes import run_forked

ROOT = Path(__file__).parent.parent
SECONDS = {"small": 120, "medium": 300, "large": 900}
ENTRIES = [
    {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    for call in ast.walk(ast.parse((ROOT / "BUILD").read_text()))
    if isinstance(call, ast.Call) and call.func.id == "py_test"
]


def test_every_example_has_an_entry_that_checks_its_claim():
    assert {entry["main"] for entry in ENTRIES} == {f"examples/{path.name}" for path in ROOT.glob("examples/*.py")}
    for entry in ENTRIES:
        assert "--as-test" in entry["args"] and entry["main"] in entry["srcs"] and entry["tags"], entry["name"]


def case(entry):
    marks = [
        pytest.mark.timeout(SECONDS[entry["size"]] + 10),
        *[pytest.mark.large] * (entry["size"] == "large"),
    ]
    return pytest.param(entry, id=entry["name"], marks=marks)


@pytest.mark.parametrize("entry", list(map(case, ENTRIES)))
def test_example(entry, tmp_path):
    run_forked(ROOT / entry["main"], *entry["args"], cwd=tmp_path, timeout=SECONDS[entry["size"]])


@pytest.mark.skipif(not shutil.which("bazel"), reason="Bazel is not installed; Debian has it as bazel-bootstrap.")
def test_bazel_reads_the_same_entries(tmp_path):
    command = ["bazel", "--batch", f"--output_user_root={tmp_path}", "query", "kind(py_test, //:all)"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=200)
    assert sorted(done.stdout.split()) == sorted(f"//:{entry['name']}" for entry in ENTRIES), done.stderr
