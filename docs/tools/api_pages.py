"""The site's API reference: an index, and a page of whole docstrings for each namespace."""

import inspect
import re
import textwrap

from make_api import PROMISE
from public_names import modules, namespaces

INDEX = "docs/reference/api.md"
NOT_SEARCHED = "---\nsearch:\n  exclude: true\n---\n"
# A heading such as "Args:", and the indented lines below it.
SECTION = re.compile(r"^([A-Z]\w+):\n((?:    .*\n|\n)+)", re.MULTILINE)
DOCTEST = re.compile(r"^>>> .*\n(?:.+\n)*", re.MULTILINE)
LISTS = "Args", "Attributes", "Raises"


def uri_of(title):
    return f"docs/reference/api/{title}.md"


def anchor(entry):
    return entry.name.strip("_")  # Markdown would read __version__ as bold


def nav():
    return [{"All names": INDEX}, *({title: uri_of(title)} for title in modules())]


def pages():
    """The Markdown of each page, by its path."""
    found = namespaces()
    return {INDEX: index(found), **{uri_of(x): page(x, entries) for x, entries in found.items()}}


def index(found):
    """It replaces the committed page, and has the same headings."""
    parts = [f"{NOT_SEARCHED}# API reference", PROMISE]
    for title, entries in found.items():
        links = (f"[`{x.name}`](api/{title}.md#{anchor(x)})" for x in entries if "." not in x.name)
        parts += [f"## {title}", ", ".join(links)]
    return "\n\n".join(parts)


def page(title, entries):
    parts = [f"# {title}", markdown(inspect.getdoc(modules()[title]))]
    for entry in entries:
        is_member = "." in entry.name
        name = entry.name if is_member else f"{title}.{entry.name}"
        heading = name.replace("_", r"\_")
        parts.append(f"{'###' if is_member else '##'} {heading} {{ #{anchor(entry)} .api }}")
        if entry.signature is not None:
            parts.append(f"```python\n{call(name, entry.signature)}\n```")
        parts.append(markdown(entry.docstring))
    return "\n\n".join(parts)


def call(name, signature):
    line = f"{name}{signature}"
    if len(line) <= 84:
        return line
    return f"{name}(\n{textwrap.indent(textwrap.fill(str(signature)[1:-1], 80), '    ')}\n)"


def markdown(docstring):
    """A docstring in Google's style, as Markdown."""
    text = SECTION.sub(section, docstring + "\n")
    return DOCTEST.sub(lambda match: f"\n```pycon\n{match[0]}```\n", text)


def section(match):
    title, body = match[1], textwrap.dedent(match[2])
    if title in LISTS:
        body = re.sub(r"^(\S.*?):", r"- `\1`:", body, flags=re.MULTILINE)
    return f"**{'Arguments' if title == 'Args' else title}**\n\n{body}\n"
