"""Vocabularies: making them, applying them, and reading them from a fitted graph."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from headrace.analysis.constants import constant_value
from headrace.errors import DataError, GraphError
from headrace.functional import strings
from headrace.functional.array import maths
from headrace.functional.array.manipulation import identity
from headrace.functional.builder import Builder
from headrace.functional.tables import Table
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import BOOL, INT64, INTEGERS, STRING, Array
from headrace.ir.metadata import Mapper
from headrace.ir.traversal import dependencies, reachable
from headrace.ops.columns import Column
from headrace.ops.operands import as_tensor, is_tensor
from headrace.prep.engine.replacing import replacing
from headrace.prep.functions.statistics import NUMERIC
from headrace.prep.functions.structures import (
    F,
    Feature,
    as_type,
    beside,
    flat,
    mapped,
    require_count,
    scope,
    values_of,
    with_values,
)
from headrace.prep.summaries import keyed

_TOKENS = INTEGERS + "bO"


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """A fitted vocabulary. A token's id is its index in `tokens`, which holds bytes or integers."""

    tokens: Array

    @property
    def size(self) -> int:
        """The number of tokens. An embedding also needs a row for each of `num_oov_buckets`."""
        return len(self.tokens)

    def __len__(self) -> int:
        return self.size

    def write(self, path: str | os.PathLike[str]) -> None:
        """Writes a text file with one token on each line, which `apply_vocabulary` accepts."""
        lines = [x if isinstance(x, bytes) else b"%d" % x for x in self.tokens.tolist()]
        for token in (line for line in lines if b"\n" in line or b"\r" in line):
            raise DataError(f"The token {token!r} holds a line break, so it fits on no line.")
        with replacing(path) as temporary:
            temporary.write_bytes(b"".join(line + b"\n" for line in lines))


def vocabulary(
    x: Feature,
    *,
    top_k: int | None = None,
    frequency_threshold: float | None = None,
    vocab_filename: str | None = None,
    reserved_tokens: Sequence[Any] | None = None,
    weights: Feature | None = None,
    name: str | None = None,
) -> Tensor:
    """Collects the distinct strings or integers of the whole dataset, most frequent first.

    Args:
        x: A dense, ragged or sparse feature of strings, integers or booleans.
        top_k: How many of the most frequent tokens to keep. By default all are kept.
        frequency_threshold: The smallest count, or total weight, that a token needs.
        vocab_filename: The vocabulary's key in `vocabularies`. It defaults to `name`, or to the
            column's name. No file is written.
        reserved_tokens: Tokens to put first. They do not count towards `top_k`.
        weights: A feature with a weight for each row or value.
        name: A name for the result's node.

    Returns:
        A vector of tokens, by descending count or total weight, and then by descending text.

    Example:
        >>> def features(row):
        ...     return {"tokens": hr.prep.vocabulary(row["city"], top_k=2)}
        >>> hr.prep.analyze(features, {"city": ["Oslo", "Rome", "Oslo", "Lima"]}).run({}, "tokens")
        array([b'Oslo', b'Rome'], dtype=object)
    """
    values = _as_tokens(x)
    if isinstance(reserved_tokens, str | bytes):
        raise GraphError(f"reserved_tokens is a list, such as [{reserved_tokens!r}].")
    if frequency_threshold is not None and not frequency_threshold >= 0:
        raise GraphError(f"frequency_threshold cannot be negative, as {frequency_threshold} is.")
    listed = [] if reserved_tokens is None else list(reserved_tokens)
    reserved = tuple(as_tensor(values.graph, listed, values.dtype).value.tolist())
    most = None if top_k is None else require_count(top_k, "top_k", 0)
    with scope(x, "vocabulary", name) as named:
        inputs = [values, *([] if weights is None else [beside(x, weights, NUMERIC)])]
        tokens = keyed.Vocabulary(most, frequency_threshold, reserved)(*map(flat, inputs))
        return named(register(tokens, vocab_filename or _free_name(values, name)))


def apply_vocabulary(
    x: F,
    vocabulary: Tensor | Vocabulary | Sequence[Any] | str | os.PathLike[str],
    *,
    default_value: int = -1,
    num_oov_buckets: int = 0,
    name: str | None = None,
) -> F:
    """Maps each token to its index in a given vocabulary.

    Args:
        x: A dense, ragged or sparse feature of strings, integers or booleans.
        vocabulary: A vector or list of tokens, a `Vocabulary`, or the path of a text file with one
            token on each line.
        default_value: The id of an unknown or missing token, if there are no buckets for those.
        num_oov_buckets: The number of extra ids, after the vocabulary's, into which unknown and
            missing tokens are hashed.
        name: A name for the result's node.

    Returns:
        The int64 ids, with the same structure as x.

    Example:
        >>> def features(row):
        ...     return {"id": hr.prep.apply_vocabulary(row["size"], ["S", "M", "L"])}
        >>> hr.prep.analyze(features, {"size": ["M"]}).run({"size": ["L", "XL"]}, "id")
        array([ 2, -1])
    """
    buckets = require_count(num_oov_buckets, "num_oov_buckets", 0)
    with scope(values_of(x, _TOKENS), "ids", name) as named:
        source = identity(values_of(x), name="input")
        values = source if source.dtype == STRING else as_type(source, INT64)
        tokens = identity(_tokens_for(values, vocabulary), name="tokens")
        table = Table.of_positions(tokens if tokens.dtype == STRING else as_type(tokens, INT64))
        if buckets < 2:
            ids = table.lookup(values, table.size() if buckets else default_value)
        else:
            known = table.lookup(values, -1)
            ids = maths.where(known < 0, table.size() + hash_strings(values, buckets), known)
        return mapped(x, named(ids), Mapper(source, tokens))


