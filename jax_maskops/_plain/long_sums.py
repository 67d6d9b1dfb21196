"""Float32 sums that do not stall, however many terms share a cell, without a wider type."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jax_maskops import _cpu
from jax_maskops._plain import busy_cells
from jax_maskops._plain.addressing import Addressing
from jax_maskops._plain.targets import Targets
from jax_maskops._shapes.layout import Layout, Shape, Window, even_divisor

# Up to this many terms, a float32 sum is left to one scatter. It errs by about 1e-5, and by at most
# 1e-3 if all the terms are equal and share a cell.
LONG_SUM = 1 << 16
EXACT_COUNT = 1 << 24  # float32 holds every integer up to here
SHORT_BLOCK = _cpu.most_roundings  # terms; even equal ones then sum within 1e-4
UPDATES_PER_PARTIAL_SUM = 4  # with fewer, the blocks' tables would cost as much as the scatter
# Beside rows of this many elements a sample of the indices costs little, so tables must cost less.
WIDE_ROW, WIDE_UPDATES_PER_PARTIAL_SUM = 4, 32


def add(targets: Targets, x: Array, updates: Array, devices: int) -> Array:
    """x with the updates added. XLA may divide them between as many as `devices`."""
    terms = targets.most_duplicates
    is_short = isinstance(terms, int) and terms <= LONG_SUM
    if is_short or x.dtype not in (np.float32, np.complex64):
        return targets.cells.scatter(lax.scatter_add, x, updates)
    for longest in (SHORT_BLOCK, LONG_SUM):
        if blocks := _cheap_blocks(targets, longest, devices):
            return _by_blocks(targets, x, updates, blocks)
    return busy_cells.add(targets, x, updates)


class Blocks(NamedTuple):
    """A block has `length` places along a scattered axis, and all those of the later ones."""

    axis: int
    length: int


def _cheap_blocks(targets: Targets, longest: int, devices: int) -> Blocks | None:
    """Blocks that no even sharding cuts, if x is small enough to have a copy for each."""
    shape, inner = targets.update_shape, 1
    if not targets.is_static:
        return None
    for axis in reversed(targets.layout.scattered_axes):
        if inner * shape[axis] > longest:
            break
        inner *= shape[axis]
    length = even_divisor(shape[axis], longest // inner, devices)
    partial_sums = targets.most_duplicates // (length * inner) * math.prod(targets.x_shape)
    is_wide = math.prod(shape) >= WIDE_ROW * math.prod(targets.index_shape)
    least = (
        WIDE_UPDATES_PER_PARTIAL_SUM if is_wide and longest == LONG_SUM else UPDATES_PER_PARTIAL_SUM
    )
    is_cheap = least * partial_sums <= math.prod(shape)
    return Blocks(axis, length) if is_cheap else None


def _by_blocks(targets: Targets, x: Array, updates: Array, blocks: Blocks) -> Array:
    """Each block of updates is summed into a table of its own, and then the tables are."""
    axis, layout = blocks.axis, targets.layout

    def split(shape: Shape) -> Shape:
        length = min(shape[axis], blocks.length)
        return (*shape[:axis], shape[axis] // length, length, *shape[axis + 1 :])

    def cut(array: Array) -> Array:
        return array.reshape(split(array.shape)) if array.ndim else array

    shape = split(targets.update_shape)
    outer = [at for at in layout.scattered_axes if at <= axis and shape[at] > 1]
    own = [w and w._replace(axis=w.axis + (w.axis > axis)) for w in layout.targets]
    first = layout.indexed_axes[0]
    own[first:first] = map(Window, outer)
    sizes = (*x.shape[:first], *(shape[at] for at in outer), *x.shape[first:])
    layout = Layout(tuple(own), layout.rank + 1, layout.wrap)
    cells = Addressing(
        layout, sizes, list(map(cut, targets.indices)), cut(targets.keep), targets.flat
    )
    tables = cells.scatter(lax.scatter_add, jnp.zeros(sizes, x.dtype), cut(updates))
    parts = busy_cells.split_digits(tables) if targets.most_duplicates > EXACT_COUNT else [tables]
    return plus_totals(x, sum(part.sum(range(first, first + len(outer))) for part in parts))


def plus_totals(x: Array, totals: ArrayLike) -> Array:
    return jnp.where(totals == 0, x, x + totals)  # adding 0 would flush a subnormal number
