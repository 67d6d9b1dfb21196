"""A float32 mean from a bare sum, which is seldom too large."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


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
