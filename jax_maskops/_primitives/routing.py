"""Whether a primitive runs as a kernel or as plain JAX. Every such rule is here.

A rule takes the kernel, its site and its operands, and says whether the kernel is the default. A
primitive without a rule uses its kernel wherever there is one.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_maskops import _cpu, _dtypes
from jax_maskops._lowering.backends import BACKENDS, warn_of_plain_jax, why_no_cuda
from jax_maskops._lowering.site import Operand, Site, Typed
from jax_maskops._plain.blend import Select, blend
from jax_maskops._plain.long_sums import LONG_SUM
from jax_maskops._plain.masked import MASKED_ROW
from jax_maskops._plain.targets import LAUNCH_COST, MOST_FUSED
from jax_maskops._shapes.layout import SPARSE, Shape, is_sparse

if TYPE_CHECKING:
    from jax_maskops._primitives.graph import OnEdges, Propagate
    from jax_maskops._primitives.indexed import Gather, Indexed, Scatter
    from jax_maskops._primitives.kernel import Kernel
    from jax_maskops._primitives.masked import Compress, Count, Expand, Fill, Selection

# On the CPU. Up to these sizes, XLA is done in the time that it takes to enter a kernel.
TINY_SCATTER_INDICES, TINY_GATHER_INDICES = 128, 256
TINY_ELEMENTS, TINY_COPY_BYTES = 768, 64 << 10
TINY_READ_BYTES = 256 << 10  # in long rows
TINY_X = 8 * TINY_ELEMENTS  # elements that XLA copies in no time
TINY_COMPRESS, TINY_EXPAND, TINY_SHARED_MASK = 4, 12, 32  # elements of each problem in a batch
FEW_INDICES = 1 << 16  # these cost less to compute again than to store
CARRIED_INDICES, REDUCED_INDICES = 1 << 10, 64  # a loop carries these for less than a check costs
# XLA compiles a loop of cheap steps to one piece of code, unless a kernel is among them.
STEP_ELEMENTS, STEP_INDICES, STEP_CELLS = 1 << 11, 384, 64
LARGE_READ, STORED_READ = 1 << 18, 1 << 15  # elements
STACKED_ROW = 8  # elements; up to here, XLA spends about as long on several indices as on their row
SLOWLY_READ_ROWS = range(8, 65)  # widths at which XLA stores rows in 2 to 4 times the kernel's time
LIBRARY_DTYPES = ("bfloat16", "float32", "float64")  # XLA reduces these in a library
TIED_ROW, TIED_DUPLICATES = 4, 12  # up to these, ties are quicker to count in a second scatter
DIVIDED_ROWS, DIVIDED_X = range(2, 17), 1 << 14  # widths and sizes at which a mean is two sums
SCALED_ROW = 16  # elements; beside fewer, looking up the scale of a mean takes long
NARROW_MESSAGE = 4  # elements; such messages cost less to build than to look up one by one
UNROLLED_DOT, KERNEL_DOT = 16, 8  # the most terms that are spelt out, and the fewest for the kernel
LEAST_RECEIVED = 24  # elements for each receiver, on average
# XLA's select of short rows is a branch. Up to these widths, it loses even if that is predicted, or
# where it depends on which cells of a scatter happen to be empty.
BLENDED_FILL, BLENDED_SCATTER = 4, 8
SPARSE_SELECTION = 4  # x is this many times as large as what a mask can select
FILLED_RUN = 256  # contiguous elements, from which the fill kernel runs at the speed of memory
SKIPPED_ROW, SKIPPED_ELEMENTS = 256, 1 << 16  # from here on, it pays to skip the rows that stay

# On a GPU. Up to this many updates, into an x of up to DENSE times their size, XLA's few passes are
# preferred to the dozen launches of a sort.
FEW_UPDATES, DENSE = 1 << 23, 4
SPLIT_UPDATES_PER_ELEMENT = 4  # splitting a long sum copies x, which is then small beside them
SPLIT_ROW = 4  # elements; for shorter rows, splitting moves as many bytes as the sum
MOST_SPLIT = 1 << 26  # terms; with more, adding up the spare targets is itself a long sum

_DETERMINISM_FLAG = re.compile(
    r"--xla_gpu_(deterministic_ops|exclude_nondeterministic_ops)(=(true|1))?(\s|$)", re.IGNORECASE
)


def uses_kernel(kernel: Kernel, site: Site) -> bool:
    name, implementation = kernel.name, kernel.implementation
    if name == "check":  # its plain form is a host callback, which JAX cannot cache or export
        return not _why_no_kernel(site)
    if implementation == "xla":
        return False
    if site.platform in BACKENDS and not BACKENDS[site.platform].has(name):
        return False  # a fusion that this back end leaves to the primitive's composed form
    if reason := _why_no_kernel(site):
        if implementation == "ffi":
            raise NotImplementedError(
                f"jax_maskops: implementation='ffi' has no {reason}; "
                "pass implementation=None or 'xla'"
            )
        if site.platform == "cuda" and why_no_cuda() and _ON_CUDA.get(name) is not _never:
            warn_of_plain_jax(reason)
        return False
    if implementation == "ffi":
        return True
    if site.partitioned:  # XLA would gather a kernel's operands, but it can partition plain code
        return False
    rules = _ON_CUDA if BACKENDS[site.platform].is_cuda else _ON_CPU
    if rules is _ON_CPU and site.steps > 1 and _is_cheap_step(kernel, site):
        return False
    return name not in rules or rules[name](kernel, site, *site.operands)


def can_check_itself(kernel: Kernel, site: Site) -> bool:
    """Whether the call is to a kernel on one CPU, where it may raise a check's error."""
    if site.mesh is not None or not _has_cpu_kernels(site):
        return False
    return all(0 not in result.shape for result in site.results) and uses_kernel(kernel, site)


