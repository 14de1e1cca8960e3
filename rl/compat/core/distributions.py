"""RLlib's distribution classes, for modules that name or extend them."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, distributions

from rl.core.rl_module.distributions import Distribution, SquashedGaussian
from rl.data import tree


class _RLlibDistribution(Distribution):
    def to_deterministic(self) -> "Distribution":
        raise NotImplementedError(f"{type(self).__name__} must define to_deterministic(), for evaluation.")

    def mode(self) -> Any:
        return self.to_deterministic().sample()

    @classmethod
    def get_partial_dist_cls(cls, **bound: Any) -> type:
        """A subclass whose `from_logits` needs only the logits."""

        def from_logits(logits: Tensor, **others: Any) -> Any:
            return cls.from_logits(logits, **bound, **others)

        return type(f"{cls.__name__}Partial", (cls,), {"from_logits": staticmethod(from_logits)})


class TorchDeterministic(_RLlibDistribution):
    """Always `loc`."""

    def __init__(self, loc: Any) -> None:
        self.loc = loc

    def sample(self) -> Any:
        return self.loc

    def to_deterministic(self) -> "TorchDeterministic":
        return self


class TorchDistribution(_RLlibDistribution):
    """A subclass gives its constructor's arguments to `_get_torch_distribution`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._dist = self._get_torch_distribution(*args, **kwargs)

    def _get_torch_distribution(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define _get_torch_distribution().")

    @classmethod
    def from_logits(cls, logits: Tensor, **kwargs: Any) -> Any:
        return cls(logits=logits, **kwargs)

    def sample(self, *, sample_shape: Any = None) -> Any:
        return self._dist.sample(sample_shape or ())

    def rsample(self, *, sample_shape: Any = None) -> Any:
        return self._dist.rsample(sample_shape or ())

    def logp(self, value: Any) -> Tensor:
        return self._dist.log_prob(value)

    def entropy(self) -> Tensor:
        return self._dist.entropy()

    def kl(self, other: Any) -> Tensor:
        return distributions.kl_divergence(self._dist, other._dist)


class TorchCategorical(TorchDistribution):
    """One choice, from logits or probabilities."""

    def __init__(self, logits: Any = None, probs: Any = None) -> None:
        self.logits, self.probs = logits, probs
        super().__init__(logits=logits, probs=probs)

    def _get_torch_distribution(self, **inputs: Any) -> Any:
        return distributions.Categorical(**inputs, validate_args=False)

    @staticmethod
    def required_input_dim(space: Any, **kwargs: Any) -> int:
        return int(space.n)

    def to_deterministic(self) -> TorchDeterministic:
        return TorchDeterministic(self._dist.logits.argmax(-1))


class TorchDiagGaussian(TorchDistribution):
    """Independent normal distributions."""

    def __init__(self, loc: Any, scale: Any) -> None:
        self.loc = loc
        super().__init__(loc=loc, scale=scale)

    def _get_torch_distribution(self, **inputs: Any) -> Any:
        return distributions.Normal(**inputs, validate_args=False)

    @classmethod
    def from_logits(cls, logits: Tensor, **kwargs: Any) -> Any:
        loc, log_std = logits.chunk(2, -1)
        return cls(loc, log_std.exp(), **kwargs)

    @staticmethod
    def required_input_dim(space: Any, **kwargs: Any) -> int:
        return 2 * math.prod(space.shape)

    def logp(self, value: Any) -> Tensor:
        return super().logp(value).sum(-1)

    def entropy(self) -> Tensor:
        return super().entropy().sum(-1)

    def kl(self, other: Any) -> Tensor:
        return super().kl(other).sum(-1)

    def to_deterministic(self) -> TorchDeterministic:
        return TorchDeterministic(self.loc)


class TorchSquashedGaussian(SquashedGaussian, _RLlibDistribution):
    """Within [-1, 1]. Its greedy action is the tanh of the mean, where RLlib's is the mean, clipped."""

    required_input_dim = staticmethod(TorchDiagGaussian.required_input_dim)

    def rsample(self) -> Tensor:
        return self.sample()

    def to_deterministic(self) -> TorchDeterministic:
        return TorchDeterministic(self.mode())


class TorchMultiDistribution(_RLlibDistribution):
    """Independent distributions, nested in tuples and dicts as their actions are."""

    def __init__(self, child_distribution_struct: Any) -> None:
        self._parts = _nested(child_distribution_struct)

    @classmethod
    def from_logits(cls, logits: Tensor, *, child_distribution_cls_struct: Any, input_lens: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        pieces = iter(logits.split([int(size) for _, size in tree.leaves(_nested(input_lens))], -1))
        return cls(tree.tree_map(lambda part: part.from_logits(next(pieces)), _nested(child_distribution_cls_struct)))

    def sample(self) -> Any:
        return tree.tree_map(lambda part: part.sample(), self._parts)

    def logp(self, value: Any) -> Tensor:
        return _total(tree.tree_map(lambda part, own: part.logp(own), self._parts, _nested(value)))

    def entropy(self) -> Tensor:
        return _total(tree.tree_map(lambda part: part.entropy(), self._parts))

    def kl(self, other: Any) -> Tensor:
        return _total(tree.tree_map(lambda mine, theirs: mine.kl(theirs), self._parts, other._parts))

    def to_deterministic(self) -> TorchDeterministic:
        return TorchDeterministic(tree.tree_map(lambda part: part.mode(), self._parts))


class TorchMultiCategorical(TorchMultiDistribution):
    """Independent choices, for MultiDiscrete actions."""

    @classmethod
    def from_logits(cls, logits: Tensor, input_lens: Sequence[int], **kwargs: Any) -> Any:  # type: ignore[override]
        return cls([TorchCategorical(piece) for piece in logits.split(list(map(int, input_lens)), -1)])

    def sample(self) -> Tensor:
        return torch.stack(super().sample(), -1)

    def logp(self, value: Tensor) -> Tensor:
        return super().logp(value.unbind(-1))

    def to_deterministic(self) -> TorchDeterministic:
        return TorchDeterministic(torch.stack(super().to_deterministic().loc, -1))


class WithRLlibMethods:
    """One of our distributions, as a module's `get_..._action_dist_cls().from_logits` hands it out."""

    def __init__(self, from_logits: Any, logits: Tensor) -> None:
        self._own = from_logits(logits)

    def to_deterministic(self) -> TorchDeterministic:
        return TorchDeterministic(self._own.mode())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)


def _nested(parts: Any) -> Any:
    """Lists as tuples, and dicts in the order of their keys, which is that of RLlib's logits."""
    if isinstance(parts, dict):
        return {key: _nested(parts[key]) for key in sorted(parts)}
    return tuple(map(_nested, parts)) if isinstance(parts, list | tuple) else parts


def _total(terms: Any) -> Tensor:
    return torch.stack([term for _, term in tree.leaves(terms)]).sum(0)
