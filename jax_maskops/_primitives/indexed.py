"""Scatter and gather, each the other's transpose, and two kernels for their gradients."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.mlir import ir
from jax.typing import ArrayLike, DTypeLike

from jax_maskops import _dtypes
from jax_maskops._lowering import sharding
from jax_maskops._lowering.bounds import Bounds
from jax_maskops._lowering.edits import store_repeated_rows
from jax_maskops._lowering.module import per_module
from jax_maskops._lowering.origins import counted_axis
from jax_maskops._lowering.ranges import KnownRanges
from jax_maskops._lowering.sharding import Aval, Axes, Labels
from jax_maskops._lowering.site import Site, Typed
from jax_maskops._plain import scatter as plain
from jax_maskops._plain.addressing import ALL, positions
from jax_maskops._plain.gather import gather as plain_gather
from jax_maskops._plain.means import divided, where_updated
from jax_maskops._plain.runs import other_factors
from jax_maskops._plain.targets import Targets
from jax_maskops._primitives import assisted
from jax_maskops._primitives.check import UNCHECKED, After
from jax_maskops._primitives.divided import on_each_shard
from jax_maskops._primitives.kernel import (
    Batch,
    ByName,
    Context,
    Result,
    broadcast,
    constant,
    constant_like,
    cpu_site,
    one_token,
)
from jax_maskops._primitives.routing import cpu_forms, cuda, meshes
from jax_maskops._primitives.self_checking import SelfChecking
from jax_maskops._shapes.layout import Layout, Shape, index_bounds


def _shapes(arrays: Sequence[Typed]) -> list[Shape]:
    return [array.shape for array in arrays]


@dataclasses.dataclass(frozen=True)
class Indexed(SelfChecking):
    """The operands are a token, then arrays shaped like x or like the updates, then the indices."""

    layout: Layout

    keeps_token = True

    def lower(self, ctx: Context, *values: ir.Value) -> Sequence[ir.Value]:
        if simpler := self._with_one_more_window(ctx, values):
            kernel, gone = simpler
            ctx = ctx.replace(avals_in=[*ctx.avals_in[:gone], *ctx.avals_in[gone + 1 :]])
            return kernel.lower(ctx, *values[:gone], *values[gone + 1 :])
        return super().lower(ctx, *values)

    def prepared(
        self, ctx: Context, cpu: Site, values: Sequence[ir.Value], has_check: bool
    ) -> Sequence[ir.Value]:
        if not cpu_forms.stores_indices(self, cpu, has_check):
            return values
        first = len(values) - len(self.layout.indexed_axes)
        return [*values[:first], *map(per_module(ctx, KnownRanges).stored, values[first:])]

    def _with_one_more_window(
        self, ctx: Context, values: Sequence[ir.Value]
    ) -> tuple[Self, int] | None:
        """The kernel without an index like the first in `x[arange(len(x)), i]`, and where that was.

        A window costs nothing to read, and its places can go to different threads or devices.
        """
        axes = self.layout.indexed_axes
        if "x" not in self.operand_names or len(axes) < 2 or sharding.explicit_mesh(ctx.avals_in):
            return None
        x_shape = dict(self.named(ctx.avals_in))["x"].shape
        first, shapes = len(values) - len(axes), _shapes(ctx.avals_in[-len(axes) :])
        space = self.layout.update_shape(x_shape, shapes)
        for at, x_axis in enumerate(axes):
            axis = counted_axis(values[first + at])
            layout = None if axis is None else self.layout.following(x_axis, axis)
            # The space changes if the index is too short or too long, or alone spans another axis.
            if layout and layout.update_shape(x_shape, shapes[:at] + shapes[at + 1 :]) == space:
                return dataclasses.replace(self, layout=layout), first + at
        return None

    def _bounds(self, site: Site, x_shape: Shape) -> list[Bounds] | None:
        """`checked_bounds` for a kernel that walks over all its indices."""
        is_empty = any(window.size == 0 for window in self.layout.windows.values())
        if is_empty or any(operand.size == 0 for operand in site.operands):
            return None
        return [index_bounds(x_shape[axis], self.layout.wrap) for axis in self.layout.indexed_axes]

    def gather(self) -> "Gather":
        return Gather(self.layout, **self.options)

    def scatter(self, reduce: str, include_self: bool = True, neutral_x: bool = False) -> "Scatter":
        return Scatter(self.layout, reduce, include_self, neutral_x=neutral_x, **self.options)

    def counts(self, token: Array, x_shape: Shape, indices: Sequence[Array]) -> Array:
        """How many updates each element of x gets, in a shape that broadcasts to x's."""
        shapes = _shapes(indices)
        dtype = _dtypes.counter(self.layout.most_duplicates(shapes))
        zeros = constant(0, self.layout.per_row(x_shape, shapes), dtype)
        return self.scatter("sum")(token, zeros, self.uniform(1, dtype), *indices)

    def uniform(self, value: ArrayLike, dtype: DTypeLike) -> Array:
        """Updates that are all the same."""
        return constant(value, (1,) * self.layout.rank, dtype)

    @property
    def _like_updates(self) -> Labels:
        return tuple(range(self.layout.rank))

    @property
    def _like_x(self) -> Labels:
        return tuple(
            target.axis if target is not None and target.whole else ("x", axis)
            for axis, target in enumerate(self.layout.targets)
        )

    def _axes(self, arrays: Sequence[Labels], results: Sequence[Labels]) -> Axes:
        """`arrays` are the operands between the token and the indices."""
        partial = [window.axis for window in self.layout.windows.values() if not window.whole]
        coupled = frozenset(self._like_x).difference(self._like_updates).union(partial)
        indices = [self._like_updates] * len(self.layout.indexed_axes)
        return Axes([(), *arrays, *indices], results, coupled=coupled)

    def _reducing(self, axes: Axes) -> Axes:
        """For a kernel that needs all the updates of a target on one device."""
        return axes._replace(coupled=axes.coupled.union(self.layout.scattered_axes))

    def _by_rows(self, site: Site, indices: Sequence[Array]) -> Sequence[Array]:
        """For plain code on one device: an index that is broadcast along rows names whole rows."""
        axes = self.layout.window_axes if site.mesh is None else ()
        return [site.compact_along(index, axes) for index in indices]

    def _batched(self, x_axis: int | None = 0) -> Self:
        return dataclasses.replace(self, layout=self.layout.batched(x_axis))

    def _call(
        self,
        site: Site,
        target: str,
        x_shape: Shape,
        leading: Sequence[Array],
        indices: Sequence[Array],
        **attributes: Any,
    ) -> list[Array]:
        attributes |= self.layout.attributes(x_shape, _shapes(indices)) | dict(self.own_check)
        return site.call(target, *leading, *map(site.compact, indices), **attributes)


