"""How much can be won against a policy: exactly in a small game, and by training an opponent in a large one."""

import math
from contextlib import closing
from functools import partial
from typing import Any

from rl.algorithms.algorithm_config import AlgorithmConfig
from rl.arena import PolicyPlayer, play_match
from rl.config.config import Config
from rl.core.learner import LearnerGroup
from rl.core.rl_module import RLModuleSpec
from rl.env.episode import MappingFn, MultiAgentEpisode
from rl.env.open_spiel import OpenSpielEnv
from rl.env.registry import EnvContext, make_env
from rl.games.exploitability import GameTree, why_not_exact
from rl.games.network import GameNetwork, why_not_positional
from rl.ops.seeding import derive_seed
from rl.policy import Policy
from rl.training.assembly import evaluation_config
from rl.training.league import MAIN

RESPONDER, TARGET = "responder", "target"
# During training: the largest game that is solved after every iteration, and the effort for a larger one.
MOST_HISTORIES_IN_TRAINING = 100_000
RESPONSE_INTERVAL, RESPONSE_STEPS, RESPONSE_GAMES = 50, 250_000, 2000


class ExploitabilityMeter:
    """The keys that `report_exploitability` adds to a result."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._env = env = _evaluation_env(config)
        if not isinstance(env, OpenSpielEnv) or len(env.possible_agents) < 2:
            env.close()
            raise ValueError("report_exploitability needs an env open_spiel:GAME of two or more players. Drop it.")
        self._tree = None if why_not_exact(env, MOST_HISTORIES_IN_TRAINING) else GameTree(env)

    def measure(self, learners: LearnerGroup, mapping_fn: MappingFn, iteration: int) -> dict[str, float]:
        episode = MultiAgentEpisode(0, mapping_fn, 0)
        ids = [MAIN if self._config.use_league else episode.module_for(seat) for seat in self._env.possible_agents]
        seed = derive_seed(self._config.seed, "best response", iteration)
        policies = {key: Policy(learners.blueprints[key], own, seed) for key, own in learners.get_weights(ids).items()}
        if self._tree and not any(why_not_positional(policy.actor) for policy in policies.values()):
            networks = [GameNetwork(policies[key].actor, self._env) for key in ids]
            return {"exploitability": self._tree.exploitability(networks)}
        if len(policies) > 1:
            raise ValueError(
                f"report_exploitability must train a best response in {self._env.game}, which needs one module in "
                "all seats. Drop it."
            )
        if iteration % RESPONSE_INTERVAL:
            return {"exploitability": math.nan}
        match = trained_best_response(self._config, policies[ids[0]], RESPONSE_STEPS, RESPONSE_GAMES, seed)
        return {"exploitability": math.nan, "best_response_winnings": match["winnings"]}


def trained_best_response(config: Config, policy: Policy, steps: int, games: int, seed: int) -> dict[str, Any]:
    """Train PPO against `policy` in `config`'s game, and return the new player's report of a match between them."""
    blueprint, played = policy.actor.blueprint, evaluation_config(config)
    with closing(_evaluation_env(config)) as env:
        own: Any = AlgorithmConfig("PPO").environment(played.env, env_config=played.env_config).debugging(seed=seed)
        responder_spec = RLModuleSpec(model_config={"fcnet_hiddens": [128, 128], "fcnet_activation": "relu"})
        own.multi_agent(
            policies={
                RESPONDER: responder_spec,
                TARGET: RLModuleSpec(blueprint.module_class, model_config=blueprint.model_config),
            },
            policy_mapping_fn=partial(_responder_in_turn, len(env.possible_agents)),
            policies_to_train=[RESPONDER],
        )
        own.env_runners(env_to_module_connector=list(blueprint.connectors) or None)
        own.env_runners(num_envs_per_env_runner=128).training(
            gamma=1.0,
            train_batch_size_per_learner=4096,
            minibatch_size=256,
            num_epochs=3,
            use_kl_loss=False,
            lr=[[0, 2e-3], [steps, 2e-4]],
            entropy_coeff=[[0, 0.05], [steps, 0.0]],
        )
        with own.build() as algorithm:
            algorithm.set_weights({TARGET: policy.module.get_state()})
            while algorithm.train()["num_env_steps_sampled_lifetime"] < steps:
                pass
            responder = Policy(algorithm.learner_group.blueprints[RESPONDER], algorithm.get_weights()[RESPONDER])
        match = play_match(env, PolicyPlayer(responder), PolicyPlayer(policy, explore=True), games, seed)
        return {"steps": steps, **match}


def _responder_in_turn(seats: int, agent_id: int, episode: MultiAgentEpisode) -> str:
    return RESPONDER if agent_id == episode.number % seats else TARGET


def _evaluation_env(config: Config) -> Any:
    played = evaluation_config(config)
    return make_env(played.env, EnvContext(played.env_config))
