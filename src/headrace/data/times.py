"""Dates, times and durations as people write them. Files and single records are both read here."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from decimal import Decimal

DAY_FIRST, MONTH_FIRST = "%d/%m/%Y", "%m/%d/%Y"
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# The formats of times that are numbers: their zero, and their unit in microseconds.
COUNTS = {
    "epoch_s": (EPOCH, Decimal("1e6")),
    "epoch_ms": (EPOCH, Decimal("1e3")),
    "epoch_us": (EPOCH, Decimal(1)),
    "epoch_ns": (EPOCH, Decimal("1e-3")),
    "excel": (datetime(1899, 12, 30, tzinfo=UTC), Decimal("86400e6")),
}

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"(?:{'|'.join(_MONTHS)})(?:r?uary|ch|il|e|y|ust|t|t?ember|ober)?\.?"
_DAY, _YEAR, _NTH = r"(?:0?[1-9]|[12]\d|3[01])", r"[12]\d{3}", "(?:st|nd|rd|th)?"
_YEAR_LAST = rf"{_DAY}[-/.] ?{_DAY}[-/.] ?{_YEAR}|{_DAY}/{_DAY}/\d\d"
_DATES = (
    r"\d{4}-\d\d-\d\d",
    _YEAR_LAST,
    rf"{_YEAR}[-/.]{_DAY}[-/.]{_DAY}",
    rf"{_YEAR}[-/ ]{_MONTH}[-/ ]{_DAY}",
    rf"{_DAY}{_NTH}[-/. ]*{_MONTH}[-/, ]*(?:{_YEAR}|\d\d)",
    rf"{_MONTH}[-/ ]{_DAY}{_NTH}[-/, ]+{_YEAR}",
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_CLOCK = (
    r"(?:(?:t|,? +| at )(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?"
    r"[ \x{202f}]?([ap]m)? ?(?:z|utc|gmt)?([+-]\d\d(?::?\d\d)?)?)?"
)
_SPAN = r"(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)"
_DAYS = rf"(-?\d+) days?(?:,? \+?{_SPAN})?"  # as Python and pandas print one
_ISO_SPAN = r"(-?)P(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)?"

# What makes a column one of times or of durations, in the syntax of RE2.
TIME_PATTERN = rf"(?i)^{_WEEKDAY}({'|'.join(_DATES)}){_CLOCK}$"
DURATION_PATTERN = rf"^(-?\d+ days?,? \+?{_SPAN}|-?P(\d+D)?T(\d+H)?(\d+M)?\d+(\.\d+)?S)$"
ORDERED_PATTERN = rf"(?i)^{_WEEKDAY}(?:{_YEAR_LAST})"  # dates whose day or month may come first

# Spellings that do not make a column one of times, but are read where times are needed.
_HMS = r"\d\d:\d\d:\d\d"
_RARER = {
    r"\d{8}T\d{6}": "%Y%m%dT%H%M%S",
    r"\d{8}T\d{6}(Z|[+-]\d{4})": "%Y%m%dT%H%M%S%z",
    rf"\w{{3}} \w{{3}} +\d+ {_HMS} {_YEAR}": "%a %b %d %H:%M:%S %Y",  # C's ctime
    rf"\w{{3}} \w{{3}} +\d+ {_HMS} [+-]\d{{4}} {_YEAR}": "%a %b %d %H:%M:%S %z %Y",
    rf"\d\d/\w{{3}}/{_YEAR}:{_HMS} [+-]\d{{4}}": "%d/%b/%Y:%H:%M:%S %z",  # a web server's log
    rf"{_YEAR}年\d+月\d+日": "%Y年%m月%d日",
    rf"{_YEAR}-(0\d|1[0-2])": "%Y-%m",
    rf"(?i)(?:{'|'.join(_MONTHS)}) {_YEAR}": "%b %Y",
    rf"(?i){_MONTH} {_YEAR}": "%B %Y",
}

_time = re.compile(TIME_PATTERN.replace(r"\x{202f}", "\u202f")).match


class UnreadableTime(ValueError):
    """Text that gives no time, or several. `formats` are those under which it would give one."""

    def __init__(self, text: str, problem: str, formats: Iterable[str] = ()) -> None:
        super().__init__(f"{text!r} {problem}")
        self.problem, self.formats = problem, list(formats)


def is_time(text: str) -> bool:
    return bool(_time(text))


def may_be_time(text: str) -> bool:
    return is_time(text) or _rarer_format(text) is not None


def _rarer_format(text: str) -> str | None:
    return next((format for x, format in _RARER.items() if re.fullmatch(x, text)), None)


def is_format(spec: object) -> bool:
    return isinstance(spec, str) and ("%" in spec or spec in COUNTS)


def order_shown(texts: Iterable[str]) -> str | None:
    """DAY_FIRST or MONTH_FIRST, from the first date that only one of them can read."""
    for text in texts:
        if found := re.match(ORDERED_PATTERN, text):
            first, second, _ = map(int, re.findall(r"\d+", found[0]))
            if (first > 12) != (second > 12):
                return DAY_FIRST if first > 12 else MONTH_FIRST
    return None


def time_of(text: str, format: str | None) -> datetime:
    """In UTC, as which a time without a zone counts.

    Text that the format does not fit may have any usual spelling, in the format's order.
    """
    try:
        time = _as_written(text, format)
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except UnreadableTime:
        raise
    except (ValueError, ArithmeticError):
        raise UnreadableTime(
            text, f"is not a date{f' like {format!r}' if format else ''}"
        ) from None


def duration_of(text: str) -> timedelta:
    """From "2 days 01:30:00", "1:30:00" or ISO 8601's "P2DT1H30M"."""
    if found := re.fullmatch(_DAYS, text):
        sign, days, *clock = "", *found.groups("0")
    elif found := re.fullmatch(f"(-?){_SPAN}", text):
        days, sign, *clock = "0", *found.groups()
    elif (found := re.fullmatch(_ISO_SPAN, text)) and any(found.groups()[1:]):
        sign, days, *clock = found.groups("0")
    else:
        raise UnreadableTime(text, "is not a duration such as '2 days 01:30:00' or '1:30:00'")
    hours, minutes, seconds = map(float, clock)
    try:
        span = timedelta(int(days), seconds, minutes=minutes, hours=hours)
    except OverflowError:
        raise UnreadableTime(text, "is too long a duration") from None
    return -span if sign else span


