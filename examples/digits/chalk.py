"""Writes the digits that the demo's model has not seen, white on black, in a folder for each class.

python examples/digits/chalk.py build/chalk
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

HERE = Path(__file__).parent
SEEN_ROWS = 1500


def write(folder):
    """The first image goes beside the folder, as one to try."""
    names = (HERE / "labels.txt").read_text().split()
    with np.load(HERE.parent / "uncertainty" / "digits.npz") as digits:
        images, labels = digits["images"][SEEN_ROWS:], digits["labels"][SEEN_ROWS:]
    for row, (image, label) in enumerate(zip(images, labels, strict=True)):
        path = (
            folder / names[label] / f"{row}.png" if row else folder.parent / f"{names[label]}.png"
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.round(image * (255 / 16)).astype(np.uint8)).save(path)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
