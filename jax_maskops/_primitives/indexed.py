"""Scatter and gather, each the other's transpose, and two kernels for their gradients."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_maskops import _dtypes
from jax_maskops._lowering import routing, sharding
from jax_maskops._lowering.ranges import Bounds
from jax_maskops._lowering.sharding import Axes, Labels
from jax_maskops._lowering.site import Site
from jax_maskops._plain import indexed as plain
from jax_maskops._plain.addressing import positions
from jax_maskops._primitives import assisted
from jax_maskops._primitives.check import UNCHECKED, After
from jax_maskops._primitives.kernel import (
    Batch,
    Kernel,
    Result,
    broadcast,
    constant,
    one_token,
    single_cpu_site,
)
from jax_maskops._primitives.pending import PendingCheck
from jax_maskops._shapes.layout import Layout, Shape, index_bounds


def _shapes(arrays: Sequence[Any]) -> list[Shape]:
    return [array.shape for array in arrays]


@dataclasses.dataclass(frozen=True)
class Indexed(Kernel):
    """The operands are a token, then arrays shaped like x or like the updates, then the indices."""

    layout: Layout
    deterministic: bool = dataclasses.field(default=False, kw_only=True)
    # A bad index fails the program, so what is done with one does not matter.
    checked: bool = dataclasses.field(default=False, kw_only=True)
    # The attributes of a check that its kernel does. Found when it is lowered.
    own_check: tuple[tuple[str, Any], ...] = dataclasses.field(default=(), kw_only=True, repr=False)

    keeps_token = True

    def lower(self, ctx: Any, *values: Any) -> Any:
        pending, kernel = PendingCheck.take(ctx, values[0]), self
        if pending:
            site, count = single_cpu_site(ctx, values), len(self.layout.indexed_axes)
            if (
                site
                and routing.can_check_itself(self, site)
                and pending.is_of(values[len(values) - count :], self._bounds(site.avals[1].shape))
            ):
                kernel = dataclasses.replace(self, own_check=tuple(pending.hand_over(site).items()))
            else:
                pending.emit()
        return Kernel.lower(kernel, ctx, *values)

    def _bounds(self, x_shape: Shape) -> list[Bounds]:
        return [index_bounds(x_shape[axis], self.layout.wrap) for axis in self.layout.indexed_axes]

    def gather(self) -> "Gather":
        return Gather(self.layout, **self.options)

    def scatter(self, reduce: str, include_self: bool = True, neutral_x: bool = False) -> "Scatter":
        return Scatter(self.layout, reduce, include_self, neutral_x=neutral_x, **self.options)

    @property
    def options(self) -> dict[str, Any]:
        return {
            name: getattr(self, name) for name in ("implementation", "deterministic", "checked")
        }

    def _trusts_indices(self, site: Site) -> bool:
        """On a mesh, plain code reads the token, so that it waits for the other devices' checks."""
        return self.checked and site.mesh is None

    def counts(self, token: Array, x_shape: Shape, indices: Sequence[Array]) -> Array:
        """How many updates each element of x gets, in a shape that broadcasts to x's."""
        shapes = _shapes(indices)
        dtype = _dtypes.counter(self.layout.most_duplicates(shapes))
        zeros = constant(0, self.layout.per_row(x_shape, shapes), dtype)
        return self.scatter("sum")(token, zeros, self.uniform(1, dtype), *indices)

    def uniform(self, value: Any, dtype: Any) -> Array:
        """Updates that are all the same."""
        return constant(value, (1,) * self.layout.rank, dtype)

    def _labels(self, arrays: str, avals: Sequence[Any], result: str) -> Axes:
        """`arrays` has "x" or "u" for each operand between the token and the indices."""
        updates = tuple(range(self.layout.rank))
        partial = [window.axis for window in self.layout.windows.values() if not window.whole]
        x = tuple(
            target.axis if target is not None and target.whole else ("x", axis)
            for axis, target in enumerate(self.layout.targets)
        )
        labels: dict[str, Labels] = {"x": x, "u": updates}
        operands = [labels[like] for like in arrays.ljust(len(avals) - 1, "u")]
        coupled = frozenset(x).difference(updates).union(partial)
        return Axes([(), *operands], [labels[like] for like in result], coupled=coupled)

    def _batched(self, in_x: bool = True) -> Any:
        return dataclasses.replace(self, layout=self.layout.batched(in_x=in_x))

    def _call(
        self,
        site: Site,
        target: str,
        x_shape: Shape,
        leading: Sequence[Array],
        indices: Sequence[Array],
        **attributes: Any,
    ) -> list[Array]:
        return site.call(
            target,
            *leading,
            *(site.compact(at, index) for at, index in enumerate(indices, len(leading))),
            **self.layout.attributes(x_shape, _shapes(indices)),
            **attributes,
            **dict(self.own_check),
        )