@dataclasses.dataclass(frozen=True)
class Gather(Indexed, name="gather"):
    """x at each point of the update space, or 0 at a bad index."""

    linear = ("x",)

    def prefer_xla(self) -> "Gather":
        """For a result that only arithmetic will read: XLA fuses that into its own gather."""
        return dataclasses.replace(self, implementation=self.implementation or "xla")

    def results(self, token: Aval, x: Aval, *indices: Aval) -> list[Result]:
        return [Result(self.layout.update_shape(x.shape, _shapes(indices)), x.dtype)]

    def axes(self, token: Aval, x: Aval, *indices: Aval) -> Axes:
        axes = self._axes([self._like_x], [self._like_updates])
        surplus = x.size - self.results(token, x, *indices)[0].size
        if isinstance(surplus, int) and surplus > 0:  # x costs more to gather than what is read
            return axes._replace(retained=axes.coupled.difference(self._like_updates))
        return axes

    def checked_bounds(self, site: Site) -> list[Bounds] | None:
        return self._bounds(site, site.operands[1].shape)

    def native(self, site: Site, token: Array, x: Array, *indices: Array) -> list[Array]:
        return self._call(site, "gather", x.shape, [token, site.compact(x)], indices)

    def plain(self, site: Site, token: Array, x: Array, *indices: Array) -> list[Array]:
        return [plain_gather(self.layout, x, self._by_rows(site, indices), self.checked)]

    def batched(self, batch: Batch, token: Array, x: Array, *indices: Array) -> list[Array]:
        shared = "x" not in batch.mapped and "indices" in batch.mapped
        x = lax.squeeze(x, (0,)) if shared else batch.stretched(x)
        return self._batched(None if shared else 0).bind(one_token(token), x, *indices)

    def transpose(
        self, cotangent: Array, wanted: set[str], token: Array, x: Aval, *indices: Array
    ) -> ByName:
        # A float8 gradient is summed as float32, since float8 only ever moves.
        dtype = np.float32 if _dtypes.is_float8(x.dtype) else x.dtype
        zeros = constant_like(0, x, dtype)
        total = self.scatter("sum", neutral_x=True)(token, zeros, cotangent.astype(dtype), *indices)
        return {"x": total.astype(x.dtype)}


