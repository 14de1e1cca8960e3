"""RLlib's settings that we do not have under the same name: renamed, without effect, or refused."""

import sys
import warnings
from pathlib import Path
from typing import Any

from rl.compat import refusals
from rl.config.setting import is_search_space

CONFIG_METHODS = [
    "environment",
    "env_runners",
    "rollouts",
    "learners",
    "training",
    "rl_module",
    "multi_agent",
    "callbacks",
    "evaluation",
    "offline_data",
    "reporting",
    "fault_tolerance",
    "debugging",
    "framework",
    "resources",
    "experimental",
    "exploration",
    "overrides",
]

RENAMED = {
    "num_rollout_workers": "num_env_runners",
    "num_workers": "num_env_runners",
    "num_envs_per_worker": "num_envs_per_env_runner",
    "num_cpus_per_worker": "num_cpus_per_env_runner",
    "num_gpus_per_worker": "num_gpus_per_env_runner",
    "num_learner_workers": "num_learners",
    "num_cpus_per_learner_worker": "num_cpus_per_learner",
    "num_gpus_per_learner_worker": "num_gpus_per_learner",
    "evaluation_num_workers": "evaluation_num_env_runners",
    "evaluation_num_episodes": "evaluation_duration",
    "sgd_minibatch_size": "minibatch_size",
    "mini_batch_size_per_learner": "minibatch_size",
    "num_sgd_iter": "num_epochs",
    "shuffle_sequences": "shuffle_batch_per_epoch",
    "model_config_dict": "model_config",
    "recreate_failed_workers": "restart_failed_env_runners",
    "recreate_failed_env_runners": "restart_failed_env_runners",
    "worker_restore_timeout_s": "env_runner_restore_timeout_s",
    "sample_batch_size": "rollout_fragment_length",
    "learning_starts": "num_steps_sampled_before_learning_starts",
    "timesteps_per_iteration": "min_sample_timesteps_per_iteration",
    "min_sample_timesteps_per_reporting": "min_sample_timesteps_per_iteration",
    "min_iter_time_s": "min_time_s_per_iteration",
    "min_time_s_per_reporting": "min_time_s_per_iteration",
    "metrics_smoothing_episodes": "metrics_num_episodes_for_smoothing",
    "custom_eval_function": "custom_evaluation_function",
    "optimization": "optimization_config",
    "policy_model": "policy_model_config",
    "Q_model": "q_model_config",
}
# What RLlib calls a setting in a dict or as an attribute, beside the keyword.
SYNONYMS = {
    "lambda": "lambda_",
    "input": "input_",
    "callbacks": "callbacks_class",
    "framework": "framework_str",
    **{
        f"_{name}": name
        for name in [
            "env_to_module_connector",
            "module_to_env_connector",
            "learner_connector",
            "learner_class",
            "model_config",
            "rl_module_spec",
            "train_batch_size_per_learner",
        ]
    },
}
# These keep their own value, and are folded into ours when the algorithm is built.
SUPERSEDED = {
    "train_batch_size": "train_batch_size_per_learner",
    "model": "rl_module(model_config=...)",
    "num_gpus": "learners(num_gpus_per_learner=...)",
    "lr_schedule": "lr",
    "entropy_coeff_schedule": "entropy_coeff",
}

# The old stack's settings, which `old_stack/settings.py` folds into these.
FOLDED = {
    "exploration_config": "DQN's epsilon",
    "optimization_config": "actor_lr, critic_lr and alpha_lr",
    "hiddens": "model_config's head_fcnet_hiddens",
    "horizon": "max_episode_steps",
    "observation_filter": "the connector MeanStdFilter",
    "preprocessor_pref": "atari_preprocessing",
    "use_gae": "lambda_, which is 1 without it",
    **dict.fromkeys(["policy_model_config", "q_model_config"], "the layers of that network of SAC's"),
    **dict.fromkeys(["vf_share_layers", "_disable_preprocessor_api"], "that option of the model"),
    **dict.fromkeys(
        ["buffer_size", "prioritized_replay", "prioritized_replay_alpha", "prioritized_replay_beta"],
        "a part of replay_buffer_config",
    ),
}
# Two attributes of a config. The first is False for a script that was written for the old stack. The second is False
# for a config that the first release saved, whose networks were built without the settings above.
OLD_STACK_FLAG, FOLDS = "enable_rl_module_and_learner", "_folds_old_settings"

