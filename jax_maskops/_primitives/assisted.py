"""CUDA kernels that read only the indices, after which XLA's own scatter keeps the contract.

XLA then still computes the updates as it scatters them, and it runs each kernel once for all the
calls on the same indices.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jax import Array, lax

from jax_maskops._lowering.site import Site
from jax_maskops._plain.addressing import ALL, Addressing
from jax_maskops._plain.long_sums import SHORT_BLOCK
from jax_maskops._primitives.kernel import Result
from jax_maskops._shapes.layout import Layout

_KEPT_TERMS = SHORT_BLOCK // 2  # the most that a slice of x, or a spare one, is given
_LANES = 8  # spare slices that share a batch of terms, so that their atomics do not queue


def superseded(site: Site, layout: Layout, x: Array, indices: Sequence[Array]) -> Array:
    """Whether a later update has the same target."""
    shapes = [index.shape for index in indices]
    attributes = layout.compacted().attributes(layout.per_entry(x.shape, shapes), shapes)
    flags = Result(attributes["shape"], np.bool_)
    return site.call("superseded", *indices, results=[flags], **attributes)[0]


def long_sum(site: Site, layout: Layout, x: Array, updates: Array, index: Array) -> Array:
    """Adds to x and to spare slices after it, and then adds each batch of those to its owner."""
    (axis,) = layout.indexed_axes
    size, before = x.shape[axis], (slice(None),) * axis
    targets, owners = _split(site, index.ravel(), size, layout.wrap)

    padding = [(0, owners.size * _LANES * (at == axis), 0) for at in range(x.ndim)]
    totals = lax.pad(x, np.asarray(-0.0, x.dtype), padding)
    unwrapped = dataclasses.replace(layout, wrap=False)
    cells = Addressing(unwrapped, totals.shape, [targets.reshape(index.shape)], ALL)
    totals = cells.scatter(lax.scatter_add, totals, updates)

    spares = totals[*before, size:].reshape(*x.shape[:axis], -1, _LANES, *x.shape[axis + 1 :])
    to_owners = totals.at[*before, owners]
    totals = to_owners.add(spares.sum(axis + 1), mode="drop", wrap_negative_indices=False)
    return totals[*before, :size]


def _split(site: Site, ids: Array, size: int, wrap: bool) -> tuple[Array, Array]:
    """New targets, and each batch's owner or -1. Sums of any width make the same call."""
    batches = 2 * (ids.size // _KEPT_TERMS)  # half full at most, as they form a hash table
    targets, owners = site.call(
        "split_long_sums",
        ids,
        results=[Result(ids.shape, np.int32), Result((batches,), np.int64)],
        kept=_KEPT_TERMS,
        lanes=_LANES,
        **Layout((None,), 1, wrap).attributes((size,), [ids.shape]),
    )
    return targets, (owners >> 32).astype(np.int32)
