"""Lowers Fourier transforms."""

from __future__ import annotations

from headrace.backends.cpu.kernels.fft import RootsOfUnity, Stockham, signals_a_task
from headrace.backends.cpu.lowering.context import Context
from headrace.backends.cpu.lowering.registry import lowers
from headrace.backends.cpu.passes.complex_parts import TransformOfParts
from headrace.compiler.plan import Step
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT64
from headrace.ir.sizes import minimum, product


@lowers(TransformOfParts)
def transform(context: Context, step: Step, op: TransformOfParts, *parts: Tensor) -> None:
    (*outer, width), length, name = parts[0].type.known_dims, op.length, op.op.name
    given = minimum(width, length // 2 + 1 if name == "irfft" else length)
    lanes = signals_a_task(length, context.target.lanes(FLOAT64))
    kernel = Stockham(name, parts[0].dtype, length, op.radices, product(outer), given, width, lanes)
    pointers = *map(context.pointer, parts), *map(context.allocate, step.outputs)
    context.launch(kernel, context.computed(RootsOfUnity(length)), *pointers)