@dataclasses.dataclass(frozen=True)
class Gather(Indexed, name="gather"):
    """(token, x, indices...) -> x at each point of the update space, or 0 at a bad index."""

    linear = (1,)

    def fused(self) -> "Gather":
        """For a result that only arithmetic will read: XLA fuses that into its own gather."""
        return dataclasses.replace(self, implementation=self.implementation or "xla")

    def results(self, token: Any, x: Any, *indices: Any) -> list[Result]:
        return [Result(self.layout.update_shape(x.shape, _shapes(indices)), x.dtype)]

    def axes(self, *avals: Any) -> Axes:
        return self._labels("x", avals, "u")

    def native(self, site: Site, token: Array, x: Array, *indices: Array) -> list[Array]:
        return self._call(site, "gather", x.shape, [token, site.compact(1, x)], indices)

    def plain(self, site: Site, token: Array, x: Array, *indices: Array) -> list[Array]:
        return [plain.gather(self.layout, x, indices, token, self._trusts_indices(site))]

    def batched(self, batch: Batch, token: Array, x: Array, *indices: Array) -> list[Array]:
        shared = not batch.mapped[1] and any(batch.mapped[2:])
        x = lax.squeeze(x, (0,)) if shared else batch.stretched(x)
        return self._batched(in_x=not shared).bind(one_token(token), x, *indices)

    def transpose(
        self, cotangent: Array, wanted: list[bool], token: Any, x: Any, *indices: Any
    ) -> dict[int, Array]:
        # A float8 gradient is summed as float32, since float8 only ever moves.
        dtype = np.float32 if _dtypes.is_float8(x.dtype) else x.dtype
        zeros = constant(0, x.shape, dtype)
        total = self.scatter("sum", neutral_x=True)(token, zeros, cotangent.astype(dtype), *indices)
        return {1: total.astype(x.dtype)}


