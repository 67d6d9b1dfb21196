"""Fill, and expand and compress, each the other's transpose."""

import dataclasses
import math
from collections.abc import Hashable
from typing import Any, Self

import jax.numpy as jnp
from jax import Array, lax

from jax_maskops import _dtypes
from jax_maskops._lowering.sharding import Aval, Axes, Labels
from jax_maskops._lowering.site import Site, Typed
from jax_maskops._plain.masked import Packing
from jax_maskops._primitives.check import After
from jax_maskops._primitives.indexed import Gather
from jax_maskops._primitives.kernel import (
    Batch,
    ByName,
    Kernel,
    Result,
    broadcast,
    constant,
    constant_like,
    one_token,
)
from jax_maskops._primitives.routing import cpu_forms
from jax_maskops._shapes.layout import Layout, Shape, Window


def _compact(site: Site, mask: Array) -> Array:
    """A mask with size 1 along its broadcast axes."""
    if not site.partitioned:
        return site.compact(mask)
    repeated = [at for at, size in enumerate(site.operand(mask).compact_shape) if size == 1]
    return mask.any(repeated, keepdims=True)  # a slice would gather a sharded axis


@dataclasses.dataclass(frozen=True)
class Fill(Kernel, name="fill"):
    """x with value where the mask is set. Both others broadcast to x."""

    linear = ("x", "value")

    def results(self, x: Aval, mask: Aval, value: Aval) -> list[Result]:
        return [Result(x.shape, x.dtype)]

    def axes(self, x: Aval, mask: Aval, value: Aval) -> Axes:
        labels = tuple(range(x.ndim))
        return Axes([labels] * 3, [labels])

    def native(self, site: Site, x: Array, mask: Array, value: Array) -> list[Array]:
        return site.call("fill", *map(site.compact, (x, mask, value)), overwrite=x)

    def plain(self, site: Site, x: Array, mask: Array, value: Array) -> list[Array]:
        where = cpu_forms.select_for(
            site, x, site.operand(mask).compact_shape, cpu_forms.BLENDED_FILL
        )
        return [where(mask, value, x)]

    def batched(self, batch: Batch, x: Array, *others: Array) -> list[Array]:
        return self.bind(batch.stretched(x), *others)

    def transpose(
        self, cotangent: Array, wanted: set[str], x: Typed, mask: Array, value: Typed
    ) -> ByName:
        found = {}
        if "x" in wanted:
            found["x"] = self(cotangent, mask, constant(0, (1,) * cotangent.ndim, x.dtype))
        if "value" in wanted:
            found["value"] = self(constant(0, x.shape, x.dtype), mask, cotangent)
        return found


@dataclasses.dataclass(frozen=True)
class Count(Kernel, name="count"):
    """How many cells are set, for each point of the first `batch_rank` axes."""

    batch_rank: int = 0

    def results(self, mask: Aval) -> list[Result]:
        cells = math.prod(mask.shape[self.batch_rank :])
        return [Result(mask.shape[: self.batch_rank], _dtypes.counter(cells))]

    def axes(self, mask: Aval) -> Axes:
        labels = tuple(range(mask.ndim))
        batch, cells = labels[: self.batch_rank], labels[self.batch_rank :]
        return Axes([labels], [batch], coupled=frozenset(cells))

    def native(self, site: Site, mask: Array) -> list[Array]:
        compact = site.compact(mask)
        counts = Result(compact.shape[: self.batch_rank], site.results[0].dtype)
        return self._repeated(site, site.call("count", compact, results=[counts])[0], compact)

    def plain(self, site: Site, mask: Array) -> list[Array]:
        compact = _compact(site, mask)
        counts = jnp.sum(compact, range(self.batch_rank, mask.ndim), site.results[0].dtype)
        return self._repeated(site, counts, compact)

    def _repeated(self, site: Site, counts: Array, compact: Array) -> list[Array]:
        """The counts of the whole mask, from those of its compact form."""
        sizes = list(zip(site.operands[0].shape, compact.shape, strict=True))[self.batch_rank :]
        repeats = jnp.asarray(math.prod(size for size, kept in sizes if size != kept), counts.dtype)
        return [jnp.broadcast_to(counts * repeats, site.results[0].shape)]

    def batched(self, batch: Batch, mask: Array) -> list[Array]:
        return dataclasses.replace(self, batch_rank=self.batch_rank + 1).bind(mask)


