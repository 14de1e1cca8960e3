import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from rl.core.rl_module import fast_layers
from rl.core.rl_module.fast_layers import Tanh, WideLinear
from rl.core.rl_module.layers import mlp
from rl.ops import onednn

needs_onednn = pytest.mark.skipif(not onednn.IS_AVAILABLE, reason="torch has no oneDNN for this CPU")


def two_derivatives(function, *inputs):
    inputs = [x.clone().requires_grad_() for x in inputs]
    y = function(*inputs)
    first = torch.autograd.grad(y.sin().sum(), inputs, retain_graph=True)
    slopes = torch.autograd.grad(y.sin().sum(), inputs, create_graph=True)
    return y, *first, *torch.autograd.grad(sum(slope.mean() for slope in slopes), inputs)


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("shape", [None, (4, -1)])
def test_our_tanh_has_torchs_values_and_first_two_derivatives(inplace, shape):
    def results(tanh):
        return two_derivatives(lambda x: tanh((x + 0).view(shape) if shape else x + 0), torch.linspace(-9, 9, 20_000))

    torch.testing.assert_close(results(Tanh(inplace)), results(nn.Tanh()))


@pytest.mark.parametrize("inplace", [False, True])
def test_our_tanh_overwrites_its_input_only_if_allowed(inplace):
    x = torch.ones(20_000)
    Tanh(inplace)(x)
    assert (x[0] != 1) == inplace


@needs_onednn
@given(st.integers(0, 1000), st.lists(st.integers(1, 9), min_size=3, max_size=4))
def test_onednns_linear_has_torchs_values_and_first_two_derivatives(seed, sizes):
    torch.manual_seed(seed)
    *rows, inputs, outputs = sizes
    arguments = torch.randn(*rows, inputs), torch.randn(outputs, inputs), torch.randn(outputs)
    ours, theirs = (two_derivatives(linear, *arguments) for linear in (onednn.linear, nn.functional.linear))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


@needs_onednn
def test_only_large_products_of_few_shapes_take_onednn_unless_it_is_disabled(monkeypatch):
    monkeypatch.setattr(fast_layers, "ONEDNN_PAYS", True)
    layer, x = WideLinear(256, 256), torch.randn(128, 256)
    fast = layer(x)
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        plain = layer(x)
    assert plain.grad_fn.name() == "AddmmBackward0"
    taken = [
        rows for rows in range(200) if layer(torch.ones(rows, 256)).grad_fn.__class__.__name__ == "_LinearBackward"
    ]
    assert taken == [*range(62, 67), *range(126, 131)]
    torch.testing.assert_close(fast, plain)


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_torchs_function_transforms_see_through_them(activation):
    torch.manual_seed(0)
    net, x = mlp(4, [256, 256], activation, 1), torch.randn(128, 4, requires_grad=True)
    net(x).sum().backward()
    torch.testing.assert_close(torch.func.grad(lambda x: net(x).sum())(x.detach()), x.grad)
