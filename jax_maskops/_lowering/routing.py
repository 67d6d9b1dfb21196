"""Whether a primitive runs as a kernel or as plain JAX. Every such rule is here."""

import functools
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import lax

from jax_maskops import _dtypes
from jax_maskops._lowering import origins
from jax_maskops._lowering.backends import BACKENDS, cuda_obstacle, warn_of_plain_jax
from jax_maskops._lowering.site import Site
from jax_maskops._plain.indexed import LONG_SUM, MOST_PAIRED
from jax_maskops._shapes.layout import Layout, Shape

# From this size on the allocator maps fresh pages for every result.
_FRESH_PAGE_BYTES = 32 << 20
# Up to here XLA is done in the time that it takes to enter a kernel.
_TINY_INDICES, _TINY_ELEMENTS, _TINY_COPY_BYTES = 128, 768, 64 << 10
_SCATTER_CONVERTS_BFLOAT16 = jax.__version_info__ < (0, 11, 2)  # all of x, to float32 and back

# On a GPU, XLA's passes over this many updates, and over an x of up to _DENSE times their size,
# should cost less than the dozen launches of a sort.
_FEW_UPDATES, _DENSE = 1 << 23, 4
# Splitting a long sum costs a copy of x, which is small beside this many times as much.
_SPLIT_UPDATES_PER_ELEMENT = 4
_SPLIT_ROW = 4  # elements; for shorter rows, splitting takes as long as the sum
_MOST_SPLIT = 1 << 26  # terms; with more, adding up the spare targets is itself a long sum
_DETERMINISM_FLAG = re.compile(
    r"--xla_gpu_(deterministic_ops|exclude_nondeterministic_ops)(=(true|1))?(\s|$)", re.IGNORECASE
)


def uses_kernel(kernel: Any, site: Site) -> bool:
    name, implementation = kernel.name, kernel.implementation
    if name == "check":  # its plain form is a host callback, which JAX cannot cache or export
        return not _obstacle(site)
    if implementation == "xla":
        return False
    if site.platform in BACKENDS and not BACKENDS[site.platform].has(name):
        return False  # a fusion that this back end leaves to the primitive's composed form
    if obstacle := _obstacle(site):
        if implementation == "ffi":
            raise NotImplementedError(
                f"jax_maskops: implementation='ffi' has no {obstacle}; "
                "pass implementation=None or 'xla'"
            )
        if site.platform == "cuda" and cuda_obstacle() and _ON_CUDA.get(name) is not _never:
            warn_of_plain_jax(obstacle)
        return False
    if implementation == "ffi":
        return True
    if site.partitioned:  # XLA would gather a kernel's operands, but it can partition plain code
        return False
    rules = _ON_CUDA if BACKENDS[site.platform].is_cuda else _ON_CPU
    return name not in rules or rules[name](kernel, site)


def can_check_itself(kernel: Any, site: Site) -> bool:
    """Whether the call is a CPU scatter or gather that reads every one of its indices."""
    if kernel.name not in ("scatter", "gather") or _has_cuda_kernels(site):
        return False
    is_empty = any(0 in aval.shape for aval in (*site.avals, *site.results))
    if is_empty or any(window.size == 0 for window in kernel.layout.windows.values()):
        return False
    return uses_kernel(kernel, site)


def must_repeat(kernel: Any, site: Site) -> bool:
    """Whether the call, or XLA's own flag on a GPU, asks for the same bits in every run."""
    return kernel.deterministic or (_has_cuda_kernels(site) and _xla_is_deterministic())


def elects_by_kernel(scatter: Any, site: Site) -> bool:
    """Whether a kernel finds the last writers for XLA's overwrite. Few are compared in pairs."""
    assists = scatter.reduce == "assign" and _may_assist(scatter, site)
    return assists and _pairs(scatter, site) > MOST_PAIRED


def splits_long_sum(scatter: Any, site: Site) -> bool:
    """Whether a kernel renumbers a sum's targets, so that XLA's scatter does not stall.

    XLA can then compute the updates as it adds them. A kernel would need them in memory.
    """
    _, x, _, *indices = site.avals
    if not _may_assist(scatter, site) or scatter.reduce != "sum" or x.dtype != np.float32:
        return False
    terms, updates = _duplicates(scatter, site), _updates(scatter, site)
    along_rows = len(indices) == 1 and _entries(scatter.layout, indices) == terms
    return (
        along_rows
        and all(window.whole for window in scatter.layout.windows.values())
        and LONG_SUM < terms <= _MOST_SPLIT
        and updates >= max(_SPLIT_UPDATES_PER_ELEMENT * x.size, _SPLIT_ROW * terms)
    )


