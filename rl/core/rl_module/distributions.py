"""Action distributions in torch. Inputs are `[..., size]`, and log-probs, entropies and KLs are `[...]`."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from rl.data.tree import Tree

# An illegal action's logit. Finite, so that its probability of 0 times its log-prob is 0 in the entropy and the KL.
ILLEGAL = -1e30


class Distribution:
    """Subclass it, and set it as a module's `action_dist_cls`, for a distribution of your own."""

    @classmethod
    def from_logits(cls, logits: Tensor) -> Self:
        """The distribution that a module's `action_dist_inputs` stand for."""
        return cls(logits)  # type: ignore[call-arg]

    def sample(self) -> Tree:
        """A random action per row."""
        raise NotImplementedError(f"{type(self).__name__} must define sample().")

    def mode(self) -> Tree:
        """The greedy action."""
        raise NotImplementedError(f"{type(self).__name__} must define mode(), the action for evaluation.")

    def logp(self, actions: Tree) -> Tensor:
        """Each row's log-probability, or log-density, of its action."""
        raise NotImplementedError(f"{type(self).__name__} must define logp().")

    def entropy(self) -> Tensor:
        """In nats, per row."""
        raise NotImplementedError(f"{type(self).__name__} must define entropy().")

    def kl(self, other: Any) -> Tensor:
        """KL(self || other)."""
        raise NotImplementedError(f"{type(self).__name__} must define kl(), or set use_kl_loss=False.")


class Categorical(Distribution):
    """One of n choices."""

    def __init__(self, logits: Tensor) -> None:
        self.logits = logits
        # Torch vectorises along the last axis, so a few choices are up to 20 times faster on the first.
        self._axis = 0 if logits.shape[-1] < 32 else -1
        self._log_probs = (logits.movedim(-1, 0) if self._axis == 0 else logits).log_softmax(self._axis)

    def sample(self) -> Tensor:
        return (self.logits - torch.empty_like(self.logits).exponential_().log()).argmax(-1)

    def mode(self) -> Tensor:
        return self.logits.argmax(-1)

    def logp(self, actions: Tensor) -> Tensor:
        return self._log_probs.gather(self._axis, actions.long().unsqueeze(self._axis)).squeeze(self._axis)

    def entropy(self) -> Tensor:
        return -(self._probs() * self._log_probs).sum(self._axis)

    def kl(self, other: "Categorical") -> Tensor:
        return (self._probs() * (self._log_probs - other._log_probs)).sum(self._axis)

    def _probs(self) -> Tensor:
        return self._log_probs.softmax(self._axis)  # exp() is slow where it underflows, as for masked actions.


class EpsilonGreedy(Categorical):
    """The action of the highest value or, with the chance `epsilon`, any legal one."""

    def __init__(self, values: Tensor, epsilon: Tensor) -> None:
        self._values, legal = values, values > ILLEGAL
        best = torch.zeros_like(values).scatter(-1, values.argmax(-1, keepdim=True), 1.0)
        probs = epsilon * legal / legal.sum(-1, keepdim=True) + (1 - epsilon) * best
        super().__init__(probs.log().clamp(min=ILLEGAL))

    def mode(self) -> Tensor:
        return self._values.argmax(-1)


class DiagGaussian(Distribution):
    """Independent normals. The inputs are the means, then the log standard deviations."""

    def __init__(self, logits: Tensor, shape: tuple[int, ...] | None = None) -> None:
        self.mean, self.log_std = logits.chunk(2, -1)
        self.std = self.log_std.exp()
        self._shape = self.mean.shape if shape is None else (*logits.shape[:-1], *shape)

    def sample(self) -> Tensor:
        return (self.mean + self.std * torch.randn_like(self.mean)).reshape(self._shape)

    def mode(self) -> Tensor:
        return self.mean.reshape(self._shape)

    def logp(self, actions: Tensor) -> Tensor:
        z = (actions.reshape(self.mean.shape) - self.mean) / self.std
        return -(0.5 * z * z + self.log_std).sum(-1) - 0.5 * math.log(2 * math.pi) * z.shape[-1]

    def entropy(self) -> Tensor:
        return self.log_std.sum(-1) + 0.5 * math.log(2 * math.pi * math.e) * self.log_std.shape[-1]

    def kl(self, other: "DiagGaussian") -> Tensor:
        spread = (self.std.square() + (self.mean - other.mean).square()) / (2 * other.std.square())
        return (other.log_std - self.log_std + spread - 0.5).sum(-1)


class SquashedGaussian(Distribution):
    """The tanh of independent normals. The inputs are their means, then their log standard deviations."""

    LOG_STD_RANGE = (-5.0, 2.0)

    def __init__(self, logits: Tensor, shape: tuple[int, ...] | None = None) -> None:
        self.mean, log_std = logits.chunk(2, -1)
        self.log_std = log_std.clamp(*self.LOG_STD_RANGE)
        self._shape = self.mean.shape if shape is None else (*logits.shape[:-1], *shape)

    def from_noise(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The flat actions that standard normal `noise` gives, and their log-probs. Both have gradients."""
        x = torch.addcmul(self.mean, self.log_std.exp(), noise)
        return x.tanh(), self._logp(x, noise)

    def sample(self) -> Tensor:
        return self.from_noise(torch.randn_like(self.mean))[0].reshape(self._shape)

    def mode(self) -> Tensor:
        return self.mean.tanh().reshape(self._shape)

    def logp(self, actions: Tensor) -> Tensor:
        x = actions.reshape(self.mean.shape).clamp(-1 + 1e-6, 1 - 1e-6).atanh()
        return self._logp(x, (x - self.mean) / self.log_std.exp())

    def _logp(self, x: Tensor, noise: Tensor) -> Tensor:
        # log(1 - tanh(x)²) = log 4 - 2 log(eˣ + e⁻ˣ), which stays finite.
        terms = torch.add(self.log_std, torch.logaddexp(x, -x), alpha=-2).addcmul(noise, noise, value=0.5)
        return -math.log(4 * math.sqrt(2 * math.pi)) * x.shape[-1] - terms.sum(-1)


class Product(Distribution):
    """Independent parts. `split` takes an action apart into theirs, and `join` puts one together."""

    def __init__(
        self,
        parts: Sequence[Distribution],
        split: Callable[[Tree], Sequence[Tree]],
        join: Callable[[list], Tree],
    ) -> None:
        self.parts, self._split, self._join = parts, split, join

    def sample(self) -> Tree:
        return self._join([part.sample() for part in self.parts])

    def mode(self) -> Tree:
        return self._join([part.mode() for part in self.parts])

    def logp(self, actions: Tree) -> Tensor:
        return torch.stack([part.logp(own) for part, own in zip(self.parts, self._split(actions))]).sum(0)

    def entropy(self) -> Tensor:
        return torch.stack([part.entropy() for part in self.parts]).sum(0)

    def kl(self, other: "Product") -> Tensor:
        return torch.stack([mine.kl(theirs) for mine, theirs in zip(self.parts, other.parts)]).sum(0)
