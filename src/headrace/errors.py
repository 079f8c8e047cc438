"""The family of exceptions, and the limits on input."""

import builtins
import contextlib
from collections.abc import Iterable, Iterator

# A file may declare any shape in a few bytes, so sizes are bounded before anything is allocated.
MAX_TENSOR_BYTES = 1 << 34
MAX_RANK = 32


class Error(Exception):
    """The base of every exception that headrace raises."""


class GraphError(Error, ValueError):
    """A graph was built or used against its rules."""


class ShapeError(GraphError):
    """The shapes or dtypes of a node's inputs do not fit its op."""


class UnknownNameError(Error, KeyError):
    """No tensor or node has the given name."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put the message in quotes


class FeedError(Error, ValueError):
    """A feed is missing, or does not fit its tensor."""


class DataError(Error, ValueError):
    """A data set is missing or empty, or a column or a cell of it does not fit."""


class FormatError(Error, ValueError):
    """A file is missing, damaged, or not what it should be."""


class UnsupportedError(Error):
    """The request is valid, but needs something that headrace lacks."""


class RunError(Error):
    """A node failed on the values that it was given."""


class Stopped(Error):
    """A listener stopped the run."""


class Timeout(Error, builtins.TimeoutError):
    """The run took longer than its `timeout`."""


def quoted(names: Iterable[str], most: int = 8) -> str:
    listed = [f"'{name}'" for name in names]
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


@contextlib.contextmanager
def extra(name: str, purpose: str) -> Iterator[None]:
    """Goes around the imports of an optional dependency, to say how a missing one is installed."""
    try:
        yield
    except ImportError as error:
        raise UnsupportedError(
            f"{purpose} needs the package '{error.name}'. "
            f"Install it with: pip install 'headrace[{name}]'"
        ) from error
