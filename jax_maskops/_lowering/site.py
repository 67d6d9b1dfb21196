"""One use of a primitive in a program that is being lowered."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.mlir import ir
from jax.sharding import AbstractMesh

from jax_maskops._lowering import origins, sharding
from jax_maskops._lowering.backends import BACKENDS, Sort


@dataclasses.dataclass(frozen=True)
class Site:
    platform: str
    avals: Sequence[Any]
    results: Sequence[Any]
    values: Sequence[ir.Value]
    mesh: AbstractMesh | None  # None on a single device
    manual_axes: frozenset[str]  # those of an enclosing shard_map

    @property
    def partitioned(self) -> bool:
        """Whether XLA will divide this code between devices."""
        return sharding.automatic_devices(self.mesh, self.manual_axes) > 1

    @property
    def automatic_axes(self) -> tuple[str, ...]:
        axes = () if self.mesh is None else self.mesh.axis_names
        return tuple(axis for axis in axes if axis not in self.manual_axes)

    @property
    def shard_axes(self) -> list[str]:
        """The manual axes that have more than one device."""
        sizes = {} if self.mesh is None else self.mesh.shape
        return [axis for axis, size in sizes.items() if axis in self.manual_axes and size > 1]

    @property
    def runs_in_order(self) -> bool:
        """Whether XLA's scatter is one sequential loop here, so that the last duplicate wins."""
        return self.platform == "cpu" and not self.partitioned

    def compact_shape(self, position: int, axes: range | None = None) -> tuple[int, ...]:
        """An operand's shape with 1 along its broadcast axes.

        With `axes`, those are cut together or not at all.
        """
        repeated = origins.repeated_axes(self.values[position])
        if axes is not None and not repeated.issuperset(axes):
            repeated = repeated.difference(axes)
        shape = self.avals[position].shape
        return tuple(min(size, 1) if at in repeated else size for at, size in enumerate(shape))

    def compact(self, position: int, operand: jax.Array, axes: range | None = None) -> jax.Array:
        """The operand cut to its compact shape, after which XLA never builds the broadcast."""
        return lax.slice(operand, (0,) * operand.ndim, self.compact_shape(position, axes))

    def compact_along(self, position: int, operand: jax.Array, axes: Sequence[int]) -> jax.Array:
        """The operand cut along those of `axes` that are broadcast."""
        sizes = zip(self.compact_shape(position), operand.shape, strict=True)
        shape = [cut if axis in axes else whole for axis, (cut, whole) in enumerate(sizes)]
        return lax.slice(operand, (0,) * operand.ndim, shape)

    def overwritable(self, position: int) -> bool:
        """Whether the result should take over this operand's memory.

        XLA would copy a read-only operand first, and the kernels copy faster.
        """
        return not origins.is_read_only(self.values[position])

    def call(
        self,
        target: str,
        *operands: jax.Array,
        results: Sequence[Any] | None = None,
        overwrite: int | None = None,
        has_side_effect: bool = False,
        **attributes: bool | int | str | Sequence[int],
    ) -> list[jax.Array]:
        """Calls a kernel. The first result reuses operand `overwrite`, if that is worthwhile."""
        shapes = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in results or self.results]
        aliases = {}
        if overwrite is not None and self.overwritable(overwrite):
            aliases = {overwrite: 0} if operands[overwrite].shape == shapes[0].shape else {}
        backend, wanted = BACKENDS[self.platform], len(shapes)
        values = {name: _attribute(value) for name, value in attributes.items()}
        size, sort = backend.needs(target, operands, shapes, values)
        if sort:
            values["sorted"] = _attribute(len(operands))
            operands = (*operands, *self._sorted(sort, operands[len(operands) - sort.indices :]))
        if size:
            shapes.append(jax.ShapeDtypeStruct((size,), np.uint8))
            values["workspace"] = _attribute(wanted)
        call = jax.ffi.ffi_call(
            backend.prefix + target,
            shapes,
            input_output_aliases=aliases,
            has_side_effect=has_side_effect,
        )
        return list(call(*operands, **values))[:wanted]

    def _sorted(self, sort: Sort, indices: Sequence[jax.Array]) -> list[jax.Array]:
        """A call that is the same for every kernel on these indices, so that XLA runs it once."""
        dtype = np.int64 if sort.wide else np.int32
        results = [jax.ShapeDtypeStruct((size,), dtype) for size in sort.sizes]
        return self.call("order", *(a.ravel() for a in indices), results=results, **sort.attributes)


def _attribute(value: bool | int | str | Sequence[int]) -> Any:
    """Integers as int64, since a Python int's width would depend on the x64 setting."""
    return value if isinstance(value, bool | str) else np.asarray(value, np.int64)[()]
