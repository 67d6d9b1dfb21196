"""Where each shard of an Auto mesh of CPU devices runs a kernel."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from jax_maskops._lowering.site import Site
from jax_maskops._primitives.routing import cpu
from jax_maskops._primitives.routing.machines import has_cpu_kernels
from jax_maskops._primitives.routing.sizes import extent, message_elements

if TYPE_CHECKING:
    from jax_maskops._primitives.graph import OnEdges
    from jax_maskops._primitives.indexed import Scatter
    from jax_maskops._primitives.kernel import Kernel

DIVIDED_UPDATES = 1 << 16  # fewer take less time than the devices do to meet
STREAMED_ROW = 16  # elements; XLA adds such rows as quickly as a kernel that has no spare core


def divides_scatter(scatter: Scatter, site: Site) -> bool:
    if scatter.reduce in ("assign", "prod") or not _can_divide(scatter, site):
        return False
    work, layout = extent(scatter, site), scatter.layout
    if scatter.reduce in ("sum", "mean") and work.row >= STREAMED_ROW:
        return False
    longest = max((work.index_shape[axis] for axis in layout.scattered_axes), default=1)
    is_whole = all(window.whole for window in layout.windows.values())
    return is_whole and longest % site.devices == 0 and _pays(work.points, work.x.size)


def divides_edges(kernel: OnEdges, site: Site) -> bool:
    has_ties = kernel.name.endswith("_ties")
    if has_ties or not _can_divide(kernel, site) or not cpu.prefers_kernel(kernel, site):
        return False
    _token, senders, *others = site.operands
    receivers = site.results[0] if kernel.name.startswith("propagate") else others[0]
    nodes = max(senders.size, math.prod(receivers.shape))
    is_even = others[-1].shape[-1] % site.devices == 0
    return is_even and _pays(message_elements(senders, *others), nodes)


def _can_divide(kernel: Kernel, site: Site) -> bool:
    """An export could not hold the code, which is written only when the program is compiled."""
    is_auto = site.partitioned and not site.manual_axes and site.is_for_own_cpu
    return is_auto and kernel.implementation is None and has_cpu_kernels(site)


def _pays(updates: int, whole: int) -> bool:
    """Each device holds all of the indexed axes, which must cost no more than sharing updates."""
    return updates > DIVIDED_UPDATES and updates >= whole