@dataclasses.dataclass(frozen=True)
class Selection(Kernel):
    """Pairs the cells of x that a mask selects, in row-major order, with a packed array's elements.

    The first `batch_rank` axes of both are independent problems. The last `row_rank` axes of both
    are rows, which the mask does not change along. `packed` is the packed array's shape between.
    """

    packed: Shape
    batch_rank: int = 0
    row_rank: int = 0

    def _expand(self) -> "Expand":
        return Expand(self.packed, self.batch_rank, self.row_rank, **self.options)

    def _compress(self) -> "Compress":
        return Compress(self.packed, self.batch_rank, self.row_rank, **self.options)

    def _packed_shape(self, shape: Shape) -> Shape:
        return (*shape[: self.batch_rank], *self.packed, *shape[len(shape) - self.row_rank :])

    def _length(self, shape: Shape) -> int:
        return math.prod(self._packed_shape(shape)[self.batch_rank :])

    def _labels(self, rank: int) -> tuple[Labels, Labels, frozenset[Hashable]]:
        """Of x, of the packed array, and those that the running count couples."""
        x = tuple(range(rank))
        between = [("packed", axis) for axis in range(len(self.packed))]
        packed = (*x[: self.batch_rank], *between, *x[rank - self.row_rank :])
        return x, packed, frozenset(x).symmetric_difference(packed)

    def _batched(self) -> Self:
        return dataclasses.replace(self, batch_rank=self.batch_rank + 1)

    def _packing(self, site: Site, token: Array, x: Array, mask: Array) -> Packing:
        mask, length = _compact(site, mask), self._length(x.shape)
        return Packing(x.shape, self.batch_rank, self.row_rank, length, mask, token, site.devices)

    def _coordinates(self, token: Array, x_shape: Shape, mask: Array) -> list[Array]:
        """Of the selected rows, along each axis of the cells. Padding is -1."""
        shape = (*x_shape[: len(x_shape) - self.row_rank], *[1] * self.row_rank)
        found = []
        for axis in range(self.batch_rank, len(shape) - self.row_rank):
            from_one = lax.broadcasted_iota(_dtypes.counter(shape[axis]), shape, axis) + 1
            found.append(self._compress()(token, from_one, mask) - 1)
        return found

    def _rows(self, cell_rank: int, batch_axes: range) -> Gather:
        """Addresses the rows of an x that has these batch axes, by their `_coordinates`."""
        rank = self.batch_rank + 1 + self.row_rank
        row_axes = range(self.batch_rank + 1, rank)
        targets = (*map(Window, batch_axes), *[None] * cell_rank, *map(Window, row_axes))
        rows = Gather(Layout(targets, rank), **self.options)
        return dataclasses.replace(rows, checked=False)  # padding is no error

    def _call(
        self,
        site: Site,
        target: str,
        token: Array,
        x: Array,
        mask: Array,
        *rest: Array,
        **more: Any,
    ) -> list[Array]:
        return site.call(
            target,
            token,
            site.compact(x, together=range(self.batch_rank, x.ndim)),
            site.compact(mask),
            *rest,
            shape=x.shape,
            batch_rank=self.batch_rank,
            length=self._length(x.shape),
            **more,
        )


