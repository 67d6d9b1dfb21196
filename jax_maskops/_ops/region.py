"""Applies the starts of windows, where those are arguments of the program."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_maskops import _dtypes
from jax_maskops._ops.call import Address, Call, clipped, with_shape
from jax_maskops._plain.addressing import resolved
from jax_maskops._primitives.check import UNCHECKED, After
from jax_maskops._primitives.statuses import Range
from jax_maskops._shapes.layout import Layout, Window, is_sparse
from jax_maskops._shapes.numpy_index import Shifted


class Start(NamedTuple):
    """The lowest position of a window, and whether the window is inside x, unless that is sure."""

    position: Array
    is_inside: Array | None = None
    token: Array = UNCHECKED


def checked_start(
    call: Call, item: Shifted, given: Array, axis: int, size: int, wrap: bool
) -> Start:
    """As in JAX, a window that is partly outside x is dropped or moved as a whole."""
    room = size - item.span
    if isinstance(room, int) and room < 0:
        raise IndexError(
            f"{call.name}: jax.ds spans {item.span} cells, but axis {axis} has size {size}"
        )
    if not item.is_given or call.is_known_within(given, 0, room):
        return Start(given)
    with _dtypes.allowing(given.dtype, _dtypes.counter(size)):
        if call.options.mode == "clip":
            inside = resolved(clipped(given, -size * wrap, room), size, wrap)[0]
            return Start(inside)  # where it still juts out, `Region` moves it back
        position = resolved(given, size, wrap)[0]
        is_inside = resolved(position, room + 1, False)[1]
        offender = jnp.where(is_inside, np.zeros((), given.dtype), given)
    message = f"jax.ds({{}}, {item.length}) is out of range for axis {axis} with size {size}"
    token = call.check([offender], [Range(0, 0, message)])
    return Start(After()(token, position), None if call.options.raises else is_inside, token)


class Region:
    """`cells` and `address` name what the given address would, once its windows are shifted.

    `cells` is the block of x that the windows span. If that is much more than they name, it is all
    of x, and the windows become index arrays. It is all dropped where `is_inside` is false.
    """

    def __init__(self, x: Array, address: Address, starts: Mapping[int, Start]):
        self.cells, self.address, self._x = x, address, x
        self.is_block, self.is_inside = False, None
        if not starts:
            return
        layout, starts = address.gather.layout, dict(starts)
        if not layout.scattered_axes:  # integers are windows of one cell
            for axis, index in zip(layout.indexed_axes, address.indices, strict=True):
                with _dtypes.allowing(index.dtype, _dtypes.counter(x.shape[axis])):
                    position, inside = resolved(with_shape(index, ()), x.shape[axis], layout.wrap)
                position = After()(address.token, position)
                starts[axis] = Start(position, None if address.gather.checked else inside)
        if conditions := [own.is_inside for own in starts.values() if own.is_inside is not None]:
            self.is_inside = functools.reduce(jnp.logical_and, conditions)

        block = [
            (1 if at in starts else size) if window is None else _span(window, size)
            for at, (window, size) in enumerate(zip(layout.targets, x.shape, strict=True))
        ]
        few = is_sparse(math.prod(block), math.prod(address.update_shape(x)))
        if few or 0 in x.shape or jax.typeof(x).sharding.mesh.explicit_axes:  # cannot be cut
            self.address = self._with_index_arrays(starts)
        else:
            self._cut(starts, block)

    def read(self) -> Array:
        return self.cells if self.address.is_whole else self.address.read(self.cells)

    def overwritten(self, values: Array, unique: bool = False) -> Array:
        """`cells`, with new values for all that `read` gives."""
        if self.address.is_whole:
            return values
        return self.address.write(self.cells, values, "assign", unique=unique)

    def put_back(self, cells: Array) -> Array:
        """x, given a new value for `cells`."""
        if not self.is_block:
            return cells
        if self.is_inside is not None:
            cells = jnp.where(self.is_inside, cells, self.cells)
        with _dtypes.allowing(self._corner[0].dtype):
            block = with_shape(cells, self._block)
            return lax.dynamic_update_slice(
                self._x, block, self._corner, allow_negative_indices=False
            )

    def _cut(self, starts: Mapping[int, Start], block: Sequence[int]) -> None:
        address, layout = self.address, self.address.gather.layout
        dtype = _dtypes.counter(max((n for n in self._x.shape if isinstance(n, int)), default=0))
        lows = {axis: _lowest(window) for axis, window in layout.windows.items()}
        with _dtypes.allowing(dtype):
            self._corner = [
                starts[at].position.astype(dtype)
                if at in starts
                else jnp.asarray(lows.get(at, 0), dtype)
                for at in range(len(block))
            ]
            cells = lax.dynamic_slice(self._x, self._corner, block, allow_negative_indices=False)
        kept = [at for at, own in enumerate(layout.targets) if own is not None or at not in starts]
        targets = tuple(_from_lowest(layout.targets[at]) for at in kept)
        gather = dataclasses.replace(
            address.gather, layout=Layout(targets, layout.rank, layout.wrap)
        )
        self.address = Address(gather, address.token, address.indices if None in targets else [])
        self.cells = with_shape(cells, tuple(block[at] for at in kept))
        self.is_block, self._block = True, tuple(block)

    def _with_index_arrays(self, starts: Mapping[int, Start]) -> Address:
        address, layout = self.address, self.address.gather.layout
        indices = dict(zip(layout.indexed_axes, address.indices, strict=True))
        for axis in starts.keys() - indices.keys():
            window, size = layout.windows[axis], self._x.shape[axis]
            shape = [window.size if at == window.axis else 1 for at in range(layout.rank)]
            dtype = _dtypes.counter(size)
            with _dtypes.allowing(dtype):
                lowest = clipped(starts[axis].position.astype(dtype), 0, size - _span(window, size))
                ramp = lax.broadcasted_iota(dtype, shape, window.axis)
                indices[axis] = lowest + window.start + window.step * ramp
        targets = tuple(None if at in indices else own for at, own in enumerate(layout.targets))
        gather = dataclasses.replace(
            address.gather, layout=dataclasses.replace(layout, targets=targets)
        )
        address = Address(gather, address.token, [indices[axis] for axis in sorted(indices)])
        return address if self.is_inside is None else address.only(self.is_inside, self._x.shape)


def _span(window: Window, size: int) -> int:
    return size if window.size is None else Shifted(window.size, window.step).span


def _lowest(window: Window) -> int:
    return window.start + (0 if window.step > 0 else window.step * ((window.size or 1) - 1))


def _from_lowest(window: Window | None) -> Window | None:
    """The same cells, in a block that they span."""
    if window is None or window.step == 1:
        return window and Window(window.axis)
    return window._replace(start=window.start - _lowest(window))
