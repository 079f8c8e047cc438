"""The examples in the docs give what they say, and their names and links exist."""

import doctest
import re
from pathlib import Path

import pytest

import headrace as hr
import make_api
import make_ops

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
OTHER_PAGES = [
    *(ROOT / name for name in ("CONTRIBUTING.md", "SECURITY.md", "benchmarks/README.md")),
    *sorted(ROOT.glob("examples/*/README.md")),
]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if ">>>" in p.read_text("utf-8")], ids=lambda p: p.name
)
def test_examples(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    failed, attempted = doctest.testfile(str(page), module_relative=False)
    assert attempted and not failed


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_the_names_that_a_page_uses_are_public(page):
    for path in set(re.findall(r"(?<![\w./-])hr((?:\.\w+)+)", page.read_text("utf-8"))):
        owner = hr
        for name in path.split(".")[1:]:
            assert name in getattr(owner, "__all__", dir(owner)), f"hr{path}"
            owner = getattr(owner, name)


@pytest.mark.parametrize("page", [*PAGES, *OTHER_PAGES], ids=lambda p: str(p.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", prose_of(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in titles]


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def test_the_reference_shows_the_names_and_signatures_of_today():
    """A change to them is a change to what is promised. `make api` writes the page anew."""

    def promised(text):
        return [line.partition("` | ")[0] for line in text.splitlines()]

    assert promised(make_api.PAGE.read_text(encoding="utf-8")) == promised(make_api.page())


def test_the_lists_of_ops_are_those_of_today():
    """`make api` writes them anew."""
    for path, text in make_ops.pages().items():
        assert path.read_text(encoding="utf-8") == text
