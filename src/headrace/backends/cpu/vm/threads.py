"""The thread pool. Its workers live in generated code, spin briefly for work, and then sleep.

A caller claims whichever workers are idle, and each thread starts on its own run of tasks, so that
it meets the rows that it wrote in the last kernel. A thread that is done takes tasks from the
others. The caller never waits for a worker that has not started, so a busy machine costs little.
"""

from __future__ import annotations

import ctypes
import functools
import threading
from typing import Any

from headrace import _system
from headrace._immutable import immutable
from headrace.backends.cpu.kernels.kernel import WORKSPACE_BYTES
from headrace.backends.cpu.llvm.code import Code, Pointer, Variable
from headrace.backends.cpu.llvm.compiler import Library
from headrace.backends.cpu.llvm.target import Target
from headrace.backends.cpu.llvm.values import Index, llvm_type
from headrace.backends.cpu.vm.driver import Driver
from headrace.backends.cpu.vm.memory import BYTE, aligned_empty
from headrace.ir.dtypes import INT32, INT64, Array

MAX_THREADS = 64
_SPINS = 20_000  # about half a millisecond
_SPINS_PER_YIELD = 512
_CHUNKS = 16  # into which a thread cuts its run of tasks
_LAST_CHUNKS = 6  # into which it cuts what is left, once that gives smaller ones

# Records lie 128 bytes apart, so that no two share a cache line or its prefetched neighbour.
RECORD = 16
# The pool's first record, then one for each worker. aot/c/runtime.c fills them as `Pool` does.
WORKER_COUNT, RELEASE = range(2)
_JOB, _PART, _ASLEEP, LOCK, ACQUIRE, WORKER_WORKSPACE = range(1, 7)
_IDLE, _CLAIMED, _POSTED, _RUNNING, _DONE = range(5)  # the states, in a worker's first word
# A job's first record, then one for each thread's run of tasks.
_KERNEL, _ARGUMENTS, _PARTS, _CHUNK, _STATUS = range(5)
_NEXT, _END = range(2)


def _wait(code: Code, spins: Variable) -> None:
    """One turn of a spin. Now and then it offers its core, in case others are waiting for one."""
    code.pause()
    spins.value += 1
    with code.when((spins.value & (_SPINS_PER_YIELD - 1)).equals(0)):
        code.call_named(_system.runtime_for(code.target.triple).yield_core, llvm_type(INT32), [])


