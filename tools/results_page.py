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

This page explains every key of the nested dict that `algo.train()` returns. What you log with `algo.metrics` or in a
callback goes into that dict too. Stop conditions, plots and Tune name a key by its path, such as
`env_runners/episode_return_mean`.

In the tables, a word in capitals, such as `MODULE`, stands for any name. "All" means every algorithm that has that part
of the result. An evaluation reports the keys of `env_runners` under `evaluation/env_runners`, over exactly its own
episodes.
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
            "training_iteration": "The number of calls of `train()` so far.",
            "time_this_iter_s time_total_s": "The seconds spent inside `train()`, in this iteration and in all so far.",
            "num_env_steps_sampled_lifetime": (
                "The number of env steps handed to training so far. A reset does not count as a step."
            ),
            "exploitability": (
                "What a best response gains against the policy, averaged over the seats. It needs "
                "`report_exploitability`. In a [large game](games.md#exploitability) it is NaN, and every 50th result "
                "has `best_response_winnings` instead."
            ),
        },
    ),
    Table(
        "`env_runners`",
        "The env runners report these keys about the episodes that they play. In the offline algorithms they read "
        "files instead, and a step is a row that was read. The episode figures are then those of the latest "
        "evaluation in an env, and the `action_` keys come from an [evaluation on data](offline.md#evaluation).",
        "env_runners/",
        OTHERS,
        {
            "episode_return_mean episode_return_min episode_return_max": (
                "The mean, lowest and highest return of the last 100 episodes (`metrics_num_episodes_for_smoothing`), "
                "summed over agents. They are NaN until an episode ends."
            ),
            "episode_len_mean episode_len_min episode_len_max": (
                "The mean, shortest and longest length of the recent episodes, in env steps."
            ),
            "episode_success_rate episode_raw_return_mean": (
                "The share of recent episodes that succeeded, if an episode's last info has `is_success`; and their "
                "mean return as `RecordEpisodeStatistics` saw it, if the env has that wrapper."
            ),
            "agent_episode_returns_mean/AGENT module_episode_returns_mean/MODULE": (
                "The mean return of each agent, and of each module, in a multi-agent env. A module's return is the sum "
                "over its agents."
            ),
            "num_episodes num_episodes_lifetime": (
                "The number of episodes that ended in this iteration, and in all so far."
            ),
            "num_env_steps_sampled num_env_steps_sampled_lifetime": (
                "The number of env steps sampled in this iteration, and in all so far."
            ),
            "lag_mean lag_max": (
                "How far sampling ran ahead of training: the mean and the largest number of batches between the "
                "request for a fragment of experience and its use."
            ),
            "num_fragments/started num_fragments/delivered num_fragments/dropped num_fragments/in_flight": (
                "The number of sampling requests to the env runners that have been started, delivered or dropped so "
                "far, or are still under way. `started` is the sum of the other three."
            ),
            "num_episodes_cut": (
                "The number of an evaluation's episodes that were [cut off](evaluation.md#episodes-that-never-end) "
                "before they ended."
            ),
            "num_env_runner_restarts": "The number of times that a failed env runner has been replaced so far.",
            "num_passes_over_data": "The number of complete passes over the offline data, by the slowest reader.",
            "action_logp_mean module_action_logp_mean/MODULE": (
                "The mean log-probability that the policy gives to the recorded actions, overall and for each module."
            ),
            "action_accuracy module_action_accuracy/MODULE": (
                "The share of steps at which the policy's most likely discrete action is the recorded one, overall and "
                "for each module."
            ),
            "action_squared_error module_action_squared_error/MODULE": (
                "The mean squared error between the policy's most likely continuous action and the recorded one, both "
                "scaled to [−1, 1], overall and for each module."
            ),
            "num_episodes_read": (
                "The number of recorded episodes that an evaluation on data computed its `action_` keys over."
            ),
        },
    ),
    Table(
        "`learners/MODULE`",
        "Each module that was trained in this iteration has these keys. Loss terms are those of the last minibatch, "
        "as in RLlib. A language model's are the mean over its step's minibatches, and its module is `default_policy`.",
        "learners/[^/]+/",
        ALGORITHMS,
        {
            "compiled": "Whether the last epoch's gradient steps were [compiled](compiling.md).",
            "total_loss": "The loss that was minimised, with all its terms and their weights.",
            "policy_loss": "The policy's term of the loss.",
            "vf_loss": "The value function's term of the loss, before its weight is applied.",
            "vf_loss_unclipped": "The value loss without the cap of `vf_clip_param`.",
            "vf_explained_var": (
                "The share of the value targets' variance that the value function explains: 1 for a perfect one, and 0 "
                "for a constant one."
            ),
            "entropy": "The mean entropy of the policy's action distribution, in nats.",
            "curr_entropy_coeff": "The current weight of the entropy bonus, from `entropy_coeff`.",
            "mean_kl_loss curr_kl_coeff": (
                "The mean KL divergence from the old policy to the new one, and the current weight of the penalty on "
                "it. Both are 0 without `use_kl_loss`."
            ),
            "log_barrier": (
                "The penalty KL(uniform ‖ policy), before its weight is applied. It needs a `log_barrier_coeff`."
            ),
            "approx_kl num_epochs_trained": (
                "The estimated KL divergence from the sampling policy after the last epoch, and the number of epochs "
                "that the update ran. They need a `target_kl`."
            ),
            "OPTIMIZER_learning_rate": (
                "Each optimiser's learning rate after the update. A module's only optimiser is named "
                "`default_optimizer`."
            ),
            "gradients_OPTIMIZER_global_norm": "The norm of all of an optimiser's gradients, before clipping.",
            "num_module_steps_trained": (
                "The number of steps of experience, or a language model's tokens, that this iteration trained on. APPO "
                "counts each use of a step, and an algorithm with a replay buffer each draw."
            ),
            "num_module_steps_lost": "The number of sampled steps that were lost because their env runner died.",
            "num_non_finite_gradients_skipped": (
                "The number of gradient steps that were skipped because a gradient was NaN or infinite."
            ),
            "num_target_updates": "The number of updates of the target network so far.",
            "replay_size": "The number of steps in the replay buffer that can be drawn.",
            "qf_loss td_error_mean": (
                "The loss of the critic, or of the first of two, and the critics' mean absolute TD error. With "
                "`num_atoms` above 1, the error is the cross-entropy."
            ),
            "cql_loss": "The first critic's conservative penalty, times `min_q_weight`. `qf_loss` leaves it out.",
            "dynamics_loss": (
                "With SAC's `dynamics_loss_coeff`, the mean squared error of the critics' predictions of the "
                "standardised change in the observation."
            ),
            "qf_twin_loss": "The loss of the second critic, with `twin_q`.",
            "qf_mean qf_min qf_max": "The mean, lowest and highest Q-value of the minibatch's actions.",
            "epsilon": "The current probability of a random action in ε-greedy exploration.",
            "alpha_value alpha_loss target_entropy": (
                "The entropy temperature α, the loss that tunes it, and the policy's entropy that it aims for."
            ),
            "moving_avg_sqd_adv_norm": (
                "The running mean of squared advantages, by whose square root advantages are divided."
            ),
            "kl_loss": (
                "The estimated KL divergence from the reference model, before its weight is applied. It needs a "
                "`kl_coeff`."
            ),
            "distill_loss": "The divergence from the `teacher` model, before its weight is applied.",
            "chosen_reward rejected_reward": (
                "DPO's implicit reward of the chosen and of the rejected replies: `beta` times a reply's "
                "log-probability ratio to the reference model."
            ),
            "accuracy": "The share of pairs in which the chosen reply has the higher implicit reward.",
            "clip_fraction": "The share of sampled tokens that the policy loss clipped, capped or masked.",
            "mismatch_kl": (
                "The estimated KL divergence between the policy that sampled the tokens and the one being trained: the "
                "mean of ρ − ln ρ − 1, where ρ is a token's trained probability over its sampled one."
            ),
            "tokens_per_s tokens_per_s_per_learner": (
                "The batch's tokens, prompts included, per second of the update, in total and for each learner."
            ),
        },
    ),
    Table(
        "`league`",
        "A run has these keys with [`self_play()`](multi-agent.md#the-league), or when a language model plays a "
        "[game](llm-games.md). `main` is the player that is being trained.",
        "league/",
        (*(algo for algo in OTHERS if algo not in (*OFFLINE, "TD3")), "GRPO"),
        {
            "size": "The number of opponents in the league.",
            "win_rate": (
                "The win rate of `main` in its last 200 league games since the last snapshot. A draw counts half."
            ),
            "elo/MODULE": "Each player's Elo rating, on a scale where the first opponent, usually `random`, has 0.",
            "players win_matrix": (
                "The players' names, and their win rates: row i, column j is that of player i against player j, in the "
                "order of `players`. It is NaN if they never met."
            ),
        },
    ),
    Table(
        "Language models",
        "One iteration is one training step. Validation runs beside training, and its figures appear under "
        "`evaluation` in the first result after it ends.",
        "",
        LLMS,
        {
            "timers/sample_s timers/broadcast_s timers/validation_wait_s": (
                "The seconds that the training step waited for its batch of rollouts, for the generators to load the "
                "new weights, and for a validation."
            ),
            "timers/learn_s timers/save_s": (
                "The seconds that the update took, and that saving a checkpoint took after the previous step."
            ),
            "evaluation/version evaluation/time_s": (
                "The training step whose weights a validation used, and the seconds that the validation took."
            ),
        },
    ),
    Table(
        "A language model's `env_runners`",
        "GRPO's keys cover the groups that were trained on or dropped in this step. A group is the episodes of one "
        "prompt.",
        "env_runners/",
        LLMS,
        {
            "episode_return_mean": (
                "The mean reward of an episode, with all tasks weighted equally. It equals `overall/reward_mean`."
            ),
            "num_episodes num_failed num_tokens_sampled": (
                "The number of episodes, of those that failed with an error, and of tokens that the model sampled."
            ),
            "num_flagged/FILTER": "The number of episodes that each [filter](llm.md#filters) flagged.",
            "num_dropped/CAUSE": (
                "The number of episodes that were not trained on, by cause: `failed` for an error, `too_old` for "
                "`max_off_policy_steps`, `no_turn` for a game that ended before the player moved, or a filter's name."
            ),
            "num_episodes_lifetime/STATE": (
                "The number of episodes so far in each state. `started` is the sum of `trained`, `dropped` and "
                "`in_flight`."
            ),
            "staleness_mean staleness_max": (
                "The mean and the largest age of the trained episodes: the training steps since the weights that "
                "sampled an episode's oldest token. Tokens from the stale pool do not count."
            ),
            "stale_turn_rate": "The share of turns that the stale pool of `rollout_stale_ratio` answered.",
            "tokens_per_s tokens_per_s_per_generator": (
                "The tokens sampled per second of wall time since the last result, in total and for each generator."
            ),
            "num_env_steps_sampled_lifetime": "The number of the model's turns that have been trained on so far.",
            "epochs": "The number of passes over the data so far, which may be a fraction.",
        },
    ),
    Table(
        "`env_runners/tasks/TASK`",
        "Each of GRPO's tasks has these keys, over its episodes that did not fail. `env_runners/overall` has the same "
        "keys, as the unweighted mean over the tasks.",
        "env_runners/(overall|tasks/[^/]+)/",
        ("GRPO",),
        {
            "reward_mean reward_best_of_n": "The mean reward of an episode, and the mean of each group's best reward.",
            "pass_rate pass_at/K": (
                "The share of episodes whose reward reaches the task's `pass_reward`, and pass@K: the unbiased "
                "estimate of the chance that at least one of a prompt's K episodes does."
            ),
            "unequal_groups": (
                "The share of groups whose episodes did not all get the same reward. Only those give a learning signal."
            ),
            "advantage_mean advantage_std": "The mean and the standard deviation of the episodes' advantages.",
            "turns_mean sampled_tokens_mean sequence_len_mean sequence_len_max": (
                "The mean number of the model's turns and of its sampled tokens in an episode, and the mean and the "
                "largest length of an episode's longest sequence, in tokens with its prompt."
            ),
            "truncated_rate incomplete_rate": (
                "The share of episodes in which a token limit cut a reply or the conversation, and the share that a "
                "limit stopped before their task was complete."
            ),
            "failed_rate": "The share of all the task's episodes that failed with an error.",
            "metrics/NAME": (
                "The mean value of each reward function, before its weight, and of each metric that the env reports."
            ),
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
    yield short("SAC", env="Pendulum-v1", dynamics_loss_coeff=1)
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
