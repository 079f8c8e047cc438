"""The LSTM step, the GRU step and the masked scan, from which every recurrent layer is built."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from headrace.functional.array import creation, maths
from headrace.functional.array.manipulation import concat, split
from headrace.functional.control import scan
from headrace.functional.tensor import Tensor
from headrace.ops.operands import Operand, alike

Activation: TypeAlias = Callable[[Tensor], Tensor]
States: TypeAlias = Sequence[Tensor]  # of a cell; the first is its output


class LstmStep(NamedTuple):
    """All values of an LSTM step, in the order of TensorFlow's `LSTMBlockCell`."""

    input_gate: Tensor
    cell: Tensor
    forget_gate: Tensor
    output_gate: Tensor
    candidate: Tensor
    squashed_cell: Tensor
    hidden: Tensor

    @property
    def states(self) -> tuple[Tensor, Tensor]:
        return self.hidden, self.cell


class GruStep(NamedTuple):
    """All values of a GRU step, in the order of TensorFlow's `GRUBlockCell`."""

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
    coupled: bool = False,
    peepholes: Sequence[Tensor] = (),
    activations: Sequence[Activation] = (maths.sigmoid, maths.tanh, maths.tanh),
) -> LstmStep:
    """`sums` holds the four gates before their activations, in an order such as "ifco".

    Peepholes are those of i, f and o, and activations those of the gates, the candidate and the
    cell. A `clip` that is not positive leaves the cell unbounded. If `coupled`, f is 1 - i.
    """
    parts = dict(zip(order, split(sums, 4, axis=-1), strict=True))
    i, f, c, o = (parts[letter] for letter in "ifco")
    gate, propose, squash = activations
    if peepholes:
        i, f = i + cell * peepholes[0], f + cell * peepholes[1]
    i, c = gate(i), propose(c)
    f = 1 - i if coupled else gate(f + forget_bias if forget_bias else f)
    cell = f * cell + i * c
    if clip > 0:
        cell = maths.clip(cell, -clip, clip)
    o, squashed = gate(o + cell * peepholes[2] if peepholes else o), squash(cell)
    return LstmStep(i, cell, f, o, c, squashed, o * squashed)


def gru_step(
    sums: Tensor,
    hidden: Tensor,
    recurrent: Tensor,
    order: str,
    *,
    reset_after: bool = False,
    bias: Tensor | None = None,
    dropped: Sequence[Tensor] = (),
    activations: Sequence[Activation] = (maths.sigmoid, maths.tanh),
) -> GruStep:
    """`sums` is the input's part of both gates, in the order "rz" or "zr", and of the candidate.

    With `reset_after`, the reset gate scales the recurrent product and its `bias`, and not the
    state. `dropped` is the state after dropout, as each of the three products sees it.
    """
    (gate, propose), seen = activations, dropped[2] if dropped else hidden

    def product(kernel: Tensor, count: int) -> Tensor:
        if not dropped:
            return hidden @ kernel
        parts = zip(dropped, split(kernel, count, axis=-1), strict=False)
        return concat([view @ part for view, part in parts], axis=-1)

    if reset_after:
        past = split(
            product(recurrent, 3) if bias is None else product(recurrent, 3) + bias, 3, axis=-1
        )
    else:
        gated = creation.shape(recurrent)[-2] * 2
        past = split(product(recurrent[..., :gated], 2), 2, axis=-1)
    given = split(sums, 3, axis=-1)
    r, z = (gate(given[i] + past[i]) for i in map(order.index, "rz"))
    carried = r * past[2] if reset_after else (r * seen) @ recurrent[..., gated:]
    candidate = propose(given[2] + carried)
    return GruStep(r, z, candidate, z * hidden + (1 - z) * candidate)


def masked_scan(
    step: Callable[[Tensor, States], States],
    inputs: Tensor,
    first: States,
    mask: Tensor | None,
    *,
    reverse: bool = False,
    before: Tensor | None = None,
    zeroes: bool = True,
    inline_one: bool = False,
) -> tuple[Tensor, Tensor, States]:
    """Runs a cell over [time, batch, ...]. Gives its last output, all outputs and last states.

    Where `mask` is false, a step keeps the states and gives zeros or else the output before it,
    for which `before` stands at first. `inline_one` builds no loop for one step, as in streaming.
    """

    def advance(held: States, now: tuple[Tensor, Tensor | None]) -> tuple[States, Tensor]:
        x, real = now
        if real is None:
            return (following := step(x, held)), following[0]
        output, *states = held
        following = step(x, states)
        output = maths.where(real, following[0], 0 if zeroes else output)
        kept = (maths.where(real, *pair) for pair in zip(following, states, strict=True))
        return [output, *kept], output

    held = first if mask is None else [first[0] if before is None else before, *first]
    if inline_one and inputs.shape and inputs.shape[0] == 1:
        held, output = advance(held, (inputs[0], None if mask is None else mask[0]))
        outputs = output[None]
    else:
        held, outputs = scan(advance, held, (inputs, mask), reverse=reverse)
    return held[0], outputs, held[-len(first) :]


def lstm_cell(
    x: Tensor, state: Sequence[Tensor], weights: Operand, bias: Operand = 0
) -> tuple[Tensor, Tensor]:
    """Computes one step of an LSTM.

    Args:
        x: The input, of shape `[batch, features]`.
        state: The pair `(hidden, cell)`, each of shape `[batch, units]`.
        weights: A `[features + units, 4 * units]` matrix that multiplies x and `hidden`,
            concatenated. Its columns are the input gate, forget gate, candidate and output gate.
        bias: A vector of `4 * units` values.

    Returns:
        The next `(hidden, cell)`.

    Example:
        >>> g = hr.Graph()
        >>> x, zeros = g.placeholder("x", "float32", [1, 3]), g.constant(np.zeros((1, 8), "f"))
        >>> hidden, cell = hr.nn.lstm_cell(x, (zeros, zeros), np.ones((3 + 8, 4 * 8)))
        >>> hidden.shape
        (1, 8)
    """
    hidden, cell = state
    return lstm_step(concat([x, hidden], axis=-1) @ weights + bias, cell, "ifco").states


def gru_cell(x: Tensor, hidden: Tensor, weights: Operand, bias: Operand = 0) -> Tensor:
    """Computes one step of a GRU, with the reset gate applied before the candidate's product.

    Args:
        x: The input, of shape `[batch, features]`.
        hidden: The state, of shape `[batch, units]`.
        weights: A `[features + units, 3 * units]` matrix that multiplies x and `hidden`,
            concatenated. Its columns are the reset gate, update gate and candidate.
        bias: A vector of `3 * units` values.

    Returns:
        The next hidden state.

    Example:
        >>> g = hr.Graph()
        >>> x, zeros = g.placeholder("x", "float32", [1, 3]), g.constant(np.zeros((1, 8), "f"))
        >>> hr.nn.gru_cell(x, zeros, np.ones((3 + 8, 3 * 8))).shape
        (1, 8)
    """
    return joined_gru_step(x, hidden, alike(x, weights)[1], bias).hidden


def joined_gru_step(x: Tensor, hidden: Tensor, weights: Tensor, bias: Operand) -> GruStep:
    """`gru_step` for one matrix of weights, whose rows are those for x and then for the state."""
    features = creation.shape(x)[-1]
    sums = x @ weights[..., :features, :] + bias
    return gru_step(sums, hidden, weights[..., features:, :], "rz")
