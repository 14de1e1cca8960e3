"""reasoning-gym's generated problems."""

from typing import Any

from rl.errors import suggest
from rl.llm.packs.common import check_sizes, held_out, package, task_options
from rl.llm.tasks.task import Task


def reasoning_gym(
    dataset: str,
    *,
    size: int = 1000,
    validation_size: int = 100,
    seed: int = 0,
    system_prompt: str | None = None,
    **options: Any,
) -> Task:
    """A data set of reasoning-gym, scored by its own verifier. Other keywords set its difficulty.

    The default `system_prompt` is the package's, and asks for `<answer>` tags. A reply without them is scored whole.
    """
    gym, text_tools = package("reasoning_gym", "reasoning-gym"), package("reasoning_gym.utils", "reasoning-gym")
    check_sizes(size=size, validation_size=validation_size)
    if dataset not in (known := gym.factory.DATASETS):
        raise ValueError(f"reasoning-gym has no data set {dataset!r}.{suggest(dataset, known)}")
    own = task_options(options, dataset)
    problems = gym.create_dataset(dataset, size=validation_size + size, seed=seed, **options)
    entries = list(problems)
    # A generator repeats itself, and a question that is held out must never be trained on.
    held = {entry["question"] for entry in entries[:validation_size]}
    entries[validation_size:] = [entry for entry in entries[validation_size:] if entry["question"] not in held]
    if size and len(entries) == validation_size:
        raise ValueError(f"Every question of {dataset!r} is held out. Lower validation_size, or make it more varied.")
    system_prompt = text_tools.SYSTEM_PROMPTS["default"] if system_prompt is None else system_prompt
    system = [{"role": "system", "content": system_prompt}] * bool(system_prompt)
    rows = [{"prompt": [*system, {"role": "user", "content": e["question"]}], "entry": e} for e in entries]

    def score_answer(completions: list[Any], entry: list[Any], **columns: Any) -> list[float]:
        texts = [messages[-1]["content"] for messages in completions]
        answers = [text_tools.extract_answer(text) or text.strip() for text in texts]
        return [problems.score_answer(answer, own_entry) for answer, own_entry in zip(answers, entry)]

    return Task(**own, **held_out(rows, validation_size), reward_funcs=score_answer)
