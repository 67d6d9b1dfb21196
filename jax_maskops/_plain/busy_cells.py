"""A long float32 sum into a large x, in which only a few cells can get very many terms."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_maskops import _dtypes
from jax_maskops._plain.addressing import ALL, Addressing
from jax_maskops._plain.targets import Targets
from jax_maskops._shapes.layout import Shape

NARROW_ROW = 16  # elements; for shorter rows, a second scatter costs as much as the first
SAMPLE_STRIDE = 1 << 11  # a cell with 65,536 terms is sampled 32 times on average
BUSY_SAMPLES = 16  # from this many on, a cell's terms are summed apart
MOST_SEARCH_STEPS = 17  # enough for the sample of a symbolic size, which has 32 bits


def add(targets: Targets, x: Array, updates: Array) -> Array:
    """One scatter, unless a sample of the indices shows cells that get very many updates."""
    axis = targets.layout.scattered_axes[0]
    stacked = lax.optimization_barrier(targets.stacked())  # or XLA computes it for each branch
    size = BUSY_SAMPLES * (targets.most_duplicates // (SAMPLE_STRIDE * BUSY_SAMPLES) + 1)
    sample = lax.sort(_sample(targets, stacked, size), axis, is_stable=False)
    is_kept = sample < math.prod(targets.bounds)
    is_busy = is_kept & (sample == jnp.roll(sample, BUSY_SAMPLES - 1, axis))
    return lax.cond(
        is_busy.any(),
        lambda x: _with_busy_cells_apart(targets.unstacked(stacked), x, updates, sample),
        lambda x: targets.unstacked(stacked).cells.scatter(lax.scatter_add, x, updates),
        x,
    )


def _with_busy_cells_apart(targets: Targets, x: Array, updates: Array, sample: Array) -> Array:
    """Sums the updates of some cells in lanes of their own, and then adds those to the cells.

    Every BUSY_SAMPLES-th number of the sorted sample names such a cell and gives it as many lanes.
    So each busy cell is among these owners, and has lanes in proportion to its updates.
    """
    axis = targets.layout.scattered_axes[0]
    owners = _in_groups(sample, axis).min(axis + 1)
    first, past = (_search(targets, owners, numbers) for numbers in (owners, owners + 1))
    # An owner's share is its first lane, and in the low bits, the logarithm of how many it uses.
    shares = ((first * BUSY_SAMPLES) << 5) + 31 - lax.clz((past - first) * BUSY_SAMPLES)
    into_lanes = _into_one_table if _has_few_narrow_rows(targets) else _into_x_and_lanes
    x, lanes = into_lanes(targets, x, updates, owners, shares)
    parts = split_digits(_in_groups(lanes, axis).sum(axis + 1))
    to_first = _along(targets, parts[0].shape, first)
    totals = sum(to_first.scatter(lax.scatter_add, jnp.zeros_like(part), part) for part in parts)
    return targets.numbered(owners).cells.scatter(lax.scatter_add, x, totals)


def _has_few_narrow_rows(targets: Targets) -> bool:
    if not targets.is_static:
        return False
    is_narrow = math.prod(targets.update_shape) < NARROW_ROW * math.prod(targets.index_shape)
    return is_narrow and math.prod(targets.bounds) <= targets.most_duplicates


def _into_x_and_lanes(
    targets: Targets, x: Array, updates: Array, owners: Array, shares: Array
) -> tuple[Array, Array]:
    """Two scatters, each of which drops the updates of the other. Neither passes over x."""
    numbers = targets.numbers()
    place = _search(targets, owners, numbers)
    is_owned = _look_up(targets, owners, place) == numbers
    lane = jnp.where(is_owned, _lane(targets, _look_up(targets, shares, place)), np.int32(-1))
    lanes = _sums(targets, lane, updates, _length(targets, owners) * BUSY_SAMPLES)
    return targets.only(lane < 0).cells.scatter(lax.scatter_add, x, updates), lanes


def _into_one_table(
    targets: Targets, x: Array, updates: Array, owners: Array, shares: Array
) -> tuple[Array, Array]:
    """One scatter into the lanes and a row for each cell, which is a share of one lane."""
    axis, cells = targets.layout.scattered_axes[0], math.prod(targets.bounds)
    count = _length(targets, owners) * BUSY_SAMPLES
    dtype = _dtypes.counter((count + cells) << 5)
    # The number after the last cell's is that of dropped updates.
    own = lax.broadcasted_iota(dtype, _with_length(targets, owners.shape, cells + 1), axis)
    table = _along(targets, own.shape, owners).scatter(
        lax.scatter, (own + count) << 5, shares.astype(dtype)
    )
    lane = _lane(targets, _look_up(targets, table, targets.numbers()))
    lanes, rows = jnp.split(_sums(targets, lane, updates, count + cells), [count], axis)
    every_cell = targets.numbered(lax.slice_in_dim(own, 0, cells, axis=axis))
    total = every_cell.cells.scatter(lax.scatter_add, x, rows)
    return jnp.where(total == x, x, total), lanes  # adding 0 flushes a subnormal number


def _lane(targets: Targets, shares: Array) -> Array:
    """For each update, one of its share's lanes. Multiples of the golden ratio spread evenly."""
    spread = (targets.positions.astype(np.uint32) * np.uint32(0x9E3779B1)) >> 1
    return (shares >> 5) + (spread >> (31 - (shares & 31)).astype(np.uint32)).astype(shares.dtype)


