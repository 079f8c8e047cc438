"""Text cells as numbers, truth values and times. A column is converted whole, in Arrow."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from headrace.data import times
from headrace.data.missing_values import MISSING, MISSING_VALUE
from headrace.data.tables.table import TIME_TYPES, Misfit, cast, is_list, is_text, time_cell

_TRUTHS = {"true": True, "false": False, "1": True, "0": False}

_GAPS = " '\u2019\u00a0\u202f"  # between groups of digits, besides the other mark
_CODE = r"^[+-]?(0\d+|\d{19,})$"
_ISO_TIME = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:?\d\d)?)?)?$"
_ZONE = r"[T ].*(Z|[+-]\d\d(:?\d\d)?)$"
_NOTHING = pa.scalar(None, pa.string())


def _number(decimal: str) -> str:
    """The pattern of a number with this decimal mark."""
    mark, other = (r"\.", ",") if decimal == "." else (",", ".")
    whole = rf"(\d+|[1-9]\d{{0,2}}([{other}{_GAPS}]\d{{3}})+)"
    return rf"(?i)^[+\-\x{{2212}}]?(({whole}({mark}\d*)?|{mark}\d+)(e[+-]?\d+)?|inf(inity)?)$"


def cleaned(cells: pa.Array, missing: Sequence[str] | None, *, text: bool) -> pa.Array:
    """Without the spaces around them, and null where they say that there is no value."""
    cells = pc.utf8_trim_whitespace(cells)
    spellings = pa.array(["", *(MISSING if missing is None else missing)], pa.string())
    absent = pc.is_in(cells, spellings)
    if missing is None and not text:
        absent = pc.or_(absent, pc.is_in(pc.ascii_lower(cells), pa.array(MISSING_VALUE)))
    return pc.if_else(absent, _NOTHING, cells) if absent.true_count else cells


def marks_in(cells: pa.Array) -> set[str]:
    """The decimal marks that some cells must have. 1,234 and 1.234 could have either."""
    if not holds(cells, b".,\xef"):
        return set()
    cells = _unadorned(cells)
    point, comma = (pc.match_substring_regex(cells, _number(mark)) for mark in ".,")
    counts = {".": pc.and_not(point, comma).true_count, ",": pc.and_not(comma, point).true_count}
    return {max(counts, key=counts.__getitem__)} if any(counts.values()) else set()


def type_of(cells: pa.Array, decimal: str | None) -> pa.DataType:
    """The type of cleaned cells, none of them null.

    A few that do not fit leave a column numeric. They are then named, where text would hide them.
    """

    def count(pattern: str) -> int:
        return int(pc.match_substring_regex(cells, pattern).true_count)

    if 0 < (numbers := count(_number(decimal or "."))) < len(cells):
        cells = _unadorned(cells)
        numbers = count(_number(decimal or "."))
    if _is_most(numbers, cells):
        if count(_CODE):
            return pa.string()
        groups = _GAPS + {".": ",", ",": ".", None: ""}[decimal]
        return (
            pa.int64()
            if count(rf"^[+\-\x{{2212}}]?\d+([{groups}]\d{{3}})*$") == numbers
            else pa.float64()
        )
    if _is_most(count("(?i)^(true|false)$"), cells):
        return pa.bool_()
    return time_type(cells) or pa.string()


def time_type(cells: pa.Array) -> pa.DataType | None:
    """That of cleaned cells, if they are times or durations."""
    for cell, pattern in (("timestamp", times.TIME_PATTERN), ("duration", times.DURATION_PATTERN)):
        if _is_most(pc.match_substring_regex(cells, pattern).true_count, cells):
            return TIME_TYPES[cell]
    return None


def _is_most(fitting: int, cells: pa.Array) -> bool:
    return len(cells) - fitting <= min(max(1, len(cells) // 10), fitting - 1)


def require_no_codes(cells: pa.Array, column: str) -> None:
    """For a column that was taken for integers before such a cell was seen."""
    starts_low = pc.less(cells, "1")  # with a zero or a sign: few cells, and quickly found
    if pc.match_substring_regex(cells.filter(starts_low), _CODE).true_count:
        raise Misfit(
            pc.index(pc.and_(starts_low, pc.match_substring_regex(cells, _CODE)), True).as_py(),
            "looks like a code, but the rows before it hold integers. Say which the column is, "
            f"as in hr.data.table(..., types={{'{column}': 'string'}})",
        )


def parsed(
    cells: pa.Array, type: pa.DataType, decimal: str | None, format: str | None = None
) -> pa.Array:
    """Cleaned cells as a type. The first that does not fit raises `Misfit`."""
    if is_text(type):
        return cells.cast(type)
    if pa.types.is_null(type) or is_list(type):
        _require(pc.is_null(cells))
        return pa.nulls(len(cells), type)
    if pa.types.is_boolean(type):
        places = pc.index_in(pc.ascii_lower(cells), pa.array(list(_TRUTHS)))
        _require(pc.equal(pc.is_null(places), pc.is_null(cells)))
        return pa.array(_TRUTHS.values()).take(places)
    if time_cell(type) == "timestamp":
        return cast(_times(cells, format), type)
    if time_cell(type):
        spans = _each_once(cells, times.duration_of, TIME_TYPES["duration"])
        is_clock = pa.types.is_time(type)
        return cast(spans.view(pa.time64("us")) if is_clock else spans, type)
    try:
        return _numbers(cells, type, decimal)
    except Misfit:
        return _numbers(_unadorned(cells), type, decimal)


def _unadorned(cells: pa.Array) -> pa.Array:
    """With the usual digits for full-width ones, and -5 for an accountant's (5) or 5-."""
    if holds(cells, b"\xef"):
        is_wide = pc.match_substring_regex(cells, r"^[\x{ff0b}-\x{ff19}\d.,-]+$")
        cells = pc.if_else(is_wide, pc.utf8_normalize(cells, "NFKC"), cells)
    if holds(cells, b"(") or pc.ends_with(cells, "-").true_count:
        return pc.replace_substring_regex(cells, r"^(?:\((\d[\d.,]*)\)|(\d[\d.,]*)-)$", r"-\1\2")
    return cells