def _obstacle(site: Site) -> str | None:
    """What is missing, to follow "has no"."""
    if site.platform == "cuda" and cuda_obstacle():
        return f"kernels for CUDA in this installation: {cuda_obstacle()}"
    if site.platform not in BACKENDS:
        return "kernels for this platform"
    sizes = [size for aval in (*site.avals, *site.results) for size in aval.shape]
    return None if all(isinstance(size, int) for size in sizes) else "kernels for symbolic shapes"


def _has_cuda_kernels(site: Site) -> bool:
    return not _obstacle(site) and BACKENDS[site.platform].is_cuda


def _may_assist(kernel: Any, site: Site) -> bool:
    """Whether a plain form may call a CUDA kernel that reads only its indices."""
    return kernel.implementation is None and not site.partitioned and _has_cuda_kernels(site)


def _xla_is_deterministic() -> bool:
    return bool(_DETERMINISM_FLAG.search(os.environ.get("XLA_FLAGS", "")))


def _never(kernel: Any, site: Site) -> bool:
    return False


def _scatter_wins_on_cuda(scatter: Any, site: Site) -> bool:
    """XLA's scatter computes its updates as it goes, so it is used wherever it is right."""
    x, reduce, terms = site.avals[1], scatter.reduce, _duplicates(scatter, site)
    if x.dtype == np.complex128:
        return True  # XLA would loop over the updates, or copy x
    if reduce == "assign":
        return False
    repeats = scatter.deterministic and _dtypes.kind(x.dtype) in "fc"
    if terms > 1 and (repeats or _xla_is_deterministic()):
        return True  # even in a maximum, XLA keeps whichever of two zeros comes first
    if reduce == "prod":
        return True  # XLA would swap each element in
    widens = reduce == "mean" or (reduce == "sum" and _dtypes.arithmetic(x.dtype) != x.dtype)
    if widens or scatter.count_ties or not scatter.combines_x:  # XLA passes over all of x for these
        updates = _updates(scatter, site)
        is_small = terms <= LONG_SUM and updates <= _FEW_UPDATES and x.size <= _DENSE * updates
        return not is_small or x.dtype == np.complex64
    if reduce != "sum" or terms <= LONG_SUM:
        return False
    if origins.is_argument(site.values[2]) or math.prod(site.compact_shape(2)) == 1:
        return True  # there is nothing to fuse, and the kernel does not slow down on busy targets
    return x.dtype in (np.float32, np.complex64) and not splits_long_sum(scatter, site)


def _propagate_wins_on_cuda(propagate: Any, site: Site) -> bool:
    senders, ids = site.avals[1], site.avals[-1]
    if propagate.pooled or ids.shape[-1] > LONG_SUM or must_repeat(propagate, site):
        return True
    is_half = _dtypes.arithmetic(senders.dtype) != senders.dtype
    is_large = max(_messages(site), site.results[0].size) > _FEW_UPDATES
    return senders.dtype == np.complex128 or (is_half and is_large)


_ON_CUDA = {
    # XLA's own code for these moves no more bytes than a kernel, and it fuses.
    **dict.fromkeys(("fill", "count", "gather", "gather_ties"), _never),
    "scatter": _scatter_wins_on_cuda,
    "propagate": _propagate_wins_on_cuda,
}


def _scatter_wins(scatter: Any, site: Site) -> bool:
    """It always does, unless the call is tiny and its plain form is a single XLA scatter."""
    _, x, _, *indices = site.avals
    widens = _dtypes.arithmetic(x.dtype) != x.dtype and scatter.reduce in ("sum", "prod")
    if widens or not scatter.combines_x or scatter.count_ties or scatter.reduce == "mean":
        return True
    layout = scatter.layout
    copies_rows = scatter.reduce == "assign" and all(w.step == 1 for w in layout.windows.values())
    most = _TINY_COPY_BYTES // x.dtype.itemsize if copies_rows else _TINY_ELEMENTS
    if _entries(layout, indices) > _TINY_INDICES or _updates(scatter, site) > most:
        return True
    converts_x = _SCATTER_CONVERTS_BFLOAT16 and x.dtype.name == "bfloat16"
    return x.size > 8 * _TINY_ELEMENTS and (converts_x or not site.overwritable(1))


