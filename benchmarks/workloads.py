"""What is measured. Anything not named here is at RLlib's default, on every side."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    env: str
    copies: int
    batch: int
    minibatch: int | None
    epochs: int
    lr: float
    hiddens: tuple[int, ...]
    shared: bool
    target: float  # Times RLlib's rate.
    algo: str = "PPO"
    lstm: bool = False
    vector_env: bool = False
    activation: str = "tanh"
    agents: int = 0  # If set, each env holds that many copies, whose agents share one module. Only we run this.
    gpu: bool = False
    sb3_target = None

    @property
    def game(self) -> str | None:
        return self.env.removeprefix("open_spiel:") if self.env.startswith("open_spiel:") else None

    @property
    def peers(self) -> list[str]:
        return ["rllib"] if self.game or self.lstm or self.algo != "PPO" else ["rllib", "sb3"]

    def training(self) -> dict[str, object]:
        """The keywords of `training()`, which we and RLlib spell alike."""
        common = {
            "train_batch_size_per_learner": self.batch,
            "lr": self.lr,
            "gamma": 0.99,
            "num_epochs": self.epochs,
        }
        if self.algo == "APPO":
            return common | {
                "clip_param": 0.4,
                "vf_loss_coeff": 0.5,
                "entropy_coeff": 0.01,
                "grad_clip": 40.0,
                "use_kl_loss": False,
                "circular_buffer_num_batches": 8,
                "circular_buffer_iterations_per_batch": 2,
                "target_network_update_freq": 2,
            }
        return common | {
            "minibatch_size": self.minibatch,
            "lambda_": 1.0,
            "clip_param": 0.3,
            "vf_clip_param": 10.0,
            "vf_loss_coeff": 0.01,
            "entropy_coeff": 0.0,
            "use_kl_loss": True,
            "kl_coeff": 0.2,
            "kl_target": 0.01,
            "grad_clip": None,
        }

    def env_runners(self) -> dict[str, object]:
        return {
            "num_env_runners": int(self.algo == "APPO"),
            "num_envs_per_env_runner": self.copies,
            "rollout_fragment_length": 50 if self.algo == "APPO" else "auto",
            **({"gym_env_vectorize_mode": "vector_entry_point"} if self.vector_env else {}),
        }

    def model(self) -> dict[str, object]:
        memory = {"use_lstm": True, "lstm_cell_size": 64, "max_seq_len": 16} if self.lstm else {}
        return {
            "fcnet_hiddens": list(self.hiddens),
            "fcnet_activation": self.activation,
            "vf_share_layers": self.shared,
            **memory,
        }

    def multi_agent(self) -> dict[str, object]:
        return {
            "policies": {"trained", "frozen"},
            "policies_to_train": ["trained"],
            "policy_mapping_fn": lambda agent, episode, **_: "trained" if hash(episode.id_) % 2 == agent else "frozen",
        }


@dataclass(frozen=True)
class ReplayWorkload:
    """One env, a uniform replay and one-step targets. Every side samples `round_steps`, then trains, in turns."""

    algo: str
    env: str
    batch: int
    round_steps: int
    gradient_steps: int  # Per round.
    lr: float
    hiddens: tuple[int, ...]
    target: float = 4
    sb3_target: float = 1.3
    gpu: bool = False
    peers = ("rllib", "sb3")
    game = None
    capacity, warm_up, target_period, tau = 100_000, 256, 512, 0.005
    epsilon = ((0, 1.0), (10_000, 0.05))

    def training(self) -> dict[str, object]:
        common = {
            "train_batch_size_per_learner": self.batch,
            "training_intensity": self.gradient_steps * self.batch / self.round_steps,
            "num_steps_sampled_before_learning_starts": self.warm_up,
            "replay_buffer_config": {"type": "EpisodeReplayBuffer", "capacity": self.capacity},
            "n_step": 1,
            "gamma": 0.99,
        }
        if self.algo == "SAC":
            return common | dict.fromkeys(["actor_lr", "critic_lr", "alpha_lr"], self.lr) | {"tau": self.tau}
        return common | {
            "lr": self.lr,
            "double_q": False,  # Stable-Baselines3 has neither.
            "dueling": False,
            "td_error_loss_fn": "huber",
            "grad_clip": 10.0,
            "target_network_update_freq": self.target_period,
            "tau": 1.0,
            "epsilon": [list(point) for point in self.epsilon],
        }

    def env_runners(self) -> dict[str, object]:
        return {"num_env_runners": 0, "num_envs_per_env_runner": 1, "rollout_fragment_length": self.round_steps}

    def model(self) -> dict[str, object]:
        return {"fcnet_hiddens": list(self.hiddens), "fcnet_activation": "relu"}


WORKLOADS: dict[str, Workload | ReplayWorkload] = {
    "small": Workload("CartPole-v1", 1, 4000, 128, 6, 3e-4, (32,), True, 15),
    "wide": Workload("CartPole-v1", 64, 8192, 2048, 4, 1e-3, (64, 64), False, 8, vector_env=True),
    "big_net": Workload("CartPole-v1", 1, 4000, 128, 30, 5e-5, (256, 256), False, 3.5),
    "connect_four": Workload("open_spiel:connect_four", 16, 4096, 512, 4, 3e-4, (128, 128), True, 15),
    "lstm": Workload("CartPole-v1", 16, 4096, 512, 4, 3e-4, (64,), True, 5, lstm=True),
    "appo": Workload("CartPole-v1", 32, 1600, None, 1, 5e-4, (64, 64), True, 8, algo="APPO"),
    "dqn": ReplayWorkload("DQN", "CartPole-v1", 32, 64, 16, 5e-4, (64, 64)),
    "sac": ReplayWorkload("SAC", "Pendulum-v1", 256, 16, 16, 1e-3, (256, 256)),
}
