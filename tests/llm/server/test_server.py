"""`rl serve`, through the official client and through raw requests."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import openai
import pydantic
import pytest
import torch

from rl.llm.generation import engine
from rl.llm.generation.engine import Token
from rl.llm.remote.settings import ServerSettings
from rl.llm.remote.shared_folder import SharedFolder, wait_until
from rl.llm.server.bodies import ChatBody, CompletionBody
from rl.llm.server.hosting import listen
from rl.llm.server.inference import Inference
from rl.weights import WeightsHandle, pack
from tests.llm.helpers import END, chat, grpo, plain_logprobs
from tests.services.helpers import hosted, inference_server, job_of

pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")  # The client, of completions.
HI = [{"role": "user", "content": "Hi"}]
TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]
CHOOSE_SUB = {"type": "function", "function": {"name": "sub"}}
CALL = '<tool_call>{"name": "add", "arguments": {"a": 1}}</tool_call>'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("shared")


@pytest.fixture(scope="module")
def url(folder):
    with inference_server(f"save_path={folder}", "max_total_len=512", "max_request_bytes=100000") as url:
        yield url


@pytest.fixture(scope="module")
def client(url):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0) as client:
        yield client


@pytest.fixture(scope="module")
def module():
    return job_of("serve").config.blueprint().build()


class Says:
    """A generator that says its `text` token by token, once it may go."""

    def __init__(self, text=""):
        self.text, self.may_go = text, threading.Event()
        self.may_go.set()

    async def generate(self, requests, on_token):
        while not self.may_go.is_set():
            await asyncio.sleep(0.005)
        if isinstance(self.text, Exception):
            raise self.text
        for token in [*chat().encode(self.text), END]:
            on_token(Token(0, token, -1.0, 0, "stop" if token == END else None, []))
            for _ in range(4):  # Lets the reply's reader see each token alone.
                await asyncio.sleep(0)


@contextmanager
def saying(generator, **settings):
    blueprint = job_of("serve").config.blueprint()
    parts = {"generator": generator, "chat": chat(), "blueprint": blueprint, "folder": None, "max_total_len": 512}
    with hosted(Inference(**parts, settings=ServerSettings(**settings)).app()) as url:
        yield url


def queue_reaches(url, length):
    wait_until(lambda: httpx.get(f"{url}/health").json()["queued"] == length, "the queue", "the test", 60, "")


def test_lists_its_model(client):
    assert [model.id for model in client.models.list()] == ["tiny"] == [client.models.retrieve("tiny").id]
    with pytest.raises(openai.NotFoundError, match="This server has 'tiny'"):
        client.chat.completions.create(model="other", messages=HI)


@pytest.mark.parametrize("temperature", [0, 0.7])
def test_logprobs_and_ids_are_those_of_a_plain_forward_pass(client, module, temperature):
    options = {"max_tokens": 6, "temperature": temperature, "seed": 1, "extra_body": {"return_token_ids": True}}
    reply = client.completions.create(model="tiny", prompt=["Hello", "Yes"], n=2, logprobs=3, **options)
    assert [choice.index for choice in reply.choices] == [0, 1, 2, 3] and reply.usage.prompt_tokens == 8
    assert reply.usage.completion_tokens == sum(len(choice.token_ids) for choice in reply.choices)
    for choice in reply.choices:
        plain = plain_logprobs(module, choice.prompt_token_ids + choice.token_ids, temperature or 1)
        assert choice.logprobs.token_logprobs == pytest.approx(plain[-len(choice.token_ids) :].tolist(), abs=1e-4)
        for logprob, top in zip(choice.logprobs.token_logprobs, choice.logprobs.top_logprobs):
            assert logprob == max(top.values()) if temperature == 0 else logprob <= max(top.values())
    assert (reply.choices[0].token_ids == reply.choices[1].token_ids) == (temperature == 0)


def test_a_stream_adds_up_to_the_whole_reply(client):
    options = {"model": "tiny", "messages": HI, "max_tokens": 40, "seed": 3, "logprobs": True, "top_logprobs": 2}
    whole = client.chat.completions.create(**options)
    *chunks, last = client.chat.completions.create(**options, stream=True, stream_options={"include_usage": True})
    parts, (choice,) = [chunk.choices[0] for chunk in chunks], whole.choices
    assert "".join(part.delta.content for part in parts) == choice.message.content and last.usage == whole.usage
    assert [e.token for part in parts for e in part.logprobs.content] == [e.token for e in choice.logprobs.content]
    assert [part.finish_reason for part in parts] == [None] * (len(parts) - 1) + [choice.finish_reason]
    assert {len(entry.top_logprobs) for entry in choice.logprobs.content} == {2}
    options = {"model": "tiny", "prompt": [7, 8, 9], "max_tokens": 40, "seed": 3}
    streamed = "".join(chunk.choices[0].text for chunk in client.completions.create(**options, stream=True))
    assert streamed == client.completions.create(**options).choices[0].text


@pytest.mark.parametrize(
    "said, options, content, calls, finish",
    [
        ("añ日本 ok", {}, "añ日本 ok", 0, "stop"),
        ("one ST two STOP three", {"stop": ["STOP", "three"]}, "one ST two ", 0, "stop"),
        (f"Sure.\n{CALL}{CALL}", {"tools": TOOLS}, "Sure.", 2, "tool_calls"),
        (CALL + CALL, {"tools": TOOLS, "parallel_tool_calls": False}, "", 1, "tool_calls"),
        (' {"name": "add", "parameters": {"a": 1}}', {"tools": TOOLS}, "", 1, "tool_calls"),
        ("a <tool b\n<tool_call>{broken", {"tools": TOOLS}, "a <tool b\n<tool_call>{broken", 0, "stop"),
        (CALL, {"tools": TOOLS, "tool_choice": "none"}, CALL, 0, "stop"),
    ],
)
def test_stops_and_tool_calls_are_the_same_whole_and_streamed(said, options, content, calls, finish):
    options = {"model": "tiny", "messages": HI, **options}
    with saying(Says(said)) as url, openai.OpenAI(base_url=f"{url}/v1", api_key="unused") as client:
        (whole,) = client.chat.completions.create(**options).choices
        with client.chat.completions.stream(**options) as stream:
            deltas = [event.delta for event in stream if event.type == "content.delta"]
            (streamed,) = stream.get_final_completion().choices
    assert len(deltas) >= min(len(content), 3)
    for choice in (whole, streamed):
        made = [(call.function.name, json.loads(call.function.arguments)) for call in choice.message.tool_calls or ()]
        assert (choice.message.content or "", made, choice.finish_reason) == (
            content,
            [("add", {"a": 1})] * calls,
            finish,
        )


@pytest.mark.parametrize(
    "tools, choice, said, name",
    [
        (TOOLS, "required", '"a": 1}}</tool_call>', "add"),
        ([*TOOLS, CHOOSE_SUB], "required", 'sub", "arguments": {"a": 1}}</tool_call>', "sub"),
        ([*TOOLS, CHOOSE_SUB], CHOOSE_SUB, '"a": 1}}</tool_call>', "sub"),
    ],
)
def test_a_required_call_is_begun_for_the_model_and_a_reply_without_one_is_an_error(tools, choice, said, name):
    options, generator = {"model": "tiny", "messages": HI, "tools": tools, "tool_choice": choice}, Says(said)
    with saying(generator) as url, openai.OpenAI(base_url=f"{url}/v1", api_key="unused") as client:
        with client.chat.completions.stream(**options) as stream:
            replies = stream.get_final_completion(), client.chat.completions.create(**options)
        for reply in replies:
            (call,) = reply.choices[0].message.tool_calls
            assert (call.function.name, call.function.arguments) == (name, '{"a": 1}')
        generator.text = "I would rather not."
        with pytest.raises(openai.BadRequestError, match="tool_choice demands a call"):
            client.chat.completions.create(**options)


@pytest.mark.parametrize(
    "shape, body",
    [
        (CompletionBody, {"prompt": [{}] * 1000}),
        (CompletionBody, {"prompt": [[{}] * 1000]}),
        (CompletionBody, {"prompt": "a", "stop": [1] * 1000}),
        (CompletionBody, dict.fromkeys(map(str, range(1000)), 1)),
        (ChatBody, {"messages": [{}] * 1000, "tools": [{}] * 1000}),
        (ChatBody, {"messages": [{"role": "user", "content": [{}] * 1000, "tool_calls": [{}] * 1000}]}),
    ],
)
def test_a_large_invalid_body_is_refused_at_its_first_faults(shape, body):
    with pytest.raises(pydantic.ValidationError) as raised:
        shape.model_validate_json(json.dumps(body))
    assert raised.value.error_count() < 10


def test_a_finished_run_is_served_with_its_trained_weights(tmp_path):
    with grpo(save_path=tmp_path, max_steps=1, lr=0.05).build() as algo:
        algo.fit()
        trained = algo.get_module().to_transformers()
    with inference_server(f"save_path={tmp_path}") as url:
        body = {"prompt": [5, 6], "max_tokens": 1, "logprobs": 0, "return_token_ids": True}
        (choice,) = httpx.post(f"{url}/v1/completions", json=body).json()["choices"]
    expected = plain_logprobs(trained, [5, 6, *choice["token_ids"]])[-1:].tolist()
    assert choice["weight_versions"] == [1] and choice["logprobs"]["token_logprobs"] == pytest.approx(
        expected, abs=1e-4
    )


def test_a_tool_result_goes_back_in(client):
    call = {"id": "1", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
    messages = [*HI, {"role": "assistant", "content": None, "tool_calls": [call]}]
    messages.append({"role": "tool", "tool_call_id": "1", "content": [{"type": "text", "text": "2"}]})
    options = {"tools": TOOLS, "max_tokens": 1, "extra_body": {"return_token_ids": True}}
    (choice,) = client.chat.completions.create(model="tiny", messages=messages, **options).choices
    assert f"{CALL}<|end|><|tool|>2<|end|>" in chat().decode(choice.prompt_token_ids)


def test_no_reply_is_lost_while_weights_change(url, folder, module):
    http = httpx.Client(base_url=url, timeout=120)

    def ask(seed):
        body = {"prompt": "Hi", "max_tokens": 30, "seed": seed, "return_token_ids": True, "logprobs": 0}
        return http.post("v1/completions", json=body).raise_for_status().json()["choices"][0]

    shared, changed = SharedFolder(folder, 3), module.twin()
    before = ask(0)
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(ask, range(16))
        for version in (1, 2, 3):
            for weight in changed.state_dict().values():
                weight += 0.02 * torch.randn_like(weight)
            shared.publish(WeightsHandle("", version, pack(changed.state_dict())), version)
            assert httpx.post(f"{url}/v1/weights", json={"version": version}, timeout=120).json() == {
                "version": version
            }
        for reply in replies:
            assert len(reply["token_ids"]) == 30 or reply["token_ids"][-1] == END
            assert reply["weight_versions"] == sorted(reply["weight_versions"])
    after = ask(0)
    plain = plain_logprobs(changed, after["prompt_token_ids"] + after["token_ids"])[1:].tolist()
    assert set(after["weight_versions"]) == {3} and after["logprobs"]["token_logprobs"] == pytest.approx(
        plain, abs=1e-4
    )

    shared.publish(WeightsHandle("", 4, pack({"other": torch.ones(1)})), 4)
    for body, status in [
        ({"version": 4}, 409),
        ({"version": 9}, 404),
        ({"version": "../x"}, 400),
        ({"path": "x"}, 400),
    ]:
        assert httpx.post(f"{url}/v1/weights", json=body).status_code == status
    assert ask(0)["token_ids"] == after["token_ids"] != before["token_ids"]
    httpx.post(f"{url}/v1/weights", json={"version": 0}, timeout=120).raise_for_status()
    assert ask(0)["token_ids"] == before["token_ids"]


def test_concurrent_requests_share_forward_passes(url, monkeypatch):
    sizes, real, sent = [], engine.draw, threading.Event()

    def draw(logits, requests, uniforms):
        sent.wait(60)
        sizes.append(len(requests))
        return real(logits, requests, uniforms)

    monkeypatch.setattr(engine, "draw", draw)
    with ThreadPoolExecutor(6) as pool:
        body = {"prompt": "Hi", "max_tokens": 4, "temperature": 0}
        replies = [pool.submit(httpx.post, f"{url}/v1/completions", json=body, timeout=120) for _ in range(6)]
        queue_reaches(url, 6)
        sent.set()
    assert max(sizes) == 6 and all(reply.result().is_success for reply in replies)


BAD_CALL = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{"}}]}
HALF_A_CHARACTER = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": '{"a": "\\ud800"}'}}]}


@pytest.mark.parametrize(
    "route, body, status, says",
    [
        ("completions", b"", 400, "JSON"),
        ("completions", b"\xff{", 400, "JSON"),
        ("completions", b"[" * 5000, 400, "JSON"),
        ("completions", b'{"prompt": "\\ud800"}', 400, "JSON"),
        ("completions", b'{"prompt": "a", "temperature": NaN}', 400, "temperature"),
        ("completions", [], 400, "The body"),
        ("completions", {}, 400, "prompt"),
        ("completions", {"prompt": ""}, 400, "at least one token"),
        ("completions", {"prompt": []}, 400, "at least one token"),
        ("completions", {"prompt": [5, 10**30]}, 400, "from 0 to"),
        ("completions", {"prompt": [-1]}, 400, "from 0 to"),
        ("completions", {"prompt": "a", "max_tokens": 0}, 400, "max_tokens"),
        ("completions", {"prompt": "a", "max_tokens": 512}, 400, "512 tokens"),
        ("completions", {"prompt": "a" * 50000}, 400, "512 tokens"),
        ("completions", {"prompt": "a" * 100000}, 413, "max_request_bytes"),
        ("completions", {"prompt": ["a"] * 9, "n": 128}, 400, "max_queue"),
        ("completions", {"prompt": "a", "logprobs": 21}, 400, "logprobs"),
        ("completions", {"prompt": "a", "presence_penalty": 1}, 400, "presence_penalty is not supported"),
        ("completions", {"prompt": "a", "temprature": 1}, 400, "temprature"),
        ("chat/completions", {"messages": []}, 400, "messages"),
        ("chat/completions", {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, 400, "content"),
        ("chat/completions", {"messages": [BAD_CALL]}, 400, "arguments"),
        ("chat/completions", {"messages": [HALF_A_CHARACTER]}, 400, "template"),
        ("chat/completions", {"messages": HI, "tool_choice": "required"}, 400, "tool_choice"),
        ("chat/completions", {"messages": HI, "tools": TOOLS, "tool_choice": CHOOSE_SUB}, 400, "not among the tools"),
        ("chat/completions", {"messages": HI, "chat_template_kwargs": {"chat_template": "x"}}, 400, "no variable"),
        ("embeddings", {}, 404, "Not Found"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_refused_and_the_server_goes_on(client, route, body, status, says):
    raw = client._client
    response = raw.post(route, content=body if isinstance(body, bytes) else json.dumps(body))
    assert response.status_code == status and says in response.json()["error"]["message"]
    assert client.completions.create(model="tiny", prompt="a", max_tokens=1, presence_penalty=0, user="u").choices


def test_a_body_without_a_stated_length_is_limited_too(url):
    assert httpx.post(f"{url}/v1/completions", content=iter([b" " * 60000] * 2)).status_code == 413


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_answers_429_and_a_client_that_leaves_frees_its_place(stream):
    generator, body = Says("ok"), {"prompt": "a", "stream": stream}
    generator.may_go.clear()

    async def fill_and_leave(url):
        async with httpx.AsyncClient(timeout=120) as client:
            waiting = asyncio.create_task(client.post(f"{url}/v1/completions", json={**body, "n": 2}))
            await asyncio.to_thread(queue_reaches, url, 2)
            refusal = await client.post(f"{url}/v1/completions", json=body)
            waiting.cancel()
            return refusal

    with saying(generator, max_queue=2) as url:
        refusal = asyncio.run(fill_and_leave(url))
        assert (refusal.status_code, refusal.headers["retry-after"]) == (429, "1")
        queue_reaches(url, 0)


def test_a_failure_of_the_generator_reaches_the_client():
    generator = Says(FloatingPointError("not finite"))
    with saying(generator) as url, openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0) as client:
        for stream in (True, False):
            with pytest.raises(openai.APIError, match="not finite"):
                list(client.completions.create(model="tiny", prompt="a", stream=stream))
        generator.text = "ok"
        assert httpx.post(f"{url}/v1/completions", json={"prompt": "a"}).json()["choices"][0]["text"] == "ok"


def test_any_other_address_needs_a_key(monkeypatch):
    monkeypatch.delenv("RL_API_KEY", raising=False)
    assert ServerSettings().host == "127.0.0.1"
    with pytest.raises(ValueError, match="needs an API key.*RL_API_KEY"):
        listen(ServerSettings(host="0.0.0.0", port=0))
    with saying(Says()) as url:
        assert httpx.get(f"{url}/v1/models", headers={"Origin": "http://localhost"}).status_code == 403
        with pytest.raises(OSError, match="server.port"):
            listen(ServerSettings(port=httpx.URL(url).port))


def test_a_key_guards_every_route_but_health(monkeypatch):
    monkeypatch.setenv("RL_API_KEY", "sesame")
    with saying(Says()) as url:
        for headers in ({}, {"Authorization": "Bearer other"}, {"Authorization": "Bearer é".encode()}):
            assert httpx.post(f"{url}/v1/weights", json={"version": 0}, headers=headers).status_code == 401
        assert httpx.get(f"{url}/health").is_success
        assert openai.OpenAI(base_url=f"{url}/v1", api_key="sesame").models.list().data
