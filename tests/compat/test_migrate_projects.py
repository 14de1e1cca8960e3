"""`rl migrate` on the idioms of whole projects: Ray 1.x, Tune's old arguments, and settings in dicts and YAML."""

import re
from textwrap import dedent

import pytest

from rl import compat
from rl.cli.main import main
from tests.compat.test_migrate import migrate as migrate

REWRITES = {
    "Ray 1.x": (
        """\
        import ray.rllib.agents.ppo as ppo
        from ray.rllib import agents
        from ray.rllib.agents.sac.sac import DEFAULT_CONFIG, SACTrainer as T
        ppo.PPOTrainer(ppo.DEFAULT_CONFIG.copy()), agents.dqn.DEFAULT_CONFIG, T(DEFAULT_CONFIG)
        """,
        """\
        import rl.compat as ppo
        from rl import compat as agents
        from rl.compat import SAC_DEFAULT_CONFIG as DEFAULT_CONFIG, SACTrainer as T
        ppo.PPOTrainer(ppo.PPO_DEFAULT_CONFIG.copy()), agents.DQN_DEFAULT_CONFIG, T(DEFAULT_CONFIG)
        """,
    ),
    "a package as a value": (
        "from ray.rllib.agents import ppo, dqn\nimport os, ray.rllib.agents.sac as sac\nrun([ppo, sac])\n",
        "from rl.compat import PPO_MODULE as ppo, DQN_MODULE as dqn\nimport os\n"
        "from rl.compat import SAC_MODULE as sac\nrun([ppo, sac])\n",
    ),
    "experiments and keywords from anywhere": (
        "from ray import tune\ntune.run_experiments(loaded)\ntune.run(**options)\n",
        "from ray import tune\nfrom rl.compat import as_experiments, tune_arguments\n"
        "tune.run_experiments(as_experiments(loaded))\ntune.run(**tune_arguments(**options))\n",
    ),
    "removed arguments": (
        """\
        import ray
        from ray.tune import run
        ray.init(num_cpus=2, local_mode=True)
        run(
            "mine",
            local_dir=out,
            stop=stop,
            checkpoint_freq=5,  # often
        )
        """,
        """\
        import ray
        from ray.tune import run
        from rl.compat import tune_arguments
        ray.init(num_cpus=2)
        run(
            "mine",
            stop=stop,
            **tune_arguments("mine", local_dir=out, checkpoint_freq=5),  # often
        )
        """,
    ),
    "moved classes": (
        """\
        from ray import air, tune
        from ray.train import CheckpointConfig
        from ray.tune.suggest.optuna import OptunaSearch
        air.RunConfig(storage_path="runs", checkpoint_config=air.CheckpointConfig()), tune.trial.Trial
        tune.report(score=1)
        """,
        """\
        from ray import air, tune
        from ray.tune import CheckpointConfig
        from ray.tune.search.optuna import OptunaSearch
        from ray.tune import RunConfig
        from ray.tune.experiment import Trial
        from rl.compat import tune_arguments
        RunConfig(**tune_arguments(storage_path="runs"), checkpoint_config=CheckpointConfig()), Trial
        tune.report(dict(score=1))
        """,
    ),
    "NumPy's aliases": (
        "import gymnasium, numpy as np\nnp.zeros(1, np.float), np.NINF ** 2, np.float32\n",
        "import gymnasium, numpy as np\nnp.zeros(1, float), (-np.inf) ** 2, np.float32\n",
    ),
    "Ray Train's own": (
        "from ray.train import RunConfig, ScalingConfig\nRunConfig()\n",
        "from ray.train import RunConfig, ScalingConfig\nRunConfig()\n",
    ),
    "what only looks like a setting": (
        """\
        from rl.compat import TorchPolicy
        def f(policy: TorchPolicy): return {"momentum": 0.9}, dict(noisy=True), model.soft_horizon
        config = {"framework": name, "env_config": {"use_attention": True}, "render_env": False}
        """,
    )
    * 2,
}


@pytest.mark.parametrize("case", REWRITES)
def test_what_can_be_rewritten_is_and_needs_no_person(migrate, case):
    before, after = REWRITES[case]
    assert migrate(before) == (dedent(after).encode(), {})


