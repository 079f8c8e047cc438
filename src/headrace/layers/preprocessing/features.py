"""The layer that prepares, crosses and joins the columns of a table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from headrace.errors import GraphError
from headrace.functional.array.manipulation import concat
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import kind_of
from headrace.ir.names import quoted
from headrace.layers.axes import rank
from headrace.layers.preprocessing.encoding import encoded, mode_among
from headrace.layers.preprocessing.hashing import crossed
from headrace.layers.registry import layer
from headrace.layers.site import Site
from headrace.layers.wrappers import Inner


def cross_name(features: Sequence[str]) -> str:
    return "_X_".join(features)


@layer("FeatureSpace", casts=False)
def feature_space(
    site: Site,
    inputs: Sequence[Tensor],
    features: Mapping[str, Inner],
    *,
    crosses: Mapping[tuple[str, ...], int] | None = None,
    one_hot: Mapping[str, int] | None = None,
    output_mode: str = "concat",
) -> Tensor | tuple[Tensor, ...]:
    """Preprocesses the columns of a table, crosses them, and concatenates the results.

    `features` maps each input's name to its layer, in the order of `inputs`. `crosses` maps a tuple
    of names to the number of bins of their hashed cross. `one_hot` maps a feature, or a cross named
    like "a_X_b", to the depth of its one-hot encoding.

    The results are the features sorted by name, followed by the crosses. `output_mode="concat"`
    concatenates them, and "dict" returns them as a tuple.
    """
    mode, depths = mode_among(output_mode, ("concat", "dict")), one_hot or {}
    columns = [inputs] if isinstance(inputs, Tensor) else inputs
    if len(columns) != len(features):
        raise GraphError(f"There are {len(columns)} inputs for {len(features)} features.")
    named = {*features, *map(cross_name, crosses or ())}
    if unknown := {*depths, *(name for names in crosses or () for name in names)} - named:
        raise GraphError(f"There is no feature or cross {quoted(sorted(unknown))}.")
    own = {
        name: prepare(
            x[:, None] if rank(x) == 1 else x,
            name=name,
            trainable=site.trainable,
            training=site.training,
        )
        for (name, prepare), x in zip(features.items(), columns, strict=True)
    }
    hashed = {
        cross_name(names): crossed([own[name] for name in names], bins)
        for names, bins in (crosses or {}).items()
    }
    results = {
        name: encoded(part[name], "multi_hot", depths[name], None) if name in depths else part[name]
        for part in (own, hashed)
        for name in sorted(part)
    }
    if mode == "dict":
        return tuple(results.values())
    if unjoinable := [name for name, y in results.items() if kind_of(y.dtype) != "f"]:
        raise GraphError(f"{quoted(unjoinable)} are no floats. Give their depths in one_hot.")
    return concat(list(results.values()), axis=-1)
