"""Files that earlier versions wrote, and that every later one must open. Never write them again.

`python -m tests.test_fixtures` adds those that are missing, as for a new algorithm.
"""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.optim.lr_scheduler import ExponentialLR

import rl
from rl.cli.main import main
from rl.weights import FolderTransport
from tests.helpers import record, same, small

FIXTURES = Path(__file__).parent / "fixtures"
TINY = {"model_config": {"fcnet_hiddens": [4]}, "train_batch_size_per_learner": 16}
REPLAY = {**TINY, "num_steps_sampled_before_learning_starts": 16, "training_intensity": 1, "env_steps_per_update": 16}
DATA = {**TINY, "input_": "tests/fixtures/episodes"}
SWINGS = {"input_": "tests/fixtures/episodes_of_pendulum"}
LSTM = {"fcnet_hiddens": [4], "use_lstm": True, "lstm_cell_size": 2}
CONFIGS = {
    "PPO": lambda: small(
        env_to_module_connector=[rl.MeanStdFilter(), rl.FrameStacking(2)],
        lr_schedulers=partial(ExponentialLR, gamma=0.9),
        **TINY,
    ),
    "IMPALA": lambda: small("Pendulum-v1", "IMPALA", **TINY | {"model_config": LSTM}),
    "APPO": lambda: small("open_spiel:tic_tac_toe", "APPO", **TINY).self_play(snapshot_interval=1, max_league_size=2),
    "DQN": lambda: small(algo="DQN", replay_buffer_config={"capacity": 40, "type": "prioritized"}, **REPLAY),
    "SAC": lambda: small("Pendulum-v1", "SAC", replay_buffer_config={"capacity": 40}, **REPLAY),
    "SAC-dynamics": lambda: small(
        "Pendulum-v1",
        "SAC",
        replay_buffer_config={"capacity": 40},
        dynamics_loss_coeff=0.3,
        standardize_observations=True,
        **REPLAY,
    ),
    "TD3": lambda: small("Pendulum-v1", "TD3", replay_buffer_config={"capacity": 40}, **REPLAY),
    "IQL": lambda: small(algo="IQL", replay_buffer_config={"capacity": 40}, **REPLAY | DATA),
    "CQL": lambda: small(algo="CQL", replay_buffer_config={"capacity": 40}, **REPLAY | DATA),
    "TD3BC": lambda: small("Pendulum-v1", "TD3BC", replay_buffer_config={"capacity": 40}, **REPLAY | SWINGS),
    "BC": lambda: small(algo="BC", **DATA),
    "MARWIL": lambda: small(algo="MARWIL", **DATA),
}
WEIGHTS = {"layer.weight": torch.arange(6.0).reshape(2, 3), "steps": torch.tensor(7)}


def outputs(folder):
    """What the policy computes over three steps of fixed observations."""
    policy, found = rl.load_policy(folder), []
    for step in range(3):
        space = policy.observation_space
        shape = space.shape or space["observation"].shape
        obs = np.sin(np.arange(np.prod(shape)) + step).reshape(shape)
        obs = obs if space.shape else {"observation": obs, "action_mask": np.ones(9)}
        inputs = policy.actor.observe(policy.actor.stack([obs]), [0], [{}], policy.memory)
        found.append(policy.actor.act(inputs, policy.memory)[0]["action_dist_inputs"][0].tolist())
    return found


@pytest.mark.parametrize("name", CONFIGS)
def test_a_checkpoint_of_format_1_acts_as_it_did_and_trains_on(name):
    folder = FIXTURES / "checkpoints" / name
    expected = json.loads((folder / "outputs.json").read_text())
    np.testing.assert_allclose(outputs(folder), expected, rtol=1e-4, atol=1e-7)
    data = {"input_": FIXTURES / "episodes"} if name in ("BC", "MARWIL", "IQL", "CQL") else {}
    data = {"input_": FIXTURES / "episodes_of_pendulum"} if name == "TD3BC" else data
    with rl.Algorithm.from_checkpoint(folder, **data) as algo:
        before, result = algo.get_weights(), algo.train()
        assert (type(algo).__name__, result["training_iteration"]) == (name.partition("-")[0], 3)
        assert not same(before, algo.get_weights())


def test_a_weight_folder_of_format_1_loads(tmp_path):
    store = rl.WeightStore(FolderTransport(shutil.copytree(FIXTURES / "weights", tmp_path / "weights")))
    assert store.handle("policy").version == 1 and same(store.handle("policy").load(), WEIGHTS)


def test_a_released_run_folder_resumes_and_keeps_its_results(tmp_path):
    run = shutil.copytree(FIXTURES / "run_folder", tmp_path / "run")
    before = (run / "result.jsonl").read_text()
    assert main(["train", "--resume", str(run), "--stop-iterations", "3"]) == 0
    after = (run / "result.jsonl").read_text()
    assert after.startswith(before) and json.loads(after.removeprefix(before))["num_env_steps_sampled_lifetime"] == 192


if __name__ == "__main__":
    if not (FIXTURES / "weights").exists():
        rl.WeightStore(FolderTransport(FIXTURES / "weights")).put_state_dict("policy", WEIGHTS)
    if not Path(SWINGS["input_"]).exists():
        record(small("Pendulum-v1", max_episode_steps=8), SWINGS["input_"], 40)
    for name, config in CONFIGS.items():
        if not (folder := FIXTURES / "checkpoints" / name).exists():
            with config().build() as algo:
                algo.train(), algo.train()
                algo.save(folder)
            (folder / "outputs.json").write_text(json.dumps(outputs(folder)) + "\n")