@dataclasses.dataclass(frozen=True)
class Scatter(Indexed, name="scatter"):
    """(token, x, updates, indices...) -> x with the updates reduced into it.

    With `count_ties`, a second result says how many operands equal each extremum. "assign" and
    "sum" are linear; the others need a rule from _gradients.
    """

    reduce: str
    include_self: bool = True
    count_ties: bool = False
    neutral_x: bool = False  # x is all the reduction's identity
    unique: bool = False  # the caller leaves open which duplicate of an overwrite wins

    linear = (1, 2)

    @property
    def combines_x(self) -> bool:
        """Including a neutral x changes no value, and spares finding the cells that are touched."""
        return self.include_self or (self.neutral_x and not self.count_ties)

    def results(self, token: Any, x: Any, *others: Any) -> list[Result]:
        return [Result(x.shape, x.dtype), Result(x.shape, np.uint32)][: 1 + self.count_ties]

    def axes(self, *avals: Any) -> Axes:
        axes = self._labels("xu", avals, "xx"[: 1 + self.count_ties])
        scattered = frozenset(self.layout.scattered_axes)
        if self.reduce == "sum" and self.include_self and avals[1].dtype != np.bool_:
            return axes._replace(summed=scattered)
        return axes._replace(coupled=axes.coupled | scattered)

    def native(
        self, site: Site, token: Array, x: Array, updates: Array, *indices: Array
    ) -> list[Array]:
        return self._call(
            site,
            "scatter",
            x.shape,
            [token, site.compact(1, x, range(x.ndim)), site.compact(2, updates)],
            indices,
            overwrite=1,
            reduce=self.reduce,
            include_self=self.combines_x,
            count_ties=self.count_ties,
            deterministic=routing.must_repeat(self, site),
        )

    def plain(
        self, site: Site, token: Array, x: Array, updates: Array, *indices: Array
    ) -> list[Array]:
        token = jnp.asarray(UNCHECKED) if self._trusts_indices(site) else token
        if routing.splits_long_sum(self, site):
            return [assisted.long_sum(site, self.layout, x, updates, *indices)]
        if site.mesh is None:  # an index that is broadcast along rows names whole rows
            rows = [window.axis for window in self.layout.windows.values()]
            indices = tuple(site.compact_along(at, a, rows) for at, a in enumerate(indices, 3))
        scatter = plain.Scatter(self.layout, x, indices, token, self.neutral_x)
        if self.unique:
            return [scatter.assign(updates, jnp.array(False))]
        if routing.elects_by_kernel(self, site):
            return [scatter.assign(updates, assisted.superseded(site, self.layout, x, indices))]
        if self.reduce == "assign":
            superseded = None if site.runs_in_order else scatter.superseded(site.partitioned)
            return [scatter.assign(updates, superseded)]
        fix_order = self.deterministic and site.platform != "cpu"
        result = scatter.reduce(self.reduce, updates, self.combines_x, site.partitioned, fix_order)
        if self.count_ties:
            return [result, scatter.ties(result, updates, self.include_self)]
        return [result]

    def batched(self, batch: Batch, token: Array, x: Array, *others: Array) -> list[Array]:
        return self._batched().bind(one_token(token), batch.stretched(x), *others)

    def summed(
        self, mesh_axes: tuple[str, ...], token: Array, x: Array, updates: Array, *indices: Array
    ) -> list[Array]:
        wide = _dtypes.arithmetic(x.dtype)
        own = self(token, constant(0, x.shape, wide), updates.astype(wide), *indices)
        return [(x.astype(wide) + lax.psum(own, mesh_axes)).astype(x.dtype)]

    def tangent(self, primals: Sequence[Any], tangents: Sequence[Any]) -> Array | None:
        assert self.reduce in ("assign", "sum")
        if self.reduce == "sum" and self.include_self and tangents[2] is None:
            return None if tangents[1] is None else After()(primals[0], tangents[1])
        return super().tangent(primals, tangents)

    def transpose(
        self, cotangent: Array, wanted: list[bool], token: Any, x: Any, updates: Any, *indices: Any
    ) -> dict[int, Array]:
        if self.reduce not in ("assign", "sum"):
            raise NotImplementedError(f"jax_maskops: {self.reduce} has no linear transpose")
        found = {}
        if wanted[2]:
            found[2] = self.gather()(token, cotangent, *indices)
            has_rivals = not self.unique and self.layout.most_duplicates(_shapes(indices)) != 1
            if self.reduce == "assign" and has_rivals:
                last = self._is_last(token, x.shape, indices)
                found[2] = jnp.where(last, found[2], np.zeros((), x.dtype))
        if wanted[1] and self.reduce == "sum" and self.include_self:
            found[1] = After()(token, cotangent)
        elif wanted[1]:
            found[1] = self.scatter("assign")(token, cotangent, self.uniform(0, x.dtype), *indices)
        return found

    def _is_last(self, token: Array, x_shape: Shape, indices: Sequence[Array]) -> Array:
        """Whether each update is the last one of its target."""
        order = positions(self.layout, _shapes(indices))
        shape = self.layout.per_entry(x_shape, _shapes(indices))
        rows = dataclasses.replace(self, layout=self.layout.compacted())
        table = rows.scatter("amax")(token, constant(0, shape, order.dtype), order, *indices)
        return rows.gather()(token, table, *indices) == order


