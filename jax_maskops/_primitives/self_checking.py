"""Kernels that can take over the range check of their indices."""

import dataclasses
from collections.abc import Sequence

from jax.extend.mlir import ir

from jax_maskops._lowering.bounds import Bounds
from jax_maskops._lowering.origins import is_constant
from jax_maskops._lowering.site import Attribute, Site
from jax_maskops._primitives.kernel import Context, Kernel, cpu_site
from jax_maskops._primitives.pending import PendingCheck
from jax_maskops._primitives.routing import choice


@dataclasses.dataclass(frozen=True, kw_only=True)
class SelfChecking(Kernel):
    """The first operand is a token, and the last ones are indices.

    A check may wait for it, so a subclass's `lower` must end in this one.
    """

    # The attributes of a check that its kernel does. Found when it is lowered.
    own_check: tuple[tuple[str, Attribute], ...] = dataclasses.field(default=(), repr=False)

    def checked_bounds(self, site: Site) -> Sequence[Bounds] | None:
        """Of each index, if the CPU kernel notices any that is out of them (ffi/cpu/check.h)."""
        return None

    def prepared(
        self, ctx: Context, cpu: Site, values: Sequence[ir.Value], has_check: bool
    ) -> Sequence[ir.Value]:
        """The operands to lower it with on the CPU."""
        return values

    def lower(self, ctx: Context, *values: ir.Value) -> Sequence[ir.Value]:
        if not (cpu := cpu_site(ctx, values)):
            return super().lower(ctx, *values)
        kernel, pending = self, PendingCheck.waiting_for(ctx, values[0])
        if pending and choice.can_check_itself(self, cpu) and (bounds := self.checked_bounds(cpu)):
            own = pending.leave_to_kernel(cpu, values[-len(bounds) :], bounds)
            kernel = dataclasses.replace(self, own_check=tuple(own.items())) if own else self
        has_check = pending.can_fail() if pending else not is_constant(values[0])
        results = Kernel.lower(kernel, ctx, *self.prepared(ctx, cpu, values, has_check))
        if pending:
            pending.emit_after_last_kernel()
        return results
