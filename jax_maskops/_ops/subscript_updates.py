"""Updates of x[index]. Each returns the new x."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_maskops import _dtypes
from jax_maskops._ops.boolean import COUNTS_DIFFER
from jax_maskops._ops.call import Call, clipped, with_shape
from jax_maskops._ops.cellwise import applied, combined, combined_where
from jax_maskops._ops.counts import Condition, Length, pad_selection
from jax_maskops._ops.region import Region
from jax_maskops._ops.subscript import Subscript
from jax_maskops._plain.addressing import Addressing
from jax_maskops._primitives.kernel import constant
from jax_maskops._primitives.statuses import Range
from jax_maskops._shapes import rules
from jax_maskops._shapes.layout import Shape


class RealValues(NamedTuple):
    """Only so many of an update's values are real, along an axis that counts from the end."""

    length: Length
    axis: int


def first_values(target: Subscript, values: Array, count: Array) -> RealValues:
    """For the argument `count`."""
    name, axis = target.call.name, target.last_axis
    if count.ndim:
        raise ValueError(f"{name}: count has shape {count.shape}; expected a scalar")
    if axis is None:
        raise ValueError(f"{name}: count is given, but the index has no mask or index array")
    if values.ndim < -axis:
        raise ValueError(f"{name}: values has shape {values.shape}, and no axis to count along")
    size = values.shape[axis]
    target.require((count, Range(0, size, f"count {{}} does not fit {size} values")))
    with _dtypes.allowing(count.dtype, _dtypes.counter(size)):
        return RealValues(Length(clipped(count, 0, size).astype(_dtypes.counter(size)), size), axis)


def write(
    target: Subscript, values: Array, reduce: str, unique: bool, real: RealValues | None = None
) -> Array:
    call = target.call
    if reduce == "subtract":
        reduce, values = "sum", lax.neg(values)
    if target.has_lone_mask:
        if real and real.axis != target.last_axis:
            raise ValueError(
                f"{call.name}: the values' selection is their axis {real.axis}, but the mask's is "
                f"axis {target.last_axis}; expected the same axis"
            )
        region = target.region()
        view = target.view(region).updated(values, reduce, real.length if real else None)
        return target.put_back(region, region.overwritten(view))

    region, kept = target.region(*_size_for(target, values, real)), None
    shape = region.address.update_shape(region.cells)
    if real:
        values, kept = _fitted(target, values, real, shape)
    values = with_shape(values, rules.aligned(call.name, "values", values.shape, shape))
    return target.put_back(region, _reduced(call, region, values, reduce, unique, kept))


def move(target: Subscript, source: Subscript, reduce: str, unique: bool) -> Array:
    """`write` of what the source reads."""
    dtype, axis = target.x.dtype, source.last_axis
    if axis is None or not source.has_unknown_length:
        return write(target, source.read(None, None).astype(dtype), reduce, unique)
    size = source.length.most
    if target.has_unknown_length:
        size = jax.core.min_dim(size, target.length.most)
    if target.has_lone_mask and source.has_only_a_mask:
        region = target.region()
        view, rows = target.view(region), source.view(source.region())
        if view.can_look_up(rows):
            return target.put_back(region, region.overwritten(view.looked_up(rows, reduce, size)))
    values = source.read(size, None, must_fit=False).astype(dtype)
    return write(target, values, reduce, unique, RealValues(source.length, axis))


def apply(target: Subscript, function: Callable[[Array], Array], unique: bool) -> Array:
    """A function of a scalar, at each cell as often as it is named."""
    call, region = (
        target.call,
        target.region(target.length.most if target.has_unknown_length else None),
    )
    address, cells = region.address, region.cells
    if target.has_lone_mask:
        view = target.view(region)
        return target.put_back(
            region, region.overwritten(applied(call, function, view.view, view.mask))
        )
    if unique or not address.may_repeat:
        kept = None if address.gather.checked or not address.indices else address.is_kept(cells)
        return target.put_back(
            region, region.overwritten(applied(call, function, region.read(), kept), unique)
        )

    def in_turn(x: Array, indices: Array, updates: Array, numbers: Any, **options: Any) -> Array:
        return lax.scatter_apply(
            x, indices, function, numbers, update_shape=updates.shape, **options
        )

    with _dtypes.allowing(*(index.dtype for index in address.indices)):
        places = Addressing(address.gather.layout, cells.shape, address.indices, address.token)
        return target.put_back(region, places.scatter(in_turn, cells, np.zeros((), cells.dtype)))


def _size_for(
    target: Subscript, values: Array, real: RealValues | None
) -> tuple[int | None, list[Condition]]:
    """The static size of an unknown length, and what the values ask of that length."""
    if (axis := target.last_axis) is None or not target.has_unknown_length:
        return None, []
    size = values.shape[axis] if values.ndim >= -axis else 1
    if real and real.axis == axis:
        return size, [real.length.equals(target.length, COUNTS_DIFFER)]
    if size == 1:
        return target.length.most, []
    message = f"cannot assign {size} values along the masks' axis: the masks select {{}}"
    return size, [target.length.within(size, size, message)]


def _fitted(
    target: Subscript, values: Array, real: RealValues, shape: Shape
) -> tuple[Array, Array]:
    """The values, cut or padded to the update space, and where they are real."""
    call, (length, axis) = target.call, real
    if len(shape) < -axis:
        raise ValueError(
            f"{call.name}: cannot broadcast a selection of {values.ndim} axes to shape {shape}"
        )
    size, padding = shape[axis], [(0, 0, 0)] * values.ndim
    if not (target.has_unknown_length and axis == target.last_axis):
        target.require(length.equals(Length.known(size), COUNTS_DIFFER))
    kept = length.covers(shape, axis) & Length.known(values.shape[axis]).covers(shape, axis)
    padding[axis] = (0, size - values.shape[axis], 0)
    values = lax.pad(values, np.zeros((), values.dtype), padding)
    # Padding must not put a NaN in its own gradient.
    return pad_selection(call, values, axis, length.value, jnp.ones((), values.dtype)), kept


def _reduced(
    call: Call, region: Region, values: Array, reduce: str, unique: bool, kept: Array | None
) -> Array:
    """The region's new cells."""
    address, cells = region.address, region.cells
    if kept is not None and not address.indices:
        return region.overwritten(combined_where(call, reduce, region.read(), kept, values))
    if region.is_block and address.is_whole:
        return combined(reduce, cells, values)
    address = address if kept is None else address.only(kept, cells.shape)
    if reduce not in ("divide", "power"):
        return address.write(cells, values, reduce, unique=unique)
    if address.may_repeat and not unique:  # as in JAX, a cell's values are multiplied first
        ones = constant(1, cells.shape, cells.dtype)
        values = address.read(address.write(ones, values, "prod", neutral_x=True))
    return address.write(
        cells, combined(reduce, address.read(cells), values), "assign", unique=unique
    )
