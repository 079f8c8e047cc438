"""RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, TypeAlias

from headrace.formats.common.registry import chosen, require
from headrace.formats.common.signatures import checked_call
from headrace.formats.onnx.read.ops.arithmetic import hard_sigmoid, thresholded_relu
from headrace.formats.onnx.read.ops.operands import shape
from headrace.formats.onnx.read.registry import Site, converts
from headrace.functional import nn
from headrace.functional.array import maths
from headrace.functional.array.creation import arange, full
from headrace.functional.array.manipulation import (
    concat,
    ensure_shape,
    permute_dims,
    reshape,
    split,
    stack,
)
from headrace.functional.effects import checked
from headrace.functional.nn.recurrent import Activation, States, gru_step, lstm_step, masked_scan
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64

# Multiplies values by the matrix of the direction with this index.
Multiply: TypeAlias = Callable[[int, Tensor, Tensor], Tensor]

# Each with the defaults of the alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "relu": (nn.relu, ()),
    "tanh": (maths.tanh, ()),
    "sigmoid": (maths.sigmoid, ()),
    "softsign": (nn.softsign, ()),
    "softplus": (nn.softplus, ()),
    "elu": (nn.elu, (1.0,)),
    "leakyrelu": (nn.leaky_relu, (0.01,)),
    "thresholdedrelu": (lambda x, a: thresholded_relu(x, alpha=a), (1.0,)),
    "affine": (lambda x, a, b: x * a + b, (1.0, 0.0)),
    "scaledtanh": (lambda x, a, b: maths.tanh(x * b) * a, (1.0, 1.0)),
    "hardsigmoid": (lambda x, a, b: hard_sigmoid(x, alpha=a, beta=b), (0.2, 0.5)),
}
_USUAL = {"RNN": ("tanh",), "GRU": ("sigmoid", "tanh"), "LSTM": ("sigmoid", "tanh", "tanh")}
_BACKWARDS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


def _step(
    multiply: Callable[[Tensor, Tensor], Tensor],
    recurrent: Tensor,
    late_bias: Tensor | None,
    peepholes: Sequence[Tensor],
    activations: Sequence[Activation],
    kind: str,
    variant: bool,
) -> Callable[[Tensor, States], States]:
    """One direction's step. `variant` is a GRU's linear_before_reset, or an LSTM's input_forget."""
    gru = partial(gru_step, reset_after=variant, bias=late_bias, activations=activations)
    lstm = partial(lstm_step, coupled=variant, peepholes=peepholes, activations=activations)
    if kind == "GRU":
        return lambda x, states: [gru(x, states[0], recurrent, "zr").hidden]
    if kind == "LSTM":
        return lambda x, states: lstm(multiply(states[0], recurrent) + x, states[1], "iofc").states
    return lambda x, states: [activations[0](multiply(states[0], recurrent) + x)]


def _clipped(function: Activation, clip: float | None) -> Activation:
    return function if clip is None else lambda x: function(maths.clip(x, -clip, clip))


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> Iterator[Activation]:
    """Only the functions that take an alpha or a beta use one up."""

    def bound(function: Callable[..., Tensor], numbers: list[float]) -> Activation:
        return lambda x: function(x, *numbers)

    given = iter(alphas), iter(betas)
    for name in names:
        function, defaults = chosen(_ACTIVATIONS, name.lower(), "activation")
        yield bound(function, [next(given[i], default) for i, default in enumerate(defaults)])


@converts(*_USUAL)
def layer(x: Tensor, *operands: Tensor | None, site: Site, **options: Any) -> list[Tensor]:
    def multiply(direction: int, values: Tensor, matrix: Tensor) -> Tensor:
        return values @ matrix

    return checked_call(recurrence, site.node.op_type, multiply, multiply, x, *operands, **options)


def recurrence(
    kind: str,
    multiply_input: Multiply,
    multiply_state: Multiply,
    /,
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    first_h: Tensor | None = None,
    first_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Tensor]:
    """Gives the outputs of all steps, and then the last states. A GRU multiplies its own state."""
    backwards = chosen(_BACKWARDS, direction, "direction")
    usual, variant = _USUAL[kind], bool(input_forget or linear_before_reset)
    names = activations or usual * len(backwards)
    require(len(names) >= len(usual) * len(backwards), f"a list of {len(names)} activations")
    functions = _activations(names, activation_alpha, activation_beta)

    def time_first(z: Tensor) -> Tensor:
        return permute_dims(z, (1, 0, 2)) if layout else ensure_shape(z, [None] * 3)

    x = time_first(x)
    weights = ensure_shape(weights, [len(backwards), None, None])
    recurrent = ensure_shape(recurrent, [len(backwards), None, hidden_size])
    zeros = full([shape(x)[1], shape(recurrent)[2]], 0, dtype=x.dtype)
    given = [first_h, first_c] if kind == "LSTM" else [first_h]
    # In the sizes of x, so that the plan knows the two batches to be one.
    sizes = concat([[len(backwards)], shape(zeros)])
    initial = [None if state is None else _exactly(time_first(state), sizes) for state in given]
    real = None
    if lengths is not None:
        real = (arange(shape(x)[0])[:, None] < lengths.astype(INT64))[..., None]
    results = []
    for i, backward in enumerate(backwards):
        inputs, late_bias = multiply_input(i, x, weights[i].mT), None
        if biases is not None:
            of_x, of_h = split(ensure_shape(biases, [None] * 2)[i], 2)
            inputs += of_x if linear_before_reset else of_x + of_h
            late_bias = of_h if linear_before_reset else None
        seen = () if peepholes is None else itemgetter(0, 2, 1)(split(peepholes[i], 3))
        own = [_clipped(next(functions), clip if k < 2 else None) for k in range(len(usual))]
        step = _step(
            partial(multiply_state, i), recurrent[i].mT, late_bias, seen, own, kind, variant
        )
        first = [zeros if state is None else state[i] for state in initial]
        _, ys, ends = masked_scan(step, inputs, first, real, reverse=backward, inline_one=True)
        results.append([ys, *ends])
    steps, *states = map(list, zip(*results, strict=True))
    y = stack(steps, axis=1)
    if lengths is not None:  # ONNX Runtime ends an empty sequence in zeros, whatever it began with
        states = [[maths.where((lengths > 0)[:, None], z, 0) for z in state] for state in states]
    last = [stack(state, axis=1 if layout else 0) for state in states]
    return [permute_dims(y, (2, 0, 1, 3)) if layout else y, *last]


def _exactly(state: Tensor, sizes: Tensor) -> Tensor:
    problem = "the first states must be [directions, batch, hidden]:"
    fits = maths.equal(shape(state), sizes)
    return reshape(checked(state, fits, problem, shape(state), sizes), sizes)
