"""Where the code is now that earlier releases' checkpoints name by its module."""

import io
import pickle
import re
from importlib import import_module
from typing import Any

# By the module that a release had it in. Whoever moves or renames a module, class or function adds it here.
MODULES = {
    "rl.algorithms.actor_critic": "rl.algorithms.common.actor_critic",
    "rl.algorithms.assembly": "rl.training.assembly",
    "rl.algorithms.checkpoint_series": "rl.run.checkpoint_series",
    "rl.algorithms.checkpointing": "rl.algorithms.algorithm",
    "rl.algorithms.evaluation": "rl.training.evaluation",
    "rl.algorithms.league": "rl.training.league",
    "rl.algorithms.llm": "rl.algorithms.common.llm",
    "rl.algorithms.llm.algorithm": "rl.algorithms.common.llm.algorithm",
    "rl.algorithms.llm.config": "rl.algorithms.common.llm.config",
    "rl.algorithms.llm.learner": "rl.algorithms.common.llm.learner",
    "rl.algorithms.llm.report": "rl.run.llm_run",
    "rl.algorithms.llm.step_folders": "rl.run.step_folders",
    "rl.algorithms.module_control": "rl.algorithms.algorithm",
    "rl.algorithms.modules": "rl.training.blueprints",
    "rl.algorithms.off_policy": "rl.algorithms.common.off_policy",
    "rl.algorithms.offline": "rl.algorithms.common.offline",
    "rl.algorithms.own_code": "rl.training.own_code",
    "rl.algorithms.roster": "rl.training.module_registry",
    "rl.algorithms.run_log": "rl.run.log",
    "rl.algorithms.saving": "rl.training.saving",
    "rl.algorithms.settings": "rl.config.sections",
    "rl.algorithms.stopping": "rl.run.limits",
    "rl.algorithms.validation": "rl.training.validation",
    "rl.cli.progress": "rl.run.console",
    "rl.cli.run_folder": "rl.run.folder",
    "rl.compat.algorithm": "rl.compat.algorithms.algorithm",
    "rl.compat.algorithms": "rl.compat.algorithms.built_in",
    "rl.compat.arguments": "rl.compat.migrate.arguments",
    "rl.compat.callbacks": "rl.compat.env.callbacks",
    "rl.compat.command": "rl.compat.migrate.command",
    "rl.compat.config": "rl.compat.algorithms.config",
    "rl.compat.connectors": "rl.compat.env.connectors",
    "rl.compat.conversion": "rl.compat.migrate.conversion",
    "rl.compat.core_config": "rl.compat.algorithms.core_config",
    "rl.compat.default_modules": "rl.compat.core.default_modules",
    "rl.compat.distributions": "rl.compat.core.distributions",
    "rl.compat.envs": "rl.compat.env.envs",
    "rl.compat.episodes": "rl.compat.env.episodes",
    "rl.compat.experiments": "rl.compat.algorithms.experiments",
    "rl.compat.groups": "rl.compat.algorithms.groups",
    "rl.compat.layers": "rl.compat.core.layers",
    "rl.compat.learners": "rl.compat.core.learners",
    "rl.compat.modules": "rl.compat.core.modules",
    "rl.compat.open_spiel": "rl.compat.env.open_spiel",
    "rl.compat.pipelines": "rl.compat.env.pipelines",
    "rl.compat.review": "rl.compat.migrate.review",
    "rl.compat.rewrite": "rl.compat.migrate.rewrite",
    "rl.compat.rllib_checkpoint": "rl.compat.migrate.rllib_checkpoint",
    "rl.compat.rllib_weights": "rl.compat.migrate.rllib_weights",
    "rl.compat.runner": "rl.compat.algorithms.runner",
    "rl.compat.source": "rl.compat.migrate.source",
    "rl.compat.specs": "rl.compat.core.specs",
    "rl.compat.trainables": "rl.compat.algorithms.trainables",
    "rl.compat.trial": "rl.compat.algorithms.trial",
    "rl.core.learner.learner_team": "rl.core.learner.learner_group",
    "rl.core.learner.module_holder": "rl.core.learner.learner",
    "rl.data.checkpoint": "rl.checkpoint.checkpoint",
    "rl.data.documents": "rl.config.documents",
    "rl.data.durable": "rl.checkpoint.durable",
    "rl.data.encoding": "rl.checkpoint.encoding",
    "rl.data.names": "rl.checkpoint.names",
    "rl.data.results": "rl.run.results",
    "rl.env_runners.lane": "rl.env_runners.module_sampler",
    "rl.env_runners.runner_setup": "rl.env_runners.env_runner",
    "rl.env_runners.runner_team": "rl.env_runners.env_runner_group",
    "rl.llm.attention": "rl.llm.model.attention",
    "rl.llm.chat": "rl.llm.chat.template",
    "rl.llm.chat_data": "rl.llm.rollout.chat_data",
    "rl.llm.collector": "rl.llm.rollout.collector",
    "rl.llm.conversation": "rl.llm.rollout.conversation",
    "rl.llm.cpu_linear": "rl.llm.model.cpu_linear",
    "rl.llm.engine": "rl.llm.generation.engine",
    "rl.llm.env": "rl.llm.tasks.env",
    "rl.llm.filters": "rl.llm.rollout.filters",
    "rl.llm.generator": "rl.llm.generation.generator",
    "rl.llm.group": "rl.llm.rollout.group",
    "rl.llm.kv_cache": "rl.llm.generation.kv_cache",
    "rl.llm.log_probs": "rl.llm.model.log_probs",
    "rl.llm.micro_batches": "rl.llm.rollout.micro_batches",
    "rl.llm.module": "rl.llm.model.module",
    "rl.llm.player": "rl.llm.rollout.group_sampler",
    "rl.llm.pools": "rl.llm.generation.router",
    "rl.llm.pretrained": "rl.llm.model.pretrained",
    "rl.llm.rollout": "rl.llm.rollout.rollout",
    "rl.llm.rows": "rl.llm.tasks.rows",
    "rl.llm.runner": "rl.llm.rollout.runner",
    "rl.llm.sampling": "rl.llm.generation.sampling",
    "rl.llm.service_settings": "rl.llm.remote.settings",
    "rl.llm.session": "rl.llm.tasks.session",
    "rl.llm.sharding": "rl.llm.model.sharding",
    "rl.llm.shared_folder": "rl.llm.remote.shared_folder",
    "rl.llm.source": "rl.llm.rollout.source",
    "rl.llm.stats": "rl.llm.rollout.stats",
    "rl.llm.tasks": "rl.llm.tasks.task",
    "rl.llm.tiny": "rl.llm.model.tiny",
    "rl.llm.tools": "rl.llm.tasks.tools",
    "rl.llm.user_code": "rl.llm.tasks.user_code",
    "rl.services.ranks": "rl.runtime.process_group",
    "rl.services.signals": "rl.run.signals",
}
NAMES = {
    "rl.algorithms.checkpointing:Checkpointing": "rl.algorithms.algorithm:Algorithm",
    "rl.algorithms.evaluation:Evaluation": "rl.algorithms.algorithm:Algorithm",
    "rl.algorithms.llm.report:rewards_text": "rl.run.console:rewards_text",
    "rl.algorithms.llm.report:step_line": "rl.run.console:step_line",
    "rl.algorithms.module_control:ModuleControl": "rl.algorithms.algorithm:Algorithm",
    "rl.compat.specs:DefaultModelConfig": "rl.compat.core.model_config:DefaultModelConfig",
    "rl.compat.specs:as_options": "rl.compat.core.model_config:as_options",
    "rl.core.learner.learner_team:LearnerTeam": "rl.core.learner.learner_group:LearnerGroup",
    "rl.core.learner.module_holder:ModuleHolder": "rl.core.learner.learner:Learner",
    "rl.core.learner.optimizers:any_not_finite": "rl.core.learner.norms:any_not_finite",
    "rl.env.multi_agent_env:make_multi_agent": "rl.env.copies:make_multi_agent",
    "rl.env_runners.runner_setup:RunnerSetup": "rl.env_runners.env_runner:EnvRunner",
    "rl.env_runners.runner_team:RunnerTeam": "rl.env_runners.env_runner_group:EnvRunnerGroup",
    "rl.llm.tasks.env:PromptEnv": "rl.llm.tasks.prompt_env:PromptEnv",
    "rl.llm.player:Player": "rl.llm.rollout.group_sampler:GroupSampler",
    "rl.llm.pools:Pools": "rl.llm.generation.router:GeneratorRouter",
}


def current_names(text: str) -> str:
    """`text`, with each `module:name` of ours in it brought up to date."""

    def current(match: re.Match[str]) -> str:
        return NAMES.get(match[0]) or f"{MODULES.get(match[1], match[1])}:{match[2]}"

    return re.sub(r"(?<![\w.])(rl(?:\.\w+)*):(\w+)", current, text)


def unpickle(data: bytes) -> Any:
    return _Unpickler(io.BytesIO(data)).load()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("cloudpickle.") and name == "subimport":  # How a function's global modules are saved.
            return lambda saved: import_module(MODULES.get(saved) or saved)
        return super().find_class(*current_names(f"{module}:{name}").split(":", 1))
