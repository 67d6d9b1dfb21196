"""A range check that has been reached while lowering, but not yet emitted.

Most CPU kernels notice a bad index anyway, so one can save the check's pass over the indices. Only
its own lowering knows whether a primitive is a kernel, so the check waits for all that take its
token. That includes a gradient's, and those that they are composed of.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

from jax.extend.mlir import ir

from jax_maskops._lowering.bounds import Bounds
from jax_maskops._lowering.edits import true_token
from jax_maskops._lowering.module import per_module
from jax_maskops._lowering.origins import is_argument, unrepeated
from jax_maskops._lowering.ranges import KnownRanges
from jax_maskops._lowering.sharding import Aval
from jax_maskops._lowering.site import Site
from jax_maskops._lowering.uses import Uses
from jax_maskops._primitives.routing import cpu_forms
from jax_maskops._primitives.statuses import Range


class PendingCheck:
    def __init__(self, check: Any, ctx: Any, values: Sequence[ir.Value], cpu: Site | None):
        self._check, self._ctx, self._values, self._cpu = check, ctx, values, cpu
        self._bounds = [(limits.low, limits.high) for limits in check.ranges]
        self._known = per_module(ctx, KnownRanges)

    def defer(self, last_kernel: Any) -> ir.Value:
        """A token. `last_kernel` is the last equation that takes it."""
        token = true_token()
        self._key, self._last_kernel = (ir.InsertionPoint.current.block, token), last_kernel
        self._known.deferred[self._key] = self
        return token

    @staticmethod
    def waiting_for(ctx: Any, token: ir.Value) -> "PendingCheck | None":
        """Only one in the current block, since a branch might not be reached."""
        return per_module(ctx, KnownRanges).deferred.get((ir.InsertionPoint.current.block, token))

    def can_fail(self) -> bool:
        """Whether anything reads its values to check them, or has done so."""
        needed, token = self._needed()
        return bool(needed) or token is not None

    def emit_after_last_kernel(self) -> None:
        if Uses(self._ctx).equation() is self._last_kernel:
            del self._known.deferred[self._key]
            self.emit()

    def emit(self) -> ir.Value:
        """Leaves out the values that cannot be out of range, or that this block has checked."""
        needed, token = self._needed()
        if not needed:
            return true_token() if token is None else token
        rest = dataclasses.replace(self._check, ranges=tuple(self._check.ranges[k] for k in needed))
        avals, values = zip(*map(self._as_read, needed), strict=True)
        token = rest.emit(self._ctx.replace(avals_in=avals), values)
        self._note(needed, token)
        return token

    def leave_to_kernel(
        self, site: Site, indices: Sequence[ir.Value], bounds: Sequence[Bounds]
    ) -> dict[str, Any]:
        """The attributes with which the kernel's call checks the values that are its indices.

        There are none if that is not needed, or if another of its indices may be out of bounds.
        """
        given = list(zip(map(unrepeated, self._values), self._bounds, strict=True))
        read = list(zip(map(unrepeated, indices), bounds, strict=True))
        taken = [at for at in self._needed()[0] if given[at] in read]
        if not taken or not all(own in given or self._known.is_always_within(*own) for own in read):
            return {}
        explained = self._check.explained(site)
        ranges = [
            explained[given.index(own)] if own in given else Range(*own[1], "") for own in read
        ]
        self._note(taken, site.operands[0].value)
        return self._check.attributes(site, ranges)

    def _as_read(self, position: int) -> tuple[Aval, ir.Value]:
        """The same numbers as one of the values, where they cost the least to read."""
        aval, value = self._ctx.avals_in[position], self._values[position]
        if self._cpu is None:
            return aval, value
        if self._cpu.mesh is None and is_argument(given := unrepeated(value)):
            return Aval(ir.RankedTensorType(given.type).shape, aval.dtype), given
        return aval, self._known.stored(value) if cpu_forms.stores_checked(self._cpu) else value

    def _needed(self) -> tuple[list[int], ir.Value | None]:
        """The positions of the values to check, and the token of any check that covers another."""
        needed, token = [], None
        for at, (value, bounds) in enumerate(zip(self._values, self._bounds, strict=True)):
            is_empty = self._ctx.avals_in[at].size == 0
            if is_empty or at in self._check.done or self._known.is_always_within(value, bounds):
                continue
            if (earlier := self._known.earlier_token(value, bounds, self._check.slot)) is None:
                needed.append(at)
            else:
                token = earlier
        return needed, token

    def _note(self, positions: Sequence[int], token: ir.Value) -> None:
        for at in positions:
            self._known.add(self._values[at], self._bounds[at], self._check.slot, token)