def must_repeat(kernel: Kernel, site: Site) -> bool:
    """Whether the call, or XLA's own flag on a GPU, asks for the same bits in every run."""
    return kernel.deterministic or (_has_cuda_kernels(site) and _xla_is_deterministic())


def marks_superseded_by_kernel(scatter: Scatter, site: Site) -> bool:
    """Whether a kernel finds the last writers for XLA's overwrite. Few are compared in pairs."""
    _token, _x, _updates, *indices = site.operands
    assists = scatter.reduce == "assign" and _may_assist(scatter, site)
    return assists and scatter.layout.duplicate_pairs(_shapes(indices)) > LAUNCH_COST


def splits_long_sum(scatter: Scatter, site: Site) -> bool:
    """Whether a kernel renumbers a sum's targets, so that XLA's scatter does not stall.

    XLA can then compute the updates as it adds them. A kernel would need them in memory.
    """
    _token, x, _updates, *indices = site.operands
    if not _may_assist(scatter, site) or scatter.reduce != "sum" or x.dtype != np.float32:
        return False
    terms, updated = scatter.layout.most_duplicates(_shapes(indices)), _points(scatter, x, indices)
    along_rows = len(indices) == 1 and _entries(scatter, indices) == terms
    return (
        along_rows
        and all(window.whole for window in scatter.layout.windows.values())
        and LONG_SUM < terms <= MOST_SPLIT
        and updated >= max(SPLIT_UPDATES_PER_ELEMENT * x.size, SPLIT_ROW * terms)
    )


def stores_indices(kernel: Indexed, site: Site, has_check: bool) -> bool:
    """Whether a call on the CPU has its indices computed beforehand, if there are many.

    XLA would compute them again for each plain reader: a check, a gradient, each column of a read.
    """
    if kernel.name not in ("scatter", "gather") or _why_no_kernel(site):
        return False
    if kernel.name == "scatter" and kernel.checked and not has_check:
        return False  # they cannot be out of range, so it alone reads them
    indices = [operand for name, operand in kernel.named(site.operands) if name == "indices"]
    return _entries(kernel, indices) > FEW_INDICES


def stores_checked(site: Site) -> bool:
    """Whether a check on the CPU reads indices that `stores_indices` has computed beforehand."""
    return not _why_no_kernel(site) and max(operand.size for operand in site.operands) > FEW_INDICES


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
    if site.steps <= 1 or not _has_cpu_kernels(site):
        return False
    if site.shard_axes and math.isinf(site.steps):
        return False
    size = sum(operand.size for operand in site.operands)
    if not raises:  # keeping the first error takes a reduction in each step
        return size <= REDUCED_INDICES and not site.partitioned
    return size <= (CARRIED_INDICES if site.mesh is None else FEW_INDICES)


def stores_repeated_rows(site: Site) -> bool:
    """Whether a CPU scatter has the rows that are broadcast into its updates computed only once."""
    _token, _x, updates, *_indices = site.operands
    return not _why_no_kernel(site) and updates.size > FEW_INDICES


