"""Fills the code cache ahead of a plan's first run, which may be on another machine."""

from __future__ import annotations

from pathlib import Path

from headrace.backends.cpu.executable import routines_for
from headrace.backends.cpu.llvm import cache
from headrace.backends.cpu.llvm.compiler import is_cached, object_code
from headrace.backends.cpu.llvm.target import target_named
from headrace.backends.cpu.lowering.lower import lower
from headrace.backends.cpu.program_cache import ProgramEntry
from headrace.backends.cpu.strings.calling import GENERATED
from headrace.backends.cpu.strings.choosing import works_on_packed
from headrace.compiler.plan import Plan
from headrace.errors import RunError


def warm(plan: Plan, cpu: str) -> Path:
    """Nothing is run, so this CPU need not have the features. Gives the cache's folder."""
    target = target_named(cpu)
    try:
        cache.note_warmed(cpu)
    except OSError as error:
        raise RunError(
            f"Cannot write the code cache: {error}. Set HEADRACE_CACHE to a folder of your own."
        ) from None
    entry = ProgramEntry(plan.request, plan.assumptions.example, plan.weights)
    routines = routines_for(program := lower(plan, target))
    if any(works_on_packed(step.node) for step in plan.body.walk()):
        routines += GENERATED  # which of them a step calls depends on its values
    object_code(routines, target)
    entry.write(plan, program)
    if not is_cached(routines, target):
        raise RunError(
            f"The code cache in '{cache.folder()}' did not keep all the code. "
            "Make room on its disk, or raise HEADRACE_CACHE_MB."
        )
    return cache.folder()
