"""Simulators that call us, against a server on a free port of the loopback address."""

import http.client
import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import rl
from rl.client import Client, EpisodeGone
from tests.helpers import MODULE, OFF_POLICY, ONLINE, box, recomputed_log_probs, same, sharpen, small

FIRST = {"episode": "e", "step": 0, "observation": [0]}


@pytest.fixture
def serve(build, monkeypatch):
    """Gives an algorithm and its URL."""
    monkeypatch.delenv("RL_SIMULATOR_KEY", raising=False)

    def make(algo="PPO", settings=None, **options):
        options = {"observation_space": box(1), "action_space": gym.spaces.Discrete(2), **options}
        built = build(
            small(rl.ExternalEnv, algo, env_config={"port": 0, "wait_timeout_s": 30, **options}, **settings or {})
        )
        return built, built.env_runner_group.call_envs("url")[0]

    return make


@pytest.fixture
def threads():
    pool = ThreadPoolExecutor(4)
    yield pool
    pool.shutdown(wait=False)


def send(url, body, route="/v1/step", **headers):
    with closing(http.client.HTTPConnection(url.removeprefix("http://"), timeout=30)) as connection:
        text = body if isinstance(body, str) else json.dumps(body)
        connection.request("POST", route, text, {"Content-Type": "application/json", **headers})
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def play(url, episodes, length=3, key=None):
    """Observes its step count, and pays the action."""
    with Client(url, key, timeout_s=30) as client:
        for _ in range(episodes):
            action = client.reset(np.float32([0]))
            for t in range(1, length + 1):
                action = client.step([t], action, terminated=t == length, info={"is_success": True})
            assert action is None


@pytest.mark.parametrize("algo", ONLINE)
def test_every_algorithm_trains_on_simulators(serve, threads, algo):
    pace = {"train_batch_size_per_learner": 24} | ({"env_steps_per_update": 24} if algo in OFF_POLICY else {})
    trained, url = serve(algo, pace, key="secret")
    before, clients = trained.get_weights(), [threads.submit(play, url, 4, key="secret") for _ in range(2)]
    result = trained.train()["env_runners"]
    assert [client.result(30) for client in clients] and not same(before, trained.get_weights())
    assert (result["num_episodes"], result["episode_len_mean"], result["episode_success_rate"]) == (8, 3, 1)


