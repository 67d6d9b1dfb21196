"""Kernels that can take over the range check of their indices."""

import dataclasses
from collections.abc import Sequence
from typing import Self

from jax.extend.mlir import ir

from jax_maskops._lowering.bounds import Bounds
from jax_maskops._lowering.site import Attribute, Site
from jax_maskops._primitives import routing
from jax_maskops._primitives.kernel import Context, Kernel
from jax_maskops._primitives.pending import PendingCheck


@dataclasses.dataclass(frozen=True, kw_only=True)
class SelfChecking(Kernel):
    """The first operand is a token, and the last ones are indices."""

    # The attributes of a check that its kernel does. Found when it is lowered.
    own_check: tuple[tuple[str, Attribute], ...] = dataclasses.field(default=(), repr=False)

    def checked_bounds(self, site: Site) -> Sequence[Bounds] | None:
        """Of each index, if the CPU kernel notices any that is out of them."""
        raise NotImplementedError

    def with_pending_check(
        self, ctx: Context, cpu: Site | None, values: Sequence[ir.Value]
    ) -> tuple[Self, ir.Value]:
        """The kernel and its token, once a check that waits for it is its own or is emitted."""
        if not (pending := PendingCheck.take(ctx, values[0])):
            return self, values[0]
        bounds = cpu and routing.can_check_itself(self, cpu) and self.checked_bounds(cpu)
        if cpu and bounds and (own := pending.leave_to_kernel(cpu, values[-len(bounds) :], bounds)):
            return dataclasses.replace(self, own_check=tuple(own.items())), values[0]
        return self, pending.emit()
