"""Categories as a model's features: their crosses, and one-hot and multi-hot rows."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, TypeAlias

from headrace.errors import GraphError
from headrace.functional import strings
from headrace.functional.array import creation, maths
from headrace.functional.array.manipulation import reshape, stack
from headrace.functional.array.segments import reduce_segments
from headrace.functional.ragged import Ragged, Sparse, length_of
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, INT64, STRING
from headrace.ops.operands import is_tensor
from headrace.prep.functions import vocabularies
from headrace.prep.functions.structures import (
    KEYS,
    Feature,
    as_rows,
    as_type,
    beside,
    scope,
    values_of,
    with_values,
)

Tokens: TypeAlias = Tensor | vocabularies.Vocabulary | Sequence[Any] | str | os.PathLike[str]

_SEPARATOR = "\x1f"  # ASCII's for units, so that "a_b" and "c" do not meet "a" and "b_c"


def cross(features: Sequence[Feature], *, name: str | None = None) -> Any:
    """Combines categorical features into one string feature, for a vocabulary or `hash_strings`.

    One of the features may be ragged or sparse. Each of its values is then combined with the other
    features of its row.
    """
    if not isinstance(features, list | tuple) or isinstance(features, Ragged | Sparse):
        raise GraphError("cross takes a list of features, as in cross([row['city'], hour]).")
    uneven = [x for x in features if isinstance(x, Ragged | Sparse)]
    if len(features) < 2 or len(uneven) > 1:
        raise GraphError("A cross takes two features or more, of which one may be ragged.")
    widest: Any = uneven[0] if uneven else max(features, key=lambda x: values_of(x).ndim or 0)
    with scope(widest, "cross", name) as named:
        parts = [beside(widest, _as_text(x), "O") for x in features]
        return with_values(widest, named(strings.join(parts, _SEPARATOR)))


def one_hot(
    x: Tensor,
    vocabulary: Tokens | None = None,
    *,
    num_oov_buckets: int = 0,
    name: str | None = None,
) -> Tensor:
    """Encodes each token as a one-hot vector.

    Args:
        x: A tensor of strings, integers or booleans.
        vocabulary: The tokens, as for `apply_vocabulary`. By default a vocabulary is built from x.
        num_oov_buckets: The number of extra columns into which unknown and missing tokens are
            hashed. Without any, such a token gives a vector of zeros.
        name: A name for the result's node.

    Returns:
        A float32 tensor with one more dimension than x, and a 1 at each token's id.

    Example:
        >>> def features(row):
        ...     return {"city": hr.prep.one_hot(row["city"])}
        >>> fitted = hr.prep.analyze(features, {"city": ["Oslo", "Rome", "Oslo"]})
        >>> fitted.run({"city": ["Rome", "Lima"]}, "city").tolist()
        [[0.0, 1.0], [0.0, 0.0]]
    """
    if not is_tensor(x):
        raise GraphError("one_hot takes a tensor. For rows of tokens, use multi_hot.")
    ids, width = _ids(x, vocabulary, num_oov_buckets)
    with scope(x, "one_hot", name) as named:
        return named(maths.equal(ids[..., None], creation.arange(width)).astype(FLOAT32))


def multi_hot(
    x: Feature,
    vocabulary: Tokens | None = None,
    *,
    num_oov_buckets: int = 0,
    name: str | None = None,
) -> Tensor:
    """Encodes each row of tokens as a float32 vector, with a 1 at the id of each of its tokens."""
    ids, width = _ids(as_rows(x), vocabulary, num_oov_buckets)
    with scope(x, "multi_hot", name) as named:
        known, height = ids.filter(ids.values >= 0), length_of(ids.row_splits) - 1
        cells = known.row_ids() * width + known.values
        ones = creation.ones_like(cells, dtype=FLOAT32)
        flat = reduce_segments("max", ones, cells, height * width, 0)
        return named(reshape(flat, stack([height, width])))


def _ids(x: Any, vocabulary: Tokens | None, buckets: int) -> tuple[Any, Tensor]:
    """Each token's id or -1, and the number of ids."""
    given = vocabularies.vocabulary(x) if vocabulary is None else vocabulary
    ids = vocabularies.apply_vocabulary(x, given, num_oov_buckets=buckets)
    tokens = values_of(ids).graph.ir.metadata.mappers[values_of(ids)].tokens
    assert tokens is not None
    return ids, length_of(tokens) + buckets


def _as_text(x: Any) -> Any:
    values = values_of(x, KEYS)
    if values.dtype == STRING:
        return x
    return with_values(
        x, strings.from_number(as_type(values, INT64) if values.dtype.kind == "b" else values)
    )