EXPLORATION = "DQN explores epsilon-greedily, and the others sample their policy. Put intrinsic rewards in a connector."
EXPLORATIONS = ("EpsilonGreedy", "StochasticSampling")
FILTER = "Give 'MeanStdFilter', or write it as an rl.Connector."
FILTERS = ("NoFilter", "MeanStdFilter", "ConcurrentMeanStdFilter")
_ENDS = "End each episode in the env. A truncation is bootstrapped, and a termination is not."
_LOSS = "Subclass the algorithm's learner, and override compute_loss_for_module."
_ACTIONS = "Change actions in a gymnasium.ActionWrapper, or in your env's step()."
# By setting: the value at which it changes nothing, and what to do in place of any other.
REFUSED: dict[str, tuple[Any, str]] = {
    "framework_str": ("torch", refusals.TORCH),
    "custom_preprocessor": (None, refusals.WRAPPER),
    "soft_horizon": (False, _ENDS),
    "no_done_at_end": (False, _ENDS),
    "eager": (False, refusals.TORCH),
    "custom_action_dist": (None, "Set self.action_dist_cls in your RLModule's setup()."),
    "use_attention": (False, refusals.MODULE),
    "learner_only": (False, "Put the network inside the module that uses it, and its loss in the Learner."),
    "env_runner_cls": (None, refusals.RUNNER),
    "module_to_env_connector": (None, _ACTIONS),
    "add_default_connectors_to_env_to_module_pipeline": (True, refusals.PIPELINE),
    "add_default_connectors_to_module_to_env_pipeline": (True, refusals.PIPELINE),
    "add_default_connectors_to_learner_pipeline": (True, refusals.PREPARE),
    "observation_fn": (None, "Use a MultiAgentObservationPreprocessor."),
    "count_steps_by": ("env_steps", "Batches count env steps. Divide train_batch_size_per_learner by the agents."),
    "offline_evaluation_interval": (None, "Set evaluation_interval: without an env, it evaluates on the data."),
    "offline_data_class": (None, refusals.OFFLINE),
    "prelearner_class": (None, refusals.OFFLINE),
    "input_read_sample_batches": (False, refusals.OFFLINE),
    "use_critic": (True, _LOSS),
    "vtrace": (True, "IMPALA and APPO always use V-trace. Use PPO for GAE."),
    "lagrangian": (False, "CQL's penalty has the fixed weight min_q_weight. Drop it."),
    "burn_in_len": (0, "A replayed sequence starts from its stored state. Drop it."),
    "bc_logstd_coeff": (0, _LOSS),
    "burnin_len": (0, "A sequence starts from its episode's start. Drop it."),
    "custom_stats_cls_lookup": (None, "Log with reduce='item_series', and reduce the list in on_train_result."),
    "_torch_grad_scaler_class": (None, "Training is in float32. Drop it."),
}

