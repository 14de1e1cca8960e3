"""What `rl train` sets before the user's `--set`."""

from typing import Any

from rl.algorithms.algorithm_config import AlgorithmConfig
from rl.env.registry import OPEN_SPIEL_PREFIX
from rl.presets import preset

BOARD_WINDOW, LONGEST_OPENING = 4, 10
# The env steps over which a game's learning rate and entropy bonus fall, unless --stop-steps gives the number.
DEFAULT_HORIZON, SEARCH_HORIZON = 12_000_000, 1_800_000
SYMMETRIES = {
    "connect_four": ["mirror"],
    "othello": ["transpose", "half_turn"],
    "tic_tac_toe": ["mirror", "transpose"],
}


def default_config(algo: str, env: str, stop_steps: int | None) -> AlgorithmConfig:
    config = AlgorithmConfig(algo).environment(env)
    if config.default_algo in ("BC", "MARWIL", "IQL", "CQL", "TD3BC"):
        config.evaluation(evaluation_interval=1)  # They play no other episodes.
    elif env.startswith(OPEN_SPIEL_PREFIX):
        from rl.env.open_spiel import OpenSpielEnv

        game = OpenSpielEnv(env.removeprefix(OPEN_SPIEL_PREFIX))
        if config.default_algo == "PPO" and game.is_exploitable:
            return preset("ppo-equilibrium", steps=stop_steps).environment(env)
        _set_up_game(config, game, stop_steps)
    return config


def _set_up_game(config: AlgorithmConfig, env: Any, stop_steps: int | None) -> None:
    if len(env.possible_agents) > 1:
        opening = min(env.game.max_game_length() // 2, LONGEST_OPENING) * env.hides_nothing
        config.environment(env_config={"egocentric": True, "random_opening": opening})
        config.evaluation(evaluation_config={"env_config": {"egocentric": True}})
        config.self_play(self_play_ratio=0.9, snapshot_win_rate=None, snapshot_interval=40, max_league_size=20)

    # One wide, unpadded convolution learns a board game sooner than deep padded ones, at a third of their cost.
    is_board = len(env.board_shape) == 3 and min(env.board_shape[1:]) > BOARD_WINDOW
    searches = config.default_algo == "AlphaZero"
    filters = 128 if searches else 96
    board = {"conv_filters": [[filters, BOARD_WINDOW, 1, "valid"]], "channels_first": True} if is_board else {}
    replays = config.default_algo in ("DQN", "SAC")
    model = {"fcnet_hiddens": [128, 128], "fcnet_activation": "relu", **board}
    if searches:  # At its learning rate, two in five units after the convolution would otherwise die.
        model["fcnet_use_layernorm"] = True
    config.rl_module(model_config=model if replays else {**model, "vf_share_layers": True})
    if searches:
        _set_up_search(config, env, stop_steps or SEARCH_HORIZON)
        return
    horizon = stop_steps or DEFAULT_HORIZON
    config.env_runners(num_envs_per_env_runner=256)
    config.training(gamma=0.99 if env.pays_on_the_way else 1.0, grad_clip=1.0)
    if config.default_algo == "PPO":
        # A large entropy bonus keeps the games varied; without it both sides rehearse a few lines.
        config.training(
            train_batch_size_per_learner=8192,
            minibatch_size=512,
            num_epochs=2,
            lambda_=0.7,
            vf_loss_coeff=2.0,
            use_kl_loss=False,
            lr=[[0, 2.5e-3], [horizon, 1e-4]],
            entropy_coeff=[[0, 0.15], [horizon, 0.06]],
        )
    elif replays:
        config.training(env_steps_per_update=256, training_intensity=8, n_step=1)
        config.reporting(min_sample_timesteps_per_iteration=8192)
    else:
        config.training(train_batch_size_per_learner=1024).reporting(min_sample_timesteps_per_iteration=8192)


def _set_up_search(config: AlgorithmConfig, env: Any, horizon: int) -> None:
    symmetries = SYMMETRIES.get(env.game.get_type().short_name, [])
    config.training(lr=[[0, 3e-3], [horizon / 2, 1e-3], [horizon, 5e-5]], symmetries=symmetries)
