"""Follows docs/tutorial.md from top to bottom, with fewer seeds and trials."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs/tutorial.md"
SHORTER = {"--seeds 5": "--seeds 2", "num_samples: 6": "num_samples: 2"}


@pytest.mark.large
@pytest.mark.timeout(900)
def test_the_tutorial_ends_with_a_policy_that_works(tmp_path):
    text = PAGE.read_text(encoding="utf-8")
    for long, short in SHORTER.items():
        assert long in text
        text = text.replace(long, short)
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language != "sh":
            (tmp_path / re.match(r"# (\S+)\n", block)[1]).write_text(block, encoding="utf-8")
            continue
        for program, *args in map(shlex.split, block.splitlines()):
            # As for the installed command, -P keeps the working folder off the path.
            command = [sys.executable, *{"rl": ["-P", "-m", "rl"], "python": []}[program], *args]
            done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace", timeout=300)
            print("$", program, *args, "\n" + done.stdout + done.stderr)
            assert done.returncode == 0
    assert done.stdout.splitlines() == ["At 15 degrees the heater is high.", "At 25 degrees the heater is off."]
    assert (tmp_path / "curves.png").is_file()
