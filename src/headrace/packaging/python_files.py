"""Writes a package's Python files, and what pip needs to install it."""

from __future__ import annotations

import py_compile
import re
from collections.abc import Iterable, Sequence
from importlib import resources
from pathlib import Path
from typing import NamedTuple

from headrace.backends.cpu.aot.signature import DTYPES, Port, Signature, places_of

# Our own files, so that the package checks feeds and words errors just as `g.run` does.
_COPIED = (
    "errors.py",
    "ir/dtypes.py",
    "ir/fitting.py",
    "packaging/contents/calling.py",
    "packaging/contents/wheel.py",
)
_ERRORS = [
    "Error",
    "FeedError",
    "FormatError",
    "GraphError",
    "RunError",
    "ShapeError",
    "Timeout",
    "UnknownNameError",
    "UnsupportedError",
]

_PYPROJECT = """\
[build-system]
requires = []
build-backend = "_wheel"
backend-path = ["."]
"""

_MODULE = '''\
"""A model that `headrace compile` has written. It needs only NumPy.

`run(feeds)` gives a dict of its outputs. `inputs` and `outputs` say what those are, and `cpu`
which level of its code runs here.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ._calling import Feed, Library, Port
from ._errors import {errors}

if TYPE_CHECKING:
    from typing import TypedDict

    import numpy as np
    from numpy.typing import ArrayLike, NDArray

    Outputs = TypedDict("Outputs", {{{output_types}
    }})

__all__ = {exported!r}

inputs: Mapping[str, Port] = {{{inputs}
}}
outputs: Mapping[str, Port] = {{{outputs}
}}
_feeds: list[Feed] = [{feeds}
]
_library = Library(
    os.path.dirname(os.path.abspath(__file__)),
    {name!r},
    {build!r},
    {machine!r},
    _feeds,
    {unused!a},
    outputs,
)
cpu: str = _library.cpu


def run(
    feeds: Mapping[str, ArrayLike] | None = None,
    *,
    threads: int | None = None,
    timeout: float | None = None,
) -> Outputs:
    """Computes the outputs from a value for each input. Many threads may call it at once.

    By default it uses one thread for each core. `timeout` is in seconds.
    """
    results: Outputs = _library.run(feeds, threads, timeout)
    return results
'''


class Feeding(NamedTuple):
    """What a graph knows of an input beyond its type, for the checks of a feed."""

    keys: tuple[str, ...]  # all its names, the port's first
    needed_for: str
    is_keras: bool


def write_python_files(
    folder: Path,
    signature: Signature,
    feedings: Sequence[Feeding],
    unused: Sequence[str],
    build: str,
    machine: str,
) -> None:
    """`unused` are the names of inputs that may be fed, although nothing reads them."""
    feeds = (
        f"Feed(inputs[{x.key!a}], {keys!a}, {DTYPES.index(x.dtype)}, {needed_for!a}, {is_keras})"
        for x, (keys, needed_for, is_keras) in zip(signature.inputs, feedings, strict=True)
    )
    flags = (pair for plan in signature.plans for pair in enumerate(places_of(plan)))
    optional = {place for place, (_, flag) in flags if flag is not None}
    output_types = (
        f"    {x.key!a}: NDArray[np.{x.dtype.name}]{' | None' * (place in optional)}"
        for place, x in enumerate(signature.outputs)
    )
    module = _MODULE.format(
        errors=", ".join(_ERRORS),
        exported=[*_ERRORS, "Port", "cpu", "inputs", "outputs", "run"],
        output_types=_lines(output_types),
        inputs=_lines(map(_port, signature.inputs)),
        outputs=_lines(map(_port, signature.outputs)),
        feeds=_lines(feeds),
        name=signature.name,
        build=build,
        machine=machine,
        unused=list(unused),
    )
    files = {"__init__.py": module, "py.typed": "", "pyproject.toml": _PYPROJECT}
    files |= {f"_{Path(path).name}": _copied(path) for path in _COPIED}
    for name, text in files.items():
        (folder / name).write_text(text, "utf-8", newline="\n")
        if name.endswith(".py"):  # for a read-only disk. A hash, unlike a date, survives a zip
            mode = py_compile.PycInvalidationMode.CHECKED_HASH
            py_compile.compile(str(folder / name), dfile=name, invalidation_mode=mode)


def _copied(path: str) -> str:
    text = resources.files("headrace").joinpath(path).read_text("utf-8")
    return re.sub(r"from headrace\.(?:\w+\.)*(\w+) import", r"from ._\1 import", text)


def _port(x: Port) -> str:
    return f"{x.key!a}: Port({x.name!a}, {x.dtype.name!r}, {x.shape}, {x.type!a})"


def _lines(items: Iterable[str]) -> str:
    return "".join(f"\n    {x}," for x in items)
