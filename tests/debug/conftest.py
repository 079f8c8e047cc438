"""Chromium, for the tests of pages. They are skipped where it is not installed."""

import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def shared_tab():
    """One serves all tests, since a new one costs as much as a test."""
    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])
        tab = browser.new_page(offline=True, has_touch=True)
        tab.set_default_timeout(120_000)
        yield tab


@pytest.fixture
def show(shared_tab, tmp_path):
    """Opens HTML from a file. It must log no error, and ask for nothing else."""
    tab, path = shared_tab, tmp_path / "page.html"
    tab.set_viewport_size({"width": 1280, "height": 720})
    troubles, requests = [], []
    tab.on("pageerror", troubles.append)
    tab.on("console", troubles.append)
    tab.on("request", lambda request: requests.append(request.url))

    def show(html):
        path.write_text(html, "utf-8")
        tab.goto(path.as_uri())
        return tab

    yield show
    assert not troubles and set(requests) == {path.as_uri()}
