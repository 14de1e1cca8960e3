"""Algorithms as Ray Tune trainables."""

from typing import Any

from ray import tune
from ray.tune.search.sample import Domain

from rl.algorithms.algorithm_config import AlgorithmConfig
from rl.env.registry import is_known_everywhere, registered_envs, resolve
from rl.runtime import Resources, imports, ray_internals, ray_session
from rl.runtime.ray_runtime import bundle, require_room

__all__ = ["trainable"]

ray_internals.accept_as_param_space(AlgorithmConfig)
_KEPT_BY_TUNE = ("training_iteration", "time_this_iter_s", "time_total_s")


class AlgorithmTrainable(tune.Trainable):
    """One trial's algorithm. A subclass says how the trial's parameters become a config."""

    @classmethod
    def configured(cls, parameters: dict[str, Any]) -> AlgorithmConfig:
        raise NotImplementedError(f"{cls.__name__} must define configured().")

    def setup(self, config: dict[str, Any]) -> None:
        self.algorithm = self.configured(config).build()

    def step(self) -> dict[str, Any]:
        result = self.algorithm.train()
        # Tune keeps these itself, and PBT relies on its keeping them.
        return {key: value for key, value in result.items() if key not in _KEPT_BY_TUNE}

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        self.algorithm.save(checkpoint_dir)

    def load_checkpoint(self, checkpoint: str) -> None:
        self.algorithm.restore(checkpoint, trust=True)  # Tune unpickles its own files beside it.

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True

    def cleanup(self) -> None:
        self.algorithm.stop()

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> Any:
        trial = cls.configured(config)
        trial.validate()
        gpus = 0 if trial.num_learners else trial.num_gpus_per_learner
        places = [Resources("trial", 1, gpus), *trial.remote_workers()]
        require_room(places)
        return tune.PlacementGroupFactory([bundle(place) for place in places], strategy="PACK")


def trainable(config: AlgorithmConfig) -> type:
    """A class for `tune.Tuner`. Each trial's parameters override `config`, which may itself be the `param_space`.

    A trial reserves a CPU for itself and a place for each of its remote workers. If Ray is not running yet,
    it is started as for any run, and stays until the process ends.
    """
    if not isinstance(config, AlgorithmConfig):
        raise TypeError(f"rl.tune.trainable takes a config, such as rl.PPOConfig(), not {config!r}.")
    base, known = config.copy(), registered_envs()  # A trial's process has registered nothing.
    if isinstance(base.env, str) and not is_known_everywhere(base.env):
        known[base.env] = resolve(base.env)
    ray_session.connect(cpus_per_trial(base))

    class Trainable(AlgorithmTrainable):
        _folders = imports.FolderCarrier()  # By its name, it is pickled before the config.

        @classmethod
        def configured(cls, parameters: dict[str, Any]) -> AlgorithmConfig:
            trial = base.copy().update_from_dict({k: v for k, v in parameters.items() if not k.startswith("__")})
            return trial.environment(known.get(trial.env) if isinstance(trial.env, str) else None)

    Trainable.__name__ = Trainable.__qualname__ = f"rl_{base.algo_class.__name__}"
    return Trainable


def cpus_per_trial(config: AlgorithmConfig) -> float:
    """The most that one trial can ask for, as far as search spaces have an upper end."""

    def largest(value: Any) -> Any:
        choices = value.get("grid_search") if isinstance(value, dict) else getattr(value, "categories", None)
        return max(choices) if choices else getattr(value, "upper", value) if isinstance(value, Domain) else value

    sizes = {name: largest(config[name]) for name in vars(config) if "num_" in name}
    runners = sizes["num_env_runners"] + sizes["evaluation_num_env_runners"]
    return float(1 + runners * sizes["num_cpus_per_env_runner"] + sizes["num_learners"] * sizes["num_cpus_per_learner"])