def stores_reduced(scatter: Scatter, site: Site) -> bool:
    """Whether XLA is kept from repeating a plain scatter's last steps for each of its readers."""
    _token, x, _updates, *indices = site.operands
    return _reduces_many_on_cpu(scatter, site) and _points(scatter, x, indices) > SPARSE * x.size


def tries_bare_sum(scatter: Scatter, site: Site) -> bool:
    """Whether a plain mean tests its sums for overflow, which spares scaling the updates.

    Not where XLA copies wide rows into a list anyway, since scaling them then costs no pass.
    """
    _token, x, _updates, *indices = site.operands
    is_list = sum(size != 1 for size in scatter.layout.index_shape(_shapes(indices))) == 1
    is_copied = site.partitioned and not is_list
    return _reduces_many_on_cpu(scatter, site) and not (
        is_copied and _row(scatter, x, indices) >= SCALED_ROW
    )


def _reduces_many_on_cpu(scatter: Scatter, site: Site) -> bool:
    _token, x, _updates, *indices = site.operands
    if site.platform != "cpu" or _why_no_kernel(site):
        return False
    return _points(scatter, x, indices) > FEW_INDICES


def divides_sums(scatter: Scatter, site: Site) -> bool:
    """Whether a CPU mean is a sum in float32 over a count, which spares its tables of float64."""
    _token, x, _updates, *indices = site.operands
    if scatter.reduce != "mean" or scatter.implementation or not _has_cpu_kernels(site):
        return False
    is_large = x.size >= DIVIDED_X and not is_sparse(x.size, _points(scatter, x, indices))
    return (
        is_large
        and _row(scatter, x, indices) in DIVIDED_ROWS
        and x.dtype.name in ("float32", "bfloat16")
    )


def counts_ties_apart(scatter: Scatter, site: Site) -> bool:
    """Whether two CPU kernels in place beat one that needs a table or a sort to count ties."""
    _token, x, _updates, *indices = site.operands[: 3 + len(scatter.layout.indexed_axes)]
    is_default = scatter.implementation is None and not site.partitioned
    if not (scatter.count_ties and is_default and _has_cpu_kernels(site)):
        return False
    updated, most = _points(scatter, x, indices), TIED_ROW * _entries(scatter, indices)
    return STEP_ELEMENTS < updated <= min(most, TIED_DUPLICATES * x.size)


def axes_to_move_last(scatter: Scatter, site: Site) -> frozenset[int]:
    """Windows that a CPU kernel takes last, since XLA would transpose the larger updates for it."""
    _token, x, updates, *_indices = site.operands
    if _has_cuda_kernels(site) or math.prod(updates.compact_shape) <= max(x.size, TINY_X):
        return frozenset()
    axes, rank = updates.inner_axes, scatter.layout.rank
    is_last = axes == frozenset(range(rank - len(axes), rank))
    return axes if not is_last and axes.isdisjoint(scatter.layout.scattered_axes) else frozenset()


def flattens_scatter(scatter: Scatter, site: Site) -> bool:
    """Whether a plain scatter reshapes its operands to one list of rows, with fewer indices.

    That could move x on any other machine. It can also slow down the code that computes x, which
    only many updates make up for.
    """
    _token, x, _updates, *indices = site.operands
    if site.platform != "cpu" or site.partitioned or _why_no_kernel(site):
        return False
    return not is_sparse(x.size, _points(scatter, x, indices))


def select_for(site: Site, x: Typed, mask_shape: Shape, widest: int) -> Select:
    """Plain code on the CPU chooses between short rows by their bits."""
    if not _has_cpu_kernels(site) or _dtypes.kind(x.dtype) not in "iuf" or x.dtype.itemsize > 4:
        return jnp.where
    row = _inner_run(x.shape, mask_shape, (1,) * len(x.shape))
    return blend if 1 < row <= widest and math.prod(x.shape) > STEP_ELEMENTS else jnp.where


def unrolls_dot(site: Site, width: Shape) -> bool:
    """Whether plain code on one CPU adds up a dot product's terms one by one, which XLA fuses."""
    return _has_cpu_kernels(site) and not site.partitioned and 0 < math.prod(width) <= UNROLLED_DOT


def adds_by_rows(expand: Expand, x: Typed) -> bool:
    """Whether a masked sum is a scatter of rows. Single cells are packed, added and put back."""
    return math.prod(x.shape[len(x.shape) - expand.row_rank :]) >= MASKED_ROW


def moves_by_lookup(row: Shape) -> bool:
    """Whether a move between masks looks each row up. Short ones are packed and unpacked."""
    size = math.prod(row)
    return isinstance(size, int) and size >= MASKED_ROW


