"""The fused LSTM, RNN and SVDF, whose states are variables that each run changes.

All forms are computed in floats. The integer ones round where LiteRT stores a state, and the
hybrid ones round what each product takes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from headrace.formats.common.registry import require
from headrace.formats.common.signatures import checked_call
from headrace.formats.tflite.ops import fixed_point
from headrace.formats.tflite.ops.fixed_point import GATE_BITS
from headrace.formats.tflite.ops.fused import activated, is_hybrid, real_weights, rounded_rows
from headrace.formats.tflite.ops.products import ranked
from headrace.formats.tflite.registry import Site, converts
from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.manipulation import (
    concat,
    identity,
    matrix_transpose,
    permute_dims,
    reshape,
    split,
)
from headrace.functional.effects import assign
from headrace.functional.nn.recurrent import States, masked_scan
from headrace.functional.quantization import dequantize, quantize
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64, Array
from headrace.ops.state.variables import Variable

Optional: TypeAlias = Tensor | None

_LSTM_WEIGHTS = 17


@dataclass(frozen=True)
class Cell:
    """`project` gives the input's part of all steps at once, and `step` the next states."""

    project: Callable[[Tensor], Tensor]
    step: Callable[[Tensor, States], States]
    states: Sequence[Tensor]  # the variables, of which the first holds the output


def _activation(x: Tensor, word: str) -> Tensor:
    if word == "SIGN_BIT":
        return (x < 0).astype(x.dtype)
    return maths.tanh(x) if word == "TANH" else activated(x, word)


def _present(tensors: Sequence[Optional]) -> list[Tensor]:
    return [x for x in tensors if x is not None]


def _linear(
    site: Site, x: Tensor, matrices: Sequence[Tensor], asymmetric: bool
) -> Callable[[Tensor], Tensor]:
    """The product with matrices of [outputs, inputs], side by side, in an op whose input is x."""
    weights = matrix_transpose(concat([real_weights(site, x, w) for w in matrices]))
    if is_hybrid(x, matrices[0]):
        return lambda z: rounded_rows(z, [-1], asymmetric) @ weights
    return lambda z: z @ weights


def _as_stored(site: Site, real: Tensor, state: Tensor) -> Tensor:
    """The values as a state's variable holds them."""
    scaling = site.scaling(state)
    return real if scaling is None else quantize(real, *scaling)


def _rounded_like(site: Site, real: Tensor, state: Tensor) -> Tensor:
    scaling = site.scaling(state)
    return real if scaling is None else dequantize(quantize(real, *scaling), *scaling)


def _saved(site: Site, y: Tensor, variables: Sequence[Tensor], values: States) -> Tensor:
    """y, in a run that also sets the states. One that an op computes starts anew in each run."""
    updates = [
        assign(variable, reshape(_as_stored(site, value, variable), creation.shape(variable)))
        for variable, value in zip(variables, values, strict=True)
        if isinstance(variable.producer.op, Variable)
    ]
    with site.graph.control_dependencies(updates):
        return identity(y)


def _over_time(
    site: Site, cell: Cell, x: Tensor, time_major: bool, reverse: bool = False
) -> Tensor:
    """The cell's output at each step."""
    x = ranked(site.real(x), 3)
    steps = x if time_major else permute_dims(x, [1, 0, 2])
    batch = creation.shape(steps, dtype=INT64)[1]
    first = [reshape(site.real(state), (batch, -1)) for state in cell.states]
    _, outputs, last = masked_scan(
        cell.step, cell.project(steps), first, None, reverse=reverse, inline_one=True
    )
    y = outputs if time_major else permute_dims(outputs, [1, 0, 2])
    return _saved(site, y, cell.states, last)


def _one_step(site: Site, cell: Cell, x: Tensor) -> Tensor:
    x = ranked(site.real(x), 2)
    batch = creation.shape(x, dtype=INT64)[0]
    first = [reshape(site.real(state), (batch, -1)) for state in cell.states]
    following = cell.step(cell.project(x), first)
    return _saved(site, following[0], cell.states, following)


