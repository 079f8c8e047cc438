"""Draws which pixels make a frozen classifier choose its class: the gradient of that class's score.

python examples/saliency/saliency.py [PICTURE]
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

import headrace as hr

DIGITS = Path(__file__).parents[1] / "digits"
ZOOM = 32


def saliency(graph, pixels):
    """The class of an image, and how much each pixel's darkening raises that class's logit."""
    image = graph["image"]
    logits = graph["sequential/dense/BiasAdd"]  # the softmax after it is flat where it is sure
    slope = hr.grad(hr.max(logits), image)
    chosen, slopes = graph.run({image: pixels[None, :, :, None]}, [hr.argmax(logits), slope])
    return int(chosen), -slopes[0, :, :, 0]


def picture(pixels, evidence):
    """The image, and beside it the map: red where ink speaks for the class, blue where against."""
    share = evidence[..., None] / np.abs(evidence).max()
    colours = 1 - np.maximum(share, 0) * [0, 1, 1] - np.maximum(-share, 0) * [1, 1, 0]
    both = np.hstack([pixels[..., None].repeat(3, -1), np.ones((len(pixels), 1, 3)), colours])
    return Image.fromarray((both * 255).round().astype(np.uint8).repeat(ZOOM, 0).repeat(ZOOM, 1))


def main(path):
    pixels = np.asarray(Image.open(DIGITS / "sample.png").convert("L")) / 255
    chosen, evidence = saliency(hr.load(DIGITS / "digits.pb"), pixels)
    picture(pixels, evidence).save(path)
    print(f"The image shows a {chosen}. Its map is in {path}.")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "saliency.png")
