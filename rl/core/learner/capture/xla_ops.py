"""ATen's operators in JAX, by name.

A function gets the operator's own arguments. Its result is then cast and broadcast to what torch gave.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import lax

from rl.core.learner.capture.graph import Node

# XLA's gather and scatter take one element at a time. Along a short axis, comparing with every position is faster.
SHORT_AXIS = 64


def supports(name: str) -> bool:
    return name in _RESHAPES or name in _IN_RESULT_TYPE or name in _OTHERS


def apply(node: Node, *args: Any, **kwargs: Any) -> list[Any]:
    name, first = node.name, next(value for value in node.results if value)
    if name in _RESHAPES:
        results = args[0].reshape(first.shape)
    elif name in _IN_RESULT_TYPE:
        cast = partial(_cast, dtype=numpy_type(first.dtype))
        results = _IN_RESULT_TYPE[name](*map(cast, args), **kwargs)
    else:
        results = _OTHERS[name](*args, **kwargs)
    return [
        result if callable(result) or not value else _conformed(result, value.shape, numpy_type(value.dtype))
        for value, result in zip(node.results, results if isinstance(results, list | tuple) else [results])
    ]


def numpy_type(dtype: torch.dtype) -> np.dtype:
    return jnp.dtype(str(dtype).removeprefix("torch."))


def _cast(arg: Any, dtype: np.dtype) -> Any:
    if isinstance(arg, list):
        return [_cast(part, dtype) for part in arg]
    return lax.convert_element_type(arg, dtype) if hasattr(arg, "dtype") and arg.dtype != dtype else arg


def _conformed(result: Any, shape: tuple[int, ...], dtype: np.dtype) -> Any:
    if not isinstance(result, jax.Array) or result.dtype != dtype or result.weak_type:
        result = lax.convert_element_type(result, dtype)
    return result if result.shape == shape else jnp.broadcast_to(result, shape)


def _scaled(x: Any, factor: Any) -> Any:
    return x if factor == 1 else x * factor


def _axes(x: Any, dim: Any) -> tuple[int, ...] | None:
    return None if dim is None or dim == [] or not x.ndim else tuple(np.atleast_1d(dim).tolist())


def _reduction(reduce: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, dim=None, keepdim=False, dtype=None: reduce(x, _axes(x, dim), keepdims=keepdim)


def _extreme(reduce: Callable[..., Any], place: Callable[..., Any]) -> Callable[..., Any]:
    def extreme(x: Any, dim: int | None = None, keepdim: bool = False) -> Any:
        return reduce(x) if dim is None else (reduce(x, dim, keepdims=keepdim), place(x, dim, keepdims=keepdim))

    return extreme


def _along(x: Any, dim: int, index: Any) -> tuple[Any, ...]:
    return (slice(None),) * (dim % x.ndim) + (index,)


def _slice(x: Any, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Any:
    start, end, step = slice(start, end, step).indices(x.shape[dim])
    return lax.slice_in_dim(x, start, max(start, end), step, dim % x.ndim)


def _slice_backward(grad: Any, shape: Sequence[int], dim: int, start: int, end: int, step: int) -> Any:
    start = slice(start, end, step).indices(shape[dim])[0]
    padding = [(0, 0, 0)] * len(shape)
    padding[dim] = start, shape[dim] - start - (grad.shape[dim] - 1) * step - 1, step - 1
    return lax.pad(grad, np.zeros((), grad.dtype), padding)


def _pad(x: Any, widths: Sequence[int], value: float = 0) -> Any:
    """`widths` are pairs, from the last axis backwards."""
    pairs = [(before, after, 0) for before, after in zip(widths[::2], widths[1::2])]
    return lax.pad(x, np.asarray(value, x.dtype), [(0, 0, 0)] * (x.ndim - len(pairs)) + pairs[::-1])


def _select_backward(grad: Any, shape: Sequence[int], dim: int, index: int) -> Any:
    return _slice_backward(jnp.expand_dims(grad, dim), shape, dim, index % shape[dim], shape[dim], 1)


def _split(x: Any, sizes: int | list[int], dim: int = 0) -> list[Any]:
    ends = np.cumsum(sizes).tolist() if isinstance(sizes, list) else list(range(sizes, x.shape[dim] + sizes, sizes))
    return [_slice(x, dim, start, end) for start, end in zip([0, *ends], ends)]


def _cat(parts: list[Any], dim: int = 0) -> Any:
    return lax.concatenate(parts := [part for part in parts if part.shape != (0,)], dim % parts[0].ndim)


def _is_one_pick(x: Any, dim: int, index: Any) -> bool:
    """Whether `index` picks one element from each line along a short axis."""
    return x.shape[dim] <= SHORT_AXIS and index.shape == tuple(1 if a == dim else n for a, n in enumerate(x.shape))


def _is_picked(x: Any, dim: int, index: Any) -> Any:
    return lax.broadcasted_iota(np.int32, x.shape, dim) == index.astype(np.int32)


def _positions(dim: int, index: Any) -> tuple[Any, ...]:
    return tuple(index if a == dim else lax.broadcasted_iota(index.dtype, index.shape, a) for a in range(index.ndim))


def _gather(x: Any, dim: int, index: Any, sparse_grad: bool = False) -> Any:
    dim %= x.ndim
    if _is_one_pick(x, dim, index):
        return jnp.where(_is_picked(x, dim, index), x, 0).sum(dim, keepdims=True)
    return x[_positions(dim, index)]


def _scatter(x: Any, dim: int, index: Any, source: Any, reduce: str = "set") -> Any:
    dim %= x.ndim
    source = source[tuple(map(slice, index.shape))] if np.ndim(source) else source
    if reduce != "multiply" and _is_one_pick(x, dim, index):
        return jnp.where(_is_picked(x, dim, index), x + source if reduce == "add" else source, x)
    return getattr(x.at[_positions(dim, index)], reduce)(source)


def _index_select(x: Any, dim: int, index: Any) -> Any:
    return x[_along(x, dim, index.reshape(-1))]


def _indices(indices: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


def _index_put(x: Any, indices: Sequence[Any], values: Any, accumulate: bool = False) -> Any:
    return x.at[_indices(indices)].add(values) if accumulate else x.at[_indices(indices)].set(values)


def _clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else jnp.maximum(x, min)
    return x if max is None else jnp.minimum(x, max)


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    return a // b if rounding_mode == "floor" else jnp.trunc(a / b) if rounding_mode == "trunc" else a / b


def _power(base: Any, exponent: Any) -> Any:
    return base ** (int(exponent) if isinstance(exponent, float) and exponent.is_integer() else exponent)


def _product(a: Any, b: Any) -> Any:
    """XLA would fold a transposition of `a`, which each weight's gradient has, into a far slower kind of product."""
    return lax.optimization_barrier(a) @ b