def _lstm_cell(
    site: Site,
    x: Tensor,
    inputs: Sequence[Optional],
    *,
    fused_activation_function: str = "NONE",
    cell_clip: float = 0.0,
    proj_clip: float = 0.0,
    asymmetric_quantize_inputs: bool = False,
    diagonal_recurrent_tensors: bool = False,
) -> Cell:
    """`inputs` are the weights, the two states, and the scales of the layer norms if it has any.

    The gates come in the order i, f, c, o. Without weights for i, it is 1 - f.
    """
    inputs = [*inputs, *[None] * (_LSTM_WEIGHTS + 6 - len(inputs))]
    forward, backward, peepholes, biases, (projection, shift), states, norms = (
        inputs[start:stop]
        for start, stop in ((0, 4), (4, 8), (8, 11), (11, 15), (15, 17), (17, 19), (19, None))
    )
    letters = "fco" if forward[0] is None else "ifco"
    hidden_state, cell_state = _present(states)
    is_integer, asymmetric = x.dtype.kind != "f", asymmetric_quantize_inputs

    def by_gate(tensors: Sequence[Optional], gates: str) -> dict[str, Tensor]:
        pairs = zip(gates, tensors, strict=True)
        return {k: real_weights(site, x, w) for k, w in pairs if w is not None and k in letters}

    looks, scales = by_gate(peepholes, "ifo"), by_gate(norms, "ifco")
    offsets = by_gate(biases, "ifco")
    from_input = _linear(site, x, _present(forward), asymmetric)
    if diagonal_recurrent_tensors:
        diagonals = list(by_gate(backward, "ifco").values())
    else:
        from_hidden = _linear(site, x, _present(backward), asymmetric)
    project = None if projection is None else _linear(site, x, [projection], asymmetric)
    if is_integer:
        arithmetic: _Arithmetic = _IntegerArithmetic(site, letters, is_normalised=bool(scales))
        require(fused_activation_function == "TANH", "an integer LSTM without tanh")
    else:
        arithmetic = _Arithmetic(fused_activation_function)

    def projected(z: Tensor) -> Tensor:
        sums = from_input(z) if scales else from_input(z) + concat([offsets[k] for k in letters])
        return arithmetic.product(sums, recurrent=False)

    def step(given: Tensor, held: States) -> States:
        hidden, cell = held
        if diagonal_recurrent_tensors:
            past = concat([hidden * diagonal for diagonal in diagonals], axis=-1)
        else:
            past = arithmetic.product(from_hidden(hidden), recurrent=True)
        parts = dict(zip(letters, split(given + past, len(letters), axis=-1), strict=True))

        def sums(gate: str, seen: Tensor) -> Tensor:
            z = parts[gate] + seen * looks[gate] if gate in looks else parts[gate]
            return _normalised(z) * scales[gate] + offsets[gate] if scales else z

        forget = arithmetic.gate(sums("f", cell))
        admit = arithmetic.gate(sums("i", cell)) if "i" in letters else 1 - forget
        kept, added = forget * cell, admit * arithmetic.candidate(sums("c", cell))
        cell = arithmetic.cell(_clipped(arithmetic.cell(kept) + arithmetic.cell(added), cell_clip))
        hidden = arithmetic.gate(sums("o", cell)) * arithmetic.squashed(cell)
        if project:
            hidden = project(arithmetic.hidden(hidden))
            hidden = _clipped(hidden if shift is None else hidden + site.real(shift), proj_clip)
        return _rounded_like(site, hidden, hidden_state), cell

    return Cell(projected, step, (hidden_state, cell_state))


