"""`headrace ops`: what is read of each format."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from headrace.formats.catalogue import Support


@click.command()
@click.argument("names", nargs=-1, metavar="[FORMAT]...")
@click.option("--json", "as_json", is_flag=True, help="Print the lists as JSON.")
def ops(names: Sequence[str], as_json: bool) -> None:
    """List the supported ops and layers.

    Name one or more formats, such as onnx, to see only those.
    """
    from headrace.formats.catalogue import FORMATS  # it imports every reader

    choice = click.Choice(list(FORMATS), case_sensitive=False)
    keys = [choice.convert(name, None, None) for name in names] or list(FORMATS)
    if as_json:
        click.echo(json.dumps({key: FORMATS[key].to_dict() for key in keys}, indent=2))
    else:
        click.echo("\n\n".join("\n".join(_lines(key, FORMATS[key])) for key in keys))


def _lines(key: str, support: Support) -> Iterator[str]:
    yield f"{key}: {support.title}, {len(support.read)} ops"
    for family, names in support.families().items():
        yield _paragraph(family, names)
    if support.checked is not None:
        yield _paragraph("checked against a real file", sorted(support.checked, key=str.casefold))
    for reason, lacking in support.lacking.items():
        yield _paragraph(f"not read, as {reason}", sorted(lacking))


def _paragraph(label: str, names: Iterable[str]) -> str:
    return textwrap.fill(
        f"{label}: {', '.join(names)}", 100, initial_indent="  ", subsequent_indent="    "
    )
