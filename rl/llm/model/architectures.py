"""Which models may run on flat tokens, and the lengths at which a model changes how it treats all positions."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

# A few tokens cannot show what a model does past a window or a chunk, and a probe at the run's lengths would cost a
# step. So a model type is here only because tests hold it equal to transformers past all of those.
FLAT_TYPES = frozenset(
    {
        *("apertus", "arcee", "cohere", "cohere2", "ernie4_5", "exaone4", "gemma", "gemma3_text", "glm", "glm4"),
        *("glm4_moe", "gpt2", "gpt_neox", "granite", "granitemoe", "helium", "llama", "ministral", "mistral"),
        *("mixtral", "olmo", "olmo2", "olmo3", "olmoe", "phi", "phi3", "qwen2", "qwen3", "qwen3_moe", "seed_oss"),
        *("smollm3", "starcoder2"),
    }
)


class RopeSwitches(NamedTuple):
    """The length of a whole pass sets the frequencies: once beyond each of `steps`, and always beyond `drifts_from`."""

    steps: tuple[int, ...] = ()
    drifts_from: float = math.inf

    @staticmethod
    def of(config: Any) -> "RopeSwitches":
        config = config.get_text_config()
        given = getattr(config, "rope_parameters", None) or getattr(config, "rope_scaling", None) or {}
        steps, drifts_from = set(), math.inf
        for own in [value for value in given.values() if isinstance(value, Mapping)] or [given]:
            kind, name = own.get("rope_type") or own.get("type") or "default", "original_max_position_embeddings"
            if "dynamic" in kind:
                drifts_from = config.max_position_embeddings
            elif kind in ("longrope", "su") or "long_mscale" in own:
                steps.add(own.get(name) or getattr(config, name, config.max_position_embeddings))
        return RopeSwitches(tuple(sorted(steps)), drifts_from)

    def regime(self, length: int) -> float:
        """Equal for two lengths only if passes of those lengths agree on the tokens that they share."""
        return length if length > self.drifts_from else -sum(length > step for step in self.steps)


def why_not_flat(model: Any, longest: float) -> str | None:
    """What keeps a model whose sequences have up to `longest` tokens off the flat path."""
    config = model.config
    if config.model_type not in FLAT_TYPES or not type(model).__module__.startswith("transformers."):
        return f"its type, {config.model_type}, is not among those that are proven there"
    if getattr(config, "attn_logit_softcapping", None) or getattr(config, "use_bidirectional_attention", False):
        return "its attention is not of the plain kind"
    if set(getattr(config, "layer_types", None) or ()) - {"full_attention", "sliding_attention"}:
        return "it has layers other than full and sliding attention"
    if (steps := RopeSwitches.of(config).steps) and longest > steps[0]:
        return f"its rotary frequencies change beyond {steps[0]} tokens, which max_total_len allows"
    if RopeSwitches.of(config).drifts_from < longest:
        return "its rotary frequencies change beyond its context, which max_total_len exceeds"
    return None
