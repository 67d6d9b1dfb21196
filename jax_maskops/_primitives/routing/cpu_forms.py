"""How a call is written for the CPU, once it is known to be a kernel or plain JAX."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import jax.numpy as jnp

from jax_maskops import _dtypes
from jax_maskops._lowering.site import Site, Typed
from jax_maskops._plain.blend import Select, blend
from jax_maskops._plain.masked import MASKED_ROW
from jax_maskops._primitives.routing.machines import (
    has_cpu_kernels,
    has_cuda_kernels,
    why_no_kernel,
)
from jax_maskops._primitives.routing.sizes import Extent, extent, inner_run
from jax_maskops._shapes.layout import SPARSE, Shape

if TYPE_CHECKING:
    from jax_maskops._primitives.indexed import Indexed, Scatter
    from jax_maskops._primitives.masked import Expand

FEW_INDICES = 1 << 16  # these cost less to compute again than to store
SMALL_ARRAY = 1 << 11  # elements, for which no second step pays
TINY_X = 6 << 10  # elements that XLA copies in no time
TIED_ROW, TIED_DUPLICATES = 4, 12  # up to these, ties are quicker to count in a second scatter
# A mean is two sums at these widths from this size of x on, or for this many cells of few terms.
SPLIT_MEAN_ROWS, SPLIT_MEAN_X = range(2, 17), 1 << 14
SPLIT_MEAN_SCALARS, SPLIT_MEAN_TERMS = 1 << 16, 16
UNBROKEN_ROW = 32  # elements; shorter pieces of a row take longer to find than to build
MOST_BUILT = 1 << 24  # elements of a broadcast that may be built for that, or as many as x has
SCALED_ROW = 16  # elements; beside fewer, looking up the scale of a mean takes long
UNROLLED_DOT = 16  # the most terms that are spelt out
# XLA's select of short rows is a branch. Up to these widths, mispredicting it costs far more than a
# blend loses where the mask of a fill, or the empty cells of a scatter, can be foreseen.
BLENDED_FILL, BLENDED_SCATTER = 4, 8


def stores_indices(kernel: Indexed, site: Site, has_check: bool) -> bool:
    """Whether a call has its indices computed beforehand, if there are many.

    XLA would compute them again for each plain reader: a check, a gradient, each column of a read.
    """
    if kernel.name not in ("scatter", "gather") or why_no_kernel(site):
        return False
    if kernel.name == "scatter" and kernel.checked and not has_check:
        return False  # they cannot be out of range, so it alone reads them
    return extent(kernel, site).entries > FEW_INDICES


def stores_checked(site: Site) -> bool:
    """Whether a check reads indices that `stores_indices` has computed beforehand."""
    return not why_no_kernel(site) and max(operand.size for operand in site.operands) > FEW_INDICES


def stores_repeated_rows(site: Site) -> bool:
    """Whether a scatter has the rows that are broadcast into its updates computed only once."""
    _token, _x, updates, *_indices = site.operands
    return not why_no_kernel(site) and updates.size > FEW_INDICES


def stores_reduced(scatter: Scatter, site: Site) -> bool:
    """Whether XLA is kept from repeating a plain scatter's last steps for each of its readers."""
    work = extent(scatter, site)
    return _reduces_many(site, work) and work.points > SPARSE * work.x.size


def tries_bare_sum(scatter: Scatter, site: Site) -> bool:
    """Whether a plain mean tests its sums for overflow, which spares scaling the updates.

    Not where XLA copies wide rows into a list anyway, since scaling them then costs no pass.
    """
    work = extent(scatter, site)
    is_copied = site.partitioned and sum(size != 1 for size in work.index_shape) != 1
    return _reduces_many(site, work) and not (is_copied and work.row >= SCALED_ROW)


def _reduces_many(site: Site, work: Extent) -> bool:
    return site.platform == "cpu" and not why_no_kernel(site) and work.points > FEW_INDICES


