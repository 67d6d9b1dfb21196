"""Gathers and scatters with the kernels' guarantees, which XLA's own do not give."""

import dataclasses
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_maskops import _dtypes
from jax_maskops._plain.addressing import Addressing, in_range, positions
from jax_maskops._plain.runs import Runs
from jax_maskops._shapes.layout import Layout, Window

# Up to this many terms, a float32 sum is left to one scatter. It errs by about 1e-5, and by at most
# 1e-3 if all the terms are equal and share a cell.
LONG_SUM = 1 << 16
# Comparisons that take a GPU less time than clearing a table of last writers.
MOST_PAIRED = 1 << 18
_MOST_FUSED = 32  # rivals of one update


def ties_with(values: Array, best: Array) -> Array:
    return (values == best) | (values != values)


def _divided(total: Array, count: Array) -> Array:
    """A complex total part by part, since complex division turns an infinity into NaN."""
    if _dtypes.kind(total.dtype) == "c":
        return lax.complex(_divided(total.real, count), _divided(total.imag, count))
    return total / count.astype(total.dtype)


def gather(
    layout: Layout, x: Array, indices: Sequence[Array], token: Array, checked: bool
) -> Array:
    """XLA fuses slices of x into the gather, where strided windows would need arrays of indices."""
    targets = list(layout.targets)
    for axis, (follows, start, step, size) in layout.windows.items():
        if isinstance(size, int) and isinstance(start, int) and isinstance(x.shape[axis], int):
            targets[axis] = Window(follows)
            last = start + step * (size - 1)
            low, high = (start, last) if step > 0 else (last, start)
            x = lax.slice_in_dim(x, low, high + 1, abs(step), axis)
            x = lax.rev(x, [axis]) if step < 0 else x
    layout = dataclasses.replace(layout, targets=tuple(targets))
    return Addressing(layout, x.shape, indices, token).gather(x, checked)


