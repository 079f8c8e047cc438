"""What each format's reader supports, taken from the tables that the reader itself looks up."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from headrace.formats.keras import support as keras
from headrace.formats.samediff import support as samediff
from headrace.formats.tensorflow import support as tensorflow
from headrace.formats.tflite import support as tflite


@dataclass(frozen=True)
class Support:
    """`read` maps each op to its converter: a function, or an object that has one as `function`.

    `lacking` lists well-known ops that are not read, under the reason. `checked` names the ops that
    a real file confirms, for a format whose framework gives no answers to the tests.
    """

    title: str
    read: Mapping[str, Any]
    lacking: Mapping[str, Collection[str]] = field(default_factory=dict)
    checked: Collection[str] | None = None

    def families(self) -> dict[str, list[str]]:
        """The ops, under the name of the module that converts them."""
        found: defaultdict[str, list[str]] = defaultdict(list)
        for name in sorted(self.read, key=str.casefold):
            function = getattr(self.read[name], "function", self.read[name])
            found[function.__module__.rpartition(".")[2].replace("_", " ")].append(name)
        return dict(sorted(found.items()))

    def to_dict(self) -> dict[str, Any]:
        return {
            "title": self.title,
            "read": self.families(),
            "lacking": {reason: sorted(names) for reason, names in self.lacking.items()},
            "checked": None if self.checked is None else sorted(self.checked, key=str.casefold),
        }


def _onnx() -> Support:
    from headrace.formats.onnx.read import support

    return Support("ONNX models", support.READ, support.LACKING)


FORMATS = {
    "tensorflow": Support("TensorFlow and TF.js graphs", tensorflow.READ, tensorflow.LACKING),
    "keras": Support("Keras and TF.js layer models", keras.READ, keras.LACKING),
    "samediff": Support(
        "SameDiff's .fb graphs",
        samediff.READ,
        samediff.LACKING,
        samediff.CHECKED,
    ),
    "onnx": _onnx(),
    "tflite": Support("TFLite models", tflite.READ, tflite.LACKING),
}
