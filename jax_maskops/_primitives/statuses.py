"""The outcome of a check as one integer, which devices can share with a single reduction."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_VALUE_BITS = 56  # of a status; the bits above them name the complaint
_EMULATES_64_BITS = {"tpu"}  # and so cannot take their maximum across devices


class Range(NamedTuple):
    """As Range in ffi/common/check.h."""

    low: int
    high: int
    message: str  # {} stands for the offending value
    padding_hint: str = ""  # follows the message if that value is -1 or high + 1

    def describe(self, value: int) -> str:
        hint = self.padding_hint if value in (-1, self.high + 1) else ""
        return self.message.replace("{}", str(value), 1) + hint

    def without_value(self) -> "Range":
        return self._replace(message=self.message.replace(" {}", "", 1))


def complaints(ranges: Sequence[Range]) -> list[Range]:
    """The ranges, and then the same for values that are too large for a status to name."""
    return [*ranges, *(limits.without_value() for limits in ranges)]


def of_each(ranges: Sequence[Range], values: Sequence[Array]) -> Array:
    """For each point of the values' broadcast: 0, or a complaint's number and its bad value."""
    half = 1 << (_VALUE_BITS - 1)
    codes = []
    for number, (array, limits) in enumerate(zip(values, ranges, strict=True), 1):
        bounded = jnp.minimum(array, half) if array.dtype == np.uint64 else array
        value = jnp.clip(bounded.astype(np.int64), -half, half - 1)
        bad = (value < limits.low) | (value > limits.high)
        complaint = number + len(ranges) * (abs(value) >= half - 1)
        codes.append(jnp.where(bad, (complaint << _VALUE_BITS) + half + value, 0))
    return functools.reduce(jnp.maximum, codes)


def worst(statuses: Array, platform: str, mesh_axes: Sequence[str]) -> Array:
    """One of the statuses, which is 0 only if all are, here and on the shards along `mesh_axes`."""

    def largest(array: Array) -> Array:
        return lax.pmax(jnp.max(array, initial=0), tuple(mesh_axes))

    if platform not in _EMULATES_64_BITS:
        return largest(statuses)
    upper = largest((statuses >> 32).astype(np.uint32))
    lower = largest(jnp.where(statuses >> 32 == upper, statuses.astype(np.uint32), 0))
    return (upper.astype(np.int64) << 32) | lower


def unpack(status: Any) -> tuple[Any, Any]:
    """The complaint's position, or -1, and its value."""
    value = (status & ((1 << _VALUE_BITS) - 1)) - (1 << (_VALUE_BITS - 1))
    return (status >> _VALUE_BITS) - 1, value
