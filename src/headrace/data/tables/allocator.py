"""Loads PyArrow with the system's allocator, and keeps that from growing in a long pass.

PyArrow's own holds huge pages for each thread, which NumPy and the kernels cannot use. A pass is as
fast on the system's, in a third less memory. PyArrow chooses once, so a program that has loaded it
before keeps what it has.
"""

from __future__ import annotations

import os
import time

from headrace import _system

_POOL = "ARROW_DEFAULT_MEMORY_POOL"
_BATCH_BYTES = 31 << 20  # just under the largest block that moves glibc's thresholds
_RELEASE_SECONDS = 2  # between releases, after each of which the pages in use must be mapped again
_released = time.monotonic()


def load_pyarrow() -> None:
    is_open = _system.IS_LINUX and _POOL not in os.environ
    try:
        if is_open:
            os.environ[_POOL] = "system"
        import pyarrow

        pyarrow.default_memory_pool()
        # glibc keeps freed memory up to twice the largest block that it has seen freed. With less,
        # it gives back each batch's memory, and the next batch pays for fresh pages.
        pyarrow.allocate_buffer(_BATCH_BYTES)
    finally:
        if is_open:
            del os.environ[_POOL]


def start_pass() -> None:
    """A short pass leaves no holes behind it, and so needs no release."""
    global _released
    _released = time.monotonic()


def release_now_and_then() -> None:
    """Aligned buffers leave holes in glibc's heap, which add up unless they are given back."""
    import pyarrow

    global _released
    if (now := time.monotonic()) > _released + _RELEASE_SECONDS:
        _released = now
        if (pool := pyarrow.default_memory_pool()).backend_name == "system":
            pool.release_unused()
