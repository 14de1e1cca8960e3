# Every example, as a test. tests/test_examples.py reads this file and runs each entry:
# `make test` the small and medium ones, and `make test-large` the large ones.

py_test(
    name = "cartpole_ppo",
    size = "small",
    srcs = ["examples/cartpole_ppo.py"],
    args = ["--as-test"],
    main = "examples/cartpole_ppo.py",
    tags = ["ppo"],
)

py_test(
    name = "multi_agent_cartpole",
    size = "small",
    srcs = ["examples/multi_agent_cartpole.py"],
    args = ["--as-test"],
    main = "examples/multi_agent_cartpole.py",
    tags = ["ppo", "multi_agent"],
)

py_test(
    name = "multi_agent_cartpole_impala",
    size = "small",
    srcs = ["examples/multi_agent_cartpole.py"],
    args = ["--algo=IMPALA", "--as-test"],
    main = "examples/multi_agent_cartpole.py",
    tags = ["impala", "multi_agent"],
)

py_test(
    name = "multi_agent_cartpole_appo",
    size = "large",
    srcs = ["examples/multi_agent_cartpole.py"],
    args = ["--algo=APPO", "--num-env-runners=1", "--as-test"],
    main = "examples/multi_agent_cartpole.py",
    tags = ["appo", "multi_agent", "ray"],
)

py_test(
    name = "multi_agent_cartpole_two_learners",
    size = "large",
    srcs = ["examples/multi_agent_cartpole.py"],
    args = ["--num-env-runners=2", "--num-learners=2", "--as-test"],
    main = "examples/multi_agent_cartpole.py",
    tags = ["ppo", "multi_agent", "ray"],
)

py_test(
    name = "custom_module_and_loss",
    size = "small",
    srcs = ["examples/custom_module_and_loss.py"],
    args = ["--as-test"],
    main = "examples/custom_module_and_loss.py",
    tags = ["ppo"],
)

py_test(
    name = "compiled_custom_loss",
    size = "small",
    srcs = ["examples/compiled_custom_loss.py"],
    args = ["--as-test"],
    main = "examples/compiled_custom_loss.py",
    tags = ["ppo"],
)

py_test(
    name = "fit_and_resume",
    size = "small",
    srcs = ["examples/fit_and_resume.py"],
    args = ["--as-test"],
    main = "examples/fit_and_resume.py",
    tags = ["ppo"],
)

py_test(
    name = "custom_algorithm",
    size = "small",
    srcs = ["examples/custom_algorithm.py"],
    args = ["--as-test"],
    main = "examples/custom_algorithm.py",
    tags = ["reinforce"],
)

py_test(
    name = "ppo_with_torch_lr_schedulers",
    size = "small",
    srcs = ["examples/ppo_with_torch_lr_schedulers.py"],
    args = ["--as-test"],
    main = "examples/ppo_with_torch_lr_schedulers.py",
    tags = ["ppo"],
)

py_test(
    name = "alphazero_tic_tac_toe",
    size = "medium",
    srcs = ["examples/alphazero_tic_tac_toe.py"],
    args = ["--as-test"],
    main = "examples/alphazero_tic_tac_toe.py",
    tags = ["alphazero", "self_play"],
)

py_test(
    name = "kuhn_poker_equilibrium",
    size = "medium",
    srcs = ["examples/kuhn_poker_equilibrium.py"],
    args = ["--as-test"],
    main = "examples/kuhn_poker_equilibrium.py",
    tags = ["ppo", "self_play"],
)

py_test(
    name = "self_play_with_open_spiel_ppo",
    size = "medium",
    srcs = ["examples/self_play_with_open_spiel.py"],
    args = [
        "--algo=PPO",
        "--env=connect_four",
        "--win-rate-threshold=0.9",
        "--num-episodes-human-play=0",
        "--min-league-size=3",
        "--as-test",
    ],
    main = "examples/self_play_with_open_spiel.py",
    tags = ["ppo", "self_play"],
)

py_test(
    name = "self_play_with_open_spiel_appo",
    size = "medium",
    srcs = ["examples/self_play_with_open_spiel.py"],
    args = [
        "--algo=APPO",
        "--env=connect_four",
        "--win-rate-threshold=0.9",
        "--num-episodes-human-play=0",
        "--min-league-size=3",
        "--as-test",
    ],
    main = "examples/self_play_with_open_spiel.py",
    tags = ["appo", "self_play"],
)

py_test(
    name = "self_play_league",
    size = "small",
    srcs = ["examples/self_play_league.py"],
    args = ["--as-test"],
    main = "examples/self_play_league.py",
    tags = ["ppo", "self_play"],
)

py_test(
    name = "connectors",
    size = "medium",
    srcs = ["examples/connectors.py"],
    args = ["--as-test"],
    main = "examples/connectors.py",
    tags = ["ppo", "spaces"],
)

py_test(
    name = "lstm_appo",
    size = "large",
    srcs = ["examples/connectors.py"],
    args = ["lstm", "--algo=APPO", "--as-test"],
    main = "examples/connectors.py",
    tags = ["appo", "spaces"],
)

