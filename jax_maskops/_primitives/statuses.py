"""The outcome of a check as one integer, which devices can share with a single reduction."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_maskops._shapes.layout import even_divisor

_VALUE_BITS = 56  # of a status; the bits above them name the range
_FEW_VALUES = 1 << 12  # fewer are not worth condensing
_GROUP, _LANES = 32, 64  # XLA vectorises a reduction of at most this length across lanes


class Range(NamedTuple):
    """As Range in ffi/common/check.h."""

    low: int
    high: int
    message: str  # {} stands for the offending value
    padding_hint: str = ""  # follows the message if that value is -1 or high + 1
    radix: int = 0  # if positive, the value is two digits, each with a {} of its own

    def describe(self, value: int) -> str:
        text = self.message
        for number in divmod(value, self.radix) if self.radix else (value,):
            text = text.replace("{}", str(number), 1)
        return text + (self.padding_hint if value in (-1, self.high + 1) else "")

    def without_value(self) -> "Range":
        return self._replace(message=self.message.replace(" {}", "", 2 if self.radix else 1))


def with_valueless(ranges: Sequence[Range]) -> list[Range]:
    """The ranges, and then the same for values that are too large for a status to name."""
    return [*ranges, *(limits.without_value() for limits in ranges)]


def _failures_of_each(
    ranges: Sequence[Range], values: Sequence[Array], dtype: type[np.signedinteger], bits: int
) -> Iterator[tuple[Array, Array]]:
    """For each array: where it is bad its range's number from 1, and its values in `bits`."""
    lowest, highest = -(1 << (bits - 1)), (1 << (bits - 1)) - 1
    for number, (array, limits) in enumerate(zip(values, ranges, strict=True), 1):
        is_nameless = _is_outside(array, lowest, highest)
        failure = jnp.where(is_nameless, dtype(number + len(ranges)), dtype(number))
        yield (
            jnp.where(_is_outside(array, limits.low, limits.high), failure, dtype(0)),
            jnp.where(is_nameless, dtype(lowest), array.astype(dtype)),
        )


def _is_outside(array: Array, low: int, high: int) -> Array:
    """The bounds need not fit the array's type, and `high` may be symbolic."""
    if not (isinstance(low, int) and isinstance(high, int)):
        wide = array.astype(np.int64)
        return (wide < low) | (wide > high) | ((wide < 0) & (array.dtype.kind == "u"))
    own = np.iinfo(array.dtype)
    if low > own.max or high < own.min:
        return jnp.ones(array.shape, np.bool_)
    return (array < own.dtype.type(max(low, own.min))) | (
        array > own.dtype.type(min(high, own.max))
    )


def condensed(ranges: Sequence[Range], values: Sequence[Array], devices: int) -> Sequence[Array]:
    """The worst of each group of values, which XLA's CPU code finds far faster than a status.

    The groups lie along the longest axis, where no even sharding cuts them.
    """
    shape = lax.broadcast_shapes(*(array.shape for array in values))
    if math.prod(shape) < _FEW_VALUES:
        return values
    axis = int(np.argmax(shape))
    group = even_divisor(shape[axis], _GROUP, devices)
    lanes = even_divisor(shape[axis] // group, _LANES, devices)
    before, after = (slice(axis), slice(axis + 1, None))

    def worst_of_groups(array: Array, limits: Range) -> Array:
        if array.shape[axis] == 1:
            return array
        low = array.dtype.type(max(limits.low, np.iinfo(array.dtype).min))
        distance = (array - low).view(f"u{array.dtype.itemsize}")  # values below wrap around
        groups = distance.reshape(*array.shape[before], -1, group, lanes, *array.shape[after])
        furthest = lax.optimization_barrier(groups.max(axis + 1))
        return lax.collapse(furthest, axis, axis + 2).view(array.dtype) + low

    return list(map(worst_of_groups, values, ranges))


def of_each(ranges: Sequence[Range], values: Sequence[Array]) -> Array:
    """For each point of the values' broadcast: 0, or a range's number and its bad value."""
    codes = (
        jnp.where(number == 0, 0, (number << _VALUE_BITS) + (1 << (_VALUE_BITS - 1)) + value)
        for number, value in _failures_of_each(ranges, values, np.int64, _VALUE_BITS)
    )
    return functools.reduce(jnp.maximum, codes)


def worst(statuses: Array, mesh_axes: Sequence[str]) -> Array:
    """The largest, here and on the shards along `mesh_axes`."""
    return lax.pmax(jnp.max(statuses), tuple(mesh_axes))


def unpack(status: Array) -> tuple[Array, Array]:
    """The range's position, or -1, and its value."""
    value = (status & ((1 << _VALUE_BITS) - 1)) - (1 << (_VALUE_BITS - 1))
    return (status >> _VALUE_BITS) - 1, value


def worst_pair(ranges: Sequence[Range], values: Sequence[Array], mesh_axes: Sequence[str]) -> Array:
    """A range's number from 1, or 0, and its value. TPUs only emulate a status's 64 bits."""
    each = list(_failures_of_each(ranges, values, np.int32, 32))
    number = worst(functools.reduce(jnp.maximum, (own for own, _ in each)), mesh_axes)
    lowest = np.int32(np.iinfo(np.int32).min)
    named = (jnp.where(own == number, value, lowest) for own, value in each)
    return jnp.stack([number, worst(functools.reduce(jnp.maximum, named), mesh_axes)])
