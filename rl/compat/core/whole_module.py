"""Training a user's `MultiRLModule` subclass, whose modules may feed or share each other's layers."""

from typing import Any

from torch import Tensor, nn

from rl.compat.core.modules import Columns, TorchRLModule
from rl.compat.core.specs import RLModuleSpec
from rl.core.rl_module.rl_module import Columnar

WHOLE = "multi_rl_module"


class _Layers(nn.Module):
    """Makes torch see the modules of a `MultiRLModule`, which is a dict, and the layers that it made itself."""

    def __init__(self, whole: Any) -> None:
        super().__init__()
        self.whole = whole
        named = {**{f"module_{index}": whole[key] for index, key in enumerate(sorted(whole))}, **vars(whole)}
        seen = set()
        for name, value in named.items():
            if isinstance(value, nn.Module | nn.Parameter) and id(value) not in seen:
                seen.add(id(value))
                setattr(self, f"own_{name}", value)


class MemberModule(TorchRLModule):
    """One policy of the whole. The whole is its `shared_encoder`, so that a learner holds every layer once."""

    def setup(self) -> None:
        described = self.model_config[WHOLE]
        self.member = described["member"]
        own = {"observation_space": self.observation_space, "action_space": self.action_space}
        specs = {key: RLModuleSpec(**own | spec) for key, spec in described["specs"].items()}
        self.encoder: Any = _Layers(described["class"](rl_module_specs=specs, model_config=described["model_config"]))

    def unwrapped(self) -> Any:
        return self.encoder.whole[self.member]

    def get_initial_state(self) -> Any:
        return self.unwrapped().get_initial_state()

    def get_inference_action_dist_cls(self) -> Any:
        own = self.unwrapped().get_inference_action_dist_cls()
        return self.action_head if own is self.unwrapped().action_head else own

    def _forward_inference(self, batch: Columnar, **kwargs: Any) -> Columnar:
        return self.encoder.whole.forward_inference({self.member: batch}, **kwargs)[self.member]

    def _forward_exploration(self, batch: Columnar, **kwargs: Any) -> Columnar:
        return self.encoder.whole.forward_exploration({self.member: batch}, **kwargs)[self.member]

    def _forward_train(self, batch: Columnar, **kwargs: Any) -> Columnar:
        return self.encoder.whole.forward_train({self.member: batch}, **kwargs)[self.member]

    def compute_values(self, batch: Columnar, embeddings: Any = None) -> Tensor:
        if embeddings is None:  # The whole's pass may write into the batch what the member reads.
            batch = dict(batch)
            embeddings = self._forward_train(batch).get(Columns.EMBEDDINGS)
        return self.unwrapped().compute_values(batch, embeddings=embeddings)


def member_specs(whole: Any, specs: dict[str, Any], members: list[str], options: dict[str, Any]) -> dict[str, Any]:
    """A spec for each of the modules that agents play. `options` is the config's `model_config`."""
    described = {}
    for key, spec in specs.items():
        own = {name: getattr(spec, name) for name in ("module_class", "observation_space", "action_space")}
        described[key] = {name: value for name, value in own.items() if value is not None}
        described[key]["model_config"] = options | spec.options()
    shared = {"class": whole.multi_rl_module_class, "specs": described, "model_config": whole.model_config or options}
    return {
        key: RLModuleSpec(
            MemberModule,
            specs[key].observation_space,
            specs[key].action_space,
            {**specs[key].options(), "shared_encoder": WHOLE, WHOLE: {**shared, "member": key}},
        )
        for key in members
    }
