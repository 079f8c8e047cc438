"""`hr.strings.tokenizer`: a published tokenizer, as a function over tensors."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from headrace.errors import Error, FormatError, GraphError
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import STRING
from headrace.ops.operands import apply_many, as_tensor, first_tensor, require_choice
from headrace.ops.text.subwords import Tokenize, encoder_of

Padding: TypeAlias = Literal["longest", "max_length"]

_PAD_TOKENS = ("[PAD]", "<pad>", "<|pad|>")
_TRUNCATION = {"direction": "Right", "strategy": "LongestFirst", "stride": 0}
_PADDING = {"strategy": "BatchLongest", "direction": "Right", "pad_type_id": 0}


class Tokens(NamedTuple):
    """int64 matrices with a row for each text. The mask is 1 at a token, and 0 in the padding."""

    ids: Tensor
    mask: Tensor


@dataclass(frozen=True)
class Tokenizer:
    """What `tokenizer` gives. Call it on a vector of strings."""

    _file: bytes = field(repr=False)
    _length: int | None

    def __call__(self, text: Tensor, /, *, name: str | None = None) -> Tokens:
        file = as_tensor(first_tensor(text).graph, self._file, STRING)
        return Tokens(*apply_many(Tokenize(self._length), text, file, name=name))


def tokenizer(
    path: str | os.PathLike[str],
    /,
    *,
    max_length: int | None = None,
    padding: Padding | None = None,
) -> Tokenizer:
    """Loads a Hugging Face `tokenizer.json` as a function that adds tokenisation to a graph.

    The file becomes a constant of the graph. Building and running it need the `text` extra.

    Args:
        path: The `tokenizer.json` file, or a folder that contains it.
        max_length: Truncates each row to this many tokens, including special tokens. It defaults to
            the file's limit, if there is one.
        padding: `"longest"` pads to the longest row in the batch, and `"max_length"` pads to the
            limit. It defaults to the file's setting, or else `"longest"`.

    Returns:
        A function from a vector of strings to `(ids, mask)`. Both are int64 matrices with a row for
        each string, and the mask is 0 at padding.

    Example:
        >>> from tokenizers import Tokenizer, models, pre_tokenizers
        >>> words = Tokenizer(models.WordLevel({"[PAD]": 0, "mill": 1, "race": 2}, "[PAD]"))
        >>> words.pre_tokenizer = pre_tokenizers.Whitespace()
        >>> words.save("tokenizer.json")  # a published model comes with this file
        >>> g = hr.Graph()
        >>> text = g.placeholder("text", "string", [None])
        >>> ids, mask = hr.strings.tokenizer("tokenizer.json")(text)
        >>> g.run({text: ["mill race", "race"]}, ids).tolist()
        [[1, 2], [2, 0]]
    """
    if max_length is not None and (type(max_length) is not int or max_length < 1):
        raise GraphError(f"max_length must be a positive integer, not {max_length!r}.")
    if padding is not None:
        require_choice(padding, Padding)
    path = Path(path, "tokenizer.json") if os.path.isdir(path) else Path(path)
    try:
        settings = json.loads(path.read_bytes())
        length = _settle(settings, max_length, padding)
        file = json.dumps(settings, ensure_ascii=False, separators=(",", ":")).encode()
        special = sum(encoder_of(file).encode("").attention_mask)
    except Error:
        raise
    except OSError as error:
        raise FormatError(f"Cannot read '{path}': {error.strerror}.") from None
    except Exception as error:  # the library raises no narrower kind
        raise FormatError(
            f"'{path}' is not a valid Hugging Face tokenizer.json: {error!r}."
        ) from None
    if max_length is not None and max_length <= special:
        raise GraphError(f"max_length must leave room beside the {special} special tokens.")
    return Tokenizer(file, length)


def _settle(
    settings: dict[str, Any], max_length: int | None, padding: Padding | None
) -> int | None:
    """Writes the options into the file's settings. Gives the length that all rows have, if any."""
    if settings["model"].get("dropout"):  # it would draw other tokens in each run
        settings["model"]["dropout"] = None
    if max_length is not None:
        cutting = settings.get("truncation") or _TRUNCATION
        settings["truncation"] = cutting | {"max_length": max_length, "stride": 0}
    limit = (settings.get("truncation") or {}).get("max_length")
    settings["padding"] = settings.get("padding") or _PADDING | _pad_token(settings)
    filling: dict[str, Any] = settings["padding"]
    is_fixed = filling["strategy"] != "BatchLongest"
    if padding == "max_length" and limit is None:
        raise GraphError("The tokenizer has no limit to pad to. Give max_length.")
    if padding == "max_length" or (is_fixed and padding is None and max_length is not None):
        filling |= {"strategy": {"Fixed": limit}, "pad_to_multiple_of": None}
    elif padding == "longest" or (
        is_fixed and (limit is None or limit > filling["strategy"]["Fixed"])
    ):
        filling["strategy"] = "BatchLongest"  # a longer row would stick out of a fixed length
    if filling["strategy"] == "BatchLongest":
        return None
    step = filling.get("pad_to_multiple_of") or 1
    return int(-(-filling["strategy"]["Fixed"] // step) * step)


def _pad_token(settings: dict[str, Any]) -> dict[str, Any]:
    """Some models number their positions by it. Without one, any id serves behind the mask."""
    tokens = (x for x in settings.get("added_tokens") or () if x["content"] in _PAD_TOKENS)
    token = next(tokens, {"id": 0, "content": _PAD_TOKENS[0]})
    return {"pad_id": token["id"], "pad_token": token["content"]}
