"""A layout and its indices as XLA's own gather and scatter."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jax_maskops import _dtypes
from jax_maskops._shapes.layout import Layout, Shape

ALL: Any = np.True_  # the mask that keeps every update


def positions(layout: Layout, index_shapes: Sequence[Shape]) -> Array:
    """Numbers the points along the scattered axes in row-major order."""
    full = layout.index_shape(index_shapes)
    shape = [size if axis in layout.scattered_axes else 1 for axis, size in enumerate(full)]
    dtype = _dtypes.counter(layout.most_duplicates(index_shapes))
    total = lax.full(shape, 0, dtype)
    for axis in layout.scattered_axes:
        total = total * jnp.asarray(shape[axis], dtype) + lax.broadcasted_iota(dtype, shape, axis)
    return total


def coordinates(numbers: Array, shape: Sequence[int]) -> list[Array]:
    """Of row-major numbers. One past the end gives a first coordinate that is out of range."""
    found = []
    for size in reversed(shape[1:]):
        divisor = jnp.asarray(size, numbers.dtype)
        found.append(lax.rem(numbers, divisor))
        numbers = lax.div(numbers, divisor)
    return [numbers, *reversed(found)][: len(shape)]


def resolved(index: Array, bound: int, wrap: bool) -> tuple[Array, Array]:
    """The index counted from the front, and where it is in range. Elsewhere it stays outside."""
    dtype = _dtypes.counter(bound)
    size = max(index.dtype.itemsize, dtype.itemsize)
    index = index.astype(f"{index.dtype.kind}{size}")
    if wrap and index.dtype.kind == "i":
        index = jnp.where(index < 0, index + bound, index)
    inside = index.astype(f"u{size}") < jnp.asarray(bound, f"u{size}")
    if size > dtype.itemsize:
        index = jnp.where(inside, index, jnp.asarray(bound, index.dtype))
    return index.astype(dtype), inside


def in_range(index: Array, bound: int, wrap: bool, keep: Array) -> Array:
    """The index counted from the front, or `bound` where it is out of range or not to be kept."""
    index, inside = resolved(index, bound, wrap)
    return jnp.where(keep & inside, index, jnp.asarray(bound, index.dtype))


def _listed(array: Array, rank: int) -> Array:
    """With its first axes as one. Fused with its neighbours, that reshape would slow them down."""
    if rank == 1:
        return array
    shape = (math.prod(array.shape[:rank]), *array.shape[rank:])
    return lax.optimization_barrier(lax.optimization_barrier(array).reshape(shape))


class Addressing:
    """Whole axes become XLA's batch and window dimensions, which it partitions without traffic.

    With `flat`, a scatter reshapes its operands to what XLA's CPU code runs fastest.
    """

    def __init__(
        self,
        layout: Layout,
        x_shape: Shape,
        indices: Sequence[Array],
        keep: Array,
        flat: bool = False,
    ):
        index_shapes = [index.shape for index in indices]
        varying = layout.index_shape(index_shapes)
        self.shape = layout.update_shape(x_shape, index_shapes)
        self._x_shape, self._flat = x_shape, flat
        components, self.kept, self._keep = {}, keep, keep
        for axis, index in zip(layout.indexed_axes, indices, strict=True):
            components[axis], inside = resolved(index, x_shape[axis], layout.wrap)
            self.kept &= inside
        self._indexed_axes, self._components = layout.indexed_axes, components
        self._batch, self._windows = {}, {}
        for axis, window in layout.windows.items():
            constant = varying[window.axis] == 1
            if window.whole and not constant:
                self._batch[axis] = window.axis
                continue
            along = [1] * layout.rank
            if constant and window.step == 1:
                self._windows[axis] = window.axis
            else:
                along[window.axis] = self.shape[window.axis]
            if not window.whole:
                ramp = lax.broadcasted_iota(_dtypes.counter(x_shape[axis]), along, window.axis)
                components[axis] = window.start + window.step * ramp

        window_axes = tuple(self._windows.values())
        kept = [axis for axis in range(layout.rank) if axis not in window_axes]
        self._numbers = (
            window_axes,
            tuple(sorted(axis for axis in components if axis not in self._windows)),
            tuple(components),
            tuple(self._batch),
            tuple(kept.index(axis) for axis in self._batch.values()),
        )

    @property
    def _empty(self) -> bool:
        return 0 in self.shape or 0 in self._x_shape

    def _indices(self, components: dict[int, Array]) -> Array:
        windows = tuple(self._windows.values())
        shape = tuple(size for axis, size in enumerate(self.shape) if axis not in windows)
        columns = [jnp.broadcast_to(lax.squeeze(c, windows), shape) for c in components.values()]
        return jnp.stack(columns, -1) if columns else jnp.zeros((*shape, 0), np.int32)

    def _kept_components(self) -> dict[int, Array]:
        """With one index out of range, which is enough to drop an update, where it is not kept."""
        if self._keep is ALL or not self._indexed_axes:
            return self._components
        axis = self._indexed_axes[0]
        first = self._components[axis]
        return self._components | {axis: jnp.where(self._keep, first, first.dtype.type(-1))}

    def gather(self, x: Array, checked: bool = False) -> Array:
        """With `checked`, it does not matter what a bad index reads, which is the nearest cell."""
        if self._empty:
            return jnp.zeros(self.shape, x.dtype)
        sizes = [
            self.shape[self._windows[at]] if at in self._windows else 1 for at in range(x.ndim)
        ]
        numbers = lax.GatherDimensionNumbers(*self._numbers)
        # Its mode "fill" would test several indices in a pass of its own.
        components = self._kept_components() if checked else self._components
        read = lax.gather(x, self._indices(components), numbers, sizes, mode="clip")
        return read if checked else jnp.where(self.kept, read, np.zeros((), x.dtype))

    def scatter(
        self, combine: Callable[..., Array], x: Array, updates: ArrayLike, unique: bool = False
    ) -> Array:
        """`combine` is one of lax's scatters. With `unique`, a GPU needs no atomics."""
        if self._empty:
            return x
        combine = functools.partial(combine, unique_indices=unique, mode="drop")
        updates = jnp.broadcast_to(updates, self.shape)
        if self._flat:
            return self._scatter_flat(combine, x, updates)
        numbers = lax.ScatterDimensionNumbers(*self._numbers)
        return combine(x, self._indices(self._kept_components()), updates, numbers)

    def _scatter_flat(self, combine: Callable[..., Array], x: Array, updates: Array) -> Array:
        """One list of rows, with one index for neighbouring axes of x that have no window.

        XLA would copy the updates of any other scatter into such a list, and stack its indices.
        """
        windows = self._windows
        starts = [at for at in range(x.ndim) if not at or at in windows or at - 1 in windows]
        groups = [range(*ends) for ends in itertools.pairwise([*starts, x.ndim])]
        places = {
            at: self._place(axes)
            for at, axes in enumerate(groups)
            if axes[0] not in windows or axes[0] in self._components
        }
        rank = len(self.shape) - len(windows)
        rows = jnp.moveaxis(updates, tuple(windows.values()), range(rank, len(self.shape)))
        indices, rows = (_listed(array, rank) for array in (self._indices(places), rows))
        pointed = tuple(at for at, axes in enumerate(groups) if axes[0] not in windows)
        numbers = lax.ScatterDimensionNumbers(tuple(range(1, rows.ndim)), pointed, tuple(places))
        merged = x.reshape([math.prod(x.shape[axis] for axis in axes) for axes in groups])
        return combine(merged, indices, rows, numbers).reshape(x.shape)

    def _place(self, axes: range) -> Array:
        """In row-major order along these axes of x. A dropped update's is out of range."""
        dtype = _dtypes.counter(math.prod(self._x_shape[axis] for axis in axes))
        total, components = jnp.zeros((), dtype), dict(self._kept_components())
        for axis, along in self._batch.items():
            ramp = [size if at == along else 1 for at, size in enumerate(self.shape)]
            components[axis] = lax.broadcasted_iota(dtype, ramp, along)
        for axis in axes:
            total = total * dtype.type(self._x_shape[axis]) + components[axis].astype(dtype)
        may_alias = len(axes) > 1 and not set(axes).isdisjoint(self._indexed_axes)
        return jnp.where(self.kept, total, dtype.type(-1)) if may_alias else total

    def scatter_once(self, shape: Shape, updates: Array) -> Array:
        """Zeros, overwritten at targets that are all different.

        XLA gathers the shards of an overwrite but combines those of a sum, so this adds up bits.
        """
        dtype = updates.dtype
        if dtype.kind == "c":
            return lax.complex(*(self.scatter_once(shape, p) for p in (updates.real, updates.imag)))
        bits = updates.view(f"u{dtype.itemsize}")
        return self.scatter(lax.scatter_add, jnp.zeros(shape, bits.dtype), bits).view(dtype)
