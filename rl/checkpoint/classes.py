"""The classes that a checkpoint may name without being trusted, by names that stay when their files move."""

import sys
from importlib import import_module
from typing import Any

from rl.checkpoint import moved, names

# Only classes in these packages, and of these kinds, are ever looked up by a name from a checkpoint.
_PACKAGES = (
    *(f"rl.{name}." for name in ("algorithms", "compat", "connectors", "core", "env", "llm", "offline")),
    "torch.optim.",
)
_KINDS = {
    "Algorithm",
    "AlgorithmConfig",
    "Connector",
    "Learner",
    "MultiAgentEnv",
    "RLModule",
    "Optimizer",
    "LRScheduler",
}
# A class is saved under its public name, such as `rl:PPO`. These have none, and are saved as if they had.
UNLISTED = {
    "rl:ActorCriticConfig": "rl.algorithms.common.actor_critic",
    "rl:ActorCriticLearner": "rl.algorithms.common.actor_critic",
    "rl:Adam": "rl.core.learner.adam",
    "rl:AgentTuples": "rl.env.agent_tuples",
    "rl:AgentsTimeLimit": "rl.env.changes",
    "rl:CausalLMModule": "rl.llm.model.module",
    "rl:DPOLearner": "rl.algorithms.dpo.learner",
    "rl:KLPenaltyLearner": "rl.algorithms.common.actor_critic",
    "rl:LLMAlgorithm": "rl.algorithms.common.llm.algorithm",
    "rl:LLMConfig": "rl.algorithms.common.llm.config",
    "rl:LLMLearner": "rl.algorithms.common.llm.learner",
    "rl:OfflineAlgorithm": "rl.algorithms.common.offline",
    "rl:OfflineConfig": "rl.algorithms.common.offline",
    "rl:OfflineQAlgorithm": "rl.algorithms.common.offline_q",
    "rl:OfflineQConfig": "rl.algorithms.common.offline_q",
    "rl:OfflineQLearner": "rl.algorithms.common.offline_q",
    "rl:ReplaySettings": "rl.algorithms.common.off_policy",
    "rl:SFTLearner": "rl.algorithms.sft.sft",
    "rl:TargetLearner": "rl.core.learner.targets",
    "rl.compat:BCTorchLearner": "rl.compat.core.learners",
    "rl.compat:MemberModule": "rl.compat.core.whole_module",
    "rl.compat:ModelV2Module": "rl.compat.old_stack.modules",
    "rl.compat:ModelV2QFunction": "rl.compat.old_stack.modules",
    "rl.compat:ObservationFilter": "rl.compat.old_stack.settings",
    "rl.compat:QFunctionModule": "rl.compat.core.default_modules",
}
_PUBLIC = ("rl", "rl.compat")


def is_built_in(value: Any) -> bool:
    if not (isinstance(value, type) and value.__module__.startswith(_PACKAGES) and kinds_of(value)):
        return False
    return getattr(sys.modules.get(value.__module__), value.__qualname__, None) is value  # Not made by a function.


def kinds_of(cls: type) -> set[str]:
    return _KINDS & {base.__name__ for base in cls.__mro__ if base.__module__.startswith(_PACKAGES)}


def stable_name(cls: type) -> str:
    package = sys.modules["rl.compat" if cls.__module__.startswith("rl.compat.") else "rl"]
    name = f"{package.__name__}:{cls.__name__}"
    is_public = cls.__name__ in package.__all__ and getattr(package, cls.__name__) is cls
    return name if is_public or UNLISTED.get(name) == cls.__module__ else names.full_name(cls)


def find(name: str) -> Any:
    """The class with this stable name, or with this `module:name` in any release."""
    module, _, attribute = (current := moved.current_names(name)).partition(":")
    module = UNLISTED.get(current, module)
    is_ours = module in _PUBLIC or (module.startswith(_PACKAGES) and "__" not in module)
    found = getattr(import_module(module), attribute) if is_ours else None
    if not is_built_in(found):
        raise ValueError(f"{name:.80} is neither a class of ours nor a torch optimiser or scheduler")
    return found
