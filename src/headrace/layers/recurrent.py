"""Recurrent layers: a cell, run over time as a loop."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.errors import GraphError, ShapeError, UnsupportedError
from headrace.functional.array import reductions
from headrace.functional.array.creation import zeros_like
from headrace.functional.array.manipulation import (
    channels_last,
    expand_dims,
    flip,
    identity,
    moveaxis,
)
from headrace.functional.array.maths import not_equal, where
from headrace.functional.builder import Builder
from headrace.functional.effects import assign
from headrace.functional.nn.recurrent import States, masked_scan
from headrace.functional.tensor import Tensor
from headrace.ir.names import quoted
from headrace.layers import cells
from headrace.layers.axes import over
from headrace.layers.cells import Cell, Recurrence
from headrace.layers.dialect import Dialect
from headrace.layers.registry import layer
from headrace.layers.site import Site
from headrace.ops.operands import is_tensor, rank_of
from headrace.ops.state.variables import Variable

_NO_EFFECT = ["use_cudnn", "input_length", "input_dim"]
_ONE_IMPLEMENTATION = [*_NO_EFFECT, "implementation"]
_FOR_CUDNN = {
    "activation": "tanh",
    "recurrent_activation": "sigmoid",
    "recurrent_dropout": 0,
    "unroll": False,
    "use_bias": True,
}

CELLS: dict[str, Cell] = {
    "SimpleRNNCell": cells.simple_cell,
    "GRUCell": cells.gru_cell,
    "LSTMCell": cells.lstm_cell,
}


def run_cells(
    site: Site,
    inputs: Tensor | Sequence[Tensor],
    initial_state: Any = None,
    *,
    cell: Cell | Sequence[Cell],
    return_sequences: bool = False,
    return_state: bool = False,
    go_backwards: bool = False,
    stateful: bool = False,
    zero_output_for_mask: bool = False,
    time_major: bool = False,
    unroll: bool = False,
) -> Tensor | tuple[Tensor, ...]:
    """Stacked cells run one after another over the whole sequence, which gives the same."""
    x, *given = flattened([inputs, initial_state])
    mask = site.mask_of(x)
    if time_major:
        x, mask = moveaxis(x, 0, 1), None if mask is None else moveaxis(mask, 0, 1)
    steps = mask
    if go_backwards:
        x, steps = flip(x, axis=1), None if mask is None else flip(mask, axis=1)

    dialect = site.dialect
    old_loop = dialect.multi_backend and not (dialect.theano or unroll or dialect.since(2, 2, 5))
    stack = [cell] if callable(cell) else cell
    states: list[Tensor] = []
    kept: list[Tensor] = []
    layered: list[Tensor] = []
    for index, build in enumerate(stack):
        own = site.part("cell") if callable(cell) else site.part("cell").part(f"cells/{index}")
        recurrence = build(own, x)
        first = _first_states(site, recurrence, given, len(states), kept if stateful else None)
        zeroes = zero_output_for_mask and index == len(stack) - 1
        before = first[0] if dialect.tfjs or old_loop else zeros_like(first[0])
        turned = zeroes and go_backwards and unroll and _unrolls_as_tensorflow(dialect)
        last, x, ends = _run(recurrence, first, before, steps, zeroes and not turned)
        if turned and mask is not None:  # Keras zeroes these steps by the mask as it was given
            real = expand_dims(mask, range(2, rank_of(x, "a mask")))
            last, x = where(real[:, 0], last, 0), where(real, x, 0)
        states += ends
        layered.append(x)
    if old_loop and steps is not None and len(stack) > 1 and dialect.since(2, 2, 3):
        # A masked step gives the first of all states, which is the lowest cell's.
        x = where(expand_dims(steps, -1), x, layered[0])
        last = x[:, -1]
    if given and len(given) != len(states):
        raise ShapeError(f"The layer has {len(states)} states, but was given {len(given)}.")

    with site.graph.control_dependencies(map(assign, kept, states)):
        if not return_sequences:
            output = site.masked(last, None)
        elif time_major:
            output = site.masked(moveaxis(x, 0, 1), None if mask is None else moveaxis(mask, 0, 1))
        else:
            output = site.masked(x, mask)
        return (output, *map(identity, states)) if return_state else output


layer("RNN", ignoring=_ONE_IMPLEMENTATION)(run_cells)


def _unrolls_as_tensorflow(dialect: Dialect) -> bool:
    """Only loaded models do. In `hr.layers`, `unroll` changes no result."""
    return dialect != Dialect() and dialect.backend == "tensorflow" and not dialect.tfjs


def flattened(nested: Any) -> list[Tensor]:
    if is_tensor(nested):
        return [nested]
    return [x for item in nested or () for x in flattened(item)]


def _first_states(
    site: Site, recurrence: Recurrence, given: States, offset: int, kept: list[Tensor] | None
) -> States:
    """Adds a stateful layer's variables to `kept`."""
    own = given[offset : offset + len(recurrence.zeros)]
    first = [site.floats(x) for x in own] if len(own) == len(recurrence.zeros) else recurrence.zeros
    if kept is None:
        return first
    for zeros in recurrence.zeros:
        if zeros.shape is None or None in zeros.shape:
            raise ShapeError("A stateful layer needs a known batch size, for its state.")
        blank = np.broadcast_to(np.zeros((), site.dtype), [n or 0 for n in zeros.shape])
        kept.append(state := site.weights.state(len(kept), blank))
        site.graph.ir.metadata.states.setdefault(state, state.name.rpartition("/")[0])
    held = kept[-len(first) :]
    if not own:
        return held
    if site.dialect.keras3:
        return first
    # In Keras 2 a given state counts only while the layer's own is still all zeros.
    used = functools.reduce(operator.or_, (reductions.any(not_equal(x, 0)) for x in held))
    return [where(used, x, start) for x, start in zip(held, first, strict=True)]


