"""The jobs that must work on every system, in the working folder. On Linux they run under the rules of Windows."""

import asyncio
import gc
import json
import signal
import sys
from contextlib import closing
from pathlib import Path

import pytest

QUICK = ["--set", "compile=False", "min_sample_timesteps_per_iteration=0", "train_batch_size_per_learner=64"]
REPLAY = ["env_steps_per_update=64", "num_steps_sampled_before_learning_starts=0", "training_intensity=2"]


def command(*args):
    from rl.cli.main import main

    assert main([*map(str, args), "--traceback"]) == 0


def iterations(run):
    return [json.loads(line)["training_iteration"] for line in (run / "result.jsonl").read_bytes().splitlines()]


def train_and_resume():
    """A replay's file stays open, and an env's name has a colon."""
    saving = ["--checkpoint-every", 1, "--keep", 1, "--best-by", "iterations"]
    command("train", "gymnasium.envs:CartPole-v1", "--algo", "DQN", "--stop-iterations", 2, *saving, *QUICK, *REPLAY)
    (run,) = Path("runs").iterdir()
    command("train", "--resume", run, "--stop-iterations", 4)
    assert iterations(run) == [1, 2, 3, 4]
    assert [path.name for path in run.glob("checkpoints/*checkpoint_*")] == ["checkpoint_000004"]
    command("eval", run, "--episodes", 2, "--trust")


def save_while_a_checkpoint_is_read():
    import rl
    from rl.checkpoint.checkpoint import Checkpoint

    (run,) = Path("runs").iterdir()
    series, reader = rl.CheckpointSeries(run / "checkpoints", keep=1, best_by="iterations"), Checkpoint(run)
    with rl.Algorithm.from_checkpoint(run, trust=True) as algo:
        algo.save(reader.folder)
        result = algo.train()
        algo.save(reader.folder)
        series.save(algo, result)
        reader.check_replay()
        del reader
        series.save(algo, algo.train())
    assert [path.name for path in run.glob("checkpoints/*checkpoint_*")] == ["checkpoint_000006"]


def keep_a_second_run_out():
    from rl.run.log import RunLog

    with closing(RunLog(Path("taken"))), pytest.raises(ValueError, match="Another process is training"):
        RunLog(Path("taken"))
    RunLog(Path("taken")).close()


def pass_weights_through_a_folder():
    import torch

    from rl.weights import FolderTransport, WeightStore

    writer, reader, read = WeightStore(FolderTransport("weights"), keep=1), WeightStore(FolderTransport("weights")), []
    for value in range(3):
        writer.put_state_dict("team:red", {"w": torch.full((4,), value)})
        read.append(reader.handle("team:red").packed.buckets[0].get())  # Still mapped when its version is evicted.
    assert reader.versions("team:red") == [3] and reader.get_state_dict("team:red")["w"].tolist() == [2] * 4
    read.clear()
    writer.delete("team:red")
    assert not list(Path("weights").rglob("*.safetensors"))


def step_envs_in_spawned_workers():
    workers = ["gym_env_vectorize_mode=async", "num_envs_per_env_runner=2", "minibatch_size=64"]
    command("train", "CartPole-v1", "--stop-iterations", 1, "--out", "workers", *QUICK, *workers)


def interrupt_a_reward_function():
    from rl.llm.tasks import main_thread

    def endless():
        while True:
            pass

    with pytest.raises(TimeoutError, match="env_timeout_s"):
        asyncio.run(main_thread.call(endless, 0.01))


def press_ctrl_c(**_):
    signal.raise_signal(signal.SIGINT)


def save_on_ctrl_c():
    stop = "callback_functions.on_train_result=tests.systems.main_jobs:press_ctrl_c"
    command("train", "CartPole-v1", "--out", "stopped", *QUICK, "minibatch_size=64", stop)
    assert Path("stopped/checkpoints/checkpoint_000001").is_dir()


def train_seeds():
    command("train", "CartPole-v1", "--seeds", 2, "--stop-iterations", 1, "--out", "two", *QUICK, "minibatch_size=64")
    assert [iterations(run) for run in Path("two").iterdir()] == [[1], [1]]


def train_and_resume_a_language_model():
    job = Path(__file__).parents[2] / "configs/debug/train.toml"
    for steps in 1, 3:
        saving = ["save_interval=1", "max_checkpoints=1", f"max_steps={steps}"]
        command("train", job, "--embedded", "--out", "llm", "--set", *saving)
    assert [path.name for path in Path("llm").glob("*global_step_*")] == ["global_step_3"]


if __name__ == "__main__":
    if sys.platform == "linux":
        import filelock  # noqa: F401  These choose their ways for the real system as they are imported.
        import torch  # noqa: F401

        from tests.systems.like_windows import pretend

        pretend(Path.cwd())
    gc.disable()  # No file may stay open until a collection happens to come.
    for job in sys.argv[1:]:
        globals()[job]()
