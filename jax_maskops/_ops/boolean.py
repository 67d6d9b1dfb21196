"""Indexing with one boolean mask, whose count need not be known when the program is compiled."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_maskops import _dtypes
from jax_maskops._ops.call import Call, with_shape
from jax_maskops._ops.cellwise import combined, combined_where
from jax_maskops._ops.counts import Length, check_count, pad_selection, require, selected_numbers
from jax_maskops._plain.addressing import coordinates
from jax_maskops._primitives.indexed import Gather
from jax_maskops._primitives.kernel import broadcast, constant
from jax_maskops._primitives.masked import Compress, Expand
from jax_maskops._primitives.routing import cpu_forms
from jax_maskops._primitives.statuses import Range
from jax_maskops._shapes import rules
from jax_maskops._shapes.layout import Layout, Shape, Window

COUNTS_DIFFER = "the number of values {} differs from the number of cells {} that are selected"


class MaskedView:
    """An array with a mask over some of its axes, from `mask_axis` on.

    In NumPy's result those axes are one, at `selection_axis`.
    """

    def __init__(self, call: Call, view: Array, mask: Array, mask_axis: int, selection_axis: int):
        self._call, self.view, self._axis, self._shown_axis = call, view, mask_axis, selection_axis
        if 0 in mask.shape:  # NumPy lets an empty axis of a mask stand for one of any size
            mask = constant(False, view.shape[mask_axis : mask_axis + mask.ndim], mask.dtype)
        self._covered = mask.shape or (1,)
        self._before = view.shape[:mask_axis]
        self._after = view.shape[mask_axis + len(self._covered) :]
        shape = (1,) * mask_axis + self._covered + (1,) * len(self._after)
        self.mask = call.reshaped(mask, shape)

    @property
    def length(self) -> Length:
        return Length.of(self._call, self.mask)

    def shape(self, length: int) -> Shape:
        """Of NumPy's result, for a mask that selects so many."""
        others = (*self._before, *self._after)
        return (*others[: self._shown_axis], length, *others[self._shown_axis :])

    def selected(self, size: int, fill: Array | None, must_fit: bool = True) -> Array:
        call, mask = self._call, self.mask
        most = size if must_fit else mask.size
        limits = Range(0, most, f"size {size} is too small: the mask selects {{}}")
        packed = self._compress(size)(check_count(call, mask, mask.shape, limits), self.view, mask)
        packed = jnp.moveaxis(packed, self._axis, self._shown_axis)
        if fill is None:
            return packed
        return pad_selection(call, packed, self._shown_axis, self.length.value, fill)

    def updated(self, values: Array, reduce: str, count: Length | None = None) -> Array:
        """With a `count`, only the first of the values are real."""
        values = self._aligned(values)
        if count is not None:
            return self._expanded_up_to(values, reduce, count)
        length = values.shape[self._axis]
        if length == 1:
            before, after = values.shape[: self._axis], values.shape[self._axis + 1 :]
            values = with_shape(values, before + (1,) * len(self._covered) + after)
            return combined_where(self._call, reduce, self.view, self.mask, values)
        message = f"cannot assign {length} values along the mask's axis: the mask selects {{}}"
        token = check_count(self._call, self.mask, self.mask.shape, Range(length, length, message))
        return self._expanded(token, self.mask, values, reduce)

    def can_look_up(self, source: "MaskedView") -> bool:
        """Whether `looked_up` applies, and is the faster way."""
        in_order = all(own._axis == own._shown_axis for own in (self, source))
        same_rows = source._after == self._after and source._before in ((), self._before)
        has_cells = 0 not in (*self.mask.shape, *source.mask.shape)
        return in_order and same_rows and has_cells and cpu_forms.moves_by_lookup(self._after)

    def looked_up(self, source: "MaskedView", reduce: str, size: int) -> Array:
        """Updated with the source's selection. Only the rows' numbers are packed and unpacked."""
        call, options = self._call, self._call.kernel_options
        token = require(call, [source.length.equals(self.length, COUNTS_DIFFER)])
        numbers = selected_numbers(call, token, source.mask, size)
        with _dtypes.allowing(numbers.dtype):
            none = constant(source.mask.size, self.mask.shape, numbers.dtype)
            numbers = Expand((size,), **options)(token, none, self.mask, numbers)
            indices, is_paired = coordinates(numbers, source._covered), numbers < source.mask.size
        rank = self.view.ndim
        after = range(rank - len(self._after), rank)
        targets = (*map(Window, range(source._axis)), *[None] * len(indices), *map(Window, after))
        # XLA fuses the read into the update, which ignores what a cell without a partner reads.
        read = dataclasses.replace(
            Gather(Layout(targets, rank), **options), checked=True, eager=False
        )
        values = read(token, source.view, *indices).astype(self.view.dtype)
        return combined_where(call, reduce, self.view, is_paired, values)

    def _aligned(self, values: Array) -> Array:
        """At the rank of the selection, with its axes in the view's order."""
        from_end = len(self.shape(1)) - self._shown_axis
        shape = self.shape(values.shape[-from_end] if values.ndim >= from_end else 1)
        aligned = rules.aligned(self._call.name, "values", values.shape, shape)
        return jnp.moveaxis(with_shape(values, aligned), self._shown_axis, self._axis)

    def _compress(self, length: int) -> Compress:
        return Compress((length,), self._axis, len(self._after), **self._call.kernel_options)

    def _expanded_up_to(self, values: Array, reduce: str, count: Length) -> Array:
        call, mask, size = self._call, self.mask, values.shape[self._axis]
        token = require(call, [count.equals(self.length, COUNTS_DIFFER)])
        if not call.options.raises:  # the shorter wins
            first = Expand((size,), **call.kernel_options)
            mask = first(
                token, constant(False, mask.shape, np.bool_), mask, count.covers((size,), 0)
            )
        if reduce not in ("assign", "sum"):  # padding must not put a NaN in its own gradient
            values = pad_selection(
                call, values, self._axis, count.value, jnp.ones((), values.dtype)
            )
        return self._expanded(token, mask, values, reduce)

    def _expanded(self, token: Array, mask: Array, values: Array, reduce: str) -> Array:
        length = values.shape[self._axis]
        selected = self._compress(length)(token, self.view, mask)  # an overwrite needs its type
        values = broadcast(values, selected.shape, like=selected)
        if reduce not in ("assign", "sum"):
            values = combined(reduce, selected, values)
        adds, options = reduce == "sum", self._call.kernel_options
        expand = Expand((length,), self._axis, len(self._after), adds, **options)
        return expand(token, self.view, mask, values)
