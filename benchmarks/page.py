"""Times the page of `headrace view` in Chromium, for three graphs of 10,000 nodes."""

import random
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

import headrace as hr

NODES = 10_000
WANTED = "n7777"


def scoped(g, x):
    """Residual blocks in two levels of scopes, as networks have them."""
    skip = y = x
    for count in range(NODES // 2):
        with g.scope(f"stage{count // 250}/block{count // 10}"):
            weight = g.variable(f"w{count}", np.linspace(-1, count, 64, dtype="float32"))
            y = hr.multiply(y, weight if count % 10 else skip + weight, name=f"n{2 * count + 1}")
            skip = skip if count % 10 else y


def chain(g, x):
    """No scopes, and one input that is read all along."""
    y = x
    for count in range(NODES):
        y = hr.add(y, y if count % 5 else x, name=f"n{count}")


def tangle(g, x):
    """No scopes, and each node also reads any earlier one."""
    rng, tensors = random.Random(0), [x]
    for count in range(NODES):
        tensors.append(hr.add(tensors[-1], rng.choice(tensors), name=f"n{count}"))


def browser_seconds(browser, path):
    """The CPU time of the page's thread: until it is drawn, and then to find and show a node."""
    tab = browser.new_page()
    session = tab.context.new_cdp_session(tab)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})

    def busy(selector):
        tab.wait_for_selector(selector, state="attached", timeout=300_000)
        tab.screenshot()
        metrics = session.send("Performance.getMetrics")["metrics"]
        return next(x["value"] for x in metrics if x["name"] == "TaskDuration")

    tab.goto(path.as_uri())
    opened = busy("#scene[transform]")
    tab.fill("#search", WANTED)
    tab.press("#search", "Enter")
    return opened, busy(".selected") - opened


def main():
    print("graph     nodes  page kB  write s  open s  find s")
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for build in (scoped, chain, tangle):
            g, path = hr.Graph(), Path(folder, f"{build.__name__}.html")
            build(g, g.placeholder("x", "float32", [64]))
            start = time.process_time()
            hr.debug.view(g).save(path)
            written = time.process_time() - start
            opened, found = browser_seconds(browser, path)
            print(
                f"{build.__name__:7} {len(g.nodes):7,} {path.stat().st_size / 1e3:8.0f} "
                f"{written:8.1f} {opened:7.1f} {found:7.1f}"
            )


if __name__ == "__main__":
    main()
