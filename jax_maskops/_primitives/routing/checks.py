"""Where a range check runs: before a loop, after many of its steps, or in each."""

import math

from jax_maskops._lowering.site import Site
from jax_maskops._primitives.routing.machines import has_cpu_kernels

# A CPU loop carries this many indices for less than a check costs.
CARRIED_INDICES, CARRIED_ON_MESH, REDUCED_INDICES = 1 << 10, 1 << 16, 64


def checks_before_scan(cpu: Site | None, per_step: int) -> bool:
    """Whether a scan checks a value beforehand that is new in each step, at this size, or constant.

    On one CPU, many indices are quicker to check in their step, which brings them into the cache.
    """
    return cpu is None or cpu.mesh is not None or per_step <= CARRIED_INDICES


def checks_before_while(cpu: Site | None, size: int) -> bool:
    """Whether a while_loop checks a constant beforehand. On the CPU it carries few for less."""
    return cpu is None or size > CARRIED_INDICES


def leaves_loop(site: Site, raises: bool) -> bool:
    """Whether a CPU loop carries a check's values along, and checks them after many steps.

    Not in a shard's while_loop: a bad value may end that early, and shards would miss each other.
    """
    if site.steps <= 1 or not has_cpu_kernels(site):
        return False
    if site.shard_axes and math.isinf(site.steps):
        return False
    size = sum(operand.size for operand in site.operands)
    if not raises:  # keeping the first error takes a reduction in each step
        return size <= REDUCED_INDICES and not site.partitioned
    return size <= (CARRIED_INDICES if site.mesh is None else CARRIED_ON_MESH)
