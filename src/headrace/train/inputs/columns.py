"""Which column of the data feeds which tensor."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from headrace.analysis.constants import quantization_of
from headrace.analysis.liveness import Liveness
from headrace.compiler.cut import live_part
from headrace.compiler.plan import Request
from headrace.data.pairs import FEATURES, LABELS, Positional
from headrace.data.source import Column, Form, Source, listed, name_of
from headrace.errors import FeedError
from headrace.functional.builder import Key
from headrace.functional.tensor import Tensor
from headrace.model import Graph
from headrace.ops.columns import Column as ColumnOp
from headrace.ops.shape.views import Default
from headrace.ops.sources import Placeholder
from headrace.train.transfer.pixel_range import own_range

Feeding = dict[Column, Tensor]

SAMPLE_WEIGHT = "sample_weight"


def feeding(
    graph: Graph,
    present: Sequence[Column],
    fetches: Iterable[Tensor],
    columns: Mapping[str, Key] | None = None,
    *,
    training: bool = False,
) -> Feeding:
    """The tensor for each column that the fetches need. A column that they lack is an error.

    `columns` comes first, then the mapping that the graph has kept, and then the inputs' names.
    """
    given, wanted = stated(graph, columns), tuple(fetches)
    upstream = Liveness(wanted)
    kept = {name: x for name, x in graph.ir.metadata.setup.columns.items() if x in upstream}
    fed: dict[Tensor, Column] = {}
    at_hand = set(present)
    for name, x in (*given.items(), *kept.items()):
        if name in at_hand and name not in set(fed.values()):
            fed.setdefault(x, name)
    taken = set(fed.values())
    for column in present:
        if column not in taken and (named := input_named(graph, column)) is not None:
            fed.setdefault(named, column)
    live = live_part(Request(tuple(fed), (), wanted, training))
    sources = [node.outputs[0] for node in live.nodes if isinstance(node.op, Placeholder)]
    sources += (x for x in given.values() if isinstance(x.producer.op, Default) and x in live)
    used = {column: x for x, column in fed.items() if x in live}
    missing = [x for x in sources if x not in fed]
    images = [x for x in missing if x.ndim in (4, None)]
    if len(images) == 1 and "image" in at_hand and "image" not in used:
        used["image"] = images[0]
        missing.remove(images[0])
    for column, x in _by_place(graph, missing, set(present) - set(used), wanted).items():
        used[column] = x
        missing.remove(x)
    if missing:
        raise _lacking(graph, missing, present, used, kept | given)
    return used


def _by_place(
    graph: Graph, missing: Sequence[Tensor], spare: Iterable[Column], fetches: Sequence[Tensor]
) -> Feeding:
    """A pair's X feeds the model's one input that has no column, and its y that of the labels."""
    places = {x: x for x in spare if isinstance(x, Positional)}
    if not places or not missing:
        return {}
    judged = list(graph.ir.metadata.judgements.values())
    compared = Liveness([x.labels for x in judged])
    predicted = Liveness([x.predictions for x in judged])
    labels = [x for x in missing if x in compared and x not in predicted]
    if not judged and any(x.ndim == 0 for x in fetches):  # the user's own loss: labels come last
        labels = [x for x in list(graph.ir.sources(Placeholder).values())[1:][-1:] if x in missing]
    inputs = [x for x in missing if x not in labels]
    roles = {FEATURES: inputs, LABELS: labels}
    return {places[x]: found[0] for x, found in roles.items() if x in places and len(found) == 1}


def columns_for(
    graph: Graph, source: Source, columns: Mapping[str, Key] | None = None
) -> tuple[Column, ...]:
    """The source's columns. A table's are spelt as the mapping or the graph spells them."""
    own = (*graph.ir.sources(Placeholder), *graph.inputs, *graph.ir.metadata.setup.columns)
    return source.columns_spelt_as([*own, SAMPLE_WEIGHT, *stated(graph, columns)])


def stated(graph: Graph, columns: Mapping[str, Key] | None) -> dict[str, Tensor]:
    if not isinstance(columns, Mapping | None) or not all(
        isinstance(name, str) for name in columns or ()
    ):
        raise FeedError("columns is a dict from the name of a column to the tensor that it feeds.")
    return {name: graph.ir.find(key, graph.ir.inputs) for name, key in (columns or {}).items()}


def column_as(
    role: str, graph: Graph, source: Source, columns: Mapping[str, Key] | None
) -> str | None:
    """The column for the tensor that the graph has kept under a name such as "labels"."""
    if (x := graph.ir.metadata.setup.columns.get(role)) is None:
        return None
    given = [name for name, fed in stated(graph, columns).items() if fed is x]
    present = set(columns_for(graph, source, columns))
    return next((name for name in (*given, role, x.name) if name in present), None)


def forms_of(fed: Feeding) -> dict[Column, Form]:
    """Only the inputs that `hr.prep` made have a value that stands for a missing cell."""
    ops = {x: op for x in fed.values() if isinstance(op := x.producer.op, ColumnOp)}
    rules = {x: (op.missing, op.gaps) for x, op in ops.items()}
    forms = {column: Form(x.dtype, x.shape, *rules.get(x, ())) for column, x in fed.items()}
    if "image" in fed:
        forms["image"] = forms["image"]._replace(
            own_range=partial(own_range, fed["image"]), quantization=quantization_of(fed["image"])
        )
    return forms


def input_named(graph: Graph, column: Column) -> Tensor | None:
    """What a column feeds by its key alone. A layer's name may well be that of its labels."""
    if isinstance(column, Tensor):
        return graph[column]
    if (x := (graph.ir.inputs or {}).get(name_of(column))) is not None:
        return x
    x = graph.ir.lookup(name_of(column))
    return x if x is not None and isinstance(x.producer.op, Placeholder | Default) else None


def _lacking(
    graph: Graph,
    missing: Sequence[Tensor],
    present: Sequence[Column],
    used: Feeding,
    mapping: Mapping[str, Tensor],
) -> FeedError:
    names = {x: name for name, x in (*graph.inputs.items(), *reversed(list(mapping.items())))}
    wanted = [names.get(x, x.name) for x in missing]
    spare = [name_of(column) for column in present if column not in used]
    target = missing[0].name
    hint = f" Map one to it, as in columns={{'{spare[0]}': '{target}'}}." if spare else ""
    if inner := [x for x in spare if graph.ir.lookup(x) is not None and x not in graph.outputs]:
        hint += f" The column '{inner[0]}' feeds the tensor of its name only if columns= says so."
    return FeedError(f"The data has no column {listed(wanted)}. It has {listed(present)}.{hint}")
