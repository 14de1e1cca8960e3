"""The chainable config, which builds an algorithm."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, TypeVar, overload

from rl.algorithms.registry import algorithm_class
from rl.config.config import Config
from rl.core.learner import Learner, LearnerGroup
from rl.runtime import Resources
from rl.training.assembly import remote_workers, standalone_learner_group
from rl.training.validation import check_combinations

if TYPE_CHECKING:
    from rl.algorithms.algorithm import Algorithm
    from rl.algorithms.ppo import PPOConfig

    # These tell type checkers that `AlgorithmConfig()` is a `PPOConfig`, that `AlgorithmConfig(algo)` can be any
    # config, and that a subclass makes its own instances.
    Plain = TypeVar("Plain", covariant=True)
    Chosen = TypeVar("Chosen", covariant=True)

    class _NoSubclass(Protocol):
        def _takes_own_class(self, other: "AlgorithmConfig") -> None: ...

    class _Makes(Protocol[Plain, Chosen]):
        def _makes(self) -> tuple[Plain, Chosen]: ...


class AlgorithmConfig(Config):
    """PPO's config, or that of `algo_class`: a name or an `Algorithm` subclass.

    Each method takes its section's settings as keywords, which docs/settings.md lists. A subclass adds settings with
    `training = setter(MyTraining)` from `rl.config`, and changes a default by assigning it.
    """

    default_learner_class: ClassVar[type[Learner] | None] = None

    if TYPE_CHECKING:

        def _takes_own_class(self, other: Self) -> None: ...
        @overload
        def _makes(self: _NoSubclass) -> tuple[PPOConfig, Any]: ...
        @overload
        def _makes(self) -> tuple[Self, Self]: ...  # type: ignore[overload-cannot-match]
        def _makes(self) -> Any: ...

    @overload
    def __new__(cls: "type[_Makes[Plain, Chosen]]") -> "Plain": ...
    @overload
    def __new__(cls: "type[_Makes[Plain, Chosen]]", algo_class: Any) -> "Chosen": ...
    def __new__(cls: Any, algo_class: Any = None, *args: Any, **kwargs: Any) -> Any:
        return object.__new__(algorithm_class(algo_class or "PPO").config_class if cls is AlgorithmConfig else cls)

    def build(self) -> "Algorithm":
        """Check the settings and make the algorithm, which keeps a frozen copy of them."""
        return self.algo_class(self)

    build_algo = build

    def build_learner_group(self, *, env: Any = None, spaces: Mapping[str, Any] | None = None) -> LearnerGroup:
        """A `LearnerGroup` alone. Spaces come from `spaces={id: (observation, action)}`, an env, or the config's."""
        return standalone_learner_group(self.copy(), env, spaces)

    def remote_workers(self) -> list[Resources]:
        """What each of the workers that this config runs on Ray needs."""
        return remote_workers(self)

    def validate(self) -> None:
        super().validate()
        check_combinations(self)

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> Self:
        """A new config with these settings, such as `to_dict` gives."""
        config = cls(settings.get("algo_class")) if cls is AlgorithmConfig else cls()
        return config.update_from_dict(settings)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, algorithm_class(value) if name == "algo_class" and value else value)
