"""The forward algorithm of connectionist temporal classification."""

from __future__ import annotations

from headrace.functional.array import maths, reductions
from headrace.functional.array.creation import arange, full, shape
from headrace.functional.array.manipulation import concat, moveaxis, reshape, squeeze, stack
from headrace.functional.control import scan
from headrace.functional.custom_gradient import stop_gradient
from headrace.functional.effects import checked
from headrace.functional.nn.activations import log_softmax
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64
from headrace.ops.indexing.gather import Gather
from headrace.ops.operands import apply

_NEVER = -1e30  # the logarithm of 0, but finite, since -inf would make the gradients NaN


def log_likelihoods(
    labels: Tensor, logits: Tensor, label_lengths: Tensor, logit_lengths: Tensor, blank: int
) -> Tensor:
    """For each row, the log of the summed probability of all paths that spell its labels.

    The integers are int64. A path's states are the labels with a blank before, between and after.
    """
    rows, steps, classes = (shape(logits, dtype=INT64)[axis] for axis in range(3))
    width = shape(labels, dtype=INT64)[1]
    real = arange(width) < label_lengths[:, None]
    labels = apply(Gather(0), arange(classes), maths.where(real, labels, blank), name="labels")
    repeats = maths.equal(labels[:, 1:], labels[:, :-1]) & real[:, 1:]
    needed = label_lengths + reductions.sum(repeats.astype(INT64), 1)
    fits = (label_lengths >= 0) & (label_lengths <= width) & (logit_lengths <= steps)
    problem = "a length lies outside its sequence. The lengths of the labels and the logits are"
    labels = checked(labels, fits, problem, label_lengths, logit_lengths)
    problem = (
        "CTC needs a step for each label, and one more between equal ones. Give the model more "
        "steps, or leave the long rows out. The rows need and have"
    )
    labels = checked(labels, needed <= logit_lengths, problem, needed, logit_lengths)

    def filled(columns: int | Tensor, value: float, like: Tensor) -> Tensor:
        return full([rows, columns], value, dtype=like.dtype)

    pairs = reshape(stack([filled(width, blank, labels), labels], axis=2), [rows, width * 2])
    states = concat([pairs, filled(1, blank, labels)], axis=1)
    before = concat([filled(2, blank, labels), states], axis=1)[:, :-2]
    may_skip = maths.not_equal(states, before)  # two before a blank is a blank
    counted = arange(steps) < logit_lengths[:, None]
    # What pads the logits may be anything, and must reach no gradient.
    logs = maths.maximum(log_softmax(maths.where(counted[:, :, None], logits, 0)), _NEVER)
    emitted = apply(Gather(2, batch_dims=1), logs, states)

    def step(paths: Tensor, now: tuple[Tensor, Tensor]) -> tuple[Tensor, tuple[()]]:
        moved = concat([filled(2, _NEVER, logs), paths], axis=1)
        skipping = maths.where(may_skip, moved[:, :-2], _NEVER)
        reached = _log_sum(stack([paths, moved[:, 1:-1], skipping]), 0) + now[0]
        return maths.where(now[1][:, None], reached, paths), ()

    places = arange(width * 2 + 1)
    first = maths.where(maths.equal(places, 0), 0, filled(width * 2 + 1, _NEVER, logs))
    paths, _ = scan(step, first, (moveaxis(emitted, 1, 0), counted.T))
    to_go = label_lengths[:, None] * 2 - places
    return _log_sum(maths.where((to_go >= 0) & (to_go < 2), paths, _NEVER), 1)


def _log_sum(logs: Tensor, axis: int) -> Tensor:
    largest = stop_gradient(reductions.max(logs, axis, keepdims=True))
    powers = reductions.sum(maths.exp(logs - largest), axis, keepdims=True)
    return squeeze(largest + maths.log(powers), axis)
