"""Holds the public API to tests/public_api.txt, so that a change to it shows in review."""

import json
import re

import pytest

from tests.processes import run_fresh
from tools import public_api

ROOT = public_api.ROOT


@pytest.fixture(scope="module")
def files():
    """From another process: in this one, earlier tests and Ray may have changed our classes."""
    script = "import json, tools.public_api as a; print(json.dumps({str(k): v for k, v in a.files().items()}))"
    return json.loads(run_fresh("-c", f"import sys; sys.path.insert(0, {str(ROOT)!r}); {script}").splitlines()[-1])


@pytest.mark.parametrize("name", ["tests/public_api.txt", "rl/__init__.pyi", "rl/compat/__init__.pyi"])
def test_the_api_is_as_pinned(files, name):
    assert files[str(ROOT / name)].splitlines() == (ROOT / name).read_text(encoding="utf-8").splitlines(), (
        "If the change is meant, and breaks no program, run python -m tools.public_api"
    )


def test_all_that_is_public_has_a_docstring():
    assert public_api.undocumented() == []


def test_the_manual_and_the_examples_use_only_public_names():
    public = {f"{module}.{name}" for module in public_api.MODULES for name in public_api.names_of(module)}
    used = set()
    for file in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.py"), *ROOT.glob("configs/*/*")]:
        text = file.read_text(encoding="utf-8")
        used |= {name.replace(":", ".") for name in re.findall(r"(?<![\w./])rl(?:[.:]\w+)+", text)}
        for module, names in re.findall(r"^ *from (rl\b[\w.]*) import (.+)", text, re.MULTILINE):
            used |= {f"{module}.{name}" for name in names.split(", ")}
    assert "rl.PPOConfig" in used
    is_public = {*public, *public_api.MODULES}.__contains__
    assert sorted(name for name in used if not is_public(name) and name.rpartition(".")[0] not in public) == []
