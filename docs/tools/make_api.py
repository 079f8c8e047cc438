"""Writes the API's index: each public name with its signature and its docstring's summary."""

from pathlib import Path

from public_names import namespaces

PAGE = Path(__file__).parents[1] / "reference" / "api.md"
PROMISE = """\
These are the public names. They keep working in every later release, with the same arguments and
defaults. Anything that the manual does not name is internal, and so are the modules' paths.
"""
PREFACE = f"""\
# API reference

{PROMISE}
For the arguments' meanings and for examples, call `help(hr.predict)`, or run `make docs` to build
a site with every docstring in full. `make api` generates this page from the source.
"""


def row(entry):
    summary = entry.summary.replace("|", r"\|")
    return f"| `{entry.name}{entry.signature or ''}` | {summary} |"


def page():
    lines = []
    for title, entries in namespaces().items():
        lines += ["", f"## {title}", "", "| Name | Summary |", "|---|---|", *map(row, entries)]
    return PREFACE + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