def _numbers(cells: pa.Array, type: pa.DataType, decimal: str | None) -> pa.Array:
    digits = _plain_digits(cells, decimal)
    if pa.types.is_integer(type):
        if holds(digits, b".+"):
            digits = pc.replace_substring_regex(digits, r"^\+?(-?\d+)(\.0*)?$", r"\1")
        return cast(digits, type)
    # Through float64, as a number in a Python record goes: both then give the same bits.
    return cast(cast(digits, pa.float64()), type)


def _plain_digits(cells: pa.Array, decimal: str | None) -> pa.Array:
    """Numbers as Arrow parses them: with a point, and no groups."""
    if not holds(cells, b", 'xX\xc2\xe2" if decimal == "." else b"., 'xX\xc2\xe2"):
        return cells
    if decimal is None:
        if (marked := pc.match_substring_regex(cells, "[.,]")).true_count:
            raise Misfit(
                pc.index(marked, True).as_py(),
                "may have a decimal mark or a thousands separator. "
                "Name the decimal mark, as in hr.data.table(..., decimal=',')",
            )
        decimal = "."
    _require(pc.match_substring_regex(cells, _number(decimal)))
    cells = pc.replace_substring_regex(cells, f"[{',' if decimal == '.' else '.'}{_GAPS}]", "")
    return pc.replace_substring(pc.replace_substring(cells, ",", "."), "\u2212", "-")


def _times(cells: pa.Array, format: str | None) -> pa.Array:
    """A time without a zone counts as UTC."""
    if format in (None, times.DAY_FIRST, times.MONTH_FIRST):
        with contextlib.suppress(Misfit):
            return _iso_times(cells)
    format = format or times.order_shown(cells.unique().drop_null().to_pylist())
    read = functools.partial(times.time_of, format=format)
    return _each_once(cells, read, TIME_TYPES["timestamp"])


def _iso_times(cells: pa.Array) -> pa.Array:
    """Arrow parses these many times as fast."""
    _require(pc.match_substring_regex(cells, _ISO_TIME))
    with contextlib.suppress(pa.ArrowInvalid):
        return cells.cast(pa.timestamp("us"))
    cells = pc.replace_substring_regex(cells, r"(\.\d{6})\d+", r"\1")
    zoned = pc.match_substring_regex(cells, _ZONE)
    local = cast(pc.if_else(zoned, _NOTHING, cells), pa.timestamp("us"))
    shifted = cast(pc.if_else(zoned, cells, _NOTHING), pa.timestamp("us", "UTC"))
    return pc.coalesce(local, shifted.cast(local.type))


def _each_once(cells: pa.Array, read: Callable[[str], object], type: pa.DataType) -> pa.Array:
    encoded, values = cells.dictionary_encode(), []
    for text in encoded.dictionary.to_pylist():
        try:
            values.append(read(text))
        except times.UnreadableTime as error:
            raise Misfit(pc.index(cells, text).as_py(), error.problem, error.formats) from None
    return pa.array(values, type).take(encoded.indices)


def holds(cells: pa.Array, some: bytes) -> bool:
    """A quick look at the cells' buffer. It may say yes for bytes of other cells."""
    data = cells.buffers()[2]
    text = b"" if data is None else data.to_pybytes()
    return any(byte in text for byte in some)


def _require(fits: pa.Array) -> None:
    if fits.false_count:
        raise Misfit(pc.index(fits, False).as_py())
