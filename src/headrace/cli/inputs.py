"""From the command's arguments to feeds."""

from __future__ import annotations

import json
import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from headrace.cli.images import read_image
from headrace.errors import FeedError, FormatError
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import Array
from headrace.ir.fitting import require_shape
from headrace.ir.names import quoted
from headrace.model import Graph

_ARRAY_SUFFIXES = (".json", ".npy", ".npz")
_NAMED = re.compile(r'([^=\[{"][^=]*)=(.*)', re.DOTALL)  # a JSON value may hold "=" itself


def read_feeds(
    graph: Graph, arguments: Iterable[str], pixel_range: str | None, *, unnamed: str | None = None
) -> tuple[dict[Tensor, Any], list[str]]:
    """The feeds, and a line for each image that says what was made of it.

    `unnamed` is the tensor that takes a value without a name, in place of the model's only input.
    """
    feeds: dict[Tensor, Any] = {}
    notes = []
    for argument in arguments:
        name, source = split_name(argument)
        if os.path.exists(source) and not source.lower().endswith(_ARRAY_SUFFIXES):
            tensor = tensor_for(graph, name or unnamed)
            pixels, note = read_image(Path(source), tensor, pixel_range)
            pairs = [(tensor, pixels)]
            notes.append(note)
        else:
            pairs = _assigned(graph, name, source, contents_of(source), unnamed)
        for tensor, value in pairs:
            if tensor in feeds:
                raise FeedError(f"'{tensor.name}' is fed twice.")
            feeds[tensor] = value
    return feeds, notes


def read_arrays(source: str) -> dict[str, Array]:
    """Those of an .npz file, by name."""
    if not os.path.exists(source):
        raise FormatError(f"The file '{source}' does not exist.")
    arrays = contents_of(source)
    if not isinstance(arrays, dict):
        raise FormatError(f"The array in '{source}' has no name. Name it after its tensor.")
    return arrays


def read_shape(
    graph: Graph, argument: str, *, may_be_open: bool = False, unnamed: str | None = None
) -> tuple[Tensor, Any]:
    """The tensor and the sizes of a --shape. Where they `may_be_open`, a ? is None."""
    name, text = split_name(argument)
    sizes = [size.strip() for size in text.strip("[]()").split(",") if size.strip()]
    open_sizes = ("?", "-1", "None") if may_be_open else ()
    if not all(size.isdecimal() or size in open_sizes for size in sizes):
        raise FeedError(f"--shape takes sizes such as 8,224,224,3, not '{text}'.")
    tensor = tensor_for(graph, name or unnamed)
    require_shape(tensor, shape := tuple(None if n in open_sizes else int(n) for n in sizes))
    return tensor, shape


def split_name(argument: str) -> tuple[str | None, str]:
    """The two parts of `[NAME=]VALUE`."""
    match = None if os.path.exists(argument) else _NAMED.fullmatch(argument)
    return (match[1], match[2]) if match else (None, argument)


def tensor_for(graph: Graph, name: str | None) -> Tensor:
    """The tensor that a name feeds. Without a name, it is the model's only input."""
    inputs = graph.inputs
    if name is not None:
        return inputs[name] if name in inputs else graph[name]
    if len(inputs) != 1:
        declared = f"the inputs {quoted(inputs)}" if inputs else "no inputs"
        example = f"{next(iter(inputs), 'NAME')}=..."
        raise FeedError(f"The model has {declared}, so name the tensor to feed, as in {example}")
    return next(iter(inputs.values()))


def _assigned(
    graph: Graph, name: str | None, source: str, contents: Any, unnamed: str | None
) -> list[tuple[Tensor, Any]]:
    records = contents if isinstance(contents, list) and contents else [contents]
    if name is None and graph.ir.metadata.header and all(isinstance(x, Mapping) for x in records):
        return list(graph.session.fed(graph.session.as_feeds(contents)).items())
    if not isinstance(contents, Mapping):
        return [(tensor_for(graph, name or unnamed), contents)]
    if name is None:
        return [(tensor_for(graph, key), value) for key, value in contents.items()]
    if name not in contents and len(contents) != 1:
        raise FeedError(f"'{source}' has no array named '{name}'. It has {quoted(contents)}.")
    return [(tensor_for(graph, name), contents[name if name in contents else next(iter(contents))])]


def contents_of(source: str) -> Any:
    """One value, or several by name."""
    if not os.path.exists(source):
        try:
            return json.loads(source)
        except (ValueError, RecursionError):
            examples = "3, [1,2] or '\"text\"'"
            raise FormatError(
                f"'{source[:200]}' is neither a file nor a JSON value, such as {examples}."
            ) from None
    path = Path(source)
    try:
        return json.loads(path.read_bytes()) if path.suffix.lower() == ".json" else _arrays(path)
    except OSError as error:
        raise FormatError(f"Cannot read '{path}': {error.strerror or error}.") from None
    except (ValueError, RecursionError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise FormatError(f"'{path}' is not a valid {path.suffix} file: {error}.") from None


def _arrays(path: Path) -> Array | dict[str, Array]:
    """Objects are refused, since reading them would run code from the file."""
    with path.open("rb") as file:
        if path.suffix.lower() == ".npy":
            return np.lib.format.read_array(file, allow_pickle=False)
        archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
        # np.savez gives this name to an array that was given none.
        return archive["arr_0"] if archive.files == ["arr_0"] else dict(archive)
