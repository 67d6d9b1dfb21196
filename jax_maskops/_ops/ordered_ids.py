"""Ids that are checked and put in order once, and how the other functions take them."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jax_maskops import _dtypes
from jax_maskops._lowering import sharding
from jax_maskops._ops import inputs
from jax_maskops._ops.call import Call, clipped, index_range
from jax_maskops._ops.options import Implementation, Mode, resolve
from jax_maskops._ops.program import program
from jax_maskops._plain.addressing import ALL, in_range
from jax_maskops._primitives.check import After
from jax_maskops._primitives.listing import ListCells
from jax_maskops._primitives.ordering import SortIds, is_ordering_of, packed
from jax_maskops._primitives.statuses import Range


@jax.tree_util.register_pytree_node_class
class Segments:
    """A vector of ids, checked and put in order once for all the calls that use it.

    It stands for the ids in `segment_*`, `gather_segment_*`, `edge_dot` and `index_*`, and gives
    the same results up to the order of a floating sum. Their gradients use it too. It is a pytree
    with a static `num_segments`, so it can be built inside `jit` or passed to it.
    `Segments.from_lengths` and `Segments.from_offsets` build one for consecutive segments.

    Args:
        ids: A vector of integers in any order.
        num_segments: The size of the axis that they index.
        mode: With `"drop"`, an id out of range is padding, in every call that takes the result.
        implementation: See `options`.

    Raises:
        ValueError: If `ids` is not a vector. Under `mode="raise"` an id out of range is an error.

    >>> segments = mo.Segments(jnp.array([2, 0, 2]), 3)
    >>> mo.segment_sum(jnp.array([1.0, 3.0, 5.0]), segments).tolist()
    [3.0, 0.0, 6.0]
    """

    __slots__ = ("_count", "_ids", "_ordering")

    def __init__(
        self,
        ids: ArrayLike,
        num_segments: int,
        *,
        mode: Mode = None,
        implementation: Implementation = None,
    ):
        name = "Segments"
        self._count = inputs.static_size(name, "num_segments", num_segments)
        run = program(_from_ids, name, resolve(name, mode, implementation), self._count)
        self._ids, self._ordering = run(None, _vector(name, "ids", ids))

    @classmethod
    def from_lengths(cls, lengths: ArrayLike, size: int, *, mode: Mode = None) -> Self:
        """Consecutive segments of the given lengths, among `size` positions. The rest is padding.

        A negative length, or a total above `size`, is an error. Under `mode="drop"` the former
        counts as 0, and the segments are cut off at `size`.

        >>> mo.segment_sum(jnp.arange(5), mo.Segments.from_lengths([3, 0, 1], 5)).tolist()
        [3, 0, 3]
        """
        lengths = _vector("Segments.from_lengths", "lengths", lengths)
        return cls._consecutive(
            _from_lengths, "from_lengths", lengths, lengths.shape[0], size, mode
        )

    @classmethod
    def from_offsets(cls, offsets: ArrayLike, size: int, *, mode: Mode = None) -> Self:
        """Segment i is positions `offsets[i]` up to `offsets[i + 1]`, among `size` positions.

        Those before the first offset, or from the last on, are padding. An offset outside 0 to
        `size`, or below an earlier one, is an error. Under `mode="drop"` it is moved to the nearest
        value that is not.

        >>> mo.segment_sum(jnp.arange(5), mo.Segments.from_offsets([0, 3, 3, 4], 5)).tolist()
        [3, 0, 3]
        """
        offsets = _vector("Segments.from_offsets", "offsets", offsets)
        if offsets.shape == (0,):
            raise ValueError("Segments.from_offsets: offsets is empty; expected at least one")
        count = offsets.shape[0] - 1
        return cls._consecutive(_from_offsets, "from_offsets", offsets, count, size, mode)

    @classmethod
    def _consecutive(
        cls, body: Callable, method: str, numbers: Array, count: int, size: int, mode: Mode
    ) -> Self:
        name = f"Segments.{method}"
        size = inputs.static_size(name, "size", size)
        run = program(body, name, resolve(name, mode, None), size)
        return cls.tree_unflatten(count, run(None, numbers))

    @property
    def num_segments(self) -> int:
        return self._count

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the ids."""
        return self._ids.shape

    def __repr__(self) -> str:
        return f"Segments(shape={getattr(self._ids, 'shape', None)}, num_segments={self._count})"

    def tree_flatten(self) -> tuple[tuple[Array, Array], int]:
        return (self._ids, self._ordering), self._count

    @classmethod
    def tree_unflatten(cls, count: int, arrays: Any) -> Self:
        segments = object.__new__(cls)
        segments._count, (segments._ids, segments._ordering) = count, arrays
        return segments


