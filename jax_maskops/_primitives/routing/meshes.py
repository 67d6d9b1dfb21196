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
# A kernel has no spare core here. XLA is then as quick at sums of rows of this many elements, and
# at extrema of a vector whose cells get fewer than this many updates each.
STREAMED_ROW, COMPARED_DUPLICATES = 16, 16


def divides_scatter(scatter: Scatter, site: Site) -> bool:
    if scatter.reduce in ("assign", "prod") or not _can_divide(scatter, site):
        return False
    work, layout = extent(scatter, site), scatter.layout
    if scatter.reduce in ("sum", "mean"):
        is_as_quick = work.row >= STREAMED_ROW
    else:
        is_list = work.row == len(work.indices) == 1 and not layout.windows
        is_as_quick = is_list and work.points < COMPARED_DUPLICATES * work.x.size
    longest = max((work.index_shape[axis] for axis in layout.scattered_axes), default=1)
    is_whole = all(window.whole for window in layout.windows.values())
    is_even = longest % site.devices == 0
    return is_whole and is_even and not is_as_quick and _pays(work.points, work.x.size)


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