def _sums(targets: Targets, places: Array, updates: Array, length: int) -> Array:
    zeros = jnp.zeros(_with_length(targets, targets.update_shape, length), updates.dtype)
    return _along(targets, zeros.shape, places).scatter(lax.scatter_add, zeros, updates)


def split_digits(sums: Array) -> list[Array]:
    """Their leading bits and the rest. Each adds up with little rounding, and counts with none."""
    if sums.dtype == np.complex64:
        return list(map(lax.complex, split_digits(sums.real), split_digits(sums.imag)))
    leading = (sums.view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)
    leading = jnp.where(jnp.isfinite(sums), leading, np.float32(0))
    return [leading, sums - leading]


def _sample(targets: Targets, stacked: Array, size: int) -> Array:
    """Numbers of cells, from uneven positions so that no period in the indices can hide one."""
    shape = _with_length(targets, (1,) * targets.layout.rank, size)
    dtype = _dtypes.counter(targets.most_duplicates)
    ramp = lax.broadcasted_iota(dtype, shape, targets.layout.scattered_axes[0])
    stride = jnp.asarray(jax.core.max_dim(targets.most_duplicates // size, 1), dtype)
    places = ramp * stride + _scattered_below(ramp, stride)
    sampled = targets.among(stacked.shape, places[..., None]).cells.gather(stacked, checked=True)
    return targets.unstacked(sampled).numbers()


def _scattered_below(positions: Array, limit: Array) -> Array:
    """A number in [0, limit) for each position, with no pattern that real indices would share."""
    bits = positions.astype(np.uint32) * np.uint32(0x9E3779B1)
    bits = (bits ^ (bits >> np.uint32(15))) * np.uint32(0x85EBCA6B)
    fraction = (bits >> np.uint32(9)).astype(np.int32).astype(np.float32) * np.float32(2**-23)
    return jnp.minimum((fraction * limit.astype(np.float32)).astype(limit.dtype), limit - 1)


def _search(targets: Targets, ordered: Array, numbers: Array) -> Array:
    """How many of the ordered numbers are smaller than each."""
    size = _length(targets, ordered)
    place = jnp.zeros(numbers.shape, np.int32)
    for bit in reversed(range(size.bit_length() if isinstance(size, int) else MOST_SEARCH_STEPS)):
        further = place + np.int32(1 << bit)
        is_smaller = _look_up(targets, ordered, further - np.int32(1)) < numbers
        place = jnp.where((further <= size) & is_smaller, further, place)
    return place


def _look_up(targets: Targets, table: Array, places: Array) -> Array:
    """A place past the end reads the last one."""
    return _along(targets, table.shape, places).gather(table, checked=True)


def _along(targets: Targets, shape: Shape, places: Array) -> Addressing:
    """Addresses an array of the update space that has length 1 along later scattered axes."""
    later = targets.layout.scattered_axes[1:]
    layout = targets.among(shape, places).layout
    return Addressing(layout, shape, [places, *[jnp.zeros_like(places)] * len(later)], ALL)


def _with_length(targets: Targets, shape: Shape, length: int) -> Shape:
    """With `length` along the first scattered axis, and 1 along the others."""
    first, *later = targets.layout.scattered_axes
    return tuple(length if at == first else 1 if at in later else n for at, n in enumerate(shape))


def _in_groups(array: Array, axis: int) -> Array:
    before, size, after = array.shape[:axis], array.shape[axis], array.shape[axis + 1 :]
    return array.reshape(*before, size // BUSY_SAMPLES, BUSY_SAMPLES, *after)


def _length(targets: Targets, array: Array) -> int:
    return array.shape[targets.layout.scattered_axes[0]]
