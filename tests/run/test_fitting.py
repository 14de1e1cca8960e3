"""`Algorithm.fit`."""

import json
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import rl
from rl.cli.main import main
from rl.run.results import read_results
from tests.helpers import Counter, same, small
from tests.llm.helpers import grpo


def iterations(results):
    return [result["training_iteration"] for result in results]


def logged(folder, name="result.jsonl"):
    return iterations(result for result, _ in read_results(folder / name))


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_second_script_goes_on_exactly_and_so_does_a_second_call_and_the_command(build, tmp_path, capsys):
    assert iterations(build(small()).fit({"iterations": 2}, tmp_path)) == [1, 2]
    assert "Reached the iteration limit" in capsys.readouterr().out and any(tmp_path.glob("events.out.*"))
    algo = build(small())
    assert algo.fit(out=tmp_path) == [] and algo.iteration == 2
    assert iterations(algo.fit({"iterations": 4}, progress=False, history=1)) == [4]
    assert main(["train", "--resume", str(tmp_path), "--stop-iterations", "5"]) == 0
    unbroken = build(small())
    for _ in range(5):
        unbroken.train()
    assert logged(tmp_path) == [1, 2, 3, 4, 5]
    assert same(unbroken.get_weights(), build_from(build, tmp_path).get_weights())


def build_from(build, path):
    return build(SimpleNamespace(build=lambda: rl.Algorithm.from_checkpoint(path, trust=True)))


def test_another_run_in_the_folder_is_refused_and_left_as_it_was(build, tmp_path):
    build(small()).fit({"iterations": 2}, tmp_path, checkpoints={"every": 1})
    before, trained = files(tmp_path), build(small())
    trained.train()
    for algo, options, words in [
        (build(small(lr=0.5)), {}, "another lr.*resume=True"),
        (build(small(algo="IMPALA")), {}, "a run of PPO"),
        (build(small(algo="IMPALA")), {"resume": True}, "PPO's, not IMPALA's"),
        (build(small()), {"resume": False}, "already holds a run"),
        (trained, {}, "not its latest"),
        (build_from(build, tmp_path / "checkpoints/checkpoint_000001"), {}, "not its latest"),
        (build(small()), {"checkpoints": {"kep": 1}}, "Did you mean 'keep'"),
    ]:
        with pytest.raises(ValueError, match=words):
            algo.fit({"iterations": 3}, tmp_path, **options)
        assert files(tmp_path) == before
    assert iterations(build(small(lr=0.5)).fit({"iterations": 3}, tmp_path, resume=True)) == [3]


def test_code_that_no_file_can_name_resumes_from_its_script_and_the_command_says_so(build, tmp_path, capsys):
    config = small(lambda config: Counter(), env_config={"grid": {(0, 1): 2}, "size": 3})
    build(config).fit({"iterations": 1}, tmp_path)
    assert iterations(build(config).fit({"iterations": 2}, tmp_path)) == [2]
    assert main(["train", "--resume", str(tmp_path)]) == 2 and "run that script again" in capsys.readouterr().err
    assert main(["plot", str(tmp_path), "--out", str(tmp_path / "curves.png")]) == 0


@pytest.mark.parametrize(("best_by", "best"), [("evaluation/score", 4), ("min:evaluation/score", 6)])
def test_the_best_evaluation_is_kept_between_checkpoints(build, tmp_path, best_by, best):
    scores = {2: 5, 4: 9, 6: 1, 8: 3}
    config = small(evaluation_interval=2, custom_evaluation_function=lambda algo, _: {"score": scores[algo.iteration]})
    build(config).fit({"iterations": 9}, tmp_path, checkpoints={"keep": 1, "best_by": best_by})
    assert sorted(int(path.name[-1]) for path in tmp_path.glob("checkpoints/checkpoint_*")) == [best, 9]
    assert build_from(build, tmp_path / "best").iteration == best


@pytest.mark.ray
def test_an_evaluation_in_parallel_ranks_the_weights_that_it_played(build, tmp_path):
    def score(*, algorithm, evaluation_metrics, **_):
        evaluation_metrics["score"] = -abs(algorithm.iteration - 4)

    config = small(evaluation_interval=2, evaluation_num_env_runners=1, evaluation_parallel_to_training=True)
    algo = build(config.callbacks(on_evaluate_end=score))
    algo.fit({"iterations": 6}, tmp_path, checkpoints={"keep": 1, "best_by": "evaluation/score"})
    assert json.loads((tmp_path / "checkpoints/best.json").read_text())["checkpoint"] == "checkpoint_000003"


