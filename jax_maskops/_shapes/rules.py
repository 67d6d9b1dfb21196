"""Shape rules of the torch-named functions and the segment reductions."""

import itertools
from collections.abc import Sequence

from jax_maskops._shapes.layout import Layout, Shape, Window


def axis_of(name: str, argument: str, dim: int, x: Shape, array: str = "x") -> int:
    """A 0-d array counts as shape [1]."""
    rank = max(len(x), 1)
    if not -rank <= dim < rank:
        raise IndexError(
            f"{name}: {argument} {dim} is out of range for {array} of shape {x}; "
            f"expected {-rank} to {rank - 1}"
        )
    return dim % rank


def broadcast_together(*shapes: Shape) -> Shape | None:
    """NumPy's broadcast of the shapes, or None if they have none."""
    result = []
    for sizes in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        size = next((size for size in sizes if size != 1), 1)
        if any(other != 1 and other != size for other in sizes):
            return None
        result.append(size)
    return tuple(reversed(result))


def masked(name: str, x: Shape, mask: Shape) -> Shape:
    shape = broadcast_together(x, mask)
    if shape is None:
        raise ValueError(f"{name}: mask of shape {mask} does not broadcast with x of shape {x}")
    return shape


def aligned(name: str, argument: str, values: Shape, shape: Shape) -> Shape:
    """`values` at the rank of `shape`, to which it must broadcast. Surplus leading 1s go."""
    padded = (1,) * len(shape) + values
    surplus, kept = padded[: len(values)], padded[len(values) :]
    if any(size != 1 for size in surplus) or broadcast_together(kept, shape) != shape:
        raise ValueError(
            f"{name}: could not broadcast {argument} of shape {values} to shape {shape}"
        )
    return kept


def row_rank(shape: Shape, mask: Shape, source: Shape) -> int:
    """How many trailing axes a masked_scatter's source shares with x, unbroken by the mask."""
    rank = 0
    for size, mask_size, source_size in zip(shape[::-1], mask[::-1], source[::-1], strict=False):
        if mask_size != 1 or source_size != size:
            break
        rank += 1
    return rank


def _same_rank(name: str, argument: str, shape: Shape, other_name: str, other: Shape) -> None:
    if len(shape or (1,)) != len(other or (1,)):
        raise ValueError(
            f"{name}: {argument} of shape {shape} must have as many axes as {other_name} "
            f"of shape {other}"
        )


def fits_within(
    name: str, argument: str, index: Shape, other_name: str, other: Shape, skip: int | None = None
) -> None:
    """torch's rule: the index has the other's rank, and is no larger except along axis `skip`."""
    _same_rank(name, argument, index, other_name, other)
    for axis, (size, limit) in enumerate(zip(index or (1,), other or (1,), strict=True)):
        if axis != skip and size != limit and size > limit:
            raise ValueError(
                f"{name}: {argument} of shape {index} is larger than {other_name} of shape "
                f"{other} along axis {axis}; expected at most {limit}"
            )


def per_element(name: str, argument: str, x: Shape, axis: int, index: Shape, wrap: bool) -> Layout:
    """One index for each element, under torch's rule."""
    fits_within(name, argument, index, "x", x, skip=axis)
    targets = tuple(
        None if at == axis else Window(at, size=None if size == limit else size)
        for at, (size, limit) in enumerate(zip(index or (1,), x or (1,), strict=True))
    )
    return Layout(targets, len(targets), wrap)


def along_axis_broadcast(name: str, x: Shape, axis: int, indices: Shape, wrap: bool) -> Layout:
    """One index for each element, broadcast as in NumPy.

    An axis of x with size 1 that the indices stretch is indexed too, by zeros.
    """
    _same_rank(name, "indices", indices, "x", x)
    targets = []
    for at, (size, limit) in enumerate(zip(indices or (1,), x or (1,), strict=True)):
        if at != axis and broadcast_together((size,), (limit,)) is None:
            raise ValueError(
                f"{name}: indices of shape {indices} do not broadcast with x of shape {x} "
                f"along axis {at}"
            )
        targets.append(None if at == axis or (limit == 1 and size != 1) else Window(at))
    return Layout(tuple(targets), len(targets), wrap)


def per_slice(name: str, x: Shape, axis: int, index: Shape, wrap: bool) -> Layout:
    """One index for each slice along an axis."""
    if len(index) > 1:
        raise ValueError(f"{name}: index has shape {index}; expected a vector")
    rank = max(len(x), 1)
    return Layout(tuple(None if at == axis else Window(at) for at in range(rank)), rank, wrap)


def segments(name: str, data: Shape, ids: Shape, axis: int) -> Layout:
    """Segment ids label the axes of the data from `axis` on."""
    after = axis + len(ids)
    if data[axis:after] != ids:
        axes = f"the axes from {axis} on" if axis else "the leading axes"
        raise ValueError(
            f"{name}: segment_ids of shape {ids} must match {axes} of data of shape {data}"
        )
    return Layout(
        (*map(Window, range(axis)), None, *map(Window, range(after, len(data)))), len(data)
    )


def edges(name: str, arguments: Sequence[str], ids: Sequence[Shape]) -> Shape:
    """The two ends' ids, broadcast together."""
    shape = broadcast_together(*ids)
    if shape is None:
        raise ValueError(
            f"{name}: {arguments[0]} of shape {ids[0]} and {arguments[1]} of shape {ids[1]} "
            "do not broadcast together"
        )
    return shape


def message_weights(name: str, weights: Shape, messages: Shape) -> Shape:
    """`weights` at the rank of the messages, with which they are aligned on the first axis."""
    padded = weights + (1,) * (len(messages) - len(weights))
    if broadcast_together(padded, messages) != messages:
        raise ValueError(
            f"{name}: weights of shape {weights} do not broadcast to the messages' shape "
            f"{messages}, aligned on the first axis"
        )
    return padded


def dotted_rows(name: str, a: Shape, b: Shape) -> Shape:
    """The rows of two node arrays, broadcast together."""
    row = broadcast_together(a[1:], b[1:]) if len(a) == len(b) > 1 else None
    if row is None:
        raise ValueError(
            f"{name}: a has shape {a} and b has shape {b}; expected [nodes, ..., width] of one "
            "rank, with rows that broadcast together"
        )
    return row
