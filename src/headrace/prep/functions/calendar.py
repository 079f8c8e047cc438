"""The parts of a date, as arithmetic on its seconds. A time zone is a table of its offsets."""

from __future__ import annotations

import bisect
import datetime
import functools
import zoneinfo
from typing import NamedTuple

import numpy as np

from headrace.errors import GraphError, ShapeError
from headrace.functional.array import maths
from headrace.functional.array.searching import searchsorted
from headrace.functional.ragged import picked
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT64, INT64, INTEGERS, Array, kind_of
from headrace.ops.columns import TIME_CELLS, Column
from headrace.prep.functions.structures import as_type, scope, values_of

_DAY = 86_400
_CYCLE_DAYS = 146_097  # of 400 years, after which dates fall on the same weekdays again
_MARCH_0000 = -719_468  # the day on which a cycle starts, so that each year ends in its leap day
# No zone changes before 1800, and from 2100 on each follows a rule, which repeats with the cycle.
_FIRST_CHANGE, _RULES_ONLY = -62_091 * _DAY, 47_482 * _DAY
_PROBE_SECONDS = 2 * _DAY  # less than any zone has kept an offset for


class Calendar(NamedTuple):
    """The parts of times, as int64. Those of a missing time are missing."""

    year: Tensor
    quarter: Tensor
    month: Tensor
    week: Tensor
    """As in ISO 8601, from 1 to 53."""
    day: Tensor
    day_of_year: Tensor
    weekday: Tensor
    """From 0 for Monday to 6."""
    hour: Tensor
    minute: Tensor
    second: Tensor


def calendar(x: Tensor, *, zone: str | None = None, name: str | None = None) -> Calendar:
    """Splits timestamps into their year, month, weekday, hour and other parts.

    Args:
        x: Seconds since 1970 in UTC, as float64 or integers. A column of dates has this form.
        zone: A time zone such as `"Europe/Oslo"`, and by default UTC. Its offsets become constants
            of the graph.
        name: A name scope for the new nodes.

    Returns:
        A named tuple of int64 tensors: `year`, `quarter`, `month`, `week` (as in ISO 8601), `day`,
        `day_of_year`, `weekday` (0 is Monday), `hour`, `minute` and `second`.

    Example:
        >>> def features(row):
        ...     return {"hour": hr.prep.calendar(row["start"]).hour}
        >>> trips = {"start": ["2024-03-14 13:05"]}
        >>> hr.prep.analyze(features, trips).run(trips)
        {'hour': array([13])}
    """
    if values_of(x, INTEGERS + "f") is not x or (kind_of(x.dtype) == "f" and x.dtype != FLOAT64):
        raise ShapeError(
            "Times are a tensor of float64 or integer seconds, as a column gives them."
        )
    if isinstance(op := x.producer.op, Column) and op.cell not in TIME_CELLS:
        x.graph.ir.metadata.epoch_columns |= {op.column}
    with scope(x, "calendar", name) as named:
        # Floats hold these integers exactly, and carry a missing time as NaN.
        seconds = named(maths.floor(as_type(x, FLOAT64)))
        if zone is not None:
            seconds += _offsets(seconds, zone)
        days, clock = _divmod(seconds, _DAY)
        year, month, day = _date(days)
        weekday = _divmod(days + 3, 7)[1]
        thursday = days - weekday + 3  # its year is that of the week
        parts = Calendar(
            year=year,
            quarter=_quotient(month + 2, 3),
            month=month,
            week=_quotient(thursday - _new_year(_date(thursday)[0]), 7) + 1,
            day=day,
            day_of_year=days - _new_year(year) + 1,
            weekday=weekday,
            hour=_quotient(clock, 3600),
            minute=_quotient(_divmod(clock, 3600)[1], 60),
            second=_divmod(clock, 60)[1],
        )
        return Calendar._make(maths.astype(y, INT64, name=n) for n, y in parts._asdict().items())


def _quotient(x: Tensor, divisor: int) -> Tensor:
    """Of a whole number, rounded down. The half keeps rounding from crossing an integer."""
    return maths.floor((x + 0.5) / divisor)


def _divmod(x: Tensor, divisor: int) -> tuple[Tensor, Tensor]:
    quotient = _quotient(x, divisor)
    return quotient, x - quotient * divisor


def _days_in(years: Tensor) -> Tensor:
    """From the start of a cycle."""
    return years * 365 + _quotient(years, 4) - _quotient(years, 100) + _quotient(years, 400)


def _date(days: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The year, the month and the day."""
    count = days - _MARCH_0000
    years = _quotient((count + 2) * 400, _CYCLE_DAYS)  # right, or one too many
    years = maths.where(_days_in(years) > count, years - 1, years)
    since_march = count - _days_in(years)
    months = _quotient(since_march * 5 + 2, 153)  # five months in a row have 153 days
    carry, month = _divmod(months + 2, 12)
    return years + carry, month + 1, since_march - _quotient(months * 153 + 2, 5) + 1


def _new_year(year: Tensor) -> Tensor:
    return _days_in(year - 1) + (_MARCH_0000 + 306)


def _offsets(seconds: Tensor, zone: str) -> Tensor:
    changes, offsets = map(seconds.graph.constant, _table_of(zone))
    cycles = maths.maximum(_quotient(seconds - _RULES_ONLY, _CYCLE_DAYS * _DAY), 0)
    places = searchsorted(changes, seconds - cycles * (_CYCLE_DAYS * _DAY), side="right")
    return picked(offsets, places)


@functools.lru_cache(16)
def _table_of(name: str) -> tuple[Array, Array]:
    """The seconds at which a zone's offset changes, and the offsets before and after each."""
    try:
        zone = zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, TypeError, OSError):
        raise GraphError(
            f"There is no time zone {name!r}. Give a name such as 'America/Chicago'. "
            "On a system that has no list of zones, install the package tzdata."
        ) from None
    epoch = datetime.datetime(1970, 1, 1, tzinfo=zone)

    def offset(second: int) -> float:
        local = zone.fromutc(epoch + datetime.timedelta(0, second))
        return (local.utcoffset() or datetime.timedelta()).total_seconds()

    # zoneinfo tells the offset at a time, but not when it changes.
    changes, offsets = [_FIRST_CHANGE], [offset(_FIRST_CHANGE)] * 2
    for stop in range(_FIRST_CHANGE, _RULES_ONLY + (_CYCLE_DAYS + 7) * _DAY, _PROBE_SECONDS):
        while offset(stop) != offsets[-1]:
            span = range(max(changes[-1], stop - _PROBE_SECONDS), stop + 1)
            changes.append(span[bisect.bisect(span, False, key=lambda t: offset(t) != offsets[-1])])
            offsets.append(offset(changes[-1]))
    return np.array(changes, FLOAT64), np.array(offsets)
