"""One use of a primitive in a program that is being lowered."""

import dataclasses
import math
from collections.abc import Collection, Sequence
from typing import Any, Protocol

import jax
import numpy as np
from jax import Array, lax
from jax.extend.mlir import ir
from jax.sharding import AbstractMesh

from jax_maskops._lowering import origins, sharding
from jax_maskops._lowering.backends import BACKENDS, Sort
from jax_maskops._lowering.uses import Uses
from jax_maskops._shapes.layout import Shape

Attribute = bool | int | str | Sequence[int]


class Typed(Protocol):
    """An array, or a description of one."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> np.dtype: ...


@dataclasses.dataclass(frozen=True)
class Operand:
    """An operand's type, and what the program says about where it comes from."""

    shape: Shape
    dtype: np.dtype
    value: ir.Value

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_argument(self) -> bool:
        """Whether the program is given it, so that there is no producer to fuse."""
        return origins.is_argument(self.value)

    @property
    def overwritable(self) -> bool:
        """Whether a result should take over its memory.

        XLA would copy a read-only operand first, and the kernels copy faster.
        """
        return not origins.is_read_only(self.value)

    @property
    def inner_axes(self) -> frozenset[int]:
        """Those that XLA is known to store last, whatever their place in the shape."""
        return origins.gathered_rows(self.value)

    @property
    def compact_shape(self) -> Shape:
        """The shape with 1 along its broadcast axes."""
        repeated = origins.repeated_axes(self.value)
        return tuple(min(size, 1) if at in repeated else size for at, size in enumerate(self.shape))

    def compact_along(self, axes: Collection[int]) -> Shape:
        """The shape with 1 along those of `axes` that are broadcast."""
        sizes = enumerate(zip(self.compact_shape, self.shape, strict=True))
        return tuple(cut if axis in axes else whole for axis, (cut, whole) in sizes)


@dataclasses.dataclass(frozen=True)
class Site:
    platform: str
    operands: Sequence[Operand]
    results: Sequence[Typed]
    mesh: AbstractMesh | None  # None on a single device
    manual_axes: frozenset[str]  # those of an enclosing shard_map
    uses: Uses
    steps: float = 0  # of the longest loop around it
    is_for_own_cpu: bool = False  # the whole program is, and this process will compile it
    arrays: Sequence[Array] = ()  # the operands, while a form of the primitive is traced

    @property
    def devices(self) -> int:
        """How many devices XLA may divide an array between."""
        return sharding.automatic_devices(self.mesh, self.manual_axes)

    @property
    def partitioned(self) -> bool:
        return self.devices > 1

    @property
    def automatic_axes(self) -> tuple[str, ...]:
        axes = () if self.mesh is None else self.mesh.axis_names
        return tuple(axis for axis in axes if axis not in self.manual_axes)

    @property
    def shard_axes(self) -> list[str]:
        """The manual axes that have more than one device."""
        sizes = {} if self.mesh is None else self.mesh.shape
        return [axis for axis, size in sizes.items() if axis in self.manual_axes and size > 1]

    def is_in_memory(self, operand: Operand) -> bool:
        return origins.is_in_memory(operand.value, self.steps > 1)

    def operand(self, array: Array) -> Operand:
        """What is known about one of `arrays`."""
        return self.operands[_position(array, self.arrays)]

    def compact(self, array: Array, together: range = range(0)) -> Array:
        """An operand cut along its broadcast axes, after which XLA never builds the broadcast.

        The axes `together` are all cut, or none of them.
        """
        shape = self.operand(array).compact_shape
        kept = together if any(shape[axis] > 1 for axis in together) else ()
        return self.compact_along(array, [at for at in range(array.ndim) if at not in kept])

    def compact_along(self, array: Array, axes: Collection[int]) -> Array:
        """An operand cut along those of `axes` that are broadcast."""
        shape = self.operand(array).compact_along(axes)
        return array if shape == array.shape else lax.slice(array, (0,) * array.ndim, shape)

    def call(
        self,
        target: str,
        *operands: Array,
        results: Sequence[Typed] | None = None,
        overwrite: Array | None = None,
        has_side_effect: bool = False,
        **attributes: Attribute,
    ) -> list[Array]:
        """Calls a kernel. The first result reuses operand `overwrite`, if that is worthwhile."""
        wanted = results or self.results
        shapes = [jax.ShapeDtypeStruct(result.shape, result.dtype) for result in wanted]
        backend, arrays, aliases = BACKENDS[self.platform], list(operands), {}
        values = {name: _attribute(value) for name, value in attributes.items()}
        size, sort = backend.needs(target, arrays, shapes, values)
        if sort:
            values["sorted"] = _attribute(len(arrays))
            arrays += self._sorted(sort, arrays[sort.first : sort.first + sort.indices])
        if size:
            shapes.append(jax.ShapeDtypeStruct((size,), np.uint8))
            values["workspace"] = _attribute(len(wanted))
        if overwrite is not None and self._can_reuse(overwrite, operands, shapes[0]):
            # XLA puts a copy before an aliased operand, and keeps it if a reshape fuses with it. So
            # reshapes that are in sight are undone, and a barrier stands before any others.
            at, stored = _position(overwrite, operands), self._stored_shape(overwrite)
            arrays[at], aliases = lax.optimization_barrier(overwrite.reshape(stored)), {at: 0}
            shapes[0] = jax.ShapeDtypeStruct(stored, overwrite.dtype)
            if stored != overwrite.shape:
                values |= {"reshaped": _attribute(at), "reshaped_to": _attribute(overwrite.shape)}
        call = jax.ffi.ffi_call(
            backend.prefix + target,
            shapes,
            input_output_aliases=aliases,
            has_side_effect=has_side_effect,
        )
        pairs = zip(call(*arrays, **values), wanted, strict=False)
        return [found.reshape(result.shape) for found, result in pairs]

    def _can_reuse(self, array: Array, passed: Sequence[Array], result: Typed) -> bool:
        is_whole = any(array is own for own in passed) and array.shape == result.shape
        return is_whole and self.operand(array).overwritable

    def _stored_shape(self, array: Array) -> Shape:
        return origins.stored_shape(self.operand(array).value)

    def _sorted(self, sort: Sort, indices: Sequence[Array]) -> list[Array]:
        """A call that is the same for every kernel on these indices, so that XLA runs it once."""
        dtype = np.int64 if sort.wide else np.int32
        results = [jax.ShapeDtypeStruct((size,), dtype) for size in sort.sizes]
        return self.call("order", *(a.ravel() for a in indices), results=results, **sort.attributes)


def _position(array: Array, among: Sequence[Array]) -> int:
    return next(at for at, own in enumerate(among) if own is array)


def _attribute(value: Attribute) -> Any:
    """Integers as int64, since a Python int's width would depend on the x64 setting."""
    return value if isinstance(value, bool | str) else np.asarray(value, np.int64)[()]