def _gather_wins(gather: Any, site: Site) -> bool:
    """XLA vectorises strides, and fuses in x's producer, to compute only the elements it reads."""
    _, x, *indices = site.avals
    size = _bytes(site.results[0])
    if _entries(gather.layout, indices) <= 2 * _TINY_INDICES and size <= _TINY_COPY_BYTES:
        return False
    if size >= _FRESH_PAGE_BYTES and size > _bytes(x):
        return True
    only_broadcasts = all(x.shape[axis] == 1 for axis in gather.layout.indexed_axes)
    strided = any(abs(window.step) > 1 for window in gather.layout.windows.values())
    return not (only_broadcasts or strided or origins.is_elementwise(site.values[1]))


def _edges_win(kernel: Any, site: Site) -> bool:
    """Messages about as large as their ids cost less to build than to look up one by one."""
    nodes, ids, messages = site.avals[1], site.avals[-1], _messages(site)
    skips_rows = origins.is_elementwise(site.values[1]) and nodes.size > messages
    return messages > max(4 * ids.size, _TINY_ELEMENTS) and not skips_rows


def _masks_rows_of_expression(site: Site) -> bool:
    """Then XLA has few cells to count, and computes x as it goes."""
    x = site.avals[1]
    run = _inner_run(x.shape, site.compact_shape(2), (1,) * x.ndim)
    return run >= 16 and origins.is_elementwise(site.values[1])


def _expand_wins(expand: Any, site: Site) -> bool:
    return not (_masks_rows_of_expression(site) and origins.is_elementwise(site.values[3]))


def _compress_wins(compress: Any, site: Site) -> bool:
    return not (_masks_rows_of_expression(site) and site.avals[1].size >= 4 * site.results[0].size)


def _fill_wins(fill: Any, site: Site) -> bool:
    """A select fuses with its neighbours and a kernel cannot, so the kernel needs a reason."""
    x, result = site.values[0], site.results[0]
    if not origins.program_returns_like(x):
        return False
    shapes = [site.compact_shape(at) for at in range(3)]
    if site.overwritable(0):  # it skips the rows that stay
        return (
            _inner_run(result.shape, shapes[1], (1,) * result.ndim) >= 256
            and result.size >= 1 << 16
        )
    alone = origins.program_name(x) == "masked_fill" and result.size > _TINY_ELEMENTS
    fresh = _bytes(result) >= _FRESH_PAGE_BYTES
    run = min(
        max(_inner_run(result.shape, s, like) for like in (result.shape, (1,) * len(s)))
        for s in shapes
    )
    return run >= 64 and (alone or (fresh and huge_page_mode() == "madvise"))


_ON_CPU = {
    "scatter": _scatter_wins,
    "gather": _gather_wins,
    "propagate": _edges_win,
    "edge_dot": _edges_win,
    "expand": _expand_wins,
    "compress": _compress_wins,
    "fill": _fill_wins,
}


def _entries(layout: Layout, indices: Sequence[Any]) -> int:
    return math.prod(layout.index_shape([index.shape for index in indices]))


def _duplicates(scatter: Any, site: Site) -> int:
    return scatter.layout.most_duplicates([index.shape for index in site.avals[3:]])


def _pairs(scatter: Any, site: Site) -> int:
    return scatter.layout.rival_pairs([index.shape for index in site.avals[3:]])


def _updates(scatter: Any, site: Site) -> int:
    shapes = [index.shape for index in site.avals[3:]]
    return math.prod(scatter.layout.update_shape(site.avals[1].shape, shapes))


def _messages(site: Site) -> int:
    """The elements that message passing would build."""
    nodes, ids = site.avals[1], site.avals[-1]
    batch = lax.broadcast_shapes(*(aval.shape[: ids.ndim - 1] for aval in site.avals[1:]))
    return math.prod((*batch, ids.shape[-1], *nodes.shape[ids.ndim :]))


def _bytes(aval: Any) -> int:
    return aval.size * aval.dtype.itemsize


def _inner_run(shape: Shape, operand: Shape, like: Shape) -> int:
    """The elements in the trailing axes along which an operand has the sizes of `like`."""
    differs = (at + 1 for at, size in enumerate(operand) if size != like[at])
    return math.prod(shape[max(differs, default=0) :])


@functools.cache
def huge_page_mode() -> str:
    """Linux's setting. Under "madvise", the kernels' results get huge pages and XLA's do not."""
    setting = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    return setting.read_text().partition("[")[2].partition("]")[0] if setting.exists() else "never"
