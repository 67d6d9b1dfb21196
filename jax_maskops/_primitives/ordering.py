"""Ids that have been put in order, and the scatter and gather that take them.

An ordering is one vector, laid out as ffi/common/ordering.h says. It changes no result but for the
order of a sum, so it is dropped wherever it does not apply: on a shard of the ids, or under vmap.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.mlir import ir

from jax_maskops._lowering.sharding import Aval, Axes
from jax_maskops._lowering.site import Site, Typed
from jax_maskops._primitives.indexed import Gather, Indexed, Scatter
from jax_maskops._primitives.kernel import Batch, ByName, Context, Kernel, Result
from jax_maskops._primitives.routing import cuda
from jax_maskops._primitives.self_checking import SelfChecking

ORDERING = ("ordering",)  # the label of its axis


def ordering_size(entries: int, segments: int) -> int:
    return 2 * entries + segments + 2


def is_ordering_of(ordering: Typed, entries: int, segments: int) -> bool:
    return ordering.shape[-1] == ordering_size(entries, segments)


def packed(keys: Array, order: Array, starts: Array) -> Array:
    """An ordering, from its parts."""
    in_order = order == lax.broadcasted_iota(order.dtype, order.shape, order.ndim - 1)
    flag = jnp.all(in_order, -1, keepdims=True).astype(order.dtype)
    return jnp.concatenate([keys, order, starts, flag], -1)


@dataclasses.dataclass(frozen=True)
class SortIds(Kernel, name="sort_ids"):
    """The ordering of ids from 0 to `segments`, which marks padding, along their last axis."""

    segments: int

    def results(self, ids: Aval) -> list[Result]:
        return [Result((*ids.shape[:-1], ordering_size(ids.shape[-1], self.segments)), ids.dtype)]

    def axes(self, ids: Aval) -> Axes:
        batch = tuple(range(ids.ndim - 1))
        return Axes([(*batch, "entry")], [(*batch, *ORDERING)], coupled=frozenset({"entry"}))

    def batched(self, batch: Batch, ids: Array) -> list[Array]:
        return self.bind(ids)

    def native(self, site: Site, ids: Array) -> list[Array]:
        return site.call("sort_ids", ids, segments=self.segments)

    def plain(self, site: Site, ids: Array) -> list[Array]:
        def sort(ids: Array) -> Array:
            keys, order = lax.sort((ids, lax.iota(ids.dtype, ids.size)), num_keys=1, is_stable=True)
            lengths = jnp.zeros(self.segments + 1, ids.dtype).at[ids].add(1)
            return packed(keys, order, lax.cumsum(lengths) - lengths)

        return [jnp.vectorize(sort, signature="(e)->(n)")(ids)]


@dataclasses.dataclass(frozen=True)
class Ordered(Indexed):
    """A kernel on whole rows of x, whose ids are followed by their ordering."""

    def unordered(self) -> Any:
        """The kernel that takes the same operands but the last."""
        return _converted(self, Scatter if isinstance(self, Scatter) else Gather)

    def gather(self) -> Gather:
        return with_ordering(super().gather())

    def scatter(self, reduce: str, include_self: bool = True, neutral_x: bool = False) -> Scatter:
        return with_ordering(super().scatter(reduce, include_self, neutral_x))

    def results(self, *avals: Any, **_: Any) -> list[Result]:
        return self.unordered().results(*avals[:-1])

    def axes(self, *avals: Any, **_: Any) -> Axes:
        axes = self.unordered().axes(*avals[:-1])
        return axes._replace(operands=[*axes.operands, ORDERING])

    def mapped_at(self, batch: Batch, operands: Sequence[Array]) -> tuple[list[Array], int]:
        dims = batch.dims[:-1]
        mapped = {name for name, dim in self.named(dims) if dim is not None}
        return self.unordered().mapped_at(Batch(dims, mapped, batch.example), operands[:-1])

    def lower(self, ctx: Context, *values: ir.Value) -> Sequence[ir.Value]:
        return self.unordered().lower(ctx.replace(avals_in=ctx.avals_in[:-1]), *values[:-1])


@dataclasses.dataclass(frozen=True)
class OrderedGather(Ordered, Gather, name="ordered_gather"):
    """A gather, which keeps the ordering for its transpose."""


@dataclasses.dataclass(frozen=True)
class OrderedScatter(Ordered, Scatter, name="ordered_scatter"):
    """Any reduction but an overwrite."""

    def lower(self, ctx: Context, *values: ir.Value) -> Sequence[ir.Value]:
        return SelfChecking.lower(self, ctx, *values)

    def checked_bounds(self, site: Site) -> None:
        """It may read no id."""

    def native(
        self, site: Site, token: Array, x: Array, updates: Array, *indices: Array
    ) -> list[Array]:
        ids, ordering = indices
        shape = self.layout.update_shape(x.shape, [ids.shape])
        is_broadcast = site.operand(updates).compact_shape != shape
        if is_broadcast or not is_ordering_of(ordering, len(ids), len(x)):
            return self.plain(site, token, x, updates, *indices)
        operands = token, site.compact(x, together=range(x.ndim)), updates, ids, ordering
        return site.call(
            "ordered_scatter",
            *operands,
            overwrite=x,
            ordering=len(operands) - 1,
            reduce=self.reduce,
            include_self=self.combines_x,
            count_ties=self.count_ties,
            deterministic=cuda.must_repeat(self, site),
            **self.layout.attributes(x.shape, [ids.shape]),
        )

    def plain(
        self, site: Site, token: Array, x: Array, updates: Array, *indices: Array
    ) -> list[Array]:
        return self.unordered().bind(token, x, updates, *indices[:-1])

    def transpose(
        self,
        cotangent: Array,
        wanted: set[str],
        token: Array,
        x: Typed,
        updates: Typed,
        *indices: Array,
    ) -> ByName:
        operands = token, x, updates, *indices[:-1]
        found = self.unordered().transpose(cotangent, wanted - {"updates"}, *operands)
        if "updates" in wanted:
            found["updates"] = self.gather()(token, cotangent, *indices)
        return found


def with_ordering(kernel: Gather | Scatter) -> Any:
    """The kernel that takes an ordering after the same operands."""
    return _converted(kernel, OrderedScatter if isinstance(kernel, Scatter) else OrderedGather)


def no_ordering(rank: int = 1) -> np.ndarray:
    """Stands in where a kernel has an operand for an ordering, but the ids have none."""
    return np.zeros((1,) * (rank - 1) + (0,), np.int32)


def _converted(kernel: Kernel, to: type[Kernel]) -> Kernel:
    return to(**{field.name: getattr(kernel, field.name) for field in dataclasses.fields(kernel)})
