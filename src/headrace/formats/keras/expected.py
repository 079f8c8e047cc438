"""What the layers behind a tensor tell of its type, where its own layer does not.

That is so for a layer that headrace lacks, and for a NumPy function that stands in for one.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from headrace.formats.keras import configs
from headrace.formats.keras.configs import Entry, Use
from headrace.functional.array.manipulation import ensure_shape
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, STRING, DType, as_dtype
from headrace.ir.types import Shape

_KEEPING_RANK = re.compile(
    r"Masking|Dense|Activation|Softmax|Identity|Rescaling|Concatenate|Add|Subtract|Multiply|Average"
    r"|Maximum|Minimum|.*(Dropout|Normalization(V\d)?|LU|Noise|Regularization)"
)
_RANKS = {
    r"RepeatVector": 2,
    r"SimpleRNN|(CuDNN)?(GRU|LSTM)|RNN|(Additive)?Attention": 3,
    r"Resizing|CenterCrop|Random(Crop|Flip|Rotation|Zoom|Translation|Contrast|Height|Width)": 4,
}


class Expected(NamedTuple):
    dtype: DType = FLOAT32
    shape: Shape = None


class Readers:
    """The layers that read each output of a model's calls."""

    def __init__(self, entries: Iterable[Entry], call_of: Callable[[Use], tuple[str, int]]) -> None:
        self._readers: defaultdict[tuple[str, int, int], list[tuple[Entry, int, int, Use]]]
        self._readers = defaultdict(list)
        for entry in entries:
            for number, call in enumerate(entry.calls):
                uses: list[Use] = []
                configs.mapped([*call], uses.append)
                for place, use in enumerate(uses):
                    key = (*call_of(use), max(use.output, 0))
                    self._readers[key].append((entry, number, place, use))

    def expected(self, layer: str, call: int, output: int) -> Expected:
        direct = self._readers.get((layer, call, output), [])
        for _, _, _, use in direct:
            if use.declared is not None:  # as Keras 3 notes for each argument
                dtype, shape = use.declared
                kind = FLOAT32 if not dtype or "float" in dtype else as_dtype(dtype)
                return Expected(kind, _unbatched(shape))
        takes_text = any(x.kind in ("TextVectorization", "StringLookup") for x, *_ in direct)
        shapes = (_input_shape(entry, place) for entry, _, place, _ in direct)
        shape = next((shape for shape in shapes if shape is not None), None)
        if shape is None and (rank := next(self._ranks((layer, call, output)), None)):
            shape = (None,) * rank
        return Expected(STRING if takes_text else FLOAT32, shape)

    def _ranks(self, start: tuple[str, int, int]) -> Iterator[int]:
        """Those that later layers need, through the layers that keep a rank."""
        pending, seen = [start], {start}
        while pending:
            for entry, number, place, _ in self._readers.get(pending.pop(), ()):
                if (shape := _input_shape(entry, place)) is not None:
                    yield len(shape)
                elif _keeps_rank(entry) and (entry.name, number, 0) not in seen:
                    seen.add((entry.name, number, 0))
                    pending.append((entry.name, number, 0))


def as_expected(outputs: Sequence[Tensor], expected: Sequence[Expected]) -> list[Tensor]:
    """The outputs, with their masks. Each run checks the shape of one that had no rank."""
    shaped = list(outputs)
    for index, (y, (_, shape)) in enumerate(zip(outputs, expected, strict=False)):
        if y.ndim is None and shape is not None:
            masks, shaped[index] = y.graph.ir.metadata.masks, ensure_shape(y, shape)
            masks[shaped[index]] = masks.get(y)
    return shaped


def _unbatched(shape: Shape) -> Shape:
    return shape and (None, *shape[1:])


def _keeps_rank(entry: Entry) -> bool:
    if entry.kind == "TimeDistributed":
        entry = configs.read_entry(entry.config["layer"])
    return bool(_KEEPING_RANK.fullmatch(entry.kind)) and entry.is_built_in


def _input_shape(entry: Entry, place: int) -> Shape:
    """The shape that a layer was built for, or that its class implies."""
    if len(entry.calls) == 1 and place == 0 and (shape := _unbatched(entry.built_for)):
        return shape
    rank = _rank_of_model(entry, place) if entry.is_model else implied_rank(entry, place)
    return None if rank is None else (None,) * rank


def _rank_of_model(model: Entry, place: int) -> int | None:
    layers = configs.entries_of(model)
    if not model.is_chain:
        ports = configs.leaves(configs.ports(model.config.get("input_layers")))[place : place + 1]
        names = [port.layer for port in ports if isinstance(port, Use)]
        layers = [entry for entry in layers if entry.name in names]
    stated = layers[0].config if layers else {}
    shape = configs.stated_shape(stated.get("batch_input_shape", stated.get("batch_shape")))
    return len(shape) if shape else rank_of_chain(layers)


def rank_of_chain(entries: Iterable[Entry]) -> int | None:
    """The rank that layers imply, if each reads the one before it."""
    for entry in entries:
        if (rank := implied_rank(entry, 0)) or not _keeps_rank(entry):
            return rank
    return None


def implied_rank(entry: Entry, place: int) -> int | None:
    """That of the input at this place, if the layer takes no other."""
    kind, config = entry.kind, entry.config
    if not entry.is_built_in:
        return None
    if kind in ("Bidirectional", "TimeDistributed"):
        inner = configs.read_entry(config["layer"])
        rank = _rank_of_model(inner, place) if inner.is_model else implied_rank(inner, place)
        return rank and rank + (kind == "TimeDistributed")
    if axes := re.fullmatch(r".*(\d)D(Transpose)?", kind):
        return int(axes[1]) + 2 + (kind.startswith("ConvLSTM") and place == 0)
    if kind.startswith("BatchNormalization") and config.get("axis") in ([2], [3], [4]):
        return int(config["axis"][0]) + 1  # tf.keras has counted the last axis from the first
    if kind == "Permute":
        return len(configs.stated_shape(config.get("dims")) or ()) + 1
    if kind == "EinsumDense" and "." not in (given := str(config["equation"]).partition(",")[0]):
        return len(given.strip())
    if kind.endswith("Attention") and (shape := configs.stated_shape(config.get("query_shape"))):
        return len(shape) if place == 0 else None
    if kind in ("MultiHeadAttention", "GroupQueryAttention", "GroupedQueryAttention"):
        return None if config.get("attention_axes") not in (None, [1]) else 3
    ranks = (rank for classes, rank in _RANKS.items() if re.fullmatch(classes, kind))
    return next(ranks, None) if place == 0 or "Attention" in kind else None
