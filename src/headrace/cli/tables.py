"""Tables on the command line: the options that read them, and scoring them with any model."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

import headrace as hr
from headrace.cli.options import repeated, together
from headrace.data.paths import is_table_folder, is_table_name
from headrace.data.source import Source
from headrace.errors import extra
from headrace.terminal import ProgressBar
from headrace.train.hooks import Hooks
from headrace.train.inference.loop import InferenceLoop
from headrace.train.inputs.ragged import source_for

_BATCH_ROWS, _LIGHT_PARAMETERS = 1024, 10_000_000
# What messages advise in Python, and the same in a shell.
_ADVICE = {
    r"hr\.data\.table\(\.\.\., types=\{'(.*?)': '([^']+)'\}\)": r"--type '\1=\2'",
    r"hr\.data\.table\(\.\.\., missing=\[(.*?)\]\)": r"--missing \1",
    r"hr\.data\.table\(\.\.\., quoted=False\)": "--no-quotes",
    r"hr\.data\.table\(\.\.\., (\w+)=('.*?')\)": r"--\1 \2",
    r"hr\.data\.images\(\.\.\., pixel_range='(.*?)'\)": r"--pixel-range \1",
    r"Map one to it, as in columns=\{'(.*?)': '(.*?)'\}": r"Rename one, such as '\1' to '\2'",
    "hr.data.table a delimiter or a header_line": "--delimiter or --header-line",
    "hr.data.table a header_line": "--header-line",
    "Give by_batch=True": "Save it as Parquet, with --output",
    "as like=SOURCE": "to `headrace convert`, as --like SOURCE",
    "with fetches=": "with --fetch",
    "with outputs=": "with --fetch",
}


def _types(context: click.Context, option: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    if any("=" not in text for text in given):
        raise click.BadParameter("write it as in --type zip=string.")
    return {name: type for name, _, type in (text.rpartition("=") for text in given)}


_READING = {
    "types": click.option(
        "--type",
        "types",
        multiple=True,
        metavar="COLUMN=TYPE",
        callback=_types,
        help="A column's type, such as zip=string or day=%d/%m/%Y. May be repeated.",
    ),
    "delimiter": click.option(
        "--delimiter",
        metavar="CHARACTER",
        callback=lambda context, option, given: "\t" if given == "\\t" else given,
        help="The character between a table's cells.",
    ),
    "decimal": click.option("--decimal", metavar="MARK", help="A table's decimal mark: . or ,"),
    "encoding": click.option(
        "--encoding", metavar="NAME", help="A table's text encoding, such as cp1251."
    ),
    "header_line": click.option(
        "--header-line",
        type=click.IntRange(1),
        metavar="N",
        help="The line that has a table's column names.",
    ),
    "missing": click.option(
        "--missing",
        multiple=True,
        metavar="TEXT",
        callback=lambda context, option, given: given or None,
        help="Text that marks a missing value, replacing the default markers. May be repeated.",
    ),
    "sheet": click.option("--sheet", metavar="NAME", help="The sheet to read from a workbook."),
    "quoted": click.option(
        "--quotes/--no-quotes",
        "quoted",
        default=True,
        help="Whether a table's cells may be quoted.",
    ),
}
# The options of `hr.data.table`, which `taken_from` sets apart.
reading = together(*_READING.values())
keeping = repeated("--keep", metavar="COLUMN", help="A table's column to copy into the results.")
batching = click.option(
    "--batch-size",
    type=click.IntRange(1),
    metavar="ROWS",
    help="The number of a table's rows in each batch.",
)


def taken_from(options: dict[str, Any]) -> dict[str, Any]:
    return {name: options.pop(name) for name in _READING}


def for_a_shell(message: str) -> str:
    for pattern, advice in _ADVICE.items():
        message = re.sub(pattern, advice, message)
    return message


def is_table(path: str | Path) -> bool:
    return is_table_name(str(path)) or is_table_folder(path)


def batch_size_for(graph: hr.Graph) -> int | None:
    """Many rows for a light model, even of ragged rows or loops. None leaves it to `predict`."""
    is_fixed = any(x.shape and x.shape[0] for x in graph.inputs.values())
    return None if is_fixed or graph.summary().parameters > _LIGHT_PARAMETERS else _BATCH_ROWS


def scored(
    graph: hr.Graph, table: Source, names: Sequence[str], keep: Sequence[str], **options: Any
) -> dict[str, Any]:
    values = hr.predict(graph, table, names, keep=keep, **options)
    return values if keep else dict(zip(names, values, strict=True))


def write_scores(
    graph: hr.Graph,
    table: Source,
    wanted: Mapping[str, hr.Tensor],
    keep: Sequence[str],
    path: Path,
    **options: Any,
) -> int:
    """A batch at a time. Gives the number of rows."""
    with extra("data", "Writing a table"):
        from headrace.data.tables.keeping import decoded
        from headrace.prep.engine.output_schema import OutputSchema
        from headrace.prep.engine.writing import Writer
    layout, source = OutputSchema.of(wanted, None, keep), source_for(graph, table)
    writer, fetches = Writer(path, layout), [graph.ir.names.values[x] for x in layout.fetches]
    kept = [source.kept(name, as_text=writer.is_text) for name in layout.kept]
    inference = InferenceLoop(graph, source, Hooks(graph, (), "predict"), None, **options)

    def batches() -> Iterator[Any]:
        with contextlib.closing(inference.run(fetches, kept, fetches)) as steps:
            for batch, values in steps:
                yield layout.batch(inference.in_hand, values, [decoded(batch[x]) for x in kept])

    writer.write(batches(), ProgressBar())
    return inference.rows
