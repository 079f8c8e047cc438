"""What a page is told of one run: its times, its values and its faults."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from headrace.ir.dtypes import Array, kind_of
from headrace.viz.statistics import Statistics

MOST_VALUES = 16  # of a tensor whose elements a page holds


@dataclass
class Seen:
    """The shape and statistics that a tensor had in a run, over all iterations."""

    first: Any
    """Its first value if that is small, and else None."""
    shapes: dict[tuple[int, ...], None] = field(default_factory=dict)
    statistics: Statistics = field(default_factory=Statistics)

    @classmethod
    def of(cls, value: Array) -> Seen:
        seen = cls(value if value.size <= MOST_VALUES else None)
        seen.add(value)
        return seen

    def add(self, value: Array) -> None:
        self.shapes[value.shape] = None
        if kind_of(value.dtype) in "biuf":
            self.statistics.add(value)


class TimedStep(NamedTuple):
    """Work that has one time. That of a branch or a loop leaves out the steps inside."""

    ms: float
    ops: str
    nodes: tuple[str, ...]
    charged: tuple[str, ...]
    """Those of the nodes that show the time. Each shows all of it."""


@dataclass
class Measurements:
    """One run's times and values, by name."""

    backend: str
    tensors: dict[str, Seen] = field(default_factory=dict)
    calls: dict[str, int] = field(default_factory=dict)
    numpy_ms: dict[str, float] = field(default_factory=dict)
    steps: list[TimedStep] = field(default_factory=list)
    """On `backend`."""
    faults: list[str] = field(default_factory=list)
    """The tensors at which NaN or infinity begins, led by the one that `check` reports."""
