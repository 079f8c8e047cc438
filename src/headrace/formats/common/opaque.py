"""Catches a conversion that fails, so that its node can load as an opaque one."""

from __future__ import annotations

from headrace.errors import Error, FormatError, ShapeError
from headrace.formats.common.custom import CustomError
from headrace.formats.common.signatures import misfit
from headrace.functional.builder import Builder

# What a value of the right type can still cause. A TypeError or an AttributeError is our fault.
BAD_VALUE = (ArithmeticError, LookupError, ValueError)


class Attempt:
    """A context that undoes a failed conversion, and keeps the `reason` for the opaque node."""

    def __init__(self, graph: Builder) -> None:
        self._ir, self._start = graph.ir, len(graph.ir.nodes)
        self.reason: str | None = None
        self.is_about_shapes = False

    def __enter__(self) -> Attempt:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, AttributeError | TypeError) and not hasattr(error, "__notes__"):
            error.add_note(f"This is a fault in headrace, at the node {self._ir.origin}.")
        if not isinstance(error, (Error, *BAD_VALUE)) or isinstance(
            error, FormatError | CustomError
        ):
            return False
        refusal = error if isinstance(error, Error) else misfit(error)
        self.reason = str(refusal).removeprefix(f"Node {self._ir.origin}: ")
        self.is_about_shapes = any(isinstance(x, ShapeError) for x in (error, error.__context__))
        self._ir.truncate(self._start)
        return True
