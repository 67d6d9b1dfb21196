"""The range check behind mode="raise".

Kernels drop whatever is out of range and never raise. The check yields a token that they take as an
operand, so JAX keeps it in any program that keeps one of them, gradients included. In XLA it has a
side effect, so it is never dropped. A loop may do it early, or on the CPU a round of steps late.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import io_callback
from jax.extend.mlir import ir

from jax_maskops._lowering import sharding
from jax_maskops._lowering.backends import BACKENDS
from jax_maskops._lowering.loops import LoopChecks
from jax_maskops._lowering.module import per_module
from jax_maskops._lowering.place import Place, current_place
from jax_maskops._lowering.sharding import Aval, Axes
from jax_maskops._lowering.site import Site
from jax_maskops._primitives import statuses
from jax_maskops._primitives.kernel import (
    Batch,
    ByName,
    Context,
    Kernel,
    Result,
    cpu_site,
    one_token,
)
from jax_maskops._primitives.pending import PendingCheck
from jax_maskops._primitives.routing import checks
from jax_maskops._primitives.self_checking import SelfChecking
from jax_maskops._primitives.statuses import Range

UNCHECKED: Any = np.True_  # the token where no check is needed

_UNDER_VMAP = (
    ". Under vmap, finished lanes of a loop and both branches of a cond still run; "
    'mode="drop" serves there'
)
_SHARD_IS_ALONE = (
    ". Shards can part ways in a cond or a while_loop, so the others may still wait for this one; "
    "run the program under mo.checked to fail safely"
)

_callback_errors: dict[int, str] = {}  # by slot, on platforms that have no back end


def take_error(slot: int) -> str | None:
    """An error that has been recorded in a slot, which is then empty again."""
    errors = [backend.module.take_error(slot) for backend in BACKENDS.values()]
    return next(filter(None, [*errors, _callback_errors.pop(slot, None)]), None)


def _on_every_device(
    site: Site, function: Callable, skipped_axes: frozenset[str], split_by: tuple[str, ...] = ()
) -> Callable:
    """A function of a replicated array, or of a vector's shards, made to run on each device."""
    if site.mesh is None or not site.partitioned:
        return function
    return jax.shard_map(
        function,
        mesh=site.mesh,
        axis_names=frozenset(site.mesh.axis_names) - skipped_axes,
        in_specs=jax.P(split_by) if split_by else jax.P(),
        out_specs=jax.P(),
        check_vma=False,
    )


def _unless_fine(status: Array, report: Callable[[Array], Array]) -> Array:
    """A true token, after `report` has run if the status, or the first of a pair, is not 0."""
    # Both branches return the status, since under shard_map their types must vary alike.
    status = lax.cond(
        status.ravel()[0] == 0, lambda own: own, lambda own: own * report(own), status
    )
    return status.ravel()[0] >= 0


def _record_by_rows(site: Site, each: Array, record: Callable[[Array], Array]) -> Array:
    """Each device records the worst status of its share of the rows.

    XLA decides the split over Auto axes later. This needs no communication if it turns out to have
    replicated the indices, or split their first axis over the first mesh axes, as for a batch.
    """
    assert site.mesh is not None
    each = jnp.atleast_1d(jnp.squeeze(each))
    rows, axes = jnp.max(each, range(1, each.ndim)), site.mesh.auto_axes
    while rows.size % math.prod(site.mesh.shape[axis] for axis in axes):
        axes = axes[:-1]
    on_shard = _on_every_device(site, lambda own: record(own.max()), site.manual_axes, axes)
    return on_shard(_Unconstraining()(rows))


@dataclasses.dataclass(frozen=True)
class _Unconstraining(Kernel, name="unconstraining"):
    """A vector as it is. XLA splits the operand without regard to how the result is split."""

    def results(self, x: Aval) -> list[Result]:
        return [Result(x.shape, x.dtype)]

    def axes(self, x: Aval) -> Axes:
        return Axes([(0,)], [(0,)])

    def lower(self, ctx: Context, *values: ir.Value) -> Sequence[ir.Value]:
        return [sharding.propagated_forward_only(*values)]


