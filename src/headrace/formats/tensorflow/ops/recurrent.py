"""The fused recurrent cells, their gradients, and greedy CTC decoding."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.formats.common.signatures import checked_call
from headrace.formats.dataflow.site import Site
from headrace.formats.tensorflow.registry import converts, counted
from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.manipulation import concat, ensure_shape, pad, reshape, stack
from headrace.functional.array.reductions import cumulative_sum
from headrace.functional.array.searching import argwhere, boolean_mask
from headrace.functional.control import scan
from headrace.functional.nn.recurrent import LstmStep, joined_gru_step, lstm_step
from headrace.functional.ragged import Sparse, length_of
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64
from headrace.ops.indexing.beam_search import CtcBeamSearch
from headrace.ops.operands import apply_many

_STEP = ("i", "cs", "f", "o", "ci", "co", "h")
_PEEPHOLE_GRADIENTS = ("wci_grad", "wcf_grad", "wco_grad")


def _order(site: Site) -> str:
    return "ifco" if site.node.op.endswith("V2") else "icfo"


@converts("LSTMBlockCell", outputs=_STEP)
def lstm_cell(
    x: Tensor,
    cell: Tensor,
    hidden: Tensor,
    weights: Tensor,
    *rest: Tensor,
    forget_bias: float = 1.0,
    cell_clip: float = 3.0,
    use_peephole: bool = False,
) -> Sequence[Tensor]:
    sums, peepholes = concat([x, hidden], axis=1) @ weights + rest[3], rest[:3] * use_peephole
    return lstm_step(
        sums, cell, "icfo", forget_bias=forget_bias, clip=cell_clip, peepholes=peepholes
    )


@converts("BlockLSTM", outputs=_STEP)
def block_lstm(
    length: Tensor,
    x: Tensor,
    cell: Tensor,
    hidden: Tensor,
    weights: Tensor,
    *rest: Tensor,
    site: Site,
    forget_bias: float = 1.0,
    cell_clip: float = 3.0,
    use_peephole: bool = False,
) -> Sequence[Tensor]:
    x, peepholes = ensure_shape(x, [None] * 3), rest[:3] * use_peephole
    features = creation.shape(x)[2]
    recurrent = weights[features:]

    def step(state: Sequence[Tensor], projected: Tensor) -> tuple[object, LstmStep]:
        sums = projected + state[1] @ recurrent
        new = lstm_step(
            sums,
            state[0],
            _order(site),
            forget_bias=forget_bias,
            clip=cell_clip,
            peepholes=peepholes,
        )
        return (new.cell, new.hidden), new

    first = [ensure_shape(part, [None, None]) for part in (cell, hidden)]
    _, steps = scan(step, first, x[:length] @ weights[:features] + rest[3])
    return [_as_long_as(x, part) for part in steps]


@converts("BlockLSTMV2", outputs=_STEP)
def block_lstm_v2(
    *inputs: Tensor, site: Site, cell_clip: float = 0.0, use_peephole: bool = False
) -> Sequence[Tensor]:
    return checked_call(
        block_lstm,
        *inputs,
        site=site,
        forget_bias=0.0,
        cell_clip=cell_clip,
        use_peephole=use_peephole,
    )


def _as_long_as(x: Tensor, steps: Tensor) -> Tensor:
    """With zeros for the steps that were not run."""
    missing = creation.shape(x)[0] - creation.shape(steps)[0]
    return pad(steps, pad(reshape(missing, [1, 1]), [(0, 2), (1, 0)]))


def _backward_step(
    old_cell: Tensor,
    gates: Sequence[Tensor],
    d_cell: Tensor,
    d_hidden: Tensor,
    peepholes: Sequence[Tensor],
    order: str,
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """The gradients of the old cell, the four sums and the peepholes. A clip takes no part."""
    i, cell, f, o, candidate, squashed = gates
    d = {"o": d_hidden * squashed * o * (1 - o)}
    d_cell = d_cell + d_hidden * o * (1 - squashed * squashed)
    if peepholes:
        d_cell += d["o"] * peepholes[2]
    d["i"], d["f"] = d_cell * candidate * i * (1 - i), d_cell * old_cell * f * (1 - f)
    d["c"], d_old = d_cell * i * (1 - candidate * candidate), d_cell * f
    seen = [
        reductions.sum(part, 0) for part in (d["i"] * old_cell, d["f"] * old_cell, d["o"] * cell)
    ]
    if peepholes:
        d_old += d["i"] * peepholes[0] + d["f"] * peepholes[1]
    else:
        seen = [creation.zeros_like(part) for part in seen]
    return d_old, concat([d[letter] for letter in order], axis=1), seen


@converts("LSTMBlockCellGrad", outputs=("cs_prev_grad", "dicfo", *_PEEPHOLE_GRADIENTS))
def lstm_cell_grad(
    x: Tensor, cell: Tensor, hidden: Tensor, weights: Tensor, *rest: Tensor, use_peephole: bool
) -> Sequence[Tensor]:
    *gates, d_cell, d_hidden = rest[4:]
    peepholes = rest[:3] * use_peephole
    d_old, d_sums, seen = _backward_step(cell, gates, d_cell, d_hidden, peepholes, "icfo")
    return d_old, d_sums, *seen


@converts(
    *("BlockLSTMGrad", "BlockLSTMGradV2"),
    outputs=("x_grad", "cs_prev_grad", "h_prev_grad", "w_grad", *_PEEPHOLE_GRADIENTS, "b_grad"),
)
def block_lstm_grad(
    length: Tensor,
    x: Tensor,
    cell: Tensor,
    hidden: Tensor,
    weights: Tensor,
    *rest: Tensor,
    site: Site,
    use_peephole: bool,
) -> Sequence[Tensor]:
    *gates, hiddens, d_cells, d_hiddens = (ensure_shape(y, [None] * 3)[:length] for y in rest[4:])
    x, peepholes = ensure_shape(x, [None] * 3), rest[:3] * use_peephole
    features = creation.shape(x)[2]
    recurrent = weights[features:].mT

    def step(later: Sequence[Tensor], now: Sequence[Tensor]) -> tuple[object, object]:
        old_cell, d_cell, d_hidden, *own = now
        d_old, d_sums, seen = _backward_step(
            old_cell, own, d_cell + later[0], d_hidden + later[1], peepholes, _order(site)
        )
        return (d_old, d_sums @ recurrent), (d_sums, *seen)

    def before(first: Tensor, each: Tensor) -> Tensor:
        return concat([first[None], each])[:length]

    last = [creation.zeros_like(ensure_shape(cell, [None, None]))] * 2
    sequences = [before(cell, gates[1]), d_cells, d_hiddens, *gates]
    d_first, (d_sums, *seen) = scan(step, last, sequences, reverse=True)
    read = concat([x[:length], before(hidden, hiddens)], axis=2)
    flat_read, flat_sums = (reshape(y, (-1, creation.shape(y)[2])) for y in (read, d_sums))
    totals = [reductions.sum(part, 0) for part in (*seen, flat_sums)]
    d_x = _as_long_as(x, d_sums @ weights[:features].mT)
    return d_x, *d_first, flat_read.mT @ flat_sums, *totals


@converts("GRUBlockCell", outputs=["r", "u", "c", "h"])
def gru_cell(x: Tensor, hidden: Tensor, *parameters: Tensor) -> Sequence[Tensor]:
    weights, bias = concat(parameters[:2], axis=-1), concat(parameters[2:], axis=-1)
    return joined_gru_step(x, hidden, weights, bias)


@converts("GRUBlockCellGrad", outputs=["d_x", "d_h_prev", "d_c_bar", "d_r_bar_u_bar"])
def gru_cell_grad(x: Tensor, hidden: Tensor, *rest: Tensor) -> Sequence[Tensor]:
    gate_weights, weights, _, _, reset, update, candidate, dy = rest
    features = creation.shape(x)[1]
    d_candidate = dy * (1 - update) * (1 - candidate * candidate)
    through_candidate = d_candidate @ weights.mT
    d_kept = through_candidate[:, features:]
    d_reset = d_kept * hidden * reset * (1 - reset)
    d_gates = concat([d_reset, dy * (hidden - candidate) * update * (1 - update)], axis=1)
    through_gates = d_gates @ gate_weights.mT
    d_x = (through_gates + through_candidate)[:, :features]
    return d_x, through_gates[:, features:] + d_kept * reset + dy * update, d_candidate, d_gates


_DECODED = ("decoded_indices", "decoded_values", "decoded_shape")


@converts("CTCGreedyDecoder", outputs=[*_DECODED, "log_probability"])
def ctc_greedy(
    scores: Tensor, lengths: Tensor, *, merge_repeated: bool = False, blank_index: int = -1
) -> Sequence[Tensor]:
    scores = ensure_shape(scores, [None] * 3)
    steps, _, classes = creation.shape(scores, dtype=INT64)
    best = reductions.argmax(scores, 2).T
    real = creation.arange(steps) < ensure_shape(lengths, [None]).astype(INT64)[:, None]
    kept = real & maths.not_equal(best, blank_index % classes)
    if merge_repeated:
        kept &= maths.not_equal(best, pad(best, [(0, 0), (1, 0)], value=-1)[:, :-1])
    cost = -reductions.sum(maths.where(real, reductions.max(scores, 2).T, 0), 1, keepdims=True)
    return *_decoded(best, kept), cost


@converts(
    "CTCBeamSearchDecoder",
    outputs=counted(**dict.fromkeys(_DECODED, "top_paths"), log_probability=None),
)
def ctc_beam_search(
    scores: Tensor, lengths: Tensor, *, beam_width: int, top_paths: int, merge_repeated: bool = True
) -> Sequence[Tensor]:
    search = CtcBeamSearch(beam_width, top_paths, merge_repeated)
    paths, log_probabilities = apply_many(search, scores, lengths)
    decoded = [_decoded(paths[i], paths[i] >= 0) for i in range(top_paths)]
    return [*(path[part] for part in range(3) for path in decoded), log_probabilities]


def _decoded(labels: Tensor, kept: Tensor) -> Sparse:
    """The labels that are kept of each row, moved to its start."""
    places = boolean_mask(cumulative_sum(kept.astype(INT64), axis=1) - 1, kept)
    indices = stack([argwhere(kept)[:, 0], places], axis=1)
    longest = maths.maximum(reductions.max(places), -1) + 1
    return Sparse(indices, boolean_mask(labels, kept), stack([length_of(labels), longest]))
