"""What `g.explain` gives: a plan, as a reader wants to see it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from headrace.compiler.cost import peak_bytes
from headrace.compiler.plan import Body, Plan, Step
from headrace.errors import printable_lines
from headrace.functional.tensor import Tensor
from headrace.ir import sizes
from headrace.ir.dtypes import name_of
from headrace.ir.sizes import Atom
from headrace.ir.types import format_dims

# Those of the feeds, as far as they are known.
Shapes: TypeAlias = Mapping[Tensor, Sequence[int | None] | None]


@dataclass(frozen=True)
class StepReport:
    """One step of a plan, described for a reader."""

    ops: tuple[str, ...]
    """More than one where nodes were fused."""
    node: str
    """The node of the graph that the step's result comes from."""
    results: tuple[str, ...]
    depth: int
    """How many branches and loops lie around it."""
    fallback: str | None
    """Why it is left to NumPy, if it is."""
    kernels: tuple[str, ...]
    """Those that it launches, with the types that they read and, for a product, sum in."""
    nodes: tuple[str, ...]
    """The nodes of the graph that its ops come from, named as `node` is."""

    def __str__(self) -> str:
        means = f"NumPy: {self.fallback}" if self.fallback else ", ".join(self.kernels)
        work = f"{' + '.join(self.ops)} -> {', '.join(self.results) or 'nothing'}  {self.node}"
        return f"{work}  [{means}]" if means else work


@dataclass(frozen=True)
class Explanation:
    """A plan's steps and its peak memory."""

    backend: str
    steps: tuple[StepReport, ...]
    peak_bytes: int
    """The most that computed tensors need at once, without feeds and weights."""
    is_exact: bool
    """False if some sizes are known only in the run. They count as 1 in `peak_bytes`."""

    @property
    def fallbacks(self) -> list[StepReport]:
        """The steps that the back end leaves to NumPy."""
        return [step for step in self.steps if step.fallback]

    def __repr__(self) -> str:
        fused = sum(len(step.ops) > 1 for step in self.steps)
        in_bodies = sum(step.depth > 0 for step in self.fallbacks)
        slow = f" ({in_bodies} inside a loop or branch, at Python's pace)" if in_bodies else ""
        peak = f"{'' if self.is_exact else 'at least '}{format_bytes(self.peak_bytes)}"
        head = (
            f"{len(self.steps)} steps on the {self.backend} back end: {fused} fused, "
            f"{len(self.fallbacks)} left to NumPy{slow}. Planned peak memory: {peak}."
        )
        lines = (f"{i:4}  {'    ' * step.depth}{step}" for i, step in enumerate(self.steps, 1))
        return printable_lines([head, *lines])


def format_bytes(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 3)
    return f"{count / 1024**power:.1f} {'.KMG'[power]}iB" if power else f"{count} bytes"


def explain(plan: Plan, backend: str, shapes: Shapes) -> Explanation:
    shape_of = _shapes_in(plan, shapes)
    uncertain: list[Tensor] = []

    def bytes_of(x: Tensor) -> int:
        shape = shape_of(x)
        uncertain.extend([x] * (None in shape))
        return math.prod(1 if size is None else size for size in shape) * x.dtype.itemsize

    peak = peak_bytes(plan.body, bytes_of)
    steps = step_reports(plan, shapes, backend)
    return Explanation(backend, tuple(steps.values()), peak, not uncertain)


def step_reports(plan: Plan, shapes: Shapes, backend: str = "native") -> dict[Step, StepReport]:
    shape_of = _shapes_in(plan, shapes)
    kernels: Mapping[Step, tuple[str, ...]] = {}
    if backend == "native":
        from headrace.backends.cpu.launches import kernels_of  # LLVM takes long to import

        kernels = kernels_of(plan)

    def report(step: Step, depth: int) -> StepReport:
        results = (
            str(x.type) if x.type.dims is None else name_of(x.dtype) + format_dims(shape_of(x))
            for x in step.outputs
        )
        ops = tuple(node.kind for node in step.nodes)
        launched = kernels.get(step, ())
        label, labels = step.node.label, tuple(dict.fromkeys(node.label for node in step.nodes))
        return StepReport(ops, label, tuple(results), depth, step.fallback, launched, labels)

    return {step: report(step, depth) for step, depth in _working_steps(plan.body, 0)}


def _shapes_in(plan: Plan, shapes: Shapes) -> Callable[[Tensor], list[int | None]]:
    known: dict[Atom, int] = {}
    for feed, parameter in zip(plan.feeds, plan.body.parameters, strict=False):
        for size, actual in zip(parameter.type.dims or (), shapes.get(feed) or (), strict=False):
            if (atom := sizes.as_atom(size)) and actual is not None:
                known[atom] = actual

    def shape_of(x: Tensor) -> list[int | None]:
        def value(size: sizes.Dim) -> int | None:
            decided = all(atom.function or atom in known for atom in sizes.atoms_in([size]))
            return sizes.evaluate(size, known.__getitem__) if decided else None

        return [None] if x.type.dims is None else [value(size) for size in x.type.dims]

    return shape_of


def _working_steps(body: Body, depth: int) -> Iterator[tuple[Step, int]]:
    for step in body.steps:
        if step.is_work:
            yield step, depth
        for nested in step.bodies:
            yield from _working_steps(nested, depth + 1)
