"""Tables and small charts as HTML. They have no script, and take the notebook's text colour."""

from __future__ import annotations

import html
import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from headrace.errors import printable
from headrace.ir.dtypes import Array

_COLOURS = ("#3b7ddd", "#e8801a", "#14a38b", "#d6455d", "#9366e0", "#a58a1f", "#3aa6c9", "#8a8f98")
_WIDTH, _HEIGHT, _LEFT, _TOP = 230, 140, 48, 8
_CELL = "padding:2px 8px"
_MOST_POINTS = 400


class Html(str):
    """Markup. Any other string is text."""


def tag(name: str, *children: str, **attributes: object) -> Html:
    listed = "".join(
        f' {key.replace("_", "-")}="{html.escape(str(value))}"' for key, value in attributes.items()
    )
    inside = "".join(x if isinstance(x, Html) else html.escape(printable(x)) for x in children)
    return Html(f"<{name}{listed}>{inside}</{name}>")


def side_by_side(parts: Iterable[Html]) -> Html:
    return tag("div", *parts, style="display:flex;flex-wrap:wrap;gap:8px 28px;align-items:start")


def titled(title: str, *body: Html) -> Html:
    return tag("div", tag("div", title, style="font-weight:600;margin:4px 0"), *body)


def table(head: Sequence[str], rows: Iterable[Sequence[str]], shares: Array | None = None) -> Html:
    """The first cell of a row names it. `shares`, from 0 to 1, shade the others."""

    def heading(text: str) -> Html:
        return tag("th", text, style=_CELL)

    def cell(text: str, row: int, column: int) -> Html:
        shade = 0 if shares is None else shares[row, column] * 0.6
        return tag("td", text, style=f"{_CELL};background:rgba(59,125,221,{shade:.2f})")

    body = (
        tag("tr", heading(name), *(cell(text, i, j) for j, text in enumerate(cells)))
        for i, (name, *cells) in enumerate(rows)
    )
    top = tag("thead", tag("tr", *map(heading, head)))
    whole = tag("table", top, tag("tbody", *body), style="text-align:right;margin:0;font-size:12px")
    return tag("div", whole, style="max-height:420px;overflow:auto")


def chart(lines: Mapping[str, tuple[ArrayLike, ArrayLike]], x_label: str) -> Html:
    """A line through the finite points of each pair (x, y), with a legend."""
    points = {name: np.array(pair, np.float64) for name, pair in lines.items()}
    points = {name: xy[:, np.isfinite(xy).all(0)] for name, xy in points.items()}
    points = {name: xy for name, xy in points.items() if xy.size}
    if not points:
        return tag("div", "no values")
    every = np.concatenate(list(points.values()), 1)
    low, high = every.min(1), every.max(1)
    drawn, legend = [], []
    for (name, xy), colour in zip(points.items(), itertools.cycle(_COLOURS)):
        chosen = np.linspace(0, xy.shape[1] - 1, min(xy.shape[1], _MOST_POINTS)).astype(int)
        shares = np.full((len(chosen), 2), 0.5)
        np.divide(xy.T[chosen] - low, high - low, out=shares, where=high > low)
        path = " ".join(f"{x * _WIDTH:.1f},{(1 - y) * _HEIGHT:.1f}" for x, y in shares)
        width = 1.8 if len(chosen) > 1 else 6  # a lone point is a dot
        drawn.append(tag("path", d=f"M{path}h0", stroke=colour, stroke_width=width))
        legend.append(tag("span", name, style=f"color:{colour};white-space:nowrap"))
    plot = tag("g", *drawn, fill="none", stroke_linecap="round", stroke_linejoin="round")
    width, height = _LEFT + _WIDTH + 12, _TOP + _HEIGHT + 22
    frame = f"{-_LEFT} {-_TOP} {width} {height}"
    picture = tag("svg", _axes(low, high, x_label), plot, width=width, height=height, viewBox=frame)
    style = f"display:flex;flex-wrap:wrap;gap:0 12px;width:{_WIDTH}px;margin-left:{_LEFT}px"
    return tag("div", picture, tag("div", *legend, style=f"{style};font-size:12px"))


def _axes(low: Array, high: Array, x_label: str) -> Html:
    below = _HEIGHT + 16
    return tag(
        "g",
        tag("path", d=f"M0 0V{_HEIGHT}H{_WIDTH}", fill="none", stroke="currentColor", opacity=0.5),
        tag("text", f"{high[1]:.3g}", x=-6, y=4, text_anchor="end"),
        tag("text", f"{low[1]:.3g}", x=-6, y=_HEIGHT, text_anchor="end"),
        tag("text", f"{low[0]:.4g}", x=0, y=below),
        tag("text", x_label, x=_WIDTH / 2, y=below, text_anchor="middle"),
        tag("text", f"{high[0]:.4g}", x=_WIDTH, y=below, text_anchor="end"),
        fill="currentColor",
        font_size=11,
        opacity=0.7,
    )