@dataclasses.dataclass(frozen=True)
class Scatter(Indexed, name="scatter"):
    """x with the updates reduced into it.

    With `count_ties`, a second result says how many operands equal each extremum. "assign" and
    "sum" are linear; the others need a rule from _gradients.
    """

    reduce: str
    include_self: bool = True
    count_ties: bool = False
    neutral_x: bool = False  # x is all the reduction's identity
    unique: bool = False  # the caller leaves open which duplicate of an overwrite wins

    linear = ("x", "updates")

    @property
    def combines_x(self) -> bool:
        """Whether x takes part. A neutral x may, which saves finding the cells that get updates."""
        return self.include_self or (self.neutral_x and not self.count_ties)

    def lower(self, ctx: Context, *values: ir.Value) -> Sequence[ir.Value]:
        if (site := cpu_site(ctx, values)) and cpu_forms.stores_repeated_rows(site):
            store_repeated_rows(dict(self.named(values))["updates"])
        return super().lower(ctx, *values)

    def results(self, token: Aval, x: Aval, updates: Aval, *indices: Aval) -> list[Result]:
        return [Result(x.shape, x.dtype), Result(x.shape, np.uint32)][: 1 + self.count_ties]

    def axes(self, token: Aval, x: Aval, updates: Aval, *indices: Aval) -> Axes:
        results = [self._like_x] * (1 + self.count_ties)
        axes = self._axes([self._like_x, self._like_updates], results)
        if self.reduce == "sum" and self.include_self and x.dtype != np.bool_:
            return axes._replace(summed=frozenset(self.layout.scattered_axes))
        return self._reducing(axes)

    def checked_bounds(self, site: Site) -> list[Bounds] | None:
        return self._bounds(site, site.operands[1].shape)

    def native(
        self, site: Site, token: Array, x: Array, updates: Array, *indices: Array
    ) -> list[Array]:
        if axes := cpu_forms.axes_to_move_last(self, site):
            kernel = dataclasses.replace(self, implementation="ffi")
            return kernel._with_last(site, axes, token, x, updates, *indices)
        if cpu_forms.splits_mean(self, site):
            return [self._sum_over_counts(site, token, x, updates, *indices)]
        updates = broadcast(site.compact(updates), cpu_forms.passed_shape(self, site))
        return self._call(
            site,
            "scatter",
            x.shape,
            [token, site.compact(x, together=range(x.ndim)), updates],
            indices,
            overwrite=x,
            reduce=self.reduce,
            include_self=self.combines_x,
            count_ties=self.count_ties,
            deterministic=cuda.must_repeat(self, site),
        )

    def _sum_over_counts(
        self, site: Site, token: Array, x: Array, updates: Array, *indices: Array
    ) -> Array:
        """A mean, whose own kernel then runs only if a sum is not finite."""
        kernel = dataclasses.replace(self, implementation="ffi")
        add = dataclasses.replace(kernel, reduce="sum", include_self=True)
        own, updates = x.astype(np.float32), updates.astype(np.float32)
        first = own if self.include_self else constant(-0.0, x.shape, np.float32)
        counts = self.counts(token, x.shape, indices)
        total = add(token, first, updates, *indices)
        safe = functools.partial(
            dataclasses.replace(kernel, own_check=()), token, first, updates, *indices
        )
        where = cpu_forms.select_for(site, x, counts.shape, cpu_forms.BLENDED_SCATTER)
        return where_updated(x, counts, self.include_self, where, lambda n: divided(total, n, safe))

    def _with_last(
        self,
        site: Site,
        axes: frozenset[int],
        token: Array,
        x: Array,
        updates: Array,
        *indices: Array,
    ) -> list[Array]:
        """The same kernel, on arrays in which the windows along these update axes come last."""
        others = updates, *(site.compact_along(index, axes) for index in indices)
        moved = {x_axis for x_axis, own in self.layout.windows.items() if own.axis in axes}
        x_order = sorted(range(x.ndim), key=moved.__contains__)
        order = sorted(range(self.layout.rank), key=axes.__contains__)
        kernel = dataclasses.replace(self, layout=self.layout.reordered(x_order, order))
        results = kernel.bind(token, x.transpose(x_order), *(a.transpose(order) for a in others))
        return [result.transpose(np.argsort(x_order)) for result in results]

    def plain(
        self, site: Site, token: Array, x: Array, updates: Array, *indices: Array
    ) -> list[Array]:
        if self.count_ties:
            return self._then_ties(site, token, x, updates, *indices)
        if cuda.splits_long_sum(self, site):
            return [assisted.long_sum(site, self.layout, x, updates, *indices)]
        if meshes.divides_scatter(self, site) and (axes := cpu_forms.axes_to_move_last(self, site)):
            return self._with_last(site, axes, token, x, updates, *indices)
        targets = Targets(self.layout, x.shape, self._by_rows(site, indices))
        targets, updates = targets.squeezed(), lax.squeeze(updates, targets.trivial_axes)
        if cpu_forms.flattens_scatter(self, site):
            targets, updates = targets.merged().rows_last(updates)
        result = self._plain(site, targets, x.reshape(targets.x_shape), updates)
        if cpu_forms.stores_reduced(self, site):
            result = lax.optimization_barrier(result)
        return [result.reshape(x.shape)]

    def _then_ties(
        self, site: Site, token: Array, x: Array, updates: Array, *indices: Array
    ) -> list[Array]:
        """The extremum, and then a sum of the operands that equal it. Each takes its own route."""
        best = dataclasses.replace(self, count_ties=False)(token, x, updates, *indices)
        read = dataclasses.replace(self.gather().prefer_xla(), checked=True)
        # The kernels that take part tell subnormal numbers apart, which XLA's comparison does not.
        is_exact = cpu_forms.counts_ties_apart(self, site)
        ties_with = plain.ties_exactly if is_exact else plain.ties_with
        hits = ties_with(updates, read(token, best, *indices)).astype(np.uint32)
        own = constant(0, x.shape, np.uint32)
        if self.include_self:
            own = ties_with(x, best).astype(np.uint32)
        return [best, jnp.maximum(self.scatter("sum")(token, own, hits, *indices), np.uint32(1))]

    def _plain(self, site: Site, targets: Targets, x: Array, updates: Array) -> Array:
        totals = functools.partial(self._totals_of_shards, site)
        scatter = plain.Scatter(
            targets,
            in_order=site.platform == "cpu",
            mesh=site.mesh,
            devices=site.devices,
            neutral_x=self.neutral_x,
            deterministic=self.deterministic,
            scales_on_overflow=cpu_forms.tries_bare_sum(self, site),
            where=cpu_forms.select_for(site, x, targets.row_shape, cpu_forms.BLENDED_SCATTER),
            totals=totals if meshes.divides_scatter(self, site) else None,
        )
        if self.unique:
            return scatter.assign(x, updates, superseded=jnp.array(False))
        if cuda.marks_superseded_by_kernel(self, site):
            superseded = assisted.superseded(site, targets.layout, x, targets.indices)
            return scatter.assign(x, updates, superseded)
        if self.reduce == "assign":
            return scatter.assign(x, updates)
        return scatter.reduce(self.reduce, x, updates, self.combines_x)

    def _totals_of_shards(self, site: Site, targets: Targets, reduce: str, updates: Array) -> Array:
        """As `plain.Totals`. x takes no part, so it stays where it is."""
        assert targets.keep is ALL  # only a sparse update leaves entries out
        scatter = Scatter(targets.layout, reduce, neutral_x=True, **self.options)
        empty = constant(_dtypes.identity(reduce, updates.dtype), targets.x_shape, updates.dtype)
        axes = scatter._axes([scatter._like_x, scatter._like_updates], [scatter._like_x])
        axes = axes._replace(summed=frozenset(targets.layout.scattered_axes))
        combine = {"sum": "add", "amax": "maximum", "amin": "minimum"}[reduce]
        return on_each_shard(
            site, _OnShard(scatter), axes, combine, UNCHECKED, empty, updates, *targets.indices
        )

    def mapped_at(self, batch: Batch, operands: Sequence[Array]) -> tuple[list[Array], int]:
        """x keeps its mapped axis where it is, since a transposed x is not updated in place."""
        x_axis = dict(self.named(batch.dims))["x"] or 0
        scatter = self._batched(x_axis)
        axes = {"token": 0, "x": x_axis}
        update_axis = scatter.layout.windows[x_axis].axis
        token, x, *others = batch.moved(self, operands, lambda name: axes.get(name, update_axis))
        x = x if "x" in batch.mapped else batch.stretched(x)
        return scatter.bind(one_token(token), x, *others), x_axis

    def summed(
        self, mesh_axes: tuple[str, ...], token: Array, x: Array, updates: Array, *indices: Array
    ) -> list[Array]:
        wide = _dtypes.arithmetic(x.dtype)
        own = self(token, constant(0, x.shape, wide), updates.astype(wide), *indices)
        return [(x.astype(wide) + lax.psum(own, mesh_axes)).astype(x.dtype)]

    def tangent(self, tangents: ByName, token: Array, *others: Array) -> Array | None:
        assert self.reduce in ("assign", "sum")
        if self.reduce == "sum" and self.include_self and "updates" not in tangents:
            return After()(token, tangents["x"])
        return super().tangent(tangents, token, *others)

    def transpose(
        self,
        cotangent: Array,
        wanted: set[str],
        token: Array,
        x: Typed,
        updates: Typed,
        *indices: Array,
    ) -> ByName:
        if self.reduce not in ("assign", "sum"):
            raise NotImplementedError(f"jax_maskops: {self.reduce} has no linear transpose")
        found = {}
        if "updates" in wanted:
            found["updates"] = self.gather()(token, cotangent, *indices)
            may_repeat = not self.unique and self.layout.most_duplicates(_shapes(indices)) != 1
            if self.reduce == "assign" and may_repeat:
                last = self._is_last(token, x.shape, indices)
                found["updates"] = jnp.where(last, found["updates"], np.zeros((), x.dtype))
        if "x" in wanted and self.reduce == "sum" and self.include_self:
            found["x"] = After()(token, cotangent)
        elif "x" in wanted:
            found["x"] = self.scatter("assign")(
                token, cotangent, self.uniform(0, x.dtype), *indices
            )
        return found

    def _is_last(self, token: Array, x_shape: Shape, indices: Sequence[Array]) -> Array:
        """Whether each update is the last one of its target."""
        order = positions(self.layout, _shapes(indices))
        shape = self.layout.per_entry(x_shape, _shapes(indices))
        rows = dataclasses.replace(self, layout=self.layout.compacted())
        table = rows.scatter("amax")(token, constant(0, shape, order.dtype), order, *indices)
        return rows.gather()(token, table, *indices) == order


