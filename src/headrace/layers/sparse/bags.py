"""Embeddings of ids, one by one or a bag for each row."""

from __future__ import annotations

from typing import Literal, TypeAlias

from headrace.errors import GraphError, ShapeError, quoted
from headrace.functional import init
from headrace.functional.array import creation, maths
from headrace.functional.array.manipulation import reshape
from headrace.functional.effects import checked
from headrace.functional.ragged import Ragged, Sparse, picked
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import INT32, INTEGERS
from headrace.ir.traversal import dependencies, reachable
from headrace.layers.registry import layer
from headrace.layers.site import Site
from headrace.layers.sparse.products import row_sums
from headrace.ops.columns import Column
from headrace.ops.elementwise.family import Cast
from headrace.ops.indexing.mask import Mask
from headrace.ops.indexing.scatter import ScatterNd
from headrace.ops.operands import is_tensor, require_choice
from headrace.ops.shape.family import Move
from headrace.ops.shape.views import View

Combiner: TypeAlias = Literal["mean", "sum", "sqrtn"]


@layer(casts=False, uneven=(Ragged, Sparse))
def embedding_bag(
    site: Site,
    ids: Ragged | Sparse | Tensor,
    input_dim: int,
    output_dim: int,
    *,
    weights: Ragged | Sparse | Tensor | None = None,
    combiner: Combiner = "mean",
) -> Tensor:
    """Looks up the embeddings of each row's ids, and combines them into one vector.

    The weight is `embeddings`. An empty row gives zeros.

    Args:
        ids: Rows of ids, as an `hr.Ragged`, an `hr.Sparse` or a matrix.
        input_dim: The size of the vocabulary.
        output_dim: The size of each vector.
        weights: A weight for each id, with the same type and layout as `ids`. By default 1.
        combiner: "sum" returns the weighted sum. "mean" divides it by the sum of the weights, and
            "sqrtn" by the square root of the sum of their squares.

    Returns:
        A tensor of shape [rows, output_dim].

    Example:
        >>> g = hr.Graph()
        >>> ids = g.placeholder("ids", "int32", [None, 2])
        >>> y = hr.layers.embedding_bag(ids, 3, 3, embeddings_initializer=np.eye(3))
        >>> g.run({"ids": [[0, 2]]}, y).tolist()
        [[0.5, 0.0, 0.5]]
    """
    require_choice(combiner, Combiner)
    if is_tensor(ids) and ids.ndim != 2:
        raise ShapeError(f"'{ids.name}' is {ids.type}, not rows of ids. Use hr.layers.embedding.")
    bags = Ragged.from_dense(ids) if isinstance(ids, Tensor) else ids
    if weights is not None and type(weights) is not type(ids):
        raise GraphError(f"The ids are a {type(ids).__name__}, and so must the weights be.")
    table = site.weight("embeddings", [input_dim, output_dim], init.uniform())
    vectors = embedded(table, bags.values, input_dim)
    if weights is None:
        factors = creation.ones_like(bags.values, dtype=site.dtype)
    else:
        factors = site.floats(
            reshape(weights, [-1]) if isinstance(weights, Tensor) else weights.values
        )
        vectors *= factors[:, None]
    sums = row_sums(bags, vectors)
    if combiner == "sum":
        return sums
    total = row_sums(bags, factors if combiner == "mean" else factors * factors)
    divisor = maths.where(maths.equal(total, 0), 1, total)
    return sums / (divisor if combiner == "mean" else maths.sqrt(divisor))[:, None]


def embedded(table: Tensor, ids: Tensor, size: int) -> Tensor:
    """The rows of a table of this size. Ids from a vocabulary that have none name their column."""
    if ids.dtype.kind not in INTEGERS:
        return picked(table, ids.astype(INT32))
    if tokens := _tokens_behind(ids):
        ops = (node.op for node in reachable((x.producer for x in tokens), dependencies))
        columns = quoted(dict.fromkeys(op.column for op in ops if isinstance(op, Column)))
        problem = (
            f"a token of {columns or 'the input'} has no row in the embedding, as it is missing or "
            "not in the vocabulary. Apply the vocabulary with num_oov_buckets=1, and give the "
            "embedding one row more than the vocabulary's size."
        )
        ids = checked(ids, (ids >= 0) & (ids < size), problem)
    return picked(table, ids)


def _tokens_behind(ids: Tensor) -> list[Tensor]:
    """What vocabularies were applied to, where ids are their results, moved about or padded."""
    mappers = ids.graph.ir.metadata.mappers

    def sources(node: Node) -> list[Node]:
        is_move = isinstance(node.op, View | Move | Cast | Mask | ScatterNd)
        return (
            [x.producer for x in node.inputs] if is_move and node.outputs[0] not in mappers else []
        )

    nodes = reachable([ids.producer], sources) if mappers else ()
    found = (mappers[y] for node in nodes for y in node.outputs if y in mappers)
    return [mapper.input for mapper in found if mapper.tokens is not None]
