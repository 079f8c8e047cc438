"""The family of exceptions, the limits on input, and how text from a file is shown."""

import builtins
import contextlib
import re
from collections.abc import Iterable, Iterator

# A file may declare any shape in a few bytes, so sizes are bounded before anything is allocated.
MAX_TENSOR_BYTES = 1 << 34
MAX_RANK = 32
MAX_OUTPUTS = 1 << 16  # of one node
MAX_NODES = 500_000  # of a file, where each call counts as its function's nodes
MAX_PARTS = 30_000  # the nodes of ours that one node or layer of a file becomes
MAX_NESTING = 64  # calls, branches, loops and models within each other
MAX_FILES = 10_000  # in an archive
MAX_UNPACKED_BYTES = 1 << 28  # or, if that is more, so many times the stored size:
MAX_EXPANSION = 100
MAX_INITIALISER_SECONDS = 60

# How a cell starts that a spreadsheet would run. A number with a sign, or a lone sign, is none.
FORMULA = r"^(?:[=@\t\r]|[+-].*[^0-9.eE+-]|[+-].*[^eE][+-]|[+-].*\n)"

# The extras of pyproject.toml. An error names their requirements and never `headrace[extra]`,
# which pip would look up on PyPI, where that name is not ours.
_DATA = "chardet>=7.2", "clevercsv>=0.8", "openpyxl>=3.1.3", "pyarrow>=19.0.1"
EXTRAS = {
    "compile": ("ziglang>=0.13",),
    "dask": ("dask[distributed]>=2025.1", *_DATA),
    "data": _DATA,
    "onnx": ("onnx>=1.21",),
    "plot": ("matplotlib>=3.8",),
    "scipy": ("scipy>=1.13",),
    "text": ("tokenizers>=0.20",),
}


class Error(Exception):
    """The base class of every exception that headrace raises."""

    def __str__(self) -> str:
        # Not the method of the other bases: that of KeyError would put the message in quotes.
        return printable_lines(BaseException.__str__(self).split("\n"))


class GraphError(Error, ValueError):
    """Raised when a graph is built or used incorrectly, or when an argument is invalid."""


class ShapeError(GraphError):
    """Raised when the shapes or dtypes of a node's inputs are invalid for its op."""


class UnknownNameError(Error, KeyError):
    """Raised when no tensor or node has the given name. The message suggests the nearest names."""


class FeedError(Error, ValueError):
    """Raised when a feed is missing, or does not match its tensor's shape or dtype."""


class DataError(Error, ValueError):
    """Raised when a dataset is missing or empty, or has a column or a value that is invalid."""


class FormatError(Error, ValueError):
    """Raised when a file is missing, damaged or not in the expected format."""


class UnsupportedError(Error):
    """Raised when a valid request needs an unsupported feature, or a package that is missing."""


class RunError(Error):
    """Raised when a node fails on the values in a run, such as an index that is out of range."""


class Stopped(Error):
    """Raised when a listener stops a run."""


class Timeout(Error, builtins.TimeoutError):
    """Raised when a run takes longer than its `timeout`."""


def require_limits(threads: object, timeout: object) -> None:
    """Checks those of a run."""
    if threads is not None and (not isinstance(threads, int) or threads < 1):
        raise GraphError(f"threads must be a positive integer or None, not {threads!r}.")
    if timeout is not None and not (isinstance(timeout, int | float) and timeout >= 0):
        raise GraphError(f"timeout must be a number of seconds or None, not {timeout!r}.")


def printable(text: str) -> str:
    """With escapes in place of the characters that a terminal would obey, or could not encode."""
    if text.isprintable():
        return text
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in text)


def printable_lines(lines: Iterable[str]) -> str:
    return "\n".join(map(printable, lines))


def as_cell(text: str) -> str:
    """For a CSV file: an apostrophe keeps a spreadsheet from running the text."""
    return f"'{text}" if re.match(FORMULA, text) else text


def quoted(names: Iterable[str], most: int = 8) -> str:
    listed = [f"'{name}'" for name in names]
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def format_dims(dims: Iterable[object] | None) -> str:
    if dims is None:
        return "[...]"
    return "[" + ", ".join("?" if size is None else str(size) for size in dims) + "]"


def unknown_name(what: str, name: str, known: Iterable[str]) -> UnknownNameError:
    """The error for a name that is not there, with the nearest that are."""
    import difflib

    names = list(dict.fromkeys(known))
    close = difflib.get_close_matches(name, names, n=3, cutoff=0.5)
    holding = sorted((other for other in names if name.lower() in other.lower()), key=len)
    if nearest := list(dict.fromkeys(close + holding))[:4]:
        hint = f" The nearest names are {quoted(nearest)}."
    else:
        hint = f" Its names include {quoted(names[:4])}." if names else ""
    return UnknownNameError(f"The graph has no {what} named '{name}'.{hint}")


@contextlib.contextmanager
def prefixing(place: str, *kinds: type[Error]) -> Iterator[None]:
    """Puts a place before the message of an error of these kinds."""
    try:
        yield
    except kinds as error:
        raise type(error)(f"{place}: {error}") from error.__cause__


@contextlib.contextmanager
def extra(name: str, purpose: str) -> Iterator[None]:
    """Goes around the imports of an optional dependency, to say how a missing one is installed."""
    try:
        yield
    except ImportError as error:
        if (error.name or "").partition(".")[0] == "headrace":  # no install would mend that
            raise
        # Double quotes work in every shell, also on Windows.
        requirements = " ".join(f'"{x}"' for x in EXTRAS[name])
        raise UnsupportedError(
            f"{purpose} needs the package '{error.name}'. "
            f"Install the requirements of headrace's '{name}' extra: pip install {requirements}"
        ) from error
