"""Scatters with any reduction, differentiable."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_maskops import _dtypes
from jax_maskops._gradients.rule import from_reverse
from jax_maskops._plain.scatter import ties_with
from jax_maskops._primitives.check import After
from jax_maskops._primitives.indexed import GatherTies, OtherFactors, Scatter, filled
from jax_maskops._primitives.kernel import ByName, constant, constant_like
from jax_maskops._primitives.ordering import OrderedScatter
from jax_maskops._shapes.layout import is_sparse


def reduce_into(scatter: Scatter, token: Array, x: Array, *others: Array) -> Array:
    """`scatter(token, x, updates, *indices)` with its derivatives."""
    return dataclasses.replace(scatter, rule=_RULES.get(scatter.reduce))(token, x, *others)


def _wide(array: Array) -> Array:
    return array.astype(_dtypes.arithmetic(array.dtype))


def _share(cotangent: Array, counts: Array) -> Array:
    return (_wide(cotangent) / counts.astype(_wide(cotangent).dtype)).astype(cotangent.dtype)


def _own_share(
    scatter: Scatter, cotangent: Array, share: Array, token: Array, indices: Sequence[Array]
) -> Array:
    """x's cotangent: its share if it takes part, or else all of it where it is left alone."""
    if scatter.include_self:
        return After()(token, share.astype(cotangent.dtype))
    zeros = scatter.uniform(0, cotangent.dtype)
    return scatter.scatter("assign")(token, cotangent, zeros, *indices)


def _mean_backward(
    scatter: Scatter, ct: Array, _: None, token: Array, x: Array, updates: Array, *indices: Array
) -> ByName:
    counts = scatter.counts(token, x.shape, indices) + int(scatter.include_self)
    share, read = _share(ct, jnp.maximum(counts, 1)), scatter.gather()
    if is_sparse(x.size, filled(updates, scatter.layout, x, indices).size):
        own_counts = read.prefer_xla()(token, counts, *indices)
        spread = _share(read(token, ct, *indices), jnp.maximum(own_counts, 1))
    else:
        spread = read(token, share, *indices)
    return {"x": _own_share(scatter, ct, share, token, indices), "updates": spread}


def _prod_backward(
    scatter: Scatter, ct: Array, _: None, token: Array, x: Array, updates: Array, *indices: Array
) -> ByName:
    factors = filled(_wide(updates), scatter.layout, x, indices)
    bounds = tuple(x.shape[axis] for axis in scatter.layout.indexed_axes)
    others = OtherFactors(scatter.layout.compacted(), bounds, **scatter.options)
    ones = constant_like(1, jax.typeof(x), factors.dtype)
    product = reduce_into(scatter, token, ones, factors, *indices)
    scaled = _wide(ct) * _wide(x) if scatter.include_self else _wide(ct)
    spread = scatter.gather()(token, scaled, *indices) * others(token, factors, *indices)
    own = _own_share(scatter, ct, _wide(ct) * product, token, indices)
    return {"x": own, "updates": spread.astype(x.dtype)}


def _extremum_forward(scatter: Scatter, *arrays: Array) -> tuple[Sequence[Array], Sequence[Array]]:
    results = dataclasses.replace(scatter, count_ties=True).bind(*arrays)
    return results[: 1 + scatter.count_ties], results


def _extremum_backward(
    scatter: Scatter,
    ct: Array,
    results: Sequence[Array],
    token: Array,
    x: Array,
    updates: Array,
    *indices: Array,
) -> ByName:
    best, ties = lax.stop_gradient(results)
    share = _share(ct, ties)
    candidates = filled(lax.stop_gradient(updates), scatter.layout, x, indices)
    gather_ties = GatherTies(scatter.layout, **scatter.options)
    if is_sparse(x.size, candidates.size):  # dividing all of x would take most of the time
        counts = jnp.maximum(scatter.gather().prefer_xla()(token, ties, *indices), np.uint32(1))
        spread = _share(gather_ties(token, ct, best, candidates, *indices), counts)
    else:
        spread = gather_ties(token, share, best, candidates, *indices)
    own = jnp.where(ties_with(x, best), share, constant(0, (), x.dtype))
    return {"x": _own_share(scatter, ct, own, token, indices), "updates": spread}


def _on_ids_alone(backward: Callable[..., ByName]) -> Callable[..., ByName]:
    """These gradients are gathers, which gain nothing from an ordering."""

    def pull_back(scatter: Scatter, ct: Array, residual: Any, *operands: Array) -> ByName:
        if isinstance(scatter, OrderedScatter):
            return backward(scatter.unordered(), ct, residual, *operands[:-1])
        return backward(scatter, ct, residual, *operands)

    return pull_back


_RULES = {
    "mean": from_reverse(_on_ids_alone(_mean_backward)),
    "prod": from_reverse(_on_ids_alone(_prod_backward)),
}
_RULES["amax"] = _RULES["amin"] = from_reverse(_on_ids_alone(_extremum_backward), _extremum_forward)
