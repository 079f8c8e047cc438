"""The number of cores that this process may keep busy."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from headrace import _system


def available_cores() -> int:
    """Those of its affinity, or fewer under a container's quota."""
    allowed = _system.allowed_cores()
    return min(allowed, quota_cores() or allowed)


@functools.cache
def quota_cores(root: str = "/") -> int | None:
    """The tightest quota of the process's cgroup and those above it, if there is any.

    It is rounded down, since a thread that gets throttled holds up all the others.
    """
    quotas = []
    for folder in _cgroups(Path(root)):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # v2 and v1
            with contextlib.suppress(OSError, ValueError):  # v2 writes no limit as "max"
                words = " ".join((folder / name).read_text() for name in files).split()
                quota, period = map(int, words)
                if quota > 0 and period > 0:
                    quotas.append(max(quota // period, 1))
    return min(quotas, default=None)


def _cgroups(root: Path) -> Iterator[Path]:
    """In a container the path may be the host's, and then only the top folder exists."""
    with contextlib.suppress(OSError, ValueError):
        for line in os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = PurePosixPath(path.lstrip("/"))
                for mount in {controllers, controllers and "cpu"}:
                    yield from (root / "sys/fs/cgroup" / mount / x for x in (own, *own.parents))
