"""Each library's way to run a race. As a program, it does one `Job`, which it is given as JSON.

The peers run it in their own environment, so each side imports its library only when it is called.
"""

import json
import math
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from benchmarks.jobs import MARK, Figures, Job, is_compiled
from benchmarks.race_workloads import ADAM_EPSILON, GAMMA, RACES, OnPolicy, Race

WARM_UP_ITERATIONS = 3  # SBX compiles again in the second, whose inputs have other types than the first's.
EVALUATION_EPISODES = 20


@dataclass(frozen=True)
class Training:
    advance: Callable[[], int]  # Runs an iteration, and gives the env steps so far.
    mean_return: Callable[[], float]  # Asked once, after the clock has stopped.
    is_compiled: Callable[[], bool] = lambda: True


def our_config(race: Race, seed: int) -> Any:
    import rl

    config = rl.AlgorithmConfig(race.algo).environment(race.env).debugging(seed=seed)
    config.training(train_batch_size_per_learner=race.batch, gamma=GAMMA)
    model: dict[str, Any] = {"fcnet_hiddens": [race.width] * 2}
    if isinstance(race, OnPolicy):
        config.env_runners(num_envs_per_env_runner=race.copies)
        config.training(
            minibatch_size=race.minibatch,
            num_epochs=race.epochs,
            lr=race.lr,
            lambda_=race.gae_lambda,
            clip_param=race.clip,
            entropy_coeff=race.entropy_coeff,
            vf_loss_coeff=1.0,
            use_kl_loss=False,
            grad_clip=race.grad_clip,
        )
        return config.rl_module(model_config=model | {"fcnet_activation": "tanh", "vf_share_layers": False})
    config.env_runners(num_envs_per_env_runner=1).reporting(min_sample_timesteps_per_iteration=race.iteration_steps)
    config.training(
        env_steps_per_update=race.round_steps,
        training_intensity=race.batch / race.steps_per_update,
        num_steps_sampled_before_learning_starts=race.warm_up,
        replay_buffer_config={"capacity": race.capacity},
        n_step=1,
        tau=race.tau,
        target_network_update_freq=0,
    )
    if race.algo == "SAC":
        config.training(actor_lr=race.lr, critic_lr=race.lr, alpha_lr=race.lr)
    else:
        config.training(lr=race.lr, double_q=False, dueling=False, grad_clip=race.dqn_grad_clip)
        config.training(td_error_loss_fn="huber", epsilon=[list(point) for point in race.epsilon])
    return config.rl_module(model_config=model | {"fcnet_activation": "relu"})


def ours(race: Race, seed: int) -> Training:
    """With the default `compile="auto"`, so the warm-up lasts until the library has chosen to compile."""
    algo, result = our_config(race, seed).build(), {}

    def advance() -> int:
        result.update(algo.train())
        return int(result["num_env_steps_sampled_lifetime"])

    return Training(
        advance,
        lambda: result["env_runners"].get("episode_return_mean", math.nan),
        lambda: is_compiled(result),
    )


def sbx(race: Race, seed: int) -> Training:
    """Its PPO clips each network's gradient alone. Its DQN clips none, and moves the target once per round."""
    import numpy as np
    import sbx
    from stable_baselines3.common.env_util import make_vec_env

    _keep_jax_programs()
    network = {"net_arch": [race.width] * 2, "optimizer_kwargs": {"eps": ADAM_EPSILON}}
    options = {"learning_rate": race.lr, "gamma": GAMMA, "policy_kwargs": network, "seed": seed}
    if isinstance(race, OnPolicy):
        model = sbx.PPO(
            "MlpPolicy",
            make_vec_env(race.env, race.copies),
            n_steps=race.batch // race.copies,
            batch_size=race.minibatch,
            n_epochs=race.epochs,
            gae_lambda=race.gae_lambda,
            clip_range=race.clip,
            ent_coef=race.entropy_coeff,
            vf_coef=1.0,
            max_grad_norm=race.grad_clip,
            **options,
        )
    else:
        options |= {"batch_size": race.batch, "train_freq": race.round_steps, "gradient_steps": race.gradient_steps}
        options |= {"learning_starts": race.warm_up, "buffer_size": race.capacity}
        if race.algo == "SAC":
            model = sbx.SAC("MlpPolicy", race.env, tau=race.tau, **options)
        else:
            tau = 1 - (1 - race.tau) ** race.gradient_steps
            model = sbx.DQN("MlpPolicy", race.env, tau=tau, target_update_interval=race.round_steps, **options)
            # Its own schedule starts anew with each call of learn().
            steps, chances = np.array(race.epsilon).T.copy()
            model.exploration_schedule = lambda _: float(np.interp(model.num_timesteps, steps, chances))
    return Training(
        lambda: model.learn(race.iteration_steps, reset_num_timesteps=False).num_timesteps,
        lambda: fmean(info["r"] for info in model.ep_info_buffer) if model.ep_info_buffer else math.nan,
    )


