"""Dense layers, embeddings and masking."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.errors import GraphError
from headrace.functional import init
from headrace.functional.array import maths, reductions
from headrace.functional.array.einsum import einsum
from headrace.functional.ragged import Ragged, Sparse
from headrace.functional.tensor import Tensor
from headrace.layers.activations import Activation, activate
from headrace.layers.registry import layer
from headrace.layers.site import Masks, Site
from headrace.layers.sparse.bags import embedded
from headrace.layers.sparse.products import sparse_product, width_of
from headrace.ops.operands import rank_of


def channels(x: Tensor, axis: int = -1) -> int | None:
    """A size that a weight's shape follows. Where it is None, a file's weight tells."""
    return None if x.shape is None else x.shape[axis]


def finished(site: Site, y: Tensor, use_bias: bool, activation: Activation) -> Tensor:
    """The bias along the last axis, and then the activation."""
    if use_bias:
        y = y + site.weight("bias", [channels(y)], init.zeros())
    return activate(site, y, activation)


@layer("Dense", masks=Masks.KEEP, uneven=(Sparse,))
def dense(
    site: Site,
    x: Tensor | Sparse,
    units: int,
    *,
    activation: Activation = None,
    use_bias: bool = True,
) -> Tensor:
    """Applies a fully connected layer: `activation(x @ kernel + bias)`.

    Options such as `kernel_initializer` and `bias_regularizer` configure the two weights.

    Args:
        x: A tensor of shape [..., features], or an `hr.Sparse` matrix.
        units: The size of the output's last dimension.
        activation: The name of a Keras activation, such as "relu", or a function of a tensor.
        use_bias: Whether to add a bias.

    Returns:
        A tensor of shape [..., units].

    Example:
        >>> x = hr.Graph().placeholder("x", "float32", [None, 4])
        >>> hr.layers.dense(x, 8, activation="relu", name="hidden")
        <Tensor 'hidden' float32[?, 8]>
    """
    width = width_of(x) if isinstance(x, Sparse) else channels(x)
    kernel = site.weight("kernel", [width, units], init.glorot_uniform())
    y = sparse_product(x, kernel) if isinstance(x, Sparse) else x @ kernel
    return finished(site, y, use_bias, activation)


@layer("EinsumDense")
def einsum_dense(
    site: Site,
    x: Tensor,
    equation: str,
    output_shape: int | Sequence[int | None],
    *,
    activation: Activation = None,
    bias_axes: str | None = None,
) -> Tensor:
    """Applies a dense layer given by an equation: `activation(einsum(equation, x, kernel) + bias)`.

    `output_shape` omits the batch and "...". `bias_axes` has the letters that the bias spans.
    """
    terms = equation.replace(" ", "").replace("->", ",").split(",")
    if len(terms) != 3:
        raise GraphError(f"The equation '{equation}' must have the form 'input,kernel->output'.")
    given, kernel, result = terms
    held, wanted = given.replace("...", ""), result.replace("...", "")
    elided = rank_of(x, "EinsumDense") - len(held)
    outputs = [output_shape] if isinstance(output_shape, int) else output_shape
    lengths = dict(zip(wanted[::-1], outputs[::-1], strict=False))
    for axis, letter in enumerate(held, elided if given.startswith("...") else 0):
        lengths[letter] = channels(x, axis) or lengths.get(letter)
    if not set(kernel) <= set(lengths) or not set(bias_axes or "") <= set(wanted) & set(lengths):
        raise GraphError(f"'{equation}' and the output shape leave a size of a weight open.")
    shape = [lengths[letter] for letter in kernel]
    y = einsum(equation, x, site.weight("kernel", shape, init.glorot_uniform()))
    if bias_axes:
        spanned = wanted[min(map(wanted.index, bias_axes)) :]
        shape = [lengths[letter] if letter in bias_axes else 1 for letter in spanned]
        shape += [1] * (elided if result.endswith("...") else 0)
        y = y + site.weight("bias", shape, init.zeros())
    return activate(site, y, activation)


@layer("Embedding", casts=False, ignoring=["input_length"], uneven=(Ragged,))
def embedding(
    site: Site, ids: Tensor | Ragged, input_dim: int, output_dim: int, *, mask_zero: bool = False
) -> Tensor | Ragged:
    """Looks up a learned vector for each integer id.

    The weight is `embeddings`. Pass pretrained vectors as `embeddings_initializer`.

    Args:
        ids: A tensor or an `hr.Ragged` of ids from 0 to `input_dim - 1`.
        input_dim: The size of the vocabulary.
        output_dim: The size of each vector.
        mask_zero: Whether the id 0 is padding, which later layers skip.

    Returns:
        A tensor of shape [*ids.shape, output_dim], or an `hr.Ragged` of vectors for ragged ids.

    Example:
        >>> ids = hr.Graph().placeholder("ids", "int32", [None, 20])
        >>> hr.layers.embedding(ids, 1000, 16).shape
        (None, 20, 16)
    """
    table = site.weight("embeddings", [input_dim, output_dim], init.uniform())
    if isinstance(ids, Ragged):
        if mask_zero:
            raise GraphError("Ragged ids have no padding to mask. Leave out mask_zero.")
        return ids._replace(values=embedded(table, ids.values, input_dim))
    rows = embedded(table, ids, input_dim)
    return site.masked(rows, maths.not_equal(ids, 0) if mask_zero else None)


@layer("Masking")
def masking(site: Site, x: Tensor, mask_value: float = 0.0) -> Tensor:
    """Masks and zeroes the time steps whose features all equal `mask_value`."""
    real = reductions.any(maths.not_equal(x, mask_value), -1)
    return site.masked(x * real[..., None].astype(x.dtype), real)


@layer("Identity", "TFDIdentity", casts=False)
def identity(site: Site, x: Tensor) -> Tensor:
    """Returns x unchanged, under the layer's name."""
    return site.masked(x, site.mask_of(x) if site.dialect.keras3 else None)