def splits_mean(scatter: Scatter, site: Site) -> bool:
    """Whether a mean is a sum in float32 over a count, which spares a kernel's float64 tables."""
    if scatter.reduce != "mean" or scatter.implementation or not has_cpu_kernels(site):
        return False
    work = extent(scatter, site)
    size, dtype = work.x.size, work.x.dtype.name
    if work.is_sparse:
        return False
    if work.row == 1:
        is_large = size >= SPLIT_MEAN_SCALARS and work.points <= SPLIT_MEAN_TERMS * size
        return is_large and dtype == "float32"
    return size >= SPLIT_MEAN_X and work.row in SPLIT_MEAN_ROWS and dtype in ("float32", "bfloat16")


def counts_ties_apart(scatter: Scatter, site: Site) -> bool:
    """Whether two kernels in place beat one that needs a table or a sort to count ties."""
    is_default = scatter.implementation is None and not site.partitioned
    if not (scatter.count_ties and is_default and has_cpu_kernels(site)):
        return False
    work = extent(scatter, site)
    return SMALL_ARRAY < work.points <= min(TIED_ROW * work.entries, TIED_DUPLICATES * work.x.size)


def axes_to_move_last(scatter: Scatter, site: Site) -> frozenset[int]:
    """Windows that a kernel takes last, since XLA would transpose the larger updates for it."""
    _token, x, updates, *_indices = site.operands
    if has_cuda_kernels(site) or math.prod(updates.compact_shape) <= max(x.size, TINY_X):
        return frozenset()
    axes, rank = updates.inner_axes, scatter.layout.rank
    is_last = axes == frozenset(range(rank - len(axes), rank))
    return axes if not is_last and axes.isdisjoint(scatter.layout.scattered_axes) else frozenset()


def passed_shape(scatter: Scatter, site: Site) -> Shape:
    """Of a kernel's updates: cut along broadcast axes, unless that leaves short pieces of rows."""
    work, compact = extent(scatter, site), site.operands[2].compact_shape
    row, first = work.row_shape, len(compact) - len(work.row_shape)
    piece = max(inner_run(row, compact[first:], like) for like in (row, (1,) * len(row)))
    if has_cuda_kernels(site) or piece >= min(work.piece, UNBROKEN_ROW):
        return compact
    built = (*compact[:first], *row)
    return built if math.prod(built) <= max(MOST_BUILT, work.x.size) else compact


def flattens_scatter(scatter: Scatter, site: Site) -> bool:
    """Whether a plain scatter reshapes its operands to one list of rows, with fewer indices.

    That could move x on any other machine. It can also slow down the code that computes x, which
    only many updates make up for.
    """
    if site.platform != "cpu" or site.partitioned or why_no_kernel(site):
        return False
    return not extent(scatter, site).is_sparse


def select_for(site: Site, x: Typed, mask_shape: Shape, widest: int) -> Select:
    """Plain code on the CPU chooses between short rows by their bits."""
    if not has_cpu_kernels(site) or _dtypes.kind(x.dtype) not in "iuf" or x.dtype.itemsize > 4:
        return jnp.where
    row = inner_run(x.shape, mask_shape, (1,) * len(x.shape))
    return blend if 1 < row <= widest and math.prod(x.shape) > SMALL_ARRAY else jnp.where


def unrolls_dot(site: Site, width: Shape) -> bool:
    """Whether plain code on one CPU adds up a dot product's terms one by one, which XLA fuses."""
    return has_cpu_kernels(site) and not site.partitioned and 0 < math.prod(width) <= UNROLLED_DOT


def adds_by_rows(expand: Expand, x: Typed) -> bool:
    """Whether a masked sum is a scatter of rows. Single cells are packed, added and put back."""
    return math.prod(x.shape[len(x.shape) - expand.row_rank :]) >= MASKED_ROW


def moves_by_lookup(row: Shape) -> bool:
    """Whether a move between masks looks each row up. Short ones are packed and unpacked."""
    size = math.prod(row)
    return isinstance(size, int) and size >= MASKED_ROW