def _why_no_kernel(site: Site) -> str | None:
    """Which kernels are missing, in words that complete "it has no ..."."""
    if site.platform == "cuda" and why_no_cuda():
        return f"kernels for CUDA in this installation: {why_no_cuda()}"
    if site.platform not in BACKENDS:
        return "kernels for this platform"
    if any(_dtypes.is_packed(operand.dtype) for operand in site.operands):
        return "kernels for types narrower than a byte"
    is_static = all(isinstance(size, int) for shape in _shapes_at(site) for size in shape)
    return None if is_static else "kernels for symbolic shapes"


def _has_cpu_kernels(site: Site) -> bool:
    return not _why_no_kernel(site) and not BACKENDS[site.platform].is_cuda


def _has_cuda_kernels(site: Site) -> bool:
    return not _why_no_kernel(site) and BACKENDS[site.platform].is_cuda


def _may_assist(kernel: Kernel, site: Site) -> bool:
    """Whether a plain form may call a CUDA kernel that reads only its indices."""
    return kernel.implementation is None and not site.partitioned and _has_cuda_kernels(site)


def _xla_is_deterministic() -> bool:
    return bool(_DETERMINISM_FLAG.search(os.environ.get("XLA_FLAGS", "")))


def _never(kernel: Kernel, site: Site, *operands: Operand) -> bool:
    return False


def _scatter_on_cuda(
    scatter: Scatter, site: Site, token: Operand, x: Operand, updates: Operand, *indices: Operand
) -> bool:
    """XLA's scatter computes its updates as it goes, so it is used wherever it is right."""
    reduce, terms = scatter.reduce, scatter.layout.most_duplicates(_shapes(indices))
    if x.dtype == np.complex128:
        return True  # XLA would loop over the updates, or copy x
    if reduce == "assign":
        return False
    repeats = scatter.deterministic and _dtypes.kind(x.dtype) in "fc"
    if terms > 1 and (repeats or _xla_is_deterministic()):
        return True  # even in a maximum, XLA keeps whichever of two zeros comes first
    if reduce == "prod":
        return True  # XLA would swap each element in
    if not _is_one_scatter(scatter, x):
        updated = _points(scatter, x, indices)
        is_small = terms <= LONG_SUM and updated <= FEW_UPDATES and x.size <= DENSE * updated
        return not is_small or x.dtype == np.complex64
    if reduce != "sum" or terms <= LONG_SUM:
        return False
    if updates.is_argument or math.prod(updates.compact_shape) == 1:
        return True  # there is nothing to fuse, and the kernel does not slow down on busy targets
    return x.dtype in (np.float32, np.complex64) and not splits_long_sum(scatter, site)


def _propagate_on_cuda(
    propagate: Propagate, site: Site, token: Operand, senders: Operand, *others: Operand
) -> bool:
    ids, result = others[-1], site.results[0]
    if _has_ordering(result, *others) or ids.shape[-1] > LONG_SUM or must_repeat(propagate, site):
        return True
    is_large = max(_messages(senders, *others), math.prod(result.shape)) > FEW_UPDATES
    if propagate.name == "propagate_reduce":  # its plain form reads the messages more than once
        return is_large or _dtypes.kind(senders.dtype) == "c"
    is_half = _dtypes.is_half(senders.dtype)
    return bool(propagate.pooled) or senders.dtype == np.complex128 or (is_half and is_large)


def _has_ordering(receivers: Typed, *operands: Operand) -> bool:
    """Whether one graph's receivers are a Segments."""
    *_, ordering, _sender_ids, ids = operands
    return ordering.size > 0 and math.prod(receivers.shape[: len(ids.shape) - 1]) == 1


def _edge_dot_on_cuda(
    dot: OnEdges, site: Site, token: Operand, nodes: Operand, *others: Operand
) -> bool:
    """Unless it sums nothing, and is a product that XLA can fuse."""
    return _messages(nodes, *others) > math.prod(site.results[0].shape)


_ON_CUDA: dict[str, Callable[..., bool]] = {
    # XLA's own code for these moves no more bytes than a kernel, and it fuses.
    **dict.fromkeys(("fill", "count", "gather", "gather_ties"), _never),
    "scatter": _scatter_on_cuda,
    **dict.fromkeys(("propagate", "propagate_reduce"), _propagate_on_cuda),
    "edge_dot": _edge_dot_on_cuda,
}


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


