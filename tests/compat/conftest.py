import pytest

from rl.compat import spellings


@pytest.fixture(autouse=True)
def nothing_said_yet(monkeypatch):
    monkeypatch.setattr(spellings, "_said", set())


@pytest.fixture
def tiny():
    """A config of `rl.compat` that builds and trains in a moment."""
    from rl import compat

    def make(env="CartPole-v1", algo="PPO", **settings):
        config = getattr(compat, f"{algo}Config")().environment(env).rl_module(model_config={"fcnet_hiddens": [8]})
        config.training(num_env_runners=0, num_learners=0, train_batch_size_per_learner=60, seed=0)
        config.reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=60)
        if algo == "PPO":
            config.training(num_epochs=1, minibatch_size=30)
        if algo in ("DQN", "SAC"):
            config.training(num_steps_sampled_before_learning_starts=50)
        return config.training(**settings)

    return make
