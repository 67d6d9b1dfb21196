"""Where a kernel is the default on one CPU device."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from jax_maskops import _cpu
from jax_maskops._lowering.site import Operand, Site, Typed
from jax_maskops._plain.masked import MASKED_ROW
from jax_maskops._plain.targets import MOST_FUSED
from jax_maskops._primitives.routing.cpu_forms import FEW_INDICES, counts_ties_apart
from jax_maskops._primitives.routing.sizes import (
    Extent,
    extent,
    inner_run,
    is_one_scatter,
    masked_row,
    message_elements,
)

if TYPE_CHECKING:
    from jax_maskops._primitives.graph import OnEdges
    from jax_maskops._primitives.indexed import Gather, Scatter
    from jax_maskops._primitives.kernel import Kernel
    from jax_maskops._primitives.masked import Compress, Count, Expand, Fill, Selection

# Up to these sizes, XLA is done in the time that it takes to enter a kernel.
TINY_SCATTER_INDICES, TINY_LIST_INDICES, TINY_GATHER_INDICES = 256, 2048, 256
TINY_ELEMENTS, TINY_WRITE_BYTES, TINY_COPY_BYTES = 768, 256 << 10, 512 << 10
TINY_READ, TINY_READ_BYTES = 1 << 11, 256 << 10  # elements, and bytes in long rows
TINY_COMPRESS, TINY_EXPAND, TINY_SHARED_MASK = 4, 12, 32  # elements of each problem in a batch
# XLA compiles a loop of cheap steps to one piece of code, unless a kernel is among them.
STEP_ELEMENTS, STEP_INDICES, STEP_CELLS = 1 << 11, 384, 64
LARGE_READ, STORED_READ = 1 << 18, 1 << 15  # elements
STACKED_ROW = 8  # elements; up to here, XLA spends about as long on several indices as on their row
LONG_LINE = 32  # indices along the last axis
SLOWLY_READ_ROWS = range(8, 65)  # widths at which XLA stores rows in 2 to 4 times the kernel's time
LIBRARY_DTYPES = ("bfloat16", "float32", "float64")  # XLA reduces these in a library
NARROW_MESSAGE = 4  # elements; such messages cost less to build than to look up one by one
KERNEL_DOT = 8  # the fewest terms
LEAST_RECEIVED = 24  # elements for each receiver, on average
SPARSE_SELECTION = 4  # x is this many times as large as what a mask can select
FILLED_RUN = 256  # contiguous elements, from which the fill kernel runs at the speed of memory
SKIPPED_ROW, SKIPPED_ELEMENTS = 256, 1 << 16  # from here on, it pays to skip the rows that stay


def prefers_kernel(kernel: Kernel, site: Site) -> bool:
    """One that has no rule is used, except in a cheap step of a loop."""
    if site.steps > 1 and _is_cheap_step(kernel, site):
        return False
    return kernel.name not in _RULES or _RULES[kernel.name](kernel, site, *site.operands)


def _is_cheap_step(kernel: Kernel, site: Site) -> bool:
    """Whether its plain form takes less time than entering a kernel."""
    if kernel.name in ("sort_ids", "other_factors"):  # theirs sorts
        return False
    most = dict.fromkeys(("mask", "counts"), STEP_CELLS)
    most |= dict.fromkeys(("indices", "ids", "edges"), STEP_INDICES)
    return math.prod(site.results[0].shape) <= STEP_ELEMENTS and all(
        math.prod(operand.compact_shape) <= most.get(name, STEP_ELEMENTS)
        for name, operand in kernel.named(site.operands)
    )


def _scatter(
    scatter: Scatter, site: Site, token: Operand, x: Operand, updates: Operand, *others: Operand
) -> bool:
    """Always, unless the call is tiny, and in a loop or a single XLA scatter in its plain form."""
    if counts_ties_apart(scatter, site):
        return False
    work = extent(scatter, site)
    if not is_one_scatter(scatter, x):
        is_few = work.entries <= MOST_FUSED and not scatter.count_ties
        return not (site.steps > 1 and is_few and work.points <= TINY_ELEMENTS)
    if x.size * x.dtype.itemsize > TINY_COPY_BYTES and not x.overwritable:
        return True  # the kernel copies x on several threads
    is_dense = all(window.step == 1 for window in scatter.layout.windows.values())
    if scatter.reduce != "assign" or not is_dense:
        return work.entries > TINY_SCATTER_INDICES or work.points > TINY_ELEMENTS
    # XLA would first build broadcast rows, and stack several indices.
    is_list = len(work.indices) == 1 and math.prod(updates.compact_shape) == work.points
    most = TINY_LIST_INDICES if is_list else TINY_SCATTER_INDICES
    return work.entries > most or work.points * x.dtype.itemsize > TINY_WRITE_BYTES


def _gather(gather: Gather, site: Site, token: Operand, x: Operand, *indices: Operand) -> bool:
    """Only where XLA would not fuse the read with its neighbours, or gains nothing by that."""
    work = extent(gather, site, by_rows=True)
    points, entries = work.points, work.entries
    is_few = entries <= TINY_GATHER_INDICES and points * x.dtype.itemsize <= TINY_READ_BYTES
    is_tiny = is_few or points <= TINY_READ
    # XLA vectorises these two.
    only_broadcasts = all(x.shape[axis] == 1 for axis in gather.layout.indexed_axes)
    is_strided = any(abs(window.step) > 1 for window in gather.layout.windows.values())
    if is_tiny or only_broadcasts or is_strided:
        return False
    row = work.row
    # Beside rows, it costs little to store the indices.
    is_given = row >= SLOWLY_READ_ROWS.start or all(index.is_argument for index in indices)
    if gather.eager or (x.is_argument and is_given and site.uses.is_only_returned()):
        return entries > TINY_GATHER_INDICES or work.piece >= SLOWLY_READ_ROWS.start
    if points < x.size and not site.is_in_memory(x):
        return False  # XLA computes only the elements that are read
    # XLA would stack several indices first, and check even one in a pass of its own.
    is_short = row <= STACKED_ROW if indices[1:] else row == 1 and indices[0].dtype == np.int32
    if is_short and entries >= FEW_INDICES:
        return (points > x.size or site.is_in_memory(x)) and _reads_long_lines(gather, work)
    if points >= STORED_READ and _library_reads(site, x, row):
        return True
    # XLA reads columns with the indices first, and transposes them again for each use.
    reads_columns = len(x.shape) - 1 in gather.layout.indexed_axes and points > entries
    is_slow = reads_columns or row in SLOWLY_READ_ROWS
    return is_slow and points >= LARGE_READ and site.uses.outlasts_one_pass()


def _reads_long_lines(gather: Gather, work: Extent) -> bool:
    """Whether the kernel finds its indices in long lines, and need not spell out short ones."""
    shape, windows = work.index_shape, gather.layout.window_axes
    is_list = all(math.prod(own.compact_shape) == work.entries for own in work.indices)
    is_list &= all(shape[axis] == 1 for axis in windows)
    return is_list or next(size for size in reversed(shape) if size != 1) >= LONG_LINE


def _library_reads(site: Site, x: Operand, row: int) -> bool:
    """Whether XLA would store a read of rows for its library of reductions and matrix products."""
    if x.dtype.name not in LIBRARY_DTYPES or row < SLOWLY_READ_ROWS.start:
        return False
    # Wider rows gain too little to make up for the steps in between, which XLA might have fused.
    is_slow = row in SLOWLY_READ_ROWS
    return site.uses.is_reduced_or_contracted() or (is_slow and site.uses.reaches_reduction())


def _edges(kernel: OnEdges, site: Site, token: Operand, nodes: Operand, *others: Operand) -> bool:
    """Unless each graph is tiny, messages are narrow or few, or most computed rows go unread."""
    ids, messages = others[-1].shape, message_elements(nodes, *others)
    if not nodes.is_argument and nodes.size > messages:
        return False
    edges, row = ids[-1], math.prod(nodes.shape[len(ids) :])
    if kernel.name in ("edge_dot", "edge_dot_ties"):
        return messages > TINY_ELEMENTS and row >= KERNEL_DOT
    if messages == math.prod(ids):
        return False  # single elements are quicker to build, and take no more memory than their ids
    # The other kernels take long to set up each graph, and each receiver.
    receivers = site.results[0].shape[len(ids) - 1]
    is_heavy = row > NARROW_MESSAGE and edges * row >= LEAST_RECEIVED * receivers
    return edges * row > TINY_ELEMENTS and (is_heavy or _scatters_messages(kernel, nodes, *others))


def _scatters_messages(kernel: OnEdges, nodes: Operand, weights: Operand, *others: Operand) -> bool:
    """Whether the CPU kernel needs no sort for narrow rows, as in ffi/cpu/propagate_narrow.cc."""
    ids = others[-1]
    has_one_weight = math.prod(weights.compact_shape[len(ids.shape) :]) == 1
    return (
        kernel.name == "propagate"
        and (nodes.dtype, ids.dtype) == (np.float32, np.int32)
        and has_one_weight
    )


def _expand(
    expand: Expand, site: Site, token: Operand, x: Operand, mask: Operand, source: Operand
) -> bool:
    """Unless many rows change, and XLA saves a pass: it computes x, or adds as it copies x."""
    if _has_tiny_problems(expand, x, mask, TINY_EXPAND):
        return False
    saves_pass = not (x.is_argument and x.overwritable if expand.adds else site.is_in_memory(x))
    fuses = masked_row(x, mask) >= MASKED_ROW and saves_pass
    return not fuses or x.size >= SPARSE_SELECTION * source.size


def _compress(compress: Compress, site: Site, token: Operand, x: Operand, mask: Operand) -> bool:
    """Unless it reads rows of a computed x, which XLA fuses like any other read."""
    fuses = masked_row(x, mask) >= MASKED_ROW and not x.is_argument
    return not fuses and not _has_tiny_problems(compress, x, mask, TINY_COMPRESS)


def _count(count: Count, site: Site, mask: Operand) -> bool:
    return not _has_tiny_problems(count, mask, mask, TINY_EXPAND)


def _has_tiny_problems(kernel: Selection | Count, x: Operand, mask: Operand, most: int) -> bool:
    """Whether a batch of them is mostly set-up for a kernel. XLA counts a shared mask only once."""
    problems, masks = (math.prod(s[: kernel.batch_rank]) for s in (x.shape, mask.compact_shape))
    return problems > 1 and x.size <= problems * (most if masks > 1 else TINY_SHARED_MASK)


def _fill(fill: Fill, site: Site, x: Operand, mask: Operand, value: Operand) -> bool:
    """A select fuses with its neighbours, so only where it has none, or to skip rows in place."""
    if x.is_argument and x.overwritable:
        return masked_row(x, mask) >= SKIPPED_ROW and x.size >= SKIPPED_ELEMENTS
    run = min(
        max(inner_run(x.shape, own.compact_shape, like) for like in (x.shape, (1,) * len(x.shape)))
        for own in (x, mask, value)
    )
    is_given = all(own.is_argument or math.prod(own.compact_shape) == 1 for own in (mask, value))
    is_alone = fill.eager or (is_given and _is_streamed(x) and site.uses.is_only_returned())
    return is_alone and x.is_argument and x.size > TINY_ELEMENTS and run >= FILLED_RUN


def _is_streamed(result: Typed) -> bool:
    """Whether a CPU kernel may write it past the caches, which XLA never does."""
    return math.prod(result.shape) * result.dtype.itemsize >= _cpu.least_streamed_bytes


_RULES: dict[str, Callable[..., bool]] = {
    **dict.fromkeys(("scatter", "ordered_scatter"), _scatter),
    "gather": _gather,
    **dict.fromkeys(("propagate", "propagate_reduce", "propagate_ties"), _edges),
    **dict.fromkeys(("edge_dot", "edge_dot_ties"), _edges),
    "expand": _expand,
    "compress": _compress,
    "count": _count,
    "fill": _fill,
}
