"""x[index] for any NumPy index, while it is traced: its checked cells, and how they are read."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jax_maskops import _dtypes
from jax_maskops._ops.boolean import MaskedView
from jax_maskops._ops.call import Call, with_shape
from jax_maskops._ops.counts import Condition, Length, require, selected_numbers
from jax_maskops._ops.region import Region, checked_start
from jax_maskops._plain.addressing import coordinates
from jax_maskops._primitives.check import UNCHECKED, After
from jax_maskops._shapes import numpy_index, rules
from jax_maskops._shapes.layout import Shape
from jax_maskops._shapes.numpy_index import Indices, Item, Mask, Plan, Shifted


class Index(NamedTuple):
    """What is static about one."""

    items: tuple[Item, ...]
    wrap: bool


class Subscript:
    """A lone mask is used as it is, on a view of x (boolean.py). Beside other arrays, a mask
    becomes its coordinates, padded to a static size."""

    def __init__(self, call: Call, index: Index, x: Array, arrays: Sequence[Sequence[Array]]):
        self.call, self.x, self._index, self._arrays = call, x, index, arrays
        self.has_lone_mask = numpy_index.has_lone_mask(index.items)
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
    def has_only_a_mask(self) -> bool:
        """Beside static slices."""
        return self.has_lone_mask and sum(map(len, self._arrays)) == 1

    @property
    def last_axis(self) -> int | None:
        """The result's last axis that comes from masks or index arrays, counted from the end."""
        plan = self._outline
        if self.has_lone_mask:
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

    def require(self, *conditions: Condition) -> Array:
        self._tokens.append(require(self.call, conditions))
        return self._tokens[-1]

    def region(self, size: int | None = None, conditions: Sequence[Condition] = ()) -> Region:
        """The cells, after a check of the index. An unknown length is padded to `size`."""
        call, (items, wrap) = self.call, self._index
        plan, arrays, kept = self._outline, dict(enumerate(self._arrays)), None
        if self._masks and not self.has_lone_mask:
            size = size if self.has_unknown_length else plan.advanced_shape[-1]
            assert size is not None
            plan, (found, kept) = self._plan(size), self._coordinates(size, conditions)
            arrays |= found
        elif self.has_lone_mask:
            arrays |= dict.fromkeys(self._masks, ())

        advanced = [at for at, item in enumerate(items) if isinstance(item, Indices | Mask)]
        owners = [at for at in advanced for _ in arrays[at]]
        given = [array for at in advanced for array in arrays[at]]
        indices = [call.reshaped(*pair) for pair in zip(given, plan.index_shapes, strict=True)]
        padded = [place for place, at in enumerate(owners) if at in self._masks]
        address = call.address(plan.layout, plan.x_shape, indices, "index", plan.index_axes, padded)
        if kept is not None:
            address = address.only(with_shape(kept, plan.index_shapes[padded[0]]), plan.x_shape)

        windows = [(item, arrays[at][0]) for at, item in enumerate(items) if type(item) is Shifted]
        starts = {
            axis: checked_start(call, item, start, shown, plan.x_shape[axis], wrap)
            for (item, start), (axis, shown) in zip(windows, plan.shifted_axes, strict=True)
        }
        self._tokens += [start.token for start in starts.values()]
        return Region(with_shape(self.x, plan.x_shape), address, starts)

    def view(self, region: Region) -> MaskedView:
        """For a lone mask."""
        (mask,), plan = self._masks.values(), self._outline
        assert plan.mask_axis is not None
        return MaskedView(self.call, region.read(), mask, plan.mask_axis, plan.selection_axis)

    def put_back(self, region: Region, cells: Array) -> Array:
        """x, given a new value for the region's cells."""
        x = with_shape(region.put_back(cells), self.x.shape)
        for token in self._tokens:  # x's gradient under a sum reads no index, but needs the checks
            x = x if token is UNCHECKED else After()(token, x)
        return x

    def read(self, size: int | None, fill: Array | None, must_fit: bool = True) -> Array:
        """`size` is the length of `last_axis`, if that is unknown."""
        call, conditions, fill = self.call, [], self.call.fill(fill, self.x.dtype)
        if size is not None and must_fit and not self.has_lone_mask:
            message = f"size {size} is too small: the masks select {{}}"
            conditions.append(self.length.within(0, size, message))
        region = self.region(size, conditions)
        address, cells, is_inside = region.address, region.cells, region.is_inside
        if self.has_lone_mask:
            assert size is not None
            view = self.view(region)
            fill = self._as_row(fill, view.shape(size))
            result = view.selected(size, fill, must_fit)
            if address.indices and not address.gather.checked:  # integers drop all or nothing
                is_inside = address.is_kept(cells).all()
        else:
            fill = self._as_row(fill, address.update_shape(cells))
            result = cells if address.is_whole else call.read(address, cells, fill)
        if is_inside is None:
            return result
        fill = jnp.zeros((), result.dtype) if fill is None else fill
        return call.fill_where(result, with_shape(~is_inside, (1,) * result.ndim), fill)

    @functools.cached_property
    def _counts(self) -> dict[int, Length]:
        return {at: Length.of(self.call, mask) for at, mask in self._masks.items()}

    def _plan(self, size: int) -> Plan:
        items = list(self._index.items)
        for at in () if self.has_lone_mask else self._masks:
            items[at] = Mask(self._masks[at].shape, size)
        return numpy_index.plan(self.call.name, self.x.shape, items, self._index.wrap)

    def _coordinates(
        self, size: int, conditions: Sequence[Condition]
    ) -> tuple[dict[int, list[Array]], Array]:
        """Those of each mask, and where they are all real. A count of 1 broadcasts, as in NumPy."""
        length = self.length if self.has_unknown_length else Length.known(size)
        if len(self._masks) > 1 or not self.has_unknown_length:
            message = "a mask that selects {} cells does not broadcast with {} indices"
            fit = [own.equals(length, message, own.value == 1) for own in self._counts.values()]
            conditions = [*fit, *conditions]
        token, found, kept = self.require(*conditions), {}, length.covers((size,), 0)
        for at, mask in self._masks.items():
            mask = with_shape(mask, mask.shape or (1,))
            numbers = selected_numbers(self.call, token, mask, size)
            with _dtypes.allowing(numbers.dtype):
                numbers = jnp.where(self._counts[at].value == 1, numbers[:1], numbers)
                found[at], kept = coordinates(numbers, mask.shape), kept & (numbers < mask.size)
        return found, kept

    def _as_row(self, fill: Array | None, shape: Shape) -> Array | None:
        """A fill value that broadcasts to one selected row, at the rank of the result."""
        if fill is None:
            return None
        first = self._outline.selection_axis
        last = first + (1 if self.has_lone_mask else len(self._outline.advanced_shape))
        row = rules.aligned(self.call.name, "fill_value", fill.shape, shape[:first] + shape[last:])
        return with_shape(fill, row[:first] + (1,) * (last - first) + row[first:])
