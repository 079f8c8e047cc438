"""The fused LSTM: one step, a sequence, or a sequence in both directions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.formats.common.registry import require
from headrace.formats.common.signatures import checked_call
from headrace.formats.tflite.ops import fixed_point
from headrace.formats.tflite.ops.fixed_point import GATE_BITS
from headrace.formats.tflite.ops.fused import real_weights
from headrace.formats.tflite.ops.recurrent import (
    Cell,
    Optional,
    both_ways,
    cell_activation,
    linear,
    one_step,
    present,
    rounded_like,
    scanned,
)
from headrace.formats.tflite.registry import Site, converts
from headrace.functional.array import maths, reductions
from headrace.functional.array.manipulation import (
    concat,
    split,
)
from headrace.functional.nn.recurrent import States
from headrace.functional.quantization import dequantize, quantize
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import Array

_LSTM_WEIGHTS = 17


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
    hidden_state, cell_state = present(states)
    is_integer, asymmetric = x.dtype.kind != "f", asymmetric_quantize_inputs

    def by_gate(tensors: Sequence[Optional], gates: str) -> dict[str, Tensor]:
        pairs = zip(gates, tensors, strict=True)
        return {k: real_weights(site, x, w) for k, w in pairs if w is not None and k in letters}

    looks, scales = by_gate(peepholes, "ifo"), by_gate(norms, "ifco")
    offsets = by_gate(biases, "ifco")
    from_input = linear(site, x, present(forward), asymmetric)
    if diagonal_recurrent_tensors:
        diagonals = list(by_gate(backward, "ifco").values())
    else:
        from_hidden = linear(site, x, present(backward), asymmetric)
    project = None if projection is None else linear(site, x, [projection], asymmetric)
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
        return rounded_like(site, hidden, hidden_state), cell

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
        return cell_activation(sums, self._activation)

    def cell(self, cell: Tensor) -> Tensor:
        return cell

    def squashed(self, cell: Tensor) -> Tensor:
        return cell_activation(cell, self._activation)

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
    return site.stored(one_step(site, cell, x))


@converts("UNIDIRECTIONAL_SEQUENCE_LSTM", levels=True)
def sequence_lstm(
    x: Tensor, *inputs: Optional, site: Site, time_major: bool = False, **options: Any
) -> Tensor:
    cell = checked_call(_lstm_cell, site, x, inputs, **options)
    return site.stored(scanned(site, cell, x, time_major))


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
    return both_ways(site, forward, backward, x, auxiliary, time_major, merge_outputs)
