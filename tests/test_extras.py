"""Each way into an extra says what to install when it is missing."""

import re
import sys
from pathlib import Path

import pytest

import rl
from rl.cli.main import main
from rl.extras import EXTRAS, MissingExtra
from tests.processes import run_fresh

ROOT = Path(__file__).parent.parent
CHECKPOINT, JOB = str(ROOT / "tests/fixtures/checkpoints/PPO"), str(ROOT / "configs/debug/train.toml")


def cure(extra):
    return re.escape(f"pip install '.[{extra}]'")


@pytest.fixture
def without(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return lambda *names: [monkeypatch.setitem(sys.modules, name, None) for name in names]


@pytest.mark.parametrize(
    ("extra", "args"),
    [
        *(("llm", [command, JOB]) for command in ("train", "eval", "serve", "orchestrate", "learn")),
        ("onnx", ["export", CHECKPOINT, "policy.onnx"]),
        ("video", ["play", CHECKPOINT, "--video", "episode.mp4"]),
        ("rllib", ["migrate", "--checkpoint", "old", "new"]),
        ("minari", ["train", "CartPole-v1", "--algo", "BC", "--set", "input_=minari:pole/expert-v0"]),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_a_command_says_it_in_one_line(without, capsys, extra, args):
    without(*EXTRAS[extra])
    assert main(args) == 2
    assert re.fullmatch(
        rf"rl {args[0]}: error: .* needs the {extra} extra .*{cure(extra)}.*\n", capsys.readouterr().err
    )


def test_a_call_says_it(without):
    without("onnxruntime", "minari")
    with pytest.raises(MissingExtra, match=f"missing: onnxruntime.*{cure('onnx')}"):
        rl.export_onnx(rl.load_policy(CHECKPOINT), "policy.onnx")
    with pytest.raises(MissingExtra, match=cure("minari")):
        list(rl.offline.read_episodes("minari:pole/expert-v0"))


def test_without_any_extra_the_rest_can_be_listed_and_each_llm_name_says_it():
    hidden = [name for names in EXTRAS.values() for name in names]
    script = f"""
import sys
sys.modules.update(dict.fromkeys({hidden}))
import rl
from rl import *
from rl.cli.main import main
sys.stderr, job = sys.stdout, {JOB!r}
assert main(["train", "CartPole-v1", "--algo", "GRPO"]) == 2
for way in "rl.GRPOConfig; rl.SFT; rl.AlgorithmConfig('GRPO'); import rl.llm.remote; rl.load_config(job)".split("; "):
    try:
        exec(way)
    except ImportError as error:
        print(error)
assert "PPO" in dir(rl) and not {{"GRPO", "llm"}} & {{*dir(rl)}}
"""
    said = run_fresh("-c", script)
    assert len(re.findall(cure("llm"), said)) == 6, said


def test_the_extras_are_those_of_setup_py():
    declared = re.findall(r'^ {8}"(\w+)": [A-Z]', (ROOT / "setup.py").read_text(), re.MULTILINE)
    assert {*EXTRAS, "dev", "docs"} == set(declared)
