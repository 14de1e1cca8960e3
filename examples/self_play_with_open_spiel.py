"""Self-play written by hand: a callback adds a frozen snapshot of `main` whenever it beats the league.

The first opponent plays at random. For the same thing from the config alone, see self_play_league.py.
"""

import argparse
import time

import torch

import rl
from rl.arena import play_against

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--env", default="connect_four", help="an OpenSpiel game for two")
parser.add_argument("--algo", default="PPO", choices=["PPO", "APPO"])
parser.add_argument("--win-rate-threshold", type=float, default=0.9)
parser.add_argument(
    "--min-league-size", type=int, default=3, help="stop with this many modules, main and random included"
)
parser.add_argument("--stop-timesteps", type=int, default=2_000_000)
parser.add_argument("--num-env-runners", type=int, default=0)
parser.add_argument("--num-episodes-human-play", type=int, default=0, help="games to play against it afterwards")
parser.add_argument("--as-test", action="store_true", help="fail unless the league grows and no snapshot changes")
args = parser.parse_args()


def against(opponents):
    def mapping_fn(agent_id, episode):
        main_seat, draw = episode.id_ % 2, episode.id_ // 2
        return "main" if agent_id == main_seat else opponents[draw % len(opponents)]

    return mapping_fn


snapshots = {}


class SelfPlay(rl.Callbacks):
    def on_episode_end(self, *, episode, metrics_logger, **kwargs):
        won = sum(episode.get_rewards()[episode.id_ % 2]) > 0
        metrics_logger.log_value("win_rate", won, reduce="mean")

    def on_train_result(self, *, algorithm, result, **kwargs):
        if result["env_runners"]["win_rate"] > args.win_rate_threshold:
            name, main = f"main_v{len(snapshots) + 1}", algorithm.get_module("main")
            snapshots[name] = main.get_state()
            algorithm.add_module(
                name,
                rl.RLModuleSpec.from_module(main),
                weights=snapshots[name],
                new_agent_to_module_mapping_fn=against(list(snapshots)),
                new_should_module_be_updated=["main"],
            )
        result["league_size"] = 2 + len(snapshots)


config = (
    rl.AlgorithmConfig(args.algo)
    .environment(f"open_spiel:{args.env}", env_config={"egocentric": True})
    .env_runners(num_env_runners=args.num_env_runners, num_envs_per_env_runner=64)
    .multi_agent(
        policies={"main": None, "random": rl.RLModuleSpec(rl.RandomRLModule)},
        policy_mapping_fn=against(["random"]),
        policies_to_train=["main"],
    )
    .rl_module(model_config={"fcnet_hiddens": [128, 128], "fcnet_activation": "relu", "vf_share_layers": True})
    .training(lr=2e-3)
    .reporting(min_sample_timesteps_per_iteration=4096)
    .callbacks(SelfPlay)
    .debugging(seed=0)
)
if args.algo == "PPO":
    config.training(num_epochs=3, use_kl_loss=False)

started = time.perf_counter()
with config.build() as algo:
    size = steps = 0
    while size < args.min_league_size and steps < args.stop_timesteps:
        result = algo.train()
        size, steps = result["league_size"], result["num_env_steps_sampled_lifetime"]
        print(f"{steps:9,} steps: win rate {result['env_runners']['win_rate']:.2f}, league size {size}")
    for _ in range(2):  # Let the newest snapshot play while main goes on learning.
        algo.train()
    print(f"Took {time.perf_counter() - started:.1f} s.")

    if args.as_test:
        assert size >= args.min_league_size
        on_runners = algo.env_runner_group.foreach_env_runner(
            lambda runner: {name: module.get_state() for name, module in runner.modules.items()}
        )
        for weights in [algo.get_weights(), *on_runners]:
            for name, taken in snapshots.items():
                assert all(torch.equal(taken[key], weights[name][key]) for key in taken)
        assert not all(torch.equal(value, weights["main"][key]) for key, value in snapshots["main_v1"].items())

    main = algo.get_module("main")
    policy, env = rl.Policy(main.blueprint, main.get_state()), rl.OpenSpielEnv(args.env, egocentric=True)
    for game in range(args.num_episodes_human_play):
        play_against(env, policy, seat=game % 2, seed=game)
