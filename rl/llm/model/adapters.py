"""LoRA adapters, from our three settings or from a peft config."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from rl.errors import suggest


def lora_options(given: Any) -> dict[str, Any]:
    """A `LoraConfig`, or a dict of its arguments, as JSON values: those that differ from the defaults."""
    from peft import LoraConfig

    known = [field.name for field in dataclasses.fields(LoraConfig)]
    if isinstance(given, Mapping):
        for name in given.keys() - set(known):
            raise ValueError(f"peft_config has no setting {name!r}.{suggest(name, known, 'It has')}")
        given = LoraConfig(**given)
    if not isinstance(given, LoraConfig):
        raise TypeError(f"peft_config is a {type(given).__name__}. Give a peft.LoraConfig, or a dict of its arguments.")
    if given.init_lora_weights not in (True, "gaussian", "orthogonal"):
        raise ValueError(
            f"peft_config has init_lora_weights={given.init_lora_weights!r}, which changes the model before training, "
            "so generators and learners could start from different ones. Give True or 'gaussian'."
        )
    defaults, idle = LoraConfig().to_dict(), ("base_model_name_or_path", "inference_mode", "revision", "peft_version")
    changed = {name: value for name, value in given.to_dict().items() if value != defaults[name] and name not in idle}
    return dict(json.loads(json.dumps({"task_type": "CAUSAL_LM"} | changed, default=sorted)))


def with_adapters(model: Any, options: Mapping[str, Any]) -> Any:
    """`options` is the module's `model_config`."""
    from peft import LoraConfig, get_peft_model

    if lora := options.get("peft_config"):
        return get_peft_model(model, LoraConfig(**lora))
    rank, targets = options["lora_rank"], options.get("lora_targets") or "all-linear"
    alpha = options.get("lora_alpha") or 2 * rank
    return get_peft_model(model, LoraConfig(r=rank, lora_alpha=alpha, target_modules=targets))


def can_vanish(model: Any) -> bool:
    """Whether scaling the adapters to 0 leaves the model as it was loaded."""
    trained = [name for name, parameter in model.named_parameters() if parameter.requires_grad]
    return all(".lora_A." in name or ".lora_B." in name for name in trained)