def _as_written(text: str, format: str | None) -> datetime:
    if format in COUNTS:
        with contextlib.suppress(ArithmeticError):
            zero, unit = COUNTS[format]
            digits = -3 if format == "excel" else 0  # a spreadsheet keeps milliseconds
            return zero + timedelta(microseconds=round(round(Decimal(text) * unit), digits))
    elif format and format not in (DAY_FIRST, MONTH_FIRST):
        with contextlib.suppress(ValueError):
            return datetime.strptime(text, format)
    if found := _time(text):
        date, hours, minutes, seconds, fraction, half, zone = found.groups("")
        hour = int(hours or 0)
        if half:
            hour = range(13).index(hour) % 12 + 12 * (half.lower() == "pm")
        clock = f"{hour:02}:{minutes or '00'}:{seconds or '00'}.{fraction or 0}{zone}"
        try:
            return datetime.fromisoformat(f"{_iso_date(date.lower(), format)}T{clock}")
        except UnreadableTime as error:
            raise UnreadableTime(text, error.problem, error.formats) from None
    if re.fullmatch(r"-?\d+(\.\d*)?(e\+?\d+)?", text) and not re.fullmatch(r"(19|20)\d{6}", text):
        size = abs(float(text))
        limits = {"excel": 1e6, "epoch_s": 1e11, "epoch_ms": 1e14, "epoch_us": 1e17}
        unit_name = next((name for name, limit in limits.items() if size < limit), "epoch_ns")
        raise UnreadableTime(text, "is a number, whose unit as a time is open", [unit_name])
    if rarer := _rarer_format(text):
        return datetime.strptime(text, rarer)
    return datetime.fromisoformat(text)  # its rarer forms, such as 20240131


@functools.lru_cache(1 << 14)
def _iso_date(date: str, format: str | None) -> str:
    parts = [x for x in re.findall(r"\d+|[a-z]+", date) if not re.fullmatch(_NTH, x)]
    stated = "".join(re.findall("%([ymd])", (format or "").lower().replace("%b", "%m")))[:3]
    if len(parts[0]) == 4 and parts[0].isdigit():
        orders = ["ydm" if stated == "ydm" else "ymd"]
    elif any(map(str.isalpha, parts)):
        orders = ["mdy" if parts[0].isalpha() else "dmy"]
    else:
        orders = [stated] if stated in ("dmy", "mdy") else ["dmy", "mdy"]
    numbers = [_MONTHS.index(x[:3]) + 1 if x.isalpha() else int(x) for x in parts]
    readings = {order: dict(zip(order, numbers, strict=True)) for order in orders}
    readings = {order: x for order, x in readings.items() if x["m"] <= 12}
    formats = [DAY_FIRST if order == "dmy" else MONTH_FIRST for order in readings]
    if not readings:
        raise ValueError
    first, *others = readings.values()
    if not any(len(x) == 4 and x.isdigit() for x in parts):
        if "%y" not in (format or "") or not stated.endswith("y"):
            raise UnreadableTime(date, "has no century", [x.lower() for x in formats])
        first["y"] = datetime.strptime(parts[2], "%y").year
    elif others and others[0] != first:
        raise UnreadableTime(date, "may have its day or its month first", formats)
    return "{y:04}-{m:02}-{d:02}".format_map(first)
