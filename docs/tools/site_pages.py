"""The MkDocs hook that gathers the site's pages.

The site has the same layout as the repository, so a relative link works in both. A link to a folder
leads to its README, and a link to a source file leads to a page that shows the file.
"""

import re
from pathlib import Path

from mkdocs.structure.files import File, Files, InclusionLevel

import api_pages

ROOT = Path(__file__).resolve().parents[2]
PAGES = "*.md", "docs/**/*.md", "benchmarks/README.md", "examples/*/README.md"
PICTURES = ".png", ".svg"
FENCE_OR_LINK = re.compile(r"```.*?```|(?<=\]\()(?!\w+:)(?P<path>[^)#\s]+)", re.DOTALL)


def on_config(config):
    (reference,) = (x["Reference"] for x in config.nav if "Reference" in x)
    (api,) = (x for x in reference if "Python API" in x)
    api["Python API"] = api_pages.nav()


def on_files(files, config):
    site = Files(x for x in files if x.src_dir != config.docs_dir)  # the theme's own files
    texts, linked = {}, {ROOT / x for x in config.extra_css}
    for path in (x for pattern in PAGES for x in ROOT.glob(pattern)):
        texts[uri_of(path)] = with_site_links(path, linked)
    texts |= api_pages.pages()
    for uri, text in texts.items():
        site.append(File.generated(config, uri, content=text))
    for path in linked:
        if uri_of(path) not in texts:
            site.append(linked_file(path, config))
    return site


def uri_of(path):
    return path.relative_to(ROOT).as_posix()


def with_site_links(page, linked):
    """The page's text, with its links as the site needs them. Adds their targets to `linked`."""

    def site_link(match):
        link = match["path"]
        if link is None:
            return match[0]
        if (page.parent / link).is_dir():
            link = f"{link.rstrip('/')}/README.md"
        target = (page.parent / link).resolve()
        if not target.is_file():
            return link  # MkDocs reports it
        linked.add(target)
        return link if target.suffix in (".md", *PICTURES) else f"{link}.md"

    return FENCE_OR_LINK.sub(site_link, page.read_text(encoding="utf-8"))


def linked_file(path, config):
    uri, unlisted = uri_of(path), InclusionLevel.NOT_IN_NAV
    if path.suffix in (".css", ".md", *PICTURES):
        return File.generated(config, uri, abs_src_path=str(path), inclusion=unlisted)
    source = f"````{path.suffix[1:] or 'text'}\n{path.read_text(encoding='utf-8')}\n````"
    text = f"{api_pages.NOT_SEARCHED}# {uri}\n\n{source}\n"
    return File.generated(config, f"{uri}.md", content=text, inclusion=unlisted)
