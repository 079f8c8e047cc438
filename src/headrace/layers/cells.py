"""Keras's recurrent cells: the weights, input projection and step of each kind."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from headrace.functional import init, nn
from headrace.functional.array.creation import full, ones_like, shape
from headrace.functional.array.manipulation import concat, reshape
from headrace.functional.init import Initialiser
from headrace.functional.nn.recurrent import States, gru_step, lstm_step
from headrace.functional.nn.windows import PerAxis
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import Array
from headrace.layers.activations import Activation, activate
from headrace.layers.axes import per_axis
from headrace.layers.borders import conv_padding, for_correlation
from headrace.layers.core import channels
from headrace.layers.site import Site
from headrace.ops.operands import rank_of


class Recurrence(NamedTuple):
    """A recurrent cell bound to one call's sequences: their projection, its step, zero states."""

    inputs: Tensor  # [batch, time, ...]: all that can be computed for every step at once
    step: Callable[[Tensor, States], States]  # gives the next states; the first is the output
    zeros: States


Cell: TypeAlias = Callable[..., Recurrence]  # of (site, sequences, **options)


def dropped_in_time(site: Site, x: Tensor, rate: float, seed: int | None) -> Tensor:
    """Dropout that hits the same features at every step."""
    return site.dropped(x, rate, seed, concat([shape(x)[:1], [1], shape(x)[2:]])) if rate else x


def state_dropout(
    site: Site, zeros: Tensor, rate: float, seed: int | None
) -> Callable[[Tensor], Tensor]:
    if not rate:
        return lambda h: h
    kept = site.dropped(ones_like(zeros), rate, None if seed is None else seed + 1)
    return lambda h: site.by_mode(lambda: h * kept, lambda: h)


def zero_state(site: Site, inputs: Tensor, units: int) -> Tensor:
    """The shape of one step of the inputs, with `units` channels."""
    sizes = shape(inputs)
    return full(concat([sizes[:1], sizes[2:-1], [units]]), 0, dtype=site.dtype)


def _activations(
    site: Site, activation: Activation, gating: Activation
) -> list[Callable[[Tensor], Tensor]]:
    """The gates' and the candidate's. Only a file from TF.js may leave out an old default."""
    gating = gating or ("hard_sigmoid" if site.dialect.tfjs else "sigmoid")
    return [lambda x: activate(site, x, gating), lambda x: activate(site, x, activation)]


