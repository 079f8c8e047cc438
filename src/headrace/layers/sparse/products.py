"""The product of a sparse matrix with a kernel."""

from __future__ import annotations

from headrace.errors import ShapeError
from headrace.functional.array.segments import reduce_segments
from headrace.functional.ragged import Ragged, Sparse, length_of, picked
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64


def width_of(x: Sparse) -> int:
    """The number of columns of a sparse matrix, which must be known as the graph is built."""
    sizes = x.dense_shape.type.contents
    if x.dense_shape.shape not in ((2,), (None,), None):
        raise ShapeError(f"The sparse '{x.values.name}' must be a matrix.")
    if sizes is None or not isinstance(sizes[1], int):
        raise ShapeError(
            f"The sparse '{x.values.name}' has an unknown number of columns. State it, as in "
            "x._replace(dense_shape=hr.stack([x.dense_shape[0], 1000])). "
            "For rows of ids, use hr.layers.embedding_bag."
        )
    return sizes[1]


def sparse_product(x: Sparse, kernel: Tensor) -> Tensor:
    return row_sums(x, picked(kernel, x.indices[:, 1]) * x.values.astype(kernel.dtype)[:, None])


def row_sums(rows: Ragged | Sparse, terms: Tensor) -> Tensor:
    if isinstance(rows, Ragged):
        return reduce_segments("sum", terms, rows.row_ids(), length_of(rows.row_splits) - 1, 0)
    return reduce_segments("sum", terms, rows.indices[:, 0], rows.dense_shape[0].astype(INT64), 0)
