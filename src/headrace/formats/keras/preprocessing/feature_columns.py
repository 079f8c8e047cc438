"""The DenseFeatures layer of Keras 2, whose config lists TensorFlow's feature columns."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

from headrace.errors import UnsupportedError
from headrace.formats.common.limits import require_shallow
from headrace.formats.keras import configs
from headrace.functional import init
from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.crosses import cross_bucket, feature_hash
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import concat, expand_dims, reshape
from headrace.functional.tables import Table
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, INT64, STRING
from headrace.ir.names import quoted
from headrace.layers.axes import counting, size, sizes
from headrace.layers.preprocessing.encoding import bins_of, encoded
from headrace.layers.preprocessing.hashing import CROSS_KEY, bucket_of
from headrace.layers.registry import layer
from headrace.layers.site import Site

# A numeric default and the dtypes serve the parsing of records, and the rest of an embedding's
# keys only give its first values.
_KEYS = {
    "NumericColumn": "key shape default_value dtype",
    "BucketizedColumn": "source_column boundaries",
    "VocabularyListCategoricalColumn": "key vocabulary_list dtype default_value num_oov_buckets",
    "HashedCategoricalColumn": "key hash_bucket_size dtype",
    "IdentityCategoricalColumn": "key number_buckets default_value",
    "CrossedColumn": "keys hash_bucket_size hash_key",
    "IndicatorColumn": "categorical_column",
    "EmbeddingColumn": "categorical_column dimension combiner max_norm trainable initializer "
    "ckpt_to_load_from tensor_name_in_ckpt use_safe_embedding_lookup",
}
_SUFFIXES = {
    "BucketizedColumn": "bucketized",
    "IndicatorColumn": "indicator",
    "EmbeddingColumn": "embedding",
}

Features = Mapping[str, Tensor]


class Column(NamedTuple):
    kind: str
    config: dict[str, Any]  # without nulls
    parts: Sequence[Column | str]  # the columns and the features that it reads

    @property
    def name(self) -> str:
        """TensorFlow's, by which the layer sorts its columns."""
        if self.kind == "CrossedColumn":
            return "_X_".join(sorted(map(_name, self.leaves())))
        own = _name(self.parts[0])
        return f"{own}_{_SUFFIXES[self.kind]}" if self.kind in _SUFFIXES else own

    def leaves(self) -> Iterator[Column | str]:
        """What a cross combines. A cross within it is taken apart."""
        for part in self.parts:
            if isinstance(part, Column) and part.kind == "CrossedColumn":
                yield from part.leaves()
            else:
                yield part


class Categories(NamedTuple):
    """Ids as [batch, values]. One that is negative, or not `present`, counts for nothing."""

    ids: Tensor
    present: Tensor
    depth: int


# A partitioner only spreads a variable over machines.
@layer("DenseFeatures", casts=False, ignoring=["partitioner", "_is_feature_layer"])
def dense_features(site: Site, features: Features, feature_columns: Sequence[Any]) -> Tensor:
    """The vectors of some feature columns, joined in the order of their names."""
    if not isinstance(features, dict):
        raise UnsupportedError("its features have no names. Save it in a functional model")
    columns = sorted(map(_column, feature_columns), key=_name)
    # A file lists the tables that are trained before the others.
    asked = sorted(columns, key=lambda column: not column.config.get("trainable", True))
    vectors = {column.name: _vectors(site, features, column) for column in asked}
    return concat([vectors[column.name] for column in columns], axis=1)


def _name(part: Column | str) -> str:
    return part if isinstance(part, str) else part.name


def _column(record: Mapping[str, Any], depth: int = 0) -> Column:
    require_shallow(depth)
    kind = record["class_name"]
    if kind not in _KEYS:
        raise UnsupportedError(f"the feature column {kind} is not supported")
    config = {key: configs.decoded(x) for key, x in record["config"].items() if x is not None}
    if unknown := config.keys() - _KEYS[kind].split():
        raise UnsupportedError(f"the option {quoted(sorted(unknown))} of a {kind} is not supported")
    own = (config[key] for key in ("key", "source_column", "categorical_column") if key in config)
    parts = [x if isinstance(x, str) else _column(x, depth + 1) for x in config.get("keys", own)]
    return Column(kind, config, parts)


