"""The steps of a mean that do not depend on how its operands are summed."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_maskops._plain.blend import Select


def where_updated(
    x: Array, counts: Array, include_self: bool, where: Select, mean: Callable[[Array], Array]
) -> Array:
    """x, with `mean(each cell's number of operands)` in the cells that get updates."""
    operands = jnp.maximum(counts + np.int32(include_self), np.int32(1))
    return where(counts != 0, mean(operands).astype(x.dtype), x)


def divided(total: Array, counts: Array, safe_mean: Callable[[], Array]) -> Array:
    """total / counts, or where a total is not finite, a slower mean that cannot overflow."""
    fits = jnp.isfinite(total.sum())  # XLA is six times as slow to test each

    def to_means(state: tuple[Array, Array]) -> tuple[Array, Array]:
        again, total = state
        bare = total / counts.astype(total.dtype)
        return jnp.zeros_like(again), jnp.where(jnp.isfinite(total), bare, safe_mean())

    # A cond would copy the sums. XLA moves no work out of a loop that plainly has one step.
    _, total = lax.while_loop(lambda state: state[0], to_means, (~fits, total))
    return total / jnp.where(fits, counts, np.int32(1)).astype(total.dtype)