def lstm_bias(unit_forget_bias: bool) -> Initialiser:
    def draw(sizes: tuple[int, ...], rng: np.random.Generator) -> Array:
        return np.repeat([0, unit_forget_bias, 0, 0], sizes[0] // 4)

    return draw


def lstm_update(
    site: Site, gates: Tensor, c: Tensor, activation: Activation, gating: Activation
) -> States:
    gate, squash = _activations(site, activation, gating)
    return lstm_step(gates, c, "ifco", activations=(gate, squash, squash)).states


def _projected(
    site: Site, x: Tensor, units: int, gates: int, dropout: float, seed: int | None
) -> tuple[Tensor, Tensor]:
    """The inputs of all steps times the kernel, and the recurrent kernel."""
    kernel = site.weight("kernel", [channels(x), gates * units], init.glorot_uniform())
    recurrent = site.weight("recurrent_kernel", [units, gates * units], init.orthogonal())
    return dropped_in_time(site, x, dropout, seed) @ kernel, recurrent


def simple_cell(
    site: Site,
    x: Tensor,
    units: int,
    *,
    activation: Activation = "tanh",
    use_bias: bool = True,
    dropout: float = 0.0,
    recurrent_dropout: float = 0.0,
    seed: int | None = None,
) -> Recurrence:
    inputs, recurrent = _projected(site, x, units, 1, dropout, seed)
    if use_bias:
        inputs += site.weight("bias", [units], init.zeros())
    zeros = zero_state(site, inputs, units)
    thinned = state_dropout(site, zeros, recurrent_dropout, seed)

    def step(x: Tensor, states: States) -> States:
        return [activate(site, x + thinned(states[0]) @ recurrent, activation)]

    return Recurrence(inputs, step, [zeros])


def gru_cell(
    site: Site,
    x: Tensor,
    units: int,
    *,
    activation: Activation = "tanh",
    recurrent_activation: Activation = None,
    use_bias: bool = True,
    dropout: float = 0.0,
    recurrent_dropout: float = 0.0,
    reset_after: bool | None = None,
    seed: int | None = None,
) -> Recurrence:
    after = site.dialect.keras3 if reset_after is None else reset_after
    inputs, recurrent = _projected(site, x, units, 3, dropout, seed)
    state_bias = None
    if use_bias:
        bias = site.weight("bias", [2, 3 * units] if after else [3 * units], init.zeros())
        inputs, state_bias = (inputs + bias[0], bias[1]) if after else (inputs + bias, None)
    zeros = zero_state(site, inputs, units)
    thinned = state_dropout(site, zeros, recurrent_dropout, seed)
    functions = _activations(site, activation, recurrent_activation)
    gru = functools.partial(gru_step, reset_after=after, bias=state_bias, activations=functions)

    def step(x: Tensor, states: States) -> States:
        return [gru(x, states[0], recurrent, "zr", dropped=thinned(states[0])).hidden]

    return Recurrence(inputs, step, [zeros])


def lstm_cell(
    site: Site,
    x: Tensor,
    units: int,
    *,
    activation: Activation = "tanh",
    recurrent_activation: Activation = None,
    use_bias: bool = True,
    unit_forget_bias: bool = True,
    dropout: float = 0.0,
    recurrent_dropout: float = 0.0,
    seed: int | None = None,
) -> Recurrence:
    inputs, recurrent = _projected(site, x, units, 4, dropout, seed)
    if use_bias:
        inputs += site.weight("bias", [4 * units], lstm_bias(unit_forget_bias))
    zeros = zero_state(site, inputs, units)
    thinned = state_dropout(site, zeros, recurrent_dropout, seed)

    def step(x: Tensor, states: States) -> States:
        gates = x + thinned(states[0]) @ recurrent
        return lstm_update(site, gates, states[1], activation, recurrent_activation)

    return Recurrence(inputs, step, [zeros, zeros])


def conv_lstm_cell(
    site: Site,
    x: Tensor,
    filters: int,
    kernel_size: PerAxis,
    *,
    strides: PerAxis = 1,
    padding: Literal["valid", "same"] = "valid",
    dilation_rate: PerAxis = 1,
    activation: Activation = "tanh",
    recurrent_activation: Activation = None,
    use_bias: bool = True,
    unit_forget_bias: bool = True,
    dropout: float = 0.0,
    recurrent_dropout: float = 0.0,
    seed: int | None = None,
) -> Recurrence:
    window = np.broadcast_to(kernel_size, rank_of(x, "a ConvLSTM") - 3).tolist()
    kernel = site.weight("kernel", [*window, channels(x), 4 * filters], init.glorot_uniform())
    recurrent = site.weight("recurrent_kernel", [*window, filters, 4 * filters], init.orthogonal())
    frames = as_one_batch(dropped_in_time(site, x, dropout, seed))
    kernel, recurrent = for_correlation(site, kernel), for_correlation(site, recurrent)
    steps, gaps = per_axis("strides", strides, frames), per_axis("dilation", dilation_rate, frames)
    border = conv_padding(site, padding, window, steps, gaps)
    frames = nn.conv(frames, kernel, strides=steps, padding=border, dilations=gaps)
    ones = [1] * len(window)
    around_state = conv_padding(site, "same", window, ones, ones)
    if use_bias:
        frames += site.weight("bias", [4 * filters], lstm_bias(unit_forget_bias))
    inputs = as_sequences(frames, x)
    zeros = zero_state(site, inputs, filters)
    thinned = state_dropout(site, zeros, recurrent_dropout, seed)

    def step(x: Tensor, states: States) -> States:
        gates = x + nn.conv(thinned(states[0]), recurrent, padding=around_state)
        return lstm_update(site, gates, states[1], activation, recurrent_activation)

    return Recurrence(inputs, step, [zeros, zeros])


def as_one_batch(x: Tensor) -> Tensor:
    """[batch * time, ...] from [batch, time, ...]."""
    sizes = shape(x)
    return reshape(x, concat([sizes[:1] * sizes[1:2], sizes[2:]]))


def as_sequences(y: Tensor, x: Tensor) -> Tensor:
    """The reverse, with the batch and the time of x."""
    return reshape(y, concat([shape(x)[:2], shape(y)[1:]]))