def _scatter_on_cpu(
    scatter: Scatter, site: Site, token: Operand, x: Operand, updates: Operand, *indices: Operand
) -> bool:
    """Always, unless the call is tiny, and in a loop or a single XLA scatter in its plain form."""
    if counts_ties_apart(scatter, site):
        return False
    if not _is_one_scatter(scatter, x):
        is_few = _entries(scatter, indices) <= MOST_FUSED and not scatter.count_ties
        return not (site.steps > 1 and is_few and _points(scatter, x, indices) <= TINY_ELEMENTS)
    is_dense = all(window.step == 1 for window in scatter.layout.windows.values())
    copies_rows = scatter.reduce == "assign" and is_dense
    most = TINY_COPY_BYTES // x.dtype.itemsize if copies_rows else TINY_ELEMENTS
    if _entries(scatter, indices) > TINY_SCATTER_INDICES or _points(scatter, x, indices) > most:
        return True
    return x.size > TINY_X and not x.overwritable


def _gather_on_cpu(
    gather: Gather, site: Site, token: Operand, x: Operand, *indices: Operand
) -> bool:
    """Only where XLA would not fuse the read with its neighbours, or gains nothing by that."""
    points, entries = _points(gather, x, indices), _distinct_entries(gather, indices)
    is_few = entries <= TINY_GATHER_INDICES and points * x.dtype.itemsize <= TINY_READ_BYTES
    is_tiny = is_few or points <= STEP_ELEMENTS
    # XLA vectorises these two.
    only_broadcasts = all(x.shape[axis] == 1 for axis in gather.layout.indexed_axes)
    is_strided = any(abs(window.step) > 1 for window in gather.layout.windows.values())
    if is_tiny or only_broadcasts or is_strided:
        return False
    row = points // entries
    # Beside rows, it costs little to store the indices.
    is_given = row >= SLOWLY_READ_ROWS.start or all(index.is_argument for index in indices)
    if gather.eager or (x.is_argument and is_given and site.uses.is_only_returned()):
        return True
    if points < x.size and not site.is_in_memory(x):
        return False  # XLA computes only the elements that are read
    # XLA would stack several indices first, and check even one in a pass of its own.
    is_short = row <= STACKED_ROW if indices[1:] else row == 1 and indices[0].dtype == np.int32
    if is_short and entries >= FEW_INDICES:
        return True
    if points >= STORED_READ and _library_reads(site, x, row):
        return True
    # XLA reads columns with the indices first, and transposes them again for each use.
    reads_columns = len(x.shape) - 1 in gather.layout.indexed_axes and points > entries
    is_slow = reads_columns or row in SLOWLY_READ_ROWS
    return is_slow and points >= LARGE_READ and site.uses.outlasts_one_pass()


def _library_reads(site: Site, x: Operand, row: int) -> bool:
    """Whether XLA would store a read of rows for its library of reductions and matrix products."""
    if x.dtype.name not in LIBRARY_DTYPES or row < SLOWLY_READ_ROWS.start:
        return False
    # Wider rows gain too little to make up for the steps in between, which XLA might have fused.
    is_slow = row in SLOWLY_READ_ROWS
    return site.uses.is_reduced_or_contracted() or (is_slow and site.uses.reaches_reduction())


def _edges_on_cpu(
    kernel: OnEdges, site: Site, token: Operand, nodes: Operand, *others: Operand
) -> bool:
    """Unless each graph is tiny, messages are narrow or few, or most computed rows go unread."""
    ids, messages = others[-1].shape, _messages(nodes, *others)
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


def _ordered_scatter_on_cpu(scatter: Scatter, site: Site, *operands: Operand) -> bool:
    return _scatter_on_cpu(scatter, site, *operands[:-1])


def _expand_on_cpu(
    expand: Expand, site: Site, token: Operand, x: Operand, mask: Operand, source: Operand
) -> bool:
    """Unless many rows change, and XLA saves a pass: it computes x, or adds as it copies x."""
    if _has_tiny_problems(expand, x, mask, TINY_EXPAND):
        return False
    saves_pass = not (x.is_argument and x.overwritable if expand.adds else site.is_in_memory(x))
    fuses = _masked_row(x, mask) >= MASKED_ROW and saves_pass
    return not fuses or x.size >= SPARSE_SELECTION * source.size


def _compress_on_cpu(
    compress: Compress, site: Site, token: Operand, x: Operand, mask: Operand
) -> bool:
    """Unless it reads rows of a computed x, which XLA fuses like any other read."""
    fuses = _masked_row(x, mask) >= MASKED_ROW and not x.is_argument
    return not fuses and not _has_tiny_problems(compress, x, mask, TINY_COMPRESS)


