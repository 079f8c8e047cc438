"""Reads the source, writes the changes to a copy of it, and reads that back before it counts."""

from __future__ import annotations

import os
import shutil
import warnings
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path
from typing import IO, NamedTuple

from headrace._garbage import uncollected
from headrace.errors import FormatError, GraphError, printable
from headrace.formats.common.choice import Choice
from headrace.formats.common.writing import name_of_file, saving
from headrace.formats.detection import choices_in, parse_model
from headrace.formats.hr.files import opened_if_ours, require_target
from headrace.formats.locating import located
from headrace.formats.patching.staging import staged
from headrace.formats.patching.values import Written
from headrace.formats.patching.writers import WRITERS, main_file
from headrace.functional.builder import Builder, blank_like
from headrace.ir.dtypes import Array
from headrace.ir.provenance import Places
from headrace.writeback.changes import Fit, fitted
from headrace.writeback.pairing import Misfit, is_same
from headrace.writeback.rounding import loss_report

_UNPROVEN = (
    "the weights are placed by their names alone: another release has read the graph from its "
    "file, and no random input runs in both. Compare the two models on an input of your own."
)


class _Model(NamedTuple):
    """A graph that is fresh from its file."""

    graph: Builder
    places: Places

    def values(self) -> Iterator[tuple[Hashable, str, Array]]:
        """The key, the name and the value of what lies at each place, in the file's layout."""
        for x, places in self.places.items():
            for key, to_file in places:
                yield key, x.name, to_file(x.value) if to_file else x.value


class _Origin(NamedTuple):
    """The graph in a file that another came from."""

    format: str
    choice: Choice
    old: dict[Hashable, Array]  # what its places hold
    fit: Fit


def save_like(
    graph: Builder, path: str | os.PathLike[str] | IO[bytes], like: str | os.PathLike[str]
) -> None:
    """`graph` must not change meanwhile."""
    require_target(path)
    if not isinstance(like, str | os.PathLike):
        raise GraphError(f"like takes the path of a model, not {type(like).__name__}.")
    like = Path(like)
    subject = f"Cannot save {name_of_file(path)} like '{like}'"
    if graph.ir.metadata.adapters:
        raise GraphError(f"{subject}: it has adapters. Fold them in with hr.edit.merge_adapters.")
    try:
        format, choice, old, fit = _origin_of(graph, source := _own_file(like))
    except FormatError as error:
        raise FormatError(f"{subject}, which is no source: {error}") from None
    except Misfit as error:
        raise GraphError(
            f"{subject}: {error}. Only new values for that model's own weights go back into it. "
            "Export any other graph as ONNX, with g.save('model.onnx')."
        ) from None
    changes = fit.changes
    with saving(path):
        named = Path(path) if isinstance(path, str | os.PathLike) else None
        target = named and main_file(format, source, like, named)
        with staged(source, target) as copy:
            if like.is_dir() and target and target.parent == named:
                copy.include_folder()
            written = WRITERS[format].write(copy, {key: x.new for key, x in changes.items()})
            report = loss_report(
                [*fit.requantized, *((x, written[key]) for key, x in changes.items())]
            )
            _require_read_back(_read(graph, copy.main, choice), old, written)
            # Before the commit, since a filter may make a warning an error.
            for note in filter(None, [report, None if fit.is_proven else _UNPROVEN]):
                warnings.warn(printable(f"In {name_of_file(path)}, {note}"), stacklevel=3)
            if isinstance(path, str | os.PathLike):
                copy.commit()
            else:
                with copy.only_file().open("rb") as file:
                    shutil.copyfileobj(file, path)


def _own_file(like: Path) -> Path:
    with located(like) as found:
        assert isinstance(found, Path)
    if os.path.isfile(like) and found != like:
        raise FormatError("it is an archive. Unpack it, and give the folder.")
    if os.path.exists(found) and not os.path.isfile(found):
        raise FormatError("it is a pipe or a device. Give a file.")
    with opened_if_ours(found) as ours:
        if ours is not None:
            raise FormatError("it is headrace's own file. Give the one that it was made from.")
    return found


@uncollected()
def _read(kind: Builder, path: Path, choice: Choice) -> _Model:
    graph = blank_like(kind)
    places = graph.ir.places = {}
    graph.ir.provenance = parse_model(path, choice)(graph, kind.ir.provenance.custom)
    present = graph.ir.names.values  # a failed attempt has taken some back
    return _Model(graph, {x: own for x, own in places.items() if present.get(x.name) is x})


def _origin_of(graph: Builder, source: Path) -> _Origin:
    """Of the graphs in a file, the one that `graph` came from.

    A SavedModel's signatures may differ only in their weights. Only then do names count.
    """
    found, misfits = [], []
    for choice in choices_in(source, graph.outputs):
        model = _read(graph, source, choice)
        format = model.graph.ir.provenance.format
        old = {key: value for key, _, value in model.values()}
        try:
            found.append(_Origin(format, choice, old, fitted(model.graph, model.places, graph)))
        except Misfit as misfit:
            misfits.append(misfit)
        if found and not found[-1].fit.renamed:
            break
    if not found:
        raise misfits[0]
    best = min(found, key=lambda x: x.fit.renamed)
    for other in (x for x in found if x.fit.renamed == best.fit.renamed):
        if other.fit.changes.keys() != best.fit.changes.keys():
            raise Misfit(
                f"the graph fits the signatures '{best.choice.signature}' and "
                f"'{other.choice.signature}' alike. Give its weights their old names"
            )
    return best


def _require_read_back(copy: _Model, old: Mapping[Hashable, Array], written: Written) -> None:
    """Each place must hold what was written to it, or else what it held before."""
    missing = set(old)
    for key, name, value in copy.values():
        expected = written[key].value.astype(value.dtype) if key in written else old.get(key)
        if expected is None or not is_same(value, expected):
            raise FormatError(
                f"'{name}' did not read back as it should, so nothing was written. The file may "
                "hold it in the same bytes as another weight. Export the graph as ONNX instead."
            )
        missing.discard(key)
    if missing:
        raise FormatError("some weights did not read back, so nothing was written.")
