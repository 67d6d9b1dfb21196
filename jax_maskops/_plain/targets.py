"""The cells of x that a scatter's indices name, and which updates share one."""

import dataclasses
import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_maskops import _dtypes
from jax_maskops._plain.addressing import ALL, Addressing, coordinates, positions, resolved
from jax_maskops._plain.runs import Runs
from jax_maskops._shapes.layout import Layout, Shape, Window

# The ways to find duplicates are priced in comparisons, or in cleared places of a table.
LAUNCH_COST = 1 << 18  # of a table's or a sort's further kernels, on an accelerator
SORT_COST = 64  # for each set of indices
MOST_FUSED = (
    32  # possible duplicates of one update, which XLA may compare again for each element of its row
)


@dataclasses.dataclass(frozen=True)
class Targets:
    layout: Layout
    x_shape: Shape
    indices: Sequence[Array]
    keep: Array = ALL  # updates are dropped where it is false, as they are at a bad index
    flat: bool = False  # as in Addressing

    @property
    def index_shapes(self) -> list[Shape]:
        return [index.shape for index in self.indices]

    @property
    def index_shape(self) -> Shape:
        return self.layout.index_shape(self.index_shapes)

    @property
    def update_shape(self) -> Shape:
        return self.layout.update_shape(self.x_shape, self.index_shapes)

    @property
    def row_shape(self) -> Shape:
        return self.layout.per_row(self.x_shape, self.index_shapes)

    @property
    def most_duplicates(self) -> int:
        return self.layout.most_duplicates(self.index_shapes)

    @property
    def bounds(self) -> Shape:
        return tuple(self.x_shape[axis] for axis in self.layout.indexed_axes)

    @property
    def is_static(self) -> bool:
        return all(isinstance(size, int) for size in (*self.x_shape, *self.update_shape))

    @property
    def cells(self) -> Addressing:
        return Addressing(self.layout, self.x_shape, self.indices, self.keep, self.flat)

    @property
    def rows(self) -> Addressing:
        """Addresses an array of `row_shape`."""
        return Addressing(self.layout, self.row_shape, self.indices, self.keep, self.flat)

    def only(self, kept: Array) -> "Targets":
        return dataclasses.replace(self, keep=kept if self.keep is ALL else self.keep & kept)

    def numbers(self) -> Array:
        """Each set of indices as one number below the product of the bounds, or that if dropped."""
        count = math.prod(self.bounds)
        dtype = _dtypes.counter(count)
        total, kept = jnp.zeros(self.index_shape, dtype), self.keep
        for index, bound in zip(self.indices, self.bounds, strict=True):
            index, inside = resolved(index, bound, self.layout.wrap)
            total, kept = total * jnp.asarray(bound, dtype) + index.astype(dtype), kept & inside
        return jnp.where(kept, total, jnp.asarray(count, dtype))

    def stacked(self) -> Array:
        """The indices along a last axis, as XLA takes them. A dropped update's are out of range."""
        pairs = zip(self.indices, self.bounds, strict=True)
        columns = [resolved(index, bound, self.layout.wrap)[0] for index, bound in pairs]
        if self.keep is not ALL:
            columns[0] = jnp.where(self.keep, columns[0], np.int32(-1))
        return jnp.stack([jnp.broadcast_to(column, self.index_shape) for column in columns], -1)

    def unstacked(self, stacked: Array) -> "Targets":
        """The same targets, from `stacked`."""
        layout = dataclasses.replace(self.layout, wrap=False)
        return Targets(layout, self.x_shape, jnp.unstack(stacked, axis=-1), ALL, self.flat)

    @property
    def trivial_axes(self) -> list[int]:
        """The update axes of size 1, apart from those that place a window within its axis."""
        partial = {window.axis for window in self.layout.windows.values() if not window.whole}
        return [at for at, size in enumerate(self.update_shape) if size == 1 and at not in partial]

    def squeezed(self) -> "Targets":
        """Without the trivial axes, around which XLA would transpose and so copy its operands."""
        gone = self.trivial_axes
        kept = [axis for axis in range(self.layout.rank) if axis not in gone]
        pairs = zip(self.layout.targets, self.x_shape, strict=True)
        axes = [(window, size) for window, size in pairs if window is None or window.axis in kept]
        windows = tuple(w and w._replace(axis=kept.index(w.axis)) for w, _ in axes)
        layout, shape = Layout(windows, len(kept), self.layout.wrap), tuple(n for _, n in axes)
        return Targets(layout, shape, [lax.squeeze(own, gone) for own in self.indices], self.keep)

    def merged(self) -> "Targets":
        """For flat scatters, on an x in which the indexed axes are one if they are neighbours."""
        axes, targets = self.layout.indexed_axes, self.layout.targets
        if len(axes) < 2 or axes[-1] - axes[0] >= len(axes):
            return dataclasses.replace(self, flat=True)
        before, after = slice(axes[0]), slice(axes[-1] + 1, None)
        layout = Layout((*targets[before], None, *targets[after]), self.layout.rank)
        x_shape = (*self.x_shape[before], math.prod(self.bounds), *self.x_shape[after])
        return Targets(layout, x_shape, [self.numbers()], flat=True)

    def rows_last(self, updates: Array) -> tuple["Targets", Array]:
        """With the updates as one list of rows, if XLA's scatter would transpose them into one.

        Ahead of any branch, that step fuses with whatever computes them.
        """
        layout = self.layout
        scattered, windows = layout.scattered_axes, layout.window_axes
        order = (*scattered, *windows)
        if order == tuple(sorted(order)) or math.prod(self.index_shape) != self.most_duplicates:
            return self, updates

        def listed(array: Array, shape: Shape) -> Array:
            moved = jnp.broadcast_to(array, shape).transpose(order)
            return lax.collapse(moved, 0, len(scattered))

        moved = (own and own._replace(axis=1 + windows.index(own.axis)) for own in layout.targets)
        indices = [listed(index, self.index_shape) for index in self.indices]
        rows = Layout(tuple(moved), 1 + len(windows), layout.wrap)
        targets = dataclasses.replace(self, layout=rows, indices=indices)
        return targets, listed(updates, self.update_shape)

    def numbered(self, numbers: Array) -> "Targets":
        """The same x, at the cells that have these numbers."""
        layout = dataclasses.replace(self.layout, wrap=False)
        return Targets(layout, self.x_shape, coordinates(numbers, self.bounds))

    def among(self, shape: Shape, places: Array) -> "Targets":
        """An array of the update space, at positions along its scattered axes."""
        scattered = self.layout.scattered_axes
        windows = tuple(None if at in scattered else Window(at) for at in range(len(shape)))
        indices = coordinates(places, [shape[axis] for axis in scattered])
        return Targets(Layout(windows, len(shape)), shape, indices, ALL, self.flat)

    @property
    def positions(self) -> Array:
        return positions(self.layout, self.index_shapes)

    def last_duplicates(self, launch_cost: int) -> Array:
        """For each update, the position of the last one with its target. A dropped one's own."""
        if self.most_duplicates == 1:
            return self.positions
        entries, pairs = math.prod(self.index_shape), self.layout.duplicate_pairs(self.index_shapes)
        table = math.prod(self.layout.per_entry(self.x_shape, self.index_shapes))
        sort = max(SORT_COST * entries, math.prod(self.update_shape)) if self.is_static else None
        if sort is not None and pairs <= max(min(table, sort), launch_cost):
            last = self._last_by_pairs()
        elif sort is not None and sort < table:
            last = self._last_by_sort()
        else:
            last = self._last_by_table()
        return jnp.where(self.cells.kept, last, self.positions)

    def _last_by_pairs(self) -> Array:
        own = self.layout.scattered_axes
        other = tuple(range(self.layout.rank, self.layout.rank + len(own)))

        def as_others(array: Array) -> Array:
            return jnp.moveaxis(lax.expand_dims(array, other), own + other, other + own)

        numbers, none = self.numbers(), np.zeros((), self.positions.dtype)
        is_duplicate = lax.expand_dims(numbers, other) == as_others(numbers)
        last = jnp.where(is_duplicate, as_others(self.positions), none).max(other)
        return last if self.most_duplicates <= MOST_FUSED else lax.optimization_barrier(last)

    def _last_by_table(self) -> Array:
        shape = self.layout.per_entry(self.x_shape, self.index_shapes)
        table = Addressing(self.layout.compacted(), shape, self.indices, self.keep)
        zeros = jnp.zeros(shape, self.positions.dtype)
        return table.gather(table.scatter(lax.scatter_max, zeros, self.positions), checked=True)

    def _last_by_sort(self) -> Array:
        order = jnp.broadcast_to(self.positions, self.index_shape)
        runs = Runs(self.layout, self.bounds, order, self.indices, self.keep)
        later = runs.before(-1, jnp.maximum, np.zeros((), order.dtype))
        return runs.restored(jnp.maximum(runs.values, later))
