"""Writes docs/results.md from what a short run of each algorithm reports.

A key without a meaning in `TABLES` is an error, and so is a meaning whose key no run reports.
"""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym

import rl
from rl.algorithms.registry import ALGORITHMS
from rl.llm.toy_rewards import letters
from rl.metrics import flatten

PAGE = Path(__file__).parent.parent / "docs/results.md"
LLMS, OFFLINE = ("GRPO", "SFT", "DPO"), ("BC", "MARWIL", "IQL", "CQL", "TD3BC")
OTHERS = tuple(algo for algo in ALGORITHMS if algo not in LLMS)
HEAD = """# Results

`algo.train()` returns a nested dict, into which goes what `algo.metrics` and callbacks log. Limits, plots and Tune name
a key by its path, such as `env_runners/episode_return_mean`. A word in capitals stands for any name, and
"All" for every algorithm that has that part.

`evaluation/env_runners` has the keys of `env_runners`, over exactly that evaluation's episodes.
"""


class Table(NamedTuple):
    """`under` is a regular expression for the path to its keys. A row of `meanings` may have several keys."""

    title: str
    note: str
    under: str
    algos: tuple[str, ...]
    meanings: dict[str, str]


TABLES = [
    Table(
        "At the top",
        "",
        "",
        ALGORITHMS,
        {
            "training_iteration": "Calls of `train()` so far",
            "time_this_iter_s time_total_s": "Seconds inside `train()`",
            "num_env_steps_sampled_lifetime": "Env steps handed to training so far. A reset is no step.",
            "exploitability": (
                "With `report_exploitability`. In a [large game](games.md#exploitability) it is NaN, and every 50th "
                "result has `best_response_winnings`."
            ),
        },
    ),
    Table(
        "`env_runners`",
        "BC's and MARWIL's runners read files, and a step is a row that was read. Their episode figures are those of "
        "the latest evaluation in an env, and the `action` keys are in an [evaluation on data](offline.md#evaluation).",
        "env_runners/",
        OTHERS,
        {
            "episode_return_mean episode_return_min episode_return_max": (
                "Over the last 100 episodes, summed over agents. NaN until one ends."
            ),
            "episode_len_mean episode_len_min episode_len_max": "In env steps",
            "episode_success_rate episode_raw_return_mean": (
                "If an episode's last info has `is_success`, or the return that `RecordEpisodeStatistics` saw"
            ),
            "agent_episode_returns_mean/AGENT module_episode_returns_mean/MODULE": (
                "In a multi-agent env. A module's agents are summed."
            ),
            "num_episodes num_episodes_lifetime": "Finished in this iteration, and so far",
            "num_env_steps_sampled num_env_steps_sampled_lifetime": "In this iteration, and so far",
            "lag_mean lag_max": "Batches between a fragment's request and its use",
            "num_fragments/started num_fragments/delivered num_fragments/dropped num_fragments/in_flight": (
                "The first is the sum of the others."
            ),
            "num_episodes_cut": "In an evaluation, the episodes that were [cut](evaluation.md#episodes-that-never-end)",
            "num_env_runner_restarts": "Runners replaced so far",
            "num_passes_over_data": "Finished by the slowest reader",
            "action_logp_mean module_action_logp_mean/MODULE": "The recorded actions' mean log-prob",
            "action_accuracy module_action_accuracy/MODULE": "The share of greedy choices that are the recorded ones",
            "action_squared_error module_action_squared_error/MODULE": "For continuous actions, scaled to [−1, 1]",
            "num_episodes_read": "The episodes that the `action` keys cover",
        },
    ),
    Table(
        "`learners/MODULE`",
        "Only for modules that were trained in this iteration. Loss terms are those of the last minibatch, as in "
        "RLlib. A language model's are the mean over its step's minibatches, and its module is `default_policy`.",
        "learners/[^/]+/",
        ALGORITHMS,
        {
            "compiled": "Whether the last epoch's gradient steps were [compiled](compiling.md)",
            "total_loss": "What was minimised",
            "policy_loss": "The policy's term",
            "vf_loss": "The critic's term, before its weight",
            "vf_loss_unclipped": "The same without `vf_clip_param`",
            "vf_explained_var": "1 for a perfect critic, and 0 for a constant one",
            "entropy": "The policy's mean entropy",
            "curr_entropy_coeff": "Its weight in use",
            "mean_kl_loss curr_kl_coeff": "The KL term and its weight. Both are 0 without `use_kl_loss`.",
            "log_barrier": "With `log_barrier_coeff`: KL(uniform, policy), before its weight",
            "approx_kl num_epochs_trained": "With `target_kl`: the KL estimate after the last epoch, and the epochs",
            "OPTIMIZER_learning_rate": "Read from each optimiser after the update. A lone one is `default_optimizer`.",
            "gradients_OPTIMIZER_global_norm": "Before clipping",
            "num_module_steps_trained": "Rows given to updates. APPO counts each use, and a replay each draw.",
            "num_module_steps_lost": "Rows that were lost with a dead runner",
            "num_non_finite_gradients_skipped": "Minibatches that changed nothing for that reason",
            "num_target_updates": "So far",
            "replay_size": "Steps that can be drawn",
            "qf_loss td_error_mean": "The critic's loss, and its mean absolute error",
            "cql_loss": "The first critic's penalty, which `qf_loss` leaves out",
            "qf_twin_loss": "The second critic's loss",
            "qf_mean qf_min qf_max": "The values of the actions taken",
            "epsilon": "The chance of a random action",
            "alpha_value alpha_loss target_entropy": "The temperature, its loss, and the entropy that it aims for",
            "moving_avg_sqd_adv_norm": "The running mean of squared advantages",
            "kl_loss": "The KL to the reference, with a `kl_coeff`",
            "distill_loss": "The divergence from the `teacher`, before its weight",
            "chosen_reward rejected_reward": "`beta` times each reply's log-ratio to the reference",
            "accuracy": "The share of pairs in which the chosen reply's reward is the higher",
            "clip_fraction": "The share of sampled tokens that were clipped",
            "mismatch_kl": "The mean of ρ − ln ρ − 1: how far the sampler was from the trainer",
            "tokens_per_s tokens_per_s_per_learner": "The batch's tokens, prompts included, over the update's time",
        },
    ),
    Table(
        "`league`",
        "With [`self_play()`](multi-agent.md#the-league), or a language model's [game](llm-games.md).",
        "league/",
        (*(algo for algo in OTHERS if algo not in (*OFFLINE, "TD3")), "GRPO"),
        {
            "size": "The number of opponents",
            "win_rate": "`main`'s score in its last 200 league games since the last snapshot. A draw is half.",
            "elo/MODULE": "With `random` at 0",
            "players win_matrix": "Row i's score against column j, in the order of `players`. NaN if they never met.",
        },
    ),
    Table(
        "Language models",
        "A validation is in the first result after its end.",
        "",
        LLMS,
        {
            "timers/sample_s timers/broadcast_s timers/validation_wait_s": "Seconds that the step waited for each",
            "timers/learn_s timers/save_s": "Seconds of the update, and of a save after the step before",
            "evaluation/version evaluation/time_s": "The step that a validation's weights were of, and its seconds",
        },
    ),
    Table(
        "A language model's `env_runners`",
        "GRPO's cover the groups that were trained on or dropped in this step.",
        "env_runners/",
        LLMS,
        {
            "episode_return_mean": "`overall/reward_mean`",
            "num_episodes num_failed num_tokens_sampled": "Counts",
            "num_flagged/FILTER": "Episodes that each [filter](llm.md#filters) flagged",
            "num_dropped/CAUSE": "Episodes not trained on: `failed`, `too_old`, `no_turn` or a filter's name",
            "num_episodes_lifetime/STATE": "`started` = `trained` + `dropped` + `in_flight`",
            "staleness_mean staleness_max": "Steps since the oldest fresh-pool token of each trained episode",
            "stale_turn_rate": "The share of turns from the stale pool",
            "tokens_per_s tokens_per_s_per_generator": "Sampled tokens over the wall time since the last result",
            "num_env_steps_sampled_lifetime": "Turns trained on",
            "epochs": "Passes over the data so far",
        },
    ),
    Table(
        "`env_runners/tasks/TASK`",
        "Over the episodes that did not fail. `env_runners/overall` has the unweighted mean of the tasks.",
        "env_runners/(overall|tasks/[^/]+)/",
        ("GRPO",),
        {
            "reward_mean reward_best_of_n": "The mean reward, and the mean of each group's best",
            "pass_rate pass_at/K": "The share that reach `pass_reward`, and the unbiased chance that one of K does",
            "unequal_groups": "The share of groups whose rewards differ",
            "advantage_mean advantage_std": "Over episodes",
            "turns_mean sampled_tokens_mean sequence_len_mean sequence_len_max": "Lengths",
            "truncated_rate incomplete_rate": "The shares that a token limit cut, and that the env did not end",
            "failed_rate": "As a share of all episodes",
            "metrics/NAME": "Each reward function's value, and the env's own metrics",
        },
    ),
]