@dataclasses.dataclass(frozen=True)
class Expand(Selection, name="expand"):
    """x with the source's elements in the selected cells, or with `adds`, added to them.

    Cells past the end of the source keep x.
    """

    adds: bool = False

    linear = ("x", "source")

    def results(self, token: Aval, x: Aval, mask: Aval, source: Aval) -> list[Result]:
        return [Result(x.shape, x.dtype)]

    def axes(self, token: Aval, x: Aval, mask: Aval, source: Aval) -> Axes:
        cells, packed, coupled = self._labels(x.ndim)
        return Axes([(), cells, cells, packed], [cells], coupled=coupled)

    def native(self, site: Site, token: Array, x: Array, mask: Array, source: Array) -> list[Array]:
        if self.adds:
            return [self._added(site, token, x, mask, source)]
        source = site.compact(source, together=range(self.batch_rank, source.ndim))
        batch, rest = source.shape[: self.batch_rank], source.shape[self.batch_rank :]
        flat = source.reshape(*batch, math.prod(rest))
        return self._call(site, "expand", token, x, mask, flat, overwrite=x)

    def _added(self, site: Site, token: Array, x: Array, mask: Array, source: Array) -> Array:
        if not cpu_forms.adds_by_rows(self, x):
            return self._expand()(token, x, mask, self._compress()(token, x, mask) + source)
        cell_axes = self.batch_rank, x.ndim - self.row_rank
        whole = broadcast(mask, (*x.shape[: cell_axes[1]], *mask.shape[cell_axes[1] :]))
        cells, mask = (lax.collapse(array, *cell_axes) for array in (x, whole))
        (places,) = self._coordinates(token, cells.shape, mask)
        rows = self._rows(1, range(self.batch_rank))
        return rows.scatter("sum")(token, cells, source, places).reshape(x.shape)

    def plain(self, site: Site, token: Array, x: Array, mask: Array, source: Array) -> list[Array]:
        packing = self._packing(site, token, x, mask)
        source = jnp.broadcast_to(source, self._packed_shape(x.shape)).reshape(packing.shape)
        spread = packing.spread(source)
        return [jnp.where(packing.paired, x + spread if self.adds else spread, x)]

    def batched(self, batch: Batch, token: Array, x: Array, *others: Array) -> list[Array]:
        return self._batched().bind(one_token(token), batch.stretched(x), *others)

    def tangent(self, tangents: ByName, token: Array, *others: Array) -> Array | None:
        if self.adds and "source" not in tangents:
            return After()(token, tangents["x"])
        return super().tangent(tangents, token, *others)

    def transpose(
        self, cotangent: Array, wanted: set[str], token: Array, x: Typed, mask: Array, source: Typed
    ) -> ByName:
        found = {}
        if "x" in wanted and self.adds:
            found["x"] = After()(token, cotangent)
        elif "x" in wanted:
            found["x"] = self(token, cotangent, mask, constant(0, source.shape, x.dtype))
        if "source" in wanted:
            found["source"] = self._compress()(token, cotangent, mask)
        return found


@dataclasses.dataclass(frozen=True)
class Compress(Selection, name="compress"):
    """The selected cells, cut to the packed shape or padded with zeros."""

    linear = ("x",)

    def results(self, token: Aval, x: Aval, mask: Aval) -> list[Result]:
        return [Result(self._packed_shape(x.shape), x.dtype)]

    def axes(self, token: Aval, x: Aval, mask: Aval) -> Axes:
        cells, packed, coupled = self._labels(x.ndim)
        return Axes([(), cells, cells], [packed], coupled=coupled)

    def native(self, site: Site, token: Array, x: Array, mask: Array) -> list[Array]:
        flat = Result((*x.shape[: self.batch_rank], self._length(x.shape)), x.dtype)
        (packed,) = self._call(site, "compress", token, x, mask, results=[flat])
        return [packed.reshape(self._packed_shape(x.shape))]

    def plain(self, site: Site, token: Array, x: Array, mask: Array) -> list[Array]:
        packed = self._packing(site, token, x, mask).pack(x, in_order=site.platform == "cpu")
        return [packed.reshape(self._packed_shape(x.shape))]

    def batched(self, batch: Batch, token: Array, x: Array, mask: Array) -> list[Array]:
        token, batched = one_token(token), self._batched()
        if batch.mapped - {"token"} != {"mask"} or not self.row_rank or len(self.packed) != 1:
            return batched.bind(token, batch.stretched(x), mask)
        # A shared x is read by coordinates, so that its gradient is one x, not one for each mask.
        coordinates = batched._coordinates(token, (batch.size, *x.shape[1:]), mask)
        rows = batched._rows(len(coordinates), range(1, batched.batch_rank))
        return rows.bind(token, lax.squeeze(x, (0,)), *coordinates)

    def transpose(
        self, cotangent: Array, wanted: set[str], token: Array, x: Aval, mask: Array
    ) -> ByName:
        return {"x": self._expand()(token, constant_like(0, x), mask, cotangent)}
