"""`rl migrate` on source files."""

import re
import subprocess
import sys
from textwrap import dedent

import pytest

from rl.cli.main import main

OLD, NEW = "from ray.rllib.algorithms.ppo import PPOConfig", "from rl.compat import PPOConfig"


@pytest.fixture
def migrate(tmp_path, capsys):
    """Migrates one file twice, and gives its bytes and the notes by line."""

    def run(source):
        file = tmp_path / "script.py"
        file.write_bytes(source if isinstance(source, bytes) else dedent(source).encode())
        outcomes = []
        for _ in range(2):
            assert main(["migrate", "--write", str(tmp_path)]) == 0
            notes = re.findall(r"^.*script\.py:(\d+): (.*)", capsys.readouterr().out, re.MULTILINE)
            outcomes.append((file.read_bytes(), {int(line): text for line, text in notes}))
        assert outcomes[0] == outcomes[1]
        compile(outcomes[0][0], "script.py", "exec")
        return outcomes[0]

    return run


REWRITES = {
    "comments and layout": (
        """\
        # Why.
        from ray.rllib.utils.metrics import (  # noqa
            ENV_RUNNER_RESULTS as RUNNERS,  # short
            EPISODE_RETURN_MEAN,
        )
        x  =  "ray.rllib stays in text"
        """,
        """\
        # Why.
        from rl.compat import (  # noqa
            ENV_RUNNER_RESULTS as RUNNERS,  # short
            EPISODE_RETURN_MEAN,
        )
        x  =  "ray.rllib stays in text"
        """,
    ),
    "nested": (
        f"def f():\n\ttry: {OLD}; pass\n\texcept OSError: pass",
        f"def f():\n\ttry: {NEW}; pass\n\texcept OSError: pass",
    ),
    "a module from a package": (
        "from ray.rllib.algorithms import ppo, AlgorithmConfig\nppo.PPOConfig(); ppo.ppo.PPO\n",
        "from rl import compat as ppo\nfrom rl.compat import AlgorithmConfig\nppo.PPOConfig(); ppo.PPO\n",
    ),
    "a module by another name": (
        "import os, ray.rllib.algorithms.dqn as dqn\ndqn.DQNConfig().training()\n",
        "import os, rl.compat as dqn\ndqn.DQNConfig().training()\n",
    ),
    "a full name": (
        "import ray.rllib.core\nray.init()\nray.rllib.core.columns.Columns.OBS\n",
        "import ray\nfrom rl.compat import Columns\nray.init()\nColumns.OBS\n",
    ),
    "a name that is taken": (
        '"""Doc."""\nimport ray\nPPO = ray.rllib.algorithms.ppo.PPO\n',
        '"""Doc."""\nimport ray\nfrom rl.compat import PPO as PPO_\nPPO = PPO_\n',
    ),
    "tune's registry": (
        "from ray.tune.registry import (\n    get_trainable_cls,  # a\n    register_input,  # b\n)\n",
        "from rl.compat import (\n    get_trainable_cls,  # a\n)\n"
        "from ray.tune.registry import (\n    register_input,  # b\n)\n",
    ),
    "what tune is given": (
        """\
        from ray import tune
        def own(config): ...
        tune.run("PPO"), tune.Tuner(trainable=args.run), tune.Tuner.restore("PPO", "SAC")
        tune.run_experiments({"a": {"run": "DQN"}}), tune.registry.get_trainable_cls("PPO")
        tune.Tuner(own), tune.Tuner("mine"), tune.Tuner(config.algo_class), subprocess.run("PPO")
        """,
        """\
        from ray import tune
        from rl.compat import as_experiments, as_trainable, get_trainable_cls
        def own(config): ...
        tune.run(as_trainable("PPO")), tune.Tuner(trainable=as_trainable(args.run)), tune.Tuner.restore("PPO", as_trainable("SAC"))
        tune.run_experiments(as_experiments({"a": {"run": "DQN"}})), get_trainable_cls("PPO")
        tune.Tuner(own), tune.Tuner("mine"), tune.Tuner(config.algo_class), subprocess.run("PPO")
        """,  # noqa: E501
    ),
}


@pytest.mark.parametrize("case", REWRITES)
def test_imports_are_rewritten_and_nothing_else(migrate, case):
    before, after = REWRITES[case]
    assert migrate(before) == (dedent(after).encode(), {})


