"""Parsing tf.Example, tf.SequenceExample and CSV.

Each op asks for features of three kinds, and lists its results by kind and then by part.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from headrace.formats.common.registry import require
from headrace.formats.tensorflow.registry import converts, counted, raw_bytes
from headrace.functional.array import creation, maths
from headrace.functional.array.manipulation import concat, reshape
from headrace.functional.effects import checked
from headrace.functional.ragged import Ragged, Sparse, nested_to_sparse
from headrace.functional.tables import Table
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import STRING, DType
from headrace.ir.types import Shape
from headrace.ops.operands import apply_many, as_tensor, rank_of
from headrace.ops.text.records import DecodeCsv, ParseExamples, ParseSequences

Types = tuple[DType, ...]
Shapes = tuple[Shape, ...]


def _arguments(prefix: str, sparse: str, dense: str) -> dict[str, str]:
    """The output arguments that all these ops have, with the attributes that count them."""
    parts = (f"{prefix}sparse_{part}" for part in ("indices", "values", "shapes"))
    return dict.fromkeys(parts, sparse) | {f"{prefix}dense_values": dense}


_EXAMPLE = _arguments("", "sparse_types", "Tdense")
_CONTEXT = _arguments("context_", "context_sparse_types", "Tcontext_dense")
_LISTS = _arguments("feature_list_", "feature_list_sparse_types", "feature_list_dense_types")
_LENGTHS = {"feature_list_dense_lengths": "feature_list_dense_types"}
_COUNTS = [
    f"N{owner}_{kind}" for owner in ("context", "feature_list") for kind in ("sparse", "dense")
]


class _Wanted(NamedTuple):
    """Some features: the sparse ones, then the dense, then the ragged."""

    keys: Tensor
    sparse: Types
    dense: Types
    shapes: Shapes
    ragged: Types = ()
    split_types: Types = ()

    @property
    def dtypes(self) -> Types:
        return (*self.sparse, *self.dense, *self.ragged)


def _keys(beside: Tensor, *keys: Tensor | str) -> Tensor:
    """One vector, of keys that are attributes, scalars or vectors."""
    parts = (as_tensor(beside.graph, raw_bytes(x) if isinstance(x, str) else x) for x in keys)
    return concat([beside.graph.constant([], STRING), *(reshape(x, [-1]) for x in parts)])


def _by_part(features: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    return [x for part in zip(*features, strict=True) for x in part]


def _first_row(x: Sparse, single: bool) -> Sparse:
    return Sparse(x.indices[:, 1:], x.values, x.dense_shape[1:]) if single else x


def _known(shape: Shape) -> list[int]:
    require(shape is not None and None not in shape, "a dense feature of unknown shape")
    return [size or 0 for size in shape or ()]


def _rows_of(x: Tensor, count: Tensor, shape: Sequence[int]) -> Tensor:
    sizes: list[Tensor | int] = [count, *shape]
    return reshape(x, sizes)


def _in_steps(rows: Ragged, shape: Sequence[int]) -> Ragged:
    """The rows, with their values grouped into elements of a shape."""
    width = max(math.prod(shape), 1)
    whole = maths.equal(rows.row_splits % width, 0)
    splits = checked(rows.row_splits, whole, f"a feature's length is no multiple of {width}.")
    return Ragged(_rows_of(rows.values, splits[-1] // width, shape), splits // width)


def _features(records: Tensor, wanted: _Wanted, defaults: Sequence[Tensor]) -> list[Tensor]:
    """A dense feature whose first size is open is padded with its default."""
    single, vector = rank_of(records, "parsing") == 0, reshape(records, [-1])
    fixed = [not shape or shape[0] is not None for shape in wanted.shapes]
    pairs = zip(wanted.shapes, fixed, strict=True)
    widths = [math.prod(_known(shape)) if is_fixed else None for shape, is_fixed in pairs]
    op = ParseExamples(
        wanted.dtypes, (*[None] * len(wanted.sparse), *widths, *[None] * len(wanted.ragged))
    )
    given = [x for x, is_fixed in zip(defaults, fixed, strict=True) if is_fixed]
    results = iter(apply_many(op, vector, wanted.keys, *given))

    def rows() -> Ragged:
        return Ragged(next(results), next(results))

    def dense(shape: Shape, default: Tensor, is_fixed: bool) -> Tensor:
        if is_fixed:
            return _rows_of(next(results), creation.shape(vector)[0], _known(shape))
        return _in_steps(rows(), _known(shape and shape[1:])).to_dense(reshape(default, []))

    outputs = _by_part([_first_row(rows().to_sparse(), single) for _ in wanted.sparse])
    outputs += [x[0] if single else x for x in map(dense, wanted.shapes, defaults, fixed)]
    ragged = [(rows(), dtype) for dtype in wanted.split_types]
    return outputs + _by_part([(x.values, x.row_splits.astype(dtype)) for x, dtype in ragged])


def _feature_lists(records: Tensor, wanted: _Wanted, optional: Tensor) -> list[Tensor]:
    """`optional` says which of the dense ones may be missing. All others may."""
    single, graph = rank_of(records, "parsing") == 0, records.graph
    flags = concat([[True] * len(wanted.sparse), optional, [True] * len(wanted.ragged)])
    inputs = reshape(records, [-1]), wanted.keys, flags
    results = iter(graph.ir.apply(ParseSequences(wanted.dtypes), inputs))
    features: Iterator[tuple[Tensor, ...]] = zip(results, results, results, strict=True)

    def sparse() -> Sparse:
        values, inner, outer = next(features)
        return _first_row(nested_to_sparse(values, [outer, inner]), single)

    def dense(shape: Sequence[int]) -> tuple[Tensor, Tensor]:
        values, inner, outer = next(features)
        fits = maths.equal(Ragged(values, inner).row_lengths(), math.prod(shape))
        values = checked(values, fits, f"each step of a feature list needs the shape {shape}.")
        steps = Ragged(_rows_of(values, outer[-1], shape), outer)
        parts = steps.to_dense(), steps.row_lengths()
        return (parts[0][0], parts[1][0]) if single else parts

    def ragged(dtype: DType) -> tuple[Tensor, ...]:
        values, inner, outer = next(features)
        return values, outer.astype(dtype), inner.astype(dtype)

    return [
        *_by_part([sparse() for _ in wanted.sparse]),
        *_by_part([dense(_known(shape)) for shape in wanted.shapes]),
        *_by_part([ragged(dtype) for dtype in wanted.split_types]),
    ]


@converts("ParseExample", outputs=counted(**_EXAMPLE), ignoring=["Nsparse", "Ndense"])
def parse(
    records: Tensor,
    names: Tensor,
    *inputs: Tensor,
    sparse_types: Types = (),
    Tdense: Types = (),
    dense_shapes: Shapes = (),
) -> list[Tensor]:
    count = len(sparse_types) + len(Tdense)
    wanted = _Wanted(_keys(records, *inputs[:count]), sparse_types, Tdense, dense_shapes)
    return _features(reshape(records, [-1]), wanted, inputs[count:])


@converts(
    "ParseExampleV2",
    outputs=counted(
        **_EXAMPLE, ragged_values="ragged_value_types", ragged_row_splits="ragged_split_types"
    ),
    ignoring=["num_sparse"],
)
def parse_v2(
    records: Tensor,
    names: Tensor,
    *inputs: Tensor,
    sparse_types: Types = (),
    Tdense: Types = (),
    dense_shapes: Shapes = (),
    ragged_value_types: Types = (),
    ragged_split_types: Types = (),
) -> list[Tensor]:
    kinds = sparse_types, Tdense, dense_shapes, ragged_value_types, ragged_split_types
    return _features(records, _Wanted(_keys(records, *inputs[:3]), *kinds), inputs[3:])


@converts("ParseSingleExample", outputs=counted(**_EXAMPLE), ignoring=["num_sparse"])
def parse_single(
    record: Tensor,
    *defaults: Tensor,
    sparse_keys: tuple[str, ...] = (),
    dense_keys: tuple[str, ...] = (),
    sparse_types: Types = (),
    Tdense: Types = (),
    dense_shapes: Shapes = (),
) -> list[Tensor]:
    wanted = _Wanted(_keys(record, *sparse_keys, *dense_keys), sparse_types, Tdense, dense_shapes)
    return _features(reshape(record, []), wanted, defaults)


@converts(
    "ParseSequenceExampleV2",
    outputs=counted(
        **_CONTEXT,
        context_ragged_values="context_ragged_value_types",
        context_ragged_row_splits="context_ragged_split_types",
        **_LISTS,
        **_LENGTHS,
        feature_list_ragged_values="feature_list_ragged_value_types",
        feature_list_ragged_outer_splits="feature_list_ragged_split_types",
        feature_list_ragged_inner_splits="feature_list_ragged_split_types",
    ),
    ignoring=_COUNTS,
)
def parse_sequences_v2(
    records: Tensor,
    names: Tensor,
    *inputs: Tensor,
    context_sparse_types: Types = (),
    Tcontext_dense: Types = (),
    context_dense_shapes: Shapes = (),
    context_ragged_value_types: Types = (),
    context_ragged_split_types: Types = (),
    feature_list_sparse_types: Types = (),
    feature_list_dense_types: Types = (),
    feature_list_dense_shapes: Shapes = (),
    feature_list_ragged_value_types: Types = (),
    feature_list_ragged_split_types: Types = (),
) -> list[Tensor]:
    context = _Wanted(
        _keys(records, *inputs[:3]),
        *(context_sparse_types, Tcontext_dense, context_dense_shapes),
        *(context_ragged_value_types, context_ragged_split_types),
    )
    lists = _Wanted(
        _keys(records, *inputs[3:6]),
        *(feature_list_sparse_types, feature_list_dense_types, feature_list_dense_shapes),
        *(feature_list_ragged_value_types, feature_list_ragged_split_types),
    )
    records, optional = records, reshape(inputs[6], [-1])
    return _features(records, context, inputs[7:]) + _feature_lists(records, lists, optional)


@converts(
    "ParseSequenceExample", outputs=counted(**_CONTEXT, **_LISTS, **_LENGTHS), ignoring=_COUNTS
)
def parse_sequences(
    records: Tensor,
    names: Tensor,
    *defaults: Tensor,
    feature_list_dense_missing_assumed_empty: tuple[str, ...] = (),
    context_sparse_keys: tuple[str, ...] = (),
    context_dense_keys: tuple[str, ...] = (),
    feature_list_sparse_keys: tuple[str, ...] = (),
    feature_list_dense_keys: tuple[str, ...] = (),
    context_sparse_types: Types = (),
    Tcontext_dense: Types = (),
    context_dense_shapes: Shapes = (),
    feature_list_sparse_types: Types = (),
    feature_list_dense_types: Types = (),
    feature_list_dense_shapes: Shapes = (),
) -> list[Tensor]:
    keys = _keys(records, *context_sparse_keys, *context_dense_keys)
    context = _Wanted(keys, context_sparse_types, Tcontext_dense, context_dense_shapes)
    keys = _keys(records, *feature_list_sparse_keys, *feature_list_dense_keys)
    lists = _Wanted(
        keys, feature_list_sparse_types, feature_list_dense_types, feature_list_dense_shapes
    )
    optional = [key in feature_list_dense_missing_assumed_empty for key in feature_list_dense_keys]
    records, flags = reshape(records, [-1]), records.graph.constant(optional, bool)
    return _features(records, context, defaults) + _feature_lists(records, lists, flags)


@converts("ParseSingleSequenceExample", outputs=counted(**_CONTEXT, **_LISTS), ignoring=_COUNTS)
def parse_single_sequence(
    record: Tensor,
    optional_keys: Tensor,
    *inputs: Tensor,
    context_sparse_types: Types = (),
    Tcontext_dense: Types = (),
    context_dense_shapes: Shapes = (),
    feature_list_sparse_types: Types = (),
    feature_list_dense_types: Types = (),
    feature_list_dense_shapes: Shapes = (),
) -> list[Tensor]:
    """The inputs are the keys of the context and of the lists, the defaults, and a name."""
    first = len(context_sparse_types) + len(Tcontext_dense)
    last = first + len(feature_list_sparse_types) + len(feature_list_dense_types)
    keys = _keys(record, *inputs[:first])
    context = _Wanted(keys, context_sparse_types, Tcontext_dense, context_dense_shapes)
    keys = _keys(record, *inputs[first:last])
    lists = _Wanted(
        keys, feature_list_sparse_types, feature_list_dense_types, feature_list_dense_shapes
    )
    places = Table.of_positions(optional_keys).lookup(keys[len(lists.sparse) :], -1)
    record = reshape(record, [])
    parts = _feature_lists(record, lists, places >= 0)
    return _features(record, context, inputs[last:-1]) + parts[: len(parts) - len(lists.dense)]


@converts("DecodeCSV")
def decode_csv(
    lines: Tensor,
    *defaults: Tensor,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    select_cols: tuple[int, ...] = (),
) -> Sequence[Tensor]:
    require(len(raw_bytes(field_delim)) == 1, "a delimiter of more than one byte")
    settings = (as_tensor(lines.graph, raw_bytes(text)) for text in (field_delim, na_value))
    return apply_many(DecodeCsv(use_quote_delim, select_cols or None), lines, *settings, *defaults)