@dataclasses.dataclass(frozen=True)
class _OnShard:
    """A scatter whose results devices can combine without losing a NaN."""

    scatter: Scatter

    def __call__(self, *operands: Array) -> Array:
        reduce, totals = self.scatter.reduce, self.scatter(*operands)
        is_float_extremum = reduce != "sum" and _dtypes.kind(totals.dtype) == "f"
        return plain.as_integers(reduce, totals) if is_float_extremum else totals


@dataclasses.dataclass(frozen=True)
class GatherTies(Indexed, name="gather_ties"):
    """The shares of the updates that tie with best.

    Transposed, `shares` is shaped like the updates and the result like x: only forward mode needs
    that, and it is composed of other primitives.
    """

    transposed: bool = False

    linear = ("shares",)

    def results(
        self, token: Aval, shares: Aval, best: Aval, updates: Aval, *indices: Aval
    ) -> list[Result]:
        return [Result((best if self.transposed else updates).shape, best.dtype)]

    def axes(self, *avals: Aval) -> Axes:
        x, updates = self._like_x, self._like_updates
        if self.transposed:
            return self._reducing(self._axes([updates, x, updates], [x]))
        return self._axes([x, x, updates], [updates])

    def native(
        self, site: Site, token: Array, shares: Array, best: Array, updates: Array, *indices: Array
    ) -> list[Array]:
        if self.transposed:
            return self.plain(site, token, shares, best, updates, *indices)
        return self._call(site, "gather_ties", best.shape, [token, shares, best, updates], indices)

    def plain(
        self, site: Site, token: Array, shares: Array, best: Array, updates: Array, *indices: Array
    ) -> list[Array]:
        tied = plain.ties_with(updates, self.gather()(token, best, *indices))
        zero = np.zeros((), best.dtype)
        if not self.transposed:
            return [jnp.where(tied, self.gather()(token, shares, *indices), zero)]
        zeros = constant(0, best.shape, best.dtype)
        return self.scatter("sum").bind(token, zeros, jnp.where(tied, shares, zero), *indices)

    def batched(
        self,
        batch: Batch,
        token: Array,
        shares: Array,
        best: Array,
        updates: Array,
        *indices: Array,
    ) -> list[Array]:
        arrays = map(batch.stretched, (shares, best, updates))
        return self._batched().bind(one_token(token), *arrays, *indices)

    def transpose(
        self, cotangent: Array, wanted: set[str], token: Array, shares: Aval, *others: Array
    ) -> ByName:
        back = dataclasses.replace(self, transposed=not self.transposed)
        return {"shares": back(token, cotangent, *others)}


