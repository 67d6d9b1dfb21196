"""Scatters with the kernels' guarantees, which XLA's own do not give."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import AbstractMesh

from jax_maskops import _dtypes
from jax_maskops._plain import long_sums
from jax_maskops._plain.blend import Select
from jax_maskops._plain.means import divided, where_updated
from jax_maskops._plain.runs import Runs
from jax_maskops._plain.targets import LAUNCH_COST, Targets
from jax_maskops._shapes.layout import is_sparse

MOST_NARROW_MEAN = 46_340  # operands; the remainders of more could overflow an int32
# (targets, a sum or an extremum, updates) -> each cell's updates reduced, like `as_integers` for an
# extremum of floats
Totals = Callable[[Targets, str, Array], Array]


def ties_with(values: Array, best: Array) -> Array:
    return (values == best) | (values != values)


def ties_exactly(values: Array, best: Array) -> Array:
    own, other = (array.view(f"u{array.dtype.itemsize}") for array in (values, best))
    return (own == other) | ((own | other) << 1 == 0) | (values != values)


def as_integers(reduce: str, floats: Array) -> Array:
    """In the same order, apart from a NaN, which beats all others in this extremum."""
    limits = np.iinfo(f"i{floats.dtype.itemsize}")
    nan = limits.dtype.type(limits.max if reduce == "amax" else limits.min)
    return jnp.where(floats != floats, nan, _reflected(floats.view(limits.dtype)))


def _reflected(bits: Array) -> Array:
    return jnp.where(bits < 0, bits ^ bits.dtype.type(np.iinfo(bits.dtype).max), bits)


@dataclasses.dataclass(frozen=True)
class Scatter:
    """The scatters to some targets, on one kind of machine."""

    targets: Targets
    in_order: bool  # XLA's scatter is a loop here, so the last duplicate wins and sums repeat
    mesh: AbstractMesh | None = None
    devices: int = 1  # that XLA may divide an array between
    neutral_x: bool = False  # x is all the reduction's identity
    deterministic: bool = False
    scales_on_overflow: bool = False  # a mean tries the bare sum first
    where: Select = jnp.where  # chooses between x's rows
    totals: Totals | None = None  # replaces XLA's scatter

    def assign(self, x: Array, updates: Array, superseded: Array | None = None) -> Array:
        """`superseded` marks the updates that have a later duplicate, if that is known."""
        if superseded is None and (self.in_order or 0 in self.targets.update_shape):
            return self.targets.cells.scatter(lax.scatter, x, updates)
        if superseded is None:
            whole = self._with_whole_indices()
            superseded = whole._last_duplicates() != whole.targets.positions
        return self.targets.only(~superseded).cells.scatter(lax.scatter, x, updates, unique=True)

    def reduce(self, reduce: str, x: Array, updates: Array, include_self: bool) -> Array:
        if 0 in (*x.shape, *self.targets.update_shape):
            return x
        if x.dtype == np.bool_:
            reduce = {"sum": "amax", "prod": "amin"}.get(reduce, reduce)
        if not is_sparse(x.size, math.prod(self.targets.update_shape)):
            return self._reduce_densely(reduce, x, updates, include_self)
        if reduce == "mean" or self._widens(reduce, x.dtype):
            return self._reduce_in_copy(reduce, x, updates, include_self)
        scatter = self
        if not include_self or self._may_lose_nan(reduce, x.dtype):
            scatter, updates = self._with_whole_indices(), self._whole(updates)
        if not include_self:
            x = scatter.targets.cells.scatter(lax.scatter, x, _neutral(reduce, x.dtype))
        return scatter._combine(reduce, x, updates)

    def _widens(self, reduce: str, dtype: np.dtype) -> bool:
        """A sum or a product of just two numbers rounds once anyway."""
        rounds_often = reduce in ("sum", "prod") and self.targets.most_duplicates != 1
        return _dtypes.is_half(dtype) and (rounds_often or reduce == "mean")

    def _may_lose_nan(self, reduce: str, dtype: np.dtype) -> bool:
        """The collective that combines the devices' extrema can."""
        return self.devices > 1 and reduce in ("amax", "amin") and _dtypes.kind(dtype) == "f"

    def _last_duplicates(self) -> Array:
        return self.targets.last_duplicates(0 if self.in_order else LAUNCH_COST)

    def _whole(self, array: Array, axes: Sequence[int] | None = None) -> Array:
        """Not divided along some axes, by default the scattered ones.

        A few updates cost less to gather from all devices than their copies of x cost to combine.
        """
        if self.mesh is None or self.devices == 1 or not self.mesh.auto_axes:
            return array
        axes = self.targets.layout.scattered_axes if axes is None else axes
        spec = (None if at in axes else jax.P.UNCONSTRAINED for at in range(array.ndim))
        return lax.with_sharding_constraint(array, jax.NamedSharding(self.mesh, jax.P(*spec)))

    def _with_whole_indices(self) -> "Scatter":
        indices = list(map(self._whole, self.targets.indices))
        return dataclasses.replace(self, targets=dataclasses.replace(self.targets, indices=indices))

    def _reduce_in_copy(self, reduce: str, x: Array, updates: Array, include_self: bool) -> Array:
        """Reduces into a copy of the cells that are named, and writes each of them back once."""
        whole, updates = self._with_whole_indices(), self._whole(updates)
        targets, last = whole.targets, whole._last_duplicates()
        if self.neutral_x or not include_self:
            start = _dtypes.identity if include_self else _neutral
            copy = jnp.full(targets.update_shape, start(reduce, x.dtype))
        else:
            copy = targets.cells.gather(x, checked=True)
        among, superseded = targets.among(copy.shape, last), last != targets.positions
        if reduce == "mean":
            in_copy = dataclasses.replace(self, targets=among)
            copy = in_copy._reduce_densely(reduce, copy, updates, include_self)
        else:  # each cell takes its last update as it is read, which leaves few to scatter
            wide = _dtypes.arithmetic(x.dtype)
            copy, updates = copy.astype(wide), updates.astype(wide)
            copy = copy * updates if reduce == "prod" else copy + updates
            earlier = dataclasses.replace(self, targets=among.only(superseded))
            copy = earlier._combine(reduce, copy, updates)
        return whole.assign(x, copy.astype(x.dtype), superseded)

    def _reduce_densely(self, reduce: str, x: Array, updates: Array, include_self: bool) -> Array:
        """With passes over all of x."""
        dtype = _dtypes.arithmetic(x.dtype) if self._widens(reduce, x.dtype) else x.dtype
        own, updates = x.astype(dtype), updates.astype(dtype)
        neutral = jnp.asarray(_neutral(reduce, dtype))
        if reduce == "mean":
            mean = functools.partial(
                self._mean, own if include_self else neutral, updates, given=x.dtype
            )
            return where_updated(x, self._counts(), include_self, self.where, mean)
        start = own if include_self else self.where(self._counts() != 0, neutral, own)
        if self._may_lose_nan(reduce, dtype):
            return self._extremum_of_integers(reduce, start, updates)
        total = self._combine(reduce, start, updates)
        if dtype == x.dtype or self.neutral_x:
            return total.astype(x.dtype)
        # XLA's conversions flush subnormal numbers, which untouched cells must keep.
        return jnp.where(total.view(np.int32) == own.view(np.int32), x, total.astype(x.dtype))

    def _combine(self, reduce: str, x: Array, updates: Array) -> Array:
        """In x's own type."""
        targets = self.targets
        if self.totals:
            return _JOINERS[reduce](x, self.totals(targets, reduce, updates))
        rounds = reduce in ("sum", "prod") and _dtypes.kind(x.dtype) in "fc"
        if self.deterministic and rounds and not self.in_order and targets.most_duplicates != 1:
            updates = self._merged(reduce, updates)
        elif reduce == "sum":
            return long_sums.add(targets, x, updates, self.devices)
        return targets.cells.scatter(_SCATTERERS[reduce], x, updates)

    def _merged(self, reduce: str, updates: Array) -> Array:
        """The last update of each target takes over the others, which become neutral."""
        targets, neutral = self.targets, _neutral(reduce, updates.dtype)
        updates = jnp.broadcast_to(updates, targets.update_shape)
        runs = Runs(targets.layout, targets.bounds, updates, targets.indices, targets.keep)
        combine = jnp.multiply if reduce == "prod" else jnp.add
        totals = combine(runs.before(1, combine, neutral), runs.values)
        return runs.restored(jnp.where(runs.starts(-1), totals, neutral))

    def _counts(self) -> Array:
        zeros = jnp.zeros(self.targets.row_shape, _dtypes.counter(self.targets.most_duplicates))
        if self.totals:
            rows = dataclasses.replace(self.targets, x_shape=zeros.shape)
            return self.totals(rows, "sum", jnp.ones((1,) * rows.layout.rank, zeros.dtype))
        return self.targets.rows.scatter(lax.scatter_add, zeros, np.ones((), zeros.dtype))

    def _for_each_update(self, table: Array) -> Array:
        """Reads an array like the counts. It is smaller than the reads, so devices share it."""
        table = self._whole(table, self.targets.layout.indexed_axes)
        return self.targets.rows.gather(table, checked=True)

    def _extremum_of_integers(self, reduce: str, x: Array, updates: Array) -> Array:
        # `totals` converts its result instead of the updates.
        updates = updates if self.totals else as_integers(reduce, updates)
        return _reflected(self._combine(reduce, as_integers(reduce, x), updates)).view(x.dtype)

    def _mean(self, x: Array, updates: Array, counts: Array, given: np.dtype) -> Array:
        """x may be a scalar. `given` is the operands' type before they were widened."""
        if _dtypes.kind(x.dtype) in "iu":
            return self._integer_mean(x, updates, counts)
        if _dtypes.kind(x.dtype) == "c":  # complex division would turn an infinity into NaN
            parts = ((x.real, updates.real), (x.imag, updates.imag))
            return lax.complex(*(self._mean(*part, counts, part[0].dtype) for part in parts))
        if x.dtype == np.float64 or given == np.float16:
            return self._sum(x, updates) / counts.astype(x.dtype)
        if not self.scales_on_overflow:
            return self._scaled_mean(x, updates, counts)
        updates = lax.optimization_barrier(updates)  # or XLA computes them for each sum
        return divided(self._sum(x, updates), counts, lambda: self._scaled_mean(x, updates, counts))

    def _sum(self, x: Array, updates: Array) -> Array:
        return self._combine("sum", jnp.broadcast_to(x, self.targets.x_shape), updates)

    def _scaled_mean(self, x: Array, updates: Array, counts: Array) -> Array:
        """A power of two below 1 / count changes no digit, and keeps the sum from overflowing."""
        exponent = (counts.dtype.itemsize * 8 - lax.clz(counts)).astype(np.int32)
        scale = ((np.int32(127) - exponent) << np.int32(23)).view(np.float32)
        scaled = updates * self._for_each_update(scale)
        total = self._sum(x * scale, scaled)
        mean, largest = total / (counts.astype(x.dtype) * scale), np.finfo(np.float32).max
        return jnp.where(jnp.isinf(total), total, jnp.clip(mean, -largest, largest))

    def _integer_mean(self, x: Array, updates: Array, counts: Array) -> Array:
        """Quotients and remainders are summed apart, so that not even 64-bit sums overflow."""
        terms = self.targets.most_duplicates
        is_narrow = x.dtype.itemsize < 8 and isinstance(terms, int) and terms < MOST_NARROW_MEAN
        wide = np.dtype(f"{x.dtype.kind}{4 if is_narrow else 8}")
        counts = counts.astype(wide)
        own = jnp.divmod(x.astype(wide), counts)
        added = jnp.divmod(updates.astype(wide), self._for_each_update(counts))
        whole, rest = map(self._sum, own, added)
        return whole + rest // counts


_SCATTERERS: dict[str, Callable[..., Array]] = {
    "sum": lax.scatter_add,
    "prod": lax.scatter_mul,
    "amax": lax.scatter_max,
    "amin": lax.scatter_min,
}
_JOINERS = {"sum": long_sums.plus_totals, "amax": lax.max, "amin": lax.min}


def _neutral(reduce: str, dtype: np.dtype) -> np.ndarray:
    """What changes no operand. Adding plus zero would change the sign of a zero."""
    neutral = _dtypes.identity(reduce, dtype)
    is_float_sum = reduce in ("sum", "mean") and _dtypes.kind(dtype) in "fc"
    return np.negative(neutral) if is_float_sum else neutral
