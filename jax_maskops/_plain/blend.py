"""A select that XLA's CPU code cannot turn into a branch."""

from collections.abc import Callable

import numpy as np
from jax import Array, lax

Select = Callable[[Array, Array, Array], Array]  # `blend` or `jnp.where`


def blend(mask: Array, chosen: Array, other: Array) -> Array:
    """`jnp.where` on the bits. The barrier hides from LLVM that it takes all or none of them."""
    bits = np.dtype(f"i{other.dtype.itemsize}")
    taken = lax.optimization_barrier(bits.type(0)) - mask.astype(bits)
    return ((chosen.view(bits) & taken) | (other.view(bits) & ~taken)).view(other.dtype)
