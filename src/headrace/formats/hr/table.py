"""The ops of the file: their names, inputs and attributes there.

These are a promise. Add to the table, but never rename, remove or redefine what it holds.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, get_args

from headrace.errors import FormatError
from headrace.formats.hr.attributes import (
    ARRAY,
    COUNT,
    DTYPE,
    FLAG,
    INTEGER,
    INTEGERS,
    KEYWORDS,
    NUMERIC_DTYPE,
    POSITIVE,
    SHAPE,
    SIZES,
    SLIDING,
    TEXT,
    TYPE,
    UNSIGNED,
    VARIABLE,
    Kind,
    Reading,
    Writing,
    choice,
    list_of,
    omissible,
    optional,
)
from headrace.formats.hr.deferred import READERS, stored_deferred
from headrace.formats.hr.functions import MissingFunction, missing_function
from headrace.formats.tensorflow import serialized
from headrace.ir.names import quoted
from headrace.ir.op import Op
from headrace.ops import columns, foreign, quantization, sources, trees
from headrace.ops.control import custom_gradient, effects, fit_marks
from headrace.ops.control.flow import Cond, Loop, Parameter
from headrace.ops.conv.convolution import Conv, ConvBackwardData, ConvBackwardFilter, DepthwiseConv
from headrace.ops.conv.pooling import Pool, PoolAlong, Unpool
from headrace.ops.deferred import Deferred
from headrace.ops.elementwise import bitwise, family, functions
from headrace.ops.elementwise.special import LGAMMA, SPECIAL, Special
from headrace.ops.image import codecs
from headrace.ops.image.nms import NonMaxSuppression, SuppressionByClass
from headrace.ops.image.resize import Resize
from headrace.ops.indexing.beam_search import CtcBeamSearch
from headrace.ops.indexing.gather import Gather, GatherNd, ScatterAdd, ScatterAddNd
from headrace.ops.indexing.lookup import Lookup
from headrace.ops.indexing.mask import ArgWhere, Mask
from headrace.ops.indexing.row_splits import RowIds
from headrace.ops.indexing.scatter import ScatterNd
from headrace.ops.indexing.sets import Operation, SetOperation
from headrace.ops.indexing.slice import Slice, SliceAdd
from headrace.ops.indexing.sort import SearchSorted, TopK, Unique
from headrace.ops.linalg import fft, lapack
from headrace.ops.linalg.matmul import MatMul
from headrace.ops.linalg.nbits import MatMulNBits
from headrace.ops.lists import access
from headrace.ops.lists.cotangents import ListErase, ListPeek, ListSum
from headrace.ops.random import MIX, RandomBits
from headrace.ops.reduce import cumulative
from headrace.ops.reduce.reduction import ArgExtreme, Reduce
from headrace.ops.reduce.softmax import Softmax
from headrace.ops.shape import views
from headrace.ops.shape.bit_fields import UnpackBits
from headrace.ops.shape.bitcast import Bitcast
from headrace.ops.shape.broadcast import BroadcastTo, SumTo, Tile
from headrace.ops.shape.concat import Concat, Stack
from headrace.ops.shape.pad import Pad
from headrace.ops.shape.sizes import Iota, ShapeOf
from headrace.ops.shape.split import Split, Unstack
from headrace.ops.shape.transpose import SwapLast, Transpose
from headrace.ops.state import tables
from headrace.ops.state.variables import Update, Variable
from headrace.ops.text import (
    editing,
    hashing,
    numbers,
    printing,
    records,
    subwords,
    tokens,
    unicode,
)
from headrace.ops.text.ragged_encoding import RowsToStrings, StringsToRows


class Entry(NamedTuple):
    """An op of the file. `make` takes the attributes, and is None where the reader builds it."""

    key: object
    inputs: tuple[int, int | None]  # the fewest and the most
    attributes: Mapping[str, Kind]
    make: Callable[..., Op] | None


def key_of(op: Op) -> object:
    return op if isinstance(op, family.Function) else (type(op), op.name)


def _op(cls: type[Op], inputs: int | tuple[int, int | None], /, **attributes: Kind) -> Entry:
    span = (inputs, inputs) if isinstance(inputs, int) else inputs
    return Entry((cls, cls.name), span, attributes, cls)


def _member(cls: Callable[..., Op], name: str, inputs: int = 1, /, **attributes: Kind) -> Entry:
    """One of the ops that share a class."""
    return Entry((cls, name), (inputs, inputs), attributes, functools.partial(cls, name))


def _function(function: family.Function, inputs: int) -> Entry:
    return Entry(function, (inputs, inputs), {}, lambda: function)


_MANY = (0, None)
_AXES = optional(INTEGERS)
_TYPES = list_of(TYPE)
_REDUCTION = {"axes": _AXES, "keepdims": FLAG}
_POSITION = {"axis": INTEGER, "keepdims": FLAG, "dtype": NUMERIC_DTYPE}
_ACCUMULATE = omissible(NUMERIC_DTYPE)
_CONV_GRADIENT = {"sliding": SLIDING, "groups": POSITIVE, "depthwise": FLAG}
_POOL = {"window": list_of(POSITIVE), "sliding": SLIDING}
_LAYOUT = choice("dense", "ragged", "sparse")
_PART = choice("cells", "values", "row_splits", "indices", "dense_shape")
_MODE = choice("assign", "add", "subtract", "multiply", "minimum", "maximum")
_UNIT = choice("byte", "character")
_STORAGE = VARIABLE._replace(field="storage")
_TABLE = {"keys": VARIABLE, "values": VARIABLE}
_CODEC = {
    "encoding": choice(*get_args(unicode.Encoding))._replace(name="encoding"),
    "errors": choice(*get_args(unicode.Errors)),
    "replacement": COUNT,
}

OPS: dict[str, Entry] = {
    # Sources
    "placeholder": _op(sources.Placeholder, 0, type=TYPE),
    "column": _op(
        columns.Column,
        0,
        type=TYPE,
        column=TEXT,
        part=_PART,
        layout=_LAYOUT,
        cell=TEXT,
        gaps=optional(list_of(TEXT)),
        format=omissible(TEXT),
    ),
    "constant": _op(sources.Constant, 0, value=ARRAY),
    "variable": _op(Variable, 0, cell=_STORAGE),
    "training": _op(sources.Training, 0),
    "default": _op(views.Default, 1, dims=SIZES),
    "if_fed": _op(views.IfFed, 3),
    "random_bits": _op(RandomBits, 1, stream=UNSIGNED),
    # Control flow and effects
    "cond": _op(Cond, 1)._replace(make=None),
    "while_loop": _op(Loop, _MANY)._replace(make=None),
    "state": _op(Parameter, 0)._replace(make=None),
    "group": _op(effects.Group, 0),
    "assert": _op(effects.Assert, (1, None), message=TEXT),
    "assign": _op(Update, (1, 2), cell=_STORAGE, mode=_MODE),
    # Gradients
    "stop_gradient": _op(custom_gradient.StopGradient, 1),
    "custom_gradient": _op(custom_gradient.CustomGradient, (2, None)),
    "refused_gradient": _op(custom_gradient.RefusedGradient, (1, None), reason=TEXT),
    "renew": _op(fit_marks.MovingAverageUpdate, (4, None)),
    "regularize": _op(fit_marks.Regularize, 1, regularizer=KEYWORDS),
    "cotangent": _op(custom_gradient.Cotangent, 1),
    "sum_to": _op(SumTo, 2),
    "slice_add": _op(SliceAdd, 4, axes=INTEGERS, steps=INTEGERS),
    "scatter_add": _op(ScatterAdd, 3, axis=INTEGER, batch_dims=INTEGER, from_end=FLAG),
    "scatter_add_nd": _op(ScatterAddNd, 3),
    "list_peek": _op(ListPeek, 3),
    "list_erase": _op(ListErase, 2),
    "list_sum": _op(ListSum, 2),
    # Ops whose code lies elsewhere
    "opaque": _op(
        foreign.Opaque,
        _MANY,
        foreign_op=TEXT,
        reason=optional(TEXT),
        results=_TYPES,
        attributes=KEYWORDS,
    ),
    "deferred": _op(
        Deferred,
        (1, None),
        format=choice(*READERS),
        foreign_op=TEXT,
        attributes=KEYWORDS,
        results=_TYPES,
        vjps=list_of(list_of(COUNT)),
    )._replace(make=stored_deferred),
    "numpy_function": _op(
        MissingFunction, _MANY, foreign_op=TEXT, results=_TYPES, attributes=KEYWORDS
    )._replace(make=missing_function),
    # Shapes and movement
    "shape": _op(ShapeOf, 1, dtype=NUMERIC_DTYPE),
    "iota": _op(Iota, 1),
    "identity": _op(views.Identity, 1),
    "ensure_shape": _op(views.EnsureShape, 1, shape=SHAPE),
    "reshape": _op(views.Reshape, 2),
    "expand_dims": _op(views.ExpandDims, 1, axes=INTEGERS),
    "squeeze": _op(views.Squeeze, 1, axes=_AXES),
    "transpose": _op(Transpose, 1, order=list_of(COUNT)),
    "matrix_transpose": _op(SwapLast, 1),
    "broadcast_to": _op(BroadcastTo, 2),
    "tile": _op(Tile, 2),
    "pad": _op(Pad, 3, mode=choice("constant", "reflect", "symmetric")),
    "concat": _op(Concat, (1, None), axis=INTEGER),
    "stack": _op(Stack, (1, None), axis=INTEGER),
    "slice": _op(Slice, 3, axes=INTEGERS, steps=INTEGERS),
    "split": _op(Split, (1, 2), axis=INTEGER, count=POSITIVE),
    "unstack": _op(Unstack, 1, axis=INTEGER, count=COUNT),
    "gather": _op(Gather, 2, axis=INTEGER, batch_dims=INTEGER, from_end=FLAG),
    "gather_nd": _op(GatherNd, 2),
    "scatter_nd": _op(ScatterNd, 3, mode=choice("assign", "multiply", "minimum", "maximum")),
    "bitcast": _op(Bitcast, 1, dtype=NUMERIC_DTYPE),
    "unpack_bits": _op(UnpackBits, 1, bits=POSITIVE),
    # Selection
    "searchsorted": _op(SearchSorted, 2, side=choice("left", "right")),
    "argwhere": _op(ArgWhere, 1),
    "boolean_mask": _op(Mask, 2),
    "unique": _op(Unique, 1, dtype=NUMERIC_DTYPE),
    "top_k": _op(TopK, 2, dtype=NUMERIC_DTYPE),
    "ctc_beam_search": _op(CtcBeamSearch, 2, width=POSITIVE, paths=POSITIVE, merge_repeated=FLAG),
    "set_operation": _op(SetOperation, 4, operation=choice(*get_args(Operation))),
    "non_max_suppression": _op(NonMaxSuppression, 6),
    "suppression_by_class": _op(SuppressionByClass, 6),
    # Reductions, products and windows
    "sum": _member(Reduce, "sum", **_REDUCTION),
    "mean": _member(Reduce, "mean", **_REDUCTION),
    "prod": _member(Reduce, "prod", **_REDUCTION),
    "max": _member(Reduce, "max", **_REDUCTION),
    "min": _member(Reduce, "min", **_REDUCTION),
    "any": _member(Reduce, "any", **_REDUCTION),
    "all": _member(Reduce, "all", **_REDUCTION),
    "argmax": _member(ArgExtreme, "argmax", **_POSITION),
    "argmin": _member(ArgExtreme, "argmin", **_POSITION),
    "cumulative": _op(
        cumulative.Cumulative,
        1,
        total=choice("sum", "prod"),
        axis=INTEGER,
        exclusive=FLAG,
        reverse=FLAG,
    ),
    "softmax": _op(Softmax, 1),
    "matmul": _op(MatMul, (2, 4), accumulate=_ACCUMULATE),
    "matmul_nbits": _op(
        MatMulNBits, (3, 4), bits=POSITIVE, depth=POSITIVE, int8_activations=FLAG, backward=FLAG
    ),
    "conv": _op(Conv, (2, 4), sliding=SLIDING, groups=POSITIVE, accumulate=_ACCUMULATE),
    "depthwise_conv": _op(DepthwiseConv, (2, 4), sliding=SLIDING, accumulate=_ACCUMULATE),
    "max_pool": _member(Pool, "max_pool", **_POOL),
    "avg_pool": _member(Pool, "avg_pool", **_POOL),
    "conv_by_input": _op(ConvBackwardData, 3, **_CONV_GRADIENT),
    "conv_by_filter": _op(ConvBackwardFilter, 3, **_CONV_GRADIENT),
    "max_unpool": _member(Unpool, "max_unpool", 3, **_POOL),
    "avg_unpool": _member(Unpool, "avg_unpool", 3, **_POOL),
    "max_pool_along": _member(PoolAlong, "max_pool_along", 3, **_POOL),
    "resize": _op(
        Resize,
        2,
        method=choice("bilinear", "nearest"),
        alignment=choice("half_pixel", "align_corners", "asymmetric"),
    ),
    "fft": _op(fft.Fft, 2),
    "ifft": _op(fft.Ifft, 2),
    "irfft": _op(fft.Irfft, 2),
    "rfft": _op(fft.Rfft, 2),
    # Linear algebra
    "solve": _op(lapack.Solve, 2),
    "solve_triangular": _op(lapack.SolveTriangular, 2, upper=FLAG),
    "slogdet": _op(lapack.SlogDet, 1),
    "cholesky": _op(lapack.Cholesky, 1),
    "eigh": _op(lapack.Eigh, 1),
    "eig": _op(lapack.Eig, 1),
    "svd": _op(lapack.Svd, 1, full=FLAG),
    "qr": _op(lapack.Qr, 1, full=FLAG),
    "lu": _op(lapack.Lu, 1),
    # Strings
    "string_length": _op(editing.Length, 1, unit=_UNIT),
    "change_case": _op(editing.ChangeCase, 1, upper=FLAG, unicode=FLAG),
    "strip": _op(editing.Strip, 1),
    "substring": _op(editing.Substring, 3, unit=_UNIT),
    "regex_match": _op(editing.RegexMatch, 2),
    "regex_replace": _op(editing.RegexReplace, 3, every=FLAG),
    "split_at": _op(tokens.SplitAt, 2, limit=optional(COUNT)),
    "split_at_any": _op(tokens.SplitAtAny, 2, skip_empty=FLAG),
    "join": _op(tokens.Join, (2, None)),
    "join_rows": _op(tokens.JoinRows, 3),
    "ngrams": _op(
        tokens.NGrams,
        5,
        widths=list_of(POSITIVE),
        order=choice("width", "start"),
        padding=INTEGER,
        keep_short=FLAG,
    ),
    "tokenize": _op(subwords.Tokenize, 2, length=optional(POSITIVE)),
    "fingerprint": _op(hashing.Fingerprint, 1),
    "siphash": _op(hashing.SipHash, 1, low=UNSIGNED, high=UNSIGNED),
    "murmurhash": _op(hashing.MurmurHash, 1),
    "to_number": _op(numbers.ToNumber, 1, dtype=NUMERIC_DTYPE),
    "from_number": _op(numbers.FromNumber, 1, format=TEXT),
    "printed": _op(printing.Printed, 1, edge=optional(POSITIVE)),
    "parse_tensor": _op(serialized.ParseTensor, 1, dtype=DTYPE),
    "serialize_tensor": _op(serialized.SerializeTensor, 1),
    "decode_raw": _op(numbers.DecodeRaw, (1, 2), dtype=NUMERIC_DTYPE, little_endian=FLAG),
    "unicode_decode": _op(unicode.Decode, 1, **_CODEC),
    "unicode_encode": _op(unicode.Encode, 2, **_CODEC),
    "parse_examples": _op(
        records.ParseExamples, (2, None), dtypes=list_of(DTYPE), widths=list_of(optional(COUNT))
    ),
    "parse_sequences": _op(records.ParseSequences, 3, dtypes=list_of(DTYPE)),
    "decode_csv": _op(records.DecodeCsv, (4, None), quoted=FLAG, columns=optional(list_of(COUNT))),
    # Tables and ragged rows
    "lookup": _op(Lookup, 4),
    "table": _op(tables.Handle, 0, **_TABLE),
    "table_read": _op(tables.ReadTable, 0, **_TABLE),
    "table_write": _op(
        tables.WriteTable, (1, 2), **_TABLE, change=choice(*get_args(tables.Change))
    ),
    "rows_to_strings": _op(RowsToStrings, (2, None)),
    "strings_to_rows": _op(StringsToRows, 1, dtype=DTYPE, levels=POSITIVE, shape=optional(SHAPE)),
    "tree_ensemble": _op(
        trees.TreeEnsemble,
        1,
        aggregate=choice(*trees.NEUTRAL),
        targets=POSITIVE,
        **dict.fromkeys(("roots", "branches", "thresholds", "first_targets", "leaves"), ARRAY),
    ),
    "row_ids": _op(RowIds, 2),
    # Encoded files
    "decode_image": _op(
        codecs.DecodeImage,
        2,
        channels=COUNT,
        dtype=NUMERIC_DTYPE,
        frames=choice("first", "all", "animated"),
        jpeg=choice("accurate", "fast", "fastest"),
        ratio=POSITIVE,
    ),
    "encode_image": _op(codecs.EncodeImage, 2, format=choice("png", "jpeg"), subsampled=FLAG),
    "decode_wav": _op(codecs.DecodeWav, 2),
    "decode_base64": _op(codecs.DecodeBase64, 2),
    "encode_base64": _op(codecs.EncodeBase64, 1, padded=FLAG),
    # Tensor lists
    "tensor_list": _op(access.NewList, (1, 2), dtype=DTYPE, growing=FLAG, uniform=FLAG),
    "list_size": _op(access.ListSize, 1),
    "list_resize": _op(access.ListResize, 2),
    "list_read": _op(access.ListRead, 2, shape=optional(SHAPE)),
    "list_write": _op(access.ListWrite, 3),
    "list_gather": _op(access.ListGather, (2, 3)),
    "list_scatter": _op(access.ListScatter, 3),
    "list_concat": _op(access.ListConcat, 1),
    "list_split": _op(access.ListSplit, 3),
    # Elementwise
    "astype": _op(family.Cast, 1, dtype=DTYPE),
    "carry": _op(family.Carry, 1, dtype=NUMERIC_DTYPE),
    "where": _op(family.Where, 3),
    "quantize": _op(quantization.Quantize, 3, bits=optional(POSITIVE)),
    "requantize": _op(quantization.Requantize, 4, bits=optional(POSITIVE)),
    "dequantize": _op(quantization.Dequantize, 3),
    "negative": _function(functions.NEGATIVE, 1),
    "abs": _function(functions.ABS, 1),
    "sign": _function(functions.SIGN, 1),
    "real": _function(functions.REAL, 1),
    "imag": _function(functions.IMAG, 1),
    "isnan": _function(functions.ISNAN, 1),
    "isinf": _function(functions.ISINF, 1),
    "isfinite": _function(functions.ISFINITE, 1),
    "floor": _function(functions.FLOOR, 1),
    "ceil": _function(functions.CEIL, 1),
    "rint": _function(functions.RINT, 1),
    "sqrt": _function(functions.SQRT, 1),
    "exp": _function(functions.EXP, 1),
    "expm1": _function(functions.EXPM1, 1),
    "log": _function(functions.LOG, 1),
    "log1p": _function(functions.LOG1P, 1),
    "sin": _function(functions.SIN, 1),
    "cos": _function(functions.COS, 1),
    "tan": _function(functions.TAN, 1),
    "asin": _function(functions.ASIN, 1),
    "acos": _function(functions.ACOS, 1),
    "atan": _function(functions.ATAN, 1),
    "sinh": _function(functions.SINH, 1),
    "cosh": _function(functions.COSH, 1),
    "tanh": _function(functions.TANH, 1),
    "asinh": _function(functions.ASINH, 1),
    "acosh": _function(functions.ACOSH, 1),
    "atanh": _function(functions.ATANH, 1),
    "erf": _function(functions.ERF, 1),
    "erfc": _function(functions.ERFC, 1),
    "sigmoid": _function(functions.SIGMOID, 1),
    "logical_not": _function(functions.LOGICAL_NOT, 1),
    "atan2": _function(functions.ATAN2, 2),
    "add": _function(functions.ADD, 2),
    "subtract": _function(functions.SUBTRACT, 2),
    "multiply": _function(functions.MULTIPLY, 2),
    "divide": _function(functions.DIVIDE, 2),
    "floor_divide": _function(functions.FLOOR_DIVIDE, 2),
    "remainder": _function(functions.REMAINDER, 2),
    "truncate_divide": _function(functions.TRUNCATE_DIVIDE, 2),
    "fmod": _function(functions.FMOD, 2),
    "pow": _function(functions.POW, 2),
    "maximum": _function(functions.MAXIMUM, 2),
    "minimum": _function(functions.MINIMUM, 2),
    "equal": _function(functions.EQUAL, 2),
    "less": _function(functions.LESS, 2),
    "less_equal": _function(functions.LESS_EQUAL, 2),
    "logical_and": _function(functions.LOGICAL_AND, 2),
    "logical_or": _function(functions.LOGICAL_OR, 2),
    "logical_xor": _function(functions.LOGICAL_XOR, 2),
    "lgamma": _function(LGAMMA, 1),
    "special": _op(Special, (1, 3), function=choice(*SPECIAL)),
    "complex": _function(functions.COMPLEX, 2),
    "bitwise_invert": _function(bitwise.BITWISE_INVERT, 1),
    "bitwise_and": _function(bitwise.BITWISE_AND, 2),
    "bitwise_or": _function(bitwise.BITWISE_OR, 2),
    "bitwise_xor": _function(bitwise.BITWISE_XOR, 2),
    "bitwise_left_shift": _function(bitwise.LEFT_SHIFT, 2),
    "bitwise_right_shift": _function(bitwise.RIGHT_SHIFT, 2),
    "mix": _function(MIX, 2),
}

_NAMES = {entry.key: name for name, entry in OPS.items()}


def write_op(op: Op, writing: Writing) -> tuple[str, dict[str, Any]]:
    """The op's name and attributes in a file."""
    if key_of(op) not in _NAMES:
        raise FormatError(f"the file has no op '{op.name}'.")
    name = _NAMES[key_of(op)]
    kinds = OPS[name].attributes
    values = {key: getattr(op, kind.field or key) for key, kind in kinds.items()}
    stated = (key for key, x in values.items() if x is not None or not kinds[key].omissible)
    return name, {key: kinds[key].write(values[key], writing) for key in stated}


def read_op(name: str, given: Mapping[str, Any], inputs: int, reading: Reading) -> Op | None:
    """The op, or None for control flow, whose types follow from its bodies."""
    if name not in OPS:
        raise FormatError(f"this release has no op '{name}'. Upgrade headrace.")
    _, (fewest, most), kinds, make = OPS[name]
    if inputs < fewest or (most is not None and inputs > most):
        raise FormatError(f"it cannot have {inputs} inputs.")
    if unknown := [key for key in given if key not in kinds]:
        raise FormatError(f"this release has no attribute {quoted(unknown)}. Upgrade headrace.")
    if missing := [key for key in kinds if key not in given and not kinds[key].omissible]:
        raise FormatError(f"it lacks the attribute {quoted(missing)}.")
    fields = {kinds[key].field or key: kinds[key].read(x, reading) for key, x in given.items()}
    return make and make(**fields)