# Without these, training differs from the old stack's. `rl migrate` lists them.
_CHANGES_TRAINING = {
    "the optimiser is Adam with its usual constants. Override Learner.configure_optimizers_for_module": """
        opt_type decay momentum adam_epsilon _separate_vf_optimizer _lr_vf""",
    "nothing runs between sampling and learning. Override Learner.prepare_batch": """
        before_learn_on_batch sample_collector postprocess_inputs""",
    "IMPALA keeps no replay. APPO trains on each batch several times": "replay_proportion replay_buffer_num_slots",
    "the replay's beta is constant": "final_prioritized_replay_beta prioritized_replay_beta_annealing_timesteps",
    "training draws and records nothing. Use `rl play`, or a Gymnasium wrapper": "render_env monitor record_env",
    "custom metrics come as their mean, minimum and maximum. Use episode.hist_data": "keep_per_episode_custom_metrics",
    "policies are evaluated in an env, or by their fit to the data": "off_policy_estimation_methods input_evaluation",
    "a model does not get them. Use the connector PrevActionsPrevRewards": """
        lstm_use_prev_action lstm_use_prev_reward lstm_use_prev_action_reward""",
}
CHANGES_TRAINING = {name: reason for reason, names in _CHANGES_TRAINING.items() for name in names.split()}
_NO_EFFECT = {
    **_CHANGES_TRAINING,
    "the algorithm always runs on PyTorch, with modules and learners": """
        _enable_rl_module_api _enable_new_api_stack _enable_learner_api enable_connectors eager_tracing use_pytorch
        eager_max_retraces tf_session_args local_tf_session_args enable_tf1_exec_eagerly
        _tf_policy_handles_more_than_one_loss _use_trajectory_view_api _disable_execution_plan_api""",
    "RLlib's current API ignores it too": """
        optimizer remote_worker_envs remote_env_batch_wait_ms compress_observations
        policy_map_capacity policy_map_cache _fake_gpus fake_sampler policy_states_are_swappable sample_async
        use_worker_filter_stats update_worker_filter_stats synchronize_filters sampler_perf_stats_ema_coef
        num_multi_gpu_tower_stacks minibatch_buffer_size simple_optimizer _disable_action_flattening lagrangian_thresh
        _disable_initialize_loss_from_dummy_batch categorical_distribution_temperature ope_split_batch_by_episode
        worker_side_prioritization prioritized_replay_eps replay_mode use_state_preprocessor auto_wrap_old_gym_envs
        num_aggregation_workers collect_metrics_timeout logger_config logger_creator memory_per_worker""",
    "env_runners(max_lag=...) decides how far sampling runs ahead, and each update's weights are sent at once": """
        broadcast_interval learner_queue_size learner_queue_timeout timeout_s_sampler_manager simple_queue_size
        timeout_s_aggregator_manager num_gpu_loader_threads num_aggregator_actors_per_learner use_circular_buffer
        max_requests_in_flight_per_aggregator_actor max_requests_in_flight_per_learner use_env_runner_state_server
        max_requests_in_flight_per_env_runner env_runner_state_server_max_concurrency merge_env_runner_states
        broadcast_env_runner_states never_skip_update min_train_timesteps_per_iteration""",
    "a failed runner is replaced at once, up to max_consecutive_env_runner_failures times in a row": """
        ignore_env_runner_failures ignore_worker_failures max_num_env_runner_restarts max_num_worker_restarts
        delay_between_env_runner_restarts_s restart_failed_sub_environments env_runner_health_probe_timeout_s
        num_consecutive_env_runner_failures_tolerance validate_env_runners_after_construction
        validate_workers_after_construction evaluation_unhealthy_workers_timeout_s
        evaluation_error_after_n_consecutive_skips""",
    "this algorithm does not read it": """
        epsilon beta vf_coeff moving_average_sqd_adv_norm_start moving_average_sqd_adv_norm_update_rate
        _env_runners_only _skip_learners _use_beta_distribution _deterministic_loss""",
    "the spaces come from the env, or from an RLModuleSpec": "observation_space action_space",
    "workers reserve only CPUs and GPUs, and inherit Ray's environment": """
        placement_strategy num_cpus_for_main_process num_cpus_for_local_worker num_cpus_for_driver
        custom_resources_for_main_process
        custom_resources_per_env_runner custom_resources_per_worker custom_resources_per_learner local_gpu_idx
        extra_python_environs_for_driver extra_python_environs_for_worker""",
    "only a learner's modules are compiled, and a step with a non-finite gradient is always skipped": """
        torch_compile_learner_what_to_compile torch_compile_worker torch_compile_worker_dynamo_backend
        torch_compile_worker_dynamo_mode torch_ddp_kwargs torch_skip_nan_gradients""",
    "data is streamed as docs/offline.md describes": """
        input_read_method input_read_method_kwargs input_read_episodes input_read_batch_size input_compress_columns
        materialize_data materialize_mapped_data map_batches_kwargs iter_batches_kwargs prelearner_buffer_class
        prelearner_buffer_kwargs prelearner_module_synch_period dataset_num_iters_per_learner shuffle_buffer_size
        output_compress_columns output_max_file_size output_max_rows_per_file output_write_episodes
        output_write_remaining_data output_write_method output_write_method_kwargs""",
    "there is nothing here for it to change": """
        log_level log_sys_usage log_gradients disable_env_checking is_atari action_mask_key create_local_env_runner
        create_env_on_local_worker create_env_on_driver episode_lookback_horizon episodes_to_numpy _validate_config
        _use_msgpack_checkpoints export_native_model_files checkpoint_trainable_policies_only
        metrics_episode_collection_timeout_s evaluation_force_reset_envs_before_iteration in_evaluation
        always_attach_evaluation_results evaluation_auto_duration_min_env_steps_per_sample
        evaluation_auto_duration_max_env_steps_per_sample""",
}
NO_EFFECT = {name: reason for reason, names in _NO_EFFECT.items() for name in names.split()}

NotProvided: Any = type("NotProvided", (), {"__doc__": "A setting that is given this value is left as it is."})
_said: set[str] = set()
_LIBRARY = str(Path(__file__).parent.parent / "_")[:-1]


class CompatWarning(UserWarning):
    """A spelling was translated, or a setting does nothing."""


def say_once(text: str) -> None:
    """Warn once per process, pointing at the user's own line."""
    if text not in _said:
        _said.add(text)
        frame, level = sys._getframe(), 1
        while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARY):
            frame, level = frame.f_back, level + 1
        warnings.warn(text, CompatWarning, stacklevel=level)


def translated(old: str, new: str) -> None:
    say_once(f"{old} is an old spelling, and is taken as {new}.")


def no_effect(name: str, reason: str) -> None:
    say_once(f"{name} has no effect here: {reason}.")


def refusal_of(name: str, value: Any) -> str | None:
    """Why this value of this setting is refused, if it is."""
    if name == "evaluation_duration" and value == "auto":
        return "evaluation_duration='auto' is not supported. Give a number of episodes or timesteps."
    neutral, advice = REFUSED.get(SYNONYMS.get(name, name), (value, ""))
    if value is neutral or is_search_space(value) or value == neutral:
        return None
    shown = getattr(value, "__name__", None) or f"{value!r:.60}"
    return f"{name.removesuffix('_str')}={shown} is not supported. {advice}"


def require_supported(name: str, value: Any) -> None:
    if refusal := refusal_of(name, value):
        raise ValueError(refusal)
