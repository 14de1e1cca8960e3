"""Generation and training of the tiny model on a GPU."""

import math

import pytest

import rl
from rl.llm.generation.engine import Engine
from rl.llm.generation.sampling import Request
from tests.algorithms.test_dpo import dpo
from tests.helpers import all_finite, same
from tests.llm.helpers import END, MODULE, grpo, plain_logprobs, run_engine
from tests.processes import run_fresh

NORM = "gradients_default_optimizer_global_norm"
OPEN_WITHOUT_A_GPU = """
import sys, torch, transformers
from tests.llm.helpers import grpo
assert not torch.cuda.is_available()
transformers.AutoModelForCausalLM.from_pretrained(f"{sys.argv[1]}/global_step_1")
with grpo(save_path=sys.argv[1]).build() as algo:
    print(algo.train()["training_iteration"])
"""


def sft(**settings):
    own = {"model": "tiny", "data": [{"prompt": "q", "completion": "an answer"}], "console": False, "seed": 0}
    return rl.SFTConfig().update_from_dict(own | {"lr": 1e-3} | settings)


def figures(algo, *keys):
    """Of two steps, since the second shows what the first has changed."""
    return [result[key] for result in [algo.train()["learners"][MODULE] for _ in range(2)] for key in keys]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-3), ("bfloat16", 0.1)])
def test_generated_log_probs_are_those_of_a_plain_pass_on_the_cpu(device, dtype, tolerance):
    engine, model = Engine(grpo(dtype=dtype).blueprint(), [END], device, 4096), grpo().blueprint().build()
    ways = [{}, {"top_p": 0.5}, {"top_k": 3}, {"top_logprobs": 2}]
    requests = [Request(prompt=[5, 6, *range(7, 8 + n)], max_tokens=6, seed=n, **way) for n, way in enumerate(ways)]
    for _ in range(2):  # The second round finds the first one's cache.
        for request, reply in zip(requests, run_engine(engine, requests)):
            expected = plain_logprobs(model, [*request.prompt, *(token.token for token in reply)])[-len(reply) :]
            assert [token.logprob for token in reply] == pytest.approx(expected.tolist(), abs=tolerance)


@pytest.mark.parametrize(
    "settings",
    [{}, {"dtype": "bfloat16", "gradient_checkpointing": True}, {"lora_rank": 4, "kl_coeff": 0.1}, {"teacher": "tiny"}],
    ids=["full", "bfloat16", "lora", "teacher"],
)
def test_grpos_generator_and_learner_agree_after_an_update(device, gpus, build, settings):
    algo = build(grpo(num_gpus=gpus, **settings))
    before = algo.get_weights()
    assert max(figures(algo, "mismatch_kl")) < (1e-2 if "dtype" in settings else 1e-5)
    assert all_finite(algo.get_weights()) and not same(before, algo.get_weights())
    assert algo.learner_group.foreach_learner(lambda own: own.device.type) == [device]
    assert math.isfinite(algo.evaluate()["env_runners"]["overall"]["reward_mean"])


@pytest.mark.parametrize("config", [sft, dpo])
def test_supervised_losses_and_gradients_are_the_cpus(gpus, build, config):
    expected, found = (figures(build(config(num_gpus_per_learner=count)), "total_loss", NORM) for count in (0, gpus))
    assert found == pytest.approx(expected, rel=1e-2)


def test_a_run_goes_on_without_a_gpu(gpus, tmp_path, monkeypatch):
    with grpo(num_gpus=gpus, save_path=tmp_path, save_interval=1).build() as algo:
        algo.train()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert run_fresh("-c", OPEN_WITHOUT_A_GPU, tmp_path).split()[-1] == "2"


@pytest.mark.ray
def test_a_generator_on_ray_gets_the_weights_of_a_learner_on_another_device(two_devices, build):
    places = {"num_gpus": 2} if two_devices == "cuda" else {"num_env_runners": 1, "num_learners": 1}
    assert max(figures(build(grpo(**places)), "mismatch_kl")) < 1e-5


@pytest.mark.ray
def test_a_model_that_is_sharded_over_two_devices_trains_as_a_whole_one_does(two_devices, build):
    whole, sharded = build(dpo()), build(dpo(num_learners=2, num_gpus_per_learner=int(two_devices == "cuda")))
    assert figures(sharded, "total_loss", NORM) == pytest.approx(figures(whole, "total_loss", NORM), rel=1e-2)
