"""Writes a page for each format that `headrace ops` lists."""

from pathlib import Path

from headrace.formats.catalogue import FORMATS

FOLDER = Path(__file__).parents[1] / "reference" / "ops"
# For each format: the page's title, and the page that describes the format.
TITLES = {
    "tensorflow": ("TensorFlow ops", "tensorflow.md"),
    "keras": ("Keras layers", "keras.md"),
    "samediff": ("SameDiff ops", "samediff.md"),
    "onnx": ("ONNX ops", "onnx.md"),
    "tflite": ("TFLite ops", "tflite.md"),
}


def listed(names):
    return ", ".join(f"`{name}`" for name in sorted(names, key=str.casefold))


def table(left, right, groups):
    rows = (f"| {label} | {listed(names)} |" for label, names in groups.items())
    return "\n".join([f"| {left} | {right} |", "|---|---|", *rows])


def paragraphs(key, support):
    title, described = TITLES[key]
    noun = title.split()[-1]
    yield f"# {title}"
    yield (
        f"headrace reads these {len(support.read)} {noun} in {support.title}. "
        f"[The format's page](../formats/{described}) gives their limits.\n"
        f"`headrace ops {key}` prints the same list, and `make api` generates this page."
    )
    yield "## Supported"
    yield table("Family", noun.title(), support.families())
    if support.checked is not None:
        yield "## Checked against a real file"
        yield listed(support.checked)
    if support.lacking:
        yield "## Unsupported"
        yield f"This table names only the better known of the unsupported {noun}."
        yield table("Reason", noun.title(), support.lacking)


def pages():
    return {
        FOLDER / f"{key}.md": "\n\n".join(paragraphs(key, support)) + "\n"
        for key, support in FORMATS.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8", newline="\n")
