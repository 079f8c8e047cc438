import dataclasses

import pytest

from headrace.backends.cpu import backend as native
from headrace.backends.cpu.llvm.target import current_target


@pytest.fixture(params=["host", "wide", "narrow"])
def target(request, monkeypatch):
    """This CPU, and the tiles of AVX-512 and of SSE2, which LLVM fits to whatever CPU this is."""
    vector_bytes, registers = {"wide": (64, 32), "narrow": (16, 16)}.get(request.param, (0, 0))
    chosen = current_target()
    if vector_bytes:
        chosen = dataclasses.replace(chosen, vector_bytes=vector_bytes, registers=registers)
    monkeypatch.setattr(native, "current_target", lambda: chosen)
    return chosen


@pytest.fixture(params=["", "sse2"], ids=["best", "sse2"])
def isa(request, monkeypatch):
    """The best instructions that this CPU has, and the oldest."""
    monkeypatch.setenv("HEADRACE_ISA", request.param)
