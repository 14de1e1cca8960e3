"""vLLM and SGLang as generators, against doubles."""

import asyncio
from functools import partial

import pytest
from starlette.responses import JSONResponse, Response

from rl.llm.generation.generator import GenerationFailed
from rl.llm.generation.sampling import Request
from rl.llm.remote import SGLangGenerator, VLLMGenerator
from rl.llm.remote.shared_folder import AsLoaded
from tests.llm.helpers import MODULE, grpo
from tests.services.doubles import VLLM, SGLang
from tests.services.helpers import hosted

REQUEST = Request(prompt=[5, 6], max_tokens=3)
COMPLETE, GENERATE = "/v1/completions", "/generate"


def client_of(double, url, folder):
    return partial(VLLMGenerator if isinstance(double, VLLM) else SGLangGenerator, url=url, folder=folder)


def drive(double, folder, use):
    """`await use(generator, weights)`, once version 0 is loaded."""

    async def run(url):
        blueprint = grpo().blueprint()
        generator = client_of(double, url, folder)(blueprint)
        try:
            await generator.load(AsLoaded(blueprint), 0)
            return await use(generator, AsLoaded(blueprint))
        finally:
            await generator.http.aclose()

    with hosted(double.app) as url:
        return asyncio.run(run(url))


def status(code):
    return lambda reply: JSONResponse({"error": {"message": "as the double says"}}, code)


def choice(**changes):
    return lambda reply: {"choices": [reply["choices"][0] | changes]}


def meta(**changes):
    return lambda reply: {"meta_info": reply["meta_info"] | changes}


@pytest.mark.parametrize(
    "make, settings",
    [
        (VLLM, {"top_k": 20}),
        (partial(VLLM, "processed_logprobs"), {"temperature": 0.7, "lora_rank": 2}),
        (SGLang, {"temperature": 0.7, "top_k": 20}),
    ],
)
def test_after_each_large_update_the_server_samples_what_the_trainer_computes(make, settings, tmp_path):
    double = make()
    with hosted(double.app) as url:
        config = grpo(generators=client_of(double, url, tmp_path), lr=3e-2, max_steps=2, **settings)
        with config.evaluation(evaluation_interval=2).build() as algo:
            results = algo.fit()
            assert len(list(tmp_path.iterdir())) == 1
    assert [result["learners"][MODULE]["mismatch_kl"] < 1e-8 for result in results] == [True, True]
    assert results[1]["env_runners"]["staleness_max"] == 0 and results[1]["evaluation"]["version"] == 2
    assert results[1]["env_runners"]["overall"]["truncated_rate"] > 0 and not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "double, settings, says",
    [
        ({}, {"temperature": 0.7}, "--logprobs-mode processed_logprobs"),
        ({"logprobs_mode": "processed_logprobs"}, {"top_p": 0.9}, "--logprobs-mode raw_logprobs"),
        ({}, {"temperature": 0.7, "top_k": 5}, "drop top_p and top_k"),
        ({"dev_mode": False}, {}, "VLLM_SERVER_DEV_MODE=1"),
    ],
)
def test_vllm_logprobs_that_are_not_the_trainers_are_refused(double, settings, says, tmp_path):
    request = Request(prompt=[5], max_tokens=1, **settings)
    with pytest.raises(ValueError, match=says):
        drive(VLLM(**double), tmp_path, lambda generator, _: generator.generate([request]))


@pytest.mark.parametrize(
    "make, route, faults",
    [
        (
            VLLM,
            COMPLETE,
            [
                choice(token_ids=[], logprobs={"token_logprobs": []}),
                choice(finish_reason="abort"),
                choice(token_ids=None),
                choice(logprobs=None),
                choice(token_ids=[1]),
                choice(token_ids=[1, 2, 10**6]),
                choice(logprobs={"token_logprobs": [None, -1, -1]}),
                lambda reply: {"choices": []},
                lambda reply: Response("<html>"),
                status(400),
            ],
        ),
        (
            SGLang,
            GENERATE,
            [meta(output_token_logprobs=[]), meta(finish_reason={"type": "abort"}), lambda reply: [], status(400)],
        ),
    ],
)
def test_a_bad_reply_costs_only_its_request(make, route, faults, tmp_path):
    double = make()

    async def use(generator, weights):
        for fault in faults:
            double.faults = [(route, fault)]
            with pytest.raises(GenerationFailed):
                await generator.generate([REQUEST])
        double.faults = [(route, status(500)), (route, status(429))]
        assert (await generator.generate([REQUEST]))[0].versions == [0] * 3
        double.faults = [(route, status(500))] * 9
        with pytest.raises(GenerationFailed, match="500: as the double says"):
            await generator.generate([REQUEST])
        assert len(double.faults) == 6
        double.faults = [(route, status(401))]
        with pytest.raises(ValueError, match="401"):
            await generator.generate([REQUEST])

    drive(double, tmp_path, use)


@pytest.mark.parametrize(
    "make, route, fault",
    [
        (VLLM, "/collective_rpc", status(500)),
        (SGLang, "/update_weights_from_disk", status(500)),
        (SGLang, "/update_weights_from_disk", lambda reply: {"success": False, "message": "as the double says"}),
    ],
)
def test_a_failed_update_is_raised_and_never_sent_again(make, route, fault, tmp_path):
    double = make()

    async def use(generator, weights):
        double.faults = [(route, fault)]
        with pytest.raises(ValueError, match="as the double says"):
            await generator.load(weights, 1)
        assert generator.version == 0

    drive(double, tmp_path, use)
    assert double.calls.count(route) == 2 and not getattr(double, "paused", False)


def test_an_update_that_sglang_answers_with_400_names_the_cause_and_the_cure(tmp_path):
    double, failure = SGLang(), {"success": False, "message": "no such folder", "num_paused_requests": 0}

    async def use(generator, weights):
        double.faults = [("/update_weights_from_disk", lambda reply: JSONResponse(failure, 400))]
        with pytest.raises(ValueError, match="no such folder.*It must see that folder"):
            await generator.load(weights, 1)

    drive(double, tmp_path, use)


def test_weights_wait_for_a_hold_and_a_restarted_sglang_is_noticed(tmp_path):
    double = SGLang()

    async def use(generator, weights):
        await generator.hold(True)
        loading = asyncio.create_task(generator.load(weights, 1))
        assert [(await generator.generate([REQUEST]))[0].versions[0] for _ in range(2)] == [0, 0]
        await generator.hold(False)
        await loading
        assert (await generator.generate([REQUEST]))[0].versions[0] == 1
        double.version = "default"
        with pytest.raises(ValueError, match="restarted"):
            await generator.generate([REQUEST])

    drive(double, tmp_path, use)
