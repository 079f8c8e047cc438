"""The step from LLVM's IR to object code, here or in a helper process that runs this module.

llvmlite lets one thread at a time into LLVM, so only processes compile side by side. This module
imports little, so that they start quickly.
"""

from __future__ import annotations

import marshal
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import llvmlite.binding as llvm

from headrace import _system

Emit: TypeAlias = Callable[[str, str, str, str, str], bytes]

_READY = b"headrace: ready\n"

# A child must not be forked while another thread is inside LLVM, or it would wait for that thread.
LLVM_LOCK = threading.RLock()
_system.register_at_fork(
    before=LLVM_LOCK.acquire, after_in_parent=LLVM_LOCK.release, after_in_child=LLVM_LOCK.release
)


@contextmanager
def inside_llvm() -> Iterator[None]:
    """A decorator for each function that calls LLVM. It also covers the freeing of its locals."""
    with LLVM_LOCK:
        yield


def machine_for(triple: str, cpu: str, features: str, linker: str = "jit") -> Any:
    """The `linker` is "jit", or "shared" for code that goes into a shared library."""
    if linker == "jit":
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:  # it may be for another architecture
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    model = {"jit": True} if linker == "jit" else {"reloc": "pic", "codemodel": "small"}
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=2, **model)


@inside_llvm()
def emit(triple: str, cpu: str, features: str, linker: str, source: str) -> bytes:
    machine = machine_for(triple, cpu, features, linker)
    module = llvm.parse_assembly(source)
    module.triple, module.data_layout = triple, str(machine.target_data)
    module.verify()
    # The kernels are vectorised and unrolled as they should be; more of it only takes time.
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
    tuning.loop_interleaving = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


def can_start_helpers() -> bool:
    """In a frozen app, or a server that embeds Python, `sys.executable` is that program."""
    name = os.path.basename(sys.executable or "")
    return name.startswith("python") and not getattr(sys, "frozen", False)


@contextmanager
def helper() -> Iterator[Emit]:
    """`emit` in a new interpreter. Unlike a fork, that inherits no lock and no user's script."""
    from subprocess import DEVNULL, PIPE, Popen

    process = Popen(
        [sys.executable, "-P", "-m", __name__],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        stdin=PIPE,
        stdout=PIPE,
        stderr=DEVNULL,
    )
    requests, replies = process.stdin, process.stdout
    assert requests and replies

    def remote(*arguments: str) -> bytes:
        marshal.dump(arguments, requests)
        requests.flush()
        while not (line := replies.readline()).endswith(_READY):  # a start-up hook may print
            if not line:
                raise EOFError
        code: bytes = marshal.load(replies)
        return code

    with process:
        try:
            yield remote
        finally:
            process.kill()


def _serve() -> None:
    """Ends with an EOFError if its parent dies."""
    while True:
        code = emit(*marshal.load(sys.stdin.buffer))
        sys.stdout.buffer.write(_READY + marshal.dumps(code))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
