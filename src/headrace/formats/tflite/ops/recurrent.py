"""The fused RNN and SVDF, and what the LSTM shares with them. Their states are variables.

All forms are computed in floats. The integer ones round where LiteRT stores a state, and the
hybrid ones round what each product takes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from headrace.formats.common.registry import require
from headrace.formats.common.signatures import checked_call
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
)
from headrace.functional.effects import assign
from headrace.functional.nn.recurrent import States, masked_scan
from headrace.functional.quantization import dequantize, quantize
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64
from headrace.ops.state.variables import Variable

Optional: TypeAlias = Tensor | None


@dataclass(frozen=True)
class Cell:
    """`project` gives the input's part of all steps at once, and `step` the next states."""

    project: Callable[[Tensor], Tensor]
    step: Callable[[Tensor, States], States]
    states: Sequence[Tensor]  # the variables, of which the first holds the output


def cell_activation(x: Tensor, word: str) -> Tensor:
    if word == "SIGN_BIT":
        return (x < 0).astype(x.dtype)
    return maths.tanh(x) if word == "TANH" else activated(x, word)


def present(tensors: Sequence[Optional]) -> list[Tensor]:
    return [x for x in tensors if x is not None]


def linear(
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


def rounded_like(site: Site, real: Tensor, state: Tensor) -> Tensor:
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


def scanned(site: Site, cell: Cell, x: Tensor, time_major: bool, reverse: bool = False) -> Tensor:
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


def one_step(site: Site, cell: Cell, x: Tensor) -> Tensor:
    x = ranked(site.real(x), 2)
    batch = creation.shape(x, dtype=INT64)[0]
    first = [reshape(site.real(state), (batch, -1)) for state in cell.states]
    following = cell.step(cell.project(x), first)
    return _saved(site, following[0], cell.states, following)


def both_ways(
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
    require(not present(weights), "an auxiliary input with weights of its own")
    outputs = [
        scanned(site, forward, x, time_major),
        scanned(site, backward, x if other is None else other, time_major, reverse=True),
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
    weights, recurrent, bias, state = present(inputs)
    from_input, from_hidden = (
        linear(site, x, [w], asymmetric_quantize_inputs) for w in (weights, recurrent)
    )

    def step(given: Tensor, held: States) -> States:
        return [cell_activation(given + from_hidden(held[0]), fused_activation_function)]

    return Cell(lambda z: from_input(z) + bias, step, [state])


@converts("RNN", levels=True)
def rnn(x: Tensor, *inputs: Tensor, site: Site, **options: Any) -> Tensor:
    return one_step(site, checked_call(_rnn_cell, site, x, inputs, **options), x)


@converts("UNIDIRECTIONAL_SEQUENCE_RNN", levels=True)
def sequence_rnn(
    x: Tensor, *inputs: Tensor, site: Site, time_major: bool = False, **options: Any
) -> Tensor:
    return scanned(site, checked_call(_rnn_cell, site, x, inputs, **options), x, time_major)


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
    return both_ways(site, forward, backward, x, inputs[8:], time_major, merge_outputs)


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
    latest = linear(site, x, [features], asymmetric_quantize_inputs)(ranked(site.real(x), 2))
    batch, (filters, length) = creation.shape(latest)[0], creation.shape(ranked(over_time, 2))
    earlier = reshape(site.real(state), [batch, filters, length])[..., 1:]
    memory = concat([earlier, rounded_like(site, latest, state)[..., None]], axis=-1)
    weighted = reshape(memory * real_weights(site, x, over_time), (batch, -1, rank * length))
    y = reductions.sum(weighted, -1)
    y = y if bias is None else y + site.real(bias)
    # The integer kernel leaves the activation to the range of its output.
    y = y if site.targets[0] else cell_activation(y, fused_activation_function)
    return site.stored(_saved(site, y, [state], [memory]))
