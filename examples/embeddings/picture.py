"""Makes the README's picture: a screenshot of the page that `headrace view` writes for MiniLM."""

import io
import shutil
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

import headrace as hr

PICTURE = Path(__file__).parents[2] / "docs" / "pictures" / "minilm.png"
SELECTED = "/encoder/layer.0/intermediate/dense/MatMul"


def write_page(path):
    g = hr.Graph()
    tokenize = hr.strings.tokenizer("minilm/tokenizer.json")
    ids, mask = g.run({}, tokenize(g.constant(["How do I reset my password?"])))
    feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    hr.debug.view(hr.load("minilm/onnx/model.onnx"), feeds, title="all-MiniLM-L6-v2").save(path)


def screenshot(path):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": 1100, "height": 540}, device_scale_factor=1.5)
        tab.goto(path.as_uri())
        tab.fill("#search", SELECTED)
        tab.press("#search", "Enter")
        tab.wait_for_timeout(1000)  # for the view to move there
        return Image.open(io.BytesIO(tab.screenshot()))


def main():
    with tempfile.TemporaryDirectory() as folder:
        write_page(path := Path(folder, "minilm.html"))
        image = screenshot(path)
    image.quantize(256, Image.Quantize.MAXCOVERAGE).save(PICTURE, optimize=True)


if __name__ == "__main__":
    main()
