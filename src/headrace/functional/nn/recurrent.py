"""One step of an LSTM or a GRU, with the gates that some file formats also give as results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from headrace.functional.array import maths
from headrace.functional.array.manipulation import concat, split

if TYPE_CHECKING:
    from headrace.functional.tensor import Tensor

Activation: TypeAlias = "Callable[[Tensor], Tensor]"


class LstmStep(NamedTuple):
    input_gate: Tensor
    cell: Tensor
    forget_gate: Tensor
    output_gate: Tensor
    candidate: Tensor
    squashed_cell: Tensor
    hidden: Tensor


class GruStep(NamedTuple):
    reset_gate: Tensor
    update_gate: Tensor
    candidate: Tensor
    hidden: Tensor


def lstm_step(
    sums: Tensor,
    cell: Tensor,
    order: str,
    *,
    forget_bias: float = 0.0,
    clip: float = 0.0,
    peepholes: Sequence[Tensor] = (),
    activations: Sequence[Activation] = (maths.sigmoid, maths.tanh, maths.tanh),
) -> LstmStep:
    """`sums` holds the four gates before their activations, in an order such as "ifco".

    Peepholes are those of i, f and o, and activations those of the gates, the candidate and the
    cell. A `clip` that is not positive leaves the cell unbounded.
    """
    parts = dict(zip(order, split(sums, 4, axis=-1), strict=True))
    i, f, c, o = (parts[letter] for letter in "ifco")
    gate, propose, squash = activations
    if peepholes:
        i, f = i + cell * peepholes[0], f + cell * peepholes[1]
    i, f, c = gate(i), gate(f + forget_bias), propose(c)
    cell = i * c + f * cell
    if clip > 0:
        cell = maths.clip(cell, -clip, clip)
    o, squashed = gate(o + cell * peepholes[2] if peepholes else o), squash(cell)
    return LstmStep(i, cell, f, o, c, squashed, o * squashed)


def gru_step(
    x: Tensor, hidden: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor]
) -> GruStep:
    """Weights and biases are those of both gates, then of the candidate. The reset comes first."""
    gates = maths.sigmoid(concat([x, hidden], axis=-1) @ weights[0] + biases[0])
    reset, update = split(gates, 2, axis=-1)
    candidate = maths.tanh(concat([x, hidden * reset], axis=-1) @ weights[1] + biases[1])
    return GruStep(reset, update, candidate, update * (hidden - candidate) + candidate)