def _run(
    recurrence: Recurrence, first: States, before: Tensor, mask: Tensor | None, zeroes: bool
) -> tuple[Tensor, Tensor, States]:
    """`masked_scan`, with the batch before the time."""
    inputs = moveaxis(recurrence.inputs, 1, 0)
    real = None if mask is None else over(moveaxis(mask, 1, 0), inputs)
    last, outputs, states = masked_scan(
        recurrence.step, inputs, first, real, before=before, zeroes=zeroes
    )
    return last, moveaxis(outputs, 0, 1), states


def _with_cell(site: Site, cell: Cell, inputs: Any, options: dict[str, Any]) -> Any:
    """Sorts the options into those of the cell and those of the loop around it."""
    own, loop = (inspect.signature(function).parameters for function in (cell, run_cells))
    if unknown := [key for key in options if key not in own and key not in loop]:
        raise UnsupportedError(f"the option {quoted(unknown)} is not known.")
    bound = functools.partial(cell, **{key: options.pop(key) for key in options.keys() & own})
    return run_cells(site, inputs, cell=bound, **options)


@layer("SimpleRNN", ignoring=_ONE_IMPLEMENTATION)
def simple_rnn(site: Site, inputs: Any, units: int, **options: Any) -> Any:
    """Runs a basic recurrent layer: `h = activation(x @ kernel + h @ recurrent_kernel + bias)`.

    It takes the options of `lstm`, except `recurrent_activation` and `unit_forget_bias`.
    """
    return _with_cell(site, cells.simple_cell, inputs, {"units": units, **options})


@layer("GRU", ignoring=_NO_EFFECT)
def gru(site: Site, inputs: Any, units: int, **options: Any) -> Any:
    """Runs a gated recurrent unit (GRU) over a batch of sequences, skipping masked steps.

    The weights are `kernel`, `recurrent_kernel` and `bias`.

    Args:
        inputs: A tensor of shape [batch, time, features].
        units: The size of the state and of the output.
        **options: The options of `lstm`, except `unit_forget_bias`. `reset_after` (True) applies
            the reset gate after the matrix product.

    Returns:
        The last output, of shape [batch, units], or with `return_sequences` all outputs, of shape
        [batch, time, units]. With `return_state`, a tuple of that and the final state.

    Example:
        >>> series = hr.Graph().placeholder("series", "float32", [None, 20, 3])
        >>> hr.layers.gru(series, 8).shape
        (None, 8)
    """
    fused = _is_fused(site.dialect, options) and options.get("reset_after", False)
    return _with_cell(site, cells.gru_cell, inputs, {"units": units, "_fused": fused, **options})


