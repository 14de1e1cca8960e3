import pytest
import torch
from torch.optim import optimizer as everywhere

from rl.core.learner.adam import Adam


@pytest.mark.parametrize("when", ["pre", "post"])
@pytest.mark.parametrize("is_global", [False, True])
def test_step_hooks_are_called_once_and_see_the_right_weights(when, is_global):
    weight, seen = torch.zeros(1, requires_grad=True), []
    adam, weight.grad = Adam([weight], lr=1.0), torch.ones(1)
    owner, name = (everywhere, "register_optimizer_step") if is_global else (adam, "register_step")
    with getattr(owner, f"{name}_{when}_hook")(lambda *_: seen.append(round(weight.item()))):
        adam.step()
    adam.step()
    assert seen == [{"pre": 0, "post": -1}[when]]
    assert weight.item() == pytest.approx(-2, abs=1e-4)
