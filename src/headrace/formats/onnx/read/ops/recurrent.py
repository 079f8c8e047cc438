"""RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from headrace.formats.onnx.read.ops.arithmetic import hard_sigmoid, thresholded_relu
from headrace.formats.onnx.read.ops.operands import shape
from headrace.formats.onnx.read.registry import Site, chosen, converts, require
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
from headrace.functional.control import scan
from headrace.functional.effects import checked
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64

Activation: TypeAlias = Callable[[Tensor], Tensor]
States: TypeAlias = Sequence[Tensor]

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


@dataclass(frozen=True)
class Cell:
    """One direction of a layer. Each kind's method gives the next states from the step's input."""

    recurrent: Tensor  # [hidden, gates * hidden]
    late_bias: Tensor | None  # what a GRU adds before its reset gate acts
    peepholes: Tensor | None
    activations: Sequence[Activation]
    clip: float | None
    variant: bool  # linear_before_reset of a GRU, input_forget of an LSTM

    def _gate(self, which: int, total: Tensor) -> Tensor:
        held = total if self.clip is None else maths.clip(total, -self.clip, self.clip)
        return self.activations[which](held)

    def rnn(self, x: Tensor, h: Tensor) -> States:
        return [self._gate(0, h @ self.recurrent + x)]

    def gru(self, x: Tensor, h: Tensor) -> States:
        from_x, weights = split(x, 3, axis=1), split(self.recurrent, 3, axis=1)
        from_h = split(h @ self.recurrent, 3, axis=1) if self.variant else [h @ w for w in weights]
        update, reset = (self._gate(0, from_h[i] + from_x[i]) for i in (0, 1))
        if self.variant:
            carried = reset * (from_h[2] if self.late_bias is None else from_h[2] + self.late_bias)
        else:
            carried = (reset * h) @ weights[2]
        return [(1 - update) * self._gate(1, carried + from_x[2]) + update * h]

    def lstm(self, x: Tensor, h: Tensor, c: Tensor) -> States:
        *totals, candidate = split(h @ self.recurrent + x, 4, axis=1)  # input, output, forget

        def gate(which: int, seen: Tensor) -> Tensor:
            if self.peepholes is None:
                return self._gate(0, totals[which])
            return self._gate(0, totals[which] + split(self.peepholes, 3)[which] * seen)

        admitted = gate(0, c)
        kept = 1 - admitted if self.variant else gate(2, c)
        c = kept * c + admitted * self._gate(1, candidate)
        return [gate(1, c) * self.activations[2](c), c]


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
def layer(
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    first_h: Tensor | None = None,
    first_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    site: Site,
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
    """Gives the outputs of all steps, and then the last states."""
    kind, backwards = site.node.op_type, chosen(_BACKWARDS, direction, "direction")
    usual = _USUAL[kind]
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
    results = []
    for i, backward in enumerate(backwards):
        inputs, late_bias = x @ weights[i].mT, None
        if biases is not None:
            early, late_bias = _biases(ensure_shape(biases, [None] * 2)[i], linear_before_reset)
            inputs = inputs + early
        cell = Cell(
            recurrent[i].mT,
            late_bias,
            None if peepholes is None else peepholes[i],
            [next(functions) for _ in usual],
            clip,
            bool(input_forget or linear_before_reset),
        )
        first = [zeros if state is None else state[i] for state in initial]
        results.append(_run(getattr(cell, kind.lower()), inputs, first, lengths, backward))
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


def _biases(both: Tensor, linear_before_reset: int) -> tuple[Tensor, Tensor | None]:
    """What can be added to the inputs of all steps at once, and what cannot."""
    of_x, of_h = split(both, 2)
    if not linear_before_reset:
        return of_x + of_h, None
    gates = shape(of_h)[0] // 3 * 2
    return of_x + maths.where(arange(shape(of_h)[0]) < gates, of_h, 0), of_h[gates:]


def _run(
    advance: Callable[..., States],
    inputs: Tensor,
    first: States,
    lengths: Tensor | None,
    backward: bool,
) -> list[Tensor]:
    """Past its length, a sequence keeps its states and gives zeros."""

    def step(states: States, item: Sequence[Tensor]) -> tuple[States, Tensor]:
        following = advance(item[0], *states)
        if lengths is None:
            return following, following[0]
        inside = (item[1] < lengths.astype(INT64))[:, None]
        pairs = zip(following, states, strict=True)
        return [maths.where(inside, *pair) for pair in pairs], maths.where(inside, following[0], 0)

    items = [inputs] if lengths is None else [inputs, arange(shape(inputs)[0])]
    if (inputs.shape or [None])[0] == 1:  # a streaming model takes one step a run
        last, y = step(first, [item[0] for item in items])
        return [y[None], *last]
    last, ys = scan(step, first, items, reverse=backward)
    return [ys, *last]
