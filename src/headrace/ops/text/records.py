"""Ops that parse records: tf.Example, tf.SequenceExample and lines of CSV."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from headrace._immutable import immutable
from headrace.errors import RunError
from headrace.ir import sizes
from headrace.ir.dtypes import FLOAT32, INT64, REALS, STRING, Array, DType, name_of
from headrace.ir.op import Checker, Op
from headrace.ir.packed import offsets_of
from headrace.ir.sizes import Dim
from headrace.ir.types import TensorType
from headrace.ops.text.family import require_settings, shown
from headrace.ops.text.numbers import parsed

_LISTS = {STRING: "bytes_list", FLOAT32: "float_list", INT64: "int64_list"}


def _messages(records: Array, kind: str) -> Iterator[Any]:
    from google.protobuf.message import DecodeError

    from headrace.data.tf_example import message_class

    for place, record in enumerate(records.tolist()):
        try:
            yield message_class(kind).FromString(record)
        except DecodeError:
            raise RunError(
                f"record {place}, {shown(record)}, is no serialised tf.{kind}."
            ) from None


def _values(feature: Any, dtype: DType, key: str, place: int) -> Sequence[Any] | None:
    """None for a feature that is absent, or holds no list at all."""
    kind = None if feature is None else feature.WhichOneof("kind")
    if kind not in (None, _LISTS[dtype]):
        raise RunError(
            f"the feature '{key}' of record {place} is a {kind}, but must hold {name_of(dtype)}."
        )
    return None if kind is None else list(getattr(feature, kind).value)


def _flattened(rows: Sequence[Sequence[Any]], dtype: DType) -> Array:
    return np.fromiter(itertools.chain.from_iterable(rows), dtype)


def _names(keys: Array) -> list[str]:
    return [key.decode() for key in keys.tolist()]


def _record_count(
    check: Checker, records: TensorType, keys: TensorType, dtypes: Sequence[DType]
) -> Dim:
    check.kind(records, "O")
    check.kind(keys, "O")
    check.same_shape(keys, keys.with_dims([len(dtypes)]), "the keys")
    if not set(dtypes) <= set(_LISTS):
        check.fail("a feature holds strings, float32 or int64.")
    return check.rank(records, 1, "the records")[0]


@immutable
class ParseExamples(Op):
    """A tf.Example parser: (records, feature keys, a default for each feature with a width).

    Such a feature gives a matrix, and is required if its default is empty. Any other gives values
    and row splits.
    """

    dtypes: tuple[DType, ...]
    widths: tuple[int | None, ...]
    name = "parse_examples"
    checks_values = True
    no_vjp = "it parses text"

    def infer(
        self, check: Checker, records: TensorType, keys: TensorType, *defaults: TensorType
    ) -> tuple[TensorType, ...]:
        count, given = _record_count(check, records, keys, self.dtypes), iter(defaults)
        if not len(self.dtypes) == len(self.widths) == len(defaults) + self.widths.count(None):
            check.fail("each feature needs a dtype, and a default if it has a width.")
        types = []
        for dtype, width in zip(self.dtypes, self.widths, strict=True):
            if width is None:
                types += [TensorType(dtype, (sizes.unknown(),)), TensorType(INT64, (count + 1,))]
            else:
                types.append(TensorType(dtype, (count, width)))
                check.same_dtype(types[-1], next(given))
        return tuple(types)

    def evaluate(self, records: Array, keys: Array, *defaults: Array) -> tuple[Array, ...]:
        examples = [message.features.feature for message in _messages(records, "Example")]
        results, given = [], iter(defaults)
        for key, dtype, width in zip(_names(keys), self.dtypes, self.widths, strict=True):
            found = [_values(x.get(key), dtype, key, place) for place, x in enumerate(examples)]
            if width is None:
                rows = [row or () for row in found]
                results += [_flattened(rows, dtype), offsets_of(map(len, rows))]
            else:
                rows = _completed(found, next(given).ravel().tolist(), width, key)
                results.append(_flattened(rows, dtype).reshape(len(rows), width))
        return tuple(results)


def _completed(
    found: Sequence[Sequence[Any] | None], default: Sequence[Any], width: int, key: str
) -> list[Sequence[Any]]:
    rows = [default if row is None else row for row in found]
    for place, row in enumerate(rows):
        if len(row) != width:
            lacks = found[place] is None and not default
            problem = "is missing, and has no default" if lacks else f"has {len(row)} values"
            raise RunError(f"the feature '{key}' of record {place} {problem}. It needs {width}.")
    return rows


@immutable
class ParseSequences(Op):
    """A tf.SequenceExample parser: (records, keys of feature lists, whether each may be missing).

    Each gives its values, the splits that cut those into steps, and the splits that cut the steps
    into records.
    """

    dtypes: tuple[DType, ...]
    name = "parse_sequences"
    checks_values = True

    def infer(
        self, check: Checker, records: TensorType, keys: TensorType, optional: TensorType
    ) -> tuple[TensorType, ...]:
        count = _record_count(check, records, keys, self.dtypes)
        check.kind(optional, "b")
        check.same_shape(optional, keys, "the flags")
        return tuple(
            TensorType(kind, (size,))
            for dtype in self.dtypes
            for kind, size in (
                (dtype, sizes.unknown()),
                (INT64, sizes.unknown()),
                (INT64, count + 1),
            )
        )

    def evaluate(self, records: Array, keys: Array, optional: Array) -> tuple[Array, ...]:
        examples = [message.sequences.steps for message in _messages(records, "SequenceExample")]
        results = []
        for key, dtype, may_lack in zip(_names(keys), self.dtypes, optional, strict=True):
            steps, lengths = [], []
            for place, example in enumerate(examples):
                if not (key in example or may_lack):
                    raise RunError(f"the feature list '{key}' of record {place} is missing.")
                features = example[key].feature if key in example else ()
                steps += [_values(feature, dtype, key, place) or () for feature in features]
                lengths.append(len(features))
            results += [_flattened(steps, dtype), offsets_of(map(len, steps)), offsets_of(lengths)]
        return tuple(results)


@immutable
class DecodeCsv(Op):
    """A CSV parser: (lines, delimiter, the word for a missing value, a default for each column).

    A column whose default is empty is required. `columns` picks some; by default there are no more.
    """

    quoted: bool
    columns: tuple[int, ...] | None
    name = "decode_csv"
    checks_values = True
    no_vjp = "it parses text"

    def infer(
        self, check: Checker, lines: TensorType, *others: TensorType
    ) -> tuple[TensorType, ...]:
        check.kind(lines, "O")
        require_settings(check, *others[:2])
        if self.columns is not None and len(self.columns) != len(others[2:]):
            check.fail("each of the chosen columns needs one default.")
        for default in others[2:]:
            check.kind(default, REALS + "O")
        return tuple(TensorType(default.dtype, lines.dims) for default in others[2:])

    def evaluate(
        self, lines: Array, delimiter: Array, missing: Array, *defaults: Array
    ) -> tuple[Array, ...]:
        columns = self.columns or range(len(defaults))
        rows = [self._fields(line, delimiter.item()) for line in lines.ravel().tolist()]
        for place, row in enumerate(rows):
            if len(row) <= max(columns) or (self.columns is None and len(row) > len(columns)):
                raise RunError(f"line {place} has {len(row)} fields, not {max(columns) + 1}.")

        def cell(place: int, column: int, default: Array) -> Any:
            text = rows[place][column]
            if text not in (b"", missing.item()):
                return text if default.dtype == STRING else parsed(text, default.dtype)
            if not default.size:
                raise RunError(f"field {column} of line {place} is empty, and has no default.")
            return default.item()

        return tuple(
            np.array([cell(i, column, x) for i in range(len(rows))], x.dtype).reshape(lines.shape)
            for column, x in zip(columns, defaults, strict=True)
        )

    def _fields(self, line: bytes, delimiter: bytes) -> list[bytes]:
        """The `csv` module would read text and not bytes, and pass over stray quotes."""
        mark = re.escape(delimiter)
        forms = rb'"((?:[^"]|"")*+)"|([^"\r\n%s]*+)' if self.quoted else rb"()([^\r\n%s]*+)"
        field = re.compile(rb"(?:%s)(%s|[\r\n]*\Z)" % (forms % mark, mark))
        fields: list[bytes] = []
        position, goes_on = 0, bool(line)
        while goes_on:
            if not (match := field.match(line, position)):
                raise RunError(
                    f"{shown(line)} has a stray quote or line break, from byte {position}."
                )
            fields.append(match[1].replace(b'""', b'"') if match[1] else match[2] or b"")
            position, goes_on = match.end(), match[3] == delimiter
        return fields