class _Arithmetic:
    """The steps of an LSTM in which its float and integer forms differ."""

    def __init__(self, activation: str) -> None:
        self._activation = activation

    def product(self, sums: Tensor, recurrent: bool) -> Tensor:
        return sums

    def gate(self, sums: Tensor) -> Tensor:
        return maths.sigmoid(sums)

    def candidate(self, sums: Tensor) -> Tensor:
        return _activation(sums, self._activation)

    def cell(self, cell: Tensor) -> Tensor:
        return cell

    def squashed(self, cell: Tensor) -> Tensor:
        return _activation(cell, self._activation)

    def hidden(self, hidden: Tensor) -> Tensor:
        """The input of the projection."""
        return hidden


class _IntegerArithmetic(_Arithmetic):
    def __init__(self, site: Site, letters: str, is_normalised: bool) -> None:
        inputs, intermediates = site.operator.inputs, site.operator.intermediates
        require(len(intermediates) == 5, "an integer LSTM with 8-bit gates, or without its scales")

        def scale(index: int) -> float:
            require((tensor := inputs[index]) and tensor.affine, "an integer LSTM without scales")
            assert tensor is not None and tensor.affine is not None
            return float(tensor.affine.scale.item())

        def by_column(operand: int, first: int) -> Array:
            gates = [first + "ifco".index(letter) for letter in letters]
            return np.repeat([scale(operand) * scale(gate) for gate in gates], units)

        units = (inputs[2].sizes if inputs[2] else ())[0]
        self._sum_scales = None if is_normalised else (by_column(0, 1), by_column(18, 5))
        self._cell_bits, self._hidden = round(math.log2(scale(19))) + 15, intermediates[-1].affine
        require(self._cell_bits <= 6, f"a cell with {self._cell_bits} bits before its point")

    def product(self, sums: Tensor, recurrent: bool) -> Tensor:
        if self._sum_scales is None:
            return sums
        return fixed_point.rescaled(sums, self._sum_scales[recurrent])

    def gate(self, sums: Tensor) -> Tensor:
        return fixed_point.sigmoid(fixed_point.rounded(sums, GATE_BITS))

    def candidate(self, sums: Tensor) -> Tensor:
        return fixed_point.tanh(fixed_point.rounded(sums, GATE_BITS), GATE_BITS)

    def cell(self, cell: Tensor) -> Tensor:
        return fixed_point.rounded(cell, self._cell_bits)

    def squashed(self, cell: Tensor) -> Tensor:
        return fixed_point.tanh(cell, max(self._cell_bits, 0))

    def hidden(self, hidden: Tensor) -> Tensor:
        if self._hidden is None:
            return hidden
        return dequantize(quantize(hidden, *self._hidden), *self._hidden)


def _clipped(x: Tensor, bound: float) -> Tensor:
    return maths.clip(x, -bound, bound) if bound > 0 else x


def _normalised(x: Tensor) -> Tensor:
    centred = x - reductions.mean(x, -1, keepdims=True)
    return centred * maths.rsqrt(reductions.mean(centred * centred, -1, keepdims=True) + 1e-8)


@converts("LSTM", levels=True)
def lstm(x: Tensor, *inputs: Optional, site: Site, kernel_type: int = 0, **options: Any) -> Tensor:
    require(kernel_type == 0, "the basic kernel, which old converters wrote,")
    cell = checked_call(_lstm_cell, site, x, inputs, **options)
    return site.stored(_one_step(site, cell, x))


@converts("UNIDIRECTIONAL_SEQUENCE_LSTM", levels=True)
def sequence_lstm(
    x: Tensor, *inputs: Optional, site: Site, time_major: bool = False, **options: Any
) -> Tensor:
    cell = checked_call(_lstm_cell, site, x, inputs, **options)
    return site.stored(_over_time(site, cell, x, time_major))


@converts("BIDIRECTIONAL_SEQUENCE_LSTM", levels=True)
def bidirectional_lstm(
    x: Tensor,
    *inputs: Optional,
    site: Site,
    merge_outputs: bool = False,
    time_major: bool = True,
    **options: Any,
) -> Sequence[Tensor]:
    count = _LSTM_WEIGHTS
    weights, states = inputs[: 2 * count], inputs[2 * count : 2 * count + 4]
    forward, backward = (
        checked_call(_lstm_cell, site, x, own, **options)
        for own in ([*weights[:count], *states[:2]], [*weights[count:], *states[2:]])
    )
    auxiliary = inputs[2 * count + 4 :]
    return _both_ways(site, forward, backward, x, auxiliary, time_major, merge_outputs)