@layer("LSTM", ignoring=_NO_EFFECT)
def lstm(site: Site, inputs: Any, units: int, **options: Any) -> Any:
    """Runs a long short-term memory (LSTM) layer over a batch of sequences, skipping masked steps.

    The weights are `kernel`, `recurrent_kernel` and `bias`.

    Args:
        inputs: A tensor of shape [batch, time, features].
        units: The size of the states and of the output.
        **options: Keras's options, with these defaults: `activation` ("tanh"),
            `recurrent_activation` ("sigmoid"), `use_bias` (True), `unit_forget_bias` (True),
            `dropout` (0), `recurrent_dropout` (0), `seed` (None), `initial_state` (zeros),
            `return_sequences` (False), `return_state` (False), `go_backwards` (False) and
            `stateful` (False). A stateful layer needs a fixed batch size.

    Returns:
        The last output, of shape [batch, units], or with `return_sequences` all outputs, of shape
        [batch, time, units]. With `return_state`, a tuple of that and the final hidden and cell
        states.

    Example:
        >>> series = hr.Graph().placeholder("series", "float32", [None, 20, 3])
        >>> outputs, h, c = hr.layers.lstm(series, 8, return_sequences=True, return_state=True)
        >>> outputs.shape, h.shape
        ((None, 20, 8), (None, 8))
    """
    fused = _is_fused(site.dialect, options)
    return _with_cell(site, cells.lstm_cell, inputs, {"units": units, "_fused": fused, **options})


def _is_fused(dialect: Dialect, options: dict[str, Any]) -> bool:
    """Whether TensorFlow 2's tf.keras goes round the cell, as it does where cuDNN could serve."""
    if dialect.keras3 or dialect.multi_backend or dialect.tensorflow_1 or dialect.tfjs:
        return False
    return all(options.get(key, value) == value for key, value in _FOR_CUDNN.items())


@layer("ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D", ignoring=_ONE_IMPLEMENTATION)
def conv_lstm(
    site: Site,
    inputs: Any,
    filters: int,
    kernel_size: int | Sequence[int],
    *,
    data_format: str = "channels_last",
    initial_state: Any = None,
    **options: Any,
) -> Any:
    """Runs a convolutional LSTM over a tensor of shape [batch, time, *spatial, channels].

    It takes the options of `lstm`, and `strides`, `padding` and `dilation_rate`.
    """
    options |= {"filters": filters, "kernel_size": kernel_size}
    x, *states = flattened([inputs, initial_state])
    if data_format == "channels_last":
        return _with_cell(site, cells.conv_lstm_cell, [x, *states], options)
    turned = [site.masked(moveaxis(x, 2, -1), site.mask_of(x))]
    turned += [channels_last(state) for state in states]
    results = [
        site.masked(moveaxis(y, -1, 2 if y.ndim == x.ndim else 1), site.mask_of(y))
        for y in flattened(_with_cell(site, cells.conv_lstm_cell, turned, options))
    ]
    return tuple(results) if len(results) > 1 else results[0]


def reset_states(graph: Builder, /, name: str | None = None) -> None:
    """Resets the states of all stateful layers in a graph, or of the layer called `name`."""
    prefix = "" if name is None else f"{name}/"
    states = [
        x
        for x, layer in graph.ir.metadata.states.items()
        if isinstance(x.producer.op, Variable) and f"{layer}/".startswith(prefix)
    ]
    if name is not None and not states:
        raise GraphError(f"The graph has no stateful layer named '{name}'.")
    for x in states:
        first = graph.ir.metadata.first_states.get(x)
        graph.set_value(x, np.zeros_like(x.value) if first is None else first.value)