def _product_added(x: Any, a: Any, b: Any, beta: float = 1, alpha: float = 1) -> Any:
    return _scaled(_product(a, b), alpha) + (beta and _scaled(x, beta))


def _vector_norm(x: Any, ord: Any = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    return jnp.linalg.vector_norm(x, axis=_axes(x, dim), keepdims=keepdim, ord=ord)


def _variance(x: Any, dim: Any = None, correction: float | None = None, keepdim: bool = False) -> Any:
    return jnp.var(x, _axes(x, dim), correction=1 if correction is None else correction, keepdims=keepdim)


def _variance_and_mean(x: Any, dim: Any = None, correction: Any = None, keepdim: bool = False) -> tuple[Any, Any]:
    return _variance(x, dim, correction, keepdim), jnp.mean(x, _axes(x, dim), keepdims=keepdim)


def _reduced(losses: Any, reduction: int) -> Any:
    """Torch's numbers for "none", "mean" and "sum" are 0, 1 and 2."""
    return losses.mean() if reduction == 1 else losses.sum() if reduction == 2 else losses


def _unreduced(grad: Any, slopes: Any, reduction: int) -> Any:
    return grad * slopes / slopes.size if reduction == 1 else grad * slopes


def _huber_loss(x: Any, target: Any, reduction: int = 1, delta: float = 1.0) -> Any:
    error = jnp.abs(x - target)
    return _reduced(jnp.where(error < delta, 0.5 * error * error, delta * (error - 0.5 * delta)), reduction)


def _elu(x: Any, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Any:
    return scale * jnp.where(x > 0, x, alpha * jnp.expm1(jnp.minimum(x, 0) * input_scale))


def _elu_backward(grad: Any, alpha: float, scale: float, input_scale: float, is_result: bool, x: Any) -> Any:
    below = input_scale * (x + alpha * scale if is_result else alpha * scale * jnp.exp(x * input_scale))
    return grad * jnp.where(x > 0, scale, below)


def _gelu(x: Any, approximate: str = "none") -> Any:
    return jax.nn.gelu(x, approximate == "tanh")


def _backward_of(forward: Callable[..., Any]) -> Callable[..., Any]:
    return lambda grad, x, *args, **kwargs: jax.vjp(lambda x: forward(x, *args, **kwargs), x)[1](grad)[0]


def _convolution(x: Any, weight: Any, bias: Any, *how: Any) -> Any:
    stride, padding, dilation, transposed, _, groups = how
    if transposed:
        raise NotImplementedError("a transposed convolution")
    sides = x.ndim - 2
    stride, padding, dilation = (np.broadcast_to(own, sides).tolist() for own in (stride, padding, dilation))
    pads = [(own, own) for own in padding]
    y = lax.conv_general_dilated(x, weight, stride, pads, None, dilation, feature_group_count=groups)
    return y if bias is None else y + bias.reshape(-1, *[1] * sides)


def _convolution_backward(grad: Any, x: Any, weight: Any, bias_shape: Any, *how: Any) -> tuple[Any, ...]:
    _, backward = jax.vjp(lambda x, weight: _convolution(x, weight, None, *how[:-1]), x, weight)
    return *backward(grad), grad.sum((0, *range(2, grad.ndim)))


def _lstm(x: Any, w_in: Any, w_back: Any, b_in: Any, b_back: Any, h: Any, c: Any, *how: Any) -> tuple[Any, ...]:
    """One layer over `[T, B, ...]`. Where oneDNN returns its workspace, this returns the backward function."""
    reverse, _, _, _, _, has_biases, *_ = how

    def run(x: Any, w_in: Any, w_back: Any, bias: Any, h: Any, c: Any) -> tuple[Any, ...]:
        def step(state: tuple[Any, Any], inputs: Any) -> tuple[Any, Any]:
            enter, forget, candidate, leave = jnp.split(inputs + state[0] @ w_back.T, 4, -1)
            c = lax.logistic(forget) * state[1] + lax.logistic(enter) * lax.tanh(candidate)
            h = lax.logistic(leave) * lax.tanh(c)
            return (h, c), h

        last, outputs = lax.scan(step, (h, c), x @ w_in.T + bias, reverse=reverse)
        return outputs, *last

    bias = b_in + b_back if has_biases else jnp.zeros(len(w_in), x.dtype)
    results, backward = jax.vjp(run, x, w_in, w_back, bias, h, c)
    return *results, backward


def _lstm_backward(*args: Any) -> tuple[Any, ...]:
    results, grads, backward = args[7:10], args[10:13], args[-1]
    given = tuple(jnp.zeros_like(result) if grad is None else grad for result, grad in zip(results, grads))
    x, w_in, w_back, bias, h, c = backward(given)
    return x, w_in, w_back, bias, bias, h, c


def _from(library: Any, names: str) -> dict[str, Callable[..., Any]]:
    """The operators that have the same name and arguments in `library`."""
    return {name: getattr(library, name) for name in names.split()}


def _named(table: dict[str, Any]) -> dict[str, Callable[..., Any]]:
    return {name: function for names, function in table.items() for name in names.split()}


# These keep the elements and their order. They may change the shape or the type.
_RESHAPES = frozenset(
    {
        "view",
        "_unsafe_view",
        "reshape",
        "squeeze",
        "unsqueeze",
        "clone",
        "alias",
        "detach",
        "_to_copy",
        "lift_fresh_copy",
    }
)

# Their tensors are first cast to the result's type, as torch does.
_IN_RESULT_TYPE = _named(
    {
        **_from(lax, "abs neg sign exp expm1 log log1p sqrt rsqrt erf lgamma digamma sin cos tan tanh atanh"),
        **_from(jnp, "floor ceil maximum minimum logaddexp remainder"),
        "sgn": lax.sign,
        "sigmoid": lax.logistic,
        "reciprocal": lambda x: 1 / x,
        "add": lambda a, b, alpha=1: a + _scaled(b, alpha),
        "sub": lambda a, b, alpha=1: a - _scaled(b, alpha),
        "rsub": lambda a, b, alpha=1: b - _scaled(a, alpha),
        "mul": lambda a, b: a * b,
        "div": _divide,
        "pow": _power,
        "addcmul": lambda x, a, b, value=1: x + _scaled(a * b, value),
        "addcdiv": lambda x, a, b, value=1: x + _scaled(a / b, value),
        "lerp": lambda a, b, weight: jnp.where(weight < 0.5, a + weight * (b - a), b - (1 - weight) * (b - a)),
        "clamp clamp_min": _clamp,
        "clamp_max": lambda x, max: _clamp(x, None, max),
        "mm bmm mv dot": _product,
        "addmm baddbmm addmv": _product_added,
        "sum": _reduction(jnp.sum),
        "mean": _reduction(jnp.mean),
        "logsumexp": _reduction(jax.nn.logsumexp),
        "cumsum": lambda x, dim, dtype=None: jnp.cumsum(x, dim),
        "linalg_vector_norm": _vector_norm,
        "var": _variance,
        "var_mean": _variance_and_mean,
        "polygamma": lambda order, x: lax.polygamma(jnp.full_like(x, order), x),
        "std": lambda *args, **kwargs: lax.sqrt(_variance(*args, **kwargs)),
        "cat": _cat,
        "stack": lambda parts, dim=0: jnp.stack(parts, dim),
        "relu": lambda x: jnp.maximum(x, 0),
        "threshold_backward": lambda grad, x, threshold: jnp.where(x <= threshold, 0, grad),
        "tanh_backward": lambda grad, y: grad * (1 - y * y),
        "sigmoid_backward": lambda grad, y: grad * y * (1 - y),
        "leaky_relu": lambda x, slope=0.01: jnp.where(x > 0, x, slope * x),
        "elu": _elu,
        "elu_backward": _elu_backward,
        "gelu": _gelu,
        "gelu_backward": _backward_of(_gelu),
        "silu": jax.nn.silu,
        "silu_backward": _backward_of(jax.nn.silu),
        "_softmax": lambda x, dim, _: jax.nn.softmax(x, dim),
        "_log_softmax": lambda x, dim, _: jax.nn.log_softmax(x, dim),
        "_softmax_backward_data": lambda grad, y, dim, _: y * (grad - (grad * y).sum(dim, keepdims=True)),
        "_log_softmax_backward_data": lambda grad, y, dim, _: grad - lax.exp(y) * grad.sum(dim, keepdims=True),
        "mse_loss": lambda x, target, reduction=1: _reduced(jnp.square(x - target), reduction),
        "mse_loss_backward": lambda grad, x, target, reduction: _unreduced(grad, 2 * (x - target), reduction),
        "huber_loss": _huber_loss,
        "huber_loss_backward": lambda grad, x, target, how, d: _unreduced(grad, _clamp(x - target, -d, d), how),
        "convolution": _convolution,
        "convolution_backward": _convolution_backward,
    }
)


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """As in torch, a float without axes takes the type of a float tensor that has some."""

    def compared(a: Any, b: Any) -> Any:
        if np.ndim(a) and not np.ndim(b) and jnp.issubdtype(a.dtype, jnp.floating):
            b = _cast(b, a.dtype)
        return compare(a, b)

    return compared


_OTHERS = _named(
    {
        **{name: _comparison(getattr(operator, name)) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
        **_from(jnp, "logical_and logical_or logical_not bitwise_and bitwise_or bitwise_not"),
        **_from(jnp, "isnan isinf where tril triu flip"),
        "zeros zeros_like new_zeros zero _efficientzerotensor": lambda *_, **__: 0,
        "empty empty_like empty_strided new_empty new_empty_strided": lambda *_, **__: 0,
        "ones ones_like new_ones": lambda *_, **__: 1,
        "scalar_tensor": lambda value, **_: value,
        "full full_like fill copy": lambda _, value, *__, **___: value,
        "new_full": lambda _, shape, value, **__: value,
        "arange": lambda *span, **_: np.arange(*span),
        "expand": lambda x, *_, **__: x,
        "repeat": jnp.tile,
        "constant_pad_nd": _pad,
        "t": lambda x: x.T,
        "transpose": jnp.swapaxes,
        "permute": jnp.transpose,
        "select": lambda x, dim, index: x[_along(x, dim, index)],
        "select_backward": _select_backward,
        "slice": _slice,
        "slice_backward": _slice_backward,
        "split unsafe_split split_with_sizes": _split,
        "unbind": lambda x, dim=0: jnp.unstack(x, axis=dim),
        "masked_fill": lambda x, mask, value: jnp.where(mask, _cast(value, x.dtype), x),
        "gather": _gather,
        "scatter": _scatter,
        "scatter_add": partial(_scatter, reduce="add"),
        "index_select": _index_select,
        "index_add": lambda x, dim, index, source, alpha=1: x.at[_along(x, dim, index)].add(_scaled(source, alpha)),
        "index": lambda x, indices: x[_indices(indices)],
        "index_put": _index_put,
        "embedding": lambda weight, index, *_: weight[index],
        "amax": _reduction(jnp.max),
        "amin": _reduction(jnp.min),
        "any": _reduction(jnp.any),
        "all": _reduction(jnp.all),
        "max": _extreme(jnp.max, jnp.argmax),
        "min": _extreme(jnp.min, jnp.argmin),
        "argmax": lambda x, dim=None, keepdim=False: jnp.argmax(x, dim, keepdims=keepdim),
        "argmin": lambda x, dim=None, keepdim=False: jnp.argmin(x, dim, keepdims=keepdim),
        "mkldnn_rnn_layer": _lstm,
        "mkldnn_rnn_layer_backward": _lstm_backward,
    }
)
