"""The choices on a GPU that has kernels."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from jax_maskops import _dtypes
from jax_maskops._lowering.site import Operand, Site, Typed
from jax_maskops._plain.long_sums import LONG_SUM
from jax_maskops._plain.targets import LAUNCH_COST
from jax_maskops._primitives.routing.machines import has_cuda_kernels
from jax_maskops._primitives.routing.sizes import extent, is_one_scatter, message_elements

if TYPE_CHECKING:
    from jax_maskops._primitives.graph import OnEdges, Propagate
    from jax_maskops._primitives.indexed import Scatter
    from jax_maskops._primitives.kernel import Kernel

# XLA's own code for these moves no more bytes than a kernel, and it fuses.
LEFT_TO_XLA = ("fill", "count", "gather", "gather_ties")
# Up to this many updates, into an x of up to DENSE times their size, XLA's few passes are preferred
# to the dozen launches of a sort.
FEW_UPDATES, DENSE = 1 << 23, 4
SPLIT_UPDATES_PER_ELEMENT = 4  # splitting a long sum copies x, which is then small beside them
SPLIT_ROW = 4  # elements; for shorter rows, splitting moves as many bytes as the sum
MOST_SPLIT = 1 << 26  # terms; with more, adding up the spare targets is itself a long sum

_DETERMINISM_FLAG = re.compile(
    r"--xla_gpu_(deterministic_ops|exclude_nondeterministic_ops)(=(true|1))?(\s|$)", re.IGNORECASE
)


def prefers_kernel(kernel: Kernel, site: Site) -> bool:
    """One that has no rule is used unless it is left to XLA."""
    rule = _RULES.get(kernel.name)
    return rule(kernel, site, *site.operands) if rule else kernel.name not in LEFT_TO_XLA


def must_repeat(kernel: Kernel, site: Site) -> bool:
    """Whether the call, or XLA's own flag on a GPU, asks for the same bits in every run."""
    return kernel.deterministic or (has_cuda_kernels(site) and _xla_is_deterministic())


def marks_superseded_by_kernel(scatter: Scatter, site: Site) -> bool:
    """Whether a kernel finds the last writers for XLA's overwrite. Few are compared in pairs."""
    if scatter.reduce != "assign" or not _may_assist(scatter, site):
        return False
    shapes = [index.shape for index in extent(scatter, site).indices]
    return scatter.layout.duplicate_pairs(shapes) > LAUNCH_COST


def splits_long_sum(scatter: Scatter, site: Site) -> bool:
    """Whether a kernel renumbers a sum's targets, so that XLA's scatter does not stall.

    XLA can then compute the updates as it adds them. A kernel would need them in memory.
    """
    if not _may_assist(scatter, site) or scatter.reduce != "sum":
        return False
    work = extent(scatter, site)
    terms = work.most_duplicates
    along_rows = len(work.indices) == 1 and work.entries == terms
    return (
        along_rows
        and work.x.dtype == np.float32
        and all(window.whole for window in scatter.layout.windows.values())
        and LONG_SUM < terms <= MOST_SPLIT
        and work.points >= max(SPLIT_UPDATES_PER_ELEMENT * work.x.size, SPLIT_ROW * terms)
    )


def _may_assist(kernel: Kernel, site: Site) -> bool:
    """Whether a plain form may call a CUDA kernel that reads only its indices."""
    return kernel.implementation is None and not site.partitioned and has_cuda_kernels(site)


def _xla_is_deterministic() -> bool:
    return bool(_DETERMINISM_FLAG.search(os.environ.get("XLA_FLAGS", "")))


def _scatter(
    scatter: Scatter, site: Site, token: Operand, x: Operand, updates: Operand, *indices: Operand
) -> bool:
    """XLA's scatter computes its updates as it goes, so it is used wherever it is right."""
    reduce, work = scatter.reduce, extent(scatter, site)
    terms = work.most_duplicates
    if x.dtype == np.complex128:
        return True  # XLA would loop over the updates, or copy x
    if reduce == "assign":
        return False
    repeats = scatter.deterministic and _dtypes.kind(x.dtype) in "fc"
    if terms > 1 and (repeats or _xla_is_deterministic()):
        return True  # even in a maximum, XLA keeps whichever of two zeros comes first
    if reduce == "prod":
        return True  # XLA would swap each element in
    if not is_one_scatter(scatter, x):
        updated = work.points
        is_small = terms <= LONG_SUM and updated <= FEW_UPDATES and x.size <= DENSE * updated
        return not is_small or x.dtype == np.complex64
    if reduce != "sum" or terms <= LONG_SUM:
        return False
    if updates.is_argument or math.prod(updates.compact_shape) == 1:
        return True  # there is nothing to fuse, and the kernel does not slow down on busy targets
    return x.dtype in (np.float32, np.complex64) and not splits_long_sum(scatter, site)


def _propagate(
    propagate: Propagate, site: Site, token: Operand, senders: Operand, *others: Operand
) -> bool:
    ids, result = others[-1], site.results[0]
    if _has_ordering(result, *others) or ids.shape[-1] > LONG_SUM or must_repeat(propagate, site):
        return True
    is_large = max(message_elements(senders, *others), math.prod(result.shape)) > FEW_UPDATES
    if propagate.name == "propagate_reduce":  # its plain form reads the messages more than once
        return is_large or _dtypes.kind(senders.dtype) == "c"
    is_half = _dtypes.is_half(senders.dtype)
    return bool(propagate.pooled) or senders.dtype == np.complex128 or (is_half and is_large)


def _has_ordering(receivers: Typed, *operands: Operand) -> bool:
    """Whether one graph's receivers are a Segments."""
    *_, ordering, _sender_ids, ids = operands
    return ordering.size > 0 and math.prod(receivers.shape[: len(ids.shape) - 1]) == 1


def _edge_dot(dot: OnEdges, site: Site, token: Operand, nodes: Operand, *others: Operand) -> bool:
    """Unless it sums nothing, and is a product that XLA can fuse."""
    return message_elements(nodes, *others) > math.prod(site.results[0].shape)


_RULES: dict[str, Callable[..., bool]] = {
    "scatter": _scatter,
    **dict.fromkeys(("propagate", "propagate_reduce"), _propagate),
    "edge_dot": _edge_dot,
}
