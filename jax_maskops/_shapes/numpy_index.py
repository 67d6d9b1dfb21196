"""The shape rule of NumPy indexing."""

import dataclasses
from collections.abc import Iterator, Sequence
from types import EllipsisType
from typing import NamedTuple

import jax

from jax_maskops._shapes.layout import Layout, Shape, Window
from jax_maskops._shapes.rules import broadcast_together


class Slice(NamedTuple):
    """A hashable slice."""

    start: int | None = None
    stop: int | None = None
    step: int | None = None


@dataclasses.dataclass(frozen=True)  # as a tuple it would equal a Slice in the keys of caches
class Shifted:
    """A slice whose lowest position is an argument of the program. The plan takes that as 0."""

    length: int
    step: int
    is_given: bool = False  # by the caller, as in jax.ds, so it may be negative or out of range

    @property
    def span(self) -> int:
        return max(abs(self.step) * (self.length - 1) + 1, 0)


class Indices(NamedTuple):
    """An integer, or an array of them."""

    shape: Shape


class Mask(NamedTuple):
    shape: Shape
    selected: int | None = None  # set if its coordinates stand in for it


Item = Slice | Shifted | Indices | Mask | EllipsisType | None


class Plan(NamedTuple):
    """An index expression, resolved against x.

    A mask with `selected` is replaced by one index array for each of its axes. Any other mask is
    left out of `layout`, which then describes a view with the mask's axes whole.
    """

    x_shape: Shape  # with an axis added for each None and each 0-d mask
    layout: Layout
    index_shapes: list[Shape]  # each index array's, at the layout's rank
    index_axes: list[int]  # the axis of the original x that each addresses, for messages
    mask_axis: int | None  # where the mask starts in the view
    selection_axis: int  # where NumPy puts the advanced indices' axes in its result
    advanced_shape: Shape  # of the index arrays, broadcast together
    shifted_axes: list[tuple[int, int]]  # each Shifted's, in `x_shape` and in the original x


def has_lone_mask(items: Sequence[Item]) -> bool:
    """Whether one mask stands beside only slices and integers, and so needs no coordinates."""
    arrays = [i for i in items if type(i) is Mask or (type(i) is Indices and i.shape != ())]
    return len(arrays) == 1 and type(arrays[0]) is Mask and arrays[0].selected is None


def _covered(item: Item) -> int:
    """How many axes of x the item uses."""
    return (
        len(item.shape)
        if isinstance(item, Mask)
        else int(isinstance(item, Slice | Shifted | Indices))
    )


def _spare_axes(name: str, x: Shape, items: Sequence[Item]) -> int:
    """How many axes an ellipsis stands for."""
    if sum(item is ... for item in items) > 1:
        raise IndexError(f"{name}: an index can only have a single ellipsis ('...')")
    spare = len(x) - sum(map(_covered, items))
    if spare < 0:
        raise IndexError(
            f"{name}: too many indices: x of shape {x} has {len(x)} axes, "
            f"but {len(x) - spare} were indexed"
        )
    return spare


def sliced_sizes(name: str, x: Shape, items: Sequence[Item]) -> Iterator[tuple[int, int]]:
    """Each slice's position among the items, and the size of its axis."""
    spare, axis = _spare_axes(name, x, items), 0
    for at, item in enumerate(items):
        if isinstance(item, Slice):
            yield at, x[axis]
        axis += spare if item is ... else _covered(item)


def _window(name: str, item: Slice | Shifted, size: int, update_axis: int) -> Window:
    if isinstance(item, Shifted):
        return Window(update_axis, max(-item.step, 0) * (item.length - 1), item.step, item.length)
    if item.step == 0:
        raise ValueError(f"{name}: slice step cannot be zero")
    if item.start in (None, 0) and item.stop is None and item.step in (None, 1):
        return Window(update_axis)
    step = item.step or 1
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def bound(value: int | None, default: int) -> int:
        if value is None:
            return default
        value = value + size if value < 0 else value
        return jax.core.min_dim(jax.core.max_dim(value, low), high)

    start = bound(item.start, low if step > 0 else high)
    stop = bound(item.stop, high if step > 0 else low)
    length = jax.core.max_dim(-((start - stop) // step), 0)
    if length in (0, 1):
        start, step = start * length, 1
    return Window(update_axis, start, step, None if step == 1 and length == size else length)


def plan(name: str, x: Shape, items: Sequence[Item], wrap: bool) -> Plan:
    spare = _spare_axes(name, x, items)
    arrays = [item.shape for item in items if isinstance(item, Indices)]
    arrays += [
        (item.selected,) for item in items if isinstance(item, Mask) and item.selected is not None
    ]
    together = broadcast_together(*arrays)
    if together is None:
        raise IndexError(
            f"{name}: shape mismatch: indexing arrays could not be broadcast together "
            f"with shapes {' '.join(map(str, arrays))}"
        )
    # Anything between two advanced items, even an ellipsis of no axes, sends their axes first.
    advanced = [at for at, item in enumerate(items) if isinstance(item, Indices | Mask)]
    adjacent = bool(advanced) and advanced[-1] - advanced[0] == len(advanced) - 1
    before = items[: advanced[0]] if adjacent else ()
    selection_axis = sum(spare if item is ... else 1 for item in before)

    x_shape: list[int] = []
    targets: list[Window | None] = []
    indices: list[tuple[Shape, int]] = []
    shifted_axes: list[tuple[int, int]] = []
    mask_axis, axis = None, 0

    def add_window(item: Slice | Shifted, size: int) -> None:
        windows = len(targets) - len(indices)
        update_axis = windows + (len(together) if windows >= selection_axis else 0)
        x_shape.append(size)
        targets.append(_window(name, item, size, update_axis))

    def add_index(shape: Shape, size: int, x_axis: int) -> None:
        x_shape.append(size)
        targets.append(None)
        indices.append((shape, x_axis))

    for item in (*items, *([] if any(item is ... for item in items) else [...])):
        sizes = x[axis : axis + (spare if item is ... else _covered(item))]
        if isinstance(item, Indices):
            add_index(item.shape, sizes[0], axis)
        elif isinstance(item, Slice | Shifted):
            shifted_axes += [(len(x_shape), axis)] * isinstance(item, Shifted)
            add_window(item, sizes[0])
        elif isinstance(item, Mask):
            _check_mask(name, item.shape, x, axis)
            if item.selected is None:
                mask_axis = len(targets) - len(indices)
            for offset, size in enumerate(sizes or (1,)):
                if item.selected is None:
                    add_window(Slice(), size)
                else:
                    add_index((item.selected,), size, axis + offset)
        else:
            for size in sizes if item is ... else (1,):
                add_window(Slice(), size)
        axis += len(sizes)

    rank = len(targets) - len(indices) + len(together)
    after = (1,) * (rank - selection_axis - len(together))
    return Plan(
        tuple(x_shape),
        Layout(tuple(targets), rank, wrap),
        [(1,) * (rank - len(shape) - len(after)) + shape + after for shape, _ in indices],
        [x_axis for _, x_axis in indices],
        mask_axis,
        selection_axis,
        together,
        shifted_axes,
    )


def _check_mask(name: str, mask: Shape, x: Shape, first_axis: int) -> None:
    for axis, size in enumerate(mask, first_axis):
        if size not in (x[axis], 0):
            raise IndexError(
                f"{name}: boolean index of shape {mask} did not match x of shape {x} along "
                f"axis {axis}; its size is {x[axis]} but the boolean index has {size}"
            )
