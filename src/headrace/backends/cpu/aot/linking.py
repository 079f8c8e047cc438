"""Compiles the C runtime and links a shared library, with Clang and LLD from the ziglang wheel."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from headrace.backends.cpu.llvm import emitter
from headrace.backends.cpu.llvm.target import Target
from headrace.errors import RunError, extra

OLDEST_GLIBC = "2.17"
# All are parts of glibc. Zig would spend ten seconds on building them, so empty ones stand in.
_SYSTEM_LIBRARIES = "libc.so.6", "libm.so.6", "libpthread.so.0", "libdl.so.2"


def find_zig() -> Path:
    with extra("compile", "Compiling a model into a package"):
        import ziglang
    return Path(ziglang.__file__).with_name("zig")


def link(path: Path, sources: Mapping[str, str], objects: Sequence[bytes], target: Target) -> None:
    """`sources` are runtime.c and the files that it includes, by name."""
    with TemporaryDirectory() as name:
        work = Path(name)
        files = {file: text.encode() for file, text in sources.items()}
        files["empty.o"] = emitter.emit(target.triple, target.cpu, "", "shared", "")
        kernels = {f"{index}.o": code for index, code in enumerate(objects)}
        for file, content in (files | kernels).items():
            (work / file).write_bytes(content)
        (work / "exports").write_text(
            f"{{ global: {path.stem.removeprefix('lib')}_*; local: *; }};"
        )

        system = f"{architecture(target)}-linux-gnu.{OLDEST_GLIBC}"
        flags = "-O2", "-g0", "-fPIC", "-fno-builtin", "-fvisibility=hidden"
        _zig(work, "cc", "-target", system, *flags, "-c", "runtime.c", "-o", "runtime.o")
        for library in _SYSTEM_LIBRARIES:
            _zig(work, "ld.lld", "-shared", "-soname", library, "empty.o", "-o", library)
        # The workers never end, so the library must stay loaded.
        options = "-shared", "-soname", path.name, "--version-script=exports", "-z", "nodelete"
        inputs = "runtime.o", *kernels, *_SYSTEM_LIBRARIES
        _zig(work, "ld.lld", *options, "-z", "now", "-s", *inputs, "-o", str(path.absolute()))


def architecture(target: Target) -> str:
    return target.triple.partition("-")[0]


def _zig(work: Path, *arguments: str) -> None:
    caches = dict.fromkeys(["ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"], str(work / "cache"))
    done = subprocess.run(
        [find_zig(), *arguments],
        cwd=work,
        env=os.environ | caches,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        raise RunError(f"Cannot build the library, as `zig {arguments[0]}` failed: {done.stderr}")
