"""Keras's recurrent cells: the weights, input projection and step of each kind."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from headrace.functional import init, nn
from headrace.functional.array.creation import full, shape
from headrace.functional.array.manipulation import concat, reshape
from headrace.functional.init import Initialiser
from headrace.functional.nn.recurrent import States, gru_step, lstm_step
from headrace.functional.nn.windows import PerAxis
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import Array
from headrace.layers.activations import Activation, activate
from headrace.layers.axes import per_axis
from headrace.layers.borders import conv_padding, for_correlation
from headrace.layers.cell_dropout import CellDropout
from headrace.layers.core import channels
from headrace.layers.site import Site
from headrace.layers.weights.options import Pinned
from headrace.ops.operands import rank_of


class Recurrence(NamedTuple):
    """A recurrent cell bound to one call's sequences: their projection, its step, zero states."""

    inputs: Tensor  # [batch, time, ...]: all that can be computed for every step at once
    step: Callable[[Tensor, States], States]  # gives the next states; the first is the output
    zeros: States


Cell: TypeAlias = Callable[..., Recurrence]  # of (site, sequences, **options)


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

    return Pinned(draw)


def lstm_update(
    site: Site, gates: Tensor, c: Tensor, activation: Activation, gating: Activation
) -> States:
    gate, squash = _activations(site, activation, gating)
    return lstm_step(gates, c, "ifco", activations=(gate, squash, squash)).states


def _projected(
    site: Site, x: Tensor, units: int, gates: int, drop: CellDropout
) -> tuple[Tensor, Tensor]:
    """The inputs of all steps times the kernel, and the recurrent kernel."""
    kernel = site.weight("kernel", [channels(x), gates * units], init.glorot_uniform())
    recurrent = site.weight("recurrent_kernel", [units, gates * units], init.orthogonal())
    return drop.projected(x, kernel), recurrent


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
    drop = CellDropout(site, dropout, recurrent_dropout, seed)
    inputs, recurrent = _projected(site, x, units, 1, drop)
    if use_bias:
        inputs += site.weight("bias", [units], init.zeros())
    zeros = zero_state(site, inputs, units)
    recur = drop.recurrence(zeros, recurrent)

    def step(x: Tensor, states: States) -> States:
        return [activate(site, x + recur(states[0]), activation)]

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
    implementation: int = 2,
    _fused: bool = False,
    seed: int | None = None,
) -> Recurrence:
    after = site.dialect.keras3 if reset_after is None else reset_after
    drop = CellDropout(site, dropout, recurrent_dropout, seed, 3, implementation, fused=_fused)
    inputs, recurrent = _projected(site, x, units, 3, drop)
    state_bias = None
    if use_bias:
        bias = site.weight("bias", [2, 3 * units] if after else [3 * units], init.zeros())
        inputs, state_bias = (inputs + bias[0], bias[1]) if after else (inputs + bias, None)
    zeros = zero_state(site, inputs, units)
    masks = drop.state_masks(zeros)
    functions = _activations(site, activation, recurrent_activation)
    gru = functools.partial(gru_step, reset_after=after, bias=state_bias, activations=functions)

    def step(x: Tensor, states: States) -> States:
        def plain(h: Tensor = states[0]) -> Tensor:
            return gru(x, h, recurrent, "zr").hidden

        def thinned() -> Tensor:
            views = [states[0] * mask for mask in masks]
            if len(views) == 1:  # Keras then also carries the thinned state on
                return plain(views[0])
            return gru(x, states[0], recurrent, "zr", dropped=views).hidden

        return [site.by_mode(thinned, plain) if masks else plain()]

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
    implementation: int = 2,
    _fused: bool = False,
    seed: int | None = None,
) -> Recurrence:
    drop = CellDropout(site, dropout, recurrent_dropout, seed, 4, implementation, fused=_fused)
    inputs, recurrent = _projected(site, x, units, 4, drop)
    if use_bias:
        inputs += site.weight("bias", [4 * units], lstm_bias(unit_forget_bias))
    zeros = zero_state(site, inputs, units)
    recur = drop.recurrence(zeros, recurrent)

    def step(x: Tensor, states: States) -> States:
        gates = x + recur(states[0])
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
    drop = CellDropout(site, dropout, recurrent_dropout, seed, 4, convolves=True)
    frames = as_one_batch(x)
    kernel, recurrent = for_correlation(site, kernel), for_correlation(site, recurrent)
    steps, gaps = per_axis("strides", strides, frames), per_axis("dilation", dilation_rate, frames)
    border = conv_padding(site, padding, window, steps, gaps)
    conv = functools.partial(nn.conv, strides=steps, padding=border, dilations=gaps)
    frames = drop.projected(x, kernel, lambda x, part: conv(as_one_batch(x), part))
    ones = [1] * len(window)
    around_state = conv_padding(site, "same", window, ones, ones)
    if use_bias:
        frames += site.weight("bias", [4 * filters], lstm_bias(unit_forget_bias))
    inputs = as_sequences(frames, x)
    zeros = zero_state(site, inputs, filters)
    recur = drop.recurrence(zeros, recurrent, functools.partial(nn.conv, padding=around_state))

    def step(x: Tensor, states: States) -> States:
        gates = x + recur(states[0])
        return lstm_update(site, gates, states[1], activation, recurrent_activation)

    return Recurrence(inputs, step, [zeros, zeros])


def as_one_batch(x: Tensor) -> Tensor:
    """[batch * time, ...] from [batch, time, ...]."""
    sizes = shape(x)
    return reshape(x, concat([sizes[:1] * sizes[1:2], sizes[2:]]))


def as_sequences(y: Tensor, x: Tensor) -> Tensor:
    """The reverse, with the batch and the time of x."""
    return reshape(y, concat([shape(x)[:2], shape(y)[1:]]))