def _count_on_cpu(count: Count, site: Site, mask: Operand) -> bool:
    return not _has_tiny_problems(count, mask, mask, TINY_EXPAND)


def _has_tiny_problems(kernel: Selection | Count, x: Operand, mask: Operand, most: int) -> bool:
    """Whether a batch of them is mostly set-up for a kernel. XLA counts a shared mask only once."""
    problems, masks = (math.prod(s[: kernel.batch_rank]) for s in (x.shape, mask.compact_shape))
    return problems > 1 and x.size <= problems * (most if masks > 1 else TINY_SHARED_MASK)


def _fill_on_cpu(fill: Fill, site: Site, x: Operand, mask: Operand, value: Operand) -> bool:
    """A select fuses with its neighbours, so only where it has none, or to skip rows in place."""
    if x.is_argument and x.overwritable:
        return _masked_row(x, mask) >= SKIPPED_ROW and x.size >= SKIPPED_ELEMENTS
    run = min(
        max(_inner_run(x.shape, own.compact_shape, like) for like in (x.shape, (1,) * len(x.shape)))
        for own in (x, mask, value)
    )
    is_given = all(own.is_argument or math.prod(own.compact_shape) == 1 for own in (mask, value))
    is_alone = fill.eager or (is_given and _is_streamed(x) and site.uses.is_only_returned())
    return is_alone and x.is_argument and x.size > TINY_ELEMENTS and run >= FILLED_RUN


_ON_CPU: dict[str, Callable[..., bool]] = {
    "scatter": _scatter_on_cpu,
    "gather": _gather_on_cpu,
    "ordered_scatter": _ordered_scatter_on_cpu,
    **dict.fromkeys(("propagate", "propagate_reduce", "propagate_ties"), _edges_on_cpu),
    **dict.fromkeys(("edge_dot", "edge_dot_ties"), _edges_on_cpu),
    "expand": _expand_on_cpu,
    "compress": _compress_on_cpu,
    "count": _count_on_cpu,
    "fill": _fill_on_cpu,
}


def _is_one_scatter(scatter: Scatter, x: Operand) -> bool:
    """Whether the plain form needs nothing beside XLA's scatter, unless it is a long sum."""
    widens = _dtypes.is_half(x.dtype) and scatter.reduce in ("sum", "prod")
    return scatter.combines_x and not (widens or scatter.count_ties or scatter.reduce == "mean")


def _is_streamed(result: Typed) -> bool:
    """Whether a CPU kernel may write it past the caches, which XLA never does."""
    return math.prod(result.shape) * result.dtype.itemsize >= _cpu.least_streamed_bytes


def _shapes(arrays: Sequence[Typed]) -> list[Shape]:
    return [array.shape for array in arrays]


def _shapes_at(site: Site) -> list[Shape]:
    return _shapes([*site.operands, *site.results])


def _entries(kernel: Indexed, indices: Sequence[Operand]) -> int:
    return math.prod(kernel.layout.index_shape(_shapes(indices)))


def _distinct_entries(kernel: Indexed, indices: Sequence[Operand]) -> int:
    """An index that is broadcast along a row counts once."""
    shapes = [index.compact_along(kernel.layout.window_axes) for index in indices]
    return math.prod(kernel.layout.index_shape(shapes))


def _points(kernel: Indexed, x: Operand, indices: Sequence[Operand]) -> int:
    return math.prod(kernel.layout.update_shape(x.shape, _shapes(indices)))


def _row(kernel: Indexed, x: Operand, indices: Sequence[Operand]) -> int:
    return _points(kernel, x, indices) // _entries(kernel, indices)


def _messages(nodes: Operand, *others: Operand) -> int:
    """The elements that message passing would build."""
    ids = others[-1].shape
    batch = lax.broadcast_shapes(*(own.shape[: len(ids) - 1] for own in (nodes, *others)))
    return math.prod((*batch, ids[-1], *nodes.shape[len(ids) :]))


def _masked_row(x: Operand, mask: Operand) -> int:
    """The elements in x's trailing axes along which the mask does not change."""
    return _inner_run(x.shape, mask.compact_shape, (1,) * len(x.shape))


def _inner_run(shape: Shape, operand: Shape, like: Shape) -> int:
    """The elements in the trailing axes along which an operand has the sizes of `like`."""
    differs = (at + 1 for at, size in enumerate(operand) if size != like[at])
    return math.prod(shape[max(differs, default=0) :])