LISTED = {
    "from ray.rllib.models.tf.fcnet import FullyConnectedNetwork": "PyTorch",
    "from ray.tune.logger import UnifiedLogger": "LoggerCallback",
    "config = {'env_config': {}, 'momentum': 0.9}": "configure_optimizers_for_module",
    "config['soft_horizon'] = True": "End each episode",
    "config['model']['use_attention'] = True": "TorchRLModule",
    "config.count_steps_by = 'agent_steps'": "Divide",
    "config.update(no_done_at_end=True)": "End each episode",
    "config.exploration(exploration_config={'type': 'Curiosity', 'eta': eta})": "intrinsic rewards",
    "config.training(model={'lstm_use_prev_action': True})": "PrevActionsPrevRewards",
    "stop = {'sampler_perf/mean_env_wait_ms': 1}": "never be reached",
    "os.path.exists(f'{folder}/algorithm_state.pkl')": "rllib_checkpoint.json",
    "partial(tune.run, 'PPO')": "as_trainable",
    "tune.run(mine(), loggers=[])": "LoggerCallback",
    "name = 'A3C'": "PPO does the same",
    "env = 'Pendulum-v0'": "without its version",
    "class Mine(compat.Policy): pass": "RLModule",
}


@pytest.mark.parametrize("line", LISTED)
def test_what_would_fail_or_change_is_listed_with_its_cure(migrate, line):
    code, notes = migrate(f"from ray import tune\nfrom rl import compat\nimport rl.compat as compat\n{line}\n")
    assert LISTED[line] in notes.pop(code.count(b"\n")) and not notes


def test_hooks_that_are_never_called_are_listed(migrate):
    _, notes = migrate(
        """\
        from rl.compat import PPO, DefaultCallbacks
        class Shaping(DefaultCallbacks):
            def on_postprocess_trajectory(self): ...
            def step(self): ...
        class Mine(PPO):
            def step(self): ...
        """
    )
    assert notes.keys() == {3, 6} and "learner_connector" in notes[3] and "training_step" in notes[6]


def test_settings_beside_the_script_are_listed_by_file_and_line(tmp_path, capsys):
    files = {
        "a.yaml": "pole:\n  run: A3C\n  config:\n    framework: tf\n    env_config: {monitor: true}\n",
        "b.JSON": '{\r\n\t"num_sgd_iter": 3,\r\n\t"model": {"use_attention": {"grid_search": [false, true]}}\r\n}',
        "c.py": "SETTINGS = {\n    'train_batch_size': 3,\n    'soft_horizon': True,\n}\n",
        "d.yml": "\ufeffbase: &base\n  train_batch_size: !mine 3\n  decay: 0.9\n---\nother: &a [*a]\n",
        "e.yaml": "train_batch_size: [1\n",
        "unrelated.yaml": "jobs:\n  - run: make\n    momentum: 1\n",
        "template.yaml": "{{ not yaml",
    }
    for name, text in files.items():
        (tmp_path / name).write_bytes(text.encode())
    assert main(["migrate", "--write", str(tmp_path)]) == 0
    places = re.findall(r"(\w+\.\w+:\d+): ", capsys.readouterr().out)
    assert places == ["a.yaml:2", "a.yaml:2", "a.yaml:4", "b.JSON:3", "c.py:3", "d.yml:3", "e.yaml:2"]


def test_experiments_get_our_algorithms_and_tunes_present_arguments(tmp_path, monkeypatch):
    tune = pytest.importorskip("ray.tune")
    monkeypatch.chdir(tmp_path)
    given = {"run": "PPO", "local_dir": "out", "checkpoint_freq": 2, "checkpoint_score_attr": "min-loss"}
    (found,) = compat.as_experiments({"a": given | {"checkpoint_config": {"num_to_keep": 3}}}).values()
    assert found.pop("run").algorithm_class is compat.PPO
    assert found == {
        "storage_path": str(tmp_path / "out"),
        "checkpoint_config": tune.CheckpointConfig(3, "loss", "min", 2),
    }
