"""What to say of a setting or a string, wherever it is written: as a keyword, in a dict, or in a YAML file."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from rl.compat.refusals import MISSING_ALGORITHMS, refusal_text
from rl.compat.spellings import CHANGES_TRAINING, EXPLORATION, EXPLORATIONS, FILTER, FILTERS, RENAMED, refusal_of

# A dict with one of these keys is taken for RLlib's.
_TELLING_KEYS = {
    *RENAMED.keys() - {"num_workers", "optimization", "learning_starts", "policy_model"},
    *("env_config", "framework", "train_batch_size", "rollout_fragment_length", "num_env_runners", "multiagent"),
    *("fcnet_hiddens", "conv_filters", "custom_model", "use_lstm", "exploration_config", "replay_buffer_config"),
}
_STRINGS = {
    r"ray\.rllib[\w.:]*": "This string names a part of RLlib. Import it from rl.compat, and give that.",
    r"(.*/)?((algorithm|policy|module)_state\.(pkl|pt|msgpck)|class_and_ctor_args\.pkl|.*\.tune_metadata)": (
        "A checkpoint here has no such file. Open its folder with Algorithm.from_checkpoint, Policy.from_checkpoint or "
        "RLModule.from_checkpoint, and recognise it by rllib_checkpoint.json."
    ),
    r"(\w+/)*(sampler_perf|perf/\w+|fault_tolerance|num_healthy_workers|episode_duration_sec_mean)(/.*)?"
    r"|timers/(?!training_iteration).*|(\w+/)*(sample|learn|load|update)_(time_ms|throughput)": (
        "Results have no such key, and a limit on it would never be reached. docs/results.md lists the keys."
    ),
    r"Pendulum-v0|FrozenLake(8x8)?-v0|LunarLander(Continuous)?-v2|BipedalWalker(Hardcore)?-v2|CarRacing-v[0-2]"
    r"|(Ant|HalfCheetah|Hopper|Humanoid|Reacher|Swimmer|Walker2d|Inverted(Double)?Pendulum)-v[1-3]": (
        "Gymnasium no longer has this version of the env. Give the name without its version, for the latest."
    ),
}


class Unknown:
    """A value that is only known when the script runs."""

    def __repr__(self) -> str:
        return "..."


def is_config(keys: Collection[Any]) -> bool:
    return bool(_TELLING_KEYS & set(keys)) or {"env", "num_workers"} <= set(keys)


def on_setting(name: str, value: Any) -> Iterator[str]:
    name, is_known = RENAMED.get(name, name), not isinstance(value, Unknown)
    if isinstance(value, Mapping) and "grid_search" in value:
        for choice in value["grid_search"] if isinstance(value["grid_search"], list) else ():
            yield from on_setting(name, choice)
    elif (refusal := refusal_of(name, value)) and (is_known or name != "framework"):  # In a variable, it is torch.
        yield refusal
    elif name in CHANGES_TRAINING and value and (name, value) != ("opt_type", "adam"):
        yield f"{name} has no effect here: {CHANGES_TRAINING[name]}."
    elif name == "observation_filter" and is_known and value and value not in FILTERS:
        yield refusal_text(f"observation_filter={value!r}", FILTER)
    elif isinstance(value, Mapping):
        kind = value.get("type")
        if name == "exploration_config" and isinstance(kind, str) and kind not in EXPLORATIONS:
            yield refusal_text(f"The exploration {kind}", EXPLORATION)
        if value.get("custom_model") and name in ("policy_model_config", "q_model_config"):
            yield refusal_text(f"A custom_model in {name}", "Subclass rl.SACModule.")
        if value.get("custom_model") and value.get("use_lstm"):
            yield refusal_text("use_lstm with a custom_model", "Make the model a RecurrentNetwork.")


def on_string(text: str) -> Iterator[str]:
    if text in MISSING_ALGORITHMS:
        yield f"{text}: {MISSING_ALGORITHMS[text]}"
    if len(text) < 300:
        yield from (advice for pattern, advice in _STRINGS.items() if re.fullmatch(pattern, text))
