"""What `g.profile` gives: the time and the work of each step, measured in the generated code."""

from __future__ import annotations

import json
import os
import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from headrace.compiler.assumptions import shapes_of
from headrace.compiler.backend import Reading
from headrace.compiler.plan import Request, Step
from headrace.compiler.planner import make_plan
from headrace.errors import FormatError, GraphError
from headrace.runtime.explain import StepReport, step_reports
from headrace.runtime.plans import PlanCache, Prepared, limits_for
from headrace.terminal import table_lines

_SECONDS = 1
_FEWEST_RUNS, _MOST_RUNS = 5, 1000


@dataclass(frozen=True)
class StepProfile(StepReport):
    """A step, with its measured time and work."""

    calls: int
    """How often it ran in one run. The other figures are totals over those calls."""
    ms: float
    """That of a branch or loop includes the steps inside."""
    flops: int
    bytes: int

    @property
    def gflops_per_s(self) -> float:
        return self.flops / self.ms / 1e6 if self.ms else 0.0

    @property
    def gb_per_s(self) -> float:
        return self.bytes / self.ms / 1e6 if self.ms else 0.0

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "gflops_per_s": self.gflops_per_s, "gb_per_s": self.gb_per_s}


@dataclass(frozen=True)
class Profile:
    """The measured steps of a plan. Each figure is the median over `runs`."""

    steps: tuple[StepProfile, ...]
    runs: int
    threads: int

    @property
    def ms(self) -> float:
        return sum(step.ms for step in self.steps if not step.depth)

    def to_dict(self) -> dict[str, Any]:
        steps = [step.to_dict() for step in self.steps]
        return {"runs": self.runs, "threads": self.threads, "ms": self.ms, "steps": steps}

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes a Chrome trace, for Perfetto or chrome://tracing: the steps end to end.

        A step in a loop is one bar for all its calls, under the loop's.
        """
        events, starts = [], {0: 0.0}  # of the next bar at each depth
        for step in self.steps:
            start = starts[step.depth + 1] = starts[step.depth]
            starts[step.depth] += step.ms * 1e3
            end = starts[step.depth] = min(starts[outer] for outer in range(step.depth + 1))
            bar = {"ph": "X", "ts": start, "dur": end - start, "pid": 0, "tid": 0}
            events.append({"name": " + ".join(step.ops), **bar, "args": step.to_dict()})
        try:
            with open(path, "w", encoding="utf-8") as file:
                json.dump({"traceEvents": events}, file)
        except OSError as error:
            raise FormatError(f"Cannot save '{os.fspath(path)}': {error.strerror}.") from None

    def __repr__(self) -> str:
        total, flops = self.ms, sum(step.flops for step in self.steps)
        head = (
            f"{len(self.steps)} steps, {flops / 1e9:.3g} GFLOP in {total:.4g} ms. "
            f"Medians of {self.runs:,} runs, with threads={self.threads}."
        )
        rows = [["step", "ms", "share", "GFLOP/s", "GB/s", "calls", ""]]
        for number, step in enumerate(self.steps, 1):
            rate = f"{step.gflops_per_s:.1f}" if step.flops else "-"
            traffic = f"{step.gb_per_s:.1f}" if step.bytes else "-"
            figures = f"{step.ms:.4f}", f"{step.ms / (total or 1):.1%}", rate, traffic
            rows.append([str(number), *figures, str(step.calls), f"{'    ' * step.depth}{step}"])
        return "\n".join([head, *table_lines(rows, ">>>>>><")])


def profile(
    plans: PlanCache,
    request: Request,
    feeds: Sequence[Any],
    threads: int | None,
    timeout: float | None,
    runs: int | None,
) -> Profile:
    from headrace.backends.cpu.backend import NativeBackend  # LLVM takes long to import

    threads = limits_for(threads, timeout).threads
    if runs is not None and (not isinstance(runs, int) or runs < 1):
        raise GraphError(f"runs must be a positive integer or None, not {runs!r}.")
    readings: list[Mapping[Step, Reading]] = []
    backend, shapes = NativeBackend(report=readings.append), shapes_of(feeds)
    plan = make_plan(request, backend, plans.weights, shapes)
    prepared = Prepared(request, plan.interface, backend.prepare(plan), plans.runs)
    prepared.run(feeds, limits_for(threads, timeout))
    readings.clear()  # the first run allocates
    end = time.perf_counter() + _SECONDS
    while len(readings) < (runs or _FEWEST_RUNS) or (
        runs is None and len(readings) < _MOST_RUNS and time.perf_counter() < end
    ):
        prepared.run(feeds, limits_for(threads, timeout))

    steps = []
    for step, report in step_reports(plan, dict(zip(request.feeds, shapes, strict=True))).items():
        if step in readings[0]:
            columns = zip(*(run[step] for run in readings), strict=True)
            nanoseconds, calls, flops, moved = map(statistics.median_low, columns)
            figures = {"calls": calls, "ms": nanoseconds / 1e6, "flops": flops, "bytes": moved}
            steps.append(StepProfile(**vars(report), **figures))
    return Profile(tuple(steps), len(readings), threads)
