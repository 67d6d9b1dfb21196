"""Masked and indexed updates for JAX, as C++ and CUDA kernels behind XLA FFI."""

import pkgutil

# Imported from a source tree, the package still finds the compiled modules that pip installed.
__path__ = pkgutil.extend_path(__path__, __name__)

from jax_maskops import _requirements as _requirements  # first: it explains a JAX that is too old
from jax_maskops._ops.at import at, index_put
from jax_maskops._ops.checked import CheckError, checked
from jax_maskops._ops.counting import bincount, nonzero, repeat_interleave
from jax_maskops._ops.elements import (
    gather,
    put_along_axis,
    scatter,
    scatter_add,
    scatter_reduce,
    take_along_dim,
)
from jax_maskops._ops.in_place import (
    index_add_,
    index_copy_,
    index_fill_,
    index_put_,
    index_reduce_,
    masked_fill_,
    masked_scatter_,
    put_along_axis_,
    scatter_,
    scatter_add_,
    scatter_reduce_,
)
from jax_maskops._ops.masks import masked_fill, masked_scatter, masked_select
from jax_maskops._ops.messages import edge_dot, gather_segment_reduce, gather_segment_sum
from jax_maskops._ops.options import options
from jax_maskops._ops.ordered_ids import Segments
from jax_maskops._ops.segments import (
    segment_argmax,
    segment_argmin,
    segment_logsumexp,
    segment_max,
    segment_mean,
    segment_min,
    segment_prod,
    segment_softmax,
    segment_std,
    segment_sum,
    segment_var,
)
from jax_maskops._ops.slices import index_add, index_copy, index_fill, index_reduce, index_select
from jax_maskops._primitives import early_checks as _early_checks  # noqa: F401 (wraps JAX loops)

__version__ = "0.2.0"

__all__ = [
    "CheckError",
    "Segments",
    "at",
    "bincount",
    "checked",
    "edge_dot",
    "gather",
    "gather_segment_reduce",
    "gather_segment_sum",
    "index_add",
    "index_add_",
    "index_copy",
    "index_copy_",
    "index_fill",
    "index_fill_",
    "index_put",
    "index_put_",
    "index_reduce",
    "index_reduce_",
    "index_select",
    "masked_fill",
    "masked_fill_",
    "masked_scatter",
    "masked_scatter_",
    "masked_select",
    "nonzero",
    "options",
    "put_along_axis",
    "put_along_axis_",
    "repeat_interleave",
    "scatter",
    "scatter_",
    "scatter_add",
    "scatter_add_",
    "scatter_reduce",
    "scatter_reduce_",
    "segment_argmax",
    "segment_argmin",
    "segment_logsumexp",
    "segment_max",
    "segment_mean",
    "segment_min",
    "segment_prod",
    "segment_softmax",
    "segment_std",
    "segment_sum",
    "segment_var",
    "take_along_dim",
]