class Scatter:
    """The scatters of one layout and its indices."""

    def __init__(
        self,
        layout: Layout,
        x: Array,
        indices: Sequence[Array],
        token: Array,
        neutral_x: bool = False,
    ):
        self._neutral_x = neutral_x
        self._layout, self._x, self._indices, self._token = layout, x, indices, token
        self._index_shapes = [index.shape for index in indices]
        self._duplicates = layout.most_duplicates(self._index_shapes)
        self._cells = Addressing(layout, x.shape, indices, token)
        self._row_shape = layout.per_row(x.shape, self._index_shapes)
        self._rows = Addressing(layout, self._row_shape, indices, token)

    def assign(self, updates: Array, superseded: Array | None) -> Array:
        """Without `superseded`, XLA must apply duplicates in order."""
        if superseded is None:
            return self._cells.scatter(lax.scatter, self._x, updates)
        cells = Addressing(self._layout, self._x.shape, self._indices, self._token & ~superseded)
        return cells.scatter(lax.scatter, self._x, updates, unique=True)

    def superseded(self, partitioned: bool) -> Array:
        """Whether a later update has the same target."""
        if self._duplicates == 1:
            return jnp.array(False)
        order = positions(self._layout, self._index_shapes)
        pairs = self._layout.rival_pairs(self._index_shapes)
        if partitioned or not isinstance(pairs, int) or pairs > MOST_PAIRED:
            none = jnp.full(self._row_shape, -1, order.dtype)
            return self._rows.gather(self._rows.scatter(lax.scatter_max, none, order)) != order

        own = self._layout.scattered_axes
        other = tuple(range(order.ndim, order.ndim + len(own)))

        def both_ways(array: Array) -> tuple[Array, Array]:
            array = lax.expand_dims(array, other)
            return array, jnp.moveaxis(array, own + other, other + own)

        loses = jnp.less(*both_ways(order))
        for axis, index in zip(self._layout.indexed_axes, self._indices, strict=True):
            index = in_range(index, self._x.shape[axis], self._layout.wrap, jnp.array(True))
            loses &= jnp.equal(*both_ways(index))
        loses = loses.any(other)
        # XLA would fuse the comparisons into the scatter, and repeat them all along a row.
        return loses if self._duplicates <= _MOST_FUSED else lax.optimization_barrier(loses)

    def reduce(
        self,
        reduce: str,
        updates: Array,
        include_self: bool,
        partitioned: bool,
        fix_order: bool = False,
    ) -> Array:
        """`fix_order` makes the bits repeat where XLA applies duplicates in any order."""
        x, dtype = self._x, self._x.dtype
        if dtype == np.bool_:
            reduce = {"sum": "amax", "prod": "amin"}.get(reduce, reduce)
        neutral = _dtypes.identity(reduce, dtype)
        if reduce in ("sum", "mean") and _dtypes.kind(dtype) in "fc":
            neutral = np.negative(neutral)  # adding plus zero would change the sign of a zero
        start = x if include_self else jnp.where(self._touched(), neutral, x)
        if reduce in ("amax", "amin"):
            return self._extremum(reduce, start, updates, partitioned)
        if reduce == "mean" and _dtypes.kind(dtype) in "iu":
            return self._integer_mean(start, updates, include_self)

        wide = _dtypes.arithmetic(dtype)
        short = isinstance(self._duplicates, int) and self._duplicates <= LONG_SUM
        # A long sum would lose its small terms, and a mean's sum may overflow where it does not.
        widest = (reduce != "prod" and not short) or (reduce == "mean" and wide == dtype)
        if widest and _dtypes.kind(dtype) in "fc":
            wide = np.promote_types(wide, np.float64)
        combine = lax.scatter_mul if reduce == "prod" else lax.scatter_add
        updates = updates.astype(wide)
        if fix_order and _dtypes.kind(dtype) in "fc" and self._duplicates not in (0, 1):
            updates = self._merged(reduce, updates, neutral.astype(wide))
        total = self._cells.scatter(combine, start.astype(wide), updates)
        if reduce == "mean":
            total = _divided(total, self._operands(include_self))
        if (wide == dtype or self._neutral_x) and reduce != "mean":
            return total.astype(dtype)
        # XLA's conversions and divisions flush subnormal numbers, which untouched cells must keep.
        return jnp.where(self._touched(), total.astype(dtype), x)

    def ties(self, best: Array, updates: Array, include_self: bool) -> Array:
        """How many operands equal the extremum, or 1 where nothing was written."""
        own = ties_with(self._x, best) & include_self
        hits = ties_with(updates, self._cells.gather(best))
        counts = self._cells.scatter(lax.scatter_add, own.astype(np.uint32), hits.astype(np.uint32))
        return jnp.maximum(counts, 1)

    def _merged(self, reduce: str, updates: Array, neutral: np.ndarray) -> Array:
        """The last update of each target takes over the others, which become neutral."""
        bounds = [self._x.shape[axis] for axis in self._layout.indexed_axes]
        updates = jnp.broadcast_to(updates, self._cells.shape)
        runs = Runs(self._layout, bounds, updates, self._indices, self._token)
        combine = jnp.multiply if reduce == "prod" else jnp.add
        totals = combine(runs.before(1, combine, neutral), runs.values)
        return runs.restored(jnp.where(runs.starts(-1), totals, neutral))

    def _counts(self) -> Array:
        zeros = jnp.zeros(self._row_shape, _dtypes.counter(self._duplicates))
        return self._rows.scatter(lax.scatter_add, zeros, jnp.ones((), zeros.dtype))

    def _touched(self) -> Array:
        return self._counts() > 0

    def _operands(self, include_self: bool) -> Array:
        return jnp.maximum(self._counts() + int(include_self), 1)

    def _extremum(self, reduce: str, start: Array, updates: Array, partitioned: bool) -> Array:
        combine = lax.scatter_max if reduce == "amax" else lax.scatter_min
        best = self._cells.scatter(combine, start, updates)
        if not partitioned or _dtypes.kind(start.dtype) != "f":
            return best
        # The maximum across devices can lose a NaN.
        has_nan = self._cells.scatter(lax.scatter_max, start != start, updates != updates)
        return jnp.where(has_nan, np.nan, best)

    def _integer_mean(self, start: Array, updates: Array, include_self: bool) -> Array:
        """Quotients and remainders are summed apart, so that not even 64-bit sums overflow."""
        wide = np.uint64 if start.dtype == np.uint64 else np.int64
        count = self._operands(include_self).astype(wide)
        own = jnp.divmod(start.astype(wide), count)
        added = jnp.divmod(updates.astype(wide), jnp.maximum(self._rows.gather(count), 1))
        whole, rest = (
            self._cells.scatter(lax.scatter_add, *pair) for pair in zip(own, added, strict=True)
        )
        return (whole + rest // count).astype(start.dtype)


def other_factors(
    layout: Layout, bounds: Sequence[int], updates: Array, indices: Sequence[Array], token: Array
) -> Array:
    """For each update, the product of the others with its target; differentiable to any order."""
    runs = Runs(layout, bounds, updates, indices, token)
    others = runs.before(1, jnp.multiply, 1) * runs.before(-1, jnp.multiply, 1)
    for key, bound in zip(runs.keys, bounds, strict=True):
        others = jnp.where(key < bound, others, 0)
    return runs.restored(others)