@pytest.mark.parametrize("signals", [[signal.SIGINT], [signal.SIGHUP, signal.SIGHUP]])
def test_a_signal_saves_and_returns(build, tmp_path, signals):
    def send(*, algorithm, **_):
        for number in signals * (algorithm.iteration == 2):
            signal.raise_signal(number)

    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may run under nohup.
    try:
        algo = build(small().callbacks(on_train_result=send))
        assert iterations(algo.fit({"iterations": 3}, tmp_path)) == [1, 2]
        assert signal.getsignal(signal.SIGHUP) is signal.SIG_DFL
    finally:
        signal.signal(signal.SIGHUP, before)
    assert (tmp_path / "checkpoints/checkpoint_000002").is_dir() and iterations(algo.fit()) == [3]


def test_it_runs_in_a_thread_and_by_default_in_a_new_folder(build, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    algo = build(small())
    with ThreadPoolExecutor(1) as thread:
        thread.submit(algo.fit, {"iterations": 1}).result()
    assert algo.run_folder.parent.name == "runs" and logged(algo.run_folder) == [1]


def test_results_are_never_erased(build, tmp_path):
    build(small()).fit({"iterations": 3}, tmp_path, checkpoints={"every": 2})
    shutil.rmtree(tmp_path / "checkpoints/checkpoint_000003")
    build(small()).fit({"iterations": 4}, tmp_path)
    assert (logged(tmp_path), logged(tmp_path, "superseded.jsonl")) == ([1, 2, 3, 4], [3])
    shutil.rmtree(tmp_path / "checkpoints")
    before = files(tmp_path)
    with pytest.raises(ValueError, match="no checkpoints/ to go on from"):
        build(small()).fit({"iterations": 1}, tmp_path)
    assert files(tmp_path) == before


def test_a_notebook_gets_one_display_that_is_updated(build, tmp_path, monkeypatch, capsys):
    shown = []
    handle = SimpleNamespace(update=lambda data, raw: shown.append(data["text/plain"]))
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=None)))
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=lambda *_, **__: handle))
    build(small()).fit({"iterations": 2}, tmp_path)
    assert len(shown) == 2 and "iteration    2" in shown[1] and "steps/s" not in capsys.readouterr().out


def sft(**settings):
    data = [{"prompt": "a", "completion": "b"}] * 8
    return rl.SFTConfig().update_from_dict({"model": "tiny", "data": data, "lr": 1e-2, "seed": 0, **settings})


def test_a_language_model_takes_the_same_arguments(build, tmp_path):
    saving = {"keep": 1, "best_by": "learners/default_policy/total_loss"}  # The first loss is the highest.
    with sft().build() as algo:
        assert iterations(algo.fit({"iterations": 3}, tmp_path, checkpoints=saving)) == [1, 2, 3]
    assert iterations(build(sft(max_steps=4)).fit(out=tmp_path, checkpoints={"keep": 1})) == [4]
    assert sorted(path.name for path in tmp_path.glob("global_step_*")) == ["global_step_1", "global_step_4"]
    assert logged(tmp_path) == [1, 2, 3, 4]


@pytest.mark.parametrize("lag", [0, 1])
def test_a_language_model_keeps_the_step_of_its_best_validation(build, tmp_path, lag):
    def score(*, evaluation_metrics, **_):
        evaluation_metrics["score"] = -abs(evaluation_metrics["version"] - 2)

    config = grpo(max_steps=4, max_lag=lag, evaluation_interval=1).callbacks(on_evaluate_end=score)
    build(config).fit(out=tmp_path, checkpoints={"keep": 1, "best_by": "evaluation/score"})
    assert sorted(path.name for path in tmp_path.glob("global_step_*")) == ["global_step_2", "global_step_4"]


def test_a_language_model_and_ppo_refuse_each_others_folder(build, tmp_path):
    build(small()).fit({"iterations": 1}, tmp_path / "ppo")
    build(sft(max_steps=1)).fit(out=tmp_path / "sft")
    before = files(tmp_path)
    with pytest.raises(ValueError, match="another algorithm"):
        sft(max_steps=1, save_path=tmp_path / "ppo").build()
    with pytest.raises(ValueError, match="already holds a run"):
        build(small()).fit({"iterations": 1}, tmp_path / "sft")
    assert files(tmp_path) == before
