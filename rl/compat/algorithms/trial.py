"""An algorithm inside Tune. In RLlib the two are one class, so this one stands in for the algorithm outside it too."""

from typing import Any, ClassVar

from rl.compat.metrics import Result
from rl.compat.old_stack import models
from rl.tune import AlgorithmTrainable


class Trial(AlgorithmTrainable):
    algorithm: Any
    algorithm_class: ClassVar[Any]
    _models: ClassVar[dict[str, Any]] = {}  # The script's `ModelCatalog`: a trial's process has registered nothing.

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        by_tune = not (args or kwargs) or "storage" in kwargs  # Ray makes an actor's instance without arguments.
        return super().__new__(cls) if by_tune else cls.algorithm_class(*args, **kwargs)

    @classmethod
    def get_default_config(cls) -> Any:
        return cls.algorithm_class.get_default_config()

    @classmethod
    def from_checkpoint(cls, path: Any, **overrides: Any) -> Any:
        return cls.algorithm_class.from_checkpoint(path, **overrides)

    @classmethod
    def configured(cls, parameters: Any) -> Any:
        models.REGISTERED.update(cls._models)
        config = cls.get_default_config().update_from_dict(parameters)
        config.algo_class = cls.algorithm_class
        return config

    def step(self) -> dict[str, Any]:
        return Result(super().step(), self.algorithm.metrics.last_result.old).with_old_keys()