def compute_and_apply_vocabulary(
    x: F,
    *,
    default_value: int = -1,
    top_k: int | None = None,
    frequency_threshold: float | None = None,
    num_oov_buckets: int = 0,
    vocab_filename: str | None = None,
    weights: Feature | None = None,
    reserved_tokens: Sequence[Any] | None = None,
    name: str | None = None,
) -> F:
    """Builds a vocabulary from the whole dataset, and maps each token to its id.

    The most frequent token gets the id 0, unless there are reserved tokens.

    Args:
        x: A dense, ragged or sparse feature of strings, integers or booleans.
        default_value: The id of an unknown or missing token, if there are no buckets for those.
        top_k: How many of the most frequent tokens to keep. By default all are kept.
        frequency_threshold: The smallest count, or total weight, that a token needs.
        num_oov_buckets: The number of extra ids, after the vocabulary's, into which unknown and
            missing tokens are hashed.
        vocab_filename: The vocabulary's key in `vocabularies`. It defaults to `name`, or to the
            column's name. No file is written.
        weights: A feature with a weight for each row or value.
        reserved_tokens: Tokens to put first. They do not count towards `top_k`.
        name: A name for the result's node.

    Returns:
        The int64 ids, with the same structure as x.

    Example:
        >>> def features(row):
        ...     return {"id": hr.prep.compute_and_apply_vocabulary(row["city"], num_oov_buckets=1)}
        >>> fitted = hr.prep.analyze(features, {"city": ["Oslo", "Rome", "Oslo"]})
        >>> fitted.run({"city": ["Oslo", "Rome", "Lima"]}, "id")
        array([0, 1, 2])
    """
    tokens = vocabulary(
        x,
        top_k=top_k,
        frequency_threshold=frequency_threshold,
        vocab_filename=vocab_filename or (name and _free_name(values_of(x), name)),
        reserved_tokens=reserved_tokens,
        weights=weights,
    )
    return apply_vocabulary(
        x, tokens, default_value=default_value, num_oov_buckets=num_oov_buckets, name=name
    )


def hash_strings(
    strings: F, hash_buckets: int, key: Sequence[int] | None = None, name: str | None = None
) -> F:
    """Hashes each string into one of `hash_buckets` buckets.

    The hash is Fingerprint64, or SipHash if you give a `key`. An integer is hashed as its text.
    """
    return with_values(strings, _hashed(_as_tokens(strings), hash_buckets, key, name))


def vocabularies(graph: Builder) -> dict[str, Vocabulary]:
    """Returns the vocabularies of a fitted graph, by name.

    It also works after the graph has been joined to a model, saved and loaded.
    """
    found = {name: constant_value(x) for name, x in vocabulary_tensors(graph).items()}
    return {name: Vocabulary(tokens) for name, tokens in found.items() if tokens is not None}


def vocabulary_tensors(graph: Builder) -> dict[str, Tensor]:
    """One of a called graph has the call's scope before its name."""
    return {name: x for x, name in graph.ir.metadata.vocabularies.items()}


def register(tokens: Tensor, name: str) -> Tensor:
    """The tokens, under the name by which `vocabularies` finds them."""
    graph = tokens.graph
    if name in graph.ir.metadata.vocabularies.values():
        raise GraphError(f"There is already a vocabulary named '{name}'. Choose another name.")
    with graph.ir.names.under("vocabularies/"):
        registered = identity(tokens, name=name)
    graph.ir.metadata.vocabularies[registered] = name
    return registered


def _as_tokens(x: Feature) -> Tensor:
    """Booleans count as 0 and 1."""
    values = values_of(x, _TOKENS)
    return as_type(values, INT64) if values.dtype == BOOL else values


def _free_name(values: Tensor, name: str | None) -> str:
    ops = (node.op for node in reachable([values.producer], dependencies))
    stem = name or next((op.column for op in ops if isinstance(op, Column)), "vocabulary")
    names = itertools.chain([stem], (f"{stem}_{count}" for count in itertools.count(1)))
    return next(x for x in names if x not in values.graph.ir.metadata.vocabularies.values())


def _hashed(x: Tensor, buckets: int, key: Sequence[int] | None, name: str | None) -> Tensor:
    text = x if x.dtype == STRING else strings.from_number(x)
    return strings.hash_bucket(text, require_count(buckets, "hash_buckets"), key=key, name=name)


def _tokens_for(values: Tensor, vocabulary: Any) -> Tensor:
    if isinstance(vocabulary, str | os.PathLike):
        try:
            text = Path(vocabulary).read_bytes().removeprefix(b"\xef\xbb\xbf")
            lines = text.splitlines()
            vocabulary = lines if values.dtype == STRING else list(map(int, lines))
        except (OSError, ValueError) as error:
            raise DataError(f"Cannot read the vocabulary '{vocabulary}': {error}.") from None
    if is_tensor(vocabulary):
        return values_of(vocabulary, "O" if values.dtype == STRING else INTEGERS)
    tokens = vocabulary.tokens if isinstance(vocabulary, Vocabulary) else vocabulary
    return as_tensor(values.graph, tokens, values.dtype)