@pytest.mark.parametrize(
    "encoding, text",
    [
        ("utf-8-sig", "# Größe\n{}\n"),
        ("latin-1", "# -*- coding: latin-1 -*-\n{}\nname = 'Größe'\n"),
        ("shift_jis", "# coding: shift_jis\n{}  # 学習\n"),
        ("utf-8", "{}\r\n\r\nif True:\r\n    pass\r\n"),
        ("utf-8", "import os\r\n{}\nx = 1\r\n"),
        ("utf-8", "{}\rx = 1\r"),
        ("utf-8", "\f\n{}   \n\n\n# no line end"),
    ],
)
def test_encoding_and_line_ends_are_kept(migrate, encoding, text):
    assert migrate(text.format(OLD).encode(encoding))[0] == text.format(NEW).encode(encoding)


def test_an_added_import_has_the_files_line_ends(migrate):
    assert b"\n" not in migrate(b"import ray.tune\r\nray.tune.run('PPO')\r\n")[0].replace(b"\r\n", b"")


def test_what_needs_a_person_is_listed_with_its_line_and_replacement(migrate):
    code, notes = migrate(
        """\
        from ray.rllib.algorithms.ppo.ppo_catalog import PPOCatalog
        from ray.rllib.utils.images import imread
        from ray.rllib.utils.typing import *
        from ray.rllib.examples.envs.classes.stateless_cartpole import StatelessCartPole
        config.framework("tf2").framework("torch").framework(args.framework)
        config.training(lr=1, use_critic=True, model={"use_attention": True})
        module.encoder.actor_encoder
        learner._learner_connector.prepend(piece)
        config.env_runners(module_to_env_connector=make)
        importlib.import_module("ray.rllib.algorithms")
        """
    )
    wanted = ["TorchRLModule", "still loads RLlib", "Name what", "Copy", "PyTorch", "RLModuleSpec", "vf_encoder"]
    wanted += ["learner_connector=", "ActionWrapper", "rl.compat"]
    assert [part in notes[line] for line, part in enumerate(wanted, 1)] == [True] * 10
    assert b"from rl.compat import PPOCatalog\nfrom ray.rllib.utils.images import imread\n" in code


def test_imports_of_examples_lead_to_the_projects_own_copies(migrate, tmp_path):
    (tmp_path / "lib/envs/classes").mkdir(parents=True)
    (tmp_path / "lib/envs/classes/maze.py").touch()
    code, notes = migrate(
        "from ray.rllib.examples.envs.classes.maze import Maze\nfrom ray.rllib.examples.utils import should_stop\n"
    )
    assert (code, notes) == (b"from lib.envs.classes.maze import Maze\nfrom rl.compat import should_stop\n", {})


def test_without_write_it_prints_a_diff_runs_nothing_and_loads_no_torch(tmp_path):
    source = f"open('ran', 'w')\n{OLD}\n"
    (tmp_path / "a.py").write_text(source)
    check = (
        "import sys; from rl.cli.main import main; main(['migrate', '.']); assert not {'torch', 'ray'} & {*sys.modules}"
    )
    said = subprocess.check_output([sys.executable, "-c", check], cwd=tmp_path, text=True)
    assert f"--- a.py\n+++ a.py\n@@ -1,2 +1,2 @@\n open('ran', 'w')\n-{OLD}\n+{NEW}\n" in said
    assert [file.read_text() for file in tmp_path.iterdir()] == [source]


def test_bad_files_are_reported_and_left_while_the_others_go_on(tmp_path, capsys):
    bad = {
        "a.py": f"{OLD}\n\nx = = 1\n".encode(),
        "b.py": OLD.encode("utf-16"),
        "c.py": f"{OLD}\nx = 'Größe'\n".encode("latin-1"),
        "d.ipynb": f'{{\n"source": "{OLD}"}}'.encode(),
        ".venv/e.py": OLD.encode(),
    }
    (tmp_path / ".venv").mkdir()
    for name, content in {**bad, "z.py": OLD.encode()}.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "z.py").chmod(0o750)
    assert main(["migrate", "--write", str(tmp_path)]) == 1
    assert re.findall(r"(\w+\.\w+:\d+): ", capsys.readouterr().out) == ["a.py:3", "b.py:1", "c.py:1", "d.ipynb:2"]
    assert {name: (tmp_path / name).read_bytes() for name in bad} == bad
    assert ((tmp_path / "z.py").read_text(), (tmp_path / "z.py").stat().st_mode & 0o777) == (NEW, 0o750)


def test_a_missing_path_changes_nothing(tmp_path, capsys):
    (tmp_path / "a.py").write_text(OLD)
    assert main(["migrate", "--write", str(tmp_path), str(tmp_path / "gone")]) == 2
    assert "gone" in capsys.readouterr().err and (tmp_path / "a.py").read_text() == OLD
