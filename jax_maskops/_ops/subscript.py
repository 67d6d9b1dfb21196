"""x[index] for any NumPy index, while it is traced."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_maskops import _dtypes
from jax_maskops._ops.boolean import COUNTS_DIFFER, MaskedView
from jax_maskops._ops.call import Address, Call, with_shape
from jax_maskops._ops.cellwise import applied, combined, combined_where
from jax_maskops._ops.counts import Condition, Length, pad_selection, require, selected_numbers
from jax_maskops._ops.region import Region, checked_start
from jax_maskops._plain.addressing import Addressing, coordinates
from jax_maskops._primitives.check import UNCHECKED, After
from jax_maskops._primitives.kernel import constant
from jax_maskops._shapes import numpy_index, rules
from jax_maskops._shapes.layout import Shape
from jax_maskops._shapes.numpy_index import Indices, Item, Mask, Plan, Shifted


class Index(NamedTuple):
    """What is static about one."""

    items: tuple[Item, ...]
    wrap: bool


class Counted(NamedTuple):
    """Values of which only the first are real, along an axis that counts from the end."""

    count: Length
    axis: int


class Subscript:
    """A mask that stands alone is used as it is (boolean.py). Beside other arrays, a mask becomes
    its coordinates, padded to a static size."""

    def __init__(self, call: Call, index: Index, x: Array, arrays: Sequence[Sequence[Array]]):
        self._call, self._index, self._x, self._arrays = call, index, x, arrays
        self._is_lone = numpy_index.has_lone_mask(index.items)
        self._masks = {
            at: arrays[at][0]
            for at, item in enumerate(index.items)
            if type(item) is Mask and item.selected is None
        }
        self._outline = self._plan(1)
        self._tokens: list[Array] = []  # of the checks that are not on the indices

    @property
    def has_unknown_length(self) -> bool:
        """Whether the length of `last_axis` is up to a mask."""
        return bool(self._masks) and self._outline.advanced_shape[-1:] in ((), (1,))

    @property
    def last_axis(self) -> int | None:
        """The result's last axis that comes from masks or index arrays, counted from the end."""
        plan = self._outline
        if self._is_lone:
            (mask,) = self._masks.values()
            return plan.selection_axis - (plan.layout.rank - max(mask.ndim, 1) + 1)
        last = plan.selection_axis + len(plan.advanced_shape) - 1
        return last - plan.layout.rank if plan.advanced_shape else None

    @functools.cached_property
    def length(self) -> Length:
        """The masks' counts, broadcast together."""
        first, *others = self._counts.values()
        for other in others:
            with _dtypes.allowing(first.value.dtype, other.value.dtype):
                value = jnp.where(first.value == 1, other.value, first.value)
            first = Length(value, jax.core.max_dim(first.most, other.most))
        return first

    def read(self, size: int | None, fill: Array | None, must_fit: bool = True) -> Array:
        """`size` is the length of `last_axis`, if that is unknown."""
        call, conditions = self._call, []
        fill = call.fill(fill, self._x.dtype)
        if size is not None and must_fit and not self._is_lone:
            message = f"size {size} is too small: the masks select {{}}"
            conditions.append(self.length.within(0, size, message))
        plan, region = self._resolved(size, conditions)
        if not self._is_lone:
            fill = (
                None
                if fill is None
                else self._row(fill, plan, region.address.update_shape(region.cells))
            )
            result = (
                region.cells
                if _is_whole(region.address)
                else call.read(region.address, region.cells, fill)
            )
            is_inside = region.is_inside
        else:
            assert size is not None
            view, is_inside = self._view(plan, region), self._all_inside(region)
            fill = None if fill is None else self._row(fill, plan, view.shape(size))
            result = view.selected(size, fill, must_fit)
        if is_inside is None:
            return result
        fill = jnp.zeros((), result.dtype) if fill is None else fill
        return call.fill_where(result, with_shape(~is_inside, (1,) * result.ndim), fill)

    def write(
        self, values: Array, reduce: str, unique: bool, counted: Counted | None = None
    ) -> Array:
        """x, with the values reduced into its cells."""
        if reduce == "subtract":
            reduce, values = "sum", lax.neg(values)
        if self._is_lone:
            if counted and counted.axis != self.last_axis:
                raise ValueError(
                    f"{self._call.name}: the values' selection is their axis {counted.axis}, but "
                    f"the mask's is axis {self.last_axis}; expected the same axis"
                )
            count = counted and counted.count
            return self._through_view(lambda view: view.updated(values, reduce, count))
        size, conditions = self._size_for(values, counted)
        _, region = self._resolved(size, conditions)
        shape, kept = region.address.update_shape(region.cells), None
        if counted:
            values, kept = self._real_values(values, counted, shape)
        values = with_shape(values, rules.aligned(self._call.name, "values", values.shape, shape))
        return self._put_back(region, self._written(region, values, reduce, unique, kept))

    def move(self, source: "Subscript", reduce: str, unique: bool) -> Array:
        """`write` of what the source reads."""
        dtype, axis = self._x.dtype, source.last_axis
        if not source.has_unknown_length:
            return self.write(source.read(None, None).astype(dtype), reduce, unique)
        assert axis is not None
        size = source.length.most
        if self.has_unknown_length:
            size = jax.core.min_dim(size, self.length.most)

        if self._is_lone and source._is_lone and not source._has_other_arrays:
            rows = source._view(*source._resolved(None, []))
            plan, region = self._resolved(None, [])
            view = self._view(plan, region)
            if view.can_look_up(rows):
                return self._put_back(
                    region, self._unviewed(region, view.looked_up(rows, reduce, size))
                )
        values = source.read(size, None, must_fit=False).astype(dtype)
        return self.write(values, reduce, unique, Counted(source.length, axis))

    def apply(self, function: Callable[[Array], Array], unique: bool) -> Array:
        """x, with a function of a scalar applied to each cell as often as it is named."""
        if self._is_lone:
            return self._through_view(
                lambda view: applied(self._call, function, view.view, view.mask)
            )
        size = self.length.most if self.has_unknown_length else None
        _, region = self._resolved(size, [])
        address, cells = region.address, region.cells
        if _is_whole(address):
            return self._put_back(region, applied(self._call, function, cells))
        layout, shapes = address.gather.layout, [index.shape for index in address.indices]
        if unique or layout.most_duplicates(shapes) == 1:
            named = address.read(constant(True, layout.per_row(cells.shape, shapes), np.bool_))
            named = None if address.gather.checked else named
            found = applied(self._call, function, address.read(cells), named)
            return self._put_back(region, address.write(cells, found, "assign", unique=unique))

        def in_turn(
            x: Array, indices: Array, updates: Array, numbers: Any, **options: Any
        ) -> Array:
            return lax.scatter_apply(
                x, indices, function, numbers, update_shape=updates.shape, **options
            )

        with _dtypes.allowing(*(index.dtype for index in address.indices)):
            places = Addressing(layout, cells.shape, address.indices, address.token)
            return self._put_back(region, places.scatter(in_turn, cells, np.zeros((), cells.dtype)))

    # Resolving the index.

    @functools.cached_property
    def _counts(self) -> dict[int, Length]:
        return {at: Length.of(self._call, mask) for at, mask in self._masks.items()}

    @property
    def _has_other_arrays(self) -> bool:
        return sum(map(len, self._arrays)) > len(self._masks)

    def _plan(self, size: int) -> Plan:
        items = list(self._index.items)
        for at in () if self._is_lone else self._masks:
            items[at] = Mask(self._masks[at].shape, size)
        return numpy_index.plan(self._call.name, self._x.shape, items, self._index.wrap)

    def _resolved(self, size: int | None, conditions: list[Condition]) -> tuple[Plan, Region]:
        """Checks every array in the index, and the conditions."""
        call, (items, wrap) = self._call, self._index
        plan, arrays, kept = self._outline, dict(enumerate(self._arrays)), None
        if self._masks and not self._is_lone:
            size = size if self.has_unknown_length else plan.advanced_shape[-1]
            assert size is not None
            plan, (found, kept) = self._plan(size), self._coordinates(size, conditions)
            arrays |= found
        owned = [
            (at, array)
            for at, item in enumerate(items)
            if isinstance(item, Indices | Mask) and not (self._is_lone and at in self._masks)
            for array in arrays[at]
        ]
        indices = [
            call.reshaped(own, shape)
            for (_, own), shape in zip(owned, plan.index_shapes, strict=True)
        ]
        padded = [place for place, (at, _) in enumerate(owned) if at in self._masks]
        address = call.address(
            plan.layout, plan.x_shape, indices, axes=plan.index_axes, padded=padded
        )
        if kept is not None:
            address = address.only(with_shape(kept, plan.index_shapes[padded[0]]), plan.x_shape)
        windows = [(item, *arrays[at]) for at, item in enumerate(items) if type(item) is Shifted]
        starts = {
            axis: checked_start(call, item, start, shown, plan.x_shape[axis], wrap)
            for (item, start), (axis, shown) in zip(windows, plan.shifted_axes, strict=True)
        }
        self._tokens += [start.token for start in starts.values()]
        return plan, Region(with_shape(self._x, plan.x_shape), address, starts)

    def _coordinates(
        self, size: int, conditions: list[Condition]
    ) -> tuple[dict[int, list[Array]], Array]:
        """Those of each mask, and where they are all real. A count of 1 broadcasts, as in NumPy."""
        message = "shape mismatch: a mask that selects {} cells does not broadcast with {} indices"
        length = self.length
        if not self.has_unknown_length:
            length = Length(jnp.asarray(size, np.int32), size)
        if len(self._masks) > 1 or not self.has_unknown_length:
            counts = self._counts.values()
            conditions = [
                *(own.equals(length, message, own.value == 1) for own in counts),
                *conditions,
            ]
        token, found, kept = require(self._call, conditions), {}, length.covers((size,), 0)
        self._tokens.append(token)
        for at, mask in self._masks.items():
            mask = with_shape(mask, mask.shape or (1,))
            numbers = selected_numbers(self._call, token, mask, size)
            with _dtypes.allowing(numbers.dtype):
                numbers = jnp.where(self._counts[at].value == 1, numbers[:1], numbers)
                found[at], kept = coordinates(numbers, mask.shape), kept & (numbers < mask.size)
        return found, kept

    def _view(self, plan: Plan, region: Region) -> MaskedView:
        assert plan.mask_axis is not None
        (mask,), address = self._masks.values(), region.address
        view = region.cells if _is_whole(address) else address.read(region.cells)
        return MaskedView(self._call, view, mask, plan.mask_axis, plan.selection_axis)

    # Reading.

    def _row(self, fill: Array, plan: Plan, shape: Shape) -> Array:
        """A fill value that broadcasts to one selected row, at the rank of the result."""
        first = plan.selection_axis
        last = first + (1 if self._is_lone else len(plan.advanced_shape))
        row = rules.aligned(self._call.name, "fill_value", fill.shape, shape[:first] + shape[last:])
        return with_shape(fill, row[:first] + (1,) * (last - first) + row[first:])

    def _all_inside(self, region: Region) -> Array | None:
        """For a lone mask, whose neighbours are integers and windows: they drop all or nothing."""
        address, cells = region.address, region.cells
        if address.gather.checked or not address.indices:
            return region.is_inside
        rows = address.gather.layout.per_row(cells.shape, [own.shape for own in address.indices])
        return address.read(constant(True, rows, np.bool_)).all()

    # Writing.

    def _size_for(
        self, values: Array, counted: Counted | None
    ) -> tuple[int | None, list[Condition]]:
        """The static size of an unknown length, and what the values ask of that length."""
        if not self.has_unknown_length:
            return None, []
        axis = self.last_axis
        assert axis is not None
        size = values.shape[axis] if values.ndim >= -axis else 1
        if counted and counted.axis == axis:
            return size, [counted.count.equals(self.length, COUNTS_DIFFER)]
        if size == 1:
            return self.length.most, []
        message = f"cannot assign {size} values along the masks' axis: the masks select {{}}"
        return size, [self.length.within(size, size, message)]

    def _real_values(self, values: Array, counted: Counted, shape: Shape) -> tuple[Array, Array]:
        """The values, cut or padded to the update space, and where they are real."""
        call, (count, axis) = self._call, counted
        if len(shape) < -axis:
            raise ValueError(
                f"{call.name}: cannot broadcast a selection of {values.ndim} axes to shape {shape}"
            )
        size, padding = shape[axis], [(0, 0, 0)] * values.ndim
        padding[axis] = (0, size - values.shape[axis], 0)
        kept = count.covers(shape, axis) & Length(jnp.asarray(values.shape[axis]), size).covers(
            shape, axis
        )
        if not (self.has_unknown_length and axis == self.last_axis):
            message = COUNTS_DIFFER.replace("cells {}", f"cells {size}")
            self._tokens.append(require(call, [count.within(size, size, message)]))
        values = lax.pad(values, np.zeros((), values.dtype), padding)
        return pad_selection(call, values, axis, count.value, jnp.ones((), values.dtype)), kept

    def _written(
        self, region: Region, values: Array, reduce: str, unique: bool, kept: Array | None
    ) -> Array:
        address, cells = region.address, region.cells
        if kept is not None and not address.indices:
            view = combined_where(self._call, reduce, address.read(cells), kept, values)
            return self._unviewed(region, view)
        if region.is_block and _is_whole(address):
            return combined(reduce, cells, values)
        address = address if kept is None else address.only(kept, cells.shape)
        if reduce not in ("divide", "power"):
            return address.write(cells, values, reduce, unique=unique)
        # As in JAX, the values that share a cell are multiplied first.
        shapes = [index.shape for index in address.indices]
        if not unique and address.gather.layout.most_duplicates(shapes) != 1:
            ones = constant(1, cells.shape, cells.dtype)
            values = address.read(address.write(ones, values, "prod", neutral_x=True))
        values = combined(reduce, address.read(cells), values)
        return address.write(cells, values, "assign", unique=unique)

    def _through_view(self, update: Callable[[MaskedView], Array]) -> Array:
        plan, region = self._resolved(None, [])
        return self._put_back(region, self._unviewed(region, update(self._view(plan, region))))

    def _unviewed(self, region: Region, view: Array) -> Array:
        address = region.address
        return view if _is_whole(address) else address.write(region.cells, view, "assign")

    def _put_back(self, region: Region, cells: Array) -> Array:
        x = with_shape(region.put_back(cells), self._x.shape)
        for token in self._tokens:  # x's gradient under a sum reads no index, but needs the checks
            x = x if token is UNCHECKED else After()(token, x)
        return x


def _is_whole(address: Address) -> bool:
    return all(target is not None and target.whole for target in address.gather.layout.targets)