def rejax(race: Race, seed: int) -> Training:
    """Its env is gymnax's, compiled with the rest. It keeps no returns, so the last policy plays some episodes."""
    import jax
    import numpy as np

    _keep_jax_programs()
    algo = _rejax_algorithm(race)
    count = 1 if isinstance(race, OnPolicy) else race.iteration_steps
    train = jax.jit(lambda state: jax.lax.fori_loop(0, count, lambda _, state: algo.train_iteration(state), state))
    # Without weak types, the first state is like all later ones, and one compilation serves them all.
    state = jax.tree.map(lambda leaf: jax.numpy.asarray(np.asarray(leaf)), algo.init_state(jax.random.PRNGKey(seed)))

    def advance() -> int:
        nonlocal state
        state = jax.block_until_ready(train(state))
        return int(state.global_step)

    return Training(advance, lambda: float(algo.eval_callback(algo, state, state.rng)[1].mean()))


def _rejax_algorithm(race: Race) -> Any:
    """It clips gradients by value. Its PPO also clips the value's change, and its DQN has a squared loss."""
    import rejax

    hiddens, options = (race.width,) * 2, {"env": race.env, "learning_rate": race.lr, "gamma": GAMMA}
    if isinstance(race, OnPolicy):
        return rejax.PPO.create(
            num_envs=race.copies,
            num_steps=race.batch // race.copies,
            num_minibatches=race.batch // race.minibatch,
            num_epochs=race.epochs,
            gae_lambda=race.gae_lambda,
            clip_eps=race.clip,
            ent_coef=race.entropy_coeff,
            vf_coef=2.0,  # It halves the squared error.
            max_grad_norm=race.grad_clip,
            agent_kwargs={"activation": "tanh", "hidden_layer_sizes": hiddens},
            **options,
        )
    # It updates after each step of all its envs, so only more envs give it fewer updates than steps.
    options |= {"num_envs": race.steps_per_update, "batch_size": race.batch, "polyak": 1 - race.tau}
    options |= {"fill_buffer": race.warm_up, "buffer_size": race.capacity, "agent_kwargs": {"activation": "relu"}}
    if race.algo == "SAC":
        return rejax.SAC.create(hidden_layer_sizes=hiddens, **options)
    (_, first), (steps, last) = race.epsilon
    options |= {"eps_start": first, "eps_end": last, "total_timesteps": steps, "exploration_fraction": 1.0}
    algo = rejax.DQN.create(ddqn=False, max_grad_norm=race.dqn_grad_clip, **options)
    return algo.replace(agent=algo.agent.clone(hidden_layer_sizes=hiddens))  # create() takes no sizes.


