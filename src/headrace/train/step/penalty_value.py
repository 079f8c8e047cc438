"""`hr.penalty`."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

from headrace.analysis.liveness import Liveness
from headrace.autodiff.tape import Tape
from headrace.edits.copying import copy
from headrace.edits.selecting import Selection, selected
from headrace.functional.builder import Key
from headrace.ir.dtypes import kind_of
from headrace.layers.weights.regularizers import require_amount
from headrace.model import Graph
from headrace.ops.state.variables import storage_of
from headrace.train.inference.evaluate import evaluate
from headrace.train.inputs.columns import stated
from headrace.train.step.gradients import total_of
from headrace.train.step.marks import activity_penalties
from headrace.train.step.penalties import frozen_penalties, weight_penalties


def penalty(
    graph: Graph,
    data: Any = None,
    *,
    variables: Selection = None,
    l1: float | None = None,
    l2: float | None = None,
    batch_size: int | None = None,
    columns: Mapping[str, Key] | None = None,
    backend: str = "native",
    threads: int | None = None,
) -> float:
    """Returns the penalty that a fit would add to the loss for the current weights.

    The penalty is the sum of `l1`, `l2` and the layers' regularisers. The graph is not changed.

    Args:
        graph: The graph whose weights are penalised.
        data: Data for the activity penalties, which depend on the layers' outputs. They are
            averaged over its rows in inference mode, and are left out if there is no data.
        variables: The variables to include, as for `hr.fit`.
        l1, l2: The factors of the L1 and L2 penalties. They default to those of the last fit, or of
            the graph's file.
        batch_size: The number of rows in a batch, as for `hr.evaluate`.
        columns: A `{column: tensor}` dict, for columns that are not named after the input that they
            feed.
        backend: "native" or "numpy", as for `Graph.run`.
        threads: The number of threads, as for `Graph.run`.

    Returns:
        The penalty, as a float.

    Example:
        >>> g = hr.Graph()
        >>> y = g.placeholder("x", "float32", [None, 2]) * g.variable("w", [3.0, 4.0])
        >>> hr.penalty(g, l2=0.5)
        12.5
    """
    setup, everything = graph.ir.metadata.setup, list(graph.variables.values())
    l1 = require_amount("l1", setup.l1 if l1 is None else l1)
    l2 = require_amount("l2", setup.l2 if l2 is None else l2)
    chosen = {x.name for x in selected(graph, variables, everything, "variable")}
    with contextlib.closing(copy(graph)) as private:
        ends = private.ir.metadata.with_added_losses(private.losses or private.outputs).values()
        live = Liveness(ends)
        used = [x for x in private.variables.values() if x.name in chosen and x in live]
        terms = [term for x in used for term in frozen_penalties(x)]
        for x in used:
            if storage_of(x).trainable and kind_of(x.dtype) == "f":
                terms += weight_penalties(x, l1, l2)
        total = float(private.run(None, total_of(terms), backend="numpy")) if terms else 0.0
        tape = Tape(private, tuple(ends))
        with tape.extending():
            terms = [] if data is None else activity_penalties(live.nodes, tape)
        if not terms:
            return total
        scores = evaluate(
            private,
            data,
            {"penalty": total_of(terms)},
            batch_size=batch_size,
            columns={column: x.name for column, x in stated(graph, columns).items()},
            backend=backend,
            threads=threads,
        )
        return total + float(scores["penalty"])
