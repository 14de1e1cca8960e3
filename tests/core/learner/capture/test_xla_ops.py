"""Torch code that is recorded and run by XLA gives torch's values and gradients, for each operator of the table."""

from functools import cache

import pytest
import torch
from torch.nn import functional as F

from rl.core.learner.capture import xla_ops
from rl.core.learner.capture.graph import CannotCapture
from rl.core.learner.capture.recorder import Recorder
from rl.core.learner.capture.xla import XlaExecutor

aten = torch.ops.aten


def each(*names):
    return lambda x, y, i: [getattr(torch, name)(x.sigmoid() * 0.9) for name in names]


def written(x, y, i):
    own = x.clone()
    own[1] = y[0]
    own[:, ::2] *= 2
    own.t()[1].add_(1)
    own[2:, 1:3].zero_()
    return [own, own.flatten()[3:9], y.clone().fill_(2), y.detach().clone().clamp_(-0.1, 0.1)]


def lstm(x, y, i):
    weights = [y.repeat(4, 1)[:16], y.repeat(4, 1)[:, :4] / 2, y.flatten()[:16], y.flatten()[4:]]
    state = [x[None, :2, :4], y[None, :2, :4]]
    return torch.lstm(x.view(2, 2, 5), state, weights, True, 1, 0.0, True, False, True)


def convolutions(x, y, i):
    image, kernel = x.repeat(4, 2).view(2, 2, 4, 10), y.flatten()[:16].view(2, 2, 2, 2)
    return [
        F.conv2d(image, kernel, y[0, :2], stride=(1, 2), padding=1),
        F.conv2d(image, kernel[:, :1], dilation=2, groups=2),
        F.conv1d(x[None], y[:3, :4, None], stride=2),
    ]