def test_each_simulator_has_its_own_memory_and_each_reward_its_action(serve, threads):
    settings = {"model_config": {"use_lstm": True}, "env_to_module_connector": rl.FrameStacking(2)}
    algo, url = serve(settings=settings)
    sharpen(algo)
    for length in 2, 3, 5:
        threads.submit(play, url, 30 // length, length)
    batch = algo.env_runner_group.sample(90)[MODULE]
    assert batch.terminated.all() and sorted(set(np.diff(batch.offsets))) == [2, 3, 5]
    assert (
        batch["obs"].tolist() == [[max(t - 1, 0), t] for t in batch["t"]]
        and (batch["rewards"] == batch["actions"]).all()
    )
    assert np.allclose(recomputed_log_probs(algo, MODULE, batch), batch["action_logp"], atol=1e-5)


def test_a_repeated_request_counts_once_and_one_out_of_order_is_refused(serve, threads):
    algo, url = serve()
    sampling = threads.submit(algo.env_runner_group.sample, 2)
    second, last = {**FIRST, "step": 1, "reward": 5}, {**FIRST, "step": 2, "reward": 7, "truncated": True}
    for body in FIRST, second:
        assert len({json.dumps(send(url, body)) for _ in range(6)}) == 1
    assert [send(url, body)[0] for body in (FIRST, {**second, "reward": 6}, {**last, "step": 3})] == [409] * 3
    assert send(url, last) == send(url, last) == (200, {"action": None})
    assert send(url, {**last, "step": 3})[0] == 409 and send(url, {**second, "episode": "other"})[0] == 410
    batch = sampling.result(30)[MODULE]
    assert batch["rewards"].tolist() == [5, 7] and not batch.terminated.any()


def test_a_client_that_vanishes_has_its_episode_truncated(serve, threads):
    algo, url = serve(settings={"batch_mode": "complete_episodes"}, client_timeout_s=1.0)
    sampling = threads.submit(algo.env_runner_group.sample, 1)
    with Client(url, timeout_s=30) as client:
        client.reset([0]), client.step([1], 1), client.step([2], 1)
        threads.submit(play, url, 1)
        batch = sampling.result(30)[MODULE].segments(0, 1)
        with pytest.raises(EpisodeGone, match="client_timeout_s"):
            client.step([3], 1)
    assert batch["obs"].tolist() == [[0], [1]] and batch.last["obs"].tolist() == [[2]] and not batch.terminated[0]


def test_a_malformed_request_gets_a_400_that_names_the_field(serve):
    space = gym.spaces.Dict(place=box(2), kind=gym.spaces.Discrete(3), action_mask=gym.spaces.MultiBinary(2))
    _, url = serve(observation_space=space)
    obs = {"place": [0, 1], "kind": 2, "action_mask": [1, 0]}
    wrong = [
        ("episode", {"episode": 7}),
        ("step", {"step": -1}),
        ("step", {"step": "0"}),
        ("reward", {"step": 1}),
        *(("reward", {"step": 1, "reward": value}) for value in (float("nan"), 1e39, "1", None)),
        ("reward", {"reward": 1}),
        ("terminated", {"terminated": "no"}),
        ("rewards", {"rewards": 1}),
        ("observation", {"observation": [1]}),
        ("observation.kind", {"observation": {"place": [0, 1], "action_mask": [1, 0]}}),
        ("observation.speed", {"observation": {**obs, "speed": 1}}),
        ("observation.action_mask", {"observation": {**obs, "action_mask": [0, 0]}}),
        *(("observation.kind", {"observation": {**obs, "kind": value}}) for value in (3, 0.5, 10**30)),
        *(
            ("observation.place", {"observation": {**obs, "place": value}})
            for value in ([0], [0, None], ["0", "1"], [0, [1]], [0, 1e39], [0, float("nan")], {})
        ),
    ]
    for field, changes in wrong:
        status, reply = send(url, {**FIRST, "observation": obs, **changes})
        assert (status, reply["field"]) == (400, field) and field in reply["error"], changes
    assert [send(url, text)[1]["field"] for text in ("{", "[]", "[" * 5000)] == ["body"] * 3


def test_the_key_the_version_and_the_limits_are_enforced(serve, threads):
    algo, url = serve(key="secret", max_episodes=1)
    key = {"Authorization": "Bearer secret"}
    assert url.startswith("http://127.0.0.1:")
    assert send(url, FIRST)[0] == send(url, FIRST, Authorization="Bearer wrong")[0] == 401
    assert send(url, FIRST, "/v2/step", **key)[0] == 404
    assert send(url, "", **key, **{"Content-Length": str(10**9)})[0] == 413
    assert send(url, FIRST, **key, **{"Content-Type": "text/plain"})[0] == 415
    with Client(url, "secret", timeout_s=30) as client:
        assert client.spaces()["action"]["n"] == 2 and client.spaces()["observation"]["low"] == [None]
    sampling = threads.submit(algo.env_runner_group.sample, 1)
    assert [send(url, {**FIRST, "episode": name}, **key)[0] for name in "ef"] == [200, 429]
    send(url, {**FIRST, "step": 1, "reward": 0}, **key), sampling.result(30)


def test_mistakes_in_the_config_and_a_wait_for_nobody_name_their_cure(serve):
    with pytest.raises(ValueError, match="RL_SIMULATOR_KEY"):
        rl.ExternalEnv(observation_space=box(1), action_space=box(1), host="0.0.0.0")
    algo, url = serve(wait_timeout_s=0.01)
    with pytest.raises(ValueError, match="cannot listen"):
        serve(port=int(url.rpartition(":")[2]))
    with pytest.raises(TimeoutError, match="No simulator has called"):
        algo.train()


def test_evaluation_has_a_port_of_its_own_and_plays_exactly_its_episodes(serve, threads, tmp_path):
    algo, url = serve(settings={"evaluation_interval": 9, "evaluation_duration": 3})
    (own,) = algo.eval_env_runner_group.call_envs("url")
    client = threads.submit(play, own, 3)
    assert own != url and algo.evaluate()["env_runners"]["num_episodes"] == 3 and client.result(30) is None
    assert rl.load_policy(algo.save(tmp_path)).act([0.0]) in (0, 1)


def test_the_client_needs_only_the_standard_library():
    code = "import sys, rl.client; assert not {'torch', 'numpy', 'gymnasium'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(rl.__file__).parent.parent)


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_manuals_curl_example_plays_an_episode(serve, threads):
    algo, url = serve(observation_space=box(2))
    (script,) = re.findall(r"```bash\n(.*?)```", (Path(__file__).parents[2] / "docs/external.md").read_text(), re.S)
    sampling = threads.submit(algo.env_runner_group.sample, 1)
    command = script.replace("http://127.0.0.1:9900", url).replace("curl", "curl --noproxy '*'")
    replies = subprocess.run(command, shell=True, check=True, capture_output=True, text=True, timeout=60).stdout
    assert replies.endswith('{"action": null}') and sampling.result(30)[MODULE]["rewards"].tolist() == [1]
