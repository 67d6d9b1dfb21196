"""Updates in which each cell meets one value."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jax_maskops import _dtypes
from jax_maskops._ops.call import Call
from jax_maskops._plain.scatter import ties_with
from jax_maskops._primitives.kernel import broadcast, constant, sharded_like

_COMBINE = {"sum": jnp.add, "prod": jnp.multiply, "amin": jnp.minimum, "amax": jnp.maximum}
_COMBINE |= {"subtract": jnp.subtract, "divide": jnp.divide, "power": jnp.power}


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _extremum(reduce: str, own: Array, other: Array) -> Array:
    """With a scatter's gradient, which follows a NaN where that of jnp.maximum is 0."""
    return _COMBINE[reduce](own, other)


@_extremum.defjvp
def _extremum_tangent(reduce: str, operands: Any, tangents: Any) -> tuple[Array, Array]:
    best = _extremum(reduce, *operands)
    tied = [ties_with(operand, best) for operand in operands]
    share = jnp.where(tied[0] & tied[1], 0.5, 1).astype(best.dtype)
    own, other = (jnp.where(*pair, 0) for pair in zip(tied, tangents, strict=True))
    return best, own * share + other * share


def combined(reduce: str, own: Array, other: Array) -> Array:
    """The other has its rank, and broadcasts to it."""
    other = sharded_like(broadcast(other, own.shape, like=own), jax.typeof(own))
    if reduce == "assign":
        return other
    if reduce in ("amin", "amax") and _dtypes.kind(own.dtype) == "f":
        return _extremum(reduce, own, other)
    return _COMBINE[reduce](own, other)


def combined_where(call: Call, reduce: str, own: Array, mask: Array, values: Array) -> Array:
    if reduce != "assign":
        # Unselected cells must not meet the values: inf times 0 would spoil a gradient.
        ones = constant(1, own.shape, own.dtype)
        values = combined(reduce, own, call.fill_where(ones, mask, values))
    return call.fill_where(own, mask, values)


def applied(
    call: Call, function: Callable[[Array], Array], cells: Array, mask: Array | None = None
) -> Array:
    """A function of a scalar, at every cell or at those that a mask selects.

    Its derivative could be NaN at the others, and so spoil the gradient of whatever it closes over.
    They stand in as copies of a selected cell.
    """
    if mask is None or 0 in cells.shape:
        return jnp.vectorize(function)(cells)
    closed, constants = jax.closure_convert(function, jnp.zeros((), cells.dtype))
    others = lax.stop_gradient(cells)
    if constants and _dtypes.kind(cells.dtype) in "fc":
        constants = [jnp.where(mask.any(), own, lax.stop_gradient(own)) for own in constants]
        others = call.fill_where(others, ~mask, jnp.asarray(-jnp.inf, cells.dtype)).max()
    safe = call.fill_where(cells, ~mask, others)
    return call.fill_where(cells, mask, jnp.vectorize(lambda cell: closed(cell, *constants))(safe))
