"""A task written with agentrl-worker, and its worker. The Python that has that package runs this file."""

import sys

from agentrl.worker.task import Task
from agentrl.worker.task_worker import TaskWorker
from agentrl.worker.typings import RewardHistoryItem, SampleStatus, TaskSampleExecutionResult

PEEK = {"type": "function", "function": {"name": "peek", "description": "", "parameters": {"type": "object"}}}


class Guess(Task):
    def get_indices(self):
        return [7, "seven", -1]

    async def start_sample(self, index, session):
        session.inject({"role": "user", "content": "What is the secret?"})
        for _ in range(3):
            (message,) = (await session.action()).messages
            for call in message.get("tool_calls") or ():
                session.inject({"role": "tool", "tool_call_id": call["id"], "content": str(index)})
                session.inject(RewardHistoryItem(reward=0.1, metrics={"peeks": 1}))
            if message["content"] == "crash":
                raise RuntimeError("crash")
            if message["content"]:
                session.inject(RewardHistoryItem(reward=float(message["content"] == str(index)), score=1))
                return TaskSampleExecutionResult()
        return TaskSampleExecutionResult(status=SampleStatus.TASK_LIMIT_REACHED)


if __name__ == "__main__":
    controller, port = sys.argv[1:]
    task = Guess("guess", concurrency=1, tools=[PEEK], full_async=True)
    TaskWorker(task, controller, f"http://127.0.0.1:{port}/api").run("127.0.0.1", int(port))
