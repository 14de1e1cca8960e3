"""What is measured against the compiled libraries. Each network has two hidden layers of `width`, in float32."""

from dataclasses import dataclass

GAMMA, ADAM_EPSILON = 0.99, 1e-8


@dataclass(frozen=True)
class OnPolicy:
    """PPO with separate tanh networks, a free log standard deviation, an entropy bonus and no KL term."""

    env: str
    copies: int
    batch: int
    minibatch: int
    epochs: int
    width: int = 64
    algo = "PPO"
    lr, gae_lambda, clip, entropy_coeff, grad_clip = 3e-4, 0.95, 0.2, 0.01, 0.5

    def __post_init__(self) -> None:
        if self.batch % self.copies or self.batch % self.minibatch:
            raise ValueError(f"The peers need a batch that copies and minibatch both divide, which {self} lacks.")

    @property
    def iteration_steps(self) -> int:
        return self.batch


@dataclass(frozen=True)
class OffPolicy:
    """DQN or SAC with ReLU networks, one env, a uniform replay and one-step targets."""

    algo: str
    env: str
    batch: int
    round_steps: int
    gradient_steps: int  # Per round.
    lr: float
    tau: float  # Per gradient step.
    width: int = 64
    capacity: int = 100_000  # Each of Rejax's draws takes time in proportion to it.
    warm_up, dqn_grad_clip = 256, 10.0
    epsilon = ((0, 1.0), (10_000, 0.05))

    def __post_init__(self) -> None:
        if self.round_steps % self.gradient_steps:
            raise ValueError(f"The peers need a whole number of env steps per gradient step, which {self} lacks.")

    @property
    def steps_per_update(self) -> int:
        return self.round_steps // self.gradient_steps

    @property
    def iteration_steps(self) -> int:
        """Whole rounds, of which the first iteration holds the warm-up and some training."""
        return (max(self.warm_up, self.batch) // self.round_steps + max(1, 64 // self.round_steps)) * self.round_steps


Race = OnPolicy | OffPolicy

RACES: dict[str, Race] = {
    "ppo": OnPolicy("CartPole-v1", 16, 2048, 256, 10),
    "ppo_wide": OnPolicy("CartPole-v1", 64, 8192, 2048, 4),
    "ppo_pendulum": OnPolicy("Pendulum-v1", 4, 4096, 64, 10),
    "dqn": OffPolicy("DQN", "CartPole-v1", 32, 64, 16, lr=5e-4, tau=0.01),
    "sac_small": OffPolicy("SAC", "Pendulum-v1", 100, 1, 1, lr=1e-3, tau=0.005),
    "sac": OffPolicy("SAC", "Pendulum-v1", 256, 16, 16, lr=1e-3, tau=0.005, width=256),
}
