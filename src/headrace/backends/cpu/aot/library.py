"""Writes a plan out as a shared library, its weights, a C header and an example."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from headrace.backends.cpu.aot import weights_file
from headrace.backends.cpu.aot.c_text import braced, literal, source
from headrace.backends.cpu.aot.linking import link
from headrace.backends.cpu.aot.signature import DTYPES, Port, Signature
from headrace.backends.cpu.aot.standalone import standalone
from headrace.backends.cpu.aot.tables import tables
from headrace.backends.cpu.executable import routines_for
from headrace.backends.cpu.llvm.compiler import object_code
from headrace.backends.cpu.llvm.target import Target
from headrace.compiler.plan import Plan
from headrace.compiler.plan_ops import is_constant
from headrace.ir.dtypes import DType

_REPEATED_BYTES = 1 << 18  # weights up to this size are packed for each level


def write_library(
    folder: Path,
    signature: Signature,
    targets: Mapping[str, Target],
    example: Sequence[tuple[int, ...]],
) -> str:
    """Takes targets of one architecture, the best first, and the shapes for the example's inputs.

    Gives the mark of the build.
    """
    name = signature.name
    programs, objects = {}, []
    for cpu, target in targets.items():
        programs[cpu] = [standalone(signature, plan, target) for plan in signature.plans]
        objects += object_code([x for y in programs[cpu] for x in routines_for(y.program)], target)
    with (folder / weights_file.NAME).open("wb") as file:
        weights = weights_file.WeightsFile(file)
        text = tables(signature, programs, weights)
        build, size = weights.finish(text.encode())  # the text holds each kernel's digest
    text += f"#define BUILD {literal(build)}\n#define WEIGHTS_BYTES {size}\n"
    text += f"#define WEIGHTS_NAME {literal(weights_file.NAME)}\n"

    header = _header(signature)
    sources = {file: source(file, name) for file in ("runtime.c", "linux.h")}
    sources |= {"public.h": header, "tables.h": text}
    link(folder / library_name(name), sources, objects, next(iter(targets.values())))
    (folder / f"{name}.h").write_bytes(header.encode())
    (folder / "example.c").write_bytes(_example(signature, example).encode())
    return build


def sharing_weights(targets: Mapping[str, Target], plan: Plan) -> dict[str, Target]:
    """Each level reads the weights as the lowest packs them, unless they are few."""
    *higher, (lowest, layout) = targets.items()
    constants = {x for step in plan.body.walk() for x in step.inputs if is_constant(x)}
    if sum((x.type.static_count or 0) * x.dtype.itemsize for x in constants) <= _REPEATED_BYTES:
        return dict(targets)
    return {cpu: replace(target, layout=layout) for cpu, target in higher} | {lowest: layout}


def library_name(name: str) -> str:
    return f"lib{name}.so"


def _header(signature: Signature) -> str:
    name, prefix = signature.name, signature.name.upper()

    def described(kind: str, ports: Sequence[Port]) -> Iterator[str]:
        for index, x in enumerate(ports):
            yield f"// {kind} {index} is {literal(x.key)}, of the type {literal(x.type)}"
        yield f"#define {prefix}_{kind.upper()}_COUNT {len(ports)}\n"

    constants = (
        *described("Input", signature.inputs),
        *described("Output", signature.outputs),
        f"#define {prefix}_MAX_RANK {signature.max_rank}",
    )
    dtypes = (f"    {_enumerator(name, dtype)}," for dtype in DTYPES)
    return source("package.h", name, constants="\n".join(constants), dtypes="\n".join(dtypes))


def _example(signature: Signature, shapes: Sequence[tuple[int, ...]]) -> str:
    name = signature.name
    rows = (
        f"    {braced('NULL', _enumerator(name, x.dtype), len(shape), braced(*shape))},"
        f"  // {literal(x.key)}"
        for x, shape in zip(signature.inputs, shapes, strict=True)
    )
    item_bytes = ", ".join(str(dtype.itemsize) for dtype in DTYPES)
    return source("example.c", name, inputs="\n".join(rows), item_bytes=item_bytes)


def _enumerator(name: str, dtype: DType) -> str:
    return f"{name}_{dtype.name}".upper()
