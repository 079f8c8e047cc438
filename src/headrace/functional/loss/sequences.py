"""The loss for a sequence of labels that is not aligned with the frames."""

from __future__ import annotations

from typing import Unpack

from headrace.errors import ShapeError
from headrace.functional.array import maths, reductions
from headrace.functional.array.creation import shape
from headrace.functional.array.manipulation import (
    broadcast_to,
    reshape,
)
from headrace.functional.effects import checked
from headrace.functional.loss.building import (
    Options,
    built,
)
from headrace.functional.nn.ctc import log_likelihoods
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64
from headrace.ops.operands import (
    Operand,
    as_tensor,
    first_tensor,
)


def ctc(
    labels: Operand,
    logits: Tensor,
    *,
    label_lengths: Operand | None = None,
    logit_lengths: Operand | None = None,
    blank: int = 0,
    **options: Unpack[Options],
) -> Tensor:
    """Adds the connectionist temporal classification loss, for labels that are not aligned.

    Each row's term is the negative log-probability of its label sequence, over all alignments.

    Args:
        labels: Integers of shape `[batch, length]`.
        logits: The model's output before any softmax, of shape `[batch, steps, classes]`.
        label_lengths: The number of labels in each row. By default, trailing labels that are
            negative or blank count as padding.
        logit_lengths: The number of valid steps in each row. By default all steps count.
        blank: The class that stands for no label. -1 means the last class.
        **options: `weights`, `mask`, `reduction` and `name`, as for `squared_error`.

    Returns:
        The loss, which is also added to `g.losses` unless the reduction is "none".

    Example:
        >>> g = hr.Graph()
        >>> logits = g.placeholder("logits", "float32", [None, 50, 28])
        >>> transcripts = g.placeholder("transcripts", "int32", [None, None])
        >>> hr.loss.ctc(transcripts, logits)
        <Tensor 'ctc' float32[]>
    """
    graph, classes = first_tensor(logits).graph, (logits.shape or [None])[-1]
    if logits.ndim != 3 or (blank < 0 if classes is None else not -classes <= blank < classes):
        raise ShapeError(
            f"hr.loss.ctc takes logits of [batch, steps, classes], with the blank {blank} among "
            f"the classes, but '{logits.name}' is {logits.type}."
        )
    blank %= classes or blank + 1

    def for_rows(given: Operand, x: Tensor) -> Tensor:
        vector = reshape(as_tensor(graph, given).astype(INT64), [-1])
        return broadcast_to(vector, shape(x, dtype=INT64)[:1])

    def terms(y: Tensor, x: Tensor) -> Tensor:
        y = y.astype(INT64)
        if label_lengths is None:
            real = (y >= 0) & maths.not_equal(y, blank)
            problem = f"the blank {blank} or a negative label precedes a label. Pad rows at the end"
            y = checked(y, real[:, :-1] | ~real[:, 1:], f"{problem}. The labels are", y)
        spelt = reductions.sum(real.astype(INT64), 1) if label_lengths is None else label_lengths
        steps = shape(x, dtype=INT64)[1] if logit_lengths is None else logit_lengths
        lengths = [for_rows(spelt, x), for_rows(steps, x)]
        if (mask := options.get("mask")) is not None:
            lengths = [maths.where(for_rows(mask, x) > 0, length, 0) for length in lengths]
        return -log_likelihoods(y, x, lengths[0], lengths[1], blank)

    return built("ctc", terms, labels, logits, form="sequences", **options)