def _keep_jax_programs() -> None:
    """Later rounds then start sooner, as RLtools' do."""
    import jax

    jax.config.update("jax_compilation_cache_dir", f"{tempfile.gettempdir()}/jax")
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def rltools(race: Race, seed: int) -> Training:
    """It gives Python no returns, and counting them would slow its env, so the last policy plays some episodes."""
    import gymnasium as gym
    import numpy as np

    seeds = np.random.default_rng(seed)

    def make_env() -> Any:
        env = gym.wrappers.RescaleAction(gym.make(race.env), np.float32(-1), np.float32(1))
        env.reset(seed=int(seeds.integers(2**31)))
        return env

    state, steps = _rltools_module(race, make_env).State(seed), 0

    def advance() -> int:
        nonlocal steps
        for _ in range(1 if isinstance(race, OnPolicy) else race.iteration_steps):
            state.step()
        steps += race.iteration_steps
        return steps

    def play() -> float:
        env, total, over = make_env(), 0.0, False
        obs, _ = env.reset()
        while not over:
            obs, reward, terminated, truncated, _ = env.step(state.action(obs.astype(np.float32)).clip(-1, 1))
            total, over = total + float(reward), terminated or truncated
        return total

    return Training(advance, lambda: fmean(play() for _ in range(EVALUATION_EPISODES)))


def _rltools_module(race: Race, make_env: Callable[[], Any]) -> Any:
    """Its PPO has an approximate tanh and clips no gradient. Its SAC spreads a round's updates over the round."""
    import rltools

    options = {"enable_evaluation": False, "GAMMA": GAMMA, "OPTIMIZER_ALPHA": race.lr}
    options |= {"OPTIMIZER_EPSILON": ADAM_EPSILON, "STEP_LIMIT": 10**9}
    # It keeps one build for each name.
    options["interface_name"] = "".join(letter if letter.isalnum() else "_" for letter in repr(race))
    for network in "ACTOR", "CRITIC":
        options |= {f"{network}_HIDDEN_DIM": race.width, f"{network}_NUM_LAYERS": 3}  # With the output layer.
        options[f"{network}_ACTIVATION_FUNCTION"] = "FAST_TANH" if isinstance(race, OnPolicy) else "RELU"
    if isinstance(race, OnPolicy):
        return rltools.PPO(
            make_env,
            N_ENVIRONMENTS=race.copies,
            ON_POLICY_RUNNER_STEPS_PER_ENV=race.batch // race.copies,
            BATCH_SIZE=race.minibatch,
            N_EPOCHS=race.epochs,
            LAMBDA=race.gae_lambda,
            EPSILON_CLIP=race.clip,
            ACTION_ENTROPY_COEFFICIENT=race.entropy_coeff,
            INITIAL_ACTION_STD=1.0,
            **options,
        )
    return rltools.SAC(
        make_env,
        ACTOR_BATCH_SIZE=race.batch,
        CRITIC_BATCH_SIZE=race.batch,
        ACTOR_TRAINING_INTERVAL=race.steps_per_update,
        CRITIC_TRAINING_INTERVAL=race.steps_per_update,
        CRITIC_TARGET_UPDATE_INTERVAL=race.steps_per_update,
        CRITIC_POLYAK=1 - race.tau,
        N_WARMUP_STEPS=max(race.warm_up, race.batch),
        REPLAY_BUFFER_CAP=race.capacity,
        ALPHA=1.0,
        **options,
    )


def measure(training: Training, job: Job) -> Figures:
    """The rate over whole iterations after the warm-up, and the clock's time at their start and end."""
    for _ in range(WARM_UP_ITERATIONS):
        first_steps = training.advance()
    deadline = time.time() + job.wait_s
    while not training.is_compiled() and time.time() < deadline:
        first_steps = training.advance()
    compiled, first = training.is_compiled(), time.time()
    while True:
        steps, last = training.advance(), time.time()
        if last - first >= job.seconds:
            break
    return {
        "rate": (steps - first_steps) / (last - first),
        "return": float(training.mean_return()),
        "steps": float(steps),
        "first_s": first,
        "last_s": last,
        "compiled": float(compiled),
    }


SIDES = {"rl": ours, "sbx": sbx, "rejax": rejax, "rltools": rltools}

if __name__ == "__main__":
    job = Job(**json.loads(sys.argv[1]))
    training = SIDES[job.side](replace(RACES[job.workload], **job.changes), job.seed)
    print(MARK + json.dumps(measure(training, job)))
