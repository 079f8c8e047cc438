"""One HTML file with a graph, the scripts that draw it, and nothing to fetch."""

from __future__ import annotations

import base64
import gzip
import hashlib
import html
import json
import os
import re
import string
from importlib import resources
from pathlib import Path

from headrace.errors import FormatError, printable
from headrace.formats.common.writing import replace_file, saving
from headrace.functional.builder import Builder
from headrace.functional.tensor import Tensor
from headrace.summary import Summary
from headrace.viz.content import Content
from headrace.viz.measurements import Measurements

_SCRIPTS = (
    "elements",
    "names",
    "run",
    "model",
    "layout",
    "camera",
    "gestures",
    "minimap",
    "drawing",
    "figures",
    "panel",
    "drawer",
    "search",
    "keyboard",
    "history",
    "main",
)


class Page:
    """The result of `view`. A notebook displays it, and its `html` attribute holds the source."""

    def __init__(
        self,
        graph: Builder,
        summary: Summary,
        title: str,
        run: Measurements | None = None,
        start: Tensor | None = None,
    ) -> None:
        plain = Content(graph, run).to_dict(title, summary, start)
        content = json.dumps(plain, separators=(",", ":"))
        script = "\n".join([_dagre(), *(_asset(f"{name}.js") for name in _SCRIPTS)])
        # Only the title is markup, escaped. All else from the model is packed, and set as text.
        self.html = string.Template(_asset("page.html")).substitute(
            title=html.escape(printable(title)),
            style=_asset("page.css"),
            content=base64.b64encode(gzip.compress(content.encode(), 6, mtime=0)).decode(),
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the page to a file, whose name must end in `.html`."""
        with saving(path):
            if Path(path).suffix.lower() not in (".html", ".htm"):
                raise FormatError("a page's name must end in .html.")
            replace_file(Path(path), [self.html.encode()])

    def _repr_html_(self) -> str:
        style = "width:100%;height:600px;border:1px solid #8884;border-radius:6px"
        text = html.escape(self.html)
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{text}"></iframe>'

    def __repr__(self) -> str:
        return f"<Page of {len(self.html):,} characters>"


def _dagre() -> str:
    """With its licence, and without the address of a source map that is not there."""
    code = re.sub(r"//# sourceMappingURL=.*", "", _asset("dagre/dagre.min.js"))
    return f"/* dagre\n{_asset('dagre/LICENSE')}*/\n{code}"


def _asset(name: str) -> str:
    return resources.files("headrace.viz").joinpath(f"assets/{name}").read_text("utf-8")