@dataclasses.dataclass(frozen=True)
class GatherTies(Indexed, name="gather_ties"):
    """(token, shares, best, updates, indices...) -> the shares of the updates that tie with best.

    Transposed, `shares` is shaped like the updates and the result like x: only forward mode needs
    that, and it is composed of other primitives.
    """

    transposed: bool = False

    linear = (1,)

    def results(self, token: Any, shares: Any, best: Any, updates: Any, *_: Any) -> list[Result]:
        return [Result((best if self.transposed else updates).shape, best.dtype)]

    def axes(self, *avals: Any) -> Axes:
        if not self.transposed:
            return self._labels("xxu", avals, "u")
        axes = self._labels("uxu", avals, "x")
        return axes._replace(coupled=axes.coupled.union(self.layout.scattered_axes))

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
        if not self.transposed:
            return [jnp.where(tied, self.gather()(token, shares, *indices), 0)]
        zeros = constant(0, best.shape, best.dtype)
        return self.scatter("sum").bind(token, zeros, jnp.where(tied, shares, 0), *indices)

    def batched(self, batch: Batch, token: Array, *others: Array) -> list[Array]:
        arrays = [batch.stretched(array) for array in others[:3]]
        return self._batched().bind(one_token(token), *arrays, *others[3:])

    def transpose(
        self, cotangent: Array, wanted: list[bool], token: Any, shares: Any, *others: Any
    ) -> dict[int, Array]:
        back = dataclasses.replace(self, transposed=not self.transposed)
        return {1: back(token, cotangent, *others)}


@dataclasses.dataclass(frozen=True)
class AmongUpdates(Indexed):
    """(token, arrays like the updates..., indices...) -> an array like them.

    Each point's result depends on the points that share its target. There is no x, only its shape.
    """

    bounds: tuple[int, ...]  # the sizes of x's indexed axes

    def results(self, token: Any, updates: Any, *others: Any) -> list[Result]:
        return [Result(updates.shape, updates.dtype)]

    def axes(self, *avals: Any) -> Axes:
        return self._labels("u", avals, "u")._replace(coupled=frozenset(self.layout.scattered_axes))

    def x_shape(self, updates: Array) -> Shape:
        bounds = iter(self.bounds)
        return tuple(
            next(bounds) if target is None else updates.shape[target.axis]
            for target in self.layout.targets
        )

    def _call_among(self, site: Site, target: str, *operands: Array) -> list[Array]:
        arrays = len(operands) - len(self.bounds)
        x_shape = self.x_shape(operands[1])
        return self._call(site, target, x_shape, operands[:arrays], operands[arrays:])

    def batched(self, batch: Batch, token: Array, *others: Array) -> list[Array]:
        count = len(others) - len(self.bounds)
        arrays = [batch.stretched(array) for array in others[:count]]
        return self._batched().bind(one_token(token), *arrays, *others[count:])


@dataclasses.dataclass(frozen=True)
class OtherFactors(AmongUpdates, name="other_factors"):
    """(token, updates, indices...) -> the product of the other updates with the same target."""

    def native(self, site: Site, *operands: Array) -> list[Array]:
        return self._call_among(site, "other_factors", *operands)

    def plain(
        self, site: Site | None, token: Array, updates: Array, *indices: Array
    ) -> list[Array]:
        return [plain.other_factors(self.layout, self.bounds, updates, indices, token)]

    def tangent(self, primals: Sequence[Any], tangents: Sequence[Any]) -> Array | None:
        def derivative(tangent: Array, token: Array, updates: Array, *indices: Array) -> Array:
            with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
                others = lambda updates: self.plain(None, token, updates, *indices)[0]  # noqa: E731
                return jax.jvp(others, (updates,), (tangent,))[1]

        if tangents[1] is None:
            return None
        if mesh := sharding.explicit_mesh([jax.typeof(primal) for primal in primals]):
            where = jax.NamedSharding(mesh, jax.typeof(primals[1]).sharding.spec)
            derivative = jax.sharding.auto_axes(derivative, out_sharding=where)
        return derivative(tangents[1], *primals)


def filled(updates: Array, layout: Layout, x: Array, indices: Sequence[Array]) -> Array:
    """The updates, broadcast to the whole update space."""
    return broadcast(updates, layout.update_shape(x.shape, _shapes(indices)))