def _work(code: Code, job: Pointer, own: Index, workspace: Index) -> None:
    kernel, arguments, parts, chunk = (job[word] for word in (_KERNEL, _ARGUMENTS, _PARTS, _CHUNK))
    for step in code.range(0, parts):
        part = code.value(own + step)
        run = job + ((part < parts).select(part, part - parts) + 1) * RECORD
        end, left = run[_END], code.variable(run[_END] - (run + _NEXT).atomic_load())
        for _ in code.repeat_while(lambda: left.value > 0):  # noqa: B023
            # Chunks shrink toward the end of a run, so that the threads finish together.
            count = (left.value // _LAST_CHUNKS).minimum(chunk).maximum(1)
            begin = (run + _NEXT).atomic("add", count)
            with code.when(begin < end):
                status = code.call(kernel, arguments, begin, end.minimum(begin + count), workspace)
                with code.when(status > 0, rarely=True):
                    (job + _STATUS).atomic("or", status)
            left.value = end - (run + _NEXT).atomic_load()


@immutable
class ForkJoin:
    """A parallel for over a range of a kernel's tasks, which gives the kernel's status.

    It takes the pool, the kernel, its arguments, the range, the threads and the caller's workspace.
    """

    arity = 7

    def write(self, code: Code) -> None:
        address, kernel, arguments, begin, end, parts, workspace = code.arguments
        tasks = end - begin
        job = code.scratch(INT64, (MAX_THREADS + 1) * RECORD)
        job[_KERNEL], job[_ARGUMENTS], job[_PARTS], job[_STATUS] = kernel, arguments, parts, 0
        job[_CHUNK] = (tasks // (parts * _CHUNKS)).maximum(1)
        for part in code.range(0, parts):
            run = job + (part + 1) * RECORD
            run[_NEXT] = begin + tasks * part // parts
            run[_END] = begin + tasks * (part + 1) // parts

        pool, count = code.pointer(address), code.variable(0)
        helpers = code.scratch(INT64, MAX_THREADS)
        for index in code.range(0, (pool + WORKER_COUNT).atomic_load()):
            worker = pool + (index + 1) * RECORD
            with (
                code.when(count.value + 1 < parts),
                code.when(worker.atomic_replace(_IDLE, _CLAIMED)),
            ):
                helpers[count.value] = worker.address
                count.value += 1
                worker[_JOB], worker[_PART] = job.address, count.value
                worker.atomic("xchg", _POSTED)
                with code.when((worker + _ASLEEP).atomic("xchg", 0) > 0):
                    code.call(pool[RELEASE], worker[LOCK])

        _work(code, job, 0, workspace)
        for index in code.range(0, count.value):
            self._join(code, code.pointer(helpers[index]))
        code.give(job[_STATUS])

    @staticmethod
    def _join(code: Code, worker: Pointer) -> None:
        with code.when(~worker.atomic_replace(_POSTED, _IDLE)):
            spins = code.variable(0)
            for _ in code.repeat_while(lambda: ~worker.atomic_load().equals(_DONE)):
                _wait(code, spins)
            worker.atomic("xchg", _IDLE)


@immutable
class Worker:
    """A worker thread's main loop. It takes its record, and never returns."""

    arity = 1

    def write(self, code: Code) -> None:
        worker, spins, again = code.pointer(code.arguments[0]), code.variable(0), code.label()
        code.resume_at(again)
        posted = worker.atomic_load().equals(_POSTED)
        with code.when(posted), code.when(worker.atomic_replace(_POSTED, _RUNNING)):
            _work(code, code.pointer(worker[_JOB]), worker[_PART], worker[WORKER_WORKSPACE])
            worker.atomic("xchg", _DONE)
            spins.value = 0
            code.goto(again)
        _wait(code, spins)
        with code.when(spins.value > _SPINS):
            spins.value = 0
            (worker + _ASLEEP).atomic("xchg", 1)
            # Whoever clears the flag owes the wake-up. If that is this thread, it stays awake.
            posted = worker.atomic_load().equals(_POSTED)
            with code.when(posted), code.when((worker + _ASLEEP).atomic("xchg", 0) > 0):
                code.goto(again)
            code.call(worker[ACQUIRE], worker[LOCK], 1)
        code.goto(again)


SHARED_ROUTINES = Driver(), ForkJoin(), Worker()


def _python_function(name: str, *arguments: type) -> Any:
    """Python's own threads and locks, which are portable and need no GIL."""
    return ctypes.PYFUNCTYPE(ctypes.c_void_p, *arguments)((name, ctypes.pythonapi))


def _address_of(name: str) -> int:
    return ctypes.cast(_python_function(name), ctypes.c_void_p).value or 0


class Pool:
    """The thread pool, with the generated functions that all plans share."""

    def __init__(self, target: Target) -> None:
        library = Library(SHARED_ROUTINES, target)
        self.drive = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(library.address(Driver()))
        self.fork_join = library.address(ForkJoin())
        self._worker = library.address(Worker())
        self._records = aligned_empty((MAX_THREADS, RECORD), INT64)
        self.address: int = self._records.ctypes.data
        self._workspaces: list[Array] = []
        self._reset()
        _system.register_at_fork(after_in_child=self._reset)
        # Workers still run while the interpreter shuts down, so this must never be freed.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((library, self._records, self._workspaces)))

    def _reset(self) -> None:
        """A forked child has none of its parent's threads, and starts its own as needed."""
        self._records[:] = 0
        self._workspaces.clear()
        self._records[0, RELEASE] = _address_of("PyThread_release_lock")
        self._lock = threading.Lock()
        self.threads = 1

    def grow(self, threads: int) -> None:
        """Starts workers, so that a call can use this many threads with its own."""
        word = ctypes.c_void_p
        with self._lock:
            while self.threads < threads:
                record = self._records[self.threads]
                self._workspaces.append(aligned_empty([WORKSPACE_BYTES], BYTE))
                record[WORKER_WORKSPACE] = self._workspaces[-1].ctypes.data
                lock = record[LOCK] = _python_function("PyThread_allocate_lock")()
                record[ACQUIRE] = _address_of("PyThread_acquire_lock")
                _python_function("PyThread_acquire_lock", word, word)(lock, 1)
                start = _python_function("PyThread_start_new_thread", word, word)
                start(self._worker, record.ctypes.data)
                self._records[0, WORKER_COUNT] = self.threads
                self.threads += 1


@functools.cache
def pool_for(target: Target) -> Pool:
    return Pool(target)