Ids = Array | Segments


def ids_argument(name: str, argument: str, value: Any) -> Any:
    return value if isinstance(value, Segments) else inputs.index(name, argument, value)


def segment_count(name: str, segment_ids: Ids, num_segments: int | None) -> int:
    if num_segments is not None:
        return inputs.static_size(name, "num_segments", num_segments)
    if not isinstance(segment_ids, Segments):
        return inputs.largest(name, "num_segments", "segment_ids", segment_ids) + 1
    return segment_ids.num_segments


def unpacked(name: str, argument: str, ids: Ids, size: int) -> tuple[Array, Array | None]:
    """Ids into an axis of this size, and their ordering if they are a Segments."""
    if not isinstance(ids, Segments):
        return ids, None
    (values, ordering), count = ids.tree_flatten()
    if count != size:
        raise ValueError(f"{name}: {argument} has {count} segments; expected {size}")
    if (values.ndim, ordering.ndim) != (1, 1) or not is_ordering_of(ordering, values.size, count):
        raise ValueError(
            f"{name}: {argument} is a Segments whose arrays were stacked or split. Map over a "
            "stack with vmap, and in shard_map build one for each shard"
        )
    return values, ordering


def _vector(name: str, argument: str, value: Any) -> Any:
    value = inputs.index(name, argument, value)
    if value.ndim != 1:
        raise ValueError(f"{name}: {argument} has shape {value.shape}; expected a vector")
    return value


def _counter(*limits: int) -> np.dtype:
    return max(_dtypes.counter(limit) for limit in limits)


def _from_ids(call: Call, count: int, _: None, ids: Array) -> tuple[Array, Array]:
    token, (ids,) = call.within([ids], [index_range("ids", 0, count)])
    dtype = _counter(count, ids.size)
    with _dtypes.allowing(ids.dtype, dtype):
        ids = After()(token, in_range(ids, count, False, ALL).astype(dtype))
    return ids, SortIds(count, **call.kernel_options)(ids)


def _whole(numbers: Array) -> Array:
    """Not split over Explicit axes, along which a running total cannot be taken."""
    mesh = sharding.explicit_mesh([jax.typeof(numbers)])
    return jax.sharding.reshard(numbers, jax.NamedSharding(mesh, jax.P())) if mesh else numbers


def _from_lengths(call: Call, size: int, _: None, lengths: Array) -> tuple[Array, Array]:
    # A total that first passes `size` still fits, and the maximum keeps later ones from wrapping.
    dtype = _counter(2 * size, lengths.size)
    limits = Range(0, size, f"length {{}} is out of range for size {size}")
    total = Range(0, size, f"the lengths add up to more than size {size}")
    with _dtypes.allowing(lengths.dtype, dtype):
        ends = lax.cummax(lax.cumsum(clipped(_whole(lengths), 0, size).astype(dtype)))
        token = call.check([lengths, ends], [limits, total])
        return _between(call, token, jnp.pad(clipped(ends, 0, size), (1, 0)), size)


def _from_offsets(call: Call, size: int, _: None, offsets: Array) -> tuple[Array, Array]:
    dtype = _counter(size, offsets.size)
    limits = Range(0, size, f"offset {{}} is out of range for size {size}")
    descent = Range(0, 0, "an offset is {} less than an earlier one; expected them to ascend")
    with _dtypes.allowing(offsets.dtype, dtype):
        inside = clipped(_whole(offsets), 0, size).astype(dtype)
        ascending = lax.cummax(inside)
        token = call.check([offsets, ascending - inside], [limits, descent])
        return _between(call, token, ascending, size)


def _between(call: Call, token: Array, offsets: Array, size: int) -> tuple[Array, Array]:
    """The ids and the ordering of the segments between ascending offsets. It takes no sort."""
    count = offsets.size - 1
    offsets = After()(token, offsets.astype(_counter(size, count)))
    starts, first, last = offsets - offsets[0], offsets[0], offsets[-1]
    positions = lax.iota(offsets.dtype, size)
    listing = ListCells(size, **call.kernel_options)
    with _dtypes.allowing(listing.dtype(starts)):
        keys = listing(jnp.diff(starts).astype(listing.dtype(starts))).astype(offsets.dtype)
    padding = jnp.where(positions < last, positions - starts[-1], positions)
    order = jnp.where(positions < starts[-1], positions + first, padding)
    return jnp.roll(keys, first), packed(keys, order, starts)