@dataclasses.dataclass(frozen=True)
class Check(Kernel, name="check"):
    """Gives a token. The values, one array for each range, broadcast together.

    A value outside its range fails the program, or with a `slot`, is recorded there.
    """

    ranges: tuple[Range, ...]
    slot: int | None = None
    mapped: bool = False  # by vmap
    place: Place | None = None  # found when it is lowered
    moved_from: Place | None = None  # a loop's step, for all of which it checks beforehand
    done: frozenset[int] = frozenset()  # the positions of the values that were checked in that way

    @property
    def per_shard(self) -> bool:
        """A check that raises does so on all devices together."""
        return self.slot is not None

    def results(self, *avals: Aval) -> list[Result]:
        return [Result((), np.bool_)]

    def axes(self, *avals: Aval) -> Axes:
        labels = tuple(range(avals[0].ndim))
        return Axes([labels] * len(avals), [()])

    def batched(self, batch: Batch, *values: Array) -> list[Array]:
        return dataclasses.replace(self, mapped=True).bind(*values)

    def lower(self, ctx: Context, *values: ir.Value) -> Sequence[ir.Value]:
        if self.place is not None:  # bound again by its own lowering, to divide it over a mesh
            return super().lower(ctx, *values)
        placed = dataclasses.replace(self, place=self.moved_from or current_place(ctx))
        sizes = [size for aval in ctx.avals_in for size in aval.shape]
        if not all(isinstance(n, int) for n in (*sizes, *(n for r in self.ranges for n in r[:2]))):
            return placed.lower(ctx, *values)
        site = cpu_site(ctx, values)
        pending = PendingCheck(placed, ctx, values, site)
        takers = site.uses.as_first_operand() if site and site.mesh is None else []
        kernels = [own for own in takers if isinstance(own.params.get("kernel"), SelfChecking)]
        return [pending.defer(kernels[-1]) if kernels else pending.emit()]

    def emit(self, ctx: Context, values: Sequence[ir.Value]) -> ir.Value:
        """Lowers a placed check, in a form that a loop around it can take out if that pays."""
        site, raises = cpu_site(ctx, values, explicit=True), self.slot is None
        if not site or ctx.dim_var_values or not checks.leaves_loop(site, raises):
            return self.lower(ctx, *values)[0]
        pairs = zip(self.ranges, (np.iinfo(aval.dtype) for aval in ctx.avals_in), strict=True)
        bounds = [(max(own.low, held.min), min(own.high, held.max)) for own, held in pairs]
        if any(low > high for low, high in bounds):  # no value could stand for "nothing is wrong"
            return self.lower(ctx, *values)[0]
        lower = functools.partial(self.lower, ctx.replace(const_lowering={}))
        return per_module(ctx, LoopChecks).emit(
            lower, values, bounds, raises, math.isinf(site.steps)
        )

    def attributes(self, site: Site, ranges: Sequence[Range]) -> dict[str, Any]:
        """Of a custom call that checks these ranges, as ffi/common/check.h lists them."""
        return ({} if self.slot is None else {"slot": self.slot}) | {
            "has_side_effect": True,
            "lows": tuple(limits.low for limits in ranges),
            "highs": tuple(limits.high for limits in ranges),
            "messages": "\n".join(f"{r.message}\t{r.padding_hint}\t{r.radix}" for r in ranges),
            "echo": self._raises_alone(site),  # XLA may abort before the error shows
        }

    def native(self, site: Site, *values: Array) -> list[Array]:
        ranges, together = self.explained(site), self._together(site)
        if not site.partitioned and not together:
            return [self._call(site, ranges, map(site.compact, values))]

        def report(status: Array) -> Array:
            """For each range, the bad value if it is that one's, or else a good one."""
            (number, value), numbered = statuses.unpack(status), statuses.with_valueless(ranges)
            own = (jnp.where(number == n, value, c.low) for n, c in enumerate(numbered))
            return self._call(site, numbered, own)

        def report_in_turn(status: Array) -> Array:
            """XLA's CPU runtime orders collectives, but runs a custom call at any time among them.

            A device that raised early would leave the others waiting in one. A branch that holds a
            collective takes its turn with them, so all devices stop at the same point.
            """
            with jax.named_scope("on_failure"):
                shared = lax.pmax(status, (*together, *site.automatic_axes))
            return report(jnp.maximum(status, shared))

        def check(status: Array) -> Array:
            if site.platform != "cpu":  # a GPU runs its program in order
                return report(status)
            return _unless_fine(status, report_in_turn)

        few = statuses.condensed(ranges, values, site.devices) if site.platform == "cpu" else values
        each = statuses.of_each(ranges, few)
        if self.slot is not None:
            return [_record_by_rows(site, each, report)]
        status = statuses.worst(each, together)
        return [_on_every_device(site, check, site.manual_axes)(status)]

    def plain(self, site: Site, *values: Array) -> list[Array]:
        ranges = self.explained(site)

        def on_host(pair: np.ndarray) -> np.bool_:
            number, value = map(int, pair)
            message = statuses.with_valueless(ranges)[number - 1].describe(value)
            if self.slot is None:
                raise IndexError(message)
            _callback_errors.setdefault(self.slot, message)
            return np.True_

        def report(pair: Array) -> Array:
            return io_callback(on_host, Result((), np.bool_), pair)

        status = statuses.worst_pair(ranges, values, self._together(site))
        # Over every axis, even manual ones, or JAX takes the callback to be partitioned.
        return [_on_every_device(site, lambda own: _unless_fine(own, report), frozenset())(status)]

    def _call(self, site: Site, ranges: Sequence[Range], values: Iterable[Array]) -> Array:
        target = "check" if self.slot is None else "record"
        return site.call(target, *values, **self.attributes(site, ranges))[0]

    def _together(self, site: Site) -> list[str]:
        """The manual axes along which shards share the outcome.

        If one raised alone, the others would wait for it in their next collective. But a shard that
        has taken another path would never join the sharing, and a correct program would hang.
        """
        assert self.place is not None
        shares = self.slot is None
        return [axis for axis in site.shard_axes if shares and axis in self.place.lockstep]

    def _raises_alone(self, site: Site) -> bool:
        return self.slot is None and self._together(site) != site.shard_axes

    def explained(self, site: Site) -> list[Range]:
        """The ranges, with what the program around the check adds to their messages."""
        assert self.place is not None
        scope = " ".join("/".join(self.place.scopes).split())  # tabs and newlines are separators
        context = f", in scope {scope}" if scope else ""
        context += _UNDER_VMAP * self.mapped + _SHARD_IS_ALONE * self._raises_alone(site)
        return [limits._replace(message=limits.message + context) for limits in self.ranges]


@dataclasses.dataclass(frozen=True)
class After(Kernel, name="after"):
    """x as it is. Keeps the check in a program where no kernel would."""

    implementation: str | None = dataclasses.field(default="xla", kw_only=True)
    linear = ("x",)

    def results(self, token: Aval, x: Aval) -> list[Result]:
        return [Result(x.shape, x.dtype)]

    def axes(self, token: Aval, x: Aval) -> Axes:
        labels = tuple(range(x.ndim))
        return Axes([(), labels], [labels])

    def batched(self, batch: Batch, token: Array, x: Array) -> list[Array]:
        return self.bind(one_token(token), x)

    def plain(self, site: Site, token: Array, x: Array) -> list[Array]:
        return [x]  # once the check is lowered, its side effect keeps it

    def transpose(self, cotangent: Array, wanted: set[str], token: Array, x: Aval) -> ByName:
        return {"x": self(token, cotangent)}