def render() -> str:
    reported = reported_keys()
    text, unexplained = HEAD, set(reported)
    for table in TABLES:
        text += f"\n## {table.title}\n\n" + f"{table.note}\n\n" * bool(table.note)
        text += "| Key | Meaning | Reported by |\n|---|---|---|\n"
        for keys, meaning in table.meanings.items():
            found = set()
            for key in keys.split():
                pattern = re.compile(table.under + re.sub("[A-Z]+", "[^/]+", key))
                own = {(algo, path) for algo, path in reported if algo in table.algos and pattern.fullmatch(path)}
                if not own:
                    raise ValueError(f"No run reports {key} under {table.title}. Remove it from {__file__}.")
                found |= own
            unexplained -= found
            algos = [algo for algo in table.algos if algo in dict(found)]
            by = "All" if len(algos) == len(table.algos) > len(LLMS) else ", ".join(algos)
            text += f"| {', '.join(f'`{key}`' for key in keys.split())} | {meaning} | {by} |\n"
    if unexplained:
        raise ValueError(f"These keys need a meaning in {__file__}: {sorted(unexplained)}")
    return text


def reported_keys() -> set[tuple[str, str]]:
    """Each algorithm with each path in its results."""
    found = set()
    with tempfile.TemporaryDirectory() as folder:
        for config in _short_runs(Path(folder)):
            with config.debugging(seed=0).build() as algo:
                paths = ["/".join(map(str, path)) for _ in range(2) for path, _ in flatten(algo.train())]
            found |= {(type(algo).__name__, re.sub("^evaluation/(?=env_runners)", "", path)) for path in paths}
    return found


