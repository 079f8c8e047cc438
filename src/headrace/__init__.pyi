# The public names. Type checkers read them here, and so does `lazy_loader` when a program runs.

from . import (
    data as data,
    debug as debug,
    edit as edit,
    layers as layers,
    listeners as listeners,
    prep as prep,
)
from .autodiff.gradients import grad as grad
from .errors import (
    DataError as DataError,
    Error as Error,
    FeedError as FeedError,
    FormatError as FormatError,
    GraphError as GraphError,
    RunError as RunError,
    ShapeError as ShapeError,
    Stopped as Stopped,
    Timeout as Timeout,
    UnknownNameError as UnknownNameError,
    UnsupportedError as UnsupportedError,
)
from .functional import (
    fft as fft,
    image as image,
    init as init,
    linalg as linalg,
    lists as lists,
    loss as loss,
    nn as nn,
    random as random,
    special as special,
    strings as strings,
)
from .functional.array.bits import (
    bitcast as bitcast,
    bitwise_and as bitwise_and,
    bitwise_invert as bitwise_invert,
    bitwise_left_shift as bitwise_left_shift,
    bitwise_or as bitwise_or,
    bitwise_right_shift as bitwise_right_shift,
    bitwise_xor as bitwise_xor,
)
from .functional.array.creation import (
    arange as arange,
    full as full,
    full_like as full_like,
    linspace as linspace,
    ones_like as ones_like,
    shape as shape,
    zeros_like as zeros_like,
)
from .functional.array.einsum import einsum as einsum
from .functional.array.indexing import (
    gather_nd as gather_nd,
    scatter_nd as scatter_nd,
    take as take,
)
from .functional.array.manipulation import (
    broadcast_to as broadcast_to,
    concat as concat,
    ensure_shape as ensure_shape,
    expand_dims as expand_dims,
    flip as flip,
    identity as identity,
    matrix_transpose as matrix_transpose,
    moveaxis as moveaxis,
    pad as pad,
    permute_dims as permute_dims,
    reshape as reshape,
    split as split,
    squeeze as squeeze,
    stack as stack,
    tile as tile,
    unstack as unstack,
)
from .functional.array.maths import (
    abs as abs,
    acos as acos,
    acosh as acosh,
    add as add,
    asin as asin,
    asinh as asinh,
    astype as astype,
    atan as atan,
    atan2 as atan2,
    atanh as atanh,
    ceil as ceil,
    clip as clip,
    complex as complex,
    conj as conj,
    cos as cos,
    cosh as cosh,
    divide as divide,
    equal as equal,
    erf as erf,
    erfc as erfc,
    exp as exp,
    expm1 as expm1,
    floor as floor,
    floor_divide as floor_divide,
    fmod as fmod,
    greater as greater,
    greater_equal as greater_equal,
    imag as imag,
    isfinite as isfinite,
    isinf as isinf,
    isnan as isnan,
    less as less,
    less_equal as less_equal,
    log as log,
    log1p as log1p,
    logical_and as logical_and,
    logical_not as logical_not,
    logical_or as logical_or,
    logical_xor as logical_xor,
    maximum as maximum,
    minimum as minimum,
    multiply as multiply,
    negative as negative,
    not_equal as not_equal,
    pow as pow,
    real as real,
    reciprocal as reciprocal,
    remainder as remainder,
    round as round,
    rsqrt as rsqrt,
    sigmoid as sigmoid,
    sign as sign,
    sin as sin,
    sinh as sinh,
    sqrt as sqrt,
    square as square,
    subtract as subtract,
    tan as tan,
    tanh as tanh,
    truncate_divide as truncate_divide,
    where as where,
)
from .functional.array.matrices import eye as eye, matmul as matmul, tril as tril, triu as triu
from .functional.array.reductions import (
    all as all,
    any as any,
    argmax as argmax,
    argmin as argmin,
    cumulative_prod as cumulative_prod,
    cumulative_sum as cumulative_sum,
    max as max,
    mean as mean,
    min as min,
    prod as prod,
    std as std,
    sum as sum,
    var as var,
)
from .functional.array.reordering import (
    repeat as repeat,
    roll as roll,
    take_along_axis as take_along_axis,
)
from .functional.array.searching import (
    argsort as argsort,
    argwhere as argwhere,
    boolean_mask as boolean_mask,
    isin as isin,
    nonzero as nonzero,
    searchsorted as searchsorted,
    sort as sort,
    top_k as top_k,
    unique as unique,
)
from .functional.array.segments import (
    bincount as bincount,
    segment_max as segment_max,
    segment_mean as segment_mean,
    segment_min as segment_min,
    segment_prod as segment_prod,
    segment_sum as segment_sum,
)
from .functional.control import (
    cond as cond,
    scan as scan,
    switch as switch,
    while_loop as while_loop,
)
from .functional.custom_gradient import (
    custom_gradient as custom_gradient,
    stop_gradient as stop_gradient,
)
from .functional.effects import (
    assert_that as assert_that,
    assign as assign,
    assign_add as assign_add,
    scatter_add as scatter_add,
    scatter_assign as scatter_assign,
)
from .functional.numpy_function import numpy_function as numpy_function
from .functional.ragged import Ragged as Ragged, Sparse as Sparse
from .functional.tables import Table as Table
from .functional.tensor import Tensor as Tensor
from .ir.nodes import Node as Node
from .layers.weights import constraints as constraints, regularizers as regularizers
from .loading import load as load
from .model import Graph as Graph
from .packaging.compiling import compile as compile
from .runtime.session import ALL as ALL
from .train import metrics as metrics, optim as optim, sngp as sngp
from .train.inference.evaluate import evaluate as evaluate
from .train.inference.predict import predict as predict
from .train.loop.fit import fit as fit, fit_batch as fit_batch
from .train.loop.history import History as History
from .train.step.penalty_value import penalty as penalty
from .version import __version__ as __version__