def _both_ways(
    site: Site,
    forward: Cell,
    backward: Cell,
    x: Tensor,
    auxiliary: Sequence[Optional],
    time_major: bool,
    merged: bool,
) -> Sequence[Tensor]:
    """An auxiliary input without weights of its own is the input of the backward cell."""
    other, *weights = (
        None if z is None or z.type.static_count == 0 else z for z in auxiliary or [None]
    )
    require(not _present(weights), "an auxiliary input with weights of its own")
    outputs = [
        _over_time(site, forward, x, time_major),
        _over_time(site, backward, x if other is None else other, time_major, reverse=True),
    ]
    return [concat(outputs, axis=-1)] if merged else outputs


def _rnn_cell(
    site: Site,
    x: Tensor,
    inputs: Sequence[Optional],
    *,
    fused_activation_function: str = "NONE",
    asymmetric_quantize_inputs: bool = False,
) -> Cell:
    weights, recurrent, bias, state = _present(inputs)
    from_input, from_hidden = (
        _linear(site, x, [w], asymmetric_quantize_inputs) for w in (weights, recurrent)
    )

    def step(given: Tensor, held: States) -> States:
        return [_activation(given + from_hidden(held[0]), fused_activation_function)]

    return Cell(lambda z: from_input(z) + bias, step, [state])


@converts("RNN", levels=True)
def rnn(x: Tensor, *inputs: Tensor, site: Site, **options: Any) -> Tensor:
    return _one_step(site, checked_call(_rnn_cell, site, x, inputs, **options), x)


@converts("UNIDIRECTIONAL_SEQUENCE_RNN", levels=True)
def sequence_rnn(
    x: Tensor, *inputs: Tensor, site: Site, time_major: bool = False, **options: Any
) -> Tensor:
    return _over_time(site, checked_call(_rnn_cell, site, x, inputs, **options), x, time_major)


@converts("BIDIRECTIONAL_SEQUENCE_RNN", levels=True)
def bidirectional_rnn(
    x: Tensor,
    *inputs: Optional,
    site: Site,
    merge_outputs: bool = False,
    time_major: bool = False,
    **options: Any,
) -> Sequence[Tensor]:
    forward, backward = (
        checked_call(_rnn_cell, site, x, own, **options) for own in (inputs[:4], inputs[4:8])
    )
    return _both_ways(site, forward, backward, x, inputs[8:], time_major, merge_outputs)


@converts("SVDF", levels=True)
def svdf(
    x: Tensor,
    features: Tensor,
    over_time: Tensor,
    bias: Optional,
    state: Tensor,
    *,
    site: Site,
    rank: int = 0,
    fused_activation_function: str = "NONE",
    asymmetric_quantize_inputs: bool = False,
) -> Tensor:
    """Each filter weighs its latest responses by their age. A unit sums `rank` filters."""
    require(rank > 0, "a rank below 1")
    latest = _linear(site, x, [features], asymmetric_quantize_inputs)(ranked(site.real(x), 2))
    batch, (filters, length) = creation.shape(latest)[0], creation.shape(ranked(over_time, 2))
    earlier = reshape(site.real(state), [batch, filters, length])[..., 1:]
    memory = concat([earlier, _rounded_like(site, latest, state)[..., None]], axis=-1)
    weighted = reshape(memory * real_weights(site, x, over_time), (batch, -1, rank * length))
    y = reductions.sum(weighted, -1)
    y = y if bias is None else y + site.real(bias)
    # The integer kernel leaves the activation to the range of its output.
    y = y if site.targets[0] else _activation(y, fused_activation_function)
    return site.stored(_saved(site, y, [state], [memory]))
