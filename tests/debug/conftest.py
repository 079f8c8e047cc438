"""Chromium, for the tests of pages. They are skipped where it is not installed."""

import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@pytest.fixture
def show(browser, tmp_path):
    """Opens HTML from a file. It must log no error, and ask for nothing else."""
    tab, path = browser.new_page(offline=True, has_touch=True), tmp_path / "page.html"
    tab.set_default_timeout(120_000)
    troubles, requests = [], []
    tab.on("pageerror", troubles.append)
    tab.on("console", troubles.append)
    tab.on("request", lambda request: requests.append(request.url))

    def show(html):
        path.write_text(html, "utf-8")
        tab.goto(path.as_uri())
        return tab

    yield show
    tab.close()
    assert not troubles and set(requests) == {path.as_uri()}
