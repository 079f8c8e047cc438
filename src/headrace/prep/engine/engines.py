"""Where the chunks are worked on: this process's threads, or the workers of a Dask cluster.

Both merge summaries in the same tree, so both give the same bits.
"""

from __future__ import annotations

import functools
import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from headrace.errors import GraphError, extra
from headrace.prep.engine.chunks import Chunk
from headrace.prep.engine.tasks import AnalysisTask, ChunkSummary
from headrace.prep.engine.threads import in_order
from headrace.runtime.plans import limits_for
from headrace.terminal import ProgressBar

if TYPE_CHECKING:
    from concurrent.futures import Executor

T = TypeVar("T")
Work: TypeAlias = Callable[[Any, int], Generator[T, None, None]]  # takes a chunk, and threads
Engine: TypeAlias = "Threads | Cluster"
Held: TypeAlias = Any  # a summary, wherever the engine keeps it


def thread_pool() -> Executor:
    """One serves all of a call's work, since the allocator keeps freed memory for each thread."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(limits_for(None, None).threads, "headrace-prep")


def engine_for(client: Any, pool: Executor) -> Engine:
    return Threads(pool) if client is None else Cluster(client)


def merged_in_tree(items: Iterable[T], merge: Callable[[T, T], T]) -> T:
    """Merges neighbours of equal weight as they come, and so holds only a logarithm of them."""
    stack: list[T] = []
    for count, item in enumerate(items, 1):
        while count % 2 == 0:
            item, count = merge(stack.pop(), item), count // 2
        stack.append(item)
    return functools.reduce(lambda later, earlier: merge(earlier, later), reversed(stack))


class Threads:
    """The engine on this process's threads."""

    def __init__(self, pool: Executor) -> None:
        self._pool = pool

    def results(
        self, work: Work[T], chunks: Sequence[Any], progress: ProgressBar
    ) -> Generator[T, None, None]:
        """All that the work gives, in the order of the chunks."""
        cores = limits_for(None, None).threads

        def counted(chunk: Any) -> Generator[T, None, None]:
            yield from work(chunk, max(1, cores // len(chunks)))
            progress.advance(chunks=1)

        return in_order(map(counted, chunks), self._pool, cores)

    def summaries(
        self, task: AnalysisTask, chunks: Sequence[Chunk], progress: ProgressBar
    ) -> Generator[Held, None, None]:
        def work(chunk: Chunk, threads: int) -> Generator[ChunkSummary | None, None, None]:
            for item in task.summarising(chunk, threads):
                if isinstance(item, int):
                    progress.advance(rows=item)
                yield None if isinstance(item, int) else item

        return self.results(work, chunks, progress)

    def merged(self, task: AnalysisTask, earlier: Held, later: Held) -> Held:
        return task.merged(earlier, later)

    def fetched(self, held: ChunkSummary) -> ChunkSummary:
        return held

    def held(self, summary: ChunkSummary) -> ChunkSummary:
        return summary


class Cluster:
    """The engine on Dask. Tasks take and give immutable pickles, so a lost one can run again."""

    def __init__(self, client: Any) -> None:
        with extra("dask", "engine="):
            from distributed import Client
        if not isinstance(client, Client):
            raise GraphError(f"engine must be a dask.distributed Client or None, not {client!r}.")
        self._client: Any = client
        self._sent: tuple[object, Any] | None = None

    def results(
        self, work: Work[T], chunks: Iterable[Any], progress: ProgressBar
    ) -> Generator[T, None, None]:
        window, running = 2 * max(1, sum(self._client.nthreads().values())), deque[Any]()

        def next_done() -> Iterator[T]:
            yield from running.popleft().result()
            progress.advance(chunks=1)

        for chunk in chunks:
            running.append(self._submit(_listed, self._send(work), _pickled(chunk)))
            if len(running) > window:
                yield from next_done()
        while running:
            yield from next_done()

    def summaries(
        self, task: AnalysisTask, chunks: Sequence[Chunk], progress: ProgressBar
    ) -> Generator[Held, None, None]:
        futures = deque(self._submit(_summary, self._send(task), _pickled(x)) for x in chunks)
        for future in futures:
            future.add_done_callback(lambda _: progress.advance(chunks=1))
        while futures:
            yield futures.popleft()

    def merged(self, task: AnalysisTask, earlier: Held, later: Held) -> Held:
        return self._submit(_merged, self._send(task), earlier, later)

    def fetched(self, held: Held) -> ChunkSummary:
        summary: ChunkSummary = pickle.loads(held if isinstance(held, bytes) else held.result())
        return summary

    def held(self, summary: ChunkSummary) -> bytes:
        return _pickled(summary)

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._client.submit(function, *arguments, pure=False)

    def _send(self, task: object) -> Any:
        """Once for all chunks. Unlike scattered data, a task's result outlives its worker."""
        if self._sent is None or self._sent[0] is not task:
            self._sent = task, self._submit(bytes, _pickled(task))
        return self._sent[1]


def _pickled(item: object) -> bytes:
    import cloudpickle

    return bytes(cloudpickle.dumps(item))


@functools.lru_cache(maxsize=2)
def _loaded(task: bytes) -> Any:
    """A worker keeps the task, and with it the graph's plan."""
    return pickle.loads(task)


def _listed(work: bytes, chunk: bytes) -> list[Any]:
    return list(_loaded(work)(pickle.loads(chunk), 1))


def _summary(task: bytes, chunk: bytes) -> bytes:
    *_, summary = _loaded(task).summarising(pickle.loads(chunk), 1)
    return _pickled(summary)


def _merged(task: bytes, earlier: bytes, later: bytes) -> bytes:
    return _pickled(_loaded(task).merged(pickle.loads(earlier), pickle.loads(later)))
