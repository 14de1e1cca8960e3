"""Each pack, against its real package."""

import random
import re
import sys
import textwrap
import threading

import pytest
import uvicorn

import rl
from rl.llm import Task, packs
from rl.llm.remote.settings import ServerSettings
from rl.llm.server.hosting import listen
from tests.llm.helpers import Scripted, grpo


def validated(task, reply, **settings):
    own = {"generators": Scripted(reply), "max_new_tokens": 200, "max_total_len": 4096} | settings
    with grpo(task, **own).build() as algo:
        runner = algo.env_runner_group
        rollouts = runner.wait(runner.start_validation(), "the episodes").rollouts
    assert [rollout.error for rollout in rollouts if rollout.failed] == []
    return rollouts


def call(name, arguments):
    return f'<tool_call>{{"name": "{name}", "arguments": {arguments}}}</tool_call>'


def test_reasoning_gym_scores_with_its_own_verifier_and_holds_questions_out():
    pytest.importorskip("reasoning_gym")
    settings = {"dataset": "chain_sum", "size": 300, "validation_size": 6, "max_terms": 2, "max_digits": 1}
    task = packs.reasoning_gym(**settings)
    answers = {row["prompt"][-1]["content"]: row["entry"]["answer"] for row in task.validation}
    assert len(task.data) < 300 and not answers.keys() & {row["prompt"][-1]["content"] for row in task.data}

    def solve(text, rng):
        return next(f"Hm. <answer>{answer}</answer>" for question, answer in answers.items() if question in text)

    assert [rollout.reward for rollout in validated({"pack": "reasoning-gym", **settings}, solve)] == [1] * 6
    assert {rollout.reward for rollout in validated(task, lambda text, rng: "<answer>no</answer>")} == {0}
    with pytest.raises(ValueError, match="chain_sum"):
        packs.reasoning_gym("chain_sums")


def test_a_config_file_names_a_pack(tmp_path):
    (tmp_path / "job.yaml").write_text(
        "rl_module: {model: tiny}\n"
        "environment:\n  tasks: [{pack: open_spiel, game: kuhn_poker, illegal_move: random}]\n"
        "env_runners: {max_new_tokens: 2}\ntraining: {prompts_per_batch: 2}\nself_play: {snapshot_interval: 1}\n"
    )
    with rl.load_config(tmp_path / "job.yaml").build() as algo:
        assert algo.train()["league"]["players"] == ["random", "main_v1", "main"]
    with pytest.raises(ValueError, match="Did you mean 'open_spiel'"):
        grpo({"pack": "openspiel"}).build()
    with pytest.raises(ValueError, match="'game'"):
        grpo({"pack": "open_spiel"}).build()


def test_textarena_plays_to_the_end_and_leaves_the_global_generator_alone():
    pytest.importorskip("textarena")
    state, task = random.getstate(), packs.textarena("TicTacToe-v0", size=4, validation_size=0)
    assert random.getstate() == state

    def move(text, rng):
        return rng.choice(re.findall(r"\[\d\]", text.rpartition("Available Moves")[2]))

    with grpo(task, generators=Scripted(move), group_size=8).self_play(self_play_ratio=1).build() as algo:
        overall = algo.train()["env_runners"]["overall"]
    assert (overall["reward_mean"], overall["metrics"]["forfeited"]) == (0, 0) and overall["turns_mean"] >= 2.5
    with pytest.raises(ValueError, match="players=3"):
        packs.textarena("TicTacToe-v0", players=3)


def test_a_textarena_game_for_one_player_needs_no_opponent():
    pytest.importorskip("textarena")
    task = packs.textarena("GuessTheNumber-v0", players=1, validation_size=2)
    assert all(rollout.turns for rollout in validated(task, lambda text, rng: f"[{rng.randint(1, 20)}]", max_turns=30))


def test_an_mcp_servers_tools_answer_and_report_the_models_mistakes(tmp_path):
    pytest.importorskip("mcp")
    source = '''
        from mcp.server import MCPServer
        server = MCPServer("sums")

        @server.tool()
        def add(a: int, b: int) -> int:
            """Add two numbers."""
            return a + b

        @server.tool()
        def other() -> str:
            return ""

        server.run()
    '''
    (tmp_path / "server.py").write_text(textwrap.dedent(source))
    tools = [{"mcp": [sys.executable, str(tmp_path / "server.py")], "only": ["add"]}]
    task = Task("t", validation=['{"a": 2, "b": 3}', '{"a": "x"}'], tools=tools, reward_funcs=lambda prompts: [0])

    def reply(text, rng):
        assert text.startswith("<|system|>add <|end|>")
        return "done" if "<|tool|>" in text else call("add", re.search(r"<\|user\|>(.*?)<", text)[1])

    right, wrong = (rollout.messages[2]["content"] for rollout in validated(task, reply))
    assert right == "5" and wrong.startswith("Error: ")
    with pytest.raises(ValueError, match="Cannot connect"):
        rl.llm.mcp_tools([sys.executable, "-S", "-c", ""], timeout_s=5)