class _Succeeding(gym.Wrapper):
    def step(self, action: Any) -> Any:
        *outcome, info = self.env.step(action)
        return *outcome, info | {"is_success": True}


def _short_runs(folder: Path) -> Iterator[rl.AlgorithmConfig]:
    """Between them, they turn on all that adds a key."""

    def short(algo: str, **settings: object) -> rl.AlgorithmConfig:
        config = rl.AlgorithmConfig(algo)
        small = {"train_batch_size_per_learner": 64, "minibatch_size": None, "num_epochs": 1, "evaluation_duration": 2}
        small |= {"num_envs_per_env_runner": 2, "min_sample_timesteps_per_iteration": 0, "evaluation_interval": 1}
        small |= {"env_steps_per_update": 64, "num_steps_sampled_before_learning_starts": 0, "training_intensity": 2}
        small |= {"model_config": {"fcnet_hiddens": [8]}, **settings}
        return config.update_from_dict({name: small[name] for name in small.keys() & config.declared_settings()})

    for algo in OTHERS:
        if algo == "TD3":
            yield short(algo, env="Pendulum-v1")
        elif algo not in OFFLINE:
            yield short(algo, env="open_spiel:tic_tac_toe").self_play()
    yield short("PPO", env="open_spiel:kuhn_poker", report_exploitability=True, log_barrier_coeff=0.1)
    yield short("PPO", env="CartPole-v1", wrappers=[_Succeeding, gym.wrappers.RecordEpisodeStatistics])
    for env in "CartPole-v1", "Pendulum-v1":
        yield short("PPO", env=env, target_kl=0.01, evaluation_config={"output": folder / env})
        for algo in [algo for algo in OFFLINE if algo != "TD3BC" or env == "Pendulum-v1"]:
            yield short(algo, input_=folder / env, evaluation_config={"input_": folder / env})

    task = rl.llm.Task("letters", ["a", "b"], validation=["c"], reward_funcs=letters)
    tasks = [task, rl.llm.packs.open_spiel("matrix_rps", validation_size=1, illegal_move="random")]
    grpo = {
        "tasks": tasks,
        "group_size": 4,
        "max_new_tokens": 2,
        "max_lag": 0,
        "filters": {"zero_advantage": "monitor"},
    }
    grpo |= {"kl_coeff": 0.1, "evaluation_interval": 1, "teacher": "tiny"}
    written = {"data": [{"prompt": "a", "completion": "b", "chosen": "b", "rejected": "c"}]}
    for algo, own in {"GRPO": grpo, "SFT": written, "DPO": written}.items():
        shared = {"model": "tiny", "prompts_per_batch": 1, "console": False, "save_interval": 1}
        yield rl.AlgorithmConfig(algo).update_from_dict({**shared, **own, "save_path": folder / algo})


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
