"""The canonical form of every scatter and gather."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

Shape = tuple[int, ...]

SPARSE = 4  # an x this many times as large as the updates is touched only where they go


class Window(NamedTuple):
    """An axis of x that follows one axis of the updates: x at start + step * position."""

    axis: int
    start: int = 0
    step: int = 1
    size: int | None = None  # None for the whole axis, whatever its size on a shard

    @property
    def whole(self) -> bool:
        return self.size is None


def index_bounds(size: int, wrap: bool) -> tuple[int, int]:
    """The lowest and the highest index into an axis."""
    return -size if wrap else 0, size - 1


def even_divisor(size: int, most: int, devices: int) -> int:
    """The longest blocks, up to `most`, that divide an axis and every even shard of it."""
    shard = size // math.gcd(size, devices)
    return next(length for length in range(most, 0, -1) if shard % length == 0)


@dataclasses.dataclass(frozen=True)
class Layout:
    """Pairs each point of an update space with one element of x.

    `targets` has a window for each axis of x, or None where the next index array addresses it.
    Windows follow update axes in increasing order. Index arrays and updates have the space's rank
    and broadcast against it. Update axes that no window follows are the scattered ones: only
    points that differ along them can share a target.
    """

    targets: tuple[Window | None, ...]
    rank: int
    wrap: bool = False  # negative indices count from the end

    @property
    def indexed_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis, target in enumerate(self.targets) if target is None)

    @property
    def windows(self) -> dict[int, Window]:
        """The windows by their axis of x."""
        return {axis: target for axis, target in enumerate(self.targets) if target is not None}

    @property
    def window_axes(self) -> tuple[int, ...]:
        """The update axes that windows follow."""
        return tuple(window.axis for window in self.windows.values())

    @property
    def scattered_axes(self) -> tuple[int, ...]:
        followed = self.window_axes
        return tuple(axis for axis in range(self.rank) if axis not in followed)

    def index_shape(self, index_shapes: Sequence[Shape]) -> Shape:
        """The index arrays' shapes, broadcast together."""
        return tuple(
            next((shape[axis] for shape in index_shapes if shape[axis] != 1), 1)
            for axis in range(self.rank)
        )

    def update_shape(self, x_shape: Shape, index_shapes: Sequence[Shape]) -> Shape:
        shape = list(self.index_shape(index_shapes))
        for axis, window in self.windows.items():
            shape[window.axis] = x_shape[axis] if window.size is None else window.size
        return tuple(shape)

    def most_duplicates(self, index_shapes: Sequence[Shape]) -> int:
        shape = self.index_shape(index_shapes)
        return math.prod(shape[axis] for axis in self.scattered_axes)

    def duplicate_pairs(self, index_shapes: Sequence[Shape]) -> int:
        """How many comparisons it takes to find every duplicate without a table."""
        entries = math.prod(self.index_shape(index_shapes))
        return entries * (self.most_duplicates(index_shapes) - 1)

    def per_entry(self, x_shape: Shape, index_shapes: Sequence[Shape]) -> Shape:
        """The shape of an x for `compacted`, in which each set of indices names one element."""
        shape = self.index_shape(index_shapes)
        pairs = zip(x_shape, self.targets, strict=True)
        return tuple(size if target is None else shape[target.axis] for size, target in pairs)

    def per_row(self, x_shape: Shape, index_shapes: Sequence[Shape]) -> Shape:
        """x's shape with 1 along whole axes where no index changes: one entry for each row."""
        shape = self.index_shape(index_shapes)
        return tuple(
            1 if target is not None and target.whole and shape[target.axis] == 1 else size
            for size, target in zip(x_shape, self.targets, strict=True)
        )

    def attributes(self, x_shape: Shape, index_shapes: Sequence[Shape]) -> dict[str, Any]:
        """Of a kernel's call, as ffi/common/indexed.h lists them."""
        return {
            "x_shape": x_shape,
            "shape": self.update_shape(x_shape, index_shapes),
            "axes": [-1 if window is None else window.axis for window in self.targets],
            "starts": [0 if window is None else window.start for window in self.targets],
            "steps": [0 if window is None else window.step for window in self.targets],
            "wrap": self.wrap,
        }

    def compacted(self) -> "Layout":
        """The layout on an x that is cut down to its windows."""
        targets = tuple(target and Window(target.axis) for target in self.targets)
        return dataclasses.replace(self, targets=targets)

    def following(self, x_axis: int, axis: int) -> "Layout | None":
        """With a whole window in place of an index, if that keeps the windows in order."""
        targets = (*self.targets[:x_axis], Window(axis), *self.targets[x_axis + 1 :])
        followed = [window.axis for window in targets if window is not None]
        in_order = all(a < b for a, b in itertools.pairwise(followed))
        return dataclasses.replace(self, targets=targets) if in_order else None

    def reordered(self, x_axes: Sequence[int], axes: Sequence[int]) -> "Layout":
        """For x and the update space after these transposes, which keep the windows in order."""
        targets = (self.targets[axis] for axis in x_axes)
        moved = tuple(own and own._replace(axis=axes.index(own.axis)) for own in targets)
        return dataclasses.replace(self, targets=moved)

    def batched(self, x_axis: int | None) -> "Layout":
        """With a new update axis, which x has at `x_axis` or else lacks."""
        earlier = [window.axis for axis, window in self.windows.items() if axis < (x_axis or 0)]
        new = max(earlier, default=-1) + 1
        targets = [t and t._replace(axis=t.axis + (t.axis >= new)) for t in self.targets]
        if x_axis is not None:
            targets.insert(x_axis, Window(new))
        return Layout(tuple(targets), self.rank + 1, self.wrap)


def is_sparse(x_size: int, updates: int) -> bool:
    """Whether x is known to be so much larger than the updates that a pass over it would show."""
    surplus = x_size - SPARSE * updates
    return isinstance(surplus, int) and surplus >= 0
