"""Runs the README's and the docs' snippets and commands, and holds the references to the code."""

import dataclasses
import io
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import rl
from rl.cli.main import main
from tests.processes import run_forked
from tools import settings_page

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# Long runs are cut short, and the rest of each command is as written.
SHORTER = {
    r"--stop-seconds \d+": "--stop-seconds 1",
    r"--stop-steps \d+": "--stop-steps 4000",
    r"--stop-return \d+": "--stop-return 30",
    r"--episodes \d+": "--episodes 4",
    r"mcts:\d+": "mcts:10",
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def pages_with(language):
    """The tutorial's blocks depend on each other, so tests/systems/test_tutorial.py follows it."""
    pages = [page for page in PAGES if blocks(page, language) and page.stem != "tutorial"]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


@pages_with("python")
def test_snippets_run(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(blocks(page, "python")))
    run_forked("page.py", cwd=tmp_path)


@pages_with("sh")
def test_commands_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in "".join(blocks(page, "sh")).splitlines():
        for long, short in SHORTER.items():
            line = re.sub(long, short, line)
        program, *args = shlex.split(line, comments=True)
        if program == "make":  # Run for real, it would install and test again.
            recipe = subprocess.run(
                ["make", "--dry-run", "--no-print-directory", *args],
                cwd=ROOT,
                capture_output=True,
                text=True,
                check=True,
            ).stdout
            program, *args = shlex.split(recipe.splitlines()[-1].replace(".venv/bin/", ""))
            if args[0] != "train":
                assert "pytest" in args
                continue
        if program == "rl":
            monkeypatch.setattr(sys, "stdin", io.StringIO("0\n"))
            assert main(args) == 0, line
        else:
            assert args[0] == "-m" and program == "python", line
            run_forked(*args, "--help", cwd=ROOT)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            assert anchor in [
                re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
                for title in re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            ]


@pytest.mark.parametrize("contents", ["mkdocs.yml", "docs/index.md"])
def test_every_page_is_in_the_table_of_contents(contents):
    listed = re.findall(r"[\w-]+\.md", (ROOT / contents).read_text(encoding="utf-8"))
    assert {page.name for page in ROOT.glob("docs/*.md")} - {*listed, "index.md"} == set()


def test_the_settings_page_is_current():
    assert settings_page.PAGE.read_text(encoding="utf-8") == settings_page.render(), "Run python -m tools.settings_page"


def test_every_model_option_is_documented():
    text = (ROOT / "docs/models.md").read_text()
    assert [field.name for field in dataclasses.fields(rl.DefaultModelConfig) if f"`{field.name}`" not in text] == []
