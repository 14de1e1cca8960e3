"""The GPU path, on a simulated device and, where there is one, on CUDA. Also mixed precision and torch.compile."""

import contextlib
import warnings
from types import SimpleNamespace

import pytest
import torch

import rl
from rl.core.learner.adam import Adam
from rl.core.learner.norms import any_not_finite
from rl.core.learner.optimizers import ManagedOptimizer
from tests.core.simulated_gpu import DEVICE, SimulatedGPU
from tests.helpers import ALGORITHMS, MODULE, OFF_POLICY, OFFLINE, all_finite, record, same, small
from tests.processes import run_fresh

LSTM = {"fcnet_hiddens": [8], "use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 4}
CASES = {
    **{algo: (algo, "CartPole-v1", {}) for algo in ALGORITHMS + OFF_POLICY + OFFLINE},
    "continuous": ("PPO", "Pendulum-v1", {"env_to_module_connector": rl.MeanStdFilter(), "grad_clip": 0.1}),
    "continuous SAC": ("SAC", "Pendulum-v1", {}),
    "recurrent": ("PPO", "CartPole-v1", {"model_config": LSTM}),
    "recurrent DQN": ("DQN", "CartPole-v1", {"model_config": LSTM}),
    "masked game": ("PPO", "open_spiel:tic_tac_toe", {"use_league": True}),
}


@pytest.fixture(scope="module")
def episodes(tmp_path_factory):
    return record(small(), tmp_path_factory.mktemp("episodes"))


@pytest.fixture(params=["simulated", "cuda"])
def gpu(request, monkeypatch):
    """`device`, and `waits()`: a context that gives a list of the waits for the device inside it."""
    if request.param == "cuda":
        if not torch.cuda.is_available():
            pytest.skip("There is no CUDA device.")
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
        yield SimpleNamespace(device=torch.device("cuda"), waits=cuda_waits)
        return

    @contextlib.contextmanager
    def waits():
        simulated.waits = found = []
        yield found
        simulated.waits = []

    for user in "rl.core.learner.learner", "rl.env_runners.env_runner":
        monkeypatch.setattr(f"{user}.device_for", lambda setting, gpus: DEVICE if gpus else torch.device("cpu"))
    with SimulatedGPU() as simulated:
        yield SimpleNamespace(device=DEVICE, waits=waits)


@contextlib.contextmanager
def cuda_waits():
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("ignore")
            warnings.filterwarnings("always", "called a synchronizing")
            yield caught
    finally:
        torch.cuda.set_sync_debug_mode("default")


def config_for(case, episodes, **settings):
    algo, env, own = CASES[case]
    own = own | ({} if algo in OFF_POLICY else {"minibatch_size": 32, "num_epochs": 2})
    return small(env, algo, **own, **({"input_": episodes} if algo in OFFLINE else {}), **settings)


def assert_close(first, second, atol):
    torch.testing.assert_close(first.get_weights(), second.get_weights(), atol=atol, rtol=0)


@pytest.mark.parametrize("case", CASES)
def test_a_gpu_trains_as_the_cpu_does_and_the_minibatch_loop_never_waits_for_it(case, gpu, episodes, build, tmp_path):
    acting = {} if case in OFFLINE else {"num_gpus_per_env_runner": 1}
    on_cpu = build(config_for(case, episodes))
    on_gpu = build(config_for(case, episodes, num_gpus_per_learner=1, **acting))
    (learner,) = on_gpu.learner_group.foreach_learner(lambda own: own)
    train_epoch, waits = learner.train_epoch, []

    def watched(module_id, *args):
        if hasattr(learner, "target"):
            learner.target(module_id)
        with gpu.waits() as found:
            train_epoch(module_id, *args)
        waits.append(found)

    learner.train_epoch = watched
    for _ in range(2):
        expected, found = on_cpu.train()["learners"], on_gpu.train()["learners"]
    assert waits and not any(waits)
    assert_close(on_gpu, on_cpu, 1e-4)
    for module_id, results in found.items():
        assert results == pytest.approx(expected[module_id], rel=1e-2, abs=1e-3)
        assert not any(isinstance(value, torch.Tensor) for value in results.values())
    trained = next(iter(found))
    modules = [learner.module[trained], *([on_gpu.env_runner.modules[trained]] if acting else [])]
    assert {p.device.type for module in modules for p in module.parameters()} == {gpu.device.type}

    on_cpu.restore(on_gpu.save(tmp_path / "from gpu"))
    assert same(on_cpu.get_weights(), on_gpu.get_weights())
    on_gpu.restore(on_cpu.save(tmp_path / "from cpu"))
    on_cpu.train(), on_gpu.train()
    assert_close(on_gpu, on_cpu, 1e-4)


def test_a_wait_for_the_gpu_is_noticed(gpu):
    number = torch.ones(()).to(gpu.device)
    with gpu.waits() as found:
        assert number.item() == 1
    assert len(found) == 1


@pytest.mark.parametrize("algo, setting", [("PPO", "minibatch_size"), ("DQN", "train_batch_size_per_learner")])
def test_more_minibatches_cost_no_more_copies_to_the_device(algo, setting, build, monkeypatch):
    monkeypatch.setattr("rl.core.learner.learner.device_for", lambda setting, gpus: DEVICE)

    def uploads(size):
        with SimulatedGPU() as gpu:
            trainer = build(small(algo=algo, **{setting: size}))
            before = gpu.uploads
            trainer.train()
        return gpu.uploads - before

    assert uploads(4) == uploads(32) > 0


@pytest.mark.parametrize("by", ["global_norm", "norm", "value"])
@pytest.mark.parametrize("make", [Adam, lambda params: torch.optim.SGD(params, momentum=0.9)], ids=["fused", "plain"])
def test_a_gpu_clips_and_skips_as_the_cpu_does(gpu, make, by):
    def trained(device):
        weights = [torch.ones(size).to(device).requires_grad_() for size in (3, 2)]
        managed = ManagedOptimizer(make(weights), 0.1, [], "the test")
        for size in 0.1, torch.nan, 5.0, torch.inf, 1e25, -0.2:
            for weight in weights:
                weight.grad = (torch.arange(1.0, len(weight) + 1) * size).to(device)
            managed.step(any_not_finite([managed.clip(1.0, by)]))
        return torch.cat(weights).detach().cpu()

    torch.testing.assert_close(trained(gpu.device), trained("cpu"))
    assert trained("cpu").isfinite().all() and (trained("cpu") != 1).all()


@pytest.mark.skipif(torch.cuda.is_available(), reason="There is a CUDA device.")
@pytest.mark.parametrize("setting", ["num_gpus_per_learner", "num_gpus_per_env_runner"])
def test_asking_for_a_missing_gpu_is_refused(setting):
    with pytest.raises(ValueError, match=f"{setting} is above 0, but torch finds no CUDA"):
        small(**{setting: 1}).build()


@pytest.mark.parametrize("case", CASES)
def test_mixed_precision_has_bfloat16_inside_and_nearly_the_same_loss(case, episodes, build):
    def first_update(mixed):
        config = config_for(case, episodes, mixed_precision=mixed, num_gpus_per_learner=int(torch.cuda.is_available()))
        algo, dtypes = build(config.rl_module(model_config=config.model_config | {"fcnet_hiddens": [16, 16]})), set()
        for module in algo.learner_group.foreach_learner(lambda learner: learner.module.values())[0]:
            for layer in module.modules():
                if isinstance(layer, torch.nn.Linear):
                    layer.register_forward_hook(lambda own, _, out: dtypes.add((own.out_features == 16, out.dtype)))
        (results,) = algo.train()["learners"].values()
        assert all_finite(algo.get_weights())
        return results["total_loss"], dtypes

    (exact, plain), (rough, mixed) = first_update(False), first_update(True)
    assert mixed - plain == {(True, torch.bfloat16)}
    assert rough == pytest.approx(exact, rel=0.05, abs=0.01)


@pytest.mark.parametrize(
    "case, backend",
    [
        ("continuous", "eager"),
        ("continuous SAC", "eager"),
        *[pytest.param(case, "inductor", marks=pytest.mark.large) for case in ("PPO", "continuous SAC", "DQN")],
    ],
)
def test_compiled_passes_train_as_the_plain_ones_do(case, backend, episodes, build):
    torch.compiler.reset()
    graphs = torch._dynamo.utils.counters["stats"]
    before, plain = graphs["unique_graphs"], build(config_for(case, episodes))
    compiled = build(
        config_for(case, episodes).framework(torch_compile_learner=True, torch_compile_learner_dynamo_backend=backend)
    )
    plain.train(), compiled.train()
    assert graphs["unique_graphs"] > before
    assert_close(compiled, plain, 1e-4)
    assert compiled.get_weights()[MODULE].keys() == plain.get_weights()[MODULE].keys()


def test_a_compile_option_without_compiling_is_refused():
    with pytest.raises(ValueError, match="no effect without torch_compile_learner"):
        small().framework(torch_compile_learner_dynamo_mode="max-autotune").build()
    with pytest.raises(ValueError, match="only PyTorch"):
        small().framework("tf2")


@pytest.mark.parametrize("options", [{}, {"weight_decay": 0.1, "betas": (0.5, 0.9)}, {"amsgrad": True}])
def test_our_adam_is_torchs(options):
    def trained(make):
        generator = torch.Generator().manual_seed(0)
        weights = [torch.randn(size, generator=generator).requires_grad_() for size in (5, 2)]
        optimizer = make(weights, lr=0.1, **options)
        for step in range(6):
            weights[0].grad = torch.randn(5, generator=generator)
            weights[1].grad = torch.randn(2, generator=generator) if step % 2 else None
            optimizer.step()
        return weights, optimizer.state_dict()["state"]

    torch.testing.assert_close(trained(Adam), trained(torch.optim.Adam))


def test_training_and_resuming_do_not_import_torchs_compiler(tmp_path):
    script = """
import rl, sys
with rl.AlgorithmConfig().environment("CartPole-v1").training(num_epochs=1).build() as algo:
    algo.train()
    algo.restore(algo.save(sys.argv[1]))
    algo.train()
print("torch._dynamo" in sys.modules)
"""
    assert run_fresh("-c", script, tmp_path / "checkpoint").strip() == "False"