@pytest.fixture
def openenv_server():
    """Serves an env with the package's own app."""
    core = pytest.importorskip("openenv.core.env_server")
    running = []

    def serve(env, action, observation):
        listener = listen(ServerSettings(port=0))
        app = core.create_fastapi_app(env, action, observation, max_concurrent_envs=8)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None))
        running.append((server, threading.Thread(target=server.run, args=[[listener]])))
        running[-1][1].start()
        return f"http://127.0.0.1:{listener.getsockname()[1]}"

    yield core, serve
    for server, thread in running:
        server.should_exit = True
        thread.join(30)


@pytest.mark.parametrize("kind", [str, int])
def test_openenv_takes_text_or_structured_actions(openenv_server, kind):
    core, serve = openenv_server

    class Guess(core.Action):
        number: kind

    class Hint(core.Observation):
        text: str

    class Repeat(core.Environment):
        SUPPORTS_CONCURRENT_SESSIONS = True
        state = core.State()

        def reset(self, seed=None, **options):
            self.secret = seed
            return Hint(text=f"Say {seed}")

        def step(self, action, **options):
            return Hint(text="bye", reward=float(int(action.number) == self.secret), done=True)

    def reply(text, rng):
        number = re.search(r"Say (\d)", text)[1]
        return number if kind is str else call("act", f'{{"number": {number if "Error" in text else "[]"}}}')

    rollouts = validated(packs.openenv(serve(Repeat, Guess, Hint), validation_size=3), reply)
    assert [(rollout.reward, rollout.turns) for rollout in rollouts] == [(1, 1 if kind is str else 2)] * 3


def test_openenv_offers_an_mcp_envs_tools(openenv_server):
    core, serve = openenv_server
    from fastmcp import FastMCP

    class Echo(core.MCPEnvironment):
        SUPPORTS_CONCURRENT_SESSIONS = True
        state = core.State()

        def __init__(self):
            tools = FastMCP("echo")
            tools.tool(lambda text: text.upper(), name="shout")
            super().__init__(tools)

        def reset(self, **options):
            return core.Observation()

        def _step_impl(self, action, **options):
            raise NotImplementedError

    url = serve(Echo, core.CallToolAction, core.CallToolObservation)
    task = packs.openenv(url, instructions="Shout.", validation_size=1)
    (rollout,) = validated(task, lambda text, rng: "ok" if "HEY" in text else call("shout", '{"text": "hey"}'))
    assert (rollout.turns, rollout.status) == (2, "completed")

    def stumbles(text, rng):
        return "ok" if "HEY" in text else call("shout", '{"text": "hey"}' if "could not be read" in text else '{"te')

    assert [rollout.turns for rollout in validated(task, stumbles)] == [3]


TASKSET = """
import openai
import verifiers.v1 as vf

class Data(vf.TaskData):
    answer: str

class Copy(vf.Task[Data]):
    @vf.reward(weight=2.0)
    async def exact(self, trace):
        return float(trace.last_reply == self.data.answer)

class Copies(vf.Taskset[Copy, vf.TasksetConfig]):
    def load(self):
        return [Copy(Data(prompt=f"Say {n}", answer=str(n)), self.config.task) for n in range(4)]

class InProcess(vf.Harness[vf.HarnessConfig]):
    EXECUTES_CODE = NEEDS_CONTAINER = False

    async def launch(self, ctx, trace, runtime, endpoint, secret, mcp_urls, data):
        async with openai.AsyncOpenAI(base_url=endpoint, api_key=secret) as client:
            await client.chat.completions.create(model=ctx.model, messages=[{"role": "user", "content": data.prompt}])
        return vf.ProgramResult(exit_code=0, stdout="", stderr="")

__all__ = ["Copies", "InProcess"]
"""


def test_a_verifiers_taskset_is_played_by_its_harness_and_scored_by_its_rewards(tmp_path, monkeypatch):
    pytest.importorskip("verifiers", minversion="0.4")
    (tmp_path / "copy_digits.py").write_text(TASKSET)
    monkeypatch.syspath_prepend(tmp_path)
    rollouts = validated(packs.verifiers("copy-digits", size=0, validation_size=4), lambda text, rng: "2")
    assert sorted((rollout.row["answer"], rollout.reward, rollout.metrics["exact"]) for rollout in rollouts) == [
        (str(n), 2 * (n == 2), n == 2) for n in range(4)
    ]
    with pytest.raises(ValueError, match="runs the model's commands"):
        packs.verifiers("copy-digits", agent={"harness": {"id": "bash"}})
