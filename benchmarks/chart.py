"""Draws the README's chart from the first table of docs/performance.md."""

import itertools
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
MODELS = {
    "mobilenet_v2": "MobileNetV2",
    "resnet50": "ResNet-50",
    "efficientnet_b0": "EfficientNet-B0",
    "lstm_loop": "an LSTM as a loop",
}
ENGINES = {
    "headrace": "headrace",
    "openvino": "OpenVINO",
    "litert": "LiteRT",
    "onnxruntime": "ONNX Runtime",
    "tensorflow": "TensorFlow",
    "xla": "XLA",
}


def times():
    """By model and engine, as the table writes them."""
    lines = (DOCS / "performance.md").read_text().splitlines()
    from_table = itertools.dropwhile(lambda line: not line.startswith("|"), lines)
    header, _, *rows = (
        [cell.strip() for cell in line.strip("|").split("|")]
        for line in itertools.takewhile(bool, from_table)
    )
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows}


def draw(axes, title, figures):
    lengths = [0 if figure == "-" else float(figure) for figure in figures]
    bars = axes.barh(list(ENGINES.values()), lengths, color=["#0b62e0", *["#b8c0cc"] * 5])
    axes.bar_label(bars, figures, padding=3)
    axes.set(title=title, xticks=[], xlim=(0, max(lengths) * 1.25))
    axes.tick_params(left=False)
    axes.spines[:].set_visible(False)


def main():
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif"})
    figure, panels = plt.subplots(1, len(MODELS), figsize=(10, 2.4), sharey=True, layout="tight")
    table = times()
    for axes, (model, title) in zip(panels, MODELS.items(), strict=True):
        draw(axes, title, [table[model][engine] for engine in ENGINES])
    panels[0].invert_yaxis()
    figure.savefig(DOCS / "pictures" / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
