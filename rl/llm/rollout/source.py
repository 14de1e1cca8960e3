"""What the sources of token batches have in common."""

from collections.abc import Mapping, Sequence
from typing import Any

from rl.data.columns import DEFAULT_MODULE_ID
from rl.data.samples import Samples
from rl.env_runners.envs import EnvDescription
from rl.llm.chat.template import Chat
from rl.llm.model.module import NO_SPACE
from rl.llm.rollout.rollout import Rollout, to_batch
from rl.weights import WeightsHandle


class TextSource:
    """An `ExperienceSource` for one language model. Its env steps are the model's turns."""

    is_multi_agent = False
    recent_episodes: Any = ()

    def __init__(self, chat: Chat) -> None:
        self.chat, self.env_steps_lifetime = chat, 0

    def describe(self, with_state: bool = False) -> EnvDescription:
        return EnvDescription({None: NO_SPACE}, {None: NO_SPACE})

    def set_modules(
        self, mapping_fn: Any, added: Any = None, weights: Sequence[WeightsHandle] = (), removed: Any = ()
    ) -> None:
        if weights:
            self.set_weights({handle.key: handle for handle in weights})

    def set_weights(self, handles: Mapping[str, WeightsHandle]) -> None:
        """A source without generators has no use for them."""

    def stop(self) -> None:
        """End any threads and workers."""

    def _as_samples(self, rollouts: Sequence[Rollout]) -> Samples:
        turns = sum(rollout.turns for rollout in rollouts)
        self.env_steps_lifetime += turns
        return Samples({DEFAULT_MODULE_ID: to_batch(rollouts)}, turns)