def _rows(x: Tensor) -> Tensor:
    height, *rest = sizes(x)
    return reshape(x, [height, math.prod(rest)])


def _vectors(site: Site, features: Features, column: Column) -> Tensor:
    config, source = column.config, column.parts[0]
    if column.kind == "NumericColumn":
        x = features[config["key"]]
        return reshape(x.astype(FLOAT32), [size(x, 0), math.prod(config["shape"])])
    wraps = isinstance(source, Column) and column.kind != "BucketizedColumn"
    ids, present, count = _categories(features, cast(Column, source) if wraps else column)
    ids = maths.where(present, ids, -1)
    if column.kind == "EmbeddingColumn":
        return _embedded(site, column, ids, count)
    return encoded(ids, "count", count, None)


def _embedded(site: Site, column: Column, ids: Tensor, count: int) -> Tensor:
    config, name = column.config, f"{column.name}/embedding_weights"
    shape, learned = [count, config["dimension"]], config.get("trainable", True)
    table = site.weight(name, shape, init.zeros(), learned=learned)
    rows, real = take(table, maths.maximum(ids, 0)), (ids >= 0)[..., None]
    if (limit := config.get("max_norm")) is not None:
        squares = reductions.sum(rows * rows, -1, keepdims=True)
        rows *= limit * maths.rsqrt(maths.maximum(squares, limit * limit))
    number = maths.maximum(reductions.sum(real.astype(rows.dtype), 1), 1)
    power = {"sum": 0.0, "sqrtn": 0.5, "mean": 1.0}[config["combiner"]]
    return reductions.sum(maths.where(real, rows, 0), 1) / number**power


def _categories(features: Features, column: Column) -> Categories:
    config, source = column.config, column.parts[0]
    if column.kind == "CrossedColumn":
        return _crossed(features, column)
    if isinstance(source, Column):  # each element of a numeric column has bins of its own
        x, width = features[source.config["key"]], math.prod(source.config["shape"])
        bins = bins_of(reshape(x.astype(FLOAT32), [size(x, 0), width]), config["boundaries"])
        each = len(config["boundaries"]) + 1
        return Categories(bins + counting(x, width) * each, bins >= 0, each * width)
    x = _rows(features[source])
    x = x if x.dtype == STRING else x.astype(INT64)
    present = maths.not_equal(x, "" if x.dtype == STRING else -1)
    if column.kind == "HashedCategoricalColumn":
        count = config["hash_bucket_size"]
        return Categories(bucket_of(x, count, None), present, count)
    if column.kind == "IdentityCategoricalColumn":
        count, default = config["number_buckets"], config.get("default_value")
        ids = x if default is None else maths.where((x < 0) | (x >= count), default, x)
        return Categories(ids, present, count)
    tokens, buckets = config["vocabulary_list"], config["num_oov_buckets"]
    places = Table.of_positions(x.graph.constant(tokens, x.dtype)).lookup(x, -1)
    unknown = bucket_of(x, buckets, None) + len(tokens) if buckets else config["default_value"]
    return Categories(maths.where(places < 0, unknown, places), present, len(tokens) + buckets)


def _crossed(features: Features, column: Column) -> Categories:
    """Each part lies along an axis of its own. TensorFlow hashes columns before plain features."""
    leaves = sorted(column.leaves(), key=lambda leaf: isinstance(leaf, str))
    hashes, masks = [], []
    for axis, leaf in enumerate(leaves, 1):
        if isinstance(leaf, str):
            values = _rows(features[leaf])
            present = creation.full(creation.shape(values), True)
        else:
            values, present, _ = _categories(features, leaf)
        others = [other for other in range(1, len(leaves) + 1) if other != axis]
        hashes.append(expand_dims(feature_hash(values), others))
        masks.append(expand_dims(present, others))
    count, key = column.config["hash_bucket_size"], column.config.get("hash_key") or CROSS_KEY
    present = functools.reduce(maths.logical_and, masks)
    return Categories(_rows(cross_bucket(hashes, key, count)), _rows(present), count)
