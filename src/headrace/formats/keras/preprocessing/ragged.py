"""Follows ragged rows through a model, in which they lie padded with zeros and masked."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.errors import UnsupportedError
from headrace.formats.keras.configs import Call, Entry, leaves
from headrace.functional.tensor import Tensor
from headrace.ops.operands import is_tensor

# The layers for which a mask means what the end of a row does.
_STEP_BY_STEP = ("Embedding", "Dense", "Dropout")
_REDUCING = ("GlobalAveragePooling1D", "SimpleRNN", "GRU", "LSTM", "Bidirectional")


class RaggedRows:
    def __init__(self) -> None:
        self._tensors: set[Tensor] = set()

    def _reads(self, nested: object) -> bool:
        return bool(self._tensors) and any(
            is_tensor(x) and x in self._tensors for x in leaves(nested)
        )

    def adapted(self, entry: Entry, call: Call) -> Entry:
        """The layer that gives for padded rows what this one gives for ragged ones."""
        if entry.is_model or not self._reads([*call]):
            return entry
        own = entry.config.get("layer", {}).get("config", entry.config)
        if entry.kind not in (*_STEP_BY_STEP, *_REDUCING) or own.get("return_sequences"):
            raise UnsupportedError("its input is ragged, and it would count the padding")
        if entry.kind == "Embedding":  # no token has the id 0
            return entry._replace(config=entry.config | {"mask_zero": True})
        return entry

    def note(self, entry: Entry, call: Call, result: object, outputs: Sequence[Tensor]) -> None:
        """Marks the named outputs of a call, if they are ragged."""
        starts = entry.kind == "TextVectorization" and entry.config.get("ragged")
        starts = starts and entry.config.get("split", "") is not None
        hands_on = entry.kind in _STEP_BY_STEP and self._reads([*call])
        pairs = zip(leaves(result), outputs, strict=True)
        self._tensors.update(named for y, named in pairs if starts or hands_on or self._reads(y))