@dataclasses.dataclass(frozen=True)
class AmongUpdates(Indexed):
    """Takes a token, arrays like the updates and the indices, and gives an array like the updates.

    Each point's result depends on the points that share its target. There is no x, only its shape.
    """

    bounds: tuple[int, ...]  # the sizes of x's indexed axes

    def results(self, token: Aval, updates: Aval, *others: Aval) -> list[Result]:
        return [Result(updates.shape, updates.dtype)]

    def axes(self, token: Aval, *others: Aval) -> Axes:
        coupled = frozenset(self.layout.scattered_axes)
        return Axes(
            [(), *[self._like_updates] * len(others)], [self._like_updates], coupled=coupled
        )

    def x_shape(self, updates: Typed) -> Shape:
        bounds = iter(self.bounds)
        return tuple(
            next(bounds) if target is None else updates.shape[target.axis]
            for target in self.layout.targets
        )

    def batched(self, batch: Batch, token: Array, *others: Array) -> list[Array]:
        count = len(others) - len(self.bounds)
        arrays = [batch.stretched(array) for array in others[:count]]
        return self._batched().bind(one_token(token), *arrays, *others[count:])


@dataclasses.dataclass(frozen=True)
class OtherFactors(AmongUpdates, name="other_factors"):
    """For each update, the product of the others that have its target."""

    def native(self, site: Site, token: Array, updates: Array, *indices: Array) -> list[Array]:
        return self._call(site, "other_factors", self.x_shape(updates), [token, updates], indices)

    def plain(self, site: Site, token: Array, updates: Array, *indices: Array) -> list[Array]:
        return [other_factors(self.layout, self.bounds, updates, indices, token)]

    def tangent(self, tangents: ByName, token: Array, updates: Array, *indices: Array) -> Array:
        def derivative(tangent: Array, token: Array, updates: Array, *indices: Array) -> Array:
            def others(updates: Array) -> Array:
                return other_factors(self.layout, self.bounds, updates, indices, token)

            with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
                return jax.jvp(others, (updates,), (tangent,))[1]

        if mesh := sharding.explicit_mesh([jax.typeof(own) for own in (updates, *indices)]):
            where = jax.NamedSharding(mesh, jax.typeof(updates).sharding.spec)
            derivative = jax.sharding.auto_axes(derivative, out_sharding=where)
        return derivative(tangents["updates"], token, updates, *indices)


def filled(updates: Array, layout: Layout, x: Array, indices: Sequence[Array]) -> Array:
    """The updates, broadcast to the whole update space."""
    return broadcast(updates, layout.update_shape(x.shape, _shapes(indices)))
