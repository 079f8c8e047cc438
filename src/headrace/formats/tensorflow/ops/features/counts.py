"""Counts of integers as sparse tensors, which Keras's encodings give with `sparse=True`."""

from __future__ import annotations

from headrace.formats.common.registry import require
from headrace.formats.dataflow.site import Site
from headrace.formats.tensorflow.ops.features.sparse import grouped
from headrace.formats.tensorflow.registry import converts
from headrace.functional.array import creation, maths
from headrace.functional.array.manipulation import concat, reshape, stack
from headrace.functional.array.searching import boolean_mask
from headrace.functional.array.segments import segment_count, segment_sum
from headrace.functional.effects import checked
from headrace.functional.ragged import Ragged, Sparse, length_of, unravelled
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64

_OUTPUTS = ["output_indices", "output_values", "output_dense_shape"]
_OPTIONS = ["minlength", "maxlength", "binary_output"]


@converts("DenseCountSparseOutput", outputs=_OUTPUTS, ignoring=_OPTIONS)
def of_dense(x: Tensor, weights: Tensor, *, site: Site) -> Sparse:
    require(x.ndim in (1, 2), "counting in other than a vector or a matrix")
    if x.ndim == 1:
        return _of_vector(site, x, weights)
    values, splits = Ragged.from_dense(x)
    return of_ragged(splits, values, weights, site=site)


@converts("RaggedCountSparseOutput", outputs=_OUTPUTS, ignoring=_OPTIONS)
def of_ragged(splits: Tensor, values: Tensor, weights: Tensor, *, site: Site) -> Sparse:
    return _counted(site, Ragged(values, splits).row_ids(), length_of(splits) - 1, values, weights)


@converts("SparseCountSparseOutput", outputs=_OUTPUTS, ignoring=_OPTIONS)
def of_sparse(*inputs: Tensor, site: Site) -> Sparse:
    indices, values, shape, weights = inputs
    require(shape.shape in ((1,), (2,)), "counting in a sparse tensor of unknown rank")
    if shape.shape == (1,):
        return _of_vector(site, values, weights)
    return _counted(site, indices[:, 0], shape[0], values, weights)


def _of_vector(site: Site, values: Tensor, weights: Tensor) -> Sparse:
    rows = creation.zeros_like(values, dtype=INT64)
    indices, counts, shape = _counted(site, rows, site.graph.constant(1, INT64), values, weights)
    return Sparse(indices[:, 1:], counts, shape[1:])


def _counted(site: Site, rows: Tensor, height: Tensor, values: Tensor, weights: Tensor) -> Sparse:
    """Values from `maxlength` up are dropped. No weights mean ones."""
    least, most, binary = (site.node.attributes.get(name, -1) for name in _OPTIONS)
    values = checked(values, values >= 0, "a value to count is negative:", values).astype(INT64)
    if most < 0:
        width = maths.maximum(segment_count(values), max(least, 1))
    else:
        width = site.graph.constant(most, INT64)
    ones = creation.ones_like(values, dtype=weights.dtype)
    terms = concat([reshape(weights, [-1]), ones])[: length_of(values)]
    kept, shape = values < width, stack([height, width])
    distinct, groups = grouped(boolean_mask(rows * width + values, kept))
    counts = segment_sum(boolean_mask(terms, kept), groups, length_of(distinct))
    counts = creation.ones_like(counts) if binary is True else counts
    return Sparse(unravelled(distinct, shape), counts, shape)
