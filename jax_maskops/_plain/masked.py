"""expand and compress, as a running count of the mask and a gather or a scatter."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_maskops import _dtypes
from jax_maskops._plain.addressing import ALL, Addressing, positions
from jax_maskops._shapes.layout import Layout, Shape, Window

MASKED_ROW = 16  # elements; from here on, XLA spends less on counting cells than on moving them


class Packing:
    """Pairs the selected cells of `shape` with the rows of a packed array.

    The axes of `shape` are batch axes, then cell axes, then row axes, along which the mask is 1.
    XLA may divide them between as many as `devices`.
    """

    def __init__(
        self,
        shape: Shape,
        batch_rank: int,
        row_rank: int,
        length: int,
        mask: Array,
        token: Array,
        devices: int,
    ):
        self._devices = devices
        rank = len(shape)
        # Longer rows mean fewer cells to count, as long as the packed elements fill them.
        while rank - row_rank > batch_rank and mask.shape[rank - row_rank - 1] == 1:
            row = math.prod(shape[rank - row_rank - 1 :])
            if not isinstance(length, int) or not isinstance(row, int) or not row or length % row:
                break
            row_rank += 1
        self._row_rank = row_rank
        batch, row_shape = shape[:batch_rank], shape[rank - row_rank :]
        cells = shape[batch_rank : rank - row_rank]
        rows = length // math.prod(row_shape) if 0 not in row_shape else 0
        self.shape = (*batch, rows, *row_shape)

        mask = jnp.broadcast_to(mask, (*mask.shape[:batch_rank], *cells, *[1] * row_rank))
        if devices == 1:
            place = _count_before(mask, batch_rank)
        else:
            place = _count_before_in_shards(mask, batch_rank, devices)
        self.paired = mask & token & (place < rows)
        targets = (
            *map(Window, range(batch_rank)),
            None,
            *map(Window, range(rank - row_rank, rank)),
        )
        self._layout, self._place, self._kept = Layout(targets, rank), place, mask & token
        self._cells = Addressing(self._layout, self.shape, [place], self._kept)

    def spread(self, packed: Array) -> Array:
        """A row for each cell. Those that are not `paired` get any."""
        return self._cells.gather(packed, checked=True)

    def pack(self, x: Array, in_order: bool) -> Array:
        """`in_order` says that the last duplicate wins in XLA's scatter."""
        if self._devices > 1:
            return self._cells.scatter_once(self.shape, x)
        row = math.prod(x.shape[x.ndim - self._row_rank :])
        if (isinstance(row, int) and row < MASKED_ROW) or 0 in x.shape:
            return self._packed(self.shape, x, np.zeros((), x.dtype), in_order and row == 1)
        return self._rows_of(x, in_order)

    def _packed(self, shape: Shape, cells: Array, padding: np.ndarray, in_order: bool) -> Array:
        """In order, a cell that is left out writes padding where the next selected one will go.

        Dropping it would be a branch, and a mispredicted one costs more than writing an element.
        """
        places = Addressing(self._layout, shape, [self._place], ALL if in_order else self._kept)
        cells = jnp.where(self._kept, cells, padding) if in_order else cells
        return places.scatter(lax.scatter, jnp.full(shape, padding), cells)

    def _rows_of(self, x: Array, in_order: bool) -> Array:
        """Packs only the cells' numbers, and then reads no row that is left out."""
        (axis,), shapes = self._layout.indexed_axes, [self._place.shape]
        shape = (*self._place.shape[:axis], self.shape[axis], *[1] * len(self.shape[axis + 1 :]))
        numbers = positions(self._layout, shapes)
        sources = self._packed(shape, numbers, np.full((), -1, numbers.dtype), in_order)
        x = x.reshape(*self.shape[:axis], -1, *self.shape[axis + 1 :])
        targets = tuple(None if at == axis else Window(at) for at in range(x.ndim))
        return Addressing(Layout(targets, x.ndim), x.shape, [sources], sources >= 0).gather(x)


def _count_before(mask: Array, batch_rank: int) -> Array:
    """How many cells are selected before each, in row-major order."""
    batch, cells = mask.shape[:batch_rank], math.prod(mask.shape[batch_rank:])
    flat = mask.reshape(*batch, cells).astype(_dtypes.counter(cells))
    return (lax.cumsum(flat, batch_rank) - flat).reshape(mask.shape)


def _count_before_in_shards(mask: Array, batch_rank: int, devices: int) -> Array:
    """The same, one axis at a time: flattening the axes would gather all but the first."""
    counts = mask.astype(_dtypes.counter(math.prod(mask.shape[batch_rank:])))
    before = jnp.zeros_like(counts)
    for axis in reversed(range(batch_rank, mask.ndim)):
        before += _sum_before(counts, axis, devices)
        counts = counts.sum(axis, counts.dtype, keepdims=True)
    return before


def _sum_before(counts: Array, axis: int, devices: int) -> Array:
    """XLA gathers the axis of a cumsum, so that runs within blocks that no even sharding cuts."""
    shape, size = counts.shape, counts.shape[axis]
    blocks = math.gcd(size, devices) if isinstance(size, int) else 1
    counts = counts.reshape(*shape[:axis], blocks, size // blocks, *shape[axis + 1 :])
    totals = counts.sum(axis + 1, counts.dtype, keepdims=True)
    pairs = (*shape[:axis], blocks, blocks, *shape[axis + 1 :])
    block, other = (lax.broadcasted_iota(np.int32, pairs, at) for at in (axis, axis + 1))
    none = np.zeros((), counts.dtype)
    # Every shard learns every block's offset from one sum, and then picks out its own.
    offsets = jnp.where(block < other, totals, none).sum(axis, counts.dtype, keepdims=True)
    own = jnp.where(block == other, offsets, none).sum(axis + 1, counts.dtype, keepdims=True)
    return (own + lax.cumsum(counts, axis + 1) - counts).reshape(shape)