py_test(
    name = "lstm_impala",
    size = "large",
    srcs = ["examples/connectors.py"],
    args = ["lstm", "--algo=IMPALA", "--as-test"],
    main = "examples/connectors.py",
    tags = ["impala", "spaces"],
)

py_test(
    name = "action_masking",
    size = "small",
    srcs = ["examples/action_masking.py"],
    args = ["--as-test"],
    main = "examples/action_masking.py",
    tags = ["ppo", "spaces"],
)

py_test(
    name = "images_and_dicts",
    size = "small",
    srcs = ["examples/images_and_dicts.py"],
    args = ["--as-test"],
    main = "examples/images_and_dicts.py",
    tags = ["ppo", "spaces"],
)

py_test(
    name = "centralized_critic",
    size = "small",
    srcs = ["examples/centralized_critic.py"],
    args = ["--as-test"],
    main = "examples/centralized_critic.py",
    tags = ["ppo", "multi_agent"],
)

py_test(
    name = "shared_encoder",
    size = "small",
    srcs = ["examples/shared_encoder.py"],
    args = ["--as-test"],
    main = "examples/shared_encoder.py",
    tags = ["ppo", "multi_agent"],
)

py_test(
    name = "pettingzoo_envs",
    size = "small",
    srcs = ["examples/pettingzoo_envs.py"],
    args = ["--as-test"],
    main = "examples/pettingzoo_envs.py",
    tags = ["ppo", "multi_agent"],
)

py_test(
    name = "tune_sweep",
    size = "medium",
    srcs = ["examples/tune_sweep.py"],
    args = ["--as-test"],
    main = "examples/tune_sweep.py",
    tags = ["ppo", "ray", "tune"],
)

py_test(
    name = "tune_pbt",
    size = "large",
    srcs = ["examples/tune_pbt.py"],
    args = ["--as-test"],
    main = "examples/tune_pbt.py",
    tags = ["ppo", "ray", "tune"],
)

py_test(
    name = "weight_store_rl",
    size = "large",
    srcs = ["examples/weight_store_rl.py"],
    args = ["--as-test"],
    main = "examples/weight_store_rl.py",
    tags = ["ray"],
)

py_test(
    name = "llm_reverse_text",
    size = "medium",
    srcs = ["examples/llm_reverse_text.py"],
    args = ["--as-test"],
    main = "examples/llm_reverse_text.py",
    tags = ["grpo", "llm"],
)

py_test(
    name = "llm_multi_turn_agents",
    size = "medium",
    srcs = ["examples/llm_multi_turn_agents.py"],
    args = ["--as-test"],
    main = "examples/llm_multi_turn_agents.py",
    tags = ["grpo", "llm"],
)

py_test(
    name = "llm_own_agent",
    size = "large",
    srcs = ["examples/llm_own_agent.py"],
    args = ["--as-test"],
    main = "examples/llm_own_agent.py",
    tags = ["grpo", "llm"],
)

py_test(
    name = "llm_self_play",
    size = "large",
    srcs = ["examples/llm_self_play.py"],
    args = ["--as-test"],
    main = "examples/llm_self_play.py",
    tags = ["grpo", "llm", "self_play"],
)

py_test(
    name = "llm_digit_sums",
    size = "large",
    srcs = ["examples/llm_digit_sums.py"],
    args = ["--as-test"],
    main = "examples/llm_digit_sums.py",
    tags = ["grpo", "llm", "download"],
)

py_test(
    name = "clone_and_fine_tune",
    size = "medium",
    srcs = ["examples/clone_and_fine_tune.py"],
    args = ["--as-test"],
    main = "examples/clone_and_fine_tune.py",
    tags = ["bc", "ppo", "offline"],
)

py_test(
    name = "curriculum",
    size = "small",
    srcs = ["examples/curriculum.py"],
    args = ["--as-test"],
    main = "examples/curriculum.py",
    tags = ["ppo"],
)

py_test(
    name = "external_simulator",
    size = "small",
    srcs = ["examples/external_simulator.py"],
    args = ["--as-test"],
    main = "examples/external_simulator.py",
    tags = ["ppo"],
)

py_test(
    name = "batched_simulator",
    size = "small",
    srcs = ["examples/batched_simulator.py"],
    args = ["--as-test"],
    main = "examples/batched_simulator.py",
    tags = ["ppo"],
)

py_test(
    name = "pqn",
    size = "small",
    srcs = ["examples/pqn.py"],
    args = ["--as-test"],
    main = "examples/pqn.py",
    tags = ["dqn"],
)

py_test(
    name = "curiosity_rnd",
    size = "small",
    srcs = ["examples/curiosity_rnd.py"],
    args = ["--as-test"],
    main = "examples/curiosity_rnd.py",
    tags = ["dqn"],
)

py_test(
    name = "offline_then_online",
    size = "large",
    srcs = ["examples/offline_then_online.py"],
    args = ["--as-test"],
    main = "examples/offline_then_online.py",
    tags = ["iql", "offline"],
)
