"""What type checkers and editors see of the setters."""

import re
from pathlib import Path

import pytest

from tests.processes import run_fresh

ROOT = Path(__file__).parents[2]
# A line that must be refused ends in its error codes.
PROGRAM = """
from collections.abc import Iterable
from typing import assert_type

import rl
from rl.algorithms.dqn import DQNTraining
from rl.algorithms.setting import number, training
from rl.compat import PPOConfig as RLlibConfig
from rl.config import Setting, section, setter

class Uniform:
    def is_grid(self) -> bool: return False
def grid_search(values: Iterable[float]) -> dict[str, Iterable[float]]: return {"grid_search": values}

rl.PPOConfig().training(lr="fast", clip_parm=0.1)  # arg-type call-arg
rl.AlgorithmConfig().environment("CartPole-v1").training(clip_parm=0.1)  # call-arg
rl.PPOConfig().env_runners(batch_mode="complete")  # arg-type
rl.PPOConfig().training(num_env_runners=1)  # call-arg
rl.PPOConfig().callbacks(on_episode_ended=print)  # call-arg
rl.SACConfig().training(lr=0.1)  # call-arg
rl.GRPOConfig().training(gamma=0.9)  # call-arg
rl.SFTConfig().env_runners(num_env_runners=1)  # call-arg

assert_type(rl.AlgorithmConfig().training(clip_param=0.1), rl.PPOConfig)
assert_type(rl.DQNConfig().environment("CartPole-v1").debugging(seed=0).training(n_step=(1, 3)), rl.DQNConfig)
assert_type(rl.GRPOConfig().rl_module(model="tiny").checkpointing(save_interval=1).copy(), rl.GRPOConfig)
assert_type(rl.PPOConfig().lambda_, float)
rl.PPOConfig().training(lr=Uniform(), gamma=grid_search([0.9, 0.99]), entropy_coeff=[[0, 0.1], [1000, 0]])
rl.PPOConfig().framework("torch").callbacks(rl.Callbacks, on_train_result=print).learners(learner_class=rl.PPOLearner)
rl.AlgorithmConfig("BC").offline_data(input_="episodes")
RLlibConfig().training(num_sgd_iter=3).env_runners(num_rollout_workers=0).resources(num_gpus=0)

@section("training")
class Training(DQNTraining):
    bonus: Setting[float] = Setting(0.01, "A bonus.")

class Typed(rl.DQNConfig, Training):
    training = setter(Training)
    gamma = 0.9

assert_type(Typed().debugging(seed=0).training(bonus=1, double_q=False).bonus, float)
assert_type(Typed(rl.DQN), Typed)
Typed().training(bonos=1, bonus="large")  # arg-type call-arg

class WithKinds(rl.AlgorithmConfig):
    bonus = training(0.01, number(), "A bonus.")

assert_type(WithKinds().training(bonus=1), WithKinds)
"""
# Without these libraries' types, mypy takes seconds and not minutes.
OPTIONS = """
[mypy]
mypy_path = {root}
no_site_packages = True
ignore_missing_imports = True
follow_imports = silent
check_untyped_defs = True
"""


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    """Of one run over the program above, the examples and the manual's snippets: (file, line, message, code)."""
    folder = tmp_path_factory.mktemp("typing")
    (folder / "mypy.ini").write_text(OPTIONS.format(root=ROOT))
    (folder / "program.py").write_text(PROGRAM)
    for page in ROOT / "README.md", *ROOT.glob("docs/*.md"):
        snippets = re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
        (folder / f"page_{page.stem.replace('-', '_')}.py").write_text("\n".join(snippets), encoding="utf-8")
    for example in ROOT.glob("examples/*.py"):
        (folder / f"example_{example.name}").write_bytes(example.read_bytes())
    arguments = [f"--config-file={folder / 'mypy.ini'}", f"--cache-dir={folder / 'cache'}", str(folder)]
    report = run_fresh("-c", f"import mypy.api; print(*mypy.api.run({arguments!r})[:2])", timeout=280)
    return re.findall(r"(\w+)\.py:(\d+): error: (.*)  \[([\w-]+)\]$", report, re.MULTILINE)


def test_mypy_refuses_each_wrong_keyword_and_no_right_one(errors):
    lines = enumerate(PROGRAM.splitlines(), 1)
    expected = [(number, code) for number, line in lines for code in line.partition("  # ")[2].split()]
    assert sorted((int(line), code) for file, line, _, code in errors if file == "program") == expected


def test_mypy_accepts_the_settings_in_the_manual_and_the_examples(errors):
    about_settings = re.compile(r"keyword argument|Domain|positional argument")
    assert errors and [error for error in errors if error[0] != "program" and about_settings.search(error[2])] == []


@pytest.mark.parametrize(
    ("start", "keyword"),
    [("rl.PPOConfig().training(", "clip_param="), ("rl.GRPOConfig().debugging(seed=0).env_runners(", "group_size=")],
)
def test_jedi_completes_the_keywords(start, keyword):
    jedi = pytest.importorskip("jedi")
    script = jedi.Script(f"import rl\n{start}", project=jedi.Project(ROOT), environment=jedi.InterpreterEnvironment())
    assert keyword in [completion.name for completion in script.complete()]
