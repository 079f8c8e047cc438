"""Runs a new package beside its plan, before it may take the place of the old one."""

from __future__ import annotations

import pickle
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from headrace import _system
from headrace.backends.cpu.aot.signature import Signature, places_of
from headrace.backends.cpu.executable import NativeExecutable
from headrace.backends.cpu.llvm.target import Target, runnable_cpus
from headrace.backends.cpu.lowering.lower import lower
from headrace.errors import RunError, ShapeError, Timeout
from headrace.ir.dtypes import Array
from headrace.runtime.plans import limits_for

_SECONDS = 60  # for a run, since a random input can make a loop endless

# In a process of its own, where it shows that the package needs nothing of ours.
_PROGRAM = """
import importlib, pickle, sys
sys.modules.update(headrace=None, llvmlite=None)
sys.path.insert(0, sys.argv[1])
package = importlib.import_module(sys.argv[2])
try:
    results = list(package.run(pickle.load(sys.stdin.buffer), timeout=int(sys.argv[3])).values())
except package.Error as error:
    results = str(error)
pickle.dump(results, sys.stdout.buffer)
"""


def check(
    folder: Path, signature: Signature, targets: Mapping[str, Target], feeds: Sequence[Array]
) -> str:
    """A line that says what was checked. Raises if the package gives other bits than the graph."""
    if not _system.IS_LINUX:
        return "not checked, as it is for Linux and does not run on this machine"
    cpu = next((x for x in runnable_cpus() if x in targets), None)
    if cpu is None:
        return "not checked, as this machine cannot run it"
    named = {x.key: value for x, value in zip(signature.inputs, feeds, strict=True)}
    python = sys.executable, "-B", "-P"  # the working folder may hold a random.py of the user's
    command = [*python, "-c", _PROGRAM, str(folder.parent), folder.name, str(_SECONDS)]
    done = subprocess.run(command, input=pickle.dumps(named), capture_output=True)
    if done.returncode:
        problem = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise RunError(f"The new package does not run: {problem or f'status {done.returncode}'}")
    actual = pickle.loads(done.stdout)
    try:
        expected = _outputs(signature, targets[cpu], feeds)
    except (RunError, ShapeError, Timeout) as error:
        if not isinstance(actual, str):
            raise RunError(f"The new package takes feeds that the graph refuses: {error}") from None
        return (
            "not checked on values, as the package and the graph both refuse the feeds. "
            f"Give an example of the inputs. {error}"
        )
    if isinstance(actual, str):
        raise RunError(f"The new package refuses feeds that the graph takes: {actual}")
    for port, new, old in zip(signature.outputs, actual, expected, strict=True):
        if _bits(new) != _bits(old):
            raise RunError(f"The new package gives another '{port.key}' than the graph.")
    return f"the same bits as the graph, on {cpu}"


def _outputs(signature: Signature, target: Target, feeds: Sequence[Array]) -> list[Array | None]:
    """As the graph gives them at this CPU level."""
    plan = signature.plans[0]  # that of these feeds
    arguments = [*feeds, *[np.array(signature.first_run, np.uint64)] * plan.draws]
    executable = NativeExecutable(lower(plan, replace(target, standalone=False)))
    results = executable.run(arguments, limits_for(None, _SECONDS))
    places = places_of(plan)
    return [results[place] if flag is None or results[flag] else None for place, flag in places]


def _bits(x: Any) -> object:
    """All NaNs count as one."""
    if x is None:
        return None
    plain = np.where(np.isnan(x), np.nan, x) if x.dtype.kind == "f" else x
    return x.dtype, x.shape, plain.tobytes()
