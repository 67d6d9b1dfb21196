"""Which part of each labelled axis a device holds, to and from XLA's own form of a sharding."""

import dataclasses
import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxlib.xla_client import HloSharding, OpSharding

from jax_maskops._lowering.sharding import Axes, Labels
from jax_maskops._lowering.site import Typed
from jax_maskops._shapes.layout import Shape


@dataclasses.dataclass(frozen=True)
class Grid:
    devices: int
    # For each label that is split, the number of each device's part.
    parts: Mapping[Hashable, np.ndarray] = dataclasses.field(default_factory=dict)

    @classmethod
    def following(
        cls, devices: int, axes: Axes, operands: Sequence[Typed], shardings: Sequence[Any]
    ) -> "Grid":
        """With each even split of the operands that fits with those of larger ones."""
        grid, given = cls(devices), zip(operands, axes.operands, shardings, strict=True)
        for operand, labels, sharding in sorted(given, key=lambda own: -math.prod(own[0].shape)):
            if sharding.is_replicated() or sharding.is_maximal():
                continue
            tiles = sharding.tile_assignment_dimensions()
            places = np.unravel_index(np.argsort(sharding.tile_assignment_devices()), tiles)
            for label, size, count, part in zip(labels, operand.shape, tiles, places, strict=False):
                finer = cls(devices, {label: part, **grid.parts})
                is_usable = count > 1 and size % count == 0 and label not in axes.coupled
                if is_usable and finer._is_even():
                    grid = finer
        return grid

    def _count(self, label: Hashable) -> int:
        return int(self.parts[label].max()) + 1 if label in self.parts else 1

    def _is_even(self) -> bool:
        """Whether each combination of parts has as many devices."""
        counts = list(map(self._count, self.parts))
        numbers = np.ravel_multi_index(tuple(self.parts.values()), counts)
        return len(set(np.bincount(numbers, minlength=math.prod(counts)))) == 1

    def _arranged(self, labels: Sequence[Hashable]) -> np.ndarray:
        """The devices, with an axis for each label, and a last one for their replicas."""
        keys = [self.parts[label] for label in reversed(labels) if label in self.parts]
        order = np.lexsort([np.arange(self.devices), *keys])
        return order.reshape(*map(self._count, labels), -1)

    def shard_shape(self, labels: Labels, shape: Shape) -> Shape:
        pairs = zip(labels, shape, strict=True)
        return tuple(size if size == 1 else size // self._count(label) for label, size in pairs)

    def sharding(self, labels: Labels, shape: Shape) -> Any:
        own = [None if size == 1 else label for label, size in zip(labels, shape, strict=True)]
        if self.parts.keys().isdisjoint(own):
            return HloSharding.replicate()
        return HloSharding.subgroup_with_device_ordering(
            self._arranged(own), [OpSharding.Type.REPLICATED]
        )

    def groups(self, labels: Collection[Hashable]) -> np.ndarray:
        """Rows of devices that differ only in their parts of these labels, and cover those."""
        along = [label for label in self.parts if label in labels]
        devices = self._arranged([*along, *(label for label in self.parts if label not in labels)])
        return devices.reshape(math.prod(map(self._count, along)), -1).T