# Each takes two [4, 5] floats, and [4, 5] whole numbers below 4.
CASES = {
    "powers": each("exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "reciprocal", "erf", "lgamma", "digamma"),
    "angles": each("sin", "cos", "tan", "tanh", "atanh"),
    "signs": lambda x, y, i: [x.abs(), -x, x.sign(), x.sgn(), x.floor(), x.ceil(), (i - 2).abs(), i.floor()],
    "arithmetic": lambda x, y, i: [
        *(x + y, x.add(y, alpha=2), x.sub(y[0], alpha=3), 1 - x, torch.rsub(x, y, alpha=2), x * y, x / y),
        *(x**2, x**3.0, x.abs() ** 0.3, 2**x, x.abs() ** y, x**-2, x.remainder(0.7), x.logaddexp(y)),
        *(x.addcmul(y, y, value=-1), x.addcdiv(x, y, value=2), x.lerp(y, 0.2), x.lerp(y, y.sigmoid())),
    ],
    "rounded division": lambda x, y, i: [
        *(x.div(y, rounding_mode=mode) for mode in ("floor", "trunc")),
        *((i - 2).div(3, rounding_mode=mode) for mode in ("floor", "trunc")),
        *((i - 2) // 2, (i - 2) % 3, (i + 2**40).div(3, rounding_mode="trunc"), (i + 2**40) // 3),
    ],
    "mixed types": lambda x, y, i: [
        *(x * i, i / 2, i * 0.5, i + 1, i**2, i.exp(), x * (i > 1), (i > 1) + (i > 2), (i > 1) * (i > 2), x.double()),
        *(x * y.double().sum(), (x * 3).long(), i.bool(), (x * 0.1).bool(), i.to(torch.uint8) / 255, (i > 1).sum()),
        *(i.clamp(0.5, 2.5), i > 1.5, i == x, i.sum(dtype=torch.float32), i.to(torch.uint8).sum(0) * 100),
        *((i > 1).cumsum(1), x.detach().sum(dtype=torch.int64), i.to(torch.uint8) * 100, torch.where(i > 1, i, x)),
    ],
    "bounds": lambda x, y, i: [
        *(x.maximum(y), x.minimum(y), x.maximum(x.detach()), x.clamp(-0.5, 0.5), x.clamp(min=y), x.clamp(1, -1)),
        *(x.clamp_min(0), x.clamp_max(0), torch.max(x, y), torch.min(x, y), x.clamp(max=torch.inf)),
    ],
    "products": lambda x, y, i: [
        *(x @ y.t(), x[None] @ y.t()[None], x @ y[0], x[0] @ y[0], F.linear(x, y, y[:, 0])),
        *(torch.addmm(x[:, :4], x, y.t(), beta=2, alpha=3), torch.addmv(x[:, 0], x, y[0], beta=0)),
        torch.baddbmm(x[None, :, :4], x[None], y.t()[None]),
    ],
    "sums": lambda x, y, i: [
        *(x.sum(), x.sum(0), x.sum((0, 1), keepdim=True), x.mean(), x.mean(-1, keepdim=True), x.sum().sum(0)),
        *(x.logsumexp(1), x.cumsum(1), x.var(), x.var(0, correction=0), x.std(1, keepdim=True), x.std()),
        *(x.norm(), x.norm(1, dim=0), x.norm(torch.inf, dim=1), *torch.var_mean(x, 1), x.norm(keepdim=True)),
        torch.linalg.vector_norm(x * 1e30, dtype=torch.float64),
    ],
    "extremes": lambda x, y, i: [
        *(x.amax(0), x.amin((0, 1)), x.max(), x.min(), *x.max(1), *x.min(0, keepdim=True), *i.max(1)),
        *(x.argmax(), x.argmin(1), i.argmax(-1, keepdim=True), (x > 0).any(), (x > -1).all(1), i.all(0)),
    ],
    "activations": lambda x, y, i: [
        *(F.relu(x), F.leaky_relu(x, 0.2), F.elu(x, 0.5), F.elu(x.clone(), inplace=True), F.selu(x), F.silu(x)),
        *(F.gelu(x), F.gelu(x, approximate="tanh"), x.softmax(0), x.log_softmax(-1)),
    ],
    "losses": lambda x, y, i: [
        loss(x, y, reduction=reduction) for loss in (F.mse_loss, F.huber_loss) for reduction in ("none", "mean", "sum")
    ],
    "comparisons": lambda x, y, i: [
        *(x == y, i != 1, x < y, x <= 0.1, x > y.double().mean(), i >= 2, (x / 0).isinf(), x.log().isnan()),
        *((x > 0) & (y > 0), (x > 0) | (y > 0), ~(x > 0), ~i, x.logical_and(i), x.logical_or(i), i.logical_not()),
        *(torch.where(x > 0, x, y), torch.where(x > 0, 1.0, y), x.masked_fill(y > 0, -1e9), (x / i).isfinite()),
    ],
    "new tensors": lambda x, y, i: [
        *(torch.zeros(2), torch.zeros_like(x), x.new_zeros(3), torch.ones(2), torch.ones_like(i), x.new_ones(3)),
        *(torch.full((2,), 3.5), torch.full_like(x, 2), x.new_full((2,), 7), torch.arange(5), torch.arange(1, 2, 0.25)),
        *(torch.empty(2).fill_(1), torch.empty_like(x).copy_(y[0]), x.new_empty(2).zero_(), torch.tensor([1.0, 2.0])),
        *(x.new_empty_strided((2,), (1,)).fill_(1), aten.lift_fresh_copy(x.detach())),
        torch.empty_strided((2,), (1,)).fill_(1),
    ],
    "shapes": lambda x, y, i: [
        *(x.view(2, 10), x.t().reshape(-1), x[None].squeeze(0), aten.alias(x), x[:, None].expand(4, 3, 5)),
        *(x.repeat(2, 1, 2), x.transpose(0, 1), x.view(2, 2, 5).permute(2, 0, 1), x.flip(0), x.tril(), x.triu(1)),
        *(torch.cat([x, y], -1), torch.cat([x, i]), torch.stack([x, y], 1), x[-1], x[:, -2], x[1:, ::2], x[-3:-1]),
        *(*x.split(3), *x.split([2, 3], 1), *x.unsafe_split(2), *x.unbind(1), x[2:2].sum(), x.t()[::2][1]),
    ],
    "indices": lambda x, y, i: [
        *(x.gather(1, i[:, :1]), x.gather(0, i[:2, :3]), x.repeat(1, 20).gather(-1, i[:, :1]), x[i[0]], x[:, i[1] - 2]),
        *(x.scatter(1, i[:, :1], y[:, :1]), x.scatter(1, i[:, :1], 2.0), x.scatter_add(0, i, y), x[i[0], i[1]]),
        *(x.index_select(1, i[0]), x.index_add(0, i[:, 0], y, alpha=2), x.index_put((i[:, 0],), y, accumulate=True)),
        *(F.embedding(i, x), F.embedding(i, x, padding_idx=1), x.diagonal(), x.as_strided((2, 2), (1, 3), 2)),
    ],
    "writes": written,
    "convolutions": convolutions,
    "lstm": lstm,
    "decomposed": lambda x, y, i: [
        *(F.layer_norm(x, (5,), y[0], y[1]), F.softplus(x), F.logsigmoid(x), F.smooth_l1_loss(x, y), F.hardtanh(x)),
        *(F.binary_cross_entropy_with_logits(x, y.sigmoid()), F.cross_entropy(x, i[:, 0]), F.normalize(x)),
        *(F.pad(x, (1, 2)), F.mish(x), (x / i).nan_to_num(0, 1, -1).detach(), F.rms_norm(x, (5,))),
    ],
}
# The recorder makes these itself, for views and for writes.
IMPLICIT = {"reshape", "copy", "fill", "zero"}


def inputs(seed):
    generator = torch.Generator().manual_seed(seed)
    return [*torch.randn(2, 4, 5, generator=generator), torch.randint(4, (4, 5), generator=generator)]


def with_gradients(case, x, y, i):
    """The case's results, and the gradients of each."""
    results = list(case(x.requires_grad_(), y.requires_grad_(), i))
    for result in [own for own in results if own.requires_grad]:
        weights = torch.arange(1, result.numel() + 1).view(result.shape).to(result.dtype).sin()
        grads = torch.autograd.grad(result, [x, y], weights, retain_graph=True, allow_unused=True)
        results += [grad for grad in grads if grad is not None]
    return results


@cache
def recorded(case):
    recorder = Recorder(torch.device("cpu"), xla_ops.supports)
    columns = [recorder.column(tensor) for tensor in inputs(0)]
    with recorder.recording():
        results, skipped = with_gradients(case, *columns), torch.tensor(False)
    for result in results:
        recorder.output(result)
    return recorder, recorder.graph(skipped)


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_torchs(name):
    recorder, graph = recorded(CASES[name])
    executor = XlaExecutor(graph, {value: recorder.state[value] for value in graph.state})
    for column, value in zip(executor.columns, graph.columns):
        column[0] = inputs(1)[recorder.columns[value]]
    results, _ = executor.run(1, [])
    for place, (result, expected) in enumerate(zip(results, with_gradients(CASES[name], *inputs(1)), strict=True)):
        result = torch.as_tensor(result, dtype=None if expected.ndim else expected.dtype)
        torch.testing.assert_close(result, expected, rtol=1e-4, atol=1e-5, msg=f"Result {place}: {{}}".format)


def test_the_cases_reach_every_operator_of_the_table():
    reached = {node.name for case in CASES.values() for node in recorded(case)[0]._nodes}
    assert {*xla_ops._RESHAPES, *xla_ops._IN_RESULT_TYPE, *xla_ops._OTHERS} - reached - IMPLICIT == set()


@pytest.mark.parametrize(
    "case, cause",
    [
        (lambda x, y, i: [x * x.sum().item()], "item"),
        (lambda x, y, i: [x if x.sum() > 0 else y], "bool"),
        (lambda x, y, i: [x * i.tolist()[0][0]], "tolist"),
        (lambda x, y, i: [x * i.numpy().sum()], "numpy"),
        (lambda x, y, i: [x * torch.equal(x, y)], "equal"),
        (lambda x, y, i: [x[x > 0]], "shape that depends on the data"),
        (lambda x, y, i: [i.nonzero()], "shape that depends on the data"),
        (lambda x, y, i: [F.dropout(x)], "random numbers"),
        (lambda x, y, i: [torch.linalg.det(x[:, :4])], "det.* is not supported"),
        (lambda x, y, i: [x.view(torch.int32) + 1], "another type"),
        (lambda x, y, i: setattr(x, "data", y), "assigns a tensor's `data`"),
    ],
)
def test_what_a_graph_cannot_hold_is_refused(case, cause):
    with pytest.raises(CannotCapture, match=cause):
        recorded(case)
