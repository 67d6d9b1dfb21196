"""How many cells a mask selects and which, and checks on that number."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jax_maskops import _dtypes
from jax_maskops._ops.call import Call
from jax_maskops._primitives.check import UNCHECKED, After
from jax_maskops._primitives.kernel import broadcast
from jax_maskops._primitives.listing import ListCells
from jax_maskops._primitives.masked import Count
from jax_maskops._primitives.statuses import Range
from jax_maskops._shapes.layout import Shape

Condition = tuple[Array, Range]  # a scalar, and the range that a check holds it to


class Length(NamedTuple):
    """A number of cells that may be known only when the program runs."""

    value: Array
    most: int

    @staticmethod
    def of(call: Call, mask: Array) -> "Length":
        return Length(count_selected(call, mask, mask.shape), mask.size)

    def within(self, low: int, high: int, message: str) -> Condition:
        return self.value, Range(low, high, message)

    def equals(self, other: "Length", message: str, unless: Any = False) -> Condition:
        """The message has a {} for each, so the value that is checked holds both."""
        is_static = isinstance(self.most, int) and isinstance(other.most, int)
        radix = other.most + 1 if is_static else 1 << 31
        dtype = _dtypes.counter((self.most + 1) * radix if is_static else radix**2)
        with _dtypes.allowing(dtype):
            first, second = self.value.astype(dtype), other.value.astype(dtype)
            both = first * dtype.type(radix) + second
            code = jnp.where((first == second) | unless, dtype.type(-1), both)
        return code, Range(-1, -1, message, radix=radix)

    def covers(self, shape: Shape, axis: int) -> Array:
        """True at the first places along an axis, in an array that broadcasts to the shape."""
        along = [size if at == axis % len(shape) else 1 for at, size in enumerate(shape)]
        dtype = max(self.value.dtype, _dtypes.counter(shape[axis]))
        with _dtypes.allowing(dtype):
            return lax.broadcasted_iota(dtype, along, axis % len(shape)) < self.value.astype(dtype)


def require(call: Call, conditions: Sequence[Condition]) -> Any:
    """A token for them all."""
    return call.check([value for value, _ in conditions], [limits for _, limits in conditions])


def count_selected(call: Call, mask: Array, shape: Shape) -> Array:
    return Count(**call.kernel_options)(broadcast(mask, shape))


def check_count(call: Call, mask: Array, shape: Shape, limits: Range) -> Any:
    """A token for the count of a mask, once broadcast to `shape`, being in a range."""
    cells = math.prod(shape)
    surplus = limits.high - cells
    if not call.options.checks or (limits.low == 0 and isinstance(surplus, int) and surplus >= 0):
        return UNCHECKED
    if isinstance(cells, int) and cells:
        repeats = cells // mask.size
        if call.is_known_within(mask, -(-limits.low // repeats), limits.high // repeats):
            return UNCHECKED
    return call.check([count_selected(call, mask, shape)], [limits])


def pad_selection(call: Call, packed: Array, axis: int, count: Array, fill: Array) -> Array:
    """Replaces what follows the first `count` places along an axis."""
    return call.fill_where(
        packed, ~Length(count, packed.shape[axis]).covers(packed.shape, axis), fill
    )


def selected_numbers(call: Call, token: Array, mask: Array, size: int) -> Array:
    """The row-major numbers of the selected cells, cut to a size or padded with the mask's."""
    return After()(token, ListCells(size, **call.kernel_options)(mask))
